//! Authenticated channels to a coordinator.

use std::error::Error;
use std::time::Duration;

use tonic::metadata::{Ascii, MetadataValue};
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint, Identity};
use tonic::{Request, Status};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const KEEP_ALIVE: Duration = Duration::from_secs(60);

/// Give this to a generated client, such as `AdminServiceClient::new`.
pub type Channel = InterceptedService<tonic::transport::Channel, Bearer>;

#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    #[error("{0:?} is not an address of the form host:port")]
    Address(String),
    #[error("the token has characters that no token has")]
    Token,
    #[error("the TLS files cannot be used: {0}")]
    Tls(String),
    #[error("no coordinator answers at {address}: {cause}")]
    Unreachable { address: String, cause: String },
}

#[derive(Clone)]
pub struct Bearer(Option<MetadataValue<Ascii>>);

impl Interceptor for Bearer {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        if let Some(header) = &self.0 {
            request.metadata_mut().insert("authorization", header.clone());
        }
        Ok(request)
    }
}

/// PEM files' contents.
pub struct Tls {
    /// Who signed the coordinator's certificate.
    pub ca: Vec<u8>,
    /// A certificate and its key, for a coordinator that asks for one.
    pub identity: Option<(Vec<u8>, Vec<u8>)>,
}

/// Where a coordinator is, and the token to show it.
#[derive(Clone)]
pub struct Coordinator {
    address: String,
    endpoint: Endpoint,
    bearer: Bearer,
}

impl Coordinator {
    /// Without a token, every call but a health check is refused.
    pub fn new(address: &str, token: Option<&str>, tls: Option<Tls>) -> Result<Self, ConnectError> {
        let scheme = if tls.is_some() { "https://" } else { "http://" };
        let host_and_port = address.trim().trim_start_matches(scheme).trim_end_matches('/');
        let endpoint = Endpoint::from_shared(format!("{scheme}{host_and_port}")).ok();
        let mut endpoint = endpoint
            .filter(|endpoint| endpoint.uri().port().is_some() && endpoint.uri().path() == "/")
            .ok_or_else(|| ConnectError::Address(address.to_owned()))?
            .connect_timeout(CONNECT_TIMEOUT)
            .http2_keep_alive_interval(KEEP_ALIVE);
        if let Some(Tls { ca, identity }) = tls {
            let mut config = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(ca));
            if let Some((certificate, key)) = identity {
                config = config.identity(Identity::from_pem(certificate, key));
            }
            endpoint = endpoint
                .tls_config(config)
                .map_err(|error| ConnectError::Tls(root_cause(&error).to_string()))?;
        }
        let header = token.map(|token| MetadataValue::try_from(format!("Bearer {}", token.trim())));
        let mut header = header.transpose().or(Err(ConnectError::Token))?;
        header.iter_mut().for_each(|header| header.set_sensitive(true));
        Ok(Self { address: host_and_port.to_owned(), endpoint, bearer: Bearer(header) })
    }

    pub async fn connect(&self) -> Result<Channel, ConnectError> {
        let channel = self.endpoint.connect().await.map_err(|error| self.unreachable(root_cause(&error)))?;
        Ok(InterceptedService::new(channel, self.bearer.clone()))
    }

    pub fn unreachable(&self, cause: impl ToString) -> ConnectError {
        ConnectError::Unreachable { address: self.address.clone(), cause: cause.to_string() }
    }
}

fn root_cause<'a>(error: &'a (dyn Error + 'static)) -> &'a (dyn Error + 'static) {
    error.source().map_or(error, root_cause)
}
