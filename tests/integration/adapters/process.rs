//! The `process` adapter.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use apportion::cluster::process::ProcessAdapter;
use apportion::cluster::{Adapter, AdapterError};
use apportion_engine::reasons::LaunchError;
use apportion_engine::{AppId, ContainerId, ExecutorId};
use rustix::process::Signal;
use tempfile::TempDir;

use super::conformance::{Cluster, conforms, exit_of, listing};
use crate::support::driver::{fake_command, spec};
use crate::support::{assert_contains, processes_in, signal, wait_for, wait_until};

const FIRST: ContainerId = ContainerId { app: AppId(1), executor: ExecutorId(1) };

fn open(root: &Path, cluster_id: &str) -> ProcessAdapter {
    ProcessAdapter::open(Default::default(), root.to_owned(), cluster_id).unwrap()
}

fn file(root: &TempDir, name: &str) -> PathBuf {
    root.path().join("c-1/1").join(name)
}

struct Machine(TempDir);

impl Cluster for Machine {
    async fn open(&self, cluster_id: &str) -> Arc<dyn Adapter> {
        Arc::new(open(self.0.path(), cluster_id))
    }

    fn count(&self) -> usize {
        processes_in(self.0.path(), "").len()
    }

    fn remove_behind_its_back(&self) {
        signal(wait_for("it runs", || processes_in(self.0.path(), "sleep").pop()), Signal::TERM);
    }
}

#[tokio::test]
async fn it_conforms() {
    let machine = Machine(TempDir::new().unwrap());
    conforms(&machine).await;
    super::conformance::the_end_of_a_log_can_be_read(&*machine.open("logs").await).await;
}

#[tokio::test]
async fn an_executor_gets_its_own_environment_and_no_secret_on_its_command_line() {
    let root = TempDir::new().unwrap();
    let adapter = open(root.path(), "c");
    let mut exits = adapter.watch().await.unwrap();
    let mut command = fake_command(Some(r#"echo "$@"; /usr/bin/env; /bin/cat "${1#@}"; /bin/sleep 600 &"#));
    command.java_options =
        vec!["-Dpassword=a \"b\" \\".to_owned(), "-Did={{EXECUTOR_ID}}".to_owned(), "-Xmx9g".to_owned()];
    adapter.launch(&spec(1, command)).await.unwrap();
    assert_contains(
        &exit_of(&mut exits, FIRST).await.message,
        &file(&root, "executor.log").display().to_string(),
    );

    let log = fs::read_to_string(file(&root, "executor.log")).unwrap();
    let command_line = log.lines().next().unwrap();
    assert_contains(command_line, "--executor-id 1 --cores 1 --app-id app-1");
    assert_contains(command_line, "-Xmx512m org.apache.spark");
    assert!(!command_line.contains("password") && !log.contains("CARGO_MANIFEST_DIR"), "{log}");
    assert!(log.ends_with("\"-Dpassword=a \\\"b\\\" \\\\\"\n\"-Did=1\"\n\"-Xmx9g\"\n"), "{log}");
    wait_until("only the log is left", || {
        processes_in(root.path(), "").is_empty() && !file(&root, "work").exists()
    });
}

#[tokio::test]
async fn a_later_adapter_knows_its_own_processes_by_pid_and_start_time() {
    let root = TempDir::new().unwrap();
    let first = open(root.path(), "c");
    first.launch(&spec(1, fake_command(None))).await.unwrap();

    // As if the executor had ended, and something else had been given its pid.
    let mut identity: serde_json::Value =
        serde_json::from_slice(&fs::read(file(&root, "process.json")).unwrap()).unwrap();
    identity["start_ticks"] = 1.into();
    fs::write(file(&root, "process.json"), identity.to_string()).unwrap();
    let later = open(root.path(), "c");
    later.stop(FIRST).await.unwrap();
    assert_eq!((listing(&later).await, listing(&first).await), ([].into(), [FIRST].into()));
    first.stop(FIRST).await.unwrap();
}

#[tokio::test]
async fn a_spark_that_this_machine_lacks_is_a_permanent_error() {
    let root = TempDir::new().unwrap();
    let mut command = fake_command(None);
    command.host_environment.insert("SPARK_HOME".to_owned(), "/nowhere".to_owned());
    let adapter = open(root.path(), "c");
    let Err(AdapterError::Launch(LaunchError::Invalid(message))) = adapter.launch(&spec(1, command)).await
    else {
        panic!()
    };
    assert_contains(&message, "cluster.process.spark_home");
    assert_eq!(listing(&adapter).await, [].into());
}
