//! The `external` adapter: a client of someone else's `AdapterService`.

use std::fs;

use anyhow::{Context, anyhow};
use apportion_client::{Channel, Coordinator, Tls};
use apportion_engine::reasons::{ContainerEvent, Exit, ExitCause, LaunchError};
use apportion_engine::{AppId, ContainerId, ExecutorId};
use apportion_proto::adapter_service_client::AdapterServiceClient;
use apportion_proto::launch_response::Failure;
use apportion_proto::notice::News;
use apportion_proto::watch_response::Message;
use apportion_proto::{
    self as proto, CleanUpRequest, LaunchRequest, MAX_MESSAGE_BYTES, StopRequest, WatchRequest,
};
use async_trait::async_trait;
use futures_util::{StreamExt, future};

use super::{Adapter, AdapterError, ContainerSpec, Stopping, Watch, exit, unknown};
use crate::config::External;

pub struct ExternalAdapter {
    client: AdapterServiceClient<Channel>,
    cluster: String,
}

impl ExternalAdapter {
    pub fn open(settings: &External, cluster_id: &str) -> anyhow::Result<Self> {
        let token =
            fs::read_to_string(&settings.token_file).context("cannot read cluster.external.token_file")?;
        let ca = settings.ca.as_ref().map(fs::read).transpose().context("cannot read cluster.external.ca")?;
        let server =
            Coordinator::new(&settings.address, Some(&token), ca.map(|ca| Tls { ca, identity: None }));
        let client = AdapterServiceClient::new(
            server.and_then(|server| server.connect_lazily()).context("[cluster.external]")?,
        );
        Ok(Self {
            client: client.max_decoding_message_size(MAX_MESSAGE_BYTES),
            cluster: cluster_id.to_owned(),
        })
    }
}

fn sent(container: ContainerId) -> Option<proto::ContainerId> {
    Some(proto::ContainerId { application: container.app.0, executor: container.executor.0 })
}

fn received(container: proto::ContainerId) -> ContainerId {
    ContainerId { app: AppId(container.application), executor: ExecutorId(container.executor) }
}

fn notice(response: proto::WatchResponse) -> Option<(ContainerId, ContainerEvent)> {
    let Message::Notice(notice) = response.message? else { return None };
    let news = match notice.news {
        None => ContainerEvent::Present { node: None },
        Some(News::Unschedulable(why)) => ContainerEvent::Unschedulable(why),
        Some(News::CannotStart(why)) => ContainerEvent::CannotStart(why),
        Some(News::Doomed(why)) => ContainerEvent::Terminating(why),
        Some(News::Exited(ended)) => ContainerEvent::Exited(match (ended.cause(), ended.code) {
            (proto::ExitCause::Unspecified, Some(code)) => exit::by_status(code, &ended.message),
            (proto::ExitCause::Unspecified, None) => Exit::new(ExitCause::Vanished, ended.message),
            (proto::ExitCause::OutOfMemory, code) => {
                Exit { code, ..Exit::new(ExitCause::OutOfMemory, ended.message) }
            }
            (proto::ExitCause::Evicted, code) => {
                Exit { code, ..Exit::new(ExitCause::Evicted, ended.message) }
            }
        }),
    };
    Some((received(notice.container?), news))
}

#[async_trait]
impl Adapter for ExternalAdapter {
    async fn launch(&self, spec: &ContainerSpec) -> Result<(), AdapterError> {
        let (shape, template) = (&spec.launch.shape, &spec.template);
        let request = LaunchRequest {
            cluster: self.cluster.clone(),
            container: sent(spec.launch.container),
            tenant: template.runtime.tenant.clone(),
            cores: shape.cores.rounded_up(),
            memory_mib: shape.memory_mib,
            resources: shape.other.clone(),
            image: template.runtime.image.clone().unwrap_or_default(),
            java_options: spec.java_options().collect(),
            class_path: template.command.class_path.clone(),
            arguments: spec.arguments(),
            environment: template.command.environment.clone(),
            host_environment: template.command.host_environment.clone(),
        };
        match self.client.clone().launch(request).await.map_err(unknown)?.into_inner().failure {
            None => Ok(()),
            Some(Failure::Refused(why)) => Err(LaunchError::Refused(why).into()),
            Some(Failure::Invalid(why)) => Err(LaunchError::Invalid(why).into()),
        }
    }

    async fn stop(&self, container: ContainerId) -> Result<Stopping, AdapterError> {
        let request = StopRequest { cluster: self.cluster.clone(), container: sent(container) };
        let gone = self.client.clone().stop(request).await.map_err(unknown)?.into_inner().gone;
        Ok(if gone { Stopping::Gone } else { Stopping::Leaving })
    }

    async fn watch(&self) -> Result<Watch, AdapterError> {
        let request = WatchRequest { cluster: self.cluster.clone() };
        let mut responses = self.client.clone().watch(request).await.map_err(unknown)?.into_inner();
        let Some(Message::Listing(listing)) =
            responses.message().await.map_err(unknown)?.and_then(|first| first.message)
        else {
            return Err(unknown(anyhow!("the external adapter's watch did not begin with a listing")));
        };
        let responses = responses.take_while(|response| future::ready(response.is_ok()));
        let notices = responses.filter_map(|response| future::ready(response.ok().and_then(notice)));
        Ok(Watch {
            containers: listing.containers.into_iter().map(received).collect(),
            notices: notices.boxed(),
        })
    }

    async fn clean_up(&self, app: AppId) -> Result<(), AdapterError> {
        let request = CleanUpRequest { cluster: self.cluster.clone(), application: app.0 };
        self.client.clone().clean_up(request).await.map(drop).map_err(unknown)
    }
}
