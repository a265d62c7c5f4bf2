//! The admin service's answers in words, for the command line and the dashboard alike.

use std::collections::BTreeMap;

use apportion_engine::Amounts;
use apportion_engine::units::{Mib, count, numbered};
use apportion_proto::{
    ApplicationState, ApplicationStatus, Decision, DecisionKind, ExecutorStatus, ExplainResponse,
    TenantStatus,
};

/// A value of one of the protocol's enums: `WAIT_REASON_HAND_OVER` becomes `hand_over`.
pub fn word(variant: &str) -> String {
    let prefixes = ["APPLICATION_STATE_", "DECISION_KIND_", "MODE_", "ROLE_", "STAY_REASON_", "WAIT_REASON_"];
    prefixes.iter().find_map(|prefix| variant.strip_prefix(prefix)).unwrap_or(variant).to_lowercase()
}

/// In its two largest units.
pub fn duration(millis: u64) -> String {
    match millis.saturating_add(500) / 1000 {
        seconds @ ..120 => format!("{seconds} s"),
        seconds @ ..3600 => format!("{} min {} s", seconds / 60, seconds % 60),
        seconds @ ..172_800 => format!("{} h {} min", seconds / 3600, seconds / 60 % 60),
        seconds => format!("{} days {} h", seconds / 86_400, seconds / 3600 % 24),
    }
}

pub fn date_and_time(millis: u64) -> String {
    jiff::Timestamp::from_millisecond(millis.cast_signed()).unwrap_or_default().strftime("%F %T").to_string()
}

pub fn amount(resource: &str, amount: u64) -> String {
    if resource == "memory" { Mib(amount).to_string() } else { amount.to_string() }
}

/// The cluster is at depth 0.
pub fn depth(tenant: &TenantStatus) -> usize {
    apportion_engine::path_up(&tenant.name).count() - 1
}

/// Its line in a tree, where its parents' names stand above it.
pub fn label(tenant: &TenantStatus) -> String {
    let name = tenant.name.rsplit('/').next().filter(|name| !name.is_empty()).unwrap_or("(cluster)");
    format!("{name}{}", if tenant.paused { " (paused)" } else { "" })
}

/// Such as `3/40`, or `3` where there is no cap.
pub fn use_of(tenant: &TenantStatus, resource: &str) -> String {
    let each = [&tenant.used, &tenant.max].map(|amounts| Some(amount(resource, *amounts.get(resource)?)));
    each.into_iter().flatten().collect::<Vec<_>>().join("/")
}

/// Such as `2 of 8 executors`, with how much more is borrowed.
pub fn use_of_guarantee(tenant: &TenantStatus) -> String {
    let describe = |(resource, &guaranteed): (&String, &u64)| {
        let used = tenant.used.get(resource).copied().unwrap_or(0);
        let borrowed = Some(used.saturating_sub(guaranteed))
            .filter(|&more| more > 0)
            .map(|more| format!(", {} borrowed", amount(resource, more)));
        format!(
            "{} of {} {resource}{}",
            amount(resource, used.min(guaranteed)),
            amount(resource, guaranteed),
            borrowed.unwrap_or_default()
        )
    };
    tenant.guaranteed.iter().map(describe).collect::<Vec<_>>().join("; ")
}

/// Such as `running`, or `observed, would have 2`.
pub fn state(app: &ApplicationStatus) -> String {
    let flag = if app.escapes_enforcement { " (TENANT ENFORCES)" } else { "" };
    match app.would_hold.filter(|_| app.state() == ApplicationState::Running) {
        Some(executors) => format!("observed{flag}, would have {executors}"),
        None => word(app.state().as_str_name()) + flag,
    }
}

/// Such as `2 cores, 2 executors, 4g memory`.
pub fn overshoot(app: &ApplicationStatus) -> String {
    Amounts(app.overshoot.clone()).to_string()
}

/// Its id, and its attempt if it has one, since all attempts share the id.
pub fn id(application_id: &str, attempt: &str) -> String {
    if attempt.is_empty() { application_id.to_owned() } else { format!("{application_id} attempt {attempt}") }
}

/// The decisions of each kind that there are any of, under a heading. The rarest kind is first.
pub fn decisions(explanation: &ExplainResponse) -> Vec<(&'static str, Vec<Decision>)> {
    let headings = [
        (DecisionKind::Loss, "Losses"),
        (DecisionKind::Release, "Releases"),
        (DecisionKind::Routine, "Latest decisions"),
    ];
    // A coordinator that tells no kinds apart leaves them unspecified.
    let kind_of = |decision: &Decision| decision.kind().max(DecisionKind::Routine);
    let of_kind =
        |kind| explanation.decisions.iter().filter(|it| kind_of(it) == kind).cloned().collect::<Vec<_>>();
    headings
        .into_iter()
        .map(|(kind, heading)| (heading, of_kind(kind)))
        .filter(|(_, all)| !all.is_empty())
        .collect()
}

