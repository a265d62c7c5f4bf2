//! The coordinator's configuration: a TOML file, with scalars overridden by `APPORTION__SECTION__KEY`.

mod file;
mod listen;
mod tenant;
mod values;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use apportion_engine::units::MIB;
use apportion_engine::{Amounts, Options, TenantSpec, Tenants, path_up};
pub use file::{AdapterKind, Process};
pub use listen::{DEFAULT_GRPC, Listen};
use procfs::Current;
pub use values::Account;

use crate::home::Home;
use crate::store::Location;

pub const DEFAULT_TENANT: &str = "default";

/// A configuration that has passed every check.
pub struct Config {
    pub listen: Listen,
    /// `None` for SQLite in `APPORTION_HOME`.
    database: Option<Location>,
    pub adapter: AdapterKind,
    pub process: Process,
    pub options: Options,
    pub tenants: Tenants,
    run_as: BTreeMap<String, Account>,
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

    /// The account under which the process adapter runs a tenant's executors.
    pub fn run_as(&self, tenant: &str) -> Option<Account> {
        path_up(tenant).find_map(|name| self.run_as.get(name).copied())
    }

    pub fn check_reloadable(&self, next: &Self) -> Result<()> {
        let parts = [
            ("[server]", self.listen == next.listen && self.database == next.database),
            ("cluster.adapter", self.adapter == next.adapter),
            ("[cluster.process]", self.process == next.process),
        ];
        match parts.into_iter().find(|(_, same)| !same) {
            Some((part, _)) => bail!("a change to {part} needs a restart, which running jobs survive"),
            None => Ok(()),
        }
    }

    fn validate(file: file::File, without_file: bool) -> Result<Self> {
        let file::File { server, cluster, tenants } = file;
        let max = match cluster.max {
            Some(max) => max.0,
            None if cluster.adapter == AdapterKind::Process => this_machine(without_file)?,
            None => Amounts::default(),
        };
        let root = TenantSpec {
            max,
            max_applications: cluster.max_applications.map(|count| count.0),
            grace_period: cluster.grace_period.map(|time| time.0),
            queue_timeout: cluster.queue_timeout.map(|time| time.0),
            ..TenantSpec::default()
        };
        let run_as = tenants.iter().filter_map(|tenant| Some((tenant.name(), tenant.run_as?))).collect();
        let mut specs: Vec<_> = tenants.into_iter().map(TenantSpec::from).collect();
        if specs.is_empty() {
            specs.push(TenantSpec::named(DEFAULT_TENANT));
        }
        let defaults = Options::default();
        let config = Self {
            listen: Listen::new(&server)?,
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
            tenants: Tenants::new(root, specs.clone())?,
            run_as,
        };
        config.check_accounts(&specs)?;
        Ok(config)
    }

    fn check_accounts(&self, specs: &[TenantSpec]) -> Result<()> {
        if let Some(tenant) = self.run_as.keys().next() {
            ensure!(
                self.adapter == AdapterKind::Process,
                "tenant {tenant} has run_as, which only the process adapter uses"
            );
            ensure!(
                self.process.work_dir.is_some(),
                "tenant {tenant} has run_as, and other users cannot enter APPORTION_HOME: set cluster.process.work_dir"
            );
        }
        let grpc = self.listen.grpc;
        let exposed =
            self.adapter == AdapterKind::Process && !grpc.ip().is_loopback() && !self.process.trust_drivers;
        if let Some(spec) = specs.iter().find(|spec| exposed && self.run_as(&spec.name).is_none()) {
            bail!(
                "server.grpc ({grpc}) is open to other machines, and the process adapter would run tenant {}'s code as \
                 this user. Give the tenant a run_as user, or set cluster.process.trust_drivers = true",
                spec.name
            );
        }
        Ok(())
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
