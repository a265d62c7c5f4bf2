//! Authenticated channels to a coordinator.

use std::error::Error;
use std::time::Duration;

use apportion_proto::driver_service_server;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tonic::metadata::{Ascii, MetadataValue};
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint, Identity};
use tonic::{Request, Status};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const HEALTH_TIMEOUT: Duration = Duration::from_secs(2);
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

/// Where a coordinator and its standbys are, and the token to show them.
#[derive(Clone)]
pub struct Coordinator {
    address: String,
    endpoints: Vec<Endpoint>,
    bearer: Bearer,
}

impl Coordinator {
    /// `address` is `host:port`, or several with commas between. Without a token, every call but a health check is refused.
    pub fn new(address: &str, token: Option<&str>, tls: Option<Tls>) -> Result<Self, ConnectError> {
        let tls = tls.map(|Tls { ca, identity }| {
            let config = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(ca));
            identity.into_iter().fold(config, |config, (certificate, key)| {
                config.identity(Identity::from_pem(certificate, key))
            })
        });
        let endpoints =
            address.split(',').map(|one| endpoint(one.trim(), tls.clone())).collect::<Result<_, _>>()?;
        let header = token.map(|token| MetadataValue::try_from(format!("Bearer {}", token.trim())));
        let mut header = header.transpose().or(Err(ConnectError::Token))?;
        header.iter_mut().for_each(|header| header.set_sensitive(true));
        Ok(Self { address: address.trim().to_owned(), endpoints, bearer: Bearer(header) })
    }

    pub fn has_standbys(&self) -> bool {
        self.endpoints.len() > 1
    }

    /// To the one that leads. All are asked at once, since one that is frozen accepts connections and never answers.
    pub async fn connect(&self) -> Result<Channel, ConnectError> {
        let reach = async |endpoint: &Endpoint| {
            let channel = endpoint.connect().await.map_err(|error| root_cause(&error).to_string())?;
            let channel = InterceptedService::new(channel, self.bearer.clone());
            if self.has_standbys() {
                check_leads(channel.clone()).await?;
            }
            Ok::<_, String>(channel)
        };
        let (mut attempts, mut causes) = (FuturesUnordered::new(), Vec::new());
        for endpoint in &self.endpoints {
            attempts.push(reach(endpoint));
        }
        while let Some(attempt) = attempts.next().await {
            match attempt {
                Ok(channel) => return Ok(channel),
                Err(cause) => causes.push(cause),
            }
        }
        Err(self.unreachable(causes.join("; ")))
    }

    /// A channel that connects at its first call, and again whenever it has to.
    pub fn connect_lazily(&self) -> Result<Channel, ConnectError> {
        let [endpoint] = self.endpoints.as_slice() else {
            return Err(ConnectError::Address(self.address.clone()));
        };
        Ok(InterceptedService::new(endpoint.connect_lazy(), self.bearer.clone()))
    }

    pub fn unreachable(&self, cause: impl ToString) -> ConnectError {
        ConnectError::Unreachable { address: self.address.clone(), cause: cause.to_string() }
    }
}

fn endpoint(address: &str, tls: Option<ClientTlsConfig>) -> Result<Endpoint, ConnectError> {
    let scheme = if tls.is_some() { "https://" } else { "http://" };
    let endpoint = Endpoint::from_shared(format!(
        "{scheme}{}",
        address.trim_start_matches(scheme).trim_end_matches('/')
    ))
    .ok();
    let endpoint = endpoint
        .filter(|endpoint| endpoint.uri().port().is_some() && endpoint.uri().path() == "/")
        .ok_or_else(|| ConnectError::Address(address.to_owned()))?
        .connect_timeout(CONNECT_TIMEOUT)
        .http2_keep_alive_interval(KEEP_ALIVE);
    match tls {
        Some(tls) => {
            endpoint.tls_config(tls).map_err(|error| ConnectError::Tls(root_cause(&error).to_string()))
        }
        None => Ok(endpoint),
    }
}

/// Fails with the reason if the coordinator does not say, and soon, that it leads.
pub(crate) async fn check_leads(channel: Channel) -> Result<(), String> {
    let (mut health, service) = (HealthClient::new(channel), driver_service_server::SERVICE_NAME.to_owned());
    match tokio::time::timeout(HEALTH_TIMEOUT, health.check(HealthCheckRequest { service })).await {
        Ok(Ok(answer)) if answer.get_ref().status() == ServingStatus::Serving => Ok(()),
        Ok(Ok(_)) => Err("it does not lead".to_owned()),
        Ok(Err(status)) => Err(status.message().to_owned()),
        Err(_) => Err("it did not answer in time".to_owned()),
    }
}

fn root_cause<'a>(error: &'a (dyn Error + 'static)) -> &'a (dyn Error + 'static) {
    error.source().map_or(error, root_cause)
}
