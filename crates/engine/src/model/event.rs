//! What a driver reports: events as they happen, and snapshots of everything at once.

use std::ops::Range;

use crate::ids::{
    ExecutionId, ExecutorId, JobId, ProfileId, RddId, ShuffleId, StageAttempt, StageId, TaskId,
};

/// One thing that happened in a driver. Events may be lost, late or repeated.
#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    JobStarted(Box<Job>),
    JobEnded(JobId),
    ExecutionEnded(ExecutionId),
    StageSubmitted(Stage),
    StageCompleted(StageAttempt),
    /// Whether every executor is barred from some task of the stage.
    Unschedulable(StageAttempt, bool),
    /// Spark wants a speculative copy of the task with this index.
    CopyRequested(StageAttempt, u32),
    TaskStarted(Task),
    TaskEnded(Task, Outcome),
    ExecutorAdded(ExecutorId, ProfileId),
    ExecutorRemoved(ExecutorId),
    BlockCached {
        block: Block,
        on_disk: bool,
    },
    BlockDropped(Block),
    /// The RDD's cached blocks are a local checkpoint: they cannot be computed again.
    RddCheckpointed(RddId),
    RddUnpersisted(RddId),
    /// Shuffle files were migrated to this executor.
    ShuffleReceived(ExecutorId, ShuffleId),
    ShuffleCleaned(ShuffleId),
    /// Whether the executor holds state of a running stream.
    HoldsState(ExecutorId, bool),
    /// The application's own code has asked for this many executors in all.
    ExecutorsRequested(u32),
    /// The executor has gone before all its shuffle files had moved.
    MigrationFailed(ExecutorId),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Job {
    pub id: JobId,
    pub execution: Option<ExecutionId>,
    /// Every shuffle that the job writes or reads, skipped stages included.
    pub shuffles: Vec<ShuffleStage>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ShuffleStage {
    pub stage: StageId,
    pub shuffle: ShuffleId,
    /// Its files go to remote storage, so no executor holds them.
    pub remote: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Stage {
    pub id: StageAttempt,
    pub tasks: u32,
    pub profile: ProfileId,
    /// All its tasks must run at once.
    pub barrier: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Task {
    pub id: TaskId,
    pub stage: StageAttempt,
    pub index: u32,
    pub executor: ExecutorId,
    pub speculative: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Succeeded,
    Failed,
    /// Stopped on purpose, so it will not run again.
    Killed,
    /// It had succeeded, but its output is lost and it will run again.
    Resubmitted,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Block {
    pub executor: ExecutorId,
    pub rdd: RddId,
    pub partition: u32,
}

/// A driver's whole state. It may overtake events that are older than it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Snapshot {
    /// Every task below this id is either listed in `running` or over.
    pub next_task: TaskId,
    pub executors: Vec<ExecutorState>,
    pub stages: Vec<StageState>,
    pub running: Vec<Task>,
    pub jobs: Vec<Job>,
    /// Open SQL executions, with the shuffles of their jobs so far.
    pub executions: Vec<(ExecutionId, Vec<ShuffleId>)>,
    /// Every shuffle that has not been cleaned, with the executors that hold its files.
    pub shuffles: Vec<(ShuffleId, Vec<ExecutorId>)>,
    /// Cached blocks, and whether each is on disk.
    pub blocks: Vec<(Block, bool)>,
    pub checkpoints: Vec<RddId>,
    /// Barrier stages that Spark will not submit until this many slots of a profile exist.
    pub gangs: Vec<(ProfileId, u32)>,
    /// See [`Event::ExecutorsRequested`].
    pub requested_executors: Option<u32>,
    /// New executors run one task at a time, whatever their size.
    pub one_task_each: bool,
    /// More of its blocks and its shuffles' holders follow, as [`SnapshotPart`]s.
    pub is_partial: bool,
}

/// Some of the data that a large snapshot lists.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SnapshotPart {
    pub holders: Vec<(ShuffleId, ExecutorId)>,
    pub blocks: Vec<(Block, bool)>,
    pub is_last: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ExecutorState {
    pub id: ExecutorId,
    pub profile: ProfileId,
    pub status: Status,
    pub holds_state: bool,
}

/// Whether an executor is on its way out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Status {
    #[default]
    Active,
    /// We asked the driver to let it go, and have no answer yet.
    Asked,
    /// It takes no new task, and goes once its tasks have ended and its blocks have moved.
    Draining,
    /// The driver has let it go.
    Released,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct StageState {
    pub stage: Stage,
    /// Indexes of the tasks that have not succeeded and are not running.
    pub pending: Vec<Range<u32>>,
    pub pending_copies: Vec<u32>,
    pub unschedulable: bool,
}
