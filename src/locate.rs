//! How a command or a driver finds its coordinator and its token.

use std::collections::BTreeMap;
use std::fs;
use std::net::SocketAddr;

use anyhow::{Context, Result};
use apportion_client::{Coordinator, Tls};

use crate::config::DEFAULT_GRPC;
use crate::home::{Home, variable};

/// An application's setting, which wins over [`address`].
pub const ADDRESS: &str = "spark.apportion.address";

/// A value, and the setting that it came from.
pub struct Sourced<T> {
    pub value: T,
    pub source: String,
}

impl Sourced<String> {
    pub fn new(value: impl Into<String>, source: impl Into<String>) -> Self {
        Self { value: value.into(), source: source.into() }
    }
}

pub struct Located {
    pub coordinator: Coordinator,
    address_source: String,
    token_source: String,
}

pub fn address() -> Sourced<String> {
    let from_variable =
        variable("APPORTION_ADDRESS").map(|address| Sourced::new(address.trim(), "APPORTION_ADDRESS"));
    let from_home = || {
        Some(Sourced::new(Home::find().ok()?.address()?, "APPORTION_HOME, as APPORTION_ADDRESS is not set"))
    };
    let default = || Sourced::new(DEFAULT_GRPC.to_string(), "the default, as APPORTION_ADDRESS is not set");
    from_variable.or_else(from_home).unwrap_or_else(default)
}

impl Located {
    /// `conf` holds an application's `spark.apportion.*` settings, which win over the environment.
    pub fn new(address: Sourced<String>, conf: &BTreeMap<String, String>) -> Result<Self> {
        let token = match read_file(conf, "spark.apportion.token.file", None)? {
            Some(file) => Some(Sourced::new(String::from_utf8_lossy(&file.value), file.source)),
            None => variable("APPORTION_TOKEN")
                .map(|token| Sourced::new(token, "APPORTION_TOKEN"))
                .or_else(|| admin_token_for(&address.value)),
        };
        let coordinator =
            Coordinator::new(&address.value, token.as_ref().map(|token| token.value.as_str()), tls(conf)?);
        let token_source = match token {
            Some(token) => format!("the token came from {}", token.source),
            None => "set APPORTION_TOKEN or spark.apportion.token.file".to_owned(),
        };
        let address_source = format!("the address came from {}", address.source);
        let coordinator =
            coordinator.map_err(|error| anyhow::anyhow!("{error} ({address_source}; {token_source})"))?;
        Ok(Self { coordinator, address_source, token_source })
    }

    pub fn explain_unreachable(&self, error: impl std::fmt::Display) -> String {
        format!(
            "{error}. Is `apportion serve` running, and do both sides agree on TLS? ({})",
            self.address_source
        )
    }

    pub fn explain_unauthenticated(&self, error: impl std::fmt::Display) -> String {
        format!("{error} ({})", self.token_source)
    }
}

/// The contents of the file that a setting names, or else an environment variable.
fn read_file(
    conf: &BTreeMap<String, String>,
    key: &str,
    name: Option<&str>,
) -> Result<Option<Sourced<Vec<u8>>>> {
    let named =
        conf.get(key).map(|path| (key, path.trim().to_owned())).or_else(|| Some((name?, variable(name?)?)));
    let Some((setting, path)) = named else { return Ok(None) };
    let source = format!("{setting} ({path})");
    Ok(Some(Sourced { value: fs::read(path).with_context(|| format!("cannot read {source}"))?, source }))
}

fn tls(conf: &BTreeMap<String, String>) -> Result<Option<Tls>> {
    let read = |part: &str| {
        let name = format!("APPORTION_TLS_{}", part.to_uppercase());
        anyhow::Ok(
            read_file(conf, &format!("spark.apportion.tls.{part}"), Some(&name))?.map(|file| file.value),
        )
    };
    match (read("ca")?, read("cert")?, read("key")?) {
        (None, None, None) => Ok(None),
        (Some(ca), cert, key) if cert.is_some() == key.is_some() => {
            Ok(Some(Tls { ca, identity: cert.zip(key) }))
        }
        _ => anyhow::bail!(
            "TLS needs APPORTION_TLS_CA, and mutual TLS also needs both APPORTION_TLS_CERT and APPORTION_TLS_KEY"
        ),
    }
}

/// The admin token of this machine's coordinator is never sent to another machine.
fn admin_token_for(address: &str) -> Option<Sourced<String>> {
    let home = Home::find().ok()?;
    let is_local = address.split(',').map(str::trim).all(|address| {
        address.starts_with("localhost:")
            || address.parse::<SocketAddr>().is_ok_and(|address| address.ip().is_loopback())
            || home.address().as_deref() == Some(address)
    });
    let source = format!("{}, as APPORTION_TOKEN is not set", home.token_file().display());
    Some(Sourced::new(home.admin_token().filter(|_| is_local)?, source))
}
