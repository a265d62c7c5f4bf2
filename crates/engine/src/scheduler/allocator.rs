//! Allocating capacity, and starting executors in it.
//!
//! Capacity is allocated as soon as its holder has been told to leave, so nothing is preempted twice for one waiter.
//! The allocation is pending until the capacity is really free.

use super::pending::{Allocation, AllocationId, PendingAllocations};
use super::reservation::Reservations;
use super::{Cluster, most_that};
use crate::consumer::Start;
use crate::ids::{AppId, ProfileId};
use crate::quota::{Owed, QueueId, ROOT, Total, choice};
use crate::resources::Resources;
use crate::time::{Millis, Time};

#[derive(Clone, Debug, Default)]
pub struct Allocator {
    pending: PendingAllocations,
    reservations: Reservations,
    was_reserved_for_guarantee: bool,
    /// What guarantees were owed when pending allocations were last tried, and have been allocated since.
    owed: Owed,
    /// One of them may be able to start, though no capacity has been freed.
    should_retry: bool,
}

impl Allocator {
    pub fn pending(&self) -> &PendingAllocations {
        &self.pending
    }

    pub fn has_pending(&self, app: AppId) -> bool {
        self.pending.of(app).next().is_some()
    }

    pub fn reservation(&self) -> Option<AppId> {
        self.reservations.holder()
    }

    pub fn deadline(&self) -> Time {
        self.reservations.deadline()
    }

    /// Catches up with a consumer whose demand may have fallen, or that may have been preempted or be gone.
    pub fn follow(&mut self, cluster: &Cluster, app: AppId) {
        self.should_retry |= self.pending.follow(app, cluster.get(app));
        if self.reservation() == Some(app) && !self.has_pending(app) {
            self.reservations.note_settled(app);
        }
        if self.pending.is_empty() {
            self.owed = Owed::default();
        }
    }

    pub fn forget(&mut self, cluster: &Cluster, app: AppId) {
        self.follow(cluster, app);
        self.reservations.forget_skipped(app);
    }

    /// Serves the requests that fit, until the effort reaches `limit`. Says whether it has served them all.
    pub fn allocate_free_capacity(&mut self, cluster: &mut Cluster, limit: usize) -> bool {
        while let Some((claim, skipped)) = choice::next_claim(cluster.quota()) {
            if cluster.books.effort >= limit {
                return false;
            }
            let has_pending = |app| self.pending.of(app).next().is_some();
            match skipped.and_then(|skipped| self.reservations.note_skipped(cluster, &skipped, has_pending)) {
                Some((app, size)) => {
                    self.allocate(cluster, app, size);
                    self.was_reserved_for_guarantee = self.is_reservation_guaranteed(cluster);
                }
                None => {
                    self.serve(cluster, claim.app, claim.size);
                }
            }
        }
        true
    }

    /// Allocates the application's request of this size. Returns when that is due, unless it has started at once.
    pub fn serve(&mut self, cluster: &mut Cluster, app: AppId, size: Resources) -> Option<Time> {
        self.reservations.forget_skipped(app);
        self.allocate(cluster, app, size)
    }

    fn allocate(&mut self, cluster: &mut Cluster, app: AppId, size: Resources) -> Option<Time> {
        cluster.books.effort += 1;
        self.should_retry |= self.pending.follow(app, cluster.get(app));
        let now = cluster.now();
        let consumer = cluster.get_mut(app)?;
        let (profile, count) = consumer.request(now, size)?;
        // Either way a change follows, which tells the quota tree.
        consumer.allocate(profile, count);
        if self.try_start(cluster, app, profile).is_some() {
            self.follow(cluster, app);
            return None;
        }
        cluster.change(app, |_, _| {});

        let consumer = cluster.get(app)?;
        let (leaf, start) = (consumer.leaf(), consumer.next_start(now, profile)?);
        // Never now, or the deadline might have been passed already.
        let due = now + cluster.grace_period(&consumer.registration().tenant).max(Millis(1));
        self.pending.add(
            AllocationId { due, app, profile },
            Allocation { leaf, count },
            start.size - start.already_charged,
        );
        if self.owed.is_guaranteed(cluster.quota(), leaf, size, start.already_charged) {
            self.owed.add(cluster.quota(), leaf, size - start.already_charged);
            // It may be due before some of those that it has had to leave capacity for.
            self.should_retry = true;
        }
        Some(due)
    }

