//! What a report costs depends on its own size, and not on the numbers in it or on how much was reported before.
//!
//! Each test repeats a small report so often that visiting everything each time would take many times the budget.

use std::time::Duration;

use apportion_engine::conf::{Profile, ProfileRequest, Settings};
use apportion_engine::model::*;
use apportion_engine::*;
use apportion_testkit::preemption::{Holder, Preemption};
use rustix::time::{ClockId, clock_gettime};

use crate::world::{application, attached};

const NOW: Time = Time(0);
/// Of this thread's CPU, in a build without optimisation.
const BUDGET: Duration = Duration::from_secs(2);

fn cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap()
}

#[track_caller]
fn assert_cheap(times: u32, mut step: impl FnMut(u32)) {
    let start = cpu_time();
    for n in 0..times {
        step(n);
        assert!(cpu_time() - start < BUDGET, "the budget lasted for {n} of {times} steps");
    }
}

fn model(profiles: u32, executors: u32) -> Model {
    let conf = application("etl", "").conf;
    let profile = Profile::default_of(&conf).unwrap();
    let mut model = Model::new(Settings::parse(&conf, false).unwrap(), profile.clone());
    model.profiles.extend((1..profiles).map(|id| (ProfileId(id), profile.clone())));
    for id in 0..executors {
        model.apply(NOW, &Event::ExecutorAdded(ExecutorId(id), ProfileId::DEFAULT));
    }
    model
}

fn stage(number: u32, tasks: u32, profile: u32) -> Stage {
    let id = StageAttempt { stage: StageId(number), attempt: 0 };
    Stage { id, tasks, profile: ProfileId(profile), barrier: false }
}

fn job(id: u32, shuffle: u32) -> Event {
    let shuffles = vec![ShuffleStage { stage: StageId(shuffle), shuffle: ShuffleId(shuffle), remote: false }];
    Event::JobStarted(Box::new(Job { id: JobId(id), execution: None, shuffles }))
}

#[test]
fn a_stage_of_a_hundred_million_tasks_costs_no_more_than_a_small_one() {
    const TASKS: u32 = 100_000_000;
    let snapshot = |ranges| {
        let state =
            StageState { stage: stage(0, TASKS, 0), pending: vec![1..TASKS; ranges], ..Default::default() };
        Snapshot { stages: vec![state], ..Snapshot::default() }
    };
    let mut model = model(1, 0);
    assert_cheap(100, |_| model.replace(NOW, snapshot(200)));
    assert_cheap(10_000, |_| model.replace(NOW, snapshot(1)));
    model.apply(NOW, &Event::TaskStarted(Task { index: TASKS - 2, ..Task::default() }));
    assert_eq!(model.demand.load(ProfileId::DEFAULT).pending, u64::from(TASKS - 2));
    assert!(model.footprint() < 10_000);
}

#[test]
fn a_gang_is_found_without_visiting_the_barrier_stages() {
    let mut model = model(1000, 0);
    let gangs = (0..50_000).map(|n| (ProfileId(n % 1000), 1 + n / 1000)).collect();
    model.replace(NOW, Snapshot { gangs, ..Snapshot::default() });
    assert_cheap(40_000, |n| {
        model.apply(
            NOW,
            &Event::StageSubmitted(Stage { barrier: true, ..stage(n, 100 + n / 1000, n % 1000) }),
        );
        assert_eq!(model.gang(ProfileId(n % 1000)), 100 + n / 1000);
    });
    assert_cheap(40_000, |n| {
        model.apply(NOW, &Event::StageCompleted(stage(n, 0, 0).id));
    });
    assert_eq!(model.gang(ProfileId(999)), 50);
}

#[test]
fn an_event_about_a_job_a_shuffle_or_an_rdd_does_not_visit_every_executor() {
    let mut model = model(1, 20_000);
    for id in 0..20_000 {
        model.apply(NOW, &Event::ShuffleReceived(ExecutorId(id), ShuffleId(0)));
    }
    let events = [
        job(0, 0),
        Event::JobEnded(JobId(0)),
        Event::ShuffleCleaned(ShuffleId(1)),
        Event::RddUnpersisted(RddId(1)),
    ];
    assert_cheap(20_000, |_| {
        for event in &events {
            model.apply(NOW, event);
        }
    });
    assert_eq!(model.executors.data(), 20_000);
}

#[test]
fn a_job_is_started_ended_and_found_without_visiting_the_others() {
    let mut model = model(1, 1);
    assert_cheap(30_000, |n| {
        model.apply(NOW, &job(n, n));
        model.apply(NOW, &Event::JobEnded(JobId(u32::MAX)));
        assert!(model.jobs.needed_shuffles().contains(&ShuffleId(n)));
        assert_eq!(model.jobs.first_to_need(ShuffleId(n)), Some(JobId(n)));
    });
}

#[test]
fn a_snapshot_does_not_visit_the_shuffle_files_that_it_leaves_as_they_are() {
    let mut model = model(1, 200);
    for n in 0..200 * 500 {
        model.apply(NOW, &Event::ShuffleReceived(ExecutorId(n % 200), ShuffleId(n / 200)));
    }
    let executor = |id| ExecutorState {
        id: ExecutorId(id),
        profile: ProfileId::DEFAULT,
        status: Status::Active,
        holds_state: false,
    };
    let snapshot = Snapshot {
        executors: (0..200).map(executor).collect(),
        shuffles: (0..500).map(|id| (ShuffleId(id), Vec::new())).collect(),
        ..Snapshot::default()
    };
    assert_cheap(800, |_| model.replace(NOW, snapshot.clone()));
    assert_eq!(model.executors.data(), 200 * 500);
}

