//! What an application hears when it starts.

use std::assert_matches;

use apportion_engine::reasons::{EndReason, Warning};
use apportion_engine::{Arrival, Engine, Options, Time};
use apportion_testkit::driver::tasks;

use crate::world::{World, application, attached, tenant};

#[test]
fn every_refusal_names_the_setting_to_change() {
    let cases = [
        ("minExecutors=many", "spark.dynamicAllocation.minExecutors is \"many\""),
        ("minExecutors=-1", "spark.dynamicAllocation.minExecutors is \"-1\": it must be at least 0"),
        ("maxExecutors=0", "spark.dynamicAllocation.maxExecutors is \"0\": it must be at least 1"),
        (
            "minExecutors=3 maxExecutors=2",
            "minExecutors (3) must not be above spark.dynamicAllocation.maxExecutors (2)",
        ),
        ("initialExecutors=3 maxExecutors=2", "initialExecutors (3) must not be above"),
        ("spark.executor.instances=3 maxExecutors=2", "spark.executor.instances (3) must not be above"),
        ("executorAllocationRatio=1.5", "executorAllocationRatio is \"1.5\""),
        ("executorAllocationRatio=NaN", "executorAllocationRatio is \"NaN\""),
        ("schedulerBacklogTimeout=999ms", "schedulerBacklogTimeout is \"999ms\": it must be at least 1s"),
        ("sustainedSchedulerBacklogTimeout=0", "sustainedSchedulerBacklogTimeout is \"0\""),
        ("executorIdleTimeout=1.5s", "executorIdleTimeout is \"1.5s\""),
        ("cachedExecutorIdleTimeout=-1s", "cachedExecutorIdleTimeout is \"-1s\""),
        ("shuffleTracking.timeout=-1", "shuffleTracking.timeout is \"-1\""),
        ("spark.task.cpus=2", "spark.task.cpus is 2, but spark.executor.cores is 1"),
        ("spark.task.resource.gpu.amount=1", "but spark.executor.resource.gpu.amount is 0"),
        (
            "shuffleTracking.enabled=false",
            "(1) set spark.dynamicAllocation.shuffleTracking.enabled=true; (2)",
        ),
        (
            "spark.executor.cores=9",
            "an executor of 9 cores can never fit tenant etl's max of 8 cores: lower spark.executor.cores",
        ),
        (
            "spark.executor.memory=16g",
            "can never fit the cluster's max of 16g memory: lower spark.executor.memory",
        ),
    ];
    let mut world = World::new([("memory", 16 * 1024)], vec![tenant("etl", [("cores", 8)])]);
    for (settings, expected) in cases {
        let refusal = world.try_start(application("etl", settings)).unwrap_err().to_string();
        assert!(refusal.contains(expected), "{settings}: {refusal}");
    }
    let refusal = world.try_start(application("elt", "")).unwrap_err().to_string();
    assert!(refusal.contains("spark.apportion.tenant") && refusal.contains("\"elt\""), "{refusal}");
    assert_eq!(world.engine.find(|_, _| true), []);
}

#[test]
fn the_shuffle_service_is_refused_where_the_adapters_hosts_have_none() {
    let mut engine = Engine::new(World::of(1).tenants, Options::default());
    let settings = "spark.shuffle.service.enabled=true";
    let refusal =
        engine.handle_hello(Time(0), application("etl", settings), Arrival::NEW).unwrap_err().to_string();
    assert!(
        refusal.contains("shuffleTracking.enabled") && refusal.contains("spark.decommission.enabled"),
        "{refusal}"
    );
    assert!(
        engine.handle_hello(Time(0), attached("etl", settings), Arrival::NEW).is_ok(),
        "its own cluster may have one"
    );
}

#[test]
fn a_profile_that_can_never_fit_ends_its_application_instead_of_hanging_it() {
    let mut world = World::new([("cores", 8)], vec![tenant("etl", [])]);
    let app = world.start(application("etl", ""));
    world.add_profile(app, 1, [("cores", 16)]);
    assert_matches!(world.driver(app).ended, Some(EndReason::BadProfile(..)));
}

#[test]
fn default_parallelism_is_the_cores_that_the_application_could_come_to_have() {
    let mut world = World::new([], vec![tenant("small", [("executors", 3)]), tenant("open", [])]);
    let cases = [
        ("small", "spark.executor.cores=4", 12),
        ("open", "maxExecutors=5", 5),
        ("open", "", 200),
        ("open", "enabled=false spark.executor.instances=100 spark.executor.cores=4", 400),
    ];
    for (tenant, settings, expected) in cases {
        let app = world.start(application(tenant, settings));
        assert_eq!(world.driver(app).default_parallelism, expected, "{settings}");
    }
}

#[test]
fn the_usual_mistakes_are_pointed_out_once() {
    let mut world = World::of(10);
    let careful = world.run("maxExecutors=4", tasks(2, 1));
    let careless = world.run("spark.executor.instances=2 executorIdleTimeout=5s", tasks(2, 1));
    world.pass_until_done(careless);
    let holder = world.executors(careless)[0];
    world.driver(careless).cache(holder, 7);
    world.pass(60);
    world.disconnect(careless);
    world.reconnect(careless).unwrap();
    world.pass(60);

    assert_eq!(world.driver(careful).warnings, []);
    let expected = [Warning::NoMaximum, Warning::InstancesRaiseStart(2), Warning::CacheKeepsExecutors(1)];
    assert_eq!(world.driver(careless).warnings, expected);
}
