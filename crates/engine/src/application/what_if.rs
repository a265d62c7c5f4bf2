//! What would be done to an observed application if it were attached. It is only counted and reported.

use super::fleet::Fleet;
use super::plan::Plan;
use super::pools::Pools;
use crate::ids::{ExecutorId, ProfileId};
use crate::policy::Policy;
use crate::resources::Resources;
use crate::time::Time;

/// Those of the `overdue` executors whose release would lose nothing, each with its profile and that profile's floor.
pub fn releasable(plan: &Plan, overdue: Vec<ExecutorId>) -> Vec<(ExecutorId, ProfileId, u32)> {
    let model = plan.model;
    let releasable = |id| {
        let executor = model.executors.get(id)?;
        let loses_nothing = executor.running == 0 && !model.holds_needed(executor);
        loses_nothing.then(|| (id, executor.profile, plan.floor(executor.profile)))
    };
    overdue.into_iter().filter_map(releasable).collect()
}

/// Returns those that would have been released just now.
pub fn release(fleet: &mut Fleet, releasable: Vec<(ExecutorId, ProfileId, u32)>) -> Vec<ExecutorId> {
    let (supply, mut released) = (fleet.supply_mut(), Vec::new());
    for (id, profile, floor) in releasable {
        if supply.observed_mut(profile).is_some_and(|observed| observed.note_idle(id, floor)) {
            released.push(id);
        }
    }
    released
}

/// `wanted` has a count for each pool, and `capacity` is what the caps would leave for them all.
pub fn grant(
    now: Time,
    fleet: &mut Fleet,
    policy: &mut dyn Policy,
    pools: &Pools,
    wanted: Vec<u32>,
    mut capacity: Resources,
) {
    let (supply, model) = fleet.supply_and_model();
    for ((profile, pool), wanted) in pools.iter().zip(wanted) {
        let active = model.executors.count(profile).active;
        let Some(observed) = supply.observed_mut(profile) else { continue };
        if observed.follow_policy(model, active, wanted, pool.size.times_in(capacity)) {
            policy.note_granted(now, profile, observed.would_hold().saturating_sub(active));
        }
        capacity = capacity - pool.size * observed.would_hold();
    }
}
