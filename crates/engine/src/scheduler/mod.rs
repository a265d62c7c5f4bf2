//! Sharing the cluster out between the applications and tickets.

mod admission;
mod allocator;
mod cluster;
mod containers;
mod kills;
mod overshoot;
mod pending;
mod preemption;
mod reservation;
mod ticket;

use std::collections::BTreeSet;

pub use admission::AdmissionQueue;
use allocator::Allocator;
pub use cluster::{Agenda, Applications, Books, Cluster, find};
pub use containers::ContainerNews;
use overshoot::CommittedCapacity;
use preemption::{Cause, Preemptor};
use smallvec::SmallVec;
pub use ticket::Ticket;

use crate::consumer::Consumer;
use crate::ids::{AppId, ProfileId};
use crate::quota::{QueueId, ROOT, choice};
use crate::time::{Millis, Time};

/// The [`Books::effort`] that one round may spend on each of its steps. What is left over
/// waits for the next, so that input is heard in between, and one huge request holds nobody else up.
const EFFORT_AT_ONCE: usize = 10_000;
const ROUNDS_FOR_A_RELOAD: usize = 100;
/// Trying every stalled preemption again at each change would cost as much as there are tenants.
const RETRY_STALLED_AFTER: Millis = Millis::from_secs(1);

#[derive(Clone, Debug, Default)]
pub struct Scheduler {
    allocator: Allocator,
    preemptor: Preemptor,
    /// The consumers that hold something which is not admitted.
    unadmitted: BTreeSet<AppId>,
    /// Those of them that have changed since their overshoot was last released.
    to_release: BTreeSet<AppId>,
    retry_stalled_at: Option<Time>,
    /// When the last round was, if it ran out of effort.
    unfinished_at: Option<Time>,
}

impl Scheduler {
    pub fn deadline(&self) -> Time {
        let own = [self.retry_stalled_at, self.unfinished_at].into_iter().flatten();
        own.fold(self.allocator.deadline().min(self.preemptor.deadline(&self.allocator)), Time::min)
    }

    pub fn handle_deadline(&mut self, cluster: &mut Cluster) {
        let now = cluster.now();
        let limit = cluster.books.effort + EFFORT_AT_ONCE;
        while cluster.books.effort < limit
            && let Some((_, id)) = cluster.books.agenda.next().filter(|&(at, _)| at <= now)
        {
            match cluster.apps.get(&id) {
                Some(app) => {
                    let may_keep = app.has_release_timeouts(now) && self.may_keep(cluster, id);
                    cluster.books.effort += app.executors() / 8;
                    cluster.change_app(id, |app, cx| app.handle_deadline(cx, may_keep));
                }
                None => {
                    let Some(ticket) = cluster.queue.ticket_mut(id) else { break };
                    cluster.books.change(id, ticket, Ticket::handle_deadline);
                }
            }
        }
        if cluster.warm.deadline() <= now {
            self.tend_warm_pools(cluster);
        }
        if self.allocator.deadline() <= now {
            self.allocator.cancel_reservation(cluster);
        }
        if self.preemptor.deadline(&self.allocator) <= now {
            // Capacity that has just been freed goes to those who wait, before anything is killed for them.
            self.follow_changes(cluster);
            self.start_pending(cluster);
            self.preemptor.enforce(cluster, &self.allocator);
        }
        if self.retry_stalled_at.take_if(|at| *at <= now).is_some() {
            cluster.books.quota.contests().reopen_stalled();
        }
        // The last round ran out of effort. With the root reopened, `poll_output` runs another.
        if self.unfinished_at.take().is_some() {
            cluster.books.quota.reopen_contest(ROOT);
        }
    }

