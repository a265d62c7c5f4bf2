//! `explain`, `usage`, `status`, and what an administrator can do.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use apportion_proto::session_response::Message as Down;
use apportion_proto::{Hello, ReleaseMode};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::database::{Database, on_both_databases};
use crate::support::driver::{Driver, attached, dynamic};
use crate::support::service::Service;
use crate::support::{Running, assert_contains, failure, run, wait_until};

on_both_databases!(
    an_application_is_explained_while_it_runs_and_after_a_restart,
    usage_is_split_and_outlives_a_crash
);

const TENANTS: &str = "[cluster]\nmax = { executors = 3 }\n[[tenants]]\nname = \"lab/a\"\nguaranteed = { executors = 1 }\n\
                       [[tenants]]\nname = \"lab-b\"\n";

async fn an_application_is_explained_while_it_runs_and_after_a_restart(database: Database) {
    let mut service = Service::start(&format!("{}{TENANTS}", database.setting()));
    let mut holder = Driver::connect(&service, attached("holder", "lab-b", 1)).await;
    holder.granted(1).await;
    let mut driver = Driver::connect(
        &service,
        Hello { tenant: "lab/a".to_owned(), ..dynamic("job", "spark.dynamicAllocation.initialExecutors=3") },
    )
    .await;
    driver.granted(2).await;
    driver.work(2, 1, 40).await;
    driver
        .expect(|message| matches!(message, Down::Grant(grant) if grant.starting.is_empty()).then_some(()))
        .await;

    let text = service.run("explain app-job");
    for sentence in [
        "app-job (job) belongs to user admin in tenant lab/a, in managed mode.",
        "executors for 1 running and 39 pending tasks. It has 2 running, 0 starting and 0 leaving.",
        "It waits because the cluster's max of 3 executors is reached.",
        "That capacity is held by this application (2 executors), app-holder of tenant lab-b (1 executor).",
        "Executor 1 on host-1 is running 1 task.",
        "Executor 2 on host-2 is idle, and kept because the application wants",
        "UTC  It is granted 2 executors in all.",
    ] {
        assert_contains(&text, sentence);
    }
    let token = service.create_token("--role viewer --tenant lab --user u1");
    let as_lab = |key| service.command(["explain", key]).env("APPORTION_TOKEN", &token).output().unwrap();
    assert_contains(
        &String::from_utf8_lossy(&as_lab("2").stdout),
        "(2 executors), other applications (1 executor).",
    );
    assert_contains(&failure(&as_lab("app-holder")), "no application has the id, number or name");

    driver.finish().await;
    holder.finish().await;
    wait_until("both are over", || service.status()["applications"] == json!([]));
    assert_contains(&failure(&as_lab("app-holder")), "no application has the id, number or name");
    service.stop(Signal::TERM);
    service.start_again();
    let text = service.run("explain job");
    assert_contains(&text, "because its driver finished. At its peak it had 2 executors.");
    assert_contains(&text, "It waits because the cluster's max");
    assert_eq!(service.json("explain 2")["application"]["state"], "ended");
}

