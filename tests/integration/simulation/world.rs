//! What really exists, and the promises that must hold of it.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use apportion::clock::Clock;
use apportion::coordinator::Handle;
use apportion_engine::model::Status;
use apportion_engine::reasons::{ContainerEvent, Exit, ExitCause};
use apportion_engine::*;
use apportion_testkit::driver::{Driver, Work, tasks};
use tokio::sync::{Notify, mpsc};

use super::database::Tables;
use super::network::Uplink;
use super::warm::Warm;

pub const FAULTS_LAST: Duration = Duration::from_secs(60);
const START: Time = Time(1_000_000);
/// How long a container that is charged to nobody, or a wait with no reason, may last while nothing goes wrong.
const GRACE: Millis = Millis::from_secs(60);

pub fn millis(range: std::ops::Range<u64>) -> Millis {
    Millis(fastrand::u64(range))
}

pub struct Container {
    pub owner: usize,
    registers_at: Time,
    pub exits: Option<(Time, ExitCause)>,
    /// A launch that was held up has made it after it was written off. No cap can cover that.
    stray_since: Option<Time>,
}

#[derive(Default)]
pub struct Application {
    pub driver: Driver,
    jobs: Vec<(Time, Work)>,
    pub has_started: bool,
    /// It has finished or died.
    pub has_exited: bool,
    /// The one exception to the promise has come to pass.
    pub may_lose_work: bool,
    pub uplink: Option<Uplink>,
    /// Its executors that its own cluster manager has started.
    attached: u32,
    unexplained_since: Option<Time>,
}

pub struct World {
    pub clock: Clock,
    pub tenants: Tenants,
    pub tables: Tables,
    pub leaders: Vec<Option<Handle>>,
    pub frozen_until: Vec<Time>,
    pub containers: BTreeMap<ContainerId, Container>,
    pub warm: Warm,
    pub watches: Vec<mpsc::UnboundedSender<(ContainerId, ContainerEvent)>>,
    pub applications: Vec<Application>,
    pub tally: BTreeMap<&'static str, u64>,
    /// Some seeds have few faults, and so go deep. Others have many.
    fault_rate: f64,
}

#[derive(Clone)]
pub struct Sim(Arc<(Mutex<World>, Notify)>);

impl Sim {
    pub fn new() -> Self {
        let executors = |count: u64| Amounts::from([("executors", count)]);
        let cluster = TenantSpec {
            max: [("executors", fastrand::u64(2..7)), ("cores", fastrand::u64(4..10))].into(),
            ..TenantSpec::default()
        };
        let tenants = vec![
            TenantSpec { max: executors(fastrand::u64(1..5)), ..TenantSpec::named("a") },
            TenantSpec { guaranteed: executors(fastrand::u64(0..3)), ..TenantSpec::named("b") },
        ];
        let coordinators = fastrand::usize(1..3);
        let world = World {
            clock: Clock::starting_at(START),
            tenants: Tenants::new(cluster, tenants).unwrap(),
            tables: Tables::default(),
            leaders: vec![None; coordinators],
            frozen_until: vec![START; coordinators],
            containers: BTreeMap::new(),
            warm: Warm::new(),
            watches: Vec::new(),
            applications: (0..fastrand::usize(2..5)).map(Application::new).collect(),
            tally: BTreeMap::new(),
            fault_rate: [0.2, 1.0, 3.0][fastrand::usize(..3)],
        };
        Self(Arc::new((Mutex::new(world), Notify::new())))
    }

