//! Adapters: what starts and stops containers on one kind of cluster.

mod calls;
pub mod process;

use std::collections::BTreeSet;
use std::sync::Arc;

use apportion_engine::output::Launch;
use apportion_engine::reasons::{Exit, LaunchError};
use apportion_engine::{AppId, ContainerId};
use apportion_proto::ExecutorCommand;
use async_trait::async_trait;
pub use calls::{Call, Calls, calls};
use futures_util::stream::BoxStream;

use crate::config::Account;

#[derive(Debug, thiserror::Error)]
pub enum AdapterError {
    /// The launch certainly created nothing.
    #[error(transparent)]
    Launch(#[from] LaunchError),
    /// The call may or may not have taken effect, so it will be repeated.
    #[error("{0}")]
    Unknown(String),
}

/// How to start any executor of one application. It may hold secrets, so it has no `Debug`.
#[derive(Default)]
pub struct Template {
    pub spark_id: String,
    pub command: ExecutorCommand,
    /// A shuffle service reads its executors' files after they have gone.
    pub files_outlive_executors: bool,
    /// From the operator's configuration, never from the driver.
    pub run_as: Option<Account>,
}

/// Everything about one container.
#[derive(Clone)]
pub struct ContainerSpec {
    pub launch: Launch,
    pub template: Arc<Template>,
}

impl ContainerSpec {
    /// The main class and its arguments.
    pub fn executor_arguments(&self, hostname: Option<&str>) -> Vec<String> {
        let Self { launch, template } = self;
        let options = [
            ("--driver-url", template.command.driver_url.clone()),
            ("--executor-id", launch.container.executor.to_string()),
            ("--cores", launch.shape.cores.to_string()),
            ("--app-id", template.spark_id.clone()),
            ("--resourceProfileId", launch.profile.to_string()),
        ];
        let options = options.into_iter().chain(hostname.map(|hostname| ("--hostname", hostname.to_owned())));
        let main = "org.apache.spark.executor.CoarseGrainedExecutorBackend".to_owned();
        std::iter::once(main).chain(options.flat_map(|(name, value)| [name.to_owned(), value])).collect()
    }
}

/// One kind of cluster. Every call must be safe to repeat. Retries, timeouts and limits are added around it.
///
/// An adapter sees only the containers of its own cluster id.
#[async_trait]
pub trait Adapter: Send + Sync + 'static {
    /// Creates the container, unless it exists.
    async fn launch(&self, spec: &ContainerSpec) -> Result<(), AdapterError>;

    /// Returns only once the container is gone, since its room is then given to another.
    async fn stop(&self, container: ContainerId) -> Result<(), AdapterError>;

    /// The containers that exist and have not ended.
    async fn list(&self) -> Result<BTreeSet<ContainerId>, AdapterError>;

    /// Exits from now on. End the stream if one may have been missed: a listing follows every watch.
    async fn watch(&self) -> Result<BoxStream<'static, (ContainerId, Exit)>, AdapterError>;

    /// Removes what an application left behind, once all its containers are gone.
    async fn clean_up(&self, app: AppId) -> Result<(), AdapterError>;
}
