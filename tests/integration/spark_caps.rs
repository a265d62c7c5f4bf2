//! Real Spark jobs get their executors, keep to their caps, and leave nothing behind.

use rustix::process::Signal;

use crate::support::spark::{Mode, Spark, jobs};
use crate::support::{assert_contains, processes_in, signal, wait_for, wait_until};

#[test]
fn a_managed_job_keeps_to_its_tenants_max() {
    [3, 4]
        .into_iter()
        .filter_map(|version| Spark::find(version, Mode::Managed))
        .for_each(ramp_up_and_give_back);
}

#[test]
fn an_attached_job_keeps_to_its_tenants_max() {
    [3, 4]
        .into_iter()
        .filter_map(|version| Spark::find(version, Mode::Attached))
        .for_each(ramp_up_and_give_back);
}

fn ramp_up_and_give_back(spark: Spark) {
    let cluster = spark.cluster("[[tenants]]\nname = \"etl\"\nmax = { executors = 3 }");
    let mut submit = cluster.service.command(["submit", "--tenant", "etl", "--"]);
    spark.environment(&mut submit).args(cluster.options("job", "executorIdleTimeout=2s")).arg(jobs());
    let mut job = cluster.spawn("job", submit.args(["squares_then_idle", "45"]));

    wait_until("explain names an executor's host", || {
        let explained = cluster.service.command(["explain", "job"]).output().unwrap();
        String::from_utf8_lossy(&explained.stdout).contains("on 127.0.0.1")
    });
    assert_eq!(job.reported("sum"), (0..45).map(|n| n * n).sum::<u64>());
    assert_eq!(job.reported("executors_left"), 0);
    wait_until("no executor is left, while the driver still runs", || {
        cluster.service.executor_processes().is_empty() && cluster.service.charged_executors() == 0
    });
    job.tell("go on");
    let log = job.succeed();
    assert_eq!((log.peak_executors(), log.events("ExecutorAdded").count()), (3, 3));
    log.assert_no_failed_task();
    assert_contains(&job.log(), "tenant etl's max of 3 executors is reached");
    if spark.mode == Mode::Managed {
        assert_eq!(job.reported("default_parallelism"), 3);
    }
    wait_until("the application is gone", || {
        cluster.service.status()["applications"] == serde_json::json!([])
    });

    let usage = &cluster.service.json("usage")["rows"][0]["executor_seconds"];
    let registered: f64 = ["busy", "idle", "shuffle_pinned", "cache_pinned"]
        .map(|part| usage[part].as_f64().unwrap())
        .iter()
        .sum();
    println!(
        "registered executor-seconds: {registered} in usage, {:.3} in Spark's event log",
        log.executor_seconds()
    );
    assert!((registered / log.executor_seconds() - 1.0).abs() < 0.02, "{usage}");
}

#[test]
fn two_applications_together_never_pass_the_cluster_cap() {
    let Some(spark) = Spark::find(4, Mode::Managed) else { return };
    let cluster = spark.cluster("[cluster]\nmax = { executors = 3 }");
    let mut jobs = ["one", "two"].map(|name| cluster.submit(name, "executorIdleTimeout=1s", "squares 16"));
    let mut peak = 0;
    wait_until("both have ended", || {
        peak = peak.max(cluster.service.executor_processes().len());
        jobs.iter_mut().all(|job| job.process.has_ended())
    });
    assert_eq!(peak, 3);
    for job in &mut jobs {
        job.succeed().assert_no_failed_task();
        assert_eq!(job.reported("sum"), 1240);
    }
    wait_until("no executor is left", || cluster.service.executor_processes().is_empty());
}

#[test]
fn no_executor_remains_after_its_driver_is_killed() {
    let Some(spark) = Spark::find(4, Mode::Managed) else { return };
    let cluster = spark.cluster("[cluster]\nmax = { executors = 2 }");
    for kill_agent_too in [false, true] {
        let mut job = cluster.submit("job", "", "busy");
        job.reported("busy");
        assert!(!cluster.service.executor_processes().is_empty());
        let agents = processes_in(cluster.service.home(), "apportion-agent");
        agents.iter().filter(|_| kill_agent_too).for_each(|&agent| signal(agent, Signal::KILL));
        job.process.signal(Signal::KILL);
        wait_until("its executors are gone and their capacity is free", || {
            cluster.service.executor_processes().is_empty() && cluster.service.charged_executors() == 0
        });
    }
}

#[test]
fn a_job_outlives_its_coordinator_its_agent_and_an_evicted_executor() {
    let Some(spark) = Spark::find(4, Mode::Managed) else { return };
    let mut cluster = spark.cluster("[cluster]\nmax = { executors = 2 }");
    let mut job =
        cluster.submit("job", "enabled=false spark.executor.instances=2 spark.task.maxFailures=1", "busy");
    let is_busy = |service: &crate::support::service::Service| {
        let application = &service.status()["applications"][0];
        application["state"] == "running"
            && application["tasks"]["running"] == 2
            && application["executors"]["running"] == 2
    };
    wait_until("both executors work", || is_busy(&cluster.service));

    let evicted = cluster.service.executor_processes()[0];
    signal(evicted, Signal::TERM);
    wait_until("it is replaced", || {
        !cluster.service.executor_processes().contains(&evicted)
            && job.log().contains("with ID 3")
            && is_busy(&cluster.service)
    });
    let executors = cluster.service.executor_processes();

    cluster.service.stop(Signal::KILL);
    cluster.service.start_again();
    wait_until("the driver is back", || is_busy(&cluster.service));
    signal(processes_in(cluster.service.home(), "apportion-agent")[0], Signal::KILL);
    wait_until("another agent has connected", || {
        job.log().matches("Connected to Apportion").count() == 3 && is_busy(&cluster.service)
    });
    assert_eq!(cluster.service.executor_processes(), executors);

    job.tell("go on");
    let log = job.succeed();
    assert_eq!(job.reported("tasks_finished"), 2);
    assert_eq!(log.events("ExecutorAdded").count(), 3);
}

#[test]
fn a_snapshot_knows_of_a_stage_whose_tasks_have_all_started() {
    for (version, scheduler) in [(3, "FIFO"), (4, "FAIR")] {
        let Some(spark) = Spark::find(version, Mode::Managed) else { return };
        let mut cluster = spark.cluster("");
        let settings = format!("spark.executor.cores=2 spark.scheduler.mode={scheduler}");
        let mut job = cluster.submit("job", &settings, "busy");
        job.reported("busy");
        // A new coordinator has nothing but the snapshot to go by.
        cluster.service.stop(Signal::KILL);
        cluster.service.start_again();
        let tasks = wait_for("it hears of tasks", || {
            let tasks = &cluster.service.status()["applications"][0]["tasks"];
            Some(["running", "pending"].map(|state| tasks[state].as_u64().unwrap()))
                .filter(|tasks| *tasks != [0, 0])
        });
        assert_eq!(tasks, [2, 0]);
    }
}
