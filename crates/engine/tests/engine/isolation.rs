//! A tenant can hurt only itself, and a guarantee is met with or without the holder's consent.

use std::assert_matches;

use apportion_engine::model::{Event, Snapshot, SnapshotPart, Stage, Status};
use apportion_engine::output::{Effect, Message};
use apportion_engine::reasons::{ContainerEvent, EndReason, ExitCause, Refusal};
use apportion_engine::*;
use apportion_testkit::driver::{Work, tasks};

use crate::world::{Launches, World, application, attached, guaranteed, tenant};

const GRACE: Millis = Millis::from_secs(30);

fn owner(executors: u64) -> TenantSpec {
    TenantSpec { grace_period: Some(GRACE), ..guaranteed("owner", executors) }
}

#[test]
fn reloads_do_not_move_the_time_of_a_kill() {
    let tenants = || vec![tenant("batch", []), owner(2)];
    let mut world = World::new([("executors", 4)], tenants());
    let batch = world.run_in("batch", "", tasks(4, 3600));
    world.pass(10);
    world.start(application("owner", "minExecutors=2"));
    for _ in 0..29 {
        world.pass(1);
        world.reload([("executors", 4)], tenants());
    }
    assert_eq!(world.driver(batch).killed_tasks, 0);
    world.pass(2);
    assert_eq!(world.driver(batch).killed_tasks, 2);
}

#[test]
fn a_small_guarantee_does_not_shelter_an_executor_that_is_far_larger() {
    let cores =
        |name: &str, cores| TenantSpec { guaranteed: [("cores", cores)].into(), ..TenantSpec::named(name) };
    let mut world = World::new([("cores", 16)], vec![cores("small", 1), cores("owner", 8)]);
    world.run_in("small", "spark.executor.cores=16", tasks(16, 3600));
    world.pass(10);
    let app = world.start(application("owner", "minExecutors=2 spark.executor.cores=4"));
    assert!(world.pass_until(|world| world.status(app).running == 2) < Millis::from_secs(600));
}

#[test]
fn an_attached_executor_that_arrives_after_its_grant_was_preempted_has_a_whole_grace_period() {
    let mut world = World::new([("executors", 2)], vec![tenant("batch", []), owner(2)]);
    world.start_latency = Millis::from_secs(20);
    let batch = world.start(attached("batch", "initialExecutors=2"));
    world.submit(batch, tasks(2, 3600));
    let app = world.start(application("owner", "minExecutors=2"));
    world.pass(20 + 29);
    assert_eq!((world.holds(batch), world.driver(batch).killed_tasks), (2, 0));
    world.pass(3);
    assert_eq!((world.holds(batch), world.holds(app)), (0, 2));
}

#[test]
fn an_ended_attached_applications_capacity_is_kept_while_its_executors_exit_and_is_not_billed() {
    let mut world = World::of(2);
    let first = world.start(attached("etl", "minExecutors=2"));
    let second = world.start(attached("etl", "minExecutors=1 spark.apportion.priority=-1"));
    world.pass(60);
    world.finish(first);
    let recorded = world.stored.usage.len();
    world.pass(9);
    assert_eq!(world.holds(second), 0);
    world.pass(2);
    assert_eq!(world.holds(second), 1);
    assert!(world.stored.usage[recorded..].iter().all(|usage| usage.app != first));
}

#[test]
fn a_driver_that_leaves_no_capacity_for_one_executor_is_refused_by_name() {
    let mut world = World::new([("memory", 10_240)], vec![tenant("etl", [])]);
    let with_driver = |memory| {
        attached(
            "etl",
            &format!("spark.submit.deployMode=cluster spark.executor.memory=4g spark.driver.memory={memory}"),
        )
    };
    let refusal = world.try_start(with_driver("6g")).unwrap_err();
    assert_matches!(refusal, Refusal::DriverTooLarge { .. });
    assert!(refusal.to_string().contains("spark.driver.memory"), "{refusal}");
    assert!(world.try_start(with_driver("5g")).is_ok());
}

