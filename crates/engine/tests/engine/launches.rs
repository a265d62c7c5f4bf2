//! Launches that fail, hang or are no longer wanted.

use apportion_engine::reasons::{EndReason, ExitCause, LaunchError};
use apportion_engine::{ExecutorId, Millis};

use crate::driver::tasks;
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
fn requests_stay_within_the_room_and_are_cancelled_when_demand_ends() {
    let mut world = World::of(30);
    world.start_latency = Millis::from_secs(300);
    let app = world.run("", tasks(5000, 1));
    world.pass(60);
    assert_eq!(world.launches_of(app).len(), 30);

    world.driver(app).cancel_jobs();
    world.pass(15);
    assert_eq!(world.holds(app), 0);
}
