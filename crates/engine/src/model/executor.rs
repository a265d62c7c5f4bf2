//! One registered executor, and the data that it holds.

use std::collections::{BTreeMap, BTreeSet};

use super::event::Status;
use crate::ids::{ProfileId, RddId, ShuffleId, TaskId};
use crate::reasons::Loss;
use crate::time::Time;
use crate::usage::Activity;

#[derive(Clone, Debug)]
pub struct Executor {
    pub profile: ProfileId,
    pub host: Box<str>,
    pub status: Status,
    pub running: u32,
    /// The last task that it was given. Ids rise with time.
    pub last_task: Option<TaskId>,
    /// When it registered or its last task ended.
    pub idle_since: Time,
    /// It holds state of a running stream. Spark cannot move that, only load it again from the stream's checkpoint.
    pub holds_state: bool,
    /// Its peers have refused its data, and are not offered it again before this.
    pub refused_until: Time,
    /// See [`Model::is_pinned`](super::Model::is_pinned).
    pub(super) pinned_in_round: Option<u32>,
    /// For each shuffle, whether Spark's shuffle tracking knows of it too. That misses some.
    shuffles: BTreeMap<ShuffleId, bool>,
    tracked_shuffles: u32,
    cache: BTreeMap<RddId, Cached>,
    blocks: u32,
}

/// The partitions of one RDD that would be lost with an executor. There is at least one.
#[derive(Clone, Debug, Default)]
struct Cached {
    partitions: BTreeSet<u32>,
    /// The number of the snapshot that they date from.
    snapshot: u32,
}

impl Executor {
    pub(super) fn new(now: Time, profile: ProfileId) -> Self {
        Self {
            profile,
            host: Box::default(),
            status: Status::Active,
            running: 0,
            last_task: None,
            idle_since: now,
            holds_state: false,
            refused_until: Time::default(),
            pinned_in_round: None,
            shuffles: BTreeMap::new(),
            tracked_shuffles: 0,
            cache: BTreeMap::new(),
            blocks: 0,
        }
    }

    /// In rising order.
    pub fn shuffles(&self) -> impl ExactSizeIterator<Item = ShuffleId> {
        self.shuffles.keys().copied()
    }

    pub fn cached_rdds(&self) -> impl ExactSizeIterator<Item = RddId> {
        self.cache.keys().copied()
    }

    /// A rough measure of how much it would have to migrate.
    pub fn data(&self) -> usize {
        self.shuffles.len() + self.blocks as usize
    }

    /// What would go with it.
    pub fn loss(&self) -> Loss {
        Loss {
            tasks: self.running.into(),
            cached_blocks: self.blocks.into(),
            shuffle_outputs: self.shuffles.len() as u64,
            streaming_states: self.holds_state.into(),
        }
    }

    pub fn activity(&self) -> Activity {
        match () {
            () if self.running > 0 => Activity::Busy,
            () if self.has_cache() || self.holds_state => Activity::HoldsCache,
            () if !self.shuffles.is_empty() => Activity::HoldsShuffle,
            () => Activity::Idle,
        }
    }

    pub fn has_cache(&self) -> bool {
        !self.cache.is_empty()
    }

    pub fn has_tracked_shuffle(&self) -> bool {
        self.tracked_shuffles > 0
    }

    /// Whether the executor holds `shuffle`, and if so, whether Spark's shuffle tracking knows that.
    pub(super) fn tracking_of(&self, shuffle: ShuffleId) -> Option<bool> {
        self.shuffles.get(&shuffle).copied()
    }

    pub(super) fn start_task(&mut self, task: TaskId) {
        self.running += 1;
        self.last_task = self.last_task.max(Some(task));
    }

    pub(super) fn end_task(&mut self, now: Time) {
        self.running = self.running.saturating_sub(1);
        if self.running == 0 {
            self.idle_since = now;
        }
    }

    pub(super) fn hold_shuffle(&mut self, shuffle: ShuffleId, tracked: bool) {
        let is_tracked = self.shuffles.entry(shuffle).or_insert(false);
        if tracked && !*is_tracked {
            *is_tracked = true;
            self.tracked_shuffles += 1;
        }
    }

    pub(super) fn drop_shuffle(&mut self, shuffle: ShuffleId) {
        if self.shuffles.remove(&shuffle) == Some(true) {
            self.tracked_shuffles -= 1;
        }
        if self.tracked_shuffles == 0 {
            self.pinned_in_round = None;
        }
    }

    pub(super) fn caches(&self, rdd: RddId) -> bool {
        self.cache.contains_key(&rdd)
    }

    /// The first block of an RDD in a new `snapshot` replaces those that were known.
    pub(super) fn cache_block(&mut self, rdd: RddId, partition: u32, snapshot: u32) {
        let cached = self.cache.entry(rdd).or_default();
        if cached.snapshot != snapshot {
            self.blocks -= cached.partitions.len() as u32;
            *cached = Cached { partitions: BTreeSet::new(), snapshot };
        }
        self.blocks += u32::from(cached.partitions.insert(partition));
    }

    pub(super) fn rdds_not_in(&self, snapshot: u32) -> impl Iterator<Item = RddId> {
        self.cache.iter().filter(move |(_, cached)| cached.snapshot != snapshot).map(|(&rdd, _)| rdd)
    }

    pub(super) fn drop_block(&mut self, rdd: RddId, partition: u32) {
        let Some(cached) = self.cache.get_mut(&rdd) else { return };
        self.blocks -= u32::from(cached.partitions.remove(&partition));
        if cached.partitions.is_empty() {
            self.cache.remove(&rdd);
        }
    }

    pub(super) fn drop_rdd(&mut self, rdd: RddId) {
        self.blocks -= self.cache.remove(&rdd).map_or(0, |cached| cached.partitions.len() as u32);
    }
}
