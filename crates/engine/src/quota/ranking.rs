//! A queue's children in order, once for each kind of thing that they request or could give up.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use smallvec::SmallVec;

use super::QueueId;
use crate::ids::AppId;

/// Where a child stands among its siblings. The lowest is served first, and the highest is preempted first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    pub beyond_guarantee: bool,
    pub priority: Reverse<i32>,
    /// The bits of a float that is never negative, which sort as the float does.
    pub share: u64,
    pub arrival: Option<AppId>,
}

/// The places that one child has in its parent's ranking.
pub type Places<K> = SmallVec<(K, Rank), 1>;

/// The child that leads the ranking for one kind.
#[derive(Clone, Copy, Debug)]
pub struct Leader<K> {
    pub rank: Rank,
    pub child: QueueId,
    pub kind: K,
}

/// A list and not a map, since there are usually few sizes of executor.
#[derive(Clone, Debug)]
pub struct Ranking<K>(Vec<(K, BTreeSet<(Rank, QueueId)>)>);

impl<K> Default for Ranking<K> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<K: Copy + PartialEq> Ranking<K> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn kinds(&self) -> usize {
        self.0.len()
    }

    /// The lowest child for each kind.
    pub fn firsts(&self) -> impl Iterator<Item = Leader<K>> + Clone {
        self.0.iter().filter_map(|(kind, children)| {
            let &(rank, child) = children.first()?;
            Some(Leader { rank, child, kind: *kind })
        })
    }

    /// The highest child for each kind, leaving out `except`.
    pub fn lasts(&self, except: Option<QueueId>) -> impl Iterator<Item = Leader<K>> + Clone {
        self.0.iter().filter_map(move |(kind, children)| {
            let &(rank, child) = children.iter().rev().find(|(_, child)| Some(*child) != except)?;
            Some(Leader { rank, child, kind: *kind })
        })
    }

    /// Moves `child` from the places that it `has` to new ones.
    pub fn replace(&mut self, child: QueueId, has: &mut Places<K>, new: Places<K>) {
        if *has == new {
            return;
        }
        for (kind, rank) in has.iter() {
            if let Some((_, children)) = self.0.iter_mut().find(|(ranked, _)| ranked == kind) {
                children.remove(&(*rank, child));
            }
        }
        for &(kind, rank) in &new {
            match self.0.iter_mut().find(|(ranked, _)| *ranked == kind) {
                Some((_, children)) => drop(children.insert((rank, child))),
                None => self.0.push((kind, BTreeSet::from([(rank, child)]))),
            }
        }
        self.0.retain(|(_, children)| !children.is_empty());
        *has = new;
    }
}
