//! How long grants stop when the leader of two is lost, with a new driver that starts at that moment.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "a benchmark")]

#[allow(unused, reason = "the tests use the rest")]
#[path = "../tests/integration/support/mod.rs"]
mod support;

use std::time::{Duration, Instant};

use rustix::process::Signal;
use support::database::Database;
use support::driver::is_granted_within;
use support::service::Service;

fn main() {
    for (name, signal) in [("SIGTERM", Signal::TERM), ("SIGKILL", Signal::KILL), ("SIGSTOP", Signal::STOP)] {
        let mut times = Vec::new();
        for _ in 0..5 {
            let Some(database) = Database::postgres() else { return };
            let leader = Service::start(&format!("{}[cluster]\nadapter = \"none\"", database.setting()));
            let standby = leader.standby();
            let (addresses, start) = (format!("{},{}", leader.address(), standby.address()), Instant::now());
            leader.signal(signal);
            assert!(is_granted_within(Duration::from_secs(60), &addresses, &leader.token()));
            times.push(start.elapsed());
        }
        times.sort();
        println!("{name}: grants resume after {:.1?} (median of 5; the longest {:.1?})", times[2], times[4]);
    }
}
