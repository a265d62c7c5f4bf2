//! The engine against Spark's own listeners, on the workload of `tests/spark-oracle/run --bench`.
#![allow(clippy::unwrap_used, reason = "a benchmark")]

use std::alloc::System;
use std::process::Command;

use apportion_engine::model::{Event, Job, Outcome, ShuffleStage, Stage, Task};
use apportion_engine::output::Effect;
use apportion_engine::*;
use rustix::time::{ClockId, clock_gettime};

#[global_allocator]
static HEAP: cap::Cap<System> = cap::Cap::new(System, usize::MAX);

const EXECUTORS: u32 = 1000;
const SLOTS: u32 = EXECUTORS * 4;
const TASKS: u32 = 20_000;

fn new_engine() -> Engine {
    Engine::new(
        Tenants::new(TenantSpec::default(), vec![TenantSpec::named("t")]).unwrap(),
        Options::default(),
    )
}

/// A managed application whose executors have all registered, so that its containers count too.
fn add_application(engine: &mut Engine, number: usize) -> AppId {
    let conf = [
        ("spark.dynamicAllocation.enabled", "true".to_owned()),
        ("spark.dynamicAllocation.minExecutors", EXECUTORS.to_string()),
        ("spark.executor.cores", "4".to_owned()),
    ];
    let (tenant, resume_key) = ("t".to_owned(), format!("{number:064}"));
    let registration =
        Registration { tenant, resume_key, conf: conf.into_iter().collect(), ..Default::default() };
    let app = engine.handle_hello(Time(0), registration, Arrival::NEW).unwrap();
    for effect in engine.poll_output(Time(0)).effects {
        if let Effect::Launch(launch) = effect {
            engine.handle_launched(Time(0), launch.container, Ok(()));
            engine.handle_events(
                Time(0),
                app,
                &[Event::ExecutorAdded(launch.container.executor, launch.profile)],
            );
            engine.handle_hosts(
                app,
                vec![(launch.container.executor, "worker-0001.cluster.internal".to_owned())],
            );
        }
    }
    drop(engine.poll_output(Time(0)));
    app
}

/// One job of one shuffle stage: fill every slot, start a task for each that ends, and drain.
fn job_events() -> Vec<Event> {
    let task = |index| Task {
        id: TaskId(u64::from(index)),
        index,
        executor: ExecutorId(1 + index % EXECUTORS),
        ..Task::default()
    };
    let shuffles = vec![ShuffleStage { stage: StageId(0), shuffle: ShuffleId(0), remote: false }];
    let mut events = vec![
        Event::JobStarted(Box::new(Job { shuffles, ..Job::default() })),
        Event::StageSubmitted(Stage { tasks: TASKS, ..Stage::default() }),
    ];
    for step in 0..TASKS + SLOTS {
        events.extend(step.checked_sub(SLOTS).map(|index| Event::TaskEnded(task(index), Outcome::Succeeded)));
        events.extend((step < TASKS).then(|| Event::TaskStarted(task(step))));
    }
    events.extend([Event::StageCompleted(StageAttempt::default()), Event::JobEnded(JobId(0))]);
    events
}

fn cpu_seconds() -> f64 {
    let time = clock_gettime(ClockId::ProcessCPUTime);
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

/// The median of 7 rounds of 4 million task events, after 3 to warm up.
fn events_per_cpu_second(batch: usize) -> f64 {
    let (mut engine, mut events) = (new_engine(), job_events());
    let app = add_application(&mut engine, 0);
    let round = |_| {
        let start = cpu_seconds();
        for _ in 0..100 {
            for batch in events.chunks(batch) {
                engine.handle_events(Time(0), app, batch);
                drop(engine.poll_output(Time(0)));
            }
            // Task ids are never reused. Renumbering is timed too.
            for event in &mut events {
                if let Event::TaskStarted(task) | Event::TaskEnded(task, _) = event {
                    task.id.0 += u64::from(TASKS);
                }
            }
        }
        f64::from(100 * 2 * TASKS) / (cpu_seconds() - start)
    };
    let mut rates: Vec<_> = (0..10).map(round).collect::<Vec<_>>().split_off(3);
    rates.sort_by(f64::total_cmp);
    rates[3]
}

/// The mean over 50 applications, each halfway through the stage.
fn bytes_per_application() -> f64 {
    let (mut engine, events) = (new_engine(), job_events());
    let before = HEAP.allocated();
    for number in 0..50 {
        let app = add_application(&mut engine, number);
        engine.handle_events(Time(0), app, &events[..events.len() / 2]);
        drop(engine.poll_output(Time(0)));
        assert_eq!(engine.application_status(Time(0), app).unwrap().running, EXECUTORS);
    }
    (HEAP.allocated() - before) as f64 / 50.0
}

/// Spark's events per CPU-second and bytes per application, if Spark is installed.
fn spark() -> Option<(f64, f64)> {
    let mut oracle = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/spark-oracle/run"));
    oracle.envs(std::env::var("APPORTION_TEST_SPARK_4").map(|home| ("SPARK_HOME", home)));
    let figures: serde_json::Value =
        serde_json::from_slice(&oracle.arg("--bench").output().ok()?.stdout).ok()?;
    Some((
        figures["task_events_per_cpu_second"]["median"].as_f64()?,
        figures["heap_bytes_per_application"]["mid_stage"].as_f64()?,
    ))
}

fn main() {
    let spark = spark();
    match spark {
        Some((rate, bytes)) => println!(
            "Spark: {:.1} million task events per CPU-second, {:.0} KB per application",
            rate / 1e6,
            bytes / 1e3
        ),
        None => println!("Spark was not found, so there is no comparison; scripts/bench installs it"),
    }
    let ratio = |ours: f64, theirs: Option<f64>| {
        theirs.map(|theirs| format!(" ({:.2}x Spark)", ours / theirs)).unwrap_or_default()
    };
    for batch in [64, 8, 1] {
        let rate = events_per_cpu_second(batch);
        println!(
            "engine, batches of {batch}: {:.1} million task events per CPU-second{}",
            rate / 1e6,
            ratio(rate, spark.map(|s| s.0))
        );
    }
    let bytes = bytes_per_application();
    println!("engine: {:.0} KB per application{}", bytes / 1e3, ratio(bytes, spark.map(|s| s.1)));
}
