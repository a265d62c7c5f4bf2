//! The engine's own settings.

use super::WarmPool;
use crate::time::Millis;

/// What the operator says of the cluster, beside its tenants.
#[derive(Clone, Debug, PartialEq)]
pub struct Options {
    /// An adapter launches executors, so managed applications are welcome.
    pub launches: bool,
    /// The adapter's hosts run Spark's external shuffle service.
    pub shuffle_service: bool,
    /// How long an application whose driver is out of reach keeps its executors.
    pub orphan_timeout: Millis,
    /// How long a container may take to register.
    pub start_timeout: Millis,
    /// How long a container may be unschedulable, or otherwise kept from starting.
    pub pending_timeout: Millis,
    /// How many of one application's containers of one profile may be starting at once.
    pub max_pending: u32,
    /// How long after a lowered grant an attached application's executors may still arrive.
    pub settle_time: Millis,
    pub applications_per_token: u32,
    /// A reload may change only their counts.
    pub warm: Vec<WarmPool>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            launches: true,
            shuffle_service: false,
            orphan_timeout: Millis::from_secs(3600),
            start_timeout: Millis::from_secs(600),
            pending_timeout: Millis::from_secs(300),
            max_pending: u32::MAX,
            settle_time: Millis::from_secs(30),
            applications_per_token: 20_000,
            warm: Vec::new(),
        }
    }
}
