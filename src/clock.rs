//! The engine's time.

use std::time::{Duration, SystemTime};

use apportion_engine::{Millis, Time};
use tokio::time::Instant;

/// The wall clock's time at the start, advanced by a clock that never goes back.
#[derive(Clone, Copy)]
pub struct Clock {
    started: Instant,
    origin: Time,
}

impl Clock {
    pub fn start() -> Self {
        let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Self::starting_at(Time(since_epoch.as_millis() as u64))
    }

    pub fn starting_at(origin: Time) -> Self {
        Self { started: Instant::now(), origin }
    }

    pub fn now(&self) -> Time {
        self.origin + Millis(self.started.elapsed().as_millis() as u64)
    }

    pub async fn sleep_until(&self, deadline: Option<Time>) {
        match deadline.and_then(|deadline| self.started.checked_add(Duration::from(deadline - self.origin))) {
            Some(instant) => tokio::time::sleep_until(instant).await,
            None => std::future::pending().await,
        }
    }
}
