//! Sharing the cluster out: granting free room, taking borrowed room back, and handing it over.
//!
//! Room is first promised, which the ledger allows as soon as its holder has been told to leave. The promise
//! becomes a launch when the room is really free.

use std::collections::BTreeSet;

use smallvec::SmallVec;

use super::Engine;
use crate::application::Application;
use crate::ids::{AppId, ProfileId};
use crate::reasons::ReleaseCause;
use crate::resources::Resources;
use crate::shares::{Claim, NodeId, Shortage, Tier};
use crate::time::{Millis, Time};

/// How long a large request may be passed over by smaller ones before room is kept for it.
const RESERVE_AFTER: Millis = Millis::from_secs(10);
/// How long its first reservation may keep room idle. Each that expires doubles the next.
const FIRST_RESERVATION: Millis = Millis::from_secs(120);

/// Trying every stalled take-back again at each change would cost as much as there are tenants.
const RETRY_STALLED_AFTER: Millis = Millis::from_secs(1);
/// Far more than any one change needs. What is left over waits for the next call, so the engine always returns.
const STEPS_AT_ONCE: usize = 500_000;

/// A promise of room that nobody has been told to give up yet.
#[derive(Clone, Copy, Debug)]
pub struct Reservation {
    app: AppId,
    pub until: Time,
}

/// A request that smaller ones have overtaken.
#[derive(Clone, Copy, Debug)]
pub struct PassedOver {
    size: Resources,
    since: Time,
    reserve_for: Millis,
}

impl Engine {
    pub(super) fn share_out(&mut self, now: Time) {
        self.settle_contests(now);
        if self.shares.may_unstall() {
            self.retry_at.get_or_insert(now + RETRY_STALLED_AFTER);
        }
    }

    fn settle_contests(&mut self, now: Time) {
        for _ in 0..STEPS_AT_ONCE {
            if std::mem::take(&mut self.room_freed) {
                self.keep_promises(now);
            }
            self.grant_free_room(now);
            // The deepest first, so that a tenant settles its own affairs before it troubles others.
            let Some(node) = self.shares.contested.pop_last() else { return };
            // Or the node's own children would pay for an excess that is another's.
            self.shares
                .path(node)
                .collect::<SmallVec<[_; 8]>>()
                .into_iter()
                .for_each(|at| self.shed_excess(now, at));
            let claims = self.shares.claims(node);
            claims.iter().any(|claim| self.take_back(now, node, claim));
        }
    }

    fn grant_free_room(&mut self, now: Time) {
        while let Some((claim, passed_over)) = self.shares.next() {
            if !passed_over.is_some_and(|other| self.reserve(now, &other)) {
                self.passed_over.remove(&claim.app);
                self.promise(now, claim.app, claim.size);
            }
        }
    }

    fn promise(&mut self, now: Time, id: AppId, size: Resources) {
        if let Some((profile, count)) = self.apps.get(&id).and_then(|app| app.asks_for(now, size)) {
            self.promise_executors(now, id, profile, count);
        }
    }

    pub(super) fn promise_executors(&mut self, now: Time, id: AppId, profile: ProfileId, count: u32) {
        let Some(app) = self.apps.get_mut(&id) else { return };
        app.promise(now, profile, count);
        if !self.start_if_room(now, id) {
            self.change(now, id, |_, _| {});
        }
    }

    /// Freed room goes first to those within their guarantee, and then to whoever has waited longest.
    fn keep_promises(&mut self, now: Time) {
        for (_, app) in self.promised.clone() {
            while self.is_owed_by_guarantee(app) && self.start_if_room(now, app) {}
        }
        for (_, app) in self.promised.clone() {
            while self.start_if_room(now, app) {}
        }
    }

    pub(super) fn is_owed_by_guarantee(&self, app: AppId) -> bool {
        self.unmet_guarantee(app, |_| Resources::ZERO).is_some()
    }

    fn start_if_room(&mut self, now: Time, id: AppId) -> bool {
        let Some(app) = self.apps.get(&id) else { return false };
        // A reservation must not take the room that is being handed over to another.
        let overbooked = |node| !self.shares.totals(node).entitled.fits(self.shares.max(node));
        if self.reservation.is_some_and(|reserved| reserved.app == id)
            && self.shares.path(app.node).any(overbooked)
        {
            return false;
        }
        // Nor may anyone else take room that tasks are being killed for.
        let gives_way = !self.overdue.is_empty() && !self.is_owed_by_guarantee(id);
        let kept = |node| self.overdue.get(&node).copied().filter(|_| gives_way).unwrap_or_default();
        let fitting = |(profile, count, size): (_, _, Resources)| {
            let warm = self.warm_for(id, profile, count);
            let brought = app.size(profile) * warm.len() as u32;
            self.shares.has_room(app.node, size, brought, kept).then_some((profile, count, warm))
        };
        let Some((profile, count, warm)) = app.next_starts().find_map(fitting) else { return false };
        self.give_warm(now, id, &warm);
        self.change(now, id, |app, cx| app.start(cx, profile, count, &warm));
        true
    }

