//! An application's registered executors, and what each one holds.

use std::collections::BTreeMap;
use std::collections::hash_map::Entry;

use foldhash::{HashMap, HashSet};
use smallvec::SmallVec;

use super::event::Status;
use crate::ids::{ExecutorId, ProfileId, RddId, ShuffleId, TaskId};
use crate::time::Time;
use crate::usage::{Activity, ByActivity};

#[derive(Clone, Copy, Debug)]
struct HeldShuffle {
    id: ShuffleId,
    /// Spark's shuffle tracking would know of it too. It misses some.
    tracked: bool,
}

#[derive(Clone, Debug)]
pub struct Executor {
    pub profile: ProfileId,
    pub host: Box<str>,
    pub status: Status,
    pub running: u32,
    /// The last that it was given. Ids rise with time.
    pub last_task: Option<TaskId>,
    /// When it registered or its last task ended.
    pub idle_since: Time,
    /// Spark's shuffle tracking would keep it whatever the timeouts say.
    pub pinned: bool,
    /// Sorted by id.
    shuffles: SmallVec<[HeldShuffle; 2]>,
    /// The partitions of each RDD that would be lost with it. No set is empty.
    cache: BTreeMap<RddId, HashSet<u32>>,
    blocks: u32,
}

impl Executor {
    pub fn shuffles(&self) -> impl ExactSizeIterator<Item = ShuffleId> {
        self.shuffles.iter().map(|held| held.id)
    }

    pub fn cached_rdds(&self) -> impl ExactSizeIterator<Item = RddId> {
        self.cache.keys().copied()
    }

    /// A rough measure of how much it would have to hand over.
    pub fn data(&self) -> usize {
        self.shuffles.len() + self.blocks as usize
    }

    pub fn activity(&self) -> Activity {
        match () {
            () if self.running > 0 => Activity::Busy,
            () if self.has_cache() => Activity::HoldsCache,
            () if !self.shuffles.is_empty() => Activity::HoldsShuffle,
            () => Activity::Idle,
        }
    }

    pub fn has_cache(&self) -> bool {
        !self.cache.is_empty()
    }

    pub fn has_tracked_shuffle(&self) -> bool {
        self.shuffles.iter().any(|held| held.tracked)
    }

    pub(super) fn start_task(&mut self, task: TaskId) {
        self.running += 1;
        self.last_task = self.last_task.max(Some(task));
    }

    fn position(&self, shuffle: ShuffleId) -> Result<usize, usize> {
        self.shuffles.binary_search_by_key(&shuffle, |held| held.id)
    }

    pub(super) fn tracks_any(&self, shuffles: &HashSet<ShuffleId>) -> bool {
        self.shuffles.iter().any(|held| held.tracked && shuffles.contains(&held.id))
    }

    pub(super) fn hold_shuffle(&mut self, id: ShuffleId, tracked: bool) {
        let at = self.position(id).unwrap_or_else(|at| {
            self.shuffles.insert(at, HeldShuffle { id, tracked: false });
            at
        });
        if tracked && !self.shuffles[at].tracked {
            self.shuffles[at].tracked = true;
            self.pinned = true;
        }
    }

    pub(super) fn drop_shuffle(&mut self, shuffle: ShuffleId) {
        if let Ok(at) = self.position(shuffle) {
            self.shuffles.remove(at);
            self.pinned &= self.has_tracked_shuffle();
        }
    }

    pub(super) fn keep_shuffles(&mut self, keep: impl Fn(ShuffleId) -> bool) {
        self.shuffles.retain(|held| keep(held.id));
    }

    pub(super) fn cache_block(&mut self, rdd: RddId, partition: u32) {
        self.blocks += u32::from(self.cache.entry(rdd).or_default().insert(partition));
    }

    pub(super) fn drop_block(&mut self, rdd: RddId, partition: u32) {
        let Some(blocks) = self.cache.get_mut(&rdd) else { return };
        self.blocks -= u32::from(blocks.remove(&partition));
        if blocks.is_empty() {
            self.cache.remove(&rdd);
        }
    }

    pub(super) fn keep_rdds(&mut self, keep: impl Fn(RddId) -> bool) {
        self.cache.retain(|&rdd, _| keep(rdd));
        self.blocks = self.cache.values().map(|blocks| blocks.len() as u32).sum();
    }
}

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
    by_id: HashMap<ExecutorId, Executor>,
    counts: BTreeMap<ProfileId, Headcount>,
    /// The sum of their [`Executor::data`].
    data: usize,
    host_bytes: usize,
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
        self.by_id.capacity() * 160 + self.host_bytes + self.data * 48
    }

    pub(super) fn set_host(&mut self, id: ExecutorId, host: String) {
        let Some(executor) = self.by_id.get_mut(&id) else { return };
        self.host_bytes = self.host_bytes - executor.host.len() + host.len();
        executor.host = host.into();
    }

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
        let Entry::Vacant(entry) = self.by_id.entry(id) else { return };
        let (status, shuffles, cache) = Default::default();
        entry.insert(Executor {
            profile,
            host: Box::default(),
            status,
            running: 0,
            last_task: None,
            idle_since: now,
            pinned: false,
            shuffles,
            cache,
            blocks: 0,
        });
        let count = self.counts.entry(profile).or_default();
        count.active += 1;
        count.activities[Activity::Idle] += 1;
    }

    pub(super) fn remove(&mut self, id: ExecutorId) {
        if let Some(executor) = self.by_id.remove(&id) {
            let count = self.counts.entry(executor.profile).or_default();
            *count.of(executor.status) -= 1;
            count.activities[executor.activity()] -= 1;
            self.data -= executor.data();
            self.host_bytes -= executor.host.len();
        }
    }

    pub(super) fn set_status(&mut self, id: ExecutorId, status: Status) {
        let Some(executor) = self.by_id.get_mut(&id) else { return };
        let count = self.counts.entry(executor.profile).or_default();
        *count.of(executor.status) -= 1;
        *count.of(status) += 1;
        executor.status = status;
    }
}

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
