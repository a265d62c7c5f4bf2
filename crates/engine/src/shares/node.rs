//! One node of the ledger, and how what happens below it looks from above.

use std::cmp::Reverse;

use smallvec::SmallVec;

use super::NodeId;
use super::borrowing::Borrowing;
use super::queues::{Places, Queues, Rank};
use crate::ids::AppId;
use crate::resources::Resources;

/// How hard it is to take an executor away.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tier {
    /// Its application does not want it. Anyone who waits may have it.
    #[default]
    Spare,
    /// It can leave with no work lost. Those who have less than their share may have it.
    Surplus,
    /// It is part of a minimum, or holds needed data that cannot move. Only a guarantee takes it.
    Protected,
    /// It belongs to a barrier stage, and goes only with all the others.
    Gang,
    /// It is within its tenant's guarantee, or its tenant is not preemptible. Only a lowered cap takes it.
    Firm,
}

/// An executor that could be given up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Yield {
    pub tier: Tier,
    pub size: Resources,
}

/// A request, as one level of the tree sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ask {
    /// Less than the executor's size if a tenant below has kept room back from lending.
    pub room: Resources,
    /// What it adds to the room that can never be taken back.
    pub firm: Resources,
    pub guaranteed: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    /// What exists or may exist. Caps hold on this.
    pub used: Resources,
    /// That, and the room that tenants below do not lend. Containers start only if this leaves room.
    pub held: Resources,
    /// What there will be once every hand-over is complete. Shares are decided on this.
    pub entitled: Resources,
    /// Guarantees, and what tenants that are not preemptible hold beyond theirs.
    pub firm: Resources,
}

/// What an application tells the ledger.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Standing {
    pub used: Resources,
    pub entitled: Resources,
    pub asks: SmallVec<[Resources; 1]>,
    pub yields: SmallVec<[Yield; 1]>,
}

#[derive(Clone, Debug, Default)]
pub enum Kind {
    #[default]
    Tenant,
    /// One user's applications in a tenant. It caps them, and takes the rank of whichever is next.
    User(String),
    Application(AppId, Box<Standing>),
}

#[derive(Clone, Debug, Default)]
pub struct Node {
    pub parent: Option<NodeId>,
    pub kind: Kind,
    pub tenant: String,
    pub max: Resources,
    /// The tightest cap on the way to the root.
    pub ceiling: Resources,
    /// What its share is a fraction of.
    pub whole: Resources,
    pub guaranteed: Resources,
    /// The part of the guarantee that is not lent, and so is charged even when it is unused.
    pub unlent: Resources,
    /// Infinite among siblings that are served first come, first served, which makes all their shares 0.
    pub weight: f64,
    pub priority: i32,
    pub preemptible: bool,
    pub children: usize,
    /// The nearest node above it that has a guarantee.
    pub guarantor: Option<NodeId>,
    pub borrowing: Borrowing,

    pub totals: Totals,
    /// The least that it counts as having when it asks for more: what it had before its own children last took from
    /// each other. That can lower its dominant share, and it would then take from its siblings, who would take back.
    pub share_floor: u64,
    pub asks: Queues<Ask>,
    pub yields: Queues<Yield>,
    pub ask_places: Places<Ask>,
    pub yield_places: Places<Yield>,
}

impl Node {
    pub fn app(&self) -> Option<AppId> {
        if let Kind::Application(app, _) = self.kind { Some(app) } else { None }
    }

    /// What it adds to its parent's totals.
    pub fn contribution(&self) -> Totals {
        let Totals { used, held, entitled, firm } = self.totals;
        Totals {
            used,
            held: held.most(self.unlent),
            entitled: entitled.most(self.unlent),
            firm: firm.most(self.guaranteed),
        }
    }

    pub fn fits(&self, ask: &Ask) -> bool {
        ask.room.fits(self.max - self.totals.entitled) && ask.firm.fits(self.max - self.totals.firm)
    }

    pub fn ask_for(&self, size: Resources) -> Ask {
        Ask { room: size, firm: if self.preemptible { Resources::ZERO } else { size }, guaranteed: false }
    }

    /// How a request from below looks to this node's parent.
    pub fn lift(&self, ask: Ask) -> Ask {
        if self.guaranteed == Resources::ZERO {
            return ask;
        }
        let Totals { entitled, firm, .. } = self.totals;
        Ask {
            room: (entitled + ask.room).most(self.unlent) - entitled.most(self.unlent),
            firm: (firm + ask.firm).most(self.guaranteed) - firm.most(self.guaranteed),
            guaranteed: ask.guaranteed || ask.room.is_within(self.guaranteed, entitled),
        }
    }

    pub fn lift_yield(&self, offer: Yield) -> Yield {
        let kept = !self.preemptible || !offer.size.is_beyond(self.guaranteed, self.totals.entitled);
        if kept { Yield { tier: Tier::Firm, ..offer } } else { offer }
    }

    /// As [`Rank::share`] holds it.
    pub fn share_of(&self, entitled: Resources) -> u64 {
        (entitled.dominant_share(self.whole) / self.weight).to_bits()
    }

    /// `below` is the rank of the child that the place stands for.
    fn rank(&self, below: Rank, share: u64, guaranteed: bool) -> Rank {
        if let Kind::User(_) = self.kind {
            return below;
        }
        Rank { beyond_guarantee: !guaranteed, priority: Reverse(self.priority), share, arrival: self.app() }
    }

    /// Where it should stand in its parent's queues. A request that does not fit here is not passed on.
    pub fn places(&self) -> (Places<Ask>, Places<Yield>) {
        let entitled = self.totals.entitled;
        let share = self.share_of(entitled).max(self.share_floor);
        let ask = |below, ask| {
            let lifted = self.lift(ask);
            (lifted, self.rank(below, share, lifted.guaranteed))
        };
        // Ranked as it would be afterwards, so that the last to have been served is the first to give way.
        let offer = |below, offer: Yield| {
            (self.lift_yield(offer), self.rank(below, self.share_of(entitled - offer.size), false))
        };
        match &self.kind {
            Kind::Application(_, standing) => (
                standing.asks.iter().map(|&size| ask(Rank::default(), self.ask_for(size))).collect(),
                standing.yields.iter().map(|&held| offer(Rank::default(), held)).collect(),
            ),
            Kind::Tenant | Kind::User(_) => (
                self.asks
                    .firsts()
                    .filter(|first| self.fits(first.2))
                    .map(|(below, _, &kind)| ask(below, kind))
                    .collect(),
                self.yields.lasts().map(|(below, _, &kind)| offer(below, kind)).collect(),
            ),
        }
    }
}
