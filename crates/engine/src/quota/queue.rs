//! One queue of the quota tree, and how what happens below it looks from above.

use std::cmp::Reverse;

use smallvec::SmallVec;

use super::QueueId;
use super::ranking::{Leader, Places, Rank, Ranking};
use super::usage::{Borrowing, PreemptionClass, QuotaUsage, Reclaimable, Totals, Unenforced};
use crate::ids::AppId;
use crate::reasons::Cap;
use crate::resources::{Dimensions, MAX_DIMENSIONS, Resources};

/// A tenant whose applications have more sizes of executor than this shows its parent only a selection of them. So
/// however many sizes one tenant has, they cost the others nothing.
const SIZES_FOR_EACH_TENANT: usize = 16;

/// A request, as one level of the tree sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Request {
    /// Less than the executor's size if a tenant below has kept capacity back from lending.
    pub size: Resources,
    /// What it adds to the capacity that can never be preempted.
    pub firm: Resources,
    pub guaranteed: bool,
}

#[derive(Clone, Debug, Default)]
pub enum Kind {
    #[default]
    Tenant,
    /// The own applications of a tenant that has children. They compete with those children as one.
    Group,
    /// One user's applications in a tenant. It caps them, and takes the rank of whichever is next.
    User,
    /// An application, a ticket or the warm pools.
    Leaf(AppId, Box<QuotaUsage>),
}

/// What a queue takes from the configuration, and from the queues above it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Limits {
    pub parent: Option<QueueId>,
    pub depth: usize,
    pub max: Resources,
    /// The tightest cap on the way to the root.
    pub ceiling: Resources,
    /// What its share is a fraction of.
    pub whole: Resources,
    pub guaranteed: Resources,
    /// The part of the guarantee that is not lent, and so is held even when it is unused.
    pub unlent: Resources,
    /// Infinite among siblings that are served first come, first served, which makes all their shares 0.
    pub weight: f64,
    pub preemptible: bool,
    /// The nearest queue above it that has a guarantee.
    pub guarantor: Option<QueueId>,
    /// How many tenants are below it, at any depth.
    pub tenants_below: usize,
}

#[derive(Clone, Debug, Default)]
pub struct Queue {
    pub kind: Kind,
    pub tenant: String,
    /// Of a user's queue or a leaf.
    pub user: String,
    pub limits: Limits,
    pub children: usize,
    pub totals: Totals,
    pub unenforced: Option<Box<Unenforced>>,
    pub borrowing: Borrowing,
    /// The least that it counts as having when it requests more: its share before its own children last preempted
    /// each other. That can lower its dominant share, and it would then preempt its siblings, who would preempt it.
    pub share_floor: u64,
    pub requests: Ranking<Request>,
    pub reclaimable: Ranking<Reclaimable>,
    pub request_places: Places<Request>,
    pub reclaimable_places: Places<Reclaimable>,
}

impl Queue {
    pub fn app(&self) -> Option<AppId> {
        if let Kind::Leaf(app, _) = self.kind { Some(app) } else { None }
    }

    pub fn unenforced(&self) -> Unenforced {
        self.unenforced.as_deref().copied().unwrap_or_default()
    }

    pub fn cap(&self, dimensions: &Dimensions, dimension: usize) -> Cap {
        let user = matches!(self.kind, Kind::User).then(|| self.user.clone());
        Cap { tenant: self.tenant.clone(), user, max: dimensions.amount(self.limits.max, dimension) }
    }

    /// Forgets all that was added up from below, so that it can be added up again under new limits.
    pub fn clear(&mut self) {
        *self = Self {
            kind: std::mem::take(&mut self.kind),
            tenant: std::mem::take(&mut self.tenant),
            user: std::mem::take(&mut self.user),
            borrowing: self.borrowing,
            ..Self::default()
        };
    }

    /// What it adds to its parent's totals.
    pub fn contribution(&self) -> Totals {
        let Totals { used, held, entitled, firm } = self.totals;
        Totals {
            used,
            held: held.most(self.limits.unlent),
            entitled: entitled.most(self.limits.unlent),
            firm: firm.most(self.limits.guaranteed),
        }
    }

    pub fn fits(&self, request: &Request) -> bool {
        let max = self.limits.max;
        request.size.fits(max - self.totals.entitled) && request.firm.fits(max - self.totals.firm)
    }

    pub fn request_for(&self, size: Resources) -> Request {
        let firm = if self.limits.preemptible { Resources::ZERO } else { size };
        Request { size, firm, guaranteed: false }
    }

    /// How a request from below looks to this queue's parent.
    pub fn lift(&self, request: Request) -> Request {
        let Limits { guaranteed, unlent, .. } = self.limits;
        if guaranteed == Resources::ZERO {
            return request;
        }
        let Totals { entitled, firm, .. } = self.totals;
        Request {
            size: (entitled + request.size).most(unlent) - entitled.most(unlent),
            firm: (firm + request.firm).most(guaranteed) - firm.most(guaranteed),
            guaranteed: request.guaranteed || request.size.is_within(guaranteed, entitled),
        }
    }

