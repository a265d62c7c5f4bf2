//! Free capacity that is kept for pending allocations, so that those behind them cannot start in it.

use std::collections::BTreeMap;

use super::{QueueId, QuotaTree, ROOT, Total};
use crate::resources::Resources;

/// How much is owed to the applications below each queue.
#[derive(Clone, Debug, Default)]
pub struct Owed(BTreeMap<QueueId, Resources>);

impl Owed {
    pub fn at(&self, at: QueueId) -> Resources {
        self.0.get(&at).copied().unwrap_or_default()
    }

    pub fn queues(&self) -> impl Iterator<Item = QueueId> {
        self.0.keys().copied()
    }

    pub fn add(&mut self, tree: &QuotaTree, leaf: QueueId, size: Resources) {
        let additions: Vec<_> = self.additions(tree, leaf, size).skip(1).collect();
        for (at, more) in additions {
            self.0.insert(at, self.at(at) + more);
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
        tree.path(leaf).any(|at| {
            let owed = self.at(at);
            tree.is_over_cap(at) || tree.shortfall(at, Total::Held, owed).overlaps(owed)
        })
    }

    /// Whether a guarantee covers `size` more for `leaf`, and only queues above that guarantee stand in the way. The
    /// leaf is charged already for the part of it that is `paid`.
    pub fn is_guaranteed(&self, tree: &QuotaTree, leaf: QueueId, size: Resources, paid: Resources) -> bool {
        for at in tree.path(leaf) {
            let queue = tree.queue(at);
            let used = queue.totals.used - paid + self.at(at);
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
