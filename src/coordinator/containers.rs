//! Carries the engine's launches and stops to the adapter, and what the adapter sees back to the engine.
//!
//! Nothing here is spawned. It all runs under the lease's guard, and so ends the moment that the lease does.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use apportion_engine::reasons::{ContainerEvent, Exit, ExitCause};
use apportion_engine::{AppId, ContainerId};
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt, future};
use tokio::sync::{Notify, mpsc};
use tokio::time::{sleep, timeout};
use tower::ServiceExt;

use super::{Handle, Input};
use crate::clock::Clock;
use crate::cluster::{self, Adapter, AdapterError, Calls, ContainerSpec, Stopping, Template};

const REWATCH_PAUSE: Duration = Duration::from_secs(1);
const LISTING_TIMEOUT: Duration = Duration::from_secs(120);
/// In case a watch has missed something without knowing it.
const RELIST_EVERY: Duration = Duration::from_secs(600);
/// A container that was being launched during a listing, and is not in it, may have come and gone unseen. If the watch
/// has said nothing of it for this long, another listing decides.
const RELIST_FOR_UNSEEN_AFTER: Duration = Duration::from_secs(20);
/// After this, starting an executor cold is quicker than trying further.
const WARM_ASSIGNMENT_TIMEOUT: Duration = Duration::from_secs(10);
const WARM_ASSIGNMENT_PAUSE: Duration = Duration::from_millis(500);

pub enum Order {
    Launch(ContainerSpec),
    Stop(ContainerId),
    CleanUp(AppId),
}

pub struct Containers {
    pub adapter: Arc<dyn Adapter>,
    pub concurrent_calls: usize,
    /// By pool.
    pub warm: Vec<Arc<Template>>,
}

impl Containers {
    /// There are at most a few orders for each container, so the caps bound them.
    pub(super) async fn run(
        self,
        orders: mpsc::UnboundedReceiver<Order>,
        coordinator: Handle,
        clock: Clock,
    ) -> ! {
        let calls = cluster::calls(&self.adapter, self.concurrent_calls);
        let driver = AdapterDriver {
            adapter: Arc::clone(&self.adapter),
            calls,
            coordinator,
            launches: Mutex::default(),
            relist: Notify::new(),
        };
        let observe = async {
            loop {
                if let Err(error) = driver.observe(clock).await {
                    tracing::warn!(error = format!("{error:#}"), "cannot watch the cluster; trying again");
                }
                sleep(REWATCH_PAUSE).await;
            }
        };
        future::join(observe, driver.obey(orders)).await.0
    }
}

/// A repeated launch makes the container again if it has ended meanwhile, so an exit may be that of its first life.
enum LaunchState {
    /// The exit waits until it is known whether the launch was repeated.
    Launching(Option<Exit>),
    /// Only a watch that begins from now on can say that it has gone.
    Repeated,
}

struct AdapterDriver {
    adapter: Arc<dyn Adapter>,
    calls: Calls,
    coordinator: Handle,
    launches: Mutex<BTreeMap<ContainerId, LaunchState>>,
    relist: Notify,
}

impl AdapterDriver {
    fn launches(&self) -> MutexGuard<'_, BTreeMap<ContainerId, LaunchState>> {
        self.launches.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn observe(&self, clock: Clock) -> anyhow::Result<()> {
        let as_of = clock.now();
        self.launches().retain(|_, state| matches!(state, LaunchState::Launching(_)));
        let mut unseen: BTreeSet<_> = self.launches().keys().copied().collect();
        let watch = timeout(LISTING_TIMEOUT, self.adapter.watch()).await??;
        unseen.retain(|container| !watch.containers.contains(container));
        self.coordinator.send(Input::Listing { as_of, containers: watch.containers }).await?;
        let mut notices =
            std::pin::pin!(watch.notices.take_until(timeout(RELIST_EVERY, self.relist.notified())));
        let mut give_up_on_unseen = std::pin::pin!(sleep(RELIST_FOR_UNSEEN_AFTER));
        loop {
            let next = tokio::select! {
                biased;
                next = notices.next() => next,
                () = &mut give_up_on_unseen, if !unseen.is_empty() => None,
            };
            let Some((container, notice)) = next else { break };
            unseen.remove(&container);
            match (&notice, self.launches().get_mut(&container)) {
                (ContainerEvent::Exited(_), Some(LaunchState::Repeated)) => break,
                (ContainerEvent::Exited(exit), Some(LaunchState::Launching(held))) => {
                    *held = Some(exit.clone());
                    continue;
                }
                (ContainerEvent::Terminating(reason), _) => {
                    tracing::debug!(app = %container.app, executor = %container.executor, reason, "about to be lost");
                }
                _ => {}
            }
            self.coordinator.send(Input::Container(container, notice)).await?;
        }
        Ok(())
    }

