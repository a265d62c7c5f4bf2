//! What a tenant's settings do.

use std::assert_matches;

use apportion_engine::conf::Ceilings;
use apportion_engine::reasons::Wait;
use apportion_engine::*;
use apportion_testkit::driver::tasks;

use crate::world::{World, application, guaranteed, tenant};

fn hungry(world: &mut World, tenant: &str, settings: &str) -> AppId {
    let app = world.run_in(tenant, settings, tasks(100_000, 5));
    world.pass(40);
    app
}

fn of_user(world: &mut World, user: &str) -> AppId {
    let app = world.start(Registration { user: user.to_owned(), ..application("etl", "") });
    world.submit(app, tasks(100_000, 5));
    world.pass(40);
    app
}

#[test]
fn weights_hold_at_every_depth() {
    let weighted = |name, weight| TenantSpec { weight: Some(weight), ..tenant(name, []) };
    let mut world = World::new(
        [("executors", 24)],
        vec![weighted("a", 2.0), weighted("a/x", 3.0), tenant("a/y", []), tenant("b", [])],
    );
    let apps = ["b", "a/y", "a/x"].map(|name| hungry(&mut world, name, ""));
    assert_eq!(apps.map(|app| world.holds(app)), [8, 4, 12]);
}

#[test]
fn shares_are_of_each_tenants_dominant_resource() {
    let mut world =
        World::new([("cores", 18), ("memory", 36 * 1024)], vec![tenant("a", []), tenant("b", [])]);
    let shape = |cores, gib: u32| {
        format!(
            "spark.executor.cores={cores} spark.executor.memory={}m spark.executor.memoryOverhead=1",
            gib * 1024 - 1
        )
    };
    let apps = [hungry(&mut world, "a", &shape(1, 4)), hungry(&mut world, "b", &shape(3, 1))];
    assert_eq!(
        apps.map(|app| world.holds(app)),
        [6, 4],
        "two thirds of the memory, and two thirds of the cores"
    );
}

#[test]
fn a_guarantee_of_gpus_takes_only_executors_that_have_them() {
    let ml = TenantSpec { guaranteed: [("gpu", 2)].into(), ..tenant("ml", []) };
    let mut world = World::new([("executors", 20), ("gpu", 2)], vec![tenant("etl", []), ml]);
    let gpu = "spark.executor.resource.gpu.amount=1 spark.task.resource.gpu.amount=1";
    let apps = [
        hungry(&mut world, "etl", gpu),
        hungry(&mut world, "etl", "maxExecutors=10"),
        hungry(&mut world, "ml", gpu),
    ];
    assert_eq!(apps.map(|app| world.holds(app)), [0, 10, 2]);
}

#[test]
fn a_lending_limit_keeps_the_rest_of_a_guarantee_free() {
    let notebooks = TenantSpec { lending_limit: [("executors", 1)].into(), ..guaranteed("notebooks", 4) };
    let mut world = World::new([("executors", 10)], vec![tenant("batch", []), notebooks]);
    let batch = hungry(&mut world, "batch", "");
    let notebook = world.start(application("notebooks", "minExecutors=3"));
    assert_eq!((world.holds(batch), world.holds(notebook), world.driver(batch).releases), (7, 3, 0));
}

#[test]
fn a_tenant_that_is_not_preemptible_borrows_no_guarantee_and_loses_nothing() {
    let streams = TenantSpec { preemptible: Some(false), ..guaranteed("streams", 2) };
    let mut world = World::new([("executors", 10)], vec![streams, guaranteed("notebooks", 3)]);
    let stream = hungry(&mut world, "streams", "");
    assert_eq!(world.holds(stream), 7);
    assert_matches!(world.status(stream).wait, Some(Wait::MayNotBorrow(_)));

    let notebook = hungry(&mut world, "notebooks", "");
    assert_eq!((world.holds(stream), world.holds(notebook)), (7, 3));
}