    /// How something reclaimable from below looks to this queue's parent.
    pub fn lift_reclaimable(&self, offer: Reclaimable) -> Reclaimable {
        let (guaranteed, entitled) = (self.limits.guaranteed, self.totals.entitled);
        let class = if !self.limits.preemptible {
            PreemptionClass::Firm
        } else if offer.size.is_beyond(guaranteed, entitled) {
            offer.class
        } else if offer.size.is_partly_beyond(guaranteed, entitled) {
            // Or a guarantee of one core would shelter an executor as large as the cluster.
            offer.class.max(PreemptionClass::Straddling)
        } else {
            PreemptionClass::Firm
        };
        Reclaimable { class, ..offer }
    }

    /// As [`Rank::share`] holds it.
    pub fn share_of(&self, entitled: Resources) -> u64 {
        (entitled.dominant_share(self.limits.whole) / self.limits.weight).to_bits()
    }

    fn most_sizes(&self) -> usize {
        SIZES_FOR_EACH_TENANT * (1 + self.limits.tenants_below)
    }

    /// Visits all of `leaders`, unless there are too many `kinds`. Then it visits the one that is to be served first,
    /// and the smallest in each resource, which may fit where that one does not.
    fn select_requests(
        &self,
        leaders: impl Iterator<Item = Leader<Request>> + Clone,
        kinds: usize,
        mut visit: impl FnMut(Leader<Request>),
    ) {
        if kinds <= self.most_sizes() {
            return leaders.for_each(visit);
        }
        let order = |leader: &Leader<Request>| (leader.rank, leader.child);
        let mut selection: SmallVec<_, { 1 + MAX_DIMENSIONS }> =
            leaders.clone().min_by_key(order).into_iter().collect();
        for dimension in 0..MAX_DIMENSIONS {
            let by_size = |leader: &Leader<Request>| (leader.kind.size.get(dimension), order(leader));
            if let Some(smallest) = leaders.clone().min_by_key(by_size)
                && selection.iter().all(|selected| selected.kind != smallest.kind)
            {
                selection.push(smallest);
            }
        }
        selection.into_iter().for_each(&mut visit);
    }

    /// Visits the requests of its children that may lead to a preemption here.
    pub fn for_each_request(&self, visit: impl FnMut(Leader<Request>)) {
        self.select_requests(self.requests.firsts(), self.requests.kinds(), visit);
    }

    /// Visits the requests of its children that its parent is shown. One that does not fit here is not among them.
    pub fn for_each_fitting_request(&self, visit: impl FnMut(Leader<Request>)) {
        let fitting = self.requests.firsts().filter(|leader| self.fits(&leader.kind));
        self.select_requests(fitting, self.requests.kinds(), visit);
    }

    /// Visits all of `leaders`, unless there are too many `kinds`. Then it visits the easiest for each resource.
    fn select_reclaimable(
        &self,
        leaders: impl Iterator<Item = Leader<Reclaimable>> + Clone,
        kinds: usize,
        mut visit: impl FnMut(Leader<Reclaimable>),
    ) {
        if kinds <= self.most_sizes() {
            return leaders.for_each(visit);
        }
        let ease = |leader: &Leader<Reclaimable>| {
            (Reverse(self.lift_reclaimable(leader.kind).class), leader.rank, leader.child)
        };
        for dimension in 0..MAX_DIMENSIONS {
            let having = leaders.clone().filter(|leader| leader.kind.size.has(dimension));
            having.max_by_key(ease).into_iter().for_each(&mut visit);
        }
    }

    /// `below` is the rank of the child that the place stands for.
    fn rank(&self, below: Rank, share: u64, guaranteed: bool) -> Rank {
        let priority = match &self.kind {
            Kind::User => return below,
            Kind::Leaf(_, usage) => usage.priority,
            Kind::Tenant | Kind::Group => 0,
        };
        Rank { beyond_guarantee: !guaranteed, priority: Reverse(priority), share, arrival: self.app() }
    }

    /// Where it should stand in its parent's rankings. `id` is its own.
    pub fn places(&self, id: QueueId) -> (Places<Request>, Places<Reclaimable>) {
        let entitled = self.totals.entitled;
        let share = self.share_of(entitled).max(self.share_floor);
        let (mut requests, mut reclaimable) = (Places::new(), Places::new());
        let request = |leader: Leader<Request>| {
            let lifted = self.lift(leader.kind);
            requests.push((lifted, self.rank(leader.rank, share, lifted.guaranteed)));
        };
        // Ranked as it would be afterwards, so that the last to have been served is the first to be preempted.
        let offer = |leader: Leader<Reclaimable>| {
            let rank = self.rank(leader.rank, self.share_of(entitled - leader.kind.size), false);
            reclaimable.push((self.lift_reclaimable(leader.kind), rank));
        };
        if let Kind::Leaf(_, usage) = &self.kind {
            let rank = Rank::default();
            let own =
                usage.requests.iter().map(|&size| Leader { rank, child: id, kind: self.request_for(size) });
            self.select_requests(own, usage.requests.len(), request);
            let own = usage.reclaimable.iter().map(|&kind| Leader { rank, child: id, kind });
            self.select_reclaimable(own, usage.reclaimable.len(), offer);
        } else {
            self.for_each_fitting_request(request);
            self.select_reclaimable(self.reclaimable.lasts(None), self.reclaimable.kinds(), offer);
        }
        (requests, reclaimable)
    }
}
