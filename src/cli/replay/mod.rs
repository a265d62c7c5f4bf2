//! `apportion replay`.

mod page;
mod report;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use apportion_engine::{Millis, TenantSpec, Tenants, units};
use apportion_replay::{Cluster, Log, Max, Recording, Settings, Submission, simulate};
use clap::Args;
use indicatif::{ProgressBar, ProgressStyle};
use rayon::iter::Either;
use rayon::prelude::*;
use report::{Failure, Replayed, Report, Run};

use super::output;
use crate::config::{Config, DEFAULT_TENANT};

const POLICY: &str = "spark.apportion.policy";
const SLOWEST_START: Millis = Millis::from_secs(3600);

#[derive(Args)]
pub struct Options {
    /// Event logs as Spark saved them: files, rolling folders, the History Server's zips, or folders of any of these
    #[arg(required = true, value_name = "LOG")]
    logs: Vec<PathBuf>,
    /// May be repeated. The others are compared with the first
    #[arg(long, value_parser = ["spark", "adaptive"], default_values = ["spark", "adaptive"])]
    policy: Vec<String>,
    /// From asking for an executor until it registers
    #[arg(long, default_value = "30s", value_parser = parse_latency, value_name = "TIME")]
    start_latency: Millis,
    /// For each application. "peak" is the most that its log shows
    #[arg(long, value_parser = parse_max, value_name = "N")]
    max_executors: Option<Max>,
    /// Drop each log's own allocation settings, spark.executor.instances too
    #[arg(long)]
    spark_defaults: bool,
    /// Try another Spark setting. May be repeated
    #[arg(long, value_parser = parse_setting, value_name = "KEY=VALUE")]
    set: Vec<(String, String)>,
    /// Replay all logs together, at their recorded times, under this file's tenants
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,
    /// Also write a page with timelines
    #[arg(long, value_name = "FILE.html")]
    report: Option<PathBuf>,
}

fn parse_latency(text: &str) -> Result<Millis> {
    let millis = u64::try_from(units::parse_micros(text, "s")? / 1000).ok().map(Millis);
    millis.filter(|&millis| millis <= SLOWEST_START).context("it must be from 0s to 1h")
}

fn parse_max(text: &str) -> Result<Max> {
    match text.parse() {
        Ok(count @ 1..) => Ok(Max::Executors(count)),
        _ if text == "peak" => Ok(Max::Peak),
        _ => Err(anyhow!("expected a count above 0, or \"peak\"")),
    }
}

fn parse_setting(text: &str) -> Result<(String, String)> {
    let (key, value) = text.split_once('=').context("expected spark.key=value")?;
    ensure!(key != POLICY, "use --policy");
    ensure!(apportion_engine::conf::SparkConf::is_relevant(key), "{key} has no bearing on a replay");
    Ok((key.to_owned(), value.to_owned()))
}

