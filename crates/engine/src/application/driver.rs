//! What an application's driver reports.

use std::collections::BTreeSet;

use super::{Application, Context, Link, Phase, Seen};
use crate::ids::{ExecutorId, ProfileId};
use crate::model::{Event, Snapshot, Status};
use crate::output::{Message, ReleaseMode};
use crate::reasons::{EndReason, Exit, ExitCause};
use crate::registration::Mode;
use crate::time::{Millis, Time};
use crate::timeline::TimelineEvent;

/// A driver that declines knows something that we do not yet. This gives its events time to arrive.
const PAUSE_AFTER_DECLINE: Millis = Millis(500);

/// The model keeps a bit for each, so this is checked before they are taken in.
const MAX_OPEN_TASKS: u64 = 100_000_000;
const TOO_MANY_TASKS: EndReason =
    EndReason::OverLimit { what: "tasks in open stages", limit: MAX_OPEN_TASKS };

impl Application {
    pub fn handle_disconnect(&mut self, cx: &mut Context) {
        if matches!(self.link, Link::Connected | Link::Returning) {
            self.link = Link::Absent { since: cx.now };
        } else if self.ticket.is_some() {
            // Whoever submits a driver to the cluster may be gone long before it starts.
            let awaits_driver = matches!(self.link, Link::Admitted { .. }) && self.driver.is_some();
            if !awaits_driver || self.is_observed() {
                self.end(cx, EndReason::LeftQueue);
            }
        }
    }

    pub fn handle_return(&mut self, cx: &mut Context) {
        self.sent = None;
        if self.ticket.is_some() {
            return;
        }
        self.link = Link::Returning;
        self.outbox.retain(|message| !matches!(message, Message::Release(_)));
        self.pools.values_mut().for_each(|pool| pool.backoff.excuse_crashes());
        for id in self.containers.ids_where(|container| container.is_starting()) {
            self.containers.change(id, |c| (c.phase, c.requested_at) = (Phase::Starting, cx.now));
        }
    }

    /// Requests on the old connection will get no answer. They stay charged until a snapshot shows which took effect.
    fn forget_requests(&mut self) {
        let asked = self.model.executors.iter().filter(|(_, executor)| executor.status == Status::Asked);
        for id in asked.map(|(id, _)| id).chain(self.on_notice()).collect::<Vec<_>>() {
            self.model.set_status(id, Status::Active);
        }
        self.last_steps.clear();
    }

    pub fn take_in(&mut self, now: Time, event: &Event) {
        let signal = self.model.apply(now, event);
        self.policy.observe(now, event, signal, &self.model);
    }

    pub fn handle_events(&mut self, cx: &mut Context, events: &[Event]) {
        for event in events {
            match *event {
                Event::ExecutorAdded(id, profile) if !self.note_registered(cx, id, profile) => continue,
                Event::ExecutorRemoved(id) => self.stop(cx, id),
                Event::StageSubmitted(stage)
                    if self.model.demand.open_tasks() + u64::from(stage.tasks) > MAX_OPEN_TASKS =>
                {
                    return self.end(cx, TOO_MANY_TASKS);
                }
                _ => {}
            }
            self.take_in(cx.now, event);
        }
    }

    pub fn handle_snapshot(&mut self, cx: &mut Context, mut snapshot: Snapshot) {
        if snapshot.stages.iter().map(|state| u64::from(state.stage.tasks)).sum::<u64>() > MAX_OPEN_TASKS {
            return self.end(cx, TOO_MANY_TASKS);
        }
        if self.link == Link::Returning {
            self.forget_requests();
        }
        snapshot.executors.retain(|state| self.note_registered(cx, state.id, state.profile));
        let listed: BTreeSet<_> = snapshot.executors.iter().map(|state| state.id).collect();
        for id in self.containers.ids_where(|container| container.phase == Phase::Registered) {
            if !listed.contains(&id) {
                self.stop(cx, id);
            }
        }
        for state in snapshot.executors.iter().filter(|state| state.status == Status::Released) {
            self.stop(cx, state.id);
        }
        self.model.replace(cx.now, snapshot);
        self.policy.resync(cx.now, &self.model);
        self.link = Link::Connected;

        if std::mem::take(&mut self.recovered) {
            for (&profile, pool) in &mut self.pools {
                pool.allowance.discount_recovered(self.model.executors.count(profile).leaving());
            }
            for id in self.containers.ids_where(|container| container.seen == Seen::Interrupted) {
                self.relaunch(cx, id);
            }
        }
    }

    /// Says whether the executor is one that the application may have.
    fn note_registered(&mut self, cx: &Context, id: ExecutorId, profile: ProfileId) -> bool {
        if self.model.executors.get(id).is_some() {
            return true;
        }
        let Some(pool) = self.pools.get_mut(&profile) else { return false };
        if self.registration.mode != Mode::Managed {
            pool.allowance.note_arrivals(1);
            self.chronicle.note(TimelineEvent::Registered { profile, executor: id, launched_at: None });
            return true;
        }
        match self.containers.get(id) {
            Some(container) if container.is_starting() && container.profile == profile => {
                pool.backoff.note_registered(container.requested_at);
                // One that an earlier coordinator launched has been registered for long.
                let launched_at = if let Seen::Launched(at) = container.seen { Some(at) } else { None };
                if !self.recovered {
                    self.chronicle.note(TimelineEvent::Registered { profile, executor: id, launched_at });
                }
                self.containers.change(id, |container| {
                    container.phase = Phase::Registered;
                    if container.seen == Seen::Interrupted {
                        container.seen = Seen::Launched(cx.now);
                    }
                });
                true
            }
            Some(_) => false,
            None => {
                let exit = Exit::new(ExitCause::Vanished, "the coordinator has no container for it");
                self.lost.push((id, exit));
                false
            }
        }
    }

    pub fn handle_release_answer(
        &mut self,
        cx: &mut Context,
        mode: ReleaseMode,
        accepted: &[ExecutorId],
        declined: &[ExecutorId],
    ) {
        for &id in accepted {
            match mode {
                ReleaseMode::Cordon | ReleaseMode::Migrate => self.model.set_status(id, Status::Draining),
                // It was made active when it was asked. Since then an older snapshot may have undone that.
                ReleaseMode::Resume
                    if self.model.executors.get(id).is_some_and(|e| e.status == Status::Draining)
                        && !self.last_steps.contains_key(&id) =>
                {
                    self.reactivate(id)
                }
                ReleaseMode::Resume => {}
                ReleaseMode::IfIdle | ReleaseMode::Kill => {
                    self.model.set_status(id, Status::Released);
                    self.stop(cx, id);
                }
            }
        }
        for &id in declined {
            self.release_pause = cx.now + PAUSE_AFTER_DECLINE;
            self.last_steps.remove(&id);
            if self.model.executors.get(id).is_some_and(|executor| executor.status == Status::Asked) {
                self.model.set_status(id, Status::Active);
            }
            if self.containers.get(id).is_some_and(|container| container.phase == Phase::Cancelling) {
                self.containers.change(id, |container| container.phase = Phase::Starting);
            }
        }
        self.policy.wake(cx.now);
    }

    pub fn handle_grant_applied(&mut self, cx: &mut Context, generation: u64) {
        let starts_end = cx.now + cx.options.settle_time;
        for (&profile, pool) in &mut self.pools {
            let count = self.model.executors.count(profile);
            pool.backoff.note_driver_heard();
            pool.allowance.acknowledge(generation.min(self.generation), count, starts_end);
        }
    }
}
