//! Whatever holds the cluster, and whatever its driver does, a guarantee is met.

use std::time::{Duration, Instant};

use apportion_proto::Hello;

use super::application::Conduct;
use super::{Cluster, TENANTS, eventually, in_cluster_mode, managed, observed};
use crate::support::driver::attached;

async fn assert_guarantee_is_met(cluster: &Cluster) {
    let owner = cluster.submit(managed("owner", "b", 5), Conduct::Honest).await;
    eventually("the guarantee is met", || owner.runs_all_tasks());
    assert_eq!(cluster.adapter.running("b"), 5);
}

/// The adapter has stopped as many of the holder's containers as the guarantee needed, before it launched others.
async fn assert_guarantee_stops_containers(cluster: &Cluster) {
    assert_guarantee_is_met(cluster).await;
    assert_eq!((cluster.adapter.running("a"), cluster.adapter.most_at_once()), (5, 10));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_managed_driver_that_never_answers_releases_cannot_starve_a_guarantee() {
    let cluster = Cluster::start().await;
    let _holder = cluster.run(managed("holder", "a", 10), Conduct::IgnoresReleases).await;
    assert_guarantee_stops_containers(&cluster).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_managed_driver_that_declines_releases_cannot_starve_a_guarantee() {
    let cluster = Cluster::start().await;
    let _holder = cluster.run(managed("holder", "a", 10), Conduct::DeclinesReleases).await;
    assert_guarantee_stops_containers(&cluster).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_managed_driver_that_is_cut_off_cannot_starve_a_guarantee() {
    let cluster = Cluster::start().await;
    let mut holder = cluster.run(managed("holder", "a", 10), Conduct::Honest).await;
    holder.wait_until_reported(&cluster);
    holder.disconnect().await;
    assert_guarantee_stops_containers(&cluster).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_managed_driver_that_returns_and_sends_no_snapshot_cannot_starve_a_guarantee() {
    let cluster = Cluster::start().await;
    let mut holder = cluster.run(managed("holder", "a", 10), Conduct::Honest).await;
    holder.wait_until_reported(&cluster);
    holder.disconnect().await;
    holder.come_back(&cluster, Conduct::Mute).await;
    assert_guarantee_stops_containers(&cluster).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_attached_driver_that_declines_releases_cannot_starve_a_guarantee() {
    let cluster = Cluster::start().await;
    let _holder = cluster.run(attached("holder", "a", 10), Conduct::DeclinesReleases).await;
    assert_guarantee_is_met(&cluster).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_attached_driver_that_never_acknowledges_a_grant_cannot_starve_a_guarantee() {
    let cluster = Cluster::start().await;
    let holder = cluster.run(attached("holder", "a", 10), Conduct::NeverAcknowledges).await;
    assert_guarantee_is_met(&cluster).await;
    assert_eq!(holder.running_tasks(), 5);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_dead_attached_driver_cannot_starve_a_guarantee() {
    let cluster = Cluster::start().await;
    let mut holder = cluster.run(attached("holder", "a", 10), Conduct::Honest).await;
    holder.wait_until_reported(&cluster);
    holder.disconnect().await;
    assert_guarantee_is_met(&cluster).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_dead_attached_driver_holds_its_capacity_only_for_the_absence_timeout() {
    let cluster = Cluster::start_with("absence_timeout = '2s'", TENANTS).await;
    let mut holder = cluster.run(attached("holder", "a", 10), Conduct::Honest).await;
    let died_at = Instant::now();
    holder.disconnect().await;

    let _without_a_guarantee = cluster.run(managed("next", "c", 10), Conduct::Honest).await;
    let containers = cluster.adapter.launched("c");
    assert!(containers.iter().all(|container| container.launched_at - died_at > Duration::from_millis(1900)));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_driver_that_chooses_to_be_observed_and_reports_the_whole_cluster_cannot_starve_a_guarantee() {
    let cluster = Cluster::start().await;
    let holder = cluster.run(observed("holder", "a", 10), Conduct::Greedy).await;
    holder.wait_until_reported(&cluster);
    assert_guarantee_is_met(&cluster).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_admitted_queue_ticket_whose_driver_never_starts_is_revoked_for_a_guarantee() {
    let cluster = Cluster::start().await;
    let ticket = cluster.submit(Hello { queue: true, ..attached("ticket", "a", 10) }, Conduct::Mute).await;
    eventually("the ticket is admitted", || ticket.is_admitted());
    assert_guarantee_is_met(&cluster).await;
    eventually("the ticket's holder is told", || ticket.refusal().is_some());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cluster_mode_ticket_whose_submitter_has_left_cannot_starve_a_guarantee() {
    let cluster = Cluster::start().await;
    let hello = Hello { queue: true, ..in_cluster_mode(attached("ticket", "a", 10), "1g") };
    let mut ticket = cluster.submit(hello, Conduct::Mute).await;
    eventually("the ticket is admitted", || ticket.is_admitted());
    ticket.disconnect().await;
    assert_guarantee_is_met(&cluster).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_dead_driver_whose_executors_have_exited_does_not_count_as_a_running_application() {
    let cluster = Cluster::start_with("max_applications = 1", TENANTS).await;
    let mut dead = cluster.run(managed("dead", "a", 2), Conduct::Honest).await;
    dead.disconnect().await;
    cluster.adapter.exit_all();
    assert_guarantee_is_met(&cluster).await;
}
