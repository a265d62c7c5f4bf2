//! An application that stands in its own way makes way, or is told that it never can.

use apportion_engine::model::Event;
use apportion_engine::reasons::{ExitCause, Impasse};
use apportion_engine::timeline::DecisionKind;
use apportion_engine::*;
use apportion_testkit::driver::{Work, tasks};

use crate::world::{World, application, attached, tenant};

fn on_its_own_profile(world: &mut World, app: AppId, work: Work) {
    let profile = world.add_profile(app, 1, [("cores", 1), ("memory", 600)]);
    world.submit(app, Work { profile, ..work });
}

#[test]
fn a_holder_of_shuffle_hands_it_over_and_makes_way_for_another_profile() {
    for registration in [application("etl", "initialExecutors=2"), attached("etl", "initialExecutors=2")] {
        let mut world = World::of(2);
        let app = world.start(registration);
        world.submit(app, tasks(2, 5).writing(1));
        world.pass_until_done(app);
        on_its_own_profile(&mut world, app, tasks(2, 5).reading(1));

        assert!(world.pass_until_done(app) < Millis::from_secs(20));
        assert!(!world.driver(app).lost_work && world.driver(app).impasses.is_empty());
        let reason = &world.told(app, DecisionKind::Release)[0];
        assert!(reason.ends_with("needs the capacity for another resource profile"), "{reason}");
    }
}

#[test]
fn the_minimum_makes_way_for_another_profile_and_comes_back() {
    let mut world = World::of(2);
    let app = world.run("minExecutors=2", tasks(2, 5));
    world.pass_until_done(app);
    on_its_own_profile(&mut world, app, tasks(2, 5));
    assert!(world.pass_until_done(app) < Millis::from_secs(20));

    world.submit(app, tasks(2, 5));
    assert!(world.pass_until_done(app) < Millis::from_secs(20));
}

#[test]
fn a_stage_behind_its_own_immovable_shuffle_fails_with_the_cap() {
    let mut world = World::of(1);
    let app = world.run("", tasks(2, 5).writing(1));
    world.pass_until_done(app);
    on_its_own_profile(&mut world, app, tasks(2, 5).reading(1));

    assert!(world.pass_until(|world| !world.drivers[&app].impasses.is_empty()) < Millis::from_secs(15));
    let impasse = world.driver(app).impasses[0].to_string();
    assert!(impasse.contains("can never fit the cluster's max of 1 executor"), "{impasse}");
    assert!(world.told(app, DecisionKind::Loss)[0].ends_with(&impasse));
    assert!(world.driver(app).lost_shuffles.is_empty());
}

#[test]
fn a_stage_that_others_keep_waiting_is_not_failed() {
    let mut world = World::of(2);
    let other = world.start(application("etl", "minExecutors=1"));
    let app = world.run("", tasks(2, 5).writing(1));
    world.pass_until_done(app);
    on_its_own_profile(&mut world, app, tasks(2, 5).reading(1));
    world.pass(600);
    assert_eq!(world.driver(app).impasses, []);

    world.finish(other);
    world.pass_until_done(app);
}

#[test]
fn a_barrier_stage_that_can_never_fit_fails_with_the_cause() {
    for (cap, settings, cause) in [
        (2, "", "can never fit the cluster's max of 2 executors"),
        (9, "maxExecutors=2", "may have only 2"),
        (9, "enabled=false", "may have only 2"),
    ] {
        let mut world = World::of(cap);
        let app = world.run(settings, tasks(3, 5).barrier());
        world.pass(15);
        assert!(world.driver(app).impasses[0].to_string().contains(cause), "{settings}");
    }
}

#[test]
fn a_barrier_stage_waits_through_a_cap_of_nothing() {
    let mut world = World::of(3);
    let app = world.start(application("etl", ""));
    world.reload([("executors", 3)], vec![tenant("etl", [("executors", 0)])]);
    world.submit(app, tasks(3, 5).barrier());
    world.pass(600);
    assert_eq!(world.driver(app).impasses, Vec::<Impasse>::new());

    world.reload([("executors", 3)], vec![tenant("etl", [])]);
    world.pass_until_done(app);
}

#[test]
fn only_a_static_application_has_the_executors_that_it_asks_for_by_itself() {
    for (settings, count) in [("enabled=false", 4), ("minExecutors=2", 2)] {
        let mut world = World::of(4);
        let app = world.start(application("etl", settings));
        world.send(app, [Event::ExecutorsRequested(9)]);
        world.pass(10);
        assert_eq!(world.holds(app), count, "{settings}");
    }
}

#[test]
fn a_lower_request_stops_no_executor_and_replaces_none() {
    let mut world = World::of(4);
    let app = world.start(application("etl", "enabled=false"));
    world.pass(10);
    world.send(app, [Event::ExecutorsRequested(1)]);
    world.pass(10);
    assert_eq!(world.holds(app), 2);
    world.kill(app, ExecutorId(1), ExitCause::Evicted);
    world.pass(10);
    assert_eq!(world.holds(app), 1);
}

#[test]
fn a_cache_that_cannot_move_makes_way_only_if_no_wait_would_help() {
    for (cap, lost_blocks) in [(2, 1), (3, 0)] {
        let mut world = World::of(cap);
        let app = world.run("initialExecutors=2", tasks(2, 5).writing(1));
        let other = world.start(application("etl", &format!("minExecutors={}", cap - 2)));
        world.pass_until_done(app);
        world.driver(app).caches_are_full = true;
        world.executors(app).into_iter().for_each(|executor| world.driver(app).cache(executor, 7));
        on_its_own_profile(&mut world, app, tasks(1, 5).reading(1));
        world.pass(100);
        world.finish(other);

        world.pass_until_done(app);
        let driver = world.driver(app);
        assert_eq!((driver.lost_blocks, driver.lost_work, driver.impasses.len()), (lost_blocks, false, 0));
    }
}

#[test]
fn a_barrier_stage_that_runs_is_no_impasse_when_its_count_is_lowered() {
    let mut world = World::of(3);
    let app = world.run("enabled=false", tasks(2, 100).barrier());
    world.pass(10);
    world.send(app, [Event::ExecutorsRequested(1)]);
    world.pass_until_done(app);
    assert_eq!(world.driver(app).impasses, []);
}
