//! A database that is slow, goes down, and hides commits that worked.

use apportion::store::{Epoch, Heartbeat, Journal, StoreError};
use apportion_engine::output::Record;
use apportion_engine::{AppId, ContainerId, Recovered, RecoveredContainer, Time};
use apportion_testkit::stored::Stored;
use async_trait::async_trait;

use super::world::{Sim, millis};

#[derive(Default)]
pub struct Tables {
    pub stored: Stored,
    pub heartbeat: Heartbeat,
    last_commit: i64,
    down_until: Time,
}

impl Tables {
    pub fn has_intent(&self, id: ContainerId) -> bool {
        let recovered = &self.stored.recovered;
        let apps = recovered.applications.iter().map(|app| (app.id, &app.containers));
        apps.chain([(AppId::WARM, &recovered.warm)]).any(|(app, containers)| {
            let is_it = |stored: &RecoveredContainer| {
                (app, stored.executor) == (id.app, id.executor)
                    || stored.warm.map(ContainerId::warm) == Some(id)
            };
            containers.iter().any(is_it)
        })
    }

    fn beat(&mut self, epoch: Epoch) -> Result<(), StoreError> {
        let leads = self.heartbeat.epoch == epoch && self.heartbeat.beats > 0;
        leads.then(|| self.heartbeat.beats += 1).ok_or(StoreError::Fenced)
    }
}

pub struct Database(pub Sim);

impl Database {
    async fn call<T>(
        &self,
        hidden: &'static str,
        statement: impl FnOnce(&mut Tables) -> Result<T, StoreError>,
    ) -> Result<T, StoreError> {
        let broken = || Err(std::io::Error::from(std::io::ErrorKind::ConnectionReset).into());
        self.0.latency().await;
        let outcome = self.0.with(|world| {
            if world.fault("outage", 0.002) {
                world.tables.down_until = world.now() + millis(1..8000);
            }
            if world.now() < world.tables.down_until { broken() } else { statement(&mut world.tables) }
        });
        self.0.latency().await;
        if self.0.fault(hidden, 0.02) { broken() } else { outcome }
    }
}

#[async_trait]
impl Journal for Database {
    fn is_shared(&self) -> bool {
        self.0.with(|world| world.leaders.len() > 1)
    }

    async fn heartbeat(&self, _: &str) -> Result<Heartbeat, StoreError> {
        self.call("lost answer", |tables| Ok(tables.heartbeat)).await
    }

    async fn take_over(&self, seen: Heartbeat, _: &str) -> Result<Epoch, StoreError> {
        let take = |tables: &mut Tables| {
            (tables.heartbeat == seen).then_some(()).ok_or(StoreError::Fenced)?;
            (tables.heartbeat, tables.last_commit) =
                (Heartbeat { epoch: Epoch(seen.epoch.0 + 1), beats: 1 }, 0);
            Ok(tables.heartbeat.epoch)
        };
        self.call("lost answer", take).await
    }

    async fn renew(&self, epoch: Epoch) -> Result<(), StoreError> {
        self.call("lost answer", |tables| tables.beat(epoch)).await
    }

    async fn resign(&self, epoch: Epoch) -> Result<(), StoreError> {
        self.call("lost answer", |tables| tables.beat(epoch).map(|()| tables.heartbeat.beats = 0)).await
    }

    async fn recover(&self) -> Result<Recovered, StoreError> {
        self.call("lost answer", |tables| Ok(tables.stored.recovered.clone())).await
    }

    async fn commit(&self, epoch: Epoch, number: i64, records: &[(Time, Record)]) -> Result<(), StoreError> {
        let commit = |tables: &mut Tables| {
            tables.beat(epoch)?;
            if std::mem::replace(&mut tables.last_commit, number) < number {
                records.iter().for_each(|(_, record)| tables.stored.add(record.clone()));
            }
            Ok(())
        };
        self.call("hidden commit", commit).await
    }
}
