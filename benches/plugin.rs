//! What the plugin costs a job of 20,000 empty tasks, against stock Spark on the same standalone cluster.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "a benchmark")]

#[allow(unused, reason = "the tests use the rest")]
#[path = "../tests/integration/support/mod.rs"]
mod support;

use support::processes_in;
use support::spark::{Mode, Spark};

/// Both get one executor of two cores, and the JVM's ordinary compiler.
const SETTINGS: &str = "enabled=false spark.executor.cores=2 spark.cores.max=2 spark.eventLog.enabled=false \
                        spark.log.level=WARN spark.driver.defaultJavaOptions= spark.executor.defaultJavaOptions=";
/// Each JVM compiles the hot code a little differently, so one pair of them is not enough.
const JVM_PAIRS: usize = 4;
const WARM_UP_RUNS: usize = 2;
const TIMED_RUNS: usize = 6;

fn main() {
    let Some(spark) = Spark::find(4, Mode::Attached) else { return };
    let cluster = spark.cluster("[cluster]\nadapter = \"none\"");
    let (mut ratios, mut stock_times, mut agent_bytes) = (Vec::new(), Vec::new(), 0);
    for _ in 0..JVM_PAIRS {
        let mut pair = [
            cluster.submit_to_stock_spark("stock", SETTINGS, "timed_runs"),
            cluster.submit("plugin", SETTINGS, "timed_runs"),
        ];
        for run in 0..WARM_UP_RUNS + TIMED_RUNS {
            let mut seconds = [0.0; 2];
            // One at a time, taking turns to go first.
            for side in [run % 2, 1 - run % 2] {
                pair[side].tell(&format!("run{run} 20000"));
                seconds[side] = pair[side].reported(&format!("run{run}")).as_f64().unwrap();
            }
            if run >= WARM_UP_RUNS {
                ratios.push(seconds[1] / seconds[0]);
                stock_times.push(seconds[0]);
            }
        }
        for agent in processes_in(cluster.service.home(), "apportion-agent") {
            let status = procfs::process::Process::new(agent).and_then(|process| process.status()).unwrap();
            agent_bytes = agent_bytes.max(status.vmhwm.unwrap() * 1024);
        }
    }
    ratios.sort_by(f64::total_cmp);
    stock_times.sort_by(f64::total_cmp);
    let [low, median, high] = [1, 2, 3].map(|quarter| ratios[ratios.len() * quarter / 4]);
    println!("20,000 empty tasks: {:.1} s on stock Spark", stock_times[stock_times.len() / 2]);
    println!(
        "with the plugin: {median:.3}x as long (median of {} pairs; quartiles {low:.3} and {high:.3})",
        ratios.len()
    );
    println!("the agent's peak resident memory: {:.1} MB", agent_bytes as f64 / 1e6);
}
