//! What really exists, and how it changes.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use apportion::clock::Clock;
use apportion::coordinator::Handle;
use apportion_engine::model::Status;
use apportion_engine::reasons::{ContainerEvent, Exit, ExitCause};
use apportion_engine::*;
use tokio::sync::{Notify, mpsc};

use super::application::{Application, Phase};
use super::conduct::Conduct;
use super::database::Tables;
use super::invariants::{Guarantee, SLACK};
use super::warm::Warm;

pub const FAULTS_LAST: Duration = Duration::from_secs(60);
pub const START: Time = Time(1_000_000);
/// How long the effects of one fault may last: the longest partition, and the reconnection after it.
const AFTERMATH: Millis = Millis::from_secs(35);

pub fn pick<T: Copy>(choices: &[T]) -> T {
    choices[fastrand::usize(..choices.len())]
}

pub fn millis(range: std::ops::Range<u64>) -> Millis {
    Millis(fastrand::u64(range))
}

pub struct Container {
    pub owner: usize,
    registers_at: Time,
    pub exits: Option<(Time, ExitCause)>,
    /// A launch that was held up has made it after it was written off. No cap can cover that.
    pub stray_since: Option<Time>,
}

pub struct World {
    pub clock: Clock,
    pub tenants: Tenants,
    pub guarantees: Vec<Guarantee>,
    pub grace_period: Millis,
    pub absence_timeout: Millis,
    pub tables: Tables,
    pub leaders: Vec<Option<Handle>>,
    pub frozen_until: Vec<Time>,
    pub containers: BTreeMap<ContainerId, Container>,
    /// Containers that a deposed leader's call made, which its successor may already have found to be missing.
    pub late_launches: Vec<ContainerId>,
    pub warm: Warm,
    pub watches: Vec<mpsc::UnboundedSender<(ContainerId, ContainerEvent)>>,
    pub applications: Vec<Application>,
    pub tally: BTreeMap<&'static str, u64>,
    /// Until when a fault may still hold messages up.
    pub disturbed_until: Time,
    /// Some seeds have no faults or few, and so go deep. Others have many.
    fault_rate: f64,
}

#[derive(Clone)]
pub struct Sim(Arc<(Mutex<World>, Notify)>);

impl Sim {
    pub fn new(has_bad_drivers: bool) -> Self {
        let grace_period = if fastrand::u8(..3) == 0 { Millis::from_secs(120) } else { millis(2000..20_000) };
        let application = |number| {
            // Tenant b always behaves, so that most seeds have a guarantee to check.
            let tenant = pick(&["a", "a", "b", "b", "c"]);
            let is_bad = has_bad_drivers && tenant != "b" && fastrand::u8(..3) > 0;
            let conduct = if is_bad { Conduct::any_bad() } else { Conduct::Honest };
            Application::new(number, tenant, conduct, grace_period)
        };
        let applications: Vec<_> = (0..fastrand::usize(2..5)).map(application).collect();
        let tenants = tenants(&applications, grace_period);
        let coordinators = fastrand::usize(1..3);
        let world = World {
            clock: Clock::starting_at(START),
            guarantees: tenants.iter().filter_map(|tenant| Guarantee::of(&tenant.spec)).collect(),
            tenants,
            grace_period,
            absence_timeout: Millis::from_secs(pick(&[10, 120, 120, 120])),
            tables: Tables::default(),
            leaders: vec![None; coordinators],
            frozen_until: vec![START; coordinators],
            containers: BTreeMap::new(),
            late_launches: Vec::new(),
            warm: Warm::new(),
            watches: Vec::new(),
            applications,
            tally: BTreeMap::new(),
            disturbed_until: Time(0),
            fault_rate: pick(&[0.0, 0.2, 1.0, 3.0]),
        };
        Self(Arc::new((Mutex::new(world), Notify::new())))
    }

