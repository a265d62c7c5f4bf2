//! Waiting in the admission queue before a driver is started.
//!
//! An agent holds the place. Its input stays open in the process that `submit` becomes, so the place is given up
//! when the driver takes it over, or as soon as spark-submit ends without one.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdin, Command, Stdio};

use anyhow::{Context, Result, bail};
use apportion_proto::session_request::Message as Up;
use apportion_proto::session_response::Message as Down;
use apportion_proto::{Hello, Mode, SessionRequest, SessionResponse};
use nix::unistd::{Uid, User};
use rustix::io::{FdFlags, fcntl_setfd};

use crate::home::variable;
use crate::secret;
use crate::spark::{self, Submission};

/// An admitted place. Keep it until the driver has been started.
pub struct Ticket {
    pub token: String,
    agent: Child,
    _agents_input: ChildStdin,
}

impl Ticket {
    /// Hangs up with no goodbye. The coordinator then holds the place for a driver on the cluster.
    pub fn leave_for_driver(mut self) -> Result<()> {
        Ok(self.agent.kill().and_then(|()| self.agent.wait()).map(drop)?)
    }
}

/// `None` if the coordinator has no place for it. The application may yet set what is missing in its code, and
/// if not, its driver says what is wrong.
pub fn wait_for_admission(submission: &Submission) -> Result<Option<Ticket>> {
    let (token, program) = (secret::random_hex::<32>()?, spark::agent_program()?);
    let spawned =
        Command::new(&program).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn();
    let mut agent = spawned.with_context(|| format!("cannot run {}", program.display()))?;
    let (mut input, output) =
        agent.stdin.take().zip(agent.stdout.take()).context("the agent has no pipes")?;
    let hello = SessionRequest::from(Up::Hello(Box::new(hello(submission, &token)?)));
    input.write_all(format!("{}\n", serde_json::to_string(&hello)?).as_bytes())?;

    let mut reason = String::new();
    for line in BufReader::new(output).lines() {
        match serde_json::from_str::<SessionResponse>(&line?)?.message {
            Some(Down::Grant(grant)) => {
                if let Some(wait) = grant.wait.filter(|wait| wait.message != reason) {
                    eprintln!("apportion: waiting in the queue: {}", crate::escape::printable(&wait.message));
                    reason = wait.message;
                }
            }
            Some(Down::Admission(admission)) if admission.admitted => {
                if !submission.is_in_cluster_mode() {
                    fcntl_setfd(&input, FdFlags::empty())?;
                }
                return Ok(Some(Ticket { token, agent, _agents_input: input }));
            }
            Some(Down::Admission(admission)) => bail!("{}. It waited because {reason}", admission.message),
            Some(Down::Refusal(refusal)) => {
                eprintln!("apportion: starting the driver without queueing, as {}", refusal.message)
            }
            _ => {}
        }
    }
    agent.wait()?;
    Ok(None)
}

fn hello(submission: &Submission, token: &str) -> Result<Hello> {
    let get = |key| submission.get(key).map(str::to_owned);
    let login = || Some(User::from_uid(Uid::current()).ok()??.name);
    let mut conf = submission.conf.clone();
    // A driver's files may exist only on the cluster. The environment then says what to use here.
    let is_file = |key: &str| key == "spark.apportion.token.file" || key.starts_with("spark.apportion.tls.");
    conf.retain(|key, path| {
        !(is_file(key) && submission.is_in_cluster_mode()) || Path::new(path.trim()).exists()
    });
    // Spark gives this to the driver that it submits to Kubernetes, unless that is a JVM's.
    if submission.is_in_cluster_mode()
        && submission.file().is_some_and(|file| file.ends_with(".py") || file.ends_with(".R"))
    {
        conf.entry("spark.kubernetes.memoryOverheadFactor".to_owned()).or_insert_with(|| "0.4".to_owned());
    }
    // If nobody answers, the driver is the one to wait, and to say so.
    conf.insert("spark.apportion.connectTimeout".to_owned(), "1s".to_owned());
    Ok(Hello {
        application_id: format!("queued-{}", secret::random_hex::<4>()?),
        name: get("spark.app.name").or_else(|| submission.file()).unwrap_or_default(),
        user: get("spark.apportion.user")
            .or_else(|| variable("SPARK_USER"))
            .or_else(login)
            .unwrap_or_default(),
        tenant: get("spark.apportion.tenant").unwrap_or_default(),
        mode: if submission.is_managed() { Mode::Managed } else { Mode::Attached }.into(),
        conf,
        resume_token: token.to_owned(),
        queue: true,
        ..Hello::default()
    })
}
