//! What Spark's own event log says happened.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use serde_json::Value;

pub struct EventLog(Vec<Value>);

impl EventLog {
    /// All logs in the folder, one after the other.
    pub fn read(folder: &Path) -> Self {
        let files: BTreeSet<_> = fs::read_dir(folder).unwrap().map(|file| file.unwrap().path()).collect();
        let logs = files.iter().filter(|file| file.extension().is_none_or(|extension| extension != "crc"));
        let text: String = logs.map(|file| fs::read_to_string(file).unwrap()).collect();
        // SQL's events can be nested too deeply to be read.
        let lines = text.lines().filter(|line| !line.starts_with(r#"{"Event":"org.apache.spark.sql."#));
        Self(lines.map(|line| serde_json::from_str(line).unwrap()).collect())
    }

    pub fn events<'a>(&'a self, kind: &'a str) -> impl Iterator<Item = &'a Value> {
        self.0
            .iter()
            .filter(move |event| event["Event"].as_str().unwrap().strip_prefix("SparkListener") == Some(kind))
    }

    pub fn peak_executors(&self) -> usize {
        let (mut alive, mut peak) = (BTreeSet::new(), 0);
        for event in &self.0 {
            match event["Event"].as_str().unwrap() {
                "SparkListenerExecutorAdded" => alive.insert(event["Executor ID"].as_str()),
                "SparkListenerExecutorRemoved" => alive.remove(&event["Executor ID"].as_str()),
                _ => continue,
            };
            peak = peak.max(alive.len());
        }
        peak
    }

    /// From each executor's registration until its removal, or the application's end.
    pub fn executor_seconds(&self) -> f64 {
        let time = |event: &Value| event["Timestamp"].as_f64().unwrap() / 1000.0;
        let end_of = |added: &Value| {
            self.events("ExecutorRemoved").find(|removed| removed["Executor ID"] == added["Executor ID"])
        };
        let last = self.events("ApplicationEnd").next().unwrap();
        self.events("ExecutorAdded").map(|added| time(end_of(added).unwrap_or(last)) - time(added)).sum()
    }

    pub fn failed_tasks(&self) -> Vec<&Value> {
        self.events("TaskEnd")
            .map(|end| &end["Task End Reason"])
            .filter(|reason| reason["Reason"] != "Success")
            .collect()
    }

    /// How many shuffle map tasks ran for a partition that one had already written.
    pub fn recomputed_map_tasks(&self) -> usize {
        // A shuffle that is computed again gets a new stage id, but its RDD keeps its own.
        let last_rdd = |stage: &Value| {
            stage["RDD Info"].as_array().unwrap().iter().map(|rdd| rdd["RDD ID"].as_u64()).max()
        };
        let stages = self.events("StageSubmitted").map(|submitted| &submitted["Stage Info"]);
        let rdds: BTreeMap<_, _> =
            stages.map(|stage| (stage["Stage ID"].as_u64(), last_rdd(stage))).collect();
        let maps = self.events("TaskEnd").filter(|end| end["Task Type"] == "ShuffleMapTask");
        let runs: Vec<_> = maps
            .map(|end| (rdds[&end["Stage ID"].as_u64()], end["Task Info"]["Partition ID"].as_u64().unwrap()))
            .collect();
        assert!(!runs.is_empty(), "no shuffle was written");
        runs.len() - runs.iter().collect::<BTreeSet<_>>().len()
    }

    /// The cached blocks whose last copy has gone. It needs `spark.eventLog.logBlockUpdates.enabled`.
    pub fn lost_blocks(&self) -> BTreeSet<&str> {
        let (mut holders, mut lost) = (BTreeMap::<_, BTreeSet<_>>::new(), BTreeSet::new());
        for event in &self.0 {
            let update = &event["Block Updated Info"];
            if let Some(block) = update["Block ID"].as_str().filter(|block| block.starts_with("rdd_")) {
                let (holders, level) = (holders.entry(block).or_default(), &update["Storage Level"]);
                let executor = update["Block Manager ID"]["Executor ID"].as_str();
                if level["Use Memory"] == true || level["Use Disk"] == true {
                    holders.insert(executor);
                } else if holders.remove(&executor) && holders.is_empty() {
                    lost.insert(block);
                }
            } else if event["Event"] == "SparkListenerExecutorRemoved" {
                for (&block, holders) in &mut holders {
                    if holders.remove(&event["Executor ID"].as_str()) && holders.is_empty() {
                        lost.insert(block);
                    }
                }
            }
        }
        assert!(!holders.is_empty(), "nothing was cached");
        lost
    }

    #[track_caller]
    pub fn assert_no_failed_task(&self) {
        assert_eq!(self.failed_tasks(), Vec::<&Value>::new());
    }
}
