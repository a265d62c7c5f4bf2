//! One token that sends all that it can, and another tenant that wants one executor meanwhile.

use std::time::{Duration, Instant};

use apportion_client::Coordinator;
use apportion_proto::driver_service_client::DriverServiceClient;
use apportion_proto::session_request::Message as Up;
use apportion_proto::session_response::Message as Down;
use apportion_proto::{Hello, IndexRange, SessionRequest, Snapshot, Stage, StageState};
use futures_util::future::LocalBoxFuture;
use futures_util::{FutureExt, StreamExt, TryFutureExt, stream};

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
    pub fn send(
        &self,
        hello: Hello,
        messages: impl Iterator<Item = Up> + Send + 'static,
    ) -> LocalBoxFuture<'_, String> {
        let all = stream::iter([Up::Hello(Box::new(hello))].into_iter().chain(messages));
        let all = all.map(SessionRequest::from).chain(stream::pending()).boxed();
        let converse = async move {
            let mut client = DriverServiceClient::new(self.0.connect().await?);
            let mut responses = client.session(all).await?.into_inner();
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