    pub fn with<T>(&self, look: impl FnOnce(&mut World) -> T) -> T {
        look(&mut self.0.0.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// One step, after which the promises are checked.
    pub fn step<T>(&self, change: impl FnOnce(&mut World) -> T) -> T {
        self.0.1.notify_one();
        self.with(|world| (change(world), world.advance()).0)
    }

    pub fn fault(&self, name: &'static str, chance: f64) -> bool {
        self.with(|world| world.fault(name, chance))
    }

    /// How long a message takes.
    pub async fn latency(&self) {
        tokio::time::sleep(self.with(World::latency).into()).await;
    }

    pub async fn advance_for_ever(&self) -> Infallible {
        loop {
            let (clock, next) = self.with(|world| (world.clock, world.next_change()));
            tokio::select! {
                biased;
                () = self.0.1.notified() => {}
                () = clock.sleep_until(Some(next)) => self.with(World::advance),
            }
        }
    }
}

impl Application {
    fn new(number: usize) -> Self {
        let cores = fastrand::u32(1..3);
        let conf = [
            ("spark.dynamicAllocation.enabled", "true".to_owned()),
            ("spark.dynamicAllocation.executorIdleTimeout", fastrand::u8(0..8).to_string()),
            ("spark.dynamicAllocation.shuffleTracking.timeout", "3s".to_owned()),
            ("spark.dynamicAllocation.initialExecutors", fastrand::u8(0..3).to_string()),
            ("spark.apportion.policy", ["spark", "adaptive"][fastrand::usize(..2)].to_owned()),
            ("spark.executor.cores", cores.to_string()),
        ];
        let mut driver = Driver::default();
        driver.shapes.insert(ProfileId::DEFAULT, Shape { cores: Cores::whole(cores), ..Shape::default() });
        driver.registration = Registration {
            spark_id: number.to_string(),
            tenant: ["a", "b"][fastrand::usize(..2)].to_owned(),
            mode: if fastrand::u8(..3) == 0 { Mode::Attached } else { Mode::Managed },
            conf: conf.into_iter().collect(),
            resume_key: number.to_string(),
            warm_pools: vec![0],
            ..Registration::default()
        };
        let job = |shuffle| {
            let work = tasks(fastrand::u32(1..10), fastrand::u64(1..6));
            (START + millis(0..55_000), if fastrand::bool() { work.writing(shuffle) } else { work })
        };
        Self { driver, jobs: (0..fastrand::u32(1..4)).map(job).collect(), ..Self::default() }
    }

    fn is_managed(&self) -> bool {
        self.driver.registration.mode == Mode::Managed
    }
}

impl World {
    pub fn now(&self) -> Time {
        self.clock.now()
    }

    fn calm_since(&self) -> Time {
        START + Millis::from_secs(FAULTS_LAST.as_secs())
    }

    pub fn note(&mut self, what: &'static str) {
        tracing::debug!(at = (self.now() - START).0, what);
        *self.tally.entry(what).or_default() += 1;
    }

    pub fn fault(&mut self, name: &'static str, chance: f64) -> bool {
        let strikes = self.now() < self.calm_since() && fastrand::f64() < chance * self.fault_rate;
        strikes.then(|| self.note(name)).is_some()
    }

    pub fn latency(&mut self) -> Millis {
        if self.fault("delay", 0.01) { millis(100..3000) } else { millis(1..20) }
    }

    pub fn a_guarantee_may_be_overdue(&self) -> bool {
        let owner = self.tenants.get("b").unwrap();
        owner.spec.guaranteed.get("executors") > Some(0) && self.now() >= START + owner.grace_period
    }

    pub fn is_over(&self) -> bool {
        self.applications.iter().all(|app| app.has_exited)
            && self.containers.is_empty()
            && self.warm.waiting.len() == self.warm.pool.count as usize
            && self.tables.stored.recovered.applications.is_empty()
    }

    pub fn leftovers(&self) -> String {
        let running = self
            .applications
            .iter()
            .filter(|app| !app.has_exited)
            .map(|app| (&app.driver.registration, &app.driver.grant));
        format!(
            "drivers {:?}\ncontainers {:?}\n{:?}",
            running.collect::<Vec<_>>(),
            self.containers.keys(),
            self.tables.stored.recovered
        )
    }

    pub fn create(&mut self, id: ContainerId, owner: usize) {
        if !self.containers.contains_key(&id) {
            let (now, is_managed) = (self.now(), self.applications[owner].is_managed());
            let stray_since = (is_managed && !self.tables.has_intent(id)).then_some(now);
            self.containers.insert(
                id,
                Container { owner, registers_at: now + millis(500..4000), exits: None, stray_since },
            );
            tracing::debug!(?id, owner);
            self.note(if stray_since.is_some() { "stray" } else { "container" });
            if is_managed {
                self.announce(id, ContainerEvent::Present { node: None });
            }
        }
    }

    pub fn announce(&mut self, id: ContainerId, notice: ContainerEvent) {
        let name = self.warm.name_of(id);
        self.watches.retain(|watch| watch.send((name, notice.clone())).is_ok());
    }

    pub fn managed_containers(&self) -> impl Iterator<Item = ContainerId> {
        self.containers
            .iter()
            .filter(|(_, container)| self.applications[container.owner].is_managed())
            .map(|(&id, _)| self.warm.name_of(id))
            .chain(self.warm.waiting.keys().copied())
    }

    /// The coordinator's order to stop a container has arrived.
    pub fn stop(&mut self, name: ContainerId) {
        let now = self.now();
        self.warm.waiting.entry(name).and_modify(|waiting| waiting.0 = waiting.0.min(now + millis(1..3000)));
        let Some(id) = self.named(name) else { return };
        let container = self.containers.get_mut(&id).unwrap();
        let app = &self.applications[container.owner];
        let is_given_up =
            app.driver.executors.get(&id.executor).is_none_or(|executor| executor.status == Status::Released);
        assert!(is_given_up || app.has_exited, "{id:?} is stopped, and its driver has not given it up");
        container.registers_at = Time::NEVER;
        container.exits.get_or_insert((now + millis(1..3000), ExitCause::Evicted));
    }

    fn next_change(&self) -> Time {
        let containers = self
            .containers
            .values()
            .flat_map(|c| [c.registers_at, c.exits.map_or(Time::NEVER, |exit| exit.0)]);
        let drivers = self.applications.iter().filter(|app| app.has_started && !app.has_exited);
        let drivers =
            drivers.flat_map(|app| app.jobs.iter().map(|job| job.0).chain([app.driver.next_task_end()]));
        let warm = self.warm.waiting.values().map(|waiting| waiting.0);
        containers.chain(drivers).chain(warm).fold(self.now() + Millis::from_secs(10), Time::min)
    }

    fn advance(&mut self) {
        self.end_warm();
        self.end_containers();
        self.register_executors();
        (0..self.applications.len()).for_each(|number| self.run_driver(number));
        self.check_caps();
    }

    fn end_containers(&mut self) {
        let now = self.now();
        let ended: Vec<_> =
            self.containers.extract_if(.., |_, c| c.exits.is_some_and(|(at, _)| at <= now)).collect();
        for (id, Container { owner, exits, .. }) in ended {
            let driver = &mut self.applications[owner].driver;
            driver.lose(id.executor);
            let lost_work = std::mem::take(&mut driver.lost_work);
            let cause = exits.unwrap().1;
            // The simulation's own evictions have this cause.
            let is_excused = cause == ExitCause::Vanished
                || self.applications[owner].has_exited
                || self.applications[owner].may_lose_work;
            assert!(!lost_work || is_excused, "releasing {id:?} lost work");
            let cause = if cause == ExitCause::Vanished { ExitCause::Evicted } else { cause };
            if self.applications[owner].is_managed() {
                self.announce(id, ContainerEvent::Exited(Exit::new(cause, format!("{cause:?}"))));
            }
        }
    }

    fn register_executors(&mut self) {
        let now = self.now();
        let due: Vec<_> =
            self.containers.iter().filter(|(_, c)| c.registers_at <= now).map(|(&id, _)| id).collect();
        for id in due {
            let is_evicted_later = self.fault("eviction", 0.05);
            let container = self.containers.get_mut(&id).unwrap();
            let app = &mut self.applications[container.owner];
            container.registers_at = Time::NEVER;
            let may_register = !app.is_managed()
                || (app.driver.grant.starting.contains(&id.executor)
                    && !app.driver.decided.contains(&id.executor));
            if may_register && !app.has_exited {
                assert!(container.stray_since.is_none(), "{id:?} is put to work, and is charged to nobody");
                app.driver.register(id.executor, ProfileId::DEFAULT);
                container.exits = is_evicted_later.then(|| (now + millis(1..20_000), ExitCause::Vanished));
            } else if container.stray_since.is_none() {
                container.exits = Some((now + millis(1..1000), ExitCause::Failed));
            }
        }
    }

    fn run_driver(&mut self, number: usize) {
        let (now, app) = (self.now(), &mut self.applications[number]);
        if !app.has_started || app.has_exited {
            return;
        }
        app.jobs.extract_if(.., |job| job.0 <= now).for_each(|(_, work)| app.driver.submit(work));
        app.driver.schedule(now);
        let is_done = app.jobs.is_empty() && app.driver.is_done();
        let exiting = std::mem::take(&mut app.driver.exiting);
        let has_exited = is_done || self.fault("driver's death", 0.0005);
        self.applications[number].has_exited = has_exited;

        let is_attached = !self.applications[number].is_managed();
        for (id, container) in self.containers.iter_mut().filter(|(_, c)| c.owner == number) {
            // An attached application's goodbye frees its room, so its own cluster manager must have done so first.
            if has_exited && is_attached {
                container.exits = Some((now, ExitCause::Completed));
            } else if has_exited || exiting.contains(&id.executor) {
                container.exits.get_or_insert((now + millis(1..1500), ExitCause::Completed));
            }
        }
        if has_exited {
            self.end_containers();
        } else if is_attached {
            self.top_up(number);
        }
        self.send_events(number, is_done);
        self.check_wait_has_a_reason(number);
    }

    /// An attached application's cluster manager starts what it lacks of its total.
    fn top_up(&mut self, number: usize) {
        let driver = &self.applications[number].driver;
        let is_staying = |id: &ContainerId| {
            driver.executors.get(&id.executor).is_none_or(|executor| executor.status == Status::Active)
        };
        let has = self.containers.iter().filter(|(id, c)| c.owner == number && is_staying(id)).count();
        for _ in has..driver.granted(ProfileId::DEFAULT) as usize {
            self.applications[number].attached += 1;
            let executor = ExecutorId(self.applications[number].attached);
            self.create(ContainerId { app: AppId(1000 + number as u64), executor }, number);
        }
    }

    fn check_wait_has_a_reason(&mut self, number: usize) {
        let (now, calm_since, app) = (self.now(), self.calm_since(), &mut self.applications[number]);
        let has_nothing = !app.driver.is_done()
            && app.driver.executors.is_empty()
            && app.driver.granted(ProfileId::DEFAULT) == 0;
        let since = app.unexplained_since.unwrap_or(now);
        app.unexplained_since = (has_nothing && app.driver.grant.wait.is_none()).then_some(since);
        assert!(
            app.unexplained_since.is_none() || now - since.max(calm_since) < GRACE,
            "driver {number} waits, and is not told why"
        );
    }

    fn check_caps(&self) {
        for spec in self.tenants.iter().map(|tenant| &tenant.spec) {
            let drivers = self
                .containers
                .values()
                .filter(|c| c.stray_since.is_none())
                .map(|c| &self.applications[c.owner].driver);
            let drivers = drivers.filter(|driver| driver.registration.tenant.starts_with(&spec.name));
            let warm = if spec.name.is_empty() { self.warm.charged() } else { 0 };
            let (executors, cores) = drivers.fold((warm, warm), |sum, driver| {
                (sum.0 + 1, sum.1 + u64::from(driver.shapes[&ProfileId::DEFAULT].cores.rounded_up()))
            });
            for (resource, used) in [("executors", executors), ("cores", cores)] {
                assert!(
                    spec.max.get(resource).is_none_or(|max| used <= max),
                    "{:?} has {used} {resource}: {:?}",
                    spec.name,
                    self.containers.keys()
                );
            }
        }
        for (id, since) in
            self.containers.iter().filter_map(|(id, container)| Some((id, container.stray_since?)))
        {
            assert!(
                self.now() - since.max(self.calm_since()) < GRACE,
                "{id:?} is charged to nobody, and is not removed"
            );
        }
    }
}
