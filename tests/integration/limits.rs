//! A client that asks too much is refused, and costs the others nothing.

use apportion_proto::event::Kind;
use apportion_proto::session_request::Message as Up;
use apportion_proto::{Event, Events, Executor, Hello, Snapshot, Stage};
use tonic::Code;

use crate::support::driver::{Driver, attached};
use crate::support::service::Service;
use crate::support::{assert_contains, failure, wait_until};

fn serve(limits: &str) -> Service {
    Service::start(&format!("limits = {{ {limits} }}\n[cluster]\nadapter = \"none\""))
}

#[tokio::test]
async fn a_token_has_so_many_streams_and_applications_and_others_are_not_affected() {
    let service = serve("streams_per_token = 2, applications_per_token = 3");
    let token = service.create_token("--tenant default --user u1");
    let open = async |name| Driver::connect_with(&service, &token, attached(name, "", 1)).await;
    let held = [open("a").await.unwrap(), open("b").await.unwrap()];
    let status = open("c").await.err().unwrap();
    assert_eq!(status.code(), Code::ResourceExhausted);
    assert_contains(status.message(), "server.limits.streams_per_token");

    drop(held);
    let once_a_stream_is_free = async |name| loop {
        if let Ok(driver) = open(name).await {
            return driver;
        }
    };
    once_a_stream_is_free("c").await.granted(1).await;
    assert_contains(
        &once_a_stream_is_free("d").await.refusal().await,
        "server.limits.applications_per_token",
    );
    Driver::connect(&service, attached("admin's", "", 1)).await.granted(1).await;
}

#[tokio::test]
async fn a_flood_of_messages_or_calls_is_refused_by_name() {
    let service = serve("messages_per_second = 5, calls_per_second = 1");
    let token = service.create_token("--role viewer --user u1");
    let mut flooder = Driver::connect(&service, attached("flooder", "", 1)).await;
    for _ in 0..60 {
        flooder.send_event(Kind::JobEnded(1)).await;
    }
    assert_contains(flooder.end().await.unwrap_err().message(), "server.limits.messages_per_second");

    let mut calls =
        (0..100).map(|_| service.command(["status"]).env("APPORTION_TOKEN", &token).output().unwrap());
    assert_contains(
        &failure(&calls.find(|call| !call.status.success()).unwrap()),
        "server.limits.calls_per_second",
    );
    assert_eq!(service.charged_executors(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_that_floods_and_never_reads_holds_nobody_up() {
    let service = serve("");
    let deaf = Driver::connect(&service, attached("deaf", "", 1)).await;
    // Each of these is answered with a request for the whole snapshot.
    let chunk = || Up::Snapshot(Box::new(Snapshot { chunk: 1, ..Snapshot::default() }));
    let before = service.resident_bytes();
    let flood = async {
        loop {
            deaf.send(chunk()).await;
        }
    };
    let others = async {
        for name in 0..20 {
            Driver::connect(&service, attached(&name.to_string(), "", 1)).await.granted(1).await;
        }
    };
    tokio::select! { () = flood => {}, () = others => {} }

    assert_eq!(service.charged_executors(), 21);
    assert!(service.resident_bytes() < before + (32 << 20));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_million_tasks_and_ten_thousand_executors_work() {
    let service = serve("");
    let mut large = Driver::connect(&service, attached("large", "", 10_000)).await;
    large.granted(10_000).await;
    let executors = (1..=10_000).map(|id| Kind::ExecutorAdded(Executor { id, ..Executor::default() }));
    let kinds = executors.chain([Kind::StageSubmitted(Stage { tasks: 1_000_000, ..Stage::default() })]);
    large.send(Up::Events(Events { events: kinds.map(|kind| Event { kind: Some(kind) }).collect() })).await;

    wait_until("it is all taken in", || service.status()["applications"][0]["tasks"]["pending"] == 1_000_000);
    assert_eq!(service.status()["applications"][0]["executors"]["running"], 10_000);
}

#[tokio::test]
async fn a_hello_or_a_snapshot_past_its_limit_is_refused_at_once() {
    let service = serve("");
    let long = Hello { name: "x".repeat(2 << 20), ..attached("a", "", 1) };
    let status = Driver::connect_with(&service, &service.token(), long).await.err().unwrap();
    assert_contains(status.message(), "the hello is larger than the limit of 1 MiB");

    let mut driver = Driver::connect(&service, attached("b", "", 1)).await;
    for chunk in 0..4 {
        let executors = vec![Executor::default(); 60_000];
        driver
            .send(Up::Snapshot(Box::new(Snapshot { chunk, more: true, executors, ..Snapshot::default() })))
            .await;
    }
    assert_contains(driver.end().await.unwrap_err().message(), "the snapshot has more than 200000 executors");
}
