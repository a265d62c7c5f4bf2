//! What the drivers do, and what is measured meanwhile.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use anyhow::Result;
use hdrhistogram::Histogram;
use tokio::time::{interval, sleep};

use super::driver::{BATCH, Driver, EXECUTORS, Target, finish};
use super::server::Server;
use super::{Figures, Scale};

/// For all that came before to be taken in.
const SETTLE: Duration = Duration::from_secs(2);
/// Every connection is pinged once in this time.
const IDLE: Duration = Duration::from_secs(60);
const STARTED_AT_ONCE: u32 = 500;

/// Calls `step` with 0, 1, 2 and so on, `per_second` times a second, and catches up whenever it is late.
async fn on_schedule(
    per_second: u32,
    time: Duration,
    mut step: impl AsyncFnMut(usize) -> Result<()>,
) -> Result<()> {
    let (start, mut ticks, mut done) = (Instant::now(), interval(Duration::from_millis(1)), 0);
    while start.elapsed() < time {
        if done as f64 > start.elapsed().as_secs_f64() * f64::from(per_second) {
            ticks.tick().await;
        } else {
            step(done).await?;
            done += 1;
        }
    }
    Ok(())
}

/// Drivers that have `min` executors each.
async fn start(target: &Target, count: u32, min: u32, at_once: u32) -> Result<Vec<Driver>> {
    let mut drivers = Vec::new();
    for first in (0..count).step_by(at_once as usize) {
        let numbers = first..count.min(first + at_once);
        let wave: Vec<_> =
            numbers.map(|number| Driver::start(target, number, min, min.max(1))).collect::<Result<_>>()?;
        for mut driver in wave {
            driver.granted(min, 1).await?;
            drivers.push(driver);
        }
    }
    Ok(drivers)
}

/// Has the drivers run tasks, and returns how many events they sent.
async fn work(drivers: &mut [Driver], events_per_second: u32, time: Duration) -> Result<usize> {
    let tasks = f64::from(events_per_second / 2) * time.as_secs_f64() / drivers.len() as f64;
    for driver in &*drivers {
        driver.submit_stage(tasks as u32 + BATCH).await?;
    }
    let mut sent = 0;
    on_schedule(events_per_second / BATCH, time, async |turn| {
        sent += drivers[turn % drivers.len()].run_tasks().await?;
        Ok(())
    })
    .await?;
    Ok(sent)
}

/// Events for each CPU-second of the server's.
pub async fn ingest(server: &Server, scale: Scale) -> Result<f64> {
    let mut drivers = start(&server.target, scale.of(100), EXECUTORS, STARTED_AT_ONCE).await?;
    let before = server.cpu_seconds()?;
    let sent = work(&mut drivers, scale.of(1_000_000), Duration::from_secs(10)).await?;
    finish(drivers).await?;
    Ok(sent as f64 / (server.cpu_seconds()? - before))
}

/// From sending a stage until the driver reads its grant, which is sent when the adapter is called.
pub async fn latency(target: &Target, scale: Scale) -> Result<Figures> {
    const TIME: Duration = Duration::from_secs(10);
    let mut busy = start(target, scale.of(5000), EXECUTORS, STARTED_AT_ONCE).await?;
    let mut probes = start(target, scale.of(1000), 0, STARTED_AT_ONCE).await?;
    sleep(SETTLE).await;
    let mut sent_at = Vec::new();
    let probe = async {
        sleep(SETTLE).await;
        on_schedule(scale.of(100), TIME, async |turn| {
            let Some(driver) = probes.get(turn) else { return Ok(()) };
            sent_at.push(Instant::now());
            driver.submit_stage(1).await
        })
        .await
    };
    let whole = SETTLE + TIME + SETTLE;
    let (sent, ()) = tokio::try_join!(work(&mut busy, scale.of(200_000), whole), probe)?;

    let mut micros = Histogram::<u64>::new(3)?;
    for (driver, sent_at) in probes.iter_mut().zip(sent_at) {
        micros.record(driver.granted(1, 1).await?.saturating_duration_since(sent_at).as_micros() as u64)?;
    }
    finish(busy.into_iter().chain(probes)).await?;
    let quantiles =
        [("launch_p50_ms", 0.5), ("launch_p90_ms", 0.9), ("launch_p99_ms", 0.99), ("launch_max_ms", 1.0)];
    let times = quantiles.map(|(name, quantile)| (name, micros.value_at_quantile(quantile) as f64 / 1e3));
    Ok(times
        .into_iter()
        .chain([("events_per_second_meanwhile", sent as f64 / whole.as_secs_f64())])
        .collect())
}

/// From before the first driver connects until the last has its grant.
pub async fn launches(target: &Target, scale: Scale) -> Result<(Figures, Vec<Driver>)> {
    let (count, began) = (scale.of(1000), Instant::now());
    let drivers = start(target, count, EXECUTORS, count).await?;
    let rate = f64::from(count) * f64::from(EXECUTORS) / began.elapsed().as_secs_f64();
    Ok(([("launches_per_second", rate)].into(), drivers))
}

pub async fn gather(target: &Target, scale: Scale) -> Result<Vec<Driver>> {
    let drivers = start(target, scale.of(10_000), EXECUTORS, STARTED_AT_ONCE).await?;
    sleep(SETTLE).await;
    Ok(drivers)
}

/// The reconnection is timed from the kill, so it includes the start and the reading of the database.
pub async fn crowd(server: &mut Server, scale: Scale) -> Result<Figures> {
    let mut drivers = gather(&server.target, scale).await?;
    // The last of what has happened is stored within a minute, and only then is it idle.
    sleep(IDLE + SETTLE).await;
    let before = server.cpu_seconds()?;
    sleep(IDLE).await;
    let memory = server.memory_mib()?;
    let idle = 100.0 * (server.cpu_seconds()? - before) / IDLE.as_secs_f64();

    let killed = Instant::now();
    server.restart().await?;
    for driver in &mut drivers {
        driver.granted(EXECUTORS, 2).await?;
    }
    let reconnect = killed.elapsed().as_secs_f64();
    // A goodbye is the only way out that does not reconnect for a while.
    finish(drivers).await?;
    Ok([("memory_mib", memory), ("idle_percent_of_a_core", idle), ("reconnect_seconds", reconnect)].into())
}

/// 50 applications start each second, run some tasks, and end 20 seconds later.
pub async fn churn(server: &Server, time: Duration, scale: Scale) -> Result<Vec<(u64, f64)>> {
    let (per_second, began) = (scale.of(50), Instant::now());
    let (mut running, mut readings) = (VecDeque::new(), Vec::new());
    for _ in 0..10 {
        on_schedule(per_second, time / 10, async |turn| {
            let mut driver = Driver::start(&server.target, turn as u32, EXECUTORS, EXECUTORS)?;
            driver.granted(EXECUTORS, 1).await?;
            driver.submit_stage(1000).await?;
            driver.run_tasks().await?;
            running.push_back(driver);
            finish(running.drain(..running.len().saturating_sub(20 * per_second as usize))).await
        })
        .await?;
        readings.push((began.elapsed().as_secs(), server.memory_mib()?));
    }
    finish(running).await.map(|()| readings)
}
