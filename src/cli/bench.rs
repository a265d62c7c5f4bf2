//! `apportion bench`.

use anyhow::{Result, ensure};
use apportion_proto::Mode;
use clap::ValueEnum;

use super::output;
use crate::bench::{self, Figures, Load, Scale, Target};
use crate::locate::{self, Located};

#[derive(clap::Args)]
pub struct Options {
    /// Run only these loads [default: all that can be run]
    #[arg(long, value_delimiter = ',', value_name = "LOAD")]
    only: Vec<Load>,
    /// Multiply the numbers of drivers and events by this
    #[arg(long, default_value_t = 1.0)]
    scale: f64,
    /// Load your running coordinator, as this tenant. Nothing is launched, but the tenant's capacity is taken
    #[arg(long, conflicts_with_all = ["postgres", "soak_minutes"])]
    tenant: Option<String>,
    /// Keep state in a passing schema of this database, instead of SQLite
    #[arg(long, value_name = "URL")]
    postgres: Option<String>,
    /// Instead of the loads, show the coordinator's memory while applications come and go
    #[arg(long, value_name = "MINUTES", conflicts_with = "only")]
    soak_minutes: Option<u16>,
    /// Print JSON instead of a table
    #[arg(long)]
    json: bool,
}

#[tokio::main]
pub async fn run(options: Options) -> Result<()> {
    ensure!(
        (0.001..=100.0).contains(&options.scale),
        "--scale is {}: it must be from 0.001 to 100",
        options.scale
    );
    crate::server::allow_many_connections()?;
    let (scale, postgres) = (Scale(options.scale), options.postgres.as_deref());
    if let Some(minutes) = options.soak_minutes {
        let readings =
            bench::soak(std::time::Duration::from_secs(60 * u64::from(minutes)), scale, postgres).await?;
        if options.json {
            return output::print_json(&serde_json::json!({ "seconds_and_memory_mib": readings }));
        }
        let rows = readings.iter().map(|(seconds, mib)| [seconds.to_string(), format!("{mib:.1}")]);
        return output::print(output::table(["SECONDS", "MEMORY (MiB)"], rows));
    }

    let running = options.tenant.map(|tenant| {
        let coordinator = Located::new(locate::address(), &Default::default())?.coordinator;
        anyhow::Ok(Target { coordinator, mode: Mode::Attached, tenants: vec![tenant] })
    });
    let running = running.transpose()?;
    let all = if running.is_some() { &[Load::Latency, Load::Launches] } else { Load::value_variants() };
    let mut figures = Figures::new();
    for &load in if options.only.is_empty() { all } else { &options.only } {
        load.to_possible_value().iter().filter_map(|load| load.get_help()).for_each(|help| {
            eprintln!("{help} (times {})", scale.0);
        });
        figures.extend(match &running {
            Some(target) => bench::with_running_coordinator(load, scale, target).await?,
            None => bench::with_own_coordinator(load, scale, postgres).await?,
        });
    }
    if options.json {
        return output::print_json(&figures);
    }
    let digits = |value: f64| if value < 100.0 { 2 } else { 0 };
    let rows =
        figures.iter().map(|(name, &value)| [name.replace('_', " "), format!("{value:.*}", digits(value))]);
    output::print(output::table(["FIGURE", "VALUE"], rows))
}
