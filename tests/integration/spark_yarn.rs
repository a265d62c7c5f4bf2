//! Attached mode on YARN. The ResourceManager's own records are the judge.

use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::Value;

use crate::support::spark::{Mode, Spark, jobs};
use crate::support::yarn::Yarn;
use crate::support::{assert_contains, free_port, wait_until};

fn yarn(version: u32, max: &str) -> Option<Yarn> {
    let config = format!("[cluster]\nmemory_step = \"1g\"\nmax = {{ memory = \"{max}\" }}");
    Some(Yarn::start(Spark::find(version, Mode::Attached)?, &config))
}

/// Of the application that has come last.
fn application(yarn: &Yarn) -> Value {
    yarn.cluster.service.status()["applications"].as_array().unwrap().last().cloned().unwrap_or_default()
}

fn charged_mib(yarn: &Yarn) -> u64 {
    yarn.cluster.service.status()["cluster"]["used"]["memory"].as_u64().unwrap()
}

#[test]
fn a_cap_holds_what_yarn_reserves_and_an_unfilled_grant_is_explained() {
    let Some(yarn) = yarn(4, "6g") else { return };
    // Each executor takes 2g, and the ApplicationMaster 1g. The cap has room for two of them, and YARN for one.
    let settings = format!(
        "minExecutors=1 spark.yarn.executor.memoryOverhead=600 spark.hadoop.yarn.nodemanager.resource.memory-mb=4096 {}",
        yarn.cluster.plugin_settings()
    );
    let mut job =
        yarn.cluster.spawn("job", yarn.command("job", &settings).arg(jobs()).arg("sleep_when_told"));
    job.reported("ready");
    wait_until("its executor runs", || application(&yarn)["executors"]["running"] == 1);
    assert_eq!((charged_mib(&yarn), yarn.reserved_mib("job")), (3072, 3072));

    job.tell("seconds 200 1");
    let reason = "has not started 1 executor(s) that it was granted";
    wait_until("the driver is told", || job.log().contains(reason) || job.process.has_ended());
    assert_contains(&yarn.cluster.service.run("explain job"), reason);
    assert_eq!((charged_mib(&yarn), yarn.reserved_mib("job")), (5120, 3072));
}

#[test]
fn the_second_attempt_has_the_capacity_of_a_first_that_died_without_a_word() {
    let Some(yarn) = yarn(3, "2g") else { return };
    let settings = format!(
        "minExecutors=1 spark.submit.deployMode=cluster spark.driver.memory=512m {}",
        yarn.cluster.plugin_settings()
    );
    let mut job =
        yarn.cluster.spawn("job", yarn.command("job", &settings).arg(jobs()).arg("sleep_when_told"));
    let runs = |attempt: &str| {
        let application = application(&yarn);
        application["attempt"] == attempt && application["executors"]["running"] == 1
    };
    wait_until("the first attempt runs", || runs("1") || job.process.has_ended());
    assert_eq!((charged_mib(&yarn), yarn.reserved_mib("job")), (2048, 2048));

    let master = yarn.containers("job", "launched").into_iter().find(|record| record["master"] == true);
    let group = master.unwrap()["pid"].as_i64().unwrap().try_into().unwrap();
    kill_process_group(Pid::from_raw(group).unwrap(), Signal::KILL).unwrap();
    wait_until("the second attempt runs", || runs("2") || job.process.has_ended());
    assert_eq!((charged_mib(&yarn), yarn.reserved_mib("job")), (2048, 2048));

    job.tell("a line that it cannot read");
    assert!(!job.wait().success());
    wait_until("nothing is charged", || charged_mib(&yarn) == 0);
    assert_eq!(
        yarn.cluster.service.json("explain job")["ending"]["reason"],
        "it failed: its driver exited with an error"
    );
}

#[test]
fn a_driver_stops_waiting_for_a_coordinator_before_its_application_master_does() {
    let Some(yarn) = yarn(4, "2g") else { return };
    let settings = format!(
        "spark.submit.deployMode=cluster spark.yarn.maxAppAttempts=1 spark.yarn.am.waitTime=45s {} \
         spark.apportion.address=127.0.0.1:{}",
        yarn.cluster.plugin_settings(),
        free_port()
    );
    let mut job =
        yarn.cluster.spawn("job", yarn.command("job", &settings).arg(jobs()).args(["squares", "1"]));
    assert!(!job.wait().success());
    let master = &yarn.containers("job", "launched")[0];
    let (application, container) =
        (master["application"].as_str().unwrap(), master["container"].as_str().unwrap());
    let log = yarn.cluster.service.read(&format!("job-yarn/{application}/{container}/stdout"));
    assert_contains(&log, "no coordinator answers");
    assert_contains(&log, "spark.yarn.am.waitTime bounds the wait");
}
