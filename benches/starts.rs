//! Sixteen one-second tasks from no executors, on at most four, against stock standalone Spark.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "a benchmark")]

#[allow(unused, reason = "the tests use the rest")]
#[path = "../tests/integration/support/mod.rs"]
mod support;

use std::time::Duration;

use support::spark::{Application, Cluster, Mode, Spark};

const ROUNDS: usize = 3;
/// The JVMs have their ordinary compiler.
const SETTINGS: &str = "maxExecutors=4 spark.executor.cores=1 spark.driver.defaultJavaOptions= spark.executor.defaultJavaOptions=";
const COLD: &str = "[cluster]\nmax = { executors = 4 }\n";
const WARM: &str = "[[cluster.warm]]\ncount = 4\nmemory = \"512m\"";

/// Every run begins on a machine on which nothing is still starting.
fn wait_until_quiet() {
    use procfs::CurrentSI;
    let busy = || procfs::KernelStats::current().map(|stats| stats.total.user + stats.total.system).unwrap();
    support::wait_until("the machine is quiet", || {
        let before = busy();
        std::thread::sleep(Duration::from_secs(1));
        busy() - before < procfs::ticks_per_second() / 4
    });
}

fn seconds(cluster: &Cluster, start: fn(&Cluster, &str, &str, &str) -> Application, settings: &str) -> f64 {
    let mut job = start(cluster, "tasks", &format!("{SETTINGS} {settings}"), "sleep_when_told");
    job.reported("ready");
    wait_until_quiet();
    job.tell("seconds 16 1");
    job.tell("stop");
    job.succeed().assert_no_failed_task();
    job.reported("seconds").as_f64().unwrap()
}

fn main() {
    let Some(spark) = Spark::find(4, Mode::Managed) else { return };
    spark.cluster_that_knows_spark(COLD).wait_for_class_data();
    let rows = [("cold", "spark"), ("cold", "adaptive"), ("warm", "spark"), ("warm", "adaptive")];
    let round = |_| {
        let standalone = Spark { mode: Mode::Attached, ..spark.clone() }.cluster("");
        let stock = seconds(&standalone, Cluster::submit_to_stock_spark, "");
        drop(standalone);
        let ours = rows.map(|(start, policy)| {
            let cluster =
                spark.cluster_that_knows_spark(&[COLD, if start == "warm" { WARM } else { "" }].concat());
            seconds(&cluster, Cluster::submit, &format!("spark.apportion.policy={policy}"))
        });
        [&[stock], &ours[..]].concat()
    };
    let rounds: Vec<_> = (0..ROUNDS).map(round).inspect(|round| println!("{round:.1?}")).collect();
    let median = |at: usize| {
        let mut times: Vec<_> = rounds.iter().map(|round| round[at]).collect();
        times.sort_by(f64::total_cmp);
        times[ROUNDS / 2]
    };
    println!("stock standalone Spark: {:.1} s", median(0));
    for (at, (start, policy)) in (1..).zip(rows) {
        println!("{start}, {policy} policy: {:.1} s ({:.2}x)", median(at), median(at) / median(0));
    }
}
