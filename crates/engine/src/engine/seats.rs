//! Limits on how many applications run at once. One that has no seat is given no executor.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::Engine;
use crate::ids::AppId;
use crate::reasons::Wait;
use crate::registration::Registration;
use crate::tenants;
use crate::time::Time;

#[derive(Clone, Debug, Default)]
pub struct Seats {
    /// By tenant, its children included, and by tenant and user.
    taken: BTreeMap<(String, Option<String>), u32>,
    /// The highest priority first, and then the oldest.
    waiting: BTreeSet<(Reverse<i32>, AppId)>,
}

fn counters(who: &Registration) -> impl Iterator<Item = (String, Option<String>)> {
    tenants::path_up(&who.tenant)
        .map(|name| (name.to_owned(), None))
        .chain([(who.tenant.clone(), Some(who.user.clone()))])
}

impl Engine {
    fn lack_of_seat(&self, who: &Registration) -> Option<Wait> {
        counters(who).find_map(|counter| {
            let taken = self.seats.taken.get(&counter).copied().unwrap_or(0);
            let (tenant, user) = counter;
            let limits = self.tenants.get(&tenant)?;
            let limit =
                if user.is_some() { limits.user_max_applications } else { limits.spec.max_applications }?;
            (taken >= limit).then_some(Wait::TooManyApplications { tenant, user, limit })
        })
    }

    /// Seats the application, or puts it in line. `regardless` is for one that is already at work.
    pub(super) fn seat(&mut self, now: Time, id: AppId, regardless: bool) {
        let Some(app) = self.apps.get(&id) else { return };
        let place = (Reverse(app.model.settings.priority), id);
        let lack = self.lack_of_seat(&app.registration).filter(|_| !regardless && !app.is_observed());
        if lack.is_none() {
            self.seats.waiting.remove(&place);
            counters(&app.registration)
                .for_each(|counter| *self.seats.taken.entry(counter).or_default() += 1);
        } else if !self.seats.waiting.insert(place) && app.unseated == lack {
            return;
        }
        self.change(now, id, |app, _| app.unseated = lack);
    }

    /// An application that is over gives up its seat, or its place in line.
    pub(super) fn unseat(&mut self, who: &Registration, priority: i32, id: AppId) {
        if self.seats.waiting.remove(&(Reverse(priority), id)) {
            return;
        }
        for counter in counters(who) {
            if let Some(taken) = self.seats.taken.remove(&counter).filter(|&taken| taken > 1) {
                self.seats.taken.insert(counter, taken - 1);
            }
        }
    }

    pub(super) fn fill_seats(&mut self, now: Time) {
        self.seats.waiting.clone().into_iter().for_each(|(_, id)| self.seat(now, id, false));
    }

    /// Puts those that wait in order again, after their priorities may have changed.
    pub(super) fn reorder_line(&mut self) {
        let place = |&(_, id): &(_, AppId)| Some((Reverse(self.apps.get(&id)?.model.settings.priority), id));
        self.seats.waiting = self.seats.waiting.iter().filter_map(place).collect();
    }
}
