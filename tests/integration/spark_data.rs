//! On real Spark, a release loses no work.

use std::sync::atomic::Ordering::Relaxed;

use rustix::process::Signal;

use crate::support::release_race_proxy::ReleaseRaceProxy;
use crate::support::spark::{Application, Cluster, Mode, Spark, on_every_spark, on_one_spark};
use crate::support::{assert_contains, is_in_private_namespaces, wait_until};

on_every_spark!(
    with_the_shuffle_service_executors_fall_to_none,
    with_tracking_executors_stay,
    with_decommissioning_two_drain_at_once_and_one_stays,
    the_adaptive_policy_gathers_shuffle_files_on_one_executor_and_loses_none,
    adaptive_sql_and_a_local_checkpoint_recompute_nothing,
    releases_that_race_new_tasks_fail_no_job,
    an_executor_stays_until_spark_has_handled_its_tasks_result,
    a_job_finishes_and_its_executors_leave_although_events_are_dropped,
);
on_one_spark!(with_fallback_storage_the_last_executor_leaves_too: 4 Attached);

const DECOMMISSIONING: &str = "shuffleTracking.enabled=false spark.decommission.enabled=true \
                               spark.storage.decommission.enabled=true cachedExecutorIdleTimeout=2s";

/// Every executor writes a shuffle, the application idles past its timeout, and the shuffle is read again.
fn shuffle_idle_and_read(cluster: &mut Cluster, settings: &str, executors: u32, expected: u32) -> String {
    let settings = format!("initialExecutors={executors} executorIdleTimeout=2s {settings}");
    let mut job = cluster.submit("job", &settings, &format!("shuffle_idle_and_read {executors} {expected}"));
    if settings.contains(DECOMMISSIONING) {
        go_on_without_a_coordinator(cluster, &mut job, executors);
    } else {
        job.tell("go on");
    }
    let log = job.succeed();
    assert_eq!(job.reported("executors_after_idling"), expected);
    assert_eq!(job.reported("same_answer"), true);
    assert_eq!(log.recomputed_map_tasks(), 0);
    log.assert_no_failed_task();
    job.log()
}

/// Where data can move, an executor whose map task ends seconds before the others' would rightly be drained at once.
/// A coordinator that was away learns from one snapshot that all are idle, so they time out at one tick.
fn go_on_without_a_coordinator(cluster: &mut Cluster, job: &mut Application, executors: u32) {
    wait_until("every executor runs a map task", || {
        assert!(!job.process.has_ended(), "{}", job.log());
        cluster.service.status()["applications"][0]["tasks"]["running"] == executors
    });
    cluster.service.stop(Signal::KILL);
    job.tell("go on");
    job.reported("idle");
    cluster.service.start_again();
}

fn with_the_shuffle_service_executors_fall_to_none(spark: Spark) {
    // Spark's shuffle service listens on every interface, whatever it is told.
    if !is_in_private_namespaces() {
        return;
    }
    let service = "spark.shuffle.service.enabled=true";
    let mut cluster = spark
        .cluster_with("[cluster]\nshuffle_service = true\nmax = { executors = 2 }", &format!("-D{service}"));
    if spark.mode == Mode::Managed {
        cluster.start_daemon("", "ExternalShuffleService");
    }
    shuffle_idle_and_read(&mut cluster, service, 2, 0);
}

fn with_tracking_executors_stay(spark: Spark) {
    shuffle_idle_and_read(&mut spark.cluster("[cluster]\nmax = { executors = 2 }"), "", 2, 2);
}

fn with_fallback_storage_the_last_executor_leaves_too(spark: Spark) {
    let mut cluster = spark.cluster("[cluster]\nmax = { executors = 1 }");
    let folder = cluster.service.path("fallback").display().to_string();
    let settings = format!("{DECOMMISSIONING} spark.storage.decommission.fallbackStorage.path={folder}/");
    shuffle_idle_and_read(&mut cluster, &settings, 1, 0);
}

