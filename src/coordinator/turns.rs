//! Keeps one stream from having more than its part of the coordinator's queue and time.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;

const REPORTS_IN_QUEUE: usize = 8;
/// A stream may take one part in this many of a core, and a second of it at once.
const SHARE: u32 = 5;
const BURST: Duration = Duration::from_secs(SHARE as u64);

/// One stream's turns.
pub struct Turns {
    places: Arc<Semaphore>,
    spent: Spent,
    /// When the time that it has taken so far will have been earned.
    earned_at: Instant,
}

/// The time taken that has not been accounted for.
#[derive(Clone, Default)]
pub struct Spent(Arc<AtomicU64>);

/// A place in the queue for one report.
pub struct Turn {
    _place: OwnedSemaphorePermit,
    pub(super) spent: Spent,
}

impl Spent {
    pub fn on<T>(&self, work: impl FnOnce() -> T) -> T {
        let (start, done) = (Instant::now(), work());
        self.0.fetch_add(start.elapsed().as_nanos() as u64, Ordering::Relaxed);
        done
    }
}

impl Default for Turns {
    fn default() -> Self {
        Self {
            places: Arc::new(Semaphore::new(REPORTS_IN_QUEUE)),
            spent: Spent::default(),
            earned_at: Instant::now(),
        }
    }
}

impl Turns {
    pub fn spent(&self) -> &Spent {
        &self.spent
    }

    /// Waits if the stream has taken more than its share of time.
    pub async fn rest(&mut self) {
        let (now, spent) = (Instant::now(), Duration::from_nanos(self.spent.0.swap(0, Ordering::Relaxed)));
        self.earned_at = self.earned_at.max(now) + spent * SHARE;
        if self.earned_at > now + BURST {
            tokio::time::sleep_until(self.earned_at - BURST).await;
        }
    }

    pub async fn next(&mut self) -> Option<Turn> {
        self.rest().await;
        Some(Turn { _place: Arc::clone(&self.places).acquire_owned().await.ok()?, spent: self.spent.clone() })
    }
}
