//! The `kubernetes` adapter against a real API server, with the permissions that the Helm chart gives it.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use apportion::cluster::kubernetes::KubernetesAdapter;
use apportion::cluster::{Adapter, calls};
use apportion::config::Kubernetes;
use apportion_engine::{AppId, ContainerId, ExecutorId};
use apportion_proto::event::Kind;
use apportion_proto::{Executor, Hello, ReleaseMode, Stage, StageAttempt};
use axum::http::StatusCode;
use serde_json::{Value, json};
use tower::ServiceExt;

use super::conformance::{Cluster, conforms};
use crate::support::driver::{Driver, dynamic, hello};
use crate::support::kubelet::Kubelet;
use crate::support::kubernetes::{ControlPlane, kubeconfig};
use crate::support::service::Service;
use crate::support::{assert_contains, wait_for, wait_until};

async fn open(kubeconfig: std::path::PathBuf, cluster_id: &str) -> Arc<dyn Adapter> {
    let settings =
        Kubernetes { kubeconfig: Some(kubeconfig), image: Some("spark".to_owned()), ..Kubernetes::default() };
    Arc::new(KubernetesAdapter::open(settings, cluster_id, [None].into(), Default::default()).await.unwrap())
}

impl Cluster for ControlPlane {
    async fn open(&self, cluster_id: &str) -> Arc<dyn Adapter> {
        let config = std::fs::read_to_string(self.path("coordinator.json")).unwrap();
        self.write("team-b.json", &config.replace(r#""context":{"#, r#""context":{"namespace":"team-b","#));
        open(self.path("team-b.json"), cluster_id).await
    }

    fn count(&self) -> usize {
        let has_ended =
            |pod: &&Value| ["Succeeded", "Failed"].map(Value::from).contains(&pod["status"]["phase"]);
        self.pods("team-b").iter().filter(|pod| !has_ended(pod)).count()
    }

    fn remove_behind_its_back(&self) {
        self.kubectl("-n team-b delete pods --all --force");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn it_conforms() {
    let Some(plane) = ControlPlane::start() else { return };
    let _kubelet = Kubelet::start(&plane);
    conforms(&plane).await;

    for forbidden in [
        "get secrets -n team-a",
        "create pods -n apportion",
        "create pods -n team-a --subresource=exec",
        "list nodes",
    ] {
        let mut ask = plane.command(&format!("kubectl --kubeconfig coordinator.json auth can-i {forbidden}"));
        assert_eq!(ask.output().unwrap().stdout, b"no\n", "{forbidden}");
    }
}

fn of(tenant: &str, hello: Hello) -> Hello {
    Hello { tenant: tenant.to_owned(), ..hello }
}

fn names(pods: &[Value]) -> Vec<&str> {
    pods.iter().map(|pod| pod["metadata"]["name"].as_str().unwrap()).collect()
}

fn pods_once(plane: &ControlPlane, namespace: &str, count: usize) -> Vec<Value> {
    wait_for(&format!("{namespace} has {count} pods"), || {
        Some(plane.pods(namespace)).filter(|pods| pods.len() == count)
    })
}

fn wait_until_all_is_gone(plane: &ControlPlane, service: &Service) {
    wait_until("no pod, Secret or charge is left", || {
        plane.kubectl("get pods,secrets --all-namespaces -l apportion.cluster -o name").is_empty()
            && service.charged_executors() == 0
    });
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pod_asks_for_what_is_charged_and_an_eviction_drains_it_at_no_cost_to_the_application() {
    let Some(plane) = ControlPlane::start() else { return };
    let (_kubelet, service) = (Kubelet::start(&plane), Service::start(&plane.coordinator_config("")));
    let settings = "spark.dynamicAllocation.minExecutors=1 spark.apportion.image=team/own spark.executor.cores=3 \
                    spark.executor.memory=4096m spark.executor.memoryOverhead=1200 spark.executor.pyspark.memory=2000m";
    let mut application = of("a", dynamic("a", settings));
    application.executor_command.as_mut().unwrap().java_options = vec!["-Dpassword=hunter2".to_owned()];
    let mut driver = Driver::connect(&service, application).await;

    let pod =
        wait_for("it runs", || plane.pods("team-a").pop().filter(|pod| pod["status"]["phase"] == "Running"));
    let (name, container) = (pod["metadata"]["name"].as_str().unwrap(), &pod["spec"]["containers"][0]);
    assert_eq!(container["resources"]["requests"], json!({ "cpu": "3", "memory": "7296Mi" }));
    assert_eq!(service.status()["cluster"]["used"], json!({ "executors": 1, "cores": 3, "memory": 7296 }));
    assert_eq!(
        (&container["image"], &pod["spec"]["serviceAccountName"]),
        (&json!("team/own"), &json!("executor"))
    );
    assert!(!pod.to_string().contains("hunter2"));

    driver.send_event(Kind::ExecutorAdded(Executor { id: 1, ..Executor::default() })).await;
    wait_until("it has registered", || service.status()["applications"][0]["executors"]["running"] == 1);
    let eviction = json!({ "apiVersion": "policy/v1", "kind": "Eviction", "metadata": { "name": name }, "deleteOptions": { "gracePeriodSeconds": 5 } });
    plane.write("eviction.json", &eviction.to_string());
    plane.kubectl(&format!("create --raw /api/v1/namespaces/team-a/pods/{name}/eviction -f eviction.json"));

    assert_eq!(driver.next_release().await.mode(), ReleaseMode::Cordon);
    let lost = driver.lost().await;
    assert_contains(&lost.message, "EvictionByEvictionAPI");
    assert!(!lost.caused_by_application);

    driver.finish().await;
    wait_until_all_is_gone(&plane, &service);
}

/// How many creates the API server has answered with this code.
#[tokio::test(flavor = "multi_thread")]
async fn a_warm_pod_that_cannot_be_reached_is_given_up_and_the_application_starts_cold() {
    let Some(plane) = ControlPlane::start() else { return };
    // This coordinator may not attach to pods. tests/kubelet has one that may.
    let pool = "\n[[cluster.warm]]\ncount = 1\ntenant = \"a\"";
    let service = Service::start(&(plane.coordinator_config("") + pool));
    let warm = pods_once(&plane, "team-a", 1).remove(0);
    assert_eq!(warm["spec"]["containers"][0]["stdin"], true);
    assert_eq!(
        warm["spec"]["containers"][0]["resources"]["requests"],
        json!({ "cpu": "1", "memory": "1408Mi" })
    );
    // With no scheduler here, nothing says that it is not running.
    wait_until("it counts as warm", || service.status()["warm_executors"] == 1);

    let mut application = of("a", hello("a", 1));
    application
        .executor_command
        .as_mut()
        .unwrap()
        .environment
        .insert("_SPARK_AUTH_SECRET".to_owned(), "hunter2".to_owned());
    let mut driver = Driver::connect(&service, application).await;
    driver.send(apportion_proto::session_request::Message::Snapshot(Box::default())).await;
    let release = driver.next_release().await;
    assert_contains(&service.log(), "cannot assign a warm executor");
    driver.accept(release).await;
    let pods = wait_for("a cold pod has taken its place", || {
        Some(plane.pods("team-a")).filter(|pods| {
            names(pods).iter().any(|name| name.ends_with("-1-2"))
                && !names(pods).contains(&names(std::slice::from_ref(&warm))[0])
        })
    });
    assert!(!json!(pods).to_string().contains("hunter2"));
}

fn creates(plane: &ControlPlane, code: u16) -> u32 {
    let (metrics, start) =
        (plane.kubectl("get --raw /metrics"), format!("apiserver_request_total{{code=\"{code}\""));
    let counts = metrics.lines().filter(|line| {
        line.starts_with(&start)
            && line.contains(r#"resource="pods",scope="resource",subresource="",verb="POST""#)
    });
    counts.map(|line| line.rsplit(' ').next().unwrap().parse::<u32>().unwrap()).sum()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_full_quota_slows_one_tenant_alone_and_a_missing_permission_is_named() {
    let Some(plane) = ControlPlane::start() else { return };
    plane.kubectl("-n team-a create quota small --hard=pods=2");
    plane.kubectl("-n team-a wait quota/small --for=jsonpath={.status.used.pods}=0 --timeout=120s");
    let service = Service::start(&plane.coordinator_config(""));

    let mut limited = Driver::connect(&service, of("a", hello("limited", 5))).await;
    limited.waits_because("a Kubernetes quota is full").await;
    let free = Driver::connect(&service, of("b", hello("free", 4))).await;
    pods_once(&plane, "team-b", 4);
    let (start, refused) = (Instant::now(), creates(&plane, 403));
    assert!(refused >= 3);
    wait_until("it has tried again", || creates(&plane, 403) > refused + 1);
    assert!(start.elapsed() > Duration::from_secs(1), "calls back off");

    plane.kubectl("-n team-a delete quota small");
    pods_once(&plane, "team-a", 5);
    assert_eq!(
        (creates(&plane, 201), creates(&plane, 409), service.charged_executors()),
        (9, 0, 9),
        "no pod was made twice"
    );

    for driver in [limited, free] {
        driver.finish().await;
    }
    wait_until_all_is_gone(&plane, &service);
    let too_large = Hello {
        conf: [("spark.executor.cores".to_owned(), "9".to_owned())].into(),
        ..of("a", hello("large", 1))
    };
    plane.write("range.json", r#"{"apiVersion":"v1","kind":"LimitRange","metadata":{"name":"r"},"spec":{"limits":[{"type":"Container","max":{"cpu":"8"}}]}}"#);
    plane.kubectl("-n team-a apply -f range.json");
    assert_contains(
        &Driver::connect(&service, too_large).await.refusal().await,
        "will never accept its executors: Kubernetes:",
    );
    plane.kubectl("-n team-b delete rolebindings --all");
    assert_contains(
        &Driver::connect(&service, of("b", hello("denied", 1))).await.refusal().await,
        "lacks a permission",
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn pending_pods_are_bounded_say_why_they_wait_and_are_cancelled_when_demand_ends() {
    let Some(plane) = ControlPlane::start() else { return };
    let service = Service::start(&plane.coordinator_config("max_pending = 30\npending_timeout = \"2s\""));
    let mut driver = Driver::connect(&service, of("b", dynamic("a", ""))).await;
    driver.send_event(Kind::StageSubmitted(Stage { tasks: 5000, ..Stage::default() })).await;
    driver.waits_because("30 executors are already starting").await;
    let pods = pods_once(&plane, "team-b", 30);

    let (name, condition) =
        (names(&pods)[0], json!({ "type": "PodScheduled", "status": "False", "message": "0/3 nodes" }));
    plane.write("status.json", &json!({ "status": { "conditions": [condition] } }).to_string());
    plane.kubectl(&format!(
        "-n team-b patch pod {name} --subresource=status --type=merge --patch-file status.json"
    ));
    driver.waits_because("its executors cannot start: 0/3 nodes").await;
    driver.waits_because("backing off after a failure: 0/3 nodes").await;
    assert!(!names(&pods_once(&plane, "team-b", 29)).contains(&name));

    driver.send_event(Kind::StageCompleted(StageAttempt::default())).await;
    let release = driver.next_release().await;
    driver.accept(release).await;
    pods_once(&plane, "team-b", 0);
    assert_eq!(creates(&plane, 201), 30);
}

#[tokio::test(flavor = "multi_thread")]
async fn nothing_is_lost_or_doubled_by_an_api_server_restart_and_a_vanished_drivers_pods_go() {
    let Some(mut plane) = ControlPlane::start() else { return };
    let mut service = Service::start(&plane.coordinator_config("orphan_timeout = \"5s\""));
    let mut early = Driver::connect(&service, of("a", hello("early", 3))).await;
    let before = pods_once(&plane, "team-a", 3);

    plane.kill_api_server();
    let mut late = Driver::connect(&service, of("b", hello("late", 2))).await;
    late.granted(2).await;
    assert_eq!(service.charged_executors(), 5, "a launch of unknown outcome is charged");
    // Frozen, so that only a listing can tell it of this pod.
    service.signal(rustix::process::Signal::STOP);
    plane.start_api_server();
    plane.kubectl(&format!("-n team-a delete pod {}", names(&before)[0]));
    service.signal(rustix::process::Signal::CONT);

    assert_eq!(early.lost().await.executor, 1);
    assert_eq!(names(&pods_once(&plane, "team-a", 3))[..2], names(&before)[1..]);
    pods_once(&plane, "team-b", 2);
    assert_eq!(service.charged_executors(), 5);

    drop((early, late));
    service.stop(rustix::process::Signal::KILL);
    service.start_again();
    wait_until_all_is_gone(&plane, &service);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_throttled_call_waits_as_long_as_the_server_says() {
    let arrivals = Arc::new(Mutex::new(Vec::new()));
    let seen = Arc::clone(&arrivals);
    let answer = async move || {
        seen.lock().unwrap().push(Instant::now());
        match seen.lock().unwrap().len() {
            1 => (
                StatusCode::TOO_MANY_REQUESTS,
                [("retry-after", "2")],
                "Too many requests, please try again later.",
            ),
            _ => (StatusCode::NOT_FOUND, [("content-type", "text/plain")], "no such pod"),
        }
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(
        &file,
        kubeconfig(json!({ "server": format!("http://{}", listener.local_addr().unwrap()) }), ""),
    )
    .unwrap();
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(answer)).into_future());

    let stop = calls(&open(file.path().to_owned(), "c").await, 1).stop;
    stop.oneshot(ContainerId { app: AppId(1), executor: ExecutorId(1) }).await.unwrap();
    let [first, second] = arrivals.lock().unwrap()[..] else { panic!("{arrivals:?}") };
    assert!(second - first >= Duration::from_secs(2));
}
