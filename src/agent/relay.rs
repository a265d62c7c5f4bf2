//! Between a driver and its session: passes messages on, and does what the application asks while nobody answers.

use anyhow::{Result, bail};
use apportion_client::News;
use apportion_proto::session_request::Message as Up;
use apportion_proto::session_response::Message as Down;
use apportion_proto::{Hello, Mode, Resync, Warning, Welcome};
use futures_util::future::OptionFuture;
use tokio::sync::mpsc::{Receiver, Sender};
use tokio::time::{Instant, sleep_until};

use super::local_allocator::LocalAllocator;
use super::settings::{ON_UNAVAILABLE, Timeouts};
use crate::locate::Located;

/// A time during which no stream is open.
struct Absence {
    since: Instant,
    cause: String,
    /// There is one once the absence has lasted long enough. Its decisions count only under `local`.
    allocator: Option<LocalAllocator>,
    starving_since: Option<Instant>,
}

pub struct Relay<'a> {
    hello: Hello,
    timeouts: Timeouts,
    located: &'a Located,
    down: Sender<Down>,
    /// The driver has had a welcome, and its application runs.
    has_started: bool,
    absence: Option<Absence>,
}

impl Absence {
    fn begin(cause: String) -> Self {
        Self { since: Instant::now(), cause, allocator: None, starving_since: None }
    }
}

impl<'a> Relay<'a> {
    pub fn new(hello: Hello, timeouts: Timeouts, located: &'a Located, down: Sender<Down>) -> Self {
        let absence =
            Some(Absence::begin(located.coordinator.unreachable("it did not answer in time").to_string()));
        Self { has_started: hello.returning, hello, timeouts, located, down, absence }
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
            let allocator = self.absence.as_ref().and_then(|absence| absence.allocator.as_ref());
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
                Some(()) = OptionFuture::from(self.deadline().filter(|_| up.is_some()).map(sleep_until)) => self.handle_timeout().await?,
                Some(()) = OptionFuture::from(allocator.map(LocalAllocator::next_decision)) => {}
                message = from_driver.recv(), if up.is_some() && is_heard => match (message, &mut self.absence, &up) {
                    // No coordinator knows of the application, so there is nobody to say goodbye to.
                    (None, ..) if !is_known => return Ok(()),
                    (None, ..) => (up, self.absence) = (None, None),
                    (Some(message), None, Some(up)) | (Some(message @ Up::Goodbye(_)), _, Some(up)) => drop(up.send(message).await),
                    (Some(message), Some(Absence { allocator: Some(allocator), .. }), _) => {
                        if let Some(request) = allocator.hear(message)? {
                            self.tell(request).await;
                        }
                    }
                    (Some(_), ..) => {} // A snapshot follows the next welcome.
                },
            }
            self.let_allocator_decide().await;
        }
    }

    async fn tell(&self, message: Down) {
        // If the driver has gone, the end of input says so.
        let _ = self.down.send(message).await;
    }

    fn deadline(&self) -> Option<Instant> {
        match self.absence.as_ref()? {
            Absence { allocator: Some(_), starving_since, .. } => {
                Some((*starving_since)? + self.timeouts.starving)
            }
            Absence { since, .. } if self.has_started => Some(*since + self.timeouts.away),
            Absence { since, .. } => Some(*since + self.timeouts.at_start),
        }
    }

    async fn handle_timeout(&mut self) -> Result<()> {
        let Some(Absence { since, cause, allocator, .. }) = &mut self.absence else { return Ok(()) };
        let why = self.located.explain_unreachable(&cause);
        if allocator.is_some() {
            let seconds = since.elapsed().as_secs();
            bail!(
                "the application has tasks and no executor, and its coordinator has been unavailable for {seconds} s \
                 (see {ON_UNAVAILABLE}): {why}"
            );
        }
        if !self.has_started && self.timeouts.local.is_none() {
            bail!(why);
        }
        *allocator = Some(LocalAllocator::new(self.hello.clone(), self.timeouts.local)?);
        let had_started = std::mem::replace(&mut self.has_started, true);
        self.tell(if had_started { Down::Resync(Resync {}) } else { Down::Welcome(Welcome::default()) })
            .await;
        if let Some(max) = self.timeouts.local {
            let message =
                format!("allocating up to {max} executor(s) locally until the coordinator is back: {why}");
            self.tell(Down::Warning(Warning { message })).await;
        }
        Ok(())
    }

    async fn let_allocator_decide(&mut self) {
        let Some(Absence { allocator: Some(allocator), starving_since, .. }) = &mut self.absence else {
            return;
        };
        let decisions = allocator.decide();
        let starves = self.timeouts.local.is_none() && allocator.is_starving();
        *starving_since = starves.then(|| starving_since.unwrap_or_else(Instant::now));
        for decision in decisions.into_iter().filter(|_| self.timeouts.local.is_some()) {
            self.tell(decision).await;
        }
    }
}
