//! What each tenant has used in the last hour, for the dashboard. It is kept in memory only.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use apportion_engine::status::TenantStatus;
use apportion_engine::timeline::extend;
use apportion_engine::{Millis, Time};

use crate::coordinator::Handle;

const SAMPLE_EVERY: Duration = Duration::from_secs(2);
pub const KEPT: Millis = Millis::from_secs(3600);
const POINTS: usize = 240;

/// The tenants that use anything, and what: executors, cores and MiB of memory.
pub type Point = Vec<(Box<str>, [u64; 3])>;

pub const RESOURCES: [&str; 3] = ["executors", "cores", "memory"];

#[derive(Default)]
pub struct Trend(Mutex<Vec<(Time, Point)>>);

impl Trend {
    pub async fn follow(&self, coordinator: &Handle) -> ! {
        loop {
            if let Ok((now, tenants)) =
                coordinator.with_engine(|now, engine| (now, engine.tenant_statuses())).await
            {
                self.add(now, tenants);
            }
            tokio::time::sleep(SAMPLE_EVERY).await;
        }
    }

    fn add(&self, now: Time, tenants: Vec<TenantStatus>) {
        let busy = tenants
            .into_iter()
            .filter(|tenant| !tenant.name.is_empty() && tenant.used.0.values().any(|&amount| amount > 0));
        let point =
            busy.map(|tenant| (tenant.name.into(), RESOURCES.map(|name| tenant.used.get(name).unwrap_or(0))));
        let mut points = self.points();
        extend(&mut points, now, point.collect(), POINTS);
        while points.get(1).is_some_and(|second| now - second.0 > KEPT) {
            points.remove(0);
        }
    }

    /// Each holds until the next.
    pub fn points(&self) -> MutexGuard<'_, Vec<(Time, Point)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
