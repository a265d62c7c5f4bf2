//! What a driver says after its hello, in the engine's terms.

use apportion_engine::conf::ProfileRequest;
use apportion_engine::model::{Event, Snapshot};
use apportion_engine::output::ReleaseMode;
use apportion_engine::reasons::EndReason;
use apportion_engine::{AppId, Engine, ExecutorId, ProfileId, Time};

#[derive(Debug)]
pub enum Report {
    Profile(ProfileId, ProfileRequest),
    Events(Vec<Event>),
    Hosts(Vec<(ExecutorId, String)>),
    Snapshot(Box<Snapshot>),
    ReleaseAnswer {
        mode: ReleaseMode,
        accepted: Vec<ExecutorId>,
        declined: Vec<ExecutorId>,
    },
    GrantApplied(u64),
    Goodbye,
    /// The stream has ended without a goodbye.
    Disconnected,
}

impl Report {
    pub fn apply(self, now: Time, engine: &mut Engine, app: AppId) {
        match self {
            Self::Profile(profile, request) => engine.handle_profile(now, app, profile, request),
            Self::Events(events) => engine.handle_events(now, app, &events),
            Self::Hosts(hosts) => engine.handle_hosts(app, hosts),
            Self::Snapshot(snapshot) => engine.handle_snapshot(now, app, *snapshot),
            Self::ReleaseAnswer { mode, accepted, declined } => {
                engine.handle_release_answer(now, app, mode, &accepted, &declined)
            }
            Self::GrantApplied(generation) => engine.handle_grant_applied(now, app, generation),
            Self::Goodbye => engine.handle_end(now, app, EndReason::Finished),
            Self::Disconnected => engine.handle_disconnect(now, app),
        }
    }
}
