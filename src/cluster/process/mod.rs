//! The `process` adapter: executors are JVMs on the coordinator's own machine, and outlive it.

mod command;
mod exit;
mod folders;
mod handle;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use apportion_engine::reasons::{Exit, LaunchError};
use apportion_engine::{AppId, ContainerId};
use async_trait::async_trait;
use command::Installation;
use folders::Folders;
use futures_util::StreamExt;
use futures_util::stream::{self, BoxStream};
use handle::Handle;
use tokio::sync::broadcast;
use tokio::task::spawn_blocking;
use tokio_util::sync::CancellationToken;

use super::{Adapter, AdapterError, ContainerSpec};
use crate::config::Process;

const DEFAULT_LOG_RETENTION: Duration = Duration::from_secs(7 * 86_400);
const PRUNE_EVERY: Duration = Duration::from_secs(3600);

#[derive(Clone, Default)]
struct Running {
    stop: CancellationToken,
    gone: CancellationToken,
}

#[derive(Clone)]
pub struct ProcessAdapter {
    settings: Process,
    folders: Folders,
    running: Arc<Mutex<BTreeMap<ContainerId, Running>>>,
    exits: broadcast::Sender<(ContainerId, Exit)>,
}

impl ProcessAdapter {
    /// Adopts the executors that an earlier coordinator left running under `root`.
    pub fn open(settings: Process, root: PathBuf, cluster_id: &str) -> io::Result<Self> {
        let folders = Folders { root, cluster_id: cluster_id.to_owned() };
        let adapter =
            Self { settings, folders, running: Arc::default(), exits: broadcast::Sender::new(1024) };
        for container in adapter.folders.recorded()? {
            let folder = adapter.folders.of(container);
            match Handle::adopt(&folder.identity())? {
                // Whether a shuffle service needs its files is not known, so they stay until the application ends.
                Some(handle) => adapter.supervise(container, handle, true),
                None => folder.tidy(true),
            }
        }
        let retention = adapter.settings.log_retention.map_or(DEFAULT_LOG_RETENTION, |time| time.0.into());
        tokio::spawn(prune_logs(adapter.folders.clone(), retention));
        Ok(adapter)
    }

    fn running(&self) -> MutexGuard<'_, BTreeMap<ContainerId, Running>> {
        self.running.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn start(&self, spec: &ContainerSpec) -> Result<(), LaunchError> {
        let container = spec.launch.container;
        // Claimed first, so that two launches of one container start one process.
        match self.running().entry(container) {
            std::collections::btree_map::Entry::Occupied(_) => return Ok(()),
            vacant => vacant.or_default(),
        };
        let folder = self.folders.of(container);
        let spawned = Installation::find(&self.settings, spec).and_then(|installation| {
            let command = command::prepare(&installation, self.settings.hostname.as_deref(), spec, &folder);
            command.and_then(|mut command| Handle::spawn(&mut command, &folder.identity())).map_err(|error| {
                let message = format!("cannot start an executor in {}: {error}", folder.work().display());
                let never_works = matches!(
                    error.kind(),
                    io::ErrorKind::InvalidInput
                        | io::ErrorKind::PermissionDenied
                        | io::ErrorKind::ArgumentListTooLong
                );
                if never_works { LaunchError::Invalid(message) } else { LaunchError::Refused(message) }
            })
        });
        let handle = spawned.inspect_err(|_| self.forget(container))?;
        self.supervise(container, handle, spec.template.files_outlive_executors);
        Ok(())
    }

    fn forget(&self, container: ContainerId) {
        if let Some(running) = self.running().remove(&container) {
            running.gone.cancel();
        }
    }

    fn supervise(&self, container: ContainerId, handle: Handle, keep_work: bool) {
        let (adapter, stop) = (self.clone(), self.running().entry(container).or_default().stop.clone());
        tokio::spawn(async move {
            let status = handle.supervise(stop).await;
            spawn_blocking(move || {
                let folder = adapter.folders.of(container);
                let exit = exit::describe(status, &folder.log());
                // Forgotten first: a watch that starts too late for the exit then finds it missing from the listing.
                adapter.forget(container);
                let _ = adapter.exits.send((container, exit));
                folder.tidy(keep_work);
            });
        });
    }
}

async fn prune_logs(folders: Folders, retention: Duration) {
    loop {
        let folders = folders.clone();
        if let Ok(Err(error)) = spawn_blocking(move || folders.remove_logs_older_than(retention)).await {
            tracing::warn!(%error, "cannot remove old executor logs");
        }
        tokio::time::sleep(PRUNE_EVERY).await;
    }
}

fn unknown(error: impl ToString) -> AdapterError {
    AdapterError::Unknown(error.to_string())
}

#[async_trait]
impl Adapter for ProcessAdapter {
    async fn launch(&self, spec: &ContainerSpec) -> Result<(), AdapterError> {
        let (adapter, spec) = (self.clone(), spec.clone());
        Ok(spawn_blocking(move || adapter.start(&spec)).await.map_err(unknown)??)
    }

    async fn stop(&self, container: ContainerId) -> Result<(), AdapterError> {
        let Some(running) = self.running().get(&container).cloned() else { return Ok(()) };
        running.stop.cancel();
        running.gone.cancelled().await;
        Ok(())
    }

    async fn list(&self) -> Result<BTreeSet<ContainerId>, AdapterError> {
        Ok(self.running().keys().copied().collect())
    }

    async fn watch(&self) -> Result<BoxStream<'static, (ContainerId, Exit)>, AdapterError> {
        let next = |mut exits: broadcast::Receiver<_>| async move { Some((exits.recv().await.ok()?, exits)) };
        Ok(stream::unfold(self.exits.subscribe(), next).boxed())
    }

    async fn clean_up(&self, app: AppId) -> Result<(), AdapterError> {
        let folders = self.folders.clone();
        spawn_blocking(move || folders.mark_ended(app)).await.map_err(unknown)?.map_err(unknown)
    }
}