#[test]
fn the_application_that_takes_a_token_past_its_memory_ends_and_frees_it() {
    let mut world = World::of(10);
    world.set_options(Options { memory_per_token: 1 << 20, ..Options::default() });
    let start = |world: &mut World, token: &str| {
        let app = world.start(Registration { token: token.to_owned(), ..attached("etl", "") });
        world.send(app, [Event::ExecutorAdded(ExecutorId(1), ProfileId::DEFAULT)]);
        app
    };
    let report = |world: &mut World, app, shuffles| {
        world.send(app, (0..shuffles).map(|id| Event::ShuffleReceived(ExecutorId(1), ShuffleId(id))));
        world.driver(app).ended.clone()
    };
    let (modest, greedy) = (start(&mut world, "a"), start(&mut world, "a"));
    assert_eq!(report(&mut world, modest, 1000), None);
    assert_eq!(report(&mut world, greedy, 100_000), Some(EndReason::TokenMemory(1 << 20)));
    assert_eq!(report(&mut world, modest, 2000), None);
}

#[test]
fn a_container_has_the_node_that_the_cluster_manager_names() {
    let mut world = World::of(1);
    let app = world.start(application("etl", "minExecutors=1"));
    world.pass(5);
    world.notify(app, ExecutorId(1), ContainerEvent::Present { node: Some("node-7".to_owned()) });
    world.notify(app, ExecutorId(1), ContainerEvent::Present { node: None });
    let explanation = world.engine.explain(world.now, app, |_| true).unwrap();
    assert_eq!(explanation.executors[0].node.as_deref(), Some("node-7"));
}

#[test]
fn a_large_allocation_is_made_over_several_polls_so_that_others_are_heard_between() {
    let tenants = Tenants::new(TenantSpec::default(), vec![TenantSpec::named("etl")]).unwrap();
    let (mut engine, now) = (Engine::new(tenants, Options::default()), Time(1000));
    let app = engine.handle_hello(now, attached("etl", "minExecutors=100000"), Arrival::NEW).unwrap();
    let mut polls = 1;
    drop(engine.poll_output(now));
    while engine.poll_deadline().is_some_and(|at| at <= now) {
        drop(engine.poll_output(now));
        polls += 1;
    }
    assert!(polls > 1);
    assert_eq!(engine.application_status(now, app).unwrap().starting, 100_000);
}

/// The one that docs/architecture.md follows.
#[test]
fn a_guarantee_gets_an_idle_executor_at_once_a_drained_one_later_and_the_last_by_a_kill() {
    let mut world = World::new([("executors", 3)], vec![tenant("batch", []), owner(3)]);
    let batch = world.start(application("batch", "initialExecutors=3"));
    world.pass(3);
    world.submit(batch, tasks(1, 3600));
    world.submit(batch, tasks(1, 10));
    let (notebook, start) = (world.start(application("owner", "minExecutors=3")), world.now);
    world.pass(60);
    let launches = world.launched.iter().filter(|(_, id)| id.app == notebook);
    let seconds: Vec<_> = launches.map(|&(at, _)| (at - start).0 / 1000).collect();
    assert_eq!((seconds, world.driver(batch).killed_tasks), (vec![1, 11, 31], 1));
}

/// The tenant's application asks for this many, and must have them a few seconds after its grace period.
#[track_caller]
fn assert_guarantee_is_met(world: &mut World, tenant: &str, executors: u32) {
    let app = world.start(application(tenant, &format!("minExecutors={executors}")));
    world.pass(30 + 5);
    assert_eq!(world.status(app).running, executors);
}

fn start_declining(world: &mut World, tenant: &str, executors: u32) -> AppId {
    let app = world.run_in(tenant, &format!("initialExecutors={executors}"), tasks(executors, 3600));
    world.declining.insert(app);
    world.pass(10);
    app
}

