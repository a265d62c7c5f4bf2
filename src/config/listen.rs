//! Where the coordinator listens, and its TLS.

use std::fs;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use tonic::transport::{Certificate, Identity, Server, ServerTlsConfig};

use super::file::{self, Tls};

pub const DEFAULT_GRPC: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 7450);
const DEFAULT_HTTP: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 7451);

#[derive(Clone, PartialEq)]
pub struct Listen {
    pub grpc: SocketAddr,
    pub http: SocketAddr,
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
        let listen = Self { grpc, http, tls: server.tls.clone() };
        listen.grpc_server()?;
        Ok(listen)
    }

    pub fn has_tls(&self) -> bool {
        self.tls.is_some()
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
