//! Limits change while applications run.

use std::assert_matches;

use apportion_engine::reasons::Refusal;
use apportion_engine::*;
use apportion_testkit::driver::tasks;

use crate::world::{World, application, attached, guaranteed, tenant};

#[test]
fn a_lowered_max_stops_growth_and_drains_the_excess_cheapest_first() {
    for registration in [application("etl", ""), attached("etl", "")] {
        let mut world = World::new([], vec![tenant("etl", [("executors", 50)])]);
        let app = world.start(registration);
        world.submit(app, tasks(20, 100));
        world.submit(app, tasks(30, 10));
        world.pass(30);

        assert_eq!(world.reload([], vec![tenant("etl", [("executors", 10)])]), [(app, 40)]);
        world.submit(app, tasks(1000, 10));
        world.pass(2);
        assert_eq!(world.holds(app), 20, "the idle ones go at once");
        world.pass(80);
        assert_eq!((world.holds(app), world.driver(app).lost_work), (10, false));
    }
}

#[test]
fn a_lowered_max_kills_after_the_grace_period_and_spares_no_minimum() {
    let firm = |max| TenantSpec {
        preemptible: Some(false),
        grace_period: Some(Millis::from_secs(30)),
        ..tenant("etl", [("executors", max)])
    };
    let mut world = World::new([], vec![firm(4)]);
    let app = world.run("minExecutors=4", tasks(4, 3600));
    world.pass(10);
    world.reload([], vec![firm(1)]);
    world.pass(29);
    assert_eq!(world.holds(app), 4);
    world.pass(3);
    assert_eq!((world.holds(app), world.driver(app).killed_tasks), (1, 3));
}

#[test]
fn a_raised_max_and_a_new_guarantee_take_effect_at_once() {
    let mut world = World::new([("executors", 4)], vec![tenant("a", []), tenant("b", [])]);
    let apps = ["a", "b"].map(|name| world.run_in(name, "", tasks(10_000, 5)));
    world.pass(30);
    assert_eq!(world.reload([("executors", 6)], vec![tenant("a", []), guaranteed("b", 5)]), [(apps[0], 1)]);
    world.pass(10);
    assert_eq!(apps.map(|app| world.holds(app)), [1, 5]);
}

#[test]
fn a_removed_tenants_applications_run_to_their_end_under_its_old_max() {
    let mut world = World::new([("executors", 10)], vec![tenant("old", [("executors", 2)])]);
    let app = world.run_in("old", "", tasks(100, 5));
    world.pass(10);
    assert_eq!(world.reload([("executors", 10)], vec![tenant("new", [])]), []);
    assert_matches!(world.try_start(application("old", "")), Err(Refusal::UnknownTenant { .. }));
    world.pass_until_done(app);
    assert_eq!(world.launches_of(app).len(), 2);

    world.restart();
    world.reconnect(app).unwrap();
    assert_eq!(world.status(app).running, 2);
}

#[test]
fn an_executor_that_arrives_after_its_grant_has_been_given_to_another_is_released() {
    let mut world = World::of(1);
    let late = world.start(attached("etl", ""));
    let owner = world.run("minExecutors=1", tasks(1, 1000));
    world.pass(5);
    world.driver(late).register(ExecutorId(7), ProfileId::DEFAULT);
    world.pass(1);
    assert_eq!((world.driver(late).releases, world.status(owner).running), (1, 1));
}
