//! Empty databases of both kinds.

use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use apportion::store::Location;
use nix::unistd::{Uid, User};
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{AnyConnection, AssertSqlSafe, ConnectOptions, Connection, Executor};
use tempfile::TempDir;

use super::{provided, stdout};

pub struct Database {
    pub location: Location,
    /// Set for PostgreSQL, whose server is this test's own.
    pg_ctl: Option<PathBuf>,
    folder: TempDir,
}

/// PostgreSQL refuses to run as root.
fn server_user() -> Option<User> {
    User::from_name("nobody").unwrap().filter(|_| Uid::current().is_root())
}

impl Database {
    pub fn sqlite() -> Self {
        let folder = TempDir::new().unwrap();
        // A name that a URL would misread.
        Self { location: Location::Sqlite(folder.path().join("a b?c#d%20é.db")), pg_ctl: None, folder }
    }

    /// It listens only on a socket in its own folder.
    pub fn postgres() -> Option<Self> {
        let (pg_ctl, folder) =
            (Path::new(&provided("APPORTION_TEST_POSTGRES")?).join("pg_ctl"), TempDir::new().unwrap());
        chown(folder.path(), server_user().map(|user| user.uid.as_raw()), None).unwrap();
        let url = format!("postgres://apportion@localhost/postgres?host={}", folder.path().display());
        let database = Self { location: Location::Postgres(url), pg_ctl: Some(pg_ctl), folder };
        let options = "--username apportion --auth trust --encoding UTF8 --no-locale --no-sync";
        stdout(&database.control().args(["init", "--options", options]).output().unwrap());
        database.start_server();
        Some(database)
    }

    fn control(&self) -> Command {
        let mut command = Command::new(self.pg_ctl.as_ref().unwrap());
        command.args(["--silent", "--pgdata", "data"]).current_dir(self.folder.path());
        if let Some(user) = server_user() {
            command.uid(user.uid.as_raw()).gid(user.gid.as_raw());
        }
        command
    }

    pub fn start_server(&self) {
        let options = format!("-c listen_addresses= -k {}", self.folder.path().display());
        stdout(&self.control().args(["start", "--log", "log", "--options", &options]).output().unwrap());
    }

    /// As in a crash.
    pub fn stop_server(&self) {
        self.control().args(["stop", "--mode", "immediate"]).output().unwrap();
    }

    /// A line for the `[server]` table.
    pub fn setting(&self) -> String {
        match &self.location {
            Location::Sqlite(path) => format!("database = \"sqlite://{}\"\n", path.display()),
            Location::Postgres(url) => format!("database = \"{url}\"\n"),
        }
    }

    async fn connect(&self) -> AnyConnection {
        sqlx::any::install_default_drivers();
        let url = match &self.location {
            Location::Sqlite(path) => {
                SqliteConnectOptions::new().filename(path).create_if_missing(true).to_url_lossy().into()
            }
            Location::Postgres(url) => url.clone(),
        };
        AnyConnection::connect(&url).await.unwrap()
    }

    pub async fn execute(&self, sql: &str) {
        let mut connection = self.connect().await;
        connection.execute(AssertSqlSafe(sql)).await.unwrap();
        connection.close().await.unwrap();
    }

    pub async fn number(&self, sql: &str) -> i64 {
        let select = format!("SELECT CAST(({sql}) AS BIGINT)");
        sqlx::query_scalar(AssertSqlSafe(select)).fetch_one(&mut self.connect().await).await.unwrap()
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        if self.pg_ctl.is_some() {
            self.stop_server();
        }
    }
}

/// Makes a test for each kind of database out of each `async fn(Database)`.
macro_rules! on_both_databases {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            use crate::support::database::Database;

            #[tokio::test(flavor = "multi_thread")]
            async fn sqlite() {
                super::$test(Database::sqlite()).await;
            }

            #[tokio::test(flavor = "multi_thread")]
            async fn postgres() {
                let Some(database) = Database::postgres() else { return };
                super::$test(database).await;
            }
        }
    )*};
}
pub(crate) use on_both_databases;
