//! The `process` adapter: executors are JVMs on the coordinator's own machine, and outlive it.

mod archives;
mod command;
mod ending;
mod folders;
mod handle;
mod installation;

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ChildStdin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::Context;
use apportion_engine::reasons::{ContainerEvent, LaunchError};
use apportion_engine::{AppId, ContainerId};
pub use archives::Archives;
use async_trait::async_trait;
use folders::Folders;
use futures_util::StreamExt;
use futures_util::stream;
use handle::Handle;
pub use installation::Installation;
use tokio::sync::broadcast;
use tokio::task::spawn_blocking;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{Adapter, AdapterError, ContainerSpec, Stopping, Watch, unknown, warm};
use crate::config::Process;

const DEFAULT_LOG_RETENTION: Duration = Duration::from_secs(7 * 86_400);
const PRUNE_EVERY: Duration = Duration::from_secs(3600);

#[derive(Clone, Default)]
struct Running {
    stop: CancellationToken,
    gone: CancellationToken,
    /// Of a warm executor.
    input: Option<Arc<ChildStdin>>,
}

#[derive(Clone)]
pub struct ProcessAdapter {
    settings: Process,
    folders: Folders,
    archives: Option<Arc<Archives>>,
    running: Arc<Mutex<BTreeMap<ContainerId, Running>>>,
    exits: broadcast::Sender<(ContainerId, ContainerEvent)>,
    _pruning: Arc<DropGuard>,
}

impl ProcessAdapter {
    /// Adopts the executors that an earlier coordinator left running under `root`.
    pub fn open(settings: Process, root: PathBuf, cluster_id: &str) -> io::Result<Self> {
        let folders = Folders { root, cluster_id: cluster_id.to_owned() };
        let retention = settings.log_retention.map_or(DEFAULT_LOG_RETENTION, |time| time.0.into());
        let closed = CancellationToken::new();
        tokio::spawn(closed.clone().run_until_cancelled_owned(prune_logs(folders.clone(), retention)));
        let (exits, _pruning) = (broadcast::Sender::new(1024), Arc::new(closed.drop_guard()));
        let adapter = Self { settings, folders, archives: None, running: Arc::default(), exits, _pruning };
        adapter.adopt_all()?;
        Ok(adapter)
    }

    pub fn with_archives(self, archives: Option<Arc<Archives>>) -> Self {
        Self { archives, ..self }
    }

    /// A driver's own Java must not be run as the coordinator's user, if that driver's code is not.
    fn class_data(&self, installation: &Installation, spec: &ContainerSpec) -> Option<PathBuf> {
        let is_operators = self.settings.java_home.is_some() && self.settings.spark_home.is_some();
        let may_run = is_operators || spec.template.runtime.run_as.is_none();
        self.archives.as_ref().filter(|_| installation.can_share_classes())?.find(&installation.jvm, may_run)
    }

    fn adopt_all(&self) -> io::Result<()> {
        for container in self.folders.recorded()?.into_iter().filter(|&container| self.claim(container)) {
            if !self.adopt(container).inspect_err(|_| self.forget(container))? {
                self.forget(container);
                self.folders.of(container).tidy(true);
            }
        }
        Ok(())
    }

    /// Says whether another coordinator's process for the container is running.
    fn adopt(&self, container: ContainerId) -> io::Result<bool> {
        let handle = Handle::adopt(&self.folders.of(container).identity())?;
        // Whether a shuffle service needs its files is not known, so they stay until the application ends.
        Ok(handle.map(|handle| self.supervise(container, handle, !container.is_warm())).is_some())
    }

    /// True for the first caller only, so that two launches of one container start one process.
    fn claim(&self, container: ContainerId) -> bool {
        let mut running = self.running();
        !running.contains_key(&container) && running.insert(container, Running::default()).is_none()
    }

    fn running(&self) -> MutexGuard<'_, BTreeMap<ContainerId, Running>> {
        self.running.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn start(&self, spec: &ContainerSpec) -> Result<(), AdapterError> {
        let container = spec.launch.container;
        if self.claim(container) {
            self.start_claimed(spec).inspect_err(|_| self.forget(container))
        } else {
            Ok(())
        }
    }

