//! Executors that the coordinator's adapter starts and stops. Each container is charged from its stored intent until it
//! is known to be gone.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::backoff::{Backoff, FailedLaunch, LaunchFailure};
use super::containers::{Container, Containers, LaunchCall, PendingReason, Phase};
use crate::by_profile::ByProfile;
use crate::conf::Profile;
use crate::context::Context;
use crate::ids::{ContainerId, ExecutorId, ProfileId};
use crate::model::{Model, Status};
use crate::output::{Effect, Launch, Record};
use crate::reasons::{ContainerEvent, EndReason, Exit, ExitCause, LaunchError};
use crate::recovery::RecoveredContainer;
use crate::resources::{Dimensions, Shape};
use crate::time::{Millis, Time};
use crate::timeline::TimelineEvent;

/// Rounds of executors that may die before doing any work, before an application that has none is failed.
const CRASH_BUDGET: u32 = 4;
/// How long an unwanted executor may go on starting. Demand often comes back between two stages.
const CANCEL_AFTER: Millis = Millis::from_secs(10);

/// What the application must do about news of its containers.
#[derive(Default)]
#[must_use]
pub struct ContainerOutcome {
    /// Executors that have been lost, or whose containers have gone or are being stopped.
    pub lost: Vec<ExecutorId>,
    /// They exited as executors do when their driver stops them, so nothing is missed that they held.
    pub exited_cleanly: bool,
    pub end: Option<EndReason>,
}

/// How launches of one profile are going.
#[derive(Clone, Debug, Default)]
struct Launches {
    backoff: Backoff,
    /// The last shape that was launched, which the next container shares if it is the same.
    shape: Arc<Shape>,
    /// Since when more executors have been starting than are wanted.
    surplus_since: Option<Time>,
}

#[derive(Clone, Debug, Default)]
pub struct Managed {
    containers: Containers,
    launches: ByProfile<Launches>,
    /// The highest id given out so far.
    last_id: ExecutorId,
    /// Since when each has been known to be about to be lost.
    terminating: BTreeMap<ExecutorId, Time>,
    /// Losses that the driver has not been told of.
    untold: Vec<(ExecutorId, Exit)>,
    /// A warm container has failed the application, so the rest of its executors start cold.
    warm_has_failed: bool,
}

impl Managed {
    pub fn containers(&self) -> &Containers {
        &self.containers
    }

    pub fn terminating(&self) -> &BTreeMap<ExecutorId, Time> {
        &self.terminating
    }

    pub fn next_id(&self) -> ExecutorId {
        ExecutorId(self.last_id.0.saturating_add(1))
    }

    pub fn takes_warm(&self) -> bool {
        !self.warm_has_failed
    }

    pub fn take_losses(&mut self) -> Vec<(ExecutorId, Exit)> {
        std::mem::take(&mut self.untold)
    }

    pub fn measure(&mut self, dimensions: &Dimensions) {
        self.containers.measure(dimensions);
    }

    pub fn recover(&mut self, cx: &Context, last_id: ExecutorId, stored: &[RecoveredContainer]) {
        self.last_id = last_id;
        for stored in stored {
            let shape = self.share_shape(stored.profile, &stored.shape);
            let mut container = Container::requested(cx.now, stored.profile, shape, stored.warm);
            container.call = if stored.launched { LaunchCall::Returned } else { LaunchCall::Interrupted };
            self.containers.insert(cx.quota.dimensions(), stored.executor, container);
        }
    }

    fn share_shape(&mut self, profile: ProfileId, shape: &Shape) -> Arc<Shape> {
        let last = &mut self.launches.get_or_default(profile).shape;
        if **last != *shape {
            *last = Arc::new(shape.clone());
        }
        Arc::clone(last)
    }

    fn change(&mut self, cx: &Context, id: ExecutorId, change: impl FnOnce(&mut Container)) {
        self.containers.change(cx.quota.dimensions(), id, change);
    }

