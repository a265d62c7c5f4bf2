//! What the stored records add up to, from which a new coordinator picks up.

use std::collections::BTreeSet;

use crate::history::RunHistory;
use crate::ids::{AppId, ExecutorId, ProfileId};
use crate::registration::Registration;
use crate::resources::{Amounts, Shape};
use crate::tenants::TenantSpec;
use crate::time::Millis;
use crate::timeline::Timeline;
use crate::usage::Reading;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Recovered {
    pub last_app: AppId,
    /// Those that have not been closed.
    pub applications: Vec<RecoveredApplication>,
    /// As the last coordinator had them, for the sake of any that is no longer configured.
    pub tenants: Vec<TenantSpec>,
    pub paused_tenants: BTreeSet<String>,
    /// The warm containers that no application has been assigned, and the highest number that any has had.
    pub warm: Vec<RecoveredContainer>,
    pub last_warm: ExecutorId,
    /// The oldest first.
    pub history: Vec<(String, RunHistory)>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct RecoveredApplication {
    pub id: AppId,
    pub registration: Registration,
    pub ended: bool,
    /// How long its driver had been out of reach.
    pub absence: Millis,
    pub last_executor: ExecutorId,
    pub containers: Vec<RecoveredContainer>,
    pub charges: Vec<RecoveredCharge>,
    pub driver_is_overshoot: bool,
    pub meters: Vec<(ProfileId, Shape, Reading)>,
    pub timeline: Timeline,
}

#[derive(Clone, Debug, PartialEq)]
pub struct RecoveredContainer {
    pub executor: ExecutorId,
    pub profile: ProfileId,
    pub shape: Shape,
    pub launched: bool,
    pub warm: Option<ExecutorId>,
}

/// What an attached or observed application was charged for one profile.
#[derive(Clone, Debug, PartialEq)]
pub struct RecoveredCharge {
    pub profile: ProfileId,
    pub shape: Shape,
    pub executors: u32,
    /// The part of `executors` that no cap had admitted.
    pub overshoot: u32,
}

impl RecoveredApplication {
    pub(crate) fn executors(&self) -> u64 {
        self.containers.len() as u64
            + self.charges.iter().map(|charge| u64::from(charge.executors)).sum::<u64>()
    }
}

impl Recovered {
    /// The limits that a tenant last had. If none were stored, its applications may keep what they hold, or have one
    /// executor each so that they can finish.
    pub(crate) fn last_spec(&self, name: &str) -> TenantSpec {
        if let Some(stored) = self.tenants.iter().find(|spec| spec.name == name) {
            return stored.clone();
        }
        let is_within = |tenant: &str| crate::tenants::path_up(tenant).any(|above| above == name);
        let within = self.applications.iter().filter(|app| is_within(&app.registration.tenant));
        let executors = within.map(|app| app.executors().max(1)).sum();
        TenantSpec { max: Amounts::from([("executors", executors)]), ..TenantSpec::named(name) }
    }
}
