//! Executors that an application's own cluster manager starts, up to a total that the coordinator grants.

use super::grant_tracker::GrantTracker;
use super::{Admission, Charge, Contact};
use crate::context::Context;
use crate::model::Headcount;
use crate::time::{Millis, Time};

/// A cluster manager that has the capacity starts an executor within this.
const TIME_TO_FILL: Millis = Millis::from_secs(30);

/// One profile of an attached application. Its grant is never above what is admitted as staying.
#[derive(Clone, Debug, Default)]
pub struct Attached {
    tracker: GrantTracker,
    charge: Charge,
    /// How much of the grant has no executor, and when the next one is overdue.
    unfilled: Option<(u32, Time)>,
}

impl Attached {
    pub fn recovered(cx: &Context, charge: Charge) -> Self {
        Self { tracker: GrantTracker::recovered(charge.held(), cx.next_generation), charge, unfilled: None }
    }

    pub fn charge(&self) -> &Charge {
        &self.charge
    }

    pub fn charge_mut(&mut self) -> &mut Charge {
        &mut self.charge
    }

    pub fn granted(&self) -> u32 {
        self.tracker.granted()
    }

    /// Of `more` executors, how many are still charged under a total that was lowered a moment ago.
    pub fn still_charged(&self, count: Headcount, more: u32) -> u32 {
        let needed = self.granted() + count.asked + count.leaving();
        self.charge.admitted().saturating_sub(needed).min(self.charge.leaving()).min(more)
    }

    pub fn grow(&mut self, cx: &Context, count: Headcount, more: u32) {
        let restored = self.still_charged(count, more);
        self.charge.admit(cx.now, Admission { restored, staying: more - restored, leaving: 0 });
        self.tracker.set(self.granted() + more, cx.next_generation);
    }

    /// The total falls at once, or the cluster manager would replace the executor that leaves.
    pub fn shrink(&mut self, cx: &Context) {
        self.charge.reclaim(cx.now, 1);
        self.tracker.set(self.granted().min(self.charge.staying()), cx.next_generation);
    }

    /// An executor stays after all. If it `was_cordoned`, the total did not cover it, and now must.
    pub fn restore(&mut self, cx: &Context, was_cordoned: bool) {
        if self.charge.restore(1) == 1 && was_cordoned {
            self.tracker.set(self.granted() + 1, cx.next_generation);
        }
    }

    pub fn settle(&mut self, cx: &Context, contact: Contact, count: Headcount, wanted: u32) {
        if contact == Contact::Current {
            self.tracker.expire(cx.now, cx.next_generation);
            // Admitted executors that it already has cost nothing more.
            let has = count.active.min(self.charge.staying());
            self.tracker.set(wanted.min(self.granted().max(has)), cx.next_generation);
        }
        let (kept, held) = match contact {
            Contact::Current | Contact::Stale => {
                (self.granted().max(count.active), self.tracker.possible(count))
            }
            Contact::Recovered => (self.charge.staying(), self.charge.held()),
            Contact::Exiting => (0, self.charge.held()),
            Contact::Lost => (0, 0),
        };
        self.charge.follow(cx.now, kept, held);
        self.tracker.set(self.granted().min(self.charge.staying()), cx.next_generation);

        let unfilled =
            if contact == Contact::Current { self.granted().saturating_sub(count.active) } else { 0 };
        let overdue_at = self.unfilled.map_or(cx.now + TIME_TO_FILL, |(_, at)| at);
        self.unfilled = (unfilled > 0).then_some((unfilled, overdue_at));
    }

    pub fn note_arrival(&mut self) {
        self.tracker.note_arrival();
        self.unfilled = None;
    }

    pub fn long_unfilled(&self, now: Time) -> Option<u32> {
        self.unfilled.filter(|&(_, overdue_at)| overdue_at <= now).map(|(count, _)| count)
    }

    pub fn tracker(&self) -> &GrantTracker {
        &self.tracker
    }

    pub fn tracker_mut(&mut self) -> &mut GrantTracker {
        &mut self.tracker
    }

    pub fn deadline(&self, now: Time, contact: Contact) -> Time {
        let late = if contact == Contact::Current { self.tracker.deadline() } else { Time::NEVER };
        let overdue = self.unfilled.map(|(_, at)| at).filter(|&at| at > now);
        late.min(self.charge.deadline()).min(overdue.unwrap_or(Time::NEVER))
    }
}
