//! Keeps one stream from having more than its part of its token's queue and time.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;

use super::Reservation;
use crate::rate::RateLimiter;

const REPORTS_IN_QUEUE: usize = 8;
/// A fifth of a core.
const MICROS_PER_SECOND: u32 = 200_000;
const BURST: Duration = Duration::from_secs(5);

pub struct StreamBudget {
    places: Arc<Semaphore>,
    spent: TimeSpent,
    time: RateLimiter,
}

/// Nanoseconds of work for a stream that its budget has not been charged for yet.
#[derive(Clone, Default)]
pub struct TimeSpent(Arc<AtomicU64>);

/// A place in the queue for one report, and the memory of the message that it came in.
pub struct ReportPermit {
    _place: OwnedSemaphorePermit,
    _memory: Arc<Reservation>,
    pub(super) spent: TimeSpent,
}

impl TimeSpent {
    pub fn on<T>(&self, work: impl FnOnce() -> T) -> T {
        let start = Instant::now();
        let done = work();
        self.0.fetch_add(start.elapsed().as_nanos() as u64, Ordering::Relaxed);
        done
    }
}

impl Default for StreamBudget {
    fn default() -> Self {
        Self {
            places: Arc::new(Semaphore::new(REPORTS_IN_QUEUE)),
            spent: TimeSpent::default(),
            time: RateLimiter::with_burst(MICROS_PER_SECOND, BURST),
        }
    }
}

impl StreamBudget {
    pub fn spent(&self) -> &TimeSpent {
        &self.spent
    }

    /// Waits if the stream has taken more than its share of time.
    pub async fn rest(&mut self) {
        let micros = self.spent.0.swap(0, Ordering::Relaxed) / 1000;
        self.time.spend(micros.try_into().unwrap_or(u32::MAX)).await;
    }

    pub async fn permit(&mut self, memory: Arc<Reservation>) -> Option<ReportPermit> {
        self.rest().await;
        let place = Arc::clone(&self.places).acquire_owned().await.ok()?;
        Some(ReportPermit { _place: place, _memory: memory, spent: self.spent.clone() })
    }
}
