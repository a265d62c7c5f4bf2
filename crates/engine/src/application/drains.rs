//! What is next for each cordoned executor: once its tasks have ended, its data is migrated, and only then does it go.

use super::data::Data;
use super::plan::Plan;
use super::release::{Input, Release, State};
use crate::ids::ExecutorId;
use crate::model::Executor;
use crate::time::{Millis, Time};

/// How long the tasks of an executor that is about to be lost may keep its blocks from moving.
const LAST_TASKS: Millis = Millis::from_secs(5);

fn movable(plan: &Plan, release: &Release, executor: &Executor) -> Data {
    if release.has_migrated() {
        Data::default()
    } else {
        Data::movable_from(plan, executor, plan.active() > 0)
    }
}

fn can_migrate(plan: &Plan, release: &Release, executor: &Executor) -> bool {
    Data::held_by(executor).overlaps(movable(plan, release, executor))
}

fn at_stake(plan: &Plan, release: &Release, executor: &Executor) -> Data {
    let at_stake = Data::at_stake(plan, executor, release.cause);
    if !release.has_migrated() {
        return at_stake;
    }
    // Its migration has run out of time, and it can take no task again. If it holds the only capacity that the
    // application's tasks could get, its data would be waited for for ever.
    let needed = Data::needed_of(plan.model, executor);
    let is_in_the_way =
        plan.model.demand.has_pending() && plan.profiles().all(|profile| plan.supply.granted(profile) == 0);
    if is_in_the_way { Data { shuffle: false, ..needed } } else { at_stake }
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

/// When an executor that is leaving may next offer its data to the peers that refused it.
pub fn next_offer(plan: &Plan) -> Time {
    let times = plan.releases.iter().filter_map(|(id, _)| Some(plan.model.executors.get(id)?.refused_until));
    times.filter(|&until| until > plan.now).min().unwrap_or(Time::NEVER)
}

/// The inputs that take the drains further, in the order in which the driver must hear of them.
pub fn next_steps(plan: &Plan) -> Vec<(ExecutorId, Input)> {
    let model = plan.model;
    let is_terminating =
        |id| plan.supply.managed().is_some_and(|managed| managed.terminating().contains_key(&id));
    let [mut unstuck, mut stuck, mut migrate, mut dismiss] = [const { Vec::new() }; 4];
    for (id, release) in plan.releases.iter() {
        let Some(executor) = model.executors.get(id) else { continue };
        if !matches!(release.state(), State::Cordoned | State::Blocked) || release.is_being_dismissed() {
            continue;
        }
        let at_stake = at_stake(plan, release, executor);
        let can_stay = !release.has_migrated() && !is_terminating(id);
        let is_stuck = can_stay && !at_stake.is_within(movable(plan, release, executor));
        match release.state() {
            State::Cordoned if is_stuck => stuck.push((id, Input::Stuck)),
            State::Blocked if !is_stuck => unstuck.push((id, Input::Unstuck)),
            _ => {}
        }
        if is_stuck || executor.running > 0 {
            continue;
        }
        if can_migrate(plan, release, executor) {
            if !release.may_get_tasks() {
                migrate.push((id, Input::Migrate { keeps_cache: can_stay && at_stake.cache }));
            }
        } else if at_stake.is_empty() {
            dismiss.push((id, Input::Dismiss));
        }
    }
    // An executor that is about to stop would be chosen as a peer like any other.
    if model.executors.counts().any(|count| count.asked + count.released > 0) {
        migrate.clear();
    }
    [unstuck, stuck, migrate, dismiss].concat()
}
