//! Whether an application's driver can be reached, and what follows from how long it has not been.

use crate::context::Context;
use crate::options::Options;
use crate::output::Record;
use crate::supply::Contact;
use crate::tenants::Tenant;
use crate::time::{Millis, Time};

/// A failover or a reconnect takes less than this.
pub const SHORT_ABSENCE: Millis = Millis::from_secs(10);
/// How long executors that we cannot watch are given to exit after their application has ended. Spark has told them to
/// stop by the time that it says goodbye.
const EXIT_TIME: Millis = Millis::from_secs(10);
/// An absence is stored often at first, and then less and less.
const STORE_ABSENCE_EVERY: std::ops::RangeInclusive<Millis> = Millis::from_secs(10)..=Millis::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConnectionState {
    Connected,
    Absent,
    /// The driver is back, but it counts as absent until its snapshot comes, since the model is stale.
    Returning,
    /// The application is over, and only waits for its executors to go.
    Ended,
}

#[derive(Clone, Copy, Debug, Default)]
struct Timeouts {
    short: Millis,
    absence: Millis,
    orphan: Millis,
    exit: Millis,
}

#[derive(Clone, Debug)]
pub struct Connection {
    state: ConnectionState,
    /// When the driver was lost under this coordinator, or when the application ended.
    since: Time,
    /// How long it had been absent under earlier coordinators. Time with no coordinator does not count, since the
    /// driver could not have come back then.
    earlier_absence: Millis,
    /// When to store the absence next, and whether the store has one.
    store_at: Time,
    is_absence_stored: bool,
    /// It was read from the store, and its driver has sent no snapshot since.
    is_recovered: bool,
    timeouts: Timeouts,
}

impl Connection {
    pub fn new(now: Time) -> Self {
        Self {
            state: ConnectionState::Connected,
            since: now,
            earlier_absence: Millis(0),
            store_at: Time::NEVER,
            is_absence_stored: false,
            is_recovered: false,
            timeouts: Timeouts::default(),
        }
    }

    pub fn configure(&mut self, options: &Options, tenant: &Tenant) {
        self.timeouts = Timeouts {
            short: SHORT_ABSENCE.min(tenant.grace_period),
            absence: options.absence_timeout,
            orphan: options.orphan_timeout,
            exit: EXIT_TIME.min(options.settle_time),
        };
    }

    pub fn state(&self) -> ConnectionState {
        self.state
    }

    pub fn is_connected(&self) -> bool {
        self.state == ConnectionState::Connected
    }

    pub fn is_recovered(&self) -> bool {
        self.is_recovered
    }

    /// Whether what the driver says counts.
    pub fn is_heard(&self) -> bool {
        matches!(self.state, ConnectionState::Connected | ConnectionState::Returning)
    }

    fn is_away(&self) -> bool {
        matches!(self.state, ConnectionState::Absent | ConnectionState::Returning)
    }

    /// When the driver will have been away for `length`.
    fn away_for(&self, length: Millis) -> Time {
        if self.is_away() {
            self.since + Millis(length.0.saturating_sub(self.earlier_absence.0))
        } else {
            Time::NEVER
        }
    }

    /// Whether it has been away for longer than a reconnect takes.
    pub fn is_unreachable(&self, now: Time) -> bool {
        now >= self.away_for(self.timeouts.short)
    }

    /// Whether it has been away for so long that it need not keep its place among the running applications.
    pub fn is_long_absent(&self, now: Time) -> bool {
        now >= self.away_for(SHORT_ABSENCE)
    }

    pub fn orphaned_at(&self) -> Time {
        self.away_for(self.timeouts.orphan)
    }

    /// When executors that the coordinator cannot watch are taken to be gone.
    pub fn lost_at(&self) -> Time {
        match self.state {
            ConnectionState::Ended => self.since + self.timeouts.exit,
            _ => self.away_for(self.timeouts.absence),
        }
    }

    pub fn contact(&self, now: Time) -> Contact {
        match self.state {
            ConnectionState::Connected => Contact::Current,
            _ if now >= self.lost_at() => Contact::Lost,
            ConnectionState::Ended => Contact::Exiting,
            _ if self.is_recovered => Contact::Recovered,
            _ => Contact::Stale,
        }
    }

    pub fn recover(&mut self, now: Time, absence: Millis) {
        self.leave(now, ConnectionState::Absent);
        self.earlier_absence = absence;
        self.is_absence_stored = absence > Millis(0);
        self.is_recovered = true;
    }

    /// The stream has closed, or another has replaced it. An absence that has begun goes on.
    pub fn leave(&mut self, now: Time, state: ConnectionState) {
        if self.is_connected() {
            self.since = now;
            self.store_at = self.next_store(now);
        }
        if self.state != ConnectionState::Ended {
            self.state = state;
        }
    }

    pub fn handle_snapshot(&mut self, cx: &mut Context) {
        if self.is_absence_stored {
            cx.record(Record::Absent(cx.app, Millis(0)));
        }
        *self = Self { timeouts: self.timeouts, ..Self::new(cx.now) };
    }

    pub fn end(&mut self, now: Time) {
        self.state = ConnectionState::Ended;
        self.since = now;
        self.store_at = Time::NEVER;
    }

    /// Its executors are known to have gone with it.
    pub fn skip_exit_time(&mut self) {
        self.since = self.since - self.timeouts.exit;
    }

    fn next_store(&self, now: Time) -> Time {
        let shortest = Millis(self.timeouts.orphan.0 / 10).clamp(Millis(100), *STORE_ABSENCE_EVERY.start());
        now + Millis((now - self.since).0 / 4).clamp(shortest, *STORE_ABSENCE_EVERY.end())
    }

    pub fn store_absence_if_due(&mut self, cx: &mut Context) {
        if cx.now >= self.store_at {
            cx.record(Record::Absent(
                cx.app,
                Millis(self.earlier_absence.0.saturating_add((cx.now - self.since).0)),
            ));
            self.is_absence_stored = true;
            self.store_at = self.next_store(cx.now);
        }
    }

    pub fn deadline(&self, now: Time) -> Time {
        if self.is_connected() {
            return Time::NEVER;
        }
        let changes = [self.away_for(self.timeouts.short), self.away_for(SHORT_ABSENCE), self.lost_at()];
        changes.into_iter().filter(|&at| at > now).fold(self.orphaned_at().min(self.store_at), Time::min)
    }
}
