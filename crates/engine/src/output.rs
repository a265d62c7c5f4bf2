//! What the engine asks of the world.

use crate::history::RunHistory;
use crate::ids::{AppId, ContainerId, ExecutorId, ProfileId, TaskId};
pub use crate::reasons::ReleaseMode;
use crate::reasons::{EndReason, Exit, Impasse, Wait, Warning};
use crate::registration::Registration;
use crate::resources::Shape;
use crate::tenants::TenantSpec;
use crate::time::{Millis, Time};
use crate::timeline::{Timeline, TimelineEvent};
use crate::usage::Usage;

/// Store `records` first, all or nothing. Only then carry out `effects`, in order.
#[derive(Clone, Debug, Default, PartialEq)]
#[must_use]
pub struct Output {
    pub records: Vec<(Time, Record)>,
    pub effects: Vec<Effect>,
    /// For metrics and traces, which need not wait for the store.
    pub timeline: Vec<(Time, AppId, TimelineEvent)>,
}

/// A change that must survive a restart.
#[derive(Clone, Debug, PartialEq)]
pub enum Record {
    Admitted(AppId, Box<Registration>),
    Ended(AppId, EndReason),
    /// Nothing of it is left anywhere, so it need not be recovered.
    Closed(AppId),
    Used(Box<Usage>),
    /// Replaces the one before.
    Timeline(AppId, Box<Timeline>),
    /// What a run has shown, for later runs with this key. Replaces the one before.
    RunRecorded(String, Box<RunHistory>),
    Paused {
        tenant: String,
        paused: bool,
    },
    /// The intent to launch. The container is charged from here until `Gone`.
    Requested(Launch),
    Launched(ContainerId),
    Gone(ContainerId, Exit),
    /// How many executors of one profile an attached or observed application is charged for, and how many of those no
    /// cap has admitted.
    Charged {
        app: AppId,
        profile: ProfileId,
        shape: Shape,
        executors: u32,
        overshoot: u32,
    },
    /// Whether the caps have admitted a driver that runs on the cluster.
    DriverCharged {
        app: AppId,
        is_admitted: bool,
    },
    /// How long the application's driver has been out of reach, or 0 once it is back.
    Absent(AppId, Millis),
    /// The tenants' limits. They replace the ones before.
    Tenants(Vec<TenantSpec>),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    /// Answer with `Engine::handle_launched`. May be repeated for one container after a restart.
    Launch(Launch),
    /// Answer with `Engine::handle_container_event` once the container is gone.
    Stop(ContainerId),
    /// Answer with `Engine::handle_cleaned_up`. It is repeated after a restart until then.
    CleanUp(AppId),
    Tell(AppId, Message),
    /// The application has ended, and nothing of it runs.
    Forget(AppId),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Launch {
    pub container: ContainerId,
    /// For a warm container, its pool's place in `Options::warm`.
    pub profile: ProfileId,
    pub shape: Shape,
    pub heap_mib: u64,
    /// An earlier try may have made the container.
    pub is_repeat: bool,
    /// Nothing is to be created: this warm container becomes the executor. It keeps its name in all that is said to
    /// the cluster manager, and by it.
    pub warm: Option<ExecutorId>,
}

impl Launch {
    /// It is for a warm pool, and not for an application.
    pub fn is_warm(&self) -> bool {
        self.container.is_warm()
    }
}

/// For a driver. One that is not connected misses nothing that it needs.
#[derive(Clone, Debug, PartialEq)]
pub enum Message {
    Welcome(Welcome),
    /// A place in the queue has its slot and its minimum, so its driver may be started.
    Admitted,
    Grant(Grant),
    Release(Release),
    Lost(Vec<(ExecutorId, Exit)>),
    Warning(Warning),
    /// The stages of `profile` that wait can never run, so their jobs should fail. If `barrier_tasks` is above 0, that
    /// holds only for barrier stages of at least so many tasks.
    Impasse {
        profile: ProfileId,
        barrier_tasks: u32,
        impasse: Impasse,
    },
    Ended(EndReason),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Welcome {
    pub default_parallelism: u32,
    pub initial_executors: u32,
}

/// What an application may have. Each grant replaces the one before.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Grant {
    pub generation: u64,
    pub executors: Vec<(ProfileId, u32)>,
    /// The only executors that a managed driver may let register.
    pub starting: Vec<ExecutorId>,
    pub wait: Option<Wait>,
}

/// Asks a driver to give executors up. Answer with `Engine::handle_release_answer`.
#[derive(Clone, Debug, PartialEq)]
pub struct Release {
    pub mode: ReleaseMode,
    pub executors: Vec<ExecutorId>,
    /// The decision knew of no task from this id on. An executor that has run one is not idle.
    pub next_task: TaskId,
    /// For a migration: if a cached block cannot be copied, the executor stays and the migration is declined.
    pub keeps_cache: bool,
}
