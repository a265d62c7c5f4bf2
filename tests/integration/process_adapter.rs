//! The `process` adapter, with a shell script in place of the JVM.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use apportion::cluster::process::ProcessAdapter;
use apportion::cluster::{Adapter, AdapterError, ContainerSpec, Template};
use apportion_engine::output::Launch;
use apportion_engine::reasons::{ExitCause, LaunchError};
use apportion_engine::{AppId, ContainerId, ExecutorId, ProfileId, Shape};
use futures_util::StreamExt;
use tempfile::TempDir;

use crate::support::driver::fake_command;
use crate::support::{assert_contains, processes_in, wait_until};

const FIRST: ContainerId = ContainerId { app: AppId(1), executor: ExecutorId(1) };

fn open(root: &Path, cluster_id: &str) -> ProcessAdapter {
    ProcessAdapter::open(Default::default(), root.to_owned(), cluster_id).unwrap()
}

fn spec_with(command: apportion_proto::ExecutorCommand) -> ContainerSpec {
    let shape = Shape { cores: 2, memory_mib: 896, ..Shape::default() };
    let template = Arc::new(Template { spark_id: "app-1".to_owned(), command, ..Template::default() });
    ContainerSpec {
        launch: Launch { container: FIRST, profile: ProfileId(0), shape, heap_mib: 512 },
        template,
    }
}

fn spec(script: Option<&str>) -> ContainerSpec {
    spec_with(fake_command(script))
}

fn file(root: &TempDir, name: &str) -> PathBuf {
    root.path().join("c-1/1").join(name)
}

#[tokio::test]
async fn launch_and_stop_can_be_repeated() {
    let root = TempDir::new().unwrap();
    let (adapter, spec) = (open(root.path(), "c"), spec(None));
    let (one, other) = tokio::join!(adapter.launch(&spec), adapter.launch(&spec));
    one.and(other).unwrap();
    assert_eq!((adapter.list().await.unwrap(), processes_in(root.path(), "").len()), ([FIRST].into(), 1));

    for _ in 0..2 {
        adapter.stop(FIRST).await.unwrap();
        assert_eq!((adapter.list().await.unwrap(), processes_in(root.path(), "").len()), ([].into(), 0));
    }
}

#[tokio::test]
async fn exits_are_reported_with_their_cause() {
    let cases = [
        ("exit 0", ExitCause::Completed, Some(0), "status 0"),
        (
            "echo 'Unrecognized VM option' >&2; exit 1",
            ExitCause::Failed,
            Some(1),
            "status 1 | Unrecognized VM option",
        ),
        ("exit 52", ExitCause::OutOfMemory, Some(52), "ran out of memory"),
        ("kill -KILL $$", ExitCause::Failed, Some(137), "SIGKILL"),
        ("kill -TERM $$", ExitCause::Evicted, Some(143), "SIGTERM"),
    ];
    for (script, cause, code, words) in cases {
        let root = TempDir::new().unwrap();
        let adapter = open(root.path(), "c");
        let mut exits = adapter.watch().await.unwrap();
        adapter.launch(&spec(Some(script))).await.unwrap();

        let (container, exit) = exits.next().await.unwrap();
        assert_eq!((container, exit.cause, exit.code), (FIRST, cause, code));
        assert_contains(&exit.message, words);
        assert_contains(&exit.message, &file(&root, "executor.log").display().to_string());
    }
}

#[tokio::test]
async fn an_executor_gets_its_own_environment_and_no_secret_on_its_command_line() {
    let root = TempDir::new().unwrap();
    let adapter = open(root.path(), "c");
    let mut exits = adapter.watch().await.unwrap();
    let mut command = fake_command(Some(r#"echo "$@"; /usr/bin/env; /bin/cat "${1#@}"; /bin/sleep 600 &"#));
    command.java_options =
        vec!["-Dpassword=a \"b\" \\".to_owned(), "-Did={{EXECUTOR_ID}}".to_owned(), "-Xmx9g".to_owned()];
    adapter.launch(&spec_with(command)).await.unwrap();
    exits.next().await.unwrap();

    let log = fs::read_to_string(file(&root, "executor.log")).unwrap();
    let command_line = log.lines().next().unwrap();
    assert_contains(command_line, "--executor-id 1 --cores 2 --app-id app-1");
    assert!(!command_line.contains("password") && !log.contains("CARGO_MANIFEST_DIR"), "{log}");
    assert!(
        log.ends_with("\"-Dpassword=a \\\"b\\\" \\\\\"\n\"-Did=1\"\n\"-Xmx9g\"\n\"-Xmx512m\"\n"),
        "{log}"
    );
    wait_until("only the log is left", || {
        processes_in(root.path(), "").is_empty() && !file(&root, "work").exists()
    });
}

#[tokio::test]
async fn a_later_adapter_knows_its_own_processes_by_pid_and_start_time() {
    let root = TempDir::new().unwrap();
    let first = open(root.path(), "c");
    first.launch(&spec(None)).await.unwrap();
    assert_eq!(open(root.path(), "c").list().await.unwrap(), [FIRST].into());
    assert_eq!(open(root.path(), "another").list().await.unwrap(), [].into());

    // As if the executor had ended, and something else had been given its pid.
    let mut identity: serde_json::Value =
        serde_json::from_slice(&fs::read(file(&root, "process.json")).unwrap()).unwrap();
    identity["start_ticks"] = 1.into();
    fs::write(file(&root, "process.json"), identity.to_string()).unwrap();
    let later = open(root.path(), "c");
    later.stop(FIRST).await.unwrap();
    assert_eq!((later.list().await.unwrap(), first.list().await.unwrap()), ([].into(), [FIRST].into()));
    first.stop(FIRST).await.unwrap();
}

#[tokio::test]
async fn a_spark_that_this_machine_lacks_is_a_permanent_error() {
    let root = TempDir::new().unwrap();
    let mut command = fake_command(None);
    command.host_environment.insert("SPARK_HOME".to_owned(), "/nowhere".to_owned());
    let adapter = open(root.path(), "c");
    let Err(AdapterError::Launch(LaunchError::Invalid(message))) = adapter.launch(&spec_with(command)).await
    else {
        panic!()
    };
    assert_contains(&message, "cluster.process.spark_home");
    assert_eq!(adapter.list().await.unwrap(), [].into());
}
