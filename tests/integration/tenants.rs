//! Reloading the tenant tree.

use rustix::process::Signal;

use crate::support::driver::{Driver, hello};
use crate::support::service::Service;
use crate::support::{assert_contains, failure, stdout, wait_until};

fn with_max(executors: u32) -> String {
    format!(
        "[cluster]\nmax = {{ executors = 8 }}\n[[tenants]]\nname = \"default\"\nmax = {{ executors = {executors} }}\n"
    )
}

fn max(service: &Service) -> serde_json::Value {
    service.status()["tenants"][0]["max"]["executors"].clone()
}

#[tokio::test]
async fn a_dry_run_says_who_would_lose_what_and_a_reload_does_it() {
    let service = Service::start(&with_max(5));
    let mut driver = Driver::connect(&service, hello("nightly", 5)).await;
    driver.granted(5).await;
    service.write_config(&with_max(2));

    let dry_run = stdout(&service.command(["config", "reload", "--dry-run"]).output().unwrap());
    assert_eq!(
        dry_run.lines().last().unwrap().split_whitespace().collect::<Vec<_>>(),
        ["app-nightly", "nightly", "default", "3"]
    );
    assert_eq!(
        (max(&service), service.status()["applications"][0]["executors"]["leaving"].clone()),
        (5.into(), 0.into())
    );

    assert_contains(&stdout(&service.command(["config", "reload"]).output().unwrap()), "Reloaded.");
    let release = driver.next_release().await;
    assert_eq!((max(&service), release.executors), (2.into(), vec![5, 4, 3]));
}

#[test]
fn an_invalid_file_changes_nothing_and_sighup_reloads() {
    let service = Service::start(&with_max(5));
    let invalid = [
        (
            format!("{}guaranteed = {{ executors = 3 }}", with_max(2)),
            "tenant default is guaranteed 3 executors, but its max is 2 executors",
        ),
        (
            format!("{}[cluster.process]\ntrust_drivers = true", with_max(2)),
            "a change to cluster.adapter or its settings needs a restart",
        ),
    ];
    for (config, expected) in invalid {
        service.write_config(&config);
        assert_contains(&failure(&service.command(["config", "reload"]).output().unwrap()), expected);
        service.signal(Signal::HUP);
        wait_until("the log says why", || service.log().contains(expected));
        assert_eq!(max(&service), 5);
    }
    service.write_config(&with_max(7));
    service.signal(Signal::HUP);
    wait_until("the new max is in force", || max(&service) == 7);
}
