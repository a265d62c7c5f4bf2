//! A driver that speaks the protocol directly, and whose executors are `tests/fake-jvm`.

use std::sync::Arc;
use std::time::Duration;

use apportion::cluster::{ContainerSpec, Template};
use apportion_client::{Channel, Coordinator, SessionOptions, run_session};
use apportion_engine::output::Launch;
use apportion_engine::{AppId, ContainerId, Cores, ExecutorId, ProfileId, Shape};
use apportion_proto::driver_service_client::DriverServiceClient;
use apportion_proto::session_request::Message as Up;
use apportion_proto::session_response::Message as Down;
use apportion_proto::{
    Event, Events, Executor, ExecutorCommand, Grant, Hello, LostExecutor, Mode, Release, ReleaseAnswer,
    SessionRequest, SessionResponse, Stage, Task, event,
};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Status, Streaming};

use super::in_repository;
use super::service::Service;

pub fn fake_command(script: Option<&str>) -> ExecutorCommand {
    let home = in_repository("tests/fake-jvm").display().to_string();
    ExecutorCommand {
        driver_url: "spark://CoarseGrainedScheduler@127.0.0.1:1".to_owned(),
        host_environment: ["SPARK_HOME", "JAVA_HOME"].map(|name| (name.to_owned(), home.clone())).into(),
        environment: script.map(|script| ("FAKE_JVM".to_owned(), script.to_owned())).into_iter().collect(),
        ..ExecutorCommand::default()
    }
}

/// The first executor of an application.
pub fn spec(app: u64, command: ExecutorCommand) -> ContainerSpec {
    let (container, shape) = (
        ContainerId { app: AppId(app), executor: ExecutorId(1) },
        Shape { cores: Cores::whole(1), memory_mib: 896, ..Shape::default() },
    );
    let template = Arc::new(Template { spark_id: "app-1".to_owned(), command, ..Template::default() });
    ContainerSpec {
        launch: Launch {
            container,
            profile: ProfileId(0),
            shape,
            heap_mib: 512,
            is_repeat: false,
            warm: None,
        },
        template,
    }
}

/// A managed application that wants this many executors from start to finish.
pub fn hello(name: &str, instances: u32) -> Hello {
    Hello {
        application_id: format!("app-{name}"),
        name: name.to_owned(),
        mode: Mode::Managed.into(),
        conf: [("spark.executor.instances".to_owned(), instances.to_string())].into(),
        resume_token: format!("the resume token of {name}"),
        executor_command: Some(fake_command(None)),
        ..Hello::default()
    }
}

/// One that wants as many as its tasks need. `settings` are further `KEY=VALUE` pairs.
pub fn dynamic(name: &str, settings: &str) -> Hello {
    let pairs = ["spark.dynamicAllocation.enabled=true"].into_iter().chain(settings.split_whitespace());
    let conf = pairs
        .map(|pair| pair.split_once('=').unwrap())
        .map(|(key, value)| (key.to_owned(), value.to_owned()));
    Hello { conf: conf.collect(), ..hello(name, 0) }
}

pub fn attached(name: &str, tenant: &str, instances: u32) -> Hello {
    Hello {
        mode: Mode::Attached.into(),
        tenant: tenant.to_owned(),
        executor_command: None,
        ..hello(name, instances)
    }
}

pub async fn channel(service: &Service, token: Option<&str>) -> Channel {
    Coordinator::new(&service.address(), token, None).unwrap().connect().await.unwrap()
}

pub struct Driver {
    requests: mpsc::Sender<SessionRequest>,
    responses: Streaming<SessionResponse>,
}

impl Driver {
    pub async fn open(channel: Channel, first: Up) -> Result<Self, Status> {
        let (requests, outgoing) = mpsc::channel(16);
        requests.send(first.into()).await.unwrap();
        let responses =
            DriverServiceClient::new(channel).session(ReceiverStream::new(outgoing)).await?.into_inner();
        Ok(Self { requests, responses })
    }

    pub async fn connect(service: &Service, hello: Hello) -> Self {
        Self::connect_with(service, &service.token(), hello).await.unwrap()
    }

    pub async fn connect_with(service: &Service, token: &str, hello: Hello) -> Result<Self, Status> {
        Self::open(channel(service, Some(token)).await, Up::Hello(Box::new(hello))).await
    }

