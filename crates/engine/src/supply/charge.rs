//! The charge for things that the coordinator cannot stop: executors of a driver's own cluster manager, and drivers.
//!
//! A driver can report any number of them. Only those that the caps have admitted count in the quota tree, and that
//! number rises only when the scheduler finds capacity. The rest is overshoot.

use std::collections::VecDeque;

use crate::time::Time;

/// Counts with a time each, the earliest first.
#[derive(Clone, Debug, Default)]
struct Batches {
    batches: VecDeque<(Time, u32)>,
    total: u32,
}

impl Batches {
    fn push(&mut self, at: Time, count: u32) {
        self.total += count;
        match self.batches.back_mut() {
            Some(last) if last.0 >= at => last.1 += count,
            _ if count > 0 => self.batches.push_back((at, count)),
            _ => {}
        }
    }

    fn until(&self, end: Time) -> u32 {
        self.batches.iter().take_while(|batch| batch.0 <= end).map(|batch| batch.1).sum()
    }

    /// Both return how many there were to take.
    fn take_earliest(&mut self, count: u32) -> u32 {
        let taken = count.min(self.total);
        let mut left = taken;
        while let Some((_, whole)) = self.batches.pop_front_if(|batch| batch.1 <= left) {
            left -= whole;
        }
        if let Some(first) = self.batches.front_mut() {
            first.1 -= left;
        }
        self.total -= taken;
        taken
    }

    fn take_latest(&mut self, count: u32) -> u32 {
        let taken = count.min(self.total);
        let mut left = taken;
        while let Some((_, whole)) = self.batches.pop_back_if(|batch| batch.1 <= left) {
            left -= whole;
        }
        if let Some(last) = self.batches.back_mut() {
            last.1 -= left;
        }
        self.total -= taken;
        taken
    }
}

/// How many the scheduler is asked to admit, or does admit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Admission {
    /// Admitted as leaving, and to be kept after all.
    pub restored: u32,
    /// Overshoot that the holder means to keep, and overshoot that is leaving.
    pub staying: u32,
    pub leaving: u32,
}

#[derive(Clone, Debug, Default)]
pub struct Charge {
    /// How many exist or may exist, and how many of those the holder means to keep.
    held: u32,
    kept: u32,
    /// The admitted ones that may stay.
    staying: u32,
    /// The admitted ones that are to go, by when that was decided.
    leaving: Batches,
    /// The admitted ones whose grace period is over, by when they become overshoot.
    forced: Batches,
    /// What the store has for `held` and for the overshoot.
    stored: (u32, u32),
}

impl Charge {
    pub fn recovered(held: u32, overshoot: u32) -> Self {
        let staying = held.saturating_sub(overshoot);
        Self { held, kept: staying, staying, stored: (held, overshoot), ..Self::default() }
    }

    pub fn held(&self) -> u32 {
        self.held
    }

    pub fn staying(&self) -> u32 {
        self.staying
    }

    pub fn leaving(&self) -> u32 {
        self.leaving.total
    }

    pub fn leaving_since(&self, cutoff: Time) -> u32 {
        self.leaving.until(cutoff)
    }

    pub fn forced(&self) -> u32 {
        self.forced.total
    }

    pub fn admitted(&self) -> u32 {
        self.staying + self.leaving.total + self.forced.total
    }

    pub fn overshoot(&self) -> u32 {
        self.held.saturating_sub(self.admitted())
    }

    /// Takes in what the holder now has. What is admitted can only fall by it.
    pub fn follow(&mut self, now: Time, kept: u32, held: u32) {
        self.kept = kept;
        self.held = held.max(kept);
        self.reclaim(now, self.staying.saturating_sub(kept));
        let gone = self.admitted().saturating_sub(self.held);
        let gone = gone - self.forced.take_earliest(gone);
        self.leaving.take_earliest(gone);
        self.forced.take_earliest(self.forced.until(now));
    }

    /// That many may no longer stay.
    pub fn reclaim(&mut self, now: Time, count: u32) {
        let count = count.min(self.staying);
        self.staying -= count;
        self.leaving.push(now, count);
    }

    /// That many may stay after all. Returns how many there were.
    pub fn restore(&mut self, count: u32) -> u32 {
        let restored = self.leaving.take_latest(count);
        self.staying += restored;
        restored
    }

    /// The `count` that have been leaving for longest become overshoot at `at`, unless they have gone by then.
    pub fn force(&mut self, at: Time, count: u32) {
        let count = self.leaving.take_earliest(count);
        self.forced.push(at, count);
    }

    pub fn unadmitted(&self) -> Admission {
        let to_keep = self.kept.saturating_sub(self.staying);
        let restored = to_keep.min(self.leaving.total);
        let staying = (to_keep - restored).min(self.overshoot());
        Admission { restored, staying, leaving: self.overshoot() - staying }
    }

    pub fn admit(&mut self, now: Time, admission: Admission) {
        self.restore(admission.restored);
        self.staying += admission.staying;
        self.leaving.push(now, admission.leaving);
    }

    pub fn deadline(&self) -> Time {
        self.forced.batches.front().map_or(Time::NEVER, |batch| batch.0)
    }

    /// What is held and what of it is overshoot, if the store does not have that yet.
    pub fn take_unstored(&mut self) -> Option<(u32, u32)> {
        let current = (self.held, self.overshoot());
        (std::mem::replace(&mut self.stored, current) != current).then_some(current)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn five_admitted() -> Charge {
        Charge::recovered(5, 0)
    }

    #[test]
    fn reporting_more_admits_nothing() {
        let mut charge = five_admitted();
        charge.follow(Time(0), 20, 20);
        assert_eq!((charge.admitted(), charge.overshoot()), (5, 15));
        assert_eq!(charge.unadmitted(), Admission { restored: 0, staying: 15, leaving: 0 });
    }

    #[test]
    fn swapping_executors_does_not_renew_the_time_since_which_they_are_leaving() {
        let mut charge = five_admitted();
        charge.reclaim(Time(10), 2);
        charge.follow(Time(20), 5, 7);
        charge.follow(Time(30), 5, 5);
        assert_eq!((charge.staying(), charge.leaving_since(Time(10))), (3, 2));
    }

    #[test]
    fn what_is_forced_becomes_overshoot_on_time_unless_it_has_gone() {
        let mut charge = five_admitted();
        charge.reclaim(Time(0), 3);
        charge.force(Time(50), 2);
        charge.follow(Time(49), 2, 4);
        assert_eq!((charge.admitted(), charge.overshoot(), charge.deadline()), (4, 0, Time(50)));
        charge.follow(Time(50), 2, 4);
        assert_eq!((charge.admitted(), charge.overshoot(), charge.deadline()), (3, 1, Time::NEVER));
    }
}
