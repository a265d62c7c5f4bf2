//! Keeping capacity for a large request that smaller ones would otherwise overtake for ever.

use std::collections::BTreeMap;

use super::Cluster;
use crate::ids::AppId;
use crate::quota::Claim;
use crate::resources::Resources;
use crate::time::{Millis, Time};

/// How long a large request may be skipped for smaller ones before capacity is reserved for it.
const RESERVE_AFTER: Millis = Millis::from_secs(10);
/// How long its first reservation may keep capacity idle. Each that expires doubles the next.
const FIRST_RESERVATION: Millis = Millis::from_secs(120);

/// A request that smaller ones have overtaken.
#[derive(Clone, Copy, Debug)]
struct Skipped {
    size: Resources,
    since: Time,
    reserve_for: Millis,
}

/// A reservation is a pending allocation that nobody has been told to make way for. Only one is open at a time.
#[derive(Clone, Debug, Default)]
pub struct Reservations {
    /// Whose it is, and until when.
    open: Option<(AppId, Time)>,
    next_from: Time,
    skipped: BTreeMap<AppId, Skipped>,
}

impl Reservations {
    pub fn holder(&self) -> Option<AppId> {
        self.open.map(|(app, _)| app)
    }

    pub fn deadline(&self) -> Time {
        self.open.map_or(Time::NEVER, |(_, until)| until)
    }

    /// `claim` is about to be skipped. Returns the request to reserve for instead, if one has waited long enough.
    pub fn note_skipped(
        &mut self,
        cluster: &Cluster,
        claim: &Claim,
        has_pending: impl Fn(AppId) -> bool,
    ) -> Option<(AppId, Resources)> {
        let now = cluster.now();
        let first_time = Skipped { size: claim.size, since: now, reserve_for: FIRST_RESERVATION };
        self.skipped.entry(claim.app).or_insert(first_time).size = claim.size;
        if self.open.is_some() || now < self.next_from {
            return None;
        }
        let may_reserve = |&(&app, skipped): &(&AppId, &Skipped)| {
            now >= skipped.since + RESERVE_AFTER
                && !has_pending(app)
                && cluster.get(app).is_some_and(|consumer| {
                    consumer.request(now, skipped.size).is_some()
                        && cluster.quota().could_fit(consumer.leaf(), skipped.size)
                })
        };
        let (&app, oldest) =
            self.skipped.iter().filter(may_reserve).min_by_key(|(_, skipped)| skipped.since)?;
        self.open = Some((app, now + oldest.reserve_for));
        Some((app, oldest.size))
    }

    /// The application has been served, or has gone.
    pub fn forget_skipped(&mut self, app: AppId) {
        self.skipped.remove(&app);
    }

    /// Nothing of the application's is pending any more.
    pub fn note_settled(&mut self, app: AppId) {
        if self.open.take_if(|(holder, _)| *holder == app).is_some() {
            self.skipped.remove(&app);
        }
    }

    /// Returns whose it was.
    pub fn cancel(&mut self, now: Time) -> Option<AppId> {
        let (app, until) = self.open.take()?;
        // Those that it held up are served before anyone reserves again.
        self.next_from = now + RESERVE_AFTER;
        if let Some(skipped) = self.skipped.get_mut(&app) {
            skipped.since = now;
            if until <= now {
                skipped.reserve_for = Millis(skipped.reserve_for.0.saturating_mul(2));
            }
        }
        Some(app)
    }
}
