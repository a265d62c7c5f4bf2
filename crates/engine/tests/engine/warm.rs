//! Pools of executors that are started before anyone asks.

use apportion_engine::*;
use apportion_testkit::driver::tasks;

use crate::world::{Launches, World, application, attached, tenant};

fn pool_of(count: u32) -> Options {
    let shape = Shape { cores: Cores::whole(1), memory_mib: 1408, ..Shape::default() };
    Options { warm: vec![WarmPool { count, shape, heap_mib: 1024 }], ..Options::default() }
}

fn warm_world(cap: u64, count: u32) -> World {
    let mut world = World::of(cap);
    world.start_latency = Millis::from_secs(30);
    world.set_options(pool_of(count));
    world.pass(1);
    world
}

fn matching(settings: &str) -> Registration {
    Registration { warm_pools: vec![0], ..application("etl", settings) }
}

#[test]
fn a_matching_application_gets_them_at_once_on_a_full_cluster_and_each_serves_it_alone() {
    let mut world = warm_world(3, 5);
    assert_eq!(
        (world.warm.len(), world.charged("", "executors"), world.charged("etl", "executors")),
        (3, 3, 0)
    );
    let first: Vec<_> = world.warm.keys().copied().collect();

    let app = world.start(matching("minExecutors=2"));
    assert_eq!(world.pass_until(|world| world.executors(app).len() == 2), Millis(300));
    assert_eq!((world.charged("", "executors"), world.charged("etl", "executors")), (3, 2));

    world.finish(app);
    world.pass(10);
    assert_eq!((world.holds(app), world.warm.len()), (0, 3));
    assert_eq!(world.warm.keys().filter(|name| first.contains(name)).count(), 1);
}

#[test]
fn another_jvm_or_another_size_starts_cold_and_leaves_the_pool_alone() {
    let mut world = warm_world(10, 2);
    let others = [application("etl", "minExecutors=1"), matching("minExecutors=1 spark.executor.memory=2g")];
    for app in others.map(|registration| world.start(registration)) {
        assert_eq!(world.launches_of(app).len(), 1);
    }
    assert_eq!((world.warm.len(), world.launches_of(AppId::WARM).len()), (2, 2));
}

#[test]
fn they_give_way_to_real_demand_at_once_and_come_back_only_when_nobody_waits() {
    let mut world = warm_world(4, 4);
    let app = world.start(attached("etl", "minExecutors=3"));
    assert_eq!(world.pass_until(|world| world.holds(app) == 3), world.stop_latency);
    assert_eq!(world.warm.len(), 1);

    // There is capacity for a warm one, but not for the executor that this one waits for.
    world.reload([("executors", 9), ("cores", 4)], vec![tenant("etl", [])]);
    let large = world.start(application("etl", "minExecutors=1 spark.executor.cores=4"));
    world.finish(app);
    world.pass(60);
    assert_eq!((world.holds(large), world.warm.len()), (1, 0));

    world.finish(large);
    world.pass(2);
    assert_eq!(world.warm.len(), 4);
}

#[test]
fn a_tenants_max_holds_and_a_lowered_cap_takes_the_warm_ones_first() {
    let mut world = World::new([("executors", 6)], vec![tenant("etl", [("executors", 2)])]);
    world.set_options(pool_of(4));
    world.pass(1);
    let app = world.start(matching(""));
    world.submit(app, tasks(10, 600));
    world.pass(30);
    assert_eq!((world.holds(app), world.warm.len()), (2, 4));

    assert_eq!(world.reload([("executors", 2)], vec![tenant("etl", [])]), []);
    world.pass(300);
    assert_eq!((world.holds(app), world.warm.len(), world.driver(app).killed_tasks), (2, 0, 0));
}

#[test]
fn a_restart_keeps_those_that_are_at_work_completes_a_warm_assignment_and_replaces_the_rest() {
    let mut world = warm_world(3, 3);
    let app = world.start(matching(""));
    world.submit(app, tasks(1, 600));
    world.pass(5);
    let working = world.executors(app);

    world.driver(app).submit(tasks(1, 600));
    world.settle();
    world.now = world.now + Millis::from_secs(1);
    world.crash_after_commit();
    world.reconnect(app).unwrap();
    world.pass(5);
    assert_eq!(world.executors(app), [working[0], ExecutorId(2)]);
    assert_eq!((world.launches_of(app).len(), world.driver(app).killed_tasks), (0, 0));
    assert_eq!(Vec::from_iter(world.warm.keys().map(|name| name.executor.0)), [4]);
}

fn fail_warm_assignment(world: &mut World) {
    world.engine.handle_failed_warm_assignment(
        world.now,
        ContainerId::warm(ExecutorId(1)),
        "no answer".to_owned(),
    );
    world.settle();
}

#[test]
fn an_executor_that_registered_stays_though_its_warm_assignment_seemed_to_fail() {
    let mut world = warm_world(5, 2);
    let app = world.start(matching("minExecutors=1"));
    world.pass(10);
    fail_warm_assignment(&mut world);
    world.pass(40);
    assert_eq!((world.executors(app), world.launches_of(app).len()), (vec![ExecutorId(1)], 0));
}

#[test]
fn after_a_failed_warm_assignment_the_application_starts_cold() {
    let mut world = warm_world(5, 2);
    let app = world.start(matching("minExecutors=1"));
    fail_warm_assignment(&mut world);
    world.pass(40);
    assert_eq!((world.executors(app), world.launches_of(app).len()), (vec![ExecutorId(2)], 1));
}

#[test]
fn a_pool_that_keeps_crashing_is_refilled_ever_more_slowly() {
    let mut world = World::of(10);
    world.launches = Launches::Crash;
    world.set_options(pool_of(2));
    world.pass(3600);
    assert!((20..80).contains(&world.launched.len()), "{}", world.launched.len());
}