    fn start_claimed(&self, spec: &ContainerSpec) -> Result<(), AdapterError> {
        let (container, installation) =
            (spec.launch.container, Installation::find(&self.settings, &spec.template.command)?);
        let folder = self.folders.of(container);
        let refusal = |error: io::Error| {
            let message = format!("cannot start an executor in {}: {error}", folder.work().display());
            match error.kind() {
                io::ErrorKind::WouldBlock => AdapterError::Unknown(message),
                io::ErrorKind::InvalidInput
                | io::ErrorKind::PermissionDenied
                | io::ErrorKind::ArgumentListTooLong => LaunchError::Invalid(message).into(),
                _ => LaunchError::Refused(message).into(),
            }
        };
        // A leader that was frozen in the middle of this launch may wake up and finish it.
        let _lock = folder.create_and_lock().map_err(refusal)?;
        if !self.adopt(container).map_err(unknown)? {
            let (class_data, hostname) =
                (self.class_data(&installation, spec), self.settings.hostname.as_deref());
            let command = command::prepare(&installation, class_data.as_deref(), hostname, spec, &folder);
            let mut handle = command
                .and_then(|mut command| Handle::spawn(&mut command, &folder.identity()))
                .map_err(refusal)?;
            self.running().entry(container).or_default().input =
                handle.take_input().filter(|_| spec.is_warm()).map(Arc::new);
            self.supervise(container, handle, spec.template.files_outlive_executors);
        }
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
                let exit = ending::describe(status, &folder.log());
                // Forgotten first: a watch that starts too late for the exit then finds it missing from the listing.
                adapter.forget(container);
                let _ = adapter.exits.send((container, ContainerEvent::Exited(exit)));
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

#[async_trait]
impl Adapter for ProcessAdapter {
    async fn launch(&self, spec: &ContainerSpec) -> Result<(), AdapterError> {
        let (adapter, spec) = (self.clone(), spec.clone());
        spawn_blocking(move || adapter.start(&spec)).await.map_err(unknown)?
    }

    async fn assign_warm(&self, warm: ContainerId, spec: &ContainerSpec) -> anyhow::Result<()> {
        let input = self.running().get(&warm).and_then(|running| running.input.clone());
        let input = input.context("it has ended, or an earlier coordinator started it")?;
        let order =
            warm::order(spec, self.settings.hostname.as_deref(), &spec.template.command.host_environment);
        let (own, assigned) = (self.folders.of(warm), self.folders.of(spec.launch.container));
        let assign = move || {
            // It runs all the same if its log cannot be found by its new name.
            let _ = assigned.share_log_of(&own);
            input.as_ref().write_all(order.as_bytes())
        };
        Ok(spawn_blocking(assign).await??)
    }

    async fn stop(&self, container: ContainerId) -> Result<Stopping, AdapterError> {
        let Some(running) = self.running().get(&container).cloned() else { return Ok(Stopping::Gone) };
        running.stop.cancel();
        running.gone.cancelled().await;
        Ok(Stopping::Gone)
    }

    async fn watch(&self) -> Result<Watch, AdapterError> {
        let next = |mut exits: broadcast::Receiver<_>| async move { Some((exits.recv().await.ok()?, exits)) };
        let notices = stream::unfold(self.exits.subscribe(), next).boxed();
        let adapter = self.clone();
        spawn_blocking(move || adapter.adopt_all()).await.map_err(unknown)?.map_err(unknown)?;
        Ok(Watch { notices, containers: self.running().keys().copied().collect() })
    }

    async fn log(&self, container: ContainerId) -> anyhow::Result<Option<String>> {
        let log = self.folders.of(container).log();
        match spawn_blocking(move || ending::tail(&log, super::LOG_BYTES as u64)).await? {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            tail => Ok(Some(tail?)),
        }
    }

    async fn clean_up(&self, app: AppId) -> Result<(), AdapterError> {
        let folders = self.folders.clone();
        spawn_blocking(move || folders.mark_ended(app)).await.map_err(unknown)?.map_err(unknown)
    }
}
