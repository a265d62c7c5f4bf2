//! What one token may use of the service, however many streams and calls it spreads that over.
//!
//! Its share of the coordinator's time is kept by the coordinator's inbox, and its models' memory by the engine.

use std::sync::{Arc, LazyLock, Mutex, PoisonError};
use std::time::Duration;

use rayon::{ThreadPool, ThreadPoolBuildError, ThreadPoolBuilder};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};
use tonic::Status;

use crate::config::Service;
use crate::coordinator::{MemoryBudget, OverBudget, Stopped};
use crate::rate::RateLimiter;

/// Calls other than the driver service's, from their first byte until their answer has been read.
const QUERIES_AT_ONCE: usize = 32;
/// Applications that start or end in one commit. Every other token waits for that commit too.
const WRITES_AT_ONCE: usize = 256;
/// An admission counts once for each this many bytes that are stored of it.
const ADMISSION_BYTES: usize = 2 << 10;
const ADMISSION_BURST: Duration = Duration::from_secs(300);

/// Two threads, so that one token cannot take them all. No more, because the allocator keeps the most memory that each
/// thread has ever used, which on tokio's many blocking threads would be several times a token's budget.
static DECODERS: LazyLock<Result<ThreadPool, ThreadPoolBuildError>> =
    LazyLock::new(|| ThreadPoolBuilder::new().num_threads(2).build());

pub struct TokenBudget {
    memory: MemoryBudget,
    streams: Arc<Semaphore>,
    queries: Arc<Semaphore>,
    writes: Arc<Semaphore>,
    decoding: Arc<Semaphore>,
    calls: Mutex<RateLimiter>,
    admissions: Mutex<RateLimiter>,
}

impl From<OverBudget> for Status {
    fn from(error: OverBudget) -> Self {
        Self::resource_exhausted(error.to_string())
    }
}

impl TokenBudget {
    pub fn new(limits: &Service) -> Self {
        Self {
            memory: MemoryBudget::new(limits.buffers_per_token),
            streams: Arc::new(Semaphore::new(limits.streams_per_token as usize)),
            queries: Arc::new(Semaphore::new(QUERIES_AT_ONCE)),
            writes: Arc::new(Semaphore::new(WRITES_AT_ONCE)),
            decoding: Arc::new(Semaphore::new(1)),
            calls: Mutex::new(RateLimiter::new(limits.calls_per_second)),
            admissions: Mutex::new(RateLimiter::with_burst(limits.admissions_per_second, ADMISSION_BURST)),
        }
    }

    pub fn memory(&self) -> &MemoryBudget {
        &self.memory
    }

    pub fn open_stream(&self) -> Result<OwnedSemaphorePermit, Status> {
        let full = "the token has as many streams open as server.limits.streams_per_token allows";
        Arc::clone(&self.streams).try_acquire_owned().map_err(|_| Status::resource_exhausted(full))
    }

    pub fn begin_query(&self) -> Result<OwnedSemaphorePermit, Status> {
        let full = |_| Status::resource_exhausted(format!("the token has {QUERIES_AT_ONCE} calls under way"));
        Arc::clone(&self.queries).try_acquire_owned().map_err(full)
    }

    /// Hold the permit from before an application starts or ends until that is stored.
    pub async fn begin_write(&self) -> Result<OwnedSemaphorePermit, Stopped> {
        Arc::clone(&self.writes).acquire_owned().await.or(Err(Stopped))
    }

    pub fn spend_call(&self) -> Result<(), Status> {
        spend(&self.calls, 1, "the token makes more calls than server.limits.calls_per_second allows")
    }

    pub fn spend_admission(&self, stored_bytes: usize) -> Result<(), Status> {
        let units = stored_bytes.div_ceil(ADMISSION_BYTES).try_into().unwrap_or(u32::MAX);
        let refusal = "the token starts applications faster than server.limits.admissions_per_second allows";
        spend(&self.admissions, units, refusal)
    }

    /// Runs `decode` on a thread that serves no connection, after the token's other large messages. A message can
    /// take 40 times its size while it is decoded, so this bounds that memory as well as the cores.
    pub async fn decode_large<T: Send + 'static>(
        &self,
        decode: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Stopped> {
        let turn = Arc::clone(&self.decoding).acquire_owned().await.or(Err(Stopped))?;
        let (reply, decoded) = oneshot::channel();
        let run = move || {
            let _ = reply.send(decode());
            drop(turn);
        };
        match &*DECODERS {
            Ok(pool) => pool.spawn(run),
            Err(_) => run(),
        }
        decoded.await.or(Err(Stopped))
    }
}

fn spend(limiter: &Mutex<RateLimiter>, units: u32, refusal: &str) -> Result<(), Status> {
    if limiter.lock().unwrap_or_else(PoisonError::into_inner).try_spend(units) {
        Ok(())
    } else {
        Err(Status::resource_exhausted(refusal))
    }
}
