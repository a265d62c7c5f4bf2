//! Applications whose own cluster manager launches their executors.

use apportion_engine::{Millis, ProfileId};
use apportion_testkit::driver::tasks;

use crate::world::{World, attached};

#[test]
fn attached_and_managed_applications_draw_on_one_cap() {
    let mut world = World::of(6);
    let own = world.start(attached("etl", ""));
    world.submit(own, tasks(100, 600));
    let managed = world.run("", tasks(100, 600));
    world.pass(30);
    assert_eq!((world.holds(own), world.holds(managed)), (3, 3));
}

#[test]
fn capacity_is_freed_only_when_spark_reports_the_executor_gone() {
    let mut world = World::of(2);
    world.stop_latency = Millis::from_secs(20);
    let app = world.start(attached("etl", "executorIdleTimeout=5s"));
    world.submit(app, tasks(2, 10));
    world.pass_until(|world| world.status(app).leaving == 2);
    assert_eq!((world.driver(app).granted(ProfileId::DEFAULT), world.charged("etl", "executors")), (0, 2));

    world.pass(20);
    assert_eq!((world.holds(app), world.charged("etl", "executors")), (0, 0));
}

#[test]
fn a_lowered_grant_stays_charged_while_its_executors_may_still_arrive() {
    let mut world = World::of(4);
    world.start_latency = Millis::from_secs(15);
    let first = world.start(attached("etl", "executorIdleTimeout=5s"));
    world.submit(first, tasks(4, 10));
    world.pass(5);
    world.driver(first).cancel_jobs();

    let second = world.run("", tasks(4, 600));
    world.pass(5);
    assert_eq!((world.driver(first).granted(ProfileId::DEFAULT), world.holds(second)), (0, 0));
    world.pass(60);
    assert_eq!((world.holds(first), world.holds(second)), (0, 4));
}

#[test]
fn a_grant_that_was_never_filled_is_freed_in_the_end() {
    let mut world = World::of(4);
    world.start_latency = Millis::FOREVER;
    let app = world.start(attached("etl", ""));
    world.submit(app, tasks(4, 10));
    world.pass(5);
    world.driver(app).cancel_jobs();
    world.pass(31);
    assert_eq!(world.charged("etl", "executors"), 0);
}

#[test]
fn demand_that_returns_while_executors_leave_does_not_pass_the_cap() {
    let mut world = World::of(3);
    world.stop_latency = Millis::from_secs(20);
    let app = world.start(attached("etl", "executorIdleTimeout=5s"));
    world.submit(app, tasks(3, 10));
    world.pass_until(|world| world.status(app).leaving == 3);
    world.submit(app, tasks(3, 10));
    world.pass_until_done(app); // The world checks the cap at every step.
    assert_eq!(world.driver(app).killed_tasks, 0);
}
