//! The HTTP listener: probes, and metrics.

use axum::Router;
use axum::extract::State;
use axum::http::header::{AUTHORIZATION, CONTENT_TYPE};
use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use axum::routing::get;
use tokio::net::TcpListener;
use tonic::{Code, Status};

use super::leadership::{self, Role, Roles};
use super::metrics;
use crate::coordinator::NotLeading;

pub async fn serve(listener: TcpListener, roles: Roles) -> anyhow::Result<()> {
    let routes = Router::new()
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(scrape));
    Ok(axum::serve(listener, routes.with_state(roles.clone()))
        .with_graceful_shutdown(leadership::stopped(roles))
        .await?)
}

/// A standby is ready: it could take over, and a rolling upgrade must not wait for it to.
async fn ready(State(roles): State<Roles>) -> (StatusCode, String) {
    match &*roles.borrow() {
        Role::Leader(_) => (StatusCode::OK, "leader\n".to_owned()),
        Role::Not(NotLeading::Standby) => (StatusCode::OK, "standby\n".to_owned()),
        role => role.term().map_or_else(failure, |_| (StatusCode::OK, String::new())),
    }
}

async fn scrape(
    State(roles): State<Roles>,
    headers: HeaderMap,
) -> Result<impl IntoResponse, (StatusCode, String)> {
    let term = roles.borrow().term();
    let text = match term {
        Ok(term) => {
            let caller = term
                .tokens
                .valid
                .admit(headers.get(AUTHORIZATION).and_then(|header| header.to_str().ok()))
                .map_err(failure)?;
            let tenants = term.coordinator.with_engine(|_, engine| engine.tenant_statuses()).await;
            let mut tenants = tenants.map_err(|stopped| failure(stopped.into()))?;
            tenants.retain(|tenant| tenant.name.is_empty() || caller.covers(&tenant.name));
            metrics::render(Some(&tenants))
        }
        // No more than /readyz says.
        Err(_) => metrics::render(None),
    };
    Ok((
        [(CONTENT_TYPE, prometheus::TEXT_FORMAT)],
        text.map_err(|error| failure(Status::internal(error.to_string())))?,
    ))
}

fn failure(status: Status) -> (StatusCode, String) {
    let code = match status.code() {
        Code::Unauthenticated => StatusCode::UNAUTHORIZED,
        Code::ResourceExhausted => StatusCode::TOO_MANY_REQUESTS,
        _ => StatusCode::SERVICE_UNAVAILABLE,
    };
    (code, format!("{}\n", status.message()))
}
