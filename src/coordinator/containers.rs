//! Carries the engine's launches and stops to the adapter, and what the adapter sees back to the engine.

use std::sync::Arc;
use std::time::Duration;

use apportion_engine::output::Launch;
use apportion_engine::reasons::{Exit, ExitCause, LaunchError};
use apportion_engine::{AppId, ContainerId};
use futures_util::StreamExt;
use tokio_util::sync::{CancellationToken, DropGuard};
use tower::ServiceExt;

use super::{Clock, Handle, Input};
use crate::cluster::{self, Adapter, AdapterError, Call, Calls, ContainerSpec, Template};

const REWATCH_PAUSE: Duration = Duration::from_secs(1);

pub struct Containers {
    calls: Calls,
    coordinator: Handle,
    /// A coordinator that has stopped or been replaced must not go on launching.
    stopped: CancellationToken,
    _stop_on_drop: DropGuard,
}

impl Containers {
    pub fn new(adapter: Arc<dyn Adapter>, coordinator: Handle, clock: Clock) -> Self {
        let stopped = CancellationToken::new();
        let containers = Self {
            calls: cluster::calls(Arc::clone(&adapter)),
            coordinator: coordinator.clone(),
            _stop_on_drop: stopped.clone().drop_guard(),
            stopped,
        };
        containers.spawn(async move {
            loop {
                if let Err(error) = observe(adapter.as_ref(), &coordinator, clock).await {
                    tracing::warn!(%error, "cannot watch the cluster; trying again");
                }
                tokio::time::sleep(REWATCH_PAUSE).await;
            }
        });
        containers
    }

    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(self.stopped.clone().run_until_cancelled_owned(task));
    }

    fn call(
        &self,
        call: Call,
        report: impl FnOnce(Result<(), AdapterError>) -> Option<Input> + Send + 'static,
    ) {
        let (calls, coordinator) = (self.calls.clone(), self.coordinator.clone());
        self.spawn(async move {
            if let Some(input) = report(calls.oneshot(call).await) {
                let _ = coordinator.send(input).await;
            }
        });
    }

    pub fn launch(&self, launch: Launch, template: Arc<Template>) {
        let container = launch.container;
        self.call(Call::Launch(ContainerSpec { launch, template }), move |result| {
            let result: Result<(), LaunchError> = match result {
                Ok(()) => Ok(()),
                Err(AdapterError::Launch(error)) => Err(error),
                Err(AdapterError::Unknown(_)) => return None,
            };
            Some(Input::Launched(container, result))
        });
    }

    pub fn stop(&self, container: ContainerId) {
        let stopped =
            move |()| Input::Exit(container, Exit::new(ExitCause::Evicted, "the coordinator stopped it"));
        self.call(Call::Stop(container), move |result| result.ok().map(stopped));
    }

    pub fn clean_up(&self, app: AppId) {
        self.call(Call::CleanUp(app), |_| None);
    }
}

/// Watches first and lists second, so that no exit falls between the two.
async fn observe(adapter: &dyn Adapter, coordinator: &Handle, clock: Clock) -> anyhow::Result<()> {
    let mut exits = adapter.watch().await?;
    let as_of = clock.now();
    coordinator.send(Input::Listing { as_of, containers: adapter.list().await? }).await?;
    while let Some((container, exit)) = exits.next().await {
        coordinator.send(Input::Exit(container, exit)).await?;
    }
    Ok(())
}
