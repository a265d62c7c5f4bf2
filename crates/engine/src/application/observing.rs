//! An application whose executors Spark itself asks for and releases. It is told nothing, and is charged what it has.
//! Beside that, a count is kept of what it would have if it were attached.

use std::collections::BTreeSet;

use super::{Application, Link, Pool};
use crate::ids::{ExecutorId, ProfileId};
use crate::registration::Mode;
use crate::resources::Resources;
use crate::time::Time;
use crate::timeline::TimelineEvent;

#[derive(Clone, Debug, Default)]
pub struct Shadow {
    pub would_hold: u32,
    /// Those that would have been released, and that Spark has given no task since.
    released: BTreeSet<ExecutorId>,
}

impl Application {
    pub fn is_observed(&self) -> bool {
        self.registration.mode == Mode::Observe
    }

    pub(super) fn really_held(&self, profile: ProfileId, pool: &Pool) -> u32 {
        if self.recovered { pool.stored_charge } else { self.model.executors.count(profile).total() }
    }

    /// The executors that it has, and would not have.
    pub(super) fn avoidable(&self, profile: ProfileId, pool: &Pool) -> u32 {
        if self.is_observed() {
            self.charged(profile, pool).saturating_sub(pool.shadow.would_hold)
        } else {
            0
        }
    }

    /// The part of its charge that no cap has admitted.
    pub fn unadmitted(&self) -> Resources {
        let sizes = self.pools.iter().map(|(&profile, pool)| pool.size * self.avoidable(profile, pool));
        sizes.fold(self.driver_size, |sum, size| sum + size)
    }

    /// `room` is the most that it could have under every cap, beside what others have or would have.
    pub fn follow_spark(&mut self, now: Time, mut room: Resources) {
        room = room - self.driver_size;
        for profile in self.pools.keys().copied().filter(|_| self.link == Link::Connected).collect::<Vec<_>>()
        {
            let (wanted, active) = (self.wanted(profile), self.model.executors.count(profile).active);
            let Some(Pool { shadow, size, .. }) = self.pools.get_mut(&profile) else { continue };
            shadow
                .released
                .retain(|&id| self.model.executors.get(id).is_some_and(|executor| executor.running == 0));
            let kept = shadow.would_hold.min(active.saturating_sub(shadow.released.len() as u32));
            let would_hold = u64::from(kept.max(wanted)).min(size.times_in(room)) as u32;
            room = room - *size * would_hold;
            if std::mem::replace(&mut shadow.would_hold, would_hold) < would_hold {
                self.policy.note_granted(now, profile, would_hold.saturating_sub(active));
            }
        }
    }

    /// In place of releasing the executors that its policy names.
    pub(super) fn note_overdue(&mut self, overdue: Vec<ExecutorId>) {
        let (needed, mut released) = (self.model.jobs.needed_shuffles(), Vec::new());
        for id in overdue {
            let is_free = |id| {
                self.model
                    .executors
                    .get(id)
                    .filter(|e| e.running == 0 && !self.model.holds_needed(e, &needed))
            };
            let Some(profile) = is_free(id).map(|executor| executor.profile) else { continue };
            let floor = self.floor(profile);
            let Some(Pool { shadow, .. }) = self.pools.get_mut(&profile) else { continue };
            if shadow.would_hold > floor && shadow.released.insert(id) {
                shadow.would_hold -= 1;
                released.push(id);
            }
        }
        if !released.is_empty() {
            self.chronicle.note(TimelineEvent::WouldRelease(released));
        }
    }
}
