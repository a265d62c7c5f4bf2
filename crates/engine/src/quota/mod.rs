//! The quota tree: what each application and tenant is charged, and what the limits leave for it.
//!
//! Tenants, users and applications are queues of one tree. Each queue ranks its children, once for every size that
//! they request and once for every size that they could give up. A change costs one update per level, and a subtree
//! that is at its cap drops out of its parent's rankings, so applications are never scanned.

pub mod choice;
mod contests;
mod hierarchy;
mod owed;
mod queue;
mod ranking;
mod usage;

pub use choice::Claim;
pub use contests::Contests;
use hierarchy::Hierarchy;
pub use owed::Owed;
use queue::{Kind, Queue};
use smallvec::SmallVec;
pub use usage::{Borrowing, PreemptionClass, QuotaUsage, Reclaimable, Totals, Unenforced};

use crate::ids::AppId;
use crate::reasons::{Cap, Wait};
use crate::resources::{Dimensions, Resources};
use crate::tenants::{Tenant, Tenants};
use crate::time::Time;

/// It stays the same for as long as its tenant, user or application exists, whatever the limits become.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct QueueId(usize);

/// The whole cluster.
pub const ROOT: QueueId = QueueId(0);

/// Which of a queue's [`Totals`] a shortfall is measured on.
#[derive(Clone, Copy, Debug)]
pub enum Total {
    Used,
    Held,
    Entitled,
}

/// The nearest reason why a request cannot be allocated.
#[derive(Clone, Copy, Debug)]
pub enum Shortage {
    Capacity {
        at: QueueId,
        dimension: usize,
    },
    /// Its tenant is not preemptible, and the rest is guaranteed to others. Preempting cannot help.
    Firm {
        at: QueueId,
        dimension: usize,
    },
}

/// Victims are being selected among the children of `at`, and may all be spared again.
#[must_use]
pub struct Trial {
    at: QueueId,
    shares_before: SmallVec<(QueueId, u64), 4>,
}

#[derive(Clone, Debug)]
pub struct QuotaTree {
    queues: Hierarchy,
    dimensions: Dimensions,
    contests: Contests,
    is_in_trial: bool,
    /// Some use has fallen, or the limits have changed, since this was last asked.
    has_freed: bool,
}

impl QuotaTree {
    pub fn new(tenants: &Tenants) -> Self {
        let mut tree = Self {
            queues: Hierarchy::default(),
            dimensions: tenants.dimensions().clone(),
            contests: Contests::default(),
            is_in_trial: false,
            has_freed: false,
        };
        tree.set_limits(Time::default(), tenants);
        tree
    }

    /// Every leaf keeps its id and its usage. If the tenants name other resources than before, all leaves must be
    /// updated before anything is decided.
    pub fn set_limits(&mut self, now: Time, tenants: &Tenants) {
        self.dimensions = tenants.dimensions().clone();
        self.contests = Contests::default();
        self.has_freed = true;
        let leaves = self.queues.set_limits(tenants);
        for tenant in tenants.iter() {
            // What an empty tenant contributes is the capacity that it does not lend. Its children come later.
            self.propagate(self.tenant(&tenant.spec.name), Totals::default(), true);
        }
        for leaf in leaves {
            if let Kind::Leaf(_, usage) = &mut self.queues[leaf].kind {
                let usage = std::mem::take(&mut **usage);
                self.update(now, leaf, usage);
            }
        }
    }

    pub fn add_leaf(&mut self, app: AppId, tenant: &Tenant, user: &str) -> QueueId {
        self.queues.add_leaf(app, tenant, user, &self.dimensions)
    }

    /// A leaf that belongs to no tenant.
    pub fn add_cluster_leaf(&mut self, app: AppId) -> QueueId {
        self.queues.add_cluster_leaf(app)
    }

    pub fn remove_leaf(&mut self, now: Time, leaf: QueueId) {
        self.update(now, leaf, QuotaUsage::default());
        self.queues.remove(leaf, &mut self.contests);
    }

