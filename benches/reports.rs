//! How long each command and page takes with few and with very many applications, and what that does to decisions.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "a benchmark")]

#[allow(unused, reason = "the tests use the rest")]
#[path = "../tests/integration/support/mod.rs"]
mod support;

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use support::database::Database;
use support::driver::{Driver, attached};
use support::service::Service;

fn median_of_five<T>(ask: impl Fn() -> T) -> Duration {
    let mut times = [(); 5].map(|()| {
        let start = Instant::now();
        ask();
        start.elapsed()
    });
    times.sort();
    times[2]
}

/// Ten to a tenant. Each wants ten executors and has five at work, and their tenant's max keeps some of them waiting.
async fn with_applications(applications: usize) {
    let tenants = applications / 10;
    let tenant = |number| format!("group{}/tenant{}", number % tenants / 10, number % tenants);
    let tables: String = (0..tenants)
        .map(|number| format!("[[tenants]]\nname = \"{}\"\nmax = {{ executors = 95 }}\n", tenant(number)))
        .collect();
    let service =
        &Service::start(&format!("[cluster]\nadapter = \"none\"\n{tables}[[tenants]]\nname = \"default\""));
    let start_one = async |number: usize| {
        let driver = Driver::connect(service, attached(&number.to_string(), &tenant(number), 10)).await;
        driver.work(5, 5, 100).await;
        driver
    };
    let mut drivers = Vec::new();
    for first in (0..applications).step_by(100) {
        drivers.extend(join_all((first..first + 100).map(start_one)).await);
    }

    let (token, last) = (service.token(), format!("app-{}", applications - 1));
    let ask = |what: &str| match what.starts_with('/') {
        true => assert!(service.get(what, Some(&token)).contains("200 OK")),
        false => drop(service.run(what)),
    };
    let questions = [
        "status",
        "status --json",
        &format!("explain {last}"),
        "usage",
        "/metrics",
        "/",
        &format!("/applications/{last}"),
    ];
    let times = questions.map(|what| format!("{what} {:.0?}", median_of_five(|| ask(what))));
    println!("{applications} applications: {}", times.join(", "));

    let (is_done, runtime) = (AtomicBool::new(false), tokio::runtime::Handle::current());
    let first_grants = |name: &str| {
        let mut times: Vec<_> = (0..200)
            .map(|number| runtime.block_on(first_grant(service, format!("{name}{number}"))))
            .collect();
        times.sort();
        format!("median {:.1?}, 99th percentile {:.1?}", times[100], times[198])
    };
    tokio::task::block_in_place(|| {
        let quiet = first_grants("quiet");
        std::thread::scope(|scope| {
            scope.spawn(|| {
                questions
                    .iter()
                    .cycle()
                    .take_while(|_| !is_done.load(Ordering::Relaxed))
                    .for_each(|what| ask(what))
            });
            println!(
                "  connect to first grant: {quiet}; while those are asked without a pause: {}",
                first_grants("busy")
            );
            is_done.store(true, Ordering::Relaxed);
        });
    });
}

async fn first_grant(service: &Service, name: String) -> Duration {
    tokio::time::sleep(Duration::from_millis(10)).await;
    let start = Instant::now();
    Driver::connect(service, attached(&name, "", 1)).await.granted(1).await;
    start.elapsed()
}

/// 100,000 applications of ten executors each, over 30 days. Usage is stored by the application and the hour.
async fn with_history(database: Database) {
    let service = Service::start(&format!("{}[cluster]\nadapter = \"none\"", database.setting()));
    let first_hour = std::time::SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() / 3600 - 700;
    let history = format!(
        "WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 100000) \
         INSERT INTO applications SELECT n, 'app-' || n, 'job ' || n % 999, 'tenant' || n % 100, 'user' || n % 500, '{{}}', 0, 0, '', 99999999999999 FROM numbers; \
         INSERT INTO usage SELECT ({first_hour} + id / 143) * 3600000, id, tenant, user_name, 1 + id % 4, 4096, \
           id % 9973, id * 7, id % 7919, id % 104729, id % 13, id % 101, id % 5003, 0 FROM applications"
    );
    database.execute(&history).await;
    let questions = ["--by tenant", "--by user", "--by app", "--by app --csv", "--by app --json"];
    let times = questions
        .map(|by| format!("{by} {:.0?}", median_of_five(|| service.run(&format!("usage --since 30d {by}")))));
    println!(
        "usage of a million executors, {}: {}",
        database.location.to_string().split(' ').next().unwrap(),
        times.join(", ")
    );
}

#[tokio::main]
async fn main() {
    apportion::server::allow_many_connections().unwrap();
    for applications in [100, 10_000] {
        with_applications(applications).await;
    }
    for database in [Some(Database::sqlite()), Database::postgres()].into_iter().flatten() {
        with_history(database).await;
    }
}
