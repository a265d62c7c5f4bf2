//! Starting and stopping a managed application's containers, and what the cluster manager says of them.

use std::collections::BTreeSet;

use super::backoff::{Failure, Setback};
use super::containers::Obstacle;
use super::{Application, Container, Context, Link, Phase, Seen};
use crate::ids::{ContainerId, ExecutorId, ProfileId};
use crate::model::{Event, Status};
use crate::output::{Effect, Launch, Record};
use crate::reasons::{ContainerEvent, EndReason, Exit, ExitCause, LaunchError};
use crate::time::Time;
use crate::timeline::TimelineEvent;

/// Rounds of executors that may die before doing any work, before an application that has none is failed.
const CRASH_BUDGET: u32 = 4;

impl Application {
    fn launch_of(&self, id: ExecutorId, profile: ProfileId, warm: Option<ExecutorId>) -> Option<Launch> {
        let spec = self.model.profiles.get(&profile)?;
        let container = self.container_id(id);
        Some(Launch {
            container,
            profile,
            shape: spec.shape.clone(),
            heap_mib: spec.heap_mib,
            is_repeat: self.containers.get(id).is_some(),
            warm,
        })
    }

    /// By which the cluster manager knows it.
    fn name_of(&self, id: ExecutorId) -> ContainerId {
        self.containers
            .get(id)
            .and_then(|container| container.warm)
            .map_or(self.container_id(id), ContainerId::warm)
    }

    pub fn takes_warm(&self) -> bool {
        self.is_managed() && !self.registration.warm_pools.is_empty() && !self.warm_has_failed
    }

    pub(super) fn launch(&mut self, cx: &mut Context, profile: ProfileId, warm: Option<ExecutorId>) {
        let id = ExecutorId(self.containers.last_id.0 + 1);
        let Some(launch) = self.launch_of(id, profile, warm) else { return };
        let container =
            Container { profile, requested_at: cx.now, seen: Seen::Launching, phase: Phase::Starting, warm };
        self.containers.insert(id, container);
        cx.record(Record::Requested(launch.clone()));
        cx.out.effects.push(Effect::Launch(launch));
    }

    /// Completes a launch that a restart interrupted, under the same name.
    pub(super) fn relaunch(&mut self, cx: &mut Context, id: ExecutorId) {
        let Some(container) = self.containers.get(id).filter(Container::is_starting) else { return };
        let Some(launch) = self.launch_of(id, container.profile, container.warm) else {
            return self.stop(cx, id);
        };
        self.containers.change(id, |container| container.seen = Seen::Launching);
        cx.out.effects.push(Effect::Launch(launch));
    }

