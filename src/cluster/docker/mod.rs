//! The `docker` adapter: one container for each executor, on one Docker engine.

mod container;
mod events;

use std::collections::HashMap;

use anyhow::Context;
use apportion_engine::reasons::LaunchError;
use apportion_engine::{AppId, ContainerId};
use async_trait::async_trait;
use bollard::errors::Error;
use bollard::models::{ContainerStateStatusEnum as State, ContainerSummary};
use bollard::query_parameters::{
    AttachContainerOptions, CreateContainerOptions, CreateImageOptions, ListContainersOptions, LogsOptions,
    RemoveContainerOptions, StopContainerOptions,
};
use futures_util::TryStreamExt;
use tokio::io::AsyncWriteExt;

use super::in_image::STOP_GRACE_SECONDS;
use super::log_end::LogEnd;
use super::names::Names;
use super::{Adapter, AdapterError, ContainerSpec, Stopping, Watch, unknown, warm};
use crate::config::Docker;

const UNREACHABLE: &str = "cannot reach Docker (cluster.docker.host, or DOCKER_HOST)";

#[derive(Clone)]
pub struct DockerAdapter {
    engine: bollard::Docker,
    settings: Docker,
    names: Names,
}

/// The HTTP status, if the engine answered.
fn status(error: &Error) -> Option<u16> {
    match error {
        Error::DockerResponseServerError { status_code, .. } => Some(*status_code),
        _ => None,
    }
}

fn is_absent(error: &Error) -> bool {
    status(error) == Some(404)
}

/// For an error after which nothing of the container is left.
fn refusal(error: Error) -> AdapterError {
    match error {
        Error::DockerResponseServerError { status_code: ..500, message } => {
            LaunchError::Invalid(format!("Docker: {message}")).into()
        }
        Error::DockerResponseServerError { message, .. } | Error::DockerStreamError { error: message } => {
            LaunchError::Refused(format!("Docker: {message}")).into()
        }
        error => unknown(error),
    }
}

impl DockerAdapter {
    pub fn open(settings: Docker, cluster_id: &str) -> anyhow::Result<Self> {
        let engine = match &settings.host {
            Some(host) => bollard::Docker::connect_with_host(host),
            None => bollard::Docker::connect_with_defaults(),
        };
        Ok(Self { engine: engine.context(UNREACHABLE)?, settings, names: Names::new(cluster_id) })
    }

    /// Tells this engine from others.
    pub async fn site(&self) -> anyhow::Result<String> {
        Ok(format!(
            "the Docker engine {}",
            self.engine.info().await.context(UNREACHABLE)?.id.unwrap_or_default()
        ))
    }

    /// Says whether the container has yet to be started. Starting one that has ended would run it again.
    async fn create(&self, name: &str, spec: &ContainerSpec) -> Result<bool, AdapterError> {
        let body = container::describe(&self.settings, &self.names, spec)?;
        let options = CreateContainerOptions { name: Some(name.to_owned()), ..Default::default() };
        let create = || self.engine.create_container(Some(options.clone()), body.clone());
        let created = match create().await {
            Err(error) if is_absent(&error) => {
                self.pull(body.image.as_deref().unwrap_or_default()).await?;
                create().await
            }
            created => created,
        };
        match created {
            Ok(_) => Ok(true),
            Err(error) if status(&error) == Some(409) => {
                let found = self.engine.inspect_container(name, None).await.map_err(unknown)?;
                Ok(found.state.and_then(|state| state.status) == Some(State::CREATED))
            }
            Err(error) => Err(refusal(error)),
        }
    }

    async fn pull(&self, image: &str) -> Result<(), AdapterError> {
        // With no tag, the engine would pull all of them.
        let has_version = image.rsplit('/').next().is_some_and(|last| last.contains([':', '@']));
        let tag = (!has_version).then(|| "latest".to_owned());
        let options = CreateImageOptions { from_image: Some(image.to_owned()), tag, ..Default::default() };
        let engine = self.engine.clone();
        // A task of its own, so that a long pull outlasts this call's timeout.
        let pull = async move {
            engine.create_image(Some(options), None, None).try_for_each(async |_| Ok(())).await
        };
        tokio::spawn(pull).await.map_err(unknown)?.map_err(refusal)
    }

