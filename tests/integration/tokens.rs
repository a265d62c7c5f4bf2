//! Tokens, roles and TLS.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use apportion_proto::Hello;
use rcgen::{BasicConstraints, CertificateParams, IsCa, Issuer, KeyPair};
use rustix::process::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;
use tonic::Code;

use crate::support::driver::{Driver, attached, fake_command, hello};
use crate::support::service::Service;
use crate::support::{assert_contains, failure, in_repository, skip, stdout, wait_for, wait_until};

const TENANTS: &str = "[[tenants]]\nname = \"lab/a\"\n[[tenants]]\nname = \"etl\"\n";

fn status_as(service: &Service, token: &str) -> Value {
    serde_json::from_str(&stdout(
        &service.command(["status", "--json"]).env("APPORTION_TOKEN", token).output().unwrap(),
    ))
    .unwrap()
}

fn column(status: &Value, list: &str, field: &str) -> Value {
    status[list].as_array().unwrap().iter().map(|row| row[field].clone()).collect()
}

async fn denial(service: &Service, token: &str, hello: Hello) -> String {
    let status = Driver::connect_with(service, token, hello).await.err().unwrap();
    assert_eq!(status.code(), Code::PermissionDenied);
    status.message().to_owned()
}

#[tokio::test]
async fn a_token_acts_for_its_own_tenants_and_user_only() {
    let service = Service::start(TENANTS);
    let (lab, viewer) = (
        service.create_token("--tenant lab --user u1"),
        service.create_token("--role viewer --tenant etl --user u2"),
    );
    let gateway = service.create_token("--tenant etl --user airflow --gateway");
    let claiming_root = |name, tenant| Hello { user: "root".to_owned(), ..attached(name, tenant, 1) };

    let _own = Driver::connect_with(&service, &lab, claiming_root("own", "lab/a")).await.unwrap();
    let _relayed = Driver::connect_with(&service, &gateway, claiming_root("relayed", "")).await.unwrap();
    assert_contains(
        &denial(&service, &lab, claiming_root("foreign", "etl")).await,
        "the token is only for lab",
    );
    assert_contains(
        &denial(&service, &lab, claiming_root("near", "laboratory")).await,
        "the token is only for lab",
    );
    assert_contains(&denial(&service, &viewer, claiming_root("viewer", "etl")).await, "a viewer token");
    let mut thief = Driver::connect_with(&service, &lab, claiming_root("relayed", "lab/a")).await.unwrap();
    thief.refusal().await;

    assert_eq!(column(&service.status(), "applications", "user"), json!(["u1", "root"]));
    assert_eq!(column(&status_as(&service, &lab), "tenants", "name"), json!(["lab", "lab/a"]));
    assert_eq!(column(&status_as(&service, &viewer), "applications", "name"), json!(["relayed"]));
    let metrics = service.get("/metrics", Some(&lab));
    assert!(metrics.contains("lab/a") && !metrics.contains("etl"), "{metrics}");
    assert_contains(&service.get("/metrics", None), "401 Unauthorized");
    for call in ["token list", "token create --role admin --user u1", "token revoke x", "config reload"] {
        let output = service.command([]).args(call.split(' ')).env("APPORTION_TOKEN", &lab).output().unwrap();
        assert_contains(&failure(&output), "this needs an admin token");
    }
}

#[tokio::test]
async fn revoking_a_token_ends_its_applications_at_once_and_for_good() {
    let mut service = Service::start(TENANTS);
    let token = service.create_token("--tenant etl --user u1");
    let mut driver = Driver::connect_with(&service, &token, attached("a", "etl", 2)).await.unwrap();
    driver.granted(2).await;

    let list = stdout(&service.command(["token", "list"]).output().unwrap());
    assert!(!list.contains(&token));
    let id_of = |role| list.lines().find(|row| row.contains(role)).unwrap().split(' ').next().unwrap();
    stdout(&service.command(["token", "revoke", id_of("driver")]).output().unwrap());
    assert_eq!(driver.end().await.unwrap_err().code(), Code::Unauthenticated);
    assert_eq!(service.status()["applications"][0]["state"], "ending");
    stdout(&service.command(["token", "revoke", id_of("admin")]).output().unwrap());

    let old_admin = service.token();
    service.stop(Signal::TERM);
    service.start_again();
    wait_until("a new admin token sees that nothing is charged", || service.charged_executors() == 0);
    for revoked in [token, old_admin] {
        assert_contains(
            &failure(&service.command(["status"]).env("APPORTION_TOKEN", revoked).output().unwrap()),
            "not valid",
        );
    }
}

