//! Executors that are started before any application asks for them.
//!
//! The ledger counts them as used and not as entitled. So they are under the cluster's cap, but room is promised
//! to applications as if they were not there, and they are stopped to keep such a promise.

use std::collections::{BTreeMap, BTreeSet};

use super::{Engine, RecoveredContainer};
use crate::ids::{AppId, ContainerId, ExecutorId, ProfileId};
use crate::output::{Effect, Launch, Record};
use crate::reasons::{ContainerEvent, Exit, ExitCause, LaunchError};
use crate::resources::{Resources, Shape};
use crate::shares::Standing;
use crate::time::{Millis, Time};

/// An application that has just been given some is likely to ask for more, and its start needs the cores.
const REFILL_AFTER: Millis = Millis::from_secs(5);
/// One that ends by itself sooner than this has failed. Each such round doubles the pause, up to this too.
const SHORT_LIFE: Millis = Millis::from_secs(120);

/// One `[[cluster.warm]]` table.
#[derive(Clone, Debug, PartialEq)]
pub struct WarmPool {
    pub count: u32,
    pub shape: Shape,
    pub heap_mib: u64,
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

#[derive(Clone, Debug, Default)]
pub struct Warm {
    waiting: BTreeMap<ExecutorId, Waiting>,
    /// Those that an application has been given. The cluster manager still knows each by its first name.
    given: BTreeMap<ExecutorId, ContainerId>,
    last_id: ExecutorId,
    refill_at: Option<Time>,
    failed_rounds: u32,
}

impl Warm {
    pub fn deadline(&self) -> Option<Time> {
        self.refill_at
    }

    pub fn ready(&self) -> u32 {
        self.waiting.values().filter(|warm| warm.state == State::Ready).count() as u32
    }

    /// The application's container that this one has become, or else itself.
    pub fn owner_of(&self, container: ContainerId) -> ContainerId {
        let given = self.given.get(&container.executor).filter(|_| container.app == AppId::WARM);
        given.copied().unwrap_or(container)
    }

    pub fn is_waiting(&self, container: ContainerId) -> bool {
        container.app == AppId::WARM && self.waiting.contains_key(&container.executor)
    }

    pub fn recover_given(&mut self, warm: ExecutorId, owner: ContainerId) {
        self.given.insert(warm, owner);
    }
}

impl Engine {
    pub(super) fn recover_warm(&mut self, now: Time, last_id: ExecutorId, stored: Vec<RecoveredContainer>) {
        let inherit = |stored: RecoveredContainer| {
            (stored.executor, Waiting { pool: 0, shape: stored.shape, state: State::Inherited, since: now })
        };
        (self.warm.waiting, self.warm.last_id) = (stored.into_iter().map(inherit).collect(), last_id);
        self.charge_warm(now);
    }

    fn warm_size(&self, counts: impl Fn(State) -> bool) -> Resources {
        let counted = self.warm.waiting.values().filter(|warm| counts(warm.state));
        counted.fold(Resources::ZERO, |sum, warm| sum + self.shares.dimensions().size_of(&warm.shape))
    }

    pub(super) fn charge_warm(&mut self, now: Time) {
        let standing = Standing { used: self.warm_size(|_| true), ..Standing::default() };
        self.room_freed |= self.shares.update(now, self.shares.warm(), standing);
    }

    /// Up to `count` that could serve the application, the oldest first.
    pub(super) fn warm_for(&self, app: AppId, profile: ProfileId, count: u32) -> Vec<ExecutorId> {
        let Some(app) = self.apps.get(&app).filter(|app| app.takes_warm()) else { return Vec::new() };
        let suits = |warm: &Waiting| {
            let (pool, wanted) = (self.options.warm.get(warm.pool), app.model.profiles.get(&profile));
            warm.state == State::Ready
                && app.registration.warm_pools.contains(&warm.pool)
                && pool.zip(wanted).is_some_and(|(p, w)| (&p.shape, p.heap_mib) == (&w.shape, w.heap_mib))
        };
        self.warm
            .waiting
            .iter()
            .filter(|(_, warm)| suits(warm))
            .map(|(&id, _)| id)
            .take(count as usize)
            .collect()
    }

    /// Moves their charges to the application, which launches them under its next executor ids.
    pub(super) fn give_warm(&mut self, now: Time, app: AppId, warm: &[ExecutorId]) {
        let Some(last) = self.apps.get(&app).map(|app| app.containers.last_id) else { return };
        for (&id, executor) in warm.iter().zip(last.0 + 1..) {
            let owner = ContainerId { app, executor: ExecutorId(executor) };
            self.warm.given.insert(id, owner);
            self.warm.refill_at = Some(now + REFILL_AFTER);
            let message = format!("it has become executor {executor} of application {app}");
            self.write_warm_off(now, id, Exit::new(ExitCause::Completed, message));
        }
    }

    /// Call it when an application may have lost the container that had this name.
    pub(super) fn forget_given(&mut self, container: ContainerId) {
        if container.app == AppId::WARM && !self.knows(container) {
            self.warm.given.remove(&container.executor);
        }
    }

    fn write_warm_off(&mut self, now: Time, id: ExecutorId, exit: Exit) {
        self.warm.waiting.remove(&id);
        self.out.records.push((now, Record::Gone(ContainerId::warm(id), exit)));
        self.charge_warm(now);
    }

    fn lose_warm(&mut self, now: Time, id: ExecutorId, exit: Exit) {
        let Some(warm) = self.warm.waiting.get(&id) else { return };
        if now - warm.since > SHORT_LIFE {
            self.warm.failed_rounds = 0;
        } else if warm.state != State::Stopping && self.warm.refill_at.is_none() {
            let pause = Millis(1000 << self.warm.failed_rounds.min(16)).min(SHORT_LIFE);
            (self.warm.refill_at, self.warm.failed_rounds) = (Some(now + pause), self.warm.failed_rounds + 1);
        }
        self.write_warm_off(now, id, exit);
    }

