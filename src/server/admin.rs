//! The admin service.

use std::sync::Arc;

use apportion_engine::reasons::EndReason;
use apportion_proto::admin_service_server::AdminService;
use apportion_proto::*;
use tonic::{Request, Response, Status};

use super::auth::Caller;
use super::leadership::Term;
use super::live_config::LiveConfig;
use super::reports::{application, is_named};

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
        Term::of(&request)?.status(Caller::of(&request)?.scope()).await.map(Response::new)
    }

    async fn explain(&self, request: Request<ExplainRequest>) -> Answer<ExplainResponse> {
        Ok(Response::new(
            Term::of(&request)?
                .explain(Caller::of(&request)?.scope(), &request.get_ref().application)
                .await?
                .0,
        ))
    }

    async fn get_usage(&self, request: Request<GetUsageRequest>) -> Answer<GetUsageResponse> {
        Term::of(&request)?
            .usage(Caller::of(&request)?.scope(), request.into_inner())
            .await
            .map(Response::new)
    }

    async fn end_application(
        &self,
        request: Request<EndApplicationRequest>,
    ) -> Answer<EndApplicationResponse> {
        let (term, key) = (Term::of(&request)?, from_admin(request)?.application);
        let end = term.coordinator.durably(move |now, engine| {
            match engine.find(|id, who| is_named(key.trim(), id, who))[..] {
                [app] => {
                    engine.handle_end(now, app, EndReason::ByAdministrator);
                    Ok(Response::new(EndApplicationResponse {}))
                }
                [] => Err(Status::not_found(format!("no running application has the id or number {key:?}"))),
                _ => Err(Status::failed_precondition(format!(
                    "{key:?} names several applications: give a number from `apportion status --json`"
                ))),
            }
        });
        end.await?
    }

    async fn pause_tenant(&self, request: Request<PauseTenantRequest>) -> Answer<PauseTenantResponse> {
        let (term, PauseTenantRequest { tenant, paused }) = (Term::of(&request)?, from_admin(request)?);
        let unknown = Status::not_found(format!("no tenant {tenant:?} is configured"));
        let exists = term
            .coordinator
            .durably(move |now, engine| engine.handle_pause(now, tenant.trim(), paused))
            .await?;
        exists.then(|| Response::new(PauseTenantResponse {})).ok_or(unknown)
    }

    async fn drain_host(&self, request: Request<DrainHostRequest>) -> Answer<DrainHostResponse> {
        let (term, host) = (Term::of(&request)?, from_admin(request)?.host);
        tracing::info!(host, "draining a host");
        let executors =
            term.coordinator.durably(move |now, engine| engine.handle_drain_host(now, host.trim())).await?;
        Ok(Response::new(DrainHostResponse { executors: executors as u32 }))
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
