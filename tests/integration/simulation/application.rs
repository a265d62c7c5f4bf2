//! One simulated application: what kind it is, how its driver behaves, and what has happened to it.

use std::collections::{BTreeMap, BTreeSet};

use apportion_engine::model::Status;
use apportion_engine::*;
use apportion_testkit::driver::{Driver, Work, tasks};

use super::conduct::Conduct;
use super::network::Uplink;
use super::world::{START, millis, pick};

/// More executors than any simulated cluster has.
const TOO_MANY: u32 = 8;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Phase {
    #[default]
    NotSubmitted,
    Queued,
    /// Its driver has not been welcomed yet.
    Starting,
    Running,
    /// Its driver has finished or died.
    Exited,
}

#[derive(Default)]
pub struct Application {
    pub driver: Driver,
    pub conduct: Conduct,
    pub uses_queue: bool,
    /// Its driver takes one core of the cluster.
    pub is_in_cluster_mode: bool,
    pub is_adaptive: bool,
    pub min_executors: u32,
    pub max_executors: u32,
    /// Jobs that are still to be submitted, and when.
    pub jobs: Vec<(Time, Work)>,
    pub phase: Phase,
    /// The resume key of its admitted queue ticket.
    pub ticket_key: Option<String>,
    pub uplink: Option<Uplink>,
    /// How many executors its own cluster manager has started.
    pub own_launches: u32,
    /// Executors that it keeps, and has reported as given up.
    pub hidden: BTreeSet<ExecutorId>,

    // What the invariants remember.
    /// When the coordinator first asked for each executor.
    pub asked_at: BTreeMap<ExecutorId, Time>,
    /// Executors that are leaving, or have left, for another application.
    pub preempted: BTreeSet<ExecutorId>,
    /// Executors that were rightly killed.
    pub killed: BTreeSet<ExecutorId>,
    /// The most executors that it has had or been granted at once.
    pub peak: u32,
    /// The coordinator may have stopped charging it for what it holds.
    pub may_overshoot: bool,
    /// An executor has registered after the grant that it was started under was lowered.
    pub had_late_executor: bool,
    pub unexplained_since: Option<Time>,
    /// Since when it has lacked its first, second and later executor, while its tenant's guarantee covered that one.
    pub owed_since: BTreeMap<u32, Time>,
}

impl Application {
    pub fn new(number: usize, tenant: &str, conduct: Conduct, grace_period: Millis) -> Self {
        let mode = conduct.pick_mode();
        let max_executors = if conduct.is_greedy() { TOO_MANY } else { fastrand::u32(1..TOO_MANY) };
        let mut application = Self {
            conduct,
            uses_queue: conduct == Conduct::NeverStarts || fastrand::u8(..4) == 0,
            // Any more drivers could fill the smallest cluster, and leave no core for an executor.
            is_in_cluster_mode: mode != Mode::Managed && number < 2 && fastrand::bool(),
            is_adaptive: fastrand::bool(),
            min_executors: if conduct.is_greedy() { fastrand::u32(2..TOO_MANY) } else { pick(&[0, 0, 0, 1]) },
            max_executors,
            jobs: jobs(tenant, mode, conduct, grace_period),
            ..Self::default()
        };
        let cores = fastrand::u32(1..3);
        let conf = [
            ("spark.dynamicAllocation.enabled", "true".to_owned()),
            ("spark.dynamicAllocation.executorIdleTimeout", fastrand::u8(0..8).to_string()),
            ("spark.dynamicAllocation.shuffleTracking.timeout", "3s".to_owned()),
            ("spark.dynamicAllocation.initialExecutors", fastrand::u32(0..3).min(max_executors).to_string()),
            ("spark.dynamicAllocation.minExecutors", application.min_executors.to_string()),
            ("spark.dynamicAllocation.maxExecutors", max_executors.to_string()),
            ("spark.apportion.policy", if application.is_adaptive { "adaptive" } else { "spark" }.to_owned()),
            ("spark.executor.cores", cores.to_string()),
            (
                "spark.submit.deployMode",
                if application.is_in_cluster_mode { "cluster" } else { "client" }.to_owned(),
            ),
        ];
        let driver = &mut application.driver;
        driver.shapes.insert(ProfileId::DEFAULT, Shape { cores: Cores::whole(cores), ..Shape::default() });
        driver.registration = Registration {
            spark_id: number.to_string(),
            tenant: tenant.to_owned(),
            mode,
            conf: conf.into_iter().collect(),
            resume_key: number.to_string(),
            warm_pools: vec![0],
            ..Registration::default()
        };
        application
    }

