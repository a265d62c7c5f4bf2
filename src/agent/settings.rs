//! The application's settings that the agent itself acts on.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use apportion_engine::units;
use apportion_proto::{Hello, Mode};

use crate::locate::{self, ADDRESS, Located, Sourced};
use crate::spark::MASTER_PREFIX;

pub const ON_UNAVAILABLE: &str = "spark.apportion.onUnavailable";
const LOCAL_MAX: &str = "spark.apportion.local.maxExecutors";
const DEFAULT_CONNECT: Duration = Duration::from_secs(10);
const DEFAULT_WAIT: Duration = Duration::from_secs(300);
const DEFAULT_LOCAL_MAX: u32 = 2;
/// As good as for ever, and it can be added to an instant.
const YEAR: Duration = Duration::from_secs(365 * 86_400);

fn get<'a>(hello: &'a Hello, key: &str) -> Option<&'a str> {
    hello.conf.get(key).map(|value| value.trim())
}

pub fn locate(hello: &Hello) -> Result<Located> {
    const MASTER: &str =
        "spark.master, which `apportion submit` sets from APPORTION_ADDRESS or APPORTION_HOME";
    let from_master = get(hello, "spark.master").and_then(|master| master.strip_prefix(MASTER_PREFIX));
    let address = from_master
        .filter(|address| !address.is_empty())
        .map(|address| Sourced::new(address, MASTER))
        .or_else(|| get(hello, ADDRESS).map(|address| Sourced::new(address, ADDRESS)))
        .unwrap_or_else(locate::address);
    Located::new(address, &hello.conf)
}

/// What to do about an absent coordinator, and when.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Timeouts {
    /// How long the application's start waits for it.
    pub at_start: Duration,
    /// How long it may be away after that before it counts as unavailable.
    pub away: Duration,
    /// How long the application may then have tasks and no executor.
    pub starving: Duration,
    /// The most executors to ask for without it.
    pub local: Option<u32>,
}

impl Timeouts {
    pub fn of(hello: &Hello) -> Result<Self> {
        let time = |key: &str| {
            let parse = |text| units::parse_micros(text, "s").with_context(|| format!("{key} is {text:?}"));
            let micros = get(hello, key).map(parse).transpose()?;
            anyhow::Ok(
                micros.map(|micros| Duration::from_micros(micros.clamp(0, YEAR.as_micros() as i128) as u64)),
            )
        };
        let (connect, wait) = (time("spark.apportion.connectTimeout")?, time("spark.apportion.waitTimeout")?);
        let away = connect.unwrap_or(DEFAULT_CONNECT);
        let waits = Self { at_start: away, away, starving: wait.unwrap_or(DEFAULT_WAIT), local: None };
        let choice = get(hello, ON_UNAVAILABLE).unwrap_or("wait").to_ascii_lowercase();
        Ok(match (choice.as_str(), hello.mode()) {
            (_, Mode::Observe) => Self { at_start: YEAR, away: YEAR, ..waits },
            // Whoever queues goes on without a place, and leaves the waiting to its driver.
            _ if hello.queue => Self { away: YEAR, ..waits },
            ("fail", _) => Self { starving: Duration::ZERO, ..waits },
            ("wait" | "local", Mode::Managed) => waits,
            ("wait", _) => Self { at_start: waits.starving, ..waits },
            ("local", _) => {
                let parse = |text: &str| {
                    let count = text.parse().ok().filter(|&count| count > 0);
                    count.with_context(|| format!("{LOCAL_MAX} is {text:?}: expected a count above 0"))
                };
                let max = get(hello, LOCAL_MAX).map(parse).transpose()?;
                Self { local: Some(max.unwrap_or(DEFAULT_LOCAL_MAX)), ..waits }
            }
            _ => bail!("{ON_UNAVAILABLE} is {choice:?}: expected wait, fail or local"),
        })
    }
}
