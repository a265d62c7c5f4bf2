//! The lines of a trace and of its decisions. tests/spark-oracle/README.md describes both.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::conf::ProfileRequest;
use crate::ids::{JobId, ProfileId, RddId, ShuffleId, StageAttempt, StageId};
use crate::time::Time;

#[derive(Deserialize)]
pub struct Header {
    pub conf: BTreeMap<String, Value>,
    #[serde(default)]
    pub removal_delay_ms: u64,
    #[serde(default)]
    pub reliable_shuffle_storage: bool,
    #[serde(default)]
    pub profiles: Vec<ExtraProfile>,
}

#[derive(Deserialize)]
pub struct ExtraProfile {
    pub id: ProfileId,
    #[serde(flatten)]
    pub request: ProfileRequest,
}

#[derive(Deserialize)]
pub struct Line {
    pub t: Time,
    #[serde(flatten)]
    pub event: TraceEvent,
}

#[derive(Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum TraceEvent {
    JobStart {
        job: JobId,
        stages: Vec<JobStage>,
    },
    JobEnd {
        job: JobId,
    },
    StageSubmitted {
        #[serde(flatten)]
        id: StageAttempt,
        tasks: u32,
        #[serde(default)]
        profile: ProfileId,
    },
    StageCompleted(StageAttempt),
    UnschedulableAdded(StageAttempt),
    UnschedulableRemoved(StageAttempt),
    SpeculativeTaskSubmitted {
        #[serde(flatten)]
        stage: StageAttempt,
        task: u32,
    },
    TaskStart(TaskRun),
    TaskEnd {
        #[serde(flatten)]
        run: TaskRun,
        #[serde(default)]
        result: TaskResult,
    },
    ExecutorAdded {
        executor: String,
        #[serde(default)]
        profile: ProfileId,
    },
    ExecutorRemoved {
        executor: String,
    },
    ExecutorExcluded,
    ExecutorUnexcluded,
    BlockCached {
        #[serde(flatten)]
        block: NamedBlock,
        #[serde(default)]
        level: Level,
    },
    BlockUncached(NamedBlock),
    RddUnpersisted {
        rdd: RddId,
    },
    ShuffleBlockReceived {
        executor: String,
        shuffle: ShuffleId,
    },
    ShuffleCleaned {
        shuffle: ShuffleId,
    },
    End,
}

#[derive(Deserialize)]
pub struct JobStage {
    pub stage: StageId,
    pub shuffle: Option<ShuffleId>,
}

/// Traces have no task ids: these fields pair an end with its start.
#[derive(Deserialize, PartialEq, Eq, Hash)]
pub struct TaskRun {
    #[serde(flatten)]
    pub stage: StageAttempt,
    pub task: u32,
    pub executor: String,
    #[serde(default)]
    pub speculative: bool,
}

#[derive(Deserialize)]
pub struct NamedBlock {
    pub executor: String,
    pub rdd: RddId,
    pub partition: u32,
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
pub enum TaskResult {
    #[default]
    Success,
    Failed,
    Killed,
}

#[derive(Default, Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
pub enum Level {
    #[default]
    Memory,
    Disk,
    MemoryAndDisk,
}

/// One line of output.
#[derive(Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Decision {
    Target { t: Time, profile: ProfileId, target: u32 },
    Release { t: Time, release: Vec<String> },
    Decommission { t: Time, decommission: Vec<String> },
    Error { t: Time, error: &'static str },
}
