//! Carries the engine's launches and stops to the adapter, and what the adapter sees back to the engine.
//!
//! Nothing here is spawned. It all runs under the lease's guard, and so ends the moment that the lease does.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use apportion_engine::reasons::{Exit, ExitCause, Notice};
use apportion_engine::{AppId, ContainerId};
use futures_util::stream::FuturesUnordered;
use futures_util::{StreamExt, future};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use tower::ServiceExt;

use super::{Clock, Handle, Input};
use crate::cluster::{self, Adapter, AdapterError, Calls, ContainerSpec, Stopping};

const REWATCH_PAUSE: Duration = Duration::from_secs(1);
const LISTING_TIMEOUT: Duration = Duration::from_secs(120);
/// In case a watch has missed something without knowing it.
const RELIST_EVERY: Duration = Duration::from_secs(600);

pub enum Order {
    Launch(ContainerSpec),
    Stop(ContainerId),
    CleanUp(AppId),
}

pub struct Containers {
    pub adapter: Arc<dyn Adapter>,
    pub concurrent_calls: usize,
}

impl Containers {
    /// There are at most a few orders for each container, so the caps bound them.
    pub(super) async fn run(
        self,
        orders: mpsc::UnboundedReceiver<Order>,
        coordinator: Handle,
        clock: Clock,
    ) -> Infallible {
        let observe = async {
            loop {
                if let Err(error) = self.observe(&coordinator, clock).await {
                    tracing::warn!(error = format!("{error:#}"), "cannot watch the cluster; trying again");
                }
                sleep(REWATCH_PAUSE).await;
            }
        };
        future::join(observe, self.obey(orders, &coordinator)).await.0
    }

    async fn observe(&self, coordinator: &Handle, clock: Clock) -> anyhow::Result<()> {
        let as_of = clock.now();
        let watch = timeout(LISTING_TIMEOUT, self.adapter.watch()).await??;
        coordinator.send(Input::Listing { as_of, containers: watch.containers }).await?;
        let mut notices = std::pin::pin!(watch.notices.take_until(sleep(RELIST_EVERY)));
        while let Some((container, notice)) = notices.next().await {
            if let Notice::Doomed(reason) = &notice {
                tracing::debug!(app = %container.app, executor = %container.executor, reason, "about to be lost");
            }
            coordinator.send(Input::Notice(container, notice)).await?;
        }
        Ok(())
    }

    async fn obey(&self, mut orders: mpsc::UnboundedReceiver<Order>, coordinator: &Handle) {
        let calls = cluster::calls(&self.adapter, self.concurrent_calls);
        let (mut under_way, mut stopping) = (FuturesUnordered::new(), BTreeSet::new());
        loop {
            tokio::select! {
                biased;
                Some(stopped) = under_way.next() => {
                    if let Some(container) = stopped {
                        stopping.remove(&container);
                    }
                }
                Some(order) = orders.recv() => {
                    // A stray is named by every listing and notice until it has gone.
                    if !matches!(order, Order::Stop(container) if !stopping.insert(container)) {
                        under_way.push(carry_out(order, &calls, coordinator));
                    }
                }
                else => return,
            }
        }
    }
}

/// Returns the container, if the order was to stop one.
async fn carry_out(order: Order, calls: &Calls, coordinator: &Handle) -> Option<ContainerId> {
    let (stopped, outcome) = match order {
        Order::Launch(spec) => {
            let container = spec.launch.container;
            let outcome = match calls.launch.clone().oneshot(spec).await {
                Ok(()) => Ok(Input::Launched(container, Ok(()))),
                Err(AdapterError::Launch(error)) => Ok(Input::Launched(container, Err(error))),
                Err(error) => Err(error),
            };
            (None, outcome)
        }
        Order::Stop(container) => {
            let notice = |stopping| match stopping {
                Stopping::Gone => Notice::Exited(Exit::new(ExitCause::Evicted, "the coordinator stopped it")),
                Stopping::Leaving => Notice::Doomed("the coordinator is stopping it".to_owned()),
            };
            let outcome = calls.stop.clone().oneshot(container).await;
            (Some(container), outcome.map(|stopping| Input::Notice(container, notice(stopping))))
        }
        Order::CleanUp(app) => {
            (None, calls.clean_up.clone().oneshot(app).await.map(|()| Input::CleanedUp(app)))
        }
    };
    let _ = coordinator.send(outcome.ok()?).await;
    stopped
}
