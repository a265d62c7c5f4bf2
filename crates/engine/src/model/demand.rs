//! Stages and tasks: the work that waits and the work that runs.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;

use super::event::{Outcome, Stage, StageState, Task};
use super::pending::PendingTasks;
use crate::ids::{ExecutorId, ProfileId, StageAttempt, TaskId};

/// The tasks of one resource profile.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Load {
    pub pending: u64,
    pub pending_copies: u64,
    pub running: u64,
    pub unschedulable_stages: u32,
}

#[derive(Clone, Debug)]
struct OpenStage {
    spec: Stage,
    pending: PendingTasks,
    pending_copies: BTreeSet<u32>,
    unschedulable: bool,
}

#[derive(Clone, Copy, Debug)]
struct Running {
    executor: ExecutorId,
    profile: ProfileId,
}

#[derive(Clone, Debug, Default)]
pub struct Demand {
    stages: HashMap<StageAttempt, OpenStage>,
    /// By identity, so that a late or repeated event cannot make a count drift.
    running: HashMap<TaskId, Running>,
    loads: BTreeMap<ProfileId, Load>,
    /// Tasks start in the order of their ids, so a start below this one is a repeat, or older than a snapshot.
    next_task: TaskId,
    /// The open barrier stages, with their numbers of tasks.
    barriers: BTreeMap<ProfileId, BTreeSet<(u32, StageAttempt)>>,
    /// The sums of the same fields of `loads`.
    pending: u64,
    pending_copies: u64,
    open_tasks: u64,
    /// The sum of the stages' [`PendingTasks::ranges`].
    pending_ranges: usize,
    /// The most entries that `stages` and `running` have had. Their tables do not shrink.
    most_stages: usize,
    most_running: usize,
}

impl Demand {
    pub fn load(&self, profile: ProfileId) -> Load {
        self.loads.get(&profile).copied().unwrap_or_default()
    }

    pub fn has_pending(&self) -> bool {
        self.pending + self.pending_copies > 0
    }

    pub fn is_open(&self, stage: StageAttempt) -> bool {
        self.stages.contains_key(&stage)
    }

    /// See [`Model::footprint`](super::Model::footprint).
    pub(super) fn footprint(&self) -> usize {
        self.most_stages * 512
            + self.most_running * 40
            + self.pending_copies as usize * 16
            + self.pending_ranges * 24
    }

    pub fn stages(&self) -> impl ExactSizeIterator<Item = &Stage> {
        self.stages.values().map(|stage| &stage.spec)
    }

    pub fn pending_by_stage(&self) -> impl Iterator<Item = (&Stage, u32)> {
        self.stages.values().map(|stage| (&stage.spec, stage.pending.count()))
    }

    /// All tasks of the open stages, whatever their state.
    pub fn open_tasks(&self) -> u64 {
        self.open_tasks
    }

    pub(super) fn pending_ranges(&self) -> usize {
        self.pending_ranges
    }

    /// The tasks that are known one by one.
    pub fn tracked_tasks(&self) -> usize {
        self.running.len() + self.pending_copies as usize
    }

    /// The slots that the largest open barrier stage of `profile` needs.
    pub fn barrier_slots(&self, profile: ProfileId) -> u32 {
        self.barriers.get(&profile).and_then(BTreeSet::last).map_or(0, |&(tasks, _)| tasks)
    }

    /// One more than the highest task id seen.
    pub fn next_task(&self) -> TaskId {
        self.next_task
    }

    pub fn running(&self) -> impl Iterator<Item = (TaskId, ExecutorId)> {
        self.running.iter().map(|(&id, task)| (id, task.executor))
    }

    pub fn submit(&mut self, spec: Stage) {
        let pending = PendingTasks::all(spec.tasks);
        self.open(OpenStage { spec, pending, pending_copies: BTreeSet::new(), unschedulable: false });
    }

    fn open(&mut self, stage: OpenStage) {
        let Entry::Vacant(entry) = self.stages.entry(stage.spec.id) else { return };
        let load = self.loads.entry(stage.spec.profile).or_default();
        load.pending += u64::from(stage.pending.count());
        load.pending_copies += stage.pending_copies.len() as u64;
        load.unschedulable_stages += u32::from(stage.unschedulable);
        if stage.spec.barrier {
            self.barriers.entry(stage.spec.profile).or_default().insert((stage.spec.tasks, stage.spec.id));
        }
        self.pending_ranges += stage.pending.ranges();
        self.pending += u64::from(stage.pending.count());
        self.pending_copies += stage.pending_copies.len() as u64;
        self.open_tasks += u64::from(stage.spec.tasks);
        entry.insert(stage);
        self.most_stages = self.most_stages.max(self.stages.len());
    }

