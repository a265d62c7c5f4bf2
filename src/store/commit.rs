//! Writing the engine's records.

use apportion_engine::output::Record;
use apportion_engine::{ContainerId, Time};
use sqlx::any::AnyArguments;
use sqlx::query::Query;
use sqlx::{Any, query};

use super::{Epoch, Store, StoreError};

type Statement = Query<'static, Any, AnyArguments>;

impl Store {
    /// Stores all of `records` or none. Safe to repeat, since a lost connection can hide a commit that worked.
    pub async fn commit(&self, epoch: Epoch, records: &[(Time, Record)]) -> Result<(), StoreError> {
        let admitted = records.iter().filter_map(|(_, record)| match record {
            Record::Admitted(app, _) => Some(app.0.cast_signed()),
            _ => None,
        });
        let mut transaction = self.pool.begin().await?;
        // Also locks the row, so a takeover waits for this commit and then sees it.
        let fence =
            query("UPDATE cluster SET last_application = COALESCE($1, last_application) WHERE epoch = $2");
        if fence.bind(admitted.max()).bind(epoch.0).execute(&mut *transaction).await?.rows_affected() == 0 {
            return Err(StoreError::Fenced);
        }
        for (at, record) in records {
            statement(at.0.cast_signed(), record)?.execute(&mut *transaction).await?;
        }
        Ok(transaction.commit().await?)
    }
}

fn statement(at: i64, record: &Record) -> Result<Statement, StoreError> {
    Ok(match record {
        Record::Admitted(app, registration) => {
            query("INSERT INTO applications (id, registration, started_at) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING")
                .bind(app.0.cast_signed())
                .bind(serde_json::to_string(registration)?)
                .bind(at)
        }
        Record::Ended(app, reason) => query("UPDATE applications SET ended_at = $2, end_reason = $3 WHERE id = $1")
            .bind(app.0.cast_signed())
            .bind(at)
            .bind(text(reason)),
        Record::Requested(launch) => about(
            launch.container,
            "INSERT INTO containers (application, executor, profile, shape, requested_at) \
             VALUES ($1, $2, $3, $4, $5) ON CONFLICT DO NOTHING",
        )
        .bind(i64::from(launch.profile.0))
        .bind(serde_json::to_string(&launch.shape)?)
        .bind(at),
        Record::Launched(container) => {
            about(*container, "UPDATE containers SET launched_at = $3 WHERE application = $1 AND executor = $2").bind(at)
        }
        Record::Gone(container, exit) => about(
            *container,
            "UPDATE containers SET gone_at = $3, exit_reason = $4 WHERE application = $1 AND executor = $2",
        )
        .bind(at)
        .bind(text(exit)),
        Record::Charged { app, profile, shape, executors } => query(
            "INSERT INTO charges (application, profile, shape, executors) VALUES ($1, $2, $3, $4) \
             ON CONFLICT (application, profile) DO UPDATE SET executors = $4",
        )
        .bind(app.0.cast_signed())
        .bind(i64::from(profile.0))
        .bind(serde_json::to_string(shape)?)
        .bind(i64::from(*executors)),
    })
}

/// Binds the container as `$1` and `$2`.
fn about(container: ContainerId, sql: &'static str) -> Statement {
    query(sql).bind(container.app.0.cast_signed()).bind(i64::from(container.executor.0))
}

/// PostgreSQL refuses a NUL in text, and one such record would block every commit after it.
fn text(value: &impl ToString) -> String {
    value.to_string().replace('\0', "\u{fffd}")
}
