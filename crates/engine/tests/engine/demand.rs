//! Demand stays right whatever is late, lost or repeated.

use std::assert_matches;

use apportion_engine::model::{Block, Event, Outcome, Stage, Task};
use apportion_engine::reasons::{EndReason, ExitCause};
use apportion_engine::*;
use apportion_testkit::driver::tasks;

use crate::world::{World, application};

const STAGE: StageAttempt = StageAttempt { stage: StageId(900), attempt: 0 };

/// A stage that the simulated driver knows nothing of, so the test decides when its tasks run.
fn submitted(tasks: u32) -> Event {
    Event::StageSubmitted(Stage { id: STAGE, tasks, ..Stage::default() })
}

fn task(index: u32, executor: u32) -> Task {
    Task { id: TaskId(index.into()), stage: STAGE, index, executor: ExecutorId(executor), speculative: false }
}

#[test]
fn late_and_repeated_events_make_no_count_drift() {
    let mut world = World::of(100);
    let app = world.start(application("etl", "initialExecutors=2"));
    world.pass(3);
    world.send(app, [submitted(2), Event::TaskStarted(task(0, 1)), Event::StageCompleted(STAGE)]);
    world.kill(app, ExecutorId(2), ExitCause::Evicted);

    let block = Block { executor: ExecutorId(2), rdd: RddId(1), partition: 0 };
    let late = [
        Event::TaskEnded(task(0, 1), Outcome::Succeeded),
        Event::TaskStarted(task(1, 2)),
        Event::BlockCached { block, on_disk: false },
        Event::TaskEnded(task(1, 2), Outcome::Failed),
    ];
    world.send(app, late.clone());
    world.send(app, late.clone());
    world.send(app, [late[1].clone(), Event::ExecutorAdded(ExecutorId(2), ProfileId::DEFAULT)]);
    let status = world.status(app);
    assert_eq!((status.pending_tasks, status.running_tasks, status.running), (0, 0, 1));

    world.send(app, [submitted(12)]);
    world.pass(10);
    assert_eq!(world.status(app).running, 12);
}

#[test]
fn executors_that_die_are_replaced_although_demand_has_not_changed() {
    let mut world = World::of(100);
    let app = world.run("", tasks(3, 600));
    world.pass(10);
    for executor in world.executors(app) {
        world.kill(app, executor, ExitCause::OutOfMemory);
    }
    assert_eq!((world.holds(app), world.status(app).wanted), (3, 3));
    assert_eq!(world.launches_of(app).len(), 6);
    assert!(world.driver(app).losses.iter().map(|exit| exit.cause).eq([ExitCause::OutOfMemory; 3]));
}

#[test]
fn a_release_does_not_lower_the_target_a_second_time() {
    let mut world = World::of(100);
    let app = world.run("initialExecutors=5 executorIdleTimeout=5s", tasks(3, 600));
    world.pass(60);
    assert_eq!((world.holds(app), world.status(app).wanted), (3, 3));
}

#[test]
fn copies_whose_originals_have_finished_are_no_longer_demand() {
    let mut world = World::of(1);
    let app = world.start(application("etl", ""));
    world.send(app, [submitted(100)]);
    world.send(app, (0..100).map(|index| Event::TaskStarted(task(index, 1))));
    world.send(app, (0..100).map(|index| Event::CopyRequested(STAGE, index)));
    world.pass(20);
    assert_eq!(world.status(app).wanted, 200);

    world.send(app, (0..99).map(|index| Event::TaskEnded(task(index, 1), Outcome::Succeeded)));
    world.pass(1);
    assert_eq!(world.status(app).wanted, 2);
}

#[test]
fn a_lost_stage_event_is_made_good_by_the_next_snapshot() {
    let mut world = World::of(100);
    let app = world.start(application("etl", ""));
    world.driver(app).submit(tasks(8, 600));
    world.driver(app).events.clear();
    world.pass(30);
    assert_eq!(world.holds(app), 0);

    world.send_snapshot(app);
    world.pass(10);
    assert_eq!((world.holds(app), world.status(app).running_tasks), (8, 8));
}

