//! Adding usage up.

use std::collections::HashMap;
use std::ops::Range;

use apportion_engine::usage::Reading;
use apportion_engine::{AppId, Shape, Time};
use futures_util::TryStreamExt;
use sqlx::{AssertSqlSafe, Row, query, query_as};

use super::{Store, StoreError};

#[derive(Clone, Copy, PartialEq)]
pub enum Grouping {
    Tenant,
    User,
    Application,
}

#[derive(Default)]
pub struct UsageRow {
    pub tenant: String,
    pub user: String,
    pub app: AppId,
    pub spark_id: String,
    pub name: String,
    /// Of executors, cores and GiB of memory: each activity, what was borrowed, and what was avoidable.
    pub seconds: [[f64; 8]; 3],
}

struct Totals {
    by: Grouping,
    rows: HashMap<(String, String, AppId), UsageRow>,
}

impl Totals {
    fn add(&mut self, mut who: UsageRow, cores: f64, memory_mib: f64, millis: [f64; 8]) {
        match self.by {
            Grouping::Tenant => who = UsageRow { tenant: who.tenant, ..UsageRow::default() },
            Grouping::User => who = UsageRow { user: who.user, ..UsageRow::default() },
            Grouping::Application => {}
        }
        let row = self.rows.entry((who.tenant.clone(), who.user.clone(), who.app)).or_insert(who);
        for (seconds, each) in row.seconds.iter_mut().zip([1.0, cores, memory_mib / 1024.0]) {
            seconds.iter_mut().zip(millis).for_each(|(sum, millis)| *sum += millis / 1000.0 * each);
        }
    }
}

impl Store {
    /// `time` starts on the hour, and ends on the hour or now.
    pub async fn usage(
        &self,
        time: Range<Time>,
        by: Grouping,
        may_see: impl Fn(&str) -> bool,
    ) -> Result<Vec<UsageRow>, StoreError> {
        let mut totals = Totals { by, rows: HashMap::new() };
        // One view of both tables, or a meter that is stored meanwhile would count twice.
        let mut view = self
            .reports
            .begin_with(if self.lock.is_some() { "BEGIN" } else { "BEGIN ISOLATION LEVEL REPEATABLE READ" })
            .await?;

        let (application, grouped) = if by == Grouping::Application {
            ("application", "application,")
        } else {
            ("CAST(0 AS BIGINT)", "")
        };
        let sums =
            ["starting", "busy", "idle", "holds_shuffle", "holds_cache", "leaving", "borrowed", "avoidable"];
        let sums = sums.map(|column| format!("CAST(SUM({column}) AS BIGINT) AS {column}")).join(", ");
        let select = format!(
            "SELECT COALESCE(spark_id, ''), COALESCE(name, ''), sums.* FROM (\
               SELECT tenant, user_name, {application} AS application, cores, memory_mib, {sums} FROM usage \
               WHERE period >= $1 AND period < $2 GROUP BY {grouped} tenant, user_name, cores, memory_mib\
             ) AS sums LEFT JOIN applications ON id = application"
        );
        let mut rows = query(AssertSqlSafe(select))
            .bind(time.start.0.cast_signed())
            .bind(time.end.0.cast_signed())
            .fetch(&mut *view);
        while let Some(row) = rows.try_next().await? {
            let (text, number) = (|at| row.try_get::<String, _>(at), |at| row.try_get::<i64, _>(at));
            let app = AppId(number(4)?.cast_unsigned());
            let who = UsageRow {
                spark_id: text(0)?,
                name: text(1)?,
                tenant: text(2)?,
                user: text(3)?,
                app,
                ..UsageRow::default()
            };
            let mut millis = [0.0; 8];
            for (at, millis) in (7..).zip(&mut millis) {
                *millis = number(at)? as f64;
            }
            if may_see(&who.tenant) {
                totals.add(who, number(5)? as f64, number(6)? as f64, millis);
            }
        }
        drop(rows);

        // What running executors have used since their meters were last stored.
        let select = "SELECT spark_id, name, tenant, user_name, id, shape, meter FROM pools JOIN applications ON id = application WHERE meter IS NOT NULL";
        let meters: Vec<(String, String, String, String, i64, String, String)> =
            query_as(select).fetch_all(&mut *view).await?;
        for (spark_id, name, tenant, user, id, shape, reading) in
            meters.into_iter().filter(|meter| may_see(&meter.2))
        {
            let (shape, reading): (Shape, Reading) =
                (serde_json::from_str(&shape)?, serde_json::from_str(&reading)?);
            let passed = (time.end - reading.at.max(time.start)).0 as f64;
            let each = reading.executors.0.map(|count| f64::from(count) * passed);
            let total: f64 = each.iter().sum();
            if total > 0.0 {
                let who = UsageRow {
                    spark_id,
                    name,
                    tenant,
                    user,
                    app: AppId(id.cast_unsigned()),
                    ..UsageRow::default()
                };
                let parts = [total * reading.borrowed, f64::from(reading.avoidable) * passed];
                let millis =
                    std::array::from_fn(|at| each.get(at).copied().unwrap_or_else(|| parts[at - each.len()]));
                totals.add(who, shape.cores.into(), shape.memory_mib as f64, millis);
            }
        }
        Ok(totals.rows.into_values().collect())
    }
}
