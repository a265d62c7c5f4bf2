//! The `external` adapter, and the example that it calls.

use std::fs;
use std::process::Command;
use std::sync::Arc;

use apportion::cluster::Adapter;
use apportion::cluster::external::ExternalAdapter;
use apportion::config::External;
use rustix::process::Signal;
use tempfile::TempDir;

use super::conformance::{Cluster, conforms};
use crate::support::driver::{Driver, hello};
use crate::support::service::Service;
use crate::support::{
    Running, assert_contains, free_port, in_repository, processes_in, provided, signal, wait_for, wait_until,
};

struct Example {
    _server: Running,
    settings: External,
    folder: TempDir,
}

impl Example {
    fn start() -> Option<Self> {
        let (mut python, folder) =
            (Command::new(provided("APPORTION_TEST_PYTHON")?), TempDir::new().unwrap());
        let (address, token_file) = (format!("127.0.0.1:{}", free_port()), folder.path().join("token"));
        fs::write(&token_file, "the adapter's token\n").unwrap();
        python
            .arg(in_repository("examples/external_adapter.py"))
            .arg(&address)
            .arg(&token_file)
            .arg(folder.path());
        python.envs(["SPARK_HOME", "JAVA_HOME"].map(|name| (name, in_repository("tests/fake-jvm"))));
        let server = Running(python.spawn().unwrap());
        wait_until("the example listens", || std::net::TcpStream::connect(&address).is_ok());
        Some(Self {
            _server: server,
            settings: External { address, token_file, ca: None, allow_plaintext: false },
            folder,
        })
    }
}

impl Cluster for Example {
    async fn open(&self, cluster_id: &str) -> Arc<dyn Adapter> {
        Arc::new(ExternalAdapter::open(&self.settings, cluster_id).unwrap())
    }

    fn count(&self) -> usize {
        processes_in(self.folder.path(), "").len()
    }

    fn remove_behind_its_back(&self) {
        signal(wait_for("it runs", || processes_in(self.folder.path(), "sleep").pop()), Signal::TERM);
    }
}

#[tokio::test]
async fn the_example_conforms() {
    let Some(example) = Example::start() else { return };
    conforms(&example).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_coordinator_launches_through_the_example_which_refuses_any_other_token() {
    let Some(example) = Example::start() else { return };
    let External { address, token_file, .. } = &example.settings;
    let service = Service::start(&format!(
        "[cluster]\nadapter = \"external\"\nexternal = {{ address = {address:?}, token_file = {token_file:?} }}"
    ));
    let driver = Driver::connect(&service, hello("a", 2)).await;
    wait_until("both run", || example.count() == 2);
    driver.finish().await;
    wait_until("both are gone", || example.count() == 0 && service.charged_executors() == 0);

    fs::write(token_file, "another").unwrap();
    assert_contains(
        &example.open("c").await.watch().await.err().unwrap().to_string(),
        "the token is not valid",
    );
}
