//! The database: SQLite or PostgreSQL, behind one set of statements.
//!
//! It holds only what cannot be rebuilt. Task events never reach it.

mod commit;
mod recovery;
mod tokens;

use std::fmt;
use std::fs::{File, TryLockError};
use std::path::PathBuf;
use std::time::Duration;

use sqlx::any::AnyPoolOptions;
use sqlx::migrate::{MigrateError, Migrator};
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{AnyPool, ConnectOptions, Executor};
pub use tokens::{Rights, Role, StoredToken};

static SQLITE_MIGRATIONS: Migrator = sqlx::migrate!("migrations/sqlite");
static POSTGRES_MIGRATIONS: Migrator = sqlx::migrate!("migrations/postgres");

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error(transparent)]
    Database(#[from] sqlx::Error),
    #[error("cannot bring its schema up to date: {0}")]
    Migration(#[from] MigrateError),
    #[error("it holds a value that cannot be read: {0}")]
    Corrupt(#[from] serde_json::Error),
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error("another coordinator is using it")]
    InUse,
    #[error("another coordinator has taken over the database")]
    Fenced,
}

/// Which database to use.
#[derive(Clone, PartialEq)]
pub enum Location {
    Sqlite(PathBuf),
    Postgres(String),
}

/// Leaves out the URL, which may hold a password.
impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Sqlite(path) => write!(f, "SQLite at {}", path.display()),
            Self::Postgres(_) => write!(f, "PostgreSQL"),
        }
    }
}

/// A coordinator's right to write. Taking a new one fences all earlier ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Epoch(i64);

pub struct Store {
    pool: AnyPool,
    cluster_id: String,
    _lock: Option<File>,
}

impl Store {
    pub async fn open(location: &Location) -> Result<Self, StoreError> {
        sqlx::any::install_default_drivers();
        let options = AnyPoolOptions::new().max_connections(4).acquire_timeout(Duration::from_secs(5));
        let (pool, migrations, lock) = match location {
            Location::Postgres(url) => (options.connect(url).await?, &POSTGRES_MIGRATIONS, None),
            Location::Sqlite(path) => {
                let lock = File::create(path.with_added_extension("lock"))?;
                lock.try_lock().map_err(|error| match error {
                    TryLockError::WouldBlock => StoreError::InUse,
                    TryLockError::Error(error) => error.into(),
                })?;
                let url = SqliteConnectOptions::new().filename(path).create_if_missing(true).to_url_lossy();
                let options = options.after_connect(|connection, _| {
                    let pragmas = "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL";
                    Box::pin(async move { connection.execute(pragmas).await.map(drop) })
                });
                (options.connect(url.as_str()).await?, &SQLITE_MIGRATIONS, Some(lock))
            }
        };
        migrations.run(&pool).await?;

        let new_id = crate::secret::random_hex::<4>()?;
        sqlx::query("INSERT INTO cluster VALUES (1, $1, 0, 0) ON CONFLICT DO NOTHING")
            .bind(new_id)
            .execute(&pool)
            .await?;
        let cluster_id = sqlx::query_scalar("SELECT id FROM cluster").fetch_one(&pool).await?;
        Ok(Self { pool, cluster_id, _lock: lock })
    }

    pub fn cluster_id(&self) -> &str {
        &self.cluster_id
    }

    pub async fn take_over(&self) -> Result<Epoch, StoreError> {
        let mut transaction = self.pool.begin().await?;
        let raise = sqlx::query_scalar("UPDATE cluster SET epoch = epoch + 1 RETURNING epoch");
        let epoch = raise.fetch_one(&mut *transaction).await?;
        transaction.commit().await?;
        Ok(Epoch(epoch))
    }

    pub async fn close(&self) {
        self.pool.close().await;
    }
}