    async fn remove(&self, name: &str) -> Result<(), AdapterError> {
        let options = RemoveContainerOptions { force: true, v: true, link: false };
        match self.engine.remove_container(name, Some(options)).await {
            // A conflict means that it is dead, and is being removed already.
            Err(error) if !matches!(status(&error), Some(404 | 409)) => Err(unknown(error)),
            _ => Ok(()),
        }
    }

    /// If the stream breaks, `end` has what came before.
    async fn read_log(&self, name: &str, lines: u32, end: &mut LogEnd) -> Result<(), Error> {
        let options =
            LogsOptions { stdout: true, stderr: true, tail: lines.to_string(), ..Default::default() };
        let mut output = self.engine.logs(name, Some(options));
        while let Some(line) = output.try_next().await? {
            end.push(line.as_ref());
        }
        Ok(())
    }

    fn filters(&self, app: Option<AppId>) -> HashMap<String, Vec<String>> {
        HashMap::from([("label".to_owned(), self.names.selectors(app))])
    }

    async fn list(&self, app: Option<AppId>) -> Result<Vec<(ContainerId, ContainerSummary)>, AdapterError> {
        let options =
            ListContainersOptions { all: true, filters: Some(self.filters(app)), ..Default::default() };
        let identify = |summary: ContainerSummary| {
            let id =
                summary.names.as_ref()?.iter().find_map(|name| self.names.parse(name.strip_prefix('/')?))?;
            Some((id, summary))
        };
        Ok(self
            .engine
            .list_containers(Some(options))
            .await
            .map_err(unknown)?
            .into_iter()
            .filter_map(identify)
            .collect())
    }
}

#[async_trait]
impl Adapter for DockerAdapter {
    async fn launch(&self, spec: &ContainerSpec) -> Result<(), AdapterError> {
        let name = self.names.of(spec.launch.container);
        if !self.create(&name, spec).await? {
            return Ok(());
        }
        match self.engine.start_container(&name, None).await {
            Ok(_) => Ok(()),
            Err(error) if status(&error).is_some() => self.remove(&name).await.and(Err(refusal(error))),
            Err(error) => Err(unknown(error)),
        }
    }

    async fn assign_warm(&self, warm: ContainerId, spec: &ContainerSpec) -> anyhow::Result<()> {
        let options = AttachContainerOptions { stdin: true, stream: true, ..Default::default() };
        let mut input = self.engine.attach_container(&self.names.of(warm), Some(options)).await?.input;
        input.write_all(warm::order(spec, None, &Default::default()).as_bytes()).await?;
        Ok(input.shutdown().await?)
    }

    async fn stop(&self, container: ContainerId) -> Result<Stopping, AdapterError> {
        let name = self.names.of(container);
        let options = StopContainerOptions { t: Some(STOP_GRACE_SECONDS.into()), signal: None };
        match self.engine.stop_container(&name, Some(options)).await {
            Err(error) if !is_absent(&error) => Err(unknown(error)),
            _ => self.remove(&name).await.map(|()| Stopping::Gone),
        }
    }

    async fn watch(&self) -> Result<Watch, AdapterError> {
        events::watch(self.clone()).await
    }

    async fn log(&self, container: ContainerId) -> anyhow::Result<Option<String>> {
        let mut end = LogEnd::default();
        match self.read_log(&self.names.of(container), super::LOG_LINES, &mut end).await {
            Ok(()) => Ok(Some(end.into_text())),
            Err(error) if is_absent(&error) => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    async fn clean_up(&self, app: AppId) -> Result<(), AdapterError> {
        for (container, _) in self.list(Some(app)).await? {
            self.remove(&self.names.of(container)).await?;
        }
        Ok(())
    }
}
