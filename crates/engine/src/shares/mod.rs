//! The ledger: what each application and tenant is charged, who is served next, and who gives way.
//!
//! Tenants, users and applications are nodes of one tree. Each node keeps its children in order, once for every
//! size that they ask for and once for every size that they could give up. A change costs one update per level,
//! and a subtree that is at its cap drops out of its parent's queues, so nothing is ever scanned.

mod borrowing;
mod choice;
mod node;
mod queues;
mod unadmitted;

use std::collections::{BTreeMap, BTreeSet};

pub use choice::{Claim, Shortage};
use node::{Kind, Node};
pub use node::{Standing, Tier, Totals, Yield};
use slab::Slab;

use crate::ids::AppId;
use crate::reasons::{Cap, Wait};
use crate::resources::{Dimensions, Resources};
use crate::tenants::{self, Order, Tenant, Tenants};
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
    pub fn new(tenants: &Tenants) -> Self {
        let (nodes, names, groups, users, contested) = Default::default();
        let mut shares = Self {
            nodes,
            tenants: names,
            groups,
            users,
            warm: ROOT,
            unadmitted: BTreeMap::new(),
            dimensions: tenants.dimensions().clone(),
            taking: false,
            stalled: BTreeSet::new(),
            loosened: false,
            contested,
        };
        for tenant in tenants.iter() {
            shares.add_tenant(tenant);
        }
        for name in tenants.iter().filter_map(|tenant| tenants::parent_of(&tenant.spec.name)) {
            let parent = shares.tenant(name);
            if !shares.groups.contains_key(&parent) {
                let group = shares.insert(shares.child_of(parent));
                shares.groups.insert(parent, group);
            }
        }
        shares.warm = shares
            .insert(Node { kind: Kind::Application(AppId::WARM, Box::default()), ..shares.child_of(ROOT) });
        shares
    }

    /// A node with no limits of its own.
    fn child_of(&self, parent: NodeId) -> Node {
        let Node { ceiling, preemptible, ref tenant, .. } = self.nodes[parent.0];
        let (tenant, max) = (tenant.clone(), Resources::UNLIMITED);
        Node {
            parent: Some(parent),
            guarantor: self.guarantor(parent),
            tenant,
            max,
            ceiling,
            whole: ceiling,
            weight: 1.0,
            preemptible,
            ..Node::default()
        }
    }

    fn insert(&mut self, mut node: Node) -> NodeId {
        node.ceiling = node.ceiling.least(node.max);
        if let Some(parent) = node.parent {
            self.nodes[parent.0].children += 1;
        }
        NodeId(self.nodes.insert(node))
    }

    fn add_tenant(&mut self, tenant: &Tenant) {
        let spec = &tenant.spec;
        let base = match tenants::parent_of(&spec.name) {
            Some(parent) => self.child_of(self.tenant(parent)),
            None => Node { ceiling: Resources::UNLIMITED, ..Node::default() },
        };
        let guaranteed = self.dimensions.floor(&spec.guaranteed);
        let id = self.insert(Node {
            tenant: spec.name.clone(),
            max: self.dimensions.cap(&spec.max),
            guaranteed,
            unlent: guaranteed - self.dimensions.cap(&spec.lending_limit),
            weight: spec.weight.unwrap_or(1.0),
            preemptible: tenant.preemptible,
            ..base
        });
        self.tenants.insert(spec.name.clone(), id);
        self.propagate(id, Totals::default(), true);
    }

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

    pub fn add_application(&mut self, tenant: &Tenant, user: &str, app: AppId, priority: i32) -> NodeId {
        let at = self.tenant(&tenant.spec.name);
        let mut parent = self.groups.get(&at).copied().unwrap_or(at);
        let whole = self.nodes[parent.0].ceiling;
        if !tenant.user_max.0.is_empty() {
            parent = self.user(parent, user, self.dimensions.cap(&tenant.user_max));
        }
        let weight = if tenant.order == Order::Fifo { f64::INFINITY } else { 1.0 };
        self.insert(Node {
            kind: Kind::Application(app, Box::default()),
            whole,
            weight,
            priority,
            ..self.child_of(parent)
        })
    }

    fn user(&mut self, parent: NodeId, name: &str, max: Resources) -> NodeId {
        let key = (parent, name.to_owned());
        self.users.get(&key).copied().unwrap_or_else(|| {
            let id = self.insert(Node { kind: Kind::User(name.to_owned()), max, ..self.child_of(parent) });
            self.users.insert(key, id);
            id
        })
    }

    pub fn remove_application(&mut self, now: Time, id: NodeId) {
        self.set_unadmitted(id, Resources::ZERO);
        self.update(now, id, Standing::default());
        self.remove(id);
    }

    fn remove(&mut self, id: NodeId) {
        self.contested.remove(&id);
        self.stalled.remove(&id);
        let node = self.nodes.remove(id.0);
        let Some(parent) = node.parent else { return };
        if let Kind::User(name) = node.kind {
            self.users.remove(&(parent, name));
        }
        let above = &mut self.nodes[parent.0];
        above.children -= 1;
        if above.children == 0 && matches!(above.kind, Kind::User(_)) {
            self.remove(parent);
        }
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

    /// The tenant of a node whose containers really take more than its cap.
    pub fn over_cap(&self, id: NodeId) -> Option<&str> {
        self.nodes
            .get(id.0)
            .filter(|node| !self.admitted_use(id).fits(node.max))
            .map(|node| node.tenant.as_str())
    }

    /// Whether a container of this size could exist now, with every cap held and `kept` left free at each node.
    /// The cluster is already charged for the part of it that is `warm`.
    pub fn has_room(
        &self,
        from: NodeId,
        size: Resources,
        warm: Resources,
        kept: impl Fn(NodeId) -> Resources,
    ) -> bool {
        self.additions(from, size, |_| Resources::ZERO).all(|(id, more)| {
            let Totals { mut used, mut held, .. } = self.totals(id);
            if id == ROOT {
                (used, held) = (used - warm, held - warm);
            }
            // After a reload, others may still be using room that is now kept back.
            size.fits(self.max(id) - used) && more.fits(self.max(id) - held - kept(id))
        })
    }

    /// How much more each node on the way up would hold, on top of `earlier` additions. Room that a tenant keeps
    /// back from lending is already held above it.
    pub fn additions(
        &self,
        from: NodeId,
        size: Resources,
        earlier: impl Fn(NodeId) -> Resources,
    ) -> impl Iterator<Item = (NodeId, Resources)> {
        self.path(from).scan(size, move |more, id| {
            let (here, node) = (*more, &self.nodes[id.0]);
            let held = node.totals.held + earlier(id);
            *more = (held + here).most(node.unlent) - held.most(node.unlent);
            Some((id, here))
        })
    }

    fn cap(&self, node: &Node, dimension: usize) -> Cap {
        let user = if let Kind::User(name) = &node.kind { Some(name.clone()) } else { None };
        Cap { tenant: node.tenant.clone(), user, max: self.dimensions.amount(node.max, dimension) }
    }

    /// The nearest cap that could never hold `size`.
    pub fn smaller_cap(&self, from: NodeId, size: Resources) -> Option<Cap> {
        self.nodes_up(from).find_map(|node| Some(self.cap(node, size.exceeds(node.max)?)))
    }

    /// Why an application cannot be given `size`, if it cannot.
    pub fn wait(&self, app: NodeId, size: Resources) -> Option<Wait> {
        Some(match self.shortage(app, size)? {
            Shortage::Room { at, dimension } => Wait::AtCap(self.cap(&self.nodes[at.0], dimension)),
            Shortage::Firm { at, dimension } => Wait::MayNotBorrow(self.cap(&self.nodes[at.0], dimension)),
        })
    }
}
