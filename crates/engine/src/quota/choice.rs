//! Who is served next, and who is preempted for whom. Nothing here changes the tree.

use std::cmp::Reverse;

use smallvec::SmallVec;

use super::queue::{Kind, Request};
use super::ranking::{Leader, Rank};
use super::{PreemptionClass, QueueId, QuotaTree, ROOT, Reclaimable};
use crate::ids::AppId;
use crate::resources::Resources;

/// An application's request, as it stands among the children of some queue.
#[derive(Clone, Copy, Debug)]
pub struct Claim {
    pub app: AppId,
    pub leaf: QueueId,
    pub size: Resources,
    /// The child through which it came, and that child's rank.
    via: QueueId,
    rank: Rank,
}

impl Claim {
    pub fn is_guaranteed(&self) -> bool {
        !self.rank.beyond_guarantee
    }
}

type Requests = SmallVec<Request, 2>;

/// The next request that fits, and any that stands before it but does not fit.
pub fn next_claim(tree: &QuotaTree) -> Option<(Claim, Option<Claim>)> {
    let mut fitting = Requests::new();
    tree.queue(ROOT).for_each_fitting_request(|leader| fitting.push(leader.kind));
    let mut skipped = None;
    let note_skipped = |at, request| skipped = skipped.or_else(|| claim_of(tree, at, request));
    let claim = descend(tree, ROOT, fitting, note_skipped)?;
    Some((claim, skipped.filter(|other| other.app != claim.app)))
}

fn claim_of(tree: &QuotaTree, at: QueueId, request: Request) -> Option<Claim> {
    descend(tree, at, SmallVec::from([request]), |_, _| {})
}

/// Follows the best of the `allowed` requests from `from` down to its application.
fn descend(
    tree: &QuotaTree,
    from: QueueId,
    mut allowed: Requests,
    mut skip: impl FnMut(QueueId, Request),
) -> Option<Claim> {
    let order = |leader: &Leader<Request>| (leader.rank, leader.child);
    let (mut at, mut top) = (from, None);
    loop {
        let leaders = tree.queue(at).requests.firsts();
        let chosen = leaders.clone().filter(|leader| allowed.contains(&leader.kind)).min_by_key(order)?;
        if let Some(best) = leaders.min_by_key(order)
            && order(&best) < order(&chosen)
        {
            skip(at, best.kind);
        }
        let (via, rank) = *top.get_or_insert((chosen.child, chosen.rank));
        let child = tree.queue(chosen.child);
        if let Kind::Leaf(app, usage) = &child.kind {
            let size = usage.requests.iter().find(|&&size| allowed.contains(&child.request_for(size)))?;
            return Some(Claim { app: *app, leaf: chosen.child, size: *size, via, rank });
        }
        let mut below = Requests::new();
        child.for_each_fitting_request(|leader| {
            let lifted = child.lift(leader.kind);
            // A child that is first because of a guarantee must serve the request that the guarantee covers.
            if allowed.contains(&lifted) && lifted.guaranteed != chosen.rank.beyond_guarantee {
                below.push(leader.kind);
            }
        });
        at = chosen.child;
        allowed = below;
    }
}

/// The first waiter for each size among the children of `at`, best first, if any other child may have to give
/// way to it. That is much cheaper to ask than to try.
pub fn claims(tree: &QuotaTree, at: QueueId) -> Vec<Claim> {
    let (queue, mut claims) = (tree.queue(at), Vec::new());
    queue.for_each_request(|waiter| {
        if queue.reclaimable.lasts(Some(waiter.child)).any(|holder| gives_way(&holder, waiter.rank)) {
            claims.extend(claim_of(tree, at, waiter.kind));
        }
    });
    claims.sort_by_key(|claim| (claim.rank, claim.via));
    claims
}

/// Whether another child of `at` holds an executor that it does not need.
pub fn has_spare_for(tree: &QuotaTree, at: QueueId, claim: &Claim) -> bool {
    let mut holders = tree.queue(at).reclaimable.lasts(Some(claim.via));
    holders.any(|holder| holder.kind.class == PreemptionClass::Spare)
}

/// Who among the children of `at` is the next to free some of `dimension` for `claim`.
pub fn victim(
    tree: &QuotaTree,
    at: QueueId,
    claim: &Claim,
    dimension: usize,
) -> Option<(AppId, Reclaimable)> {
    let holders = tree.queue(at).reclaimable.lasts(Some(claim.via));
    easiest(tree, holders.filter(|holder| holder.kind.size.has(dimension) && gives_way(holder, claim.rank)))
}

/// Who is the next to free some of `dimension` when `at` is above its cap.
pub fn victim_of_cap(
    tree: &QuotaTree,
    at: QueueId,
    hardest: PreemptionClass,
    dimension: usize,
) -> Option<(AppId, Reclaimable)> {
    let holders = tree.queue(at).reclaimable.lasts(None);
    easiest(tree, holders.filter(|holder| holder.kind.size.has(dimension) && holder.kind.class <= hardest))
}

/// Follows the easiest class, of the child that has the most, down to its application.
fn easiest(
    tree: &QuotaTree,
    holders: impl Iterator<Item = Leader<Reclaimable>>,
) -> Option<(AppId, Reclaimable)> {
    let ease = |holder: &Leader<Reclaimable>| (Reverse(holder.kind.class), holder.rank, holder.child);
    let mut holder = holders.max_by_key(ease)?;
    loop {
        let child = tree.queue(holder.child);
        if let Some(app) = child.app() {
            return Some((app, holder.kind));
        }
        let below = child.reclaimable.lasts(None);
        holder = below.filter(|inner| child.lift_reclaimable(inner.kind) == holder.kind).max_by_key(ease)?;
    }
}

/// The holder's rank is where it would stand once it had given the executor up.
///
/// Between equals, the waiter must have less now than the holder will have afterwards. So the lower of the two
/// shares always rises, and no two preempt each other in turn.
fn gives_way(holder: &Leader<Reclaimable>, waiter: Rank) -> bool {
    use PreemptionClass::*;
    let is_guaranteed = !waiter.beyond_guarantee;
    match holder.kind.class {
        Spare => true,
        Surplus => {
            is_guaranteed || (waiter.priority, waiter.share) < (holder.rank.priority, holder.rank.share)
        }
        Unreachable | Protected | Gang | Straddling | Driver => is_guaranteed,
        Firm => false,
    }
}
