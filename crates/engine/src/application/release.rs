//! Giving executors back without losing work.
//!
//! A policy names the executors that it no longer needs. Whatever the policy, this is where one that holds
//! needed data is migrated first, or stays.

use foldhash::HashSet;

use super::{Application, Context, Phase};
use crate::conf::Migration;
use crate::ids::{ExecutorId, ProfileId, ShuffleId};
use crate::model::{Executor, Status};
use crate::output::{Message, Release, ReleaseMode};
use crate::policy;
use crate::reasons::{ReleaseCause, Warning};
use crate::time::{Millis, Time};
use crate::timeline::TimelineEvent;

impl Application {
    pub(super) fn tick(&mut self, cx: &mut Context, others_wait: bool) {
        let mut overdue = self.policy.tick(cx.now, &self.model, self.migration.shuffle, others_wait);
        if self.is_observed() {
            return self.note_overdue(overdue);
        }
        if overdue.is_empty() {
            overdue = self.idle_without_their_gang(cx.now);
        }
        self.warn_of_cache(cx.now);
        self.reconsider_refusals();
        if cx.now < self.release_pause {
            return self.retry_release_at(self.release_pause);
        }
        self.evacuate(cx.now);
        self.advance_drains(cx.now);
        if !overdue.is_empty() && !self.migration_under_way(cx.now) {
            self.release(cx.now, overdue);
        }
    }

    pub(super) fn retry_release_at(&mut self, at: Time) {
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

    pub(super) fn floor(&self, profile: ProfileId) -> u32 {
        let settings = &self.model.settings;
        if self.lacks_gang(profile) { settings.min } else { self.wanted(profile).max(settings.min) }
    }

    /// Under Spark's rule, idle executors hand their data over only if the user asked for that.
    pub(super) fn idle_migration(&self) -> Migration {
        if self.model.settings.decommission || self.policy.gathers_data() {
            self.migration
        } else {
            Migration::default()
        }
    }

    fn release(&mut self, now: Time, overdue: Vec<ExecutorId>) {
        let (migration, moves_needed) = (self.idle_migration(), self.model.settings.decommission);
        let needed = self.model.jobs.needed_shuffles();
        let executor = |id| self.model.executors.get(id);
        let movable = |&id: &ExecutorId| {
            executor(id).is_some_and(|executor| {
                ((moves_needed && migration.shuffle)
                    || !executor.shuffles().any(|shuffle| needed.contains(&shuffle)))
                    && ((moves_needed && migration.cache) || !self.model.holds_checkpoint(executor))
            })
        };
        let mut leaving =
            policy::above_floor(&self.model, overdue.into_iter().filter(movable), |p| self.floor(p));

        let counts = || self.model.executors.counts();
        let mut has_peer = leaving.len() < counts().map(|count| count.active as usize).sum();
        let mut retry_at = Time::NEVER;
        if !has_peer {
            let awaited = counts().any(|count| count.draining + count.asked > 0);
            let keep_until = |id| {
                executor(id)
                    .filter(|_| migration != Migration::default())
                    .map_or(now, |e| self.keep_until(e, &needed))
            };
            let holders = leaving.iter().copied().filter(|&id| awaited || keep_until(id) > now);
            // The others gather their data on the one that has the most.
            if let Some(last_holder) = holders.max_by_key(|&id| executor(id).map(Executor::data)) {
                leaving.retain(|&id| id != last_holder);
                has_peer = true;
                retry_at = Some(keep_until(last_holder)).filter(|&until| until > now).unwrap_or(Time::NEVER);
            }
        }
        let migrates = |&id: &ExecutorId| {
            let can_move = migration != Migration::default() && (has_peer || migration.fallback_storage);
            executor(id).is_some_and(|e| e.running > 0 || (can_move && e.data() > 0))
        };
        let (with_data, empty) = leaving.into_iter().partition(migrates);
        self.retry_release_at(retry_at);
        self.give_up(now, ReleaseMode::Cordon, with_data, ReleaseCause::Idle);
        self.give_up(now, ReleaseMode::IfIdle, empty, ReleaseCause::Idle);
    }

    /// Until when the executor's data is worth an executor to hold it.
    pub(super) fn keep_until(&self, executor: &Executor, needed: &HashSet<ShuffleId>) -> Time {
        if self.model.holds_checkpoint(executor) {
            Time::NEVER
        } else if self.migration.fallback_storage || executor.shuffles().len() == 0 {
            Time::default()
        } else if executor.shuffles().any(|shuffle| needed.contains(&shuffle)) {
            Time::NEVER
        } else {
            executor.idle_since + self.policy.shuffle_timeout(&self.model)
        }
    }

    /// One step of a release. The executors stay charged, and nothing is stopped until the driver agrees.
    pub(super) fn ask_back(&mut self, now: Time, mode: ReleaseMode, executors: Vec<ExecutorId>) {
        if executors.is_empty() {
            return;
        }
        for &id in &executors {
            match self.model.executors.get(id).map(|executor| executor.status) {
                Some(Status::Active) => self.model.set_status(id, Status::Asked),
                Some(_) => drop(self.last_steps.insert(id, (mode, now))),
                None => self.containers.change(id, |container| container.phase = Phase::Cancelling),
            }
        }
        let next_task = self.model.demand.next_task();
        self.chronicle.note(TimelineEvent::Asked(executors.clone(), mode));
        match self.outbox.last_mut() {
            Some(Message::Release(last)) if (last.mode, last.next_task) == (mode, next_task) => {
                last.executors.extend(executors)
            }
            _ => self.tell(Message::Release(Release { mode, executors, next_task })),
        }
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
