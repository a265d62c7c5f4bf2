//! Turns a trace's events into the model's.

use std::collections::BTreeSet;

use foldhash::HashMap;

use super::format::{Level, NamedBlock, TaskResult, TaskRun, TraceEvent};
use crate::ids::{ExecutorId, TaskId};
use crate::model::{Block, Event, Job, Outcome, ShuffleStage, Stage, Task};

/// Gives numbers to a trace's executors and tasks, which it knows only by name.
pub struct Translator {
    /// Of all executors that the trace adds, in order.
    names: Vec<String>,
    running: HashMap<TaskRun, Vec<TaskId>>,
    tasks_started: u64,
}

/// Stands for a task whose start the trace does not have.
const UNKNOWN_TASK: TaskId = TaskId(u64::MAX);
/// Spark sorts executors' ids as text. From here on all have ten digits, so they sort as their names do.
const FIRST_EXECUTOR: u32 = 1_000_000_000;

impl Translator {
    pub fn new(names: BTreeSet<String>) -> Self {
        Self { names: names.into_iter().collect(), running: HashMap::default(), tasks_started: 0 }
    }

    pub fn name(&self, id: ExecutorId) -> &str {
        self.names.get(id.0.wrapping_sub(FIRST_EXECUTOR) as usize).map_or("", String::as_str)
    }

    /// Names that the trace never adds share an id that no executor has.
    fn executor(&self, name: &str) -> ExecutorId {
        let place = self.names.binary_search_by(|known| known.as_str().cmp(name));
        ExecutorId(place.map_or(0, |place| FIRST_EXECUTOR.saturating_add(place as u32)))
    }

    fn task(&mut self, id: TaskId, run: &TaskRun) -> Task {
        let executor = self.executor(&run.executor);
        Task { id, stage: run.stage, index: run.task, executor, speculative: run.speculative }
    }

    fn block(&mut self, block: &NamedBlock) -> Block {
        Block { executor: self.executor(&block.executor), rdd: block.rdd, partition: block.partition }
    }

    fn start_task(&mut self, run: TaskRun) -> Event {
        let task = self.task(TaskId(self.tasks_started), &run);
        self.tasks_started += 1;
        self.running.entry(run).or_default().push(task.id);
        Event::TaskStarted(task)
    }

    fn end_task(&mut self, run: TaskRun, result: TaskResult) -> Event {
        let mut ids = self.running.remove(&run).unwrap_or_default();
        let task = self.task(ids.pop().unwrap_or(UNKNOWN_TASK), &run);
        if !ids.is_empty() {
            self.running.insert(run, ids);
        }
        let outcome = match result {
            TaskResult::Success => Outcome::Succeeded,
            TaskResult::Killed => Outcome::Killed,
            // A second end of one task is how Spark reports that its output was lost.
            TaskResult::Failed if task.id == UNKNOWN_TASK => Outcome::Resubmitted,
            TaskResult::Failed => Outcome::Failed,
        };
        Event::TaskEnded(task, outcome)
    }

    /// `None` for the events that change no decision.
    pub fn translate(&mut self, event: TraceEvent) -> Option<Event> {
        Some(match event {
            TraceEvent::JobStart { job, stages } => {
                let shuffles = stages.iter().filter_map(|stage| {
                    Some(ShuffleStage { stage: stage.stage, shuffle: stage.shuffle?, remote: false })
                });
                Event::JobStarted(Box::new(Job { id: job, execution: None, shuffles: shuffles.collect() }))
            }
            TraceEvent::JobEnd { job } => Event::JobEnded(job),
            TraceEvent::StageSubmitted { id, tasks, profile } => {
                Event::StageSubmitted(Stage { id, tasks, profile, barrier: false })
            }
            TraceEvent::StageCompleted(stage) => Event::StageCompleted(stage),
            TraceEvent::UnschedulableAdded(stage) => Event::Unschedulable(stage, true),
            TraceEvent::UnschedulableRemoved(stage) => Event::Unschedulable(stage, false),
            TraceEvent::SpeculativeTaskSubmitted { stage, task } => Event::CopyRequested(stage, task),
            TraceEvent::TaskStart(run) => self.start_task(run),
            TraceEvent::TaskEnd { run, result } => self.end_task(run, result),
            TraceEvent::ExecutorAdded { executor, profile } => {
                Event::ExecutorAdded(self.executor(&executor), profile)
            }
            TraceEvent::ExecutorRemoved { executor } => Event::ExecutorRemoved(self.executor(&executor)),
            TraceEvent::BlockCached { block, level } => {
                Event::BlockCached { block: self.block(&block), on_disk: level != Level::Memory }
            }
            TraceEvent::BlockUncached(block) => Event::BlockDropped(self.block(&block)),
            TraceEvent::RddUnpersisted { rdd } => Event::RddUnpersisted(rdd),
            TraceEvent::ShuffleBlockReceived { executor, shuffle } => {
                Event::ShuffleReceived(self.executor(&executor), shuffle)
            }
            TraceEvent::ShuffleCleaned { shuffle } => Event::ShuffleCleaned(shuffle),
            TraceEvent::ExecutorExcluded | TraceEvent::ExecutorUnexcluded | TraceEvent::End => return None,
        })
    }
}
