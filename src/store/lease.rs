//! Who may write. No clocks are compared: a standby takes over when it has seen the heartbeat stand still.

use sqlx::{Any, AnyExecutor, AnyPool, Transaction, query, query_as};

use super::{Store, StoreError};

/// A coordinator's right to write. Taking a new one fences all earlier ones.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Epoch(pub i64);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Heartbeat {
    pub epoch: Epoch,
    /// 0 if there is no leader.
    pub beats: i64,
}

pub async fn heartbeat(pool: &AnyPool, site: &str) -> Result<Heartbeat, StoreError> {
    let select = query_as(
        "SELECT epoch, heartbeat, site, (SELECT application FROM containers WHERE gone_at IS NULL LIMIT 1) FROM cluster",
    );
    let (epoch, beats, theirs, running): (i64, i64, String, Option<i64>) = select.fetch_one(pool).await?;
    if running.is_some() && theirs != site {
        return Err(StoreError::OtherSite { theirs, ours: site.to_owned() });
    }
    Ok(Heartbeat { epoch: Epoch(epoch), beats })
}

fn unless_fenced(rows: u64) -> Result<(), StoreError> {
    if rows == 0 { Err(StoreError::Fenced) } else { Ok(()) }
}

pub async fn take_over(pool: &AnyPool, seen: Heartbeat, site: &str) -> Result<Epoch, StoreError> {
    let update = query(
        "UPDATE cluster SET epoch = epoch + 1, heartbeat = 1, last_commit = 0, site = $3 WHERE epoch = $1 AND heartbeat = $2",
    );
    unless_fenced(
        update.bind(seen.epoch.0).bind(seen.beats).bind(site).execute(pool).await?.rows_affected(),
    )?;
    Ok(Epoch(seen.epoch.0 + 1))
}

pub async fn renew(executor: impl AnyExecutor<'_>, epoch: Epoch) -> Result<(), StoreError> {
    let update = query("UPDATE cluster SET heartbeat = heartbeat + 1 WHERE epoch = $1 AND heartbeat > 0");
    unless_fenced(update.bind(epoch.0).execute(executor).await?.rows_affected())
}

pub async fn resign(pool: &AnyPool, epoch: Epoch) -> Result<(), StoreError> {
    unless_fenced(
        query("UPDATE cluster SET heartbeat = 0 WHERE epoch = $1")
            .bind(epoch.0)
            .execute(pool)
            .await?
            .rows_affected(),
    )
}

impl Store {
    /// It holds the cluster's row, so a takeover waits for it and then sees what it wrote.
    pub(super) async fn begin(&self, epoch: Epoch) -> Result<Transaction<'static, Any>, StoreError> {
        let mut transaction = self.pool.begin().await?;
        renew(&mut *transaction, epoch).await?;
        Ok(transaction)
    }

    /// Lets a coordinator at `site` lead, and write off the containers that were elsewhere.
    pub async fn abandon_other_site(&self, site: &str) -> Result<(), StoreError> {
        query("UPDATE cluster SET site = $1").bind(site).execute(&self.pool).await?;
        Ok(())
    }
}
