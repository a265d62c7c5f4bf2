//! `apportion usage`.

use std::io;

use anyhow::{Result, anyhow};
use apportion_engine::units;
use apportion_proto::{GetUsageRequest, GetUsageResponse, Grouping, Seconds, UsageRow};
use clap::{Args, ValueEnum};
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use serde::Serialize;

use super::admin;
use super::output::{self, Object};
use crate::prose::date_and_time;

const TABLE_ROWS: usize = 100;
const PARTS: [&str; 9] = [
    "total",
    "starting",
    "busy",
    "idle",
    "shuffle_pinned",
    "cache_pinned",
    "leaving",
    "borrowed",
    "avoidable",
];
const MEASURES: [&str; 3] = ["executor_seconds", "core_seconds", "memory_gib_seconds"];

#[derive(Clone, Copy, ValueEnum)]
enum By {
    Tenant,
    User,
    App,
}

#[derive(Clone, Copy, ValueEnum)]
enum Resource {
    Executors,
    Cores,
    Memory,
}

#[derive(Args)]
pub struct Options {
    /// A date or time in UTC, a time with an offset, or an age such as 7d. Rounded down to the hour
    #[arg(long, default_value = "1d", value_parser = parse_time, value_name = "TIME")]
    since: u64,
    /// The same, rounded up to the hour [default: now]
    #[arg(long, value_parser = parse_time, value_name = "TIME")]
    until: Option<u64>,
    #[arg(long, value_enum, default_value = "tenant")]
    by: By,
    /// What the table counts. JSON and CSV have all three
    #[arg(long, value_enum, default_value = "cores")]
    resource: Resource,
    /// Print JSON instead of a table
    #[arg(long, conflicts_with = "csv")]
    json: bool,
    /// Print CSV instead of a table
    #[arg(long)]
    csv: bool,
}

fn parse_time(text: &str) -> Result<u64> {
    let text = text.trim();
    let millis = match units::parse_micros(text, "") {
        Ok(age) => i128::from(Timestamp::now().as_millisecond()) - age / 1000,
        Err(_) => {
            let in_utc = || TimeZone::UTC.to_timestamp(text.parse::<DateTime>().ok()?).ok();
            let time = text.parse::<Timestamp>().ok().or_else(in_utc);
            time.ok_or_else(|| {
                anyhow!("expected 2027-01-31, \"2027-01-31 14:00\", 2027-01-31T14:00+01:00 or 7d")
            })?
            .as_millisecond()
            .into()
        }
    };
    Ok(u64::try_from(millis.max(0))?)
}

impl By {
    fn columns(self) -> &'static [&'static str] {
        match self {
            Self::Tenant => &["tenant"],
            Self::User => &["user"],
            Self::App => &["id", "name", "tenant", "user"],
        }
    }

    fn names(self, row: &UsageRow) -> Vec<&str> {
        match self {
            Self::Tenant => vec![&row.tenant],
            Self::User => vec![&row.user],
            Self::App => vec![&row.application_id, &row.name, &row.tenant, &row.user],
        }
    }
}

/// In the order of [`MEASURES`] and [`PARTS`].
fn figures(row: &UsageRow) -> [[f64; 9]; 3] {
    [row.executors, row.cores, row.memory].map(|seconds| {
        let Seconds { starting, busy, idle, shuffle_pinned, cache_pinned, leaving, borrowed, avoidable } =
            seconds.unwrap_or_default();
        let total =
            ((starting + busy + idle + shuffle_pinned + cache_pinned + leaving) * 1000.0).round() / 1000.0;
        [total, starting, busy, idle, shuffle_pinned, cache_pinned, leaving, borrowed, avoidable]
    })
}

pub fn run(options: Options) -> Result<()> {
    let by = match options.by {
        By::Tenant => Grouping::Tenant,
        By::User => Grouping::User,
        By::App => Grouping::Application,
    };
    let request = GetUsageRequest { since: options.since, until: options.until, by: by.into() };
    let usage = admin::call(async |client| client.get_usage(request).await)?;
    match options {
        Options { json: true, by, .. } => print_json(by, &usage),
        Options { csv: true, by, .. } => print_csv(by, &usage),
        Options { by, resource, .. } => print_table(by, resource as usize, &usage),
    }
}

fn print_json(by: By, usage: &GetUsageResponse) -> Result<()> {
    #[derive(Serialize)]
    struct Row<'a> {
        #[serde(flatten)]
        names: Object<'a, Vec<&'a str>>,
        #[serde(flatten)]
        figures: Object<'a, [Object<'a, [f64; 9]>; 3]>,
    }
    #[derive(Serialize)]
    struct Report<'a> {
        since: u64,
        until: u64,
        rows: Vec<Row<'a>>,
    }
    let row = |row| Row {
        names: Object(by.columns(), by.names(row)),
        figures: Object(&MEASURES, figures(row).map(|parts| Object(&PARTS, parts))),
    };
    output::print_json(&Report {
        since: usage.since,
        until: usage.until,
        rows: usage.rows.iter().map(row).collect(),
    })
}

/// What was avoidable comes after all else, where a sheet that does not expect it ignores it.
fn in_columns<T>(measures: &[[T; 9]; 3]) -> ([&[T]; 3], [&T; 3]) {
    (measures.each_ref().map(|parts| &parts[..8]), measures.each_ref().map(|parts| &parts[8]))
}

fn print_csv(by: By, usage: &GetUsageResponse) -> Result<()> {
    let mut csv = csv::WriterBuilder::new().has_headers(false).from_writer(Vec::new());
    let measures = MEASURES.map(|measure| PARTS.map(|part| format!("{measure}_{part}")));
    csv.serialize((by.columns(), in_columns(&measures)))?;
    // A spreadsheet would run a name that starts like a formula.
    let as_text = |name: &str| if name.starts_with(['=', '+', '-', '@']) { "'".to_owned() } else { String::new() } + &output::printable(name);
    for row in &usage.rows {
        csv.serialize((
            by.names(row).into_iter().map(as_text).collect::<Vec<_>>(),
            in_columns(&figures(row)),
        ))?;
    }
    Ok(io::Write::write_all(&mut io::stdout(), &csv.into_inner()?)?)
}

fn print_table(by: By, resource: usize, usage: &GetUsageResponse) -> Result<()> {
    let (unit, since, until) =
        (["Executor", "Core", "GiB"][resource], date_and_time(usage.since), date_and_time(usage.until));
    let header = by.columns().iter().chain(&PARTS).map(|name| name.to_uppercase().replace('_', "-"));
    let rows = usage.rows.iter().take(TABLE_ROWS).map(|row| {
        by.names(row)
            .into_iter()
            .map(str::to_owned)
            .chain(figures(row)[resource].map(|seconds| format!("{seconds:.0}")))
    });
    output::print(format!("{unit}-seconds from {since} to {until} UTC\n\n{}", output::table(header, rows)))?;
    if usage.rows.len() > TABLE_ROWS {
        output::print(format!(
            "\nThese are the largest {TABLE_ROWS} of {}. --csv and --json give all.",
            usage.rows.len()
        ))?;
    }
    Ok(())
}
