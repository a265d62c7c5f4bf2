//! The ledger: what each application and tenant is charged, who is served next, and who gives way.
//!
//! Tenants, users and applications are nodes of one tree. Each node keeps its children in order, once for every
//! size that they ask for and once for every size that they could give up. A change costs one update per level,
//! and a subtree that is at its cap drops out of its parent's queues, so nothing is ever scanned.

mod borrowing;
mod caps;
mod choice;
mod node;
mod queues;
mod tree;
mod unadmitted;

use std::collections::{BTreeMap, BTreeSet};

pub use choice::{Claim, Shortage};
use node::{Kind, Node};
pub use node::{Standing, Tier, Totals, Yield};
use slab::Slab;

use crate::resources::{Dimensions, Resources};
use crate::time::Time;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct NodeId(usize);

const ROOT: NodeId = NodeId(0);

#[derive(Clone, Debug)]
pub struct Shares {
    nodes: Slab<Node>,
    tenants: BTreeMap<String, NodeId>,
    /// Where a tenant that has children keeps its own applications, which compete with those children as one.
    groups: BTreeMap<NodeId, NodeId>,
    users: BTreeMap<(NodeId, String), NodeId>,
    /// Is charged for the warm pools.
    warm: NodeId,
    /// Apart from the nodes, since nearly all have none.
    unadmitted: BTreeMap<NodeId, Resources>,
    dimensions: Dimensions,
    /// Between `begin_taking` and `end_taking`.
    taking: bool,
    /// Nodes that have changed, and where someone waits or a cap is passed. Children sort after their parents.
    pub contested: BTreeSet<NodeId>,
    /// Nodes where a waiter could take some of what it needs, but not enough.
    stalled: BTreeSet<NodeId>,
    /// Room has been given up since then, perhaps elsewhere in the tree.
    loosened: bool,
}

#[must_use]
pub struct Taking {
    at: NodeId,
    shares_before: BTreeMap<NodeId, u64>,
    contested: BTreeSet<NodeId>,
}

impl Shares {
    pub fn dimensions(&self) -> &Dimensions {
        &self.dimensions
    }

    pub fn cluster(&self) -> NodeId {
        ROOT
    }

    pub fn warm(&self) -> NodeId {
        self.warm
    }

    /// Whether anyone waits for the cluster's room, rather than for a tenant's.
    pub fn is_asked_for_more(&self) -> bool {
        !self.nodes[ROOT.0].asks.is_empty()
    }

    /// Whether another application waits under a cap that this one is under too.
    pub fn others_wait(&self, app: NodeId) -> bool {
        self.path(app).zip(self.nodes_up(app).skip(1)).any(|(via, parent)| {
            parent.asks.iter().any(|(_, queue)| queue.iter().any(|&(_, child)| child != via))
        })
    }

    pub fn tenant(&self, name: &str) -> NodeId {
        self.tenants.get(name).copied().unwrap_or(ROOT)
    }

    /// Says whether real room was freed.
    pub fn update(&mut self, now: Time, app: NodeId, standing: Standing) -> bool {
        let node = &mut self.nodes[app.0];
        let before = node.contribution();
        let Kind::Application(_, current) = &mut node.kind else { return false };
        if **current == standing {
            return false;
        }
        let Standing { used, entitled, .. } = standing;
        // Places in queues do not depend on what is used.
        let may_move = (current.entitled, &current.asks, &current.yields)
            != (entitled, &standing.asks, &standing.yields);
        **current = standing;
        node.totals = Totals {
            used,
            held: used,
            entitled,
            firm: if node.preemptible { Resources::ZERO } else { entitled },
        };
        if !self.taking && !before.entitled.fits(entitled) {
            self.loosened = true;
            self.set_floors(app, |_, _| 0);
        }
        self.propagate(app, before, may_move);
        if before.used != used {
            self.note_borrowing(now, app);
        }
        !before.used.fits(used)
    }

    fn set_floors(&mut self, from: NodeId, floor: impl Fn(NodeId, &Node) -> u64) {
        let mut at = Some(from);
        while let Some(id) = at {
            let node = &mut self.nodes[id.0];
            (node.share_floor, at) = (floor(id, node), node.parent);
        }
    }

    /// The children of `at` are about to take from each other, or to find that they cannot.
    pub fn begin_taking(&mut self, at: NodeId) -> Taking {
        self.taking = true;
        let share = |id: NodeId| (id, self.nodes[id.0].share_of(self.totals(id).entitled));
        Taking {
            at,
            shares_before: self.path(at).map(share).collect(),
            contested: std::mem::take(&mut self.contested),
        }
    }

    /// `victims` is empty if nothing was taken after all.
    pub fn end_taking(&mut self, taking: Taking, victims: &[NodeId]) {
        self.taking = false;
        // Trying has changed nothing, so it is no reason to try again.
        self.contested = taking.contested;
        self.stalled.extend(victims.is_empty().then_some(taking.at));
        self.loosened |= !victims.is_empty();
        for &victim in victims {
            self.set_floors(victim, |id, node| {
                taking.shares_before.get(&id).map_or(0, |&before| before.max(node.share_floor))
            });
            self.propagate(victim, self.nodes[victim.0].contribution(), true);
        }
    }

    pub fn may_unstall(&self) -> bool {
        self.loosened && !self.stalled.is_empty()
    }

    pub fn retry_stalled(&mut self) {
        self.loosened = false;
        self.contested.append(&mut self.stalled);
    }

    /// Carries a change up the tree. `before` is what the node contributed until now.
    fn propagate(&mut self, mut id: NodeId, mut before: Totals, may_move: bool) {
        while let Some(up) = self.nodes[id.0].parent {
            let Some((node, parent)) = self.nodes.get2_mut(id.0, up.0) else { return };
            let (after, parent_before) = (node.contribution(), parent.contribution());
            let Totals { used, held, entitled, firm } = parent.totals;
            parent.totals = Totals {
                used: used - before.used + after.used,
                held: held - before.held + after.held,
                entitled: entitled - before.entitled + after.entitled,
                firm: firm - before.firm + after.firm,
            };
            if may_move {
                let (asks, yields) = node.places();
                parent.asks.replace(id, &mut node.ask_places, asks);
                parent.yields.replace(id, &mut node.yield_places, yields);
            }
            if !parent.asks.is_empty() || !parent.totals.used.most(parent.totals.entitled).fits(parent.max) {
                self.contested.insert(up);
            }
            (id, before) = (up, parent_before);
        }
    }

    /// The node, and then each one above it.
    pub fn path(&self, from: NodeId) -> impl Iterator<Item = NodeId> {
        std::iter::successors(Some(from), |id| self.nodes[id.0].parent)
    }

    fn nodes_up(&self, from: NodeId) -> impl Iterator<Item = &Node> {
        self.path(from).map(|id| &self.nodes[id.0])
    }

    pub fn is_under(&self, node: NodeId, ancestor: NodeId) -> bool {
        self.path(node).any(|id| id == ancestor)
    }

    pub fn totals(&self, id: NodeId) -> Totals {
        self.nodes[id.0].totals
    }

    pub fn max(&self, id: NodeId) -> Resources {
        self.nodes[id.0].max
    }

    pub fn ceiling(&self, id: NodeId) -> Resources {
        self.nodes[id.0].ceiling
    }

    pub fn guaranteed(&self, id: NodeId) -> Resources {
        self.nodes[id.0].guaranteed
    }
}
