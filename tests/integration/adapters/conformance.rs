//! What every adapter must do.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use apportion::cluster::{Adapter, Stopping, Watch};
use apportion_engine::reasons::{ContainerEvent, Exit, ExitCause};
use apportion_engine::{AppId, ContainerId};
use futures_util::StreamExt;

use crate::support::driver::{fake_command, spec};
use crate::support::{assert_contains, wait_until};

/// A cluster manager, and ways to look at it that do not go through the adapter.
pub trait Cluster {
    async fn open(&self, cluster_id: &str) -> Arc<dyn Adapter>;
    /// How many containers take capacity.
    fn count(&self) -> usize;
    /// There is only one.
    fn remove_behind_its_back(&self);
}

pub async fn conforms(cluster: &impl Cluster) {
    launch_and_stop_can_be_repeated(cluster).await;
    a_later_adapter_lists_its_own_containers_and_no_others(cluster).await;
    exits_are_reported_with_their_cause(cluster).await;
    a_container_that_someone_removes_is_reported(cluster).await;
}

/// For adapters that have warm pools. The stand-in for the JVM shows the first line that it is given, and ends.
pub async fn a_warm_container_is_told_whose_it_is(adapter: &dyn Adapter) {
    let script = r#"case "$*" in *options) exit;; esac; read -r _; read -r order; echo "$order" >&2; exit 3"#;
    let (pools, mut watch) =
        (spec(AppId::WARM.0, fake_command(Some(script))), adapter.watch().await.unwrap());
    adapter.launch(&pools).await.unwrap();
    let mut command = fake_command(None);
    command.java_options = vec!["-Dspark.authenticate=true".to_owned()];
    command.host_environment.clear();
    adapter.assign_warm(pools.launch.container, &spec(7, command)).await.unwrap();

    let exit = exit_of(&mut watch, pools.launch.container).await;
    assert_contains(&exit.message, r#""--app-id","app-1""#);
    assert_contains(&exit.message, r#"{"spark.authenticate":"true"}"#);
}

/// For adapters that have logs.
pub async fn the_end_of_a_log_can_be_read(adapter: &dyn Adapter) {
    let spec = spec(9, fake_command(Some(r"printf 'first \377\nlast\n'; exec /bin/sleep 600")));
    let container = spec.launch.container;
    assert_eq!(adapter.log(container).await.unwrap(), None);
    adapter.launch(&spec).await.unwrap();
    let is_written = async {
        while !adapter.log(container).await.unwrap().unwrap().ends_with("first \u{fffd}\nlast\n") {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(120), is_written).await.unwrap();
    stop_and_wait(adapter, container).await;
}

pub async fn exit_of(watch: &mut Watch, container: ContainerId) -> Exit {
    loop {
        match tokio::time::timeout(Duration::from_secs(120), watch.notices.next()).await.unwrap().unwrap() {
            (id, ContainerEvent::Exited(exit)) if id == container => return exit,
            _ => {}
        }
    }
}

pub async fn listing(adapter: &dyn Adapter) -> BTreeSet<ContainerId> {
    adapter.watch().await.unwrap().containers
}

async fn stop_and_wait(adapter: &dyn Adapter, container: ContainerId) {
    let mut watch = adapter.watch().await.unwrap();
    if adapter.stop(container).await.unwrap() == Stopping::Leaving {
        exit_of(&mut watch, container).await;
    }
}

async fn launch_and_stop_can_be_repeated(cluster: &impl Cluster) {
    let (adapter, spec) = (cluster.open("repeat").await, spec(1, fake_command(None)));
    let container = spec.launch.container;
    // One of two calls at once may be told to try again.
    let (one, other) = tokio::join!(adapter.launch(&spec), adapter.launch(&spec));
    one.or(other).unwrap();
    adapter.launch(&spec).await.unwrap();
    assert_eq!((listing(&*adapter).await, cluster.count()), ([container].into(), 1));

    for _ in 0..2 {
        stop_and_wait(&*adapter, container).await;
        assert_eq!(cluster.count(), 0, "its capacity is given to another now");
    }
    for _ in 0..2 {
        adapter.clean_up(container.app).await.unwrap();
    }
}

async fn a_later_adapter_lists_its_own_containers_and_no_others(cluster: &impl Cluster) {
    let spec = spec(2, fake_command(None));
    let container = spec.launch.container;
    cluster.open("restart").await.launch(&spec).await.unwrap();

    let stranger = cluster.open("stranger").await;
    assert_eq!(listing(&*stranger).await, [].into());
    assert_eq!(stranger.stop(container).await.unwrap(), Stopping::Gone);
    stranger.clean_up(container.app).await.unwrap();

    let later = cluster.open("restart").await;
    assert_eq!(listing(&*later).await, [container].into());
    later.launch(&spec).await.unwrap();
    assert_eq!(cluster.count(), 1);
    stop_and_wait(&*later, container).await;
    assert_eq!(cluster.count(), 0);
}

async fn exits_are_reported_with_their_cause(cluster: &impl Cluster) {
    let cases = [
        ("exit 0", ExitCause::Completed, 0, "status 0"),
        (
            "echo 'Unrecognized VM option' >&2; exit 1",
            ExitCause::Failed,
            1,
            "status 1 | Unrecognized VM option",
        ),
        ("exit 52", ExitCause::OutOfMemory, 52, "ran out of memory"),
        ("kill -KILL $$", ExitCause::Failed, 137, "SIGKILL"),
        ("kill -TERM $$", ExitCause::Evicted, 143, "SIGTERM"),
    ];
    let adapter = cluster.open("exits").await;
    let mut watch = adapter.watch().await.unwrap();
    for (app, (script, cause, code, words)) in (1..).zip(cases) {
        let spec = spec(app, fake_command(Some(script)));
        adapter.launch(&spec).await.unwrap();
        let exit = exit_of(&mut watch, spec.launch.container).await;
        assert_eq!((exit.cause, exit.code), (cause, Some(code)), "{exit}");
        assert_contains(&exit.message, words);
        adapter.clean_up(AppId(app)).await.unwrap();
    }
    wait_until("none is left", || cluster.count() == 0);
}

async fn a_container_that_someone_removes_is_reported(cluster: &impl Cluster) {
    let (adapter, spec) = (cluster.open("removed").await, spec(3, fake_command(None)));
    let mut watch = adapter.watch().await.unwrap();
    adapter.launch(&spec).await.unwrap();

    cluster.remove_behind_its_back();
    assert!(!exit_of(&mut watch, spec.launch.container).await.caused_by_application());
    assert_eq!(adapter.stop(spec.launch.container).await.unwrap(), Stopping::Gone);
}
