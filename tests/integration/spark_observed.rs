//! Observe mode on real Spark: Spark's own allocator decides, and nothing of ours can hurt the job.

use std::fs;

use rustix::process::Signal;

use crate::support::spark::{Mode, Spark};
use crate::support::{assert_contains, wait_until};

const LOG_LOWERED_TARGETS: &str = "rootLogger = warn, console
appender.console.type = Console
appender.console.name = console
logger.allocation.name = org.apache.spark.ExecutorAllocationManager
logger.allocation.level = debug";

/// The number after each of the phrases, in the order of the text.
fn numbers_after(phrases: &[&str], text: &str) -> Vec<u32> {
    let number = |line: &str| {
        phrases.iter().find_map(|phrase| line.split_once(phrase)?.1.split(' ').next()?.parse().ok())
    };
    let mut numbers: Vec<_> = text.lines().filter_map(number).collect();
    numbers.dedup();
    numbers
}

#[test]
fn the_recorded_targets_are_sparks_own_and_the_coordinators_death_changes_nothing() {
    let Some(spark) = Spark::find(4, Mode::Attached) else { return };
    let mut cluster = spark.cluster("[[tenants]]\nname = \"default\"\nmax = { executors = 2 }");
    fs::write(cluster.service.path("log.properties"), LOG_LOWERED_TARGETS).unwrap();
    let settings = "spark.apportion.mode=observe spark.executor.cores=1 executorIdleTimeout=1s \
                    spark.driver.extraJavaOptions=-Dlog4j2.configurationFile=log.properties";
    let mut job = cluster.submit("job", settings, "tasks_that_end_when_told 4");
    let sparks =
        |log: String| numbers_after(&["new desired total will be ", "target number of executors to "], &log);

    wait_until("it is charged all that Spark gave it", || cluster.service.charged_executors() == 4);
    let status = &cluster.service.status()["applications"][0];
    assert_eq!((&status["would_hold"], &status["escapes_enforcement"]), (&2.into(), &true.into()));
    for left in (0..4).rev() {
        job.tell("");
        // Ends that are close together may fall in one tick of ours and two of Spark's.
        wait_until("both lower their target", || {
            let ours = numbers_after(&["It wants "], &cluster.service.run("explain job"));
            [sparks(job.log()).last(), ours.last()] == [Some(&left); 2]
        });
    }
    wait_until("Spark has released them all", || cluster.service.charged_executors() == 0);

    let timeline = cluster.service.run("explain job");
    let ours: Vec<_> =
        numbers_after(&["It wants "], &timeline).into_iter().skip_while(|&target| target == 0).collect();
    assert_eq!(ours, sparks(job.log()), "{timeline}");
    assert_eq!(ours, [1, 3, 4, 3, 2, 1, 0]);
    assert_contains(&timeline, "would be granted 2 executors in all");
    let used = &cluster.service.json("usage --by app")["rows"][0]["executor_seconds"];
    assert!((0.1..used["total"].as_f64().unwrap()).contains(&used["avoidable"].as_f64().unwrap()), "{used}");

    cluster.service.stop(Signal::KILL);
    job.tell("");
    assert_eq!(job.reported("sum"), 1);
    job.succeed().assert_no_failed_task();
}

#[test]
fn a_tenant_that_only_observes_leaves_its_applications_to_spark() {
    let Some(spark) = Spark::find(3, Mode::Attached) else { return };
    let cluster =
        spark.cluster("[[tenants]]\nname = \"default\"\nmode = \"observe\"\nmax = { executors = 1 }");
    let mut job = cluster.submit("job", "spark.executor.cores=1", "parents_of_workers 2");
    assert_eq!(job.succeed().peak_executors(), 2);
    assert_contains(&cluster.service.log(), "mode=Observe");
}
