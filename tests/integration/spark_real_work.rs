//! SQL, a stream and a cached notebook while others take their executors. Spark's event log is the judge.

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};
use tokio::runtime::Runtime;

use crate::support::driver::{Driver, attached};
use crate::support::service::Service;
use crate::support::spark::{Application, Spark, on_every_spark, on_one_spark};
use crate::support::{assert_contains, in_repository, provided, run, wait_until};

on_every_spark!(a_notebook_loses_its_cache_only_to_a_guarantee_and_is_told);
on_one_spark!(
    tpch_is_answered_from_a_cached_table_under_preemption: 4 Managed,
    a_stateful_stream_counts_right_under_preemption: 3 Attached,
    an_application_makes_way_for_itself_or_fails_with_the_cause: 3 Managed,
);

const TENANTS: &str = "[cluster]\nmax = { executors = 3 }\ngrace_period = \"10min\"\n\
                       [[tenants]]\nname = \"default\"\n[[tenants]]\nname = \"other\"\n";
const LOGS_BLOCKS: &str = "spark.eventLog.logBlockUpdates.enabled=true";

/// An application of the other tenant. It starts no JVM.
struct Rival {
    driver: Driver,
    runtime: Runtime,
}

impl Rival {
    fn arrive(service: &Service, name: &str, executors: u32) -> Self {
        let runtime = Runtime::new().unwrap();
        Self {
            driver: runtime.block_on(Driver::connect(service, attached(name, "other", executors))),
            runtime,
        }
    }

    fn wait_for(&mut self, executors: u32) {
        self.runtime.block_on(self.driver.granted(executors));
    }

    fn leave(self) {
        self.runtime.block_on(self.driver.finish());
    }
}

fn guarantee_to_the_other_tenant(executors: u32) -> String {
    format!("{TENANTS}guaranteed = {{ executors = {executors} }}")
}

fn explain(service: &Service) -> Value {
    service.json("explain job")
}

fn wait_for_three_executors(service: &Service, job: &mut Application) {
    wait_until("it has three executors", || {
        job.process.has_ended() || service.status()["applications"][0]["executors"]["running"] == 3
    });
}

fn tpch_is_answered_from_a_cached_table_under_preemption(spark: Spark) {
    let Some(programs) = provided("APPORTION_TEST_TPCH") else { return };
    let cluster = spark.cluster(&guarantee_to_the_other_tenant(2));
    let service = &cluster.service;
    let program = |name| {
        let mut command = Command::new(Path::new(&programs).join(name));
        command.current_dir(service.home());
        command
    };
    run(program("tpchgen-cli").args(["parquet", "--scale-factor", "0.02"]));
    let answers: Value =
        serde_json::from_str(&run(program("python").arg(in_repository("tests/jobs/tpch.py")))).unwrap();
    assert!(answers.as_array().unwrap().iter().all(|rows| rows[1].is_array()), "{answers}");

    let settings = format!(
        "initialExecutors=3 spark.sql.adaptive.enabled=true spark.sql.shuffle.partitions=6 spark.task.maxFailures=1 \
         spark.sql.autoBroadcastJoinThreshold=-1 spark.scheduler.minRegisteredResourcesRatio=1 {LOGS_BLOCKS}"
    );
    let mut job = cluster.submit_real_work(&settings, "tpch_queries");
    job.reported("cached");
    let mut rivals = Vec::new();
    for name in ["first", "second"] {
        let shuffles = |job: &Application| job.log().matches("finished in").count();
        let before = shuffles(&job);
        wait_until("more stages have run", || shuffles(&job) >= before + 3 || job.process.has_ended());
        rivals.push(Rival::arrive(service, name, 1));
        rivals.last_mut().unwrap().wait_for(1);
    }
    job.tell("stop");

    let log = job.succeed();
    for round in job.reported("rounds").as_array().unwrap() {
        assert_eq!(round, &answers);
    }
    log.assert_no_failed_task();
    assert_eq!(log.events("ExecutorRemoved").count(), 2);
    assert_eq!((log.lost_blocks(), log.recomputed_map_tasks()), ([].into(), 0));
    assert_contains(&job.log(), "have moved");
}

