//! A release loses no work.

use apportion_engine::model::Event;
use apportion_engine::output::{Effect, Message};
use apportion_engine::reasons::ContainerEvent;
use apportion_engine::*;
use apportion_testkit::driver::{Work, tasks};

use crate::world::{World, application};

const MIGRATION: &str = "executorIdleTimeout=5s shuffleTracking.enabled=false spark.decommission.enabled=true \
                         spark.storage.decommission.enabled=true";
/// Spark's own rule would drop a holder almost at once.
const IMPATIENT: &str = "executorIdleTimeout=1s shuffleTracking.timeout=1s cachedExecutorIdleTimeout=1s";

/// Four executors have written shuffle 1, and ten idle minutes have passed.
fn idle_after_a_shuffle(settings: &str) -> (World, AppId) {
    let mut world = World::of(4);
    let app = world.run(settings, tasks(8, 10).writing(1));
    world.pass(600);
    (world, app)
}

#[test]
fn with_the_shuffle_service_all_executors_leave() {
    let (world, app) = idle_after_a_shuffle("spark.shuffle.service.enabled=true");
    assert_eq!(world.holds(app), 0);
}

#[test]
fn with_tracking_they_stay_until_the_shuffle_is_cleaned() {
    let (mut world, app) = idle_after_a_shuffle("");
    assert_eq!(world.holds(app), 4);
    world.send(app, [Event::ShuffleCleaned(ShuffleId(1))]);
    world.pass(2);
    assert_eq!(world.holds(app), 0);
}

#[test]
fn with_decommissioning_the_data_gathers_on_one_executor_which_stays() {
    let (mut world, app) = idle_after_a_shuffle(MIGRATION);
    assert_eq!((world.holds(app), world.driver(app).lost_shuffles.len()), (1, 0));
    world.send(app, [Event::ShuffleCleaned(ShuffleId(1))]);
    world.pass(2);
    assert_eq!(world.holds(app), 0);
}

#[test]
fn the_last_holder_leaves_when_the_shuffle_timeout_passes() {
    let (mut world, app) = idle_after_a_shuffle(&format!("{MIGRATION} shuffleTracking.timeout=15min"));
    assert_eq!(world.holds(app), 1);
    world.pass(400);
    assert_eq!(world.holds(app), 0);
}

#[test]
fn with_fallback_storage_even_the_last_holder_is_drained() {
    let mut world = World::of(1);
    let app = world.run(
        &format!("{MIGRATION} spark.storage.decommission.fallbackStorage.path=s3a://b/"),
        tasks(1, 1).writing(1),
    );
    world.pass(60);
    assert_eq!(
        (world.launches_of(app).len(), world.holds(app), world.driver(app).lost_shuffles.len()),
        (1, 0, 0)
    );
}

#[test]
fn a_remote_shuffle_pins_nothing_and_a_local_one_does() {
    let mut world = World::of(2);
    let app = world.start(application("etl", "initialExecutors=2 executorIdleTimeout=20s"));
    world.pass(3);
    let execution = Some(ExecutionId(1));
    world.submit(app, Work { remote: true, execution, ..tasks(1, 5).writing(1) });
    world.submit(app, Work { execution, ..tasks(1, 5).writing(2) });
    world.pass(60);
    assert_eq!(world.executors(app), [ExecutorId(2)]);
}

#[test]
fn an_open_sql_execution_keeps_its_shuffles_between_its_jobs() {
    let mut world = World::of(4);
    let app = world.run(IMPATIENT, Work { execution: Some(ExecutionId(9)), ..tasks(8, 10).writing(1) });
    world.pass(600);
    assert_eq!(world.holds(app), 4);

    world.send(app, [Event::ExecutionEnded(ExecutionId(9))]);
    world.pass(2);
    assert_eq!(world.holds(app), 0);
}

#[test]
fn a_running_job_keeps_the_shuffle_that_it_reads_when_neither_tracking_nor_migration_would() {
    let mut world = World::of(4);
    let settings = "executorIdleTimeout=20s shuffleTracking.enabled=false spark.decommission.enabled=true \
 spark.storage.decommission.enabled=false";
    let app = world.run(settings, tasks(8, 10).writing(1));
    world.pass_until_done(app);
    world.submit(app, tasks(1, 600).reading(1));
    world.pass(500);
    assert_eq!(world.holds(app), 4);
}

