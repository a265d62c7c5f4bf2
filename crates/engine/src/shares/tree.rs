//! Adding and removing the nodes of the ledger.

use std::collections::{BTreeMap, BTreeSet};

use super::node::{Kind, Node};
use super::{NodeId, ROOT, Shares, Standing, Totals};
use crate::ids::AppId;
use crate::resources::Resources;
use crate::tenants::{self, Order, Tenant, Tenants};
use crate::time::Time;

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
}
