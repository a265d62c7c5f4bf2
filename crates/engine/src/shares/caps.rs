//! Whether there is room under the caps, and which one stands in the way.

use super::node::{Kind, Node};
use super::{NodeId, ROOT, Shares, Shortage, Totals};
use crate::reasons::{Cap, Wait};
use crate::resources::Resources;

impl Shares {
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

    pub(super) fn cap(&self, node: &Node, dimension: usize) -> Cap {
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
