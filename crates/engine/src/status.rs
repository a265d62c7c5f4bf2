//! A view of the engine, for people.

use crate::ids::AppId;
use crate::reasons::Wait;
use crate::registration::Mode;
use crate::resources::Amounts;

#[derive(Clone, Debug, PartialEq)]
pub struct TenantStatus {
    /// Empty for the cluster.
    pub name: String,
    pub used: Amounts,
    pub guaranteed: Amounts,
    pub max: Amounts,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum State {
    /// It waits to be admitted, and has no driver yet.
    Queued,
    /// Room is held for it while its driver starts.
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
    pub name: String,
    pub user: String,
    pub tenant: String,
    pub mode: Mode,
    pub priority: i32,
    pub state: State,
    pub pending_tasks: u64,
    pub running_tasks: u64,
    pub wanted: u32,
    pub starting: u32,
    pub running: u32,
    pub leaving: u32,
    pub charged: Amounts,
    pub wait: Option<Wait>,
}
