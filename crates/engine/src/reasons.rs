//! Why things happen. The API, the logs and the driver's own messages all use these values and their text.

use std::fmt;

use crate::conf::ConfError;
use crate::ids::{JobId, ProfileId, RddId, ShuffleId};
use crate::resources::Amount;
use crate::tenants::CLUSTER;
use crate::time::Millis;
use crate::units::{MIB, Mib, count};

/// One limit in the tenant tree.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cap {
    /// Empty for the cluster.
    pub tenant: String,
    /// Set if it is the tenant's limit for each user.
    pub user: Option<String>,
    pub max: Amount,
}

impl fmt::Display for Cap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of {}", whose("max", &self.tenant, self.user.as_deref()), self.max)
    }
}

fn whose(limit: &str, tenant: &str, user: Option<&str>) -> String {
    match (tenant, user) {
        (CLUSTER, _) => format!("the cluster's {limit}"),
        (_, None) => format!("tenant {tenant}'s {limit}"),
        (_, Some(user)) => format!("tenant {tenant}'s {limit} for user {user:?}"),
    }
}

/// Why an application has fewer executors than it wants.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Wait {
    #[error("{0} is reached")]
    AtCap(Cap),
    #[error("its tenant is not preemptible, and what is left of {0} is guaranteed to others")]
    MayNotBorrow(Cap),
    #[error("capacity for {0} executor(s) is allocated to it, and other executors are still leaving it")]
    Pending(u32),
    #[error("its driver skipped the queue, and {0} leaves no capacity for that driver and an executor")]
    DriverDoesNotFit(Cap),
    #[error("{} of {limit} running application(s) is reached", whose("limit", tenant, user.as_deref()))]
    TooManyApplications { tenant: String, user: Option<String>, limit: u32 },
    #[error("a barrier stage needs {executors} executors at once, and {cap} leaves no capacity for them")]
    Gang { executors: u32, cap: Cap },
    #[error("a barrier stage needs {executors} executors at once, but the application may have only {max}")]
    GangAboveMax { executors: u32, max: u32 },
    #[error("launches are backing off after a failure: {0}")]
    Backoff(String),
    #[error("its executors cannot start: {0}")]
    Blocked(String),
    #[error("{0} executors are already starting, which is cluster.max_pending")]
    TooManyPending(u32),
    #[error(
        "its cluster manager has not started {0} executor(s) that it was granted, and may have less capacity than \
         the caps say (see cluster.max and cluster.memory_step)"
    )]
    Unfilled(u32),
    #[error("its driver is out of reach")]
    DriverAbsent,
    #[error("an administrator has paused tenant {0}")]
    Paused(String),
}

impl Wait {
    /// The cap that stands in the way, if one does.
    pub fn cap(&self) -> Option<&Cap> {
        match self {
            Self::AtCap(cap)
            | Self::MayNotBorrow(cap)
            | Self::DriverDoesNotFit(cap)
            | Self::Gang { cap, .. } => Some(cap),
            _ => None,
        }
    }
}

/// Why no wait can get a stage its executors.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Impasse {
    #[error(
        "a barrier stage needs {executors} executors at once, but the application may have only {max} \
         (spark.dynamicAllocation.maxExecutors, spark.executor.instances or spark.cores.max)"
    )]
    GangAboveMax { executors: u32, max: u32 },
    #[error("a barrier stage needs {executors} executors at once, which can never fit {cap}")]
    GangAboveCap { executors: u32, cap: Cap },
    #[error(
        "an executor of resource profile {profile} can never fit {cap} beside the application's other executors. \
         Those hold shuffle files or checkpoints that are needed and cannot move"
    )]
    OwnData { profile: ProfileId, cap: Cap },
}

/// What goes with executors, and has to be run, computed or loaded again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Loss {
    pub tasks: u64,
    pub cached_blocks: u64,
    /// Each is one executor's files of one shuffle.
    pub shuffle_outputs: u64,
    /// How many of the executors held some.
    pub streaming_states: u64,
}

impl Loss {
    pub fn add(&mut self, more: Self) {
        self.tasks += more.tasks;
        self.cached_blocks += more.cached_blocks;
        self.shuffle_outputs += more.shuffle_outputs;
        self.streaming_states += more.streaming_states;
    }
}

impl fmt::Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = [
            (self.tasks > 0).then(|| count(self.tasks, "running task")),
            (self.cached_blocks > 0).then(|| count(self.cached_blocks, "cached block")),
            (self.shuffle_outputs > 0).then(|| "shuffle files".to_owned()),
            (self.streaming_states > 0).then(|| "streaming state".to_owned()),
        ];
        f.write_str(&parts.into_iter().flatten().collect::<Vec<_>>().join(" and "))
    }
}

