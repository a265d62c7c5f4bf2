//! No data is dropped to even out shares, and whatever is lost is told.

use apportion_engine::model::Event;
use apportion_engine::reasons::{ExitCause, Warning};
use apportion_engine::timeline::DecisionKind;
use apportion_engine::*;
use apportion_testkit::driver::tasks;

use crate::world::{World, application, guaranteed, tenant};

fn world(executors: u64) -> World {
    World::new([("executors", executors)], vec![tenant("etl", []), guaranteed("owner", executors)])
}

/// An idle application with a cached block on each of its executors.
fn notebook(world: &mut World, executors: u32) -> AppId {
    let app = world.run("", tasks(executors, 10));
    world.pass_until_done(app);
    for executor in world.executors(app) {
        world.driver(app).cache(executor, 7);
    }
    app
}

fn losses_in_the_log(world: &mut World, app: AppId) -> Vec<String> {
    let losses = world.driver(app).warnings.iter().filter(|warning| matches!(warning, Warning::Loss(_)));
    losses.map(Warning::to_string).collect()
}

#[test]
fn a_paused_notebook_gathers_its_cache_on_one_executor_and_keeps_that() {
    for executors in [1, 3] {
        let mut world = world(4);
        let notebook = notebook(&mut world, executors);
        let batch = world.run("", tasks(10_000, 10));
        world.pass(3600);
        assert_eq!((world.holds(notebook), world.holds(batch)), (1, 3));
        assert_eq!(world.driver(notebook).lost_blocks, 0);
        assert_eq!(world.told(notebook, DecisionKind::Loss), [""; 0]);
    }
}

#[test]
fn a_guarantee_takes_a_cache_after_the_grace_period_and_the_loss_is_told() {
    let mut world = world(1);
    let notebook = notebook(&mut world, 1);
    let owner = world.start(application("owner", "minExecutors=1"));
    world.pass(119);
    assert_eq!((world.holds(owner), world.driver(notebook).lost_blocks), (0, 0));
    world.pass(5);
    assert_eq!((world.holds(owner), world.driver(notebook).lost_blocks), (1, 1));

    let loss = "loses 1 cached block with executor 1: preempted for another application's guarantee";
    assert!(world.told(notebook, DecisionKind::Loss).contains(&loss.to_owned()));
    assert_eq!(losses_in_the_log(&mut world, notebook), [format!("the application {loss}")]);
}

#[test]
fn a_crash_is_told_with_what_it_cost() {
    let mut world = world(1);
    let notebook = notebook(&mut world, 1);
    world.submit(notebook, tasks(1, 1).writing(3));
    world.pass(5);
    world.kill(notebook, ExecutorId(1), ExitCause::Failed);
    let loss = "the application loses 1 cached block and shuffle files with executor 1";
    assert_eq!(losses_in_the_log(&mut world, notebook), [loss]);
}

#[test]
fn a_refused_copy_ends_the_migration_at_once_and_the_executor_works_on() {
    let mut world = world(2);
    let notebook = notebook(&mut world, 2);
    world.driver(notebook).caches_are_full = true;
    let batch = world.run("", tasks(10, 10));
    world.pass(3);
    assert_eq!((world.status(notebook).running, world.status(notebook).leaving), (2, 0));
    let refusal = "cannot move the data of executor 2: its other executors did not take it";
    assert!(world.told(notebook, DecisionKind::Release).contains(&refusal.to_owned()));

    world.submit(notebook, tasks(2, 10));
    assert_eq!(world.pass_until_done(notebook), Millis::from_secs(10), "both take tasks");
    let releases = world.driver(notebook).releases;
    world.pass(3600);
    assert_eq!((world.holds(batch), world.driver(notebook).lost_blocks), (0, 0));
    assert!(world.driver(notebook).releases < releases + 100, "it is asked again, but seldom");

    world.driver(notebook).caches_are_full = false;
    world.pass_until_done(batch);
    assert_eq!(world.driver(notebook).lost_blocks, 0);
}

