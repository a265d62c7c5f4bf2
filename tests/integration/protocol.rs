//! The gRPC service, as any client sees it.

use apportion_proto::event::Kind;
use apportion_proto::session_request::Message as Up;
use apportion_proto::session_response::Message as Down;
use apportion_proto::{
    Executor, Goodbye, Hello, IndexRange, SessionRequest, SessionResponse, Snapshot, Stage, StageState, Task,
};
use futures_util::{StreamExt, stream};
use prost::Message;
use rustix::process::Signal;
use tonic::Code;
use tonic_health::pb::health_client::HealthClient;
use tonic_reflection::pb::v1::server_reflection_client::ServerReflectionClient;
use tonic_reflection::pb::v1::{ServerReflectionRequest, server_reflection_request::MessageRequest};

use crate::support::database::{Database, on_both_databases};
use crate::support::driver::{Driver, channel, fake_command, hello};
use crate::support::service::Service;
use crate::support::{assert_contains, failure, processes_in, stdout, wait_until};

on_both_databases!(executors_outlive_a_killed_coordinator_and_the_next_one_adopts_them);

const THREE: &str = "[cluster]\nmax = { executors = 3 }";

fn dynamic(name: &str) -> Hello {
    crate::support::driver::dynamic(name, "")
}

#[tokio::test]
async fn every_call_but_health_needs_a_token() {
    let service = Service::start("");
    let list_services = |channel| async {
        let request = ServerReflectionRequest {
            message_request: Some(MessageRequest::ListServices(String::new())),
            ..Default::default()
        };
        let answers =
            ServerReflectionClient::new(channel).server_reflection_info(stream::iter([request])).await?;
        answers.into_inner().message().await
    };
    for token in [None, Some("apportion_wrong")] {
        let channel = channel(&service, token).await;
        HealthClient::new(channel.clone())
            .check(tonic_health::pb::HealthCheckRequest::default())
            .await
            .unwrap();
        assert_eq!(list_services(channel.clone()).await.unwrap_err().code(), Code::Unauthenticated);
        let session = Driver::open(channel, Up::Hello(Box::new(hello("a", 1)))).await;
        assert_eq!(session.err().unwrap().code(), Code::Unauthenticated);
    }
    let status = service.command(["status"]).env("APPORTION_TOKEN", "apportion_wrong").output().unwrap();
    assert_contains(&failure(&status), "the token is not valid (the token came from APPORTION_TOKEN)");

    let services = list_services(channel(&service, Some(&service.token())).await).await.unwrap();
    assert_contains(&format!("{services:?}"), "apportion.v1.DriverService");
}

#[test]
fn the_probes_answer() {
    let service = Service::start("");
    for path in ["/healthz", "/readyz"] {
        assert_contains(&service.get(path, None), "200 OK");
    }
}

#[tokio::test]
async fn a_driver_that_sends_only_snapshots_is_served() {
    let service = Service::start(THREE);
    let mut driver = Driver::connect(&service, dynamic("a")).await;
    let stage = |stage| StageState {
        stage: Some(Stage { stage, tasks: 2, ..Stage::default() }),
        pending: vec![IndexRange { start: 0, end: 2 }],
        ..StageState::default()
    };
    let chunk = |chunk, more| {
        Up::Snapshot(Box::new(Snapshot { chunk, more, stages: vec![stage(chunk)], ..Snapshot::default() }))
    };
    driver.send(chunk(1, false)).await;
    driver.expect(|message| matches!(message, Down::Resync(_)).then_some(())).await;

    driver.send(chunk(0, true)).await;
    driver.send(chunk(1, false)).await;
    assert_eq!(driver.granted(3).await.starting, [1, 2, 3]);
    assert_eq!(service.status()["applications"][0]["tasks"]["pending"], 4);
    wait_until("three executors run", || service.executor_processes().len() == 3);

    driver.send(Up::Goodbye(Goodbye::default())).await;
    driver.end().await.unwrap();
    wait_until("they are gone", || {
        service.executor_processes().is_empty() && service.charged_executors() == 0
    });
}

/// Sends any bytes as field 1 or 2 of a request.
#[derive(Clone, PartialEq, Message)]
struct Raw {
    #[prost(bytes, optional, tag = 1)]
    hello: Option<Vec<u8>>,
    #[prost(bytes, optional, tag = 2)]
    events: Option<Vec<u8>>,
}

async fn send_raw_events(service: &Service, events: Vec<u8>) -> tonic::Status {
    let mut client = tonic::client::Grpc::new(channel(service, Some(&service.token())).await);
    let requests = [
        Raw { hello: Some(dynamic("raw").encode_to_vec()), events: None },
        Raw { hello: None, events: Some(events) },
    ];
    let requests = tonic::Request::new(stream::iter(requests).chain(stream::pending()));
    let codec = tonic_prost::ProstCodec::<Raw, SessionResponse>::default();
    client.ready().await.unwrap();
    let call =
        client.streaming(requests, "/apportion.v1.DriverService/Session".parse().unwrap(), codec).await;
    call.unwrap().into_inner().filter_map(|response| std::future::ready(response.err())).next().await.unwrap()
}

