//! Policies say how many executors an application wants, and which ones it no longer needs.
//! Caps, and the rule that no work is lost, are enforced afterwards, in the same way for every policy.

mod adaptive;
mod spark;

use std::collections::BTreeMap;
use std::fmt::Debug;

use adaptive::AdaptivePolicy;
pub use spark::{SparkPolicy, timed_out};

use crate::conf::{PolicyKind, Settings};
use crate::history::RunHistory;
use crate::ids::{ExecutorId, ProfileId};
use crate::model::{Event, Executor, Model, Signal};
use crate::time::{Millis, Time};

/// The caller passes on every event with [`observe`](Self::observe), and calls [`tick`](Self::tick) once
/// [`deadline`](Self::deadline) has come. Targets change only in those two calls.
pub trait Policy: Debug + Send {
    /// Lets `Box<dyn Policy>` be cloned.
    fn clone_box(&self) -> Box<dyn Policy>;

    /// The application is already under way, and so is past wanting its initial executors.
    fn resume(&mut self, now: Time, settings: &Settings);

    /// How many executors of `profile` the application wants.
    fn target(&self, profile: ProfileId) -> u32;

    /// Since when tasks have waited without a break, or [`Time::NEVER`].
    fn backlog_since(&self) -> Time;

    /// Asks for a tick soon, because something that the policy reads has changed.
    fn wake(&mut self, now: Time);

    /// `model` has already applied `event`, and returned `signal`.
    fn observe(&mut self, now: Time, event: &Event, signal: Signal, model: &Model);

    /// Brings the policy in line with a model that a snapshot has just replaced.
    fn resync(&mut self, now: Time, model: &Model);

    /// Executors of `profile` have been granted, and `starting` of them have not registered.
    fn note_granted(&mut self, _now: Time, _profile: ProfileId, _starting: u32) {}

    /// When the next tick can decide anything.
    fn deadline(&self) -> Time;

    /// Adjusts the targets, and returns the executors that could go, the first to go first.
    /// `can_migrate` says whether shuffle files can move, and `others_wait` whether other applications lack executors.
    fn tick(&mut self, now: Time, model: &Model, can_migrate: bool, others_wait: bool) -> Vec<ExecutorId>;

    /// When the executor could go, if nothing changes.
    fn timeout_of(&self, executor: &Executor, model: &Model, can_migrate: bool) -> Time;

    /// How long an executor idles for shuffle files that no job needs, and that have nowhere to go.
    fn shuffle_timeout(&self, model: &Model) -> Millis {
        model.settings.shuffle_timeout
    }

    /// Whether idle executors migrate their data, though the user has not asked for decommissioning.
    fn gathers_data(&self) -> bool {
        false
    }

    /// What a later run could use of this one, or `None` if nothing was measured.
    fn run_history(&self) -> Option<RunHistory> {
        None
    }
}

impl Clone for Box<dyn Policy> {
    fn clone(&self) -> Self {
        self.clone_box()
    }
}

/// The policy that `settings` name, or else the tenant's. `earlier` is the application's last run.
pub fn new(
    now: Time,
    tenants_kind: PolicyKind,
    settings: &Settings,
    earlier: Option<&RunHistory>,
) -> Box<dyn Policy> {
    match settings.policy.unwrap_or(tenants_kind) {
        // A fixed count leaves nothing to adapt.
        PolicyKind::Adaptive if settings.dynamic => {
            Box::new(AdaptivePolicy::new(now, settings, earlier.cloned().unwrap_or_default()))
        }
        _ => Box::new(SparkPolicy::new(now, settings)),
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
