//! What a grant costs the engine: on an empty cluster, and on a large one that is full and contended.
#![allow(clippy::unwrap_used, reason = "a benchmark")]

use std::collections::VecDeque;
use std::time::Instant;

use apportion_engine::model::Event;
use apportion_engine::output::{Effect, Message};
use apportion_engine::reasons::{ContainerEvent, Exit, ExitCause};
use apportion_engine::*;
use apportion_testkit::preemption::{Holder, Preemption};

const APPLICATIONS_PER_TENANT: u64 = 10;
const WANTS: u64 = 10;

struct Cluster {
    engine: Engine,
    tenants: u64,
    applications: u64,
    containers: VecDeque<ContainerId>,
    grants: u64,
}

impl Cluster {
    /// Tenants stand in groups of ten, with different weights, and each is guaranteed a fifth of what it wants.
    fn new(tenants: u64, executors: u64) -> Self {
        let tenant = |number| TenantSpec {
            guaranteed: [("executors", APPLICATIONS_PER_TENANT * WANTS / 5)].into(),
            weight: Some((1 + number % 3) as f64),
            ..TenantSpec::named(&Self::tenant_name(number))
        };
        let max = [("executors", executors), ("cores", executors * 4), ("memory", executors * 8192)].into();
        let tree =
            Tenants::new(TenantSpec { max, ..TenantSpec::default() }, (0..tenants).map(tenant).collect());
        let engine = Engine::new(tree.unwrap(), Options::default());
        Self { engine, tenants, applications: 0, containers: VecDeque::new(), grants: 0 }
    }

    fn tenant_name(number: u64) -> String {
        format!("group{}/tenant{number}", number / 10)
    }

    /// Executors are of four sizes.
    fn add_application(&mut self) {
        let number = self.applications;
        self.applications += 1;
        let conf = [
            ("spark.dynamicAllocation.enabled", "true".to_owned()),
            ("spark.dynamicAllocation.initialExecutors", WANTS.to_string()),
            ("spark.executor.cores", (1 + number / self.tenants % 4).to_string()),
        ];
        let (tenant, resume_key) = (Self::tenant_name(number % self.tenants), format!("{number:064}"));
        let registration =
            Registration { tenant, resume_key, conf: conf.into_iter().collect(), ..Default::default() };
        self.engine.handle_hello(Time(0), registration, Arrival::NEW).unwrap();
    }

    /// Launches, registrations, releases and exits all take no time, and are all timed.
    fn run_to_rest(&mut self) {
        let (engine, now) = (&mut self.engine, Time(0));
        while let Some(effects) = Some(engine.poll_output(now).effects).filter(|effects| !effects.is_empty())
        {
            for effect in effects {
                match effect {
                    Effect::Launch(launch) => {
                        let container = launch.container;
                        engine.handle_launched(now, container, Ok(()));
                        engine.handle_events(
                            now,
                            container.app,
                            &[Event::ExecutorAdded(container.executor, launch.profile)],
                        );
                        self.containers.push_back(container);
                        self.grants += 1;
                    }
                    Effect::Tell(app, Message::Release(release)) => {
                        engine.handle_release_answer(now, app, release.mode, &release.executors, &[]);
                    }
                    Effect::Stop(container) => engine.handle_container_event(
                        now,
                        container,
                        ContainerEvent::Exited(Exit::new(ExitCause::Evicted, "")),
                    ),
                    Effect::Tell(..) | Effect::CleanUp(_) | Effect::Forget(_) => {}
                }
            }
        }
    }

    fn fill(&mut self) {
        (0..self.tenants * APPLICATIONS_PER_TENANT).for_each(|_| self.add_application());
        self.run_to_rest();
    }

    fn microseconds_per_grant(&mut self, work: impl FnOnce(&mut Self)) -> f64 {
        let (start, before) = (Instant::now(), self.grants);
        work(self);
        start.elapsed().as_secs_f64() * 1e6 / (self.grants - before) as f64
    }

    /// Executors end one at a time, and each is granted again before the next.
    fn churn(&mut self) {
        for _ in 0..20_000 {
            let container = self.containers.pop_front().unwrap();
            self.engine.handle_container_event(
                Time(0),
                container,
                ContainerEvent::Exited(Exit::new(ExitCause::Evicted, "")),
            );
            self.run_to_rest();
        }
    }

    /// Applications come one at a time, and each takes its share from the others.
    fn preempt(&mut self) {
        for _ in 0..self.tenants {
            self.add_application();
            self.run_to_rest();
        }
    }
}

fn median(measure: impl Fn() -> f64) -> f64 {
    let mut costs = [(); 7].map(|()| measure());
    costs.sort_by(f64::total_cmp);
    costs[3]
}

/// With capacity for half of what is wanted.
fn contended(tenants: u64, work: fn(&mut Cluster)) -> f64 {
    median(|| {
        let mut cluster = Cluster::new(tenants, tenants * APPLICATIONS_PER_TENANT * WANTS / 2);
        cluster.fill();
        cluster.microseconds_per_grant(work)
    })
}

fn milliseconds_to_preempt_half(executors: u64, holder: Holder) -> f64 {
    median(|| {
        let mut preemption = Preemption::prepare(executors, holder);
        let start = Instant::now();
        preemption.run();
        start.elapsed().as_secs_f64() * 1e3
    })
}

fn main() {
    let empty = median(|| Cluster::new(100, 10_000).microseconds_per_grant(Cluster::fill));
    println!(
        "100 tenants, 1,000 applications, empty: {:.0} executors a second ({empty:.1} µs each)",
        1e6 / empty
    );
    for (name, work) in
        [("granting freed capacity", Cluster::churn as fn(&mut _)), ("preempting", Cluster::preempt)]
    {
        let (small, large) = (contended(100, work), contended(1000, work));
        println!(
            "full and contended, {name}: {small:.1} µs at that size, {large:.1} µs at ten times it ({:.1}x the empty cluster's)",
            large / empty
        );
    }
    for holder in [Holder::Idle, Holder::Busy, Holder::Silent] {
        let [small, large] =
            [10_000, 100_000].map(|executors| milliseconds_to_preempt_half(executors, holder));
        println!(
            "preempting half from a holder that is {holder:?}: {small:.0} ms of 10,000 executors, {large:.0} ms of 100,000 ({:.1}x)",
            large / small
        );
    }
}
