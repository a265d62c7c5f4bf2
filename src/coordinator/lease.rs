//! Becoming the leader, and knowing for how long one still is.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::store::{Epoch, Heartbeat, Journal, StoreError};

/// Renewals, and a standby's looks, in one length of the lease.
const BEATS_PER_LEASE: u32 = 8;
/// With a database that is not shared, the lease only shows that the coordinator is not stuck. It is this much longer,
/// since no standby would take over.
const UNSHARED_LEASES: u32 = 10;

/// Why a coordinator does not lead.
#[derive(Debug, thiserror::Error)]
pub enum NotLeading {
    #[error("it is a standby")]
    Standby,
    #[error("its lease ran out before it was renewed")]
    Lapsed,
    #[error("it cannot use the database: {0}")]
    Database(#[from] StoreError),
}

#[derive(Clone)]
pub struct Candidate {
    pub journal: Arc<dyn Journal>,
    /// Where this coordinator's adapter runs containers.
    pub site: String,
    pub lease_time: Duration,
}

pub struct Lease {
    pub epoch: Epoch,
    pub(super) candidate: Candidate,
    /// No standby takes over before this.
    until: watch::Sender<Instant>,
}

/// When a lease runs out, for any task to follow.
pub struct Expiry(watch::Receiver<Instant>);

impl Expiry {
    /// Reads the clock at every poll, since a timer may not have fired yet.
    pub async fn passed(&self) {
        let mut timer = pin!(sleep_until(*self.0.borrow()));
        poll_fn(|cx| {
            let until = *self.0.borrow();
            if timer.deadline() != until {
                timer.as_mut().reset(until);
            }
            if Instant::now() >= until { Poll::Ready(()) } else { timer.as_mut().poll(cx) }
        })
        .await;
    }
}

impl Candidate {
    /// Returns once this coordinator leads. `previous` is the epoch that it last held.
    pub async fn campaign(&self, previous: Option<Epoch>, mut report: impl FnMut(NotLeading)) -> Lease {
        let mut seen = None;
        loop {
            match timeout(self.lease_time * 2, self.try_to_lead(previous, &mut seen))
                .await
                .unwrap_or_else(|late| Err(late.into()))
            {
                Ok(Some(lease)) => return lease,
                Ok(None) | Err(StoreError::Fenced) => report(NotLeading::Standby),
                Err(error) => {
                    seen = None; // The leader gets the first chance when the database is back.
                    report(error.into());
                }
            }
            sleep(self.lease_time / BEATS_PER_LEASE).await;
        }
    }

    async fn try_to_lead(
        &self,
        previous: Option<Epoch>,
        seen: &mut Option<(Heartbeat, Instant)>,
    ) -> Result<Option<Lease>, StoreError> {
        let heartbeat = self.journal.heartbeat(&self.site).await?;
        seen.take_if(|(earlier, _)| *earlier != heartbeat);
        let still_for = seen.get_or_insert((heartbeat, Instant::now())).1.elapsed();
        let is_free = heartbeat.beats == 0 || !self.journal.is_shared() || previous == Some(heartbeat.epoch);
        if !is_free && still_for < self.lease_time {
            return Ok(None);
        }
        let until = watch::Sender::new(self.expiry());
        Ok(Some(Lease {
            epoch: self.journal.take_over(heartbeat, &self.site).await?,
            candidate: self.clone(),
            until,
        }))
    }

    /// For a write that is about to be sent. It is a little short, since two machines' clocks run at different speeds.
    fn expiry(&self) -> Instant {
        let leases = if self.journal.is_shared() { 1 } else { UNSHARED_LEASES };
        Instant::now() + (self.lease_time * leases).mul_f64(0.95)
    }
}

impl Lease {
    /// Runs `work` for as long as the lease holds, and renews it meanwhile.
    pub async fn guard<T>(&self, work: impl Future<Output = T>) -> Result<T, NotLeading> {
        let expiry = self.expiry();
        tokio::select! {
            biased; // After a freeze, the lapse is noticed before anything else runs.
            () = expiry.passed() => Err(NotLeading::Lapsed),
            error = self.renew() => Err(error.into()),
            done = work => Ok(done),
        }
    }

    pub fn expiry(&self) -> Expiry {
        Expiry(self.until.subscribe())
    }

    async fn renew(&self) -> StoreError {
        loop {
            sleep(self.candidate.lease_time / BEATS_PER_LEASE).await;
            let journal = &self.candidate.journal;
            let write = async { if journal.is_shared() { journal.renew(self.epoch).await } else { Ok(()) } };
            if let Err(fenced @ StoreError::Fenced) = self.extend_by(write).await {
                return fenced;
            }
        }
    }

    /// Every write moves the heartbeat.
    pub(super) async fn extend_by(
        &self,
        write: impl Future<Output = Result<(), StoreError>>,
    ) -> Result<(), StoreError> {
        let expiry = self.candidate.expiry();
        write.await?;
        self.until.send_modify(|until| *until = expiry.max(*until));
        Ok(())
    }

    pub async fn resign(self) {
        // If it fails, the standby only has to wait.
        let _ = timeout(self.candidate.lease_time, self.candidate.journal.resign(self.epoch)).await;
    }
}