    pub fn with<T>(&self, look: impl FnOnce(&mut World) -> T) -> T {
        look(&mut self.0.0.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// One step, after which the invariants are checked.
    pub fn step<T>(&self, change: impl FnOnce(&mut World) -> T) -> T {
        self.0.1.notify_one();
        self.with(|world| (change(world), world.advance()).0)
    }

    pub fn fault(&self, name: &'static str, chance: f64) -> bool {
        self.with(|world| world.fault(name, chance))
    }

    pub fn note(&self, what: &'static str) {
        self.with(|world| world.note(what));
    }

    /// A coordinator that leads or has led, as a driver would find by trying an address.
    pub fn any_leader(&self) -> Option<Handle> {
        self.with(|world| world.leaders[fastrand::usize(..world.leaders.len())].clone())
    }

    pub async fn until(&self, holds: impl Fn(&World) -> bool) {
        while !self.with(|world| holds(world)) {
            tokio::time::sleep(Duration::from_secs(5)).await;
        }
    }

    /// How long a message takes.
    pub async fn latency(&self) {
        tokio::time::sleep(self.with(World::latency).into()).await;
    }

    pub async fn advance_for_ever(&self) -> ! {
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

fn tenants(applications: &[Application], grace_period: Millis) -> Tenants {
    let executors = |count: u64| Amounts::from([("executors", count)]);
    let max_executors = fastrand::u64(2..7);
    let of_b = pick(&[0, 1, 2, 2, 3]).min(max_executors);
    let of_c = fastrand::u64(0..2).min(max_executors - of_b);
    // The guarantees count executors, so the cores must be enough for all of them and their tenants' drivers.
    let drivers = applications.iter().filter(|app| app.is_in_cluster_mode && app.tenant() != "a").count();
    let max_cores = fastrand::u64(4..10).max(2 * (of_b + of_c) + drivers as u64);
    let cluster = TenantSpec {
        max: [("executors", max_executors), ("cores", max_cores)].into(),
        grace_period: Some(grace_period),
        ..TenantSpec::default()
    };
    let tenants = vec![
        TenantSpec {
            max: executors(fastrand::u64(1..7)),
            max_applications: pick(&[None, None, None, Some(1)]),
            ..TenantSpec::named("a")
        },
        TenantSpec { guaranteed: executors(of_b), ..TenantSpec::named("b") },
        TenantSpec { guaranteed: executors(of_c), ..TenantSpec::named("c") },
    ];
    Tenants::new(cluster, tenants).unwrap()
}

impl World {
    pub fn now(&self) -> Time {
        self.clock.now()
    }

    pub fn calm_since(&self) -> Time {
        START + Millis::from_secs(FAULTS_LAST.as_secs())
    }

    pub fn note(&mut self, what: &'static str) {
        tracing::debug!(at = (self.now() - START).0, what);
        *self.tally.entry(what).or_default() += 1;
    }

    pub fn fault(&mut self, name: &'static str, chance: f64) -> bool {
        let strikes = self.now() < self.calm_since() && fastrand::f64() < chance * self.fault_rate;
        if strikes {
            self.note(name);
            self.disturbed_until = self.now() + AFTERMATH;
        }
        strikes
    }

    pub fn latency(&mut self) -> Millis {
        if self.fault("delay", 0.01) { millis(100..3000) } else { millis(1..20) }
    }

    pub fn is_over(&self) -> bool {
        self.applications.iter().all(Application::has_exited)
            && self.containers.is_empty()
            && self.warm.waiting.len() == self.warm.pool.count as usize
            && self.tables.stored.recovered.applications.is_empty()
    }

    /// The seed's set-up, for whoever reads its log.
    pub fn describe(&self) -> String {
        let mut lines = vec![format!("grace period {}, fault rate {}", self.grace_period, self.fault_rate)];
        for TenantSpec { name, max, guaranteed, .. } in self.tenants.iter().map(|tenant| &tenant.spec) {
            lines.push(format!("tenant {name:?}: max {max:?}, guaranteed {guaranteed:?}"));
        }
        for (number, app) in self.applications.iter().enumerate() {
            let (tenant, mode, conf) = (app.tenant(), app.mode(), &app.driver.registration.conf);
            lines.push(format!("driver {number}: {tenant}, {mode:?}, {:?}, {conf:?}", app.conduct));
        }
        lines.join("\n")
    }

    pub fn leftovers(&self) -> String {
        let running = self
            .applications
            .iter()
            .filter(|app| !app.has_exited())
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
        self.check_kill(self.containers[&id].owner, id.executor);
        let container = self.containers.get_mut(&id).unwrap();
        container.registers_at = Time::NEVER;
        container.exits.get_or_insert((now + millis(1..3000), ExitCause::Evicted));
    }

    fn next_change(&self) -> Time {
        let containers = self
            .containers
            .values()
            .flat_map(|c| [c.registers_at, c.exits.map_or(Time::NEVER, |exit| exit.0)]);
        let drivers = self.applications.iter().filter(|app| app.phase == Phase::Running);
        let drivers =
            drivers.flat_map(|app| app.jobs.iter().map(|job| job.0).chain([app.driver.next_task_end()]));
        let warm = self.warm.waiting.values().map(|waiting| waiting.0);
        containers.chain(drivers).chain(warm).fold(self.now() + Millis::from_secs(10), Time::min)
    }

    fn advance(&mut self) {
        self.find_strays();
        self.end_warm();
        self.end_containers();
        self.register_executors();
        (0..self.applications.len()).for_each(|number| self.run_driver(number));
        self.check_invariants();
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
            let app = &self.applications[owner];
            let is_excused =
                cause == ExitCause::Vanished || app.has_exited() || app.killed.contains(&id.executor);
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
            if may_register && !app.has_exited() {
                assert!(container.stray_since.is_none(), "{id:?} is put to work, and is charged to nobody");
                let active =
                    app.driver.executors.values().filter(|e| e.status == model::Status::Active).count();
                app.had_late_executor |= !app.is_managed() && active >= app.granted() as usize;
                app.driver.register(id.executor, ProfileId::DEFAULT);
                container.exits = is_evicted_later.then(|| (now + millis(1..20_000), ExitCause::Vanished));
            } else if container.stray_since.is_none() {
                container.exits.get_or_insert((now + millis(1..1000), ExitCause::Failed));
            }
        }
    }

    /// A driver that misbehaves stays for as long as it could hurt another: until the others have finished, or until a
    /// guarantee that it starved would have been found out.
    fn may_bad_drivers_leave(&self) -> bool {
        self.now() > self.calm_since() + AFTERMATH + self.grace_period + SLACK + Millis::from_secs(20)
            || self.applications.iter().all(|app| app.conduct != Conduct::Honest || app.has_exited())
    }

    fn run_driver(&mut self, number: usize) {
        let app = &self.applications[number];
        let is_bad = app.conduct != Conduct::Honest;
        let is_dismissed = is_bad && self.may_bad_drivers_leave();
        if app.phase != Phase::Running {
            if is_dismissed && !app.has_exited() {
                self.exit(number);
            }
            return;
        }
        let (now, app) = (self.now(), &mut self.applications[number]);
        app.jobs.extract_if(.., |job| job.0 <= now).for_each(|(_, work)| app.driver.submit(work));
        app.driver.schedule(now);
        if app.mode() == Mode::Observe {
            app.release_unneeded_executors();
        }
        let is_done = if is_bad { is_dismissed } else { app.jobs.is_empty() && app.driver.is_done() };
        let exiting = std::mem::take(&mut app.driver.exiting);
        for (id, container) in self.containers.iter_mut().filter(|(_, c)| c.owner == number) {
            if exiting.contains(&id.executor) {
                container.exits.get_or_insert((now + millis(1..1500), ExitCause::Completed));
            }
        }

        self.send_events(number);
        if is_done {
            self.say_goodbye(number);
            self.exit(number);
        } else if self.fault("driver's death", 0.0005) {
            self.applications[number].uplink = None;
            self.exit(number);
        } else {
            self.top_up(number);
        }
    }

    /// The driver's process ends, and its executors follow within 3 s.
    pub fn exit(&mut self, number: usize) {
        self.applications[number].phase = Phase::Exited;
        let now = self.now();
        for container in self.containers.values_mut().filter(|container| container.owner == number) {
            let at = now + millis(1..3000);
            if container.exits.is_none_or(|(planned, _)| planned > at) {
                container.exits = Some((at, ExitCause::Completed));
            }
        }
    }

    /// An application's own cluster manager starts what it lacks of its target.
    fn top_up(&mut self, number: usize) {
        let app = &self.applications[number];
        let is_staying = |id: &ContainerId| {
            let executor = app.driver.executors.get(&id.executor);
            executor.is_none_or(|executor| executor.status == Status::Active)
                && !app.hidden.contains(&id.executor)
        };
        let has = self.containers.iter().filter(|(id, c)| c.owner == number && is_staying(id)).count();
        for count in has as u32..app.own_target() {
            let app = &mut self.applications[number];
            app.own_launches += 1;
            let id = ContainerId { app: AppId(1000 + number as u64), executor: ExecutorId(app.own_launches) };
            if app.mode() == Mode::Attached && count >= app.granted() {
                self.note("ungranted executor");
            }
            self.create(id, number);
        }
    }
}
