//! The adaptive policy against Spark's, at its defaults and tuned, on the logs in APPORTION_TEST_EVENT_LOGS.
#![allow(clippy::unwrap_used, reason = "a benchmark")]

mod reading;
mod synthetic;
mod tenants;

use apportion_engine::{Millis, TenantSpec, Tenants};
use apportion_replay::*;
use rayon::prelude::*;

/// The most job time that a saving may cost.
const SLOWEST: f64 = 1.05;

struct Scene<'a> {
    recordings: &'a [Recording],
    max: Option<Max>,
    start_latency: Millis,
}

fn settings(max: Option<Max>, pairs: &str) -> Settings {
    let overrides = pairs.split_whitespace().map(|pair| pair.split_once('=').unwrap());
    let overrides = overrides.map(|(key, value)| (format!("spark.{key}"), value.to_owned())).collect();
    Settings { spark_defaults: true, max, overrides }
}

impl Scene<'_> {
    /// The last of `runs` runs of each log, a day apart.
    fn play(&self, pairs: &str, runs: u64) -> Vec<Outcome> {
        let settings = settings(self.max, pairs);
        let tenants = Tenants::new(TenantSpec::default(), vec![TenantSpec::named("t")]).unwrap();
        let cluster = Cluster { tenants, start_latency: self.start_latency };
        let alone = |recording| {
            let run = |day| Submission {
                recording,
                tenant: "t".into(),
                conf: settings.conf(recording),
                arrives: Millis::from_secs(day * 86_400),
            };
            simulate(&cluster, &(0..runs).map(run).collect::<Vec<_>>()).pop().unwrap().unwrap()
        };
        self.recordings.par_iter().map(alone).collect()
    }

    /// Cost, time, and the worst log's time.
    fn compare(&self, settings: &str, runs: u64, default: &[Outcome]) -> [f64; 3] {
        let outcomes = self.play(settings, runs);
        let pairs = |figure: fn(&Outcome) -> f64| outcomes.iter().map(figure).zip(default.iter().map(figure));
        let (costs, times) =
            (pairs(|outcome| outcome.executor_seconds), pairs(|outcome| outcome.job_seconds));
        let worst = times.clone().map(|(time, default)| time / default).fold(0.0, f64::max);
        [geometric_mean_ratio(costs).unwrap(), geometric_mean_ratio(times).unwrap(), worst]
    }
}

fn tunings() -> impl Iterator<Item = String> {
    let pairs = [2, 5, 15, 60].into_iter().flat_map(|idle| [0.1, 0.25, 0.5, 1.0].map(|ratio| (idle, ratio)));
    pairs.flat_map(|(idle, ratio)| {
        [0, 1, 2, 4].map(|initial| {
            format!("dynamicAllocation.executorIdleTimeout={idle}s dynamicAllocation.executorAllocationRatio={ratio} dynamicAllocation.initialExecutors={initial}")
        })
    })
}

fn main() {
    let Some(folder) = std::env::var_os("APPORTION_TEST_EVENT_LOGS") else {
        return println!("SKIPPED replay: APPORTION_TEST_EVENT_LOGS names no folder of event logs");
    };
    let logs = find(folder.as_ref()).0;
    reading::measure(&logs);
    let recordings: Vec<_> = logs.iter().filter_map(|log| read(log, &|_| ()).ok()).collect();
    for (max, seconds) in [(None, 30), (Some(Max::Peak), 30), (Some(Max::Peak), 5)] {
        let scene = Scene { recordings: &recordings, max, start_latency: Millis::from_secs(seconds) };
        let default = scene.play("", 1);
        let tuned = tunings().map(|settings| (scene.compare(&settings, 1, &default), settings));
        let (tuned, settings) = tuned
            .filter(|([_, time, _], _)| *time <= SLOWEST)
            .min_by(|a, b| a.0[0].total_cmp(&b.0[0]))
            .unwrap();
        println!(
            "{} logs, max {max:?}, starts of {seconds} s. Cost, time and worst time, as parts of default Spark's:",
            recordings.len()
        );
        println!("  adaptive     {:.2?}", scene.compare("apportion.policy=adaptive", 1, &default));
        println!("  second run   {:.2?}", scene.compare("apportion.policy=adaptive", 2, &default));
        println!("  tuned Spark  {tuned:.2?} with {settings}");
    }
    tenants::compare(&recordings);
}
