//! Writing the engine's records. All those of one kind are one statement, whose parameter is a JSON array of rows.

use std::collections::BTreeMap;

use apportion_engine::Time;
use apportion_engine::output::Record;
use apportion_engine::usage::{Activity, Usage};
use serde_json::{Value, to_string};
use sqlx::{AnyPool, AssertSqlSafe, query};

use super::changes::{self, Change, Row};
use super::{Epoch, StoreError, lease};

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
    fn add(&mut self, moment: u64, record: &Record) -> serde_json::Result<()> {
        match record {
            Record::Admitted(app, who) => self.push(changes::AddApplication {
                id: app.0,
                spark_id: text(&who.spark_id),
                name: text(&who.name),
                tenant: text(&who.tenant),
                user_name: text(&who.user),
                registration: to_string(who)?,
                moment,
            }),
            Record::Ended(app, reason) => {
                self.push(changes::MarkEnded { app: app.0, moment, reason: text(reason) })
            }
            Record::Closed(app) => {
                self.push(changes::MarkClosed { app: app.0, moment });
                self.push(changes::DropPools { app: app.0 });
            }
            Record::Requested(launch) => self.push(changes::AddContainer {
                app: launch.container.app.0,
                number: launch.container.executor.0,
                profile: launch.profile.0,
                shape: to_string(&launch.shape)?,
                moment,
                warm: launch.warm.map(|warm| warm.0),
            }),
            Record::Launched(container) => {
                self.push(changes::MarkLaunched {
                    app: container.app.0,
                    number: container.executor.0,
                    moment,
                });
            }
            Record::Gone(container, exit) => self.push(changes::MarkGone {
                app: container.app.0,
                number: container.executor.0,
                moment,
                reason: text(exit),
            }),
            Record::Charged { app, profile, shape, executors, overshoot } => self.push(changes::SetCharge {
                app: app.0,
                profile: profile.0,
                shape: to_string(shape)?,
                charged: *executors,
                overshoot: *overshoot,
            }),
            Record::DriverCharged { app, is_admitted } => {
                self.push(changes::SetDriverOvershoot { app: app.0, is_overshoot: (!is_admitted).into() });
            }
            Record::Absent(app, absence) => self.push(changes::SetAbsence { app: app.0, millis: absence.0 }),
            Record::Tenants(specs) => self.push(changes::SetTenants { specs: to_string(specs)? }),
            Record::Used(usage) => self.add_usage(usage)?,
            Record::RunRecorded(key, run) => {
                self.push(changes::SetRunHistory { name: text(key), run: to_string(run)?, moment });
            }
            Record::Timeline(app, timeline) => {
                self.push(changes::SetTimeline { app: app.0, timeline: to_string(timeline)? });
            }
            Record::Paused { tenant, paused: true } => {
                self.undo(changes::Resume { name: text(tenant) });
                self.push(changes::Pause { name: text(tenant) });
            }
            Record::Paused { tenant, paused: false } => {
                self.undo(changes::Pause { name: text(tenant) });
                self.push(changes::Resume { name: text(tenant) });
            }
        }
        Ok(())
    }

    fn add_usage(&mut self, usage: &Usage) -> serde_json::Result<()> {
        self.push(changes::SetMeter {
            app: usage.app.0,
            profile: usage.profile.0,
            shape: to_string(&usage.shape)?,
            meter: to_string(&usage.reading)?,
        });
        self.push(changes::AddUsage {
            app: usage.app.0,
            period: usage.period.0,
            cores: usage.shape.cores.rounded_up(),
            memory_mib: usage.shape.memory_mib,
            starting: usage.millis[Activity::Starting],
            busy: usage.millis[Activity::Busy],
            idle: usage.millis[Activity::Idle],
            holds_shuffle: usage.millis[Activity::HoldsShuffle],
            holds_cache: usage.millis[Activity::HoldsCache],
            leaving: usage.millis[Activity::Leaving],
            borrowed: usage.borrowed_millis,
            avoidable: usage.avoidable_millis,
        });
        Ok(())
    }

    fn push<R: Row>(&mut self, row: R) {
        self.0.entry(R::CHANGE).or_default().push(row.into_values());
    }

    /// Removes the rows that equal `row`.
    fn undo<R: Row>(&mut self, row: R) {
        let values = row.into_values();
        self.0.entry(R::CHANGE).or_default().retain(|earlier| *earlier != values);
    }
}

/// PostgreSQL refuses a NUL in text, and one such record would block every commit after it.
pub(super) fn text(value: &impl ToString) -> String {
    value.to_string().replace('\0', "\u{fffd}")
}
