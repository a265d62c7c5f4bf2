//! `apportion end`, `pause`, `resume` and `drain`.

use anyhow::{Result, ensure};
use apportion_engine::units::count;
use apportion_proto::{DrainHostRequest, EndApplicationRequest, PauseTenantRequest};

use super::{admin, output};

pub fn end(application: String) -> Result<()> {
    admin::call(async |client| client.end_application(EndApplicationRequest { application }).await)?;
    output::print("Ended. Its executors are being stopped.")
}

pub fn pause(tenant: String, paused: bool) -> Result<()> {
    admin::call(async |client| client.pause_tenant(PauseTenantRequest { tenant, paused }).await)?;
    output::print(if paused {
        "Paused. Its applications keep their executors, and get no more."
    } else {
        "Resumed."
    })
}

pub fn drain(host: String) -> Result<()> {
    let executors =
        admin::call(async |client| client.drain_host(DrainHostRequest { host: host.clone() }).await)?
            .executors;
    ensure!(
        executors > 0,
        "no active executor is on {host:?}; `apportion explain APP` shows the hosts' names"
    );
    output::print(format!(
        "Draining {}. Keep new ones off the host in your cluster manager.",
        count(executors, "executor")
    ))
}
