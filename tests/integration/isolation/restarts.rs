//! A reload or a new leader lifts no cap, and starts no wait again.

use std::time::{Duration, Instant};

use rustix::process::Signal;

use super::application::{Application, Conduct};
use super::{Cluster, TENANTS, eventually, managed, throughout_a_grace_period};

const CAPPED: &str = "[[tenants]]\nname = 'capped'\nmax = { executors = 2 }\n";

/// The application wants ten executors, and has the two that its tenant's max allows.
async fn cluster_with_a_capped_application() -> (Cluster, Application) {
    let cluster = Cluster::start_with("", &format!("{TENANTS}{CAPPED}")).await;
    let application = cluster.submit(managed("job", "capped", 10), Conduct::Honest).await;
    eventually("the application is at its max", || application.running_tasks() == 2);
    (cluster, application)
}

async fn assert_max_outlasts_restarts(mut cluster: Cluster, mut application: Application) {
    for _ in 0..2 {
        application.disconnect().await;
        cluster.service.stop(Signal::KILL);
        cluster.service.start_again();
        application.come_back(&cluster, Conduct::Honest).await;
        throughout_a_grace_period(|| {
            assert_eq!((cluster.adapter.most_at_once(), application.running_tasks()), (2, 2));
        });
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_tenant_that_a_reload_removed_keeps_its_max_across_restarts() {
    let (mut cluster, application) = cluster_with_a_capped_application().await;
    cluster.service.config = cluster.service.config.replace(CAPPED, "");
    cluster.service.write_config(&cluster.service.config);
    cluster.service.run("config reload");
    assert_max_outlasts_restarts(cluster, application).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_tenant_that_is_renamed_at_a_restart_keeps_its_max() {
    let (mut cluster, application) = cluster_with_a_capped_application().await;
    cluster.service.config = cluster.service.config.replace("'capped'", "'renamed'");
    assert_max_outlasts_restarts(cluster, application).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn reloads_do_not_start_a_grace_period_again() {
    let cluster = Cluster::start_with("grace_period = '3s'", TENANTS).await;
    let _holder = cluster.run(managed("holder", "a", 10), Conduct::Honest).await;
    let owner = cluster.submit(managed("owner", "b", 5), Conduct::Honest).await;
    let mut reloads = 0;
    eventually("the guarantee is met", || {
        reloads += 1;
        // The file's last table is tenant c's.
        cluster.service.write_config(&format!("{}weight = {reloads}", cluster.service.config));
        cluster.service.run("config reload");
        owner.runs_all_tasks()
    });
    assert_eq!((cluster.adapter.running("a"), cluster.adapter.running("b")), (5, 5));
}

#[tokio::test(flavor = "multi_thread")]
async fn an_orphans_time_adds_up_across_leaders() {
    let mut cluster = Cluster::start_with("orphan_timeout = '4s'", TENANTS).await;
    let mut orphan = cluster.run(managed("orphan", "a", 2), Conduct::Honest).await;
    orphan.disconnect().await;

    let mut leads_since = Instant::now();
    eventually("the orphan's containers are stopped", || {
        if leads_since.elapsed() > Duration::from_millis(1500) {
            cluster.service.stop(Signal::KILL);
            cluster.service.start_again();
            leads_since = Instant::now();
        }
        cluster.adapter.running("a") == 0
    });
}