#[tokio::test]
async fn a_malformed_message_ends_that_stream_alone() {
    let service = Service::start(THREE);
    let mut bystander = Driver::connect(&service, dynamic("bystander")).await;

    let no_outcome = apportion_proto::Events {
        events: vec![apportion_proto::Event { kind: Some(Kind::TaskEnded(Task::default())) }],
    };
    let no_stage = Snapshot { stages: vec![StageState::default()], ..Snapshot::default() };
    let cases = [
        (SessionRequest::default(), "the request's message is not set"),
        (Up::Hello(Box::new(dynamic("again"))).into(), "must be a hello, and no other may be"),
        (Up::Events(no_outcome).into(), "task_ended.outcome is not set"),
        (Up::Snapshot(Box::new(no_stage)).into(), "snapshot.stages.stage is not set"),
    ];
    for (request, expected) in cases {
        let mut driver = Driver::connect(&service, dynamic(expected)).await;
        driver.send(request).await;
        let status = driver.end().await.unwrap_err();
        assert_eq!(status.code(), Code::InvalidArgument);
        assert_contains(status.message(), expected);
    }
    let weak = Hello { resume_token: "short".to_owned(), ..dynamic("weak") };
    for first in [Up::Goodbye(Goodbye::default()), Up::Hello(Box::new(weak))] {
        let opened = Driver::open(channel(&service, Some(&service.token())).await, first).await;
        assert_eq!(opened.err().unwrap().code(), Code::InvalidArgument);
    }
    assert_eq!(send_raw_events(&service, vec![0xff; 9]).await.code(), Code::InvalidArgument);
    assert_eq!(send_raw_events(&service, vec![0; 5 << 20]).await.code(), Code::OutOfRange);

    bystander.send_event(Kind::StageSubmitted(Stage { tasks: 1, ..Stage::default() })).await;
    bystander.granted(1).await;
}

async fn executors_outlive_a_killed_coordinator_and_the_next_one_adopts_them(database: Database) {
    let mut service = Service::start(&format!("{}{THREE}", database.setting()));
    Driver::connect(&service, hello("first", 2)).await.granted(2).await;
    wait_until("two executors run", || processes_in(service.home(), "/bin/sleep").len() == 2);
    let pids = service.executor_processes();

    service.stop(Signal::KILL);
    service.start_again();
    let mut second = Driver::connect(&service, hello("second", 3)).await;
    assert_contains(&second.granted(1).await.wait.unwrap().message, "the cluster's max of 3 executors");

    let mut first = Driver::connect(&service, Hello { returning: true, ..hello("first", 2) }).await;
    let executors = [1, 2].map(|id| Executor { id, ..Executor::default() }).into();
    first.send(Up::Snapshot(Box::new(Snapshot { executors, ..Snapshot::default() }))).await;
    assert_eq!(first.granted(2).await.starting, [0; 0]);
    assert!(pids.iter().all(|pid| service.executor_processes().contains(pid)));

    first.send(Up::Goodbye(Goodbye::default())).await;
    second.granted(3).await;
    assert!(pids.iter().all(|pid| !service.executor_processes().contains(pid)));
}

#[tokio::test]
async fn a_driver_hears_why_its_executor_died() {
    let service = Service::start(THREE);
    let doomed = Hello { executor_command: Some(fake_command(Some("exit 52"))), ..hello("a", 1) };
    let mut driver = Driver::connect(&service, doomed).await;
    let lost = driver.lost().await;
    assert_eq!((lost.exit_code, lost.caused_by_application), (Some(52), true));
}

#[tokio::test]
async fn a_driver_cannot_return_to_an_application_that_is_not_known() {
    let service = Service::start(THREE);
    let mut driver = Driver::connect(&service, Hello { returning: true, ..hello("a", 1) }).await;
    assert_contains(&driver.refusal().await, "has ended this application");
}

#[tokio::test]
async fn names_stay_text_and_secrets_are_kept_nowhere() {
    let mut service = Service::start(THREE);
    let mut sly = hello("\u{1b}[2J\nforged", 1);
    sly.conf.insert("spark.hadoop.fs.s3a.secret.key".to_owned(), "hunter2".to_owned());
    sly.executor_command.as_mut().unwrap().environment.insert("PASSWORD".to_owned(), "hunter2".to_owned());
    Driver::connect(&service, sly).await.granted(1).await;

    let table = stdout(&service.command(["status"]).output().unwrap());
    assert_contains(&table, r"\u{1b}[2J\nforged");
    service.stop(Signal::TERM);
    let shown = table + &service.log();
    assert!(!shown.contains('\u{1b}'), "{shown:?}");
    // What is stored may be in either file.
    let stored = service.read("apportion.db") + &service.read("apportion.db-wal");
    assert!(stored.contains("forged"));
    for secret in ["hunter2", "the resume token"] {
        assert!(!shown.contains(secret) && !stored.contains(secret), "{secret} is kept");
    }
}
