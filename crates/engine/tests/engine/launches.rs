//! Launches that fail, hang or are no longer wanted.

use apportion_engine::reasons::{ContainerEvent, EndReason, ExitCause, LaunchError};
use apportion_engine::{ExecutorId, Millis, Options};
use apportion_testkit::driver::tasks;

use crate::world::{Launches, World, application};

#[test]
fn a_crash_loop_stops_at_a_budget_and_fails_the_application_with_the_exit_reason() {
    let mut world = World::of(100);
    world.launches = Launches::Crash;
    let app = world.run("initialExecutors=20", tasks(1000, 1));
    world.pass(600);

    let reason = world.driver(app).ended.clone().unwrap();
    assert_eq!(reason.to_string(), "executors failed to start 4 times in a row. The last one: Failed");
    assert!(world.launches_of(app).len() < 30, "after the first round, one is tried at a time");
    assert_eq!(world.charged("", "executors"), 0);
}

#[test]
fn an_application_that_still_has_executors_is_not_failed_by_new_ones_crashing() {
    let mut world = World::of(100);
    let app = world.start(application("etl", "minExecutors=1"));
    world.pass(5);
    world.launches = Launches::Crash;
    world.submit(app, tasks(3, 1000));
    world.pass_until_done(app);
    assert_eq!(world.driver(app).ended, None);
}

#[test]
fn refusals_back_off_with_a_visible_reason_and_one_success_restores_speed() {
    let mut world = World::of(100);
    world.launches = Launches::Fail(LaunchError::Refused("quota exceeded".to_owned()));
    let app = world.run("", tasks(50, 600));
    world.pass(600);
    assert!((10..30).contains(&world.launches_of(app).len()), "{}", world.launches_of(app).len());
    assert_eq!(world.waits_because(app), "launches are backing off after a failure: quota exceeded");

    world.launches = Launches::Work;
    world.pass_until(|world| world.holds(app) > 0);
    assert_eq!(world.holds(app), 50);
}

#[test]
fn a_launch_that_can_never_work_fails_the_application_at_once() {
    let mut world = World::of(100);
    world.launches = Launches::Fail(LaunchError::Invalid("no such image".to_owned()));
    let app = world.start(application("etl", "minExecutors=1"));
    assert_eq!(world.driver(app).ended, Some(EndReason::LaunchInvalid("no such image".to_owned())));
}

#[test]
fn evictions_spend_no_budget() {
    let mut world = World::of(100);
    let app = world.start(application("etl", "minExecutors=1"));
    for executor in 1..20 {
        world.kill(app, ExecutorId(executor), ExitCause::Evicted);
        let replaced_after = world.pass_until(|world| world.holds(app) == 1);
        assert!(
            replaced_after >= Millis::from_secs(1),
            "a node that rejects every container is not hammered"
        );
    }
    assert_eq!((world.holds(app), world.driver(app).ended.clone()), (1, None));
}

#[test]
fn a_container_that_never_registers_is_replaced() {
    let mut world = World::of(1);
    world.launches = Launches::Hang;
    let app = world.run("", tasks(1, 1));
    world.pass(500);
    world.launches = Launches::Work;
    world.pass_until_done(app);
    assert_eq!(world.executors(app), [ExecutorId(2)]);
}

#[test]
fn requests_stay_within_the_capacity_and_are_cancelled_when_demand_ends() {
    let mut world = World::of(30);
    world.start_latency = Millis::from_secs(300);
    let app = world.run("", tasks(5000, 1));
    world.pass(60);
    assert_eq!(world.launches_of(app).len(), 30);

    world.driver(app).cancel_jobs();
    world.pass(15);
    assert_eq!(world.holds(app), 0);
}

#[test]
fn a_permanent_error_does_not_end_an_application_that_has_executors() {
    let mut world = World::of(100);
    let app = world.start(application("etl", "minExecutors=1"));
    world.pass(5);
    world.launches = Launches::Fail(LaunchError::Invalid("forbidden".to_owned()));
    world.submit(app, tasks(3, 100));
    world.pass(50);
    assert_eq!(world.waits_because(app), "launches are backing off after a failure: forbidden");
    world.pass_until_done(app);
    assert_eq!(world.driver(app).ended, None);
}

#[test]
fn no_more_than_max_pending_start_at_once() {
    let mut world = World::of(100);
    world.set_options(Options { max_pending: 10, ..Options::default() });
    let app = world.start(application("etl", "minExecutors=25"));
    assert_eq!(world.holds(app), 10);
    assert_eq!(world.waits_because(app), "10 executors are already starting, which is cluster.max_pending");
    assert_eq!(world.pass_until(|world| world.executors(app).len() == 25), Millis::from_secs(6));
}

#[test]
fn unschedulable_containers_are_the_reason_then_are_deleted_and_then_are_tried_one_at_a_time() {
    let mut world = World::of(100);
    world.launches = Launches::Unschedulable;
    let app = world.start(application("etl", "minExecutors=20"));
    world.pass(299);
    assert_eq!(
        (world.holds(app), world.waits_because(app).as_str()),
        (20, "its executors cannot start: no node has the capacity")
    );

    world.pass(3600);
    assert!(world.holds(app) <= 1 && world.launches_of(app).len() < 35);
    assert_eq!(world.driver(app).ended, None, "a full cluster is not the application's fault");

    world.launches = Launches::Work;
    world.pass_until(|world| !world.executors(app).is_empty());
    assert_eq!(world.holds(app), 20);
}

#[test]
fn a_container_that_finds_a_host_in_time_is_kept() {
    let mut world = World::of(100);
    world.start_latency = Millis::from_secs(400);
    let app = world.start(application("etl", "minExecutors=1"));
    world.notify(app, ExecutorId(1), ContainerEvent::Unschedulable("no node has the capacity".to_owned()));
    world.pass(200);
    world.notify(app, ExecutorId(1), ContainerEvent::Present { node: None });
    assert_eq!(world.waits_because(app), "");
    world.pass(201);
    assert_eq!(world.executors(app), [ExecutorId(1)]);
}

#[test]
fn executors_that_fail_while_the_connection_is_dead_do_not_end_the_application() {
    let mut world = World::of(100);
    world.launches = Launches::Crash;
    let app = world.run("", tasks(10, 1));
    world.settle();
    world.driver(app).connected = false; // The coordinator has not noticed.
    world.pass(80);
    assert!(world.launches_of(app).len() > 4);

    world.launches = Launches::default();
    world.reconnect(app).unwrap();
    world.pass_until_done(app);
}
