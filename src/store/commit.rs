//! Writing the engine's records. All those of one kind are one statement, whose parameter is a JSON array of rows.

use std::collections::BTreeMap;

use apportion_engine::output::Record;
use apportion_engine::{ContainerId, Time};
use serde_json::{Value, json, to_string};
use sqlx::{AnyPool, AssertSqlSafe, query};

use super::{Epoch, StoreError, lease};

/// Ends an insert into `usage`.
macro_rules! or_add_usage {
    () => {
        " ON CONFLICT (period, application, tenant, user_name, cores, memory_mib) DO UPDATE SET \
          starting = usage.starting + excluded.starting, busy = usage.busy + excluded.busy, \
          idle = usage.idle + excluded.idle, holds_shuffle = usage.holds_shuffle + excluded.holds_shuffle, \
          holds_cache = usage.holds_cache + excluded.holds_cache, leaving = usage.leaving + excluded.leaving, \
          borrowed = usage.borrowed + excluded.borrowed, avoidable = usage.avoidable + excluded.avoidable"
    };
}
pub(super) use or_add_usage;

/// In the order in which they run, which is that of an application's life.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Change {
    Admit,
    Request,
    Launch,
    Remove,
    Charge,
    Meter,
    Use,
    Tell,
    Learn,
    End,
    Close,
    DropPools,
    Pause,
    Resume,
}

impl Change {
    /// The columns of its rows, of which those with a `$` are text and the rest numbers; and the statement, which finds
    /// them in `given`. SQLite needs a WHERE before an ON CONFLICT.
    fn sql(self) -> (&'static str, &'static str) {
        match self {
            Self::Admit => (
                "id $spark_id $name $tenant $user_name $registration moment",
                "INSERT INTO applications (id, spark_id, name, tenant, user_name, registration, started_at) SELECT * FROM given",
            ),
            Self::Request => (
                "app number profile $shape moment warm",
                "INSERT INTO containers (application, executor, profile, shape, requested_at, warm) SELECT * FROM given",
            ),
            Self::Launch => (
                "app number moment",
                "UPDATE containers SET launched_at = moment FROM given WHERE application = app AND executor = number",
            ),
            Self::Remove => (
                "app number moment $reason",
                "UPDATE containers SET gone_at = moment, exit_reason = reason FROM given \
                 WHERE application = app AND executor = number",
            ),
            Self::Charge => (
                "app profile $shape charged",
                "INSERT INTO pools (application, profile, shape, charged) SELECT * FROM given WHERE true \
                 ON CONFLICT (application, profile) DO UPDATE SET charged = excluded.charged",
            ),
            Self::Meter => (
                "app profile $shape $meter",
                "INSERT INTO pools (application, profile, shape, meter) SELECT * FROM given WHERE true \
                 ON CONFLICT (application, profile) DO UPDATE SET meter = excluded.meter",
            ),
            Self::Use => (
                "app period cores memory_mib starting busy idle holds_shuffle holds_cache leaving borrowed avoidable",
                concat!(
                    "INSERT INTO usage SELECT period, id, tenant, user_name, cores, memory_mib, SUM(starting), SUM(busy), \
                     SUM(idle), SUM(holds_shuffle), SUM(holds_cache), SUM(leaving), SUM(borrowed), SUM(avoidable) \
                     FROM given CROSS JOIN applications WHERE id = app GROUP BY 1, 2, 3, 4, 5, 6",
                    or_add_usage!()
                ),
            ),
            Self::Tell => (
                "app $story",
                "INSERT INTO stories SELECT * FROM given WHERE true ON CONFLICT (application) DO UPDATE SET story = excluded.story",
            ),
            Self::Learn => (
                "$name $experience moment",
                "INSERT INTO experiences SELECT * FROM given WHERE true \
                 ON CONFLICT (name) DO UPDATE SET experience = excluded.experience, ended_at = excluded.ended_at",
            ),
            Self::End => (
                "app moment $reason",
                "UPDATE applications SET ended_at = moment, end_reason = reason FROM given WHERE id = app",
            ),
            Self::Close => {
                ("app moment", "UPDATE applications SET closed_at = moment FROM given WHERE id = app")
            }
            Self::DropPools => ("app", "DELETE FROM pools WHERE application IN (SELECT app FROM given)"),
            Self::Pause => {
                ("$name", "INSERT INTO paused_tenants SELECT * FROM given WHERE true ON CONFLICT DO NOTHING")
            }
            Self::Resume => ("$name", "DELETE FROM paused_tenants WHERE tenant IN (SELECT name FROM given)"),
        }
    }

