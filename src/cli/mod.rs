//! The `apportion` command.

mod actions;
mod admin;
mod backup;
mod bench;
mod config;
mod decide;
mod explain;
mod output;
mod queue;
mod replay;
mod serve;
mod status;
mod submit;
mod token;
mod usage;

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{CommandFactory, Parser, Subcommand};

use crate::cluster::class_data::Jvm;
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
        /// Log one JSON object a line
        #[arg(long, env = "APPORTION_JSON_LOGS")]
        json_logs: bool,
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
    /// What apportion-spark-submit runs
    #[command(hide = true)]
    SparkSubmit {
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
    /// Write the plugin jar, for notebooks and for calling Spark yourself
    SparkJar {
        #[arg(long, value_name = "FILE", default_value = "apportion-spark.jar")]
        output: PathBuf,
    },
    /// Archive Spark's classes for an image, so that its executors start sooner
    ClassData {
        /// Where executors in the image look for it: SPARK_HOME/class-data
        folder: PathBuf,
    },
    /// Show tenants and applications
    Status {
        /// Print JSON instead of tables
        #[arg(long)]
        json: bool,
        /// Show them again every two seconds
        #[arg(long)]
        watch: bool,
    },
    /// Say why an application has the executors that it has
    Explain {
        /// Spark's application id, the coordinator's number, or a name
        #[arg(value_name = "APP")]
        application: String,
        /// Print JSON instead of sentences
        #[arg(long)]
        json: bool,
    },
    /// Show who used what
    Usage(usage::Options),
    /// Fail an application's jobs, and stop its executors
    End {
        /// Spark's application id, or the coordinator's number
        #[arg(value_name = "APP")]
        application: String,
    },
    /// Grant a tenant no more executors
    Pause { tenant: String },
    /// Undo a pause
    Resume { tenant: String },
    /// Move executors off a host, losing no work
    Drain { host: String },
    /// Copy the SQLite database to a new file. The coordinator may be running
    Backup {
        file: PathBuf,
        /// The coordinator's, if it names a database
        #[arg(long, value_name = "FILE")]
        config: Option<PathBuf>,
    },
    /// Put a backup in place, and end the applications that were running when it was made
    Restore {
        /// What `apportion backup` wrote. For PostgreSQL, load the dump first and give no file
        file: Option<PathBuf>,
        /// The coordinator's, if it names a database
        #[arg(long, value_name = "FILE")]
        config: Option<PathBuf>,
    },
    /// Work with the configuration
    #[command(subcommand)]
    Config(config::Command),
    /// Work with tokens
    #[command(subcommand)]
    Token(token::Command),
    /// Show what Spark event logs would have cost under each policy
    Replay(replay::Options),
    /// Measure a coordinator under load
    Bench(bench::Options),
    /// What `bench` compares a coordinator with
    #[command(hide = true)]
    BenchFloor { address: std::net::SocketAddr },
    /// Print the spark policy's decisions for a trace of events
    Decide {
        #[arg(value_name = "TRACE.jsonl")]
        trace: PathBuf,
    },
    /// Print a script that completes this command in a shell
    Completions { shell: clap_complete::Shell },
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
            output::print_error(&error);
            ExitCode::FAILURE
        }
    }
}

fn run(command: Command) -> Result<()> {
    match command {
        Command::Serve { config, abandon_executors, json_logs } => {
            serve::run(config.as_deref(), abandon_executors, json_logs)
        }
        Command::Submit { tenant, arguments } => submit::run(tenant, arguments),
        Command::SparkSubmit { arguments } => submit::run_as_spark_submit(arguments),
        Command::Backup { file, config } => backup::back_up(&file, config.as_deref()),
        Command::Restore { file, config } => backup::restore(file.as_deref(), config.as_deref()),
        Command::SparkJar { output } => {
            let jar = spark::plugin_jar(&Installation::find()?, &Home::find()?)?;
            std::fs::copy(jar, &output).with_context(|| format!("cannot write {}", output.display()))?;
            output::print(output.display())
        }
        Command::ClassData { folder } => {
            rustix::process::nice(19)?; // Jobs may be running on this machine.
            let (java, spark_home) =
                (Installation::java_home()?.join("bin/java"), Installation::find()?.home);
            Jvm { java, spark_home }.archive_classes(&std::path::absolute(folder)?)
        }
        Command::Status { json, watch } => status::run(json, watch),
        Command::Explain { application, json } => explain::run(application, json),
        Command::Usage(options) => usage::run(options),
        Command::End { application } => actions::end(application),
        Command::Pause { tenant } => actions::pause(tenant, true),
        Command::Resume { tenant } => actions::pause(tenant, false),
        Command::Drain { host } => actions::drain(host),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "apportion", &mut script);
            output::print(String::from_utf8(script)?)
        }
        Command::Config(command) => config::run(command),
        Command::Token(command) => token::run(command),
        Command::Replay(options) => replay::run(options),
        Command::Bench(options) => bench::run(options),
        Command::BenchFloor { address } => crate::bench::floor::serve(address),
        Command::Decide { trace } => decide::run(&trace),
    }
}
