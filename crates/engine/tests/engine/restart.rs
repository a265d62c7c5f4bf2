//! Running jobs outlive their connection, and the coordinator.

use apportion_engine::model::Event;
use apportion_engine::reasons::Refusal;
use apportion_engine::{ContainerId, ExecutorId, Millis};
use apportion_testkit::driver::tasks;

use crate::world::{World, application, attached};

#[test]
fn a_new_coordinator_adopts_executors_and_grants_nothing_that_an_absent_driver_may_hold() {
    for registration in [application("etl", ""), attached("etl", "")] {
        let mut world = World::of(4);
        let old = world.start(registration);
        world.submit(old, tasks(3, 100));
        world.pass(20);
        let executors = world.executors(old);

        world.restart();
        let new = world.run("", tasks(4, 1000));
        world.pass(20);
        assert_eq!((world.holds(old), world.holds(new)), (3, 1));

        world.reconnect(old).unwrap();
        world.pass(50);
        assert_eq!(world.executors(old), executors);
        world.pass_until_done(old);
        assert_eq!(world.driver(old).killed_tasks, 0);
    }
}

#[test]
fn a_launch_that_a_crash_interrupted_stays_charged_and_is_completed_under_the_same_name() {
    let mut world = World::of(1);
    let app = world.run("", tasks(1, 10));
    world.now = world.now + Millis::from_secs(1);
    world.crash_after_commit();
    assert_eq!((world.holds(app), world.charged("etl", "executors")), (0, 1));

    world.reconnect(app).unwrap();
    world.pass_until_done(app);
    assert_eq!(world.executors(app), [ExecutorId(1)]);
}

#[test]
fn a_container_missing_from_a_listing_is_written_off_and_replaced() {
    let mut world = World::of(2);
    let app = world.run("", tasks(2, 100));
    world.pass(20);
    world.containers.remove(&ContainerId { app, executor: ExecutorId(1) });
    world.driver(app).lose(ExecutorId(1));
    world.driver(app).events.retain(|event| !matches!(event, Event::ExecutorRemoved(_)));

    let listed = world.containers.keys().copied().collect();
    world.engine.handle_listing(world.now, world.now, &listed);
    world.pass(5);
    assert_eq!(world.executors(app), [ExecutorId(2), ExecutorId(3)]);
}

#[test]
fn an_absent_driver_keeps_its_executors_until_the_orphan_timeout() {
    let mut world = World::of(2);
    let app = world.run("executorIdleTimeout=5s", tasks(2, 10));
    world.pass(8);
    world.disconnect(app);
    world.pass(3599);
    assert_eq!((world.holds(app), world.waits_because(app).as_str()), (2, "its driver is out of reach"));

    world.pass(1);
    assert_eq!(world.charged("etl", "executors"), 2, "they are charged until they are gone");
    world.pass(2);
    assert_eq!((world.holds(app), world.charged("etl", "executors")), (0, 0));
    assert_eq!(world.reconnect(app), Err(Refusal::Ended));
}
