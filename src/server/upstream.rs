//! From the protocol's messages to the engine's. This is the one place where a driver's input is checked.

use std::collections::BTreeMap;

use apportion_engine::conf::{ProfileRequest, SparkConf};
use apportion_engine::model::{
    Block, Event, ExecutorState, Job, Outcome, ShuffleStage, Snapshot, Stage, StageState, Status, Task,
};
use apportion_engine::output::ReleaseMode;
use apportion_engine::{
    Arrival, ExecutionId, ExecutorId, JobId, Mode, ProfileId, RddId, Registration, ShuffleId, StageAttempt,
    StageId, TaskId,
};
use apportion_proto::event::Kind;
use apportion_proto::session_request::Message as Up;
use apportion_proto::{self as proto};
use prost::Message;

use crate::cluster::Template;

use crate::coordinator::Report;
use crate::secret;

const MAX_HELLO_BYTES: usize = 1 << 20;
const MAX_SNAPSHOT_BYTES: usize = 64 << 20;
/// An entry can take many times more memory than it has bytes.
const MAX_SNAPSHOT_ENTRIES: usize = 3_000_000;
/// Other streams are heard between two parts of a batch. An event of the first kind may visit every executor.
const WIDE_EVENTS_AT_ONCE: usize = 16;
const EVENTS_AT_ONCE: usize = 4096;
const MIN_RESUME_TOKEN: usize = 16;
/// Longer names are cut, not refused: Spark SQL shells put whole queries in theirs.
const MAX_NAME_CHARS: usize = 256;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Malformed {
    #[error("the first message of a stream must be a hello, and no other may be")]
    HelloOutOfPlace,
    #[error("{0} is not set")]
    Missing(&'static str),
    #[error("hello.resume_token must have at least {MIN_RESUME_TOKEN} characters")]
    WeakResumeToken,
    #[error("the {what} is larger than the limit of {} MiB", limit >> 20)]
    TooLarge { what: &'static str, limit: usize },
    #[error("the snapshot has more than {MAX_SNAPSHOT_ENTRIES} executors, stages, tasks, jobs and shuffles")]
    TooManyEntries,
}

pub fn hello(hello: proto::Hello) -> Result<(Registration, Arrival, Template), Malformed> {
    if hello.encoded_len() > MAX_HELLO_BYTES {
        return Err(Malformed::TooLarge { what: "hello", limit: MAX_HELLO_BYTES });
    }
    if hello.resume_token.len() < MIN_RESUME_TOKEN {
        return Err(Malformed::WeakResumeToken);
    }
    if hello.application_id.is_empty() {
        return Err(Malformed::Missing("hello.application_id"));
    }
    let mode = match hello.mode() {
        proto::Mode::Unspecified => return Err(Malformed::Missing("hello.mode")),
        proto::Mode::Managed => Mode::Managed,
        proto::Mode::Attached => Mode::Attached,
        proto::Mode::Observe => Mode::Observe,
    };
    let command = hello.executor_command.unwrap_or_default();
    if mode == Mode::Managed && !hello.queue && command.driver_url.is_empty() {
        return Err(Malformed::Missing("hello.executor_command.driver_url"));
    }
    let registration = Registration {
        spark_id: short(&hello.application_id),
        attempt: short(&hello.attempt_id),
        name: short(&hello.name),
        user: short(&hello.user),
        tenant: short(&hello.tenant),
        mode,
        conf: conf(hello.conf),
        spark_version: short(&hello.spark_version),
        agent_version: short(&hello.agent_version),
        remote_shuffle: hello.remote_shuffle,
        token: String::new(),
        namespace: None,
        resume_key: resume_key(&hello.resume_token, &hello.attempt_id),
        warm_pools: Vec::new(),
    };
    let uses_service = registration
        .conf
        .get("spark.shuffle.service.enabled")
        .is_some_and(|on| on.eq_ignore_ascii_case("true"));
    let arrival = match (hello.queue, hello.returning) {
        (true, _) => Arrival::Queue,
        (false, true) => Arrival::Returning,
        (false, false) => {
            Arrival::New { ticket_key: (!hello.ticket.is_empty()).then(|| resume_key(&hello.ticket, "")) }
        }
    };
    let template = Template {
        spark_id: hello.application_id,
        command,
        files_outlive_executors: uses_service,
        placement: Default::default(),
    };
    Ok((registration, arrival, template))
}

/// As much of a registration as says whose application it is.
pub fn consultation(request: proto::ConsultRequest) -> Registration {
    let (user, tenant) = (short(&request.user), short(&request.tenant));
    Registration { user, tenant, mode: Mode::Attached, conf: conf(request.conf), ..Registration::default() }
}

fn conf(all: BTreeMap<String, String>) -> SparkConf {
    all.into_iter().filter(|(key, _)| SparkConf::is_relevant(key)).collect()
}

fn short(text: &str) -> String {
    text.trim().chars().take(MAX_NAME_CHARS).collect()
}

/// A new attempt is a new application, even if it has kept the token.
fn resume_key(token: &str, attempt: &str) -> String {
    secret::hash(&format!("{} {attempt}", secret::hash(token)))
}

/// What to do with one message of a stream.
#[derive(Debug)]
pub enum Decoded {
    Reports(Vec<Report>),
    /// The start of a snapshot was lost with an earlier stream.
    NeedsResync,
}

/// Decodes the messages that follow a hello, joining the chunks of each snapshot.
#[derive(Default)]
pub struct Decoder {
    snapshot: Snapshot,
    hosts: Vec<(ExecutorId, String)>,
    next_chunk: u32,
    snapshot_bytes: usize,
    snapshot_entries: usize,
}

impl Decoder {
    pub fn decode(&mut self, request: proto::SessionRequest) -> Result<Decoded, Malformed> {
        let report = match request.message.ok_or(Malformed::Missing("the request's message"))? {
            Up::Hello(_) => return Err(Malformed::HelloOutOfPlace),
            Up::Events(batch) => return events(batch).map(Decoded::Reports),
            Up::Snapshot(chunk) => return self.add_chunk(*chunk),
            Up::ReleaseAnswer(answer) => Report::ReleaseAnswer {
                mode: release_mode(answer.mode())?,
                accepted: executor_ids(answer.accepted),
                declined: executor_ids(answer.declined),
            },
            Up::GrantApplied(applied) => Report::GrantApplied(applied.generation),
            Up::Goodbye(_) => Report::Goodbye,
        };
        Ok(Decoded::Reports(vec![report]))
    }

    fn add_chunk(&mut self, chunk: proto::Snapshot) -> Result<Decoded, Malformed> {
        if chunk.chunk != self.next_chunk {
            *self = Self::default();
        }
        if chunk.chunk != self.next_chunk {
            return Ok(if chunk.more { Decoded::Reports(Vec::new()) } else { Decoded::NeedsResync });
        }
        self.next_chunk += 1;
        self.snapshot_bytes += chunk.encoded_len();
        if self.snapshot_bytes > MAX_SNAPSHOT_BYTES {
            return Err(Malformed::TooLarge { what: "snapshot", limit: MAX_SNAPSHOT_BYTES });
        }
        self.snapshot_entries += [
            chunk.executors.len(),
            chunk.stages.len(),
            chunk.running.len(),
            chunk.jobs.len(),
            chunk.executions.len(),
            chunk.shuffles.len(),
        ]
        .iter()
        .sum::<usize>();
        if self.snapshot_entries > MAX_SNAPSHOT_ENTRIES {
            return Err(Malformed::TooManyEntries);
        }
        self.hosts.extend(chunk.executors.iter().filter_map(host));
        let whole = &mut self.snapshot;
        whole.next_task = TaskId(chunk.next_task);
        whole.executors.extend(chunk.executors.iter().map(executor_state));
        for state in chunk.stages {
            whole.stages.push(stage_state(state)?);
        }
        whole.running.extend(chunk.running.iter().map(task));
        whole.jobs.extend(chunk.jobs.into_iter().map(job));
        let shuffle_ids = |ids: Vec<u32>| ids.into_iter().map(ShuffleId).collect();
        whole.executions.extend(
            chunk.executions.into_iter().map(|open| (ExecutionId(open.id), shuffle_ids(open.shuffles))),
        );
        whole.shuffles.extend(
            chunk.shuffles.into_iter().map(|held| (ShuffleId(held.id), executor_ids(held.executors))),
        );
        whole
            .blocks
            .extend(chunk.blocks.iter().flat_map(|held| blocks(held).map(|block| (block, held.on_disk))));
        whole.checkpoints.extend(chunk.checkpoints.into_iter().map(RddId));
        whole
            .gangs
            .extend(chunk.waiting_barriers.iter().map(|stage| (ProfileId(stage.profile), stage.tasks)));

        let mut reports: Vec<_> = chunk.profiles.into_iter().map(profile).collect();
        if !chunk.more {
            let Self { snapshot, hosts, .. } = std::mem::take(self);
            reports.extend([Report::Snapshot(Box::new(snapshot)), Report::Hosts(hosts)]);
        }
        Ok(Decoded::Reports(reports))
    }
}

/// Profiles come first, so that they are known before any stage of theirs.
fn events(batch: proto::Events) -> Result<Vec<Report>, Malformed> {
    let (mut reports, mut events, mut hosts) =
        (Vec::new(), Vec::with_capacity(batch.events.len()), Vec::new());
    for kind in batch.events.into_iter().filter_map(|event| event.kind) {
        match kind {
            Kind::TaskStarted(run) => events.push(Event::TaskStarted(task(&run))),
            Kind::TaskEnded(run) => events.push(Event::TaskEnded(task(&run), outcome(run.outcome())?)),
            Kind::StageSubmitted(spec) => events.push(Event::StageSubmitted(stage(&spec))),
            Kind::StageCompleted(id) => events.push(Event::StageCompleted(attempt(id.stage, id.attempt))),
            Kind::StageUnschedulable(id) => {
                events.push(Event::Unschedulable(attempt(id.stage, id.attempt), true))
            }
            Kind::StageSchedulable(id) => {
                events.push(Event::Unschedulable(attempt(id.stage, id.attempt), false))
            }
            Kind::CopyRequested(run) => {
                events.push(Event::CopyRequested(attempt(run.stage, run.attempt), run.index))
            }
            Kind::JobStarted(started) => events.push(Event::JobStarted(Box::new(job(started)))),
            Kind::JobEnded(id) => events.push(Event::JobEnded(JobId(id))),
            Kind::ExecutionEnded(id) => events.push(Event::ExecutionEnded(ExecutionId(id))),
            Kind::ExecutorAdded(added) => {
                events.push(Event::ExecutorAdded(ExecutorId(added.id), ProfileId(added.profile)));
                hosts.extend(host(&added));
            }
            Kind::ExecutorRemoved(id) => events.push(Event::ExecutorRemoved(ExecutorId(id))),
            Kind::BlocksCached(held) => {
                events.extend(blocks(&held).map(|block| Event::BlockCached { block, on_disk: held.on_disk }));
            }
            Kind::BlocksDropped(held) => events.extend(blocks(&held).map(Event::BlockDropped)),
            Kind::RddCheckpointed(id) => events.push(Event::RddCheckpointed(RddId(id))),
            Kind::RddUnpersisted(id) => events.push(Event::RddUnpersisted(RddId(id))),
            Kind::ShuffleReceived(held) => {
                events.extend(
                    held.executors
                        .iter()
                        .map(|&id| Event::ShuffleReceived(ExecutorId(id), ShuffleId(held.id))),
                );
            }
            Kind::ShuffleCleaned(id) => events.push(Event::ShuffleCleaned(ShuffleId(id))),
            Kind::ProfileAdded(added) => reports.push(profile(added)),
        }
    }
    reports.extend(in_parts(events).into_iter().map(Report::Events));
    reports.extend((!hosts.is_empty()).then_some(Report::Hosts(hosts)));
    Ok(reports)
}

fn in_parts(events: Vec<Event>) -> Vec<Vec<Event>> {
    let is_wide = |event: &Event| {
        matches!(
            event,
            Event::JobStarted(_) | Event::JobEnded(_) | Event::RddUnpersisted(_) | Event::ShuffleCleaned(_)
        )
    };
    let wide = events.iter().filter(|event| is_wide(event)).count();
    let size = if wide > WIDE_EVENTS_AT_ONCE { WIDE_EVENTS_AT_ONCE } else { EVENTS_AT_ONCE };
    if events.len() <= size { vec![events] } else { events.chunks(size).map(<[Event]>::to_vec).collect() }
}

fn executor_ids(numbers: Vec<u32>) -> Vec<ExecutorId> {
    numbers.into_iter().map(ExecutorId).collect()
}

fn attempt(stage: u32, attempt: u32) -> StageAttempt {
    StageAttempt { stage: StageId(stage), attempt }
}

fn stage(spec: &proto::Stage) -> Stage {
    Stage {
        id: attempt(spec.stage, spec.attempt),
        tasks: spec.tasks,
        profile: ProfileId(spec.profile),
        barrier: spec.barrier,
    }
}

fn stage_state(state: proto::StageState) -> Result<StageState, Malformed> {
    Ok(StageState {
        stage: stage(&state.stage.ok_or(Malformed::Missing("snapshot.stages.stage"))?),
        pending: state.pending.iter().map(|range| range.start..range.end).collect(),
        pending_copies: state.pending_copies,
        unschedulable: state.unschedulable,
    })
}

fn task(run: &proto::Task) -> Task {
    Task {
        id: TaskId(run.id),
        stage: attempt(run.stage, run.attempt),
        index: run.index,
        executor: ExecutorId(run.executor),
        speculative: run.speculative,
    }
}

fn outcome(outcome: proto::Outcome) -> Result<Outcome, Malformed> {
    match outcome {
        proto::Outcome::Unspecified => Err(Malformed::Missing("task_ended.outcome")),
        proto::Outcome::Succeeded => Ok(Outcome::Succeeded),
        proto::Outcome::Failed => Ok(Outcome::Failed),
        proto::Outcome::Killed => Ok(Outcome::Killed),
        proto::Outcome::Resubmitted => Ok(Outcome::Resubmitted),
    }
}

fn release_mode(mode: proto::ReleaseMode) -> Result<ReleaseMode, Malformed> {
    match mode {
        proto::ReleaseMode::Unspecified => Err(Malformed::Missing("release_answer.mode")),
        proto::ReleaseMode::IfIdle => Ok(ReleaseMode::IfIdle),
        proto::ReleaseMode::Cordon => Ok(ReleaseMode::Cordon),
        proto::ReleaseMode::Migrate => Ok(ReleaseMode::Migrate),
        proto::ReleaseMode::Kill => Ok(ReleaseMode::Kill),
        proto::ReleaseMode::Resume => Ok(ReleaseMode::Resume),
    }
}

fn job(job: proto::Job) -> Job {
    let shuffles = job.shuffle_stages.iter().map(|writer| ShuffleStage {
        stage: StageId(writer.stage),
        shuffle: ShuffleId(writer.shuffle),
        remote: writer.remote,
    });
    Job { id: JobId(job.id), execution: job.execution.map(ExecutionId), shuffles: shuffles.collect() }
}

fn host(executor: &proto::Executor) -> Option<(ExecutorId, String)> {
    (!executor.host.is_empty()).then(|| (ExecutorId(executor.id), short(&executor.host)))
}

fn executor_state(executor: &proto::Executor) -> ExecutorState {
    let status = match (executor.released, executor.draining) {
        (true, _) => Status::Released,
        (false, true) => Status::Draining,
        (false, false) => Status::Active,
    };
    ExecutorState { id: ExecutorId(executor.id), profile: ProfileId(executor.profile), status }
}

fn blocks(held: &proto::Blocks) -> impl Iterator<Item = Block> {
    held.partitions.iter().map(|&partition| Block {
        executor: ExecutorId(held.executor),
        rdd: RddId(held.rdd),
        partition,
    })
}

fn profile(profile: proto::Profile) -> Report {
    Report::Profile(ProfileId(profile.id), ProfileRequest { executor: profile.executor, task: profile.task })
}
