//! Free capacity that is kept for pending allocations, so that those behind them cannot start in it.

use std::collections::BTreeMap;

use super::{QueueId, QuotaTree, ROOT, Total};
use crate::resources::Resources;

/// How much is owed to the applications below each queue.
#[derive(Clone, Debug, Default)]
pub struct Owed(BTreeMap<QueueId, Debt>);

#[derive(Clone, Copy, Debug, Default)]
struct Debt {
    whole: Resources,
    /// The part that the queue does not hold already, as capacity that a tenant below it does not lend.
    unheld: Resources,
}

impl Owed {
    pub fn at(&self, at: QueueId) -> Resources {
        self.debt(at).unheld
    }

    fn debt(&self, at: QueueId) -> Debt {
        self.0.get(&at).copied().unwrap_or_default()
    }

    pub fn queues(&self) -> impl Iterator<Item = QueueId> {
        self.0.keys().copied()
    }

    pub fn add(&mut self, tree: &QuotaTree, leaf: QueueId, size: Resources) {
        let additions: Vec<_> = self.additions(tree, leaf, size).skip(1).collect();
        for (at, more) in additions {
            let Debt { whole, unheld } = self.debt(at);
            self.0.insert(at, Debt { whole: whole + size, unheld: unheld + more });
        }
    }

    /// How much more each queue on the way up would hold. Capacity that a tenant does not lend is held above it already.
    fn additions(
        &self,
        tree: &QuotaTree,
        leaf: QueueId,
        size: Resources,
    ) -> impl Iterator<Item = (QueueId, Resources)> {
        tree.path(leaf).scan(size, move |more, at| {
            let (here, queue) = (*more, tree.queue(at));
            let (held, unlent) = (queue.totals.held + self.at(at), queue.limits.unlent);
            *more = (held + here).most(unlent) - held.most(unlent);
            Some((at, here))
        })
    }

    /// Whether `size` more could exist now, with every cap held and all that is owed left free. The cluster is
    /// charged already for the part of it that is `warm`.
    pub fn leaves_headroom(&self, tree: &QuotaTree, leaf: QueueId, size: Resources, warm: Resources) -> bool {
        self.additions(tree, leaf, size).all(|(at, more)| {
            let queue = tree.queue(at);
            let max = if at == ROOT { queue.limits.max + warm } else { queue.limits.max };
            // After a reload, others may still be using capacity that is now kept back from lending.
            size.fits(max - queue.totals.used) && more.fits(max - queue.totals.held - self.at(at))
        })
    }

    /// Whether a passed cap, or what is owed, is waiting for capacity that is leaving under a queue above `leaf`.
    /// The leaf must then not keep any that it was giving up.
    pub fn awaits_releases(&self, tree: &QuotaTree, leaf: QueueId) -> bool {
        tree.path(leaf).any(|at| tree.is_over_cap(at) || self.is_short(tree, at))
    }

    fn is_short(&self, tree: &QuotaTree, at: QueueId) -> bool {
        let Debt { whole, unheld } = self.debt(at);
        tree.shortfall(at, Total::Held, unheld).overlaps(whole)
    }

    /// The guarantees above `leaf` that cover all that their tenants use and are owed. What is owed outside such a
    /// tenant is no reason for it to give anything up.
    pub fn sheltering(&self, tree: &QuotaTree, leaf: QueueId) -> impl Iterator<Item = Resources> {
        let shelters = move |&(tenant, guarantee): &(QueueId, Resources)| {
            let needed = tree.totals(tenant).used + self.debt(tenant).whole;
            let is_in_the_way =
                |at| tree.is_over_cap(at) || (tree.is_under(at, tenant) && self.is_short(tree, at));
            !needed.is_partly_beyond(guarantee, needed) && !tree.path(leaf).any(is_in_the_way)
        };
        tree.guarantees(leaf).filter(shelters).map(|(_, guarantee)| guarantee)
    }

    /// Whether a guarantee covers `size` more for `leaf`, and only queues above that guarantee stand in the way. The
    /// leaf may be `already_charged` for part of it.
    pub fn is_guaranteed(
        &self,
        tree: &QuotaTree,
        leaf: QueueId,
        size: Resources,
        already_charged: Resources,
    ) -> bool {
        for at in tree.path(leaf) {
            let queue = tree.queue(at);
            let used = queue.totals.used - already_charged + self.at(at);
            if !size.fits(queue.limits.max - used) {
                return false;
            }
            if size.is_within(queue.limits.guaranteed, used) {
                return true;
            }
        }
        false
    }
}