#[test]
fn a_tick_does_not_multiply_profiles_by_stages_or_by_executors() {
    let tenants = Tenants::new(TenantSpec::default(), vec![TenantSpec::named("etl")]).unwrap();
    let mut engine = Engine::new(tenants, Options::default());
    let who = Registration { mode: Mode::Observe, ..attached("etl", "spark.apportion.policy=adaptive") };
    let app = engine.handle_hello(NOW, who, Arrival::NEW).unwrap();
    for id in 1..1000 {
        engine.handle_profile(NOW, app, ProfileId(id), ProfileRequest::default());
    }
    let stages = (0..20_000).map(|n| Event::StageSubmitted(stage(n, 0, n % 1000)));
    let executors = (0..20_000).map(|id| Event::ExecutorAdded(ExecutorId(id), ProfileId::DEFAULT));
    engine.handle_events(NOW, app, &stages.chain(executors).collect::<Vec<_>>());
    assert_cheap(10, |n| {
        let now = Time(u64::from(n + 1) * 1000);
        engine.handle_events(now, app, &[Event::JobEnded(JobId(0))]);
        drop(engine.poll_output(now));
    });
    assert!(engine.application_status(Time(10_000), app).is_some());
}

#[test]
fn shuffles_cost_the_same_in_any_order() {
    const SHUFFLES: u32 = 500_000;
    let mut model = model(1, 1);
    assert_cheap(SHUFFLES / 1000, |step| {
        for n in step * 1000..(step + 1) * 1000 {
            model.apply(NOW, &Event::ShuffleReceived(ExecutorId(0), ShuffleId(SHUFFLES - n)));
        }
    });
    assert_eq!(model.executors.data(), SHUFFLES as usize);
}

#[test]
fn preempting_ten_times_the_executors_costs_about_ten_times_as_much() {
    for holder in [Holder::Idle, Holder::Busy, Holder::Silent] {
        let [small, large] = [2000, 20_000].map(|executors| {
            let mut preemption = Preemption::prepare(executors, holder);
            let start = cpu_time();
            preemption.run();
            cpu_time() - start
        });
        assert!(large < small * 20, "{holder:?}: {small:?}, and then {large:?}");
    }
}

#[test]
fn a_gang_that_cannot_be_served_is_not_tried_again_at_every_change() {
    for gang in [5000, 5001] {
        let cluster = TenantSpec { max: [("executors", 5000)].into(), ..TenantSpec::default() };
        let tenants = Tenants::new(cluster, ["a", "b"].map(TenantSpec::named).into()).unwrap();
        let mut engine = Engine::new(tenants, Options::default());
        let mut start = |tenant, key: u32, settings| {
            let who = Registration { resume_key: key.to_string(), ..attached(tenant, settings) };
            engine.handle_hello(NOW, who, Arrival::NEW).unwrap()
        };
        let (_holder, waiter) = (start("a", 1, "minExecutors=1 initialExecutors=5000"), start("b", 2, ""));
        (0..10).for_each(|_| drop(engine.poll_output(NOW)));
        engine.handle_events(
            NOW,
            waiter,
            &[Event::StageSubmitted(Stage { barrier: true, ..stage(0, gang, 0) })],
        );
        assert_cheap(1000, |n| {
            let who = Registration { resume_key: format!("key {n}"), ..attached("a", "initialExecutors=1") };
            engine.handle_hello(NOW, who, Arrival::NEW).unwrap();
            drop(engine.poll_output(NOW));
        });
    }
}

#[test]
fn a_thousand_profiles_of_different_sizes_do_not_hold_up_another_tenant() {
    let cluster = TenantSpec { max: [("memory", u64::from(u32::MAX))].into(), ..TenantSpec::default() };
    let tenants = Tenants::new(cluster, ["a", "b"].map(TenantSpec::named).into()).unwrap();
    let mut engine = Engine::new(tenants, Options::default());
    let busy = engine.handle_hello(NOW, attached("a", "initialExecutors=100"), Arrival::NEW).unwrap();
    for id in 1..1000 {
        let executor = [("memory".to_owned(), 512 + id)].into();
        engine.handle_profile(NOW, busy, ProfileId(id), ProfileRequest { executor, ..Default::default() });
    }
    let stages: Vec<_> = (1..1000).map(|id| Event::StageSubmitted(stage(id, 1000, id))).collect();
    let start = cpu_time();
    engine.handle_events(NOW, busy, &stages);
    let now = NOW + Millis::from_secs(1);
    drop(engine.poll_output(now));
    let who = Registration { resume_key: "quiet".to_owned(), ..attached("b", "initialExecutors=1") };
    let quiet = engine.handle_hello(now, who, Arrival::NEW).unwrap();
    drop(engine.poll_output(now));
    assert_eq!(engine.application_status(now, quiet).unwrap().starting, 1);
    assert!(engine.application_status(now, busy).unwrap().wanted > 999);
    assert!(cpu_time() - start < BUDGET, "{:?}", cpu_time() - start);
}