    /// Says whether room is now kept for a request that has been passed over for too long.
    fn reserve(&mut self, now: Time, claim: &Claim) -> bool {
        let first_time = PassedOver { size: claim.size, since: now, reserve_for: FIRST_RESERVATION };
        self.passed_over.entry(claim.app).or_insert(first_time).size = claim.size;
        if self.reservation.is_some() || now < self.reserve_from {
            return false;
        }
        let may_reserve = |(id, passed): &(&AppId, &PassedOver)| {
            self.apps.get(id).is_some_and(|app| {
                now >= passed.since + RESERVE_AFTER
                    && app.promised_since.is_none()
                    && app.asks_for(now, passed.size).is_some()
                    && self.shares.could_fit(app.node, passed.size)
            })
        };
        let Some((&app, &oldest)) =
            self.passed_over.iter().filter(may_reserve).min_by_key(|(_, passed)| passed.since)
        else {
            return false;
        };
        self.reservation = Some(Reservation { app, until: now + oldest.reserve_for });
        self.promise(now, app, oldest.size);
        true
    }

    /// The application's promises have all been kept or dropped.
    pub(super) fn end_reservation_of(&mut self, app: AppId) {
        if self.reservation.take_if(|reserved| reserved.app == app).is_some() {
            self.passed_over.remove(&app);
        }
    }

    fn cancel_reservation(&mut self, now: Time) {
        if let Some(Reservation { app, .. }) = self.reservation.take() {
            // Those that it held up are served before anyone reserves again.
            self.reserve_from = now + RESERVE_AFTER;
            self.passed_over.entry(app).and_modify(|passed| passed.since = now);
            self.change(now, app, |app, _| app.drop_promises());
        }
    }

    pub(super) fn expire_reservation(&mut self, now: Time) {
        if let Some(Reservation { app, .. }) = self.reservation.filter(|reserved| reserved.until <= now) {
            self.passed_over
                .entry(app)
                .and_modify(|passed| passed.reserve_for = Millis(passed.reserve_for.0.saturating_mul(2)));
            self.cancel_reservation(now);
        }
    }

    /// Takes enough from the children of `at` for `claim`, or nothing. Says which.
    fn take_back(&mut self, now: Time, at: NodeId, claim: &Claim) -> bool {
        if claim.is_guaranteed() && self.reservation.is_some_and(|reserved| reserved.app != claim.app) {
            // The guarantee comes first, and the reserved room may be all that it needs.
            self.cancel_reservation(now);
            self.shares.contested.insert(at);
            return true;
        }
        let (taking, mut victims) = (self.shares.begin_taking(at), BTreeSet::new());
        while let Some(Shortage::Room { dimension, .. }) = self.shares.shortage(claim.node, claim.size) {
            let Some((victim, offer)) = self.shares.victim(at, claim, dimension) else { break };
            self.change(now, victim, |app, _| app.earmark(now, offer));
            victims.insert(victim);
        }
        let enough = self.shares.shortage(claim.node, claim.size).is_none();
        for &victim in &victims {
            self.change(now, victim, |app, cx| {
                if enough {
                    app.give_up_earmarked(cx, ReleaseCause::Preempted)
                } else {
                    app.spare_earmarked()
                }
            });
        }
        let taken_from =
            victims.iter().filter(|_| enough).filter_map(|victim| Some(self.apps.get(victim)?.node));
        self.shares.end_taking(taking, &taken_from.collect::<Vec<_>>());
        if enough {
            self.passed_over.remove(&claim.app);
            self.promise(now, claim.app, claim.size);
        }
        enough
    }

    /// Drains what a node is entitled to beyond its cap: after a reload, a late arrival or a declined release.
    fn shed_excess(&mut self, now: Time, at: NodeId) {
        if self.shares.over_cap(at).is_some() {
            self.note_over_cap(now, at);
        }
        while let Some(dimension) = self.entitled_without_reservation(at).exceeds(self.shares.max(at)) {
            let hardest = if self.shares.over_cap(at).is_some() {
                Tier::Firm
            } else if self.promised.iter().any(|&(_, app)| self.is_owed_by_guarantee(app)) {
                Tier::Gang
            } else {
                Tier::Surplus
            };
            let cause = if hardest == Tier::Firm { ReleaseCause::OverCap } else { ReleaseCause::Preempted };
            if let Some((victim, offer)) = self.shares.victim_of_cap(at, hardest, dimension) {
                self.change(now, victim, |app, cx| {
                    app.earmark(now, offer);
                    app.give_up_earmarked(cx, cause);
                });
            } else if let Some(app) = self.newest_revocable_promise(at) {
                self.change(now, app, |app, _| app.drop_promises());
            } else {
                return;
            }
        }
    }

    /// A promise that can no longer be kept would hold room idle for ever.
    fn newest_revocable_promise(&self, at: NodeId) -> Option<AppId> {
        let is_revocable = |app: &&Application| {
            let promised = app.promised();
            let covers = |node| {
                promised.is_within(self.shares.guaranteed(node), self.shares.totals(node).entitled - promised)
            };
            self.shares.is_under(app.node, at)
                && !self.shares.path(app.node).any(covers)
                && self.reservation.is_none_or(|reserved| reserved.app != app.id)
        };
        self.promised
            .iter()
            .rev()
            .filter_map(|(_, id)| self.apps.get(id).map(Box::as_ref))
            .find(is_revocable)
            .map(|app| app.id)
    }

    fn entitled_without_reservation(&self, at: NodeId) -> Resources {
        let reserved = self.reservation.and_then(|reserved| self.apps.get(&reserved.app));
        let reserved = reserved.filter(|app| self.shares.is_under(app.node, at)).map(|app| app.promised());
        self.shares.totals(at).entitled - reserved.unwrap_or_default() - self.shares.unadmitted(at)
    }
}
