//! Which of the holdings that are leaving are made to go, when a grace period is over.

use std::collections::BTreeMap;

use super::Cluster;
use super::preemption::Victims;
use crate::consumer::{Holding, Leaving};
use crate::ids::AppId;
use crate::quota::{Owed, QueueId, QuotaTree, ROOT, Total};
use crate::resources::Resources;
use crate::time::Millis;

/// What must fit under `at`: its `total`, and what is `owed` there.
#[derive(Clone, Copy)]
pub struct Demand<'a> {
    pub at: QueueId,
    pub total: Total,
    pub owed: &'a Owed,
    /// Only what has been leaving for this long may be killed.
    pub grace: Millis,
}

/// The lowest is killed first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Order {
    /// It was leaving already when the capacity was allocated, for a reason of its own.
    is_bystander: bool,
    /// Its own tenant is the one that is owed, or is not preemptible.
    is_sheltered: bool,
    has_gang: bool,
    tasks: u32,
    app: AppId,
}

struct Candidate {
    order: Order,
    leaf: QueueId,
    leaving: Leaving,
}

/// How much each tenant that has a guarantee is about to lose.
#[derive(Default)]
struct Losses(BTreeMap<QueueId, Resources>);

impl Losses {
    fn add(&mut self, quota: &QuotaTree, leaf: QueueId, size: Resources) {
        for (above, _) in quota.guarantees(leaf) {
            let lost = self.0.entry(above).or_default();
            *lost = *lost + size;
        }
    }

    /// Whether each tenant between `leaf` and `demand.at` keeps as much of its guarantee as it wants without `size`.
    fn leave_guarantees(&self, quota: &QuotaTree, demand: Demand, leaf: QueueId, size: Resources) -> bool {
        let mut between = quota.guarantees(leaf).filter(|&(above, _)| !quota.is_under(demand.at, above));
        between.all(|(above, guarantee)| {
            let totals = quota.totals(above);
            let left = totals.used + demand.owed.at(above) - self.0.get(&above).copied().unwrap_or_default();
            size.is_beyond(guarantee.least(totals.entitled), left) || size.is_partly_beyond(guarantee, left)
        })
    }
}

/// Kills until the demand will fit, or nothing is left that may be killed. The preemption's own `victims` go first,
/// and are counted off.
pub fn free(cluster: &mut Cluster, demand: Demand, victims: &mut Victims) {
    let (quota, cutoff) = (cluster.quota(), cluster.now() - demand.grace);
    let owed = demand.owed.at(demand.at);
    let mut short = quota.shortfall(demand.at, demand.total, owed);
    if demand.at == ROOT {
        // Warm containers give way by themselves.
        short = short - cluster.warm.used(quota);
    }
    if short == Resources::ZERO {
        return;
    }
    let (mut candidates, mut losses) = (Vec::new(), Losses::default());
    for app in cluster.ids() {
        let Some(consumer) = cluster.get(app).filter(|it| quota.is_under(it.leaf(), demand.at)) else {
            continue;
        };
        let (leaf, stopping) = (consumer.leaf(), consumer.stopping(quota.dimensions()));
        short = short - stopping;
        losses.add(quota, leaf, stopping);
        let is_owed =
            quota.guarantees(leaf).next().is_some_and(|(own, _)| demand.owed.at(own) != Resources::ZERO);
        let (is_sheltered, has_gang) = (is_owed || !quota.is_preemptible(leaf), consumer.has_gang());
        let own = victims.get(&app).copied().unwrap_or(0);
        for (place, leaving) in (0..).zip(consumer.leaving(quota.dimensions(), cutoff)) {
            let order =
                Order { is_bystander: place >= own, is_sheltered, has_gang, tasks: leaving.tasks, app };
            candidates.push(Candidate { order, leaf, leaving });
        }
    }
    candidates.sort_by_key(|candidate| candidate.order);

    let mut kills = BTreeMap::<AppId, Vec<Holding>>::new();
    for Candidate { order, leaf, leaving } in candidates {
        // Only a lowered cap takes a tenant below its guarantee, and only by the victims that it selected.
        let is_for_cap = matches!(demand.total, Total::Used) && !order.is_bystander;
        let helps = leaving.size.overlaps(short)
            && (is_for_cap || losses.leave_guarantees(quota, demand, leaf, leaving.size));
        // A gang is one victim: the rest of it could not go on.
        if helps || (order.has_gang && !order.is_bystander && kills.contains_key(&order.app)) {
            short = short - leaving.size;
            losses.add(quota, leaf, leaving.size);
            kills.entry(order.app).or_default().push(leaving.holding);
        }
    }
    for (app, holdings) in kills {
        victims.entry(app).and_modify(|count| *count = count.saturating_sub(holdings.len() as u32));
        cluster.change(app, |consumer, cx| consumer.force(cx, &holdings, cutoff));
    }
}
