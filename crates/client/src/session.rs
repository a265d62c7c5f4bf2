//! A driver's stream, kept alive across lost connections.

use std::time::Duration;

use apportion_proto::session_request::Message as Up;
use apportion_proto::session_response::Message as Down;
use apportion_proto::{Goodbye, Hello};
use tokio::sync::{Notify, mpsc};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::coordinator::{ConnectError, Coordinator, check_leads};

use crate::batch::next_batch;
use crate::calls::{Stream, open, receive};

const FIRST_RETRY: Duration = Duration::from_millis(100);
const SLOWEST_RETRY: Duration = Duration::from_secs(1);
/// How soon after it has spoken a driver makes sure that its coordinator is not frozen, if there is a standby.
const CHECK_LEADER_AFTER: Duration = Duration::from_secs(2);
const WELCOME_TIMEOUT: Duration = Duration::from_secs(20);
/// How long a place in the queue outlasts its coordinator. It then joins the next one's queue.
const QUEUE_REJOIN_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug)]
pub struct SessionOptions {
    /// How long to try for the first welcome. After that one, the session tries for as long as its driver runs.
    pub connect_timeout: Duration,
    /// How long to try to say goodbye to a coordinator that is away.
    pub goodbye_timeout: Duration,
}

impl Default for SessionOptions {
    fn default() -> Self {
        Self { connect_timeout: Duration::from_secs(10), goodbye_timeout: Duration::from_secs(30) }
    }
}

/// Why a session is over before its driver is.
#[derive(Debug, thiserror::Error)]
pub enum SessionError {
    #[error(transparent)]
    Connect(#[from] ConnectError),
    #[error("the coordinator refused the token: {0}")]
    Unauthenticated(String),
    #[error("{0}")]
    Refused(String),
}

/// Runs one application's session until `up` closes, and then says goodbye. To say that the application has failed,
/// send a `Goodbye` before closing it.
///
/// Everything that the coordinator says goes to `down`, a refusal excepted. What is sent while it is away is
/// dropped, so answer every `Welcome` with a snapshot.
pub async fn run_session(
    coordinator: Coordinator,
    hello: Hello,
    options: SessionOptions,
    up: mpsc::Receiver<Up>,
    down: mpsc::Sender<Down>,
) -> Result<(), SessionError> {
    let (news, mut heard) = mpsc::channel(1);
    let pass_on = async move {
        while let Some(news) = heard.recv().await {
            if let News::Said(message) = news {
                // A driver that has stopped listening is about to close `up`.
                let _ = down.send(message).await;
            }
        }
    };
    tokio::join!(run_session_with_news(coordinator, hello, options, up, news), pass_on).0
}

pub enum News {
    Said(Down),
    /// The stream has broken, or a try to open one has failed, and why. The next thing said is a welcome.
    Away(String),
}

/// The same as [`run_session`], for a driver that does something about an absent coordinator.
pub async fn run_session_with_news(
    coordinator: Coordinator,
    mut hello: Hello,
    options: SessionOptions,
    up: mpsc::Receiver<Up>,
    down: mpsc::Sender<News>,
) -> Result<(), SessionError> {
    hello.agent_version = env!("CARGO_PKG_VERSION").to_owned();
    let give_up_at = (!hello.returning).then(|| after(options.connect_timeout));
    let last_failure = coordinator.unreachable("it did not answer in time");
    let goodbye = Goodbye::default();
    Session { coordinator, hello, options, up, down, give_up_at, driver_ended: false, goodbye, last_failure }
        .run()
        .await
}

fn after(wait: Duration) -> Instant {
    Instant::now() + wait.min(Duration::from_secs(365 * 86_400))
}

struct Session {
    coordinator: Coordinator,
    hello: Hello,
    options: SessionOptions,
    up: mpsc::Receiver<Up>,
    down: mpsc::Sender<News>,
    give_up_at: Option<Instant>,
    driver_ended: bool,
    /// It is kept until the driver has ended and a coordinator has heard it.
    goodbye: Goodbye,
    last_failure: ConnectError,
}

impl Session {
    async fn run(mut self) -> Result<(), SessionError> {
        let mut pause = Duration::ZERO;
        loop {
            let Some(opened) = self.reconnect(pause).await else {
                return if self.driver_ended { Ok(()) } else { Err(self.last_failure.into()) };
            };
            let outcome = match opened {
                Ok((stream, welcome)) => {
                    pause = Duration::ZERO;
                    self.converse(stream, welcome).await
                }
                Err(error) => Err(error),
            };
            match outcome {
                Err(SessionError::Connect(failure)) => self.last_failure = failure,
                Err(SessionError::Refused(_)) if self.driver_ended => return Ok(()),
                outcome => return outcome,
            }
            let _ = self.down.send(News::Away(self.last_failure.to_string())).await;
            if pause.is_zero() && self.hello.returning {
                tracing::warn!("{}. The application keeps its executors; reconnecting", self.last_failure);
            }
            pause = (pause * 2).clamp(FIRST_RETRY, SLOWEST_RETRY);
        }
    }

