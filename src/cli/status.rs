//! `apportion status`.

use std::io::{IsTerminal, stdout};
use std::time::Duration;

use anyhow::Result;
use apportion_engine::units::count;
use apportion_proto::{ApplicationStatus, GetStatusRequest, GetStatusResponse, TenantStatus};
use serde::Serialize;
use serde_json::{Value, json};

use super::admin;
use super::output::{self, Object};
use crate::prose::{self, use_of, word};

const WATCH_EVERY: Duration = Duration::from_secs(2);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

pub fn run(json: bool, watch: bool) -> Result<()> {
    loop {
        let status = admin::call(async |client| client.get_status(GetStatusRequest {}).await);
        if watch && stdout().is_terminal() {
            output::print(CLEAR_SCREEN)?;
        }
        match status {
            Ok(status) if json => output::print_json(&as_json(&status))?,
            Ok(status) => output::print(as_tables(&status))?,
            Err(error) if watch => output::print_error(&error),
            Err(error) => return Err(error),
        }
        if !watch {
            return Ok(());
        }
        std::thread::sleep(WATCH_EVERY);
    }
}

/// Not the protocol's JSON form, which leaves out zeros and quotes large numbers.
fn as_json(status: &GetStatusResponse) -> impl Serialize {
    #[derive(Serialize)]
    struct Status<Application> {
        cluster: Option<Value>,
        warm_executors: u32,
        tenants: Vec<Value>,
        applications: Vec<Application>,
    }
    let tenant = |tenant: &TenantStatus| {
        let TenantStatus { name, used, overshoot, guaranteed, max, paused } = tenant;
        json!({ "name": name, "used": used, "overshoot": overshoot, "guaranteed": guaranteed, "max": max, "paused": paused })
    };
    Status {
        cluster: status.cluster.as_ref().map(tenant),
        warm_executors: status.warm_executors,
        tenants: status.tenants.iter().map(tenant).collect(),
        applications: status.applications.iter().map(application_json).collect(),
    }
}

/// It borrows, since there may be very many.
pub fn application_json(app: &ApplicationStatus) -> impl Serialize {
    #[derive(Serialize)]
    struct Application<'a, Amounts> {
        number: u64,
        id: &'a str,
        attempt: &'a str,
        name: &'a str,
        user: &'a str,
        tenant: &'a str,
        mode: String,
        state: String,
        priority: i32,
        would_hold: Option<u32>,
        escapes_enforcement: bool,
        versions: Object<'a, [&'a str; 2]>,
        tasks: Object<'a, [u64; 2]>,
        executors: Object<'a, [u32; 4]>,
        charged: Amounts,
        overshoot: Amounts,
        wait: Option<Object<'a, [String; 2]>>,
    }
    Application {
        number: app.application,
        id: &app.application_id,
        attempt: &app.attempt_id,
        name: &app.name,
        user: &app.user,
        tenant: &app.tenant,
        mode: word(app.mode().as_str_name()),
        state: word(app.state().as_str_name()),
        priority: app.priority,
        would_hold: app.would_hold,
        escapes_enforcement: app.escapes_enforcement,
        versions: Object(&["agent", "spark"], [&app.agent_version, &app.spark_version]),
        tasks: Object(&["pending", "running"], [app.pending_tasks, app.running_tasks]),
        executors: Object(
            &["wanted", "starting", "running", "leaving"],
            [app.wanted, app.starting, app.running, app.leaving],
        ),
        charged: &app.charged,
        overshoot: &app.overshoot,
        wait: app.wait.as_ref().map(|wait| {
            Object(&["reason", "message"], [word(wait.reason().as_str_name()), wait.message.clone()])
        }),
    }
}

fn as_tables(status: &GetStatusResponse) -> String {
    let tenants = status.cluster.iter().chain(&status.tenants).map(|tenant| {
        let others =
            tenant.used.keys().filter(|name| !["executors", "cores", "memory"].contains(&name.as_str()));
        let others: Vec<_> = others.map(|name| format!("{name} {}", use_of(tenant, name))).collect();
        let [executors, cores, memory] = ["executors", "cores", "memory"].map(|name| use_of(tenant, name));
        [
            "  ".repeat(prose::depth(tenant)) + &prose::label(tenant),
            executors,
            cores,
            memory,
            others.join(", "),
            prose::use_of_guarantee(tenant),
        ]
    });
    let mut tenants =
        output::table(["TENANT", "EXECUTORS", "CORES", "MEMORY", "OTHER", "GUARANTEE"], tenants);
    if status.warm_executors > 0 {
        tenants +=
            &format!("\n\nThe cluster's use includes {}.", count(status.warm_executors, "warm executor"));
    }
    let overshooting = status.applications.iter().filter(|app| !app.overshoot.is_empty());
    let rows: Vec<_> = overshooting
        .map(|app| {
            [prose::id(&app.application_id, &app.attempt_id), app.tenant.clone(), prose::overshoot(app)]
        })
        .collect();
    if !rows.is_empty() {
        tenants += &format!("\n\n{}", output::table(["APPLICATION", "TENANT", "OVERSHOOT"], rows));
    }
    if status.applications.is_empty() {
        return format!("{tenants}\n\nNo applications.");
    }
    let applications = status.applications.iter().map(|app| {
        let wait = app.wait.as_ref().map(|wait| wait.message.clone()).unwrap_or_default();
        let tasks = format!("{}+{}", app.running_tasks, app.pending_tasks);
        let [wanted, starting, running, leaving] =
            [app.wanted, app.starting, app.running, app.leaving].map(|n| n.to_string());
        [
            prose::id(&app.application_id, &app.attempt_id),
            app.name.clone(),
            app.tenant.clone(),
            prose::state(app),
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
