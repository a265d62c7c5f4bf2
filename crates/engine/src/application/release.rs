//! The release of one executor: its states, and every way from one to another.

use crate::ids::ProfileId;
use crate::model::Status;
use crate::output::ReleaseMode;
use crate::reasons::ReleaseCause;
use crate::time::{Millis, Time};

/// A request that has had no answer for this long counts as declined.
const ANSWER_TIMEOUT: Millis = Millis::from_secs(30);
/// A driver that declines knows something that we do not yet. This gives its events time to arrive.
pub const PAUSE_AFTER_DECLINE: Millis = Millis(500);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// The driver has been asked, and has not agreed. The executor may still be given tasks.
    Requested,
    /// It gets no new task. Once its tasks have ended it migrates its data, or is dismissed.
    Cordoned,
    /// The driver is moving its blocks to its peers, and then lets it go.
    Migrating,
    /// It holds data that is at stake and has nowhere to go. Cordoned, it would only hold up the job that must end before it
    /// can leave. So its cordon is lifted, though it still counts as leaving.
    Blocked,
    /// The driver has let it go, or it has been killed. Only its exit is awaited.
    Stopping,
}

#[derive(Clone, Copy, Debug)]
pub enum Input {
    Accepted(ReleaseMode),
    /// In these three, `may_keep` is false while a guarantee or a lowered cap waits for executors to leave. A driver
    /// then cannot call a release off, whatever it says or omits.
    Declined {
        may_keep: bool,
    },
    TimedOut {
        may_keep: bool,
    },
    /// The first snapshot on a new connection lists it so. What was asked on the old one will get no answer.
    Reconnected {
        listed: Status,
        may_keep: bool,
    },
    /// Any other snapshot lists it so. That may be older than our last request.
    Listed(Status),
    /// Its tasks have ended, and it has data that can move, or none that is at stake.
    Migrate {
        keeps_cache: bool,
    },
    Dismiss,
    /// The driver has given a migration up, and the executor can still run tasks.
    CopyRefused,
    /// The executor has gone in the middle of it.
    MigrationFailed,
    /// Data that is at stake can no longer move, or can again.
    Stuck,
    Unstuck,
    /// Nobody who may kill for its capacity is waiting.
    Cancel,
    /// Its grace period is over.
    Kill,
    /// It will be at this time, which may be now.
    KillAt(Time),
    /// Its container is being stopped for another reason.
    Dropped,
}

impl Input {
    /// The same, for a release that the driver may not call off.
    pub fn without_keeping(self) -> Self {
        match self {
            Self::Declined { .. } => Self::Declined { may_keep: false },
            Self::TimedOut { .. } => Self::TimedOut { may_keep: false },
            Self::Reconnected { listed, .. } => Self::Reconnected { listed, may_keep: false },
            other => other,
        }
    }
}

/// What follows from an input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Continue,
    Send(ReleaseMode),
    /// The release is over, and the executor stays.
    Keep,
}

#[derive(Clone, Copy, Debug)]
pub struct Release {
    pub profile: ProfileId,
    /// Not known if the driver reported it leaving, as it does of an earlier coordinator's release.
    pub cause: Option<ReleaseCause>,
    /// Its grace period runs from here, whatever happens to it meanwhile.
    pub since: Time,
    state: State,
    unanswered: Option<ReleaseMode>,
    /// When [`Input::TimedOut`] is due.
    timer: Time,
    kill_at: Time,
    /// A migration has run out of time. There is no second one, and the cordon cannot be lifted any more.
    has_migrated: bool,
}

impl Release {
    /// `asked` is the request that begins it, unless the driver did.
    pub fn new(
        now: Time,
        profile: ProfileId,
        cause: Option<ReleaseCause>,
        asked: Option<ReleaseMode>,
    ) -> Self {
        let timer = now + ANSWER_TIMEOUT;
        Self {
            profile,
            cause,
            since: now,
            state: State::Requested,
            unanswered: asked,
            timer,
            kill_at: Time::NEVER,
            has_migrated: false,
        }
    }

    pub fn state(&self) -> State {
        self.state
    }

    pub fn timer(&self) -> Time {
        if self.state == State::Stopping { Time::NEVER } else { self.timer.min(self.kill_at) }
    }

