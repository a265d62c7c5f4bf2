//! Whether `apportion replay` can be believed: a log of four fixed executors predicts real runs under each policy.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "a benchmark")]

#[allow(unused, reason = "the tests use the rest")]
#[path = "../tests/integration/support/mod.rs"]
mod support;

use serde_json::Value;
use support::spark::{Cluster, Mode, Spark};

const RECORDED: &str = "enabled=false spark.executor.instances=4";
const MAX: u32 = 4;
const IDLE: &str = "spark.dynamicAllocation.executorIdleTimeout=5s";

fn run(cluster: &Cluster, name: &str, workload: &str, settings: &str) {
    cluster.submit(name, settings, workload).succeed().assert_no_failed_task();
    support::wait_until("its executors have gone", || cluster.service.charged_executors() == 0);
}

/// Of the recorded run, as the coordinator's metrics have it.
fn start_latency_millis(cluster: &Cluster) -> u64 {
    let metrics = cluster.service.get("/metrics", Some(&cluster.service.token()));
    let value = |part| {
        let line = metrics
            .lines()
            .find_map(|line| line.strip_prefix(&format!("apportion_start_duration_seconds_{part} ")));
        line.unwrap().parse::<f64>().unwrap()
    };
    (1000.0 * value("sum") / value("count")) as u64
}

fn main() {
    let Some(spark) = Spark::find(4, Mode::Managed) else { return };
    println!("Predicted and real executor-seconds, and job-seconds:");
    for workload in ["one_wide_stage", "skewed_shuffles", "bursts_with_pauses"] {
        let cluster = spark.cluster_that_knows_spark("[cluster]\nmax = { executors = 8 }");
        cluster.wait_for_class_data();
        run(&cluster, "recorded", workload, RECORDED);
        let (service, latency) = (&cluster.service, start_latency_millis(&cluster));
        let options =
            format!("--spark-defaults --max-executors {MAX} --set {IDLE} --start-latency {latency}ms");
        let predictions = service.json(&format!("replay recorded-events {options}"));
        for predicted in predictions["logs"][0]["runs"].as_array().unwrap() {
            let policy = predicted["policy"].as_str().unwrap();
            run(
                &cluster,
                policy,
                workload,
                &format!("maxExecutors={MAX} {IDLE} spark.apportion.policy={policy}"),
            );
            let usage = service.json("usage --by app");
            let used = usage["rows"].as_array().unwrap().iter().find(|row| row["name"] == policy).unwrap();
            let log = service.json(&format!("replay {policy}-events"));
            let compare = |predicted: &Value, real: &Value| {
                let [predicted, real] = [predicted, real].map(|figure| figure.as_f64().unwrap());
                format!("{predicted:5.1} and {real:5.1} ({:+3.0}%)", 100.0 * (predicted / real - 1.0))
            };
            let cost = compare(&predicted["executor_seconds"], &used["executor_seconds"]["total"]);
            let time = compare(&predicted["job_seconds"], &log["logs"][0]["recorded"]["job_seconds"]);
            println!("  {workload:18} {policy:8} {cost}   {time}");
        }
    }
}
