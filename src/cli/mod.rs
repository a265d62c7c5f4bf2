//! The `apportion` command.

mod admin;
mod config;
mod decide;
mod output;
mod queue;
mod serve;
mod status;
mod submit;
mod token;

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{Parser, Subcommand};

pub use serve::allow_many_connections;

use crate::home::Home;
use crate::spark::{self, Installation};

/// Allocates Apache Spark executors on shared clusters, under cluster and tenant caps.
#[derive(Parser)]
#[command(
    version,
    after_help = "Commands find the coordinator through APPORTION_HOME, or APPORTION_ADDRESS and APPORTION_TOKEN."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the coordinator
    Serve {
        /// A TOML file. Without one: loopback, SQLite, one tenant, and executors on this machine
        #[arg(long, value_name = "FILE")]
        config: Option<PathBuf>,
        /// Write off executors that were started by another adapter or on another machine. Only if they are gone for good
        #[arg(long)]
        abandon_executors: bool,
    },
    /// Run spark-submit under the coordinator, and exit with its status
    Submit {
        /// The tenant to charge [default: spark.apportion.tenant, or "default"]
        #[arg(long)]
        tenant: Option<String>,
        /// spark-submit's arguments
        #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true, value_name = "ARGS")]
        arguments: Vec<OsString>,
    },
    /// Write the plugin jar, for notebooks and for calling Spark yourself
    SparkJar {
        #[arg(long, value_name = "FILE", default_value = "apportion-spark.jar")]
        output: PathBuf,
    },
    /// Show tenants and applications
    Status {
        /// Print JSON instead of tables
        #[arg(long)]
        json: bool,
    },
    /// Work with the configuration
    #[command(subcommand)]
    Config(config::Command),
    /// Work with tokens
    #[command(subcommand)]
    Token(token::Command),
    /// Print the spark policy's decisions for a trace of events
    Decide {
        #[arg(value_name = "TRACE.jsonl")]
        trace: PathBuf,
    },
}

pub fn main() -> ExitCode {
    match run(Cli::parse().command) {
        Ok(()) => ExitCode::SUCCESS,
        // As when the output goes to `head`.
        Err(error)
            if error
                .downcast_ref::<io::Error>()
                .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("apportion: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(command: Command) -> Result<()> {
    match command {
        Command::Serve { config, abandon_executors } => serve::run(config.as_deref(), abandon_executors),
        Command::Submit { tenant, arguments } => submit::run(tenant, arguments),
        Command::SparkJar { output } => {
            let jar = spark::plugin_jar(&Installation::find()?, &Home::find()?)?;
            std::fs::copy(jar, &output).with_context(|| format!("cannot write {}", output.display()))?;
            output::print(output.display())
        }
        Command::Status { json } => status::run(json),
        Command::Config(command) => config::run(command),
        Command::Token(command) => token::run(command),
        Command::Decide { trace } => decide::run(&trace),
    }
}
