//! What a driver says after its hello.

use apportion_engine::model::{Event, Snapshot, SnapshotPart};
use apportion_engine::{ExecutionId, ExecutorId, JobId, ProfileId, RddId, ShuffleId, TaskId};
use apportion_proto::event::Kind;
use apportion_proto::session_request::Message as Up;
use apportion_proto::{self as proto};
use prost::Message;

use crate::protocol::Report;

use super::limits::{self, SnapshotCounts};
use super::values::{
    attempt, blocks, executor_ids, executor_state, host, job, outcome, profile, release_mode, stage,
    stage_state, task,
};
use super::{Malformed, short};

/// Other streams are heard between two parts of a batch.
const EVENTS_AT_ONCE: usize = 4096;
/// And between two parts of a snapshot's blocks and holders of shuffles.
const DATA_AT_ONCE: usize = 1 << 15;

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
    parts: Vec<SnapshotPart>,
    next_chunk: u32,
    counts: SnapshotCounts,
}

impl Decoder {
    /// Decodes a `SessionRequest` as it came over the wire.
    pub fn decode_bytes(&mut self, bytes: &[u8]) -> Result<Decoded, Malformed> {
        limits::check_encoded(bytes)?;
        self.decode(proto::SessionRequest::decode(bytes)?)
    }

    /// Roughly how many bytes the unfinished snapshot takes.
    pub fn footprint(&self) -> usize {
        self.counts.footprint()
    }

    pub fn decode(&mut self, request: proto::SessionRequest) -> Result<Decoded, Malformed> {
        let report = match request.message.ok_or(Malformed::Missing("the request's message"))? {
            Up::Hello(_) => return Err(Malformed::HelloOutOfPlace),
            Up::Events(batch) => return events(batch).map(Decoded::Reports),
            Up::Snapshot(chunk) => return self.add_chunk(*chunk),
            Up::ReleaseAnswer(answer) => {
                limits::check_answer(&answer)?;
                Report::ReleaseAnswer {
                    mode: release_mode(answer.mode())?,
                    accepted: executor_ids(answer.accepted),
                    declined: executor_ids(answer.declined),
                }
            }
            Up::GrantApplied(applied) => Report::GrantApplied(applied.generation),
            Up::Goodbye(goodbye) if goodbye.failure.is_empty() => Report::Goodbye { failure: None },
            Up::Goodbye(goodbye) => Report::Goodbye { failure: Some(short(&goodbye.failure)) },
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
        self.next_chunk = self.next_chunk.wrapping_add(1);
        self.counts.add(&chunk)?;
        self.hosts.extend(chunk.executors.iter().filter_map(host));
        let whole = &mut self.snapshot;
        whole.next_task = TaskId(chunk.next_task);
        whole.requested_executors = chunk.executors_requested;
        whole.one_task_each = chunk.one_task_each;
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
        whole.checkpoints.extend(chunk.checkpoints.into_iter().map(RddId));
        whole
            .gangs
            .extend(chunk.waiting_barriers.iter().map(|stage| (ProfileId(stage.profile), stage.tasks)));
        self.add_data(chunk.shuffles, &chunk.blocks);

        let mut reports: Vec<_> = chunk.profiles.into_iter().map(profile).collect();
        if !chunk.more {
            let Self { snapshot, hosts, mut parts, .. } = std::mem::take(self);
            if snapshot.is_partial {
                parts.push(SnapshotPart { is_last: true, ..SnapshotPart::default() });
            }
            reports.extend([Report::Snapshot(Box::new(snapshot)), Report::Hosts(hosts)]);
            reports.extend(parts.into_iter().map(|part| Report::SnapshotPart(Box::new(part))));
        }
        Ok(Decoded::Reports(reports))
    }

    /// A small snapshot carries its data itself. In a large one, the rest goes into parts.
    fn add_data(&mut self, shuffles: Vec<proto::Shuffle>, cached: &[proto::Blocks]) {
        let cached = cached.iter().flat_map(|held| blocks(held).map(|block| (block, held.on_disk)));
        let shuffles = shuffles.into_iter().map(|held| (ShuffleId(held.id), executor_ids(held.executors)));
        if self.counts.data() <= DATA_AT_ONCE {
            self.snapshot.shuffles.extend(shuffles);
            self.snapshot.blocks.extend(cached);
            return;
        }
        self.snapshot.is_partial = true;
        for (shuffle, holders) in shuffles {
            self.snapshot.shuffles.push((shuffle, Vec::new()));
            for holder in holders {
                self.add_to_part(|part| part.holders.push((shuffle, holder)));
            }
        }
        for block in cached {
            self.add_to_part(|part| part.blocks.push(block));
        }
    }

    fn add_to_part(&mut self, add: impl FnOnce(&mut SnapshotPart)) {
        match self.parts.last_mut() {
            Some(part) if part.holders.len() + part.blocks.len() < DATA_AT_ONCE => add(part),
            _ => add(self.parts.push_mut(SnapshotPart::default())),
        }
    }
}

/// Profiles come first, so that they are known before any stage of theirs.
fn events(batch: proto::Events) -> Result<Vec<Report>, Malformed> {
    limits::check_events(&batch)?;
    let (mut reports, mut events, mut hosts) =
        (Vec::new(), Vec::with_capacity(batch.events.len().min(EVENTS_AT_ONCE)), Vec::new());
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
            Kind::StateLoaded(id) => events.push(Event::HoldsState(ExecutorId(id), true)),
            Kind::StateUnloaded(id) => events.push(Event::HoldsState(ExecutorId(id), false)),
            Kind::MigrationFailed(id) => events.push(Event::MigrationFailed(ExecutorId(id))),
            Kind::ExecutorsRequested(count) => events.push(Event::ExecutorsRequested(count)),
            Kind::ProfileAdded(added) => reports.push(profile(added)),
        }
    }
    reports.extend(in_parts(events).into_iter().map(Report::Events));
    reports.extend((!hosts.is_empty()).then_some(Report::Hosts(hosts)));
    Ok(reports)
}