async fn usage_is_split_and_outlives_a_crash(database: Database) {
    let mut service = Service::start(&format!("{}{TENANTS}", database.setting()));
    let mut hello =
        Hello { user: "=1+1".to_owned(), name: "a,\"b\"\u{1b}[2J".to_owned(), ..attached("job", "lab/a", 2) };
    hello.conf.insert("spark.executor.cores".to_owned(), "4".to_owned());
    let mut driver = Driver::connect(&service, hello).await;
    driver.granted(2).await;
    driver.work(2, 1, 1).await;
    let busy = |service: &Service| {
        service.json("usage")["rows"][0]["executor_seconds"]["busy"].as_f64().unwrap_or(0.0)
    };
    wait_until("it has been busy for two seconds", || busy(&service) >= 2.0);
    service.stop(Signal::KILL);
    service.start_again();

    let row = &service.json("usage --by app")["rows"][0];
    let seconds = |measure: &str, part: &str| row[measure][part].as_f64().unwrap();
    assert!(seconds("executor_seconds", "busy") >= 2.0 && row["id"] == "app-job", "{row}");
    let is_near =
        |one: f64, other: f64| assert!((one - other).abs() < 0.01 * other, "{one} and {other} in {row}");
    is_near(seconds("executor_seconds", "idle"), seconds("executor_seconds", "busy"));
    is_near(seconds("core_seconds", "busy"), seconds("executor_seconds", "busy") * 4.0);
    is_near(seconds("memory_gib_seconds", "busy"), seconds("executor_seconds", "busy") * 1.375);
    is_near(seconds("core_seconds", "borrowed"), seconds("core_seconds", "total") / 2.0);

    assert_contains(&service.run("usage --by app --csv"), "\napp-job,\"a,\"\"b\"\"\\u{1b}[2J\",lab/a,'=1+1,");
    assert_contains(&service.run("usage --by user"), "\n=1+1  ");
    let others = service.create_token("--role viewer --tenant lab-b --user u1");
    let seen: Value =
        serde_json::from_str(&run(service.command(["usage", "--json"]).env("APPORTION_TOKEN", others)))
            .unwrap();
    for report in [
        seen,
        service.json("usage --since 2020-01-01 --until 2020-01-31T23:30+01:00"),
        service.json("usage --since 2999-01-01"),
    ] {
        assert_eq!(report["rows"], json!([]));
    }
    assert_contains(
        &service.run("usage --since 2020-01-01 --until 2020-01-31T23:30+01:00"),
        "2020-01-01 00:00:00 to 2020-01-31 23:00:00 UTC",
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn status_is_a_tree_and_watch_follows_it() {
    let service = Service::start(TENANTS);
    let mut watch = Running(service.command(["status", "--watch"]).stdout(Stdio::piped()).spawn().unwrap());
    let mut lines = BufReader::new(watch.0.stdout.take().unwrap()).lines().map(Result::unwrap);
    let names: Vec<_> = lines.by_ref().skip(1).take(4).map(|line| line[..9].trim_end().to_owned()).collect();
    assert_eq!(names, ["(cluster)", "  lab", "    a", "  lab-b"]);

    let _driver = Driver::connect(&service, attached("job", "lab/a", 3)).await;
    assert!(lines.take(500).any(|line| line.ends_with("1 of 1 executors, 2 borrowed")));
    assert_contains(&service.run("completions bash"), "--since");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_administrator_pauses_a_tenant_drains_a_host_and_ends_an_application() {
    let mut service = Service::start(TENANTS);
    service.run("pause lab");
    service.stop(Signal::KILL);
    service.start_again();
    let mut driver = Driver::connect(&service, attached("job", "lab/a", 2)).await;
    driver.waits_because("an administrator has paused tenant lab").await;
    assert_contains(&service.run("status"), "lab (paused)");
    service.run("resume lab");
    driver.granted(2).await;

    driver.work(2, 2, 2).await;
    wait_until("both have registered", || service.status()["applications"][0]["executors"]["running"] == 2);
    let token = service.create_token("--tenant lab --user u1");
    for (call, wrong) in [
        (["drain", "host-2"], "no active executor"),
        (["end", "app-job"], "no running application"),
        (["pause", "lab"], "no tenant"),
    ] {
        assert_contains(
            &failure(&service.command(call).env("APPORTION_TOKEN", &token).output().unwrap()),
            "needs an admin token",
        );
        assert_contains(&failure(&service.command([call[0], "other"]).output().unwrap()), wrong);
    }
    assert_contains(&service.run("drain host-2"), "Draining 1 executor");
    let release = driver.next_release().await;
    assert_eq!((release.mode(), release.executors), (ReleaseMode::Cordon, vec![2]));

    service.run("end app-job");
    assert_contains(&driver.refusal().await, "an administrator ended it");
    assert_eq!(service.charged_executors(), 3, "its executors may still be running");
    wait_until("they have had time to exit", || service.charged_executors() == 0);
}
