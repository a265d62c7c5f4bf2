//! What a replay found, in the shape of its JSON, and as a table.

use std::path::Path;

use apportion_engine::{Millis, units};
use apportion_replay::{Outcome, Recorded, Recording, geometric_mean_ratio};
use serde::Serialize;

use crate::cli::output;

pub const COLUMNS: [&str; 5] = ["Run", "Executor-seconds", "Job-seconds", "Peak", "Lost task-seconds"];

#[derive(Serialize)]
pub struct Report {
    pub logs: Vec<Replayed>,
    pub failures: Vec<Failure>,
}

#[derive(Serialize)]
pub struct Failure {
    pub file: String,
    pub error: String,
}

#[derive(Serialize)]
pub struct Replayed {
    pub file: String,
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tenant: Option<String>,
    pub cut_short: bool,
    pub recorded: Recorded,
    pub runs: Vec<Run>,
    #[serde(skip)]
    pub start: u64,
    #[serde(skip)]
    pub timeline: Timeline,
}

#[derive(Serialize)]
pub struct Run {
    pub policy: String,
    executor_seconds: f64,
    job_seconds: f64,
    peak_executors: u32,
    lost_task_seconds: f64,
    #[serde(skip)]
    pub timeline: Timeline,
}

/// How many executors there were from each time on, counted from the application's start. It ends with 0.
pub type Timeline = Vec<(Millis, u32)>;

impl Failure {
    pub fn new(file: &Path, error: impl ToString) -> Self {
        Self { file: file.display().to_string(), error: error.to_string() }
    }
}

impl Run {
    pub fn new(policy: &str, outcome: Outcome, has_timeline: bool) -> Self {
        let round = |seconds: f64| (seconds * 1000.0).round() / 1000.0;
        Self {
            policy: policy.to_owned(),
            executor_seconds: round(outcome.executor_seconds),
            job_seconds: round(outcome.job_seconds),
            peak_executors: outcome.peak_executors,
            lost_task_seconds: round(outcome.lost_seconds),
            timeline: if has_timeline { outcome.executors } else { Vec::new() },
        }
    }
}

impl Replayed {
    pub fn new(file: &Path, recording: &Recording, has_timeline: bool) -> Self {
        let changes =
            recording.executors.iter().copied().chain([(recording.end, 0)]).filter(|_| has_timeline);
        Self {
            file: file.display().to_string(),
            name: recording.name.clone(),
            tenant: None,
            cut_short: recording.is_cut_short,
            recorded: recording.recorded,
            runs: Vec::new(),
            start: recording.start,
            timeline: changes
                .map(|(at, count)| (Millis(at.saturating_sub(recording.start)), count))
                .collect(),
        }
    }

    /// Under [`COLUMNS`].
    pub fn rows(&self) -> Vec<[String; 5]> {
        let Recorded { executor_seconds, job_seconds, peak_executors, .. } = self.recorded;
        let recorded = if self.cut_short { "recorded, unfinished" } else { "recorded" };
        let recorded = [
            recorded.to_owned(),
            format!("{executor_seconds:.0}"),
            format!("{job_seconds:.0}"),
            peak_executors.to_string(),
            String::new(),
        ];
        let runs = self.runs.iter().enumerate().map(|(at, run)| {
            let compared = |figure: fn(&Run) -> f64| match self.runs.first().map(figure) {
                Some(first) if at > 0 && first > 0.0 => {
                    format!("{:.0} ({:.2}x)", figure(run), figure(run) / first)
                }
                _ => format!("{:.0}", figure(run)),
            };
            let (cost, time) = (compared(|run| run.executor_seconds), compared(|run| run.job_seconds));
            [
                run.policy.clone(),
                cost,
                time,
                run.peak_executors.to_string(),
                format!("{:.0}", run.lost_task_seconds),
            ]
        });
        [recorded].into_iter().chain(runs).collect()
    }
}

impl Report {
    /// A sentence for each policy after the first.
    pub fn summary(&self) -> Vec<String> {
        let Some([first, others @ ..]) = self.logs.first().map(|log| &log.runs[..]) else {
            return Vec::new();
        };
        let compare = |(at, other): (usize, &Run)| {
            let pairs = self.logs.iter().filter_map(|log| log.runs.get(at).zip(log.runs.first()));
            let ratio = |figure: fn(&Run) -> f64| {
                geometric_mean_ratio(pairs.clone().map(|(run, first)| (figure(run), figure(first))))
            };
            Some(format!(
                "{} takes {:.2}x the executor-seconds and {:.2}x the job time of {} (geometric means over {}).",
                other.policy,
                ratio(|run| run.executor_seconds)?,
                ratio(|run| run.job_seconds)?,
                first.policy,
                units::count(self.logs.len() as u64, "log"),
            ))
        };
        (1..).zip(others).filter_map(compare).collect()
    }

    pub fn table(&self) -> String {
        let rows = self.logs.iter().flat_map(|log| {
            let labels = [
                log.file.clone(),
                log.tenant.as_ref().map(|tenant| format!("  in {tenant}")).unwrap_or_default(),
            ];
            let labels = labels.into_iter().chain(std::iter::repeat(String::new()));
            labels.zip(log.rows()).map(|(label, row)| [label].into_iter().chain(row))
        });
        let table = output::table(["Log"].into_iter().chain(COLUMNS).map(str::to_uppercase), rows);
        [table].into_iter().chain(self.summary()).collect::<Vec<_>>().join("\n\n")
    }
}
