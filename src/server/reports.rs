//! What a caller may see of the cluster, for the admin service, the dashboard and the metrics alike.

use std::sync::Arc;

use apportion_engine::reasons::RetentionReason;
use apportion_engine::status::{ApplicationStatus, ExecutorStatus, Explanation, State, TenantStatus};
use apportion_engine::timeline::{DecisionKind, Timeline};
use apportion_engine::usage::PERIOD;
use apportion_engine::{AppId, Engine, Registration, Time};
use apportion_proto::{
    self as proto, ApplicationState, ExplainResponse, GetStatusResponse, GetUsageRequest, GetUsageResponse,
    StayReason,
};
use tonic::Status;

use super::auth::TenantScope;
use super::leadership::Term;
use crate::protocol::downstream;
use crate::store::{Finished, Grouping, Seconds, StoreError, UsageRow};

impl From<StoreError> for Status {
    fn from(error: StoreError) -> Self {
        Self::unavailable(format!("the database failed: {error}"))
    }
}

pub fn is_named(key: &str, id: AppId, who: &Registration) -> bool {
    who.spark_id == key || key.parse() == Ok(id.0)
}

impl Term {
    pub async fn status(&self, scope: TenantScope) -> Result<GetStatusResponse, Status> {
        let look = |_, engine: &mut Engine| (engine.tenant_statuses(), engine.warm_executors());
        let coordinator = scope.charged(&self.coordinator);
        let (tenants, warm_executors) = coordinator.with_engine(look).await?;
        let mut tenants = tenants.into_iter().map(tenant);
        let (cluster, tenants) =
            (tenants.next(), tenants.filter(|tenant| scope.covers(&tenant.name)).collect());
        let applications = coordinator.applications(move |who| scope.covers(&who.tenant)).await?;
        Ok(GetStatusResponse {
            cluster,
            tenants,
            warm_executors,
            applications: applications.into_iter().map(application).collect(),
        })
    }

    /// Another tenant's application is not found, as if there were none.
    pub async fn explain(
        &self,
        scope: TenantScope,
        key: &str,
    ) -> Result<(ExplainResponse, Timeline), Status> {
        let key: Arc<str> = key.trim().into();
        let look = {
            let (scope, key) = (scope.clone(), Arc::clone(&key));
            move |now, engine: &mut Engine| {
                let by_id = engine.find(|id, who| is_named(&key, id, who) && scope.covers(&who.tenant)).pop();
                let id = by_id
                    .or_else(|| engine.find(|_, who| who.name == *key && scope.covers(&who.tenant)).pop());
                (now, id.and_then(|id| engine.explain(now, id, |tenant| scope.covers(tenant))))
            }
        };
        let (mut response, timeline) = match scope.charged(&self.coordinator).with_engine(look).await? {
            (now, Some(explanation)) => running(now, explanation),
            (now, None) => {
                let unknown =
                    || Status::not_found(format!("no application has the id, number or name {key:?}"));
                self.coordinator.durably(|_, _| ()).await?; // It may have ended a moment ago.
                let found = self
                    .store
                    .find_finished(&key, |tenant| scope.covers(tenant))
                    .await?
                    .ok_or_else(unknown)?;
                let timeline = self.store.timeline(found.id).await?;
                (ExplainResponse { now: now.0, ..finished(found) }, timeline)
            }
        };
        if let Some(app) = response.application.as_ref().filter(|app| app.state() == ApplicationState::Ending)
        {
            self.coordinator.durably(|_, _| ()).await?;
            let found = self.store.find_finished_by_number(AppId(app.application)).await?;
            response.ending = found.and_then(|found| finished(found).ending);
        }
        response.decisions = timeline.all_decisions().into_iter().map(decision).collect();
        response.peak_executors = timeline.peak_executors;
        Ok((response, timeline))
    }

    pub async fn usage(
        &self,
        scope: TenantScope,
        request: GetUsageRequest,
    ) -> Result<GetUsageResponse, Status> {
        if request.until.is_some_and(|until| until <= request.since) {
            return Err(Status::invalid_argument("the end of the time must be after its start"));
        }
        let now = self.coordinator.durably(|now, _| now).await?.0;
        let until =
            request.until.and_then(|until| until.checked_next_multiple_of(PERIOD.0)).unwrap_or(now).min(now);
        let since = request.since.min(until) / PERIOD.0 * PERIOD.0;
        let by = match request.by() {
            proto::Grouping::Unspecified | proto::Grouping::Tenant => Grouping::Tenant,
            proto::Grouping::User => Grouping::User,
            proto::Grouping::Application => Grouping::Application,
        };
        let mut rows = self.store.usage(Time(since)..Time(until), by, |tenant| scope.covers(tenant)).await?;
        rows.retain(|_| request.since < until);
        rows.sort_by_cached_key(|row| (std::cmp::Reverse(row.cores.total().to_bits()), row.app));
        Ok(GetUsageResponse { since, until, rows: rows.into_iter().map(usage_row).collect() })
    }
}

