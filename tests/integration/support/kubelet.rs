//! Stands in for the scheduler and the kubelet: runs each pod's command as a process, with `tests/fake-jvm` as Java.

use std::collections::BTreeSet;
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;
use std::time::Duration;

use k8s_openapi::api::core::v1::{Pod, Secret};
use kube::api::{DeleteParams, Patch};
use kube::{Api, Client, ResourceExt};
use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::{Value, json};
use tokio::process::Command;
use tokio::time::sleep;

use super::in_repository;
use super::kubernetes::{ControlPlane, client};

const POLL: Duration = Duration::from_millis(100);

pub struct Kubelet(Option<tokio::runtime::Runtime>);

impl Kubelet {
    pub fn start(plane: &ControlPlane) -> Self {
        let (runtime, kubeconfig) = (tokio::runtime::Runtime::new().unwrap(), plane.path("admin.json"));
        runtime.spawn(async move {
            let (client, mut seen) = (client(kubeconfig).await, BTreeSet::new());
            loop {
                let pods = Api::<Pod>::all(client.clone()).list(&Default::default()).await;
                for pod in pods.into_iter().flatten().filter(|pod| seen.insert(pod.uid())) {
                    tokio::spawn(run_pod(client.clone(), pod));
                }
                sleep(POLL).await;
            }
        });
        Self(Some(runtime))
    }
}

impl Drop for Kubelet {
    fn drop(&mut self) {
        self.0.take().unwrap().shutdown_background();
    }
}

/// Killed when it is dropped.
struct Group(Pid);

impl Drop for Group {
    fn drop(&mut self) {
        let _ = kill_process_group(self.0, Signal::KILL);
    }
}

async fn run_pod(client: Client, pod: Pod) -> anyhow::Result<()> {
    let (namespace, name) = (pod.namespace().unwrap(), pod.name_any());
    let (pods, container) =
        (Api::<Pod>::namespaced(client.clone(), &namespace), &pod.spec.as_ref().unwrap().containers[0]);
    let binding = json!({ "metadata": { "name": name }, "target": { "name": "node" } });
    pods.create_subresource::<_, Value>("binding", &name, &Default::default(), &binding).await?;

    let secret = &container.env_from.as_ref().unwrap()[0].secret_ref.as_ref().unwrap().name;
    let secret = Api::<Secret>::namespaced(client, &namespace).get(secret).await?;
    let words: Vec<_> = container.command.iter().flatten().map(|word| word.replace("$$", "$")).collect();
    let mut command = Command::new(&words[0]);
    command
        .args(&words[1..])
        .envs(["SPARK_HOME", "JAVA_HOME"].map(|name| (name, in_repository("tests/fake-jvm"))));
    command.envs(
        secret.data.unwrap().into_iter().map(|(name, value)| (name, String::from_utf8(value.0).unwrap())),
    );
    let child = command.process_group(0).stderr(Stdio::piped()).spawn()?;
    let group = Group(Pid::from_raw(child.id().unwrap().cast_signed()).unwrap());

    let report = async |phase, state: Value| {
        let status = json!({ "name": container.name, "state": state, "image": "", "imageID": "", "ready": false, "restartCount": 0 });
        let patch = Patch::Merge(json!({ "status": { "phase": phase, "containerStatuses": [status] } }));
        while pods
            .patch_status(&name, &Default::default(), &patch)
            .await
            .is_err_and(|error| !matches!(error, kube::Error::Api(_)))
        {
            sleep(POLL).await;
        }
    };
    // The grace period, once the pod is being deleted.
    let deletion = async || loop {
        match pods
            .get_opt(&name)
            .await
            .map(|pod| pod.map_or(Some(0), |pod| pod.metadata.deletion_grace_period_seconds))
        {
            Ok(Some(seconds)) => return Duration::from_secs(seconds.cast_unsigned()),
            _ => sleep(POLL).await,
        }
    };
    report("Running", json!({ "running": {} })).await;
    let output = tokio::select! {
        output = child.wait_with_output() => output?,
        never = async { sleep(deletion().await).await; drop(group); std::future::pending().await } => never,
    };
    let code = output.status.code().unwrap_or_else(|| 128 + output.status.signal().unwrap());
    let ended =
        json!({ "terminated": { "exitCode": code, "message": String::from_utf8_lossy(&output.stderr) } });
    report(if code == 0 { "Succeeded" } else { "Failed" }, ended).await;
    deletion().await;
    pods.delete(&name, &DeleteParams::default().grace_period(0)).await?;
    Ok(())
}
