//! The coordinator's configuration: a TOML file, with scalars overridden by `APPORTION__SECTION__KEY`.

mod adapters;
mod file;
pub mod import;
mod listen;
mod rules;
mod runtime;
mod service;
mod tenant;
mod values;
mod warm;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

pub use adapters::{AdapterSettings, Docker, External, Kubernetes, Process, TemplateFile};
use anyhow::{Context, Result, bail, ensure};
use apportion_engine::units::{self, MIB};
use apportion_engine::{Amounts, Options, TenantSpec, Tenants};
pub use listen::{DEFAULT_GRPC, Listen};
use procfs::Current;
pub use runtime::TenantRuntime;
use runtime::TenantRuntimes;
pub use service::Service;
use service::count;
pub use values::Account;
pub use warm::WarmJvm;

use crate::home::Home;
use crate::store::Location;

pub const DEFAULT_TENANT: &str = "default";

const PENDING_PODS: u32 = 100;

/// A configuration that has passed every check.
pub struct Config {
    pub listen: Listen,
    pub service: Service,
    /// `None` for SQLite in `APPORTION_HOME`.
    database: Option<Location>,
    pub adapter: AdapterSettings,
    pub concurrent_calls: usize,
    pub options: Options,
    pub tenants: Tenants,
    pub rules: rules::TenantRules,
    pub identity: rules::Identity,
    pub runtimes: TenantRuntimes,
    /// In the order of `options.warm`.
    pub warm: Vec<WarmJvm>,
}

impl Config {
    pub fn load(path: Option<&Path>) -> Result<Self> {
        let Some(path) = path else { return Self::validate(file::read("")?, true) };
        let load = || Self::parse(&std::fs::read_to_string(path)?);
        load().with_context(|| path.display().to_string())
    }

    pub fn parse(text: &str) -> Result<Self> {
        Self::validate(file::read(text)?, false)
    }

    pub fn database(&self, home: &Home) -> Location {
        self.database.clone().unwrap_or_else(|| Location::Sqlite(home.database()))
    }

    pub fn check_reloadable(&self, next: &Self) -> Result<()> {
        let pools = |config: &Self| -> Vec<_> {
            let sizes = config.options.warm.iter().map(|pool| (pool.shape.clone(), pool.heap_mib));
            sizes.zip(config.warm.clone()).collect()
        };
        let parts = [
            ("[[cluster.warm]], other than to a count,", pools(self) == pools(next)),
            (
                "[server]",
                self.listen == next.listen && self.service == next.service && self.database == next.database,
            ),
            (
                "cluster.adapter or its settings",
                self.adapter == next.adapter && self.concurrent_calls == next.concurrent_calls,
            ),
        ];
        match parts.into_iter().find(|(_, same)| !same) {
            Some((part, _)) => bail!("a change to {part} needs a restart, which running jobs survive"),
            None => Ok(()),
        }
    }

