//! Adding usage up.

use std::collections::HashMap;
use std::ops::Range;

use apportion_engine::usage::{Activity, Reading};
use apportion_engine::{AppId, Shape, Time};
use futures_util::TryStreamExt;
use sqlx::any::AnyRow;
use sqlx::{Any, AssertSqlSafe, Decode, Row, Type, query};

use super::{Store, StoreError};

#[derive(Clone, Copy, PartialEq)]
pub enum Grouping {
    Tenant,
    User,
    Application,
}

/// Charged time, by [`Activity`].
#[derive(Clone, Copy, Default)]
pub struct Seconds {
    pub starting: f64,
    pub busy: f64,
    pub idle: f64,
    pub holds_shuffle: f64,
    pub holds_cache: f64,
    pub leaving: f64,
    /// The part of the total that its tenant held beyond its guarantee.
    pub borrowed: f64,
    /// In observe mode, the part of the total that an attached application would not have had.
    pub avoidable: f64,
}

impl Seconds {
    /// What the executors of a meter's `reading` use in `passed` seconds.
    fn since(reading: &Reading, passed: f64) -> Self {
        let of = |activity| f64::from(reading.executors[activity]) * passed;
        let seconds = Self {
            starting: of(Activity::Starting),
            busy: of(Activity::Busy),
            idle: of(Activity::Idle),
            holds_shuffle: of(Activity::HoldsShuffle),
            holds_cache: of(Activity::HoldsCache),
            leaving: of(Activity::Leaving),
            borrowed: 0.0,
            avoidable: f64::from(reading.avoidable) * passed,
        };
        Self { borrowed: seconds.total() * reading.borrowed, ..seconds }
    }

    pub fn total(&self) -> f64 {
        self.starting + self.busy + self.idle + self.holds_shuffle + self.holds_cache + self.leaving
    }

    fn add(&mut self, other: &Self, times: f64) {
        self.starting += other.starting * times;
        self.busy += other.busy * times;
        self.idle += other.idle * times;
        self.holds_shuffle += other.holds_shuffle * times;
        self.holds_cache += other.holds_cache * times;
        self.leaving += other.leaving * times;
        self.borrowed += other.borrowed * times;
        self.avoidable += other.avoidable * times;
    }
}

/// What one tenant, user or application used. Names that the grouping leaves out are empty.
#[derive(Default)]
pub struct UsageRow {
    pub tenant: String,
    pub user: String,
    pub app: AppId,
    pub spark_id: String,
    pub name: String,
    pub executors: Seconds,
    pub cores: Seconds,
    pub memory_gib: Seconds,
}

/// Reads a row's columns in their order, which is faster than by name. A report may have 100,000 rows.
struct Columns {
    row: AnyRow,
    read: usize,
}

impl Columns {
    fn new(row: AnyRow) -> Self {
        Self { row, read: 0 }
    }

    fn take<T: for<'r> Decode<'r, Any> + Type<Any>>(&mut self) -> sqlx::Result<T> {
        self.read += 1;
        self.row.try_get(self.read - 1)
    }

    fn number(&mut self) -> sqlx::Result<f64> {
        Ok(self.take::<i64>()? as f64)
    }

    fn owner(&mut self) -> sqlx::Result<Owner> {
        Ok(Owner {
            spark_id: self.take()?,
            name: self.take()?,
            tenant: self.take()?,
            user: self.take()?,
            app: AppId(self.take::<i64>()?.cast_unsigned()),
        })
    }

    /// From the columns of [`MILLIS`].
    fn seconds(&mut self) -> sqlx::Result<Seconds> {
        Ok(Seconds {
            starting: self.number()? / 1000.0,
            busy: self.number()? / 1000.0,
            idle: self.number()? / 1000.0,
            holds_shuffle: self.number()? / 1000.0,
            holds_cache: self.number()? / 1000.0,
            leaving: self.number()? / 1000.0,
            borrowed: self.number()? / 1000.0,
            avoidable: self.number()? / 1000.0,
        })
    }
}

/// The columns of `usage` that hold executor-milliseconds.
const MILLIS: [&str; 8] =
    ["starting", "busy", "idle", "holds_shuffle", "holds_cache", "leaving", "borrowed", "avoidable"];

/// The application that a row of either query is about.
struct Owner {
    spark_id: String,
    name: String,
    tenant: String,
    user: String,
    app: AppId,
}

struct Totals {
    by: Grouping,
    rows: HashMap<(String, String, AppId), UsageRow>,
}

impl Totals {
    fn add(&mut self, owner: Owner, cores: f64, memory_mib: f64, seconds: &Seconds) {
        let Owner { tenant, user, app, spark_id, name } = owner;
        let empty = match self.by {
            Grouping::Tenant => UsageRow { tenant, ..UsageRow::default() },
            Grouping::User => UsageRow { user, ..UsageRow::default() },
            Grouping::Application => UsageRow { tenant, user, app, spark_id, name, ..UsageRow::default() },
        };
        let row = self.rows.entry((empty.tenant.clone(), empty.user.clone(), empty.app)).or_insert(empty);
        row.executors.add(seconds, 1.0);
        row.cores.add(seconds, cores);
        row.memory_gib.add(seconds, memory_mib / 1024.0);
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
        let sums = MILLIS.map(|column| format!("CAST(SUM({column}) AS BIGINT) AS {column}")).join(", ");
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
            let mut columns = Columns::new(row);
            let owner = columns.owner()?;
            let cores = columns.number()?;
            let memory_mib = columns.number()?;
            if may_see(&owner.tenant) {
                totals.add(owner, cores, memory_mib, &columns.seconds()?);
            }
        }
        drop(rows);

        // What running executors have used since their meters were last stored.
        let select = "SELECT spark_id, name, tenant, user_name, application, shape, meter \
                      FROM pools JOIN applications ON id = application WHERE meter IS NOT NULL";
        for row in query(select).fetch_all(&mut *view).await? {
            let mut columns = Columns::new(row);
            let owner = columns.owner()?;
            let shape: Shape = serde_json::from_str(&columns.take::<String>()?)?;
            let reading: Reading = serde_json::from_str(&columns.take::<String>()?)?;
            let passed = time.end - reading.at.max(time.start);
            let seconds = Seconds::since(&reading, passed.0 as f64 / 1000.0);
            if may_see(&owner.tenant) && seconds.total() > 0.0 {
                totals.add(owner, shape.cores.into(), shape.memory_mib as f64, &seconds);
            }
        }
        Ok(totals.rows.into_values().collect())
    }
}
