//! The timings and limits of `[server]`.

use std::num::NonZeroU32;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use apportion_engine::{Millis, units};

use super::file::Server;
use super::values::{Number, Span};

#[derive(Clone, Copy, PartialEq)]
pub struct Service {
    pub lease: Duration,
    pub keep_alive: Duration,
    pub retention: Millis,
    pub streams_per_token: u32,
    /// For each token.
    pub calls_per_second: u32,
    /// For each token.
    pub admissions_per_second: u32,
    /// In bytes.
    pub buffers_per_token: usize,
    /// For each stream.
    pub messages_per_second: u32,
}

pub(super) fn count(given: Option<Number<NonZeroU32>>, default: u32) -> u32 {
    given.map_or(default, |count| count.0.get())
}

/// One of the sizes in `[server.limits]`.
pub(super) fn bytes(key: &str, given: &Option<String>, default: u64) -> Result<u64> {
    let Some(size) = given else { return Ok(default) };
    let key_is = || format!("server.limits.{key} is {size:?}");
    let mib = units::parse_mib(size, "").with_context(key_is)?;
    ensure!(mib >= 16, "{}: it must be 16m or more", key_is());
    Ok(mib.saturating_mul(units::MIB))
}

impl Service {
    pub(super) fn new(server: &Server) -> Result<Self> {
        let time = |given: Option<Span>, seconds| given.map_or(Millis::from_secs(seconds), |time| time.0);
        let (lease, keep_alive) = (time(server.lease, 3), time(server.keep_alive, 60));
        for (key, time) in [("lease", lease), ("keep_alive", keep_alive)] {
            ensure!(
                (Millis::from_secs(1)..=Millis::from_secs(3600)).contains(&time),
                "server.{key} is {time}: it must be from 1s to 1h"
            );
        }
        let buffers_per_token =
            bytes("buffers_per_token", &server.limits.buffers_per_token, 192 * units::MIB)?;
        Ok(Self {
            admissions_per_second: count(server.limits.admissions_per_second, 100),
            buffers_per_token: buffers_per_token.try_into().unwrap_or(usize::MAX),
            lease: lease.into(),
            keep_alive: keep_alive.into(),
            retention: time(server.retention, 30 * 86_400),
            streams_per_token: count(server.limits.streams_per_token, 8000),
            calls_per_second: count(server.limits.calls_per_second, 5_000),
            messages_per_second: count(server.limits.messages_per_second, 10_000),
        })
    }
}
