//! The coordinator's configuration: a TOML file, with scalars overridden by `APPORTION__SECTION__KEY`.

mod file;
mod values;

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use apportion_engine::units::MIB;
use apportion_engine::{Amounts, Options, TenantSpec, Tenants};
pub use file::{AdapterKind, Process};
use procfs::Current;

use crate::home::Home;
use crate::store::Location;

pub const DEFAULT_GRPC: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 7450);
pub const DEFAULT_HTTP: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 7451);
pub const DEFAULT_TENANT: &str = "default";

/// A configuration that has passed every check.
pub struct Config {
    pub grpc: SocketAddr,
    pub http: SocketAddr,
    /// `None` for SQLite in `APPORTION_HOME`.
    database: Option<Location>,
    pub adapter: AdapterKind,
    pub process: Process,
    pub options: Options,
    pub tenants: Tenants,
}

impl Config {
    pub fn load(path: Option<&Path>) -> Result<Self> {
        let Some(path) = path else { return Self::validate(file::read("")?, true) };
        let load = || Self::validate(file::read(&std::fs::read_to_string(path)?)?, false);
        load().with_context(|| path.display().to_string())
    }

    pub fn database(&self, home: &Home) -> Location {
        self.database.clone().unwrap_or_else(|| Location::Sqlite(home.database()))
    }

    fn validate(file: file::File, without_file: bool) -> Result<Self> {
        let file::File { server, cluster, tenants } = file;
        let grpc = server.grpc.map_or(DEFAULT_GRPC, |address| address.0);
        if cluster.adapter == AdapterKind::Process
            && !grpc.ip().is_loopback()
            && !cluster.process.trust_drivers
        {
            bail!(
                "server.grpc ({grpc}) is open to other machines, and the process adapter runs their code as this \
                 user. Listen on 127.0.0.1, or set cluster.process.trust_drivers = true"
            );
        }
        let max = match cluster.max {
            Some(max) => max.0,
            None if cluster.adapter == AdapterKind::Process => this_machine(without_file)?,
            None => Amounts::default(),
        };
        let mut specs: Vec<_> = tenants.into_iter().map(TenantSpec::from).collect();
        if specs.is_empty() {
            specs.push(TenantSpec { name: DEFAULT_TENANT.to_owned(), ..TenantSpec::default() });
        }
        let defaults = Options::default();
        Ok(Self {
            grpc,
            http: server.http.map_or(DEFAULT_HTTP, |address| address.0),
            database: server.database.map(|url| location(url.trim())).transpose()?,
            adapter: cluster.adapter,
            process: cluster.process,
            options: Options {
                launches: cluster.adapter != AdapterKind::None,
                shuffle_service: cluster.shuffle_service,
                orphan_timeout: cluster.orphan_timeout.map_or(defaults.orphan_timeout, |time| time.0),
                start_timeout: cluster.start_timeout.map_or(defaults.start_timeout, |time| time.0),
                settle_time: cluster.settle_time.map_or(defaults.settle_time, |time| time.0),
            },
            tenants: Tenants::new(max, specs)?,
        })
    }
}

/// Memory is always capped, because nothing else would stop a large job from exhausting the machine.
fn this_machine(cap_cores: bool) -> Result<Amounts> {
    let memory = procfs::Meminfo::current().context("cannot read this machine's memory size")?.mem_total;
    let mut max = Amounts::from([("memory", memory / MIB)]);
    if cap_cores {
        max.0.insert("cores".to_owned(), std::thread::available_parallelism()?.get() as u64);
    }
    Ok(max)
}

fn location(url: &str) -> Result<Location> {
    match url.split_once(':') {
        Some(("postgres" | "postgresql", _)) => Ok(Location::Postgres(url.to_owned())),
        Some(("sqlite", path)) => {
            let path = PathBuf::from(path.strip_prefix("//").unwrap_or(path));
            Ok(Location::Sqlite(std::path::absolute(path).context("server.database names no file")?))
        }
        _ => bail!("server.database must start with postgres:// or sqlite://"),
    }
}
