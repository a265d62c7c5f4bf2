//! Copying the database, and making an old copy fit to serve.

use std::path::Path;
use std::time::Duration;

use sqlx::sqlite::SqliteConnectOptions;
use sqlx::{ConnectOptions, Connection, query};

use super::{Journal, Store, StoreError};

/// `to` must be empty.
pub async fn copy_sqlite(from: &Path, to: &Path) -> Result<(), StoreError> {
    let mut source = SqliteConnectOptions::new().filename(from).read_only(true).connect().await?;
    // Any other file, an empty one too, would pass for a database with nothing in it.
    query("SELECT id FROM cluster").fetch_one(&mut source).await?;
    query("VACUUM INTO $1").bind(to.to_string_lossy()).execute(&mut source).await?;
    Ok(source.close().await?)
}

impl Store {
    /// Otherwise their executors would be charged, and would add to usage, for all the time since the copy was made.
    /// Returns how many applications were running. It fails if a coordinator is using the database.
    pub async fn end_all(&self, lease: Duration) -> Result<u64, StoreError> {
        let select = || sqlx::query_as::<_, (i64, i64, String)>("SELECT epoch, heartbeat, site FROM cluster");
        let (epoch, beats, site) = select().fetch_one(&self.pool).await?;
        if beats > 0 && self.is_shared() {
            tokio::time::sleep(lease).await;
        }
        let seen = super::Heartbeat { epoch: super::Epoch(epoch), beats };
        let epoch = self.take_over(seen, &site).await.or(Err(StoreError::InUse))?;

        let now = crate::clock::Clock::start().now().0.cast_signed();
        let mut transaction = self.begin(epoch).await?;
        let end = query(
            "UPDATE applications SET closed_at = $1, ended_at = COALESCE(ended_at, $1), \
             end_reason = COALESCE(end_reason, 'the database was restored from a backup') WHERE closed_at IS NULL",
        );
        let running = sqlx::query_scalar(
            "SELECT COUNT(*) FROM applications WHERE closed_at IS NULL AND ended_at IS NULL",
        );
        let running: i64 = running.fetch_one(&mut *transaction).await?;
        end.bind(now).execute(&mut *transaction).await?;
        query("UPDATE containers SET gone_at = $1 WHERE gone_at IS NULL")
            .bind(now)
            .execute(&mut *transaction)
            .await?;
        query("DELETE FROM pools").execute(&mut *transaction).await?;
        // Containers' names hold these numbers, and many may have been given out since the copy.
        query("UPDATE cluster SET heartbeat = 0, last_application = last_application + 100000000")
            .execute(&mut *transaction)
            .await?;
        transaction.commit().await?;
        Ok(running.cast_unsigned())
    }
}
