//! A limit on how fast something is used: calls, messages, bytes or processor time.

use std::time::Duration;

use tokio::time::{Instant, sleep_until};

pub struct RateLimiter {
    per_second: u32,
    /// This much time's worth of the rate may be used at once.
    burst: Duration,
    /// When all that has been used so far will have been earned.
    earned_at: Instant,
}

impl RateLimiter {
    /// With a burst of ten seconds' worth.
    pub fn new(per_second: u32) -> Self {
        Self::with_burst(per_second, Duration::from_secs(10))
    }

    pub fn with_burst(per_second: u32, burst: Duration) -> Self {
        Self { per_second: per_second.max(1), burst, earned_at: Instant::now() }
    }

    /// Uses `units` if the limit allows it, and says whether it did.
    pub fn try_spend(&mut self, units: u32) -> bool {
        let now = Instant::now();
        let earned_at = self.earned_after(now, units);
        if earned_at > now + self.burst {
            return false;
        }
        self.earned_at = earned_at;
        true
    }

    /// Uses `units` whatever the limit, and waits for as long as that has put it past the limit.
    pub async fn spend(&mut self, units: u32) {
        let now = Instant::now();
        self.earned_at = self.earned_after(now, units);
        if self.earned_at > now + self.burst {
            sleep_until(self.earned_at - self.burst).await;
        }
    }

    fn earned_after(&self, now: Instant, units: u32) -> Instant {
        self.earned_at.max(now) + Duration::from_secs(units.into()) / self.per_second
    }
}
