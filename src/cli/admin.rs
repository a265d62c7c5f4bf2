//! Calling the admin service.

use std::time::Duration;

use anyhow::{Result, anyhow};
use apportion_client::Channel;
use apportion_proto::admin_service_client::AdminServiceClient;
use tonic::{Code, Response, Status};

use crate::locate::{self, Located};

const TIMEOUT: Duration = Duration::from_secs(20);

pub type Client = AdminServiceClient<Channel>;

#[tokio::main(flavor = "current_thread")]
pub async fn call<T>(request: impl AsyncFnOnce(&mut Client) -> Result<Response<T>, Status>) -> Result<T> {
    let located = Located::new(locate::address(), &Default::default())?;
    let unreachable =
        |cause: &str| anyhow!(located.explain_unreachable(located.coordinator.unreachable(cause)));
    let answer = async {
        let channel = located
            .coordinator
            .connect()
            .await
            .map_err(|error| anyhow!(located.explain_unreachable(error)))?;
        request(&mut Client::new(channel).max_decoding_message_size(usize::MAX)).await.map_err(|status| {
            match status.code() {
                Code::Unauthenticated | Code::PermissionDenied => {
                    anyhow!(located.explain_unauthenticated(status.message()))
                }
                Code::InvalidArgument
                | Code::NotFound
                | Code::FailedPrecondition
                | Code::ResourceExhausted => {
                    anyhow!("{}", status.message())
                }
                _ => unreachable(status.message()),
            }
        })
    };
    Ok(tokio::time::timeout(TIMEOUT, answer)
        .await
        .map_err(|_| unreachable("it did not answer in time"))??
        .into_inner())
}
