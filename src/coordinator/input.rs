//! How the rest of the service reaches the coordinator's task.

use std::collections::BTreeSet;

use apportion_engine::output::Message;
use apportion_engine::reasons::{ContainerEvent, LaunchError, Refusal};
use apportion_engine::status::ApplicationStatus;
use apportion_engine::{AppId, Arrival, ContainerId, Engine, Registration, Time};
use tokio::sync::{mpsc, oneshot};

use super::ReportPermit;
use crate::cluster::Template;
use crate::protocol::Report;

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

type Task = Box<dyn FnOnce(Time, &mut Engine) + Send>;

pub enum Input {
    Hello(Box<Hello>),
    Report(Connection, Report, Option<ReportPermit>),
    Launched(ContainerId, Result<(), LaunchError>),
    Container(ContainerId, ContainerEvent),
    FailedWarmAssignment(ContainerId, String),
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
