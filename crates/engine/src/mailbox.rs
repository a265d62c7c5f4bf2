//! What is about to be sent to one driver.

use crate::context::Context;
use crate::ids::{ExecutorId, ProfileId};
use crate::output::{Effect, Grant, Message, Welcome};
use crate::reasons::{Wait, Warning};
use crate::time::{Millis, Time};

/// Each grant lists every executor that is starting. After one that lists this many, the next waits a millisecond, so
/// that a large launch costs in proportion. No executor starts in so little time.
const STARTING_PER_MILLISECOND: usize = 1000;
/// How many losses are told at once. The timeline has the others.
const UNTOLD_LOSSES: usize = 20;

/// As much of a grant as says whether it is news.
#[derive(Clone, Debug, PartialEq)]
pub struct GrantSummary {
    pub executors: Vec<(ProfileId, u32)>,
    /// Stands for the list of starting executors, which can be long.
    pub starting_version: u64,
    pub wait: Option<Wait>,
}

#[derive(Clone, Debug)]
pub struct Mailbox {
    messages: Vec<Message>,
    /// The last grant that was sent on this connection.
    sent: Option<GrantSummary>,
    generation: u64,
    next_grant_at: Time,
    has_warned_of_cache: bool,
    untold_losses: Vec<String>,
}

impl Mailbox {
    pub fn new(now: Time) -> Self {
        // Above any generation that was sent before a restart, without a write for each grant.
        Self {
            messages: Vec::new(),
            sent: None,
            generation: now.0.saturating_mul(1000),
            next_grant_at: now,
            has_warned_of_cache: false,
            untold_losses: Vec::new(),
        }
    }

    pub fn generation(&self) -> u64 {
        self.generation
    }

    /// Starts a connection, on which the welcome comes before all else.
    pub fn welcome(&mut self, welcome: Welcome) {
        self.messages.insert(0, Message::Welcome(welcome));
        self.sent = None;
    }

    pub fn push(&mut self, message: Message) {
        self.messages.push(message);
    }

    pub fn warn(&mut self, warning: Warning) {
        self.has_warned_of_cache |= matches!(warning, Warning::CacheKeepsExecutors(_));
        self.push(Message::Warning(warning));
    }

    /// It waits for [`Self::push_losses`].
    pub fn tell_of_loss(&mut self, loss: String) {
        match self.untold_losses.len() {
            ..UNTOLD_LOSSES => self.untold_losses.push(loss),
            UNTOLD_LOSSES => {
                self.untold_losses.push("loses more than that: see `apportion explain`".to_owned())
            }
            _ => {}
        }
    }

    pub fn push_losses(&mut self) {
        for loss in std::mem::take(&mut self.untold_losses) {
            self.push(Message::Warning(Warning::Loss(loss)));
        }
    }

    pub fn has_warned_of_cache(&self) -> bool {
        self.has_warned_of_cache
    }

    pub fn should_send(&self, now: Time, summary: &GrantSummary) -> bool {
        self.sent.as_ref().is_none_or(|sent| sent != summary && now >= self.next_grant_at)
    }

    /// When a grant that is held back may go.
    pub fn deadline(&self, now: Time) -> Time {
        if now < self.next_grant_at { self.next_grant_at } else { Time::NEVER }
    }

    pub fn push_grant(&mut self, now: Time, summary: GrantSummary, starting: Vec<ExecutorId>) {
        self.generation += 1;
        self.next_grant_at = now + Millis((starting.len() / STARTING_PER_MILLISECOND) as u64);
        let GrantSummary { executors, wait, .. } = summary.clone();
        self.push(Message::Grant(Grant { generation: self.generation, executors, starting, wait }));
        self.sent = Some(summary);
    }

    pub fn send(&mut self, cx: &mut Context) {
        let app = cx.app;
        cx.out
            .effects
            .extend(std::mem::take(&mut self.messages).into_iter().map(|message| Effect::Tell(app, message)));
    }
}
