//! An executor's pod: the operator's template, with the executor's own parts on top.

use std::collections::BTreeMap;

use apportion_engine::Shape;
use apportion_engine::reasons::LaunchError;
use k8s_openapi::api::core::v1::{
    Capabilities, Container, EnvFromSource, EnvVar, EnvVarSource, ObjectFieldSelector, Pod, Secret,
    SecretEnvSource, SecurityContext,
};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use kube::api::ObjectMeta;

use crate::cluster::names::{Names, TENANT};
use crate::cluster::{ContainerSpec, in_image};
use crate::config::Kubernetes;

/// All that the driver says goes here rather than in the pod, which more people may read.
pub fn secret(names: &Names, spec: &ContainerSpec) -> Result<Secret, LaunchError> {
    let app = spec.launch.container.app;
    Ok(Secret {
        metadata: ObjectMeta {
            name: Some(names.of_application(app)),
            labels: Some(names.labels(app).into()),
            ..Default::default()
        },
        immutable: Some(true),
        string_data: Some(in_image::environment(spec)?),
        ..Secret::default()
    })
}

pub fn executor_name(settings: &Kubernetes) -> &str {
    let first = settings.template.0.spec.as_ref().and_then(|spec| spec.containers.first());
    first.map_or("executor", |container| &container.name)
}

pub fn describe(settings: &Kubernetes, names: &Names, spec: &ContainerSpec) -> Result<Pod, LaunchError> {
    let (id, runtime) = (spec.launch.container, &spec.template.runtime);
    let mut pod = settings.template.0.clone();
    (pod.metadata.name, pod.metadata.namespace) = (Some(names.of(id)), None);
    pod.metadata.labels.get_or_insert_default().extend(names.labels(id.app));
    pod.metadata.annotations.get_or_insert_default().insert(TENANT.to_owned(), runtime.tenant.clone());

    let pod_spec = pod.spec.get_or_insert_default();
    pod_spec.restart_policy = Some("Never".to_owned());
    pod_spec.service_account_name = runtime.service_account.clone().or(pod_spec.service_account_name.take());
    pod_spec.automount_service_account_token.get_or_insert(false);
    pod_spec.enable_service_links.get_or_insert(false);
    if pod_spec.containers.is_empty() {
        pod_spec
            .containers
            .push(Container { name: executor_name(settings).to_owned(), ..Container::default() });
    }
    if let Some(executor) = pod_spec.containers.first_mut() {
        fill_in(executor, settings, names, spec)?;
    }
    Ok(pod)
}

fn fill_in(
    executor: &mut Container,
    settings: &Kubernetes,
    names: &Names,
    spec: &ContainerSpec,
) -> Result<(), LaunchError> {
    executor.image = spec.template.runtime.image.clone().or(settings.image.clone()).or(executor.image.take());
    // Kubernetes expands `$(NAME)` in a command, and reads `$$` as `$`.
    executor.command = Some(in_image::command(spec).iter().map(|word| word.replace('$', "$$")).collect());
    executor.args = None;
    executor.termination_message_policy = Some("FallbackToLogsOnError".to_owned());
    executor.security_context.get_or_insert_with(|| SecurityContext {
        allow_privilege_escalation: Some(false),
        capabilities: Some(Capabilities { drop: Some(vec!["ALL".to_owned()]), add: None }),
        ..SecurityContext::default()
    });

    // First, so that the operator's variables win.
    if spec.is_warm() {
        // It has nothing of a driver's yet, and so needs no Secret.
        let variable = |(name, value): (_, String)| EnvVar {
            name,
            value: Some(value.replace('$', "$$")),
            value_from: None,
        };
        executor
            .env
            .get_or_insert_default()
            .splice(..0, in_image::environment(spec)?.into_iter().map(variable));
        (executor.stdin, executor.stdin_once, executor.tty) = (Some(true), None, None);
    } else {
        let secret =
            SecretEnvSource { name: names.of_application(spec.launch.container.app), optional: None };
        let secret = EnvFromSource { secret_ref: Some(secret), ..Default::default() };
        executor.env_from.get_or_insert_default().insert(0, secret);
    }
    let address = ObjectFieldSelector { field_path: "status.podIP".to_owned(), api_version: None };
    let address = Some(EnvVarSource { field_ref: Some(address), ..Default::default() });
    executor
        .env
        .get_or_insert_default()
        .insert(0, EnvVar { name: "SPARK_LOCAL_IP".to_owned(), value: None, value_from: address });

    let mut amounts = amounts(settings, &spec.launch.shape)?;
    let resources = executor.resources.get_or_insert_default();
    resources.requests.get_or_insert_default().extend(amounts.clone());
    if !settings.limit_cpu {
        amounts.remove("cpu");
    }
    resources.limits.get_or_insert_default().extend(amounts);
    Ok(())
}

/// Exactly what is charged.
fn amounts(settings: &Kubernetes, shape: &Shape) -> Result<BTreeMap<String, Quantity>, LaunchError> {
    let basic = [("cpu", shape.cores.to_string()), ("memory", format!("{}Mi", shape.memory_mib))];
    let named = shape.other.iter().map(|(name, amount)| match settings.resources.get(name) {
        Some(resource) => Ok((resource.as_str(), amount.to_string())),
        None => Err(LaunchError::Invalid(format!(
            "spark.executor.resource.{name}.amount is set, but cluster.kubernetes.resources does not say what Kubernetes calls it"
        ))),
    });
    let all = basic.into_iter().map(Ok).chain(named);
    all.map(|amount| amount.map(|(name, amount)| (name.to_owned(), Quantity(amount)))).collect()
}
