//! Carries the engine's launches and stops to the adapter, and what the adapter sees back to the engine.
//!
//! Nothing here is spawned. It all runs under the lease's guard, and so ends the moment that the lease does.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use apportion_engine::reasons::{Exit, ExitCause, Notice};
use apportion_engine::{AppId, ContainerId};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt, future};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use tokio_stream::wrappers::UnboundedReceiverStream;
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
        let (doubts, doubted) = mpsc::unbounded_channel();
        let courier = Courier {
            calls: cluster::calls(&self.adapter, self.concurrent_calls),
            coordinator,
            repeated: Mutex::default(),
        };
        let observe = async {
            loop {
                if let Err(error) = courier.observe(&*self.adapter, clock, &doubts).await {
                    tracing::warn!(error = format!("{error:#}"), "cannot watch the cluster; trying again");
                }
                sleep(REWATCH_PAUSE).await;
            }
        };
        let confirm = UnboundedReceiverStream::new(doubted)
            .for_each_concurrent(None, |(container, exit)| courier.confirm(container, exit))
            .boxed();
        future::join3(observe, courier.obey(orders), confirm).await.0
    }
}

struct Courier {
    calls: Calls,
    coordinator: Handle,
    /// A repeated launch makes the container again if it has ended meanwhile. So the exit of one of these may be
    /// that of its first life, and frees nothing until a stop has found it gone.
    repeated: Mutex<BTreeSet<ContainerId>>,
}

impl Courier {
    fn repeated(&self) -> MutexGuard<'_, BTreeSet<ContainerId>> {
        self.repeated.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn observe(
        &self,
        adapter: &dyn Adapter,
        clock: Clock,
        doubts: &mpsc::UnboundedSender<(ContainerId, Exit)>,
    ) -> anyhow::Result<()> {
        let as_of = clock.now();
        let watch = timeout(LISTING_TIMEOUT, adapter.watch()).await??;
        self.coordinator.send(Input::Listing { as_of, containers: watch.containers }).await?;
        let mut notices = std::pin::pin!(watch.notices.take_until(sleep(RELIST_EVERY)));
        while let Some((container, notice)) = notices.next().await {
            if let Notice::Doomed(reason) = &notice {
                tracing::debug!(app = %container.app, executor = %container.executor, reason, "about to be lost");
            }
            match notice {
                Notice::Exited(exit) if self.repeated().contains(&container) => {
                    doubts.send((container, exit))?
                }
                notice => self.coordinator.send(Input::Notice(container, notice)).await?,
            }
        }
        Ok(())
    }

    async fn confirm(&self, container: ContainerId, exit: Exit) {
        while !matches!(self.calls.stop.clone().oneshot(container).await, Ok(Stopping::Gone)) {
            sleep(REWATCH_PAUSE).await;
        }
        self.repeated().remove(&container);
        let _ = self.coordinator.send(Input::Notice(container, Notice::Exited(exit))).await;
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
            Order::Launch(spec) => {
                let container = spec.launch.container;
                let outcome = match self.calls.launch.clone().oneshot(spec).await {
                    Ok(is_repeat) => {
                        self.repeated().extend(is_repeat.then_some(container));
                        Ok(())
                    }
                    Err(AdapterError::Launch(error)) => Err(error),
                    Err(AdapterError::Unknown(_)) => return None,
                };
                (None, Input::Launched(container, outcome))
            }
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
                self.repeated().retain(|container| container.app != app);
                (None, Input::CleanedUp(app))
            }
        };
        let _ = self.coordinator.send(input).await;
        stopped
    }
}
