//! The least that any coordinator could cost: a tonic server that decodes what drivers send, and drops it.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Result;
use apportion_proto::driver_service_server::{DriverService, DriverServiceServer};
use apportion_proto::session_request::Message as Up;
use apportion_proto::session_response::Message as Down;
use apportion_proto::{ConsultRequest, ConsultResponse, Grant, SessionRequest, SessionResponse, Welcome};
use futures_util::stream::{self, BoxStream, StreamExt};
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;
use tonic::{Request, Response, Status, Streaming};

use super::driver::EXECUTORS;
use crate::home::Home;

struct Floor;

#[tonic::async_trait]
impl DriverService for Floor {
    type SessionStream = BoxStream<'static, Result<SessionResponse, Status>>;

    async fn session(
        &self,
        request: Request<Streaming<SessionRequest>>,
    ) -> Result<Response<Self::SessionStream>, Status> {
        let grant = Grant { executors: [(0, EXECUTORS)].into(), ..Default::default() };
        let greeting =
            [Down::Welcome(Welcome::default()), Down::Grant(grant)].map(|message| Ok(message.into()));
        let until_goodbye = stream::unfold(request.into_inner(), async |mut requests| {
            while !matches!(requests.message().await.ok()??.message, Some(Up::Goodbye(_))) {}
            None
        });
        Ok(Response::new(stream::iter(greeting).chain(until_goodbye).boxed()))
    }

    async fn consult(&self, _: Request<ConsultRequest>) -> Result<Response<ConsultResponse>, Status> {
        Err(Status::unimplemented("this server only decodes sessions"))
    }
}

#[tokio::main]
pub async fn serve(address: SocketAddr) -> Result<()> {
    crate::server::allow_many_connections()?;
    let incoming = TcpIncoming::from(crate::server::listen(address)?).with_nodelay(Some(true));
    Home::find()?.publish_address(address)?;
    let mut server = Server::builder().http2_keepalive_interval(Some(Duration::from_secs(60)));
    Ok(server.add_service(DriverServiceServer::new(Floor)).serve_with_incoming(incoming).await?)
}