    async fn launch(&self, spec: ContainerSpec) -> Option<()> {
        let container = spec.launch.container;
        self.launches().insert(container, LaunchState::Launching(None));
        let outcome = match self.calls.launch.clone().oneshot(spec).await {
            Ok(is_repeat) => Ok(is_repeat),
            Err(AdapterError::Launch(error)) => Err(error),
            Err(AdapterError::Unknown(_)) => return None,
        };
        let is_repeat = matches!(outcome, Ok(true));
        self.coordinator.send(Input::Launched(container, outcome.map(drop))).await.ok()?;

        let state = if is_repeat {
            self.launches().insert(container, LaunchState::Repeated)
        } else {
            self.launches().remove(&container)
        };
        match state {
            Some(LaunchState::Launching(Some(_))) if is_repeat => self.relist.notify_one(),
            Some(LaunchState::Launching(Some(exit))) => {
                self.coordinator.send(Input::Container(container, ContainerEvent::Exited(exit))).await.ok()?
            }
            _ => {}
        }
        Some(())
    }

    async fn assign_warm(&self, warm: ContainerId, spec: ContainerSpec) -> Option<()> {
        let mut reason = "it did not answer in time".to_owned();
        let persist = async {
            while let Err(error) = self.adapter.assign_warm(warm, &spec).await {
                reason = format!("{error:#}");
                sleep(WARM_ASSIGNMENT_PAUSE).await;
            }
        };
        if timeout(WARM_ASSIGNMENT_TIMEOUT, persist).await.is_err() {
            tracing::warn!(app = %spec.launch.container.app, reason, "cannot assign a warm executor");
            self.coordinator.send(Input::FailedWarmAssignment(warm, reason)).await.ok()?;
        }
        self.coordinator.send(Input::Launched(warm, Ok(()))).await.ok()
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
                    let stops = if let Order::Stop(container) = order { Some(container) } else { None };
                    // A stray is named by every listing and notice until it has gone.
                    if stops.is_none_or(|container| stopping.insert(container)) {
                        under_way.push(self.carry_out(order).map(move |_| stops));
                    }
                }
                else => return,
            }
        }
    }

    /// `None` if the term has ended first.
    async fn carry_out(&self, order: Order) -> Option<()> {
        let input = match order {
            Order::Launch(spec) => match spec.launch.warm {
                Some(warm) => return self.assign_warm(ContainerId::warm(warm), spec).await,
                None => return self.launch(spec).await,
            },
            Order::Stop(container) => {
                let notice = match self.calls.stop.clone().oneshot(container).await.ok()? {
                    Stopping::Gone => {
                        ContainerEvent::Exited(Exit::new(ExitCause::Evicted, "the coordinator stopped it"))
                    }
                    Stopping::Leaving => {
                        ContainerEvent::Terminating("the coordinator is stopping it".to_owned())
                    }
                };
                Input::Container(container, notice)
            }
            Order::CleanUp(app) => {
                self.calls.clean_up.clone().oneshot(app).await.ok()?;
                Input::CleanedUp(app)
            }
        };
        self.coordinator.send(input).await.ok()
    }
}
