//! Caps, and how capacity is shared when it is short.

use apportion_engine::Millis;
use apportion_engine::reasons::Wait;
use apportion_testkit::driver::{Work, tasks};

use crate::world::{World, application, tenant};

#[test]
fn a_backlog_ramps_up_by_doubling_and_is_given_back_when_idle() {
    let mut world = World::of(100);
    let app = world.run("executorIdleTimeout=5s", tasks(20, 60));
    let ramp: Vec<_> = (0..5).map(|_| (world.pass(1), world.holds(app)).1).collect();
    assert_eq!(ramp, [1, 3, 7, 15, 20]);

    world.pass_until_done(app);
    world.pass(6);
    assert_eq!(world.holds(app), 0);
    world.pass(62); // Its usage and its timeline are stored.
    assert_eq!(world.engine.poll_deadline(), None, "an idle application is never woken");
}

#[test]
fn an_application_stops_at_its_tenants_max_and_is_told_why() {
    let mut world = World::new([], vec![tenant("etl", [("executors", 30)])]);
    let app = world.run("", tasks(100, 600));
    world.pass(60);
    assert_eq!((world.holds(app), world.status(app).wanted), (30, 100));
    assert_eq!(
        world.driver(app).grant.wait.as_ref().unwrap().to_string(),
        "tenant etl's max of 30 executors is reached"
    );
}

#[test]
fn a_parents_max_covers_its_children_together() {
    let tenants = vec![tenant("lab", [("cores", 10)]), tenant("lab/a", []), tenant("lab/b", [("cores", 4)])];
    let mut world = World::new([], tenants);
    let apps = ["lab/a", "lab/b"].map(|name| world.start(application(name, "spark.executor.cores=2")));
    apps.iter().for_each(|&app| world.submit(app, tasks(100, 600)));
    world.pass(60);
    assert_eq!(apps.map(|app| world.holds(app)), [3, 2]);
    assert_eq!(world.waits_because(apps[0]), "tenant lab's max of 10 cores is reached");
}

#[test]
fn an_executor_is_charged_its_heap_overhead_and_python_memory_and_all_profiles_share_one_cap() {
    let mut world = World::new([("memory", 3 * 7296)], vec![tenant("etl", [])]);
    let settings =
        "spark.executor.memory=4g spark.executor.memoryOverhead=1200 spark.executor.pyspark.memory=2000m";
    let app = world.run(settings, tasks(2, 600));
    world.pass(10);
    assert_eq!(world.charged("etl", "memory"), 2 * 7296);

    let small = world.add_profile(app, 1, [("memory", 448)]);
    world.submit(app, Work { profile: small, ..tasks(50, 600) });
    world.pass(30);
    assert_eq!((world.holds(app), world.charged("etl", "memory")), (4, 2 * 7296 + 2 * 3648));
}

#[test]
fn a_leaving_executor_is_charged_until_it_is_gone() {
    let mut world = World::of(1);
    world.stop_latency = Millis::from_secs(20);
    let first = world.run("executorIdleTimeout=1s", tasks(1, 1));
    world.pass_until(|world| world.status(first).leaving == 1);

    let second = world.run("", tasks(1, 1));
    world.pass(19);
    assert_eq!((world.holds(second), world.status(second).wait), (0, Some(Wait::Pending(1))));
    world.pass(1);
    assert_eq!(world.holds(second), 1);
}

#[test]
fn freed_capacity_is_shared_evenly_among_those_that_wait() {
    let mut world = World::of(9);
    let first = world.start(application("etl", "minExecutors=9"));
    let waiting = [100, 100, 1].map(|count| world.run("", tasks(count, 600)));
    world.pass(20);

    world.finish(first);
    world.pass(5);
    assert_eq!(waiting.map(|app| world.holds(app)), [4, 4, 1]);
}

#[test]
fn a_tenant_at_its_max_holds_nobody_else_up() {
    let mut world =
        World::new([("executors", 10)], vec![tenant("etl", [("executors", 1)]), tenant("lab", [])]);
    world.run("", tasks(100, 600));
    let other = world.start(application("lab", ""));
    world.submit(other, tasks(100, 600));
    world.pass(20);
    assert_eq!(world.holds(other), 9);
}

#[test]
fn a_small_executor_takes_capacity_that_a_large_one_cannot_use() {
    let mut world = World::new([("cores", 7)], vec![tenant("etl", [])]);
    let large = world.run("spark.executor.cores=4", tasks(100, 600));
    world.pass(10);
    let small = world.run("", tasks(100, 600));
    world.pass(10);
    assert_eq!((world.holds(large), world.holds(small)), (1, 3));
}