    /// One round: pending allocations start, overshoot is admitted, free capacity is allocated, borrowed capacity is
    /// preempted, and the rest of the overshoot is released, in that order.
    pub fn share_out(&mut self, cluster: &mut Cluster) {
        self.follow_changes(cluster);
        let mut is_finished = self.start_pending(cluster);
        self.allocator.review_reservation(cluster);
        self.admit_overshoot(cluster);
        let mut limit = cluster.books.effort + EFFORT_AT_ONCE;
        if !self.allocator.allocate_free_capacity(cluster, limit) {
            is_finished = false;
        }
        limit = cluster.books.effort + EFFORT_AT_ONCE;
        while cluster.books.effort < limit && self.settle_next_contest(cluster) {
            is_finished = is_finished && self.allocator.allocate_free_capacity(cluster, limit);
        }
        self.follow_changes(cluster);
        is_finished &= self.start_pending(cluster) && cluster.books.quota.contests().is_empty();
        is_finished &= self.release_overshoot(cluster);

        self.unfinished_at = (!is_finished).then_some(cluster.now());
        if cluster.books.quota.contests().may_unstall() {
            self.retry_stalled_at.get_or_insert(cluster.now() + RETRY_STALLED_AFTER);
        }
        if cluster.warm.is_in_use(cluster.books.options) {
            self.tend_warm_pools(cluster);
        }
    }

    /// For a reload, which reports its whole effect.
    pub fn share_out_fully(&mut self, cluster: &mut Cluster) {
        for _ in 0..ROUNDS_FOR_A_RELOAD {
            self.share_out(cluster);
            if self.unfinished_at.is_none() {
                break;
            }
        }
    }

    /// Catches up with the consumers that have changed since the last output.
    fn follow_changes(&mut self, cluster: &Cluster) {
        for &id in cluster.books.agenda.touched() {
            self.allocator.follow(cluster, id);
            if !self.allocator.has_pending(id) {
                self.preemptor.close(Cause::Waiter(id));
            }
            if cluster.get(id).is_some_and(|consumer| !consumer.unadmitted().is_empty()) {
                self.unadmitted.insert(id);
            }
        }
    }

    /// Says whether it got through.
    fn start_pending(&mut self, cluster: &mut Cluster) -> bool {
        if !cluster.books.quota.take_has_freed() && !self.allocator.should_retry() {
            return true;
        }
        self.allocator.start_pending(cluster, cluster.books.effort + EFFORT_AT_ONCE)
    }

    /// Overshoot exists whether or not it is admitted, so it comes before new requests.
    fn admit_overshoot(&mut self, cluster: &mut Cluster) {
        if self.unadmitted.is_empty() {
            return;
        }
        let committed = CommittedCapacity::by(&self.allocator, cluster);
        self.unadmitted.retain(|&id| overshoot::admit(cluster, &committed, id));
        self.to_release.extend(cluster.books.agenda.touched().intersection(&self.unadmitted));
    }

    /// What was not admitted is taken from its holder. Says whether it got through.
    fn release_overshoot(&mut self, cluster: &mut Cluster) -> bool {
        let limit = cluster.books.effort + EFFORT_AT_ONCE;
        while cluster.books.effort < limit
            && let Some(id) = self.to_release.pop_first()
        {
            let released = cluster.change_app(id, |app, cx| app.release_overshoot(cx)).unwrap_or(0);
            if let Some(holder) = cluster.apps.get(&id).filter(|_| released > 0) {
                cluster.books.effort += released + holder.executors() / 8;
            }
            self.preemptor.follow_overshoot(cluster, id);
        }
        self.to_release.is_empty()
    }

