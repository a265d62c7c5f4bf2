//! Executors that are started before any application asks for them.
//!
//! The quota tree counts them as used and not as entitled. So they are under the cluster's cap, but capacity is
//! allocated to applications as if they were not there, and they are stopped to make way for such an allocation.

use std::collections::{BTreeMap, BTreeSet};

use crate::application::Application;
use crate::consumer::Consumer;
use crate::ids::{AppId, ContainerId, ExecutorId, ProfileId};
use crate::options::{Options, WarmPool};
use crate::output::{Effect, Launch, Output, Record};
use crate::quota::{Owed, QueueId, QuotaTree, QuotaUsage, ROOT, Total};
use crate::reasons::{ContainerEvent, Exit, ExitCause, LaunchError};
use crate::recovery::Recovered;
use crate::resources::{Dimensions, Resources, Shape};
use crate::time::{Millis, Time};

/// An application that has just been given some is likely to ask for more, and its start needs the cores.
const REFILL_AFTER: Millis = Millis::from_secs(5);
/// One that ends by itself sooner than this has failed. Each such round doubles the pause, up to this too.
const SHORT_LIFE: Millis = Millis::from_secs(120);

/// What a step of the warm pools needs from the engine.
pub struct WarmContext<'a> {
    pub now: Time,
    pub quota: &'a mut QuotaTree,
    pub out: &'a mut Output,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Launching,
    Ready,
    /// The cluster manager says that it is not running.
    Blocked,
    /// An earlier coordinator started it, for a pool that may no longer be.
    Inherited,
    Stopping,
}

#[derive(Clone, Debug)]
struct Waiting {
    /// Its place in `Options::warm`.
    pool: usize,
    shape: Shape,
    state: State,
    since: Time,
}

#[derive(Clone, Debug)]
pub struct WarmPools {
    leaf: QueueId,
    waiting: BTreeMap<ExecutorId, Waiting>,
    /// Those that an application has been assigned. The cluster manager still knows each by its first name.
    assigned: BTreeMap<ExecutorId, ContainerId>,
    last_id: ExecutorId,
    refill_at: Option<Time>,
    failed_rounds: u32,
}

impl WarmPools {
    pub fn new(quota: &mut QuotaTree) -> Self {
        Self {
            leaf: quota.add_cluster_leaf(AppId::WARM),
            waiting: BTreeMap::new(),
            assigned: BTreeMap::new(),
            last_id: ExecutorId::default(),
            refill_at: None,
            failed_rounds: 0,
        }
    }

    pub fn recover(&mut self, cx: &mut WarmContext, recovered: &Recovered) {
        self.last_id = recovered.last_warm;
        for stored in &recovered.warm {
            let shape = stored.shape.clone();
            self.waiting
                .insert(stored.executor, Waiting { pool: 0, shape, state: State::Inherited, since: cx.now });
        }
        for app in &recovered.applications {
            for stored in &app.containers {
                let owner = ContainerId { app: app.id, executor: stored.executor };
                self.assigned.extend(stored.warm.map(|warm| (warm, owner)));
            }
        }
        self.charge(cx);
    }

    pub fn deadline(&self) -> Time {
        self.refill_at.unwrap_or(Time::NEVER)
    }

    pub fn ready(&self) -> u32 {
        self.waiting.values().filter(|warm| warm.state == State::Ready).count() as u32
    }

    pub fn used(&self, quota: &QuotaTree) -> Resources {
        quota.totals(self.leaf).used
    }

    /// The application's container that this one has become, or else itself.
    pub fn owner_of(&self, container: ContainerId) -> ContainerId {
        match self.assigned.get(&container.executor) {
            Some(&owner) if container.is_warm() => owner,
            _ => container,
        }
    }

    pub fn is_waiting(&self, container: ContainerId) -> bool {
        container.is_warm() && self.waiting.contains_key(&container.executor)
    }

    /// The first names of those that applications have been assigned.
    pub fn assigned(&self) -> Vec<ContainerId> {
        self.assigned.keys().copied().map(ContainerId::warm).collect()
    }

