//! The tower layers that go around any adapter.

use std::sync::Arc;
use std::time::Duration;

use apportion_engine::{AppId, ContainerId};
use tower::retry::Policy;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, ServiceBuilder};

use super::{Adapter, AdapterError, ContainerSpec};

const CONCURRENT_CALLS: usize = 128;
const CALL_TIMEOUT: Duration = Duration::from_secs(120);
const FIRST_RETRY: Duration = Duration::from_millis(250);
const SLOWEST_RETRY: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub enum Call {
    Launch(ContainerSpec),
    Stop(ContainerId),
    CleanUp(AppId),
}

/// Fails only when the failure is certain.
pub type Calls = BoxCloneSyncService<Call, (), AdapterError>;

pub fn calls(adapter: Arc<dyn Adapter>) -> Calls {
    let call = move |call| {
        let adapter = Arc::clone(&adapter);
        async move {
            match call {
                Call::Launch(spec) => adapter.launch(&spec).await,
                Call::Stop(container) => adapter.stop(container).await,
                Call::CleanUp(app) => adapter.clean_up(app).await,
            }
        }
    };
    let timed_out = |error: BoxError| {
        error.downcast().map_or_else(|error| AdapterError::Unknown(error.to_string()), |error| *error)
    };
    let layered = ServiceBuilder::new()
        .retry(UntilKnown { pause: FIRST_RETRY }) // Outermost, so that a call holds no permit while it waits.
        .concurrency_limit(CONCURRENT_CALLS)
        .map_err(timed_out)
        .timeout(CALL_TIMEOUT) // Innermost, so that waiting for a permit is not a timeout.
        .service_fn(call);
    BoxCloneSyncService::new(layered)
}

/// Repeats a call until its outcome is known. The container stays charged meanwhile.
#[derive(Clone)]
struct UntilKnown {
    pause: Duration,
}

impl Policy<Call, (), AdapterError> for UntilKnown {
    type Future = tokio::time::Sleep;

    fn retry(&mut self, _: &mut Call, result: &mut Result<(), AdapterError>) -> Option<Self::Future> {
        let Err(AdapterError::Unknown(error)) = result else { return None };
        let pause = self.pause.mul_f64(0.5 + fastrand::f64() / 2.0);
        self.pause = SLOWEST_RETRY.min(self.pause * 2);
        tracing::warn!(error, ?pause, "a call to the cluster manager failed; it will be repeated");
        Some(tokio::time::sleep(pause))
    }

    fn clone_request(&mut self, call: &Call) -> Option<Call> {
        Some(call.clone())
    }
}
