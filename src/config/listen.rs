//! Where the coordinator listens, and its TLS.

use std::fs;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use tonic::transport::{Certificate, Identity, Server, ServerTlsConfig, Uri};

use super::file::{self, Tls};

pub const DEFAULT_GRPC: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 7450);
const DEFAULT_HTTP: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 7451);

#[derive(Clone, PartialEq)]
pub struct Listen {
    pub grpc: SocketAddr,
    pub http: SocketAddr,
    dashboard_url: Option<String>,
    tls: Option<Tls>,
}

impl Listen {
    pub(super) fn new(server: &file::Server) -> Result<Self> {
        let (grpc, http) =
            (server.grpc.map_or(DEFAULT_GRPC, |a| a.0), server.http.map_or(DEFAULT_HTTP, |a| a.0));
        for (key, address) in [("grpc", grpc), ("http", http)] {
            ensure!(
                address.ip().is_loopback() || server.tls.is_some() || server.allow_plaintext,
                "server.{key} ({address}) is open to other machines, and tokens would cross the network in the clear. \
                 Set server.tls.cert and server.tls.key, or server.allow_plaintext = true"
            );
        }
        let dashboard_url =
            server.dashboard_url.as_ref().map(|url| url.trim().trim_end_matches('/').to_owned());
        if let Some(url) = &dashboard_url {
            let is_valid =
                url.parse::<Uri>().is_ok_and(|url| matches!(url.scheme_str(), Some("http" | "https")));
            ensure!(is_valid, "server.dashboard_url is {url:?}: expected an http:// or https:// URL");
        }
        let listen = Self { grpc, http, dashboard_url, tls: server.tls.clone() };
        listen.grpc_server()?;
        Ok(listen)
    }

    pub fn has_tls(&self) -> bool {
        self.tls.is_some()
    }

    /// Where people reach the pages, if they are served at `bound`. It has no `/` at its end.
    pub fn dashboard_url(&self, bound: SocketAddr) -> String {
        let scheme = if self.has_tls() { "https" } else { "http" };
        match &self.dashboard_url {
            Some(url) => url.clone(),
            None if bound.ip().is_unspecified() => {
                format!(
                    "{scheme}://{}:{}",
                    rustix::system::uname().nodename().to_string_lossy(),
                    bound.port()
                )
            }
            None => format!("{scheme}://{bound}"),
        }
    }

    pub fn grpc_server(&self) -> Result<Server> {
        self.server(true)
    }

    /// Probes and browsers have no certificates.
    pub fn http_server(&self) -> Result<Server> {
        self.server(false)
    }

    /// Reads the certificates, if there are any.
    fn server(&self, is_mutual: bool) -> Result<Server> {
        let Some(tls) = &self.tls else { return Ok(Server::builder()) };
        let read = |key, path: &Path| {
            fs::read(path).with_context(|| format!("cannot read server.tls.{key} ({})", path.display()))
        };
        let mut config = ServerTlsConfig::new()
            .identity(Identity::from_pem(read("cert", &tls.cert)?, read("key", &tls.key)?));
        if let Some(path) = tls.client_ca.as_ref().filter(|_| is_mutual) {
            config = config.client_ca_root(Certificate::from_pem(read("client_ca", path)?));
        }
        Server::builder()
            .tls_config(config)
            .context("the files of server.tls are not a PEM certificate and its key")
    }
}
