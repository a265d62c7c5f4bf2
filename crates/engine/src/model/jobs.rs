//! Running jobs and open SQL executions, and the shuffles that they still need.

use foldhash::{HashMap, HashSet};

use super::event::{Job, ShuffleStage};
use crate::ids::{ExecutionId, JobId, ShuffleId, StageId};

/// What a successful task of a stage leaves on its executor.
#[derive(Clone, Copy, Debug)]
pub struct StageOutput {
    pub shuffle: ShuffleId,
    /// Spark's shuffle tracking forgets a stage when any one of its jobs ends.
    pub tracked: bool,
    jobs: u32,
}

#[derive(Clone, Debug, Default)]
pub struct Jobs {
    running: HashMap<JobId, Vec<ShuffleStage>>,
    outputs: HashMap<StageId, StageOutput>,
    /// Adaptive SQL runs each stage as its own job, so a shuffle is needed after its job has ended.
    executions: HashMap<ExecutionId, HashSet<ShuffleId>>,
    /// Spark never unpins a shuffle that one job listed under two stages. The next snapshot does.
    listed_twice: HashSet<ShuffleId>,
    /// How many shuffles are listed under jobs and executions.
    listed: usize,
}

impl Jobs {
    pub fn size(&self) -> usize {
        self.running.len() + self.executions.len() + self.listed + self.listed_twice.len()
    }

    pub fn any_is_running(&self) -> bool {
        !self.running.is_empty()
    }

    pub fn output_of(&self, stage: StageId) -> Option<StageOutput> {
        self.outputs.get(&stage).copied()
    }

    /// The shuffles of running jobs. One may come more than once.
    pub fn active_shuffles(&self) -> impl Iterator<Item = ShuffleId> {
        self.outputs.values().map(|output| output.shuffle)
    }

    pub(super) fn pinning_shuffles(&self) -> HashSet<ShuffleId> {
        self.active_shuffles().chain(self.listed_twice.iter().copied()).collect()
    }

    /// The shuffles whose loss would make a running job or an open execution repeat work.
    pub fn needed_shuffles(&self) -> HashSet<ShuffleId> {
        self.active_shuffles().chain(self.executions.values().flatten().copied()).collect()
    }

    pub fn first_to_need(&self, shuffle: ShuffleId) -> Option<JobId> {
        self.running
            .iter()
            .filter(|(_, stages)| stages.iter().any(|stage| stage.shuffle == shuffle))
            .map(|(&job, _)| job)
            .min()
    }

    pub(super) fn start(&mut self, job: &Job) {
        if self.running.contains_key(&job.id) {
            return;
        }
        let local: Vec<_> = job.shuffles.iter().filter(|stage| !stage.remote).copied().collect();
        for &ShuffleStage { stage, shuffle, .. } in &local {
            let output = self.outputs.entry(stage).or_insert(StageOutput { shuffle, tracked: true, jobs: 0 });
            output.tracked = true;
            output.jobs += 1;
        }
        let mut seen = HashSet::default();
        self.listed_twice
            .extend(local.iter().map(|stage| stage.shuffle).filter(|&shuffle| !seen.insert(shuffle)));
        if let Some(execution) = job.execution {
            self.need_until_end_of(execution, local.iter().map(|stage| stage.shuffle));
        }
        self.listed += local.len();
        self.running.insert(job.id, local);
    }

    pub(super) fn end(&mut self, job: JobId) {
        for ShuffleStage { stage, .. } in self.running.remove(&job).unwrap_or_default() {
            self.listed -= 1;
            let Some(output) = self.outputs.get_mut(&stage) else { continue };
            output.tracked = false;
            output.jobs -= 1;
            if output.jobs == 0 {
                self.outputs.remove(&stage);
            }
        }
    }

    pub(super) fn need_until_end_of(&mut self, id: ExecutionId, shuffles: impl Iterator<Item = ShuffleId>) {
        let needed = self.executions.entry(id).or_default();
        self.listed += shuffles.filter(|&shuffle| needed.insert(shuffle)).count();
    }

    pub(super) fn end_execution(&mut self, id: ExecutionId) {
        self.listed -= self.executions.remove(&id).map_or(0, |needed| needed.len());
    }
}
