//! Borrowed capacity comes back, cheapest first and with no work lost.

use apportion_engine::model::Event;
use apportion_engine::*;
use apportion_testkit::driver::{Work, tasks};

use crate::world::{World, application, attached, guaranteed, tenant};

/// `batch` has no guarantee, and `notebooks` has one.
fn world(executors: u64, guarantee: u64) -> World {
    World::new([("executors", executors)], vec![tenant("batch", []), guaranteed("notebooks", guarantee)])
}

#[test]
fn the_first_application_takes_everything_and_gives_half_back() {
    for first in [application("a", ""), attached("a", "")] {
        let mut world = World::new([("executors", 100)], vec![guaranteed("a", 50), guaranteed("b", 50)]);
        let a = world.start(first);
        world.submit(a, tasks(100_000, 20));
        world.pass(30);
        assert_eq!(world.holds(a), 100);

        let b = world.run_in("b", "initialExecutors=50", tasks(50, 1000));
        let took = world.pass_until(|world| {
            assert!(world.status(a).running >= 50);
            world.status(b).running == 50
        });
        assert!(
            took <= Millis::from_secs(20 + 1 + 2 + 1),
            "one task, one exit and one start, but it took {took}"
        );

        let moves = (world.launched.len(), world.driver(a).releases);
        world.pass(300);
        assert_eq!((world.launched.len(), world.driver(a).releases), moves, "nothing moves afterwards");
        assert!(!world.driver(a).lost_work);
    }
}

#[test]
fn the_borrower_gets_the_capacity_again_when_the_owner_is_done() {
    let mut world = world(4, 2);
    let batch = world.run_in("batch", "", tasks(1000, 2));
    world.pass(10);
    let notebook = world.run_in("notebooks", "executorIdleTimeout=5s", tasks(4, 1));
    assert!(world.pass_until_done(notebook) < Millis::from_secs(10));
    world.pass(10);
    assert_eq!((world.holds(batch), world.holds(notebook), world.driver(batch).lost_work), (4, 0, false));
}

#[test]
fn without_any_guarantee_a_newcomer_gets_its_fair_share_by_draining() {
    let mut world = World::of(8);
    let first = world.run("", tasks(10_000, 5));
    world.pass(20);
    let second = world.run("", tasks(10_000, 5));
    world.pass(20);
    assert_eq!((world.holds(first), world.holds(second), world.driver(first).lost_work), (4, 4, false));
}

#[test]
fn the_cheapest_executors_go_first() {
    let mut world = world(4, 2);
    let batch = world.start(application("batch", "initialExecutors=4"));
    world.pass(3);
    let execution = Some(ExecutionId(1));
    world.submit(batch, tasks(1, 1000));
    world.submit(batch, Work { execution, ..tasks(1, 2).writing(1) });
    world.submit(batch, tasks(1, 2).writing(2));
    world.pass(3);

    // Executor 1 runs a long task, 2 holds a live shuffle, 3 a dead one, and 4 nothing.
    let notebook = world.start(application("notebooks", "minExecutors=2"));
    assert!(world.pass_until(|world| world.status(notebook).running == 2) < Millis::from_secs(5));
    assert_eq!(world.executors(batch), [ExecutorId(1), ExecutorId(2)]);
    assert_eq!((world.driver(batch).killed_tasks, world.driver(batch).lost_shuffles.len()), (0, 0));
}

#[test]
fn what_has_not_started_goes_before_anything_that_has() {
    let mut world = world(4, 2);
    let batch = world.run_in("batch", "", tasks(2, 1000));
    world.pass(10);
    world.start_latency = Millis::from_secs(30);
    world.submit(batch, tasks(2, 1000));
    world.pass(5);
    world.start(application("notebooks", "minExecutors=2"));
    world.pass(2);
    assert_eq!((world.holds(batch), world.status(batch).running), (2, 2));
}

#[test]
fn an_idle_executor_in_another_application_goes_before_a_busy_one() {
    let mut world = world(6, 1);
    let idle = world.start(application("batch", "initialExecutors=2"));
    world.submit(idle, tasks(2, 10));
    let busy = world.run_in("batch", "", tasks(4, 1000));
    world.pass(20);
    world.start(application("notebooks", "minExecutors=1"));
    world.pass(5);
    assert_eq!((world.holds(idle), world.status(busy).running), (1, 4));
}

#[test]
fn executors_pinned_by_a_finished_jobs_shuffle_fall_to_one_at_its_timeout_or_when_another_waits() {
    for another_waits in [false, true] {
        let mut world = world(30, 0);
        let app =
            world.run_in("batch", "minExecutors=1 shuffleTracking.timeout=10min", tasks(30, 20).writing(1));
        world.pass(120);
        assert_eq!(world.holds(app), 30);
        if another_waits {
            world.run_in("notebooks", "", tasks(100, 1000));
        }
        world.pass(if another_waits { 20 } else { 600 });
        assert_eq!(world.holds(app), 1);
        assert_eq!(
            world.driver(app).lost_shuffles.is_empty(),
            another_waits,
            "what is taken early is migrated"
        );
    }
}

