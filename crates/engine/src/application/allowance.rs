//! What an attached application is charged for one profile.
//!
//! Its own cluster manager starts the executors, so a lowered grant does not free room at once: the driver has
//! to hear of it, and executors that were already starting may still arrive.

use crate::model::Headcount;
use crate::time::Time;

#[derive(Clone, Debug, Default)]
pub struct Allowance {
    /// The total that the driver is told.
    granted: u32,
    /// The part of the charge that the ledger found room for. Doubt can raise a charge, and makes no room.
    admitted: u32,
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

impl Allowance {
    /// After a restart: the driver may be acting on anything up to what it was charged.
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

    pub fn charge(&self, count: Headcount) -> u32 {
        // One that we have asked back would be replaced as soon as the driver let it go.
        let possible = (self.granted + count.asked).max(count.staying() + self.late);
        let replaced = self.asked_under_superseded.min(count.asked);
        self.superseded.iter().fold(possible, |most, &(total, _)| most.max(total + replaced))
            + count.leaving()
    }

    /// The highest total that costs nothing more.
    pub fn paid_for(&self, count: Headcount) -> u32 {
        self.admitted.saturating_sub(count.leaving() + count.asked).max(self.granted).max(count.active)
    }

    /// The ledger has found room for `more`.
    pub fn raise(&mut self, more: u32, count: Headcount, generation: u64) {
        self.set(self.granted + more, generation);
        self.admitted = self.admitted.max(self.granted + count.asked + count.leaving());
    }

    /// Room that is no longer charged may go to another.
    pub fn give_back_room(&mut self, count: Headcount) {
        self.admitted = self.admitted.min(self.charge(count));
    }

    /// `generation` is that of the grant which will carry the new total.
    pub fn set(&mut self, total: u32, generation: u64) {
        if total < self.granted {
            let earlier = if self.superseded.is_empty() { 0 } else { self.asked_under_superseded };
            self.asked_under_superseded = earlier.max(self.asked_when_told);
            // A driver that never acknowledges must not make this list grow.
            self.superseded.retain(|&(earlier, _)| earlier > self.granted);
            self.superseded.push((self.granted, generation));
        }
        self.granted = total;
    }

    pub fn note_told(&mut self, count: Headcount) {
        self.asked_when_told = count.asked;
    }

    /// Whether a charge is kept until the driver acknowledges this generation.
    pub fn awaits(&self, generation: u64) -> bool {
        self.late_until_acknowledged == Some(generation)
            || self.superseded.iter().any(|&(_, until)| until == generation)
    }

    pub fn acknowledge(&mut self, generation: u64, count: Headcount, starts_end: Time) {
        if self.late_until_acknowledged.take_if(|awaited| *awaited <= generation).is_some() {
            self.late = 0;
        }
        for (total, _) in self.superseded.extract_if(.., |&mut (_, until)| until <= generation) {
            let unfilled = total.saturating_sub(count.staying());
            if unfilled > 0 {
                (self.late, self.late_until, self.late_until_acknowledged) =
                    (self.late.max(unfilled), starts_end, None);
            }
        }
    }

    pub fn note_arrivals(&mut self, executors: u32) {
        self.late = self.late.saturating_sub(executors);
    }

    pub fn deadline(&self) -> Time {
        if self.late > 0 { self.late_until } else { Time::NEVER }
    }

    /// Silence proves nothing, since the connection may be dead. `generation` is that of the next grant.
    pub fn expire(&mut self, now: Time, generation: u64) {
        if now >= self.deadline() {
            (self.late_until, self.late_until_acknowledged) = (Time::NEVER, Some(generation));
        }
    }
}
