//! The driver service: one stream per driver. Whatever goes wrong on a stream ends that stream alone.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;

use apportion_engine::output::Message;
use apportion_engine::reasons::EndReason;
use apportion_engine::{Arrival, Enforcement, Engine, Registration};
use apportion_proto::driver_service_server::DriverService;
use apportion_proto::session_request::Message as Up;
use apportion_proto::session_response::Message as Down;
use apportion_proto::{
    ConsultRequest, ConsultResponse, Hello, Mode, Refusal, Resync, SessionRequest, SessionResponse,
};
use futures_util::stream::{self, BoxStream, StreamExt};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Code, Request, Response, Status, Streaming};

use super::auth::Caller;
use super::leadership::Term;
use super::live_config::LiveConfig;
use super::permission;
use crate::cluster::Template;
use crate::coordinator::{Connection, Downlink, Handle, Input, StreamBudget};
use crate::protocol::Report;
use crate::protocol::downstream;
use crate::protocol::upstream::{self, Decoded, Decoder, Malformed};
use crate::rate::RateLimiter;

type Responses = mpsc::Sender<Box<Result<SessionResponse, Status>>>;

pub struct Sessions {
    pub config: Arc<LiveConfig>,
}

impl From<Malformed> for Status {
    fn from(malformed: Malformed) -> Self {
        Self::invalid_argument(malformed.to_string())
    }
}

impl Sessions {
    /// Settles which application a hello is for. If its resume key is known, nothing else that it says of itself counts.
    async fn identify(
        &self,
        caller: &Caller,
        term: &Term,
        hello: Hello,
    ) -> Result<(Registration, Arrival, Option<Template>), Status> {
        let (mut who, mut arrival, command) = upstream::hello(hello)?;
        let config = self.config.get();
        let key = who.resume_key.clone();
        let find = move |_, engine: &mut Engine| Some(engine.find_by_resume_key(&key)?.1.clone());
        match term.coordinator.with_engine(find).await? {
            Some(admitted) if permission::may_resume(caller, &admitted) => {
                who = admitted;
                arrival = Arrival::Returning;
            }
            _ => {
                if arrival != Arrival::Returning {
                    config.identity.check(&who).map_err(|error| Status::aborted(error.to_string()))?;
                }
                permission::authorize(caller, &config, &mut who)?;
            }
        }
        if who.mode != apportion_engine::Mode::Managed || who.queued {
            return Ok((who, arrival, None));
        }
        if command.driver_url.is_empty() {
            return Err(Malformed::Missing("hello.executor_command.driver_url").into());
        }
        let template = Template::new(&who, command, permission::admitted_runtime(caller, &config, &who)?);
        who.warm_pools = term.warm.matching(&template);
        Ok((who, arrival, Some(template)))
    }
}

#[tonic::async_trait]
impl DriverService for Sessions {
    type SessionStream = BoxStream<'static, Result<SessionResponse, Status>>;