/// Who it is, what it wants and has, and why not more.
pub fn summary(explanation: &ExplainResponse, app: &ApplicationStatus) -> Vec<String> {
    let (mode, peak) = (word(app.mode().as_str_name()), count(explanation.peak_executors, "executor"));
    let mut sentences = vec![format!(
        "{} ({}) belongs to user {} in tenant {}, in {mode} mode.",
        id(&app.application_id, &app.attempt_id),
        app.name,
        app.user,
        app.tenant
    )];
    if let Some(ending) = &explanation.ending {
        let (when, length) =
            (date_and_time(ending.ended_at), duration(ending.ended_at.saturating_sub(ending.started_at)));
        sentences.push(format!(
            "It ended at {when} UTC, after {length}, because {}. At its peak it had {peak}.",
            ending.reason
        ));
        if app.state() != ApplicationState::Ending {
            return sentences;
        }
    }
    let (wanted, tasks) = (count(app.wanted, "executor"), count(app.pending_tasks, "pending task"));
    sentences.push(match app.state() {
        ApplicationState::Queued => {
            format!("It is in the admission queue, and needs {wanted} before its driver starts.")
        }
        ApplicationState::Admitted => format!("Capacity for {wanted} is held while its driver starts."),
        ApplicationState::Ending => {
            format!("It has ended, and waits for {} to stop.", count(app.leaving, "executor"))
        }
        _ if app.would_hold.is_some() => format!(
            "Spark's own allocator has given it {}, for {} running and {tasks}. If it were attached, it would want \
             {wanted} and have {}.",
            count(app.running + app.leaving, "executor"),
            app.running_tasks,
            app.would_hold()
        ),
        _ => format!(
            "It wants {wanted} for {} running and {tasks}. It has {} running, {} starting and {} leaving.",
            app.running_tasks, app.running, app.starting, app.leaving
        ),
    });
    sentences.extend(
        app.escapes_enforcement.then(|| "Its tenant enforces caps, and it is not held to them.".to_owned()),
    );
    if !app.overshoot.is_empty() {
        sentences.push(format!(
            "It has an overshoot of {}. No cap has admitted that, and it is taken from this application alone.",
            overshoot(app)
        ));
    }
    sentences.extend(app.wait.as_ref().map(|wait| format!("It waits because {}.", wait.message)));

    let holder = |holder: &apportion_proto::Holder| match &holder.application_id {
        id if *id == app.application_id => format!("this application ({})", holder.amount),
        id => format!("{id} of tenant {} ({})", holder.tenant, holder.amount),
    };
    let others = Some(&explanation.held_by_others)
        .filter(|rest| !rest.is_empty())
        .map(|rest| format!("other applications ({rest})"));
    let holders: Vec<_> = explanation.holders.iter().map(holder).chain(others).collect();
    sentences
        .extend((!holders.is_empty()).then(|| format!("That capacity is held by {}.", holders.join(", "))));
    sentences
}

/// Until an executor has registered, only the cluster manager knows where it is.
fn place_of(executor: &ExecutorStatus) -> &str {
    if executor.host.is_empty() { &executor.node } else { &executor.host }
}

/// One sentence for all the executors of which the same is true.
pub fn executors(explanation: &ExplainResponse) -> Vec<String> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for executor in &explanation.executors {
        let goes_in = executor.goes_at.map(|at| duration(at.saturating_sub(explanation.now)));
        groups.entry((&executor.message, goes_in)).or_default().push(executor);
    }
    let mut groups: Vec<_> = groups.into_iter().collect();
    groups.sort_by_key(|(_, executors)| executors.first().map(|first| first.id));
    let sentences = groups.into_iter().map(|((message, goes_in), executors)| {
        let only_host = executors
            .first()
            .map(|first| place_of(first))
            .filter(|&host| !host.is_empty() && executors.iter().all(|e| place_of(e) == host));
        let (these, place) = (
            numbered("Executor", executors.iter().map(|e| e.id)),
            only_host.map(|host| format!(" on {host}")).unwrap_or_default(),
        );
        let (verb, future) = (
            if executors.len() == 1 { "is" } else { "are each" },
            goes_in.map(|time| format!(", and will go in {time}")),
        );
        format!("{these}{place} {verb} {message}{}.", future.unwrap_or_default())
    });
    sentences.collect()
}
