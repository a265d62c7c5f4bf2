//! What a token lets an application be.

use apportion_engine::{Mode, Registration};

use super::auth::Caller;
use crate::cluster::{Placement, Template};
use crate::config::{AdapterSettings, Config, DEFAULT_TENANT};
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
}

impl From<Denied> for tonic::Status {
    fn from(denied: Denied) -> Self {
        Self::permission_denied(denied.to_string())
    }
}

/// Spark's own two are read too, so that an application from Kubernetes does not get another image in silence.
const IMAGE_KEYS: [&str; 3] = [
    "spark.apportion.image",
    "spark.kubernetes.executor.container.image",
    "spark.kubernetes.container.image",
];

/// Settles whose application this is, whatever its driver claims.
pub fn authorize(
    caller: &Caller,
    config: &Config,
    who: &mut Registration,
    template: &mut Template,
) -> Result<(), Denied> {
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
        template.placement = place(caller, config, who)?;
        who.namespace.clone_from(&template.placement.namespace);
    }
    Ok(())
}

fn place(caller: &Caller, config: &Config, who: &Registration) -> Result<Placement, Denied> {
    let (tenant, placement) = (who.tenant.clone(), config.placements.of(&who.tenant));
    if let AdapterSettings::Process(process) = &config.adapter {
        let trusted = process.trust_drivers || (caller.is_admin() && config.listen.grpc.ip().is_loopback());
        return if trusted || placement.run_as.is_some() {
            Ok(placement)
        } else {
            Err(Denied::Untrusted(tenant))
        };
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
