//! What a pilot leans on: observing, rules for tenants, telling clusters apart, and backups.

use std::fs;

use apportion_client::Coordinator;
use apportion_proto::{Hello, Mode};
use rustix::process::Signal;

use crate::support::driver::{Driver, attached};
use crate::support::service::Service;
use crate::support::{assert_contains, failure, run, wait_until};

fn with(mut hello: Hello, key: &str, value: &str) -> Hello {
    hello.conf.insert(key.to_owned(), value.to_owned());
    hello
}

#[tokio::test(flavor = "multi_thread")]
async fn switching_a_tenant_to_observe_frees_new_applications_and_leaves_running_ones_capped() {
    let tenant =
        |mode| format!("[[tenants]]\nname = \"default\"\nmode = \"{mode}\"\nmax = {{ executors = 2 }}");
    let service = Service::start(&tenant("enforce"));
    let coordinator = Coordinator::new(&service.address(), Some(&service.token()), None).unwrap();
    let consult = async || apportion_client::consult(&coordinator, &attached("new", "", 5)).await.unwrap();
    let mut running = Driver::connect(&service, attached("running", "", 5)).await;
    running.granted(2).await;
    assert_eq!(consult().await, Mode::Attached);

    service.write_config(&tenant("observe"));
    service.run("config reload");
    assert_eq!(consult().await, Mode::Observe);
    let observed =
        Driver::connect(&service, Hello { mode: Mode::Observe.into(), ..attached("new", "", 5) }).await;
    observed.work(5, 5, 5).await;
    wait_until("what it really holds is charged", || service.charged_executors() == 7);
    let applications = &service.status()["applications"];
    assert_eq!(
        (&applications[1]["would_hold"], &applications[1]["escapes_enforcement"]),
        (&0.into(), &false.into())
    );
    assert_eq!(applications[0]["executors"]["leaving"], 0);
}

#[tokio::test]
async fn the_first_rule_that_fits_chooses_the_tenant_of_an_application_that_names_none() {
    let tenants = ["default", "etl", "lab"].map(|name| format!("[[tenants]]\nname = \"{name}\"\n")).concat();
    let rules = "[[tenant_rules]]\nqueue = \"root.etl\"\ntenant = \"etl\"\n[[tenant_rules]]\nnamespace = \"lab-*\"\ntenant = \"lab\"";
    let service = Service::start(&(tenants + rules));
    let in_lab = |hello| with(hello, "spark.kubernetes.namespace", "lab-7");
    let cases = [
        (in_lab(with(attached("a", "", 1), "spark.yarn.queue", "root.etl")), "etl"),
        (in_lab(attached("b", "", 1)), "lab"),
        (in_lab(attached("c", "etl", 1)), "etl"),
        (attached("d", "", 1), "default"),
    ];
    for (hello, tenant) in cases {
        let name = hello.name.clone();
        Driver::connect(&service, hello).await.granted(1).await;
        assert_eq!(service.json(&format!("explain {name}"))["application"]["tenant"], tenant);
    }
}

#[tokio::test]
async fn a_driver_from_another_cluster_is_refused() {
    let service = Service::start("[cluster]\nname = \"east\"\nmasters = [\"k8s://https://east.example*\"]");
    let from = |cluster, master| {
        with(with(attached("job", "", 1), "spark.apportion.cluster", cluster), "spark.master", master)
    };
    let refusal = async |hello| {
        Driver::connect_with(&service, &service.token(), hello).await.err().unwrap().to_string()
    };
    assert_contains(
        &refusal(from("west", "k8s://https://east.example:443")).await,
        "spark.apportion.cluster is",
    );
    assert_contains(&refusal(from("east", "yarn")).await, "not among cluster.masters");
    Driver::connect(&service, from("east", "k8s://https://east.example:443")).await.granted(1).await;
}

#[tokio::test]
async fn a_backup_restored_on_a_new_machine_has_the_tokens_and_the_usage() {
    let old = Service::start("");
    let token = old.create_token("--tenant default --user u1");
    let mut finished = Driver::connect_with(&old, &token, attached("finished", "", 2)).await.unwrap();
    finished.granted(2).await;
    let mut running = Driver::connect(&old, attached("running", "", 1)).await;
    running.granted(1).await;
    finished.finish().await;
    let used = |service: &Service| {
        let rows = service.json("usage --by app")["rows"].as_array().unwrap().clone();
        rows.into_iter().find(|row| row["name"] == "finished").unwrap()
    };
    old.run("backup copy.db");
    assert_contains(&failure(&old.command(["backup", "copy.db"]).output().unwrap()), "exists already");

    let mut new = Service::start("");
    new.stop(Signal::TERM);
    let restore = || {
        let mut command = new.command(["restore"]);
        command.arg(old.path("copy.db"));
        command
    };
    assert_contains(&failure(&restore().output().unwrap()), "move it away first");
    fs::remove_file(new.path("apportion.db")).unwrap();
    fs::copy(old.path("admin-token"), new.path("admin-token")).unwrap();
    assert_contains(&run(&mut restore()), "1 application that ran");
    new.start_again();

    assert_eq!((used(&new), new.charged_executors()), (used(&old), 0));
    Driver::connect_with(&new, &token, attached("next", "", 1)).await.unwrap().granted(1).await;
}
