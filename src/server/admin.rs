//! The admin service.

use apportion_engine::status::{ApplicationStatus, TenantStatus};
use apportion_proto::admin_service_server::AdminService;
use apportion_proto::{self as proto, ApplicationState, GetStatusRequest, GetStatusResponse};
use tonic::{Request, Response, Status};

use super::downstream;
use crate::coordinator::Handle;

pub struct Admin {
    coordinator: Handle,
}

impl Admin {
    pub fn new(coordinator: Handle) -> Self {
        Self { coordinator }
    }
}

#[tonic::async_trait]
impl AdminService for Admin {
    async fn get_status(&self, _: Request<GetStatusRequest>) -> Result<Response<GetStatusResponse>, Status> {
        let read = self
            .coordinator
            .with_engine(|now, engine| (engine.tenant_statuses(), engine.application_statuses(now)));
        let (tenants, applications) = read.await?;
        let mut tenants = tenants.into_iter().map(tenant);
        Ok(Response::new(GetStatusResponse {
            cluster: tenants.next(),
            tenants: tenants.collect(),
            applications: applications.into_iter().map(application).collect(),
        }))
    }
}

fn tenant(status: TenantStatus) -> proto::TenantStatus {
    proto::TenantStatus { name: status.name, used: status.used.0, max: status.max.0 }
}

fn application(status: ApplicationStatus) -> proto::ApplicationStatus {
    let state = match (status.ended, status.connected) {
        (true, _) => ApplicationState::Ending,
        (false, true) => ApplicationState::Running,
        (false, false) => ApplicationState::Absent,
    };
    proto::ApplicationStatus {
        application: status.id.0,
        application_id: status.spark_id,
        name: status.name,
        user: status.user,
        tenant: status.tenant,
        mode: downstream::mode(status.mode).into(),
        state: state.into(),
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