    pub fn forget_assigned(&mut self, id: ExecutorId) {
        self.assigned.remove(&id);
    }

    fn size(&self, dimensions: &Dimensions, counts: impl Fn(State) -> bool) -> Resources {
        self.waiting
            .values()
            .filter(|warm| counts(warm.state))
            .map(|warm| dimensions.size_of(&warm.shape))
            .sum()
    }

    pub fn charge(&self, cx: &mut WarmContext) {
        let used = self.size(cx.quota.dimensions(), |_| true);
        cx.quota.update(cx.now, self.leaf, QuotaUsage { used, ..QuotaUsage::default() });
    }

    /// Up to `count` that could serve the application, the oldest first, and their size together.
    pub fn suitable(
        &self,
        options: &Options,
        dimensions: &Dimensions,
        app: &Application,
        profile: ProfileId,
        count: u32,
    ) -> (Vec<ExecutorId>, Resources) {
        let takes_warm = !self.waiting.is_empty() && app.supply().managed().is_some_and(|it| it.takes_warm());
        let Some(wanted) = takes_warm.then(|| app.model().profiles.get(&profile)).flatten() else {
            return Default::default();
        };
        let suits = |warm: &Waiting| {
            let is_same = |pool: &WarmPool| pool.shape == wanted.shape && pool.heap_mib == wanted.heap_mib;
            warm.state == State::Ready
                && app.registration().warm_pools.contains(&warm.pool)
                && options.warm.get(warm.pool).is_some_and(is_same)
        };
        let suitable = self.waiting.iter().filter(|(_, warm)| suits(warm));
        let ids: Vec<_> = suitable.map(|(&id, _)| id).take(count as usize).collect();
        let size = dimensions.size_of(&wanted.shape) * ids.len() as u32;
        (ids, size)
    }

    /// Ends their charges here. The application launches them as its executors from `first` on, in the same commit.
    pub fn assign(&mut self, cx: &mut WarmContext, warm: &[ExecutorId], first: ContainerId) {
        for (&id, executor) in warm.iter().zip(first.executor.0..) {
            self.assigned.insert(id, ContainerId { executor: ExecutorId(executor), ..first });
            self.refill_at = Some(cx.now + REFILL_AFTER);
            let message = format!("it has become executor {executor} of application {}", first.app);
            self.write_off(cx, id, Exit::new(ExitCause::Completed, message));
        }
    }

    fn write_off(&mut self, cx: &mut WarmContext, id: ExecutorId, exit: Exit) {
        self.waiting.remove(&id);
        cx.out.records.push((cx.now, Record::Gone(ContainerId::warm(id), exit)));
        self.charge(cx);
    }

    fn lose(&mut self, cx: &mut WarmContext, id: ExecutorId, exit: Exit) {
        let Some(warm) = self.waiting.get(&id) else { return };
        if cx.now - warm.since > SHORT_LIFE {
            self.failed_rounds = 0;
        } else if warm.state != State::Stopping && self.refill_at.is_none() {
            self.refill_at = Some(cx.now + Millis(1000 << self.failed_rounds.min(16)).min(SHORT_LIFE));
            self.failed_rounds += 1;
        }
        self.write_off(cx, id, exit);
    }

    pub fn handle_launched(&mut self, cx: &mut WarmContext, id: ExecutorId, result: Result<(), LaunchError>) {
        let Some(warm) = self.waiting.get_mut(&id).filter(|warm| warm.state == State::Launching) else {
            return;
        };
        if let Err(error) = result {
            return self.lose(cx, id, Exit::new(ExitCause::Failed, error.to_string()));
        }
        warm.state = State::Ready;
        warm.since = cx.now;
        cx.out.records.push((cx.now, Record::Launched(ContainerId::warm(id))));
    }

