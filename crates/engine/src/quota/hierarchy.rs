//! Which queues there are, and the limits that each has. It adds nothing up.

use std::collections::BTreeMap;
use std::ops::{Index, IndexMut};

use slab::Slab;

use super::queue::{Kind, Limits, Queue};
use super::{Contests, QueueId, ROOT};
use crate::ids::AppId;
use crate::resources::{Dimensions, Resources};
use crate::tenants::{self, Order, Tenant, Tenants};

#[derive(Clone, Debug, Default)]
pub struct Hierarchy {
    queues: Slab<Queue>,
    tenants: BTreeMap<String, QueueId>,
    /// By the tenant whose own applications they hold.
    groups: BTreeMap<QueueId, QueueId>,
    /// By tenant and user.
    users: BTreeMap<(String, String), QueueId>,
}

impl Index<QueueId> for Hierarchy {
    type Output = Queue;

    fn index(&self, id: QueueId) -> &Queue {
        &self.queues[id.0]
    }
}

impl IndexMut<QueueId> for Hierarchy {
    fn index_mut(&mut self, id: QueueId) -> &mut Queue {
        &mut self.queues[id.0]
    }
}

impl Hierarchy {
    pub fn contains(&self, id: QueueId) -> bool {
        self.queues.contains(id.0)
    }

    pub fn tenant(&self, name: &str) -> QueueId {
        self.tenants.get(name).copied().unwrap_or(ROOT)
    }

    /// The queue, its parent's id, and its parent.
    pub fn with_parent(&mut self, id: QueueId) -> Option<(&mut Queue, QueueId, &mut Queue)> {
        let up = self[id].limits.parent?;
        let (queue, parent) = self.queues.get2_mut(id.0, up.0)?;
        Some((queue, up, parent))
    }

    /// Changes the queue, and then each one above it.
    pub fn change_path(&mut self, from: QueueId, mut change: impl FnMut(QueueId, &mut Queue)) {
        let mut next = Some(from);
        while let Some(id) = next {
            change(id, &mut self[id]);
            next = self[id].limits.parent;
        }
    }

    /// Gives every queue its new limits and parent, and clears its totals. Returns the leaves, whose tenants must all
    /// be among `tenants`.
    pub fn set_limits(&mut self, tenants: &Tenants) -> Vec<QueueId> {
        self.queues.iter_mut().for_each(|(_, queue)| queue.clear());
        let groups = std::mem::take(&mut self.groups).into_values();
        let removed = self.tenants.extract_if(.., |name, _| tenants.get(name).is_none());
        for id in groups.chain(removed.map(|(_, id)| id)) {
            self.queues.remove(id.0);
        }
        for tenant in tenants.iter() {
            self.set_tenant(tenant, tenants.dimensions());
        }
        let leaves = self.queues.iter().filter(|(_, queue)| queue.app().is_some());
        let leaves: Vec<_> = leaves.map(|(id, _)| QueueId(id)).collect();
        for &leaf in &leaves {
            if let Some(tenant) = tenants.get(&self[leaf].tenant) {
                self.attach_leaf(leaf, tenant, tenants.dimensions());
            }
        }
        let unused: Vec<_> = self.users.extract_if(.., |_, id| self.queues[id.0].children == 0).collect();
        for (_, id) in unused {
            self.queues.remove(id.0);
        }
        leaves
    }

    fn set_tenant(&mut self, tenant: &Tenant, dimensions: &Dimensions) {
        let spec = &tenant.spec;
        let id = match self.tenants.get(&spec.name) {
            Some(&id) => id,
            None => self.insert(Kind::Tenant, &spec.name, ""),
        };
        self.tenants.insert(spec.name.clone(), id);
        let max = dimensions.cap(&spec.max);
        match tenants::parent_of(&spec.name).map(|name| self.tenant(name)) {
            Some(parent) => {
                self.attach(id, parent, max);
                self.change_path(parent, |_, above| above.limits.tenants_below += 1);
                self.add_group(parent);
            }
            None => self[id].limits = Limits { max, ceiling: max, ..Limits::default() },
        }
        let limits = &mut self[id].limits;
        limits.guaranteed = dimensions.floor(&spec.guaranteed);
        limits.unlent = limits.guaranteed - dimensions.cap(&spec.lending_limit);
        limits.weight = spec.weight.unwrap_or(1.0);
        limits.preemptible = tenant.preemptible;
    }

    fn add_group(&mut self, tenant: QueueId) {
        if !self.groups.contains_key(&tenant) {
            let group = self.insert(Kind::Group, &self[tenant].tenant.clone(), "");
            self.attach(group, tenant, Resources::UNLIMITED);
            self.groups.insert(tenant, group);
        }
    }

    pub fn add_leaf(&mut self, app: AppId, tenant: &Tenant, user: &str, dimensions: &Dimensions) -> QueueId {
        let leaf = self.insert(Kind::Leaf(app, Box::default()), &tenant.spec.name, user);
        self.attach_leaf(leaf, tenant, dimensions);
        leaf
    }

    pub fn add_cluster_leaf(&mut self, app: AppId) -> QueueId {
        let leaf = self.insert(Kind::Leaf(app, Box::default()), tenants::CLUSTER, "");
        self.attach(leaf, ROOT, Resources::UNLIMITED);
        leaf
    }

    fn attach_leaf(&mut self, leaf: QueueId, tenant: &Tenant, dimensions: &Dimensions) {
        let at = self.tenant(&tenant.spec.name);
        let mut parent = self.groups.get(&at).copied().unwrap_or(at);
        let whole = self[parent].limits.ceiling;
        if !tenant.user_max.0.is_empty() {
            let key = (tenant.spec.name.clone(), self[leaf].user.clone());
            let user = match self.users.get(&key) {
                Some(&user) => user,
                None => self.insert(Kind::User, &key.0, &key.1),
            };
            self.users.insert(key, user);
            if self[user].children == 0 {
                self.attach(user, parent, dimensions.cap(&tenant.user_max));
            }
            parent = user;
        }
        self.attach(leaf, parent, Resources::UNLIMITED);
        self[leaf].limits.whole = whole;
        if tenant.order == Order::Fifo {
            self[leaf].limits.weight = f64::INFINITY;
        }
    }

    fn insert(&mut self, kind: Kind, tenant: &str, user: &str) -> QueueId {
        let queue = Queue { kind, tenant: tenant.to_owned(), user: user.to_owned(), ..Queue::default() };
        QueueId(self.queues.insert(queue))
    }

    /// Makes `id` a child of `parent`, with no limit of its own but `max`.
    fn attach(&mut self, id: QueueId, parent: QueueId, max: Resources) {
        self[parent].children += 1;
        let above = self[parent].limits;
        self[id].limits = Limits {
            parent: Some(parent),
            depth: above.depth + 1,
            max,
            ceiling: above.ceiling.least(max),
            whole: above.ceiling,
            weight: 1.0,
            preemptible: above.preemptible,
            guarantor: if above.guaranteed == Resources::ZERO { above.guarantor } else { Some(parent) },
            ..Limits::default()
        };
    }

    /// A user's queue goes with its last leaf.
    pub fn remove(&mut self, id: QueueId, contests: &mut Contests) {
        let queue = self.queues.remove(id.0);
        contests.forget(queue.limits.depth, id);
        if matches!(queue.kind, Kind::User) {
            self.users.remove(&(queue.tenant, queue.user));
        }
        let Some(parent) = queue.limits.parent else { return };
        self[parent].children -= 1;
        if self[parent].children == 0 && matches!(self[parent].kind, Kind::User) {
            self.remove(parent, contests);
        }
    }
}