    /// The shape of a profile's next container.
    fn shape_for_launch(&mut self, profile: ProfileId, spec: &Profile) -> Arc<Shape> {
        self.share_shape(profile, &spec.shape)
    }

    pub fn launch(&mut self, cx: &mut Context, profile: ProfileId, spec: &Profile, warm: Option<ExecutorId>) {
        self.last_id = self.next_id();
        let container = Container::requested(cx.now, profile, self.shape_for_launch(profile, spec), warm);
        let launch = launch_of(cx.container(self.last_id), &container, spec);
        self.containers.insert(cx.quota.dimensions(), self.last_id, container);
        cx.record(Record::Requested(launch.clone()));
        cx.emit(Effect::Launch(launch));
    }

    /// Completes the launches that a restart interrupted, under the same names.
    pub fn relaunch_interrupted(&mut self, cx: &mut Context, model: &Model) {
        let is_interrupted = |c: &Container| c.call == LaunchCall::Interrupted && c.phase == Phase::Starting;
        for id in self.containers.ids_where(is_interrupted) {
            let launch = self.containers.get(id).and_then(|container| {
                Some(launch_of(cx.container(id), container, model.profiles.get(&container.profile)?))
            });
            match launch {
                Some(launch) => {
                    self.change(cx, id, |container| container.call = LaunchCall::UnderWay);
                    cx.emit(Effect::Launch(Launch { is_repeat: true, ..launch }));
                }
                None => self.stop(cx, id),
            }
        }
    }

    pub fn set_leaving(&mut self, cx: &Context, id: ExecutorId, is_leaving: bool) {
        self.change(cx, id, |container| container.is_leaving = is_leaving);
    }

    pub fn stop(&mut self, cx: &mut Context, id: ExecutorId) {
        let Some(container) = self.containers.get(id).filter(|c| c.phase != Phase::Stopping) else { return };
        // A stop that overtook the launch would find nothing, and the container would then run uncharged.
        if container.call != LaunchCall::UnderWay {
            cx.emit(Effect::Stop(name_of(cx.container(id), container)));
        }
        self.change(cx, id, |container| container.phase = Phase::Stopping);
    }

    pub fn kill(&mut self, cx: &mut Context, id: ExecutorId) {
        self.change(cx, id, |container| container.is_killed = true);
        self.stop(cx, id);
    }

    pub fn stop_where(&mut self, cx: &mut Context, test: impl Fn(ExecutorId, &Container) -> bool) {
        let ids = self.containers.iter().filter(|(id, container)| test(*id, container)).map(|(id, _)| id);
        ids.collect::<Vec<_>>().into_iter().for_each(|id| self.stop(cx, id));
    }

    /// The driver reports a new executor. Says whether it is one that the application may have.
    pub fn register(
        &mut self,
        cx: &mut Context,
        is_recovered: bool,
        id: ExecutorId,
        profile: ProfileId,
    ) -> bool {
        let Some(container) = self.containers.get(id) else {
            self.untold.push((id, Exit::new(ExitCause::Vanished, "the coordinator has no container for it")));
            return false;
        };
        if container.phase != Phase::Starting || container.profile != profile {
            return false;
        }
        self.launches.get_or_default(profile).backoff.note_registered(container.requested_at);
        // One that an earlier coordinator launched has been registered for long.
        if !is_recovered {
            let launched_at = (container.call == LaunchCall::Returned).then_some(container.launched_at);
            cx.events.push(TimelineEvent::Registered { profile, executor: id, launched_at });
        }
        self.change(cx, id, |container| {
            container.phase = Phase::Registered;
            if container.call == LaunchCall::Interrupted {
                container.note_launched(cx.now);
            }
        });
        true
    }

    /// The driver is back. The time that its executors spent failing to reach it is not held against them.
    pub fn handle_return(&mut self, cx: &Context) {
        self.launches.iter_mut().for_each(|(_, launches)| launches.backoff.excuse_crashes());
        for id in self.containers.ids_where(|container| container.phase == Phase::Starting) {
            self.change(cx, id, |container| container.requested_at = cx.now);
        }
    }