fn with_decommissioning_two_drain_at_once_and_one_stays(spark: Spark) {
    let mut cluster = spark.cluster("[cluster]\nmax = { executors = 3 }");
    let log = shuffle_idle_and_read(&mut cluster, DECOMMISSIONING, 3, 1);
    let waves = log.lines().filter_map(|line| line.split_once("Decommission executors: "));
    assert_eq!(waves.map(|(_, ids)| ids.split(',').count()).next(), Some(2));
    assert_contains(&log, "REPORT cached_blocks_kept true");
}

fn the_adaptive_policy_gathers_shuffle_files_on_one_executor_and_loses_none(spark: Spark) {
    let mut cluster = spark.cluster("[cluster]\nmax = { executors = 3 }");
    // With Spark's default timeout, which this policy does not wait for.
    shuffle_idle_and_read(&mut cluster, "spark.apportion.policy=adaptive executorIdleTimeout=60s", 2, 1);
}

fn adaptive_sql_and_a_local_checkpoint_recompute_nothing(spark: Spark) {
    let cluster = spark.cluster("[cluster]\nmax = { executors = 2 }");
    // Spark's own allocator would release any executor that is idle at one of its ticks.
    let settings =
        "initialExecutors=2 executorIdleTimeout=0 cachedExecutorIdleTimeout=0 shuffleTracking.timeout=0";
    let mut job = cluster.submit("job", settings, "adaptive_sql_and_local_checkpoint");
    let log = job.succeed();
    assert_eq!((job.reported("joined_rows"), job.reported("checkpoint_sum")), (1000.into(), 4950.into()));
    assert_eq!(job.reported("executors_left"), 0, "only the data was keeping them");
    assert_eq!(log.recomputed_map_tasks(), 0);
    log.assert_no_failed_task();
}

fn releases_that_race_new_tasks_fail_no_job(spark: Spark) {
    let cluster = spark.cluster("[cluster]\nmax = { executors = 2 }");
    let proxy = ReleaseRaceProxy::start(&cluster.service);
    let settings =
        format!("minExecutors=2 spark.task.maxFailures=1 spark.apportion.address={}", proxy.address);
    let mut job = cluster.submit("job", &settings, "bursts");
    let answers = || (proxy.answers.accepted.load(Relaxed), proxy.answers.declined.load(Relaxed));
    let wanted: usize =
        std::env::var("APPORTION_TEST_ACCEPTED_RELEASES").map_or(3, |count| count.parse().unwrap());
    for accepted in 1..=wanted {
        wait_until("a release has won its race", || job.process.has_ended() || answers().0 >= accepted);
    }
    wait_until("200 releases have raced", || job.process.has_ended() || answers().0 + answers().1 >= 200);
    assert!(!job.process.has_ended(), "{}", job.log());

    job.tell("stop");
    job.succeed().assert_no_failed_task();
    println!("accepted and declined: {:?}", answers());
}

fn an_executor_stays_until_spark_has_handled_its_tasks_result(spark: Spark) {
    let cluster = spark.cluster("[cluster]\nmax = { executors = 1 }");
    // Long enough for a snapshot, and for the idle timeout after it.
    let mut job = cluster.submit("job", "executorIdleTimeout=1s", "result_handled_late 20");
    job.succeed().assert_no_failed_task();
    assert_eq!((job.reported("count"), job.reported("executors_left")), (1.into(), 0.into()));
}

fn a_job_finishes_and_its_executors_leave_although_events_are_dropped(spark: Spark) {
    let cluster = spark.cluster("[cluster]\nmax = { executors = 2 }");
    let settings = "executorIdleTimeout=2s spark.executor.cores=4 spark.scheduler.listenerbus.eventqueue.apportion.capacity=2 \
                    spark.eventLog.enabled=false";
    let mut job = cluster.submit("job", settings, "empty_tasks_then_idle 2000");
    job.succeed();
    assert_eq!((job.reported("count"), job.reported("executors_left")), (2000.into(), 0.into()));
    assert!(job.reported("dropped_events").as_u64() > Some(0));
}