    fn statement(self, is_postgres: bool) -> String {
        let (columns, statement) = self.sql();
        let column = |(at, name): (usize, &str)| match name.strip_prefix('$') {
            Some(name) => format!("value ->> {at} AS {name}"),
            None => format!("CAST(value ->> {at} AS BIGINT) AS {name}"),
        };
        let columns: Vec<_> = columns.split(' ').enumerate().map(column).collect();
        let rows = if is_postgres { "jsonb_array_elements(CAST($1 AS JSONB))" } else { "json_each($1)" };
        format!("WITH given AS (SELECT {} FROM {rows}) {statement}", columns.join(", "))
    }

    /// How many of its first columns name a row that a later one replaces. PostgreSQL changes a row once a statement.
    fn key_columns(self) -> Option<usize> {
        match self {
            Self::Charge | Self::Meter => Some(2),
            Self::Tell | Self::Learn => Some(1),
            _ => None,
        }
    }
}

pub async fn commit(
    pool: &AnyPool,
    is_postgres: bool,
    epoch: Epoch,
    number: i64,
    records: &[(Time, Record)],
) -> Result<(), StoreError> {
    let admitted = records.iter().filter_map(|(_, record)| match record {
        Record::Admitted(app, _) => Some(app.0.cast_signed()),
        _ => None,
    });
    let mut rows = Rows::default();
    records.iter().try_for_each(|(at, record)| rows.add(at.0, record))?;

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
    for (change, mut rows) in rows.0 {
        if let Some(columns) = change.key_columns() {
            let mut seen = std::collections::HashSet::new();
            rows.reverse();
            rows.retain(|row| seen.insert(row.iter().take(columns).cloned().collect::<Vec<_>>()));
        }
        for rows in rows.chunks(ROWS_AT_ONCE) {
            let statement = query(AssertSqlSafe(change.statement(is_postgres)));
            statement.bind(to_string(rows)?).execute(&mut *transaction).await?;
        }
    }
    Ok(transaction.commit().await?)
}

/// Keeps a parameter well below what either database takes.
const ROWS_AT_ONCE: usize = 1000;

#[derive(Default)]
struct Rows(BTreeMap<Change, Vec<Vec<Value>>>);

impl Rows {
    fn add(&mut self, at: u64, record: &Record) -> serde_json::Result<()> {
        match record {
            Record::Admitted(app, who) => {
                let [spark_id, name, tenant, user] =
                    [&who.spark_id, &who.name, &who.tenant, &who.user].map(text);
                self.push(Change::Admit, json!([app.0, spark_id, name, tenant, user, to_string(who)?, at]));
            }
            Record::Ended(app, reason) => self.push(Change::End, json!([app.0, at, text(reason)])),
            Record::Closed(app) => {
                self.push(Change::Close, json!([app.0, at]));
                self.push(Change::DropPools, json!([app.0]));
            }
            Record::Requested(launch) => {
                let (ContainerId { app, executor }, warm) =
                    (launch.container, launch.warm.map(|warm| warm.0));
                self.push(
                    Change::Request,
                    json!([app.0, executor.0, launch.profile.0, to_string(&launch.shape)?, at, warm]),
                );
            }
            Record::Launched(container) => {
                self.push(Change::Launch, json!([container.app.0, container.executor.0, at]))
            }
            Record::Gone(container, exit) => {
                self.push(Change::Remove, json!([container.app.0, container.executor.0, at, text(exit)]));
            }
            Record::Charged { app, profile, shape, executors } => {
                self.push(Change::Charge, json!([app.0, profile.0, to_string(shape)?, executors]));
            }
            Record::Used(usage) => {
                let (app, shape) = (usage.app.0, &usage.shape);
                self.push(
                    Change::Meter,
                    json!([app, usage.profile.0, to_string(shape)?, to_string(&usage.reading)?]),
                );
                let numbers = [app, usage.period.0, shape.cores.rounded_up().into(), shape.memory_mib]
                    .into_iter()
                    .chain(usage.millis.0);
                let numbers = numbers.chain([usage.borrowed_millis, usage.avoidable_millis]);
                self.push(Change::Use, numbers.map(u64::cast_signed).collect());
            }
            Record::RunRecorded(key, experience) => {
                self.push(Change::Learn, json!([text(key), to_string(experience)?, at]))
            }
            Record::Timeline(app, timeline) => self.push(Change::Tell, json!([app.0, to_string(timeline)?])),
            Record::Paused { tenant, paused } => {
                let (change, undone) =
                    if *paused { (Change::Pause, Change::Resume) } else { (Change::Resume, Change::Pause) };
                let tenant = text(tenant);
                self.0.entry(undone).or_default().retain(|row| row[..] != [tenant.as_str()]);
                self.push(change, json!([tenant]));
            }
        }
        Ok(())
    }

    fn push(&mut self, change: Change, row: Value) {
        if let Value::Array(row) = row {
            self.0.entry(change).or_default().push(row);
        }
    }
}

/// PostgreSQL refuses a NUL in text, and one such record would block every commit after it.
pub(super) fn text(value: &impl ToString) -> String {
    value.to_string().replace('\0', "\u{fffd}")
}
