//! Carries the engine's launches and stops to the adapter, and what the adapter sees back to the engine.
//!
//! Nothing here is spawned. It all runs under the lease's guard, and so ends the moment that the lease does.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use apportion_engine::reasons::{Exit, ExitCause, Notice};
use apportion_engine::{AppId, ContainerId};
use futures_util::stream::FuturesUnordered;
use futures_util::{StreamExt, future};
use tokio::sync::{Notify, mpsc};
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
        let calls = cluster::calls(&self.adapter, self.concurrent_calls);
        let courier = Courier { calls, coordinator, doubts: Mutex::default(), relist: Notify::new() };
        let observe = async {
            loop {
                if let Err(error) = courier.observe(&*self.adapter, clock).await {
                    tracing::warn!(error = format!("{error:#}"), "cannot watch the cluster; trying again");
                }
                sleep(REWATCH_PAUSE).await;
            }
        };
        future::join(observe, courier.obey(orders)).await.0
    }
}

/// A repeated launch makes the container again if it has ended meanwhile, so an exit may be that of its first life.
enum Doubt {
    /// The exit waits until it is known whether the launch was repeated.
    Launching(Option<Exit>),
    /// Only a watch that begins from now on can say that it has gone.
    Repeated,
}

struct Courier {
    calls: Calls,
    coordinator: Handle,
    doubts: Mutex<BTreeMap<ContainerId, Doubt>>,
    relist: Notify,
}

impl Courier {
    fn doubts(&self) -> MutexGuard<'_, BTreeMap<ContainerId, Doubt>> {
        self.doubts.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn observe(&self, adapter: &dyn Adapter, clock: Clock) -> anyhow::Result<()> {
        let as_of = clock.now();
        self.doubts().retain(|_, doubt| matches!(doubt, Doubt::Launching(_)));
        let watch = timeout(LISTING_TIMEOUT, adapter.watch()).await??;
        self.coordinator.send(Input::Listing { as_of, containers: watch.containers }).await?;
        let mut notices =
            std::pin::pin!(watch.notices.take_until(timeout(RELIST_EVERY, self.relist.notified())));
        while let Some((container, notice)) = notices.next().await {
            match (&notice, self.doubts().get_mut(&container)) {
                (Notice::Exited(_), Some(Doubt::Repeated)) => break,
                (Notice::Exited(exit), Some(Doubt::Launching(held))) => {
                    *held = Some(exit.clone());
                    continue;
                }
                (Notice::Doomed(reason), _) => {
                    tracing::debug!(app = %container.app, executor = %container.executor, reason, "about to be lost");
                }
                _ => {}
            }
            self.coordinator.send(Input::Notice(container, notice)).await?;
        }
        Ok(())
    }

    async fn launch(&self, spec: ContainerSpec) -> Option<()> {
        let container = spec.launch.container;
        self.doubts().insert(container, Doubt::Launching(None));
        let outcome = match self.calls.launch.clone().oneshot(spec).await {
            Ok(is_repeat) => Ok(is_repeat),
            Err(AdapterError::Launch(error)) => Err(error),
            Err(AdapterError::Unknown(_)) => return None,
        };
        let is_repeat = matches!(outcome, Ok(true));
        self.coordinator.send(Input::Launched(container, outcome.map(drop))).await.ok()?;

        let doubt = if is_repeat {
            self.doubts().insert(container, Doubt::Repeated)
        } else {
            self.doubts().remove(&container)
        };
        match doubt {
            Some(Doubt::Launching(Some(_))) if is_repeat => self.relist.notify_one(),
            Some(Doubt::Launching(Some(exit))) => {
                self.coordinator.send(Input::Notice(container, Notice::Exited(exit))).await.ok()?
            }
            _ => {}
        }
        Some(())
    }

    async fn obey(&self, mut orders: mpsc::UnboundedReceiver<Order>) {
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
                        under_way.push(self.carry_out(order));
                    }
                }
                else => return,
            }
        }
    }

    /// Returns the container, if the order was to stop one.
    async fn carry_out(&self, order: Order) -> Option<ContainerId> {
        let (stopped, input) = match order {
            Order::Launch(spec) => return self.launch(spec).await.and(None),
            Order::Stop(container) => {
                let notice = match self.calls.stop.clone().oneshot(container).await.ok()? {
                    Stopping::Gone => {
                        Notice::Exited(Exit::new(ExitCause::Evicted, "the coordinator stopped it"))
                    }
                    Stopping::Leaving => Notice::Doomed("the coordinator is stopping it".to_owned()),
                };
                (Some(container), Input::Notice(container, notice))
            }
            Order::CleanUp(app) => {
                self.calls.clean_up.clone().oneshot(app).await.ok()?;
                (None, Input::CleanedUp(app))
            }
        };
        let _ = self.coordinator.send(input).await;
        stopped
    }
}
