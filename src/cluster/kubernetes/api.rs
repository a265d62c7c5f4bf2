//! The API server: reaching it, waiting when it says so, and what its refusals mean.

use std::time::Duration;

use anyhow::Context;
use apportion_engine::reasons::LaunchError;
use axum::http::header::RETRY_AFTER;
use axum::http::{Response, StatusCode};
use k8s_openapi::NamespaceResourceScope;
use kube::client::ClientBuilder;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Api, Client, Config, Resource};
use tokio::sync::watch;
use tokio::time::Instant;
use tower::util::MapResponseLayer;

use crate::cluster::{AdapterError, unknown};
use crate::config::Kubernetes;

const LONGEST_PAUSE_SECONDS: u64 = 60;

#[derive(Clone)]
pub struct Server {
    client: Client,
    /// No call is made before this.
    throttled_until: watch::Sender<Instant>,
}

impl Server {
    pub async fn connect(settings: &Kubernetes) -> anyhow::Result<Self> {
        let mut config = match &settings.kubeconfig {
            Some(path) => {
                let file =
                    Kubeconfig::read_from(path).context("cannot read cluster.kubernetes.kubeconfig")?;
                Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await?
            }
            None => {
                Config::infer().await.context("no cluster is in sight: set cluster.kubernetes.kubeconfig")?
            }
        };
        config.default_retry = false; // It would repeat a create without looking first.
        let throttled_until = watch::Sender::new(Instant::now());
        let throttle = throttled_until.clone();
        // kube's errors have no headers, so this looks before it does.
        let note_throttling = MapResponseLayer::new(move |response: Response<_>| {
            if response.status() == StatusCode::TOO_MANY_REQUESTS {
                let asked =
                    response.headers().get(RETRY_AFTER).and_then(|header| header.to_str().ok()?.parse().ok());
                let pause = Duration::from_secs(asked.unwrap_or(1).min(LONGEST_PAUSE_SECONDS));
                throttle.send_modify(|until| *until = (*until).max(Instant::now() + pause));
            }
            response
        });
        Ok(Self {
            client: ClientBuilder::try_from(config)?.with_layer(&note_throttling).build(),
            throttled_until,
        })
    }

    pub fn namespace(&self, configured: Option<&str>) -> String {
        configured.unwrap_or(self.client.default_namespace()).to_owned()
    }

    /// For one call, which the server is by now willing to take.
    pub async fn api<K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>>(
        &self,
        namespace: &str,
    ) -> Api<K> {
        let until = *self.throttled_until.borrow();
        if until > Instant::now() {
            tokio::time::sleep_until(until).await;
        }
        Api::namespaced(self.client.clone(), namespace)
    }
}

pub fn has_code(error: &kube::Error, code: u16) -> bool {
    matches!(error, kube::Error::Api(status) if status.code == code)
}

/// What a failed create means. Quotas and permissions share one code and one reason, so the words decide.
pub fn refusal(error: kube::Error) -> AdapterError {
    let kube::Error::Api(status) = &error else { return unknown(error) };
    let message = &status.message;
    let mentions = |words: &[&str]| words.iter().any(|words| message.contains(words));
    match status.code {
        403 if mentions(&["exceeded quota", "status unknown for quota"]) => {
            LaunchError::Refused(format!("a Kubernetes quota is full: {message}")).into()
        }
        401 => LaunchError::Refused(format!(
            "Kubernetes does not accept the coordinator's credentials: {message}"
        ))
        .into(),
        403 if mentions(&["cannot create resource"]) => {
            LaunchError::Invalid(format!("the coordinator lacks a permission in Kubernetes: {message}"))
                .into()
        }
        400 | 403 | 404 | 413 | 422 => LaunchError::Invalid(format!("Kubernetes: {message}")).into(),
        _ => unknown(error),
    }
}
