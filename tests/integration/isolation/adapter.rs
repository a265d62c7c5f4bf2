//! An external adapter that starts nothing, and records what it was told to launch and stop.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

use apportion_proto::adapter_service_server::{AdapterService, AdapterServiceServer};
use apportion_proto::notice::News;
use apportion_proto::watch_response::Message;
use apportion_proto::{
    CleanUpRequest, CleanUpResponse, ContainerExit, ContainerId, LaunchRequest, LaunchResponse, Listing,
    Notice, StopRequest, StopResponse, WatchRequest, WatchResponse,
};
use futures_util::stream::{BoxStream, StreamExt};
use tempfile::NamedTempFile;
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio_stream::wrappers::{TcpListenerStream, UnboundedReceiverStream};
use tonic::{Request, Response, Status};

#[derive(Clone, Debug)]
pub struct Container {
    pub executor: u32,
    pub tenant: String,
    pub launched_at: Instant,
    pub ended_at: Option<Instant>,
}

#[derive(Default)]
struct Record {
    /// By application and executor.
    containers: BTreeMap<(u64, u32), Container>,
    most_at_once: usize,
    watches: Vec<mpsc::UnboundedSender<Message>>,
}

impl Record {
    fn running(&self) -> impl Iterator<Item = ContainerId> {
        let running = self.containers.iter().filter(|(_, container)| container.ended_at.is_none());
        running.map(|(&(application, executor), _)| ContainerId { application, executor })
    }

    fn end(&mut self, id: ContainerId) {
        if let Some(container) = self.containers.get_mut(&(id.application, id.executor)) {
            container.ended_at.get_or_insert_with(Instant::now);
        }
    }
}

#[derive(Clone)]
pub struct Adapter {
    address: String,
    token_file: Arc<NamedTempFile>,
    record: Arc<Mutex<Record>>,
}

impl Adapter {
    /// It serves until the test's runtime ends.
    pub async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let adapter = Self {
            address: listener.local_addr().unwrap().to_string(),
            token_file: Arc::new(NamedTempFile::new().unwrap()),
            record: Arc::default(),
        };
        std::fs::write(adapter.token_file.path(), "token").unwrap();
        let server =
            tonic::transport::Server::builder().add_service(AdapterServiceServer::new(adapter.clone()));
        tokio::spawn(server.serve_with_incoming(TcpListenerStream::new(listener)));
        adapter
    }

    /// The keys of `[cluster]` that choose this adapter.
    pub fn settings(&self) -> String {
        let token_file = self.token_file.path();
        format!(
            "adapter = 'external'\nexternal = {{ address = {:?}, token_file = {token_file:?} }}",
            self.address
        )
    }

    fn record(&self) -> MutexGuard<'_, Record> {
        self.record.lock().unwrap()
    }

    /// Every container that a tenant has had.
    pub fn launched(&self, tenant: &str) -> Vec<Container> {
        self.record().containers.values().filter(|container| container.tenant == tenant).cloned().collect()
    }

    pub fn running(&self, tenant: &str) -> usize {
        self.launched(tenant).iter().filter(|container| container.ended_at.is_none()).count()
    }

    pub fn is_running(&self, application: u64, executor: u32) -> bool {
        self.record().running().any(|id| id == ContainerId { application, executor })
    }

    pub fn most_at_once(&self) -> usize {
        self.record().most_at_once
    }

    /// Every container exits, as executors do when their driver has died.
    pub fn exit_all(&self) {
        let mut record = self.record();
        for id in record.running().collect::<Vec<_>>() {
            record.end(id);
            let exit = ContainerExit { code: Some(1), ..ContainerExit::default() };
            let notice = Notice { container: Some(id), news: Some(News::Exited(exit)) };
            record.watches.retain(|watch| watch.send(Message::Notice(notice.clone())).is_ok());
        }
    }
}

#[tonic::async_trait]
impl AdapterService for Adapter {
    type WatchStream = BoxStream<'static, Result<WatchResponse, Status>>;

    async fn launch(&self, request: Request<LaunchRequest>) -> Result<Response<LaunchResponse>, Status> {
        let LaunchRequest { container, tenant, .. } = request.into_inner();
        let ContainerId { application, executor } = container.unwrap();
        let mut record = self.record();
        let container = Container { executor, tenant, launched_at: Instant::now(), ended_at: None };
        record.containers.entry((application, executor)).or_insert(container);
        record.most_at_once = record.most_at_once.max(record.running().count());
        Ok(Response::new(LaunchResponse::default()))
    }

    async fn stop(&self, request: Request<StopRequest>) -> Result<Response<StopResponse>, Status> {
        self.record().end(request.into_inner().container.unwrap());
        Ok(Response::new(StopResponse { gone: true }))
    }

    async fn watch(&self, _: Request<WatchRequest>) -> Result<Response<Self::WatchStream>, Status> {
        let (watch, messages) = mpsc::unbounded_channel();
        let mut record = self.record();
        watch.send(Message::Listing(Listing { containers: record.running().collect() })).unwrap();
        record.watches.push(watch);
        let responses =
            UnboundedReceiverStream::new(messages).map(|message| WatchResponse { message: Some(message) });
        Ok(Response::new(responses.map(Ok).boxed()))
    }

    async fn clean_up(&self, _: Request<CleanUpRequest>) -> Result<Response<CleanUpResponse>, Status> {
        Ok(Response::new(CleanUpResponse {}))
    }
}