    /// Says whether there was one.
    fn settle_next_contest(&mut self, cluster: &mut Cluster) -> bool {
        let Some(at) = cluster.books.quota.contests().take_next() else { return false };
        cluster.books.effort += 1;
        // Any excess here or above goes first. Otherwise `preempt` would take it from this queue's children too.
        for above in cluster.quota().path(at).collect::<SmallVec<_, 8>>() {
            self.preemptor.shed_excess(cluster, &mut self.allocator, above);
        }
        let claims = choice::claims(cluster.quota(), at);
        if let Some(claim) = claims.first()
            && cluster.quota().is_short_of_a_guarantee(claim.leaf)
            && !choice::has_spare_for(cluster.quota(), at, claim)
            && self.preempt_borrowers_for(cluster, at)
        {
            cluster.books.quota.reopen_contest(at);
            return true;
        }
        for claim in claims {
            if claim.is_guaranteed() && self.allocator.reservation().is_some_and(|holder| holder != claim.app)
            {
                // The guarantee comes first, and the reserved capacity may be all that it needs.
                self.allocator.cancel_reservation(cluster);
                cluster.books.quota.reopen_contest(at);
                break;
            }
            if self.preemptor.preempt(cluster, &mut self.allocator, at, &claim) {
                break;
            }
        }
        true
    }

    /// What a guarantee is owed comes from those who borrowed it, before the children of `at` take executors that
    /// are in use from each other. Says whether anything was preempted.
    fn preempt_borrowers_for(&mut self, cluster: &mut Cluster, at: QueueId) -> bool {
        for above in cluster.quota().path(at).skip(1).collect::<SmallVec<_, 8>>() {
            for claim in choice::claims(cluster.quota(), above) {
                if !claim.is_guaranteed() || !cluster.quota().is_under(claim.leaf, at) {
                    continue;
                }
                // With a reservation open, the contest above decides what becomes of that first.
                if self.allocator.reservation().is_none()
                    && self.preemptor.preempt(cluster, &mut self.allocator, above, &claim)
                {
                    return true;
                }
                cluster.books.quota.reopen_contest(above);
            }
        }
        false
    }

    /// A ticket has just ended, and what it held goes to its application before anyone else is served.
    pub fn inherit(&mut self, cluster: &mut Cluster, app: AppId, executors: u32) {
        let guaranteed = self.allocator.owed_to_guarantees(cluster);
        overshoot::admit(cluster, &CommittedCapacity { pending: guaranteed.clone(), guaranteed }, app);
        for _ in 0..executors {
            let Some(consumer) = cluster.get(app) else { return };
            let size = consumer.size_of(ProfileId::DEFAULT, 1);
            if consumer.request(cluster.now(), size).is_none()
                || cluster.quota().shortage(consumer.leaf(), size).is_some()
            {
                return;
            }
            self.allocator.serve(cluster, app, size);
        }
    }

    /// Whether the application may keep executors that it was asked for. It always may within its guarantee.
    pub fn may_keep(&self, cluster: &Cluster, app: AppId) -> bool {
        let Some(app) = cluster.apps.get(&app) else { return true };
        let (quota, owed) = (cluster.quota(), self.allocator.owed_to_guarantees(cluster));
        !owed.awaits_releases(quota, app.leaf())
            || owed.sheltering(quota, app.leaf()).any(|guarantee| app.releases_only_what_is_in(guarantee))
    }

    pub fn tend_warm_pools(&self, cluster: &mut Cluster) {
        let awaited =
            (!self.allocator.pending().is_empty()).then(|| self.allocator.owed_to_all(cluster).at(ROOT));
        let pools = &cluster.books.options.warm;
        cluster.warm.tend(&mut cluster.books.warm_context(), pools, awaited);
    }

    /// The application or ticket has been removed.
    pub fn forget(&mut self, cluster: &Cluster, id: AppId) {
        self.allocator.forget(cluster, id);
        self.preemptor.close(Cause::Waiter(id));
        self.preemptor.close(Cause::Overshoot(id));
        self.unadmitted.remove(&id);
    }
}

/// The highest count up to `limit` that passes a test which every lower count passes too.
fn most_that(limit: u32, passes: impl Fn(u32) -> bool) -> u32 {
    if limit == 0 || !passes(1) {
        return 0;
    }
    let (mut passing, mut failing) = (1, u64::from(limit) + 1);
    while u64::from(passing) + 1 < failing {
        let middle = u64::from(passing).midpoint(failing) as u32;
        if passes(middle) {
            passing = middle;
        } else {
            failing = middle.into();
        }
    }
    passing
}