#[test]
fn an_idle_applications_last_executor_goes_last() {
    let mut world = World::of(3);
    let notebook = world.run("executorIdleTimeout=1h", tasks(3, 10));
    world.pass_until_done(notebook);
    let batch = world.run("", tasks(1000, 10));
    world.pass(20);
    assert_eq!((world.holds(notebook), world.holds(batch)), (1, 2));
    world.pass(20);
    assert_eq!((world.holds(notebook), world.holds(batch)), (0, 3));
}

#[test]
fn a_busy_holder_of_needed_shuffle_is_drained_and_its_blocks_are_migrated() {
    let mut world = World::of(4);
    let batch = world.run("", tasks(1000, 5).writing(1));
    world.pass(30);
    let other = world.run("", tasks(1000, 5));
    world.pass(20);
    assert_eq!((world.holds(batch), world.holds(other), world.driver(batch).lost_work), (2, 2, false));
}

#[test]
fn with_migration_off_shuffle_is_not_taken_for_fairness() {
    let off = TenantSpec { migrate: Some(false), ..tenant("etl", []) };
    for (spec, settings) in [(off, ""), (tenant("etl", []), "spark.decommission.enabled=false")] {
        let mut world = World::new([("executors", 4)], vec![spec]);
        let batch = world.run(settings, tasks(200, 5).writing(1));
        world.pass(30);
        let other = world.run("", tasks(1000, 5));
        world.pass(100);
        assert_eq!((world.status(batch).running, world.holds(other)), (4, 0));

        world.pass_until_done(batch);
        world.pass(20);
        assert_eq!(world.holds(other), 0, "a later job may read it");
        world.send(batch, [Event::ShuffleCleaned(ShuffleId(1))]);
        world.pass(20);
        assert!(world.holds(other) >= 3 && !world.driver(batch).lost_work);
    }
}

#[test]
fn fairness_never_kills_a_task_but_a_guarantee_does_after_the_grace_period() {
    for (guarantee, killed) in [(0, 0), (2, 2)] {
        let mut world = world(4, guarantee);
        let batch = world.run_in("batch", "", tasks(4, 3600));
        world.pass(10);
        let notebook = world.start(application("notebooks", "minExecutors=2"));
        world.pass(119);
        assert_eq!((world.holds(notebook), world.driver(batch).killed_tasks), (0, 0));
        world.pass(600);
        assert_eq!((world.holds(notebook) as u32, world.driver(batch).killed_tasks), (killed, killed));
    }
}

#[test]
fn a_guarantee_cuts_short_a_drain_that_fairness_began() {
    let mut world = World::new(
        [("executors", 4)],
        vec![tenant("batch", []), tenant("other", []), guaranteed("notebooks", 1)],
    );
    let batch = world.run_in("batch", "", tasks(4, 3600));
    world.pass(10);
    world.start(application("other", "minExecutors=2"));
    world.pass(300);
    let notebook = world.start(application("notebooks", "minExecutors=1"));
    world.pass(300);
    assert_eq!(world.holds(notebook), 1);
    assert_eq!(world.driver(batch).killed_tasks, 1, "one task for one guaranteed executor");
}

#[test]
fn a_minimum_is_kept_unless_it_is_borrowed_from_a_guarantee() {
    for settings in ["minExecutors=4", "enabled=false spark.executor.instances=4"] {
        for (guarantee, kept) in [(0, 4), (1, 3)] {
            let mut world = world(4, guarantee);
            let batch = world.start(application("batch", settings));
            world.run_in("notebooks", "", tasks(100, 1000));
            world.pass(60);
            assert_eq!(world.holds(batch), kept, "{settings}");
        }
    }
}

#[test]
fn a_running_gang_is_one_victim_and_the_last() {
    let mut world = world(6, 3);
    let gang = world.run_in("batch", "", tasks(4, 3600).barrier());
    let plain = world.run_in("batch", "", tasks(1000, 10));
    world.pass(20);
    world.start(application("notebooks", "minExecutors=2"));
    world.pass(300);
    assert_eq!((world.status(gang).running, world.holds(plain)), (4, 0));

    world.start(application("notebooks", "minExecutors=1"));
    world.pass(300);
    assert_eq!((world.holds(gang), world.driver(gang).killed_tasks), (0, 4));
}

#[test]
fn a_local_checkpoint_follows_a_preemption() {
    let mut world = World::of(2);
    let app = world.run("", tasks(2, 10));
    world.pass(8);
    world.send(app, [Event::RddCheckpointed(RddId(5))]);
    world.executors(app).into_iter().for_each(|executor| world.driver(app).cache(executor, 5));
    let other = world.run("", tasks(100, 1000));
    world.pass(600);
    assert_eq!((world.holds(app), world.holds(other), world.driver(app).lost_blocks), (1, 1, 0));
}

