//! The HTTP listener: probes, metrics and the dashboard.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::header::{AUTHORIZATION, CONTENT_TYPE};
use axum::http::{HeaderMap, StatusCode};
use axum::response::IntoResponse;
use axum::routing::get;
use tokio::net::TcpListener;
use tonic::transport::server::TcpIncoming;
use tonic::{Code, Status};

use super::auth::TenantScope;
use super::leadership::{self, Roles};
use super::web;
use crate::config::Listen;
use crate::telemetry::{Census, Metrics, Telemetry};

const CENSUS_FOR_EXPORT_EVERY: Duration = Duration::from_secs(5);
const TIMEOUT: Duration = Duration::from_secs(30);

pub async fn serve(
    listener: TcpListener,
    listen: Listen,
    roles: Roles,
    telemetry: Telemetry,
) -> anyhow::Result<()> {
    let state = (roles.clone(), telemetry.metrics);
    if telemetry.exports_metrics {
        let (roles, metrics) = state.clone();
        tokio::spawn(async move {
            while roles.has_changed().is_ok() {
                take_census(&roles, &metrics, TenantScope::default()).await;
                tokio::time::sleep(CENSUS_FOR_EXPORT_EVERY).await;
            }
        });
    }
    let routes = Router::new()
        .route("/healthz", get("ok\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(scrape));
    let routes = routes.with_state(state).merge(web::routes(roles.clone(), listen.has_tls()));
    let mut server = listen.http_server()?.accept_http1(true).timeout(TIMEOUT);
    let incoming = TcpIncoming::from(listener).with_nodelay(Some(true));
    Ok(server
        .add_routes(routes.into())
        .serve_with_incoming_shutdown(incoming, leadership::stopped(roles))
        .await?)
}

async fn ready(State((roles, _)): State<(Roles, Arc<Metrics>)>) -> (StatusCode, String) {
    let role = roles.borrow();
    match role.term() {
        Ok(_) => (StatusCode::OK, "leader\n".to_owned()),
        Err(_) if role.is_ready() => (StatusCode::OK, "standby\n".to_owned()),
        Err(why) => failure(why),
    }
}

async fn take_census(roles: &Roles, metrics: &Metrics, asker: TenantScope) {
    let term = roles.borrow().term();
    let status = async { term.ok()?.status(asker.with_all_tenants()).await.ok() }.await;
    metrics.set(Census::new(roles.borrow().is_ready(), status.as_ref()));
}

async fn scrape(
    State((roles, metrics)): State<(Roles, Arc<Metrics>)>,
    headers: HeaderMap,
) -> Result<impl IntoResponse, (StatusCode, String)> {
    // Only a leader knows the tokens.
    let (term, header) =
        (roles.borrow().term().ok(), headers.get(AUTHORIZATION).and_then(|header| header.to_str().ok()));
    let caller = term.map(|term| term.tokens.valid.admit(header)).transpose().map_err(failure)?;
    let _query = caller.as_ref().map(|caller| caller.budget.begin_query()).transpose().map_err(failure)?;
    let scope = caller.map(|caller| caller.scope());
    take_census(&roles, &metrics, scope.clone().unwrap_or_default()).await;
    let page = metrics.page(scope.map(|scope| move |tenant: &str| scope.covers(tenant)));
    Ok((
        [(CONTENT_TYPE, prometheus::TEXT_FORMAT)],
        page.map_err(|error| failure(Status::internal(error.to_string())))?,
    ))
}

pub fn failure(status: Status) -> (StatusCode, String) {
    let code = match status.code() {
        Code::Unauthenticated => StatusCode::UNAUTHORIZED,
        Code::NotFound => StatusCode::NOT_FOUND,
        Code::ResourceExhausted => StatusCode::TOO_MANY_REQUESTS,
        _ => StatusCode::SERVICE_UNAVAILABLE,
    };
    (code, format!("{}\n", status.message()))
}