    pub(super) fn stop(&mut self, cx: &mut Context, id: ExecutorId) {
        let Some(container) = self.containers.get(id).filter(|c| c.phase != Phase::Stopping) else { return };
        self.containers.change(id, |container| container.phase = Phase::Stopping);
        // A stop that overtook the launch would find nothing, and the container would then run uncharged.
        if container.seen != Seen::Launching {
            cx.out.effects.push(Effect::Stop(self.name_of(id)));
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
                self.chronicle.note(TimelineEvent::Launched {
                    profile: container.profile,
                    executor: id,
                    requested_at: container.requested_at,
                });
                if let Some(pool) = self.pools.get_mut(&container.profile) {
                    pool.backoff.note_launched(container.requested_at);
                }
                if container.phase == Phase::Stopping {
                    cx.out.effects.push(Effect::Stop(self.name_of(id)));
                }
            }
            Err(error) => {
                let exit = Exit::new(ExitCause::Evicted, error.to_string());
                self.write_off(cx, id, &exit);
                match error {
                    // An application that has executors can still finish.
                    LaunchError::Invalid(reason)
                        if !self.has_executors(container.profile) && self.link == Link::Connected =>
                    {
                        self.end(cx, EndReason::LaunchInvalid(reason));
                    }
                    _ => self.back_off(cx, container, exit, Setback::Refused),
                }
            }
        }
    }

    fn has_executors(&self, profile: ProfileId) -> bool {
        self.model.executors.count(profile).staying() > 0
    }

    pub fn handle_container_event(&mut self, cx: &mut Context, id: ExecutorId, notice: ContainerEvent) {
        let obstacle = |kind, reason| Some(Obstacle { since: cx.now, kind, reason });
        self.warm_has_failed |= matches!(notice, ContainerEvent::Exited(_) | ContainerEvent::Terminating(_))
            && self.containers.get(id).is_some_and(|c| c.warm.is_some() && c.phase == Phase::Starting);
        match notice {
            ContainerEvent::Exited(exit) => return self.handle_exit(cx, id, exit),
            ContainerEvent::Present => self.containers.set_obstacle(id, None),
            ContainerEvent::Unschedulable(reason) => {
                self.containers.set_obstacle(id, obstacle(Setback::Unplaced, reason))
            }
            ContainerEvent::CannotStart(reason) => {
                self.containers.set_obstacle(id, obstacle(Setback::Crashed, reason))
            }
            ContainerEvent::Terminating(_)
                if self.containers.get(id).is_some_and(|c| c.phase != Phase::Stopping) =>
            {
                self.containers.doomed.entry(id).or_insert(cx.now);
                self.policy.wake(cx.now);
            }
            ContainerEvent::Terminating(_) => {}
        }
        if self.containers.get(id).is_some_and(|container| container.is_proved_by_sight()) {
            self.containers.change(id, |container| container.seen = Seen::Launched(cx.now));
        }
    }

    fn handle_exit(&mut self, cx: &mut Context, id: ExecutorId, exit: Exit) {
        let Some(container) = self.containers.get(id) else { return };
        let executor = self.model.executors.get(id);
        let expected =
            container.phase == Phase::Stopping || executor.is_some_and(|e| e.status == Status::Draining);
        let worked = executor.is_some_and(|executor| executor.last_task.is_some());
        if container.seen == Seen::Launching {
            // As when it is being handed over. It stays charged until that has returned and it has been stopped.
            self.report_loss(cx, id, &exit);
            self.stop(cx, id);
        } else {
            self.write_off(cx, id, &exit);
        }
        if expected || worked {
            return;
        }
        if exit.caused_by_application() {
            self.back_off(cx, container, exit, Setback::Crashed);
        } else if container.phase == Phase::Starting {
            self.back_off(cx, container, exit, Setback::Unplaced);
        }
    }

    /// The cluster manager's list was begun at `as_of`.
    pub fn handle_listing(&mut self, cx: &mut Context, as_of: Time, listed: &BTreeSet<ContainerId>) {
        for id in self.containers.ids_where(|_| true) {
            let is_listed = listed.contains(&self.name_of(id));
            match self.containers.get(id) {
                Some(container) if container.is_proved_by_sight() && is_listed => {
                    self.handle_launched(cx, id, Ok(()))
                }
                Some(Container { seen: Seen::Launched(at), .. }) if at < as_of && !is_listed => {
                    let exit = Exit::new(ExitCause::Vanished, "the cluster manager no longer lists it");
                    self.write_off(cx, id, &exit);
                }
                _ => {}
            }
        }
    }

    fn write_off(&mut self, cx: &mut Context, id: ExecutorId, exit: &Exit) {
        self.report_loss(cx, id, exit);
        self.containers.remove(id);
        cx.record(Record::Gone(self.container_id(id), exit.clone()));
    }

    fn report_loss(&mut self, cx: &Context, id: ExecutorId, exit: &Exit) {
        if self.containers.get(id).is_some_and(|container| container.phase != Phase::Stopping) {
            self.lost.push((id, exit.clone()));
            if !self.chronicle.releasing.contains_key(&id) {
                self.chronicle.note(TimelineEvent::Lost(id, exit.clone()));
            }
        }
        self.model.apply(cx.now, &Event::ExecutorRemoved(id));
        self.policy.wake(cx.now);
    }

    fn back_off(&mut self, cx: &mut Context, container: Container, exit: Exit, kind: Setback) {
        // Executors that cannot reach an absent driver say nothing about the application.
        let Some(pool) = self.pools.get_mut(&container.profile).filter(|_| self.link == Link::Connected)
        else {
            return;
        };
        let (app, requested_at, successes) = (self.id, container.requested_at, self.model.successes);
        let attempts = pool
            .backoff
            .fail(cx.now, Failure { app, requested_at, reason: exit.to_string(), kind, successes });
        if let Some(attempts @ CRASH_BUDGET..) = attempts
            && !self.has_executors(container.profile)
        {
            self.end(cx, EndReason::LaunchesFailed { attempts, last: exit });
        }
    }

    /// The next container to be given up on for not registering, and when.
    pub(super) fn next_overdue_start(&self, cx: &Context, profile: ProfileId) -> Option<(Time, ExecutorId)> {
        let oldest = self.containers.starting(profile).next();
        let blocked = self.containers.longest_blocked(profile);
        let blocked = blocked.map(|(id, obstacle)| (obstacle.since + cx.options.pending_timeout, id));
        oldest
            .map(|(id, container)| (container.requested_at + cx.options.start_timeout, id))
            .into_iter()
            .chain(blocked)
            .min()
    }

    pub(super) fn expire_starts(&mut self, cx: &mut Context, profile: ProfileId) {
        while let Some((_, id)) = self.next_overdue_start(cx, profile).filter(|&(at, _)| at <= cx.now) {
            let Some(container) = self.containers.get(id) else { return };
            let (kind, message) = match self.containers.obstacle(id) {
                Some(obstacle) => (obstacle.kind, obstacle.reason.clone()),
                None => (
                    Setback::Crashed,
                    format!("executor {id} did not register within {}", cx.options.start_timeout),
                ),
            };
            self.stop(cx, id);
            self.back_off(cx, container, Exit::new(ExitCause::Failed, message), kind);
        }
    }
}