    /// Starts the profile's next pending executors if that leaves free all that is owed, and says how many they were.
    fn try_start(&self, cluster: &mut Cluster, app: AppId, profile: ProfileId) -> Option<u32> {
        let (consumer, quota) = (cluster.get(app)?, cluster.quota());
        let (leaf, Start { count, size, already_charged }) =
            (consumer.leaf(), consumer.next_start(cluster.now(), profile)?);
        // A reservation must not take the capacity that is being freed for another.
        let is_overbooked = |at| quota.shortfall(at, Total::Entitled, Resources::ZERO) != Resources::ZERO;
        if self.reservation() == Some(app) && quota.path(leaf).any(is_overbooked) {
            return None;
        }
        // An attached application may not raise its grant into capacity that it is releasing for a guarantee.
        if already_charged != Resources::ZERO
            && self.owed.awaits_releases(quota, leaf)
            && !self.owed.is_guaranteed(quota, leaf, size, already_charged)
        {
            return None;
        }
        let (warm, warm_size) = match cluster.apps.get(&app) {
            Some(app) => {
                cluster.warm.suitable(cluster.books.options, quota.dimensions(), app, profile, count)
            }
            None => Default::default(),
        };
        if !self.owed.leaves_headroom(quota, leaf, size - already_charged, warm_size) {
            return None;
        }
        cluster.assign_warm(app, &warm);
        cluster.change(app, |consumer, cx| consumer.start(cx, profile, count, &warm));
        Some(count)
    }

    pub fn should_retry(&self) -> bool {
        self.should_retry
    }

    /// Free capacity goes first to guarantees and then to the others, in both cases to what is due first. What a
    /// guarantee cannot use yet is kept for it. Says whether it got through before the effort reached `limit`.
    pub fn start_pending(&mut self, cluster: &mut Cluster, limit: usize) -> bool {
        self.owed = Owed::default();
        self.should_retry = false;
        for guarantees_only in [true, false] {
            let mut last = None;
            while let Some(id) = self.next_that_may_start(cluster, last, guarantees_only) {
                last = Some(id);
                while self.pending.count(id) > 0
                    && (!guarantees_only || self.is_next_start_guaranteed(cluster, id))
                    && let Some(started) = self.try_start(cluster, id.app, id.profile)
                {
                    self.pending.take(id, started);
                    if cluster.books.effort >= limit {
                        self.should_retry = true;
                        return false;
                    }
                }
                if guarantees_only {
                    add_if_guaranteed(&mut self.owed, cluster, id, self.pending.count(id));
                }
            }
        }
        true
    }

    /// There is none once the cluster is full, so one exit costs the same however many wait.
    fn next_that_may_start(
        &self,
        cluster: &Cluster,
        after: Option<AllocationId>,
        guarantees_only: bool,
    ) -> Option<AllocationId> {
        let (quota, smallest, owed) = (cluster.quota(), self.pending.smallest(), self.owed.at(ROOT));
        let short = quota.shortfall(ROOT, Total::Used, smallest + owed) - cluster.warm.used(quota);
        if short.overlaps(smallest) && !(guarantees_only && owed == Resources::ZERO) {
            return None;
        }
        let mut rest = self.pending.after(after);
        rest.find(|(_, allocation)| !guarantees_only || quota.is_short_of_a_guarantee(allocation.leaf))
            .map(|(id, _)| id)
    }

    fn is_next_start_guaranteed(&self, cluster: &Cluster, id: AllocationId) -> bool {
        cluster.get(id.app).is_some_and(|consumer| {
            let start = consumer.next_start(cluster.now(), id.profile);
            start.is_some_and(|start| {
                self.owed.is_guaranteed(cluster.quota(), consumer.leaf(), start.size, start.already_charged)
            })
        })
    }

    /// What guarantees are owed for all pending allocations.
    pub fn owed_to_guarantees(&self, cluster: &Cluster) -> Owed {
        let mut owed = Owed::default();
        for (id, allocation) in self.pending.iter() {
            add_if_guaranteed(&mut owed, cluster, id, allocation.count);
        }
        owed
    }