    /// The stage's running tasks count until they end.
    pub fn complete(&mut self, id: StageAttempt) {
        let Some(stage) = self.stages.remove(&id) else { return };
        let load = self.loads.entry(stage.spec.profile).or_default();
        load.pending -= u64::from(stage.pending.count());
        load.pending_copies -= stage.pending_copies.len() as u64;
        load.unschedulable_stages -= u32::from(stage.unschedulable);
        if let Some(barriers) = self.barriers.get_mut(&stage.spec.profile) {
            barriers.remove(&(stage.spec.tasks, id));
        }
        self.pending_ranges -= stage.pending.ranges();
        self.pending -= u64::from(stage.pending.count());
        self.pending_copies -= stage.pending_copies.len() as u64;
        self.open_tasks -= u64::from(stage.spec.tasks);
    }

    fn stage_and_load(&mut self, id: StageAttempt) -> Option<(&mut OpenStage, &mut Load)> {
        let stage = self.stages.get_mut(&id)?;
        let load = self.loads.get_mut(&stage.spec.profile)?;
        Some((stage, load))
    }

    pub fn set_unschedulable(&mut self, id: StageAttempt, unschedulable: bool) {
        let Some((stage, load)) = self.stage_and_load(id) else { return };
        load.unschedulable_stages -= u32::from(stage.unschedulable);
        load.unschedulable_stages += u32::from(unschedulable);
        stage.unschedulable = unschedulable;
    }

    pub fn request_copy(&mut self, id: StageAttempt, index: u32) {
        let Some((stage, load)) = self.stage_and_load(id) else { return };
        if index < stage.spec.tasks && stage.pending_copies.insert(index) {
            load.pending_copies += 1;
            self.pending_copies += 1;
        }
    }

    /// Says whether the start is news. A task of a closed stage counts under `fallback()`.
    pub fn start(&mut self, task: &Task, fallback: impl FnOnce() -> ProfileId) -> bool {
        task.id >= self.next_task && self.run(task, fallback)
    }

    fn run(&mut self, task: &Task, fallback: impl FnOnce() -> ProfileId) -> bool {
        let Entry::Vacant(entry) = self.running.entry(task.id) else { return false };
        self.next_task = self.next_task.max(TaskId(task.id.0.saturating_add(1)));
        let stage = self.stages.get_mut(&task.stage);
        let profile = stage.as_ref().map_or_else(fallback, |stage| stage.spec.profile);
        entry.insert(Running { executor: task.executor, profile });
        self.most_running = self.most_running.max(self.running.len());

        let load = self.loads.entry(profile).or_default();
        load.running += 1;
        match stage {
            Some(stage) if task.speculative => {
                let started = u64::from(stage.pending_copies.remove(&task.index));
                load.pending_copies -= started;
                self.pending_copies -= started;
            }
            Some(stage) => {
                self.pending_ranges -= stage.pending.ranges();
                let started = u64::from(stage.pending.remove(task.index));
                self.pending_ranges += stage.pending.ranges();
                load.pending -= started;
                self.pending -= started;
            }
            None => {}
        }
        true
    }

    /// Takes a task off the running list, and says where it ran.
    pub fn stop(&mut self, id: TaskId) -> Option<ExecutorId> {
        let task = self.running.remove(&id)?;
        self.loads.entry(task.profile).or_default().running -= 1;
        Some(task.executor)
    }

    /// Applies what the end of a task means for the tasks that wait.
    pub fn conclude(&mut self, task: &Task, outcome: Outcome) {
        if outcome == Outcome::Resubmitted || (outcome == Outcome::Failed && !task.speculative) {
            self.requeue(task);
        } else if outcome == Outcome::Succeeded
            && self.pending_copies > 0
            && let Some((stage, load)) = self.stage_and_load(task.stage)
            && stage.pending_copies.remove(&task.index)
        {
            load.pending_copies -= 1;
            self.pending_copies -= 1;
        }
    }

    fn requeue(&mut self, task: &Task) {
        let Some((stage, load)) = self.stage_and_load(task.stage) else { return };
        let ranges_before = stage.pending.ranges();
        if stage.pending.insert(task.index) {
            let ranges = stage.pending.ranges();
            load.pending += 1;
            self.pending += 1;
            self.pending_ranges = self.pending_ranges - ranges_before + ranges;
        }
    }

    /// Builds the demand that a snapshot describes.
    pub fn from_snapshot(
        next_task: TaskId,
        stages: impl Iterator<Item = StageState>,
        running: &[Task],
        profile_of: impl Fn(ExecutorId) -> ProfileId,
    ) -> Self {
        let mut demand = Self::default();
        demand.running.reserve(running.len());
        for state in stages {
            let tasks = state.stage.tasks;
            demand.open(OpenStage {
                spec: state.stage,
                pending: PendingTasks::from_ranges(tasks, state.pending),
                pending_copies: state.pending_copies.into_iter().filter(|&index| index < tasks).collect(),
                unschedulable: state.unschedulable,
            });
        }
        for task in running {
            // Not as a copy: one that is listed as pending has not started yet.
            demand.run(&Task { speculative: false, ..*task }, || profile_of(task.executor));
        }
        demand.next_task = demand.next_task.max(next_task);
        demand
    }
}
