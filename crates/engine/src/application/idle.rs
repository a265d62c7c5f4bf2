//! Releasing the executors that a policy no longer needs, without losing work.
//!
//! Whatever the policy, this is where one that holds needed data is migrated first, or stays.

use super::data::Data;
use super::plan::Plan;
use crate::conf::Migration;
use crate::ids::{ExecutorId, ProfileId};
use crate::model::Executor;
use crate::policy;
use crate::reasons::ReleaseCause;
use crate::time::{Millis, Time};

/// The rest wait for the next tick.
const MOST_AT_ONCE: usize = 20_000;

pub struct IdleReleases {
    /// Those that have tasks to finish or data to move, and those that can go at once.
    pub to_drain: Vec<ExecutorId>,
    pub to_dismiss: Vec<ExecutorId>,
    /// When one that stays for now may go.
    pub retry_at: Time,
}

/// Which of the `overdue` executors leave, and how. They are in the policy's order.
pub fn select(plan: &Plan, overdue: Vec<ExecutorId>, keeps_needed_data: bool) -> IdleReleases {
    let (model, migration) = (plan.model, migration(plan));
    let executor = |id| model.executors.get(id);
    let loses_nothing = |executor: &Executor| {
        let movable = if model.settings.decommission {
            Data::movable_from(plan, executor, true)
        } else {
            Data::default()
        };
        Data::needed_of(model, executor).is_within(movable)
    };
    let may_leave =
        overdue.into_iter().filter(|&id| !keeps_needed_data || executor(id).is_some_and(loses_nothing));
    let mut leaving = policy::above_floor(model, may_leave, |profile| plan.floor(profile));
    let has_more = leaving.len() > MOST_AT_ONCE;
    leaving.truncate(MOST_AT_ONCE);
    let mut retry_at = if has_more { plan.now + Millis(1) } else { Time::NEVER };
    if !keeps_needed_data {
        return IdleReleases { to_drain: Vec::new(), to_dismiss: leaving, retry_at };
    }

    let mut has_peer = leaving.len() < plan.active() as usize;
    if !has_peer {
        let is_awaited_as_peer = model.executors.counts().any(|count| count.draining + count.asked > 0);
        let kept_until = |id| match executor(id) {
            Some(executor) if migration != Migration::default() => keep_until(plan, executor),
            _ => plan.now,
        };
        let holders = leaving.iter().copied().filter(|&id| is_awaited_as_peer || kept_until(id) > plan.now);
        // The others gather their data on the one that has the most.
        if let Some(last_holder) = holders.max_by_key(|&id| executor(id).map(Executor::data)) {
            leaving.retain(|&id| id != last_holder);
            has_peer = true;
            if kept_until(last_holder) > plan.now {
                retry_at = kept_until(last_holder);
            }
        }
    }
    let can_move = migration != Migration::default() && (has_peer || migration.fallback_storage);
    let drains = |&id: &ExecutorId| executor(id).is_some_and(|e| e.running > 0 || (can_move && e.data() > 0));
    let (to_drain, to_dismiss) = leaving.into_iter().partition(drains);
    IdleReleases { to_drain, to_dismiss, retry_at }
}

/// Splits executors that the policy no longer needs by why that is. Only Spark's own always waits for the timeout.
pub fn by_cause(plan: &Plan, executors: Vec<ExecutorId>) -> [(ReleaseCause, Vec<ExecutorId>); 2] {
    let has_timed_out = |executor: &Executor| {
        executor.running == 0 && plan.now >= executor.idle_since + plan.model.settings.idle_timeout
    };
    let (idle, unneeded) =
        executors.into_iter().partition(|&id| plan.model.executors.get(id).is_some_and(has_timed_out));
    [(ReleaseCause::Idle, idle), (ReleaseCause::Unneeded, unneeded)]
}

/// Under Spark's rule, idle executors migrate their data only if the user asked for that.
pub fn migration(plan: &Plan) -> Migration {
    if plan.model.settings.decommission || plan.policy.gathers_data() {
        plan.migration
    } else {
        Migration::default()
    }
}

/// Until when the executor's data is worth an executor to hold it.
pub fn keep_until(plan: &Plan, executor: &Executor) -> Time {
    if plan.model.holds_checkpoint(executor) {
        Time::NEVER
    } else if plan.migration.fallback_storage || executor.shuffles().len() == 0 {
        Time::default()
    } else if plan.model.holds_needed_shuffle(executor) {
        Time::NEVER
    } else {
        executor.idle_since + plan.policy.shuffle_timeout(plan.model)
    }
}

/// How many idle executors only their cache keeps, and when the next one will have been idle for long enough to count.
pub fn kept_by_cache(plan: &Plan) -> (usize, Time) {
    let (model, settings) = (plan.model, &plan.model.settings);
    let has_spare = |profile: ProfileId| model.executors.count(profile).active > plan.floor(profile);
    let (mut kept, mut next) = (0, Time::NEVER);
    if settings.cached_timeout == Millis::FOREVER && plan.profiles().any(has_spare) {
        for (_, executor) in model.executors.iter().filter(|(_, e)| e.running == 0 && e.has_cache()) {
            match executor.idle_since + settings.idle_timeout {
                timeout if timeout <= plan.now => kept += 1,
                timeout => next = next.min(timeout),
            }
        }
    }
    (kept, next)
}