    /// Returns how many sizes had to be looked at, as a measure of the time that it took.
    pub fn update(&mut self, now: Time, leaf: QueueId, usage: QuotaUsage) -> usize {
        let queue = &mut self.queues[leaf];
        let before = queue.contribution();
        let Kind::Leaf(_, current) = &mut queue.kind else { return 0 };
        if **current == usage {
            return 0;
        }
        let QuotaUsage { used, entitled, .. } = usage;
        // Places in rankings do not depend on what is used.
        let may_move = (current.entitled, current.priority, &current.requests, &current.reclaimable)
            != (entitled, usage.priority, &usage.requests, &usage.reclaimable);
        let unenforced = usage.unenforced.as_deref().copied();
        **current = usage;
        let firm = if queue.limits.preemptible { Resources::ZERO } else { entitled };
        queue.totals = Totals { used, held: used, entitled, firm };
        if unenforced.is_some() || queue.unenforced.is_some() {
            self.set_unenforced(leaf, unenforced.unwrap_or_default());
        }
        if !self.is_in_trial && !before.entitled.fits(entitled) {
            self.contests.loosen();
            self.set_share_floors(leaf, |_, _| 0);
        }
        let sizes = self.propagate(leaf, before, may_move);
        if before.used != used {
            self.has_freed |= !before.used.fits(used);
            self.note_borrowing(now, leaf);
        }
        sizes
    }

    /// Carries a change up the tree. `before` is what the queue contributed until now.
    fn propagate(&mut self, mut id: QueueId, mut before: Totals, may_move: bool) -> usize {
        let mut sizes = 0;
        while let Some((queue, up, parent)) = self.queues.with_parent(id) {
            let (after, parent_before) = (queue.contribution(), parent.contribution());
            let Totals { used, held, entitled, firm } = parent.totals;
            parent.totals = Totals {
                used: used - before.used + after.used,
                held: held - before.held + after.held,
                entitled: entitled - before.entitled + after.entitled,
                firm: firm - before.firm + after.firm,
            };
            if may_move {
                let (requests, reclaimable) = queue.places(id);
                parent.requests.replace(id, &mut queue.request_places, requests);
                parent.reclaimable.replace(id, &mut queue.reclaimable_places, reclaimable);
                sizes += parent.requests.kinds() + parent.reclaimable.kinds();
            }
            let fits = || parent.totals.used.most(parent.totals.entitled).fits(parent.limits.max);
            // A trial that changes nothing is no reason to try again.
            if !self.is_in_trial && (!parent.requests.is_empty() || !fits()) {
                self.contests.open(parent.limits.depth, up);
            }
            id = up;
            before = parent_before;
        }
        sizes
    }

    fn set_unenforced(&mut self, leaf: QueueId, after: Unenforced) {
        let before = self.queues[leaf].unenforced();
        self.queues.change_path(leaf, |_, queue| {
            queue.unenforced = queue.unenforced().replacing(&before, &after).boxed();
        });
    }

    fn set_share_floors(&mut self, leaf: QueueId, floor: impl Fn(QueueId, u64) -> u64) {
        self.queues.change_path(leaf, |id, queue| queue.share_floor = floor(id, queue.share_floor));
    }

    fn note_borrowing(&mut self, now: Time, leaf: QueueId) {
        let mut next = self.queues[leaf].limits.guarantor;
        while let Some(id) = next {
            let queue = &mut self.queues[id];
            queue.borrowing.set_fraction(now, queue.totals.used.fraction_beyond(queue.limits.guaranteed));
            next = queue.limits.guarantor;
        }
    }

    pub fn begin_trial(&mut self, at: QueueId) -> Trial {
        self.is_in_trial = true;
        let share = |id| (id, self.queues[id].share_of(self.totals(id).entitled));
        Trial { at, shares_before: self.path(at).map(share).collect() }
    }

