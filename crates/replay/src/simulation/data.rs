//! Where a simulated application's shuffle files and cached blocks are, and what computing them again would take.

use std::collections::{BTreeMap, BTreeSet};

use apportion_engine::model::{Block, Event};
use apportion_engine::{ExecutorId, RddId, ShuffleId};

use crate::recording::{Stage, Task};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Set {
    Shuffle(ShuffleId),
    Cache(RddId),
}

#[derive(Default)]
pub struct Data {
    /// The task that made each partition, and its holder unless it is lost.
    sets: BTreeMap<Set, BTreeMap<u32, (Task, Option<ExecutorId>)>>,
    by_holder: BTreeMap<ExecutorId, BTreeSet<Set>>,
    /// The stage that last wrote each shuffle, as a place in the recording.
    writers: BTreeMap<ShuffleId, usize>,
    /// A shuffle service serves the files.
    pub shuffles_outlive_executors: bool,
}

impl Data {
    /// How much longer the task takes, because blocks that it read in the recording have been lost.
    pub fn recomputation(&self, stage: &Stage, task: &Task) -> u32 {
        let blocks =
            stage.caches.iter().filter_map(|&rdd| self.sets.get(&Set::Cache(rdd))?.get(&task.partition));
        blocks.filter(|(_, holder)| holder.is_none()).map(|(maker, _)| maker.millis).max().unwrap_or(0)
    }

    pub fn keep(
        &mut self,
        at: usize,
        stage: &Stage,
        task: Task,
        executor: ExecutorId,
        events: &mut Vec<Event>,
    ) {
        let shuffle = stage.writes.filter(|_| !self.shuffles_outlive_executors);
        self.writers.extend(shuffle.map(|shuffle| (shuffle, at)));
        for set in shuffle.map(Set::Shuffle).into_iter().chain(stage.caches.iter().copied().map(Set::Cache)) {
            let (_, holder) = self.sets.entry(set).or_default().entry(task.partition).or_insert((task, None));
            if holder.is_none() {
                *holder = Some(executor);
                self.by_holder.entry(executor).or_default().insert(set);
                events.extend(matches!(set, Set::Cache(_)).then(|| arrival(set, task.partition, executor)));
            }
        }
    }

    /// The stage that wrote the shuffle, and those of its tasks whose output is lost.
    pub fn lost(&self, shuffle: ShuffleId) -> Option<(usize, Vec<Task>)> {
        let outputs = self.sets.get(&Set::Shuffle(shuffle))?.values();
        let tasks: Vec<_> = outputs.filter(|(_, holder)| holder.is_none()).map(|&(task, _)| task).collect();
        Some((*self.writers.get(&shuffle)?, tasks)).filter(|(_, tasks)| !tasks.is_empty())
    }

    pub fn shuffle_kib(&self, executor: ExecutorId) -> u64 {
        let shuffles =
            self.by_holder.get(&executor).into_iter().flatten().filter(|set| matches!(set, Set::Shuffle(_)));
        let outputs = shuffles.filter_map(|set| self.sets.get(set)).flat_map(BTreeMap::values);
        outputs
            .filter(|(_, holder)| *holder == Some(executor))
            .map(|(task, _)| u64::from(task.shuffle_kib))
            .sum()
    }

    /// Deals what the executor holds out to `peers`. With none, it is lost.
    pub fn migrate(&mut self, from: ExecutorId, peers: &[ExecutorId], events: &mut Vec<Event>) {
        let mut peers = peers.iter().copied().cycle();
        for set in self.by_holder.remove(&from).unwrap_or_default() {
            for (&partition, (_, holder)) in
                self.sets.get_mut(&set).into_iter().flatten().filter(|(_, held)| held.1 == Some(from))
            {
                *holder = peers.next();
                if let Some(peer) = *holder {
                    self.by_holder.entry(peer).or_default().insert(set);
                    events.push(arrival(set, partition, peer));
                }
            }
        }
    }

    pub fn unpersist(&mut self, rdd: RddId) {
        self.sets.remove(&Set::Cache(rdd));
    }

    pub fn clean(&mut self, shuffle: ShuffleId) {
        self.sets.remove(&Set::Shuffle(shuffle));
    }
}

fn arrival(set: Set, partition: u32, executor: ExecutorId) -> Event {
    match set {
        Set::Shuffle(shuffle) => Event::ShuffleReceived(executor, shuffle),
        Set::Cache(rdd) => Event::BlockCached { block: Block { executor, rdd, partition }, on_disk: false },
    }
}