    pub async fn send(&self, message: impl Into<SessionRequest>) {
        self.requests.send(message.into()).await.unwrap();
    }

    pub async fn send_event(&self, kind: event::Kind) {
        self.send(Up::Events(Events { events: vec![Event { kind: Some(kind) }] })).await;
    }

    /// Registers executors, and keeps the first `busy` of them at work on a stage of `tasks`.
    pub async fn work(&self, executors: u32, busy: u32, tasks: u32) {
        let added = (1..=executors).map(|id| {
            event::Kind::ExecutorAdded(Executor { id, host: format!("host-{id}"), ..Executor::default() })
        });
        let started = (0..busy).map(|index| {
            event::Kind::TaskStarted(Task { id: index.into(), index, executor: index + 1, ..Task::default() })
        });
        let kinds =
            added.chain([event::Kind::StageSubmitted(Stage { tasks, ..Stage::default() })]).chain(started);
        self.send(Up::Events(Events { events: kinds.map(|kind| Event { kind: Some(kind) }).collect() }))
            .await;
    }

    pub async fn next(&mut self) -> Result<Option<Down>, Status> {
        let response =
            tokio::time::timeout(Duration::from_secs(60), self.responses.message()).await.unwrap()?;
        Ok(response.and_then(|response| response.message))
    }

    /// Skips messages until `pick` takes one.
    pub async fn expect<T>(&mut self, pick: impl Fn(Down) -> Option<T>) -> T {
        loop {
            if let Some(picked) = pick(self.next().await.unwrap().expect("the stream ended")) {
                return picked;
            }
        }
    }

    pub async fn granted(&mut self, executors: u32) -> Grant {
        self.expect(|message| match message {
            Down::Grant(grant) if grant.executors[&0] == executors => Some(grant),
            _ => None,
        })
        .await
    }

    pub async fn waits_because(&mut self, words: &str) {
        self.expect(|message| match message {
            Down::Grant(grant) => grant.wait.filter(|wait| wait.message.contains(words)),
            _ => None,
        })
        .await;
    }

    pub async fn lost(&mut self) -> LostExecutor {
        self.expect(
            |message| if let Down::ExecutorsLost(mut lost) = message { lost.executors.pop() } else { None },
        )
        .await
    }

    pub async fn next_release(&mut self) -> Release {
        self.expect(|message| if let Down::Release(release) = message { Some(release) } else { None }).await
    }

    pub async fn accept(&self, release: Release) {
        self.send(Up::ReleaseAnswer(ReleaseAnswer {
            mode: release.mode,
            accepted: release.executors,
            declined: Vec::new(),
        }))
        .await;
    }

    pub async fn refusal(&mut self) -> String {
        self.expect(|message| if let Down::Refusal(refusal) = message { Some(refusal.message) } else { None })
            .await
    }

    /// Returns once the goodbye is stored.
    pub async fn finish(mut self) {
        self.send(Up::Goodbye(Default::default())).await;
        self.end().await.unwrap();
    }

    /// How the stream ends.
    pub async fn end(&mut self) -> Result<(), Status> {
        while self.next().await?.is_some() {}
        Ok(())
    }
}

/// Starts an application through the real client, and says whether it got an executor in time.
#[tokio::main(flavor = "current_thread")]
pub async fn is_granted_within(patience: Duration, addresses: &str, token: &str) -> bool {
    let (coordinator, options) = (
        Coordinator::new(addresses, Some(token), None).unwrap(),
        SessionOptions { connect_timeout: patience, ..Default::default() },
    );
    let ((up, outgoing), (incoming, mut down)) = (mpsc::channel(1), mpsc::channel(16));
    let session = run_session(
        coordinator,
        attached(&fastrand::u64(..).to_string(), "", 1),
        options,
        outgoing,
        incoming,
    );
    let granted = async move {
        while let Some(message) = down.recv().await {
            match message {
                Down::Welcome(_) => up.send(Up::Snapshot(Box::default())).await.unwrap(),
                Down::Grant(grant) if grant.executors[&0] == 1 => return true,
                _ => {}
            }
        }
        false
    };
    tokio::join!(session, granted).1
}