    pub fn note_driver_heard(&mut self) {
        self.launches.iter_mut().for_each(|(_, launches)| launches.backoff.note_driver_heard());
    }

    pub fn handle_launched(
        &mut self,
        cx: &mut Context,
        driver: DriverView,
        id: ExecutorId,
        result: Result<(), LaunchError>,
    ) -> ContainerOutcome {
        let container = self.containers.get(id).filter(|container| container.call != LaunchCall::Returned);
        let Some(container) = container.cloned() else { return ContainerOutcome::default() };
        let Container { profile, requested_at, .. } = container;
        let Err(error) = result else {
            self.change(cx, id, |container| container.note_launched(cx.now));
            cx.record(Record::Launched(cx.container(id)));
            cx.events.push(TimelineEvent::Launched { profile, executor: id, requested_at });
            self.launches.get_or_default(profile).backoff.note_launched(requested_at);
            if container.phase == Phase::Stopping {
                cx.emit(Effect::Stop(name_of(cx.container(id), &container)));
            }
            return ContainerOutcome::default();
        };
        let exit = Exit::new(ExitCause::Evicted, error.to_string());
        self.write_off(cx, driver, id, &exit);
        let end = match error {
            // An application that has executors can still finish.
            LaunchError::Invalid(reason) if driver.is_connected && !driver.has_others(profile, id) => {
                Some(EndReason::LaunchInvalid(reason))
            }
            _ => self.back_off(cx, driver, id, &container, exit, LaunchFailure::Refused),
        };
        ContainerOutcome { lost: vec![id], exited_cleanly: false, end }
    }

    pub fn handle_event(
        &mut self,
        cx: &mut Context,
        driver: DriverView,
        id: ExecutorId,
        event: ContainerEvent,
    ) -> ContainerOutcome {
        let Some(container) = self.containers.get(id).cloned() else { return ContainerOutcome::default() };
        let is_ending = matches!(event, ContainerEvent::Exited(_) | ContainerEvent::Terminating(_));
        self.warm_has_failed |= is_ending && container.warm.is_some() && container.is_awaited();
        let pending = |kind, message| Some(PendingReason { since: cx.now, kind, message });
        match event {
            ContainerEvent::Exited(exit) => return self.handle_exit(cx, driver, id, &container, exit),
            ContainerEvent::Present { node } => {
                self.containers.set_pending_reason(id, None);
                if let Some(node) = node {
                    self.change(cx, id, |container| container.node = Some(Arc::new(node)));
                }
            }
            ContainerEvent::Unschedulable(message) => {
                self.containers.set_pending_reason(id, pending(LaunchFailure::Unplaced, message));
            }
            ContainerEvent::CannotStart(message) => {
                self.containers.set_pending_reason(id, pending(LaunchFailure::Crashed, message));
            }
            ContainerEvent::Terminating(_) if container.phase == Phase::Stopping => {}
            ContainerEvent::Terminating(_) => drop(self.terminating.entry(id).or_insert(cx.now)),
        }
        if container.listing_confirms_launch() {
            self.change(cx, id, |container| container.note_launched(cx.now));
        }
        ContainerOutcome::default()
    }

    fn handle_exit(
        &mut self,
        cx: &mut Context,
        driver: DriverView,
        id: ExecutorId,
        container: &Container,
        exit: Exit,
    ) -> ContainerOutcome {
        if container.call == LaunchCall::UnderWay {
            // As when a warm one is being assigned. It stays charged until that has returned and it has been stopped.
            self.note_loss(cx, driver, id, &exit);
            self.stop(cx, id);
        } else {
            self.write_off(cx, driver, id, &exit);
        }
        let (executor, exited_cleanly) = (driver.model.executors.get(id), exit.cause == ExitCause::Completed);
        let was_expected =
            container.phase == Phase::Stopping || executor.is_some_and(|e| e.status == Status::Draining);
        let end = if was_expected || executor.is_some_and(|executor| executor.last_task.is_some()) {
            None
        } else if exit.caused_by_application() {
            self.back_off(cx, driver, id, container, exit, LaunchFailure::Crashed)
        } else if container.is_awaited() {
            self.back_off(cx, driver, id, container, exit, LaunchFailure::Unplaced)
        } else {
            None
        };
        ContainerOutcome { lost: vec![id], exited_cleanly, end }
    }

