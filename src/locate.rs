//! How a command or a driver finds its coordinator and its token.

use std::fs;
use std::net::SocketAddr;

use anyhow::{Context, Result};
use apportion_client::Coordinator;

use crate::config::DEFAULT_GRPC;
use crate::home::{Home, variable};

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
    /// `token_file` is the value of `spark.apportion.token.file`.
    pub fn new(address: Sourced<String>, token_file: Option<&str>) -> Result<Self> {
        let token = match token_file {
            Some(file) => {
                let source = format!("spark.apportion.token.file ({file})");
                let token = fs::read_to_string(file).with_context(|| format!("cannot read {source}"))?;
                Some(Sourced::new(token, source))
            }
            None => variable("APPORTION_TOKEN")
                .map(|token| Sourced::new(token, "APPORTION_TOKEN"))
                .or_else(|| admin_token_for(&address.value)),
        };
        let coordinator = Coordinator::new(&address.value, token.as_ref().map(|token| token.value.as_str()));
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
        format!("{error}. Is `apportion serve` running? ({})", self.address_source)
    }

    pub fn explain_unauthenticated(&self, error: impl std::fmt::Display) -> String {
        format!("{error} ({})", self.token_source)
    }
}

/// The admin token of this machine's coordinator is never sent to another machine.
fn admin_token_for(address: &str) -> Option<Sourced<String>> {
    let home = Home::find().ok()?;
    let is_local = address.starts_with("localhost:")
        || address.parse::<SocketAddr>().is_ok_and(|address| address.ip().is_loopback())
        || home.address().as_deref() == Some(address);
    let source = format!("{}, as APPORTION_TOKEN is not set", home.token_file().display());
    Some(Sourced::new(home.admin_token().filter(|_| is_local)?, source))
}
