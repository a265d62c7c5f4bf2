//! How long one tenant waits for its first grant, and how large the coordinator grows, while another's token does its
//! worst. Each load has a coordinator of its own.
//!
//!     cargo bench --bench isolation [-- WORDS_OF_A_LOAD]
//!
//! `APPORTION_BENCH_SECONDS` sets each load's length (10), and `APPORTION_TEST_BINARY` measures another `apportion`.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "a benchmark")]

#[allow(unused, reason = "the tests use the rest")]
#[path = "../tests/integration/support/mod.rs"]
mod support;

use std::iter::once;
use std::time::{Duration, Instant};

use apportion_proto::admin_service_client::AdminServiceClient;
use apportion_proto::event::Kind;
use apportion_proto::session_request::Message as Up;
use apportion_proto::*;
use futures_util::future::{join, join_all};
use support::driver::{attached, dynamic, fake_command};
use support::flood::{Client, Encoded, TWO_TENANTS, chunks, one_stage};
use support::service::Service;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

const TARGET_WAIT: Duration = Duration::from_millis(250);
const TARGET_BYTES: u64 = 1_000_000_000;
const GIVE_UP_AFTER: Duration = Duration::from_secs(30);
const PAUSE: Duration = Duration::from_millis(50);

/// Each of its streams sends a hello and then its messages, over and over, and starts again whenever the coordinator ends it.
struct Load {
    name: &'static str,
    streams: u32,
    /// Given the stream's number.
    hello: fn(u32) -> Hello,
    /// With none, the stream stays silent.
    messages: fn() -> Vec<Up>,
    /// How many of the streams send the messages. They are the last.
    senders: u32,
    /// How many more connections ask for the status, again and again.
    pollers: u32,
}

/// One stream that stays silent. Loads differ from this.
const BASE: Load = Load {
    name: "",
    streams: 1,
    hello: |_| application(""),
    messages: Vec::new,
    senders: u32::MAX,
    pollers: 0,
};

const LOADS: &[Load] = &[
    Load { name: "nothing", streams: 0, ..BASE },
    Load {
        name: "one range of tasks, repeated",
        messages: || snapshot(one_stage(100_000_000, 19_000)),
        ..BASE
    },
    Load { name: "999 profiles and 99,000 barrier stages", messages: || snapshot(barriers()), ..BASE },
    Load { name: "999 profiles of different sizes", messages: || snapshot(profiles()), ..BASE },
    Load { name: "the same on 50 streams", streams: 50, messages: || snapshot(profiles()), ..BASE },
    Load {
        name: "50 streams of stages of 100,000,000 tasks",
        streams: 50,
        messages: || snapshot(one_stage(100_000_000, 1)),
        ..BASE
    },
    Load { name: "200,001 executors", messages: || snapshot(executors(200_001)), ..BASE },
    Load {
        name: "200,000 executors on 10 streams",
        streams: 10,
        messages: || snapshot(executors(200_000)),
        ..BASE
    },
    Load {
        name: "100,000 executors that time out at once",
        hello: |_| application("spark.dynamicAllocation.executorIdleTimeout=1s"),
        messages: || snapshot(executors(100_000)),
        ..BASE
    },
    Load { name: "300 hellos of 1 MB of settings", streams: 300, hello: |_| large_settings(), ..BASE },
    Load { name: "300 hellos of 1 MB of JVM options", streams: 300, hello: |_| large_command(), ..BASE },
    Load {
        name: "a snapshot of 64 MB",
        messages: || chunks(64, true, |n| blocks(n, 340_000)).collect(),
        ..BASE
    },
    Load { name: "the largest snapshots allowed", messages: largest_snapshots, ..BASE },
    Load { name: "the largest snapshots, on 20 streams", streams: 20, messages: largest_snapshots, ..BASE },
    Load {
        name: "200 unfinished snapshots",
        streams: 200,
        messages: || chunks(8, false, |n| blocks(n, 340_000)).collect(),
        ..BASE
    },
    Load { name: "50 streams of empty entries", streams: 50, messages: empty_entries, ..BASE },
    Load {
        name: "50 streams that cache 15,000,000 blocks each",
        streams: 50,
        messages: cached_blocks,
        ..BASE
    },
    Load { name: "5,000 applications of different sizes", streams: 5000, hello: own_size, ..BASE },
    Load { name: "100 applications that want 100,000 executors", streams: 100, hello: |_| greedy(), ..BASE },
    Load {
        name: "500 streams that replace each other",
        streams: 500,
        hello: |_| attached("a", "", 1),
        ..BASE
    },
    Load {
        name: "500 streams that start and end applications",
        streams: 500,
        messages: || vec![Up::Goodbye(Goodbye::default())],
        ..BASE
    },
    Load {
        name: "2,000 streams of small snapshots",
        streams: 2000,
        messages: || snapshot(executors(100)),
        ..BASE
    },
    Load { name: "15,000 idle applications", streams: 15_000, ..BASE },
    Load {
        name: "8,000 applications, of which 30 send the largest snapshots",
        streams: 8000,
        senders: 30,
        messages: largest_snapshots,
        ..BASE
    },
    Load {
        name: "8,000 applications, of which 100 fill both budgets for memory",
        streams: 8000,
        senders: 100,
        messages: executors_and_unfinished_snapshots,
        ..BASE
    },
    Load { name: "200 callers of status, with 5,000 applications", streams: 5000, pollers: 200, ..BASE },
];