pub fn run(options: Options) -> Result<()> {
    let shared = options.config.as_deref().map(|file| Config::load(Some(file))).transpose()?;
    let (mut logs, mut failures) = (Vec::new(), Vec::new());
    for (found, errors) in options.logs.iter().map(|path| apportion_replay::find(path)) {
        logs.extend(found);
        failures.extend(errors.iter().map(|(path, error)| Failure::new(path, error)));
    }

    let style = ProgressStyle::with_template("{wide_bar} {bytes} of {total_bytes}, {eta} left")?;
    let bar =
        ProgressBar::new(logs.iter().map(|log| log.bytes).fold(0, u64::saturating_add)).with_style(style);
    let recordings =
        logs.into_par_iter().map(|log| match apportion_replay::read(&log, &|bytes| bar.inc(bytes)) {
            Ok(recording) => Ok((log, recording)),
            Err(error) => Err(Failure::new(&log.path, error)),
        });
    let results: Vec<_> = match shared {
        Some(config) => {
            let (read, unread): (Vec<_>, Vec<_>) =
                recordings.partition_map(|read| read.map_or_else(Either::Right, Either::Left));
            failures.extend(unread);
            options.replay(config.tenants, &read)
        }
        // One at a time on each core, so that memory does not grow with the number of logs.
        None => {
            let alone = Tenants::new(TenantSpec::default(), vec![TenantSpec::named(DEFAULT_TENANT)])?;
            recordings
                .flat_map(|read| {
                    read.map_or_else(
                        |failure| vec![Err(failure)],
                        |read| options.replay(alone.clone(), &[read]),
                    )
                })
                .collect()
        }
    };
    bar.finish_and_clear();

    let mut report = Report { logs: Vec::new(), failures };
    for result in results {
        match result {
            Ok(log) => report.logs.push(log),
            Err(failure) => report.failures.push(failure),
        }
    }
    for Failure { file, error } in &report.failures {
        eprintln!("apportion: {}", output::printable(&format!("{file}: {error}")));
    }
    ensure!(!report.logs.is_empty(), "there is no log to replay");
    if let Some(file) = &options.report {
        std::fs::write(file, page::render(&report)?)
            .with_context(|| format!("cannot write {}", file.display()))?;
    }
    if options.json { output::print_json(&report) } else { output::print(report.table()) }
}

impl Options {
    /// Plays the logs together on one cluster, once for each policy.
    fn replay(&self, tenants: Tenants, logs: &[(Log, Recording)]) -> Vec<Result<Replayed, Failure>> {
        let cluster = Cluster { tenants, start_latency: self.start_latency };
        let first = logs.iter().map(|(_, recording)| recording.start).min().unwrap_or(0);
        let has_timelines = self.report.is_some();
        let mut results: Vec<_> = logs
            .iter()
            .map(|(log, recording)| Ok(Replayed::new(&log.path, recording, has_timelines)))
            .collect();
        for policy in &self.policy {
            let overrides = self.set.iter().cloned().chain([(POLICY.to_owned(), policy.clone())]).collect();
            let settings =
                Settings { spark_defaults: self.spark_defaults, max: self.max_executors, overrides };
            let submissions = logs.iter().map(|(log, recording)| {
                let conf = settings.conf(recording);
                let named = [conf.get("spark.apportion.tenant"), conf.queue()];
                let tenant = tenant_of(&cluster.tenants, &log.path, named);
                Submission { recording, tenant, conf, arrives: Millis(recording.start - first) }
            });
            let submissions: Vec<_> = submissions.collect();
            for ((result, submission), outcome) in
                results.iter_mut().zip(&submissions).zip(simulate(&cluster, &submissions))
            {
                let Ok(log) = result else { continue };
                log.tenant = self.config.is_some().then(|| submission.tenant.clone());
                match outcome {
                    Ok(outcome) => log.runs.push(Run::new(policy, outcome, has_timelines)),
                    Err(error) => {
                        *result = Err(Failure {
                            file: log.file.clone(),
                            error: format!("under the {policy} policy, {error}"),
                        })
                    }
                }
            }
        }
        results
    }
}

/// The first that is a tenant: a name that the log gives, or the path of the folder that it is in.
fn tenant_of(tenants: &Tenants, log: &Path, named: [Option<&str>; 2]) -> String {
    let named = named
        .into_iter()
        .flatten()
        .flat_map(|name| [name.to_owned(), name.trim_start_matches("root.").replace('.', "/")]);
    let folder = log.parent().unwrap_or(log);
    let by_folder = tenants
        .iter()
        .map(|tenant| tenant.spec.name.clone())
        .filter(|name| folder.ends_with(name))
        .max_by_key(String::len);
    let is_tenant = |name: &String| !name.is_empty() && tenants.get(name).is_some();
    named.chain(by_folder).find(is_tenant).unwrap_or(DEFAULT_TENANT.to_owned())
}
