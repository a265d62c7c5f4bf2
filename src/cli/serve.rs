//! `apportion serve`.

use std::path::Path;

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::home::Home;

#[tokio::main]
pub async fn run(file: Option<&Path>, abandon_executors: bool, json_logs: bool) -> Result<()> {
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
    crate::server::serve(file, &Home::find()?, abandon_executors, shutdown).await
}