fn running(now: Time, explanation: Explanation) -> (ExplainResponse, Timeline) {
    let holders = explanation.holders.into_iter().map(|holder| proto::Holder {
        application_id: holder.spark_id,
        tenant: holder.tenant,
        amount: holder.amount.to_string(),
    });
    let response = ExplainResponse {
        application: Some(application(explanation.status)),
        now: now.0,
        holders: holders.collect(),
        held_by_others: explanation.held_by_others.map(|amount| amount.to_string()).unwrap_or_default(),
        executors: explanation.executors.into_iter().map(executor).collect(),
        ..ExplainResponse::default()
    };
    (response, explanation.timeline)
}

fn decision((at, kind, text): (Time, DecisionKind, &str)) -> proto::Decision {
    let kind = match kind {
        DecisionKind::Routine => proto::DecisionKind::Routine,
        DecisionKind::Release => proto::DecisionKind::Release,
        DecisionKind::Loss => proto::DecisionKind::Loss,
    };
    proto::Decision { at: at.0, message: text.to_owned(), kind: kind.into() }
}

fn finished(found: Finished) -> ExplainResponse {
    let failed = found.has_failed();
    let Registration { spark_id, attempt, name, user, tenant, mode, spark_version, agent_version, .. } =
        found.registration;
    let mut status = application(ApplicationStatus {
        id: found.id,
        spark_id,
        attempt,
        name,
        user,
        tenant,
        mode,
        spark_version,
        agent_version,
        ..Default::default()
    });
    status.set_state(ApplicationState::Ended);
    let ending = proto::Ending {
        started_at: found.started_at.0,
        ended_at: found.ended_at.0,
        reason: found.reason,
        failed,
    };
    ExplainResponse { application: Some(status), ending: Some(ending), ..ExplainResponse::default() }
}

fn executor(status: ExecutorStatus) -> proto::ExecutorStatus {
    let reason = match status.stay {
        RetentionReason::Starting | RetentionReason::Blocked(_) => StayReason::Starting,
        RetentionReason::Tasks(_) => StayReason::Tasks,
        RetentionReason::NeededShuffle { .. } | RetentionReason::Shuffle(_) => StayReason::Shuffle,
        RetentionReason::Checkpoint | RetentionReason::Cache(_) => StayReason::Cache,
        RetentionReason::Minimum(_) | RetentionReason::Fixed | RetentionReason::Wanted(_) => {
            StayReason::Wanted
        }
        RetentionReason::StreamingState => StayReason::StreamingState,
        RetentionReason::Idle => StayReason::Idle,
        RetentionReason::Leaving { .. } => StayReason::Leaving,
        RetentionReason::DriverAbsent => StayReason::DriverAbsent,
    };
    proto::ExecutorStatus {
        id: status.id.0,
        host: status.host,
        node: status.node.unwrap_or_default(),
        reason: reason.into(),
        message: status.stay.to_string(),
        goes_at: status.goes_at.map(|at| at.0),
    }
}

fn seconds(seconds: Seconds) -> proto::Seconds {
    let round = |seconds: f64| (seconds * 1000.0).round() / 1000.0;
    proto::Seconds {
        starting: round(seconds.starting),
        busy: round(seconds.busy),
        idle: round(seconds.idle),
        shuffle_pinned: round(seconds.holds_shuffle),
        cache_pinned: round(seconds.holds_cache),
        leaving: round(seconds.leaving),
        borrowed: round(seconds.borrowed),
        avoidable: round(seconds.avoidable),
    }
}

fn usage_row(row: UsageRow) -> proto::UsageRow {
    proto::UsageRow {
        tenant: row.tenant,
        user: row.user,
        application: row.app.0,
        application_id: row.spark_id,
        name: row.name,
        executors: Some(seconds(row.executors)),
        cores: Some(seconds(row.cores)),
        memory: Some(seconds(row.memory_gib)),
    }
}

fn tenant(status: TenantStatus) -> proto::TenantStatus {
    proto::TenantStatus {
        name: status.name,
        used: status.used.0,
        overshoot: status.overshoot.0,
        guaranteed: status.guaranteed.0,
        max: status.max.0,
        paused: status.paused,
    }
}

pub fn application(status: ApplicationStatus) -> proto::ApplicationStatus {
    let state = match status.state {
        State::Queued => ApplicationState::Queued,
        State::Admitted => ApplicationState::Admitted,
        State::Running => ApplicationState::Running,
        State::Absent => ApplicationState::Absent,
        State::Ending => ApplicationState::Ending,
    };
    proto::ApplicationStatus {
        application: status.id.0,
        application_id: status.spark_id,
        attempt_id: status.attempt,
        name: status.name,
        user: status.user,
        tenant: status.tenant,
        mode: downstream::mode(status.mode).into(),
        state: state.into(),
        priority: status.priority,
        would_hold: status.would_hold,
        escapes_enforcement: status.escapes_enforcement,
        agent_version: status.agent_version,
        spark_version: status.spark_version,
        pending_tasks: status.pending_tasks,
        running_tasks: status.running_tasks,
        wanted: status.wanted,
        starting: status.starting,
        running: status.running,
        leaving: status.leaving,
        charged: status.charged.0,
        overshoot: status.overshoot.0,
        wait: status.wait.as_ref().map(downstream::wait),
    }
}
