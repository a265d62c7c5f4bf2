//! The `kubernetes` adapter: one pod for each executor, and one Secret for each application.

mod api;
mod pod;
mod status;
mod watch;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::Context;
use api::{Server, has_code, refusal};
use apportion_engine::{AppId, ContainerId};
use async_trait::async_trait;
use futures_util::{AsyncRead, AsyncReadExt};
use k8s_openapi::api::core::v1::{Pod, Secret};
use kube::api::{AttachParams, DeleteParams, LogParams, PostParams};
use tokio::io::AsyncWriteExt;
use tokio::sync::OnceCell;

use super::in_image::STOP_GRACE_SECONDS;
use super::log_end::LogEnd;
use super::names::Names;
use super::{Adapter, AdapterError, ContainerSpec, Stopping, Watch, unknown, warm};
use crate::config::Kubernetes;

const DELIVERY: std::time::Duration = std::time::Duration::from_secs(2);

/// An application that has, or may have, something on the cluster.
#[derive(Default)]
pub struct Footprint {
    pub namespace: Option<String>,
    /// Those that exist, or whose creation has been tried.
    pub pods: BTreeSet<ContainerId>,
    secret: Arc<OnceCell<()>>,
}

impl Footprint {
    pub fn new(namespace: Option<String>, pods: BTreeSet<ContainerId>) -> Self {
        Self { namespace, pods, secret: Arc::default() }
    }
}

#[derive(Clone)]
pub struct KubernetesAdapter {
    server: Server,
    settings: Arc<Kubernetes>,
    names: Names,
    /// Those that are watched. A launch in another one adds it.
    namespaces: tokio::sync::watch::Sender<BTreeSet<String>>,
    footprints: Arc<Mutex<BTreeMap<AppId, Footprint>>>,
}

impl KubernetesAdapter {
    /// `namespaces` are the tenants' own. `footprints` are what the store says of applications that have not ended.
    pub async fn open(
        settings: Kubernetes,
        cluster_id: &str,
        mut namespaces: BTreeSet<Option<String>>,
        footprints: BTreeMap<AppId, Footprint>,
    ) -> anyhow::Result<Self> {
        let server = Server::connect(&settings).await?;
        let applications = footprints.iter().filter(|(app, _)| **app != AppId::WARM);
        namespaces.extend(applications.map(|(_, footprint)| footprint.namespace.clone()));
        let namespaces = namespaces.iter().map(|namespace| server.namespace(namespace.as_deref())).collect();
        Ok(Self {
            server,
            settings: Arc::new(settings),
            names: Names::new(cluster_id),
            namespaces: tokio::sync::watch::Sender::new(namespaces),
            footprints: Arc::new(Mutex::new(footprints)),
        })
    }

    fn footprints(&self) -> MutexGuard<'_, BTreeMap<AppId, Footprint>> {
        self.footprints.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Says whether the pod was new to this adapter.
    fn remember(&self, container: ContainerId, namespace: &str) -> bool {
        let mut footprints = self.footprints();
        let footprint = footprints.entry(container.app).or_default();
        footprint.namespace = Some(namespace.to_owned());
        footprint.pods.insert(container)
    }

    fn forget(&self, container: ContainerId) {
        if let Some(footprint) = self.footprints().get_mut(&container.app) {
            footprint.pods.remove(&container);
        }
    }

    /// Where an application's pods are, or all the places where they could be.
    fn namespaces_of(&self, app: AppId) -> BTreeSet<String> {
        let known = self
            .footprints()
            .get(&app)
            .filter(|_| app != AppId::WARM) // Each pool has its own.
            .map(|footprint| self.server.namespace(footprint.namespace.as_deref()));
        known.map_or_else(|| self.namespaces.borrow().clone(), |namespace| [namespace].into())
    }

    async fn exists(&self, namespace: &str, container: ContainerId) -> Result<bool, kube::Error> {
        Ok(self
            .server
            .api::<Pod>(namespace)
            .await
            .get_metadata_opt(&self.names.of(container))
            .await?
            .is_some())
    }

    async fn create_secret(&self, namespace: &str, spec: &ContainerSpec) -> Result<(), AdapterError> {
        let once = Arc::clone(&self.footprints().entry(spec.launch.container.app).or_default().secret);
        let create = async || {
            let secret = pod::secret(&self.names, spec)?;
            match self.server.api::<Secret>(namespace).await.create(&PostParams::default(), &secret).await {
                Err(error) if !has_code(&error, 409) => Err(refusal(error)),
                _ => Ok(()),
            }
        };
        once.get_or_try_init(create).await.copied()
    }

    async fn create(&self, namespace: &str, spec: &ContainerSpec) -> Result<(), AdapterError> {
        let pod = pod::describe(&self.settings, &self.names, spec)?;
        if !spec.is_warm() {
            self.create_secret(namespace, spec).await?;
        }
        match self.server.api::<Pod>(namespace).await.create(&PostParams::default(), &pod).await {
            Err(error) if !has_code(&error, 409) => Err(refusal(error)),
            _ => Ok(()),
        }
    }

