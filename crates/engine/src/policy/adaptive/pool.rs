//! What the adaptive policy remembers of one resource profile.

use std::collections::VecDeque;

use crate::time::{Millis, Time};

/// How long waiting is remembered, in multiples of the time that a start takes.
const MEMORY: f64 = 4.0;

#[derive(Clone, Debug, Default)]
pub struct Pool {
    pub target: u32,
    /// Each count that has been in use, and until when, the largest and oldest first.
    recent_use: VecDeque<(u32, Time)>,
    /// At the last tick: how many executors its tasks would have filled, and how many it had.
    need: u32,
    active: u32,
    /// The milliseconds that twice the target would have saved lately, and the most that was needed meanwhile.
    regret: f64,
    regret_need: u32,
    /// What the count was doubled to, until those have come.
    doubled: u32,
}

impl Pool {
    pub fn new(target: u32) -> Self {
        Self { target, ..Self::default() }
    }

    /// The most executors that have been in use within the idle time, and until when.
    pub fn recent_peak(&self) -> Option<(u32, Time)> {
        self.recent_use.front().copied()
    }

    pub fn note_use(&mut self, now: Time, need: u32, active: u32, idle_time: Millis) {
        // What was in use at the last tick has been until now. Those of a doubling get the chance to be.
        let arrived = if active > self.active { self.doubled.min(active) } else { 0 };
        if active.max(1) >= self.doubled || self.target < self.doubled {
            self.doubled = 0;
        }
        for count in
            [self.need.min(self.active), need.min(active), arrived].into_iter().filter(|&count| count > 0)
        {
            while self.recent_use.pop_back_if(|(earlier, _)| *earlier <= count).is_some() {}
            self.recent_use.push_back((count, now));
        }
        while self
            .recent_use
            .pop_front_if(|(count, until)| *until + idle_time <= now && *count > need.min(active))
            .is_some()
        {}
        self.need = need;
        self.active = active;
    }

    pub fn add_regret(&mut self, passed: Millis, latency: f64) {
        self.regret *= (-(passed.0 as f64) / (latency * MEMORY)).exp();
        // While executors are on their way, it is not known yet whether they will do.
        if self.need > self.active && self.active >= self.target.max(1) {
            self.regret += passed.0 as f64
                * (1.0 - f64::from(self.active) / f64::from(self.need.min(self.active.saturating_mul(2))));
            self.regret_need = self.regret_need.max(self.need);
        }
    }

    /// Once the regret has reached `bearable`, the count to double to. Until then, 0.
    pub fn take_regret(&mut self, bearable: f64) -> u32 {
        if self.regret < bearable {
            return 0;
        }
        self.regret = 0.0;
        self.doubled = std::mem::take(&mut self.regret_need).min(self.active.saturating_mul(2));
        self.doubled
    }
}