    /// The cluster manager's list was begun at `as_of`.
    pub fn handle_listing(
        &mut self,
        cx: &mut Context,
        driver: DriverView,
        as_of: Time,
        listed: &BTreeSet<ContainerId>,
    ) -> ContainerOutcome {
        let mut fallout = ContainerOutcome::default();
        for id in self.containers.ids_where(|_| true) {
            let Some(container) = self.containers.get(id) else { continue };
            let is_listed = listed.contains(&name_of(cx.container(id), container));
            if is_listed && container.listing_confirms_launch() {
                fallout.lost.extend(self.handle_launched(cx, driver, id, Ok(())).lost);
            } else if !is_listed && container.call == LaunchCall::Returned && container.launched_at < as_of {
                let exit = Exit::new(ExitCause::Vanished, "the cluster manager no longer lists it");
                self.write_off(cx, driver, id, &exit);
                fallout.lost.push(id);
            }
        }
        fallout
    }

    fn write_off(&mut self, cx: &mut Context, driver: DriverView, id: ExecutorId, exit: &Exit) {
        self.note_loss(cx, driver, id, exit);
        self.containers.remove(cx.quota.dimensions(), id);
        self.terminating.remove(&id);
        cx.record(Record::Gone(cx.container(id), exit.clone()));
    }

    fn note_loss(&mut self, cx: &mut Context, driver: DriverView, id: ExecutorId, exit: &Exit) {
        let Some(container) = self.containers.get(id) else { return };
        if container.phase != Phase::Stopping {
            self.untold.push((id, exit.clone()));
            if !container.is_leaving {
                cx.events.push(TimelineEvent::Lost(id, exit.clone()));
            }
        } else if container.is_killed && (!driver.is_connected || driver.model.executors.get(id).is_some()) {
            // The driver may have missed the order to kill it, and must not count its tasks as failed.
            self.untold
                .push((id, Exit::new(ExitCause::Evicted, "it was preempted, and its grace period is over")));
        }
    }

    /// Returns why the application must end, if it must.
    fn back_off(
        &mut self,
        cx: &Context,
        driver: DriverView,
        id: ExecutorId,
        container: &Container,
        exit: Exit,
        kind: LaunchFailure,
    ) -> Option<EndReason> {
        // Executors that cannot reach an absent driver say nothing about the application.
        if !driver.is_connected {
            return None;
        }
        let failure = FailedLaunch {
            app: cx.app,
            requested_at: container.requested_at,
            reason: exit.to_string(),
            kind,
            successes: driver.model.successes,
        };
        let attempts = self.launches.get_or_default(container.profile).backoff.fail(cx.now, failure)?;
        (attempts >= CRASH_BUDGET && !driver.has_others(container.profile, id))
            .then_some(EndReason::LaunchesFailed { attempts, last: exit })
    }

    /// Why no launch may begin now, if that is so. A pending allocation counts as a launch that is being tried.
    pub fn backing_off(&self, now: Time, profile: ProfileId, has_pending: bool) -> Option<&str> {
        let newest = || {
            if has_pending {
                return Some(Time::NEVER);
            }
            let id = self.containers.awaited(profile, ExecutorId::MAX).next_back()?;
            Some(self.containers.get(id)?.requested_at)
        };
        self.launches.get(profile)?.backoff.hold(now, newest)
    }

