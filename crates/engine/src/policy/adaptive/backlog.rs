//! The work that waits, and how many executors it would pay for.

use std::collections::BTreeMap;

use crate::history::StageTimes;
use crate::ids::ProfileId;
use crate::model::Model;
use crate::time::Time;

/// The pending tasks of one resource profile.
#[derive(Clone, Copy, Debug, Default)]
pub struct Backlog {
    /// The tasks whose time can be estimated, and their milliseconds together.
    timed: f64,
    work: f64,
    /// The tasks whose time cannot.
    untimed: f64,
    /// Those of `timed` whose estimate comes from an earlier run alone.
    recalled: f64,
    /// The milliseconds of all tasks of the earlier run.
    earlier_work: f64,
}

impl Backlog {
    /// Visits each open stage once, however many profiles there are.
    pub fn by_profile(now: Time, model: &Model, stages: &StageTimes) -> BTreeMap<ProfileId, Self> {
        let empty = Self { earlier_work: stages.earlier_work(), ..Self::default() };
        let mut backlogs = BTreeMap::new();
        for (stage, pending) in model.demand.pending_by_stage().filter(|&(_, pending)| pending > 0) {
            let backlog = backlogs.entry(stage.profile).or_insert(empty);
            let progress = stages.progress(stage.id);
            let pending = f64::from(pending);
            match progress.task_time(now).or(stages.usual_task_time()) {
                Some(time) => {
                    backlog.timed += pending;
                    backlog.work += pending * time;
                }
                None => backlog.untimed += pending,
            }
            if progress.is_only_recalled() && stages.usual_task_time().is_none() {
                backlog.recalled += pending;
            }
        }
        backlogs
    }

    /// How many executors in all would each have `least_work` milliseconds of tasks to run, once the `coming` executors
    /// (active or starting) have arrived. A start takes `latency` milliseconds.
    pub fn worthwhile(
        self,
        model: &Model,
        profile: ProfileId,
        latency: f64,
        least_work: f64,
        coming: u32,
    ) -> u32 {
        let slots = f64::from(model.profiles.get(&profile).map_or(1, |profile| profile.slots));
        let active = f64::from(model.executors.count(profile).active);
        let left = self.work - (active + f64::from(coming)) / 2.0 * slots * latency;
        let for_timed = if left > 0.0 {
            (left / least_work).min(f64::from(coming) * slots + self.timed * left / self.work) / slots
        } else {
            0.0
        };
        // With no task timed yet, guess the geometric mean of one executor and as many as the tasks would fill.
        let guess = |tasks: f64| (tasks / slots).sqrt() / model.settings.patience;
        // A first stage that is known to be short says nothing of those that follow. The whole of the last run does.
        let for_untimed =
            guess(self.untimed).max(guess(self.recalled).min(self.earlier_work / least_work / slots));
        // A copy, or a task that every executor is barred from, can only use another executor.
        let load = model.demand.load(profile);
        let for_barred =
            if load.pending_copies > 0 || load.unschedulable_stages > 0 { active + 1.0 } else { 0.0 };
        for_timed.max(for_untimed).max(for_barred).round() as u32
    }
}
