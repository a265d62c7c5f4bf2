//! `apportion status`.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, anyhow};
use apportion_engine::units::Mib;
use apportion_proto::admin_service_client::AdminServiceClient;
use apportion_proto::{ApplicationStatus, GetStatusRequest, GetStatusResponse, TenantStatus};
use serde_json::{Value, json};
use tonic::Code;

use super::output;
use crate::locate::{self, Located};

const TIMEOUT: Duration = Duration::from_secs(10);

#[tokio::main(flavor = "current_thread")]
pub async fn run(json: bool) -> Result<()> {
    let located = Located::new(locate::address(), None)?;
    let unreachable =
        |cause: &str| anyhow!(located.explain_unreachable(located.coordinator.unreachable(cause)));
    let fetch = async {
        let channel = located
            .coordinator
            .connect()
            .await
            .map_err(|error| anyhow!(located.explain_unreachable(error)))?;
        let mut client = AdminServiceClient::new(channel).max_decoding_message_size(usize::MAX);
        client.get_status(GetStatusRequest {}).await.map_err(|status| match status.code() {
            Code::Unauthenticated => anyhow!(located.explain_unauthenticated(status.message())),
            _ => unreachable(status.message()),
        })
    };
    let status = tokio::time::timeout(TIMEOUT, fetch)
        .await
        .map_err(|_| unreachable("it did not answer in time"))??
        .into_inner();
    if json { output::print(format!("{:#}", as_json(&status))) } else { output::print(as_tables(&status)) }
}

/// `MODE_MANAGED` becomes `managed`.
fn word(variant: &str, prefix: &str) -> String {
    variant.trim_start_matches(prefix).to_lowercase()
}

fn state(app: &ApplicationStatus) -> String {
    word(app.state().as_str_name(), "APPLICATION_STATE_")
}

/// Not the protocol's JSON form, which leaves out zeros and quotes large numbers.
fn as_json(status: &GetStatusResponse) -> Value {
    let tenant =
        |tenant: &TenantStatus| json!({ "name": tenant.name, "used": tenant.used, "max": tenant.max });
    let application = |app: &ApplicationStatus| {
        json!({
            "number": app.application,
            "id": app.application_id,
            "name": app.name,
            "user": app.user,
            "tenant": app.tenant,
            "mode": word(app.mode().as_str_name(), "MODE_"),
            "state": state(app),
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
        [output::tenant_name(&tenant.name), executors, cores, memory, others.join(", ")]
    });
    let tenants = output::table(["TENANT", "EXECUTORS", "CORES", "MEMORY", ""], tenants);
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
