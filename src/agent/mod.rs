//! `apportion-agent`: the client behind a pipe, for drivers that are not written in Rust.
//!
//! Standard input carries `SessionRequest`s and standard output `SessionResponse`s, one per line, in the
//! protocol's JSON form. The first line in is the hello, and the end of input is the goodbye. A failure that the
//! agent cannot get past comes out as a refusal. With the argument `consult`, it answers the hello with a
//! `ConsultResponse`, and ends. With `expect-goodbye`, input that ends without a goodbye means that the driver has died.

mod local_allocator;
mod no_effect;
mod relay;
mod settings;

use std::io::{self, BufRead, Write};
use std::pin::pin;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use apportion_client::{SessionError, SessionOptions, run_session_with_news};
use apportion_engine::conf::SparkConf;
use apportion_proto::session_request::Message as Up;
use apportion_proto::session_response::Message as Down;
use apportion_proto::{ConsultResponse, Goodbye, Hello, Mode, Refusal, SessionRequest, SessionResponse};
use relay::Relay;
use settings::Timeouts;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;

use crate::home::variable;
use crate::locate::Located;

/// How `apportion submit` tells its driver which place in the queue to take over.
pub const TICKET_VARIABLE: &str = "APPORTION_TICKET";

const QUEUE: usize = 64;
const CONSULT_AGAIN: Duration = Duration::from_millis(500);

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
    let ticket = hello.conf.remove(SparkConf::TICKET).or_else(|| variable(TICKET_VARIABLE));
    hello.ticket = ticket.filter(|_| !hello.queue).unwrap_or_default();
    let argument = std::env::args_os().nth(1).unwrap_or_default();
    if argument != "consult" && !hello.returning {
        no_effect::warnings(&hello).iter().for_each(|warning| tracing::warn!("{warning}"));
    }
    hello.conf.retain(|key, _| SparkConf::is_relevant(key));
    let (located, timeouts) = (settings::locate(&hello)?, Timeouts::of(&hello)?);
    let explain = |error| match error {
        SessionError::Connect(_) => anyhow!(located.explain_unreachable(error)),
        SessionError::Unauthenticated(_) => anyhow!(located.explain_unauthenticated(error)),
        SessionError::Refused(_) => anyhow!(error),
    };
    if argument == "consult" {
        let mode = consult(&located, &hello, timeouts).await.map_err(explain)?;
        return Ok(writeln!(
            io::stdout(),
            "{}",
            serde_json::to_string(&ConsultResponse { mode: mode.into() })?
        )?);
    }

    let ((lines, from_driver), (fail, mut failure)) = (mpsc::channel(QUEUE), mpsc::channel(1));
    std::thread::spawn(move || {
        if let Err(error) = forward_input(&lines, argument == "expect-goodbye") {
            let _ = fail.blocking_send(error);
        }
    });
    let ((up, outgoing), (news, incoming)) = (mpsc::channel(1), mpsc::channel(QUEUE));
    // The relay decides when to give up.
    let options = SessionOptions { connect_timeout: Duration::MAX, ..SessionOptions::default() };
    let session =
        run_session_with_news(located.coordinator.clone(), (*hello).clone(), options, outgoing, news);
    let relay = Relay::new(*hello, timeouts, &located, down).run(from_driver, up, incoming);
    let (mut relay, mut session) = (pin!(relay), pin!(session));
    tokio::select! {
        biased;
        Some(error) = failure.recv() => Err(error),
        outcome = &mut relay => outcome,
        // What the coordinator said last must still reach the driver.
        outcome = &mut session => relay.await.and(outcome.map_err(explain)),
    }
}

/// If no coordinator answers and the application may run without one, it is taken to be enforced.
async fn consult(located: &Located, hello: &Hello, timeouts: Timeouts) -> Result<Mode, SessionError> {
    let mut failure = located.coordinator.unreachable("it did not answer in time");
    let persist = async {
        for attempt in 0.. {
            match apportion_client::consult(&located.coordinator, hello).await {
                Err(SessionError::Connect(_)) if timeouts.local.is_some() => break,
                Err(SessionError::Connect(error)) => failure = error,
                answer => return answer,
            }
            if attempt == 0 {
                tracing::warn!("{failure}. Waiting for it for up to {} s", timeouts.at_start.as_secs());
            }
            tokio::time::sleep(CONSULT_AGAIN).await;
        }
        Ok(Mode::Attached)
    };
    match tokio::time::timeout(timeouts.at_start, persist).await {
        Ok(answer) => answer,
        Err(_) if timeouts.local.is_some() => Ok(Mode::Attached),
        Err(_) => Err(failure.into()),
    }
}

fn forward_input(up: &mpsc::Sender<Up>, expects_goodbye: bool) -> Result<()> {
    let mut line = Vec::new();
    while let Some(message) = read_line(&mut line)? {
        let is_goodbye = matches!(message, Up::Goodbye(_));
        if up.blocking_send(message).is_err() || is_goodbye {
            return Ok(());
        }
    }
    if expects_goodbye {
        let failure = "its driver died, or was killed, before it had stopped its SparkContext".to_owned();
        // If the session is over, there is nobody to tell.
        let _ = up.blocking_send(Up::Goodbye(Goodbye { failure }));
    }
    Ok(())
}
