//! How the rest of the service reaches the coordinator's task.

use std::collections::BTreeSet;

use apportion_engine::conf::ProfileRequest;
use apportion_engine::model::{Event, Snapshot};
use apportion_engine::output::{Message, ReleaseMode};
use apportion_engine::reasons::{ContainerEvent, EndReason, LaunchError, Refusal};
use apportion_engine::status::ApplicationStatus;
use apportion_engine::{AppId, Arrival, ContainerId, Engine, ExecutorId, ProfileId, Registration, Time};
use tokio::sync::{mpsc, oneshot};

use super::Turn;
use crate::cluster::Template;

const STATUSES_AT_ONCE: usize = 250;

/// One stream of one driver. A later stream of the same application replaces it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Connection {
    pub app: AppId,
    pub(super) serial: u64,
}

/// Closes when the stream is replaced, or when the driver has not read what it was sent.
pub type Downlink = mpsc::Receiver<Box<Message>>;

pub struct Hello {
    pub registration: Registration,
    pub arrival: Arrival,
    /// Set for a managed application.
    pub template: Option<Template>,
    pub reply: oneshot::Sender<Result<(Connection, Downlink), Refusal>>,
}

/// What a driver says after its hello, in the engine's terms.
#[derive(Debug)]
pub enum Report {
    Profile(ProfileId, ProfileRequest),
    Events(Vec<Event>),
    Hosts(Vec<(ExecutorId, String)>),
    Snapshot(Box<Snapshot>),
    ReleaseAnswer { mode: ReleaseMode, accepted: Vec<ExecutorId>, declined: Vec<ExecutorId> },
    GrantApplied(u64),
    Goodbye,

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

type Task = Box<dyn FnOnce(Time, &mut Engine) + Send>;

pub enum Input {
    Hello(Box<Hello>),
    Report(Connection, Report, Option<Turn>),
    Launched(ContainerId, Result<(), LaunchError>),
    Container(ContainerId, ContainerEvent),
    FailedHandOver(ContainerId, String),
    CleanedUp(AppId),
    Listing {
        as_of: Time,
        containers: BTreeSet<ContainerId>,
    },
    Run(Task),
    /// Answered once all that has been decided so far is stored.
    Sync(oneshot::Sender<()>),
}

#[derive(Debug, thiserror::Error)]
#[error("the coordinator has stopped leading")]
pub struct Stopped;

#[derive(Clone)]
pub struct Handle {
    inputs: mpsc::Sender<Input>,
}

impl Handle {
    pub(super) fn new(inputs: mpsc::Sender<Input>) -> Self {
        Self { inputs }
    }

    /// Waits while the queue is full, which slows the sender and nobody else.
    pub async fn send(&self, input: Input) -> Result<(), Stopped> {
        self.inputs.send(input).await.or(Err(Stopped))
    }

    pub async fn hello(
        &self,
        registration: Registration,
        arrival: Arrival,
        template: Option<Template>,
    ) -> Result<Result<(Connection, Downlink), Refusal>, Stopped> {
        let (reply, answer) = oneshot::channel();
        self.send(Input::Hello(Box::new(Hello { registration, arrival, template, reply }))).await?;
        answer.await.or(Err(Stopped))
    }

    /// The same as [`Handle::with_engine`], but it returns only when what `task` decided is stored.
    pub async fn durably<T: Send + 'static>(
        &self,
        task: impl FnOnce(Time, &mut Engine) -> T + Send + 'static,
    ) -> Result<T, Stopped> {
        let (done, (reply, stored)) = (self.with_engine(task).await?, oneshot::channel());
        self.send(Input::Sync(reply)).await?;
        stored.await.map(|()| done).or(Err(Stopped))
    }

    /// Oldest first. They are read a few at a time, with decisions in between.
    pub async fn applications(
        &self,
        test: impl Fn(&Registration) -> bool + Send + 'static,
    ) -> Result<Vec<ApplicationStatus>, Stopped> {
        let ids = self.with_engine(move |_, engine| engine.find(|_, who| test(who))).await?;
        let mut statuses = Vec::with_capacity(ids.len());
        for ids in ids.chunks(STATUSES_AT_ONCE).map(<[AppId]>::to_vec) {
            let read = move |now, engine: &mut Engine| {
                ids.into_iter().filter_map(|id| engine.application_status(now, id)).collect::<Vec<_>>()
            };
            statuses.extend(self.with_engine(read).await?);
        }
        Ok(statuses)
    }

    /// Runs `task` between two decisions, so it should be quick.
    pub async fn with_engine<T: Send + 'static>(
        &self,
        task: impl FnOnce(Time, &mut Engine) -> T + Send + 'static,
    ) -> Result<T, Stopped> {
        let (reply, answer) = oneshot::channel();
        self.send(Input::Run(Box::new(|now, engine| drop(reply.send(task(now, engine)))))).await?;
        answer.await.or(Err(Stopped))
    }
}
