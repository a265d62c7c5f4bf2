//! All of an application's executors that are leaving.

use std::collections::{BTreeMap, BTreeSet};

use super::release::{Input, PAUSE_AFTER_DECLINE, Release, State, Step};
use crate::context::Context;
use crate::ids::ExecutorId;
use crate::model::{Model, Status};
use crate::output::{self, ReleaseMode};
use crate::reasons::{Loss, ReleaseCause};
use crate::supply::{Phase, Supply};
use crate::time::{Millis, Time};
use crate::timeline::TimelineEvent;

/// Each try drains the executor again, so its peers are not offered its data often.
const OFFER_AGAIN_AFTER: Millis = Millis::from_secs(300);

/// The two places that show whether an executor is leaving: its status for the policy, and its charge. Only
/// [`Releases`] changes that in either.
pub struct Mirrors<'a> {
    pub model: &'a mut Model,
    pub supply: &'a mut Supply,
}

#[derive(Clone, Debug)]
pub struct Releases {
    by_id: BTreeMap<ExecutorId, Release>,
    timers: BTreeSet<(Time, ExecutorId)>,
    migrating: usize,
    unsent: Vec<output::Release>,
    /// When to look again at executors that could not be released, or taken further.
    retry_at: Time,
    /// Nothing that can wait is asked for before this, because the driver has just declined.
    paused_until: Time,
}

impl Default for Releases {
    fn default() -> Self {
        Self {
            by_id: BTreeMap::new(),
            timers: BTreeSet::new(),
            migrating: 0,
            unsent: Vec::new(),
            retry_at: Time::NEVER,
            paused_until: Time::default(),
        }
    }
}

impl Releases {
    pub fn get(&self, id: ExecutorId) -> Option<&Release> {
        self.by_id.get(&id)
    }

    pub fn iter(&self) -> impl Iterator<Item = (ExecutorId, &Release)> {
        self.by_id.iter().map(|(&id, release)| (id, release))
    }

    pub fn ids_where(&self, test: impl Fn(&Release) -> bool) -> Vec<ExecutorId> {
        self.iter().filter(|(_, release)| test(release)).map(|(id, _)| id).collect()
    }

    pub fn len(&self) -> usize {
        self.by_id.len()
    }

    pub fn is_empty(&self) -> bool {
        self.by_id.is_empty()
    }

    /// Blocks move to any executor that is not cordoned, so while they move, none of those may be stopped.
    pub fn is_migrating(&self) -> bool {
        self.migrating > 0
    }

    /// The executor stays charged, and nothing is stopped until the driver agrees or a grace period ends.
    pub fn begin(
        &mut self,
        cx: &mut Context,
        mirrors: &mut Mirrors,
        id: ExecutorId,
        mode: ReleaseMode,
        cause: ReleaseCause,
    ) {
        if self.open(cx, mirrors, id, Some((cause, mode))) {
            cx.events.push(TimelineEvent::Releasing(vec![id], cause));
            self.send(cx, mirrors.model, id, mode, false);
        }
    }

    /// Says whether there is such an executor, and it was not leaving yet.
    fn open(
        &mut self,
        cx: &Context,
        mirrors: &mut Mirrors,
        id: ExecutorId,
        ours: Option<(ReleaseCause, ReleaseMode)>,
    ) -> bool {
        let registered = mirrors.model.executors.get(id).map(|executor| executor.profile);
        let awaited = || mirrors.supply.container(id).filter(|c| c.is_awaited()).map(|c| c.profile);
        let Some(profile) = registered.or_else(awaited) else { return false };
        if self.by_id.contains_key(&id) || !mirrors.supply.is_enforced() {
            return false;
        }
        let (cause, mode) = ours.unzip();
        // Overshoot was never admitted, so its release frees nothing that was.
        if cause != Some(ReleaseCause::Overshoot) {
            mirrors.supply.shrink(cx, profile, Some(id));
        }
        self.store(mirrors.model, id, Release::new(cx.now, profile, cause, mode));
        true
    }

    pub fn handle(&mut self, cx: &mut Context, mirrors: &mut Mirrors, id: ExecutorId, input: Input) {
        // The driver may have let it go on a request that we have given up on, or that an earlier coordinator made.
        let says_it_leaves = match input {
            Input::Accepted(mode) => mode != ReleaseMode::Resume,
            Input::Listed(listed) | Input::Reconnected { listed, .. } => listed != Status::Active,
            _ => false,
        };
        if says_it_leaves {
            self.open(cx, mirrors, id, None);
        }
        if matches!(input, Input::Declined { .. } | Input::CopyRefused) {
            self.paused_until = cx.now + PAUSE_AFTER_DECLINE;
        }
        let Some(&before) = self.get(id) else { return };
        let is_overshoot = before.cause == Some(ReleaseCause::Overshoot)
            && mirrors.supply.charge(before.profile).is_some_and(|charge| charge.overshoot() > 0);
        let input = if is_overshoot { input.without_keeping() } else { input };
        let (mut release, is_registered) = (before, mirrors.model.executors.get(id).is_some());
        let step = release.advance(cx.now, input, is_registered, cx.options.migration_timeout);
        if step == Step::Keep {
            return self.keep(cx, mirrors, id, before);
        }
        if matches!(input, Input::CopyRefused) && before.ends_by_migration() {
            mirrors.model.set_refused_until(id, cx.now + OFFER_AGAIN_AFTER);
            cx.events.push(TimelineEvent::CopyRefused(id));
        }
        if release.state() == State::Stopping && before.state() != State::Stopping {
            self.note_loss(cx, mirrors.model, id, step != Step::Send(ReleaseMode::Kill));
        }
        self.store(mirrors.model, id, release);
        if release.state() == State::Stopping && before.state() != State::Stopping {
            match mirrors.supply.managed_mut() {
                Some(managed) if matches!(input, Input::Kill) => managed.kill(cx, id),
                _ => mirrors.supply.stop(cx, id),
            }
        }
        if let Step::Send(mode) = step {
            self.send(cx, mirrors.model, id, mode, matches!(input, Input::Migrate { keeps_cache: true }));
        }
    }

