//! The service: opens the store and the adapter, starts the coordinator, and listens.

mod admin;
mod auth;
mod downstream;
mod live_config;
mod permission;
mod probes;
mod session;
mod token_admin;
mod upstream;

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use apportion_engine::Engine;
use apportion_proto::MAX_MESSAGE_BYTES;
use apportion_proto::admin_service_server::AdminServiceServer;
use apportion_proto::driver_service_server::DriverServiceServer;
use live_config::LiveConfig;
use token_admin::TokenAdmin;
use tokio::net::TcpListener;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tonic::service::{InterceptorLayer, LayerExt};
use tonic::transport::server::TcpIncoming;

use crate::cluster::Adapter;
use crate::cluster::process::ProcessAdapter;
use crate::config::{AdapterKind, Config};
use crate::coordinator::{Clock, Coordinator, Handle};
use crate::home::Home;

use crate::store::Store;

const KEEP_ALIVE: Duration = Duration::from_secs(60);
/// For a call to answer, or a stream to say hello.
const CALL_TIMEOUT: Duration = Duration::from_secs(15);
const CALLS_PER_CONNECTION: usize = 64;
const STREAMS_PER_CONNECTION: u32 = 1024;
/// How long clients have to hang up at shutdown.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(2);

/// Serves until `shutdown`, and reads `file` again at every SIGHUP.
pub async fn serve(file: Option<&Path>, home: &Home, shutdown: CancellationToken) -> Result<()> {
    let (config, hangups) = (Config::load(file)?, signal(SignalKind::hangup())?);
    home.create()?;
    let location = config.database(home);
    let store =
        Store::open(&location).await.with_context(|| format!("cannot open the database ({location})"))?;
    let (store, clock) = (Arc::new(store), Clock::start());
    // Before the takeover: a coordinator that cannot listen must not fence one that does.
    let (grpc, http) =
        (listen("server.grpc", config.listen.grpc).await?, listen("server.http", config.listen.http).await?);

    let tokens = TokenAdmin::open(Arc::clone(&store), clock, home).await?;
    let adapter = open_adapter(&config, home, store.cluster_id())?;
    let engine = Engine::new(config.tenants.clone(), config.options.clone());
    let (coordinator, handle) = Coordinator::start(engine, clock, Arc::clone(&store), adapter).await?;

    let config = Arc::new(LiveConfig::new(file.map(Path::to_owned), config, handle.clone()));
    tokio::spawn(reload_at(hangups, Arc::clone(&config)));

    home.publish_address(grpc.local_addr()?)?;
    tracing::info!(grpc = %grpc.local_addr()?, http = %http.local_addr()?, database = %location, home = %home.path().display(), "listening");
    let listeners = tokio::spawn(futures_util::future::try_join(
        serve_grpc(grpc, config, tokens, handle.clone()),
        probes::serve(http, handle),
    ));

    let outcome = tokio::spawn(coordinator.run(shutdown)).await?;
    if let Ok(drained) = tokio::time::timeout(DRAIN_TIMEOUT, listeners).await {
        drained??;
    }
    store.close().await;
    tracing::info!("stopped; executors keep running");
    Ok(outcome?)
}

async fn reload_at(mut hangups: Signal, config: Arc<LiveConfig>) {
    while hangups.recv().await.is_some() {
        if let Err(error) = config.reload(false).await {
            tracing::error!(
                error = format!("{error:#}"),
                "the configuration was not reloaded, and nothing was changed"
            );
        }
    }
}

async fn listen(key: &str, address: SocketAddr) -> Result<TcpListener> {
    TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address} ({key})"))
}

fn open_adapter(config: &Config, home: &Home, cluster_id: &str) -> Result<Option<Arc<dyn Adapter>>> {
    Ok(match config.adapter {
        AdapterKind::None => None,
        AdapterKind::Process => {
            let mut settings = config.process.clone();
            if config.listen.grpc.ip().is_loopback() {
                // Every driver is on this machine, so executors need not listen beyond it.
                settings.hostname.get_or_insert_with(|| "127.0.0.1".to_owned());
            }
            let root = std::path::absolute(settings.work_dir.clone().unwrap_or_else(|| home.executors()))?;
            let adapter = ProcessAdapter::open(settings, root.clone(), cluster_id);
            Some(Arc::new(adapter.with_context(|| format!("cannot read {}", root.display()))?))
        }
    })
}

async fn serve_grpc(
    listener: TcpListener,
    config: Arc<LiveConfig>,
    tokens: TokenAdmin,
    coordinator: Handle,
) -> Result<()> {
    let (health, health_service) = tonic_health::server::health_reporter();
    health.set_serving::<DriverServiceServer<session::Sessions>>().await;
    health.set_serving::<AdminServiceServer<admin::Admin>>().await;
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(apportion_proto::FILE_DESCRIPTOR_SET)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let (authenticated, server) =
        (InterceptorLayer::new(tokens.valid.clone()), config.get().listen.grpc_server()?);
    let drivers = DriverServiceServer::new(session::Sessions {
        coordinator: coordinator.clone(),
        config: Arc::clone(&config),
    });
    let admin = AdminServiceServer::new(admin::Admin { coordinator: coordinator.clone(), config, tokens });

    server
        .http2_keepalive_interval(Some(KEEP_ALIVE))
        .max_concurrent_streams(STREAMS_PER_CONNECTION)
        .concurrency_limit_per_connection(CALLS_PER_CONNECTION)
        .timeout(CALL_TIMEOUT)
        .add_service(health_service) // The only one without a token, so that probes need no secret.
        .add_service(authenticated.named_layer(reflection().build_v1()?))
        .add_service(authenticated.named_layer(reflection().build_v1alpha()?))
        .add_service(authenticated.named_layer(drivers.max_decoding_message_size(MAX_MESSAGE_BYTES)))
        .add_service(authenticated.named_layer(admin))
        .serve_with_incoming_shutdown(
            TcpIncoming::from(listener).with_nodelay(Some(true)),
            coordinator.stopped(),
        )
        .await?;
    Ok(())
}

impl From<crate::coordinator::Stopped> for tonic::Status {
    fn from(stopped: crate::coordinator::Stopped) -> Self {
        Self::unavailable(stopped.to_string())
    }
}
