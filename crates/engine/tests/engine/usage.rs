//! Where executors' time goes.

use apportion_engine::model::Event;
use apportion_engine::*;
use apportion_testkit::driver::tasks;

use crate::world::{World, application, guaranteed, tenant};

/// Starting, busy, idle, holding shuffle files, holding cache and leaving; and borrowed.
fn seconds(world: &World, app: AppId) -> ([u64; 6], u64) {
    let its = || world.stored.usage.iter().filter(|usage| usage.app == app);
    let round = |millis: u64| (millis + 500) / 1000;
    let each = std::array::from_fn(|activity| round(its().map(|usage| usage.millis.0[activity]).sum()));
    (each, round(its().map(|usage| usage.borrowed_millis).sum()))
}

#[test]
fn an_executors_life_is_split_by_what_it_did() {
    let mut world = World::of(1);
    let app = world.run("minExecutors=1", tasks(1, 30).writing(1));
    world.pass(2 + 30 + 40);
    world.driver(app).cache(ExecutorId(1), 7);
    world.pass(50);
    world.send(app, [Event::RddUnpersisted(RddId(7)), Event::ShuffleCleaned(ShuffleId(1))]);
    world.pass(60);
    world.finish(app);
    world.pass(5);
    assert_eq!(seconds(&world, app), ([2, 30, 60, 40, 50, 1], 183));
}

#[test]
fn what_a_tenant_holds_beyond_its_guarantee_is_borrowed_by_its_applications_alike() {
    let mut world = World::new([("executors", 10)], vec![guaranteed("etl", 2), tenant("other", [])]);
    let first = world.start(application("etl", "minExecutors=2"));
    world.pass(100);
    let second = world.start(application("etl", "minExecutors=2"));
    world.pass(99);
    [first, second].into_iter().for_each(|app| world.finish(app));
    world.pass(5);
    assert_eq!((seconds(&world, first).1, seconds(&world, second).1), (100, 100));
}

#[test]
fn usage_is_kept_by_the_hour_and_a_crash_loses_none() {
    let mut world = World::of(3);
    let app = world.start(application("etl", "minExecutors=3"));
    world.pass(9000);
    world.restart();
    world.pass(102);
    world.reconnect(app).unwrap();
    world.finish(app);
    world.pass(5);
    assert_eq!(seconds(&world, app).0, [6, 0, 3 * 9100, 0, 0, 3]);

    let second_hour = world.stored.usage.iter().filter(|usage| usage.period == Time(3_600_000));
    assert_eq!(second_hour.map(|usage| usage.millis.0.iter().sum::<u64>()).sum::<u64>(), 3 * 3_600_000);
}