#[test]
fn a_local_checkpoint_stays_or_is_migrated_whatever_the_cached_timeout_says() {
    for (settings, expected) in
        [(IMPATIENT.to_owned(), 3), (format!("{MIGRATION} cachedExecutorIdleTimeout=1s"), 1)]
    {
        let mut world = World::of(3);
        let app = world.run(&settings, tasks(3, 20));
        world.pass(10);
        world.send(app, [Event::RddCheckpointed(RddId(5))]);
        world.executors(app).into_iter().for_each(|executor| world.driver(app).cache(executor, 5));
        world.pass(600);
        assert_eq!((world.holds(app), world.driver(app).lost_blocks), (expected, 0));

        world.send(app, [Event::RddUnpersisted(RddId(5))]);
        world.pass(2);
        assert_eq!(world.holds(app), 0);
    }
}

#[test]
fn cache_keeps_executors_until_it_is_unpersisted() {
    let mut world = World::of(10);
    let app = world.run("", tasks(10, 20));
    world.pass(10);
    world.executors(app).into_iter().for_each(|executor| world.driver(app).cache(executor, 5));
    world.pass(3600);
    assert_eq!(world.holds(app), 10);

    world.send(app, [Event::RddUnpersisted(RddId(5))]);
    world.pass(2);
    assert_eq!(world.holds(app), 0);
}

/// Lets the engine decide at its next deadline, and holds back the release that it sends.
fn release_in_flight(world: &mut World) -> Message {
    world.now = world.engine.poll_deadline().unwrap();
    let mut effects = world.engine.poll_output(world.now).effects.into_iter();
    effects
        .find_map(|effect| match effect {
            Effect::Tell(_, release @ Message::Release(_)) => Some(release),
            _ => None,
        })
        .unwrap()
}

#[test]
fn a_task_that_lands_while_a_release_is_in_flight_keeps_its_executor() {
    let mut world = World::of(1);
    let app = world.run("executorIdleTimeout=5s", tasks(1, 1));
    world.pass_until_done(app);
    world.pass(1);
    let release = release_in_flight(&mut world);

    world.submit(app, tasks(1, 100));
    world.deliver(app, release);
    world.pass(50);
    assert_eq!((world.status(app).running, world.charged("etl", "executors")), (1, 1));
    assert_eq!((world.executors(app), world.driver(app).killed_tasks), (vec![ExecutorId(1)], 0));
}

#[test]
fn cancelling_a_container_that_has_just_registered_is_as_safe() {
    let mut world = World::of(1);
    world.start_latency = Millis::FOREVER;
    let app = world.run("", tasks(1, 100));
    world.pass(2);
    world.driver(app).cancel_jobs();
    world.pass(1);
    let release = release_in_flight(&mut world);

    world.driver(app).register(ExecutorId(1), ProfileId::DEFAULT);
    world.submit(app, tasks(1, 100));
    world.deliver(app, release);
    world.pass_until_done(app);
    assert_eq!((world.launches_of(app).len(), world.driver(app).killed_tasks), (1, 0));
}

#[test]
fn an_executor_that_is_about_to_be_lost_finishes_its_task_and_hands_its_shuffle_over() {
    let mut world = World::of(4);
    let app = world.run("minExecutors=2", tasks(2, 4).writing(1));
    world.pass(3);
    world.notify(app, ExecutorId(1), ContainerEvent::Terminating("evicted".to_owned()));
    world.pass(20);
    assert_eq!(world.executors(app), [ExecutorId(2), ExecutorId(3)]);
    assert!(!world.driver(app).lost_work && world.driver(app).lost_shuffles.is_empty());
}

#[test]
fn the_only_executor_waits_for_its_replacement_when_it_is_about_to_be_lost() {
    let mut world = World::of(4);
    let app = world.run("minExecutors=1", tasks(1, 1).writing(1));
    world.pass(10);
    world.submit(app, tasks(1, 600).reading(1));
    world.notify(app, ExecutorId(1), ContainerEvent::Terminating("evicted".to_owned()));
    world.pass(30);
    assert_eq!(world.executors(app), [ExecutorId(2)]);
    assert!(world.driver(app).lost_shuffles.is_empty(), "its long task did not hold the blocks back");
}
