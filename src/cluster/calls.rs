//! The tower layers that go around any adapter.

use std::sync::Arc;
use std::time::Duration;

use apportion_engine::{AppId, ContainerId};
use tower::retry::Policy;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, ServiceBuilder};

use super::{Adapter, AdapterError, ContainerSpec, Stopping};

const CALL_TIMEOUT: Duration = Duration::from_secs(120);
const FIRST_RETRY: Duration = Duration::from_millis(250);
const SLOWEST_RETRY: Duration = Duration::from_secs(30);

/// Fails only when the failure is certain.
pub type Call<Request, Response> = BoxCloneSyncService<Request, Response, AdapterError>;

/// Each has a limit of its own, so that a flood of launches does not hold up the stops that free capacity.
#[derive(Clone)]
pub struct Calls {
    /// Says whether it was a repeat.
    pub launch: Call<ContainerSpec, bool>,
    pub stop: Call<ContainerId, Stopping>,
    pub clean_up: Call<AppId, ()>,
}

pub fn calls(adapter: &Arc<dyn Adapter>, concurrency: usize) -> Calls {
    let mark_repeat = |spec: &mut ContainerSpec| spec.launch.is_repeat = true;
    Calls {
        launch: layered(adapter, concurrency, mark_repeat, |adapter, spec| async move {
            adapter.launch(&spec).await.map(|()| spec.launch.is_repeat)
        }),
        stop: layered(
            adapter,
            concurrency,
            |_| {},
            |adapter, container| async move { adapter.stop(container).await },
        ),
        clean_up: layered(
            adapter,
            concurrency,
            |_| {},
            |adapter, app| async move { adapter.clean_up(app).await },
        ),
    }
}

fn layered<Request, Response, Answer>(
    adapter: &Arc<dyn Adapter>,
    concurrency: usize,
    mark_repeat: fn(&mut Request),
    call: fn(Arc<dyn Adapter>, Request) -> Answer,
) -> Call<Request, Response>
where
    Request: Clone + Send + 'static,
    Answer: Future<Output = Result<Response, AdapterError>> + Send + 'static,
{
    let adapter = Arc::clone(adapter);
    let timed_out = |error: BoxError| {
        error.downcast().map_or_else(|error| AdapterError::Unknown(error.to_string()), |error| *error)
    };
    let layered = ServiceBuilder::new()
        .retry(UntilKnown { pause: FIRST_RETRY, mark_repeat }) // Outermost, so that a call holds no permit while it waits.
        .concurrency_limit(concurrency)
        .map_err(timed_out)
        .timeout(CALL_TIMEOUT) // Innermost, so that waiting for a permit is not a timeout.
        .service_fn(move |request| call(Arc::clone(&adapter), request));
    BoxCloneSyncService::new(layered)
}

/// Repeats a call until its outcome is known. The container stays charged meanwhile.
#[derive(Clone)]
struct UntilKnown<Request> {
    mark_repeat: fn(&mut Request),
    pause: Duration,
}

impl<Request: Clone, Response> Policy<Request, Response, AdapterError> for UntilKnown<Request> {
    type Future = tokio::time::Sleep;

    fn retry(
        &mut self,
        request: &mut Request,
        result: &mut Result<Response, AdapterError>,
    ) -> Option<Self::Future> {
        let Err(AdapterError::Unknown(error)) = result else { return None };
        (self.mark_repeat)(request);
        let pause = self.pause.mul_f64(0.5 + fastrand::f64() / 2.0);
        self.pause = SLOWEST_RETRY.min(self.pause * 2);
        tracing::warn!(error, ?pause, "a call to the cluster manager failed; it will be repeated");
        Some(tokio::time::sleep(pause))
    }

    fn clone_request(&mut self, request: &Request) -> Option<Request> {
        Some(request.clone())
    }
}