/// Why an executor is given up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ReleaseCause {
    #[error("idle for longer than the timeout")]
    Idle,
    #[error("its application's tasks fit on fewer executors")]
    Unneeded,
    #[error("no longer wanted, and not yet started")]
    Unwanted,
    #[error("preempted for another application")]
    Preempted,
    #[error("preempted for another application's guarantee")]
    Guarantee,
    #[error("its application needs the capacity for another resource profile")]
    Displaced,
    #[error("its application could never have an executor of another resource profile beside it")]
    InTheWay,
    #[error("a cap is passed")]
    OverCap,
    #[error("it is overshoot, which no cap has admitted")]
    Overshoot,
    #[error("the cluster manager is about to take the container")]
    Terminating,
    #[error("an administrator is draining the host")]
    HostDrained,
}

/// How a driver is asked to give an executor up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ReleaseMode {
    /// The driver checks under its scheduler's lock. Declining changes nothing.
    IfIdle,
    /// No new tasks. One of the other modes follows once its tasks have ended.
    Cordon,
    /// A cordoned, idle executor moves its blocks to its peers, and goes once their locations prove it.
    Migrate,
    /// At once. Its tasks do not count as failed.
    Kill,
    /// Lifts a cordon from an executor whose data has nowhere to go. Another cordon may follow.
    Resume,
}

/// Why an executor is still charged. The text follows its name.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RetentionReason {
    #[error("starting")]
    Starting,
    #[error("kept from starting: {0}")]
    Blocked(String),
    #[error("running {}", count(*.0, "task"))]
    Tasks(u32),
    #[error("holding shuffle {shuffle} of {}", job.map_or("an open SQL query".to_owned(), |job| format!("job {job}")))]
    NeededShuffle { shuffle: ShuffleId, job: Option<JobId> },
    #[error("holding a local checkpoint, which cannot be computed again")]
    Checkpoint,
    #[error("holding a stream's state")]
    StreamingState,
    #[error("holding cached blocks of RDD {0} (spark.dynamicAllocation.cachedExecutorIdleTimeout)")]
    Cache(RddId),
    #[error(
        "holding shuffle {0}, which a later job may read (spark.dynamicAllocation.shuffleTracking.timeout)"
    )]
    Shuffle(ShuffleId),
    #[error("idle, and kept for the minimum of {0} (spark.dynamicAllocation.minExecutors)")]
    Minimum(u32),
    #[error("idle, and kept because dynamic allocation is off")]
    Fixed,
    #[error("idle, and kept because the application wants {}", count(*.0, "executor"))]
    Wanted(u32),
    #[error("idle")]
    Idle,
    #[error("leaving{}{}", after_tasks(*tasks), cause.map(|cause| format!(": {cause}")).unwrap_or_default())]
    Leaving { tasks: u32, cause: Option<ReleaseCause> },
    #[error("kept for a driver that is out of reach")]
    DriverAbsent,
}

fn after_tasks(tasks: u32) -> String {
    if tasks == 0 { String::new() } else { format!(" after {}", count(tasks, "running task")) }
}

/// Why an application is not let in.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error(transparent)]
    Conf(#[from] ConfError),
    #[error("spark.apportion.tenant (or submit's --tenant) is {tenant:?}, but no such tenant is configured")]
    UnknownTenant { tenant: String },
    #[error("an executor of {size} can never fit {cap}: lower {settings}")]
    ExecutorTooLarge { size: Amount, cap: Box<Cap>, settings: String },
    #[error(
        "a driver of {size} and one executor can never fit {cap} together: lower spark.driver.{} or the executor's",
        size.resource
    )]
    DriverTooLarge { size: Amount, cap: Box<Cap> },
    #[error(
        "an ApplicationMaster of {size} and one executor can never fit {cap} together: lower spark.yarn.am.{} or the \
         executor's",
        size.resource
    )]
    ApplicationMasterTooLarge { size: Amount, cap: Box<Cap> },
    #[error("it had another size before the coordinator restarted")]
    ProfileChanged,
    #[error(
        "spark.shuffle.service.enabled is true, but this cluster's hosts run no shuffle service. Set it to false \
         and rely on spark.dynamicAllocation.shuffleTracking.enabled or on decommissioning \
         (spark.decommission.enabled and spark.storage.decommission.enabled), or have the operator run the \
         service and set cluster.shuffle_service = true"
    )]
    NoShuffleService,
    #[error(
        "spark.master names the coordinator, but it launches no executors (cluster.adapter = \"none\"). \
         Set spark.master to your own cluster"
    )]
    NoAdapter,
    #[error(
        "spark.apportion.mode is observe, which needs a master of the application's own: set spark.master to your cluster"
    )]
    NothingToObserve,
    #[error("the token has {0} applications already, which is server.limits.applications_per_token")]
    TooManyForToken(u32),
    #[error("the coordinator has ended this application, so its driver cannot return")]
    Ended,
}

