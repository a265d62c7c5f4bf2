//! Which executors hold each shuffle or RDD, so that an event about one visits only its holders.

use std::collections::{BTreeMap, BTreeSet};

use crate::ids::ExecutorId;

#[derive(Clone, Debug, Default)]
pub struct Holders<Id> {
    /// No set is empty.
    by_id: BTreeMap<Id, BTreeSet<ExecutorId>>,
    /// The sum of the sets' sizes.
    pairs: usize,
}

impl<Id: Copy + Ord> Holders<Id> {
    /// The shuffles or RDDs that have a holder.
    pub fn ids(&self) -> impl ExactSizeIterator<Item = Id> {
        self.by_id.keys().copied()
    }

    pub fn pairs(&self) -> usize {
        self.pairs
    }

    pub fn insert(&mut self, id: Id, holder: ExecutorId) {
        self.pairs += usize::from(self.by_id.entry(id).or_default().insert(holder));
    }

    pub fn remove(&mut self, id: Id, holder: ExecutorId) {
        let Some(holders) = self.by_id.get_mut(&id) else { return };
        self.pairs -= usize::from(holders.remove(&holder));
        if holders.is_empty() {
            self.by_id.remove(&id);
        }
    }

    /// Forgets `id`, and returns its holders.
    pub fn take(&mut self, id: Id) -> BTreeSet<ExecutorId> {
        let holders = self.by_id.remove(&id).unwrap_or_default();
        self.pairs -= holders.len();
        holders
    }
}