/// A new attached application, with dynamic allocation.
fn application(settings: &str) -> Hello {
    let hello = dynamic(&fastrand::u64(..).to_string(), settings);
    Hello { mode: Mode::Attached.into(), executor_command: None, ..hello }
}

fn own_size(stream: u32) -> Hello {
    application(&format!("spark.executor.memory={}m spark.dynamicAllocation.minExecutors=100", 512 + stream))
}

fn greedy() -> Hello {
    dynamic(&fastrand::u64(..).to_string(), "spark.dynamicAllocation.initialExecutors=100000")
}

fn large_settings() -> Hello {
    application(&format!("spark.apportion.note={}", "x".repeat(1_000_000)))
}

fn large_command() -> Hello {
    let command = ExecutorCommand { java_options: vec!["x".repeat(1000); 1000], ..fake_command(None) };
    Hello { mode: Mode::Managed.into(), executor_command: Some(command), ..application("") }
}

fn snapshot(snapshot: Snapshot) -> Vec<Up> {
    vec![Up::Snapshot(Box::new(snapshot))]
}

/// Each has a size of its own, and a stage that waits.
fn profiles() -> Snapshot {
    let profile =
        |id| Profile { id, executor: [("memory".to_owned(), 512 + id)].into(), ..Profile::default() };
    let stage = |id| StageState {
        stage: Some(Stage { stage: id, profile: id, tasks: 1000, ..Stage::default() }),
        pending: vec![IndexRange { start: 0, end: 1000 }],
        ..StageState::default()
    };
    Snapshot {
        profiles: (1..1000).map(profile).collect(),
        stages: (1..1000).map(stage).collect(),
        ..Snapshot::default()
    }
}

fn barriers() -> Snapshot {
    let barrier = |number: u32| Stage { tasks: 2, profile: 1 + number % 999, ..Stage::default() };
    Snapshot { waiting_barriers: (0..99_000).map(barrier).collect(), ..profiles() }
}

fn executors(count: u32) -> Snapshot {
    Snapshot {
        executors: (1..=count).map(|id| Executor { id, ..Executor::default() }).collect(),
        ..Snapshot::default()
    }
}

/// The first chunk has 10,000 executors too.
fn blocks(chunk: u32, count: u32) -> Snapshot {
    let held = Blocks { executor: 1 + chunk, rdd: chunk, partitions: (0..count).collect(), on_disk: false };
    Snapshot { blocks: vec![held], ..executors(if chunk == 0 { 10_000 } else { 0 }) }
}

