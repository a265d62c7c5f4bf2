//! Single tries at the driver service, and which of their failures are worth another.

use apportion_proto::driver_service_client::DriverServiceClient;
use apportion_proto::session_request::Message as Up;
use apportion_proto::session_response::Message as Down;
use apportion_proto::{ConsultRequest, Hello, MAX_MESSAGE_BYTES, Mode, SessionRequest, SessionResponse};
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Code, Status, Streaming};

use crate::coordinator::{Channel, Coordinator};

use crate::session::SessionError;

pub struct Stream {
    pub channel: Channel,
    pub requests: mpsc::Sender<SessionRequest>,
    pub responses: Streaming<SessionResponse>,
}

/// Asks once in which mode an application with a master of its own is to start.
pub async fn consult(coordinator: &Coordinator, hello: &Hello) -> Result<Mode, SessionError> {
    let request =
        ConsultRequest { user: hello.user.clone(), tenant: hello.tenant.clone(), conf: hello.conf.clone() };
    match DriverServiceClient::new(coordinator.connect().await?).consult(request).await {
        Ok(answer) => Ok(answer.get_ref().mode()),
        Err(status) if status.code() == Code::Unimplemented => Ok(Mode::Attached),
        Err(status) => Err(classify(coordinator, &status)),
    }
}

pub async fn open(coordinator: &Coordinator, hello: Hello) -> Result<(Stream, Down), SessionError> {
    let channel = coordinator.connect().await?;
    let mut client = DriverServiceClient::new(channel.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES);
    let (requests, outgoing) = mpsc::channel(4);
    let _ = requests.try_send(Up::Hello(Box::new(hello)).into());
    let response = client.session(ReceiverStream::new(outgoing)).await;
    let mut responses = response.map_err(|status| classify(coordinator, &status))?.into_inner();
    let welcome = receive(coordinator, &mut responses).await?;
    let welcome = welcome.ok_or_else(|| coordinator.unreachable("it closed the stream"))?;
    Ok((Stream { channel, requests, responses }, welcome))
}

/// `None` at the end of the stream.
pub async fn receive(
    coordinator: &Coordinator,
    responses: &mut Streaming<SessionResponse>,
) -> Result<Option<Down>, SessionError> {
    while let Some(response) = responses.message().await.map_err(|status| classify(coordinator, &status))? {
        match response.message {
            Some(Down::Refusal(refusal)) => return Err(SessionError::Refused(refusal.message)),
            Some(message) => return Ok(Some(message)),
            None => {} // From a newer coordinator.
        }
    }
    Ok(None)
}

fn classify(coordinator: &Coordinator, status: &Status) -> SessionError {
    let message = status.message().to_owned();
    match status.code() {
        Code::Unauthenticated | Code::PermissionDenied => SessionError::Unauthenticated(message),
        Code::InvalidArgument | Code::OutOfRange | Code::Aborted => SessionError::Refused(message),
        _ => coordinator.unreachable(message).into(),
    }
}