#[test]
fn an_executor_whose_only_peer_goes_takes_tasks_again() {
    let mut world = world(2);
    let app = world.run("", tasks(2, 1).writing(1));
    world.pass_until_done(app);
    world.submit(app, tasks(40, 30).reading(1));
    world.pass(5);
    world.run("", tasks(1000, 10));
    world.pass_until(|world| world.status(app).leaving == 1);

    let executors = &world.drivers[&app].executors;
    let peer = executors.iter().find(|(_, it)| it.status == model::Status::Active).map(|(&id, _)| id);
    world.kill(app, peer.unwrap(), ExitCause::Evicted);
    assert!(world.pass_until_done(app) <= Millis::from_secs(41 * 30));
}

#[test]
fn a_stream_keeps_the_executor_that_holds_its_state_from_a_fair_share() {
    let mut world = world(3);
    let stream = world.run("executorIdleTimeout=1h", tasks(3, 10));
    world.pass_until_done(stream);
    world.driver(stream).load_state(ExecutorId(1));
    world.driver(stream).load_state(ExecutorId(3));
    let batch = world.run("", tasks(10_000, 10));
    world.pass(600);
    assert_eq!((world.executors(stream), world.holds(batch)), (vec![ExecutorId(1), ExecutorId(3)], 1));

    world.send(stream, [Event::HoldsState(ExecutorId(3), false)]);
    world.pass(10);
    assert_eq!((world.executors(stream), world.holds(batch)), (vec![ExecutorId(1)], 2));
}

#[test]
fn a_guarantee_takes_a_streams_state_after_the_grace_period_and_the_loss_is_told() {
    let mut world = world(1);
    let stream = world.run("", tasks(1000, 5));
    world.pass(10);
    world.driver(stream).load_state(ExecutorId(1));
    let owner = world.start(application("owner", "minExecutors=1"));
    world.pass(119);
    assert_eq!((world.holds(owner), world.status(stream).running_tasks), (0, 1));
    world.pass(5);
    assert_eq!(world.holds(owner), 1);
    assert!(losses_in_the_log(&mut world, stream)[0].contains("streaming state with executor 1"));
}

/// The application holds a finished job's shuffle on two executors, and one of them has begun to migrate it.
fn slow_migration(world: &mut World) -> AppId {
    let app = world.run("", tasks(2, 10).writing(1));
    world.pass_until_done(app);
    world.driver(app).migrations_hang = true;
    world.run("", tasks(1000, 10));
    world.pass(5);
    assert_eq!(world.status(app).leaving, 1);
    app
}

#[test]
fn a_migration_that_runs_out_of_time_drops_nothing_for_a_fair_share() {
    let mut world = world(2);
    let app = slow_migration(&mut world);
    world.pass(600);
    assert_eq!(world.holds(app), 2);

    world.driver(app).migrations_hang = false;
    world.pass(5);
    assert_eq!((world.holds(app), world.driver(app).lost_shuffles.len()), (1, 0));
    assert_eq!(losses_in_the_log(&mut world, app), [""; 0]);
}

#[test]
fn shuffle_files_that_are_lost_in_the_middle_of_a_migration_are_told() {
    let mut world = world(2);
    let app = slow_migration(&mut world);
    world.send(app, [Event::MigrationFailed(ExecutorId(2)), Event::ExecutorRemoved(ExecutorId(2))]);
    assert!(losses_in_the_log(&mut world, app)[0].contains("loses shuffle files with executor 2"));
}

#[test]
fn a_holder_of_data_and_its_only_peer_are_not_preempted_together() {
    let mut world = world(2);
    let app = notebook(&mut world, 1);
    world.submit(app, tasks(2, 5));
    world.pass_until(|world| world.status(app).running == 2);
    world.submit(app, tasks(1, 1));
    world.run("spark.apportion.priority=1 spark.executor.instances=2 enabled=false", tasks(2, 1000));
    world.pass(600);
    assert_eq!(world.driver(app).lost_blocks, 0);
    assert!(world.launches_of(app).len() == 2 && world.holds(app) == 1);
}
