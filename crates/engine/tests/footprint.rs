//! `Model::footprint` against the bytes that are really allocated. The count is the whole process's, so this file has
//! one test.
#![allow(clippy::unwrap_used, reason = "a test")]

use std::alloc::System;

use apportion_engine::conf::{Profile, Settings, SparkConf};
use apportion_engine::model::*;
use apportion_engine::*;

#[global_allocator]
static HEAP: cap::Cap<System> = cap::Cap::new(System, usize::MAX);

/// Just past a size at which hash tables double, so that they are at their emptiest.
const COUNT: u32 = 14_400;

fn attempt(number: u32) -> StageAttempt {
    StageAttempt { stage: StageId(number), attempt: 0 }
}

fn stage(number: u32, tasks: u32) -> Event {
    Event::StageSubmitted(Stage { id: attempt(number), tasks, barrier: true, ..Stage::default() })
}

fn task(id: u32, stage: u32, index: u32) -> Task {
    Task { id: TaskId(id.into()), stage: attempt(stage), index, ..Task::default() }
}

fn executor(id: u32) -> Event {
    Event::ExecutorAdded(ExecutorId(id), ProfileId::DEFAULT)
}

fn shuffle(executor: u32, shuffle: u32) -> Event {
    Event::ShuffleReceived(ExecutorId(executor), ShuffleId(shuffle))
}

fn block(executor: u32, rdd: u32, partition: u32) -> Event {
    Event::BlockCached {
        block: Block { executor: ExecutorId(executor), rdd: RddId(rdd), partition },
        on_disk: false,
    }
}

fn job(id: u32) -> Event {
    let shuffles = vec![ShuffleStage { stage: StageId(id), shuffle: ShuffleId(id), remote: false }];
    Event::JobStarted(Box::new(Job { id: JobId(id), execution: Some(ExecutionId(id.into())), shuffles }))
}

#[test]
fn the_footprint_is_from_one_to_five_times_what_is_allocated() {
    type Flood = (&'static str, fn(u32) -> Vec<Event>);
    let floods: [Flood; 13] = [
        ("stages", |n| vec![stage(n, 9)]),
        ("stages under way", |n| {
            vec![stage(n, 9), Event::TaskStarted(task(n, n, 5)), Event::CopyRequested(attempt(n), 5)]
        }),
        ("running tasks", |n| vec![Event::TaskStarted(task(n, 0, n))]),
        ("gaps between pending tasks", |n| {
            let task = task(n, 0, 2 * n);
            vec![stage(0, 1 << 20), Event::TaskStarted(task), Event::TaskEnded(task, Outcome::Succeeded)]
        }),
        ("copies", |n| vec![stage(0, 1 << 20), Event::CopyRequested(attempt(0), n)]),
        ("executors", |n| vec![executor(n)]),
        ("executors with data", |n| vec![executor(n), shuffle(n, n), block(n, n, 0)]),
        ("shuffles of one executor", |n| vec![executor(0), shuffle(0, n)]),
        ("shuffles of all executors", |n| vec![executor(n % 100), shuffle(n % 100, n / 100)]),
        ("blocks", |n| vec![executor(0), block(0, 0, n)]),
        ("RDDs", |n| vec![executor(0), block(0, n, 0)]),
        ("checkpoints", |n| vec![Event::RddCheckpointed(RddId(n))]),
        ("jobs", |n| vec![job(n)]),
    ];
    let conf = SparkConf::default();
    for (name, flood) in floods {
        let before = HEAP.allocated();
        let mut model =
            Model::new(Settings::parse(&conf, false).unwrap(), Profile::default_of(&conf).unwrap());
        for event in (0..COUNT).flat_map(flood) {
            model.apply(Time(0), &event);
        }
        let (allocated, footprint) = (HEAP.allocated() - before, model.footprint());
        assert!((allocated..=5 * allocated).contains(&footprint), "{name}: {footprint} for {allocated}");
    }
}
