//! Keeping an application's timeline, and passing its events on to metrics and traces.

use super::connection::ConnectionState;
use super::plan::Plan;
use crate::by_profile::ByProfile;
use crate::context::Context;
use crate::mailbox::Mailbox;
use crate::model::Status;
use crate::output::Record;
use crate::reasons::Wait;
use crate::time::{Millis, Time};
use crate::timeline::{DecisionKind, Sample, Timeline, TimelineEvent};
use crate::usage::Activity;

const SAMPLE_EVERY: Millis = Millis::from_secs(1);
const STORE_WITHIN: Millis = Millis::from_secs(60);
/// How far back an event looks for one that it can join. Releases that begin together differ in few ways.
const JOIN_WITHIN: usize = 6;

/// What the timeline last said of one profile.
#[derive(Clone, Copy, Debug, Default)]
struct Told {
    wanted: u32,
    granted: u32,
    lacks: bool,
}

#[derive(Clone, Debug, Default)]
pub struct TimelineRecorder {
    timeline: Timeline,
    /// Events since the last flush.
    fresh: Vec<TimelineEvent>,
    told: ByProfile<Told>,
    last_wait: Option<Wait>,
    wants_in_a_row: u8,
    next_sample: Time,
    /// Something may have changed since the last sample.
    is_behind: bool,
    store_at: Option<Time>,
}

impl TimelineRecorder {
    pub fn resumed(timeline: Timeline) -> Self {
        Self { timeline, ..Self::default() }
    }

    pub fn timeline(&self) -> &Timeline {
        &self.timeline
    }

    /// Executors that are released together, or asked for together, become one event.
    pub fn note(&mut self, event: TimelineEvent) {
        use TimelineEvent::{Asked, Drops, Releasing};
        for earlier in self.fresh.iter_mut().rev().take(JOIN_WITHIN) {
            match (earlier, &event) {
                (Releasing(all, cause), Releasing(more, same)) if cause == same => return all.extend(more),
                (Asked(all, mode), Asked(more, same)) if mode == same => return all.extend(more),
                (Drops(all, loss, cause), Drops(more, more_loss, same)) if cause == same => {
                    loss.add(*more_loss);
                    return all.extend(more);
                }
                (Asked(..), Releasing(..) | Asked(..) | Drops(..)) => {}
                (Drops(..), Asked(..) | Drops(..)) => {}
                _ => break,
            }
        }
        self.fresh.push(event);
    }

    pub fn note_wait(&mut self, wait: &Option<Wait>) {
        if self.last_wait != *wait {
            self.last_wait.clone_from(wait);
            self.fresh.extend(wait.clone().map(TimelineEvent::Waits));
        }
    }

    /// Notes how the counts have changed since the last time, however often they did.
    pub fn note_counts(&mut self, plan: &Plan) {
        let is_real = plan.supply.is_enforced();
        for profile in plan.profiles() {
            let (wanted, granted) = (plan.wanted(profile), plan.supply.granted(profile));
            let lacks = is_real && wanted > plan.model.executors.count(profile).active;
            let before =
                std::mem::replace(self.told.get_or_default(profile), Told { wanted, granted, lacks });
            if wanted != before.wanted {
                let load = plan.model.demand.load(profile);
                self.fresh.push(TimelineEvent::Wants {
                    profile,
                    executors: wanted,
                    tasks: load.pending + load.running,
                });
            }
            if lacks && !before.lacks {
                self.fresh
                    .push(TimelineEvent::Lacks { profile, since: plan.policy.backlog_since().min(plan.now) });
            }
            if granted > before.granted && is_real {
                self.fresh.push(TimelineEvent::Granted { profile, executors: granted });
            } else if granted > before.granted {
                self.fresh.push(TimelineEvent::WouldGrant { profile, executors: granted });
            }
            if !lacks && before.lacks {
                self.fresh.push(TimelineEvent::Satisfied(profile));
            }
        }
    }

    /// Of a run of wants only the first and last are kept, or a capped application's timeline would hold nothing else.
    /// An observed one `keeps_all_wants`, to be compared with Spark's own.
    pub fn flush(&mut self, cx: &mut Context, mailbox: &mut Mailbox, keeps_all_wants: bool) {
        for event in std::mem::take(&mut self.fresh) {
            if let Some(text) = event.describe() {
                if matches!(event, TimelineEvent::Drops(..)) {
                    mailbox.tell_of_loss(text.clone());
                }
                if event.kind() == DecisionKind::Routine {
                    let is_want = matches!(event, TimelineEvent::Wants { .. });
                    self.wants_in_a_row = if is_want { self.wants_in_a_row.saturating_add(1) } else { 0 };
                    if self.wants_in_a_row > 2 && !keeps_all_wants {
                        self.timeline.decisions.pop_back();
                    }
                }
                self.timeline.tell(cx.now, event.kind(), text);
            }
            cx.out.timeline.push((cx.now, cx.app, event));
        }
    }

    /// Samples the application and stores its timeline, if either is due by `by`. At [`Time::NEVER`], both are.
    pub fn sample_and_store(&mut self, cx: &mut Context, plan: &Plan, by: Time) {
        let registered = plan.model.executors.iter().len() as u32;
        self.timeline.peak_executors = self.timeline.peak_executors.max(registered);
        // Until its driver is back, what it last did is the best that is known.
        let is_known = !plan.connection.is_recovered() || plan.connection.state() == ConnectionState::Ended;
        self.is_behind = is_known && by < self.next_sample;
        if is_known && !self.is_behind {
            if self.sample(plan) {
                self.store_at.get_or_insert(cx.now + STORE_WITHIN);
            }
            self.next_sample = cx.now + SAMPLE_EVERY;
        }
        if self.store_at.take_if(|at| *at <= by).is_some() || (by == Time::NEVER && is_known) {
            cx.record(Record::Timeline(cx.app, Box::new(self.timeline.clone())));
        }
    }

    /// Says whether anything has changed.
    fn sample(&mut self, plan: &Plan) -> bool {
        let (model, mut sample) = (plan.model, Sample::default());
        if plan.connection.state() != ConnectionState::Ended {
            for profile in plan.profiles() {
                sample.pending_tasks += model.demand.load(profile).pending;
                sample.wanted += plan.wanted(profile);
                sample.granted += plan.supply.granted(profile);
                sample.running += model.executors.count(profile).active;
            }
        }
        let activity = |id| match (model.executors.get(id), plan.supply.container(id)) {
            (Some(executor), _) if executor.status == Status::Active || executor.running > 0 => {
                Some(executor.activity())
            }
            (_, Some(container)) if container.is_awaited() => Some(Activity::Starting),
            (None, None) => None,
            _ => Some(Activity::Leaving),
        };
        self.timeline.sample(plan.now, sample, plan.executors(), activity)
    }

    pub fn deadline(&self) -> Time {
        self.store_at.unwrap_or(Time::NEVER).min(if self.is_behind { self.next_sample } else { Time::NEVER })
    }
}
