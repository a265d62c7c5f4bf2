//! A limit on how often something happens.

use std::time::Duration;

use tokio::time::Instant;

/// This much of the rate may be used up at once.
const BURST: Duration = Duration::from_secs(10);

pub struct Rate {
    pub per_second: u32,
    /// When all that has happened so far will have been earned.
    earned_at: Instant,
}

impl Rate {
    pub fn new(per_second: u32) -> Self {
        Self { per_second, earned_at: Instant::now() }
    }

    pub fn allows_one_more(&mut self) -> bool {
        let now = Instant::now();
        let earned_at = self.earned_at.max(now) + Duration::from_secs(1) / self.per_second.max(1);
        let allowed = earned_at <= now + BURST;
        self.earned_at = if allowed { earned_at } else { self.earned_at };
        allowed
    }
}
