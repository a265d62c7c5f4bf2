//! A real coordinator, timed through gRPC, with authentication and the store on.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "a benchmark")]

#[allow(unused, reason = "the tests use the rest")]
#[path = "../tests/integration/support/mod.rs"]
mod support;

use std::time::{Duration, Instant};

use apportion_proto::event::Kind;
use apportion_proto::session_request::Message as Up;
use apportion_proto::{Event, Events, Hello, Outcome, Stage, Task};
use futures_util::future::join_all;
use support::database::Database;
use support::driver::Driver;
use support::service::Service;
use support::wait_until;

const NO_ADAPTER: &str = "[cluster]\nadapter = \"none\"";

fn attached(name: usize, executors: u32) -> Hello {
    support::driver::attached(&name.to_string(), "", executors)
}

async fn ingest() {
    const TASKS: u32 = 2_000_000;
    let service = Service::start(NO_ADAPTER);
    let driver = Driver::connect(&service, attached(0, 1)).await;
    driver.send_event(Kind::StageSubmitted(Stage { tasks: TASKS, ..Stage::default() })).await;
    let before = service.cpu_seconds();
    for first in (0..TASKS).step_by(32) {
        let task = |index: u32| Task {
            id: index.into(),
            index,
            executor: 1,
            outcome: Outcome::Succeeded.into(),
            ..Task::default()
        };
        let kinds = (first..first + 32)
            .flat_map(|index| [Kind::TaskStarted(task(index)), Kind::TaskEnded(task(index))]);
        driver
            .send(Up::Events(Events { events: kinds.map(|kind| Event { kind: Some(kind) }).collect() }))
            .await;
    }
    wait_until("all are taken in", || service.status()["applications"][0]["tasks"]["pending"] == 0);
    let rate = f64::from(2 * TASKS) / (service.cpu_seconds() - before);
    println!("gRPC: {:.1} million task events per coordinator CPU-second, in batches of 64", rate / 1e6);
}

fn median(mut times: Vec<Duration>) -> Duration {
    times.sort();
    times[times.len() / 2]
}

async fn admit(database: Database, applications: usize) {
    let service = &Service::start(&format!("{}{NO_ADAPTER}", database.setting()));
    let start_one = |name| async move {
        let (start, mut driver) = (Instant::now(), Driver::connect(service, attached(name, 10)).await);
        driver.granted(10).await;
        (driver, start.elapsed())
    };
    let mut alone = Vec::new();
    for name in applications..applications + 21 {
        alone.push(start_one(name).await.1);
    }
    let (start, mut drivers) = (Instant::now(), Vec::new());
    for first in (0..applications).step_by(100) {
        drivers.extend(join_all((first..first + 100).map(start_one)).await);
    }
    let rate = applications as f64 / start.elapsed().as_secs_f64();
    let kind = database.location.to_string();
    let kind = kind.split(' ').next().unwrap();
    println!(
        "{kind}, {applications} applications: {rate:.0} admitted a second; connect to first grant {:.1?}",
        median(alone)
    );
}

#[tokio::main]
async fn main() {
    apportion::cli::allow_many_connections().unwrap();
    ingest().await;
    for applications in [100, 10_000] {
        for database in [Some(Database::sqlite()), Database::postgres()].into_iter().flatten() {
            admit(database, applications).await;
        }
    }
}
