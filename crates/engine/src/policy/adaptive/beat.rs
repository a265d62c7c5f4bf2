//! Jobs that come on a fixed beat, as a streaming query's batches do. Finishing one early gains nothing.

use crate::time::{Millis, Time};

/// How many beats in a row must be even.
const STEADY_AFTER: u32 = 4;
const EVEN_WITHIN: f64 = 0.05;
const SHORTEST: Millis = Millis::from_secs(1);
/// Executors are given up while a batch would still end within this part of the beat.
const AIM: f64 = 0.6;
/// Past this part, the batch may have all that it can use.
const LATE: f64 = 0.9;

#[derive(Clone, Debug, Default)]
pub struct Beat {
    /// The first of the intervals that have all been even, and how many they are.
    period: Millis,
    even: u32,
    started: Time,
    is_busy: bool,
    ended: Time,
    /// How long the last batch took, until it has been acted on.
    took: Option<Millis>,
}

impl Beat {
    pub fn observe(&mut self, now: Time, is_busy: bool) {
        match (std::mem::replace(&mut self.is_busy, is_busy), is_busy) {
            (false, true) => {
                let interval = now - std::mem::replace(&mut self.started, now);
                // Jobs that follow one another with no pause are a loop, however even.
                let is_even = interval >= SHORTEST
                    && (now - self.ended).0 as f64 >= (1.0 - LATE) * interval.0 as f64
                    && interval.0.abs_diff(self.period.0) as f64 <= EVEN_WITHIN * self.period.0 as f64;
                (self.period, self.even) =
                    if is_even { (self.period, self.even.saturating_add(1)) } else { (interval, 0) };
            }
            (true, false) => (self.took, self.ended) = (Some(now - self.started), now),
            _ => {}
        }
    }

    /// When the beat counts as broken, unless a batch ends or starts first.
    pub fn deadline(&self, now: Time) -> Option<Time> {
        let part = if self.is_busy { LATE } else { 2.0 };
        Some(self.started + Millis((self.period.0 as f64 * part) as u64))
            .filter(|&at| self.even >= STEADY_AFTER && now < at)
    }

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
