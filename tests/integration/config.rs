//! The configuration file, and starting up.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::{Output, Stdio};

use rustix::process::Signal;
use tempfile::TempDir;

use crate::support::service::Service;
use crate::support::{Running, apportion, assert_contains, failure, in_repository, stdout, wait_for};

fn check(text: &str) -> Output {
    let home = TempDir::new().unwrap();
    fs::write(home.path().join("a.toml"), text).unwrap();
    apportion(home.path()).args(["config", "check", "a.toml"]).output().unwrap()
}

#[test]
fn a_file_as_people_save_it_reads_the_same() {
    let clean =
        "[cluster]\nmax = { cores = 8, memory = \"4g\", gpu = 2 }\n[[tenants]]\nname = \"lab/Notebooks\"\n";
    let expected = stdout(&check(clean));
    assert_contains(&expected, "8 cores, 2 gpu, 4g memory");
    assert_contains(&expected, "lab/Notebooks");
    let windows = format!("\u{feff}{}", clean.replace('\n', "  \r\n"));
    for variant in
        [windows, clean.replace("4g", " 4Gi "), clean.replace("4g", "4096MB"), clean.replace('8', "\"8\"")]
    {
        assert_eq!(stdout(&check(&variant)), expected, "{variant}");
    }
}

#[test]
fn every_mistake_is_named() {
    let cases = [
        ("[server]\ngrcp = \"127.0.0.1:1\"", "Did you mean `grpc`?"),
        ("[[tenant]]\nname = \"a\"", "Did you mean `tenants`?"),
        ("[[tenants]]\nname = \"a\"\nmaxx = {}", "Did you mean `max`?"),
        ("[cluster]\nmax = { executor = 4 }", "unknown resource `executor` (did you mean `executors`?)"),
        ("[cluster]\nmax = { cpu = 4 }", "did you mean `cores`?"),
        ("[cluster]\nmax = { Memory = \"4g\" }", "did you mean `memory`?"),
        (
            "[cluster]\nmax = { cores = 2.5 }",
            "cores is \"2.5\": expected a whole number for key `cluster.max`",
        ),
        ("[cluster]\nmax = { cores = \"yes\" }", "cores is \"yes\""),
        ("[cluster]\nmax = { cores = true }", "cores is \"true\""),
        ("[cluster]\nmax = { cores = -1 }", "cores is \"-1\""),
        ("[cluster]\nmax = { memory = 64 }", "memory is \"64\": expected a whole number with a unit"),
        ("[cluster]\norphan_timeout = 60", "cluster.orphan_timeout"),
        ("[cluster]\nadapter = \"mesos\"", "mesos"),
        ("[cluster]\nmode = \"watch\"", "expected `enforce` or `observe` for key `cluster.mode`"),
        ("[server]\ngrpc = \"7450\"", "expected an address such as"),
        ("[server]\ngrpc = \"0.0.0.0:7450\"", "server.allow_plaintext"),
        ("[server]\ngrpc = \"0.0.0.0:7450\"\nallow_plaintext = true", "cluster.process.trust_drivers"),
        ("[server.tls]\ncert = \"a.toml\"\nkey = \"none.pem\"", "cannot read server.tls.key (none.pem)"),
        ("[server.tls]\ncert = \"a.toml\"\nkey = \"a.toml\"", "not a PEM certificate and its key"),
        ("[[tenants]]\nname = \"a\"\nweight = 0", "tenant a has weight 0"),
        ("[[tenants]]\nname = \"a\"\nmax_applications = 1.5", "\"1.5\" is not a number that fits"),
        ("[[tenants]]\nname = \"a\"\nrun_as = \"no-such-user\"", "this machine has no user"),
        ("[[tenants]]\nname = \"a\"\nrun_as = \"nobody\"", "set cluster.process.work_dir"),
        ("[server]\ndatabase = \"mysql://x\"", "server.database must start with"),
        ("[[tenants]]\nname = \"a\"\n[[tenants]]\nname = \"a\"", "tenant a is listed twice"),
        ("[[tenants]]\nname = \"a//b\"", "tenant name \"a//b\""),
        ("[cluster\n", "line 1"),
    ];
    for (text, expected) in cases {
        let message = failure(&check(text));
        assert!(message.starts_with("apportion: a.toml: "), "{message}");
        assert_contains(&message, expected);
    }
}

#[test]
fn a_keyword_may_have_any_letter_case() {
    assert_contains(
        &stdout(&check("[cluster]\nadapter = \"None\"\n[[tenants]]\nname = \"a\"\norder = \" FIFO\"")),
        "is valid",
    );
}

#[test]
fn the_example_is_valid() {
    stdout(&check(&fs::read_to_string(in_repository("examples/demo.toml")).unwrap()));
}

#[test]
fn with_no_file_the_cap_is_this_machine_and_the_environment_overrides_a_key() {
    let home = TempDir::new().unwrap();
    let ports = ["APPORTION__SERVER__GRPC", "APPORTION__SERVER__HTTP"].map(|key| (key, "127.0.0.1:0"));
    let _serve =
        Running(apportion(home.path()).arg("serve").envs(ports).stderr(Stdio::null()).spawn().unwrap());
    let address = wait_for("it listens", || fs::read_to_string(home.path().join("address")).ok());
    assert_ne!(address.trim(), "127.0.0.1:7450");

    let status = stdout(&apportion(home.path()).args(["status", "--json"]).output().unwrap());
    let status: serde_json::Value = serde_json::from_str(&status).unwrap();
    assert_eq!(status["cluster"]["max"]["cores"], std::thread::available_parallelism().unwrap().get());
    assert!(status["cluster"]["max"]["memory"].as_u64() > Some(0));
    assert_eq!(status["tenants"][0]["name"], "default");
}

#[test]
fn the_admin_token_is_private_and_lasts() {
    let mut service = Service::start("");
    let token = service.token();
    assert_eq!(fs::metadata(service.path("admin-token")).unwrap().permissions().mode() & 0o777, 0o600);

    assert!(service.stop(Signal::TERM).success());
    assert_contains(
        &failure(&service.command(["status"]).output().unwrap()),
        "no coordinator answers at 127.0.0.1:",
    );
    service.start_again();
    assert_eq!(service.token(), token);
    assert!(!service.log().contains(&token) && !service.read("apportion.db").contains(&token));
}

#[test]
fn a_second_coordinator_on_one_home_is_refused() {
    let service = Service::start("");
    let second = service.command(["serve", "--config", "apportion.toml"]).output().unwrap();
    assert_contains(&failure(&second), "another coordinator is using it");
    assert_eq!(service.charged_executors(), 0, "the first still answers");
}
