//! Listing the pods of each namespace, and watching from where the listing stood.

use std::collections::BTreeSet;
use std::pin::pin;
use std::time::Duration;

use apportion_engine::reasons::ContainerEvent;
use apportion_engine::{AppId, ContainerId};
use futures_util::future::{join_all, select_all};
use futures_util::{FutureExt, StreamExt, stream};
use k8s_openapi::api::core::v1::Pod;
use kube::api::{ListParams, WatchEvent, WatchParams};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use tokio_stream::wrappers::ReceiverStream;

use super::api::has_code;
use super::{KubernetesAdapter, status};
use crate::cluster::{AdapterError, Watch, unknown};

const PAGE: u32 = 500;
/// The server ends a watch after this long, so a longer silence means a dead connection.
const WATCH_SECONDS: u32 = 120;
const SILENCE: Duration = Duration::from_secs(WATCH_SECONDS as u64 + 15);
const RETRY_FORBIDDEN: Duration = Duration::from_secs(30);

type Notices = mpsc::Sender<(ContainerId, ContainerEvent)>;

pub async fn all_namespaces(adapter: &KubernetesAdapter) -> Result<Watch, AdapterError> {
    let mut watched = adapter.namespaces.subscribe();
    let namespaces = watched.borrow_and_update().clone();
    let (sender, later) = mpsc::channel(64);
    let (mut containers, mut first, mut followers) = (BTreeSet::new(), Vec::new(), Vec::new());
    let listings = join_all(namespaces.iter().map(|namespace| list(adapter, namespace))).await;
    for (namespace, listing) in namespaces.into_iter().zip(listings) {
        match listing {
            Ok((notices, version)) => {
                containers.extend(notices.iter().map(|(id, _)| *id));
                first.extend(notices);
                followers.push(follow(adapter.clone(), namespace, version, sender.clone()).boxed());
            }
            // One tenant's missing permission must neither blind the others nor free the capacity of its own pods.
            Err(error) if has_code(&error, 403) => {
                tracing::warn!(namespace, %error, "cannot list pods; those that were there are taken to be there still");
                let footprints = adapter.footprints();
                let there = footprints.iter().filter(|(id, app)| {
                    **id == AppId::WARM || adapter.server.namespace(app.namespace.as_deref()) == namespace
                });
                containers.extend(there.flat_map(|(_, app)| &app.pods));
                followers.push(sleep(RETRY_FORBIDDEN).map(Ok).boxed());
            }
            Err(error) => return Err(unknown(error)),
        }
    }
    followers.push(async move { Ok(watched.changed().await?) }.boxed());
    tokio::spawn(async move {
        if let Some((Err(error), ..)) =
            tokio::select! { ended = select_all(followers) => Some(ended), () = sender.closed() => None }
        {
            tracing::info!(reason = format!("{error:#}"), "the watch has ended; listing again");
        }
    });
    Ok(Watch { containers, notices: stream::iter(first).chain(ReceiverStream::new(later)).boxed() })
}

async fn list(
    adapter: &KubernetesAdapter,
    namespace: &str,
) -> Result<(Vec<(ContainerId, ContainerEvent)>, String), kube::Error> {
    let mut parameters = ListParams::default().labels(&adapter.names.selectors(None).join(",")).limit(PAGE);
    let mut notices = Vec::new();
    loop {
        let page = adapter.server.api::<Pod>(namespace).await.list(&parameters).await?;
        notices.extend(page.items.iter().filter_map(|pod| observe(adapter, namespace, pod)));
        parameters.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if parameters.continue_token.is_none() {
            return Ok((notices, page.metadata.resource_version.unwrap_or_default()));
        }
    }
}

/// Fails when it cannot go on from `version`, as after a 410.
async fn follow(
    adapter: KubernetesAdapter,
    namespace: String,
    mut version: String,
    notices: Notices,
) -> anyhow::Result<()> {
    let parameters =
        WatchParams::default().labels(&adapter.names.selectors(None).join(",")).timeout(WATCH_SECONDS);
    loop {
        let pods = adapter.server.api::<Pod>(&namespace).await;
        let mut events = pin!(timeout(SILENCE, pods.watch(&parameters, &version.clone())).await??);
        while let Some(event) = timeout(SILENCE, events.next()).await? {
            let (notice, pod) = match event? {
                WatchEvent::Added(pod) | WatchEvent::Modified(pod) => {
                    (observe(&adapter, &namespace, &pod), pod)
                }
                WatchEvent::Deleted(pod) => {
                    let id = identify(&adapter, &pod).inspect(|&id| adapter.forget(id));
                    (id.map(|id| (id, ContainerEvent::Exited(status::exit(&pod)))), pod)
                }
                WatchEvent::Bookmark(bookmark) => {
                    version = bookmark.metadata.resource_version;
                    continue;
                }
                WatchEvent::Error(status) => anyhow::bail!("{} ({})", status.message, status.code),
            };
            version = pod.metadata.resource_version.unwrap_or(version);
            if let Some(notice) = notice {
                notices.send(notice).await?;
            }
        }
    }
}

fn identify(adapter: &KubernetesAdapter, pod: &Pod) -> Option<ContainerId> {
    adapter.names.parse(pod.metadata.name.as_deref()?)
}

fn observe(adapter: &KubernetesAdapter, namespace: &str, pod: &Pod) -> Option<(ContainerId, ContainerEvent)> {
    let id = identify(adapter, pod)?;
    if status::is_litter(pod) {
        let (adapter, namespace) = (adapter.clone(), namespace.to_owned());
        // If this fails, the next listing finds it again.
        tokio::spawn(async move { adapter.delete(&namespace, id).await });
    }
    Some((id, status::notice(pod)))
}
