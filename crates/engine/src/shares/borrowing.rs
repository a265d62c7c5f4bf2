//! How long each tenant has held more than its guarantee, so that its applications need not be told of each change.

use super::node::Node;
use super::{NodeId, Shares};
use crate::resources::Resources;
use crate::time::Time;

/// A clock that runs at the speed of the borrowed fraction of a node's use.
#[derive(Clone, Copy, Debug, Default)]
pub struct Borrowing {
    pub fraction: f64,
    pub millis: f64,
    at: Time,
}

impl Borrowing {
    fn at(self, now: Time) -> Self {
        Self { millis: self.millis + self.fraction * (now - self.at).0 as f64, at: now, ..self }
    }
}

impl Shares {
    /// The nearest tenant with a guarantee, which is the one that an application's use is held against.
    pub(super) fn guarantor(&self, from: NodeId) -> Option<NodeId> {
        self.path(from).find(|id| self.nodes[id.0].guaranteed != Resources::ZERO)
    }

    /// With no guarantee above it, all that an application holds is borrowed.
    pub fn borrowing(&self, now: Time, app: NodeId) -> Borrowing {
        let always = Borrowing { fraction: 1.0, ..Borrowing::default() };
        self.nodes[app.0].guarantor.map_or(always, |id| self.nodes[id.0].borrowing).at(now)
    }

    /// Call it when the application's use has changed.
    pub(super) fn note_borrowing(&mut self, now: Time, app: NodeId) {
        let mut next = self.nodes[app.0].guarantor;
        while let Some(id) = next {
            let node: &mut Node = &mut self.nodes[id.0];
            let fraction = node.totals.used.fraction_beyond(node.guaranteed);
            (node.borrowing, next) = (Borrowing { fraction, ..node.borrowing.at(now) }, node.guarantor);
        }
    }
}
