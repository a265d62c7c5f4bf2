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
        let movable = Self::movable(plan, has_peer);
        Self { cache: movable.cache && plan.now >= executor.refused_until, ..movable }
    }

    /// What must move before a release for this cause lets the executor go. Only a kill drops it.
    pub fn at_stake(plan: &Plan, executor: &Executor, cause: Option<ReleaseCause>) -> Self {
        use ReleaseCause::*;
        let (held, needed) = (Self::held_by(executor), Self::needed_of(plan.model, executor));
        let with_cache = Self { cache: held.cache, ..needed };
        match cause {
            // Nothing is dropped to even out shares. An earlier leader's release may have been for that too.
            Some(Preempted | Displaced) | None => held,
            // The shuffle files of a job that has ended are not worth a grace period's wait.
            Some(Guarantee | OverCap) => Self { shuffle: needed.shuffle, ..held },
            // These have no deadline, or not ours, and a stream does not end.
            Some(Overshoot | Terminating | HostDrained) => with_cache,
            Some(Idle | Unneeded | Unwanted)
                if plan.now < executor.idle_since + plan.model.settings.cached_timeout =>
            {
                with_cache
            }
            Some(Idle | Unneeded | Unwanted | InTheWay) => needed,
        }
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
