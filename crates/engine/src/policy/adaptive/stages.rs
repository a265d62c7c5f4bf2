//! How long the open stages' tasks take, and so how much work is left.

use foldhash::HashMap;

use crate::history::{self, RunHistory};
use crate::ids::{ProfileId, StageAttempt};
use crate::model::{Event, Model};
use crate::time::{Millis, Time};

/// It needs no record of each task: their time together is the area under the count of those that run.
#[derive(Clone, Copy, Debug, Default)]
struct Progress {
    running: u32,
    done: u32,
    untimed: u32,
    task_millis: f64,
    at: Time,
    /// The same stage's task time in an earlier run.
    earlier: Option<f64>,
}

impl Progress {
    fn advance(&mut self, now: Time) -> &mut Self {
        self.task_millis += f64::from(self.running) * (now - self.at).0 as f64;
        self.at = now;
        self
    }

    /// Until one has ended, they are taken to be halfway, or as long as they were last time.
    fn task_time(mut self, now: Time) -> Option<f64> {
        let tasks = f64::from(self.done) + f64::from(self.running) / 2.0;
        let measured = (tasks > 0.0).then(|| self.advance(now).task_millis / tasks);
        match self.earlier.filter(|_| self.done == 0) {
            Some(earlier) => Some(earlier.max(measured.unwrap_or(0.0) / 2.0)),
            None => measured,
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Stages {
    open: HashMap<StageAttempt, Progress>,
    /// Of the stages that have ended, the later ones counting for more.
    usual_task_time: Option<f64>,
    /// The milliseconds of all tasks that have written a shuffle.
    pub shuffle_work: f64,
    pub earlier: RunHistory,
    pub this_run: RunHistory,
}

impl Stages {
    pub fn observe(&mut self, now: Time, event: &Event, model: &Model) {
        match event {
            Event::StageSubmitted(stage) => {
                let earlier = self.earlier.task_time(stage.id.stage, stage.tasks);
                self.open.entry(stage.id).or_insert(Progress { earlier, ..Progress::default() });
            }
            Event::TaskStarted(task) => self
                .open
                .get_mut(&task.stage)
                .into_iter()
                .for_each(|stage| stage.advance(now).running = stage.running.saturating_add(1)),
            Event::TaskEnded(task, _) => {
                if let Some(stage) = self.open.get_mut(&task.stage).filter(|stage| stage.running > 0) {
                    stage.advance(now).running -= 1;
                    stage.done = stage.done.saturating_add(1);
                }
            }
            Event::StageCompleted(id) => {
                if let Some(stage) = self.open.remove(id)
                    && let Some(time) = stage.task_time(now)
                {
                    if model.jobs.output_of(id.stage).is_some() {
                        self.shuffle_work += stage.task_millis;
                    }
                    self.this_run.task_millis =
                        self.this_run.task_millis.saturating_add(stage.task_millis as u64);
                    if self.this_run.stages.len() < history::STAGES {
                        self.this_run.stages.entry(id.stage).or_insert((stage.done, time as u32));
                    }
                    self.usual_task_time =
                        Some(self.usual_task_time.map_or(time, |usual| (usual + time) / 2.0));
                }
            }
            _ => {}
        }
    }

    pub fn resync(&mut self, now: Time, model: &Model) {
        let before = std::mem::take(&mut self.open);
        for (stage, pending) in model.demand.pending_by_stage() {
            // Each task that is not pending runs or is done.
            let started = stage.tasks - pending;
            let running = started.min(model.demand.load(stage.profile).running as u32);
            // Of one that is new here, what is done was never timed.
            let mut progress = before.get(&stage.id).copied().unwrap_or(Progress {
                untimed: started - running,
                earlier: self.earlier.task_time(stage.id.stage, stage.tasks),
                ..Progress::default()
            });
            if [progress.running, progress.done, progress.untimed].map(u64::from).iter().sum::<u64>()
                != u64::from(started)
                || progress.running > running
            {
                progress.advance(now).running = running;
                progress.done = (started - running).saturating_sub(progress.untimed);
            }
            self.open.insert(stage.id, progress);
        }
    }

    pub fn are_shorter_than(&self, now: Time, limit: Millis) -> bool {
        self.open
            .values()
            .all(|stage| stage.done > 0 && stage.task_time(now).is_some_and(|time| time < limit.0 as f64))
    }

    /// How many executors in all would each have `least_work` to do, once those that are asked for now have arrived.
    pub fn worthwhile(
        &self,
        now: Time,
        model: &Model,
        profile: ProfileId,
        latency: f64,
        least_work: f64,
        coming: u32,
    ) -> u32 {
        let slots = f64::from(model.profiles.get(&profile).map_or(1, |profile| profile.slots));
        let (mut pending, mut work, mut unknown, mut recalled) = (0.0, 0.0, 0.0, 0.0);
        for (stage, waiting) in model.demand.pending_by_stage().filter(|(stage, _)| stage.profile == profile)
        {
            let (progress, waiting) =
                (self.open.get(&stage.id).copied().unwrap_or_default(), f64::from(waiting));
            match progress.task_time(now).or(self.usual_task_time) {
                Some(time) => (pending, work) = (pending + waiting, work + waiting * time),
                None => unknown += waiting,
            }
            if progress.earlier.is_some()
                && progress.running + progress.done == 0
                && self.usual_task_time.is_none()
            {
                recalled += waiting;
            }
        }
        let active = f64::from(model.executors.count(profile).active);
        let left = work - (active + f64::from(coming)) / 2.0 * slots * latency;
        let for_known = if left > 0.0 {
            (left / least_work).min(f64::from(coming) * slots + pending * left / work) / slots
        } else {
            0.0
        };
        // With no task timed yet, it is halfway between one executor and all, by ratio.
        let guess = |tasks: f64| (tasks / slots).sqrt() / model.settings.patience;
        // A first stage that is known to be short says nothing of those that follow. The whole of the last run does.
        let for_unknown =
            guess(unknown).max(guess(recalled).min(self.earlier.task_millis as f64 / least_work / slots));
        // A copy, or a task that every executor is barred from, can only use another executor.
        let load = model.demand.load(profile);
        let for_barred =
            if load.pending_copies > 0 || load.unschedulable_stages > 0 { active + 1.0 } else { 0.0 };
        for_known.max(for_unknown).max(for_barred).round() as u32
    }
}
