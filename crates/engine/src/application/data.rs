//! Which of an executor's data can move, and which a release may not drop. Nothing here changes anything.

use super::plan::Plan;
use crate::model::{Executor, Model};
use crate::reasons::ReleaseCause;

/// A set of the kinds of data.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Data {
    pub state: bool,
    pub cache: bool,
    pub shuffle: bool,
}

impl Data {
    pub fn held_by(executor: &Executor) -> Self {
        Self {
            state: executor.holds_state,
            cache: executor.has_cache(),
            shuffle: executor.shuffles().len() > 0,
        }
    }

    /// The shuffles of running jobs and open queries, and local checkpoints.
    pub fn needed_of(model: &Model, executor: &Executor) -> Self {
        Self {
            state: false,
            cache: model.holds_checkpoint(executor),
            shuffle: model.holds_needed_shuffle(executor),
        }
    }

    /// What the application's settings let move, unless a copy is refused.
    pub fn movable(plan: &Plan, has_peer: bool) -> Self {
        Self {
            state: false,
            cache: plan.migration.cache && has_peer,
            shuffle: plan.migration.shuffle && (has_peer || plan.migration.fallback_storage),
        }
    }

    pub fn movable_from(plan: &Plan, executor: &Executor, has_peer: bool) -> Self {
        if plan.now < executor.refused_until { Self::default() } else { Self::movable(plan, has_peer) }
    }

    /// What must move before a release for this cause lets the executor go. Only a kill drops it.
    pub fn at_stake(plan: &Plan, executor: &Executor, cause: Option<ReleaseCause>) -> Self {
        use ReleaseCause::*;
        let (held, needed) = (Self::held_by(executor), Self::needed_of(plan.model, executor));
        let keeps_cache = match cause {
            // Nothing is dropped to even out shares. An earlier leader's release may have been for that too.
            Some(Preempted) | None => return held,
            Some(Idle | Unneeded | Unwanted) => {
                plan.now < executor.idle_since + plan.model.settings.cached_timeout
            }
            // It was selected with a cache that cannot move only if the application could not go on otherwise.
            Some(Displaced) => Self::movable_from(plan, executor, plan.active() > 0).cache,
            // A stream does not end, so waiting for it would only turn a drain between its tasks into a kill.
            Some(Guarantee | OverCap | Overshoot | Terminating | HostDrained) => true,
        };
        Self { cache: needed.cache || (held.cache && keeps_cache), ..needed }
    }

    pub fn is_empty(self) -> bool {
        self == Self::default()
    }

    pub fn is_within(self, other: Self) -> bool {
        self.shared_with(other) == self
    }

    pub fn overlaps(self, other: Self) -> bool {
        !self.shared_with(other).is_empty()
    }

    fn shared_with(self, other: Self) -> Self {
        Self {
            state: self.state && other.state,
            cache: self.cache && other.cache,
            shuffle: self.shuffle && other.shuffle,
        }
    }
}