    pub fn settle(&mut self, now: Time, profile: ProfileId, wanted: u32) {
        let has_surplus =
            self.containers.awaited_count(profile) > 0 && self.containers.staying(profile) > wanted;
        if let Some(launches) = self.launches.get_mut(profile) {
            launches.surplus_since = has_surplus.then(|| launches.surplus_since.unwrap_or(now));
        }
    }

    /// The newest containers that have been starting unwanted for long enough.
    pub fn unwanted(&self, now: Time, profile: ProfileId, wanted: u32) -> Vec<ExecutorId> {
        let since = self.launches.get(profile).and_then(|launches| launches.surplus_since);
        if since.is_none_or(|since| now < since + CANCEL_AFTER) {
            return Vec::new();
        }
        let surplus = self.containers.staying(profile).saturating_sub(wanted);
        self.containers.awaited(profile, ExecutorId::MAX).rev().take(surplus as usize).collect()
    }

    /// The next container to be given up on for not registering, and when.
    fn next_overdue_start(&self, cx: &Context, profile: ProfileId) -> Option<(Time, ExecutorId)> {
        let oldest = self.containers.awaited(profile, ExecutorId::MAX).next()?;
        let too_slow = (self.containers.get(oldest)?.requested_at + cx.options.start_timeout, oldest);
        let blocked = self.containers.longest_blocked(profile);
        let blocked = blocked.map(|(id, reason)| (reason.since + cx.options.pending_timeout, id));
        Some(blocked.map_or(too_slow, |blocked| blocked.min(too_slow)))
    }

    /// Returns why the application must end, if it must.
    pub fn expire_starts(
        &mut self,
        cx: &mut Context,
        driver: DriverView,
        profile: ProfileId,
    ) -> Option<EndReason> {
        while let Some((_, id)) = self.next_overdue_start(cx, profile).filter(|&(at, _)| at <= cx.now) {
            let container = self.containers.get(id)?.clone();
            let (kind, message) = match self.containers.pending_reason(id) {
                Some(reason) => (reason.kind, reason.message.clone()),
                None => {
                    let timeout = cx.options.start_timeout;
                    (LaunchFailure::Crashed, format!("executor {id} did not register within {timeout}"))
                }
            };
            self.stop(cx, id);
            let end = self.back_off(cx, driver, id, &container, Exit::new(ExitCause::Failed, message), kind);
            if end.is_some() {
                return end;
            }
        }
        None
    }

    /// It counts only while the driver is connected.
    pub fn deadline(&self, cx: &Context) -> Time {
        self.launches.iter().fold(Time::NEVER, |deadline, (profile, launches)| {
            deadline
                .min(launches.backoff.deadline(cx.now))
                .min(launches.surplus_since.map_or(Time::NEVER, |since| since + CANCEL_AFTER))
                .min(self.next_overdue_start(cx, profile).map_or(Time::NEVER, |(at, _)| at))
        })
    }
}

/// What is known of the driver when news of a container comes.
#[derive(Clone, Copy)]
pub struct DriverView<'a> {
    pub model: &'a Model,
    pub is_connected: bool,
}

impl DriverView<'_> {
    /// Whether any executor of `profile` but `id` can be given tasks.
    fn has_others(&self, profile: ProfileId, id: ExecutorId) -> bool {
        let is_counted =
            self.model.executors.get(id).is_some_and(|e| matches!(e.status, Status::Active | Status::Asked));
        self.model.executors.count(profile).staying() > u32::from(is_counted)
    }
}

fn launch_of(id: ContainerId, container: &Container, spec: &Profile) -> Launch {
    Launch {
        container: id,
        profile: container.profile,
        shape: Shape::clone(&container.shape),
        heap_mib: spec.heap_mib,
        is_repeat: false,
        warm: container.warm,
    }
}

/// By which the cluster manager knows it.
fn name_of(id: ContainerId, container: &Container) -> ContainerId {
    container.warm.map_or(id, ContainerId::warm)
}
