//! How many entries a message or a snapshot may have. They are counted before the engine sees any of them.

use apportion_proto::event::Kind;
use apportion_proto::{self as proto};
use prost::Message;

use super::Malformed;

const PROFILES: usize = 1_000;
const EXECUTORS: usize = 200_000;
/// In the lists of one message. The largest take 72 bytes of memory for 2 on the wire.
const MESSAGE_ENTRIES: usize = 500_000;

fn check(whole: &'static str, what: &'static str, count: usize, limit: usize) -> Result<(), Malformed> {
    if count > limit { Err(Malformed::TooMany { whole, what, limit }) } else { Ok(()) }
}

/// A `SessionRequest` of which only the lengths of its lists are read. A list of `()` takes no memory.
#[derive(Message)]
struct RequestOutline {
    #[prost(message, required, tag = "2")]
    batch: EventsOutline,
    #[prost(message, required, tag = "3")]
    snapshot: SnapshotOutline,
}

#[derive(Message)]
struct EventsOutline {
    #[prost(message, repeated, tag = "1")]
    events: Vec<EventOutline>,
}

#[derive(Message)]
struct EventOutline {
    #[prost(message, optional, tag = "19")]
    profile_added: Option<()>,
}

#[derive(Message)]
struct SnapshotOutline {
    #[prost(message, repeated, tag = "4")]
    profiles: Vec<()>,
    #[prost(message, repeated, tag = "5")]
    executors: Vec<()>,
    #[prost(message, repeated, tag = "6")]
    stages: Vec<()>,
    #[prost(message, repeated, tag = "7")]
    running: Vec<()>,
    #[prost(message, repeated, tag = "8")]
    jobs: Vec<()>,
    #[prost(message, repeated, tag = "9")]
    executions: Vec<()>,
    #[prost(message, repeated, tag = "10")]
    shuffles: Vec<()>,
    #[prost(message, repeated, tag = "11")]
    blocks: Vec<()>,
    #[prost(message, repeated, tag = "13")]
    waiting_barriers: Vec<()>,
}

/// Refuses a `SessionRequest` whose decoding would itself take too much memory.
pub fn check_encoded(bytes: &[u8]) -> Result<(), Malformed> {
    // An entry has at least 2 bytes.
    if bytes.len() <= 2 * PROFILES {
        return Ok(());
    }
    let RequestOutline { batch, snapshot } = RequestOutline::decode(bytes)?;
    let added = batch.events.iter().filter(|event| event.profile_added.is_some()).count();
    check("message", "resource profiles", added + snapshot.profiles.len(), PROFILES)?;
    let SnapshotOutline {
        executors,
        stages,
        running,
        jobs,
        executions,
        shuffles,
        blocks,
        waiting_barriers,
        ..
    } = snapshot;
    let lists = [executors, stages, running, jobs, executions, shuffles, blocks, waiting_barriers];
    let entries = batch.events.len() + lists.iter().map(Vec::len).sum::<usize>();
    check("message", "entries", entries, MESSAGE_ENTRIES)
}

pub fn check_events(batch: &proto::Events) -> Result<(), Malformed> {
    let entries = |event: &proto::Event| match &event.kind {
        Some(Kind::JobStarted(job)) => 1 + job.shuffle_stages.len(),
        Some(Kind::BlocksCached(held) | Kind::BlocksDropped(held)) => held.partitions.len(),
        Some(Kind::ShuffleReceived(held)) => held.executors.len(),
        _ => 1,
    };
    check("message", "entries", batch.events.iter().map(entries).sum(), MESSAGE_ENTRIES)
}

pub fn check_answer(answer: &proto::ReleaseAnswer) -> Result<(), Malformed> {
    check("release answer", "executors", answer.accepted.len() + answer.declined.len(), EXECUTORS)
}

/// What the chunks of one snapshot have held so far. The engine takes all but its data in at one go, while others wait.
#[derive(Default)]
pub struct SnapshotCounts {
    bytes: usize,
    profiles: usize,
    executors: usize,
    stages: usize,
    tasks: usize,
    jobs: usize,
    /// Shuffles' holders, and cached blocks.
    data: usize,
    /// Checkpoints, and ranges of pending tasks.
    others: usize,
    shuffles: usize,
    host_bytes: usize,
}

impl SnapshotCounts {
    const MAX_BYTES: usize = 64 << 20;

    pub fn add(&mut self, chunk: &proto::Snapshot) -> Result<(), Malformed> {
        self.bytes += chunk.encoded_len();
        self.profiles += chunk.profiles.len();
        self.executors += chunk.executors.len();
        self.stages += chunk.stages.len() + chunk.waiting_barriers.len();
        self.tasks += chunk.running.len() + sum(&chunk.stages, |stage| stage.pending_copies.len());
        self.jobs += sum(&chunk.jobs, |job| 1 + job.shuffle_stages.len());
        self.jobs += sum(&chunk.executions, |execution| 1 + execution.shuffles.len());
        self.data += sum(&chunk.shuffles, |shuffle| shuffle.executors.len());
        self.shuffles += chunk.shuffles.len();
        self.host_bytes += sum(&chunk.executors, |executor| executor.host.len());
        self.data += sum(&chunk.blocks, |blocks| blocks.partitions.len());
        self.others += chunk.checkpoints.len() + sum(&chunk.stages, |stage| stage.pending.len());

        if self.bytes > Self::MAX_BYTES {
            return Err(Malformed::TooLarge { what: "snapshot", limit: Self::MAX_BYTES });
        }
        let limits = [
            ("resource profiles", self.profiles, PROFILES),
            ("executors", self.executors, EXECUTORS),
            ("open stages", self.stages, 100_000),
            ("running and speculative tasks", self.tasks, 500_000),
            ("running jobs, SQL executions and shuffles of theirs", self.jobs, 1_000_000),
            (
                "entries",
                self.executors
                    + self.stages
                    + self.tasks
                    + self.jobs
                    + self.shuffles
                    + self.data
                    + self.others,
                3_000_000,
            ),
        ];
        limits.into_iter().try_for_each(|(what, count, limit)| check("snapshot", what, count, limit))
    }

    pub fn data(&self) -> usize {
        self.data
    }

    /// Roughly how many bytes the decoded entries take, on the high side.
    pub fn footprint(&self) -> usize {
        let with_lists = self.executors + self.stages + self.jobs;
        with_lists * 96
            + self.tasks * 32
            + self.shuffles * 64
            + (self.data + self.others) * 16
            + self.host_bytes
    }
}

fn sum<T>(list: &[T], entries: impl Fn(&T) -> usize) -> usize {
    list.iter().map(entries).sum()
}
