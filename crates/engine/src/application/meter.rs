//! Adding up the time of one pool's executors, and recording it now and then.

use crate::context::Context;
use crate::ids::ProfileId;
use crate::output::Record;
use crate::quota::Borrowing;
use crate::resources::Shape;
use crate::time::{Millis, Time};
use crate::usage::{Activity, ByActivity, PERIOD, Reading, Usage};

// After a crash, the time since the last record is filled in from that record's counts. So a change in the number
// of executors is recorded soon, and a change in what they do is not urgent.
const RECORD_HEADCOUNT_WITHIN: Millis = Millis::from_secs(1);
const RECORD_ACTIVITY_WITHIN: Millis = Millis::from_secs(60);

/// Whose time a meter adds up.
#[derive(Clone, Copy)]
pub struct Metered<'a> {
    pub profile: ProfileId,
    pub shape: &'a Shape,
    /// Of its tenant.
    pub borrowing: Borrowing,
}

#[derive(Clone, Debug, Default)]
pub struct Meter {
    reading: Reading,
    millis: ByActivity<u64>,
    borrowed_millis: f64,
    avoidable_millis: u64,
    /// The tenant's [`Borrowing::millis`] at the reading.
    borrowing_at_reading: Option<f64>,
    due: Option<Time>,
}

impl Meter {
    pub fn resumed(reading: Reading) -> Self {
        Self { reading, ..Self::default() }
    }

    pub fn reading(&self) -> &Reading {
        &self.reading
    }

    pub fn deadline(&self) -> Time {
        self.due.unwrap_or(Time::NEVER)
    }

    /// After a reload, another tenant's clock may say how much is borrowed.
    pub fn forget_borrowing(&mut self) {
        self.borrowing_at_reading = None;
    }

    fn total(&self) -> u32 {
        self.reading.executors.0.iter().sum()
    }

    fn period(&self) -> Time {
        Time(self.reading.at.0 - self.reading.at.0 % PERIOD.0)
    }

    /// Counts the time up to now. Call it before anything changes.
    pub fn advance(&mut self, cx: &mut Context, metered: Metered) {
        if self.reading.at >= cx.now {
            return;
        }
        let Borrowing { fraction, millis, .. } = metered.borrowing;
        let fraction = match self.borrowing_at_reading.replace(millis) {
            Some(before) => ((millis - before) / (cx.now - self.reading.at).0 as f64).clamp(0.0, 1.0),
            None => fraction,
        };
        while self.period() + PERIOD <= cx.now && (self.total() > 0 || self.due.is_some()) {
            let period = self.period();
            self.count_until(period + PERIOD, fraction);
            self.record(cx, metered, period);
        }
        self.count_until(cx.now, fraction);
    }

    fn count_until(&mut self, end: Time, borrowed_fraction: f64) {
        let passed = (end - self.reading.at).0;
        for (millis, count) in self.millis.0.iter_mut().zip(self.reading.executors.0) {
            *millis += u64::from(count) * passed;
        }
        self.borrowed_millis += f64::from(self.total()) * passed as f64 * borrowed_fraction;
        self.avoidable_millis += u64::from(self.reading.avoidable) * passed;
        self.reading.at = end;
    }

    /// Says what there is from now on.
    pub fn set(&mut self, now: Time, executors: ByActivity<u32>, avoidable: u32) {
        let headcounts = |counts: ByActivity<u32>| {
            (counts.0[1..5].iter().sum::<u32>(), counts[Activity::Starting], counts[Activity::Leaving])
        };
        let before = self.reading;
        self.reading = Reading { at: now, executors, avoidable, ..before };
        if headcounts(before.executors) != headcounts(executors) {
            self.due = Some(self.deadline().min(now + RECORD_HEADCOUNT_WITHIN));
        } else if (before.executors, before.avoidable) != (executors, avoidable) {
            self.due = Some(self.deadline().min(now + RECORD_ACTIVITY_WITHIN));
        }
    }

    pub fn record_if_due(&mut self, cx: &mut Context, metered: Metered, by: Time) {
        if self.due.is_some_and(|due| due <= by) {
            self.record(cx, metered, self.period());
        }
    }

    fn record(&mut self, cx: &mut Context, metered: Metered, period: Time) {
        self.due = (self.total() > 0).then(|| cx.now + PERIOD);
        cx.record(Record::Used(Box::new(Usage {
            app: cx.app,
            profile: metered.profile,
            shape: metered.shape.clone(),
            period,
            millis: std::mem::take(&mut self.millis),
            borrowed_millis: std::mem::take(&mut self.borrowed_millis) as u64,
            avoidable_millis: std::mem::take(&mut self.avoidable_millis),
            reading: Reading { borrowed: metered.borrowing.fraction, ..self.reading },
        })));
    }
}
