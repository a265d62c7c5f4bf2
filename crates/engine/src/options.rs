//! The engine's own settings.

use crate::resources::Shape;
use crate::time::Millis;

/// One `[[cluster.warm]]` table.
#[derive(Clone, Debug, PartialEq)]
pub struct WarmPool {
    pub count: u32,
    pub shape: Shape,
    pub heap_mib: u64,
}

/// What the operator says of the cluster, beside its tenants.
#[derive(Clone, Debug, PartialEq)]
pub struct Options {
    /// An adapter launches executors, so managed applications are welcome.
    pub launches: bool,
    /// The adapter's hosts run Spark's external shuffle service.
    pub shuffle_service: bool,
    /// The cluster manager rounds each container's memory up to a multiple of this, unless it is 0.
    pub memory_step_mib: u64,
    /// How long an application whose driver is out of reach keeps its executors.
    pub orphan_timeout: Millis,
    /// How long an attached or observed application stays charged while its driver is out of reach.
    pub absence_timeout: Millis,
    /// How long a migration may hold up other releases. After that, shuffle files that no job needs are given up.
    pub migration_timeout: Millis,
    /// How long a container may take to register.
    pub start_timeout: Millis,
    /// How long a container may be unschedulable, or otherwise kept from starting.
    pub pending_timeout: Millis,
    /// How many of one application's containers of one profile may be starting at once.
    pub max_pending: u32,
    /// How long after a lowered grant an attached application's executors may still arrive.
    pub settle_time: Millis,
    pub applications_per_token: u32,
    /// The bytes that it may take to keep what one token's drivers have reported.
    pub memory_per_token: u64,
    /// A reload may change only their counts.
    pub warm: Vec<WarmPool>,
    /// The engine replays a trace, to be compared with Spark's own allocator. So it accepts whatever Spark accepts,
    /// releases idle executors even if they hold needed data, and keeps no usage.
    pub is_trace: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            launches: true,
            shuffle_service: false,
            memory_step_mib: 0,
            orphan_timeout: Millis::from_secs(3600),
            absence_timeout: Millis::from_secs(120),
            migration_timeout: Millis::from_secs(60),
            start_timeout: Millis::from_secs(600),
            pending_timeout: Millis::from_secs(300),
            max_pending: u32::MAX,
            settle_time: Millis::from_secs(30),
            applications_per_token: 20_000,
            memory_per_token: 384 << 20,
            warm: Vec::new(),
            is_trace: false,
        }
    }
}
