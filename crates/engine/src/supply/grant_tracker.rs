//! How many executors of one profile an attached application may have because of the totals that it was granted.
//!
//! Its own cluster manager starts the executors, so a lowered grant frees no capacity at once: the driver has to hear
//! of it, and executors that were already starting may still arrive.

use crate::model::Headcount;
use crate::time::Time;

#[derive(Clone, Debug, Default)]
pub struct GrantTracker {
    /// The total that the driver is told.
    granted: u32,
    /// Earlier totals that the driver may still act on, each until it acknowledges the generation beside it.
    superseded: Vec<(u32, u64)>,
    /// Releases that had no answer when the driver was last written to, and when a total was superseded.
    asked_when_told: u32,
    asked_under_superseded: u32,
    /// Executors that may be starting under a total that is no longer in force.
    late: u32,
    late_until: Time,
    /// After that, the generation whose acknowledgement proves that the driver has reported any that came.
    late_until_acknowledged: Option<u64>,
}

impl GrantTracker {
    /// After a restart, the driver may be acting on any total up to what it was charged.
    pub fn recovered(charged: u32, next_generation: u64) -> Self {
        Self { superseded: vec![(charged, next_generation)], ..Self::default() }
    }

    /// The stored charge covered the executors that were leaving, which the driver has now listed.
    pub fn discount_recovered(&mut self, leaving: u32) {
        self.superseded.iter_mut().for_each(|(total, _)| *total = total.saturating_sub(leaving));
    }

    pub fn granted(&self) -> u32 {
        self.granted
    }

    /// The most executors that can exist, now or because of anything that the driver has been told.
    pub fn possible(&self, count: Headcount) -> u32 {
        // One that we have asked for would be replaced as soon as the driver let it go.
        let current = (self.granted + count.asked).max(count.staying() + self.late);
        let replaced = self.asked_under_superseded.min(count.asked);
        let superseded = self.superseded.iter().map(|&(total, _)| total + replaced);
        superseded.fold(current, u32::max) + count.leaving()
    }

    /// `generation` is that of the grant which will carry the new total.
    pub fn set(&mut self, total: u32, generation: u64) {
        if total < self.granted {
            let earlier = if self.superseded.is_empty() { 0 } else { self.asked_under_superseded };
            self.asked_under_superseded = earlier.max(self.asked_when_told);
            // Totals that change before one grant is sent need only the highest, and so do those of a driver that
            // never acknowledges. Neither must make this list grow.
            self.superseded.retain(|&(earlier, _)| earlier > self.granted);
            if self.superseded.last().is_none_or(|&(_, until)| until != generation) {
                self.superseded.push((self.granted, generation));
            }
        }
        self.granted = total;
    }

    pub fn note_told(&mut self, count: Headcount) {
        self.asked_when_told = count.asked;
    }

    /// Whether a charge is kept until the driver acknowledges this generation.
    pub fn awaits(&self, generation: u64) -> bool {
        self.late_until_acknowledged == Some(generation)
            || self.superseded.last().is_some_and(|&(_, until)| until == generation)
    }

    /// Executors that were starting under a superseded total may arrive until `starts_end`.
    pub fn acknowledge(&mut self, generation: u64, count: Headcount, starts_end: Time) {
        if self.late_until_acknowledged.take_if(|awaited| *awaited <= generation).is_some() {
            self.late = 0;
        }
        for (total, _) in self.superseded.extract_if(.., |&mut (_, until)| until <= generation) {
            let unfilled = total.saturating_sub(count.staying());
            if unfilled > 0 {
                self.late = self.late.max(unfilled);
                self.late_until = starts_end;
                self.late_until_acknowledged = None;
            }
        }
    }

    pub fn note_arrival(&mut self) {
        self.late = self.late.saturating_sub(1);
    }

    pub fn deadline(&self) -> Time {
        if self.late > 0 { self.late_until } else { Time::NEVER }
    }

    /// Silence proves nothing, since the connection may be dead. `generation` is that of the next grant.
    pub fn expire(&mut self, now: Time, generation: u64) {
        if now >= self.deadline() {
            self.late_until = Time::NEVER;
            self.late_until_acknowledged = Some(generation);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn active(active: u32) -> Headcount {
        Headcount { active, ..Headcount::default() }
    }

    fn lowered_from_four_to_one() -> GrantTracker {
        let mut tracker = GrantTracker::default();
        tracker.set(4, 1);
        tracker.set(1, 2);
        tracker
    }

    #[test]
    fn a_lowered_total_counts_until_it_is_acknowledged() {
        let mut tracker = lowered_from_four_to_one();
        tracker.acknowledge(1, active(4), Time(30));
        assert_eq!(tracker.possible(active(1)), 4);
        tracker.acknowledge(2, active(4), Time(30));
        assert_eq!(tracker.possible(active(1)), 1);
    }

    #[test]
    fn its_unfilled_part_counts_until_an_acknowledgement_after_the_starts_must_have_ended() {
        let mut tracker = lowered_from_four_to_one();
        tracker.acknowledge(2, active(1), Time(30));
        tracker.expire(Time(30), 3);
        assert_eq!((tracker.possible(active(1)), tracker.awaits(3)), (4, true));
        tracker.acknowledge(3, active(1), Time(60));
        assert_eq!(tracker.possible(active(1)), 1);
    }

    #[test]
    fn lowering_a_total_one_executor_at_a_time_keeps_one_entry_for_each_grant() {
        let mut tracker = GrantTracker::default();
        (0..=1000).rev().for_each(|total| tracker.set(total, 7));
        assert_eq!(tracker.superseded, [(1000, 7)]);
    }
}
