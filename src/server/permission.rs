//! What a token lets an application be.

use apportion_engine::{Mode, Registration};

use super::auth::Caller;
use crate::cluster::Template;
use crate::config::{AdapterKind, Config, DEFAULT_TENANT};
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
}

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
    if who.tenant.is_empty() {
        who.tenant = if let [only] = rights.tenants.as_slice() { only } else { DEFAULT_TENANT }.to_owned();
    }
    if !caller.covers(&who.tenant) {
        return Err(Denied::OtherTenant { tenant: who.tenant.clone(), allowed: rights.tenants.join(", ") });
    }
    if !rights.gateway || who.user.is_empty() {
        who.user.clone_from(&rights.user);
    }
    template.run_as = config.run_as(&who.tenant);
    let runs_here = who.mode == Mode::Managed && config.adapter == AdapterKind::Process;
    let trusted =
        config.process.trust_drivers || (caller.is_admin() && config.listen.grpc.ip().is_loopback());
    if runs_here && template.run_as.is_none() && !trusted {
        return Err(Denied::Untrusted(who.tenant.clone()));
    }
    Ok(())
}
