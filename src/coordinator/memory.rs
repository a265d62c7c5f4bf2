//! The memory that one token may take outside the engine: its messages on their way in, and its hellos' contents.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

#[derive(Debug, thiserror::Error)]
#[error("the token's messages and hellos take more memory than server.limits.buffers_per_token allows")]
pub struct OverBudget;

/// Nothing waits for it: what does not fit is refused, so streams cannot block each other.
#[derive(Clone)]
pub struct MemoryBudget {
    used: Arc<AtomicUsize>,
    limit: usize,
}

/// Bytes of a budget, which are freed when this is dropped.
pub struct Reservation {
    budget: MemoryBudget,
    bytes: usize,
}

impl MemoryBudget {
    pub fn new(limit: usize) -> Self {
        Self { used: Arc::default(), limit }
    }

    /// Whether another application may start. The last third is kept for the messages of those that run.
    pub fn check_headroom(&self) -> Result<(), OverBudget> {
        if self.used.load(Relaxed) > self.limit - self.limit / 3 { Err(OverBudget) } else { Ok(()) }
    }

    pub fn empty_reservation(&self) -> Reservation {
        Reservation { budget: self.clone(), bytes: 0 }
    }

    pub fn reserve(&self, bytes: usize) -> Result<Reservation, OverBudget> {
        let mut reservation = self.empty_reservation();
        reservation.resize(bytes).map(|()| reservation)
    }
}

impl Reservation {
    pub fn resize(&mut self, bytes: usize) -> Result<(), OverBudget> {
        let MemoryBudget { used, limit } = &self.budget;
        if bytes > self.bytes {
            let grow = |used: usize| used.checked_add(bytes - self.bytes).filter(|used| used <= limit);
            used.try_update(Relaxed, Relaxed, grow).or(Err(OverBudget))?;
        } else if bytes < self.bytes {
            used.fetch_sub(self.bytes - bytes, Relaxed);
        }
        self.bytes = bytes;
        Ok(())
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.budget.used.fetch_sub(self.bytes, Relaxed);
    }
}
