//! The admission queue.

use apportion_engine::reasons::EndReason;
use apportion_engine::status::State;
use apportion_engine::*;
use apportion_testkit::driver::tasks;

use crate::world::{World, application, attached, guaranteed, tenant};

#[test]
fn drivers_cannot_fill_the_cluster_and_deadlock() {
    let mut world = World::new([("cores", 3)], vec![tenant("etl", [])]);
    let on_the_cluster =
        || attached("etl", "spark.submit.deployMode=cluster spark.driver.cores=1 spark.executor.cores=2");
    let tickets = [world.enqueue(on_the_cluster()), world.enqueue(on_the_cluster())];
    assert_eq!(tickets.map(|ticket| world.status(ticket).state), [State::Admitted, State::Queued]);
    assert_eq!(
        (world.charged("etl", "cores"), world.waits_because(tickets[1]).as_str()),
        (3, "the cluster's max of 3 cores is reached")
    );

    for ticket in tickets {
        world.pass_until(|world| world.drivers[&ticket].admitted);
        let app = world.start_from_queue(ticket);
        world.submit(app, tasks(4, 10));
        world.pass_until_done(app);
        world.finish(app);
    }
    world.pass(10);
    assert_eq!(world.charged("etl", "cores"), 0);
}

#[test]
fn the_capacity_that_was_held_goes_to_the_driver_and_not_to_another_who_waits() {
    let mut world = World::of(3);
    let ticket = world.enqueue(application("etl", "minExecutors=3"));
    let other = world.run("", tasks(100, 1000));
    world.pass(30);
    let app = world.start_from_queue(ticket);
    assert_eq!((world.holds(app), world.holds(other)), (3, 0));
}

#[test]
fn capacity_is_preempted_for_a_place_in_the_queue() {
    let mut world = World::new([("executors", 4)], vec![tenant("batch", []), guaranteed("notebooks", 2)]);
    let batch = world.run_in("batch", "", tasks(1000, 5));
    world.pass(20);
    let ticket = world.enqueue(application("notebooks", "minExecutors=2"));
    assert!(world.pass_until(|world| world.drivers[&ticket].admitted) < Millis::from_secs(7));
    assert_eq!(world.holds(batch), 2);
}

#[test]
fn an_application_with_no_minimum_waits_only_for_a_slot() {
    let mut world =
        World::new([("executors", 1)], vec![TenantSpec { max_applications: Some(2), ..tenant("etl", []) }]);
    let running = world.start(application("etl", "minExecutors=1"));
    let tickets = [(); 2].map(|()| world.enqueue(application("etl", "")));
    let app = world.start_from_queue(tickets[0]);
    assert_eq!((world.status(app).wait, world.status(tickets[1]).state), (None, State::Queued));
    world.finish(running);
    world.pass(2);
    assert!(world.driver(tickets[1]).admitted);
}

#[test]
fn the_wait_has_a_timeout() {
    let mut world = World::of(1);
    world.start(application("etl", "minExecutors=1"));
    let tickets = ["", "spark.apportion.queueTimeout=90s"]
        .map(|more| world.enqueue(application("etl", &format!("minExecutors=1 {more}"))));
    world.pass(90);
    assert_eq!(
        tickets.map(|ticket| world.driver(ticket).ended.clone()),
        [None, Some(EndReason::QueueTimeout)]
    );
    world.pass(3600);
    assert_eq!(world.driver(tickets[0]).ended, Some(EndReason::QueueTimeout));
}

#[test]
fn capacity_is_freed_when_the_driver_never_comes() {
    let mut world = World::of(2);
    let tickets = [(); 2].map(|()| world.enqueue(application("etl", "minExecutors=1")));
    world.disconnect(tickets[0]);
    assert_eq!(world.charged("etl", "executors"), 1);
    world.pass(600);
    assert_eq!(world.charged("etl", "executors"), 0);
}

#[test]
fn an_impossible_request_is_refused_and_blocks_nobody() {
    let mut world = World::new([], vec![tenant("etl", [("cores", 4)])]);
    let refusal =
        world.engine.handle_hello(world.now, application("etl", "spark.executor.cores=8"), Arrival::Queue);
    assert!(refusal.unwrap_err().to_string().contains("tenant etl's max of 4 cores"));
    let small = world.enqueue(application("etl", "minExecutors=1"));
    assert!(world.driver(small).admitted);
}
