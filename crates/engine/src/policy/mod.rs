//! Policies say how many executors an application wants, and which ones it no longer needs.
//! Caps and the promise to lose no work are enforced afterwards, the same way for all of them.

mod spark;

use std::collections::BTreeMap;

pub use spark::{SparkPolicy, timed_out, timeout_of};

use crate::ids::{ExecutorId, ProfileId};
use crate::model::Model;

/// Takes `candidates` in order, for as long as each one's profile keeps `floor` active executors.
pub fn above_floor(
    model: &Model,
    candidates: impl IntoIterator<Item = ExecutorId>,
    floor: impl Fn(ProfileId) -> u32,
) -> Vec<ExecutorId> {
    let mut spare = BTreeMap::new();
    let mut take = |profile| {
        let active = model.executors.count(profile).active;
        let left = spare.entry(profile).or_insert_with(|| active.saturating_sub(floor(profile)));
        left.checked_sub(1).map(|rest| *left = rest).is_some()
    };
    candidates.into_iter().filter(|&id| model.executors.get(id).is_some_and(|e| take(e.profile))).collect()
}