    fn stop_warm(&mut self, id: ExecutorId) {
        self.warm.waiting.entry(id).and_modify(|warm| warm.state = State::Stopping);
        self.out.effects.push(Effect::Stop(ContainerId::warm(id)));
    }

    pub(super) fn handle_warm_launched(
        &mut self,
        now: Time,
        id: ExecutorId,
        result: Result<(), LaunchError>,
    ) {
        let Some(warm) = self.warm.waiting.get_mut(&id).filter(|warm| warm.state == State::Launching) else {
            return;
        };
        if let Err(error) = result {
            return self.lose_warm(now, id, Exit::new(ExitCause::Failed, error.to_string()));
        }
        (warm.state, warm.since) = (State::Ready, now);
        self.out.records.push((now, Record::Launched(ContainerId::warm(id))));
    }

    pub(super) fn handle_warm_notice(&mut self, now: Time, id: ExecutorId, notice: ContainerEvent) {
        let Some(warm) = self.warm.waiting.get_mut(&id) else { return };
        match (notice, warm.state) {
            (ContainerEvent::Exited(exit), _) => self.lose_warm(now, id, exit),
            (ContainerEvent::Present, State::Blocked) => warm.state = State::Ready,
            (ContainerEvent::Unschedulable(_) | ContainerEvent::CannotStart(_), State::Ready) => {
                warm.state = State::Blocked
            }
            (ContainerEvent::Terminating(_), State::Ready | State::Blocked) => self.stop_warm(id),
            _ => {}
        }
    }

    /// A failure may have been a success. An executor that has registered stays, and the driver is asked about any other.
    pub fn handle_failed_warm_assignment(&mut self, now: Time, warm: ContainerId, reason: String) {
        let ContainerId { app, executor } = self.warm.owner_of(warm);
        if self.apps.get(&app).is_none_or(|app| app.model.executors.get(executor).is_none()) {
            self.handle_container_event(now, warm, ContainerEvent::Terminating(reason));
        }
    }

    /// Call it after the applications have had the listing.
    pub(super) fn handle_warm_listing(&mut self, now: Time, as_of: Time, listed: &BTreeSet<ContainerId>) {
        for (id, warm) in self.warm.waiting.clone() {
            match warm.state {
                State::Launching => {}
                State::Inherited => self.stop_warm(id),
                _ if warm.since >= as_of || listed.contains(&ContainerId::warm(id)) => {}
                _ => self.lose_warm(
                    now,
                    id,
                    Exit::new(ExitCause::Vanished, "the cluster manager no longer lists it"),
                ),
            }
        }
        self.warm.given.clone().into_keys().for_each(|id| self.forget_given(ContainerId::warm(id)));
    }

    /// Call it when everything that applications can be given has been.
    pub(super) fn tend_warm(&mut self, now: Time) {
        self.warm.refill_at.take_if(|at| *at <= now);
        if !self.warm.waiting.is_empty() {
            self.give_way();
        }
        for (pool, spec) in self.options.warm.clone().into_iter().enumerate() {
            let members = self.warm.waiting.iter().filter(|(_, warm)| {
                warm.pool == pool && matches!(warm.state, State::Launching | State::Ready | State::Blocked)
            });
            let members: Vec<_> = members.map(|(&id, warm)| (id, warm.state)).collect();
            let excess =
                members.iter().skip(spec.count as usize).filter(|member| member.1 != State::Launching);
            excess.for_each(|&(id, _)| self.stop_warm(id));
            let size = self.shares.dimensions().size_of(&spec.shape);
            for _ in members.len()..spec.count as usize {
                let nobody_waits = self.promised.is_empty() && !self.shares.is_asked_for_more();
                let has_room =
                    self.shares.has_room(self.shares.warm(), size, Resources::ZERO, |_| Resources::ZERO);
                if !(nobody_waits && has_room && self.warm.refill_at.is_none()) {
                    break;
                }
                self.launch_warm(now, pool, &spec);
            }
        }
    }

    /// Stops as many as stand in the way of a promise or a lowered cap, the newest first.
    fn give_way(&mut self) {
        let promises = self.promised.iter().filter_map(|(_, app)| self.apps.get(app));
        let promised = promises.fold(Resources::ZERO, |sum, app| sum + app.promised());
        // One that is being launched is stopped, if need be, when its launch has returned.
        let leaving = self.warm_size(|state| matches!(state, State::Stopping | State::Inherited));
        let cluster = self.shares.cluster();
        let mut short = self.shares.totals(cluster).held - leaving + promised - self.shares.max(cluster);
        for (id, warm) in self.warm.waiting.clone().into_iter().rev() {
            let rest = short - self.shares.dimensions().size_of(&warm.shape);
            if rest != short && matches!(warm.state, State::Ready | State::Blocked) {
                short = rest;
                self.stop_warm(id);
            }
        }
    }

    fn launch_warm(&mut self, now: Time, pool: usize, spec: &WarmPool) {
        self.warm.last_id.0 += 1;
        let (id, shape) = (self.warm.last_id, spec.shape.clone());
        self.warm
            .waiting
            .insert(id, Waiting { pool, shape: shape.clone(), state: State::Launching, since: now });
        self.charge_warm(now);
        let (container, profile, heap_mib) = (ContainerId::warm(id), ProfileId(pool as u32), spec.heap_mib);
        let launch = Launch { container, profile, shape, heap_mib, is_repeat: false, warm: None };
        self.out.records.push((now, Record::Requested(launch.clone())));
        self.out.effects.push(Effect::Launch(launch));
    }
}
