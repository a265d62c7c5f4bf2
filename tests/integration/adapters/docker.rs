//! The `docker` adapter.

use std::sync::Arc;

use apportion::cluster::Adapter;
use apportion::cluster::docker::DockerAdapter;
use apportion::config::Docker;
use apportion_proto::{ExecutorCommand, Hello};
use serde_json::{Value, json};
use tonic::Code;

use super::conformance::{
    Cluster, a_warm_container_is_told_whose_it_is, conforms, the_end_of_a_log_can_be_read,
};
use crate::support::docker::{FAKE_IMAGE, Network, docker};
use crate::support::driver::{Driver, fake_command, hello};
use crate::support::service::Service;
use crate::support::{assert_contains, wait_for, wait_until};

impl Cluster for Network {
    async fn open(&self, cluster_id: &str) -> Arc<dyn Adapter> {
        let settings =
            Docker { image: Some(FAKE_IMAGE.to_owned()), network: Some(self.0.clone()), ..Docker::default() };
        Arc::new(DockerAdapter::open(settings, &format!("{cluster_id}-{}", self.0)).unwrap())
    }

    fn count(&self) -> usize {
        self.containers().len()
    }

    fn remove_behind_its_back(&self) {
        docker(&format!("rm --force {}", self.containers()[0]));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn it_conforms() {
    let Some(network) = Network::create() else { return };
    conforms(&network).await;
    a_warm_container_is_told_whose_it_is(&*network.open("warm").await).await;
    the_end_of_a_log_can_be_read(&*network.open("logs").await).await;
    wait_until("no container is left, running or not", || network.list("--all").is_empty());
}

fn serve(network: &Network) -> Service {
    Service::start(&format!(
        "[cluster]\nadapter = \"docker\"\n[cluster.docker]\nimage = \"{FAKE_IMAGE}\"\nnetwork = \"{}\"\n\
         [[tenants]]\nname = \"default\"\nimages = [\"{FAKE_IMAGE}:latest\", \"team/spark:*\"]",
        network.0
    ))
}

fn with(mut hello: Hello, settings: &[(&str, &str)]) -> Hello {
    hello.conf.extend(settings.iter().map(|&(key, value)| (key.to_owned(), value.to_owned())));
    hello
}

#[tokio::test(flavor = "multi_thread")]
async fn passing_the_memory_limit_is_named_as_such() {
    let Some(network) = Network::create() else { return };
    let service = serve(&network);
    let greedy = Hello { executor_command: Some(fake_command(Some("exec tail /dev/zero"))), ..hello("a", 1) };
    let small = [("spark.executor.memory", "16m"), ("spark.executor.memoryOverhead", "16m")];

    let lost = Driver::connect(&service, with(greedy, &small)).await.lost().await;
    assert_contains(&lost.message, "was killed at its container's limit");
    assert!(lost.caused_by_application);
}

#[tokio::test(flavor = "multi_thread")]
async fn no_setting_of_a_drivers_gets_another_image_a_mount_or_a_privilege() {
    let Some(network) = Network::create() else { return };
    let service = serve(&network);
    let token = service.create_token("--tenant default --user u1");
    for key in [
        "spark.apportion.image",
        "spark.kubernetes.container.image",
        "spark.kubernetes.executor.container.image",
    ] {
        for image in
            ["debian", "team/spark", "team/sparkle:1", "team/spark:../../debian", "team/spark:1 --privileged"]
        {
            let opened = Driver::connect_with(&service, &token, with(hello("a", 1), &[(key, image)])).await;
            assert_eq!(opened.err().unwrap().code(), Code::PermissionDenied, "{image}");
        }
    }

    let home = service.home().display().to_string();
    let options =
        [format!("--volume={home}:/host"), "--privileged".to_owned(), "$(touch /tmp/expanded)".to_owned()];
    let script = format!(
        "cat {home}/admin-token; ls /var/run/docker.sock /tmp/expanded; grep CapEff /proc/self/status; echo done; sleep 600"
    );
    let command = ExecutorCommand {
        java_options: options.to_vec(),
        class_path: options.to_vec(),
        ..fake_command(Some(&script))
    };
    let sly = Hello { application_id: options.join(" "), executor_command: Some(command), ..hello("a", 1) };
    let image = format!("{FAKE_IMAGE}:latest");
    let settings = [
        ("spark.apportion.image", image.as_str()),
        ("spark.kubernetes.executor.volumes.hostPath.a.mount.path", "/host"),
        ("spark.executor.resource.gpu.amount", "1"),
    ];
    let driver = Driver::connect_with(&service, &token, with(sly, &settings)).await.unwrap();

    let name = wait_for("it runs", || network.containers().pop());
    let log = wait_for("it has looked around", || {
        Some(docker(&format!("logs {name}"))).filter(|log| log.ends_with("done"))
    });
    assert_eq!(log, "CapEff:\t0000000000000000\ndone");
    let found = &serde_json::from_str::<Value>(&docker(&format!("inspect {name}"))).unwrap()[0];
    let host = &found["HostConfig"];
    assert_eq!(
        (&found["Config"]["Image"], &found["Mounts"], &host["Privileged"]),
        (&json!(image), &json!([]), &json!(false))
    );
    assert_eq!((&host["Memory"], &host["NanoCpus"]), (&json!(1408_u64 << 20), &json!(1_000_000_000)));

    driver.finish().await;
    wait_until("nothing is left", || network.list("--all").is_empty());
}
