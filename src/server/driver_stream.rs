//! An admitted application's stream. Whatever goes wrong on it ends that stream alone.

use std::sync::Arc;

use apportion_engine::output::Message;
use apportion_engine::reasons::EndReason;
use apportion_proto::session_response::Message as Down;
use apportion_proto::{MAX_MESSAGE_BYTES, Resync, SessionResponse};
use futures_util::stream::{BoxStream, StreamExt};
use tokio::sync::{OwnedSemaphorePermit, mpsc};
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Code, Status};

use super::auth::Caller;
use super::reader::MessageReader;
use crate::coordinator::{Connection, Downlink, Handle, Input, Reservation, Stopped, StreamBudget};
use crate::protocol::upstream::{Decoded, Decoder};
use crate::protocol::{Report, downstream};
use crate::rate::RateLimiter;

type Responses = mpsc::Sender<Box<Result<SessionResponse, Status>>>;

pub struct DriverStream {
    pub caller: Arc<Caller>,
    pub coordinator: Handle,
    pub connection: Connection,
    pub messages_per_second: u32,
    /// Empty unless the application is managed.
    pub log_url: String,
}

impl DriverStream {
    /// Serves the stream in a task of its own, which holds `place`. Returns what the driver is to be sent.
    pub fn spawn(
        self,
        reader: MessageReader,
        downlink: Downlink,
        place: OwnedSemaphorePermit,
    ) -> BoxStream<'static, Result<SessionResponse, Status>> {
        let (responses, outgoing) = mpsc::channel(1);
        tokio::spawn(async move {
            self.run(reader, downlink, responses).await;
            drop(place);
        });
        ReceiverStream::new(outgoing).map(|response| *response).boxed()
    }

    async fn run(&self, reader: MessageReader, downlink: Downlink, responses: Responses) {
        let outcome = tokio::select! {
            biased;
            () = self.caller.revoked.cancelled() => Err(Status::unauthenticated("the token has been revoked")),
            () = responses.closed() => Ok(()),
            outcome = self.speak(downlink, &responses) => outcome,
            outcome = self.listen(reader, &responses) => outcome,
            () = self.coordinator.closed() => Err(Stopped.into()),
        };
        let reported =
            self.coordinator.send(Input::Report(self.connection, Report::Disconnected, None)).await;
        if let Err(status) = outcome {
            // The end of a term is logged once, and not for each of its streams.
            if reported.is_ok() || status.code() != Code::Unavailable {
                tracing::info!(app = %self.connection.app, reason = status.message(), "stream ended");
            }
            let _ = responses.send(Box::new(Err(status))).await;
        }
    }

    async fn listen(&self, mut reader: MessageReader, responses: &Responses) -> Result<(), Status> {
        let mut rate = RateLimiter::new(self.messages_per_second);
        let mut time = StreamBudget::default();
        let mut decoder = Box::<Decoder>::default();
        let mut partial_snapshot = self.caller.budget.memory().empty_reservation();
        while let Some(message) = reader.next("message", MAX_MESSAGE_BYTES).await? {
            if !rate.try_spend(1) {
                return Err(Status::resource_exhausted(format!(
                    "the stream sends more than {} messages a second, which is server.limits.messages_per_second",
                    self.messages_per_second
                )));
            }
            let spent = time.spent().clone();
            let decode = move |bytes: &[u8]| {
                let decoded = spent.on(|| decoder.decode_bytes(bytes))?;
                Ok((decoded, decoder))
            };
            let pass_on = async {
                let ((decoded, decoder), mut memory) = message.decode(&self.caller.budget, decode).await?;
                partial_snapshot.resize(decoder.footprint())?;
                match decoded {
                    Decoded::Reports(reports) => {
                        memory.resize(reports.iter().map(Report::footprint).sum())?;
                        self.send(reports, memory, &mut time).await?;
                    }
                    Decoded::NeedsResync => {
                        drop(responses.send(Box::new(Ok(Down::Resync(Resync {}).into()))).await);
                    }
                }
                time.rest().await;
                Ok(decoder)
            };
            decoder = reader.charge_during(pass_on).await?;
        }
        Ok(())
    }

    /// `memory` is freed when the last of `reports` has been handled.
    async fn send(
        &self,
        reports: Vec<Report>,
        memory: Reservation,
        time: &mut StreamBudget,
    ) -> Result<(), Stopped> {
        let memory = Arc::new(memory);
        for report in reports {
            let is_goodbye = matches!(report, Report::Goodbye { .. });
            let _write = if is_goodbye { Some(self.caller.budget.begin_write().await?) } else { None };
            let permit = time.permit(Arc::clone(&memory)).await;
            self.coordinator.send(Input::Report(self.connection, report, permit)).await?;
            if is_goodbye {
                // `speak` ends the stream when the goodbye has been stored, and not before.
                return std::future::pending().await;
            }
        }
        Ok(())
    }

    async fn speak(&self, mut downlink: Downlink, responses: &Responses) -> Result<(), Status> {
        while let Some(message) = downlink.recv().await {
            let ended = match *message {
                Message::Ended(EndReason::Finished | EndReason::Failed(_)) => return Ok(()),
                Message::Ended(_) => true,
                _ => false,
            };
            let mut response = downstream::message(self.connection.app, *message);
            if let Down::Welcome(welcome) = &mut response {
                welcome.log_url.clone_from(&self.log_url);
            }
            if responses.send(Box::new(Ok(response.into()))).await.is_err() || ended {
                return Ok(());
            }
        }
        Err(Status::unavailable(
            "the coordinator has stopped leading, or this stream has been replaced or has fallen behind",
        ))
    }
}
