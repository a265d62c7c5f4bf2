//! An application's registered executors, counted by profile and indexed by the data that they hold.

use std::collections::BTreeMap;

use foldhash::fast::RandomState;
use indexmap::IndexMap;

use super::event::{Block, Status};
use super::executor::Executor;
use super::holders::Holders;
use crate::ids::{ExecutorId, ProfileId, RddId, ShuffleId};
use crate::time::Time;
use crate::usage::{Activity, ByActivity};

/// How many executors of one profile have each [`Status`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Headcount {
    pub active: u32,
    pub asked: u32,
    pub draining: u32,
    pub released: u32,
    /// The same executors, by what they do.
    pub activities: ByActivity<u32>,
}

impl Headcount {
    pub fn total(&self) -> u32 {
        self.staying() + self.leaving()
    }

    /// Those that may still be given tasks.
    pub fn staying(&self) -> u32 {
        self.active + self.asked
    }

    /// Those that run a task or hold data.
    pub fn in_use(&self) -> u32 {
        self.total() - self.activities[Activity::Idle]
    }

    pub fn leaving(&self) -> u32 {
        self.draining + self.released
    }

    fn of(&mut self, status: Status) -> &mut u32 {
        match status {
            Status::Active => &mut self.active,
            Status::Asked => &mut self.asked,
            Status::Draining => &mut self.draining,
            Status::Released => &mut self.released,
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Executors {
    /// Side by side in memory, because every tick and snapshot visits them all.
    by_id: IndexMap<ExecutorId, Executor, RandomState>,
    counts: BTreeMap<ProfileId, Headcount>,
    shuffle_holders: Holders<ShuffleId>,
    rdd_holders: Holders<RddId>,
    /// The sum of [`Executor::data`].
    data: usize,
    host_bytes: usize,
    /// The most entries that `by_id` has had since it was last shrunk.
    most: usize,
    /// The number of the latest snapshot.
    snapshot: u32,
}

impl Executors {
    pub fn get(&self, id: ExecutorId) -> Option<&Executor> {
        self.by_id.get(&id)
    }

    /// In no particular order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (ExecutorId, &Executor)> {
        self.by_id.iter().map(|(&id, executor)| (id, executor))
    }

    pub fn count(&self, profile: ProfileId) -> Headcount {
        self.counts.get(&profile).copied().unwrap_or_default()
    }

    pub fn counts(&self) -> impl Iterator<Item = Headcount> {
        self.counts.values().copied()
    }

    pub fn data(&self) -> usize {
        self.data
    }

    /// See [`Model::footprint`](super::Model::footprint).
    pub(super) fn footprint(&self) -> usize {
        let ids = self.shuffle_holders.ids().len() + self.rdd_holders.ids().len();
        self.most * (2 * size_of::<Executor>() + 96)
            + self.host_bytes
            + self.data * 32
            + ids * 128
            + self.rdd_holders.pairs() * 496
    }

    pub(super) fn set_host(&mut self, id: ExecutorId, host: String) {
        let Some(executor) = self.by_id.get_mut(&id) else { return };
        self.host_bytes = self.host_bytes - executor.host.len() + host.len();
        executor.host = host.into();
    }

    /// `change` must leave the executor's shuffles and RDDs alone, unless the caller updates their holders.
    pub(super) fn change(&mut self, id: ExecutorId, change: impl FnOnce(&mut Executor)) {
        if let Some(executor) = self.by_id.get_mut(&id) {
            recount(executor, &mut self.counts, &mut self.data, change);
        }
    }

    pub(super) fn change_all(&mut self, mut change: impl FnMut(&mut Executor)) {
        self.by_id
            .values_mut()
            .for_each(|executor| recount(executor, &mut self.counts, &mut self.data, &mut change));
    }

    pub(super) fn add(&mut self, now: Time, id: ExecutorId, profile: ProfileId) {
        if self.by_id.contains_key(&id) {
            return;
        }
        // Left to itself, the map would keep room for up to twice as many.
        if self.by_id.len() == self.by_id.capacity() {
            self.by_id.reserve_exact(1 + self.by_id.len() / 16);
        }
        self.by_id.insert(id, Executor::new(now, profile));
        self.most = self.most.max(self.by_id.len());
        let count = self.counts.entry(profile).or_default();
        count.active += 1;
        count.activities[Activity::Idle] += 1;
    }

    pub(super) fn remove(&mut self, id: ExecutorId) {
        let Some(executor) = self.by_id.swap_remove(&id) else { return };
        let count = self.counts.entry(executor.profile).or_default();
        *count.of(executor.status) -= 1;
        count.activities[executor.activity()] -= 1;
        self.data -= executor.data();
        self.host_bytes -= executor.host.len();
        executor.shuffles().for_each(|shuffle| self.shuffle_holders.remove(shuffle, id));
        executor.cached_rdds().for_each(|rdd| self.rdd_holders.remove(rdd, id));
        if self.by_id.len() * 4 < self.most {
            self.by_id.shrink_to_fit();
            self.most = self.by_id.len();
        }
    }

    pub(super) fn set_status(&mut self, id: ExecutorId, status: Status) {
        let Some(executor) = self.by_id.get_mut(&id) else { return };
        let count = self.counts.entry(executor.profile).or_default();
        *count.of(executor.status) -= 1;
        *count.of(status) += 1;
        executor.status = status;
    }

    /// A shuffle that is newly tracked pins its executor in `round`.
    pub(super) fn hold_shuffle(&mut self, id: ExecutorId, shuffle: ShuffleId, tracked: bool, round: u32) {
        let Some(executor) = self.by_id.get_mut(&id) else { return };
        if executor.tracking_of(shuffle) >= Some(tracked) {
            return;
        }
        if tracked {
            executor.pinned_in_round = Some(round);
        }
        recount(executor, &mut self.counts, &mut self.data, |executor| {
            executor.hold_shuffle(shuffle, tracked)
        });
        self.shuffle_holders.insert(shuffle, id);
    }

    /// The shuffles that some executor holds.
    pub(super) fn shuffles(&self) -> impl Iterator<Item = ShuffleId> {
        self.shuffle_holders.ids()
    }

    /// If the shuffle pinned its holders, `pinned_in_round` is the round for which they stay pinned.
    pub(super) fn drop_shuffle(&mut self, shuffle: ShuffleId, pinned_in_round: Option<u32>) {
        for holder in self.shuffle_holders.take(shuffle) {
            self.change(holder, |executor| {
                if pinned_in_round.is_some() && executor.tracking_of(shuffle) == Some(true) {
                    executor.pinned_in_round = pinned_in_round;
                }
                executor.drop_shuffle(shuffle);
            });
        }
    }

    pub(super) fn cache_block(&mut self, block: Block) {
        if self.by_id.contains_key(&block.executor) {
            let snapshot = self.snapshot;
            self.change(block.executor, |executor| {
                executor.cache_block(block.rdd, block.partition, snapshot)
            });
            self.rdd_holders.insert(block.rdd, block.executor);
        }
    }

    pub(super) fn drop_block(&mut self, block: Block) {
        self.change(block.executor, |executor| executor.drop_block(block.rdd, block.partition));
        if self.get(block.executor).is_some_and(|executor| !executor.caches(block.rdd)) {
            self.rdd_holders.remove(block.rdd, block.executor);
        }
    }

    pub(super) fn drop_rdd(&mut self, rdd: RddId) {
        for holder in self.rdd_holders.take(rdd) {
            self.change(holder, |executor| executor.drop_rdd(rdd));
        }
    }

    /// The blocks that are cached from now on are a snapshot's. The others stay until [`Self::drop_unlisted_rdds`].
    pub(super) fn begin_listing_blocks(&mut self) {
        self.snapshot = self.snapshot.wrapping_add(1);
    }

    pub(super) fn drop_unlisted_rdds(&mut self) {
        if self.rdd_holders.pairs() == 0 {
            return;
        }
        let mut unlisted = Vec::new();
        for (id, executor) in self.iter() {
            unlisted.extend(executor.rdds_not_in(self.snapshot).map(|rdd| (id, rdd)));
        }
        for (id, rdd) in unlisted {
            self.change(id, |executor| executor.drop_rdd(rdd));
            self.rdd_holders.remove(rdd, id);
        }
    }
}

/// Applies `change`, and keeps the totals true.
fn recount(
    executor: &mut Executor,
    counts: &mut BTreeMap<ProfileId, Headcount>,
    data: &mut usize,
    change: impl FnOnce(&mut Executor),
) {
    let (did, held) = (executor.activity(), executor.data());
    change(executor);
    *data = *data - held + executor.data();
    if did != executor.activity()
        && let Some(count) = counts.get_mut(&executor.profile)
    {
        count.activities[did] -= 1;
        count.activities[executor.activity()] += 1;
    }
}
