//! The few fields of Spark's events that a replay needs. Spark 1.x lacks some of them.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::Deserialize;

#[derive(Deserialize)]
pub struct Named<'a> {
    #[serde(rename = "Event", borrow)]
    pub event: Cow<'a, str>,
}

#[derive(Deserialize)]
pub struct Application {
    #[serde(rename = "App Name", default)]
    pub name: String,
    #[serde(rename = "User", default)]
    pub user: String,
    #[serde(rename = "Timestamp")]
    pub time: u64,
}

#[derive(Deserialize)]
pub struct Environment {
    #[serde(rename = "Spark Properties")]
    pub properties: BTreeMap<String, Option<String>>,
}

#[derive(Deserialize)]
pub struct Executor {
    #[serde(rename = "Timestamp")]
    pub time: u64,
    #[serde(rename = "Executor ID")]
    pub id: String,
    #[serde(rename = "Executor Info")]
    pub info: Option<ExecutorInfo>,
}

#[derive(Deserialize)]
pub struct ExecutorInfo {
    #[serde(rename = "Total Cores")]
    pub cores: u32,
}

#[derive(Deserialize)]
pub struct Job {
    #[serde(rename = "Job ID")]
    pub id: u32,
    #[serde(rename = "Submission Time", alias = "Completion Time")]
    pub time: Option<i64>,
    #[serde(rename = "Stage IDs", default)]
    pub stages: Vec<u32>,
    #[serde(rename = "Properties")]
    pub properties: Option<JobProperties>,
}

#[derive(Deserialize)]
pub struct JobProperties {
    #[serde(rename = "spark.sql.execution.id")]
    pub execution: Option<String>,
}

#[derive(Deserialize)]
pub struct Stage {
    #[serde(rename = "Stage Info")]
    pub info: StageInfo,
}

#[derive(Deserialize)]
pub struct StageInfo {
    #[serde(rename = "Stage ID")]
    pub id: u32,
    #[serde(rename = "Stage Attempt ID", default)]
    pub attempt: u32,
    #[serde(rename = "Parent IDs", default)]
    pub parents: Vec<u32>,
    #[serde(rename = "RDD Info", default)]
    pub rdds: Vec<Rdd>,
    #[serde(rename = "Submission Time")]
    pub submitted: Option<u64>,
    #[serde(rename = "Completion Time")]
    pub completed: Option<u64>,
}

#[derive(Deserialize)]
pub struct Rdd {
    #[serde(rename = "RDD ID")]
    pub id: u32,
    #[serde(rename = "Parent IDs", default)]
    pub parents: Vec<u32>,
    #[serde(rename = "Storage Level", default)]
    pub level: Level,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Level {
    #[serde(rename = "Use Memory")]
    pub memory: bool,
    #[serde(rename = "Use Disk")]
    pub disk: bool,
}

#[derive(Deserialize)]
pub struct TaskEnd<'a> {
    #[serde(rename = "Stage ID")]
    pub stage: i64,
    #[serde(rename = "Stage Attempt ID", default)]
    pub attempt: u32,
    #[serde(rename = "Task Type", borrow, default)]
    pub kind: Cow<'a, str>,
    #[serde(rename = "Task End Reason", borrow)]
    pub end: Reason<'a>,
    #[serde(rename = "Task Info")]
    pub info: TaskInfo,
    #[serde(rename = "Task Metrics")]
    pub metrics: Option<Metrics>,
}

#[derive(Deserialize)]
pub struct Reason<'a> {
    #[serde(rename = "Reason", borrow)]
    pub reason: Cow<'a, str>,
}

#[derive(Deserialize)]
pub struct TaskInfo {
    #[serde(rename = "Index")]
    pub index: u32,
    #[serde(rename = "Launch Time")]
    pub launched: u64,
    #[serde(rename = "Finish Time")]
    pub finished: u64,
}

#[derive(Deserialize)]
pub struct Metrics {
    #[serde(rename = "Shuffle Write Metrics")]
    pub shuffle: Option<ShuffleWrite>,
}

#[derive(Deserialize)]
pub struct ShuffleWrite {
    #[serde(rename = "Shuffle Bytes Written", default)]
    pub bytes: i64,
}