/// Why an application is over.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum EndReason {
    /// These words are stored, and by them an application is known not to have failed.
    #[error("its driver finished")]
    Finished,
    /// In its driver's words.
    #[error("it failed: {0}")]
    Failed(String),
    #[error("its cluster manager has started attempt {0} in its place")]
    Superseded(String),
    #[error("its driver was out of reach for {0}")]
    Orphaned(Millis),
    #[error("it was not admitted in time (spark.apportion.queueTimeout, or its tenant's queue_timeout)")]
    QueueTimeout,
    /// A place in the queue has been taken up by its driver, or its driver never came.
    #[error("it has left the queue")]
    LeftQueue,
    #[error("its place in the queue was preempted, and its driver did not come within the grace period")]
    PlaceRevoked,
    #[error("an administrator ended it")]
    ByAdministrator,
    #[error("its token has been revoked")]
    Revoked,
    #[error("executors failed to start {attempts} times in a row. The last one: {last}")]
    LaunchesFailed { attempts: u32, last: Exit },
    #[error("the cluster manager will never accept its executors: {0}")]
    LaunchInvalid(String),
    #[error("resource profile {0} cannot be used: {1}")]
    BadProfile(ProfileId, Refusal),
    #[error("it has more than {limit} {what}")]
    OverLimit { what: &'static str, limit: u64 },
    #[error(
        "what its token's drivers have reported takes more than {}, which is server.limits.memory_per_token",
        Mib(*.0 / MIB)
    )]
    TokenMemory(u64),
}

/// Something that the application's owner should know. Each is sent once, and a loss whenever there is one.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Warning {
    #[error(
        "nothing but the cluster's size limits this application: set spark.dynamicAllocation.maxExecutors, \
         or have the operator give its tenant a max"
    )]
    NoMaximum,
    #[error(
        "spark.executor.instances raises the initial number of executors to {0}, although dynamic allocation \
         is on; unset it to start smaller"
    )]
    InstancesRaiseStart(u32),
    #[error(
        "cached data keeps {0} idle executor(s) that would otherwise leave: unpersist it, or set \
         spark.dynamicAllocation.cachedExecutorIdleTimeout"
    )]
    CacheKeepsExecutors(usize),
    #[error("its tenant's ceilings lower these settings: {}", .0.join(", "))]
    Ceilings(Vec<&'static str>),
    #[error("these settings have no effect under the adaptive policy: {}", .0.join(", "))]
    NotAdaptive(Vec<&'static str>),
    /// As the timeline tells it.
    #[error("the application {0}")]
    Loss(String),
}

/// What the cluster manager says of a container.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ContainerEvent {
    /// It exists, and nothing is known to be wrong with it. `node` is the machine that it is on.
    Present { node: Option<String> },
    /// No node has capacity for it.
    Unschedulable(String),
    /// It has a node, and cannot start there, as when its image cannot be pulled.
    CannotStart(String),
    /// It is about to be lost, as in an eviction.
    Terminating(String),
    /// It has ended, and takes no capacity any more.
    Exited(Exit),
}

/// How a container ended.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Exit {
    pub cause: ExitCause,
    pub code: Option<i32>,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExitCause {
    /// It exited with status 0.
    Completed,
    Failed,
    OutOfMemory,
    /// Something outside the application stopped it.
    Evicted,
    /// It is gone, and nothing says why.
    Vanished,
}

impl Exit {
    pub fn new(cause: ExitCause, message: impl Into<String>) -> Self {
        Self { cause, code: None, message: message.into() }
    }

    /// Whether Spark should count the executor's tasks as failed. As in Spark, an unexplained loss counts:
    /// a task that kills its executors must not be retried for ever.
    pub fn caused_by_application(&self) -> bool {
        self.cause != ExitCause::Evicted
    }
}

/// Why a launch certainly created nothing. A launch of unknown outcome is not reported: it is repeated.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LaunchError {
    /// It may work later, as when a quota is full.
    #[error("{0}")]
    Refused(String),
    /// It will not work until someone changes the application or the cluster.
    #[error("{0}")]
    Invalid(String),
}
