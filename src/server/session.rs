//! The driver service: turns a hello into a stream, or into a refusal.

use std::sync::Arc;

use apportion_engine::{Arrival, Enforcement, Engine, Mode, Registration};
use apportion_proto::driver_service_server::DriverService;
use apportion_proto::session_response::Message as Down;
use apportion_proto::{
    self as proto, ConsultRequest, ConsultResponse, ExecutorCommand, Refusal, SessionRequest, SessionResponse,
};
use futures_util::stream::{self, BoxStream, StreamExt};
use tonic::{Request, Response, Status, Streaming};

use super::auth::Caller;
use super::driver_stream::DriverStream;
use super::leadership::Term;
use super::live_config::LiveConfig;
use super::permission;
use super::reader::MessageReader;
use crate::cluster::{EXECUTOR_ID, Template};
use crate::coordinator::{Greeting, Handle, Hello, Reservation};
use crate::protocol::upstream::{self, MAX_HELLO_BYTES, Malformed};

/// A registration takes about this many times more memory than its JSON has bytes.
const REGISTRATION_EXPANSION: usize = 4;

pub struct Sessions {
    pub config: Arc<LiveConfig>,
}

impl From<Malformed> for Status {
    fn from(malformed: Malformed) -> Self {
        Self::invalid_argument(malformed.to_string())
    }
}

#[tonic::async_trait]
impl DriverService for Sessions {
    type SessionStream = BoxStream<'static, Result<SessionResponse, Status>>;

    async fn session(
        &self,
        request: Request<Streaming<SessionRequest>>,
    ) -> Result<Response<Self::SessionStream>, Status> {
        let (caller, term) = (Caller::of(&request)?, Term::of(&request)?);
        let place = caller.budget.open_stream()?;
        let coordinator = term.coordinator.for_token(&caller.id);
        let mut reader = MessageReader::of(request, caller.budget.memory());
        let hello = reader.next("hello", MAX_HELLO_BYTES).await?.ok_or(Malformed::HelloOutOfPlace)?;
        let greet = async {
            let ((who, arrival, command), mut memory) =
                hello.decode(&caller.budget, upstream::first_message).await?;
            memory.resize(Template::footprint(&command) + stored_bytes(&who) * REGISTRATION_EXPANSION)?;
            let (who, arrival) = self.identify(&caller, &coordinator, who, arrival).await?;
            let (id, mode) = (who.spark_id.clone(), who.mode);
            let hello = self.complete(&caller, &term, who, arrival, command, memory)?;
            Ok((id, mode, greet(&caller, &coordinator, hello).await?))
        };
        let responses = match reader.charge_during(greet).await? {
            (_, mode, Ok((connection, downlink))) => {
                let messages_per_second = self.config.get().service.messages_per_second;
                let log_url = match mode {
                    Mode::Managed => format!(
                        "{}/applications/{}/executors/{EXECUTOR_ID}/log",
                        term.dashboard_url, connection.app
                    ),
                    Mode::Attached | Mode::Observe => String::new(),
                };
                let stream = DriverStream { caller, coordinator, connection, messages_per_second, log_url };
                stream.spawn(reader, downlink, place)
            }
            (id, _, Err(refusal)) => {
                let message = refusal.to_string();
                tracing::info!(id, reason = message, "application refused");
                stream::iter([Ok(Down::Refusal(Refusal { message }).into())]).boxed()
            }
        };
        Ok(Response::new(responses))
    }

    async fn consult(&self, request: Request<ConsultRequest>) -> Result<Response<ConsultResponse>, Status> {
        let (caller, config) = (Caller::of(&request)?, self.config.get());
        let _place = caller.budget.open_stream()?;
        let mut reader = MessageReader::of(request, caller.budget.memory());
        let request =
            reader.next("request", MAX_HELLO_BYTES).await?.ok_or(Malformed::Missing("the request"))?;
        let (mut who, _) = request.decode(&caller.budget, upstream::consultation).await?;
        permission::authorize(&caller, &config, &mut who)?;
        let observes =
            who.conf.asks_to_be_observed().map_err(|error| Status::invalid_argument(error.to_string()))?
                || config.tenants.get(&who.tenant).is_some_and(|tenant| tenant.mode == Enforcement::Observe);
        let mode = if observes { proto::Mode::Observe } else { proto::Mode::Attached };
        Ok(Response::new(ConsultResponse { mode: mode.into() }))
    }
}

impl Sessions {
    /// Settles which application a hello is for. If its resume key is known, nothing else that it says of itself counts.
    async fn identify(
        &self,
        caller: &Caller,
        coordinator: &Handle,
        mut who: Registration,
        arrival: Arrival,
    ) -> Result<(Registration, Arrival), Status> {
        let key = who.resume_key.clone();
        let find = move |_, engine: &mut Engine| Some(engine.find_by_resume_key(&key)?.1.clone());
        if let Some(admitted) = coordinator.with_engine(find).await?
            && permission::may_resume(caller, &admitted)
        {
            return Ok((admitted, Arrival::Returning));
        }
        let config = self.config.get();
        if arrival != Arrival::Returning {
            config.identity.check(&who).map_err(|error| Status::aborted(error.to_string()))?;
        }
        permission::authorize(caller, &config, &mut who)?;
        Ok((who, arrival))
    }

    /// Adds what a managed application's executors are started from.
    fn complete(
        &self,
        caller: &Caller,
        term: &Term,
        mut who: Registration,
        arrival: Arrival,
        command: ExecutorCommand,
        memory: Reservation,
    ) -> Result<Hello, Status> {
        let mut template = None;
        if who.mode == Mode::Managed && !who.queued {
            if command.driver_url.is_empty() {
                return Err(Malformed::Missing("hello.executor_command.driver_url").into());
            }
            let runtime = permission::admitted_runtime(caller, &self.config.get(), &who)?;
            who.warm_pools = term.warm.matching(template.insert(Template::new(&who, command, runtime)));
        }
        Ok(Hello { registration: who, arrival, template, memory: Some(memory) })
    }
}

/// A new application must fit its token's budgets for memory and for the database. One that returns has done so.
async fn greet(caller: &Caller, coordinator: &Handle, hello: Hello) -> Result<Greeting, Status> {
    if hello.arrival == Arrival::Returning {
        return Ok(coordinator.greet(hello).await?);
    }
    caller.budget.memory().check_headroom()?;
    if hello.arrival == Arrival::Queue {
        return Ok(coordinator.greet(hello).await?);
    }
    caller.budget.spend_admission(stored_bytes(&hello.registration))?;
    let write = caller.budget.begin_write().await?;
    let greeting = coordinator.greet(hello).await?;
    // This call must not wait any more: if it were cancelled now, nothing would report the driver's absence.
    let coordinator = coordinator.clone();
    tokio::spawn(async move {
        let _ = coordinator.sync().await;
        drop(write);
    });
    Ok(greeting)
}

fn stored_bytes(who: &Registration) -> usize {
    serde_json::to_vec(who).map_or(0, |json| json.len())
}
