//! A cluster manager whose calls go on after their caller has died, and whose answers get lost.

use apportion::cluster::{Adapter, AdapterError, ContainerSpec, Stopping, Watch};
use apportion::store::Epoch;
use apportion_engine::reasons::LaunchError;
use apportion_engine::{AppId, ContainerId};
use async_trait::async_trait;
use futures_util::{StreamExt, stream};
use tokio::sync::mpsc;

use super::world::{Sim, World};

/// One term's connection to it.
pub struct Cluster {
    pub sim: Sim,
    pub coordinator: usize,
    pub epoch: Epoch,
}

impl Cluster {
    /// A request that a frozen coordinator was in the middle of sending arrives when it wakes.
    async fn call<T: Send + 'static>(
        &self,
        lost: &'static str,
        act: impl FnOnce(&mut World) -> T + Send + 'static,
    ) -> Result<T, AdapterError> {
        let (sim, coordinator, unknown) =
            (self.sim.clone(), self.coordinator, || Err(AdapterError::Unknown(lost.to_owned())));
        if sim.fault(lost, 0.03) {
            return unknown();
        }
        let request = tokio::spawn(async move {
            sim.latency().await;
            let (clock, awake) = sim.with(|world| (world.clock, world.frozen_until[coordinator]));
            clock.sleep_until(Some(awake)).await;
            let done = sim.step(act);
            sim.latency().await;
            done
        });
        let done = request.await.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()));
        if self.sim.fault(lost, 0.05) { unknown() } else { Ok(done) }
    }
}

impl World {
    /// A late launch is charged to nobody from when its write-off is stored.
    pub fn find_strays(&mut self) {
        let now = self.now();
        for id in self.late_launches.extract_if(.., |id| !self.tables.has_intent(*id)) {
            if let Some(container) = self.containers.get_mut(&id) {
                container.stray_since.get_or_insert(now);
            }
            if let Some((_, is_charged)) = self.warm.waiting.get_mut(&id) {
                *is_charged = false;
            }
        }
    }
}

#[async_trait]
impl Adapter for Cluster {
    async fn launch(&self, spec: &ContainerSpec) -> Result<(), AdapterError> {
        let (id, owner) = (spec.launch.container, spec.template.spark_id.parse().ok());
        self.sim.with(|world| {
            assert_eq!(world.tables.heartbeat.epoch, self.epoch, "a deposed leader launches {id:?}");
            assert!(world.tables.has_intent(id), "{id:?} is launched, and is not stored");
        });
        let epoch = self.epoch;
        let launch = move |world: &mut World| {
            if world.tables.heartbeat.epoch != epoch && !world.managed_containers().any(|name| name == id) {
                world.late_launches.push(id);
            }
            if !world.managed_containers().any(|name| name == id) && world.fault("refusal", 0.03) {
                return Err(LaunchError::Refused("quota".to_owned()).into());
            }
            match owner {
                Some(owner) => world.create(id, owner),
                None => world.create_warm(id),
            }
            Ok(())
        };
        self.call("unknown launch", launch).await?
    }

    async fn assign_warm(&self, warm: ContainerId, spec: &ContainerSpec) -> anyhow::Result<()> {
        let (id, owner) = (spec.launch.container, spec.template.spark_id.parse().unwrap());
        self.sim.with(|world| assert!(world.tables.has_intent(id), "{id:?} is assigned, and is not stored"));
        anyhow::ensure!(
            self.call("unknown warm assignment", move |world| world.assign_warm(warm, id, owner)).await?,
            "it has ended"
        );
        Ok(())
    }

    async fn stop(&self, id: ContainerId) -> Result<Stopping, AdapterError> {
        let stop = move |world: &mut World| {
            world.stop(id);
            if world.managed_containers().any(|name| name == id) { Stopping::Leaving } else { Stopping::Gone }
        };
        self.call("unknown stop", stop).await
    }

    async fn watch(&self) -> Result<Watch, AdapterError> {
        let (sender, notices) = mpsc::unbounded_channel();
        let list = |world: &mut World| {
            world.watches.push(sender);
            world.managed_containers().collect()
        };
        let containers = self.call("failed listing", list).await?;
        let next = async |(sim, mut notices): (Sim, mpsc::UnboundedReceiver<_>)| {
            let notice = notices.recv().await.filter(|_| !sim.fault("broken watch", 0.03))?;
            sim.latency().await;
            Some((notice, (sim, notices)))
        };
        Ok(Watch { containers, notices: stream::unfold((self.sim.clone(), notices), next).boxed() })
    }

    async fn clean_up(&self, _: AppId) -> Result<(), AdapterError> {
        self.call("unknown clean-up", |_| ()).await
    }
}
