//! Stands between a driver and the coordinator, and asks for an executor back each time one of its tasks ends.
//!
//! The coordinator asks that only of executors that have been idle for a while, which seldom races anything.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use apportion_client::Coordinator;
use apportion_proto::driver_service_client::DriverServiceClient;
use apportion_proto::driver_service_server::{DriverService, DriverServiceServer};
use apportion_proto::event::Kind;
use apportion_proto::session_request::Message as Up;
use apportion_proto::session_response::Message as Down;
use apportion_proto::{
    ConsultRequest, ConsultResponse, Release, ReleaseMode, SessionRequest, SessionResponse,
};
use futures_util::stream::{self, BoxStream, StreamExt};
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::transport::server::TcpIncoming;
use tonic::{Request, Response, Status, Streaming};

use super::service::Service;

#[derive(Default)]
pub struct Answers {
    pub accepted: AtomicUsize,
    pub declined: AtomicUsize,
}

pub struct ReleaseRaceProxy {
    pub address: String,
    pub answers: Arc<Answers>,
    _runtime: tokio::runtime::Runtime,
}

impl ReleaseRaceProxy {
    pub fn start(service: &Service) -> Self {
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let incoming = runtime.block_on(async { TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap() });
        let (address, answers) = (incoming.local_addr().unwrap().to_string(), Arc::<Answers>::default());
        let coordinator = Coordinator::new(&service.address(), Some(&service.token()), None).unwrap();
        let relay = DriverServiceServer::new(Relay { coordinator, answers: Arc::clone(&answers) });
        runtime.spawn(
            tonic::transport::Server::builder().serve_with_incoming(relay, incoming.with_nodelay(Some(true))),
        );
        Self { address, answers, _runtime: runtime }
    }
}

struct Relay {
    coordinator: Coordinator,
    answers: Arc<Answers>,
}

#[tonic::async_trait]
impl DriverService for Relay {
    type SessionStream = BoxStream<'static, Result<SessionResponse, Status>>;

    async fn consult(&self, _: Request<ConsultRequest>) -> Result<Response<ConsultResponse>, Status> {
        Err(Status::unimplemented("as a coordinator from before observe mode"))
    }

    async fn session(
        &self,
        request: Request<Streaming<SessionRequest>>,
    ) -> Result<Response<Self::SessionStream>, Status> {
        let (inject, injected) = mpsc::unbounded_channel();
        let answers = Arc::clone(&self.answers);
        let requests = request.into_inner().filter_map(|request| std::future::ready(request.ok())).inspect(
            move |request| {
                match &request.message {
                    Some(Up::Events(batch)) => {
                        let ends = batch.events.iter().filter_map(|e| {
                            if let Some(Kind::TaskEnded(task)) = e.kind { Some(task) } else { None }
                        });
                        for task in ends {
                            // With no mark on every other one, only the check under the scheduler's lock stands in the way.
                            let next_task = if task.id % 2 == 0 { task.id + 1 } else { i64::MAX as u64 };
                            let release = Release {
                                mode: ReleaseMode::IfIdle.into(),
                                executors: vec![task.executor],
                                next_task,
                                keeps_cache: false,
                            };
                            let _ = inject.send(Ok(Down::Release(release).into()));
                        }
                    }
                    Some(Up::ReleaseAnswer(answer)) => {
                        answers.accepted.fetch_add(answer.accepted.len(), Relaxed);
                        answers.declined.fetch_add(answer.declined.len(), Relaxed);
                    }
                    _ => {}
                }
            },
        );
        let (forward, forwarded) = mpsc::unbounded_channel();
        tokio::spawn(requests.all(move |request| std::future::ready(forward.send(request).is_ok())));
        let mut client = DriverServiceClient::new(self.coordinator.connect().await.unwrap());
        let responses = client
            .session(UnboundedReceiverStream::new(forwarded))
            .await?
            .into_inner()
            .map(Some)
            .chain(stream::iter([None]));
        let merged = stream::select(responses, UnboundedReceiverStream::new(injected).map(Some));
        Ok(Response::new(tokio_stream::StreamExt::map_while(merged, |response| response).boxed()))
    }
}
