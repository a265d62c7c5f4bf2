//! `apportion serve`.

use std::path::Path;

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::home::Home;

pub fn run(file: Option<&Path>, abandon_executors: bool, json_logs: bool) -> Result<()> {
    // Even on one core, a second thread must answer probes and signals while the coordinator's task is stuck.
    let threads = std::thread::available_parallelism().map_or(2, |cores| cores.get().max(2));
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(threads).enable_all().build()?;
    runtime.block_on(serve(file, abandon_executors, json_logs))
}

async fn serve(file: Option<&Path>, abandon_executors: bool, json_logs: bool) -> Result<()> {
    crate::telemetry::start_logging(json_logs);
    // The OTLP client needs one. This fails only if one is installed already.
    #[allow(deprecated, reason = "its successor needs a second crypto library, and two make kube panic")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    crate::server::allow_many_connections()?;

    let shutdown = CancellationToken::new();
    for kind in [SignalKind::interrupt(), SignalKind::terminate()] {
        let (mut signals, shutdown) = (signal(kind)?, shutdown.clone());
        tokio::spawn(async move {
            signals.recv().await;
            shutdown.cancel();
        });
    }
    crate::server::watchdog::start_thread(shutdown.clone());
    crate::server::serve(file, &Home::find()?, abandon_executors, shutdown).await
}