    async fn delete(&self, namespace: &str, container: ContainerId) -> Result<Stopping, AdapterError> {
        let soon = DeleteParams::default().grace_period(STOP_GRACE_SECONDS.into());
        match self.server.api::<Pod>(namespace).await.delete(&self.names.of(container), &soon).await {
            Ok(_) => Ok(Stopping::Leaving),
            Err(error) if has_code(&error, 404) => Ok(Stopping::Gone),
            Err(error) => Err(unknown(error)),
        }
    }
}

#[async_trait]
impl Adapter for KubernetesAdapter {
    async fn launch(&self, spec: &ContainerSpec) -> Result<(), AdapterError> {
        let (container, namespace) =
            (spec.launch.container, self.server.namespace(spec.template.runtime.namespace.as_deref()));
        self.namespaces.send_if_modified(|watched| watched.insert(namespace.clone()));
        // Repeating a create charges the quota again, and a full quota refuses it whether or not the pod exists.
        if !self.remember(container, &namespace)
            && self.exists(&namespace, container).await.map_err(unknown)?
        {
            return Ok(());
        }
        match self.create(&namespace, spec).await {
            Err(AdapterError::Launch(_))
                if self.exists(&namespace, container).await.is_ok_and(|exists| exists) =>
            {
                Ok(())
            }
            Err(AdapterError::Launch(error)) => {
                self.forget(container);
                Err(error.into())
            }
            outcome => outcome,
        }
    }

    async fn assign_warm(&self, warm: ContainerId, spec: &ContainerSpec) -> anyhow::Result<()> {
        let pods =
            self.server.api::<Pod>(&self.server.namespace(spec.template.runtime.namespace.as_deref())).await;
        let input_only = AttachParams::default().stdin(true).stdout(false).stderr(false);
        let mut attached = pods
            .attach(&self.names.of(warm), &input_only.container(pod::executor_name(&self.settings)))
            .await?;
        let (mut input, status) =
            attached.stdin().zip(attached.take_status()).context("the pod has no standard input")?;
        input.write_all(warm::order(spec, None, &Default::default()).as_bytes()).await?;
        input.shutdown().await?;
        // Its own task does the sending, and Kubernetes need not hang up when that is done.
        let Ok((outcome, status)) =
            tokio::time::timeout(DELIVERY, async { tokio::join!(attached.join(), status) }).await
        else {
            return Ok(());
        };
        match status.filter(|status| status.status.as_deref() != Some("Success")) {
            Some(failure) => anyhow::bail!(failure.message.unwrap_or_default()),
            None => Ok(outcome?),
        }
    }

    async fn stop(&self, container: ContainerId) -> Result<Stopping, AdapterError> {
        for namespace in self.namespaces_of(container.app) {
            if self.delete(&namespace, container).await? == Stopping::Leaving {
                return Ok(Stopping::Leaving);
            }
        }
        self.forget(container);
        Ok(Stopping::Gone)
    }

    async fn watch(&self) -> Result<Watch, AdapterError> {
        watch::all_namespaces(self).await
    }

    async fn log(&self, container: ContainerId) -> anyhow::Result<Option<String>> {
        let tail = LogParams {
            container: Some(pod::executor_name(&self.settings).to_owned()),
            tail_lines: Some(super::LOG_LINES.into()),
            ..LogParams::default()
        };
        for namespace in self.namespaces_of(container.app) {
            let pods = self.server.api::<Pod>(&namespace).await;
            match pods.log_stream(&self.names.of(container), &tail).await {
                Err(error) if has_code(&error, 404) => {}
                log => return Ok(Some(end_of(log?).await?)),
            }
        }
        Ok(None)
    }

    async fn clean_up(&self, app: AppId) -> Result<(), AdapterError> {
        for namespace in self.namespaces_of(app) {
            let secrets = self.server.api::<Secret>(&namespace).await;
            match secrets.delete(&self.names.of_application(app), &DeleteParams::default()).await {
                // Where it may not delete a Secret, it could not have made one.
                Err(error) if !has_code(&error, 404) && !has_code(&error, 403) => return Err(unknown(error)),
                _ => {}
            }
        }
        self.footprints().remove(&app);
        Ok(())
    }
}

/// The API server's own limit would keep the start of a log.
async fn end_of(log: impl AsyncRead) -> std::io::Result<String> {
    let (mut log, mut end, mut chunk) = (std::pin::pin!(log), LogEnd::default(), vec![0; 1 << 16]);
    while let length @ 1.. = log.read(&mut chunk).await? {
        end.push(&chunk[..length]);
    }
    Ok(end.into_text())
}
