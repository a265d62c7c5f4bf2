//! `apportion submit`.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::queue;
use crate::agent::TICKET_VARIABLE;
use crate::home::Home;
use crate::locate;
use crate::spark::{self, Installation, MASTER_PREFIX, PLUGIN_CLASS, Submission};

/// Becomes spark-submit, so signals, standard input and the exit status are its own.
pub fn run(tenant: Option<String>, arguments: Vec<OsString>) -> Result<()> {
    let spark = Installation::find()?;
    let mut submission = Submission::parse(arguments, &spark.defaults_file())?;
    ensure!(
        submission.get("spark.submit.deployMode") != Some("cluster"),
        "--deploy-mode cluster is not supported: the driver must run where it is submitted"
    );
    let jar = spark::plugin_jar(&spark, &Home::find()?)?;

    if submission.get("spark.master").is_none() {
        let address =
            submission.get("spark.apportion.address").map_or_else(|| locate::address().value, str::to_owned);
        submission.add("--master", format!("{MASTER_PREFIX}{address}"));
    }
    if let Some(tenant) = tenant {
        submission.add("--conf", format!("spark.apportion.tenant={tenant}"));
    }
    // In managed mode too, in case the application sets a master of its own in code.
    let plugins =
        submission.get("spark.plugins").into_iter().flat_map(|plugins| plugins.split(',')).map(str::trim);
    let plugins: Vec<_> = plugins.filter(|&plugin| plugin != PLUGIN_CLASS).chain([PLUGIN_CLASS]).collect();
    submission.add("--conf", format!("spark.plugins={}", plugins.join(",")));
    // Not --jars, which would send the jar to every executor.
    let mut class_path = OsString::from(
        submission.get("spark.driver.extraClassPath").map(|path| format!("{path}:")).unwrap_or_default(),
    );
    class_path.push(jar);
    submission.add("--driver-class-path", class_path);

    let is_local = submission
        .get("spark.master")
        .is_some_and(|master| master == "local" || master.starts_with("local["));
    let ticket = if is_local { None } else { queue::wait_for_admission(&submission)? };
    let error = Command::new(&spark.submit)
        .args(submission.into_arguments())
        .env("SPARK_HOME", &spark.home)
        .envs(ticket.as_ref().map(|ticket| (TICKET_VARIABLE, &ticket.token)))
        .exec();
    Err(error).with_context(|| format!("cannot run {}", spark.submit.display()))
}