    /// Whether it will go whatever its tasks do.
    pub fn is_certain(&self) -> bool {
        self.state == State::Stopping || self.kill_at != Time::NEVER
    }

    pub fn has_migrated(&self) -> bool {
        self.has_migrated
    }

    /// Whether a driver that lets the executor go now has moved its shuffle files.
    pub fn ends_by_migration(&self) -> bool {
        self.state == State::Migrating || (self.has_migrated && !self.is_being_dismissed())
    }

    /// Its cordon was lifted, so it may have tasks that we have not heard of until the driver agrees to the new one.
    pub fn may_get_tasks(&self) -> bool {
        self.state == State::Blocked || self.unanswered == Some(ReleaseMode::Cordon)
    }

    pub fn is_being_dismissed(&self) -> bool {
        self.state == State::Cordoned && self.unanswered == Some(ReleaseMode::IfIdle)
    }

    /// What the policies see of it.
    pub fn status(&self) -> Status {
        match self.state {
            State::Requested => Status::Asked,
            State::Cordoned | State::Migrating | State::Blocked => Status::Draining,
            State::Stopping => Status::Released,
        }
    }

    /// Every transition. A release also ends, in any state, when its executor has gone.
    ///
    /// ```text
    ///            declined or timed out, if it may keep                  cancel
    ///   (kept) ◀────────────────────────── Requested         (kept) ◀──────────── Blocked
    ///                                       │     │                               ▲    │
    ///                       IF_IDLE accepted│     │CORDON accepted           stuck│    │unstuck
    ///                                       │     └─────────────▶ Cordoned ───────┘    │
    ///                                       │                      │ │ ▲ ▲             │
    ///                                       │     dismissal accepted │ │ └─────────────┘
    ///                                       ▼                      │ │ │ refused or timed out
    ///   any state ── kill ─────────────▶ Stopping ◀────────────────┘ ▼ │
    ///                                       ▲                     Migrating
    ///                                       └── let go by the driver ─┘
    /// ```
    ///
    /// `is_registered` is false for a container that is still starting, which can only be asked for with `IF_IDLE`.
    pub fn advance(
        &mut self,
        now: Time,
        input: Input,
        is_registered: bool,
        migration_timeout: Millis,
    ) -> Step {
        use Input::*;
        use ReleaseMode::{Cordon, IfIdle, Resume};
        use State::*;
        let input = if self.kill_at <= now && self.state != Stopping { Kill } else { input };
        let insist = if is_registered { Cordon } else { IfIdle };
        match (self.state, input) {
            // The driver may have missed the kill.
            (Stopping, Reconnected { listed, .. }) if listed != Status::Released => {
                Step::Send(ReleaseMode::Kill)
            }
            (Stopping, _) => Step::Continue,
            (_, KillAt(at)) if at > now => {
                self.kill_at = at;
                Step::Continue
            }
            (_, Kill | KillAt(_)) => {
                self.enter(Stopping);
                Step::Send(ReleaseMode::Kill)
            }
            (_, Accepted(IfIdle | ReleaseMode::Kill) | Dropped)
            | (_, Listed(Status::Released) | Reconnected { listed: Status::Released, .. }) => {
                self.enter(Stopping)
            }

            (Requested, Accepted(Cordon | ReleaseMode::Migrate) | Listed(Status::Draining)) => {
                self.enter(Cordoned)
            }
            (_, Reconnected { listed: Status::Draining, .. }) => self.enter(Cordoned),
            (Blocked, Reconnected { .. }) => Step::Continue,
            // Only `IF_IDLE` has a reason to be declined. To give up on a cordon at once would be to ask for it again at once.
            (Requested, Declined { may_keep: true }) if self.unanswered != Some(Cordon) => Step::Keep,
            (Requested, TimedOut { may_keep: true }) => Step::Keep,
            (_, Reconnected { may_keep: true, .. }) => Step::Keep,
            (Requested, Declined { .. }) => {
                self.timer = now + PAUSE_AFTER_DECLINE;
                Step::Continue
            }
            (Requested, TimedOut { .. }) | (_, Reconnected { .. }) => {
                self.ask(Requested, insist, now + ANSWER_TIMEOUT)
            }

            (Cordoned, Migrate { .. }) => self.ask(Migrating, ReleaseMode::Migrate, now + migration_timeout),
            (Cordoned, Dismiss) => self.ask(Cordoned, IfIdle, now + ANSWER_TIMEOUT),
            (Cordoned, Stuck) => self.ask(Blocked, Resume, Time::NEVER),
            (Cordoned, Accepted(Cordon)) if self.unanswered == Some(Cordon) => self.enter(Cordoned),
            // A snapshot from before the cordon was lifted has made it look cordoned.
            (Cordoned, Accepted(Resume)) if self.unanswered.is_none() => self.enter(Blocked),
            (Migrating, TimedOut { .. }) => {
                self.has_migrated = true;
                self.enter(Cordoned)
            }
            (Cordoned | Migrating, CopyRefused | MigrationFailed) => {
                self.has_migrated = false;
                self.enter(Cordoned)
            }
            (Cordoned | Migrating, Declined { .. } | TimedOut { .. }) => self.enter(Cordoned),

            (Blocked, Unstuck) => self.ask(Cordoned, Cordon, now + ANSWER_TIMEOUT),
            (Blocked, Cancel) => Step::Keep,
            _ => Step::Continue,
        }
    }

