//! How long the tasks of an application's stages take.

use foldhash::HashMap;

use super::{RunHistory, STAGES};
use crate::ids::StageAttempt;
use crate::model::{Event, Model, Stage};
use crate::time::{Millis, Time};

/// One open stage. No task is recorded: the time of all of them is the area under the count of running tasks.
#[derive(Clone, Copy, Debug, Default)]
pub struct Progress {
    running: u32,
    done: u32,
    /// Tasks that had ended before a snapshot made the stage known.
    untimed: u32,
    task_millis: f64,
    /// Up to when `task_millis` has been counted.
    at: Time,
    /// The same stage's task time in an earlier run.
    earlier: Option<f64>,
}

impl Progress {
    fn new(stage: &Stage, earlier: &RunHistory) -> Self {
        Self { earlier: earlier.task_time(stage.id.stage, stage.tasks), ..Self::default() }
    }

    fn advance(&mut self, now: Time) {
        self.task_millis += f64::from(self.running) * (now - self.at).0 as f64;
        self.at = now;
    }

    /// A task's mean milliseconds. Running tasks count as half done, and until one has ended the earlier run counts too.
    pub fn task_time(mut self, now: Time) -> Option<f64> {
        self.advance(now);
        let tasks = f64::from(self.done) + f64::from(self.running) / 2.0;
        let measured = (tasks > 0.0).then(|| self.task_millis / tasks);
        match self.earlier {
            Some(earlier) if self.done == 0 => Some(earlier.max(measured.unwrap_or(0.0) / 2.0)),
            _ => measured,
        }
    }

    /// Whether no task has started, so that the stage's task time comes from an earlier run alone.
    pub fn is_only_recalled(self) -> bool {
        self.earlier.is_some() && self.running == 0 && self.done == 0
    }
}

/// Times the tasks of each stage.
#[derive(Clone, Debug, Default)]
pub struct StageTimes {
    open: HashMap<StageAttempt, Progress>,
    usual_task_time: Option<f64>,
    shuffle_work: f64,
    earlier: RunHistory,
    this_run: RunHistory,
}

impl StageTimes {
    pub fn new(earlier: RunHistory) -> Self {
        Self { earlier, ..Self::default() }
    }

    pub fn progress(&self, stage: StageAttempt) -> Progress {
        self.open.get(&stage).copied().unwrap_or_default()
    }

    /// A task's mean milliseconds in the stages that have ended, the later stages counting for more.
    pub fn usual_task_time(&self) -> Option<f64> {
        self.usual_task_time
    }

    /// The milliseconds of all tasks that have written a shuffle.
    pub fn shuffle_work(&self) -> f64 {
        self.shuffle_work
    }

    /// The milliseconds of all tasks of the earlier run.
    pub fn earlier_work(&self) -> f64 {
        self.earlier.task_millis as f64
    }

    /// The stages that have ended so far, if any has.
    pub fn this_run(&self) -> Option<&RunHistory> {
        (!self.this_run.stages.is_empty()).then_some(&self.this_run)
    }

    /// Whether every open stage has ended a task, and has tasks that are shorter than `limit`.
    pub fn are_shorter_than(&self, now: Time, limit: Millis) -> bool {
        self.open
            .values()
            .all(|stage| stage.done > 0 && stage.task_time(now).is_some_and(|time| time < limit.0 as f64))
    }

    /// `model` has already applied the event.
    pub fn observe(&mut self, now: Time, event: &Event, model: &Model) {
        match event {
            // The model ignores a stage of an unknown profile, and its limits would not count one that was kept here.
            Event::StageSubmitted(stage) if model.demand.is_open(stage.id) => {
                self.open.entry(stage.id).or_insert_with(|| Progress::new(stage, &self.earlier));
            }
            Event::TaskStarted(task) => {
                if let Some(stage) = self.open.get_mut(&task.stage) {
                    stage.advance(now);
                    stage.running = stage.running.saturating_add(1);
                }
            }
            Event::TaskEnded(task, _) => {
                if let Some(stage) = self.open.get_mut(&task.stage)
                    && stage.running > 0
                {
                    stage.advance(now);
                    stage.running -= 1;
                    stage.done = stage.done.saturating_add(1);
                }
            }
            Event::StageCompleted(id) => self.complete(now, *id, model),
            _ => {}
        }
    }

    fn complete(&mut self, now: Time, id: StageAttempt, model: &Model) {
        let Some(stage) = self.open.remove(&id) else { return };
        let Some(time) = stage.task_time(now) else { return };
        if model.jobs.output_of(id.stage).is_some() {
            self.shuffle_work += stage.task_millis;
        }
        self.this_run.task_millis = self.this_run.task_millis.saturating_add(stage.task_millis as u64);
        if self.this_run.stages.len() < STAGES {
            self.this_run.stages.entry(id.stage).or_insert((stage.done, time as u32));
        }
        self.usual_task_time = Some(self.usual_task_time.map_or(time, |usual| (usual + time) / 2.0));
    }

    /// Brings the counts in line with a model that a snapshot has just replaced.
    pub fn resync(&mut self, now: Time, model: &Model) {
        let before = std::mem::take(&mut self.open);
        for (stage, pending) in model.demand.pending_by_stage() {
            // Each task that is not pending runs or is done.
            let started = stage.tasks - pending;
            let running = started.min(model.demand.load(stage.profile).running as u32);
            let new = || Progress { untimed: started - running, ..Progress::new(stage, &self.earlier) };
            let mut progress = before.get(&stage.id).copied().unwrap_or_else(new);
            let counted =
                u64::from(progress.running) + u64::from(progress.done) + u64::from(progress.untimed);
            if counted != u64::from(started) || progress.running > running {
                progress.advance(now);
                progress.running = running;
                progress.done = (started - running).saturating_sub(progress.untimed);
            }
            self.open.insert(stage.id, progress);
        }
    }
}
