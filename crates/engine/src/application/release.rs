//! Giving executors back without losing work.
//!
//! A policy names the executors that it no longer needs. Whatever the policy, this is where one that holds
//! needed data is migrated first, or stays.

use foldhash::HashSet;

use super::{Application, Context, Phase};
use crate::ids::{ExecutorId, ProfileId, ShuffleId};
use crate::model::{Executor, Status};
use crate::output::{Message, Release, ReleaseMode};
use crate::policy;
use crate::reasons::Warning;
use crate::time::{Millis, Time};

impl Application {
    pub(super) fn tick(&mut self, cx: &mut Context) {
        let mut overdue = self.policy.tick(cx.now, &self.model);
        if overdue.is_empty() {
            overdue = self.idle_without_their_gang(cx.now);
        }
        self.warn_of_cache(cx.now);
        if overdue.is_empty() {
            return;
        }
        if cx.now < self.release_pause {
            return self.retry_release_at(self.release_pause);
        }
        self.release(cx.now, overdue);
    }

    fn retry_release_at(&mut self, at: Time) {
        self.release_retry_at = self.release_retry_at.min(at);
    }

    fn lacks_gang(&self, profile: ProfileId) -> bool {
        self.pools.get(&profile).is_some_and(|pool| self.supply(profile, pool) < self.model.gang(profile))
    }

    /// Part of a gang is of no use, and two applications that each kept a part could wait for ever.
    fn idle_without_their_gang(&mut self, now: Time) -> Vec<ExecutorId> {
        if !self.pools.keys().any(|&profile| self.lacks_gang(profile)) {
            return Vec::new();
        }
        let (overdue, next) = policy::timed_out(now, &self.model);
        self.retry_release_at(next);
        overdue
    }

    fn floor(&self, profile: ProfileId) -> u32 {
        let settings = &self.model.settings;
        if self.lacks_gang(profile) {
            settings.min
        } else {
            self.policy.floor(profile, settings).max(self.gang(profile))
        }
    }

    fn release(&mut self, now: Time, overdue: Vec<ExecutorId>) {
        // Blocks move to any executor that is not draining, even one that is about to stop. So where they can
        // move, executors leave in waves. The end of a wave wakes the policy.
        if self.migration.shuffle && self.model.executors.counts().any(|count| count.total() > count.active) {
            return;
        }
        let needed = self.model.jobs.needed_shuffles();
        let executor = |id| self.model.executors.get(id);
        let movable = |id: &ExecutorId| executor(*id).is_some_and(|e| self.can_move_what_matters(e, &needed));
        let mut leaving =
            policy::above_floor(&self.model, overdue.into_iter().filter(movable), |p| self.floor(p));

        let mut has_peer = leaving.len() < self.model.executors.iter().len();
        let mut retry_at = Time::NEVER;
        if self.migration.shuffle && !has_peer {
            let keep_until = |id| executor(id).map_or(now, |executor| self.keep_until(executor, &needed));
            let weight =
                |id| executor(id).map(|executor| executor.cached_blocks() + executor.shuffles().len());
            let holders = leaving.iter().copied().filter(|&id| keep_until(id) > now);
            // The others gather their data on the one that has the most.
            if let Some(last_holder) = holders.max_by_key(|&id| weight(id)) {
                leaving.retain(|&id| id != last_holder);
                (has_peer, retry_at) = (true, keep_until(last_holder));
            }
        }
        let has_data =
            |&id: &ExecutorId| executor(id).is_some_and(|e| e.has_cache() || e.shuffles().len() > 0);
        let migrate = self.migration.shuffle
            && (has_peer || self.migration.fallback_storage)
            && leaving.iter().any(has_data);
        self.retry_release_at(retry_at);
        self.ask_back(if migrate { ReleaseMode::Decommission } else { ReleaseMode::IfIdle }, leaving);
    }

    /// Whether the executor could leave without loss, given a peer to migrate to.
    fn can_move_what_matters(&self, executor: &Executor, needed: &HashSet<ShuffleId>) -> bool {
        let holds_needed = executor.shuffles().any(|shuffle| needed.contains(&shuffle));
        let moves_cache = self.migration.shuffle && self.migration.cache;
        (self.migration.shuffle || !holds_needed) && (moves_cache || !self.model.holds_checkpoint(executor))
    }

    /// Until when the executor's data is worth an executor to hold it.
    fn keep_until(&self, executor: &Executor, needed: &HashSet<ShuffleId>) -> Time {
        if self.model.holds_checkpoint(executor) {
            Time::NEVER
        } else if self.migration.fallback_storage || executor.shuffles().len() == 0 {
            Time::default()
        } else if executor.shuffles().any(|shuffle| needed.contains(&shuffle)) {
            Time::NEVER
        } else {
            executor.idle_since + self.model.settings.shuffle_timeout
        }
    }

    /// The first step of a release. The executors stay charged, and nothing is stopped until the driver agrees.
    pub(super) fn ask_back(&mut self, mode: ReleaseMode, executors: Vec<ExecutorId>) {
        if executors.is_empty() {
            return;
        }
        for &id in &executors {
            self.model.set_status(id, Status::Asked);
            if self.containers.get(id).is_some_and(|container| container.phase == Phase::Starting) {
                self.containers.change(id, |container| container.phase = Phase::Cancelling);
            }
        }
        self.tell(Message::Release(Release { mode, executors, next_task: self.model.demand.next_task() }));
    }

    fn warn_of_cache(&mut self, now: Time) {
        let settings = &self.model.settings;
        let has_spare =
            |&profile: &ProfileId| self.model.executors.count(profile).active > self.floor(profile);
        if self.cache_warned
            || settings.cached_timeout != Millis::FOREVER
            || !self.pools.keys().any(has_spare)
        {
            return;
        }
        let idle_holders = self.model.executors.iter().filter(|(_, e)| e.running == 0 && e.has_cache());
        let timeouts: Vec<_> =
            idle_holders.map(|(_, executor)| executor.idle_since + settings.idle_timeout).collect();
        match timeouts.iter().filter(|&&timeout| timeout <= now).count() {
            0 => self.retry_release_at(timeouts.into_iter().min().unwrap_or(Time::NEVER)),
            kept => {
                self.cache_warned = true;
                self.tell(Message::Warning(Warning::CacheKeepsExecutors(kept)));
            }
        }
    }
}
