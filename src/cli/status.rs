//! `apportion status`.

use std::collections::BTreeMap;

use anyhow::Result;
use apportion_engine::Amounts;
use apportion_engine::units::Mib;
use apportion_proto::{ApplicationStatus, GetStatusRequest, GetStatusResponse, TenantStatus};
use serde_json::{Value, json};

use super::admin;
use super::output::{self, word};

pub fn run(json: bool) -> Result<()> {
    let status = admin::call(async |client| client.get_status(GetStatusRequest {}).await)?;
    if json { output::print(format!("{:#}", as_json(&status))) } else { output::print(as_tables(&status)) }
}

fn state(app: &ApplicationStatus) -> String {
    word(app.state().as_str_name(), "APPLICATION_STATE_")
}

/// Not the protocol's JSON form, which leaves out zeros and quotes large numbers.
fn as_json(status: &GetStatusResponse) -> Value {
    let tenant = |tenant: &TenantStatus| json!({ "name": tenant.name, "used": tenant.used, "guaranteed": tenant.guaranteed, "max": tenant.max });
    let application = |app: &ApplicationStatus| {
        json!({
            "number": app.application,
            "id": app.application_id,
            "name": app.name,
            "user": app.user,
            "tenant": app.tenant,
            "mode": word(app.mode().as_str_name(), "MODE_"),
            "state": state(app),
            "priority": app.priority,
            "tasks": { "pending": app.pending_tasks, "running": app.running_tasks },
            "executors": { "wanted": app.wanted, "starting": app.starting, "running": app.running, "leaving": app.leaving },
            "charged": app.charged,
            "wait": app.wait.as_ref().map(|wait| {
                json!({ "reason": word(wait.reason().as_str_name(), "WAIT_REASON_"), "message": wait.message })
            }),
        })
    };
    json!({
        "cluster": status.cluster.as_ref().map(tenant),
        "tenants": status.tenants.iter().map(tenant).collect::<Vec<_>>(),
        "applications": status.applications.iter().map(application).collect::<Vec<_>>(),
    })
}

fn as_tables(status: &GetStatusResponse) -> String {
    let tenants = status.cluster.iter().chain(&status.tenants).map(|tenant| {
        let others =
            tenant.used.keys().filter(|name| !["executors", "cores", "memory"].contains(&name.as_str()));
        let others: Vec<_> = others.map(|name| format!("{name} {}", use_of(tenant, name))).collect();
        let [executors, cores, memory] = ["executors", "cores", "memory"].map(|name| use_of(tenant, name));
        [
            output::tenant_name(&tenant.name),
            executors,
            cores,
            memory,
            others.join(", "),
            Amounts(tenant.guaranteed.clone()).to_string(),
        ]
    });
    let tenants = output::table(["TENANT", "EXECUTORS", "CORES", "MEMORY", "OTHER", "GUARANTEED"], tenants);
    if status.applications.is_empty() {
        return format!("{tenants}\n\nNo applications.");
    }
    let applications = status.applications.iter().map(|app| {
        let wait = app.wait.as_ref().map(|wait| wait.message.clone()).unwrap_or_default();
        let tasks = format!("{}+{}", app.running_tasks, app.pending_tasks);
        let [wanted, starting, running, leaving] =
            [app.wanted, app.starting, app.running, app.leaving].map(|n| n.to_string());
        [
            app.application_id.clone(),
            app.name.clone(),
            app.tenant.clone(),
            state(app),
            tasks,
            wanted,
            starting,
            running,
            leaving,
            wait,
        ]
    });
    let header = [
        "APPLICATION",
        "NAME",
        "TENANT",
        "STATE",
        "TASKS",
        "WANTS",
        "STARTING",
        "RUNNING",
        "LEAVING",
        "WAITS BECAUSE",
    ];
    format!("{tenants}\n\n{}", output::table(header, applications))
}

/// Such as `3/40`, or `3` where there is no cap.
fn use_of(tenant: &TenantStatus, resource: &str) -> String {
    let show = |amounts: &BTreeMap<String, u64>| {
        amounts
            .get(resource)
            .map(|&amount| if resource == "memory" { Mib(amount).to_string() } else { amount.to_string() })
    };
    [show(&tenant.used), show(&tenant.max)].into_iter().flatten().collect::<Vec<_>>().join("/")
}
