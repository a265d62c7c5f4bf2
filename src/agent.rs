//! `apportion-agent`: the client behind a pipe, for drivers that are not written in Rust.
//!
//! Standard input carries `SessionRequest`s and standard output `SessionResponse`s, one per line, in the
//! protocol's JSON form. The first line in is the hello, and the end of input is the goodbye. A failure that the
//! agent cannot get past comes out as a refusal.

use std::io::{self, BufRead, Write};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use apportion_client::{SessionError, SessionOptions};
use apportion_engine::conf::SparkConf;
use apportion_engine::units;
use apportion_proto::session_request::Message as Up;
use apportion_proto::session_response::Message as Down;
use apportion_proto::{Hello, Refusal, SessionRequest, SessionResponse};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;

use crate::home::variable;
use crate::locate::{self, Located, Sourced};
use crate::spark::MASTER_PREFIX;

/// How `apportion submit` tells its driver which place in the queue to take over.
pub const TICKET_VARIABLE: &str = "APPORTION_TICKET";

const QUEUE: usize = 64;

pub fn main() -> ExitCode {
    tracing_subscriber::fmt()
        .with_writer(io::stderr)
        .with_ansi(false)
        .without_time()
        .with_level(false)
        .with_target(false)
        .init();
    let (down, mut to_driver) = mpsc::channel(QUEUE);
    let writer = std::thread::spawn(move || {
        while let Some(message) = to_driver.blocking_recv() {
            // If the driver has gone, the end of input says so.
            let _ = write_line(message);
        }
    });
    let outcome = run(down.clone());
    if let Err(error) = &outcome {
        let _ = down.blocking_send(Down::Refusal(Refusal { message: format!("{error:#}") }));
    }
    drop(down);
    let _ = writer.join();
    if outcome.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn write_line(message: Down) -> io::Result<()> {
    let mut line = serde_json::to_vec(&SessionResponse::from(message))?;
    line.push(b'\n');
    io::stdout().write_all(&line)
}

/// `None` at the end of input. A line that its writer's death cut short counts as that.
fn read_line(line: &mut Vec<u8>) -> Result<Option<Up>> {
    line.clear();
    io::stdin().lock().read_until(b'\n', line)?;
    if !line.ends_with(b"\n") {
        return Ok(None);
    }
    let request: SessionRequest =
        serde_json::from_slice(line).context("the agent cannot read a line from its driver")?;
    request.message.context("the agent was sent a request with no message").map(Some)
}

#[tokio::main(flavor = "current_thread")]
async fn run(down: mpsc::Sender<Down>) -> Result<()> {
    // A terminal sends these to the driver and its children alike. The agent must stay to say goodbye.
    let _ignored =
        (signal(SignalKind::interrupt())?, signal(SignalKind::hangup())?, signal(SignalKind::terminate())?);
    let Some(Up::Hello(mut hello)) = read_line(&mut Vec::new())? else {
        bail!("the agent's first line must be a hello")
    };
    hello.conf.retain(|key, _| SparkConf::is_relevant(key));
    hello.ticket = variable(TICKET_VARIABLE).filter(|_| !hello.queue).unwrap_or_default();
    let (located, options) = settings(&hello)?;

    let (up, from_driver) = mpsc::channel(QUEUE);
    let (fail, mut failure) = mpsc::channel(1);
    std::thread::spawn(move || {
        if let Err(error) = forward_input(&up) {
            let _ = fail.blocking_send(error);
        }
    });
    let session =
        apportion_client::run_session(located.coordinator.clone(), *hello, options, from_driver, down);
    tokio::select! {
        biased;
        Some(error) = failure.recv() => Err(error),
        outcome = session => outcome.map_err(|error| match error {
            SessionError::Connect(_) => anyhow!(located.explain_unreachable(error)),
            SessionError::Unauthenticated(_) => anyhow!(located.explain_unauthenticated(error)),
            SessionError::Refused(_) => anyhow!(error),
        }),
    }
}

fn forward_input(up: &mpsc::Sender<Up>) -> Result<()> {
    let mut line = Vec::new();
    while let Some(message) = read_line(&mut line)? {
        if matches!(message, Up::Goodbye(_)) || up.blocking_send(message).is_err() {
            break;
        }
    }
    Ok(())
}

fn settings(hello: &Hello) -> Result<(Located, SessionOptions)> {
    const ADDRESS: &str = "spark.apportion.address";
    const TIMEOUT: &str = "spark.apportion.connectTimeout";
    let get = |key: &str| hello.conf.get(key).map(|value| value.trim());
    let from_master = get("spark.master").and_then(|master| master.strip_prefix(MASTER_PREFIX));
    let address = from_master
        .map(|address| {
            Sourced::new(
                address,
                "spark.master, which `apportion submit` sets from APPORTION_ADDRESS or APPORTION_HOME",
            )
        })
        .or_else(|| get(ADDRESS).map(|address| Sourced::new(address, ADDRESS)))
        .unwrap_or_else(locate::address);

    let mut options = SessionOptions::default();
    if let Some(text) = get(TIMEOUT) {
        let micros = units::parse_micros(text, "s").with_context(|| format!("{TIMEOUT} is {text:?}"))?;
        options.connect_timeout = Duration::from_micros(micros.clamp(0, u64::MAX.into()) as u64);
    }
    Ok((Located::new(address, &hello.conf)?, options))
}
