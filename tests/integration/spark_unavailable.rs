//! What `spark.apportion.onUnavailable` does on real Spark, from the start and in the middle of a job.

use std::fs;

use rustix::process::Signal;
use serde_json::json;

use crate::support::spark::{Application, Cluster, Mode, Spark};
use crate::support::{assert_contains, wait_until};

const QUICKLY: &str = "executorIdleTimeout=1s spark.apportion.connectTimeout=1s";

fn start_without_coordinator(cluster: &mut Cluster, settings: &str, call: &str) -> Application {
    let plugin = cluster.plugin_settings();
    cluster.service.stop(Signal::KILL);
    cluster.submit_to_stock_spark("job", &format!("{plugin} {QUICKLY} {settings}"), call)
}

#[test]
fn a_start_without_a_coordinator_fails_in_time_unless_it_needs_none() {
    let Some(spark) = Spark::find(4, Mode::Attached) else { return };
    let mut cluster = spark.cluster("");
    let cases = [
        ("onUnavailable=fail", "no coordinator answers at 127.0.0.1"),
        ("waitTimeout=2s", "no coordinator answers at 127.0.0.1"),
        ("onUnavailable=maybe", "expected wait, fail or local"),
        ("agent.path=/nowhere", "Set spark.apportion.agent.path to an apportion-agent that can run here"),
        (
            &format!(
                "onUnavailable=local spark.apportion.agent.path={}",
                env!("CARGO_BIN_EXE_apportion-agent")
            ),
            "no error",
        ),
        ("mode=observe", "no error"),
        ("mode=observe spark.apportion.agent.path=/nowhere", "no error"),
        ("mode=observe spark.apportion.token.file=/nowhere", "no error"),
    ];
    let settings = cases.map(|case| format!("spark.apportion.{}", case.0));
    fs::write(cluster.service.path("cases.json"), json!(settings).to_string()).unwrap();

    let errors = start_without_coordinator(&mut cluster, "", "try_settings cases.json").reported("errors");
    for (at, (_, expected)) in cases.iter().enumerate() {
        assert_contains(errors[at].as_str().unwrap(), expected);
    }
}

#[test]
fn wait_outlasts_a_short_absence_and_fails_after_a_long_one() {
    let Some(spark) = Spark::find(3, Mode::Attached) else { return };
    let mut cluster = spark.cluster("");
    let mut job =
        start_without_coordinator(&mut cluster, "spark.apportion.waitTimeout=12s", "sleep_when_told");
    wait_until("the driver waits", || job.log().contains("Waiting for it for up to 12 s"));
    cluster.service.start_again();
    job.reported("ready");

    cluster.service.stop(Signal::KILL);
    job.tell("first 1 0");
    wait_until("the job has begun", || job.log().contains("Adding task set"));
    cluster.service.start_again();
    job.reported("first");

    wait_until("its executor has gone", || cluster.service.charged_executors() == 0);
    cluster.service.stop(Signal::KILL);
    job.tell("second 1 0");
    assert!(!job.wait().success());
    assert_contains(
        &job.log(),
        "the application has tasks and no executor, and its coordinator has been unavailable",
    );
}

#[test]
fn fail_ends_a_job_that_has_no_executor_in_either_mode() {
    for spark in [Spark::find(4, Mode::Attached), Spark::find(3, Mode::Managed)].into_iter().flatten() {
        let mut cluster = spark.cluster("");
        let mut job = cluster.submit(
            "job",
            "spark.apportion.onUnavailable=fail spark.apportion.connectTimeout=5s",
            "sleep_when_told",
        );
        job.reported("ready");
        cluster.service.stop(Signal::KILL);
        job.tell("only 1 0");
        assert!(!job.wait().success());
        assert_contains(&job.log(), "(see spark.apportion.onUnavailable): no coordinator answers");
    }
}

#[test]
fn local_runs_jobs_up_to_its_ceiling_and_is_charged_when_the_coordinator_returns() {
    let Some(spark) = Spark::find(4, Mode::Attached) else { return };
    let mut cluster = spark.cluster("[cluster]\nmax = { executors = 2 }");
    let settings = "spark.apportion.onUnavailable=local spark.apportion.local.maxExecutors=2";
    let mut job = start_without_coordinator(&mut cluster, settings, "sleep_when_told");
    job.tell("first 12 2");
    wait_until("it has two executors", || job.log().matches("Registered executor").count() == 2);
    cluster.service.start_again();
    wait_until("both are charged", || cluster.service.charged_executors() == 2);
    job.reported("first");

    wait_until("they have gone", || cluster.service.charged_executors() == 0);
    cluster.service.stop(Signal::KILL);
    job.tell("second 6 1");
    job.tell("stop");
    let log = job.succeed();
    log.assert_no_failed_task();
    assert_eq!(log.peak_executors(), 2);
}