#[test]
fn a_parents_guarantee_does_not_let_one_child_decline_what_another_is_guaranteed() {
    let child = TenantSpec { name: "parent/owner".to_owned(), ..owner(5) };
    let mut world =
        World::new([("executors", 10)], vec![guaranteed("parent", 10), tenant("parent/batch", []), child]);
    start_declining(&mut world, "parent/batch", 10);
    assert_guarantee_is_met(&mut world, "parent/owner", 5);
}

#[test]
fn a_guarantee_of_one_resource_does_not_let_a_driver_decline_to_release_executors_without_it() {
    let batch = TenantSpec { guaranteed: [("gpu", 1)].into(), ..TenantSpec::named("batch") };
    let mut world = World::new([("executors", 10), ("gpu", 1)], vec![batch, owner(5)]);
    world.start(application(
        "batch",
        "minExecutors=1 spark.executor.resource.gpu.amount=1 spark.task.resource.gpu.amount=1",
    ));
    start_declining(&mut world, "batch", 9);
    assert_guarantee_is_met(&mut world, "owner", 5);
}

#[test]
fn a_driver_cannot_decline_to_release_capacity_that_a_reload_has_kept_back_from_lending() {
    let mut world = World::new([("executors", 10)], vec![tenant("batch", [])]);
    start_declining(&mut world, "batch", 10);
    let lends_nothing = TenantSpec { lending_limit: [("executors", 0)].into(), ..owner(5) };
    world.reload([("executors", 10)], vec![tenant("batch", []), lends_nothing]);
    assert_guarantee_is_met(&mut world, "owner", 5);
}

#[test]
fn an_executor_of_a_profile_that_its_driver_has_not_declared_again_cannot_stall_a_preemption() {
    let mut world = World::new([("executors", 2)], vec![tenant("batch", []), owner(2)]);
    world.launches = Launches::Hang;
    let batch = world.start(application("batch", ""));
    let profile = world.add_profile(batch, 1, [("cores", 1)]);
    world.submit(batch, Work { profile, ..tasks(2, 3600) });
    world.pass(5);
    world.restart();
    world.driver(batch).cancel_jobs();
    world.reconnect(batch).unwrap();
    world.send(batch, [1, 2].map(|id| Event::ExecutorAdded(ExecutorId(id), profile)));
    world.launches = Launches::Work;
    assert_guarantee_is_met(&mut world, "owner", 2);
}

#[test]
fn an_attached_driver_that_returns_late_keeps_the_executors_within_its_guarantee() {
    let mut world = World::new([("executors", 4)], vec![tenant("batch", []), owner(2)]);
    let app = world.start(attached("owner", "initialExecutors=2"));
    world.submit(app, tasks(2, 3600));
    let batch = world.run_in("batch", "", tasks(4, 3600));
    world.pass(10);
    let executors = world.executors(app);
    // What it has while it is taken for dead is overshoot.
    world.disconnect(app);
    world.overshoot = 2;
    world.pass(130);
    assert_eq!(world.holds(batch), 4);

    world.reconnect(app).unwrap();
    world.pass(60);
    assert_eq!((world.executors(app), world.driver(app).killed_tasks, world.holds(batch)), (executors, 0, 2));
}

#[test]
fn a_reservation_that_a_guarantee_comes_to_cover_preempts_at_once() {
    let mut world = World::new([("executors", 12)], vec![tenant("batch", []), owner(8)]);
    let first = world.start(application("owner", "minExecutors=2"));
    world.start(application("batch", "minExecutors=8"));
    let small = world.run_in("batch", "minExecutors=2", tasks(10_000, 1));
    world.pass(5);
    let gang = world.run_in("owner", "", tasks(8, 3600).barrier());
    // Each time that a little capacity is freed, the gang is skipped.
    for _ in 0..2 {
        world.pass(11);
        world.kill(small, world.executors(small)[0], ExitCause::Evicted);
    }
    assert!(world.waits_because(gang).contains("is allocated to it"), "{}", world.waits_because(gang));
    world.finish(first);
    assert!(world.pass_until(|world| world.status(gang).running == 8) < Millis::from_secs(30 + 5));
}

