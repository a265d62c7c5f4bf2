//! Empty databases of both kinds.

use apportion::store::Location;
use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection};
use tempfile::TempDir;

use super::provided;

pub struct Database {
    pub location: Location,
    _folder: Option<TempDir>,
}

impl Database {
    pub async fn sqlite() -> Option<Self> {
        let folder = TempDir::new().unwrap();
        // A name that a URL would misread.
        Some(Self {
            location: Location::Sqlite(folder.path().join("a b?c#d%20é.db")), _folder: Some(folder)
        })
    }

    pub async fn postgres() -> Option<Self> {
        let server = provided("APPORTION_TEST_POSTGRES")?;
        let name = format!("test_{}", fastrand::u64(..));
        let mut connection = PgConnection::connect(&server).await.unwrap();
        connection.execute(AssertSqlSafe(format!("CREATE DATABASE {name}"))).await.unwrap();
        let separator = if server.contains('?') { '&' } else { '?' };
        Some(Self {
            location: Location::Postgres(format!("{server}{separator}dbname={name}")),
            _folder: None,
        })
    }

    /// A line for the `[server]` table.
    pub fn setting(&self) -> String {
        match &self.location {
            Location::Sqlite(path) => format!("database = \"sqlite://{}\"\n", path.display()),
            Location::Postgres(url) => format!("database = \"{url}\"\n"),
        }
    }
}

/// Makes a test for each kind of database out of each `async fn(Database)`.
macro_rules! on_both_databases {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            use crate::support::database::Database;

            #[tokio::test]
            async fn sqlite() {
                super::$test(Database::sqlite().await.unwrap()).await;
            }

            #[tokio::test]
            async fn postgres() {
                let Some(database) = Database::postgres().await else { return };
                super::$test(database).await;
            }
        }
    )*};
}
pub(crate) use on_both_databases;