    /// The executor is about to go. Tells of what goes with it, unless that has been told.
    pub fn note_loss(&self, cx: &mut Context, model: &Model, id: ExecutorId, is_by_driver: bool) {
        let (Some(executor), release) = (model.executors.get(id), self.get(id)) else { return };
        if release.is_some_and(|release| release.state() == State::Stopping) {
            return;
        }
        let mut loss = executor.loss();
        // No event says that shuffle files have left their first holder.
        if is_by_driver && release.is_some_and(Release::ends_by_migration) {
            loss.shuffle_outputs = 0;
        }
        if loss != Loss::default() {
            cx.events.push(TimelineEvent::Drops(vec![id], loss, release.and_then(|release| release.cause)));
        }
    }

    fn keep(&mut self, cx: &mut Context, mirrors: &mut Mirrors, id: ExecutorId, release: Release) {
        self.remove(id);
        mirrors.model.set_status(id, Status::Active);
        if release.cause != Some(ReleaseCause::Overshoot) {
            mirrors.supply.restore(cx, release.profile, id, release.status() == Status::Draining);
        }
        cx.events.push(TimelineEvent::Released { executor: id, kept: true });
    }

    pub fn follow(&mut self, cx: &mut Context, mirrors: &mut Mirrors, id: ExecutorId) {
        let Some(release) = self.get(id) else { return };
        match mirrors.supply.container(id).map(|container| container.phase) {
            None if mirrors.model.executors.get(id).is_none() => {
                self.remove(id);
                cx.events.push(TimelineEvent::Released { executor: id, kept: false });
            }
            Some(Phase::Stopping) => self.handle(cx, mirrors, id, Input::Dropped),
            _ => mirrors.model.set_status(id, release.status()),
        }
    }

    fn store(&mut self, model: &mut Model, id: ExecutorId, release: Release) {
        let before = self.by_id.insert(id, release);
        self.unindex(id, before);
        self.migrating += usize::from(release.state() == State::Migrating);
        if release.timer() != Time::NEVER {
            self.timers.insert((release.timer(), id));
        }
        model.set_status(id, release.status());
    }

    fn remove(&mut self, id: ExecutorId) {
        let before = self.by_id.remove(&id);
        self.unindex(id, before);
    }

    fn unindex(&mut self, id: ExecutorId, release: Option<Release>) {
        if let Some(release) = release {
            self.migrating -= usize::from(release.state() == State::Migrating);
            self.timers.remove(&(release.timer(), id));
        }
    }

    fn send(
        &mut self,
        cx: &mut Context,
        model: &Model,
        id: ExecutorId,
        mode: ReleaseMode,
        keeps_cache: bool,
    ) {
        let next_task = model.demand.next_task();
        cx.events.push(TimelineEvent::Asked(vec![id], mode));
        match self.unsent.last_mut() {
            Some(last) if (last.mode, last.next_task, last.keeps_cache) == (mode, next_task, keeps_cache) => {
                last.executors.push(id)
            }
            _ => self.unsent.push(output::Release { mode, executors: vec![id], next_task, keeps_cache }),
        }
    }

    pub fn take_unsent(&mut self) -> Vec<output::Release> {
        std::mem::take(&mut self.unsent)
    }

    pub fn next_timeout(&self) -> Time {
        self.timers.first().map_or(Time::NEVER, |&(at, _)| at)
    }

    pub fn handle_deadline(&mut self, cx: &mut Context, mirrors: &mut Mirrors, may_keep: bool) -> bool {
        let has_news = self.deadline() <= cx.now;
        let due: Vec<_> =
            self.timers.iter().take_while(|timer| timer.0 <= cx.now).map(|timer| timer.1).collect();
        for id in due {
            self.handle(cx, mirrors, id, Input::TimedOut { may_keep });
        }
        if self.retry_at <= cx.now {
            self.retry_at = Time::NEVER;
        }
        has_news
    }

    pub fn retry_at(&mut self, at: Time) {
        self.retry_at = self.retry_at.min(at);
    }

    /// If so, it arranges to be looked at again when the pause is over.
    pub fn is_paused(&mut self, now: Time) -> bool {
        if now < self.paused_until {
            self.retry_at(self.paused_until);
        }
        now < self.paused_until
    }

    pub fn has_just_declined(&self, now: Time) -> bool {
        now < self.paused_until
    }

    pub fn deadline(&self) -> Time {
        self.retry_at.min(self.next_timeout())
    }
}
