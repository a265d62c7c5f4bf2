//! Starting and stopping a managed application's containers, and what the cluster manager says of them.

use super::backoff::Failure;
use super::{Application, Container, Context, Link, Phase, Seen};
use crate::ids::{ExecutorId, ProfileId};
use crate::model::{Event, Status};
use crate::output::{Effect, Launch, Record};
use crate::reasons::{EndReason, Exit, ExitCause, LaunchError};
use crate::time::Time;

/// Rounds of executors that may die before doing any work, before an application that has none is failed.
const CRASH_BUDGET: u32 = 4;

impl Application {
    fn launch_of(&self, id: ExecutorId, profile: ProfileId) -> Option<Launch> {
        let spec = self.model.profiles.get(&profile)?;
        let container = self.container_id(id);
        Some(Launch { container, profile, shape: spec.shape.clone(), heap_mib: spec.heap_mib })
    }

    pub(super) fn launch(&mut self, cx: &mut Context, profile: ProfileId) {
        let id = ExecutorId(self.containers.last_id.0 + 1);
        let Some(launch) = self.launch_of(id, profile) else { return };
        let container =
            Container { profile, requested_at: cx.now, seen: Seen::Launching, phase: Phase::Starting };
        self.containers.insert(id, container);
        cx.record(Record::Requested(launch.clone()));
        cx.out.effects.push(Effect::Launch(launch));
    }

    /// Completes a launch that a restart interrupted, under the same name.
    pub(super) fn relaunch(&mut self, cx: &mut Context, id: ExecutorId) {
        let Some(container) = self.containers.get(id).filter(Container::is_starting) else { return };
        let Some(launch) = self.launch_of(id, container.profile) else { return self.stop(cx, id) };
        self.containers.change(id, |container| container.seen = Seen::Launching);
        cx.out.effects.push(Effect::Launch(launch));
    }

    pub(super) fn stop(&mut self, cx: &mut Context, id: ExecutorId) {
        let Some(container) = self.containers.get(id).filter(|c| c.phase != Phase::Stopping) else { return };
        self.containers.change(id, |container| container.phase = Phase::Stopping);
        // A stop that overtook the launch would find nothing, and the container would then run uncharged.
        if container.seen != Seen::Launching {
            cx.out.effects.push(Effect::Stop(self.container_id(id)));
        }
    }

    pub fn handle_launched(&mut self, cx: &mut Context, id: ExecutorId, result: Result<(), LaunchError>) {
        let Some(container) = self.containers.get(id) else { return };
        if matches!(container.seen, Seen::Launched(_)) {
            return;
        }
        match result {
            Ok(()) => {
                self.containers.change(id, |container| container.seen = Seen::Launched(cx.now));
                cx.record(Record::Launched(self.container_id(id)));
                if let Some(pool) = self.pools.get_mut(&container.profile) {
                    pool.backoff.note_launched(container.requested_at);
                }
                if container.phase == Phase::Stopping {
                    cx.out.effects.push(Effect::Stop(self.container_id(id)));
                }
            }
            Err(error) => {
                let exit = Exit::new(ExitCause::Evicted, error.to_string());
                self.write_off(cx, id, &exit);
                match error {
                    LaunchError::Refused(_) => self.back_off(cx, container, exit, true),
                    LaunchError::Invalid(reason) => self.end(cx, EndReason::LaunchInvalid(reason)),
                }
            }
        }
    }

    pub fn handle_exit(&mut self, cx: &mut Context, id: ExecutorId, exit: Exit) {
        let Some(container) = self.containers.get(id) else { return };
        let executor = self.model.executors.get(id);
        let expected =
            container.phase == Phase::Stopping || executor.is_some_and(|e| e.status == Status::Draining);
        let worked = executor.is_some_and(|executor| executor.has_worked);
        self.write_off(cx, id, &exit);
        if !expected && !worked && exit.caused_by_application() {
            self.back_off(cx, container, exit, false);
        }
    }

    /// `listed` says whether a container was in the cluster manager's list, which was begun at `as_of`.
    pub fn handle_listing(&mut self, cx: &mut Context, as_of: Time, listed: impl Fn(ExecutorId) -> bool) {
        for id in self.containers.ids_where(|_| true) {
            match self.containers.get(id).map(|container| container.seen) {
                Some(Seen::Interrupted) if listed(id) => self.handle_launched(cx, id, Ok(())),
                Some(Seen::Launched(at)) if at < as_of && !listed(id) => {
                    let exit = Exit::new(ExitCause::Vanished, "the cluster manager no longer lists it");
                    self.write_off(cx, id, &exit);
                }
                _ => {}
            }
        }
    }

    fn write_off(&mut self, cx: &mut Context, id: ExecutorId, exit: &Exit) {
        let container = self.containers.remove(id);
        cx.record(Record::Gone(self.container_id(id), exit.clone()));
        if container.is_some_and(|container| container.phase != Phase::Stopping) {
            self.lost.push((id, exit.clone()));
        }
        self.model.apply(cx.now, &Event::ExecutorRemoved(id));
        self.policy.wake(cx.now);
    }

    fn back_off(&mut self, cx: &mut Context, container: Container, exit: Exit, refused: bool) {
        // Executors that cannot reach an absent driver say nothing about the application.
        let Some(pool) = self.pools.get_mut(&container.profile).filter(|_| self.link == Link::Connected)
        else {
            return;
        };
        let (app, requested_at, successes) = (self.id, container.requested_at, self.model.successes);
        let attempts = pool
            .backoff
            .fail(cx.now, Failure { app, requested_at, reason: exit.to_string(), refused, successes });
        // While some executors run, the application can still finish.
        if attempts >= CRASH_BUDGET && self.model.executors.count(container.profile).staying() == 0 {
            self.end(cx, EndReason::LaunchesFailed { attempts, last: exit });
        }
    }

    /// When the oldest container that has not registered is given up on.
    pub(super) fn start_deadline(&self, cx: &Context, profile: ProfileId) -> Time {
        let oldest = self.containers.starting(profile).next();
        oldest.map_or(Time::NEVER, |(_, container)| container.requested_at + cx.options.start_timeout)
    }

    pub(super) fn expire_starts(&mut self, cx: &mut Context, profile: ProfileId) {
        while self.start_deadline(cx, profile) <= cx.now {
            let Some((id, container)) = self.containers.starting(profile).next() else { return };
            self.stop(cx, id);
            let message = format!("executor {id} did not register within {}", cx.options.start_timeout);
            self.back_off(cx, container, Exit::new(ExitCause::Failed, message), false);
        }
    }
}
