//! One token that sends all that it can, and another tenant that wants one executor meanwhile.

use std::time::{Duration, Instant};

use apportion_client::Coordinator;
use apportion_proto::session_request::Message as Up;
use apportion_proto::session_response::Message as Down;
use apportion_proto::{Hello, IndexRange, SessionRequest, SessionResponse, Snapshot, Stage, StageState};
use futures_util::future::LocalBoxFuture;
use futures_util::{FutureExt, StreamExt, TryFutureExt, stream};
use prost::Message;
use prost::bytes::Bytes;

use super::driver::{Driver, attached};
use super::service::Service;

/// `busy` cannot take the capacity that `quiet` needs, so any wait is for the coordinator itself.
pub const TWO_TENANTS: &str = r#"
[cluster]
adapter = "noop"
max = { executors = 200000 }
[[tenants]]
name = "busy"
max = { executors = 100000 }
[[tenants]]
name = "quiet"
"#;

/// A `SessionRequest` that is encoded already, so that sending it again costs the sender next to nothing.
#[derive(Clone, Message)]
pub struct Encoded {
    #[prost(bytes = "bytes", optional, tag = 1)]
    hello: Option<Bytes>,
    #[prost(bytes = "bytes", optional, tag = 2)]
    events: Option<Bytes>,
    #[prost(bytes = "bytes", optional, tag = 3)]
    snapshot: Option<Bytes>,
    #[prost(bytes = "bytes", optional, tag = 6)]
    goodbye: Option<Bytes>,
}

impl From<Up> for Encoded {
    fn from(message: Up) -> Self {
        Self::decode(Bytes::from(SessionRequest::from(message).encode_to_vec())).unwrap()
    }
}

/// A token of one tenant, and where to use it.
#[derive(Clone)]
pub struct Client(pub Coordinator);

impl Client {
    pub fn of(service: &Service, tenant: &str) -> Self {
        let token = service.create_token(&format!("--tenant {tenant} --user {tenant}"));
        Self(Coordinator::new(&service.address(), Some(&token), None).unwrap())
    }

    /// Sends `hello` and `messages` on a connection of their own, and reads until the coordinator ends the stream.
    /// Returns the reason that it gave.
    pub fn send<T: Into<Encoded> + 'static>(
        &self,
        hello: Hello,
        messages: impl Iterator<Item = T> + Send + 'static,
    ) -> LocalBoxFuture<'_, String> {
        let all = [Up::Hello(Box::new(hello)).into()].into_iter().chain(messages.map(T::into));
        let requests = tonic::Request::new(stream::iter(all).chain(stream::pending()));
        let converse = async move {
            let mut client = tonic::client::Grpc::new(self.0.connect().await?);
            client.ready().await?;
            let codec = tonic_prost::ProstCodec::<Encoded, SessionResponse>::default();
            let path = "/apportion.v1.DriverService/Session".parse()?;
            let mut responses = client.streaming(requests, path, codec).await?.into_inner();
            while let Some(response) = responses.message().await? {
                if let Some(Down::Refusal(refusal)) = response.message {
                    return Ok(refusal.message);
                }
            }
            anyhow::Ok(String::new())
        };
        converse.unwrap_or_else(|error| error.to_string()).boxed_local()
    }

    /// From connecting until a new application has one executor, if that is within `limit`. It then ends.
    pub async fn time_to_first_grant(&self, limit: Duration) -> Option<Duration> {
        let start = Instant::now();
        let ask = async {
            let hello = attached(&fastrand::u64(..).to_string(), "", 1);
            let mut driver =
                Driver::open(self.0.connect().await.ok()?, Up::Hello(Box::new(hello))).await.ok()?;
            driver.send(Up::Snapshot(Box::default())).await;
            while !matches!(driver.next().await.ok()??, Down::Grant(grant) if grant.executors[&0] == 1) {}
            Some((start.elapsed(), driver))
        };
        let (time, driver) = tokio::time::timeout(limit, ask).await.ok()??;
        let _ = tokio::time::timeout(limit, driver.finish()).await;
        Some(time)
    }
}

/// A snapshot of one stage, which lists all its tasks as pending `repeats` times.
pub fn one_stage(tasks: u32, repeats: usize) -> Snapshot {
    let stage = Some(Stage { tasks, ..Stage::default() });
    let pending = vec![IndexRange { start: 0, end: tasks }; repeats];
    Snapshot { stages: vec![StageState { stage, pending, ..StageState::default() }], ..Snapshot::default() }
}

/// `count` chunks, each made from its number. The snapshot is left unfinished unless `is_whole`.
pub fn chunks(count: u32, is_whole: bool, make: fn(u32) -> Snapshot) -> impl Iterator<Item = Up> + Clone {
    (0..count).map(move |chunk| {
        Up::Snapshot(Box::new(Snapshot { chunk, more: chunk + 1 < count || !is_whole, ..make(chunk) }))
    })
}
