//! `apportion config`.

use std::path::PathBuf;

use anyhow::{Context, Result};
use apportion_proto::ReloadConfigRequest;
use clap::Subcommand;

use super::{admin, output};
use crate::config::Config;
use crate::config::import::import;

#[derive(Subcommand)]
pub enum Command {
    /// Check a file, and show the tenants that it describes
    Check { file: PathBuf },
    /// Print the tenants of a YuniKorn queues.yaml or a YARN capacity-scheduler.xml, and what has no counterpart
    Import {
        file: PathBuf,
        /// The cluster's size, which YARN's percentages are of
        #[arg(long, value_name = "cores=N,memory=SIZE")]
        total: Option<String>,
    },
    /// Have the coordinator read its file again. An invalid file changes nothing
    Reload {
        /// Only say which applications would lose how many executors
        #[arg(long)]
        dry_run: bool,
    },
}

pub fn run(command: Command) -> Result<()> {
    match command {
        Command::Check { file } => {
            let config = Config::load(Some(&file))?;
            let specs = config.tenants.iter().map(|tenant| &tenant.spec);
            let rows = specs.map(|spec| {
                [output::tenant_name(&spec.name), spec.guaranteed.to_string(), spec.max.to_string()]
            });
            output::print(format!(
                "{} is valid.\n\n{}",
                file.display(),
                output::table(["TENANT", "GUARANTEED", "MAX"], rows)
            ))
        }
        Command::Import { file, total } => {
            let read = || import(&std::fs::read(&file)?, total.as_deref());
            let import = read().with_context(|| file.display().to_string())?;
            for line in &import.left_behind {
                eprintln!("apportion: not carried over: {}", output::printable(line));
            }
            output::print(import.to_string().trim())
        }
        Command::Reload { dry_run } => {
            let losses =
                admin::call(async |client| client.reload_config(ReloadConfigRequest { dry_run }).await)?
                    .losses;
            let (outcome, loses) = if dry_run {
                ("The file is valid, and nothing was changed.", "WOULD LOSE")
            } else {
                ("Reloaded.", "LOSES")
            };
            if losses.is_empty() {
                return output::print(format!(
                    "{outcome} No application {} an executor.",
                    loses.to_lowercase()
                ));
            }
            let rows = losses.into_iter().filter_map(|loss| {
                loss.application
                    .map(|app| [app.application_id, app.name, app.tenant, loss.executors.to_string()])
            });
            output::print(format!(
                "{outcome}\n\n{}",
                output::table(["APPLICATION", "NAME", "TENANT", loses], rows)
            ))
        }
    }
}
