//! Who is served next, and who gives way to whom.

use smallvec::{SmallVec, smallvec};

use super::node::{Ask, Kind, Tier, Yield};
use super::queues::Rank;
use super::{NodeId, ROOT, Shares};
use crate::ids::AppId;
use crate::resources::Resources;

/// An application's request, as it stands among the children of some node.
#[derive(Clone, Copy, Debug)]
pub struct Claim {
    pub app: AppId,
    pub node: NodeId,
    pub size: Resources,
    /// The child through which it came, and that child's rank.
    via: NodeId,
    rank: Rank,
}

impl Claim {
    pub fn is_guaranteed(&self) -> bool {
        !self.rank.beyond_guarantee
    }
}

/// The nearest reason why a request cannot be granted.
#[derive(Clone, Copy, Debug)]
pub enum Shortage {
    Room {
        at: NodeId,
        dimension: usize,
    },
    /// Its tenant is not preemptible, and the rest is guaranteed to others. Taking back cannot help.
    Firm {
        at: NodeId,
        dimension: usize,
    },
}

type Asks = SmallVec<[Ask; 2]>;

impl Shares {
    /// The next request that fits, and any that stands before it but does not fit.
    pub fn next(&self) -> Option<(Claim, Option<Claim>)> {
        let root = &self.nodes[ROOT.0];
        let fitting = root.asks.iter().map(|(ask, _)| ask).filter(|ask| root.fits(ask)).copied().collect();
        let mut passed_over = None;
        let claim =
            self.descend(ROOT, fitting, |at, ask| passed_over = passed_over.or_else(|| self.claim(at, ask)))?;
        Some((claim, passed_over.filter(|other| other.app != claim.app)))
    }

    fn claim(&self, at: NodeId, ask: Ask) -> Option<Claim> {
        self.descend(at, smallvec![ask], |_, _| {})
    }

    /// Follows the best of the `allowed` requests from `from` down to its application.
    fn descend(
        &self,
        from: NodeId,
        mut allowed: Asks,
        mut pass_over: impl FnMut(NodeId, Ask),
    ) -> Option<Claim> {
        let (mut at, mut top) = (from, None);
        loop {
            let firsts = || self.nodes[at.0].asks.firsts();
            let order = |&(rank, child, _): &(Rank, NodeId, &Ask)| (rank, child);
            let (rank, id, _) = firsts().filter(|first| allowed.contains(first.2)).min_by_key(order)?;
            if let Some((_, _, &ask)) = firsts().min_by_key(order).filter(|best| order(best) < (rank, id)) {
                pass_over(at, ask);
            }
            let (via, top_rank) = *top.get_or_insert((id, rank));
            let child = &self.nodes[id.0];
            let leads_on = |ask: &Ask| child.fits(ask) && allowed.contains(&child.lift(*ask));
            if let Kind::Application(app, standing) = &child.kind {
                let size = standing.asks.iter().copied().find(|&size| leads_on(&child.ask_for(size)))?;
                return Some(Claim { app: *app, node: id, size, via, rank: top_rank });
            }
            // A child that is first because of a guarantee must serve the request that the guarantee covers.
            let as_ranked = |ask: &Ask| child.lift(*ask).guaranteed != rank.beyond_guarantee;
            (at, allowed) =
                (id, child.asks.iter().map(|(&ask, _)| ask).filter(leads_on).filter(as_ranked).collect());
        }
    }

    /// The first waiter for each size among the children of `at`, best first, if any other child may have to give
    /// way to it. That is much cheaper to ask than to try.
    pub fn claims(&self, at: NodeId) -> Vec<Claim> {
        let may_take = |&(rank, via, _): &(Rank, NodeId, &Ask)| {
            self.offers(at, Some(via), 0).any(|(after, _, offer)| gives_way(after, offer.tier, rank))
        };
        let firsts = self.nodes[at.0].asks.firsts().filter(may_take);
        let mut claims: Vec<_> = firsts.filter_map(|(_, _, &ask)| self.claim(at, ask)).collect();
        claims.sort_by_key(|claim| (claim.rank, claim.via));
        claims
    }

    pub fn shortage(&self, app: NodeId, size: Resources) -> Option<Shortage> {
        let (mut ask, mut room) = (self.nodes[app.0].ask_for(size), None);
        for at in self.path(app) {
            let node = &self.nodes[at.0];
            room = room.or(ask
                .room
                .exceeds(node.max - node.totals.entitled)
                .map(|dimension| Shortage::Room { at, dimension }));
            if let Some(dimension) = ask.firm.exceeds(node.max - node.totals.firm) {
                return Some(Shortage::Firm { at, dimension });
            }
            ask = node.lift(ask);
        }
        room
    }

    /// Whether waiting could ever get an application `size` more: nothing but others' use stands in the way.
    pub fn could_fit(&self, app: NodeId, size: Resources) -> bool {
        let node = &self.nodes[app.0];
        (node.totals.entitled + size).fits(node.ceiling)
            && !matches!(self.shortage(app, size), Some(Shortage::Firm { .. }))
    }

    /// The offers among the children of `at`, other than `except`, that would free some of `dimension`.
    fn offers(
        &self,
        at: NodeId,
        except: Option<NodeId>,
        dimension: usize,
    ) -> impl Iterator<Item = (Rank, NodeId, Yield)> {
        self.nodes[at.0].yields.iter().filter(move |(offer, _)| offer.size.has(dimension)).filter_map(
            move |(&offer, queue)| {
                queue
                    .iter()
                    .rev()
                    .find(|&&(_, child)| Some(child) != except)
                    .map(|&(rank, child)| (rank, child, offer))
            },
        )
    }

    /// Who among the children of `at` gives way to `claim` next.
    pub fn victim(&self, at: NodeId, claim: &Claim, dimension: usize) -> Option<(AppId, Yield)> {
        self.cheapest(
            self.offers(at, Some(claim.via), dimension)
                .filter(|&(rank, _, offer)| gives_way(rank, offer.tier, claim.rank)),
        )
    }

    /// Who gives way when `at` is above its cap.
    pub fn victim_of_cap(&self, at: NodeId, hardest: Tier, dimension: usize) -> Option<(AppId, Yield)> {
        self.cheapest(self.offers(at, None, dimension).filter(|offer| offer.2.tier <= hardest))
    }

    /// Follows the easiest offer of the child that has the most down to its application.
    fn cheapest(&self, offers: impl Iterator<Item = (Rank, NodeId, Yield)>) -> Option<(AppId, Yield)> {
        let (_, id, outer) =
            offers.max_by_key(|&(rank, child, offer)| (std::cmp::Reverse(offer.tier), rank, child))?;
        let child = &self.nodes[id.0];
        if let Some(app) = child.app() {
            return Some((app, outer));
        }
        let inner: SmallVec<[_; 2]> = child
            .yields
            .lasts()
            .map(|(rank, id, &offer)| (rank, id, offer))
            .filter(|last| child.lift_yield(last.2) == outer)
            .collect();
        self.cheapest(inner.into_iter())
    }
}

/// `after` is where the holder would stand once it had given the executor up.
///
/// Between equals, the taker must have less now than the holder will have afterwards. So the lower of the two
/// shares always rises, and no two take from each other in turn.
fn gives_way(after: Rank, tier: Tier, taker: Rank) -> bool {
    match tier {
        Tier::Spare => true,
        Tier::Surplus => {
            !taker.beyond_guarantee || (taker.priority, taker.share) < (after.priority, after.share)
        }
        Tier::Protected | Tier::Gang => !taker.beyond_guarantee,
        Tier::Firm => false,
    }
}
