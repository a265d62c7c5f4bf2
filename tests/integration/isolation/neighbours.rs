//! Nothing that one tenant does costs another its work, or more executors than a guarantee needs.

use std::time::{Duration, Instant};

use apportion_proto::Hello;

use super::application::{Application, Conduct};
use super::{Cluster, TENANTS, eventually, in_cluster_mode, managed, observed, throughout_a_grace_period};
use crate::support::assert_contains;
use crate::support::driver::{attached, dynamic};

/// Tenant `b` runs five tasks on its five guaranteed executors.
async fn cluster_with_a_neighbour() -> (Cluster, Application) {
    let cluster = Cluster::start().await;
    let neighbour = cluster.run(managed("neighbour", "b", 5), Conduct::Honest).await;
    (cluster, neighbour)
}

fn assert_unharmed(cluster: &Cluster, neighbour: &Application) {
    throughout_a_grace_period(|| {
        assert_eq!(neighbour.asked().len(), 0, "the neighbour is asked for executors");
        assert_eq!((cluster.adapter.launched("b").len(), cluster.adapter.running("b")), (5, 5));
    });
}

#[tokio::test(flavor = "multi_thread")]
async fn cluster_mode_drivers_that_skip_the_queue_and_overfill_the_cluster_cost_a_neighbour_nothing() {
    let (cluster, neighbour) = cluster_with_a_neighbour().await;
    let mut drivers = Vec::new();
    for number in 0..13 {
        let hello = in_cluster_mode(attached(&format!("job-{number}"), "a", 1), "8g");
        drivers.push(cluster.submit(hello, Conduct::Honest).await);
    }
    eventually("the last driver is told why it waits", || drivers[12].is_waiting());
    assert_unharmed(&cluster, &neighbour);
    assert_eq!(drivers[12].running_tasks(), 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cluster_mode_driver_that_can_never_fit_is_refused_and_costs_a_neighbour_nothing() {
    let (cluster, neighbour) = cluster_with_a_neighbour().await;
    let huge = cluster.submit(in_cluster_mode(attached("huge", "a", 1), "512g"), Conduct::Honest).await;
    assert_unharmed(&cluster, &neighbour);
    eventually("the driver is refused", || huge.refusal().is_some());
    assert_contains(&huge.refusal().unwrap(), "spark.driver.memory");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_driver_that_reports_executors_beyond_the_cap_and_dies_costs_a_neighbour_nothing() {
    let (cluster, neighbour) = cluster_with_a_neighbour().await;
    let mut greedy = cluster.run(attached("greedy", "a", 20), Conduct::Greedy).await;
    greedy.wait_until_reported(&cluster);
    greedy.disconnect().await;
    assert_unharmed(&cluster, &neighbour);
}

#[tokio::test(flavor = "multi_thread")]
async fn overshoot_shows_in_status_explain_and_the_metrics() {
    let (cluster, _neighbour) = cluster_with_a_neighbour().await;
    let above_the_cap = cluster.run(observed("observed", "c", 8), Conduct::Greedy).await;
    above_the_cap.wait_until_reported(&cluster);
    let service = &cluster.service;
    assert_eq!(service.json("explain observed")["application"]["overshoot"]["executors"], 3);
    assert_contains(&service.run("explain observed"), "It has an overshoot of 3 cores, 3 executors");
    assert_contains(&service.run("status"), "OVERSHOOT");
    let metrics = service.get("/metrics", Some(&service.token()));
    let overshoot = |tenant: &str| {
        let is_it = |line: &&str| {
            line.starts_with("apportion_overshoot{")
                && line.contains(&format!("tenant=\"{tenant}\""))
                && line.contains("resource=\"executors\"")
        };
        metrics.lines().find(is_it).unwrap().rsplit(' ').next().unwrap().parse::<f64>().unwrap()
    };
    assert_eq!((overshoot("b"), overshoot("c")), (0.0, 3.0));
}

#[tokio::test(flavor = "multi_thread")]
async fn an_observed_application_above_a_full_cap_does_not_add_to_what_a_guarantee_preempts() {
    let cluster = Cluster::start().await;
    let holder = cluster.run(managed("holder", "a", 10), Conduct::Honest).await;
    let above_the_cap = cluster.run(observed("observed", "c", 5), Conduct::Greedy).await;
    above_the_cap.wait_until_reported(&cluster);

    let _owner = cluster.run(managed("owner", "b", 1), Conduct::Honest).await;
    throughout_a_grace_period(|| assert_eq!((holder.asked().len(), cluster.adapter.running("a")), (1, 9)));
}

#[tokio::test(flavor = "multi_thread")]
async fn each_victim_has_a_full_grace_period_when_a_guarantee_asks_for_more_later() {
    let cluster = Cluster::start_with("grace_period = '4s'", TENANTS).await;
    let holder = cluster.run(managed("holder", "a", 10), Conduct::Honest).await;
    let owner =
        cluster.submit(Hello { tenant: "b".to_owned(), ..dynamic("owner", "") }, Conduct::Honest).await;
    eventually("the first victim is cordoned", || !holder.asked().is_empty());
    // Spark's policy asks for these over the next three seconds.
    owner.add_tasks(4);
    eventually("the guarantee is met", || owner.runs_all_tasks());

    let asked = holder.asked();
    let containers = cluster.adapter.launched("a");
    let notices: Vec<_> = containers.iter().filter_map(|c| Some(c.ended_at? - asked[&c.executor])).collect();
    assert_eq!(notices.len(), 5);
    // The request may take a while to reach the driver on a busy machine.
    assert!(notices.iter().all(|&notice| notice > Duration::from_secs(3)), "{notices:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_attached_applications_capacity_is_not_given_away_while_its_executors_may_still_run() {
    let cluster = Cluster::start_with("settle_time = '3s'", TENANTS).await;
    let holder = cluster.run(attached("holder", "a", 10), Conduct::Honest).await;
    let next = cluster.submit(managed("next", "c", 10), Conduct::Honest).await;
    eventually("the next application waits", || next.is_waiting());

    let goodbye_at = Instant::now();
    holder.say_goodbye();
    eventually("the next application runs", || next.runs_all_tasks());
    let first_launch = cluster.adapter.launched("c").iter().map(|container| container.launched_at).min();
    let pause = first_launch.unwrap() - goodbye_at;
    assert!(pause > Duration::from_millis(2900), "the first launch came {pause:?} after the goodbye");
}
