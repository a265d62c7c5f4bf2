//! A leader whose coordinator's task is stuck. Here that task blocks on a log that nobody reads.

use apportion_proto::Hello;
use apportion_proto::driver_service_server::SERVICE_NAME;
use rustix::process::Signal;
use tonic::Code;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;

use crate::support::database::{Database, on_both_databases};
use crate::support::driver::{Driver, attached, channel};
use crate::support::service::Service;
use crate::support::{assert_contains, wait_until};

on_both_databases!(a_stuck_leader_stops_saying_that_it_leads_and_leads_again_when_it_wakes);

/// Starts applications until logging one of them blocks, and waits until that one's stream is ended.
async fn get_stuck(service: &Service) {
    for number in 0..1000 {
        let hello = Hello { name: "x".repeat(256), ..attached(&number.to_string(), "", 1) };
        let greeting = match Driver::connect_with(service, &service.token(), hello).await {
            Ok(mut driver) => driver.next().await,
            Err(status) => Err(status),
        };
        if let Err(status) = greeting {
            return assert_eq!(status.code(), Code::Unavailable, "{status}");
        }
    }
    panic!("the log never blocked");
}

fn start(database: &Database) -> Service {
    // Without a standby to take over, a leader counts as stuck only after ten leases.
    let lease = if database.setting().contains("postgres") { "3s" } else { "1s" };
    Service::start(&format!("{}lease = \"{lease}\"\n[cluster]\nadapter = \"none\"", database.setting()))
}

async fn a_stuck_leader_stops_saying_that_it_leads_and_leads_again_when_it_wakes(database: Database) {
    let mut service = start(&database);
    let log_reader = service.restart_with_piped_log();
    let mut earlier = Driver::connect(&service, attached("earlier", "", 1)).await;
    earlier.granted(1).await;
    log_reader.signal(Signal::STOP);
    get_stuck(&service).await;

    assert_eq!(earlier.end().await.unwrap_err().code(), Code::Unavailable);
    assert_contains(&service.get("/readyz", None), "503");
    let request = HealthCheckRequest { service: SERVICE_NAME.to_owned() };
    let mut health =
        HealthClient::new(channel(&service, None).await).watch(request).await.unwrap().into_inner();
    while health.message().await.unwrap().unwrap().status() != ServingStatus::NotServing {}

    log_reader.signal(Signal::CONT);
    service.wait_until_it_leads();
    Driver::connect(&service, attached("later", "", 1)).await.granted(1).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_stuck_leader_exits_at_sigterm() {
    let database = Database::sqlite();
    let mut service = start(&database);
    let log_reader = service.restart_with_piped_log();
    log_reader.signal(Signal::STOP);
    get_stuck(&service).await;
    service.signal(Signal::TERM);
    wait_until("the coordinator has exited", || service.has_ended());
}
