//! Keeping an application's timeline, and passing its timeline on.

use std::collections::BTreeMap;

use super::{Application, Context, Link, Phase};
use crate::ids::{ExecutorId, ProfileId};
use crate::model::Status;
use crate::output::{Output, Record, ReleaseMode};
use crate::reasons::{ReleaseCause, Wait};
use crate::time::{Millis, Time};
use crate::timeline::{Sample, Timeline, TimelineEvent};
use crate::usage::Activity;

const SAMPLE_EVERY: Millis = Millis::from_secs(1);
const STORE_WITHIN: Millis = Millis::from_secs(60);

#[derive(Clone, Debug, Default)]
pub struct Chronicle {
    pub timeline: Timeline,
    fresh: Vec<TimelineEvent>,
    pub(super) releasing: BTreeMap<ExecutorId, ReleaseCause>,
    last_wait: Option<Wait>,
    wants_in_a_row: u8,
    next_sample: Time,
    /// Something may have changed since the last sample.
    is_behind: bool,
    store_at: Option<Time>,
}

/// What has been told of one pool.
#[derive(Clone, Copy, Debug, Default)]
pub struct Told {
    wanted: u32,
    granted: u32,
    lacks: bool,
}

impl Chronicle {
    pub(super) fn note(&mut self, milestone: TimelineEvent) {
        self.fresh.push(milestone);
    }

    pub(super) fn note_wait(&mut self, wait: &Option<Wait>) {
        if self.last_wait != *wait {
            self.last_wait.clone_from(wait);
            self.fresh.extend(wait.clone().map(TimelineEvent::Waits));
        }
    }

    /// Of a run of wants only the first and last are kept, or a capped application would tell nothing else. An observed
    /// one keeps them all, to be compared with Spark's own.
    fn tell(&mut self, now: Time, milestone: &TimelineEvent, is_observed: bool) {
        let Some(text) = milestone.describe() else { return };
        let is_want = matches!(milestone, TimelineEvent::Wants { .. });
        self.wants_in_a_row = if is_want { self.wants_in_a_row.saturating_add(1) } else { 0 };
        if self.wants_in_a_row > 2 && !is_observed {
            self.timeline.decisions.pop_back();
        }
        self.timeline.tell(now, text);
    }

    pub(super) fn deadline(&self) -> Time {
        self.store_at.unwrap_or(Time::NEVER).min(if self.is_behind { self.next_sample } else { Time::NEVER })
    }
}

impl Application {
    /// The first step of a release.
    pub(super) fn give_up(
        &mut self,
        now: Time,
        mode: ReleaseMode,
        executors: Vec<ExecutorId>,
        cause: ReleaseCause,
    ) {
        self.chronicle.releasing.extend(executors.iter().map(|&id| (id, cause)));
        match self.chronicle.fresh.iter_mut().rfind(|fresh| matches!(fresh, TimelineEvent::Releasing(..))) {
            _ if executors.is_empty() => {}
            Some(TimelineEvent::Releasing(earlier, same)) if *same == cause => earlier.extend(&executors),
            _ => self.chronicle.note(TimelineEvent::Releasing(executors.clone(), cause)),
        }
        self.ask_back(now, mode, executors);
    }

