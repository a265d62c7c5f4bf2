//! How the rest of the service reaches the coordinator's task.

use std::collections::BTreeSet;
use std::sync::Arc;

use apportion_engine::output::Message;
use apportion_engine::reasons::{ContainerEvent, LaunchError, Refusal};
use apportion_engine::status::ApplicationStatus;
use apportion_engine::{AppId, Arrival, ContainerId, Engine, Registration, Time};
use tokio::sync::{mpsc, oneshot};

use super::inbox::{Inbox, Lane, Stopped};
use super::{ReportPermit, Reservation};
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

/// The answer to a hello.
pub type Greeting = Result<(Connection, Downlink), Refusal>;

pub struct Hello {
    pub registration: Registration,
    pub arrival: Arrival,
    /// Set for a managed application.
    pub template: Option<Template>,
    /// For the registration and the template. It is held for as long as they are.
    pub memory: Option<Reservation>,
}

type Task = Box<dyn FnOnce(Time, &mut Engine) + Send>;

pub enum Input {
    Hello(Box<Hello>, oneshot::Sender<Greeting>),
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

/// Sends input on behalf of one token, or of the service itself. Input through one handle keeps its order.
#[derive(Clone)]
pub struct Handle {
    inbox: Arc<Inbox<Input>>,
    lane: Lane,
}

impl Handle {
    pub(super) fn new(inbox: Arc<Inbox<Input>>, lane: Lane) -> Self {
        Self { inbox, lane }
    }

    /// A handle whose input takes that token's share of the coordinator's time.
    pub fn for_token(&self, token: &str) -> Self {
        Self { inbox: Arc::clone(&self.inbox), lane: self.inbox.lane(token) }
    }

    /// Waits while too much of the same token's input is queued.
    pub async fn send(&self, input: Input) -> Result<(), Stopped> {
        self.inbox.send(&self.lane, input).await
    }

    /// Fails every call that waits, and all later ones, even if the coordinator's task is stuck.
    pub fn close(&self) {
        self.inbox.close();
    }

    pub async fn closed(&self) {
        self.inbox.closed().await;
    }

    async fn ask<T>(&self, input: impl FnOnce(oneshot::Sender<T>) -> Input) -> Result<T, Stopped> {
        let (reply, answer) = oneshot::channel();
        self.send(input(reply)).await?;
        tokio::select! {
            biased;
            answer = answer => answer.or(Err(Stopped)),
            () = self.closed() => Err(Stopped),
        }
    }

    pub async fn greet(&self, hello: Hello) -> Result<Greeting, Stopped> {
        self.ask(|reply| Input::Hello(Box::new(hello), reply)).await
    }

    /// [`Handle::greet`], for a hello whose memory is charged to no budget.
    pub async fn hello(
        &self,
        registration: Registration,
        arrival: Arrival,
        template: Option<Template>,
    ) -> Result<Greeting, Stopped> {
        self.greet(Hello { registration, arrival, template, memory: None }).await
    }

    /// Returns when all that was sent through this handle has been handled, and what was decided is stored.
    pub async fn sync(&self) -> Result<(), Stopped> {
        self.ask(Input::Sync).await
    }

    /// The same as [`Handle::with_engine`], but it returns only when what `task` decided is stored.
    pub async fn durably<T: Send + 'static>(
        &self,
        task: impl FnOnce(Time, &mut Engine) -> T + Send + 'static,
    ) -> Result<T, Stopped> {
        let done = self.with_engine(task).await?;
        self.sync().await.map(|()| done)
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
        self.ask(|reply| Input::Run(Box::new(|now, engine| drop(reply.send(task(now, engine)))))).await
    }
}
