//! The driver service: one stream per driver. Whatever goes wrong on a stream ends that stream alone.

use std::sync::Arc;

use apportion_engine::output::Message;
use apportion_engine::reasons::EndReason;
use apportion_proto::driver_service_server::DriverService;
use apportion_proto::session_request::Message as Up;
use apportion_proto::session_response::Message as Down;
use apportion_proto::{Refusal, Resync, SessionRequest, SessionResponse};
use futures_util::stream::{self, BoxStream, StreamExt};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Code, Request, Response, Status, Streaming};

use super::auth::Caller;
use super::live_config::LiveConfig;
use super::upstream::{self, Decoded, Decoder, Malformed};
use super::{downstream, permission};
use crate::coordinator::{Connection, Downlink, Handle, Input, Report};

type Responses = mpsc::Sender<Box<Result<SessionResponse, Status>>>;

pub struct Sessions {
    pub coordinator: Handle,
    pub config: Arc<LiveConfig>,
}

impl From<Malformed> for Status {
    fn from(malformed: Malformed) -> Self {
        Self::invalid_argument(malformed.to_string())
    }
}

#[tonic::async_trait]
impl DriverService for Sessions {
    type SessionStream = BoxStream<'static, Result<SessionResponse, Status>>;

    async fn session(
        &self,
        request: Request<Streaming<SessionRequest>>,
    ) -> Result<Response<Self::SessionStream>, Status> {
        let caller = Caller::of(&request)?;
        let mut requests = request.into_inner();
        let Some(Up::Hello(hello)) = receive(&mut requests).await?.and_then(|request| request.message) else {
            return Err(Malformed::HelloOutOfPlace.into());
        };
        let (mut registration, arrival, mut template) = upstream::hello(*hello)?;
        permission::authorize(&caller, &self.config.get(), &mut registration, &mut template)
            .map_err(|denied| Status::permission_denied(denied.to_string()))?;
        let id = registration.spark_id.clone();
        let stream = match self.coordinator.hello(registration, arrival, template).await? {
            Ok((connection, downlink)) => {
                let (responses, outgoing) = mpsc::channel(1);
                tokio::spawn(run(
                    self.coordinator.clone(),
                    caller,
                    connection,
                    requests,
                    downlink,
                    responses,
                ));
                ReceiverStream::new(outgoing).map(|response| *response).boxed()
            }
            Err(refusal) => {
                let message = refusal.to_string();
                tracing::info!(id, reason = message, "application refused");
                stream::iter([Ok(Down::Refusal(Refusal { message }).into())]).boxed()
            }
        };
        Ok(Response::new(stream))
    }
}

async fn receive(requests: &mut Streaming<SessionRequest>) -> Result<Option<SessionRequest>, Status> {
    requests.message().await.map_err(|status| {
        // tonic calls bytes that do not decode an internal error, which a client would retry for ever.
        let undecodable = status.code() == Code::Internal && status.message().contains("decode");
        if undecodable { Status::invalid_argument(status.message()) } else { status }
    })
}

async fn run(
    coordinator: Handle,
    caller: Arc<Caller>,
    connection: Connection,
    requests: Streaming<SessionRequest>,
    downlink: Downlink,
    responses: Responses,
) {
    let outcome = tokio::select! {
        outcome = listen(&coordinator, connection, requests, &responses) => outcome,
        outcome = speak(connection, downlink, &responses) => outcome,
        () = responses.closed() => Ok(()),
        () = caller.revoked.cancelled() => {
            let _ = coordinator.send(Input::Report(connection, Report::Revoked)).await;
            Err(Status::unauthenticated("the token has been revoked"))
        }
    };
    let _ = coordinator.send(Input::Report(connection, Report::Disconnected)).await;
    if let Err(status) = outcome {
        tracing::info!(app = %connection.app, reason = status.message(), "stream ended");
        let _ = responses.send(Box::new(Err(status))).await;
    }
}

async fn listen(
    coordinator: &Handle,
    connection: Connection,
    mut requests: Streaming<SessionRequest>,
    responses: &Responses,
) -> Result<(), Status> {
    let mut decoder = Decoder::default();
    while let Some(request) = receive(&mut requests).await? {
        let reports = match decoder.decode(request)? {
            Decoded::Reports(reports) => reports,
            Decoded::NeedsResync => {
                let _ = responses.send(Box::new(Ok(Down::Resync(Resync {}).into()))).await;
                continue;
            }
        };
        for report in reports {
            let goodbye = matches!(report, Report::Goodbye);
            coordinator.send(Input::Report(connection, report)).await?;
            if goodbye {
                // The stream ends when the goodbye has been stored, and not before.
                return std::future::pending().await;
            }
        }
    }
    Ok(())
}

async fn speak(connection: Connection, mut downlink: Downlink, responses: &Responses) -> Result<(), Status> {
    while let Some(message) = downlink.recv().await {
        let ended = match *message {
            Message::Ended(EndReason::Finished) => return Ok(()),
            Message::Ended(_) => true,
            _ => false,
        };
        let response = downstream::message(connection.app, *message).into();
        if responses.send(Box::new(Ok(response))).await.is_err() || ended {
            return Ok(());
        }
    }
    Err(Status::unavailable(
        "the coordinator is stopping, or this stream has been replaced or has fallen behind",
    ))
}
