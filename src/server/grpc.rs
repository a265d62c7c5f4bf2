//! The gRPC listener, and the layers around its services.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use apportion_proto::admin_service_server::AdminServiceServer;
use apportion_proto::driver_service_server::DriverServiceServer;
use axum::http;
use http_body_util::BodyExt;
use tokio::net::TcpListener;
use tonic::body::Body;
use tonic::server::NamedService;
use tonic::service::{InterceptorLayer, LayerExt};
use tonic::transport::server::TcpIncoming;
use tonic::{Request, Status};
use tonic_health::ServingStatus;
use tonic_health::server::HealthReporter;
use tower::layer::layer_fn;
use tower::util::MapRequestLayer;
use tower::{Service, ServiceExt, service_fn};

use super::admin::Admin;
use super::auth::Caller;
use super::leadership::{self, Role, Roles};
use super::live_config::LiveConfig;
use super::reader::{self, STREAM_WINDOW};
use super::session::Sessions;
use crate::coordinator::Stopped;

/// For a call to answer, or a stream to say hello.
const CALL_TIMEOUT: Duration = Duration::from_secs(15);
const KEEP_ALIVE_TIMEOUT: Duration = Duration::from_secs(20);
const CALLS_PER_CONNECTION: usize = 64;
const STREAMS_PER_CONNECTION: u32 = 1024;
/// For every service but the drivers'.
const MAX_QUERY_BYTES: usize = 64 << 10;

pub async fn serve(listener: TcpListener, config: Arc<LiveConfig>, roles: Roles) -> Result<()> {
    let (health, health_service) = tonic_health::server::health_reporter();
    let mut changes = roles.clone();
    report_health(&health, &mut changes).await;
    tokio::spawn(async move {
        while changes.changed().await.is_ok() {
            report_health(&health, &mut changes).await;
        }
    });
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(apportion_proto::FILE_DESCRIPTOR_SET)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let v1 = reflection().build_v1()?.max_decoding_message_size(MAX_QUERY_BYTES);
    let v1alpha = reflection().build_v1alpha()?.max_decoding_message_size(MAX_QUERY_BYTES);
    let current = roles.clone();
    let authenticated = InterceptorLayer::new(move |request| authenticate(&current, request));
    let drivers = DriverServiceServer::new(Sessions { config: Arc::clone(&config) });
    let admin = AdminServiceServer::new(Admin { config: Arc::clone(&config) });
    let (server, keep_alive) = (config.get().listen.grpc_server()?, config.get().service.keep_alive);

    server
        .http2_keepalive_interval(Some(keep_alive))
        .http2_keepalive_timeout(Some(KEEP_ALIVE_TIMEOUT.min(keep_alive)))
        .max_concurrent_streams(STREAMS_PER_CONNECTION)
        .concurrency_limit_per_connection(CALLS_PER_CONNECTION)
        .timeout(CALL_TIMEOUT)
        .initial_stream_window_size(STREAM_WINDOW as u32)
        // The only one without a token, so that probes need no secret.
        .add_service(health_service.max_decoding_message_size(MAX_QUERY_BYTES))
        .add_service(authenticated.named_layer(layer_fn(count_queries).named_layer(v1)))
        .add_service(authenticated.named_layer(layer_fn(count_queries).named_layer(v1alpha)))
        .add_service(authenticated.named_layer(
            layer_fn(count_queries).named_layer(admin.max_decoding_message_size(MAX_QUERY_BYTES)),
        ))
        .add_service(
            authenticated.named_layer(MapRequestLayer::new(reader::set_body_aside).named_layer(drivers)),
        )
        .serve_with_incoming_shutdown(
            TcpIncoming::from(listener).with_nodelay(Some(true)),
            leadership::stopped(roles),
        )
        .await?;
    Ok(())
}

/// The server as a whole is always healthy. Its two services are on the leader alone, which is how clients find it.
async fn report_health(health: &HealthReporter, roles: &mut Roles) {
    let leads = matches!(*roles.borrow_and_update(), Role::Leader(_));
    for service in [DriverServiceServer::<Sessions>::NAME, AdminServiceServer::<Admin>::NAME] {
        health
            .set_service_status(
                service,
                if leads { ServingStatus::Serving } else { ServingStatus::NotServing },
            )
            .await;
    }
}

fn authenticate(roles: &Roles, mut request: Request<()>) -> Result<Request<()>, Status> {
    let term = roles.borrow().term()?;
    let caller = term
        .tokens
        .valid
        .admit(request.metadata().get("authorization").and_then(|header| header.to_str().ok()))?;
    request.extensions_mut().insert(caller);
    request.extensions_mut().insert(term);
    Ok(request)
}

/// Counts each call against its token until its answer has been sent, which a caller that does not read can put off.
fn count_queries<S>(
    service: S,
) -> impl Service<http::Request<Body>, Response = http::Response<Body>, Error = !, Future: Send> + Clone
where
    S: Service<http::Request<Body>, Response = http::Response<Body>, Error = !, Future: Send>,
    S: Clone + Send,
{
    service_fn(move |request: http::Request<Body>| {
        let query = request.extensions().get::<Arc<Caller>>().map(|caller| caller.budget.begin_query());
        let call = service.clone().oneshot(request);
        async move {
            let query = match query.transpose() {
                Ok(query) => query,
                Err(status) => return Ok(status.into_http()),
            };
            let hold_query = move |frame| {
                let _held = &query;
                frame
            };
            Ok(call.await?.map(|body| Body::new(body.map_frame(hold_query))))
        }
    })
}

impl From<Stopped> for Status {
    fn from(stopped: Stopped) -> Self {
        Self::unavailable(stopped.to_string())
    }
}
