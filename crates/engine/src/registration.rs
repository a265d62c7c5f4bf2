//! Who an application is.

use serde::{Deserialize, Serialize};

use crate::conf::SparkConf;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    /// The coordinator's adapter launches the executors.
    #[default]
    Managed,
    /// The application's own cluster manager does, up to a total that the coordinator grants.
    Attached,
    /// The same, up to whatever Spark's own allocator asks for. The coordinator only counts.
    Observe,
}

/// What a driver says of itself when it connects. All of it is stored, so it holds no secret.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Registration {
    /// Spark's application id.
    pub spark_id: String,
    pub attempt: String,
    pub name: String,
    pub user: String,
    pub tenant: String,
    pub mode: Mode,
    pub conf: SparkConf,
    /// Shuffle files go to storage that outlives the executors.
    pub remote_shuffle: bool,
    /// Empty if its driver does not say.
    pub spark_version: String,
    pub agent_version: String,
    /// The id of the token that it came with.
    pub token: String,
    /// Where the operator has its containers put. It is stored so that they are found whatever the configuration becomes.
    pub namespace: Option<String>,
    /// How a managed application's executors run. Rows that 0.1.0 stored have none.
    pub runtime: Option<AdmittedRuntime>,
    /// `Options::memory_step_mib` at its admission.
    pub memory_step_mib: u64,
    /// It is a place in the queue, with no driver behind it. Those are never stored.
    #[serde(skip)]
    pub queued: bool,
    /// A hash of the driver's resume token, by which it is known when it returns.
    pub resume_key: String,
    /// The places in `Options::warm` of the pools whose JVMs are started as its own would be.
    #[serde(skip)]
    pub warm_pools: Vec<usize>,
}

impl Registration {
    /// Whether its cluster manager has started it in place of `other`. YARN numbers its attempts.
    pub(crate) fn supersedes(&self, other: &Self) -> bool {
        let number = |who: &Self| who.attempt.parse::<u64>().ok();
        self.spark_id == other.spark_id
            && (&self.token, &self.tenant, &self.user) == (&other.token, &other.tenant, &other.user)
            && number(other).is_some_and(|earlier| Some(earlier) < number(self))
    }
}

/// What the operator's configuration said at an application's admission. It holds until the application ends.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct AdmittedRuntime {
    /// A user id and a group id.
    pub run_as: Option<(u32, u32)>,
    pub image: Option<String>,
    pub service_account: Option<String>,
}

/// How a hello relates to what came before.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Arrival {
    /// A driver that has not been welcomed yet. `ticket_key` is the resume key of its place in the queue.
    New { ticket_key: Option<String> },
    /// A driver that has.
    Returning,
    /// No driver yet: one will be started once this is admitted.
    Queue,
}

impl Arrival {
    pub const NEW: Self = Self::New { ticket_key: None };
}
