//! How a driver introduces its application.

use std::collections::BTreeMap;

use apportion_engine::conf::SparkConf;
use apportion_engine::{Arrival, Mode, Registration};
use apportion_proto::session_request::Message as Up;
use apportion_proto::{self as proto};
use prost::Message;

use crate::secret;

use super::limits;
use super::{MIN_RESUME_TOKEN, Malformed, short};

/// Decodes a stream's first `SessionRequest`, which must be a hello.
pub fn first_message(bytes: &[u8]) -> Result<(Registration, Arrival, proto::ExecutorCommand), Malformed> {
    limits::check_encoded(bytes)?;
    match proto::SessionRequest::decode(bytes)?.message {
        Some(Up::Hello(message)) => hello(*message),
        _ => Err(Malformed::HelloOutOfPlace),
    }
}

pub fn hello(hello: proto::Hello) -> Result<(Registration, Arrival, proto::ExecutorCommand), Malformed> {
    if hello.resume_token.len() < MIN_RESUME_TOKEN {
        return Err(Malformed::WeakResumeToken);
    }
    if hello.application_id.is_empty() {
        return Err(Malformed::Missing("hello.application_id"));
    }
    let mode = match hello.mode() {
        proto::Mode::Unspecified => return Err(Malformed::Missing("hello.mode")),
        proto::Mode::Managed => Mode::Managed,
        proto::Mode::Attached => Mode::Attached,
        proto::Mode::Observe => Mode::Observe,
    };
    let command = hello.executor_command.unwrap_or_default();
    let registration = Registration {
        spark_id: short(&hello.application_id),
        attempt: short(&hello.attempt_id),
        name: short(&hello.name),
        user: short(&hello.user),
        tenant: short(&hello.tenant),
        mode,
        conf: conf(hello.conf),
        spark_version: short(&hello.spark_version),
        agent_version: short(&hello.agent_version),
        remote_shuffle: hello.remote_shuffle,
        token: String::new(),
        namespace: None,
        runtime: None,
        memory_step_mib: 0,
        queued: hello.queue,
        resume_key: resume_key(&hello.resume_token, &hello.attempt_id),
        warm_pools: Vec::new(),
    };
    let arrival = match (hello.queue, hello.returning) {
        (true, _) => Arrival::Queue,
        (false, true) => Arrival::Returning,
        (false, false) => {
            Arrival::New { ticket_key: (!hello.ticket.is_empty()).then(|| resume_key(&hello.ticket, "")) }
        }
    };
    Ok((registration, arrival, command))
}

/// As much of a registration as says whose application it is.
pub fn consultation(bytes: &[u8]) -> Result<Registration, Malformed> {
    let request = proto::ConsultRequest::decode(bytes)?;
    let (user, tenant) = (short(&request.user), short(&request.tenant));
    Ok(Registration {
        user,
        tenant,
        mode: Mode::Attached,
        conf: conf(request.conf),
        ..Registration::default()
    })
}

fn conf(all: BTreeMap<String, String>) -> SparkConf {
    apportion_engine::conf::without_secrets(all)
}

/// A new attempt is a new application, even if it has kept the token.
fn resume_key(token: &str, attempt: &str) -> String {
    secret::hash(&format!("{} {attempt}", secret::hash(token)))
}
