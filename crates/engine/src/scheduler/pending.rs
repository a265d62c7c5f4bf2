//! The allocations whose capacity is not free yet, in the order in which they are due.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

use crate::consumer::Consumer;
use crate::ids::{AppId, ProfileId};
use crate::quota::QueueId;
use crate::resources::Resources;
use crate::time::Time;

/// Executors of one profile that were allocated at one moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct AllocationId {
    /// The end of its grace period.
    pub due: Time,
    pub app: AppId,
    pub profile: ProfileId,
}

impl AllocationId {
    const fn last_at(due: Time) -> Self {
        Self { due, app: AppId(u64::MAX), profile: ProfileId(u32::MAX) }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Allocation {
    pub leaf: QueueId,
    pub count: u32,
}

/// A consumer knows how many of its executors are pending. This knows since when.
#[derive(Clone, Debug, Default)]
pub struct PendingAllocations {
    by_due: BTreeMap<AllocationId, Allocation>,
    by_app: BTreeSet<(AppId, AllocationId)>,
    /// None of them needs less free capacity than this to start.
    smallest: Resources,
}

impl PendingAllocations {
    pub fn is_empty(&self) -> bool {
        self.by_due.is_empty()
    }

    pub fn smallest(&self) -> Resources {
        self.smallest
    }

    pub fn count(&self, id: AllocationId) -> u32 {
        self.by_due.get(&id).map_or(0, |allocation| allocation.count)
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (AllocationId, Allocation)> {
        self.after(None)
    }

    pub fn after(
        &self,
        id: Option<AllocationId>,
    ) -> impl DoubleEndedIterator<Item = (AllocationId, Allocation)> {
        let from = id.map_or(Bound::Unbounded, Bound::Excluded);
        self.by_due.range((from, Bound::Unbounded)).map(|(&id, &allocation)| (id, allocation))
    }

    pub fn next_due_after(&self, time: Time) -> Time {
        self.after(Some(AllocationId::last_at(time))).next().map_or(Time::NEVER, |(id, _)| id.due)
    }

    /// The oldest first.
    pub fn of(&self, app: AppId) -> impl Iterator<Item = AllocationId> {
        let first = AllocationId { due: Time(0), app, profile: ProfileId::DEFAULT };
        self.by_app.range((app, first)..=(app, AllocationId::last_at(Time::NEVER))).map(|&(_, id)| id)
    }

    /// `unpaid` is the free capacity that its first start needs.
    pub fn add(&mut self, id: AllocationId, allocation: Allocation, unpaid: Resources) {
        self.smallest = if self.is_empty() { unpaid } else { self.smallest.least(unpaid) };
        self.by_due.entry(id).and_modify(|earlier| earlier.count += allocation.count).or_insert(allocation);
        self.by_app.insert((id.app, id));
    }

    pub fn take(&mut self, id: AllocationId, count: u32) {
        match self.by_due.get_mut(&id) {
            Some(allocation) if allocation.count > count => allocation.count -= count,
            _ => {
                self.by_due.remove(&id);
                self.by_app.remove(&(id.app, id));
            }
        }
    }

    /// Drops what the consumer no longer has pending, the newest first, and says whether there was any.
    pub fn follow(&mut self, app: AppId, consumer: Option<&dyn Consumer>) -> bool {
        let (mut counted, mut excess) = (BTreeMap::<ProfileId, u32>::new(), Vec::new());
        for id in self.of(app) {
            let counted = counted.entry(id.profile).or_default();
            *counted += self.count(id);
            let pending = consumer.map_or(0, |consumer| consumer.pending(id.profile));
            if *counted > pending {
                excess.push((id, *counted - pending));
            }
        }
        excess.iter().for_each(|&(id, count)| self.take(id, count));
        !excess.is_empty()
    }
}
