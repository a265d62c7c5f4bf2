//! Executors that Spark itself requests and releases. The driver is told nothing, and is charged what it has.
//! Beside that, a count is kept of what it would have if it were attached.

use std::collections::BTreeSet;

use super::{Charge, Contact};
use crate::ids::ExecutorId;
use crate::model::{Headcount, Model};
use crate::time::Time;

/// One profile of an observed application.
#[derive(Clone, Debug, Default)]
pub struct Observed {
    charge: Charge,
    would_hold: u32,
    /// Those that would have been released, and that Spark has given no task since.
    would_have_left: BTreeSet<ExecutorId>,
}

impl Observed {
    pub fn recovered(charge: Charge) -> Self {
        Self { charge, ..Self::default() }
    }

    pub fn charge(&self) -> &Charge {
        &self.charge
    }

    pub fn charge_mut(&mut self) -> &mut Charge {
        &mut self.charge
    }

    pub fn would_hold(&self) -> u32 {
        self.would_hold
    }

    /// There is nobody to ask and so nothing to wait for: one executor becomes overshoot at once.
    pub fn shrink(&mut self, now: Time) {
        self.charge.reclaim(now, 1);
        self.charge.force(now, 1);
    }

    pub fn settle(&mut self, now: Time, contact: Contact, count: Headcount) {
        let held = match contact {
            Contact::Current | Contact::Stale => count.total(),
            Contact::Recovered => self.charge.held(),
            Contact::Exiting | Contact::Lost => 0,
        };
        self.charge.follow(now, held, held);
    }

    /// `most` is how many the caps would let it have. Says whether it would have been granted more.
    pub fn follow_policy(&mut self, model: &Model, active: u32, wanted: u32, most: u64) -> bool {
        self.would_have_left
            .retain(|&id| model.executors.get(id).is_some_and(|executor| executor.running == 0));
        let kept = self.would_hold.min(active.saturating_sub(self.would_have_left.len() as u32));
        let would_hold = u64::from(kept.max(wanted)).min(most) as u32;
        std::mem::replace(&mut self.would_hold, would_hold) < would_hold
    }

    /// In place of releasing an idle executor. Says whether it would have been released just now.
    pub fn note_idle(&mut self, executor: ExecutorId, floor: u32) -> bool {
        let would_leave = self.would_hold > floor && self.would_have_left.insert(executor);
        self.would_hold -= u32::from(would_leave);
        would_leave
    }
}