/// 10,000 executors, 500,000 running tasks and 2,480,000 cached blocks.
fn largest_snapshots() -> Vec<Up> {
    let chunk = |chunk: u32| {
        let task =
            |index: u32| Task { id: index.into(), index, executor: 1 + index % 10_000, ..Task::default() };
        let running = (chunk * 50_000..(chunk + 1) * 50_000).map(task).collect();
        let stages = if chunk == 0 { one_stage(1_000_000, 0).stages } else { Vec::new() };
        Snapshot { running, stages, next_task: 1_000_000, ..blocks(chunk, 248_000) }
    };
    chunks(10, true, chunk).collect()
}

fn executors_and_unfinished_snapshots() -> Vec<Up> {
    let unfinished = chunks(2, false, |n| blocks(n, 100_000));
    snapshot(executors(16_500)).into_iter().chain(unfinished).collect()
}

fn empty_entries() -> Vec<Up> {
    let batch = |count| Up::Events(Events { events: vec![Event::default(); count] });
    vec![batch(500_000), batch(2_000_000)]
}

fn cached_blocks() -> Vec<Up> {
    let batch = |rdd| {
        let held = Blocks { executor: 1, rdd, partitions: (0..100_000).collect(), on_disk: false };
        Up::Events(Events { events: vec![Event { kind: Some(Kind::BlocksCached(held)) }] })
    };
    once(Up::Snapshot(Box::new(executors(1)))).chain((0..150).map(batch)).collect()
}

#[tokio::main(flavor = "current_thread")]
async fn apply(load: &Load, messages: Vec<Encoded>, client: &Client, stop: &CancellationToken) {
    let stream = async |number| {
        let messages = if load.streams - number <= load.senders { &messages[..] } else { &[] };
        loop {
            client.send((load.hello)(number), Vec::from(messages).into_iter().cycle()).await;
            sleep(PAUSE).await;
        }
    };
    let poller = async |_| {
        let mut admin = AdminServiceClient::new(client.0.connect_lazily().unwrap());
        loop {
            let _ = admin.get_status(GetStatusRequest {}).await;
            sleep(PAUSE).await;
        }
    };
    let all = join(join_all((0..load.streams).map(stream)), join_all((0..load.pollers).map(poller)));
    stop.run_until_cancelled(all).await;
}

/// Starts one application after another. `None` if one of them got no executor in time.
#[tokio::main(flavor = "current_thread")]
async fn worst_wait(client: &Client, length: Duration) -> Option<Duration> {
    let (start, mut worst) = (Instant::now(), Duration::ZERO);
    while start.elapsed() < length {
        worst = worst.max(client.time_to_first_grant(GIVE_UP_AFTER).await?);
        sleep(PAUSE).await;
    }
    Some(worst)
}

fn main() {
    apportion::server::allow_many_connections().unwrap();
    let seconds = std::env::var("APPORTION_BENCH_SECONDS").map_or(10, |text| text.parse().unwrap());
    let words = std::env::args().skip(1).find(|argument| !argument.starts_with('-')).unwrap_or_default();
    println!(
        "| One token sends | Another's worst first grant | Peak memory | Database | CPU | Within the targets |"
    );
    println!("|---|---|---|---|---|---|");
    for load in LOADS.iter().filter(|load| load.name.contains(&words)) {
        let service = Service::start(TWO_TENANTS);
        let (busy, quiet) = (Client::of(&service, "busy"), Client::of(&service, "quiet"));
        let messages = (load.messages)().into_iter().map(Encoded::from).collect();
        let stop = CancellationToken::new();
        let wait = std::thread::scope(|threads| {
            threads.spawn(|| apply(load, messages, &busy, &stop));
            let _stop_when_done = stop.drop_guard_ref();
            worst_wait(&quiet, Duration::from_secs(seconds))
        });
        let (peak, database) = (service.peak_resident_bytes(), service.database_bytes());
        let cpu = service.cpu_seconds();

        let is_within = wait.is_some_and(|wait| wait < TARGET_WAIT) && peak < TARGET_BYTES;
        let wait = wait.map_or("none".to_owned(), |wait| format!("{:.3} s", wait.as_secs_f64()));
        let verdict = if is_within { "yes" } else { "no" };
        println!(
            "| {} | {wait} | {} MiB | {} MiB | {cpu:.1} s | {verdict} |",
            load.name,
            peak >> 20,
            database >> 20
        );
    }
}
