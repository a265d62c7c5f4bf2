//! A view of the engine, for people.

use crate::ids::{AppId, ExecutorId};
use crate::reasons::{RetentionReason, Wait};
use crate::registration::Mode;
use crate::resources::{Amount, Amounts};
use crate::time::Time;
use crate::timeline::Timeline;

#[derive(Clone, Debug, PartialEq)]
pub struct TenantStatus {
    /// Empty for the cluster.
    pub name: String,
    pub used: Amounts,
    /// The part of `used` that no cap has admitted. It lists only the resources of which there is some.
    pub overshoot: Amounts,
    pub guaranteed: Amounts,
    pub max: Amounts,
    pub paused: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum State {
    /// It waits to be admitted, and has no driver yet.
    Queued,
    /// Capacity is held for it while its driver starts.
    Admitted,
    #[default]
    Running,
    Absent,
    Ending,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ApplicationStatus {
    pub id: AppId,
    pub spark_id: String,
    pub attempt: String,
    pub name: String,
    pub user: String,
    pub tenant: String,
    pub mode: Mode,
    pub spark_version: String,
    pub agent_version: String,
    /// In observe mode: how many executors it would have if it were attached.
    pub would_hold: Option<u32>,
    /// It is in observe mode, and its tenant is not.
    pub escapes_enforcement: bool,
    pub priority: i32,
    pub state: State,
    pub pending_tasks: u64,
    pub running_tasks: u64,
    pub wanted: u32,
    pub starting: u32,
    pub running: u32,
    pub leaving: u32,
    pub charged: Amounts,
    /// The part of `charged` that no cap has admitted. It lists only the resources of which there is some.
    pub overshoot: Amounts,
    pub wait: Option<Wait>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ExecutorStatus {
    pub id: ExecutorId,
    /// As Spark names it. Empty until it has registered.
    pub host: String,
    /// As the cluster manager names it, if it does.
    pub node: Option<String>,
    pub stay: RetentionReason,
    /// When it will be given up, if nothing changes.
    pub goes_at: Option<Time>,
}

/// An application that has some of the capacity that another waits for.
#[derive(Clone, Debug, PartialEq)]
pub struct Holder {
    pub spark_id: String,
    pub tenant: String,
    pub amount: Amount,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Explanation {
    pub status: ApplicationStatus,
    pub executors: Vec<ExecutorStatus>,
    /// The largest few that the asker may see.
    pub holders: Vec<Holder>,
    /// What all the rest hold together.
    pub held_by_others: Option<Amount>,
    pub timeline: Timeline,
}
