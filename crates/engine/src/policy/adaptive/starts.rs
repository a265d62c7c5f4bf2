//! How long this application's executors take to start.

use std::collections::{BTreeMap, VecDeque};

use crate::ids::ProfileId;
use crate::time::Time;

/// Until one has been timed.
const GUESS_MILLIS: f64 = 5000.0;
/// Below this, the time to hear of a task counts for as much as the start.
const LEAST_MILLIS: f64 = 1000.0;

#[derive(Clone, Debug, Default)]
pub struct Starts {
    /// When each executor that has not registered was granted, the oldest first.
    under_way: BTreeMap<ProfileId, VecDeque<Time>>,
    average: Option<f64>,
    /// In an earlier run.
    earlier: Option<f64>,
}

impl Starts {
    pub fn recall(&mut self, millis: Option<u32>) {
        self.earlier = millis.map(f64::from);
    }

    pub fn measured(&self) -> Option<u32> {
        self.average.or(self.earlier).map(|millis| millis as u32)
    }

    pub fn note_granted(&mut self, now: Time, profile: ProfileId, starting: u32) {
        let under_way = self.under_way.entry(profile).or_default();
        // Any beyond the count have failed or been cancelled.
        under_way.truncate(starting.saturating_sub(1) as usize);
        under_way.resize(starting as usize, now);
    }

    pub fn note_arrival(&mut self, now: Time, profile: ProfileId) {
        if let Some(granted) = self.under_way.get_mut(&profile).and_then(VecDeque::pop_front) {
            let took = (now - granted).0 as f64;
            self.average = Some(self.average.map_or(took, |average| 0.8 * average + 0.2 * took));
        }
    }

    /// How many are under way, of at most `missing`.
    pub fn starting(&mut self, profile: ProfileId, missing: u32) -> u32 {
        let under_way = self.under_way.entry(profile).or_default();
        under_way.truncate(missing as usize);
        under_way.len() as u32
    }

    /// In milliseconds.
    pub fn latency(&self, now: Time) -> f64 {
        let longest_so_far =
            self.under_way.values().filter_map(VecDeque::front).map(|&granted| (now - granted).0 as f64);
        self.average
            .unwrap_or_else(|| longest_so_far.fold(self.earlier.unwrap_or(GUESS_MILLIS), f64::max))
            .max(LEAST_MILLIS)
    }
}