    /// What all pending allocations need, whether or not a guarantee covers them.
    pub fn owed_to_all(&self, cluster: &Cluster) -> Owed {
        let mut owed = Owed::default();
        for (id, allocation) in self.pending.iter() {
            let size = cluster.get(id.app).map(|consumer| consumer.size_of(id.profile, allocation.count));
            owed.add(cluster.quota(), allocation.leaf, size.unwrap_or_default());
        }
        owed
    }

    fn is_reservation_guaranteed(&self, cluster: &Cluster) -> bool {
        let mut reserved = self.reservation().into_iter().flat_map(|app| self.pending.of(app));
        reserved.any(|id| add_if_guaranteed(&mut Owed::default(), cluster, id, self.pending.count(id)))
    }

    /// Nobody makes way for a reservation. So one that a guarantee has come to cover becomes a request again, which
    /// may preempt.
    pub fn review_reservation(&mut self, cluster: &mut Cluster) {
        if !self.was_reserved_for_guarantee && self.is_reservation_guaranteed(cluster) {
            self.cancel_reservation(cluster);
        }
    }

    pub fn cancel_reservation(&mut self, cluster: &mut Cluster) {
        let Some(app) = self.reservations.cancel(cluster.now()) else { return };
        for id in self.pending.of(app).collect::<Vec<_>>() {
            cluster.change(app, |consumer, _| consumer.revoke(id.profile, u32::MAX));
        }
        self.follow(cluster, app);
    }

    /// How far what `at` is entitled to passes its cap. A reservation is meant to.
    pub fn excess(&self, cluster: &Cluster, at: QueueId) -> Resources {
        let quota = cluster.quota();
        let excess = quota.shortfall(at, Total::Entitled, Resources::ZERO);
        let Some(app) = self.reservation().filter(|_| excess != Resources::ZERO) else { return excess };
        let Some(holder) = cluster.get(app).filter(|holder| quota.is_under(holder.leaf(), at)) else {
            return excess;
        };
        excess - self.pending.of(app).map(|id| holder.size_of(id.profile, self.pending.count(id))).sum()
    }

    /// Revokes pending allocations under `at`, the newest first, until it has no excess. Those that a guarantee
    /// covers stay.
    pub fn revoke_excess(&mut self, cluster: &mut Cluster, at: QueueId) {
        let newest_first = self.pending.iter().rev().filter(|(_, it)| cluster.quota().is_under(it.leaf, at));
        for (id, Allocation { leaf, count }) in newest_first.collect::<Vec<_>>() {
            for _ in 0..count {
                let Some(consumer) = cluster.get(id.app).filter(|it| it.pending(id.profile) > 0) else {
                    break;
                };
                let (quota, size) = (cluster.quota(), consumer.size_of(id.profile, 1));
                let covers =
                    |(above, guarantee)| size.is_within(guarantee, quota.totals(above).entitled - size);
                if self.reservation() == Some(id.app)
                    || !size.overlaps(self.excess(cluster, at))
                    || quota.guarantees(leaf).any(covers)
                {
                    break;
                }
                cluster.change(id.app, |consumer, _| consumer.revoke(id.profile, 1));
            }
            self.follow(cluster, id.app);
        }
    }
}

/// Adds as many of an allocation's `count` executors as a guarantee covers, and says whether there were any.
pub fn add_if_guaranteed(owed: &mut Owed, cluster: &Cluster, id: AllocationId, count: u32) -> bool {
    let Some(consumer) = cluster.get(id.app).filter(|_| count > 0) else { return false };
    let Some(Start { count: together, already_charged, .. }) = consumer.next_start(cluster.now(), id.profile)
    else {
        return false;
    };
    let (quota, leaf) = (cluster.quota(), consumer.leaf());
    let count = count.min(consumer.pending(id.profile));
    let covered = most_that(count, |count| {
        owed.is_guaranteed(quota, leaf, consumer.size_of(id.profile, count), already_charged)
    });
    let is_owed = covered >= together.min(count);
    if is_owed {
        owed.add(quota, leaf, consumer.size_of(id.profile, covered) - already_charged);
    }
    is_owed
}