#[test]
fn overshoot_is_killed_after_the_grace_period_though_its_driver_declines_and_nobody_waits() {
    let mut world = World::new([("executors", 2)], vec![owner(2)]);
    let app = world.start(attached("owner", "initialExecutors=2"));
    world.declining.insert(app);
    world.submit(app, tasks(3, 3600));
    world.pass(10);
    world.start_one_too_many(app);
    world.pass(29);
    assert_eq!((world.executors(app).len(), world.driver(app).killed_tasks), (3, 0));
    world.pass(3);
    assert_eq!(world.driver(app).killed_tasks, 1);
}

/// An attached application of `owner`, which is guaranteed 2 of 4 executors.
fn owner_beside_a_borrower() -> (World, AppId) {
    let mut world = World::new([("executors", 4)], vec![tenant("batch", []), owner(2)]);
    let app = world.start(attached("owner", ""));
    world.submit(app, tasks(2, 20));
    world.pass(10);
    world.run_in("batch", "", tasks(4, 3600));
    (world, app)
}

/// What it has while it is taken for dead is overshoot, and the borrower gets its capacity.
fn stay_away(world: &mut World, app: AppId) {
    world.disconnect(app);
    world.overshoot = 2;
    world.pass(130);
    assert_eq!(world.charged("batch", "executors"), 4);
}

#[test]
fn an_idle_driver_that_returns_late_keeps_its_cache_within_its_guarantee() {
    let (mut world, app) = owner_beside_a_borrower();
    let executors = world.executors(app);
    executors.iter().for_each(|&executor| world.driver(app).cache(executor, 1));
    world.pass(30);
    stay_away(&mut world, app);
    world.reconnect(app).unwrap();
    world.pass(60);
    assert_eq!((world.executors(app), world.driver(app).lost_blocks), (executors, 0));
    assert_eq!(world.charged("owner", "executors"), 2);
}

#[test]
fn a_driver_that_returns_late_to_a_new_leader_keeps_its_tasks_within_its_guarantee() {
    let (mut world, app) = owner_beside_a_borrower();
    world.submit(app, tasks(2, 3600));
    world.pass(30);
    let executors = world.executors(app);
    stay_away(&mut world, app);
    world.restart();
    for app in Vec::from_iter(world.drivers.keys().copied()).into_iter().rev() {
        world.reconnect(app).unwrap();
    }
    world.pass(60);
    assert_eq!((world.executors(app), world.driver(app).killed_tasks), (executors, 0));
    assert_eq!(world.charged("owner", "executors"), 2);
}

/// It has had one busy executor too many for 10 s.
fn draining_overshoot() -> (World, AppId) {
    let mut world = World::new([("executors", 2)], vec![owner(2)]);
    let app = world.start(attached("owner", "initialExecutors=2"));
    world.submit(app, tasks(3, 3600));
    world.pass(10);
    world.start_one_too_many(app);
    world.pass(10);
    (world, app)
}

#[track_caller]
fn assert_one_task_is_killed_in(world: &mut World, app: AppId, seconds: u64) {
    world.pass(seconds - 1);
    assert_eq!(world.driver(app).killed_tasks, 0);
    world.pass(3);
    assert_eq!(world.driver(app).killed_tasks, 1);
}

#[test]
fn a_new_leader_kills_overshoot_that_was_draining_a_grace_period_later() {
    let (mut world, app) = draining_overshoot();
    world.restart();
    world.reconnect(app).unwrap();
    assert_one_task_is_killed_in(&mut world, app, 30);
}