    /// `victims` is empty if all were spared.
    pub fn end_trial(&mut self, trial: Trial, victims: &[QueueId]) {
        self.is_in_trial = false;
        if victims.is_empty() {
            return self.contests.stall(self.queues[trial.at].limits.depth, trial.at);
        }
        self.contests.loosen();
        for &victim in victims {
            self.set_share_floors(victim, |id, floor| {
                let before = trial.shares_before.iter().find(|(at, _)| *at == id);
                before.map_or(0, |&(_, share)| share.max(floor))
            });
            self.propagate(victim, self.queues[victim].contribution(), true);
        }
    }

    pub fn contests(&mut self) -> &mut Contests {
        &mut self.contests
    }

    pub fn reopen_contest(&mut self, at: QueueId) {
        self.contests.open(self.queues[at].limits.depth, at);
    }

    /// The contest was not tried, and is to be with those that have stalled.
    pub fn defer_contest(&mut self, at: QueueId) {
        self.contests.stall(self.queues[at].limits.depth, at);
        self.contests.loosen();
    }

    pub fn is_at_rest(&self) -> bool {
        self.contests.is_empty() && !self.has_freed
    }

    pub fn take_has_freed(&mut self) -> bool {
        std::mem::take(&mut self.has_freed)
    }

    /// How much must be freed under `at` for `more` to fit there. Overshoot is never part of it.
    ///
    /// Selecting victims, shedding an excess and killing all go by this.
    pub fn shortfall(&self, at: QueueId, total: Total, more: Resources) -> Resources {
        let Queue { totals, limits, .. } = &self.queues[at];
        let taken = match total {
            Total::Used => totals.used,
            Total::Held => totals.held,
            Total::Entitled => totals.entitled,
        };
        taken + more - limits.max
    }

    /// Only a cap that has been lowered can be.
    pub fn is_over_cap(&self, at: QueueId) -> bool {
        self.queues.contains(at) && self.shortfall(at, Total::Used, Resources::ZERO) != Resources::ZERO
    }

    pub fn shortage(&self, leaf: QueueId, size: Resources) -> Option<Shortage> {
        let (mut request, mut nearest) = (self.queues[leaf].request_for(size), None);
        for at in self.path(leaf) {
            let queue = &self.queues[at];
            if let Some(dimension) = request.firm.exceeds(queue.limits.max - queue.totals.firm) {
                return Some(Shortage::Firm { at, dimension });
            }
            if nearest.is_none() {
                let short = self.shortfall(at, Total::Entitled, request.size).least(request.size);
                nearest =
                    short.exceeds(Resources::ZERO).map(|dimension| Shortage::Capacity { at, dimension });
            }
            request = queue.lift(request);
        }
        nearest
    }

    /// Why `leaf` cannot be allocated `size`, if it cannot.
    pub fn wait(&self, leaf: QueueId, size: Resources) -> Option<Wait> {
        let cap = |at, dimension| self.queues[at].cap(&self.dimensions, dimension);
        Some(match self.shortage(leaf, size)? {
            Shortage::Capacity { at, dimension } => Wait::AtCap(cap(at, dimension)),
            Shortage::Firm { at, dimension } => Wait::MayNotBorrow(cap(at, dimension)),
        })
    }

    /// Whether waiting could ever get `leaf` that much more: nothing but others' use stands in the way.
    pub fn could_fit(&self, leaf: QueueId, size: Resources) -> bool {
        (self.totals(leaf).entitled + size).fits(self.ceiling(leaf))
            && !matches!(self.shortage(leaf, size), Some(Shortage::Firm { .. }))
    }

    /// The nearest cap that could never hold `size`.
    pub fn smaller_cap(&self, leaf: QueueId, size: Resources) -> Option<Cap> {
        let mut queues = self.path(leaf).map(|at| &self.queues[at]);
        queues.find_map(|queue| Some(queue.cap(&self.dimensions, size.exceeds(queue.limits.max)?)))
    }

