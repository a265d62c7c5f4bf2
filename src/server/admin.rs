//! The admin service.

use std::sync::Arc;

use apportion_engine::status::{ApplicationStatus, State, TenantStatus};
use apportion_proto::admin_service_server::AdminService;
use apportion_proto::{
    self as proto, ApplicationState, CreateTokenRequest, CreateTokenResponse, GetStatusRequest,
    GetStatusResponse, ListTokensRequest, ListTokensResponse, Loss, ReloadConfigRequest,
    ReloadConfigResponse, RevokeTokenRequest, RevokeTokenResponse,
};
use tonic::{Request, Response, Status};

use super::auth::Caller;
use super::downstream;
use super::leadership::Term;
use super::live_config::LiveConfig;

pub struct Admin {
    pub config: Arc<LiveConfig>,
}

type Answer<T> = Result<Response<T>, Status>;

fn from_admin<T>(request: Request<T>) -> Result<T, Status> {
    Caller::of(&request)?.require_admin().map(|()| request.into_inner())
}

#[tonic::async_trait]
impl AdminService for Admin {
    async fn get_status(&self, request: Request<GetStatusRequest>) -> Answer<GetStatusResponse> {
        let (caller, term) = (Caller::of(&request)?, Term::of(&request)?);
        let read = term
            .coordinator
            .with_engine(|now, engine| (engine.tenant_statuses(), engine.application_statuses(now)));
        let (tenants, applications) = read.await?;
        let mut tenants = tenants.into_iter().map(tenant);
        Ok(Response::new(GetStatusResponse {
            cluster: tenants.next(),
            tenants: tenants.filter(|tenant| caller.covers(&tenant.name)).collect(),
            applications: applications
                .into_iter()
                .filter(|app| caller.covers(&app.tenant))
                .map(application)
                .collect(),
        }))
    }

    async fn reload_config(&self, request: Request<ReloadConfigRequest>) -> Answer<ReloadConfigResponse> {
        let reloaded = self.config.reload(from_admin(request)?.dry_run).await;
        let losses = reloaded
            .map_err(|error| Status::failed_precondition(format!("nothing was changed: {error:#}")))?;
        let losses = losses
            .into_iter()
            .map(|(app, executors)| Loss { application: Some(application(app)), executors });
        Ok(Response::new(ReloadConfigResponse { losses: losses.collect() }))
    }

    async fn create_token(&self, request: Request<CreateTokenRequest>) -> Answer<CreateTokenResponse> {
        Term::of(&request)?.tokens.create(from_admin(request)?, &self.config).await.map(Response::new)
    }

    async fn list_tokens(&self, request: Request<ListTokensRequest>) -> Answer<ListTokensResponse> {
        let term = Term::of(&request)?;
        from_admin(request)?;
        Ok(Response::new(ListTokensResponse { tokens: term.tokens.list().await? }))
    }

    async fn revoke_token(&self, request: Request<RevokeTokenRequest>) -> Answer<RevokeTokenResponse> {
        let term = Term::of(&request)?;
        term.tokens
            .revoke(&from_admin(request)?.id, &term.coordinator)
            .await
            .map(|()| Response::new(RevokeTokenResponse {}))
    }
}

fn tenant(status: TenantStatus) -> proto::TenantStatus {
    proto::TenantStatus {
        name: status.name,
        used: status.used.0,
        guaranteed: status.guaranteed.0,
        max: status.max.0,
    }
}

fn application(status: ApplicationStatus) -> proto::ApplicationStatus {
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
        name: status.name,
        user: status.user,
        tenant: status.tenant,
        mode: downstream::mode(status.mode).into(),
        state: state.into(),
        priority: status.priority,
        pending_tasks: status.pending_tasks,
        running_tasks: status.running_tasks,
        wanted: status.wanted,
        starting: status.starting,
        running: status.running,
        leaving: status.leaving,
        charged: status.charged.0,
        wait: status.wait.as_ref().map(downstream::wait),
    }
}