#[test]
fn a_users_applications_share_that_users_max() {
    let mut world = World::new(
        [("executors", 20)],
        vec![TenantSpec { user_max: Some([("executors", 6)].into()), ..tenant("etl", []) }],
    );
    let apps = ["u1", "u1", "u2"].map(|user| of_user(&mut world, user));
    assert_eq!(apps.map(|app| world.holds(app)), [3, 3, 6]);
    assert_eq!(world.waits_because(apps[2]), "tenant etl's max for user \"u2\" of 6 executors is reached");
}

#[test]
fn applications_beyond_the_limit_start_with_nothing_and_a_reason() {
    let etl = TenantSpec { max_applications: Some(2), user_max_applications: Some(1), ..tenant("etl", []) };
    let mut world = World::new([("executors", 8)], vec![etl]);
    let apps = ["u1", "u1", "u2", "u3"].map(|user| of_user(&mut world, user));
    assert_eq!(apps.map(|app| world.holds(app)), [4, 0, 4, 0]);
    assert_eq!(world.waits_because(apps[3]), "tenant etl's limit of 2 running application(s) is reached");

    world.finish(apps[2]);
    world.pass(40);
    assert_eq!(apps.map(|app| world.holds(app)), [4, 0, 0, 4], "the second still waits for its user's first");
}

#[test]
fn a_higher_priority_takes_all_but_the_minimum_within_its_tenant_only() {
    let mut world = World::new([("executors", 12)], vec![tenant("etl", []), tenant("other", [])]);
    let settings = [("other", ""), ("etl", "minExecutors=1"), ("etl", "spark.apportion.priority=5")];
    let apps = settings.map(|(tenant, settings)| hungry(&mut world, tenant, settings));
    assert_eq!(apps.map(|app| world.holds(app)), [6, 1, 5]);
}

#[test]
fn first_come_order_gives_freed_capacity_to_the_oldest() {
    let mut world =
        World::new([("executors", 6)], vec![TenantSpec { order: Some(Order::Fifo), ..tenant("etl", []) }]);
    let apps = ["", "maxExecutors=4", ""].map(|settings| hungry(&mut world, "etl", settings));
    assert_eq!(apps.map(|app| world.holds(app)), [6, 0, 0]);
    world.finish(apps[0]);
    world.pass(5);
    assert_eq!(apps.map(|app| world.holds(app)), [0, 4, 2]);
}

#[test]
fn a_tenants_ceilings_bound_its_applications_settings() {
    let ceilings = Ceilings {
        max_executors: Some(5),
        cached_timeout: Some(Millis::from_secs(300)),
        ..Ceilings::default()
    };
    let mut world = World::new([], vec![TenantSpec { ceilings, ..tenant("lab", []) }, tenant("lab/a", [])]);
    let app = world.run_in("lab/a", "maxExecutors=100", tasks(20, 10));
    world.pass(10);
    world.executors(app).into_iter().for_each(|executor| world.driver(app).cache(executor, 5));
    world.pass(300);
    assert_eq!(world.holds(app), 5);
    world.pass(60);
    assert_eq!(world.holds(app), 0);
}

#[test]
fn guarantees_that_cannot_all_be_met_are_refused_with_their_numbers() {
    let error =
        |max, tenants| Tenants::new(tenant("", [("executors", max)]), tenants).unwrap_err().to_string();
    assert_eq!(
        error(10, vec![guaranteed("a/x", 6), guaranteed("b", 5)]),
        "the tenants in the cluster are guaranteed 11 executors together (a/x: 6 executors, b: 5 executors), but its max is 10 executors"
    );
    assert!(
        error(10, vec![guaranteed("a", 2), guaranteed("a/x", 3)])
            .ends_with("but its guarantee is 2 executors")
    );
    let above_max = TenantSpec { max: [("executors", 1)].into(), ..guaranteed("a", 2) };
    assert_eq!(error(10, vec![above_max]), "tenant a is guaranteed 2 executors, but its max is 1 executor");
    let lends_too_much = TenantSpec { lending_limit: [("executors", 3)].into(), ..guaranteed("a", 2) };
    assert!(error(10, vec![lends_too_much]).contains("lending_limit of 3 executors"));
}
