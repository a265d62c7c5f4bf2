//! Between a driver and its session: passes messages on, and does what the application asks while nobody answers.

use anyhow::{Result, bail};
use apportion_client::News;
use apportion_proto::session_request::Message as Up;
use apportion_proto::session_response::Message as Down;
use apportion_proto::{Hello, Mode, Resync, Warning, Welcome};
use futures_util::future::OptionFuture;
use tokio::sync::mpsc::{Receiver, Sender};
use tokio::time::{Instant, sleep_until};

use super::settings::{ON_UNAVAILABLE, Patience};
use super::stand_in::StandIn;
use crate::locate::Located;

/// A time during which no stream is open.
struct Absence {
    since: Instant,
    cause: String,
    /// There is one once the absence has lasted long enough. Its decisions count only under `local`.
    stand_in: Option<StandIn>,
    starving_since: Option<Instant>,
}

pub struct Relay<'a> {
    hello: Hello,
    patience: Patience,
    located: &'a Located,
    down: Sender<Down>,
    /// The driver has had a welcome, and its application runs.
    has_started: bool,
    absence: Option<Absence>,
}

impl Absence {
    fn begin(cause: String) -> Self {
        Self { since: Instant::now(), cause, stand_in: None, starving_since: None }
    }
}

impl<'a> Relay<'a> {
    pub fn new(hello: Hello, patience: Patience, located: &'a Located, down: Sender<Down>) -> Self {
        let absence =
            Some(Absence::begin(located.coordinator.unreachable("it did not answer in time").to_string()));
        Self { has_started: hello.returning, hello, patience, located, down, absence }
    }

    /// Runs until the session has ended, or it is time to give up on it.
    pub async fn run(
        mut self,
        mut from_driver: Receiver<Up>,
        up: Sender<Up>,
        mut news: Receiver<News>,
    ) -> Result<()> {
        let (mut up, mut is_known) = (Some(up), self.hello.returning);
        loop {
            let stand_in = self.absence.as_ref().and_then(|absence| absence.stand_in.as_ref());
            // Before the first welcome nothing is stale yet, so it waits. An observer may never get one.
            let is_heard = self.has_started || self.hello.mode() == Mode::Observe;
            tokio::select! {
                biased;
                news = news.recv() => match news {
                    None => return Ok(()),
                    Some(News::Away(cause)) => self.absence.get_or_insert_with(|| Absence::begin(String::new())).cause = cause,
                    Some(News::Said(message)) => {
                        (self.absence, self.has_started, is_known) = (None, true, true);
                        self.tell(message).await;
                    }
                },
                Some(()) = OptionFuture::from(self.deadline().filter(|_| up.is_some()).map(sleep_until)) => self.lose_patience().await?,
                Some(()) = OptionFuture::from(stand_in.map(StandIn::next_decision)) => {}
                message = from_driver.recv(), if up.is_some() && is_heard => match (message, &mut self.absence, &up) {
                    // No coordinator knows of the application, so there is nobody to say goodbye to.
                    (None, ..) if !is_known => return Ok(()),
                    (None, ..) => (up, self.absence) = (None, None),
                    (Some(message), None, Some(up)) => drop(up.send(message).await),
                    (Some(message), Some(Absence { stand_in: Some(stand_in), .. }), _) => {
                        if let Some(request) = stand_in.hear(message)? {
                            self.tell(request).await;
                        }
                    }
                    (Some(_), ..) => {} // A snapshot follows the next welcome.
                },
            }
            self.let_stand_in_decide().await;
        }
    }

    async fn tell(&self, message: Down) {
        // If the driver has gone, the end of input says so.
        let _ = self.down.send(message).await;
    }

    fn deadline(&self) -> Option<Instant> {
        match self.absence.as_ref()? {
            Absence { stand_in: Some(_), starving_since, .. } => {
                Some((*starving_since)? + self.patience.starving)
            }
            Absence { since, .. } if self.has_started => Some(*since + self.patience.away),
            Absence { since, .. } => Some(*since + self.patience.at_start),
        }
    }

    async fn lose_patience(&mut self) -> Result<()> {
        let Some(Absence { since, cause, stand_in, .. }) = &mut self.absence else { return Ok(()) };
        let why = self.located.explain_unreachable(&cause);
        if stand_in.is_some() {
            let seconds = since.elapsed().as_secs();
            bail!(
                "the application has tasks and no executor, and its coordinator has been unavailable for {seconds} s \
                 (see {ON_UNAVAILABLE}): {why}"
            );
        }
        if !self.has_started && self.patience.local.is_none() {
            bail!(why);
        }
        *stand_in = Some(StandIn::new(self.hello.clone(), self.patience.local)?);
        let had_started = std::mem::replace(&mut self.has_started, true);
        self.tell(if had_started { Down::Resync(Resync {}) } else { Down::Welcome(Welcome::default()) })
            .await;
        if let Some(max) = self.patience.local {
            let message =
                format!("allocating up to {max} executor(s) locally until the coordinator is back: {why}");
            self.tell(Down::Warning(Warning { message })).await;
        }
        Ok(())
    }

    async fn let_stand_in_decide(&mut self) {
        let Some(Absence { stand_in: Some(stand_in), starving_since, .. }) = &mut self.absence else {
            return;
        };
        let decisions = stand_in.decide();
        let starves = self.patience.local.is_none() && stand_in.is_starving();
        *starving_since = starves.then(|| starving_since.unwrap_or_else(Instant::now));
        for decision in decisions.into_iter().filter(|_| self.patience.local.is_some()) {
            self.tell(decision).await;
        }
    }
}
