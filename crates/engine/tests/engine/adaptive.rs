//! The adaptive policy.

use apportion_engine::conf::PolicyKind;
use apportion_engine::*;
use apportion_testkit::driver::{Work, tasks};

use crate::world::{World, application, tenant};

fn adaptive_world(start_seconds: u64) -> World {
    let mut world =
        World::new([], vec![TenantSpec { policy: Some(PolicyKind::Adaptive), ..tenant("etl", []) }]);
    world.start_latency = Millis::from_secs(start_seconds);
    world
}

fn millis_each(count: u32, millis: u64) -> Work {
    Work { length: Millis(millis), ..tasks(count, 0) }
}

#[test]
fn it_goes_straight_to_the_need_within_the_users_max_and_falls_to_their_min() {
    let mut world = adaptive_world(4);
    let app = world.start(application("etl", "minExecutors=2 maxExecutors=40"));
    world.pass(5);
    world.submit(app, tasks(100, 60));
    world.pass(3);
    assert_eq!(world.holds(app), 40);

    world.pass_until_done(app);
    world.pass(5);
    assert_eq!((world.holds(app), world.launches_of(app).len()), (2, 40));
    world.pass(120);
    assert!(
        world.engine.poll_deadline() > Some(world.now + Millis::from_secs(600)),
        "it is not woken while it idles"
    );
}

#[test]
fn short_tasks_summon_no_executor_that_would_arrive_too_late() {
    let launched = |policy: &str| {
        let mut world = adaptive_world(30);
        let app = world.start(application(
            "etl",
            &format!("initialExecutors=2 spark.executor.cores=4 spark.apportion.policy={policy}"),
        ));
        world.pass(31);
        world.submit(app, millis_each(8, 50));
        world.pass(1);
        world.submit(app, millis_each(1000, 50));
        assert!(world.pass_until_done(app) < Millis::from_secs(7));
        world.launches_of(app).len()
    };
    assert_eq!((launched("adaptive"), launched("spark")), (2, 18));
}

#[test]
fn many_short_stages_add_up_to_more_executors() {
    let mut world = adaptive_world(30);
    let app = world.start(application("etl", ""));
    let times: Vec<_> =
        (0..200).map(|_| (world.submit(app, tasks(8, 1)), world.pass_until_done(app)).1).collect();
    assert_eq!(times[199], Millis::from_secs(1));
}

#[test]
fn thinly_spread_tasks_are_gathered_and_none_is_killed() {
    let mut world = adaptive_world(4);
    let app = world.start(application("etl", "initialExecutors=4 spark.executor.cores=4"));
    world.pass(5);
    world.driver(app).spreads = true;
    // Four at any time, each on an executor of its own.
    for _ in 0..120 {
        world.submit(app, millis_each(1, 1000));
        world.pass_millis(250);
    }
    assert_eq!((world.holds(app), world.driver(app).killed_tasks), (1, 0));
}

#[test]
fn finished_jobs_shuffles_are_gathered_on_one_executor_and_cached_blocks_stay_where_they_are() {
    let mut world = adaptive_world(4);
    let app = world.run("initialExecutors=30", tasks(30, 10).writing(1));
    world.pass_until_done(app);
    // Writing them again would take one executor 300 s, so that is how long it waits, beyond the idle timeout.
    world.pass(350);
    assert_eq!((world.holds(app), world.driver(app).lost_shuffles.len()), (1, 0));
    world.pass(20);
    assert_eq!(world.holds(app), 0);

    let app = world.run("initialExecutors=3", tasks(3, 10));
    world.pass(5);
    [1, 2].into_iter().for_each(|executor| world.driver(app).cache(ExecutorId(executor), 7));
    world.pass(600);
    assert_eq!(world.executors(app), [1, 2].map(ExecutorId));
}

#[test]
fn a_streaming_query_settles_on_as_few_as_fit_its_trigger_and_grows_when_its_batches_do() {
    let mut world = adaptive_world(30);
    let app = world.start(application("etl", "initialExecutors=20"));
    world.pass(30);
    let mut batches = |count, size| -> Vec<_> {
        let batch = |_| {
            world.submit(app, tasks(size, 1));
            let took = world.pass_until_done(app);
            world.pass_millis(10_000_u64.saturating_sub(took.0));
            (world.holds(app), took)
        };
        (0..count).map(batch).collect()
    };
    let settling = batches(60, 20);
    assert!(
        settling.windows(2).all(|pair| pair[1].0 <= pair[0].0 && pair[1].0 + 4 >= pair[0].0),
        "{settling:?}"
    );
    assert!(settling.iter().all(|&(_, took)| took < Millis::from_secs(10)));
    assert!(settling[30..].iter().all(|&(executors, _)| executors == 4), "{settling:?}");

    assert!(batches(40, 200)[39].1 < Millis::from_secs(10));
}

#[test]
fn patience_trades_time_for_cost() {
    let [hasty, patient] = [0.25, 8.0].map(|patience| {
        let mut world = adaptive_world(30);
        let app = world.run(&format!("spark.apportion.patience={patience}"), tasks(1000, 2));
        (world.pass_until_done(app), world.launches_of(app).len())
    });
    assert!(hasty.0 < patient.0 && hasty.1 > 2 * patient.1, "{hasty:?} and {patient:?}");
}

#[test]
fn a_second_run_asks_at_once_for_what_the_first_turned_out_to_need_even_after_a_restart() {
    let mut world = adaptive_world(30);
    let run = |world: &mut World, name: &str| {
        let app = world.start(Registration { name: name.to_owned(), ..application("etl", "") });
        world.submit(app, tasks(100, 60));
        world.pass(1);
        let at_first = world.holds(app);
        world.pass_until_done(app);
        world.finish(app);
        world.pass(5);
        at_first
    };
    assert_eq!(run(&mut world, "nightly 2027-01-01"), 10);
    world.restart();
    assert_eq!((run(&mut world, "nightly 2027-01-02"), run(&mut world, "another")), (100, 10));
}

#[test]
fn the_last_executor_is_kept_longer_while_others_wait_for_capacity() {
    let kept_for = |others_tasks| {
        let tenants = ["etl", "batch"]
            .map(|name| TenantSpec { policy: Some(PolicyKind::Adaptive), ..tenant(name, []) });
        let mut world = World::new([("executors", 4)], tenants.into());
        let app = world.run("", tasks(1, 10));
        world.run_in("batch", "", tasks(others_tasks, 600));
        world.pass_until_done(app);
        world.pass_until(|world| world.executors(app).is_empty()).0 / 1000
    };
    assert_eq!((kept_for(3), kept_for(30)), (9, 61));
}
