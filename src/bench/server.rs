//! The process under load: this same program, as a coordinator or as the floor.

use std::fs::{self, File};
use std::net::TcpListener;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use apportion_client::Coordinator;
use apportion_proto::Mode;
use procfs::process::Process;
use sqlx::{AssertSqlSafe, Connection, PgConnection};
use tempfile::TempDir;
use tokio::process::{Child, Command};

use super::Target;
use crate::home::Home;

const TENANTS: usize = 100;

pub struct Server {
    pub target: Target,
    child: Child,
    command: Command,
    _folder: TempDir,
}

impl Server {
    /// With its store, tokens, metrics and logs as they are by default, but for the number of streams: all drivers share a token.
    pub async fn coordinator(database: Option<String>) -> Result<Self> {
        let (folder, address) = (tempfile::tempdir()?, free_address()?);
        let tenants: String =
            tenants().iter().map(|name| format!("[[tenants]]\nname = \"{name}\"\n")).collect();
        let config = format!(
            "[server]\ngrpc = \"{address}\"\nhttp = \"127.0.0.1:0\"\nlimits.streams_per_token = 1000000\n\
             [cluster]\nadapter = \"noop\"\nmax = {{ executors = 10000000 }}\n{tenants}"
        );
        fs::write(folder.path().join("bench.toml"), config)?;
        let mut command = this_program(&folder)?;
        command
            .args(["serve", "--config", "bench.toml"])
            .envs(database.map(|url| ("APPORTION__SERVER__DATABASE", url)));
        Self::start(command, folder, &address).await
    }

    pub async fn floor() -> Result<Self> {
        let (folder, address) = (tempfile::tempdir()?, free_address()?);
        let mut command = this_program(&folder)?;
        command.args(["bench-floor", &address]);
        Self::start(command, folder, &address).await
    }

    async fn start(mut command: Command, folder: TempDir, address: &str) -> Result<Self> {
        let (mut child, home) = (command.spawn()?, Home::at(folder.path().to_owned()));
        while home.address().is_none() {
            if child.try_wait()?.is_some() {
                bail!(
                    "the server to be measured did not start:\n{}",
                    fs::read_to_string(folder.path().join("log"))?
                );
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        let coordinator = Coordinator::new(address, home.admin_token().as_deref(), None)?;
        let target = Target { coordinator, mode: Mode::Managed, tenants: tenants() };
        Ok(Self { target, child, command, _folder: folder })
    }

    pub async fn restart(&mut self) -> Result<()> {
        self.child.kill().await?;
        self.child = self.command.spawn()?;
        Ok(())
    }

    fn process(&self) -> Result<Process> {
        Ok(Process::new(self.child.id().context("the server has exited")?.cast_signed())?)
    }

    pub fn cpu_seconds(&self) -> Result<f64> {
        let stat = self.process()?.stat()?;
        Ok((stat.utime + stat.stime).max(1) as f64 / procfs::ticks_per_second() as f64)
    }

    pub fn memory_mib(&self) -> Result<f64> {
        Ok((self.process()?.stat()?.rss * procfs::page_size()) as f64 / f64::from(1 << 20))
    }
}

fn tenants() -> Vec<String> {
    (0..TENANTS).map(|number| format!("tenant-{number}")).collect()
}

fn free_address() -> Result<String> {
    Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?.to_string())
}

/// It sees none of the variables that configure the user's own coordinator.
fn this_program(folder: &TempDir) -> Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    command.env_clear().env("APPORTION_HOME", folder.path()).current_dir(folder.path());
    command.stdin(Stdio::null()).stderr(File::create(folder.path().join("log"))?).kill_on_drop(true);
    Ok(command)
}

/// Keeps a run apart from whatever else a PostgreSQL database holds.
/// Gives `run` the URL of a new schema, and drops that afterwards.
pub async fn in_own_schema<T>(
    url: Option<&str>,
    run: impl AsyncFnOnce(Option<String>) -> Result<T>,
) -> Result<T> {
    let Some(url) = url else { return run(None).await };
    let mut connection = PgConnection::connect(url).await.context("cannot use --postgres")?;
    let name = format!("apportion_bench_{}", crate::secret::random_hex::<4>()?);
    sqlx::query(AssertSqlSafe(format!("CREATE SCHEMA {name}"))).execute(&mut connection).await?;
    let mut url = reqwest::Url::parse(url)?;
    url.query_pairs_mut().append_pair("options[search_path]", &name);
    let outcome = run(Some(url.into())).await;
    sqlx::query(AssertSqlSafe(format!("DROP SCHEMA {name} CASCADE"))).execute(&mut connection).await?;
    outcome
}
