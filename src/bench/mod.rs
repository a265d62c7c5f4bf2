//! `apportion bench`: load through the real client, on a coordinator and on a server that only decodes.

mod driver;
pub mod floor;
mod loads;
mod server;

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
pub use driver::Target;
use server::{Server, in_own_schema};

/// By the names that `--json` prints.
pub type Figures = BTreeMap<&'static str, f64>;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Load {
    /// 100 drivers send a million events a second
    Ingest,
    /// 5,000 drivers send 200,000 events a second, while 1,000 more need an executor each
    Latency,
    /// 1,000 drivers in 100 tenants start at once, and want 10 executors each
    Launches,
    /// 10,000 drivers hold 100,000 executors, idle for two minutes, and outlive a crash
    Crowd,
}

/// Multiplies the sizes of the loads.
#[derive(Clone, Copy)]
pub struct Scale(pub f64);

impl Scale {
    fn of(self, size: u32) -> u32 {
        ((f64::from(size) * self.0) as u32).max(1)
    }
}

/// Each load gets a new coordinator and a new database.
pub async fn with_own_coordinator(load: Load, scale: Scale, postgres: Option<&str>) -> Result<Figures> {
    in_own_schema(postgres, async |database| {
        let mut ours = Server::coordinator(database).await?;
        Ok(match load {
            Load::Ingest => {
                let floor = loads::ingest(&Server::floor().await?, scale).await?;
                let ours = loads::ingest(&ours, scale).await?;
                [
                    ("events_per_cpu_second", ours),
                    ("floor_events_per_cpu_second", floor),
                    ("ingest_vs_floor", ours / floor),
                ]
                .into()
            }
            Load::Latency => loads::latency(&ours.target, scale).await?,
            Load::Launches => {
                let before = ours.cpu_seconds()?;
                let (mut figures, drivers) = loads::launches(&ours.target, scale).await?;
                let launches = drivers.len() as f64 * f64::from(driver::EXECUTORS);
                figures
                    .insert("cpu_microseconds_per_launch", 1e6 * (ours.cpu_seconds()? - before) / launches);
                figures
            }
            Load::Crowd => {
                let floor = Server::floor().await?;
                let floor_mib =
                    loads::gather(&floor.target, scale).await.and_then(|_drivers| floor.memory_mib())?;
                drop(floor);
                let mut figures = loads::crowd(&mut ours, scale).await?;
                let ratio = figures.get("memory_mib").map(|ours| ("memory_vs_floor", ours / floor_mib));
                figures.extend(ratio.into_iter().chain([("floor_memory_mib", floor_mib)]));
                figures
            }
        })
    })
    .await
}

/// Only what can be seen from outside the coordinator's process.
pub async fn with_running_coordinator(load: Load, scale: Scale, target: &Target) -> Result<Figures> {
    match load {
        Load::Latency => loads::latency(target, scale).await,
        Load::Launches => {
            let (figures, drivers) = loads::launches(target, scale).await?;
            driver::finish(drivers).await.map(|()| figures)
        }
        Load::Ingest | Load::Crowd => {
            anyhow::bail!(
                "ingest and crowd watch the coordinator's process, so they cannot be run with --tenant"
            )
        }
    }
}

/// The coordinator's memory after each tenth of `time`, while applications come and go.
pub async fn soak(time: Duration, scale: Scale, postgres: Option<&str>) -> Result<Vec<(u64, f64)>> {
    in_own_schema(postgres, async |database| {
        loads::churn(&Server::coordinator(database).await?, time, scale).await
    })
    .await
}
