//! Opening the configured adapter, afresh for each term of leadership.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use apportion_engine::{AppId, ContainerId, Mode, Recovered, RecoveredApplication};
use apportion_proto::ExecutorCommand;

use crate::cluster::docker::DockerAdapter;
use crate::cluster::external::ExternalAdapter;
use crate::cluster::kubernetes::{Footprint, KubernetesAdapter};
use crate::cluster::noop::NoopAdapter;
use crate::cluster::process::{Archives, Installation, ProcessAdapter};
use crate::cluster::warm::{LOCALE, WarmPools};
use crate::cluster::{Adapter, Template};
use crate::config::{AdapterSettings, Config, Process, WarmJvm};
use crate::coordinator::Containers;
use crate::home::{Home, variable};
use crate::spark;
use crate::store::{Journal, Store};

pub struct Adapters {
    cluster_id: String,
    work_dir: PathBuf,
    archives: Option<Arc<Archives>>,
    /// What a driver on this machine would say of it, as far as warm executors need.
    host_environment: BTreeMap<String, String>,
    /// Coordinators that say the same here see the same containers.
    pub site: String,
}

impl Adapters {
    pub async fn check(config: &Config, home: &Home, store: &Store) -> Result<Self> {
        let mut adapters = Self {
            cluster_id: store.cluster_id().to_owned(),
            work_dir: home.executors(),
            archives: None,
            host_environment: BTreeMap::new(),
            site: String::new(),
        };
        adapters.site = match &config.adapter {
            AdapterSettings::Process(process) => {
                adapters.work_dir =
                    std::path::absolute(process.work_dir.as_ref().unwrap_or(&adapters.work_dir))?;
                // Other users cannot enter APPORTION_HOME.
                let folder =
                    if process.work_dir.is_some() { adapters.work_dir.clone() } else { home.cache() };
                adapters.archives =
                    (process.class_data != Some(false)).then(|| Arc::new(Archives::new(folder)));
                adapters.look_at_this_machine(process, !config.warm.is_empty())?;
                let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
                // A SQLite file stays with its machine, and with its home folder, whatever they come to be called.
                let (host, folder) = match (store.is_shared(), &process.work_dir) {
                    (true, _) => (host, adapters.work_dir.display().to_string()),
                    (false, folder) => (
                        "this machine".to_owned(),
                        folder.as_ref().map_or("APPORTION_HOME".into(), |f| f.display().to_string()),
                    ),
                };
                return Ok(Self { site: format!("the process adapter of {host}, in {folder}"), ..adapters });
            }
            AdapterSettings::Docker(docker) => {
                DockerAdapter::open((**docker).clone(), &adapters.cluster_id)?.site().await?
            }
            AdapterSettings::Kubernetes(_) => "Kubernetes".to_owned(),
            AdapterSettings::External(_) => "an external adapter".to_owned(),
            AdapterSettings::Noop => "the noop adapter".to_owned(),
            AdapterSettings::None => "no adapter".to_owned(),
        };
        adapters.open(config, &Recovered::default()).await?;
        Ok(adapters)
    }

    /// If the coordinator can tell which Spark will be used, its archive need not wait for the first executor.
    fn look_at_this_machine(&mut self, settings: &Process, has_warm_pools: bool) -> Result<()> {
        let homes = [
            ("SPARK_HOME", spark::Installation::find().map(|spark| spark.home)),
            ("JAVA_HOME", spark::Installation::java_home()),
        ];
        let homes = homes.map(|(name, home)| (name, home.ok().map(|home| home.display().to_string())));
        let others = ["SPARK_CONF_DIR", "HADOOP_CONF_DIR", "SPARK_DIST_CLASSPATH"].into_iter().chain(LOCALE);
        let all = others.map(|name| (name, variable(name))).chain(homes);
        self.host_environment = all.filter_map(|(name, value)| Some((name.to_owned(), value?))).collect();

        let command =
            ExecutorCommand { host_environment: self.host_environment.clone(), ..Default::default() };
        match Installation::find(settings, &command) {
            Ok(found) => {
                if let Some(folder) =
                    self.archives.as_ref().and_then(|archives| archives.find(&found.jvm, true))
                {
                    tracing::info!(folder = %folder.display(), "Spark's classes are archived");
                }
            }
            Err(error) if has_warm_pools => return Err(error).context("[[cluster.warm]]"),
            Err(_) => {}
        }
        Ok(())
    }

    pub fn warm_pools(&self, config: &Config) -> WarmPools {
        let template = |jvm: &WarmJvm| {
            let command = ExecutorCommand {
                java_options: jvm.java_options.clone(),
                environment: jvm.environment.clone(),
                host_environment: self.host_environment.clone(),
                ..Default::default()
            };
            Arc::new(Template { command, runtime: config.runtimes.of(&jvm.tenant), ..Default::default() })
        };
        WarmPools { templates: config.warm.iter().map(template).collect(), adapter: config.adapter.clone() }
    }

    pub async fn open(&self, config: &Config, recovered: &Recovered) -> Result<Option<Containers>> {
        let adapter: Arc<dyn Adapter> = match config.adapter.clone() {
            AdapterSettings::None => return Ok(None),
            AdapterSettings::Noop => Arc::new(NoopAdapter::open(recovered)),
            AdapterSettings::Process(mut settings) => {
                if config.listen.grpc.ip().is_loopback() {
                    // Every driver is on this machine, so executors need not listen beyond it.
                    settings.hostname.get_or_insert_with(|| "127.0.0.1".to_owned());
                }
                let adapter = ProcessAdapter::open(settings, self.work_dir.clone(), &self.cluster_id);
                let adapter = adapter.with_context(|| format!("cannot read {}", self.work_dir.display()))?;
                Arc::new(adapter.with_archives(self.archives.clone()))
            }
            AdapterSettings::Docker(settings) => Arc::new(DockerAdapter::open(*settings, &self.cluster_id)?),
            AdapterSettings::Kubernetes(settings) => {
                let managed =
                    recovered.applications.iter().filter(|app| app.registration.mode == Mode::Managed);
                let footprints = managed
                    .map(|app| (app.id, footprint(app)))
                    .chain([(AppId::WARM, warm_footprint(recovered))]);
                let mut namespaces = config.runtimes.namespaces();
                namespaces.extend(config.warm.iter().map(|pool| config.runtimes.of(&pool.tenant).namespace));
                Arc::new(
                    KubernetesAdapter::open(*settings, &self.cluster_id, namespaces, footprints.collect())
                        .await?,
                )
            }
            AdapterSettings::External(settings) => {
                Arc::new(ExternalAdapter::open(&settings, &self.cluster_id)?)
            }
        };
        Ok(Some(Containers {
            adapter,
            concurrent_calls: config.concurrent_calls,
            warm: self.warm_pools(config).templates,
        }))
    }
}

fn footprint(app: &RecoveredApplication) -> Footprint {
    let pods =
        app.containers.iter().map(|container| ContainerId { app: app.id, executor: container.executor });
    Footprint::new(app.registration.namespace.clone(), pods.collect())
}

fn warm_footprint(recovered: &Recovered) -> Footprint {
    let given =
        recovered.applications.iter().flat_map(|app| &app.containers).filter_map(|container| container.warm);
    let pods = recovered.warm.iter().map(|container| container.executor).chain(given);
    Footprint::new(None, pods.map(ContainerId::warm).collect())
}