#[test]
fn a_drain_is_resumed_after_a_restart() {
    let mut world = World::of(4);
    let batch = world.run("", tasks(8, 100).writing(1));
    world.pass(110);
    let other = world.run("", tasks(100, 1000));
    world.pass_until(|world| world.status(batch).leaving == 2);

    world.restart();
    [batch, other].into_iter().for_each(|app| world.reconnect(app).unwrap());
    world.pass(110);
    assert!(world.holds(other) >= 2 && world.driver(batch).lost_shuffles.is_empty());
}

#[test]
fn a_large_executor_takes_several_small_ones_or_none() {
    // On four cores, the two would only change places.
    for (cores, expected) in [(10, (6, 1)), (4, (4, 0))] {
        let mut world = World::new([("cores", cores)], vec![tenant("etl", [])]);
        let small = world.run("", tasks(10_000, 5));
        world.pass(20);
        let large = world.run("spark.executor.cores=4", tasks(1000, 1000));
        world.pass(60);
        assert_eq!((world.holds(small), world.holds(large)), expected);
        assert_eq!(
            world.driver(small).releases == 0,
            expected.1 == 0,
            "nothing is taken unless it is enough"
        );
    }
}

#[test]
fn a_large_executor_is_not_starved_by_a_stream_of_small_ones() {
    let mut world = World::new([("cores", 4)], vec![tenant("etl", [])]);
    let mut small: Vec<_> = (0..4).map(|_| world.start(application("etl", "minExecutors=1"))).collect();
    let large = world.run("spark.executor.cores=4", tasks(1, 1000));
    for _ in 0..8 {
        // A new small one comes whenever one ends, so four cores are never free by themselves.
        small.push(world.start(application("etl", "minExecutors=1")));
        world.pass(10);
        let oldest = small.iter().position(|&app| world.holds(app) > 0);
        oldest.into_iter().for_each(|at| world.finish(small.remove(at)));
        world.pass(2);
    }
    assert_eq!(world.holds(large), 1);
}

#[test]
fn capacity_that_is_kept_for_a_large_executor_is_not_kept_for_ever() {
    let mut world = World::new([("cores", 4)], vec![tenant("etl", [])]);
    world.start(application("etl", "minExecutors=1"));
    world.run("spark.executor.cores=4", tasks(1, 1000));
    world.pass(5);
    let early = world.start(application("etl", "minExecutors=1"));
    world.pass(20);
    let late = world.start(application("etl", "minExecutors=1"));
    world.pass(100);
    assert_eq!((world.holds(early), world.holds(late)), (1, 0));
    world.pass(25);
    assert_eq!(world.holds(late), 1);
}

#[test]
fn a_tenant_whose_share_falls_as_its_own_applications_even_out_does_not_preempt_for_it() {
    let mut world =
        World::new([("cores", 18), ("memory", 16 * 1024)], vec![tenant("a", []), tenant("b", [])]);
    let apps = [("a", 1, 2047, 6), ("b", 2, 1023, 4), ("b", 1, 1023, 4)].map(|(tenant, cores, mib, max)| {
        let shape = format!(
            "spark.executor.cores={cores} spark.executor.memory={mib}m spark.executor.memoryOverhead=1"
        );
        world.run_in(tenant, &format!("maxExecutors={max} {shape}"), tasks(10_000, 7))
    });
    world.pass(100);
    let launches = world.launched.len();
    world.pass(600);
    assert_eq!((world.launched.len(), apps.iter().all(|&app| world.holds(app) >= 2)), (launches, true));
}

#[test]
fn an_executor_that_a_guarantee_cordoned_and_then_did_not_need_goes_back_to_work() {
    let mut world = world(1, 1);
    let batch = world.run_in("batch", "", tasks(100, 5).writing(1));
    world.pass(20);
    let notebook = world.start(application("notebooks", "minExecutors=1"));
    world.pass(20);
    assert_eq!(world.status(batch).leaving, 1);

    world.finish(notebook);
    world.pass_until_done(batch);
    assert_eq!((world.launches_of(batch).len(), world.driver(batch).lost_work), (1, false));
}

#[test]
fn a_last_executor_whose_data_cannot_move_works_on_through_the_grace_period() {
    let mut world = World::new([("executors", 1)], vec![tenant("batch", []), guaranteed("owner", 1)]);
    let batch = world.run_in("batch", "", tasks(10, 5).writing(1));
    world.pass(20);
    let owner = world.run_in("owner", "", tasks(1, 1));

    assert!(
        world.pass_until_done(owner) < Millis::from_secs(45),
        "the batch ended first, and nothing was killed"
    );
    assert!(world.driver(batch).is_done() && !world.driver(batch).lost_work);
}
