//! How long an application's executors take to start.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use crate::ids::ProfileId;
use crate::time::Time;

/// The start time that is assumed until one has been measured.
const GUESS_MILLIS: f64 = 5000.0;
/// Below this, the time to hear of a task counts for as much as the start.
const LEAST_MILLIS: f64 = 1000.0;

/// The executors of one profile that have been granted and have not registered.
#[derive(Clone, Debug, Default)]
struct UnderWay {
    /// When each batch was granted and how many of it are left, the oldest first. No batch is empty.
    batches: VecDeque<(Time, u32)>,
    count: u32,
}

impl UnderWay {
    fn push(&mut self, now: Time, executors: u32) {
        self.count += executors;
        match self.batches.back_mut() {
            Some((granted, left)) if *granted == now => *left += executors,
            _ if executors > 0 => self.batches.push_back((now, executors)),
            _ => {}
        }
    }

    /// Removes the oldest executor, and returns when it was granted.
    fn pop(&mut self) -> Option<Time> {
        let (granted, left) = self.batches.front_mut()?;
        let granted = *granted;
        *left -= 1;
        self.count -= 1;
        self.batches.pop_front_if(|(_, left)| *left == 0);
        Some(granted)
    }

    /// Keeps the oldest `count` executors.
    fn truncate(&mut self, count: u32) {
        while self.count > count
            && let Some((_, left)) = self.batches.back_mut()
        {
            let dropped = (*left).min(self.count - count);
            *left -= dropped;
            self.count -= dropped;
            self.batches.pop_back_if(|(_, left)| *left == 0);
        }
    }

    fn oldest(&self) -> Option<Time> {
        self.batches.front().map(|&(granted, _)| granted)
    }
}

/// Times each executor from its grant to its registration.
#[derive(Clone, Debug, Default)]
pub struct StartTimes {
    under_way: BTreeMap<ProfileId, UnderWay>,
    /// When the oldest executor of each profile in `under_way` was granted.
    oldest: BTreeSet<(Time, ProfileId)>,
    /// A moving average, in milliseconds.
    average: Option<f64>,
    /// The average of an earlier run.
    earlier: Option<f64>,
}

impl StartTimes {
    pub fn new(earlier_millis: Option<u32>) -> Self {
        Self { earlier: earlier_millis.map(f64::from), ..Self::default() }
    }

    /// The average start time in milliseconds, from this run or else from the earlier one.
    pub fn measured(&self) -> Option<u32> {
        self.average.or(self.earlier).map(|millis| millis as u32)
    }

    /// At least one executor has just been granted, and `starting` have not registered.
    pub fn note_granted(&mut self, now: Time, profile: ProfileId, starting: u32) {
        self.under_way.entry(profile).or_default();
        self.change(profile, |under_way| {
            // Any beyond the count have failed or been cancelled.
            under_way.truncate(starting.saturating_sub(1));
            under_way.push(now, starting - under_way.count);
        });
    }

    /// Does nothing to a profile that has never been granted an executor.
    fn change<T>(&mut self, profile: ProfileId, change: impl FnOnce(&mut UnderWay) -> T) -> Option<T> {
        let under_way = self.under_way.get_mut(&profile)?;
        let before = under_way.oldest();
        let result = change(under_way);
        if before != under_way.oldest() {
            if let Some(granted) = before {
                self.oldest.remove(&(granted, profile));
            }
            self.oldest.extend(under_way.oldest().map(|granted| (granted, profile)));
        }
        Some(result)
    }

    pub fn note_arrival(&mut self, now: Time, profile: ProfileId) {
        if let Some(granted) = self.change(profile, UnderWay::pop).flatten() {
            let took = (now - granted).0 as f64;
            self.average = Some(self.average.map_or(took, |average| 0.8 * average + 0.2 * took));
        }
    }

    /// How many executors are under way. Any beyond `missing` have been cancelled, and are forgotten.
    pub fn starting(&mut self, profile: ProfileId, missing: u32) -> u32 {
        self.change(profile, |under_way| under_way.truncate(missing));
        self.under_way.get(&profile).map_or(0, |under_way| under_way.count)
    }

    /// The milliseconds that a start is expected to take. Until one has ended, at least as long as any has taken so far.
    pub fn latency(&self, now: Time) -> f64 {
        let millis = self.average.unwrap_or_else(|| {
            let oldest = self.oldest.first().map_or(now, |&(granted, _)| granted);
            self.earlier.unwrap_or(GUESS_MILLIS).max((now - oldest).0 as f64)
        });
        millis.max(LEAST_MILLIS)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PROFILE: ProfileId = ProfileId::DEFAULT;

    #[test]
    fn a_grant_of_any_size_is_one_entry() {
        let mut starts = StartTimes::default();
        starts.note_granted(Time(0), PROFILE, 100_000);
        assert_eq!(starts.starting(PROFILE, u32::MAX), 100_000);
        assert_eq!(starts.under_way[&PROFILE].batches.len(), 1);
    }

    #[test]
    fn executors_arrive_oldest_first_and_are_cancelled_newest_first() {
        let mut starts = StartTimes::default();
        starts.note_granted(Time(0), PROFILE, 1);
        starts.note_granted(Time(1000), PROFILE, 3);
        starts.note_granted(Time(2000), PROFILE, 6);
        assert_eq!(starts.starting(PROFILE, 2), 2);
        let averages = [(); 3].map(|()| {
            starts.note_arrival(Time(10_000), PROFILE);
            starts.measured()
        });
        assert_eq!(averages, [Some(10_000), Some(9800), Some(9800)]);
    }
}