#[test]
fn events_that_a_snapshot_has_overtaken_change_nothing() {
    let mut world = World::of(4);
    let app = world.start(application("etl", "minExecutors=4"));
    world.pass(3);
    let now = world.now;
    let driver = world.driver(app);
    driver.submit(tasks(10, 5));
    driver.schedule(now);
    driver.schedule(now + Millis::from_secs(5));

    world.send_snapshot(app); // The events follow it.
    let status = world.status(app);
    assert_eq!((status.pending_tasks, status.running_tasks), (2, 4));
}

#[test]
fn a_snapshot_does_not_restart_an_idle_clock() {
    let mut world = World::of(4);
    let app = world.run("executorIdleTimeout=60s", tasks(1, 1));
    world.pass_until_done(app);
    world.pass(59);
    world.send_snapshot(app);
    world.pass(3);
    assert_eq!(world.holds(app), 0);
}

#[test]
fn a_task_that_no_executor_may_run_asks_for_one_more_within_the_cap() {
    for (cap, expected) in [(10, 3), (2, 2)] {
        let mut world = World::of(cap);
        let app = world.start(application("etl", "minExecutors=2"));
        world.pass(3);
        world.send(app, [submitted(1), Event::Unschedulable(STAGE, true)]);
        world.pass(2);
        assert_eq!(world.holds(app), expected);
    }
}

#[test]
fn executors_stay_while_tasks_wait_for_locality() {
    let mut world = World::of(100);
    let app = world.start(application("etl", "spark.executor.cores=4 executorIdleTimeout=10s"));
    world.send(app, [submitted(40)]);
    world.pass(90);
    assert_eq!((world.holds(app), world.launches_of(app).len()), (10, 10));
}

#[test]
fn demand_that_comes_back_within_seconds_cancels_and_creates_nothing() {
    let mut world = World::of(100);
    world.start_latency = Millis::from_secs(60);
    let app = world.run("", tasks(3, 600));
    world.pass(5);
    world.driver(app).cancel_jobs();
    world.pass(3);
    world.submit(app, tasks(3, 600));
    world.pass(90);
    assert_eq!((world.status(app).running, world.launches_of(app).len()), (3, 3));
}

#[test]
fn a_static_application_has_its_count_from_start_to_finish() {
    let mut world = World::of(3);
    let app = world.start(application("etl", "enabled=false spark.executor.instances=2"));
    world.submit(app, tasks(100, 1));
    world.pass(7200);
    assert_eq!(world.launches_of(app).len(), 2);

    world.kill(app, ExecutorId(1), ExitCause::Evicted);
    world.pass(5);
    assert_eq!(world.executors(app), [ExecutorId(2), ExecutorId(3)]);
}

#[test]
fn barrier_stages_get_all_their_executors_or_none() {
    let mut world = World::of(12);
    world.start_latency = Millis::from_secs(30);
    let [first, second] = [(); 2].map(|()| world.run("executorIdleTimeout=5s", tasks(8, 100).barrier()));
    world.pass(60);
    assert_eq!((world.status(first).running_tasks, world.holds(second)), (8, 0));
    assert!(world.waits_because(second).starts_with("a barrier stage needs 8 executors at once"));

    world.pass_until_done(second);
    assert_eq!((world.launches_of(first).len(), world.launches_of(second).len()), (8, 8));
}

#[test]
fn two_applications_that_each_hold_part_of_a_gang_do_not_wait_for_each_other() {
    let mut world = World::of(12);
    let apps =
        [(); 2].map(|()| world.start(application("etl", "initialExecutors=6 executorIdleTimeout=20s")));
    apps.iter().for_each(|&app| world.submit(app, tasks(8, 10).barrier()));
    let took = world.pass_until(|world| apps.iter().all(|app| world.drivers[app].is_done()));
    assert!(took < Millis::from_secs(120), "{took}");
}

#[test]
fn a_driver_that_reports_an_absurd_stage_is_ended() {
    let mut world = World::of(1);
    let app = world.start(application("etl", ""));
    world.send(app, [submitted(u32::MAX)]);
    assert_matches!(world.driver(app).ended, Some(EndReason::OverLimit { .. }));
}
