//! Slows the launches of a profile whose executors keep failing.

use crate::ids::AppId;
use crate::time::{Millis, Time};

const FIRST_DELAY: Millis = Millis::from_secs(1);
const LONGEST_DELAY: Millis = Millis::from_secs(60);
/// Failures further apart than this are not a streak.
const STREAK_GAP: Millis = Millis::from_secs(900);

#[derive(Clone, Debug, Default)]
pub struct Backoff {
    /// Rounds in a row in which the cluster manager refused.
    refusals: u32,
    /// Rounds in a row in which it accepted, and then never ran them.
    unplaced: u32,
    /// Rounds in a row in which executors died without having done any work.
    crashes: u32,
    /// The driver has acknowledged a grant since the last failure.
    driver_is_heard: bool,
    failed_at: Time,
    successes_at_failure: u64,
    /// While set, only one executor starts at a time, and none before the given time.
    pause: Option<(Time, String)>,
}

/// Whose fault a failed launch was. Only crashes are the application's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LaunchFailure {
    Refused,
    Unplaced,
    Crashed,
}

/// A launch that came to nothing.
pub struct FailedLaunch {
    pub app: AppId,
    pub requested_at: Time,
    pub reason: String,
    pub kind: LaunchFailure,
    /// How many of the application's tasks have succeeded so far.
    pub successes: u64,
}

impl Backoff {
    /// Returns how many rounds in a row have crashed, unless the driver is silent: behind a dead connection, it turns
    /// away executors that it was never told of.
    pub fn fail(&mut self, now: Time, failure: FailedLaunch) -> Option<u32> {
        if failure.successes != self.successes_at_failure || now - self.failed_at > STREAK_GAP {
            self.crashes = 0;
        }
        // Launches that were under way together fail as one round.
        if failure.requested_at >= self.failed_at {
            *match failure.kind {
                LaunchFailure::Refused => &mut self.refusals,
                LaunchFailure::Unplaced => &mut self.unplaced,
                LaunchFailure::Crashed => &mut self.crashes,
            } += 1;
            let doublings = (self.refusals + self.unplaced + self.crashes - 1).min(16);
            let delay = LONGEST_DELAY.0.min(FIRST_DELAY.0 << doublings);
            // Up to a quarter more, differently for each application, so that they do not retry in step.
            let jitter = (failure.app.0 ^ now.0).wrapping_mul(0x9E37_79B9_7F4A_7C15) % (delay / 4);
            self.pause = Some((now + Millis(delay + jitter), failure.reason));
            self.failed_at = now + Millis(1);
            self.successes_at_failure = failure.successes;
        }
        std::mem::take(&mut self.driver_is_heard).then_some(self.crashes)
    }

    pub fn note_driver_heard(&mut self) {
        self.driver_is_heard = true;
    }

    /// Executors that could not reach an absent driver say nothing about the application.
    pub fn excuse_crashes(&mut self) {
        self.crashes = 0;
    }

    /// The cluster manager has accepted a launch.
    pub fn note_launched(&mut self, requested_at: Time) {
        if requested_at >= self.failed_at
            && std::mem::take(&mut self.refusals) > 0
            && self.crashes + self.unplaced == 0
        {
            self.pause = None;
        }
    }

    pub fn note_registered(&mut self, requested_at: Time) {
        if requested_at >= self.failed_at {
            self.pause = None;
            self.unplaced = 0;
        }
    }

    /// Why no launch may begin now, if that is so. `newest` is when the newest one that is starting was requested.
    pub fn hold(&self, now: Time, newest: impl FnOnce() -> Option<Time>) -> Option<&str> {
        // Those that were accepted before a refusal say nothing of whether the next one will be.
        let is_trying = || newest().is_some_and(|at| at >= self.failed_at || self.refusals == 0);
        let (until, reason) = self.pause.as_ref()?;
        (now < *until || is_trying()).then_some(reason)
    }

    pub fn deadline(&self, now: Time) -> Time {
        self.pause.as_ref().map(|&(until, _)| until).filter(|&until| until > now).unwrap_or(Time::NEVER)
    }
}