    async fn session(
        &self,
        request: Request<Streaming<SessionRequest>>,
    ) -> Result<Response<Self::SessionStream>, Status> {
        let (caller, term) = (Caller::of(&request)?, Term::of(&request)?);
        let (place, rate) =
            (caller.open_stream()?, RateLimiter::new(self.config.get().service.messages_per_second));
        let mut requests = request.into_inner();
        let Some(Up::Hello(hello)) = receive(&mut requests).await?.and_then(|request| request.message) else {
            return Err(Malformed::HelloOutOfPlace.into());
        };
        let (registration, arrival, template) = self.identify(&caller, &term, *hello).await?;
        let (id, coordinator) = (registration.spark_id.clone(), term.coordinator.clone());
        let stream = match coordinator.hello(registration, arrival, template).await? {
            Ok((connection, downlink)) => {
                let (responses, outgoing) = mpsc::channel(1);
                let stream = Stream { coordinator, connection, responses };
                tokio::spawn(async move {
                    stream.run(&caller, requests, downlink, rate).await;
                    drop(place);
                });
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

    async fn consult(&self, request: Request<ConsultRequest>) -> Result<Response<ConsultResponse>, Status> {
        let (caller, config) = (Caller::of(&request)?, self.config.get());
        let mut who = upstream::consultation(request.into_inner());
        permission::authorize(&caller, &config, &mut who)?;
        let observes =
            who.conf.asks_to_be_observed().map_err(|error| Status::invalid_argument(error.to_string()))?
                || config.tenants.get(&who.tenant).is_some_and(|tenant| tenant.mode == Enforcement::Observe);
        Ok(Response::new(ConsultResponse {
            mode: if observes { Mode::Observe } else { Mode::Attached }.into(),
        }))
    }
}

async fn receive(requests: &mut Streaming<SessionRequest>) -> Result<Option<SessionRequest>, Status> {
    requests.message().await.map_err(|status| {
        // tonic calls bytes that do not decode an internal error, which a client would retry for ever.
        let undecodable = status.code() == Code::Internal && status.message().contains("decode");
        if undecodable { Status::invalid_argument(status.message()) } else { status }
    })
}

/// An admitted application's stream.
struct Stream {
    coordinator: Handle,
    connection: Connection,
    responses: Responses,
}

impl Stream {
    async fn run(
        self,
        caller: &Caller,
        requests: Streaming<SessionRequest>,
        downlink: Downlink,
        rate: RateLimiter,
    ) {
        let outcome = tokio::select! {
            biased;
            () = caller.revoked.cancelled() => Err(Status::unauthenticated("the token has been revoked")),
            () = self.responses.closed() => Ok(()),
            outcome = self.speak(downlink) => outcome,
            outcome = self.listen(requests, rate) => outcome,
        };
        let _ = self.coordinator.send(Input::Report(self.connection, Report::Disconnected, None)).await;
        if let Err(status) = outcome {
            tracing::info!(app = %self.connection.app, reason = status.message(), "stream ended");
            let _ = self.responses.send(Box::new(Err(status))).await;
        }
    }

    async fn listen(
        &self,
        mut requests: Streaming<SessionRequest>,
        mut rate: RateLimiter,
    ) -> Result<(), Status> {
        let (mut decoder, mut budget) = (Decoder::default(), StreamBudget::default());
        loop {
            budget.rest().await;
            let next = async {
                receive(&mut requests)
                    .await?
                    .map(|request| Ok::<_, Status>(decoder.decode(request)?))
                    .transpose()
            };
            let mut next = pin!(next);
            let Some(decoded) = poll_fn(|cx| budget.spent().on(|| next.as_mut().poll(cx))).await? else {
                return Ok(());
            };
            if !rate.try_spend(1) {
                let limit = rate.per_second();
                return Err(Status::resource_exhausted(format!(
                    "the stream sends more than {limit} messages a second, which is server.limits.messages_per_second"
                )));
            }
            let Decoded::Reports(reports) = decoded else {
                let _ = self.responses.send(Box::new(Ok(Down::Resync(Resync {}).into()))).await;
                continue;
            };
            for report in reports {
                let goodbye = matches!(report, Report::Goodbye);
                self.coordinator.send(Input::Report(self.connection, report, budget.permit().await)).await?;
                if goodbye {
                    // The stream ends when the goodbye has been stored, and not before.
                    return std::future::pending().await;
                }
            }
        }
    }

    async fn speak(&self, mut downlink: Downlink) -> Result<(), Status> {
        while let Some(message) = downlink.recv().await {
            let ended = match *message {
                Message::Ended(EndReason::Finished) => return Ok(()),
                Message::Ended(_) => true,
                _ => false,
            };
            let response = downstream::message(self.connection.app, *message).into();
            if self.responses.send(Box::new(Ok(response))).await.is_err() || ended {
                return Ok(());
            }
        }
        Err(Status::unavailable(
            "the coordinator has stopped leading, or this stream has been replaced or has fallen behind",
        ))
    }
}
