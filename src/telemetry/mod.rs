//! Logs, metrics and traces. The standard `OTEL_*` variables say where the last two go.

mod metrics;
mod traces;

use std::io::{self, IsTerminal};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use apportion_engine::timeline::TimelineEvent;
use apportion_engine::{AppId, Engine, Time};
pub use metrics::{Census, Metrics};
use opentelemetry::trace::TracerProvider;
use opentelemetry_otlp::{MetricExporter, SpanExporter};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::metrics::SdkMeterProvider;
use opentelemetry_sdk::trace::SdkTracerProvider;
use traces::Traces;
use tracing_subscriber::EnvFilter;

use crate::escape;
use crate::home::variable;

const NAME: &str = "apportion";
const LAST_EXPORT: Duration = Duration::from_secs(2);

pub fn start_logging(json: bool) {
    let filter = EnvFilter::try_from_default_env()
        .unwrap_or_else(|_| EnvFilter::new("info,sqlx=warn,opentelemetry=warn"));
    let logs = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_target(false)
        .with_writer(|| escape::Log(io::stderr()));
    if json {
        logs.json().flatten_event(true).init()
    } else {
        logs.with_ansi(io::stderr().is_terminal()).init()
    }
}

/// Exports run on threads of their own, and drop what a collector does not take in time.
#[derive(Clone)]
pub struct Telemetry {
    pub metrics: Arc<Metrics>,
    pub exports_metrics: bool,
    meters: SdkMeterProvider,
    tracers: Option<SdkTracerProvider>,
}

/// Nothing is sent anywhere until a variable asks for it.
fn is_exported(signal: &str) -> bool {
    let is = |name: &str, value| variable(name).is_some_and(|set| set.trim().eq_ignore_ascii_case(value));
    let exporter = format!("OTEL_{signal}_EXPORTER");
    let has_endpoint = ["", &format!("{signal}_")]
        .iter()
        .any(|part| variable(&format!("OTEL_EXPORTER_OTLP_{part}ENDPOINT")).is_some());
    !is("OTEL_SDK_DISABLED", "true")
        && (is(&exporter, "otlp") || (has_endpoint && variable(&exporter).is_none()))
}

impl Telemetry {
    pub fn start() -> Result<Self> {
        const UNUSABLE: &str = "the OTEL_EXPORTER_OTLP_* variables cannot be used";
        let named = variable("OTEL_SERVICE_NAME").is_some()
            || variable("OTEL_RESOURCE_ATTRIBUTES").is_some_and(|all| all.contains("service.name"));
        let resource =
            if named { Resource::builder() } else { Resource::builder().with_service_name(NAME) }.build();

        let (mut meters, exports_metrics) =
            (SdkMeterProvider::builder().with_resource(resource.clone()), is_exported("METRICS"));
        if exports_metrics {
            meters = meters.with_periodic_exporter(MetricExporter::builder().build().context(UNUSABLE)?);
        }
        let (metrics, meters) = Metrics::new(meters)?;
        let spans =
            is_exported("TRACES").then(|| SpanExporter::builder().build()).transpose().context(UNUSABLE)?;
        let tracers = spans.map(|spans| {
            SdkTracerProvider::builder().with_resource(resource).with_batch_exporter(spans).build()
        });
        Ok(Self { metrics: Arc::new(metrics), exports_metrics, meters, tracers })
    }

    pub fn observer(&self) -> Observer {
        Observer {
            metrics: Some(Arc::clone(&self.metrics)),
            traces: self.tracers.as_ref().map(|tracers| Traces::new(tracers.tracer(NAME))),
        }
    }

    pub async fn stop(self) {
        let (done, exported) = tokio::sync::oneshot::channel();
        // Not a task, which the runtime would wait for at its end.
        std::thread::spawn(move || {
            done.send((self.tracers.map(|tracers| tracers.shutdown()), self.meters.shutdown()))
        });
        let _ = tokio::time::timeout(LAST_EXPORT, exported).await;
    }
}

/// One term's view of the engine's timeline.
#[derive(Default)]
pub struct Observer {
    metrics: Option<Arc<Metrics>>,
    traces: Option<Traces>,
}

impl Observer {
    pub fn observe(&mut self, engine: &Engine, timeline: &[(Time, AppId, TimelineEvent)]) {
        for (at, app, event) in timeline {
            if let TimelineEvent::Waits(wait) = event {
                tracing::debug!(%app, reason = wait.to_string(), "waiting");
            }
            self.metrics.iter().for_each(|metrics| metrics.count(*at, event));
            self.traces
                .iter_mut()
                .for_each(|traces| traces.follow(*at, *app, engine.registration(*app), event));
        }
    }

    pub fn note_commit(&self, took: Duration) {
        self.metrics.iter().for_each(|metrics| metrics.commits.record(took.as_secs_f64(), &[]));
    }

    pub fn forget(&mut self, now: Time, app: AppId) {
        self.traces.iter_mut().for_each(|traces| traces.forget(now, app));
    }
}