#[test]
fn a_longer_grace_period_postpones_the_kill_of_overshoot_and_does_not_call_it_off() {
    let (mut world, app) = draining_overshoot();
    let patient = TenantSpec { grace_period: Some(Millis::from_secs(120)), ..owner(2) };
    world.reload([("executors", 2)], vec![patient]);
    assert_one_task_is_killed_in(&mut world, app, 110);
}

#[test]
fn a_gang_that_its_own_tenant_cannot_serve_still_preempts_a_borrower() {
    // Large enough for a trial that fails to be put off, which is too large for a `World`.
    let cluster = TenantSpec { max: [("executors", 5000)].into(), ..TenantSpec::default() };
    let tenants = Tenants::new(cluster, vec![tenant("batch", []), owner(4500)]).unwrap();
    let (mut engine, mut now) = (Engine::new(tenants, Options::default()), Time(0));
    let mut start = |tenant, executors: u32| {
        let who = attached(tenant, &format!("initialExecutors={executors}"));
        let who = Registration { resume_key: executors.to_string(), ..who };
        engine.handle_hello(now, who, Arrival::NEW).unwrap()
    };
    let (_sibling, _borrower, gang) = (start("owner", 1500), start("batch", 3500), start("owner", 0));
    (0..10).for_each(|_| drop(engine.poll_output(now)));
    engine.handle_events(
        now,
        gang,
        &[Event::StageSubmitted(Stage { tasks: 3000, barrier: true, ..Stage::default() })],
    );
    while now < Time(0) + GRACE + Millis::from_secs(5) {
        drop(engine.poll_output(now));
        now = now.max(engine.poll_deadline().unwrap());
    }
    assert_eq!(engine.application_status(now, gang).unwrap().starting, 3000);
}

#[test]
fn no_executor_is_taken_for_empty_until_the_last_part_of_a_snapshot_has_come() {
    let mut world = World::of(2);
    let app = world.run("initialExecutors=2", tasks(2, 5));
    world.pass(20);
    let caching = world.executors(app)[0];
    world.driver(app).cache(caching, 1);
    world.pass(1);

    let mut snapshot = Snapshot { is_partial: true, ..world.driver(app).snapshot() };
    let blocks = std::mem::take(&mut snapshot.blocks);
    world.engine.handle_snapshot(world.now, app, snapshot);
    world.pass(120);
    assert_eq!(world.holds(app), 2);
    world.engine.handle_snapshot_part(
        world.now,
        app,
        &SnapshotPart { blocks, holders: Vec::new(), is_last: true },
    );
    world.pass(5);
    assert_eq!((world.executors(app), world.driver(app).lost_blocks), (vec![caching], 0));
}

#[test]
fn a_huge_applications_idle_executors_are_released_over_several_ticks() {
    let tenants = Tenants::new(TenantSpec::default(), vec![TenantSpec::named("etl")]).unwrap();
    let (mut engine, mut now) = (Engine::new(tenants, Options::default()), Time(0));
    let app = engine.handle_hello(now, attached("etl", "executorIdleTimeout=1s"), Arrival::NEW).unwrap();
    let added = (1..=30_000).map(|id| Event::ExecutorAdded(ExecutorId(id), ProfileId::DEFAULT));
    engine.handle_events(now, app, &added.collect::<Vec<_>>());
    let mut batches = Vec::new();
    while now < Time(5000) {
        for effect in engine.poll_output(now).effects {
            if let Effect::Tell(_, Message::Release(release)) = effect {
                batches.push(release.executors.len());
            }
        }
        now = now.max(engine.poll_deadline().unwrap());
    }
    // The last one stays as their peer until the driver has answered.
    assert_eq!(batches, [20_000, 9999]);
}

