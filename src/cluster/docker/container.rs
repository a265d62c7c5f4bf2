//! An executor's container: the operator's template, with the executor's own parts on top.

use apportion_engine::reasons::LaunchError;
use apportion_engine::units::MIB;
use bollard::models::ContainerCreateBody;

use crate::cluster::names::{Names, TENANT};
use crate::cluster::{ContainerSpec, in_image};
use crate::config::Docker;

const NANO_CPUS_PER_THOUSANDTH: u64 = 1_000_000;

pub fn describe(
    settings: &Docker,
    names: &Names,
    spec: &ContainerSpec,
) -> Result<ContainerCreateBody, LaunchError> {
    let (shape, runtime) = (&spec.launch.shape, &spec.template.runtime);
    let mut body = settings.template.0.clone();
    body.image = runtime.image.clone().or(settings.image.clone()).or(body.image);
    (body.entrypoint, body.cmd) = (Some(in_image::command(spec)), Some(Vec::new()));
    if spec.is_warm() {
        (body.open_stdin, body.stdin_once, body.tty) = (Some(true), Some(false), Some(false));
    }

    let mut environment = in_image::environment(spec)?;
    let operators = body.env.get_or_insert_default();
    environment.retain(|name, _| !operators.iter().any(|set| set.split('=').next() == Some(name)));
    operators.extend(environment.into_iter().map(|(name, value)| format!("{name}={value}")));

    let labels = body.labels.get_or_insert_default();
    labels.extend(names.labels(spec.launch.container.app));
    labels.insert(TENANT.to_owned(), runtime.tenant.clone());

    let host = body.host_config.get_or_insert_default();
    let memory = i64::try_from(shape.memory_mib.saturating_mul(MIB)).unwrap_or(i64::MAX);
    (host.memory, host.memory_swap) = (Some(memory), Some(memory));
    host.nano_cpus = Some((shape.cores.thousandths() * NANO_CPUS_PER_THOUSANDTH).cast_signed());
    host.network_mode = settings.network.clone().or(host.network_mode.take());
    // A restart would run uncharged, and a removal would take the cause of an exit with it.
    (host.restart_policy, host.auto_remove) = (None, None);
    host.cap_drop.get_or_insert_with(|| vec!["ALL".to_owned()]);
    host.security_opt.get_or_insert_with(|| vec!["no-new-privileges".to_owned()]);
    Ok(body)
}
