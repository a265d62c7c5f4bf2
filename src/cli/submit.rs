//! `apportion submit`, and what `apportion-spark-submit` runs.

use std::ffi::OsString;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Command, ExitStatus};

use anyhow::{Context, Result, ensure};
use apportion_engine::conf::SparkConf;
use rustix::process::{Pid, Signal, kill_process};
use tokio::signal::unix::{SignalKind, signal};

use super::queue;
use crate::agent::TICKET_VARIABLE;
use crate::home::{Home, variable};
use crate::locate::{self, ADDRESS};
use crate::secret;
use crate::spark::{self, DEFAULT_PLUGINS, Installation, MASTER_PREFIX, PLUGIN_CLASS, Submission};

const SECRET_VARIABLE: &str = "_SPARK_AUTH_SECRET";

pub fn run(tenant: Option<String>, arguments: Vec<OsString>) -> Result<()> {
    let spark = Installation::find()?;
    let mut submission = parse(&spark, arguments)?;
    if submission.is_remote() {
        return start(&spark, submission);
    }
    let address = submission.get(ADDRESS).map_or_else(|| locate::address().value, str::to_owned);
    if submission.get("spark.master").is_none() {
        submission.add("--master", format!("{MASTER_PREFIX}{address}"));
    }
    if submission.is_in_cluster_mode() {
        ensure!(
            !submission.is_managed(),
            "--deploy-mode cluster needs a master of the application's own: set --master"
        );
        submission.add("--conf", format!("{ADDRESS}={address}"));
    }
    if let Some(tenant) = tenant {
        submission.add("--conf", format!("spark.apportion.tenant={tenant}"));
    }
    match add_plugin(&spark, &mut submission) {
        Err(error) if submission.is_observed() => {
            eprintln!("apportion: the application will not be observed: {error:#}")
        }
        outcome => outcome?,
    }
    start(&spark, submission)
}

/// Adds nothing but the wait in the queue, so that without the plugin in its settings it is plain spark-submit.
pub fn run_as_spark_submit(arguments: Vec<OsString>) -> Result<()> {
    let spark = Installation::find()?;
    match parse(&spark, arguments.clone()) {
        Ok(submission) => start(&spark, submission),
        Err(error) => {
            eprintln!("apportion: starting the driver without queueing: {error:#}");
            Err(spark.submit_command().args(arguments).exec()).context("cannot run spark-submit")
        }
    }
}

fn parse(spark: &Installation, arguments: Vec<OsString>) -> Result<Submission> {
    Ok(Submission::parse(arguments, &spark.defaults_file())?.with_environment(variable))
}

/// In managed mode too, in case the application sets a master of its own in code.
fn add_plugin(spark: &Installation, submission: &mut Submission) -> Result<()> {
    // Only the operator knows where the jar is on the cluster.
    if submission.is_in_cluster_mode() && submission.lists_plugin() {
        return Ok(());
    }
    let jar = spark::plugin_jar(spark, &Home::find()?)?;
    let after = |submission: &Submission, key, separator| {
        OsString::from(submission.get(key).map(|earlier| format!("{earlier}{separator}")).unwrap_or_default())
    };
    // --jars would send the jar to every executor, so it is used only where it must be.
    let (option, mut list) = if submission.is_in_cluster_mode() {
        ("--jars", after(submission, "spark.jars", ','))
    } else {
        ("--driver-class-path", after(submission, "spark.driver.extraClassPath", ':'))
    };
    list.push(jar);
    submission.add(option, list);
    if !submission.lists_plugin() {
        let others = after(submission, DEFAULT_PLUGINS, ',');
        submission.add("--conf", format!("{DEFAULT_PLUGINS}={}{PLUGIN_CLASS}", others.display()));
    }
    Ok(())
}

/// In client mode it becomes spark-submit, so signals, standard input and the exit status are its own.
fn start(spark: &Installation, mut submission: Submission) -> Result<()> {
    let (mut command, cannot_run) = (spark.submit_command(), "cannot run spark-submit");
    let mut ticket = None;
    if submission.needs_admission() {
        submission.keep_dropped_options();
        ticket = queue::wait_for_admission(&submission)?;
    }
    if submission.is_managed() {
        supply_secret(&mut submission, &mut command)?;
    }
    if !submission.is_in_cluster_mode() {
        command.envs(ticket.as_ref().map(|ticket| (TICKET_VARIABLE, &ticket.token)));
        return Err(command.args(submission.into_arguments()).exec()).context(cannot_run);
    }
    // A standalone Master is sent the whole environment.
    command.env_remove("APPORTION_TOKEN");
    let Some(ticket) = ticket else {
        return Err(command.args(submission.into_arguments()).exec()).context(cannot_run);
    };
    submission.add("--conf", format!("{}={}", SparkConf::TICKET, ticket.token));
    command.args(submission.into_arguments());
    let status = run_to_its_end(command).context(cannot_run)?;
    if status.success() {
        return ticket.leave_for_driver();
    }
    drop(ticket);
    std::process::exit(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1))
}

/// Spark makes a secret for `spark.authenticate` only on YARN and Kubernetes, and elsewhere insists on the setting. It
/// prefers the variable to that, so the secret itself stays off the command line.
fn supply_secret(submission: &mut Submission, command: &mut Command) -> Result<()> {
    const SECRET: &str = "spark.authenticate.secret";
    let authenticates =
        submission.get("spark.authenticate").is_some_and(|on| on.eq_ignore_ascii_case("true"));
    if authenticates && submission.get(SECRET).is_none() {
        submission.add("--conf", format!("{SECRET}=see-{SECRET_VARIABLE}"));
        command.env(SECRET_VARIABLE, variable(SECRET_VARIABLE).map_or_else(secret::random_hex::<32>, Ok)?);
    }
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn run_to_its_end(command: Command) -> std::io::Result<ExitStatus> {
    let (mut terminations, mut interrupts) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut child = tokio::process::Command::from(command).spawn()?;
    loop {
        let received = tokio::select! {
            status = child.wait() => return status,
            _ = terminations.recv() => Signal::TERM,
            _ = interrupts.recv() => Signal::INT,
        };
        if let Some(pid) = child.id().and_then(|id| Pid::from_raw(id.cast_signed())) {
            kill_process(pid, received)?;
        }
    }
}
