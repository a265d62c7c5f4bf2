//! Admitting what applications hold without an allocation, as far as capacity is free that nobody has been allocated.

use super::{Allocator, Cluster, most_that};
use crate::consumer::Unadmitted;
use crate::ids::AppId;
use crate::quota::{Owed, QueueId, QuotaTree};
use crate::resources::Resources;
use crate::supply::Admission;

/// The capacity that overshoot must leave alone.
pub struct CommittedCapacity {
    /// Free capacity that pending allocations will start in.
    pub pending: Owed,
    /// While some of this is short, nothing that is leaving may stay after all.
    pub guaranteed: Owed,
}

impl CommittedCapacity {
    pub fn by(allocator: &Allocator, cluster: &Cluster) -> Self {
        Self { pending: allocator.owed_to_all(cluster), guaranteed: allocator.owed_to_guarantees(cluster) }
    }

    fn admissible(&self, quota: &QuotaTree, leaf: QueueId, unadmitted: Unadmitted) -> Admission {
        let Unadmitted { size, counts, .. } = unadmitted;
        let may_stay = |count| quota.shortage(leaf, size * count).is_none();
        let is_free = |count| self.pending.leaves_headroom(quota, leaf, size * count, Resources::ZERO);
        let mut admission = Admission::default();
        if counts.restored > 0 && !self.guaranteed.awaits_releases(quota, leaf) {
            admission.restored = most_that(counts.restored, may_stay);
        }
        if admission.restored == counts.restored {
            admission.staying =
                most_that(counts.staying, |count| may_stay(counts.restored + count) && is_free(count));
        }
        admission.leaving = most_that(counts.leaving, |count| is_free(admission.staying + count));
        admission
    }
}

/// Says whether the consumer still has something that is not admitted.
pub fn admit(cluster: &mut Cluster, committed: &CommittedCapacity, app: AppId) -> bool {
    let Some(consumer) = cluster.get(app) else { return false };
    let (leaf, mut has_more) = (consumer.leaf(), false);
    for unadmitted in consumer.unadmitted() {
        let admission = committed.admissible(cluster.quota(), leaf, unadmitted);
        has_more |= admission != unadmitted.counts;
        if admission != Admission::default() {
            cluster.change(app, |consumer, cx| consumer.admit(cx.now, unadmitted.holding, admission));
        }
    }
    has_more
}
