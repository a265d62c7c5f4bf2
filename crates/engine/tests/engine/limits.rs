//! Large applications work, and one that is larger than any real one is ended alone.

use apportion_engine::model::{Block, Event, Job, Stage, Task};
use apportion_engine::reasons::{EndReason, Refusal};
use apportion_engine::*;
use apportion_testkit::driver::tasks;

use crate::world::{World, application, attached};

fn task(number: u32, executor: u32) -> Task {
    Task {
        id: TaskId(number.into()),
        stage: StageAttempt::default(),
        index: number,
        executor: ExecutorId(executor),
        speculative: false,
    }
}

fn stage(number: u32, tasks: u32) -> Event {
    let id = StageAttempt { stage: StageId(number), attempt: 0 };
    Event::StageSubmitted(Stage { id, tasks, profile: ProfileId::DEFAULT, barrier: false })
}

#[test]
fn a_stage_of_a_million_tasks_gets_ten_thousand_executors() {
    let tenants = Tenants::new(TenantSpec::default(), vec![TenantSpec::named("etl")]).unwrap();
    let mut engine = Engine::new(tenants, Options::default());
    let app = engine.handle_hello(Time(0), application("etl", "maxExecutors=10000"), Arrival::NEW).unwrap();
    engine.handle_events(Time(0), app, &[stage(0, 1_000_000)]);
    (1..20).for_each(|second| drop(engine.poll_output(Time(second * 1000))));
    let now = Time(20_000);
    let arrivals = (1..=10_000).flat_map(|n| {
        [Event::ExecutorAdded(ExecutorId(n), ProfileId::DEFAULT), Event::TaskStarted(task(n, n))]
    });
    engine.handle_events(now, app, &arrivals.collect::<Vec<_>>());
    let status = engine.application_status(now, app).unwrap();
    assert_eq!((status.running, status.running_tasks, status.pending_tasks), (10_000, 10_000, 990_000));
}

#[test]
fn an_application_past_a_limit_is_ended_with_that_limit_named() {
    let job = |n| {
        Event::JobStarted(Box::new(Job {
            id: JobId(n),
            execution: Some(ExecutionId(n.into())),
            shuffles: Vec::new(),
        }))
    };
    type Flood<'a> = (&'a str, u32, &'a dyn Fn(u32) -> Event);
    let floods: [Flood; 4] = [
        ("100000 open stages", 100_001, &|n| stage(n, 1)),
        ("100000000 tasks in open stages", 2, &|n| stage(n, 60_000_000)),
        ("2000000 running and speculative tasks", 2_000_001, &|n| Event::TaskStarted(task(n, 1))),
        ("1000000 running jobs, SQL executions and shuffles of theirs", 500_001, &job),
    ];
    for (limit, count, event) in floods {
        let mut world = World::of(2);
        let (flooder, neighbour) = (world.start(attached("etl", "")), world.run("", tasks(2, 1)));
        world.send(flooder, (0..count).map(event));
        world.pass(1);
        assert_eq!(
            world.driver(flooder).ended.clone().unwrap().to_string(),
            format!("it has more than {limit}")
        );
        world.pass_until_done(neighbour);
    }
}

#[test]
fn a_token_has_a_limit_on_its_applications_and_takes_them_all_with_it_when_revoked() {
    let mut world = World::of(10);
    world.set_options(Options { applications_per_token: 2, ..Options::default() });
    let with = |token: &str| Registration { token: token.to_owned(), ..application("etl", "minExecutors=1") };
    let [connected, absent, other] = ["a", "a", "b"].map(|token| world.start(with(token)));
    assert_eq!(world.try_start(with("a")), Err(Refusal::TooManyForToken(2)));

    world.disconnect(absent);
    world.engine.handle_revocation(world.now, "a");
    world.pass(5);
    assert_eq!(world.driver(connected).ended, Some(EndReason::Revoked));
    assert_eq!([connected, absent, other].map(|app| world.holds(app)), [0, 0, 1]);
    world.start(with("a"));
}

#[test]
fn an_application_that_runs_for_weeks_leaves_nothing_behind_in_the_engine() {
    let mut world = World::of(4);
    let app = world.start(application("etl", "executorIdleTimeout=10s"));
    let mut size_after = |hours: std::ops::Range<u32>| {
        for hour in hours {
            world.submit(app, tasks(8, 5).writing(hour));
            world.pass(60);
            let block = Block { executor: world.executors(app)[0], rdd: RddId(hour), partition: 0 };
            world
                .send(app, [Event::BlockCached { block, on_disk: false }, Event::RddCheckpointed(block.rdd)]);
            world.send(app, [Event::ShuffleCleaned(ShuffleId(hour)), Event::RddUnpersisted(block.rdd)]);
            world.pass(3540);
        }
        // Every collection prints its contents.
        format!("{:?}", world.engine).replace(|c: char| c.is_ascii_digit(), "").len()
    };
    let (one_week, three_weeks) = (size_after(0..24 * 7), size_after(24 * 7..24 * 21));
    assert!(three_weeks < one_week + 100, "{one_week} and {three_weeks}");
}