    fn enter(&mut self, state: State) -> Step {
        self.state = state;
        self.unanswered = None;
        self.timer = Time::NEVER;
        Step::Continue
    }

    fn ask(&mut self, state: State, mode: ReleaseMode, timer: Time) -> Step {
        self.state = state;
        self.unanswered = Some(mode);
        self.timer = timer;
        Step::Send(mode)
    }
}

#[cfg(test)]
mod tests {
    use super::Input::*;
    use super::State::*;
    use super::*;
    use crate::output::ReleaseMode::{Cordon, IfIdle, Resume};

    const CORDONED: Input = Accepted(Cordon);
    const MIGRATE: Input = Migrate { keeps_cache: true };

    /// The state after `inputs`, and the step that the last of them gave.
    fn after(inputs: &[Input]) -> (State, Step) {
        let mut release =
            Release::new(Time(0), ProfileId::DEFAULT, Some(ReleaseCause::Preempted), Some(IfIdle));
        let steps = inputs.iter().map(|&input| release.advance(Time(1), input, true, Millis(60)));
        let last = steps.collect::<Vec<_>>().pop().unwrap();
        (release.state, last)
    }

    #[test]
    fn each_way_through_ends_where_the_diagram_says() {
        let cases: [(&[Input], _, _); 10] = [
            (&[Accepted(IfIdle)], Stopping, Step::Continue),
            (&[Declined { may_keep: true }], Requested, Step::Keep),
            (&[TimedOut { may_keep: true }], Requested, Step::Keep),
            (&[CORDONED, Dismiss], Cordoned, Step::Send(IfIdle)),
            (&[CORDONED, MIGRATE, TimedOut { may_keep: true }], Cordoned, Step::Continue),
            (&[CORDONED, MIGRATE, CopyRefused, Stuck], Blocked, Step::Send(Resume)),
            (&[CORDONED, Stuck], Blocked, Step::Send(Resume)),
            (&[CORDONED, Stuck, Cancel], Blocked, Step::Keep),
            (&[CORDONED, Stuck, Unstuck, Accepted(Resume)], Cordoned, Step::Continue),
            (&[CORDONED, MIGRATE, Listed(Status::Released)], Stopping, Step::Continue),
        ];
        for (inputs, state, step) in cases {
            assert_eq!(after(inputs), (state, step), "{inputs:?}");
        }
    }

    #[test]
    fn nothing_that_a_driver_says_or_omits_calls_off_a_release_that_is_awaited() {
        let evasions = [
            Declined { may_keep: false },
            TimedOut { may_keep: false },
            Reconnected { listed: Status::Active, may_keep: false },
            Listed(Status::Active),
            Accepted(Resume),
        ];
        for before in [&[][..], &[CORDONED], &[CORDONED, MIGRATE], &[CORDONED, Stuck]] {
            for evasion in evasions {
                assert_ne!(after(&[before, &[evasion]].concat()).1, Step::Keep, "{before:?} {evasion:?}");
                let killed = after(&[before, &[evasion, Kill]].concat());
                assert_eq!(killed, (Stopping, Step::Send(ReleaseMode::Kill)), "{before:?} {evasion:?}");
            }
        }
    }
}
