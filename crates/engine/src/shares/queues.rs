//! A node's children in order, for each kind of thing that they ask for or could give up.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use smallvec::SmallVec;

use super::NodeId;
use crate::ids::AppId;

/// Where a child stands among its siblings. The lowest is served first, and the highest gives way first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    pub beyond_guarantee: bool,
    pub priority: Reverse<i32>,
    /// The bits of a float that is never negative, which sort as the float does.
    pub share: u64,
    pub arrival: Option<AppId>,
}

/// The places that one child has in its parent's queues.
pub type Places<K> = SmallVec<[(K, Rank); 1]>;

/// There are few kinds, since there are few sizes of executor.
#[derive(Clone, Debug)]
pub struct Queues<K>(Vec<(K, BTreeSet<(Rank, NodeId)>)>);

impl<K> Default for Queues<K> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<K: Copy + PartialEq> Queues<K> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// No queue is empty.
    pub fn iter(&self) -> impl Iterator<Item = (&K, &BTreeSet<(Rank, NodeId)>)> {
        self.0.iter().map(|(kind, queue)| (kind, queue))
    }

    pub fn firsts(&self) -> impl Iterator<Item = (Rank, NodeId, &K)> {
        self.iter().filter_map(|(kind, queue)| queue.first().map(|&(rank, child)| (rank, child, kind)))
    }

    pub fn lasts(&self) -> impl Iterator<Item = (Rank, NodeId, &K)> {
        self.iter().filter_map(|(kind, queue)| queue.last().map(|&(rank, child)| (rank, child, kind)))
    }

    /// Moves `child` from the places that it `has` to new ones.
    pub fn replace(&mut self, child: NodeId, has: &mut Places<K>, new: Places<K>) {
        if *has == new {
            return;
        }
        for (kind, rank) in has.iter() {
            if let Some((_, queue)) = self.0.iter_mut().find(|(queued, _)| queued == kind) {
                queue.remove(&(*rank, child));
            }
        }
        for &(kind, rank) in &new {
            match self.0.iter_mut().find(|(queued, _)| *queued == kind) {
                Some((_, queue)) => drop(queue.insert((rank, child))),
                None => self.0.push((kind, BTreeSet::from([(rank, child)]))),
            }
        }
        self.0.retain(|(_, queue)| !queue.is_empty());
        *has = new;
    }
}
