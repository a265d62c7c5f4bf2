//! A tenant can hurt only itself, and a guarantee is met with or without the holder's consent.
//!
//! Each test has a real coordinator, drivers that speak gRPC with their tenant's token, and an external adapter. It is
//! judged by what the adapter ran and what the drivers were asked, and never by the coordinator's own accounts.

mod adapter;
mod application;
mod guarantees;
mod neighbours;
mod restarts;
mod sizes;

use std::time::{Duration, Instant};

use adapter::Adapter;
use application::{Application, Conduct};
use apportion_proto::{Hello, Mode};

use crate::support::driver::{attached, hello};
use crate::support::service::Service;
use crate::support::wait_for_within;

/// Tenant `b` is guaranteed half of the cluster's executors, and `a` and `c` nothing.
const TENANTS: &str = r#"
[[tenants]]
name = "a"
[[tenants]]
name = "b"
guaranteed = { executors = 5 }
[[tenants]]
name = "c"
"#;

/// A cluster of 10 executors and 100g.
struct Cluster {
    service: Service,
    adapter: Adapter,
}

impl Cluster {
    /// With [`TENANTS`], and a grace period of one second.
    async fn start() -> Self {
        Self::start_with("grace_period = '1s'", TENANTS).await
    }

    /// `settings` are further keys of `[cluster]`.
    async fn start_with(settings: &str, tenants: &str) -> Self {
        let adapter = Adapter::start().await;
        let service = Service::start(&format!(
            "[cluster]\nmax = {{ executors = 10, memory = '100g' }}\n{}\n{settings}\n{tenants}",
            adapter.settings()
        ));
        service.wait_until_it_leads();
        Self { service, adapter }
    }

    async fn submit(&self, hello: Hello, conduct: Conduct) -> Application {
        let token = self.service.create_token(&format!("--tenant {0} --user {0}", hello.tenant));
        Application::start(self, token, hello, conduct).await
    }

    /// Returns once the application has a task on each of the executors that it asks for.
    async fn run(&self, hello: Hello, conduct: Conduct) -> Application {
        let application = self.submit(hello, conduct).await;
        eventually("the application runs all its tasks", || application.runs_all_tasks());
        application
    }
}

fn managed(name: &str, tenant: &str, instances: u32) -> Hello {
    Hello { tenant: tenant.to_owned(), ..hello(name, instances) }
}

fn observed(name: &str, tenant: &str, instances: u32) -> Hello {
    Hello { mode: Mode::Observe.into(), ..attached(name, tenant, instances) }
}

fn in_cluster_mode(mut hello: Hello, driver_memory: &str) -> Hello {
    hello.conf.insert("spark.submit.deployMode".to_owned(), "cluster".to_owned());
    hello.conf.insert("spark.driver.memory".to_owned(), driver_memory.to_owned());
    hello
}

/// The limit is far above every grace period and timeout that these tests set, and far below the defaults.
fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for_within(25, what, || holds().then_some(()));
}

/// For what must not happen: checks throughout a time that is long enough for a grace period to run out.
fn throughout_a_grace_period(mut check: impl FnMut()) {
    let start = Instant::now();
    eventually("a grace period has passed", || {
        check();
        start.elapsed() > Duration::from_millis(2500)
    });
}
