//! What a token lets an application be.

use apportion_engine::{AdmittedRuntime, Mode, Registration};

use super::auth::Caller;
use crate::cluster::Placement;
use crate::config::{Account, AdapterSettings, Config, DEFAULT_TENANT};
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
        let by_rule = config.rules.tenant_for(who, |tenant| caller.sight().covers(tenant));
        let by_token = if let [only] = rights.tenants.as_slice() { only } else { DEFAULT_TENANT };
        who.tenant = by_rule.unwrap_or(by_token).to_owned();
    }
    if !caller.sight().covers(&who.tenant) {
        return Err(Denied::OtherTenant { tenant: who.tenant.clone(), allowed: rights.tenants.join(", ") });
    }
    who.token.clone_from(&caller.id);
    if who.mode == Mode::Managed {
        let placement = place(caller, config, who)?;
        who.namespace = placement.namespace;
        who.runtime = Some(AdmittedRuntime {
            run_as: placement.run_as.map(|account| (account.uid, account.gid)),
            image: placement.image,
            service_account: placement.service_account,
        });
    }
    Ok(())
}

/// Whether the caller may speak for an application that has been admitted, given its resume token.
pub fn may_resume(caller: &Caller, admitted: &Registration) -> bool {
    caller.rights.role != Role::Viewer && caller.sight().covers(&admitted.tenant)
}

/// How a managed application's executors run: as was decided at its admission, whatever the configuration has become.
pub fn admitted_placement(caller: &Caller, config: &Config, who: &Registration) -> Result<Placement, Denied> {
    let placement = match &who.runtime {
        // Running as the coordinator's user is a privilege, so it is checked again for every caller that brings code.
        Some(runtime) if runtime.run_as.is_some() || may_run_without_account(caller, config) => Placement {
            tenant: who.tenant.clone(),
            run_as: runtime.run_as.map(|(uid, gid)| Account { uid, gid }),
            image: runtime.image.clone(),
            namespace: None,
            service_account: runtime.service_account.clone(),
        },
        None if config.tenants.get(&who.tenant).is_none() => {
            return Err(Denied::TenantGone(who.tenant.clone()));
        }
        _ => place(caller, config, who)?,
    };
    Ok(Placement { namespace: who.namespace.clone(), ..placement })
}

fn may_run_without_account(caller: &Caller, config: &Config) -> bool {
    let AdapterSettings::Process(process) = &config.adapter else { return true };
    process.trust_drivers || (caller.is_admin() && config.listen.grpc.ip().is_loopback())
}

fn place(caller: &Caller, config: &Config, who: &Registration) -> Result<Placement, Denied> {
    let (tenant, placement) = (who.tenant.clone(), config.placements.of(&who.tenant));
    if placement.run_as.is_none() && !may_run_without_account(caller, config) {
        return Err(Denied::Untrusted(tenant));
    }
    if matches!(config.adapter, AdapterSettings::Process(_)) {
        return Ok(placement);
    }
    match IMAGE_KEYS.into_iter().find_map(|key| Some((key, who.conf.get(key)?.to_owned()))) {
        Some((key, image))
            if config.adapter.default_image() != Some(&image)
                && !config.placements.allows_image(&tenant, &image) =>
        {
            Err(Denied::Image { key, image, tenant })
        }
        picked => Ok(Placement { image: picked.map(|(_, image)| image), ..placement }),
    }
}
