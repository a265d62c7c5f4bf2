//! A returning hello changes nothing that was decided at admission. Judged by the user that executors really run as.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use apportion_proto::session_request::Message as Up;
use apportion_proto::{Hello, Mode};
use rustix::process::Signal;
use sqlx::{Connection, SqliteConnection};
use tempfile::TempDir;
use tonic::Code;

use crate::support::driver::{Driver, fake_command, hello};
use crate::support::service::Service;
use crate::support::{assert_contains, in_repository, skip, stdout, wait_for};

const ETL: &str = "[[tenants]]\nname = \"etl\"\nrun_as = \"nobody\"";
/// The tenant has gone, and the configuration would let its code run as the coordinator.
const RENAMED: &str = "trust_drivers = true\n[[tenants]]\nname = \"loads\"";

/// A coordinator that runs as root, with one managed application whose executors say who they are, and exit.
struct Setup {
    service: Service,
    token: String,
    folder: TempDir,
}

fn application() -> Hello {
    let script = r#"echo "$(/usr/bin/id -un) $*""#;
    Hello { executor_command: Some(fake_command(Some(script))), ..hello("a", 1) }
}

fn disguised() -> Hello {
    Hello { mode: Mode::Attached.into(), application_id: "app-other".to_owned(), ..application() }
}

fn config(folder: &TempDir, rest: &str) -> String {
    let folder = folder.path().display();
    format!("[cluster.process]\nwork_dir = \"{folder}/work\"\njava_home = \"{folder}/fake-jvm\"\n{rest}")
}

impl Setup {
    async fn start() -> Option<Self> {
        if !nix::unistd::Uid::current().is_root() {
            return skip("only root can start a process as another user");
        }
        let folder = TempDir::new().unwrap();
        fs::set_permissions(folder.path(), fs::Permissions::from_mode(0o755)).unwrap();
        let mut copy = Command::new("cp");
        stdout(&copy.arg("-r").arg(in_repository("tests/fake-jvm")).arg(folder.path()).output().unwrap());
        let service = Service::start(&config(&folder, ETL));
        let setup = Self { token: service.create_token("--tenant etl --user u1"), service, folder };
        setup.assert_next_executor_is_as_admitted(application()).await;
        Some(setup)
    }

    fn restart(&mut self, tenants: &str) {
        self.service.stop(Signal::KILL);
        self.service.config = config(&self.folder, tenants);
        self.service.start_again();
    }

    async fn store_as_the_first_release_did(&self) {
        let url = format!("sqlite://{}", self.service.path("apportion.db").display());
        let update =
            sqlx::query("UPDATE applications SET registration = json_remove(registration, '$.runtime')");
        let done = update.execute(&mut SqliteConnection::connect(&url).await.unwrap()).await.unwrap();
        assert_eq!(done.rows_affected(), 1);
    }

    /// The log of an executor, once it has said who it is.
    fn log(&self, executor: usize) -> Option<String> {
        let application = fs::read_dir(self.folder.path().join("work")).ok()?.next()?.ok()?.path();
        let log = fs::read_to_string(application.join(format!("{executor}/executor.log"))).ok()?;
        log.ends_with('\n').then_some(log)
    }

    async fn assert_next_executor_is_as_admitted(&self, hello: Hello) {
        let mut driver = Driver::connect_with(&self.service, &self.token, hello).await.unwrap();
        let next = (1..).find(|&executor| self.log(executor).is_none()).unwrap();
        driver.send(Up::Snapshot(Box::default())).await;
        driver.granted(1).await;
        let log = wait_for("the next executor has run", || self.log(next));
        assert!(log.starts_with("nobody ") && log.contains("--app-id app-a "), "{log}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_returning_driver_cannot_change_its_executors_user() {
    let queueing = Hello { queue: true, ..disguised() };
    for hello in [Hello { returning: true, ..disguised() }, disguised(), queueing] {
        let Some(setup) = Setup::start().await else { return };
        setup.assert_next_executor_is_as_admitted(hello).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_user_outlasts_a_restart_and_its_tenant() {
    for tenants in [ETL, RENAMED] {
        let Some(mut setup) = Setup::start().await else { return };
        setup.restart(tenants);
        let without_command = Hello { executor_command: None, queue: true, ..disguised() };
        let refused = Driver::connect_with(&setup.service, &setup.token, without_command).await;
        assert_eq!(refused.err().unwrap().code(), Code::InvalidArgument);
        setup.assert_next_executor_is_as_admitted(disguised()).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_application_stored_without_its_user_has_its_tenants_or_waits() {
    let Some(mut setup) = Setup::start().await else { return };
    setup.store_as_the_first_release_did().await;
    setup.restart(RENAMED);
    let status = Driver::connect_with(&setup.service, &setup.token, disguised()).await.err().unwrap();
    assert_contains(status.message(), "tenant etl is no longer configured");

    setup.restart(ETL);
    setup.assert_next_executor_is_as_admitted(disguised()).await;
}

#[tokio::test]
async fn an_admins_application_runs_no_code_that_a_drivers_token_brings() {
    let service = Service::start("[[tenants]]\nname = \"etl\"");
    let admins = Hello { tenant: "etl".to_owned(), ..hello("a", 1) };
    Driver::connect(&service, admins).await.granted(1).await;
    let token = service.create_token("--tenant etl --user u1");
    let status = Driver::connect_with(&service, &token, disguised()).await.err().unwrap();
    assert_eq!(status.code(), Code::PermissionDenied);
}
