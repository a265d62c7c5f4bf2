//! The end of a managed executor's log, which Spark's own pages link to.

use apportion_engine::{AppId, ContainerId, Engine, ExecutorId, Mode};
use axum::extract::Path;
use tonic::Status;

use super::Problem;
use super::sign_in::Viewer;
use crate::server::permission;

/// It is sent as plain text. A log that the viewer may not read is not found, as if there were none.
pub async fn show(viewer: Viewer, Path((number, executor)): Path<(u64, u32)>) -> Result<String, Problem> {
    let (term, id) = (&viewer.term, ContainerId { app: AppId(number), executor: ExecutorId(executor) });
    let look =
        move |_, engine: &mut Engine| (engine.registration(id.app).cloned(), engine.container_name(id));
    let (mut who, name) = viewer.scope.charged(&term.coordinator).with_engine(look).await?;
    if who.is_none() {
        let found = term.store.find_finished_by_number(id.app).await?;
        who = found.map(|found| found.registration);
    }
    let may_read =
        who.is_some_and(|who| who.mode == Mode::Managed && permission::may_read_logs(&viewer.caller, &who));
    let Some(adapter) = term.adapter.as_ref().filter(|_| may_read) else {
        return Err(Status::not_found("there is no such managed application, or it is another user's").into());
    };
    match adapter.log(name).await {
        Ok(Some(log)) => Ok(log),
        Ok(None) => {
            Err(Status::not_found(format!("the cluster manager has no log of executor {executor}")).into())
        }
        Err(error) => Err(Status::unavailable(format!("cannot read the log: {error:#}")).into()),
    }
}
