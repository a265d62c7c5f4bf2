//! The changes that a commit can make: for each, a row with named fields, and the statement that applies a list of them.

use serde_json::Value;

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

/// One row of a [`Change`].
pub trait Row {
    const CHANGE: Change;

    /// The fields, in the order of their declaration. Both databases read an array faster than an object.
    fn into_values(self) -> Vec<Value>;
}

/// A type that a row's field may have.
trait Column: Into<Value> {
    const SQL_TYPE: &str = "BIGINT";

    fn into_value(self) -> Value {
        self.into()
    }
}

impl Column for String {
    const SQL_TYPE: &str = "TEXT";
}

impl Column for u32 {}

impl Column for Option<u32> {}

impl Column for u64 {
    fn into_value(self) -> Value {
        self.cast_signed().into()
    }
}

/// For each entry, declares a struct and a variant of [`Change`] of the same name.
macro_rules! changes {
    ($($name:ident { $($field:ident: $type:ty),+ } => $sql:expr;)+) => {
        /// Changes run in this order, which is that of an application's life.
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Change {
            $($name),+
        }

        impl Change {
            /// The name and SQL type of each column, and the statement.
            fn definition(self) -> (&'static [(&'static str, &'static str)], &'static str) {
                match self {
                    $(Self::$name => (&[$((stringify!($field), <$type>::SQL_TYPE)),+], $sql)),+
                }
            }
        }

        $(
            pub struct $name {
                $(pub $field: $type),+
            }

            impl Row for $name {
                const CHANGE: Change = Change::$name;

                fn into_values(self) -> Vec<Value> {
                    vec![$(self.$field.into_value()),+]
                }
            }
        )+
    };
}

// A statement finds its rows in the table `given`, whose columns are the fields. SQLite needs a WHERE before an ON CONFLICT.
changes! {
    AddApplication {
        id: u64, spark_id: String, name: String, tenant: String, user_name: String, registration: String, moment: u64
    } => "INSERT INTO applications (id, spark_id, name, tenant, user_name, registration, started_at) SELECT * FROM given";

    AddContainer { app: u64, number: u32, profile: u32, shape: String, moment: u64, warm: Option<u32> } =>
        "INSERT INTO containers (application, executor, profile, shape, requested_at, warm) SELECT * FROM given";

    MarkLaunched { app: u64, number: u32, moment: u64 } =>
        "UPDATE containers SET launched_at = moment FROM given WHERE application = app AND executor = number";

    MarkGone { app: u64, number: u32, moment: u64, reason: String } =>
        "UPDATE containers SET gone_at = moment, exit_reason = reason FROM given \
         WHERE application = app AND executor = number";

    SetCharge { app: u64, profile: u32, shape: String, charged: u32, overshoot: u32 } =>
        "INSERT INTO pools (application, profile, shape, charged, overshoot) SELECT * FROM given WHERE true \
         ON CONFLICT (application, profile) DO UPDATE SET charged = excluded.charged, overshoot = excluded.overshoot";

    SetDriverOvershoot { app: u64, is_overshoot: u32 } =>
        "UPDATE applications SET driver_overshoot = is_overshoot FROM given WHERE id = app";

    SetAbsence { app: u64, millis: u64 } => "UPDATE applications SET absent_millis = millis FROM given WHERE id = app";

    SetMeter { app: u64, profile: u32, shape: String, meter: String } =>
        "INSERT INTO pools (application, profile, shape, meter) SELECT * FROM given WHERE true \
         ON CONFLICT (application, profile) DO UPDATE SET meter = excluded.meter";

    AddUsage {
        app: u64, period: u64, cores: u32, memory_mib: u64,
        starting: u64, busy: u64, idle: u64, holds_shuffle: u64, holds_cache: u64, leaving: u64,
        borrowed: u64, avoidable: u64
    } => concat!(
        "INSERT INTO usage SELECT period, id, tenant, user_name, cores, memory_mib, SUM(starting), SUM(busy), \
         SUM(idle), SUM(holds_shuffle), SUM(holds_cache), SUM(leaving), SUM(borrowed), SUM(avoidable) \
         FROM given CROSS JOIN applications WHERE id = app GROUP BY 1, 2, 3, 4, 5, 6",
        or_add_usage!()
    );

    SetTimeline { app: u64, timeline: String } =>
        "INSERT INTO stories SELECT * FROM given WHERE true ON CONFLICT (application) DO UPDATE SET story = excluded.story";

    SetRunHistory { name: String, run: String, moment: u64 } =>
        "INSERT INTO experiences SELECT * FROM given WHERE true \
         ON CONFLICT (name) DO UPDATE SET experience = excluded.experience, ended_at = excluded.ended_at";

    MarkEnded { app: u64, moment: u64, reason: String } =>
        "UPDATE applications SET ended_at = moment, end_reason = reason FROM given WHERE id = app";

    MarkClosed { app: u64, moment: u64 } => "UPDATE applications SET closed_at = moment FROM given WHERE id = app";

    DropPools { app: u64 } => "DELETE FROM pools WHERE application IN (SELECT app FROM given)";

    SetTenants { specs: String } => "UPDATE cluster SET tenants = specs FROM given";

    Pause { name: String } => "INSERT INTO paused_tenants SELECT * FROM given WHERE true ON CONFLICT DO NOTHING";

    Resume { name: String } => "DELETE FROM paused_tenants WHERE tenant IN (SELECT name FROM given)";
}

impl Change {
    /// The statement, whose one parameter is a JSON array of rows.
    pub fn statement(self, is_postgres: bool) -> String {
        let (columns, statement) = self.definition();
        let column = |(at, (name, sql_type))| format!("CAST(value ->> {at} AS {sql_type}) AS {name}");
        let columns: Vec<_> = columns.iter().copied().enumerate().map(column).collect();
        let rows = if is_postgres { "jsonb_array_elements(CAST($1 AS JSONB))" } else { "json_each($1)" };
        format!("WITH given AS (SELECT {} FROM {rows}) {statement}", columns.join(", "))
    }

    /// How many of a row's first fields are its key, if a later row replaces an earlier one with the same key.
    /// PostgreSQL lets a statement change a row only once.
    pub fn key_columns(self) -> Option<usize> {
        match self {
            Self::SetCharge | Self::SetMeter => Some(2),
            Self::SetTimeline | Self::SetRunHistory | Self::SetDriverOvershoot | Self::SetAbsence => Some(1),
            Self::SetTenants => Some(0),
            _ => None,
        }
    }
}