#[test]
fn a_preemption_between_the_parts_of_a_snapshot_takes_the_executor_that_has_no_cache() {
    let mut world = World::new([("executors", 2)], vec![tenant("batch", []), owner(1)]);
    let app = world.run_in("batch", "initialExecutors=2", tasks(2, 5));
    world.pass(20);
    let caching = world.executors(app)[1];
    world.driver(app).cache(caching, 1);
    world.pass(1);

    let mut snapshot = Snapshot { is_partial: true, ..world.driver(app).snapshot() };
    let blocks = std::mem::take(&mut snapshot.blocks);
    world.engine.handle_snapshot(world.now, app, snapshot);
    world.start(application("owner", "minExecutors=1"));
    let last = SnapshotPart { blocks, holders: Vec::new(), is_last: true };
    world.engine.handle_snapshot_part(world.now, app, &last);
    world.pass(10);
    assert_eq!(world.executors(app), [caching]);
}

#[test]
fn overshoot_has_a_whole_grace_period_though_another_executor_has_long_been_leaving() {
    let mut world = World::new([("executors", 2)], vec![owner(0), tenant("other", [])]);
    let app = world.start(attached("owner", "initialExecutors=2"));
    world.submit(app, tasks(2, 3600));
    world.pass(10);
    // Its fair share cordons one executor, and may not kill it.
    world.run_in("other", "", tasks(1, 3600));
    world.pass(100);
    world.submit(app, tasks(1, 3600));
    world.start_one_too_many(app);
    assert_one_task_is_killed_in(&mut world, app, 30);
}

#[test]
fn a_guarantee_is_met_from_a_borrower_before_its_own_applications_preempt_each_other() {
    let mut world = World::new([("executors", 3)], vec![tenant("batch", []), owner(3)]);
    let first = world.run_in("owner", "", tasks(2, 3600));
    world.pass(10);
    world.run_in("batch", "", tasks(1, 3600));
    world.pass(10);
    assert_guarantee_is_met(&mut world, "owner", 1);
    assert_eq!(world.driver(first).releases, 0);
}

#[test]
fn a_new_leader_does_not_drain_a_second_executor_for_what_the_last_one_had_preempted() {
    let mut world = World::new([("executors", 2)], vec![guaranteed("batch", 1), owner(1)]);
    let batch = world.run_in("batch", "", tasks(2, 3600));
    world.pass(10);
    let app = world.start(application("owner", "minExecutors=1"));
    world.pass(5);
    world.restart();
    world.reconnect(app).unwrap();
    world.pass(1);
    world.reconnect(batch).unwrap();
    world.pass(1);
    let is_cordoned: Vec<_> =
        world.driver(batch).executors.values().map(|executor| executor.status != Status::Active).collect();
    assert_eq!(is_cordoned, [true, false]);
    world.pass(35);
    assert_eq!((world.status(app).running, world.status(batch).running), (1, 1));
}

#[test]
fn two_drivers_that_wait_for_the_same_capacity_do_not_preempt_each_other_in_turn() {
    let cluster = TenantSpec { max: [("cores", 3)].into(), ..TenantSpec::default() };
    let tenants = Tenants::new(cluster, vec![TenantSpec::named("etl")]).unwrap();
    let (mut engine, now) = (Engine::new(tenants, Options::default()), Time(0));
    let start = |engine: &mut Engine, key: &str, settings| {
        let who = Registration { resume_key: key.to_owned(), ..attached("etl", settings) };
        let app = engine.handle_hello(now, who, Arrival::NEW).unwrap();
        drop(engine.poll_output(now));
        app
    };
    let holder = start(&mut engine, "holder", "minExecutors=3");
    for key in ["first", "second"] {
        start(&mut engine, key, "initialExecutors=1 spark.submit.deployMode=cluster");
    }
    // Its capacity stays in use while its executors exit, so an allocation of it is pending.
    engine.handle_end(now, holder, EndReason::Finished);
    (0..3).for_each(|_| drop(engine.poll_output(now)));
    assert!(engine.poll_deadline().unwrap() > now);
}