fn a_stateful_stream_counts_right_under_preemption(spark: Spark) {
    let cluster = spark.cluster(TENANTS);
    let service = &cluster.service;
    let settings = "initialExecutors=3 spark.sql.shuffle.partitions=2 spark.task.maxFailures=1 spark.locality.wait=1min \
                    spark.scheduler.minRegisteredResourcesRatio=1";
    let mut job = cluster.submit_real_work(settings, "running_counts");
    job.reported("batch_2");
    wait_for_three_executors(service, &mut job);
    let mut rival = Rival::arrive(service, "rival", 3);
    rival.wait_for(1);
    let batches = job.log().matches("REPORT batch_").count();
    job.reported(&format!("batch_{}", batches + 2));
    job.tell("stop");

    let log = job.succeed();
    for (batch, counts) in job.reported("counts").as_array().unwrap().iter().enumerate() {
        assert_eq!(counts, &json!(vec![10 * (batch + 1); 10]));
    }
    let failures = log.failed_tasks();
    assert!(failures.iter().all(|reason| reason["Reason"] == "TaskKilled"), "only by its stop: {failures:?}");
    let removed: Vec<_> = log.events("ExecutorRemoved").map(|event| &event["Executor ID"]).collect();
    let with_state = log.events("TaskEnd").filter(|end| end["Task Type"] == "ResultTask");
    let holders: Vec<_> = with_state.map(|end| &end["Task Info"]["Executor ID"]).collect();
    assert!(!removed.is_empty() && !removed.iter().any(|id| holders.contains(id)), "{removed:?} {holders:?}");
    rival.leave();
}

fn a_notebook_loses_its_cache_only_to_a_guarantee_and_is_told(spark: Spark) {
    // From the start, since a reload does not bring forward the deadline of a preemption that is under way.
    let with_short_grace = |config: &str| config.replace("10min", "2s");
    let cluster = spark.cluster(&with_short_grace(TENANTS));
    let service = &cluster.service;
    let settings = format!("initialExecutors=3 spark.executor.memory=600m {LOGS_BLOCKS}");
    let mut job = cluster.submit_real_work(&settings, "cached_notebook");
    job.reported("cached");
    let mut first = Rival::arrive(service, "first", 1);
    first.wait_for(1);
    job.tell("go on");
    assert_eq!(job.reported("kept_after_a_move"), true);

    job.reported("filled");
    let mut second = Rival::arrive(service, "second", 1);
    wait_until("a copy is refused", || explain(service).to_string().contains("did not take it"));
    job.tell("go on");
    assert_eq!(job.reported("kept_after_a_refusal"), true);
    assert!(!job.log().contains("the application loses"));

    service.write_config(&with_short_grace(&guarantee_to_the_other_tenant(2)));
    service.signal(rustix::process::Signal::HUP);
    second.wait_for(1);
    wait_until("the driver is told", || job.log().contains("the application loses"));
    let decisions = explain(service)["decisions"].clone();
    let mut losses = decisions.as_array().unwrap().iter().filter(|decision| decision["kind"] == "loss");
    assert!(losses.any(|loss| loss["message"].as_str().unwrap().contains("cached block")), "{decisions}");
    let metrics = service.get("/metrics", Some(&service.token()));
    let lost = metrics
        .lines()
        .find(|line| line.starts_with("apportion_work_lost") && line.contains("cached_blocks"));
    wait_until("the executor has gone", || service.status()["applications"][0]["charged"]["executors"] == 1);
    job.tell("stop");
    let really_lost = job.succeed().lost_blocks().len();
    assert!(really_lost > 0 && lost.unwrap().ends_with(&format!(" {really_lost}")), "{lost:?} {really_lost}");
}

fn an_application_makes_way_for_itself_or_fails_with_the_cause(spark: Spark) {
    let cluster = spark.cluster("[cluster]\nmax = { executors = 2 }");
    let settings = "minExecutors=2 spark.excludeOnFailure.enabled=true \
                    spark.excludeOnFailure.task.maxTaskAttemptsPerNode=3";
    let mut job = cluster.submit_real_work(settings, "profiles_and_barriers");
    assert_eq!(job.reported("sums"), json!([[0, 12], [1, 16]]));
    assert_eq!(job.reported("retried"), json!([5]));
    assert_eq!(job.reported("barrier_rows"), 30);
    let cause = "needs 3 executors at once, which can never fit the cluster's max of 2 executors";
    assert_contains(job.reported("too_wide").as_str().unwrap(), cause);

    assert_eq!(job.wait().code(), Some(1));
    let log = job.event_log();
    assert_eq!((log.peak_executors(), log.recomputed_map_tasks()), (2, 0));
    wait_until("it has ended", || explain(&cluster.service)["ending"].is_object());
    assert_eq!(explain(&cluster.service)["ending"]["failed"], true);
}
