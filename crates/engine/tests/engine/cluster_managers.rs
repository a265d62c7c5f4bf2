//! What is charged is what YARN, Kubernetes and a standalone Master really reserve.

use apportion_engine::model::Snapshot;
use apportion_engine::reasons::{EndReason, Refusal, Wait};
use apportion_engine::*;
use apportion_testkit::driver::tasks;

use crate::world::{World, application, attached, tenant};

fn world(memory_step_mib: u64) -> World {
    let mut world = World::new([("memory", 100_000), ("cores", 100)], vec![tenant("etl", [])]);
    world.set_options(Options { memory_step_mib, ..Options::default() });
    world
}

#[test]
fn an_executor_and_its_master_are_charged_what_is_reserved_for_them() {
    let (yarn, kubernetes) = ("spark.master=yarn", "spark.master=k8s://host");
    for (step, master, settings, memory) in [
        (0, yarn, "spark.executor.memory=512m", 896 + 896),
        (1024, yarn, "spark.executor.memory=512m", 1024 + 1024),
        (1024, yarn, "spark.executor.memory=700m", 2048 + 1024),
        (1024, yarn, "spark.yarn.am.memory=2g spark.executor.memory=512m", 1024 + 3072),
        (1024, yarn, "spark.yarn.unmanagedAM.enabled=true", 2048),
        (1024, yarn, "spark.submit.deployMode=cluster spark.driver.memory=512m", 2048 + 1024),
        (0, yarn, "spark.executor.memory=8g spark.yarn.executor.memoryOverhead=3072", 11_264 + 896),
        (0, kubernetes, "spark.yarn.executor.memoryOverhead=1g spark.executor.memoryOverhead=2g", 3072),
        (0, kubernetes, "spark.submit.deployMode=cluster spark.yarn.driver.memoryOverhead=1g", 1408 + 2048),
    ] {
        let mut world = world(step);
        world.start(attached("etl", &format!("{master} minExecutors=1 {settings}")));
        world.pass(5);
        assert_eq!(world.charged("etl", "memory"), memory, "{settings}");
        world.restart();
        assert_eq!(world.charged("etl", "memory"), memory, "{settings}");
    }
}

#[test]
fn a_pods_request_replaces_its_cores_on_kubernetes_alone() {
    for (master, cores) in [("k8s://host", 2), ("spark://host", 16)] {
        let mut world = world(0);
        let request = "spark.executor.cores=4 spark.kubernetes.executor.request.cores=500m";
        world.start(attached("etl", &format!("spark.master={master} minExecutors=4 {request}")));
        assert_eq!(world.charged("etl", "cores"), cores);
    }
}

#[test]
fn a_managed_executor_is_charged_whole_cores_whatever_master_its_driver_claims() {
    let mut world = world(0);
    let settings = "spark.master=k8s://host minExecutors=4 spark.kubernetes.executor.request.cores=1m";
    world.start(application("etl", settings));
    assert_eq!(world.charged("etl", "cores"), 4);
}

#[test]
fn a_cap_with_no_room_for_the_application_master_refuses_by_name() {
    let mut world = World::new([("memory", 2000)], vec![tenant("etl", [])]);
    let refusal = world.try_start(attached("etl", "spark.master=yarn")).unwrap_err();
    assert!(matches!(refusal, Refusal::ApplicationMasterTooLarge { .. }), "{refusal}");
}

#[test]
fn cores_max_bounds_dynamic_allocation_where_spark_reads_it() {
    for (master, executors) in [("spark://host", 1), ("spark+apportion://host", 1), ("k8s://host", 3)] {
        let mut world = World::of(3);
        let app = world.start(attached(
            "etl",
            &format!("spark.master={master} spark.cores.max=1 spark.executor.cores=1"),
        ));
        world.submit(app, tasks(24, 100));
        world.pass(20);
        assert_eq!(world.charged("etl", "executors"), executors, "{master}");
    }
}

fn attempt(number: &str, token: &str) -> Registration {
    let settings = "spark.master=yarn spark.submit.deployMode=cluster minExecutors=2";
    Registration {
        spark_id: "application_1_0001".to_owned(),
        attempt: number.to_owned(),
        token: token.to_owned(),
        ..attached("etl", settings)
    }
}

#[test]
fn a_later_attempt_ends_the_earlier_one_and_has_its_capacity() {
    for restarts in [false, true] {
        let mut world = World::of(2);
        let first = world.start(attempt("9", "own"));
        world.pass(10);
        world.disconnect(first);
        world.containers.clear();
        world.driver(first).ended = Some(EndReason::Finished);
        if restarts {
            world.restart();
        }

        let second = world.start(attempt("10", "own"));
        assert_eq!((world.holds(second), world.charged("etl", "executors")), (2, 2));
    }
}

#[test]
fn an_attempt_ends_no_later_one_and_none_that_came_with_another_token() {
    for other in [attempt("1", "own"), attempt("2", "own"), attempt("3", "strangers")] {
        let mut world = World::of(4);
        let running = world.start(attempt("2", "own"));
        world.start(other);
        world.pass(10);
        assert_eq!((world.driver(running).ended.clone(), world.holds(running)), (None, 2));
    }
}

#[test]
fn a_grant_that_stays_unfilled_is_given_as_the_reason() {
    let mut world = World::of(4);
    world.start_latency = Millis::from_secs(50);
    let app = world.start(attached("etl", "minExecutors=2"));
    world.pass(29);
    assert_eq!(world.status(app).wait, None);
    world.pass(2);
    assert_eq!(world.status(app).wait, Some(Wait::Unfilled(2)));
    assert_eq!(world.driver(app).grant.wait, Some(Wait::Unfilled(2)));
    world.pass(20);
    assert_eq!(world.status(app).wait, None);
}

#[test]
fn an_unwanted_pod_stays_charged_until_spark_deletes_it() {
    for (master, seconds) in [("k8s://host", 60), ("spark://host", 30)] {
        let mut world = World::of(1);
        world.start_latency = Millis::FOREVER;
        let app = world.start(attached("etl", &format!("spark.master={master}")));
        world.submit(app, tasks(1, 10));
        world.pass(5);
        world.driver(app).cancel_jobs();
        world.settle();
        world.containers.clear();
        let took = world.pass_until(|world| world.charged("etl", "executors") == 0);
        assert_eq!(took, Millis::from_secs(seconds), "{master}");
    }
}

#[test]
fn executors_in_recovery_mode_count_as_one_slot_each() {
    for (one_task_each, executors) in [(false, 2), (true, 8)] {
        let mut world = World::of(20);
        world.start_latency = Millis::FOREVER;
        let app = world.start(attached("etl", "spark.master=k8s://host spark.executor.cores=4"));
        let snapshot = Snapshot { one_task_each, ..world.driver(app).snapshot() };
        world.engine.handle_snapshot(world.now, app, snapshot);
        world.submit(app, tasks(8, 1000));
        world.pass(20);
        assert_eq!(world.driver(app).granted(ProfileId::DEFAULT), executors);
    }
}

#[test]
fn settings_that_the_policy_overrules_are_named_once() {
    let mut world = World::of(4);
    let app = world.start(application("etl", "spark.apportion.policy=adaptive schedulerBacklogTimeout=5s"));
    let warnings: Vec<_> = world.driver(app).warnings.iter().map(ToString::to_string).collect();
    let named =
        warnings.iter().filter(|text| text.ends_with("spark.dynamicAllocation.schedulerBacklogTimeout"));
    assert_eq!(named.count(), 1, "{warnings:?}");
}
