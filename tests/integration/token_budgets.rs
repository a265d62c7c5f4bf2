//! A token's budgets hold however many streams it spreads its load over, and leave other tokens alone.

use std::iter::{empty, repeat};
use std::time::Duration;

use apportion_proto::event::Kind;
use apportion_proto::session_request::Message as Up;
use apportion_proto::{
    Blocks, Event, Events, Executor, ExecutorCommand, Hello, Profile, Snapshot, StageState,
};
use futures_util::future::{LocalBoxFuture, select_all};

use crate::support::assert_contains;
use crate::support::driver::{Driver, attached, fake_command, hello};
use crate::support::flood::{Client, TWO_TENANTS, chunks, one_stage};
use crate::support::service::Service;

/// Far more than a first grant takes on a busy machine, in a debug build.
const GENEROUS: Duration = Duration::from_secs(10);

fn serve(limits: &str) -> (Service, Client, Client) {
    let service = Service::start(&format!("limits = {{ {limits} }}\n{TWO_TENANTS}"));
    let (busy, quiet) = (Client::of(&service, "busy"), Client::of(&service, "quiet"));
    (service, busy, quiet)
}

/// Why the first of these streams to end did so. The others stay open until then.
async fn first_ending<'a>(streams: impl Iterator<Item = LocalBoxFuture<'a, String>>) -> String {
    let first = select_all(streams);
    tokio::time::timeout(Duration::from_secs(60), first).await.expect("no stream was ended").0
}

fn executors(count: u32) -> Snapshot {
    let executors = (1..=count).map(|id| Executor { id, ..Executor::default() }).collect();
    Snapshot { executors, ..Snapshot::default() }
}

#[tokio::test(flavor = "multi_thread")]
async fn another_token_is_served_between_the_reports_of_many_busy_streams() {
    let (service, busy, quiet) = serve("");
    let stream = |number: u32| {
        let snapshot = Snapshot { stages: one_stage(100_000_000, 1).stages, ..executors(500) };
        busy.send(attached(&number.to_string(), "", 1), repeat(Up::Snapshot(Box::new(snapshot))))
    };
    let others = async {
        for _ in 0..20 {
            assert!(quiet.time_to_first_grant(GENEROUS).await.is_some());
        }
    };
    tokio::select! { ending = first_ending((0..50).map(stream)) => panic!("{ending}"), () = others => {} }
    assert!(service.peak_resident_bytes() < 300 << 20, "{}", service.peak_resident_bytes());
}

#[tokio::test(flavor = "multi_thread")]
async fn unfinished_snapshots_share_their_tokens_memory() {
    let (_service, busy, quiet) = serve("buffers_per_token = \"16m\"");
    let chunk = |_| {
        let blocks = vec![Blocks { partitions: vec![1; 100_000], ..Blocks::default() }];
        Snapshot { blocks, ..Snapshot::default() }
    };
    let stream = |number: u32| busy.send(attached(&number.to_string(), "", 1), chunks(2, false, chunk));
    assert_contains(&first_ending((0..10).map(stream)).await, "server.limits.buffers_per_token");
    assert!(quiet.time_to_first_grant(GENEROUS).await.is_some());
}

#[tokio::test(flavor = "multi_thread")]
async fn executor_commands_are_charged_until_their_applications_end() {
    let (service, _, quiet) = serve("buffers_per_token = \"16m\"");
    let token = service.create_token("--tenant busy --user u1");
    let connect = async |number: usize| {
        let command = ExecutorCommand { java_options: vec!["x".repeat(1_000_000)], ..fake_command(None) };
        let hello = Hello { executor_command: Some(command), ..hello(&number.to_string(), 1) };
        Driver::connect_with(&service, &token, hello).await
    };
    // Their streams end, and the applications stay. Two thirds of 16 MiB holds 11 of them.
    for number in 0..11 {
        connect(number).await.unwrap().granted(1).await;
    }
    assert_contains(connect(11).await.err().unwrap().message(), "server.limits.buffers_per_token");
    assert!(quiet.time_to_first_grant(GENEROUS).await.is_some());

    connect(0).await.expect("one that runs may return").finish().await;
    let once_it_is_forgotten = async { while connect(11).await.is_err() {} };
    tokio::time::timeout(GENEROUS, once_it_is_forgotten).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn large_hellos_do_not_fill_the_database() {
    let (service, busy, _) = serve("");
    for key in ["spark.apportion.note", "spark.apportion.policy", "spark.yarn.queue"] {
        for number in 0..5 {
            let mut hello = attached(&format!("{key} {number}"), "", 1);
            hello.conf.insert(key.to_owned(), "x".repeat(1_000_000));
            busy.send(hello, [Up::Goodbye(Default::default())].into_iter()).await;
        }
    }
    assert!(service.database_bytes() < 4 << 20, "{}", service.database_bytes());
}

#[tokio::test(flavor = "multi_thread")]
async fn admissions_have_a_rate_which_returning_drivers_are_not_held_to() {
    let (service, busy, quiet) = serve("admissions_per_second = 1");
    let stream = |number: u32| busy.send(attached(&number.to_string(), "", 1), empty::<Up>());
    let first = attached("first", "busy", 1);
    Driver::connect(&service, first.clone()).await.granted(1).await;
    assert_contains(&first_ending((0..400).map(stream)).await, "server.limits.admissions_per_second");

    let mut returning =
        Driver::open(busy.0.connect().await.unwrap(), Up::Hello(Box::new(first))).await.unwrap();
    returning.send(Up::Snapshot(Box::default())).await;
    returning.granted(1).await;
    assert!(quiet.time_to_first_grant(GENEROUS).await.is_some());
}

#[tokio::test(flavor = "multi_thread")]
async fn what_has_too_many_entries_is_refused_before_the_engine_sees_it() {
    let (service, busy, _) = serve("");
    let snapshot = |snapshot| Up::Snapshot(Box::new(snapshot));
    let blocks = |count| Blocks { partitions: vec![1; count], ..Blocks::default() };
    let event = |kind, count| Up::Events(Events { events: vec![Event { kind: Some(kind) }; count] });
    let cases = [
        (snapshot(executors(200_001)), "the snapshot has more than 200000 executors"),
        (
            snapshot(Snapshot { blocks: vec![blocks(3_000_001)], ..Snapshot::default() }),
            "the snapshot has more than 3000000 entries",
        ),
        (
            snapshot(Snapshot { stages: vec![StageState::default(); 500_001], ..Snapshot::default() }),
            "the message has more than 500000 entries",
        ),
        (event(Kind::BlocksCached(blocks(500_001)), 1), "the message has more than 500000 entries"),
        (
            event(Kind::ProfileAdded(Profile::default()), 1001),
            "the message has more than 1000 resource profiles",
        ),
    ];
    for (message, expected) in cases {
        assert_contains(&busy.send(attached("a", "", 1), [message].into_iter()).await, expected);
    }
    assert_eq!(service.status()["applications"][0]["executors"]["running"], 0);
}
