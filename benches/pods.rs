//! Creating 1,000 pods through the coordinator, against a bare client with the same concurrency.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "a benchmark")]

#[allow(unused, reason = "the tests use the rest")]
#[path = "../tests/integration/support/mod.rs"]
mod support;

use std::time::{Duration, Instant};

use apportion_proto::Hello;
use futures_util::{StreamExt, stream};
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::api::ObjectMeta;
use support::database::Database;
use support::driver::{Driver, hello};
use support::kubernetes::{ControlPlane, client};
use support::service::Service;

const PODS: u32 = 1000;
const CONCURRENCY: usize = 16;

/// From the hello until the last launch is stored as done. Also returns one of the pods.
async fn through_the_coordinator(plane: &ControlPlane, round: u32) -> (Duration, Pod) {
    let (database, config) = (Database::sqlite(), plane.coordinator_config("max_pending = 1000"));
    let service = Service::start(&format!(
        "{}{}",
        database.setting(),
        config.replace("executors = 40", "executors = 1000")
    ));
    let (start, driver) = (
        Instant::now(),
        Driver::connect(&service, Hello { tenant: "b".to_owned(), ..hello(&round.to_string(), PODS) }).await,
    );
    while database.number("SELECT COUNT(launched_at) FROM containers").await < PODS.into() {
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    let (time, pod) = (start.elapsed(), serde_json::from_value(plane.pods("team-b").remove(0)).unwrap());
    driver.finish().await;
    while service.charged_executors() > 0 {
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
    (time, pod)
}

async fn bare(plane: &ControlPlane, model: &Pod) -> Duration {
    let pods = &Api::<Pod>::namespaced(client(plane.path("coordinator.json")).await, "team-b");
    let create = async |number| {
        let metadata = ObjectMeta {
            name: Some(format!("bare-{number}")),
            labels: model.metadata.labels.clone(),
            ..Default::default()
        };
        pods.create(&Default::default(), &Pod { metadata, spec: model.spec.clone(), status: None })
            .await
            .unwrap();
    };
    let start = Instant::now();
    stream::iter(0..PODS).for_each_concurrent(CONCURRENCY, create).await;
    let time = start.elapsed();
    plane.kubectl("delete --raw /api/v1/namespaces/team-b/pods");
    time
}

#[tokio::main]
async fn main() {
    let Some(plane) = ControlPlane::start() else { return };
    let mut ratios = Vec::new();
    for round in 0..6 {
        let (ours, pod) = through_the_coordinator(&plane, round).await;
        let theirs = bare(&plane, &pod).await;
        let [ours, theirs] = [ours, theirs].map(|time| f64::from(PODS) / time.as_secs_f64());
        println!("pods a second: {ours:.0} through the coordinator, {theirs:.0} for a bare client");
        ratios.extend((round > 0).then_some(ours / theirs));
    }
    ratios.sort_by(f64::total_cmp);
    println!("{:.2}x the bare client's rate (median of 5 rounds, after one to warm up)", ratios[2]);
}