    pub fn tenant(&self) -> &str {
        &self.driver.registration.tenant
    }

    pub fn mode(&self) -> Mode {
        self.driver.registration.mode
    }

    pub fn is_managed(&self) -> bool {
        self.mode() == Mode::Managed
    }

    pub fn has_exited(&self) -> bool {
        self.phase == Phase::Exited
    }

    /// An observed application is honest, and yet ignores every cap.
    pub fn is_well_behaved(&self) -> bool {
        self.conduct == Conduct::Honest && self.mode() != Mode::Observe
    }

    pub fn executor_cores(&self) -> u32 {
        self.driver.shapes[&ProfileId::DEFAULT].cores.rounded_up()
    }

    pub fn granted(&self) -> u32 {
        self.driver.granted(ProfileId::DEFAULT)
    }

    /// The executors that its open tasks could use.
    pub fn need(&self) -> u32 {
        self.driver.unfinished_tasks().div_ceil(self.executor_cores()).min(self.max_executors)
    }

    /// How many executors it asks of its own cluster manager.
    pub fn own_target(&self) -> u32 {
        match self.mode() {
            Mode::Managed => 0,
            Mode::Observe => self.need(),
            Mode::Attached if self.conduct == Conduct::Greedy => TOO_MANY,
            Mode::Attached => self.granted(),
        }
    }

    /// Spark's own allocator, with no idle timeout.
    pub fn release_unneeded_executors(&mut self) {
        if self.need() > 0 {
            return;
        }
        for (&id, executor) in &mut self.driver.executors {
            if executor.status == Status::Active {
                executor.status = Status::Released;
                self.driver.exiting.push(id);
            }
        }
    }

    /// The names under which the tally counts applications of its kind.
    pub fn kinds(&self) -> Vec<&'static str> {
        let mut kinds = Vec::new();
        if self.mode() == Mode::Observe {
            kinds.push("observed application");
        }
        if self.is_in_cluster_mode {
            kinds.push(if self.uses_queue {
                "queued cluster-mode driver"
            } else {
                "unqueued cluster-mode driver"
            });
        }
        kinds
    }
}

/// A few short jobs, and outside tenant b sometimes one whose tasks outlast the grace period.
fn jobs(tenant: &str, mode: Mode, conduct: Conduct, grace_period: Millis) -> Vec<(Time, Work)> {
    let mut jobs = Vec::new();
    for shuffle in 0..fastrand::u32(1..4) {
        let mut work = tasks(fastrand::u32(1..10), fastrand::u64(1..6));
        if mode != Mode::Observe && fastrand::bool() {
            work = work.writing(shuffle);
        }
        jobs.push((START + millis(0..55_000), work));
    }
    // A long grace period makes a seed costly, so those get fewer long tasks.
    let chance = if grace_period < Millis::from_secs(60) { 0.6 } else { 0.05 };
    if conduct != Conduct::Honest && fastrand::f64() < chance {
        // It takes the cluster first, and would keep it until long after a guarantee is due.
        let seconds = grace_period.0 / 1000 + fastrand::u64(80..130);
        jobs.push((START, tasks(12, seconds)));
    } else if tenant != "b" && fastrand::f64() < chance {
        let seconds = grace_period.0 / 1000 + fastrand::u64(10..40);
        jobs.push((START + millis(0..15_000), tasks(fastrand::u32(2..7), seconds)));
    }
    jobs
}