#[test]
fn a_token_that_makes_no_sense_is_refused() {
    let service = Service::start(TENANTS);
    for (options, expected) in [
        ("", "needs at least one tenant"),
        ("--tenant elt", "no tenant \"elt\""),
        ("--role admin --tenant etl", "takes none"),
    ] {
        let output = service
            .command(["token", "create", "--user", "u1"])
            .args(options.split_whitespace())
            .output()
            .unwrap();
        assert_contains(&failure(&output), expected);
    }
}

#[tokio::test]
async fn the_process_adapter_runs_no_tenants_code_as_the_coordinator_unless_told_to() {
    for (trust, allowed) in [(false, false), (true, true)] {
        let service = Service::start(&format!("[cluster.process]\ntrust_drivers = {trust}\n{TENANTS}"));
        let opened =
            Driver::connect_with(&service, &service.create_token("--tenant etl --user u1"), hello("a", 1))
                .await;
        assert_eq!(opened.is_ok(), allowed);
    }
}

#[tokio::test]
async fn run_as_keeps_an_executor_from_the_coordinators_files() {
    if !nix::unistd::Uid::current().is_root() {
        return skip("only root can start a process as another user").unwrap_or(());
    }
    let shared = TempDir::new().unwrap();
    fs::set_permissions(shared.path(), fs::Permissions::from_mode(0o755)).unwrap();
    stdout(
        &std::process::Command::new("cp")
            .arg("-r")
            .arg(in_repository("tests/fake-jvm"))
            .arg(shared.path())
            .output()
            .unwrap(),
    );
    let folder = shared.path().display();
    let service = Service::start(&format!(
        "[cluster.process]\nwork_dir = \"{folder}/work\"\njava_home = \"{folder}/fake-jvm\"\n[[tenants]]\nname = \"etl\"\nrun_as = \"nobody\""
    ));
    let script = format!(
        "/usr/bin/id -un; /bin/cat \"${{1#@}}\" {}; echo x > mine && echo wrote",
        service.path("admin-token").display()
    );
    let application = Hello { executor_command: Some(fake_command(Some(&script))), ..hello("a", 1) };
    let _driver =
        Driver::connect_with(&service, &service.create_token("--tenant etl --user u1"), application)
            .await
            .unwrap();

    let log = wait_for("the executor has run", || {
        let application = fs::read_dir(shared.path().join("work")).ok()?.next()?.unwrap().path();
        fs::read_to_string(application.join("1/executor.log")).ok().filter(|log| log.contains("wrote"))
    });
    assert!(
        log.starts_with("nobody\n") && log.contains("-Djava.io.tmpdir") && log.contains("Permission denied"),
        "{log}"
    );
}

/// Writes NAME-ca.pem, and NAME.pem and NAME.key that it has signed.
fn write_certificates(folder: &TempDir, name: &str) {
    let (ca_key, key) = (KeyPair::generate().unwrap(), KeyPair::generate().unwrap());
    let mut ca = CertificateParams::new([]).unwrap();
    ca.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    ca.distinguished_name.push(rcgen::DnType::CommonName, name);
    let write = |suffix, pem: String| fs::write(folder.path().join(format!("{name}{suffix}")), pem).unwrap();
    write("-ca.pem", ca.self_signed(&ca_key).unwrap().pem());
    write(
        ".pem",
        CertificateParams::new(["127.0.0.1".to_owned()])
            .unwrap()
            .signed_by(&key, &Issuer::new(ca, ca_key))
            .unwrap()
            .pem(),
    );
    write(".key", key.serialize_pem());
}

#[test]
fn tls_and_mutual_tls() {
    let folder = TempDir::new().unwrap();
    ["server", "client"].into_iter().for_each(|name| write_certificates(&folder, name));
    let path = |name: &str| folder.path().join(name).display().to_string();
    let tls = format!("[server.tls]\ncert = {:?}\nkey = {:?}\n", path("server.pem"), path("server.key"));
    let answers = |service: &Service, files: &[&str]| {
        let variables = ["APPORTION_TLS_CA", "APPORTION_TLS_CERT", "APPORTION_TLS_KEY"]
            .into_iter()
            .zip(files.iter().map(|name| path(name)));
        service.command(["status"]).envs(variables).output().unwrap().status.success()
    };
    let clients: [&[&str]; 5] = [
        &[],
        &["client-ca.pem"],
        &["server-ca.pem"],
        &["server-ca.pem", "server.pem", "server.key"],
        &["server-ca.pem", "client.pem", "client.key"],
    ];

    let service = Service::start(&tls);
    assert_eq!(clients.map(|files| answers(&service, files)), [false, false, true, true, true]);
    let mutual = Service::start(&format!("{tls}client_ca = {:?}", path("client-ca.pem")));
    assert_eq!(clients.map(|files| answers(&mutual, files)), [false, false, false, false, true]);
}