    pub fn handle_event(&mut self, cx: &mut WarmContext, id: ExecutorId, event: ContainerEvent) {
        use ContainerEvent::*;
        let Some(warm) = self.waiting.get_mut(&id) else { return };
        match (event, warm.state) {
            (Exited(exit), _) => self.lose(cx, id, exit),
            (Present { .. }, State::Blocked) => warm.state = State::Ready,
            (Unschedulable(_) | CannotStart(_), State::Ready) => warm.state = State::Blocked,
            (Terminating(_), State::Ready | State::Blocked) => stop(cx, id, warm),
            _ => {}
        }
    }

    pub fn handle_listing(&mut self, cx: &mut WarmContext, as_of: Time, listed: &BTreeSet<ContainerId>) {
        let mut vanished = Vec::new();
        for (&id, warm) in &mut self.waiting {
            match warm.state {
                State::Launching => {}
                State::Inherited => stop(cx, id, warm),
                _ if warm.since >= as_of || listed.contains(&ContainerId::warm(id)) => {}
                _ => vanished.push(id),
            }
        }
        for id in vanished {
            self.lose(cx, id, Exit::new(ExitCause::Vanished, "the cluster manager no longer lists it"));
        }
    }

    /// Whether [`WarmPools::tend`] could have anything to do.
    pub fn is_in_use(&self, options: &Options) -> bool {
        !options.warm.is_empty() || !self.waiting.is_empty() || self.refill_at.is_some()
    }

    /// Call it when applications have been given all that they can be. `awaited` is what their pending allocations
    /// need, if there are any.
    pub fn tend(&mut self, cx: &mut WarmContext, pools: &[WarmPool], awaited: Option<Resources>) {
        self.refill_at.take_if(|at| *at <= cx.now);
        self.give_way(cx, awaited.unwrap_or_default());
        let may_refill = awaited.is_none() && !cx.quota.has_requests() && self.refill_at.is_none();
        for (pool, spec) in pools.iter().enumerate() {
            let mut members = 0;
            for (&id, warm) in self.waiting.iter_mut().filter(|(_, warm)| warm.pool == pool) {
                if matches!(warm.state, State::Launching | State::Ready | State::Blocked) {
                    members += 1;
                }
                if members > spec.count && matches!(warm.state, State::Ready | State::Blocked) {
                    stop(cx, id, warm);
                }
            }
            let size = cx.quota.dimensions().size_of(&spec.shape);
            while may_refill
                && members < spec.count
                && Owed::default().leaves_headroom(cx.quota, self.leaf, size, Resources::ZERO)
            {
                self.launch(cx, pool, spec);
                members += 1;
            }
        }
    }

    /// Stops as many as stand in the way of what is `awaited`, or of a lowered cap, the newest first.
    fn give_way(&mut self, cx: &mut WarmContext, awaited: Resources) {
        // One that is being launched is stopped, if need be, when its launch has returned.
        let leaving =
            self.size(cx.quota.dimensions(), |state| matches!(state, State::Stopping | State::Inherited));
        let mut short = cx.quota.shortfall(ROOT, Total::Held, awaited) - leaving;
        for (&id, warm) in self.waiting.iter_mut().rev() {
            let size = cx.quota.dimensions().size_of(&warm.shape);
            if size.overlaps(short) && matches!(warm.state, State::Ready | State::Blocked) {
                short = short - size;
                stop(cx, id, warm);
            }
        }
    }

    fn launch(&mut self, cx: &mut WarmContext, pool: usize, spec: &WarmPool) {
        self.last_id.0 += 1;
        let shape = spec.shape.clone();
        self.waiting.insert(
            self.last_id,
            Waiting { pool, shape: shape.clone(), state: State::Launching, since: cx.now },
        );
        self.charge(cx);
        let launch = Launch {
            container: ContainerId::warm(self.last_id),
            profile: ProfileId(pool as u32),
            shape,
            heap_mib: spec.heap_mib,
            is_repeat: false,
            warm: None,
        };
        cx.out.records.push((cx.now, Record::Requested(launch.clone())));
        cx.out.effects.push(Effect::Launch(launch));
    }
}

fn stop(cx: &mut WarmContext, id: ExecutorId, warm: &mut Waiting) {
    warm.state = State::Stopping;
    cx.out.effects.push(Effect::Stop(ContainerId::warm(id)));
}
