//! What applications in observe mode hold beyond what the caps would have let them.
//!
//! It takes room like any other charge. But nothing is drained because of it, or a pilot could cost others their work.

use super::{NodeId, Shares};
use crate::resources::Resources;

impl Shares {
    pub fn unadmitted(&self, at: NodeId) -> Resources {
        self.unadmitted.get(&at).copied().unwrap_or_default()
    }

    pub fn set_unadmitted(&mut self, app: NodeId, amount: Resources) {
        let before = self.unadmitted(app);
        for at in self.path(app).filter(|_| amount != before).collect::<Vec<_>>() {
            match self.unadmitted(at) - before + amount {
                total if total == Resources::ZERO => self.unadmitted.remove(&at),
                total => self.unadmitted.insert(at, total),
            };
        }
    }

    pub fn admitted_use(&self, at: NodeId) -> Resources {
        self.totals(at).used - self.unadmitted(at)
    }

    /// The most that an application could hold if nothing were unadmitted, and nothing were taken back for it.
    pub fn room_for_observed(&self, app: NodeId) -> Resources {
        let admitted = |at| self.totals(at).entitled - self.unadmitted(at);
        self.path(app)
            .map(|at| self.max(at) - (admitted(at) - admitted(app)))
            .fold(Resources::UNLIMITED, Resources::least)
    }
}
