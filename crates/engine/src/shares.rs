//! The ledger: what each application and tenant is charged, and who is served next.
//!
//! Tenants and applications are nodes of one tree. Each node keeps, for every size of request, its waiting
//! children in the order that they should be served. A change costs one update per level, and a subtree that is
//! at its cap drops out of its parent's queues, so nothing is ever scanned.

use std::collections::{BTreeMap, BTreeSet};

use slab::Slab;
use smallvec::SmallVec;

use crate::ids::AppId;
use crate::reasons::Cap;
use crate::resources::{Dimensions, Resources};
use crate::tenants::{self, Tenants};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct NodeId(usize);

const ROOT: NodeId = NodeId(0);

pub type Sizes = SmallVec<[Resources; 1]>;

/// The lowest is served first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    /// The bits of a float that is never negative, which sort as the float does.
    share: u64,
    arrival: Option<AppId>,
}

#[derive(Debug, Default)]
struct Node {
    parent: Option<NodeId>,
    tenant: String,
    app: Option<AppId>,
    max: Resources,
    /// The tightest cap on the way to the root. Children's shares are fractions of it.
    ceiling: Resources,
    used: Resources,
    /// What an application asks for.
    asks: Sizes,
    queues: BTreeMap<Resources, BTreeSet<(Rank, NodeId)>>,
    /// Where this node stands in its parent's queues.
    queued: (Rank, Sizes),
}

impl Node {
    fn offers(&self) -> impl Iterator<Item = Resources> {
        self.asks.iter().chain(self.queues.keys()).copied().filter(|size| size.fits(self.max - self.used))
    }
}

#[derive(Debug)]
pub struct Shares {
    nodes: Slab<Node>,
    tenants: BTreeMap<String, NodeId>,
    dimensions: Dimensions,
}

impl Shares {
    pub fn new(tenants: &Tenants) -> Self {
        let dimensions = tenants.dimensions().clone();
        let mut shares = Self { nodes: Slab::new(), tenants: BTreeMap::new(), dimensions };
        for spec in tenants.iter() {
            let parent = tenants::parent_of(&spec.name).map(|parent| shares.nearest(parent));
            let max = shares.dimensions.cap(&spec.max);
            let ceiling = parent.map_or(max, |parent| max.least(shares.nodes[parent.0].ceiling));
            let node = Node { parent, tenant: spec.name.clone(), max, ceiling, ..Node::default() };
            shares.tenants.insert(spec.name.clone(), NodeId(shares.nodes.insert(node)));
        }
        shares
    }

    pub fn dimensions(&self) -> &Dimensions {
        &self.dimensions
    }

    /// The tenant's node, or its closest ancestor's if the configuration no longer has it.
    pub fn nearest(&self, tenant: &str) -> NodeId {
        tenants::path_up(tenant).find_map(|name| self.tenants.get(name).copied()).unwrap_or(ROOT)
    }

    pub fn add_application(&mut self, tenant: &str, app: AppId) -> NodeId {
        let parent = self.nearest(tenant);
        let (max, ceiling) = (Resources::UNLIMITED, self.nodes[parent.0].ceiling);
        NodeId(self.nodes.insert(Node {
            parent: Some(parent),
            app: Some(app),
            max,
            ceiling,
            ..Node::default()
        }))
    }

    pub fn remove_application(&mut self, id: NodeId) {
        self.update(id, Resources::ZERO, Sizes::new());
        self.nodes.remove(id.0);
    }

    pub fn used(&self, id: NodeId) -> Resources {
        self.nodes[id.0].used
    }

    pub fn ceiling(&self, id: NodeId) -> Resources {
        self.nodes[id.0].ceiling
    }

    /// Sets what an application is charged and what it asks for.
    pub fn update(&mut self, app: NodeId, used: Resources, asks: Sizes) {
        let node = &mut self.nodes[app.0];
        if node.used == used && node.asks == asks {
            return;
        }
        node.asks = asks;
        let before = node.used;
        let mut at = Some(app);
        while let Some(id) = at {
            let node = &mut self.nodes[id.0];
            node.used = node.used - before + used;
            at = node.parent;
            self.requeue(id);
        }
    }

    fn requeue(&mut self, id: NodeId) {
        let Some(parent) = self.nodes[id.0].parent else { return };
        let Some((node, parent)) = self.nodes.get2_mut(id.0, parent.0) else { return };
        let rank = Rank { share: node.used.dominant_share(parent.ceiling).to_bits(), arrival: node.app };
        let offers: Sizes = node.offers().collect();
        let (old_rank, old_offers) = std::mem::replace(&mut node.queued, (rank, offers));
        for size in old_offers {
            if parent.queues.get_mut(&size).is_some_and(|q| q.remove(&(old_rank, id)) && q.is_empty()) {
                parent.queues.remove(&size);
            }
        }
        for &size in &node.queued.1 {
            parent.queues.entry(size).or_default().insert((rank, id));
        }
    }

    /// The application that is served next, and which of its requests fits.
    pub fn next(&self) -> Option<(AppId, Resources)> {
        let mut node = &self.nodes[ROOT.0];
        let mut sizes: Sizes = node.offers().collect();
        while node.app.is_none() {
            let &(_, child) = sizes.iter().filter_map(|size| node.queues.get(size)?.first()).min()?;
            node = &self.nodes[child.0];
            sizes.retain(|size| node.queued.1.contains(size));
        }
        Some((node.app?, *sizes.first()?))
    }

    fn first_cap(&self, from: NodeId, exceeded: impl Fn(&Node) -> Option<usize>) -> Option<Cap> {
        let path = std::iter::successors(Some(&self.nodes[from.0]), |node| Some(&self.nodes[node.parent?.0]));
        path.into_iter().find_map(|node| {
            Some(Cap { tenant: node.tenant.clone(), max: self.dimensions.amount(node.max, exceeded(node)?) })
        })
    }

    /// The nearest cap that has no room for `size` now.
    pub fn full_cap(&self, from: NodeId, size: Resources) -> Option<Cap> {
        self.first_cap(from, |node| size.exceeds(node.max - node.used))
    }

    /// The nearest cap that could never hold `size`.
    pub fn smaller_cap(&self, from: NodeId, size: Resources) -> Option<Cap> {
        self.first_cap(from, |node| size.exceeds(node.max))
    }
}
