//! Writing the engine's records.

use apportion_engine::output::Record;
use apportion_engine::usage::Usage;
use apportion_engine::{AppId, ContainerId, ProfileId, Shape, Time};
use sqlx::any::AnyArguments;
use sqlx::query::Query;
use sqlx::{Any, AnyPool, query};

use super::{Epoch, StoreError, lease};

type Statement = Query<'static, Any, AnyArguments>;

/// Ends an insert into `usage`.
macro_rules! or_add_usage {
    () => {
        " ON CONFLICT (period, application, tenant, user_name, cores, memory_mib) DO UPDATE SET \
          starting = usage.starting + excluded.starting, busy = usage.busy + excluded.busy, \
          idle = usage.idle + excluded.idle, holds_shuffle = usage.holds_shuffle + excluded.holds_shuffle, \
          holds_cache = usage.holds_cache + excluded.holds_cache, leaving = usage.leaving + excluded.leaving, \
          borrowed = usage.borrowed + excluded.borrowed"
    };
}
pub(super) use or_add_usage;

pub async fn commit(
    pool: &AnyPool,
    epoch: Epoch,
    number: i64,
    records: &[(Time, Record)],
) -> Result<(), StoreError> {
    let admitted = records.iter().filter_map(|(_, record)| match record {
        Record::Admitted(app, _) => Some(app.0.cast_signed()),
        _ => None,
    });
    let mut transaction = pool.begin().await?;
    // Also locks the row, so a takeover waits for this commit and then finds that the heartbeat has moved.
    let fence = query(
        "UPDATE cluster SET heartbeat = heartbeat + 1, last_commit = $3, last_application = COALESCE($1, last_application) \
         WHERE epoch = $2 AND heartbeat > 0 AND last_commit < $3",
    );
    if fence.bind(admitted.max()).bind(epoch.0).bind(number).execute(&mut *transaction).await?.rows_affected()
        == 0
    {
        // Either it has been stored already, or this fails too.
        return lease::renew(&mut *transaction, epoch).await;
    }
    for (at, record) in records {
        for statement in statements(at.0.cast_signed(), record)? {
            statement.execute(&mut *transaction).await?;
        }
    }
    Ok(transaction.commit().await?)
}

fn statements(at: i64, record: &Record) -> Result<Vec<Statement>, StoreError> {
    Ok(match record {
        Record::Admitted(app, who) => vec![
            of(*app, "INSERT INTO applications (id, spark_id, name, tenant, user_name, registration, started_at) VALUES ($1, $2, $3, $4, $5, $6, $7)")
.bind(text(&who.spark_id)).bind(text(&who.name))
                .bind(text(&who.tenant))
                .bind(text(&who.user))
                .bind(serde_json::to_string(who)?)
                .bind(at),
        ],
        Record::Ended(app, reason) => {
            vec![of(*app, "UPDATE applications SET ended_at = $2, end_reason = $3 WHERE id = $1").bind(at).bind(text(reason))]
        }
        Record::Closed(app) => vec![
            of(*app, "UPDATE applications SET closed_at = $2 WHERE id = $1").bind(at),
            of(*app, "DELETE FROM pools WHERE application = $1"),
        ],
        Record::Requested(launch) => vec![
            about(launch.container, "INSERT INTO containers (application, executor, profile, shape, requested_at, warm) VALUES ($1, $2, $3, $4, $5, $6)")
                .bind(i64::from(launch.profile.0))
                .bind(serde_json::to_string(&launch.shape)?)
                .bind(at)
                .bind(launch.warm.map(|warm| i64::from(warm.0))),
        ],
        Record::Launched(container) => {
            vec![about(*container, "UPDATE containers SET launched_at = $3 WHERE application = $1 AND executor = $2").bind(at)]
        }
        Record::Gone(container, exit) => vec![
            about(*container, "UPDATE containers SET gone_at = $3, exit_reason = $4 WHERE application = $1 AND executor = $2")
                .bind(at)
                .bind(text(exit)),
        ],
        Record::Charged { app, profile, shape, executors } => {
            let sql = "INSERT INTO pools (application, profile, shape, charged) VALUES ($1, $2, $3, $4) \
                       ON CONFLICT (application, profile) DO UPDATE SET charged = $4";
            vec![of_pool(*app, *profile, shape, sql)?.bind(i64::from(*executors))]
        }
        Record::Used(usage) => used(usage)?,
 Record::Learnt(key, experience) => {
   let sql = "INSERT INTO experiences VALUES ($1, $2, $3) ON CONFLICT (name) DO UPDATE SET experience = $2, ended_at = $3";
   vec![query(sql).bind(text(key)).bind(serde_json::to_string(experience)?).bind(at)]
 }
 Record::Story(app, story) => {
   let sql = "INSERT INTO stories VALUES ($1, $2) ON CONFLICT (application) DO UPDATE SET story = $2";
   vec![of(*app, sql).bind(serde_json::to_string(story)?)]
 }
 Record::Paused { tenant, paused: true } => vec![query("INSERT INTO paused_tenants VALUES ($1) ON CONFLICT DO NOTHING").bind(text(tenant))],
 Record::Paused { tenant, paused: false } => vec![query("DELETE FROM paused_tenants WHERE tenant = $1").bind(text(tenant))],
    })
}

fn used(usage: &Usage) -> Result<Vec<Statement>, StoreError> {
    let sql = "INSERT INTO pools (application, profile, shape, meter) VALUES ($1, $2, $3, $4) \
               ON CONFLICT (application, profile) DO UPDATE SET meter = $4";
    let meter =
        of_pool(usage.app, usage.profile, &usage.shape, sql)?.bind(serde_json::to_string(&usage.reading)?);
    let insert = concat!(
        "INSERT INTO usage SELECT $2, id, tenant, user_name, $3, $4, $5, $6, $7, $8, $9, $10, $11, 0 FROM applications WHERE id = $1",
        or_add_usage!()
    );
    let numbers =
        [usage.period.0, usage.shape.cores.into(), usage.shape.memory_mib].into_iter().chain(usage.millis.0);
    let numbers = numbers.chain([usage.borrowed_millis]).map(u64::cast_signed);
    Ok(vec![meter, numbers.fold(of(usage.app, insert), Query::bind)])
}

/// Binds the application as `$1`.
fn of(app: AppId, sql: &'static str) -> Statement {
    query(sql).bind(app.0.cast_signed())
}

/// Binds the container as `$1` and `$2`.
fn about(container: ContainerId, sql: &'static str) -> Statement {
    of(container.app, sql).bind(i64::from(container.executor.0))
}

/// Binds the pool as `$1` to `$3`.
fn of_pool(
    app: AppId,
    profile: ProfileId,
    shape: &Shape,
    sql: &'static str,
) -> Result<Statement, StoreError> {
    Ok(of(app, sql).bind(i64::from(profile.0)).bind(serde_json::to_string(shape)?))
}

/// PostgreSQL refuses a NUL in text, and one such record would block every commit after it.
pub(super) fn text(value: &impl ToString) -> String {
    value.to_string().replace('\0', "\u{fffd}")
}
