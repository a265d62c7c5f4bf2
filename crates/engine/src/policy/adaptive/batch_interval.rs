//! Jobs that start at a fixed interval, as a streaming query's batches do. Finishing one early gains nothing.

use crate::time::{Millis, Time};

/// How many intervals in a row must be equal, and within what fraction.
const STEADY_AFTER: u32 = 4;
const EQUAL_WITHIN: f64 = 0.05;
const SHORTEST: Millis = Millis::from_secs(1);
/// Executors are released while a batch would still end within this part of the interval.
const AIM: f64 = 0.6;
/// Past this part of the interval, the batch may have all the executors that it can use.
const LATE: f64 = 0.9;

#[derive(Clone, Debug, Default)]
pub struct BatchInterval {
    /// The first of the intervals that have all been equal, and how many have followed it.
    period: Millis,
    repeats: u32,
    /// When the last batch started and ended, and whether one runs now.
    started: Time,
    ended: Time,
    is_busy: bool,
    /// How long the last batch took, until [`Self::limit`] has acted on it.
    took: Option<Millis>,
}

impl BatchInterval {
    /// `is_busy` says whether any job runs.
    pub fn observe(&mut self, now: Time, is_busy: bool) {
        if is_busy && !self.is_busy {
            self.start_batch(now);
        } else if self.is_busy && !is_busy {
            self.took = Some(now - self.started);
            self.ended = now;
        }
        self.is_busy = is_busy;
    }

    fn start_batch(&mut self, now: Time) {
        let interval = now - self.started;
        self.started = now;
        // Jobs that follow one another with no pause are a loop, however regular.
        let has_paused = (now - self.ended).0 as f64 >= (1.0 - LATE) * interval.0 as f64;
        let is_equal = interval.0.abs_diff(self.period.0) as f64 <= EQUAL_WITHIN * self.period.0 as f64;
        if interval >= SHORTEST && has_paused && is_equal {
            self.repeats = self.repeats.saturating_add(1);
        } else {
            self.period = interval;
            self.repeats = 0;
        }
    }

    /// While the interval is steady: when it stops counting as that, unless a batch ends or starts first.
    pub fn deadline(&self, now: Time) -> Option<Time> {
        let part = if self.is_busy { LATE } else { 2.0 };
        let at = self.started + Millis((self.period.0 as f64 * part) as u64);
        (self.repeats >= STEADY_AFTER && now < at).then_some(at)
    }

    /// The target to use in place of `wanted`, when the last target was `had`.
    pub fn limit(&mut self, now: Time, wanted: u32, had: u32) -> u32 {
        let took = self.took.take();
        if self.deadline(now).is_none() {
            return wanted;
        }
        let fewer = had - had.div_ceil(5).min(had.saturating_sub(1));
        let would_fit = took.is_some_and(|took| {
            took.0 as f64 * f64::from(had) <= AIM * self.period.0 as f64 * f64::from(fewer)
        });
        // Between batches that are far apart, the last executor may go as at any other time.
        if would_fit {
            fewer
        } else if had <= 1 {
            wanted.min(1)
        } else {
            had
        }
    }
}
