//! What applications tell the quota tree, and what it adds up.

use smallvec::SmallVec;

use crate::resources::Resources;
use crate::time::Time;

/// How hard it is to preempt something. The easiest goes first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum PreemptionClass {
    /// Its application does not want it. Anyone who waits may have it.
    #[default]
    Spare,
    /// No driver can be asked for it: its application is observed, or its driver has not been heard for a while.
    /// Only a guarantee takes it, and does so before it troubles an application that answers.
    Unreachable,
    /// It can leave with no work lost. Those who have less than their share may have it.
    Surplus,
    /// It is part of a minimum, or holds data that cannot move. Only a guarantee takes it.
    Protected,
    /// It belongs to a barrier stage, and goes only with all the others.
    Gang,
    /// It is partly within its tenant's guarantee, and partly beyond.
    Straddling,
    /// It is a driver on the cluster. That cannot be stopped, so taking its capacity passes the cap.
    Driver,
    /// It is wholly within its tenant's guarantee, or its tenant is not preemptible. Only a lowered cap takes it.
    Firm,
}

/// An executor, a driver or a place in the admission queue that could be preempted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reclaimable {
    pub class: PreemptionClass,
    pub size: Resources,
}

/// The state of one application, or of one ticket.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct QuotaUsage {
    /// What the caps have admitted, and is not known to be gone.
    pub used: Resources,
    /// That, less what is leaving, plus its pending allocations.
    pub entitled: Resources,
    pub priority: i32,
    /// The size of the next allocation that each of its profiles could use.
    pub requests: SmallVec<Resources, 1>,
    pub reclaimable: SmallVec<Reclaimable, 1>,
    /// Boxed, since nearly all applications have none.
    pub unenforced: Option<Box<Unenforced>>,
}

/// Amounts that are added up for reports, and that no allocation depends on.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Unenforced {
    /// What exists or may exist, though no cap has admitted it.
    pub overshoot: Resources,
    /// The part of `entitled` that observed applications have, and what they would keep of it if they were attached.
    pub observed: Resources,
    pub observed_if_attached: Resources,
}

impl Unenforced {
    pub fn boxed(self) -> Option<Box<Self>> {
        (self != Self::default()).then(|| Box::new(self))
    }

    pub(super) fn replacing(self, before: &Self, after: &Self) -> Self {
        Self {
            overshoot: self.overshoot - before.overshoot + after.overshoot,
            observed: self.observed - before.observed + after.observed,
            observed_if_attached: self.observed_if_attached - before.observed_if_attached
                + after.observed_if_attached,
        }
    }
}

/// The sums over all that is below one queue. None of them includes overshoot.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    /// What exists or may exist. Caps hold on this.
    pub used: Resources,
    /// That, and the capacity that tenants below do not lend. Containers start only if this leaves headroom.
    pub held: Resources,
    /// What there will be once every release is over and every pending allocation has started. Shares are decided on this.
    pub entitled: Resources,
    /// Guarantees, and what tenants that are not preemptible hold beyond theirs.
    pub firm: Resources,
}

/// A clock that runs at the speed of the borrowed fraction of a tenant's use. An application reads it when it wants to
/// know how long it has borrowed, and so need not be told of each change in its tenant.
#[derive(Clone, Copy, Debug, Default)]
pub struct Borrowing {
    pub fraction: f64,
    pub millis: f64,
    at: Time,
}

impl Borrowing {
    /// With no guarantee above it, all that an application holds is borrowed.
    pub(super) const ALWAYS: Self = Self { fraction: 1.0, millis: 0.0, at: Time(0) };

    pub(super) fn at(self, now: Time) -> Self {
        Self { millis: self.millis + self.fraction * (now - self.at).0 as f64, at: now, ..self }
    }

    pub(super) fn set_fraction(&mut self, now: Time, fraction: f64) {
        *self = Self { fraction, ..self.at(now) };
    }
}