    /// `None` when it is time to give up.
    async fn reconnect(&mut self, pause: Duration) -> Option<Result<(Stream, Down), SessionError>> {
        let (coordinator, hello) = (self.coordinator.clone(), self.hello.clone());
        let attempt = async move {
            // Jittered, so that the drivers of a whole cluster do not come back in step.
            sleep(pause.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
            let opened = timeout(WELCOME_TIMEOUT, open(&coordinator, hello)).await;
            opened.unwrap_or_else(|_| Err(coordinator.unreachable("it did not answer in time").into()))
        };
        tokio::pin!(attempt);
        loop {
            let give_up = self.give_up_at;
            tokio::select! {
                opened = &mut attempt => return Some(opened),
                () = sleep_until(give_up.unwrap_or_else(Instant::now)), if give_up.is_some() => return None,
                // Before the first welcome nothing is stale yet, so it waits in the channel.
                message = self.up.recv(), if self.hello.returning && !self.driver_ended => match message {
                    Some(Up::Goodbye(goodbye)) => self.goodbye = goodbye,
                    Some(_) => {}
                    None => self.note_driver_ended(),
                },
            }
        }
    }

    fn note_driver_ended(&mut self) {
        if !std::mem::replace(&mut self.driver_ended, true) {
            self.give_up_at = Some(after(self.options.goodbye_timeout));
        }
    }

    async fn converse(&mut self, stream: Stream, welcome: Down) -> Result<(), SessionError> {
        let (Stream { channel, requests, mut responses }, spoken) = (stream, Notify::new());
        self.hello.returning = true;
        self.give_up_at = self.give_up_at.filter(|_| self.driver_ended);
        let (coordinator, down) = (self.coordinator.clone(), self.down.clone());
        let mut admitted = false;
        let hear = async {
            let mut message = welcome;
            loop {
                admitted |= matches!(message, Down::Admission(_));
                let _ = down.send(News::Said(message)).await;
                message = match receive(&coordinator, &mut responses).await {
                    Ok(Some(message)) => message,
                    Ok(None) => return Ok(()),
                    Err(error) => return Err(error),
                };
            }
        };
        let speak = async {
            while let Some(batch) = next_batch(&mut self.up).await {
                for message in batch {
                    match message {
                        Up::Goodbye(goodbye) => self.goodbye = goodbye,
                        // If the stream is broken, `hear` finds out why.
                        message => drop(requests.send(message.into()).await),
                    }
                }
                spoken.notify_one();
            }
            self.note_driver_ended();
            let _ = requests.send(Up::Goodbye(self.goodbye.clone()).into()).await;
            spoken.notify_one();
            sleep(self.options.goodbye_timeout).await;
        };
        let watch_leader = async {
            loop {
                spoken.notified().await;
                sleep(CHECK_LEADER_AFTER).await;
                if let Err(cause) = check_leads(channel.clone()).await {
                    return coordinator.unreachable(cause);
                }
            }
        };
        let heard = tokio::select! {
            heard = hear => heard,
            lost = watch_leader, if coordinator.has_standbys() => Err(lost.into()),
            () = speak => Ok(()),
        };
        if self.hello.queue {
            self.give_up_at.get_or_insert(after(QUEUE_REJOIN_TIMEOUT));
        }
        match heard {
            // Joining again would hold capacity for a driver that has already been started.
            _ if admitted => Ok(()),
            Ok(()) if !self.driver_ended => Err(self.coordinator.unreachable("it closed the stream").into()),
            heard => heard,
        }
    }
}
