//! The service: opens the store, listens, and leads whenever it can.

mod adapters;
mod admin;
mod auth;
mod driver_stream;
mod grpc;
mod http;
mod leadership;
mod live_config;
mod permission;
mod reader;
mod reports;
mod session;
mod token_admin;
mod token_budget;
mod trend;
pub mod watchdog;
mod web;

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use adapters::Adapters;
use anyhow::{Context, Result};
use futures_util::future::{FutureExt, try_join};
use leadership::{Leadership, Role};
use live_config::LiveConfig;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::{TcpListener, TcpSocket};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::config::Config;
use crate::home::Home;
use crate::store::{Journal, Store};
use crate::telemetry::Telemetry;

/// How long clients have to hang up at shutdown.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(2);

/// Serves until `shutdown`, and reads `file` again at every SIGHUP.
pub async fn serve(
    file: Option<&Path>,
    home: &Home,
    abandon_executors: bool,
    shutdown: CancellationToken,
) -> Result<()> {
    let (config, hangups) = (Config::load(file)?, signal(SignalKind::hangup())?);
    home.create()?;
    let location = config.database(home);
    let cannot_use = || format!("cannot open the database ({location})");
    let store = Arc::new(Store::open(&location).await.with_context(cannot_use)?);
    // All that can be wrong is found out now, and not by a standby at the moment that it is needed.
    let (grpc, http) = (bind("server.grpc", config.listen.grpc)?, bind("server.http", config.listen.http)?);
    let adapters = Adapters::check(&config, home, &store).await?;
    if abandon_executors {
        store.abandon_other_site(&adapters.site).await?;
    }
    store.heartbeat(&adapters.site).await.with_context(cannot_use)?;

    let ((role, roles), telemetry, listen) =
        (watch::channel(Role::Starting), Telemetry::start()?, config.listen.clone());
    let config = Arc::new(LiveConfig::new(file.map(Path::to_owned), config, roles.clone()));
    tokio::spawn(reload_at(hangups, Arc::clone(&config)));
    let dashboard_url = listen.dashboard_url(http.local_addr()?);
    let leadership = Leadership {
        dashboard_url: dashboard_url.clone(),
        store: Arc::clone(&store),
        config: Arc::clone(&config),
        adapters,
        home: home.clone(),
        telemetry: telemetry.clone(),
        role,
    };
    let start_listening = async {
        // Until its first try for the lease, clients wait in the socket's backlog.
        if roles.clone().wait_for(|role| !matches!(role, Role::Starting)).await.is_err() {
            return anyhow::Ok(None);
        }
        home.publish_address(grpc.local_addr()?)?;
        tracing::info!(grpc = %grpc.local_addr()?, http = %http.local_addr()?, database = %location, home = %home.path().display(), "listening");
        tracing::info!(
            "the dashboard is at {dashboard_url}/; sign in with a token, such as the one in {}",
            home.token_file().display()
        );
        Ok(Some(tokio::spawn(try_join(
            grpc::serve(grpc, config, roles.clone()),
            http::serve(http, listen, roles, telemetry.clone()),
        ))))
    };
    // Not spawned: on this thread the engine neither waits its turn among the connections, nor holds them up.
    let (outcome, listeners) = try_join(leadership.run(shutdown).map(Ok), start_listening).await?;
    let close = async {
        store.close().await;
        if let Some(listeners) = listeners {
            listeners.await??;
        }
        anyhow::Ok(())
    };
    tokio::join!(tokio::time::timeout(DRAIN_TIMEOUT, close), telemetry.stop()).0.unwrap_or(Ok(()))?;
    outcome.inspect(|()| tracing::info!("stopped; executors keep running"))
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

fn bind(key: &str, address: SocketAddr) -> Result<TcpListener> {
    listen(address).with_context(|| format!("cannot listen on {address} ({key})"))
}

/// With as long a backlog as the system allows, since all drivers return at once after a restart.
pub fn listen(address: SocketAddr) -> std::io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(u16::MAX.into())
}

/// Every driver holds a connection, and the usual soft limit on open files is 1,024.
pub fn allow_many_connections() -> std::io::Result<()> {
    let most = getrlimit(Resource::Nofile).maximum;
    Ok(setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most })?)
}