    /// The most that an observed application could hold if all observed ones were attached, with no preemption.
    pub fn capacity_if_attached(&self, leaf: QueueId) -> Resources {
        let if_attached = |at| {
            let unenforced = self.queues[at].unenforced();
            self.totals(at).entitled - unenforced.observed + unenforced.observed_if_attached
        };
        let left =
            self.path(leaf).map(|at| self.queues[at].limits.max - (if_attached(at) - if_attached(leaf)));
        left.fold(Resources::UNLIMITED, Resources::least)
    }

    /// Whether anyone waits for the cluster's capacity, rather than for a tenant's.
    pub fn has_requests(&self) -> bool {
        !self.queues[ROOT].requests.is_empty()
    }

    /// Whether another application waits under a cap that this one is under too.
    pub fn others_wait(&self, leaf: QueueId) -> bool {
        let mut steps = self.path(leaf).zip(self.path(leaf).skip(1));
        steps.any(|(via, parent)| self.queues[parent].requests.lasts(Some(via)).next().is_some())
    }

    /// An application's use is held against the nearest tenant that has a guarantee.
    pub fn borrowing(&self, now: Time, leaf: QueueId) -> Borrowing {
        self.queues[leaf].limits.guarantor.map_or(Borrowing::ALWAYS, |id| self.queues[id].borrowing).at(now)
    }

    /// The queues above `leaf` that have a guarantee, the nearest first, with those guarantees.
    pub fn guarantees(&self, leaf: QueueId) -> impl Iterator<Item = (QueueId, Resources)> {
        let above = |id: &QueueId| self.queues[*id].limits.guarantor;
        std::iter::successors(above(&leaf), above).map(|id| (id, self.queues[id].limits.guaranteed))
    }

    /// The queue, and then each one above it.
    pub fn path(&self, from: QueueId) -> impl Iterator<Item = QueueId> {
        std::iter::successors(Some(from), |&id| self.queues[id].limits.parent)
    }

    pub fn is_under(&self, queue: QueueId, ancestor: QueueId) -> bool {
        self.path(queue).any(|id| id == ancestor)
    }

    pub fn tenant(&self, name: &str) -> QueueId {
        self.queues.tenant(name)
    }

    pub fn tenant_name(&self, id: QueueId) -> &str {
        &self.queues[id].tenant
    }

    pub fn dimensions(&self) -> &Dimensions {
        &self.dimensions
    }

    pub fn totals(&self, id: QueueId) -> &Totals {
        &self.queues[id].totals
    }

    /// All that exists or may exist, overshoot included.
    pub fn charged(&self, id: QueueId) -> Resources {
        self.totals(id).used + self.overshoot(id)
    }

    pub fn is_preemptible(&self, id: QueueId) -> bool {
        self.queues[id].limits.preemptible
    }

    /// Whether a tenant above `leaf` has less than it is guaranteed of some resource. It is quick, and may be true
    /// where no request would be covered.
    pub fn is_short_of_a_guarantee(&self, leaf: QueueId) -> bool {
        self.guarantees(leaf).any(|(at, guarantee)| (guarantee - self.totals(at).used) != Resources::ZERO)
    }

    /// How many more of `size` a guarantee above `leaf` covers.
    pub fn guaranteed_count(&self, leaf: QueueId, size: Resources) -> u32 {
        let covered = |(at, guarantee)| size.times_within(guarantee, self.totals(at).used);
        self.guarantees(leaf).map(covered).max().unwrap_or(0).try_into().unwrap_or(u32::MAX)
    }

    pub fn overshoot(&self, id: QueueId) -> Resources {
        self.queues[id].unenforced().overshoot
    }

    /// The tightest cap on the way to the root.
    pub fn ceiling(&self, id: QueueId) -> Resources {
        self.queues[id].limits.ceiling
    }

    fn queue(&self, id: QueueId) -> &Queue {
        &self.queues[id]
    }
}
