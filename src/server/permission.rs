//! What a token lets an application be.

use apportion_engine::{AdmittedRuntime, Mode, Registration};

use super::auth::Caller;
use crate::config::{Account, AdapterSettings, Config, DEFAULT_TENANT, TenantRuntime};
use crate::store::Role;

#[derive(Debug, thiserror::Error)]
pub enum Denied {
    #[error("a viewer token cannot run applications")]
    Viewer,
    #[error(
        "spark.apportion.tenant (or submit's --tenant) is {tenant:?}, but the token is only for {allowed}"
    )]
    OtherTenant { tenant: String, allowed: String },
    #[error(
        "the process adapter would run this application's code as the coordinator's own user. The operator must \
         give tenant {0} a run_as user, or set cluster.process.trust_drivers = true"
    )]
    Untrusted(String),
    #[error("{key} is {image:?}, which is not among the images that the operator allows tenant {tenant}")]
    Image { key: &'static str, image: String, tenant: String },
    #[error(
        "tenant {0} is no longer configured, and it was not recorded as whom this application's executors run. \
         It gets no more of them until the operator restores the tenant"
    )]
    TenantGone(String),
}

impl From<Denied> for tonic::Status {
    fn from(denied: Denied) -> Self {
        match denied {
            // The driver keeps its executors, and tries again.
            Denied::TenantGone(_) => Self::failed_precondition(denied.to_string()),
            _ => Self::permission_denied(denied.to_string()),
        }
    }
}

/// Spark's own two are read too, so that an application from Kubernetes does not get another image in silence.
const IMAGE_KEYS: [&str; 3] = [
    "spark.apportion.image",
    "spark.kubernetes.executor.container.image",
    "spark.kubernetes.container.image",
];

/// A log may hold anything that the application has printed, so being in the same tenant is not enough.
pub fn may_read_logs(caller: &Caller, who: &Registration) -> bool {
    caller.scope().covers(&who.tenant)
        && (caller.is_admin() || caller.id == who.token || caller.rights.user == who.user)
}

/// Settles whose a new application is, whatever its driver claims.
pub fn authorize(caller: &Caller, config: &Config, who: &mut Registration) -> Result<(), Denied> {
    let rights = &caller.rights;
    if rights.role == Role::Viewer {
        return Err(Denied::Viewer);
    }
    if !rights.gateway || who.user.is_empty() {
        who.user.clone_from(&rights.user);
    }
    if who.tenant.is_empty() {
        let by_rule = config.rules.tenant_for(who, |tenant| caller.scope().covers(tenant));
        let by_token = if let [only] = rights.tenants.as_slice() { only } else { DEFAULT_TENANT };
        who.tenant = by_rule.unwrap_or(by_token).to_owned();
    }
    if !caller.scope().covers(&who.tenant) {
        return Err(Denied::OtherTenant { tenant: who.tenant.clone(), allowed: rights.tenants.join(", ") });
    }
    who.token.clone_from(&caller.id);
    if who.mode == Mode::Managed {
        let runtime = choose_runtime(caller, config, who)?;
        who.namespace = runtime.namespace;
        who.runtime = Some(AdmittedRuntime {
            run_as: runtime.run_as.map(|account| (account.uid, account.gid)),
            image: runtime.image,
            service_account: runtime.service_account,
        });
    }
    Ok(())
}

/// Whether the caller may speak for an application that has been admitted, given its resume token.
pub fn may_resume(caller: &Caller, admitted: &Registration) -> bool {
    caller.rights.role != Role::Viewer && caller.scope().covers(&admitted.tenant)
}

/// How a managed application's executors run: as was decided at its admission, whatever the configuration has become.
pub fn admitted_runtime(
    caller: &Caller,
    config: &Config,
    who: &Registration,
) -> Result<TenantRuntime, Denied> {
    let runtime = match &who.runtime {
        // Running as the coordinator's user is a privilege, so it is checked again for every caller that brings code.
        Some(stored) if stored.run_as.is_some() || may_run_without_account(caller, config) => TenantRuntime {
            tenant: who.tenant.clone(),
            run_as: stored.run_as.map(|(uid, gid)| Account { uid, gid }),
            image: stored.image.clone(),
            namespace: None,
            service_account: stored.service_account.clone(),
        },
        None if config.tenants.get(&who.tenant).is_none() => {
            return Err(Denied::TenantGone(who.tenant.clone()));
        }
        _ => choose_runtime(caller, config, who)?,
    };
    Ok(TenantRuntime { namespace: who.namespace.clone(), ..runtime })
}

fn may_run_without_account(caller: &Caller, config: &Config) -> bool {
    let AdapterSettings::Process(process) = &config.adapter else { return true };
    process.trust_drivers || (caller.is_admin() && config.listen.grpc.ip().is_loopback())
}

fn choose_runtime(caller: &Caller, config: &Config, who: &Registration) -> Result<TenantRuntime, Denied> {
    let (tenant, runtime) = (who.tenant.clone(), config.runtimes.of(&who.tenant));
    if runtime.run_as.is_none() && !may_run_without_account(caller, config) {
        return Err(Denied::Untrusted(tenant));
    }
    if matches!(config.adapter, AdapterSettings::Process(_)) {
        return Ok(runtime);
    }
    match IMAGE_KEYS.into_iter().find_map(|key| Some((key, who.conf.get(key)?.to_owned()))) {
        Some((key, image))
            if config.adapter.default_image() != Some(&image)
                && !config.runtimes.allows_image(&tenant, &image) =>
        {
            Err(Denied::Image { key, image, tenant })
        }
        picked => Ok(TenantRuntime { image: picked.map(|(_, image)| image), ..runtime }),
    }
}
