//! Adapters: what starts and stops containers on one kind of cluster.

mod calls;
pub mod class_data;
pub mod docker;
mod exit;
pub mod external;
mod in_image;
pub mod kubernetes;
mod log_end;
mod names;
pub mod noop;
pub mod process;
mod spec;
pub mod warm;

use std::collections::BTreeSet;

use apportion_engine::reasons::{ContainerEvent, LaunchError};
use apportion_engine::{AppId, ContainerId};
use async_trait::async_trait;
pub use calls::{Calls, calls};
use futures_util::stream::BoxStream;
pub use spec::{ContainerSpec, EXECUTOR_ID, Template};

/// As much of the end of a log as is shown.
const LOG_LINES: u32 = 10_000;
const LOG_BYTES: usize = 2 << 20;

#[derive(Debug, thiserror::Error)]
pub enum AdapterError {
    /// The launch certainly created nothing.
    #[error(transparent)]
    Launch(#[from] LaunchError),
    /// The call may or may not have taken effect, so it will be repeated.
    #[error("{0}")]
    Unknown(String),
}

fn unknown(error: impl Into<anyhow::Error>) -> AdapterError {
    AdapterError::Unknown(format!("{:#}", error.into()))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stopping {
    /// Its capacity is given to another at once.
    Gone,
    /// The watch will report its exit.
    Leaving,
}

pub struct Watch {
    /// Every container that may take capacity. One that has ended is listed too if its exit is among the notices.
    pub containers: BTreeSet<ContainerId>,
    /// All that has happened since the listing, or since before it. End it if something may have been missed.
    pub notices: BoxStream<'static, (ContainerId, ContainerEvent)>,
}

/// One kind of cluster. Every call must be safe to repeat. Retries, timeouts and limits are added around it.
///
/// An adapter sees only the containers of its own cluster id, and removes those that have ended.
#[async_trait]
pub trait Adapter: Send + Sync + 'static {
    /// Creates the container, unless it exists.
    async fn launch(&self, spec: &ContainerSpec) -> Result<(), AdapterError>;

    /// Has a warm container become the executor of `spec`. One that has become it already ignores this.
    async fn assign_warm(&self, _warm: ContainerId, _spec: &ContainerSpec) -> anyhow::Result<()> {
        anyhow::bail!("this adapter has no warm pools")
    }

    async fn stop(&self, container: ContainerId) -> Result<Stopping, AdapterError>;

    /// Lists the containers, and follows them from then on.
    async fn watch(&self) -> Result<Watch, AdapterError>;

    /// The end of the container's output, if that is still kept.
    async fn log(&self, _container: ContainerId) -> anyhow::Result<Option<String>> {
        Ok(None)
    }

    /// Removes what an application left behind, once all its containers are gone.
    async fn clean_up(&self, app: AppId) -> Result<(), AdapterError>;
}
