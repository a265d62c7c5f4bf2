//! The queues at which a preemption may have become possible or necessary.

use std::collections::BTreeSet;

use super::QueueId;

#[derive(Clone, Debug, Default)]
pub struct Contests {
    /// Queues that have changed, and where someone waits or a cap is passed, by depth.
    open: BTreeSet<(usize, QueueId)>,
    /// Queues where a waiter could preempt some of what it needs, but not enough.
    stalled: BTreeSet<(usize, QueueId)>,
    /// Something has been given up since then, perhaps elsewhere in the tree.
    is_loosened: bool,
}

impl Contests {
    pub fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    pub(super) fn open(&mut self, depth: usize, at: QueueId) {
        self.open.insert((depth, at));
    }

    pub(super) fn stall(&mut self, depth: usize, at: QueueId) {
        self.stalled.insert((depth, at));
    }

    pub(super) fn loosen(&mut self) {
        self.is_loosened = true;
    }

    pub(super) fn forget(&mut self, depth: usize, at: QueueId) {
        self.open.remove(&(depth, at));
        self.stalled.remove(&(depth, at));
    }

    /// The deepest first, so that a tenant settles its own affairs before it troubles others.
    pub fn take_next(&mut self) -> Option<QueueId> {
        self.open.pop_last().map(|(_, at)| at)
    }

    pub fn may_unstall(&self) -> bool {
        self.is_loosened && !self.stalled.is_empty()
    }

    pub fn reopen_stalled(&mut self) {
        self.is_loosened = false;
        self.open.append(&mut self.stalled);
    }
}