    /// Notes how the counts have changed since the last time, however often they did.
    pub(super) fn note_changes(&mut self, now: Time) {
        let mut next = Some(ProfileId::DEFAULT).filter(|_| self.link == Link::Connected);
        while let Some((&profile, pool)) = next.and_then(|from| self.pools.range(from..).next()) {
            next = profile.0.checked_add(1).map(ProfileId);
            let (wanted, granted, before) = (self.wanted(profile), self.granted(profile, pool), pool.told);
            let (is_real, load) = (!self.is_observed(), self.model.demand.load(profile));
            let lacks = is_real && wanted > self.model.executors.count(profile).active;
            let changes = [
                (wanted != before.wanted).then_some(TimelineEvent::Wants {
                    profile,
                    executors: wanted,
                    tasks: load.pending + load.running,
                }),
                (lacks && !before.lacks)
                    .then(|| TimelineEvent::Lacks { profile, since: self.policy.backlog_since().min(now) }),
                (granted > before.granted && is_real)
                    .then_some(TimelineEvent::Granted { profile, executors: granted }),
                (granted > before.granted && !is_real)
                    .then_some(TimelineEvent::WouldGrant { profile, executors: granted }),
                (!lacks && before.lacks).then_some(TimelineEvent::Satisfied(profile)),
            ];
            self.chronicle.fresh.extend(changes.into_iter().flatten());
            self.pools.entry(profile).and_modify(|pool| pool.told = Told { wanted, granted, lacks });
        }

        let (model, containers, Chronicle { releasing, fresh, .. }) =
            (&self.model, &self.containers, &mut self.chronicle);
        releasing.retain(|&executor, _| {
            let (status, phase) =
                (model.executors.get(executor).map(|e| e.status), containers.get(executor).map(|c| c.phase));
            let kept = status == Some(Status::Active) || phase == Some(Phase::Starting);
            let is_over = kept || (status.is_none() && phase.is_none());
            fresh.extend(is_over.then_some(TimelineEvent::Released { executor, kept }));
            !is_over
        });
    }

    pub(super) fn pass_milestones_on(&mut self, now: Time, out: &mut Output) {
        for milestone in
            std::mem::take(&mut self.chronicle.fresh).into_iter().filter(|_| self.ticket.is_none())
        {
            let is_observed = self.is_observed();
            self.chronicle.tell(now, &milestone, is_observed);
            out.timeline.push((now, self.id, milestone));
        }
    }

    /// Samples the application and stores its timeline, if either is due by `by`.
    pub fn keep_chronicle(&mut self, cx: &mut Context, by: Time) {
        let running = self.model.executors.counts().map(|count| count.total()).sum();
        self.chronicle.timeline.peak_executors = self.chronicle.timeline.peak_executors.max(running);
        // Until its driver is back, what it last did is the best that is known.
        let is_known = self.ticket.is_none() && (!self.recovered || self.link == Link::Ended);
        self.chronicle.is_behind = is_known && by < self.chronicle.next_sample;
        if is_known && !self.chronicle.is_behind {
            let mut timeline = std::mem::take(&mut self.chronicle.timeline);
            if self.sample(cx.now, &mut timeline) {
                self.chronicle.store_at.get_or_insert(cx.now + STORE_WITHIN);
            }
            (self.chronicle.timeline, self.chronicle.next_sample) = (timeline, cx.now + SAMPLE_EVERY);
        }
        if self.chronicle.store_at.take_if(|at| *at <= by).is_some() || (by == Time::NEVER && is_known) {
            cx.record(Record::Timeline(self.id, Box::new(self.chronicle.timeline.clone())));
        }
    }

    fn sample(&self, now: Time, timeline: &mut Timeline) -> bool {
        let (mut sample, runs) = (Sample::default(), self.link != Link::Ended);
        for (&profile, pool) in self.pools.iter().filter(|_| runs) {
            sample.pending_tasks += self.model.demand.load(profile).pending;
            sample.wanted += self.wanted(profile);
            sample.granted += self.granted(profile, pool);
            sample.running += self.model.executors.count(profile).active;
        }
        let activity = |id| match (self.model.executors.get(id).filter(|_| runs), self.containers.get(id)) {
            (Some(executor), _) if executor.status == Status::Active || executor.running > 0 => {
                Some(executor.activity())
            }
            (_, Some(container)) if container.phase == Phase::Starting => Some(Activity::Starting),
            (None, None) => None,
            _ => Some(Activity::Leaving),
        };
        let attached = self.model.executors.iter().map(|(id, _)| id).take(if runs && !self.is_managed() {
            usize::MAX
        } else {
            0
        });
        timeline.sample(now, sample, self.containers.ids().chain(attached), activity)
    }
}
