//! What is next for each cordoned executor: once its tasks have ended, its data is migrated, and only then does it go.

use super::plan::Plan;
use super::release::{Input, Release, State};
use crate::ids::ExecutorId;
use crate::model::Executor;
use crate::time::{Millis, Time};

/// How long the tasks of an executor that is about to be lost may keep its blocks from moving.
const LAST_TASKS: Millis = Millis::from_secs(5);

fn can_migrate(plan: &Plan, release: &Release, executor: &Executor) -> bool {
    let has_peer = plan.active() > 0;
    let moves_shuffle = plan.migration.shuffle && (has_peer || plan.migration.fallback_storage);
    let moves_cache = plan.migration.cache && has_peer;
    !release.has_migrated()
        && ((moves_shuffle && executor.shuffles().len() > 0) || (moves_cache && executor.has_cache()))
}

/// The cordoned executors that are about to be lost and must migrate now, and when the next one must. They wait
/// neither for other migrations nor for long tasks.
pub fn evacuations(plan: &Plan) -> (Vec<ExecutorId>, Time) {
    let (mut due, mut next) = (Vec::new(), Time::NEVER);
    for (id, since) in plan.supply.terminating() {
        let Some((release, executor)) = plan.releases.get(id).zip(plan.model.executors.get(id)) else {
            continue;
        };
        if release.state() != State::Cordoned || release.is_being_dismissed() {
            continue;
        }
        let last_call = since + LAST_TASKS;
        if can_migrate(plan, release, executor) && (executor.running == 0 || plan.now >= last_call) {
            due.push(id);
        } else if plan.now < last_call {
            next = next.min(last_call);
        }
    }
    (due, next)
}

/// The inputs that take the drains further, in the order in which the driver must hear of them.
pub fn next_steps(plan: &Plan) -> Vec<(ExecutorId, Input)> {
    let (model, needed) = (plan.model, plan.model.jobs.needed_shuffles());
    let is_terminating =
        |id| plan.supply.managed().is_some_and(|managed| managed.terminating().contains_key(&id));
    let [mut unstuck, mut stuck, mut migrate, mut dismiss] = [const { Vec::new() }; 4];
    for (id, release) in plan.releases.iter() {
        let Some(executor) = model.executors.get(id) else { continue };
        if !matches!(release.state(), State::Cordoned | State::Blocked) || release.is_being_dismissed() {
            continue;
        }
        let (holds_needed, can_migrate) =
            (model.holds_needed(executor, needed), can_migrate(plan, release, executor));
        let is_stuck = holds_needed && !can_migrate && !release.has_migrated() && !is_terminating(id);
        match release.state() {
            State::Cordoned if is_stuck => stuck.push((id, Input::Stuck)),
            State::Blocked if !is_stuck => unstuck.push((id, Input::Unstuck)),
            _ => {}
        }
        if executor.running == 0 && can_migrate {
            if !release.may_get_tasks() {
                migrate.push((id, Input::Migrate));
            }
        } else if executor.running == 0 && !holds_needed {
            dismiss.push((id, Input::Dismiss));
        }
    }
    // An executor that is about to stop would be chosen as a peer like any other.
    if model.executors.counts().any(|count| count.asked + count.released > 0) {
        migrate.clear();
    }
    [unstuck, stuck, migrate, dismiss].concat()
}
