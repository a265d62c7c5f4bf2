//! Opening the configured adapter, afresh for each term of leadership.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use apportion_engine::{ContainerId, Mode, Recovered, RecoveredApplication};

use crate::cluster::Adapter;
use crate::cluster::docker::DockerAdapter;
use crate::cluster::external::ExternalAdapter;
use crate::cluster::kubernetes::{Footprint, KubernetesAdapter};
use crate::cluster::process::ProcessAdapter;
use crate::config::{AdapterSettings, Config};
use crate::coordinator::Containers;
use crate::home::Home;
use crate::store::{Journal, Store};

pub struct Adapters {
    cluster_id: String,
    work_dir: PathBuf,
    /// Coordinators that say the same here see the same containers.
    pub site: String,
}

impl Adapters {
    pub async fn check(config: &Config, home: &Home, store: &Store) -> Result<Self> {
        let mut adapters = Self {
            cluster_id: store.cluster_id().to_owned(),
            work_dir: home.executors(),
            site: String::new(),
        };
        adapters.site = match &config.adapter {
            AdapterSettings::Process(process) => {
                adapters.work_dir =
                    std::path::absolute(process.work_dir.as_ref().unwrap_or(&adapters.work_dir))?;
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
            AdapterSettings::None => "no adapter".to_owned(),
        };
        adapters.open(config, &Recovered::default()).await?;
        Ok(adapters)
    }

    pub async fn open(&self, config: &Config, recovered: &Recovered) -> Result<Option<Containers>> {
        let adapter: Arc<dyn Adapter> = match config.adapter.clone() {
            AdapterSettings::None => return Ok(None),
            AdapterSettings::Process(mut settings) => {
                if config.listen.grpc.ip().is_loopback() {
                    // Every driver is on this machine, so executors need not listen beyond it.
                    settings.hostname.get_or_insert_with(|| "127.0.0.1".to_owned());
                }
                let adapter = ProcessAdapter::open(settings, self.work_dir.clone(), &self.cluster_id);
                Arc::new(adapter.with_context(|| format!("cannot read {}", self.work_dir.display()))?)
            }
            AdapterSettings::Docker(settings) => Arc::new(DockerAdapter::open(*settings, &self.cluster_id)?),
            AdapterSettings::Kubernetes(settings) => {
                let managed =
                    recovered.applications.iter().filter(|app| app.registration.mode == Mode::Managed);
                let footprints = managed.map(|app| (app.id, footprint(app))).collect();
                Arc::new(
                    KubernetesAdapter::open(
                        *settings,
                        &self.cluster_id,
                        config.placements.namespaces(),
                        footprints,
                    )
                    .await?,
                )
            }
            AdapterSettings::External(settings) => {
                Arc::new(ExternalAdapter::open(&settings, &self.cluster_id)?)
            }
        };
        Ok(Some(Containers { adapter, concurrent_calls: config.concurrent_calls }))
    }
}

fn footprint(app: &RecoveredApplication) -> Footprint {
    let pods =
        app.containers.iter().map(|container| ContainerId { app: app.id, executor: container.executor });
    Footprint::new(app.registration.namespace.clone(), pods.collect())
}