fn in_parts(events: Vec<Event>) -> Vec<Vec<Event>> {
    if events.len() <= EVENTS_AT_ONCE {
        return vec![events];
    }
    events.chunks(EVENTS_AT_ONCE).map(<[Event]>::to_vec).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A snapshot of two chunks, each with this many blocks and as many holders of a shuffle.
    fn decode(count: u32) -> (Snapshot, Vec<SnapshotPart>) {
        let (mut decoder, mut reports) = (Decoder::default(), Vec::new());
        for chunk in 0..2 {
            let snapshot = proto::Snapshot {
                chunk,
                more: chunk == 0,
                blocks: vec![proto::Blocks {
                    rdd: chunk,
                    partitions: (0..count).collect(),
                    ..Default::default()
                }],
                shuffles: vec![proto::Shuffle { id: chunk, executors: (0..count).collect() }],
                ..Default::default()
            };
            if let Decoded::Reports(more) = decoder.add_chunk(snapshot).unwrap() {
                reports.extend(more);
            }
        }
        let (mut snapshot, mut parts) = (None, Vec::new());
        for report in reports {
            match report {
                Report::Snapshot(whole) => snapshot = Some(*whole),
                Report::SnapshotPart(part) if snapshot.is_some() => parts.push(*part),
                _ => {}
            }
        }
        (snapshot.unwrap(), parts)
    }

    #[test]
    fn a_large_snapshots_data_follows_in_parts_and_none_is_lost() {
        for (count, is_partial) in [(10, false), (10_000, true), (100_000, true)] {
            let (snapshot, parts) = decode(count);
            assert_eq!((snapshot.is_partial, snapshot.shuffles.len()), (is_partial, 2));
            assert_eq!(parts.iter().position(|part| part.is_last), parts.len().checked_sub(1));
            assert_eq!(parts.is_empty(), !is_partial);

            let holders: usize = snapshot.shuffles.iter().map(|(_, holders)| holders.len()).sum();
            let mut sizes = vec![holders + snapshot.blocks.len()];
            sizes.extend(parts.iter().map(|part| part.holders.len() + part.blocks.len()));
            assert!(sizes.iter().all(|&size| size <= DATA_AT_ONCE), "{sizes:?}");
            assert_eq!(sizes.iter().sum::<usize>(), 4 * count as usize);
        }
    }
}
