//! What a driver says after its hello, in the engine's terms.

use apportion_engine::conf::ProfileRequest;
use apportion_engine::model::{Event, Job, Snapshot, SnapshotPart};
use apportion_engine::output::ReleaseMode;
use apportion_engine::reasons::EndReason;
use apportion_engine::{AppId, Engine, ExecutorId, ProfileId, Time};

#[derive(Debug)]
pub enum Report {
    Profile(ProfileId, ProfileRequest),
    Events(Vec<Event>),
    Hosts(Vec<(ExecutorId, String)>),
    Snapshot(Box<Snapshot>),
    SnapshotPart(Box<SnapshotPart>),
    ReleaseAnswer {
        mode: ReleaseMode,
        accepted: Vec<ExecutorId>,
        declined: Vec<ExecutorId>,
    },
    GrantApplied(u64),
    Goodbye {
        failure: Option<String>,
    },
    /// The stream has ended without a goodbye.
    Disconnected,
}

impl Report {
    /// Roughly how many bytes it takes while it waits for the engine.
    pub fn footprint(&self) -> usize {
        /// A node of a map, which holds up to 11 entries.
        const MAP_NODE: usize = 400;
        let contents = match self {
            Self::Profile(_, request) => {
                let names = request.executor.keys().chain(request.task.keys());
                names.map(|name| MAP_NODE + name.len()).sum()
            }
            Self::Events(events) => {
                let job = |event: &Event| match event {
                    Event::JobStarted(job) => size_of::<Job>() + list(&job.shuffles),
                    _ => 0,
                };
                list(events) + events.iter().map(job).sum::<usize>()
            }
            Self::Hosts(hosts) => {
                list(hosts) + hosts.iter().map(|(_, host)| list(host.as_bytes())).sum::<usize>()
            }
            Self::Snapshot(snapshot) => snapshot_footprint(snapshot),
            Self::SnapshotPart(part) => list(&part.holders) + list(&part.blocks),
            Self::ReleaseAnswer { accepted, declined, .. } => list(accepted) + list(declined),
            Self::Goodbye { failure } => failure.as_ref().map_or(0, String::len),
            Self::GrantApplied(_) | Self::Disconnected => 0,
        };
        size_of::<Self>() + contents
    }

    pub fn apply(self, now: Time, engine: &mut Engine, app: AppId) {
        match self {
            Self::Profile(profile, request) => engine.handle_profile(now, app, profile, request),
            Self::Events(events) => engine.handle_events(now, app, &events),
            Self::Hosts(hosts) => engine.handle_hosts(app, hosts),
            Self::Snapshot(snapshot) => engine.handle_snapshot(now, app, *snapshot),
            Self::SnapshotPart(part) => engine.handle_snapshot_part(now, app, &part),
            Self::ReleaseAnswer { mode, accepted, declined } => {
                engine.handle_release_answer(now, app, mode, &accepted, &declined)
            }
            Self::GrantApplied(generation) => engine.handle_grant_applied(now, app, generation),
            Self::Goodbye { failure } => {
                engine.handle_end(now, app, failure.map_or(EndReason::Finished, EndReason::Failed))
            }
            Self::Disconnected => engine.handle_disconnect(now, app),
        }
    }
}

/// The bytes of a list's entries, and what the allocator adds.
fn list<T>(entries: &[T]) -> usize {
    if entries.is_empty() { 0 } else { size_of_val(entries) + 32 }
}

fn snapshot_footprint(snapshot: &Snapshot) -> usize {
    let Snapshot {
        executors, stages, running, jobs, executions, shuffles, blocks, checkpoints, gangs, ..
    } = snapshot;
    let nested = (stages.iter().map(|stage| list(&stage.pending) + list(&stage.pending_copies)))
        .chain(jobs.iter().map(|job| list(&job.shuffles)))
        .chain(executions.iter().map(|(_, shuffles)| list(shuffles)))
        .chain(shuffles.iter().map(|(_, holders)| list(holders)));
    let flat = [list(executors), list(running), list(blocks), list(checkpoints), list(gangs)];
    let outer = [list(stages), list(jobs), list(executions), list(shuffles)];
    nested.chain(flat).chain(outer).sum()
}
