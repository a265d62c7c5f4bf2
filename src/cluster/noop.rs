//! The `noop` adapter, for load tests: its containers are only names.

use std::collections::BTreeSet;
use std::sync::{Mutex, MutexGuard, PoisonError};

use apportion_engine::{AppId, ContainerId, Recovered};
use async_trait::async_trait;
use futures_util::{StreamExt, stream};

use super::{Adapter, AdapterError, ContainerSpec, Stopping, Watch};

pub struct NoopAdapter(Mutex<BTreeSet<ContainerId>>);

impl NoopAdapter {
    /// Whatever was running before a restart still is.
    pub fn open(recovered: &Recovered) -> Self {
        let containers = recovered.applications.iter().flat_map(|app| {
            app.containers.iter().map(|container| ContainerId { app: app.id, executor: container.executor })
        });
        Self(Mutex::new(containers.collect()))
    }

    fn containers(&self) -> MutexGuard<'_, BTreeSet<ContainerId>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[async_trait]
impl Adapter for NoopAdapter {
    async fn launch(&self, spec: &ContainerSpec) -> Result<(), AdapterError> {
        self.containers().insert(spec.launch.container);
        Ok(())
    }

    async fn stop(&self, container: ContainerId) -> Result<Stopping, AdapterError> {
        self.containers().remove(&container);
        Ok(Stopping::Gone)
    }

    async fn watch(&self) -> Result<Watch, AdapterError> {
        Ok(Watch { containers: self.containers().clone(), notices: stream::pending().boxed() })
    }

    async fn clean_up(&self, _: AppId) -> Result<(), AdapterError> {
        Ok(())
    }
}
