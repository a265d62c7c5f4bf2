//! Policies say how many executors an application wants, and which ones it no longer needs.
//! Caps and the promise to lose no work are enforced afterwards, the same way for all of them.

mod adaptive;
mod spark;

use std::collections::BTreeMap;

use adaptive::AdaptivePolicy;
pub use spark::{SparkPolicy, timed_out};

use crate::conf::{PolicyKind, Settings};
use crate::ids::{ExecutorId, ProfileId};
use crate::model::{Event, Executor, Model, Signal};
use crate::time::{Millis, Time};

#[derive(Clone, Debug)]
pub enum Policy {
    Spark(SparkPolicy),
    Adaptive(Box<AdaptivePolicy>),
}

macro_rules! either {
    ($policy:expr, $one:ident => $call:expr) => {
        match $policy {
            Policy::Spark($one) => $call,
            Policy::Adaptive($one) => $call,
        }
    };
}

impl Policy {
    /// A fixed count needs no cleverness.
    pub fn new(now: Time, tenants: PolicyKind, settings: &Settings) -> Self {
        match settings.policy.unwrap_or(tenants) {
            PolicyKind::Adaptive if settings.dynamic => {
                Self::Adaptive(Box::new(AdaptivePolicy::new(now, settings)))
            }
            _ => Self::Spark(SparkPolicy::new(now, settings)),
        }
    }

    /// The application is already under way, and so is past wanting its initial executors.
    pub fn resume(&mut self, now: Time, settings: &Settings) {
        match self {
            Self::Spark(policy) => *policy = SparkPolicy::resumed(now, settings),
            Self::Adaptive(policy) => policy.resume(settings),
        }
    }

    pub fn target(&self, profile: ProfileId) -> u32 {
        either!(self, policy => policy.target(profile))
    }

    pub fn backlog_since(&self) -> Time {
        either!(self, policy => policy.backlog_since())
    }

    pub fn wake(&mut self, now: Time) {
        either!(self, policy => policy.wake(now))
    }

    /// `model` has taken the event in.
    pub fn observe(&mut self, now: Time, event: &Event, signal: Signal, model: &Model) {
        match self {
            Self::Spark(policy) => policy.observe(now, signal, &model.settings),
            Self::Adaptive(policy) => policy.observe(now, event, signal, model),
        }
    }

    pub fn resync(&mut self, now: Time, model: &Model) {
        either!(self, policy => policy.resync(now, model))
    }

    /// Executors of this profile have been granted, and it now has this many that have not registered.
    pub fn note_granted(&mut self, now: Time, profile: ProfileId, starting: u32) {
        if let Self::Adaptive(policy) = self {
            policy.note_granted(now, profile, starting);
        }
    }

    pub fn deadline(&self) -> Time {
        either!(self, policy => policy.deadline())
    }

    /// Adjusts the targets, and returns the executors that could go, the first to go first.
    pub fn tick(
        &mut self,
        now: Time,
        model: &Model,
        can_migrate: bool,
        others_wait: bool,
    ) -> Vec<ExecutorId> {
        match self {
            Self::Spark(policy) => policy.tick(now, model),
            Self::Adaptive(policy) => policy.tick(now, model, can_migrate, others_wait),
        }
    }

    /// When the executor could go, if nothing changes.
    pub fn timeout_of(&self, executor: &Executor, model: &Model, can_migrate: bool) -> Time {
        match self {
            Self::Spark(_) => spark::timeout_of(executor, &model.settings),
            Self::Adaptive(policy) => policy.timeout_of(executor, model, can_migrate),
        }
    }

    /// How long an executor idles for shuffle files that no job needs, and that have nowhere to go.
    pub fn shuffle_timeout(&self, model: &Model) -> Millis {
        match self {
            Self::Adaptive(policy) if model.settings.shuffle_timeout == Millis::FOREVER => {
                policy.shuffle_timeout(model)
            }
            _ => model.settings.shuffle_timeout,
        }
    }

    /// Whether idle executors hand their data over, though the user has not asked for decommissioning.
    pub fn gathers_data(&self) -> bool {
        matches!(self, Self::Adaptive(_))
    }
}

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
