//! An application as its log tells it. Times are milliseconds since the Unix epoch.

use std::collections::{BTreeMap, BTreeSet};

use apportion_engine::{RddId, ShuffleId};
use serde::Serialize;

#[derive(Debug, Default, PartialEq)]
pub struct Recording {
    pub name: String,
    pub user: String,
    /// Only the settings that bear on allocation.
    pub conf: BTreeMap<String, String>,
    pub recorded: Recorded,
    /// The most that any of its executors had.
    pub cores: u32,
    /// It has no end, so it was still running or its driver died.
    pub is_cut_short: bool,
    pub start: u64,
    pub end: u64,
    /// How many executors it had, from each time on.
    pub executors: Vec<(u64, u32)>,
    pub(crate) jobs: Vec<Job>,
    pub(crate) stages: Vec<Stage>,
}

/// Counted from the raw events, repeats included.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Recorded {
    pub jobs: u64,
    pub stages: u64,
    pub tasks: u64,
    pub task_seconds: f64,
    pub peak_executors: u32,
    /// From registration, since a log does not say when an executor was asked for.
    pub executor_seconds: f64,
    pub job_seconds: f64,
}

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Job {
    pub start: u64,
    pub end: u64,
    pub execution: Option<u64>,
    /// Those that ran for it, as places in `stages`. Jobs that run at once may share one.
    pub stages: Vec<usize>,
    /// What the driver unpersisted after it.
    pub unpersisted: Vec<RddId>,
}

/// One attempt of a stage.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Stage {
    pub job: usize,
    pub start: u64,
    pub end: u64,
    /// The attempts that it waited for.
    pub after: Vec<usize>,
    /// In the order in which they were launched.
    pub tasks: Vec<Task>,
    /// A shuffle has the number of the RDD that is written to it.
    pub writes: Option<ShuffleId>,
    pub reads: Vec<ShuffleId>,
    /// The cached RDDs that it computes or reads.
    pub caches: Vec<RddId>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Task {
    pub launched: u64,
    pub partition: u32,
    pub millis: u32,
    pub shuffle_kib: u32,
}

/// How much time is within at least one of the spans.
pub(crate) fn covered_seconds(spans: impl Iterator<Item = (u64, u64)>) -> f64 {
    let cover = |(total, reached): (u64, u64), (start, end): (u64, u64)| {
        (total + end.saturating_sub(start.max(reached)), reached.max(end))
    };
    spans.collect::<BTreeSet<_>>().into_iter().fold((0, 0), cover).0 as f64 / 1000.0
}
