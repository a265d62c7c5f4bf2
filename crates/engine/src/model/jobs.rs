//! Running jobs and open SQL executions, and the shuffles that they still need.

use std::collections::BTreeSet;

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
    executions: HashMap<ExecutionId, Vec<ShuffleId>>,
    /// What `running` and `executions` list, by shuffle.
    jobs_by_shuffle: BTreeSet<(ShuffleId, JobId)>,
    executions_by_shuffle: BTreeSet<(ShuffleId, ExecutionId)>,
    /// The shuffles of those two sets.
    needed: HashSet<ShuffleId>,
    /// Spark never unpins a shuffle that one job listed under two stages. The next snapshot does.
    listed_twice: BTreeSet<ShuffleId>,
    /// How many shuffles are listed under jobs and executions.
    listed: usize,
    /// The highest [`Self::size`] so far. The hash tables do not shrink.
    largest_size: usize,
}

impl Jobs {
    pub fn size(&self) -> usize {
        self.running.len() + self.executions.len() + self.listed + self.listed_twice.len()
    }

    /// See [`Model::footprint`](super::Model::footprint).
    pub(super) fn footprint(&self) -> usize {
        self.largest_size * 160
    }

    pub fn any_is_running(&self) -> bool {
        !self.running.is_empty()
    }

    pub fn output_of(&self, stage: StageId) -> Option<StageOutput> {
        self.outputs.get(&stage).copied()
    }

    /// The shuffles of running jobs. One may come more than once.
    pub fn active_shuffles(&self) -> impl Iterator<Item = ShuffleId> {
        self.jobs_by_shuffle.iter().map(|&(shuffle, _)| shuffle)
    }

    /// Whether Spark's shuffle tracking keeps the executors that hold `shuffle`.
    pub(super) fn pins(&self, shuffle: ShuffleId) -> bool {
        self.first_to_need(shuffle).is_some() || self.listed_twice.contains(&shuffle)
    }

    /// The shuffles for which [`Self::pins`] is true. One may come more than once.
    pub(super) fn pinning_shuffles(&self) -> impl Iterator<Item = ShuffleId> {
        self.active_shuffles().chain(self.listed_twice.iter().copied())
    }

    /// The shuffles whose loss would make a running job or an open execution repeat work.
    pub fn needed_shuffles(&self) -> &HashSet<ShuffleId> {
        &self.needed
    }

    /// The running job with the lowest id that lists `shuffle`.
    pub fn first_to_need(&self, shuffle: ShuffleId) -> Option<JobId> {
        let &(found, job) = self.jobs_by_shuffle.range((shuffle, JobId(0))..).next()?;
        (found == shuffle).then_some(job)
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
            self.needed.insert(shuffle);
            if !self.jobs_by_shuffle.insert((shuffle, job.id)) {
                self.listed_twice.insert(shuffle);
            }
        }
        if let Some(execution) = job.execution {
            self.need_until_end_of(execution, local.iter().map(|stage| stage.shuffle));
        }
        self.listed += local.len();
        self.running.insert(job.id, local);
        self.largest_size = self.largest_size.max(self.size());
    }

    pub(super) fn end(&mut self, job: JobId) {
        for ShuffleStage { stage, shuffle, .. } in self.running.remove(&job).unwrap_or_default() {
            self.listed -= 1;
            self.jobs_by_shuffle.remove(&(shuffle, job));
            self.forget_unless_needed(shuffle);
            let Some(output) = self.outputs.get_mut(&stage) else { continue };
            output.tracked = false;
            output.jobs -= 1;
            if output.jobs == 0 {
                self.outputs.remove(&stage);
            }
        }
    }

    pub(super) fn need_until_end_of(&mut self, id: ExecutionId, shuffles: impl Iterator<Item = ShuffleId>) {
        let listed = self.executions.entry(id).or_default();
        for shuffle in shuffles {
            if self.executions_by_shuffle.insert((shuffle, id)) {
                listed.push(shuffle);
                self.needed.insert(shuffle);
                self.listed += 1;
            }
        }
        self.largest_size = self.largest_size.max(self.size());
    }

    pub(super) fn end_execution(&mut self, id: ExecutionId) {
        for shuffle in self.executions.remove(&id).unwrap_or_default() {
            self.listed -= 1;
            self.executions_by_shuffle.remove(&(shuffle, id));
            self.forget_unless_needed(shuffle);
        }
    }

    fn forget_unless_needed(&mut self, shuffle: ShuffleId) {
        let executions = (shuffle, ExecutionId(0))..=(shuffle, ExecutionId(u64::MAX));
        if self.first_to_need(shuffle).is_none()
            && self.executions_by_shuffle.range(executions).next().is_none()
        {
            self.needed.remove(&shuffle);
        }
    }
}
