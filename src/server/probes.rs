//! `/healthz` and `/readyz`.

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::get;
use tokio::net::TcpListener;

use crate::coordinator::Handle;

pub async fn serve(listener: TcpListener, coordinator: Handle) -> anyhow::Result<()> {
    let routes = Router::new().route("/healthz", get("ok\n")).route("/readyz", get(ready));
    let server = axum::serve(listener, routes.with_state(coordinator.clone()));
    Ok(server.with_graceful_shutdown(async move { coordinator.stopped().await }).await?)
}

async fn ready(State(coordinator): State<Handle>) -> (StatusCode, &'static str) {
    if coordinator.is_ready() {
        (StatusCode::OK, "ok\n")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "cannot write to the database\n")
    }
}