    fn validate(file: file::File, without_file: bool) -> Result<Self> {
        let file::File { server, mut cluster, tenants, tenant_rules } = file;
        let adapter = AdapterSettings::take_from(&mut cluster)?;
        let max = match cluster.max {
            Some(max) => max.0,
            None if matches!(adapter, AdapterSettings::Process(_)) => this_machine(without_file)?,
            None => Amounts::default(),
        };
        let root = TenantSpec {
            max,
            mode: cluster.mode.map(|mode| mode.0),
            max_applications: cluster.max_applications.map(|count| count.0),
            grace_period: cluster.grace_period.map(|time| time.0),
            queue_timeout: cluster.queue_timeout.map(|time| time.0),
            ..TenantSpec::default()
        };
        let mut runtimes: BTreeMap<_, _> =
            tenants.iter().map(|tenant| (tenant.name(), tenant.runtime())).collect();
        let mut specs: Vec<_> = tenants.into_iter().map(TenantSpec::from).collect();
        if specs.is_empty() {
            specs.push(TenantSpec::named(DEFAULT_TENANT));
            runtimes.insert(DEFAULT_TENANT.to_owned(), Default::default());
        }
        let mut defaults = Options::default();
        if matches!(adapter, AdapterSettings::Kubernetes(_)) {
            defaults.max_pending = PENDING_PODS;
        }
        let tenants = Tenants::new(root, specs.clone())?;
        ensure!(
            cluster.warm.is_empty()
                || matches!(
                    adapter,
                    AdapterSettings::Process(_) | AdapterSettings::Docker(_) | AdapterSettings::Kubernetes(_)
                ),
            "[[cluster.warm]] needs the process, docker or kubernetes adapter"
        );
        let memory_step_mib = memory_step(cluster.memory_step.as_deref())?;
        let pools = cluster.warm.into_iter().map(|table| table.validate(&tenants, memory_step_mib));
        let (pools, warm) = pools.collect::<Result<_>>().context("[[cluster.warm]]")?;
        let config = Self {
            listen: Listen::new(&server)?,
            service: Service::new(&server)?,
            database: server.database.map(|url| location(url.trim())).transpose()?,
            concurrent_calls: cluster
                .concurrent_calls
                .map_or(adapter.default_concurrency(), |count| count.0.get().into()),
            options: Options {
                launches: adapter != AdapterSettings::None,
                shuffle_service: cluster.shuffle_service,
                memory_step_mib,
                orphan_timeout: cluster.orphan_timeout.map_or(defaults.orphan_timeout, |time| time.0),
                absence_timeout: cluster.absence_timeout.map_or(defaults.absence_timeout, |time| time.0),
                migration_timeout: cluster
                    .migration_timeout
                    .map_or(defaults.migration_timeout, |time| time.0),
                start_timeout: cluster.start_timeout.map_or(defaults.start_timeout, |time| time.0),
                pending_timeout: cluster.pending_timeout.map_or(defaults.pending_timeout, |time| time.0),
                max_pending: count(cluster.max_pending, defaults.max_pending),
                applications_per_token: count(
                    server.limits.applications_per_token,
                    defaults.applications_per_token,
                ),
                settle_time: cluster.settle_time.map_or(defaults.settle_time, |time| time.0),
                memory_per_token: service::bytes(
                    "memory_per_token",
                    &server.limits.memory_per_token,
                    defaults.memory_per_token,
                )?,
                warm: pools,
                is_trace: false,
            },
            rules: rules::TenantRules::new(tenant_rules, &tenants)?,
            identity: rules::Identity { name: cluster.name, masters: cluster.masters },
            tenants,
            warm,
            runtimes: TenantRuntimes::new(runtimes, &adapter)?,
            adapter,
        };
        config.check_accounts(&specs)?;
        Ok(config)
    }

    fn check_accounts(&self, specs: &[TenantSpec]) -> Result<()> {
        let grpc = self.listen.grpc;
        let exposed = !grpc.ip().is_loopback()
            && matches!(&self.adapter, AdapterSettings::Process(process) if !process.trust_drivers);
        let has_no_account =
            |spec: &&TenantSpec| self.runtimes.inherited(&spec.name, |rules| &rules.run_as).is_none();
        if let Some(spec) = specs.iter().filter(|_| exposed).find(has_no_account) {
            bail!(
                "server.grpc ({grpc}) is open to other machines, and the process adapter would run tenant {}'s code as \
                 this user. Give the tenant a run_as user, or set cluster.process.trust_drivers = true",
                spec.name
            );
        }
        Ok(())
    }
}

fn memory_step(text: Option<&str>) -> Result<u64> {
    let Some(text) = text else { return Ok(0) };
    let mib = units::parse_mib(text, "").with_context(|| format!("cluster.memory_step is {text:?}"))?;
    ensure!((1..=MIB).contains(&mib), "cluster.memory_step is {text:?}: it must be from 1m to 1t");
    Ok(mib)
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
