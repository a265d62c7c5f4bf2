//! The database: SQLite or PostgreSQL, behind one set of statements.
//!
//! It holds only what cannot be rebuilt. Task events never reach it.

mod backup;
mod changes;
mod commit;
mod history;
mod lease;
mod recovery;
mod retention;
mod tokens;
mod usage;

use std::fmt;
use std::fs::{File, TryLockError};
use std::path::PathBuf;
use std::time::Duration;

use apportion_engine::output::Record;
use apportion_engine::{Recovered, Time};
use async_trait::async_trait;
pub use backup::copy_sqlite;
pub use history::Finished;
pub use lease::{Epoch, Heartbeat};
use sqlx::any::AnyPoolOptions;
use sqlx::migrate::{MigrateError, Migrator};
use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{AnyPool, ConnectOptions, Executor};
pub use tokens::{Rights, Role, StoredToken};
pub use usage::{Grouping, Seconds, UsageRow};

static SQLITE_MIGRATIONS: Migrator = sqlx::migrate!("migrations/sqlite");
static POSTGRES_MIGRATIONS: Migrator = sqlx::migrate!("migrations/postgres");

/// A leader that freezes inside a transaction would keep its standby waiting for the row's lock.
const NEVER_IDLE: &str = "SET idle_in_transaction_session_timeout = '2s'";
/// A commit finds every row by its key. PostgreSQL would keep plans that it made while the tables were small.
const BY_KEY_ONLY: &str =
    "SET enable_seqscan = off; SET enable_hashjoin = off; SET enable_mergejoin = off; SET jit = off";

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
    #[error(
        "a newer version of Apportion has written to it (schema {0}). It has not been changed: upgrade this coordinator"
    )]
    Newer(i64),
    #[error(
        "executors are running on {theirs}, and this coordinator sees only {ours}. Configure it as the last one was, or, if \
         those executors are gone for good, start it once with --abandon-executors"
    )]
    OtherSite { theirs: String, ours: String },
    #[error("the database did not answer in time")]
    Timeout(#[from] tokio::time::error::Elapsed),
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

pub struct Store {
    pool: AnyPool,
    /// Of its own, so that no report keeps a commit waiting.
    reports: AnyPool,
    commits: AnyPool,
    cluster_id: String,
    migrations: &'static Migrator,
    /// Held for SQLite, which has one coordinator at a time.
    lock: Option<File>,
}

/// What a leader needs of its database.
#[async_trait]
pub trait Journal: Send + Sync + 'static {
    /// Whether other coordinators may be using it.
    fn is_shared(&self) -> bool;

    /// Fails if containers are running anywhere but at `site`.
    async fn heartbeat(&self, site: &str) -> Result<Heartbeat, StoreError>;

    /// Fails as fenced if the heartbeat is no longer `seen`.
    async fn take_over(&self, seen: Heartbeat, site: &str) -> Result<Epoch, StoreError>;

    async fn renew(&self, epoch: Epoch) -> Result<(), StoreError>;

    /// Lets a standby take over at once.
    async fn resign(&self, epoch: Epoch) -> Result<(), StoreError>;

    /// Call this after `take_over`, when no earlier coordinator can write any more.
    async fn recover(&self) -> Result<Recovered, StoreError>;

    /// Stores all of `records` or none. A lost connection can hide a commit that worked, so they are numbered from
    /// 1 in each epoch, and repeating one changes nothing.
    async fn commit(&self, epoch: Epoch, number: i64, records: &[(Time, Record)]) -> Result<(), StoreError>;
}

#[async_trait]
impl Journal for Store {
    fn is_shared(&self) -> bool {
        self.lock.is_none()
    }

    async fn heartbeat(&self, site: &str) -> Result<Heartbeat, StoreError> {
        self.check_version().await?;
        lease::heartbeat(&self.pool, site).await
    }

    async fn take_over(&self, seen: Heartbeat, site: &str) -> Result<Epoch, StoreError> {
        lease::take_over(&self.pool, seen, site).await
    }

    async fn renew(&self, epoch: Epoch) -> Result<(), StoreError> {
        lease::renew(&self.pool, epoch).await
    }

    async fn resign(&self, epoch: Epoch) -> Result<(), StoreError> {
        lease::resign(&self.pool, epoch).await
    }

    async fn recover(&self) -> Result<Recovered, StoreError> {
        recovery::recover(&self.pool).await
    }

    async fn commit(&self, epoch: Epoch, number: i64, records: &[(Time, Record)]) -> Result<(), StoreError> {
        commit::commit(&self.commits, self.is_shared(), epoch, number, records).await
    }
}

impl Store {
    pub async fn open(location: &Location) -> Result<Self, StoreError> {
        sqlx::any::install_default_drivers();
        let options = AnyPoolOptions::new().max_connections(4).acquire_timeout(Duration::from_secs(5));
        let (pool, migrations, lock) = match location {
            Location::Postgres(url) => {
                let options = options.after_connect(|connection, _| {
                    Box::pin(async move { connection.execute(NEVER_IDLE).await.map(drop) })
                });
                (options.connect(url).await?, &POSTGRES_MIGRATIONS, None)
            }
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
        migrations.run(&pool).await.map_err(|error| match error {
            MigrateError::VersionMissing(version) => StoreError::Newer(version),
            error => error.into(),
        })?;

        let new_id = crate::secret::random_hex::<4>()?;
        sqlx::query("INSERT INTO cluster (singleton, id) VALUES (1, $1) ON CONFLICT DO NOTHING")
            .bind(new_id)
            .execute(&pool)
            .await?;
        let cluster_id = sqlx::query_scalar("SELECT id FROM cluster").fetch_one(&pool).await?;
        let reports = pool.options().clone().connect_lazy_with((*pool.connect_options()).clone());
        let commits = match location {
            Location::Sqlite(_) => pool.clone(),
            Location::Postgres(_) => {
                let options = pool.options().clone().after_connect(|connection, _| {
                    Box::pin(async move {
                        connection.execute(NEVER_IDLE).await?;
                        connection.execute(BY_KEY_ONLY).await.map(drop)
                    })
                });
                options.connect_lazy_with((*pool.connect_options()).clone())
            }
        };
        Ok(Self { pool, reports, commits, cluster_id, migrations, lock })
    }

    pub fn cluster_id(&self) -> &str {
        &self.cluster_id
    }

    /// A standby may have been running since before its leader was upgraded.
    async fn check_version(&self) -> Result<(), StoreError> {
        let version =
            sqlx::query_scalar("SELECT MAX(version) FROM _sqlx_migrations").fetch_one(&self.pool).await?;
        if self.migrations.version_exists(version) { Ok(()) } else { Err(StoreError::Newer(version)) }
    }

    pub async fn close(&self) {
        self.reports.close().await;
        self.commits.close().await;
        self.pool.close().await;
    }
}
