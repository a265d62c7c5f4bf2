//! The engine among simulated drivers and a simulated cluster, on a clock that jumps to whatever is next.
//!
//! After every step the caps are checked against the containers that exist, not against the engine's books.

mod cluster;

use std::collections::{BTreeMap, BTreeSet};

use apportion_engine::conf::{Profile, ProfileRequest};
use apportion_engine::model::{Event, Status};
use apportion_engine::output::{Effect, Message, ReleaseMode};
use apportion_engine::reasons::{ContainerEvent, EndReason, Exit, ExitCause, LaunchError, Refusal};
use apportion_engine::status::ApplicationStatus;
use apportion_engine::timeline::DecisionKind;
use apportion_engine::*;
use apportion_testkit::driver::{Driver, Work};
use apportion_testkit::stored::Stored;

pub fn tenant<const N: usize>(name: &str, max: [(&str, u64); N]) -> TenantSpec {
    TenantSpec { max: max.into(), ..TenantSpec::named(name) }
}

pub fn guaranteed(name: &str, executors: u64) -> TenantSpec {
    TenantSpec { guaranteed: [("executors", executors)].into(), ..TenantSpec::named(name) }
}

/// Dynamic allocation is on unless `settings` say otherwise. A key with no `spark.` in front is one of its keys.
pub fn application(tenant: &str, settings: &str) -> Registration {
    let pairs = ["enabled=true"]
        .into_iter()
        .chain(settings.split_whitespace())
        .map(|pair| pair.split_once('=').unwrap());
    let key = |key: &str| {
        if key.starts_with("spark.") { key.to_owned() } else { format!("spark.dynamicAllocation.{key}") }
    };
    Registration {
        tenant: tenant.to_owned(),
        conf: pairs.map(|(k, value)| (key(k), value)).collect(),
        ..Registration::default()
    }
}

pub fn attached(tenant: &str, settings: &str) -> Registration {
    Registration { mode: Mode::Attached, ..application(tenant, settings) }
}

/// What the cluster manager does with a launch.
#[derive(Clone, Default)]
pub enum Launches {
    #[default]
    Work,
    Crash,
    Hang,
    Unschedulable,
    Fail(LaunchError),
}

pub struct Container {
    pub profile: ProfileId,
    /// By which the cluster manager knows it.
    name: ContainerId,
    registers_at: Time,
    exits: Option<(Time, ExitCause)>,
}

pub struct World {
    pub engine: Engine,
    pub tenants: Tenants,
    pub now: Time,
    pub drivers: BTreeMap<AppId, Driver>,
    pub containers: BTreeMap<ContainerId, Container>,
    /// Those that wait for an application, with their sizes, and when they exit.
    pub warm: BTreeMap<ContainerId, (Shape, Time)>,
    options: Options,
    /// The drivers that decline every release but a kill.
    pub declining: BTreeSet<AppId>,
    pub launches: Launches,
    pub start_latency: Millis,
    pub stop_latency: Millis,
    /// When each launch was asked of the cluster manager.
    pub launched: Vec<(Time, ContainerId)>,
    pub stored: Stored,
    /// By how much any cap may be passed.
    pub overshoot: u64,
    tolerated: BTreeMap<(String, String), u64>,
    last_attached_executor: u32,
}

impl World {
    pub fn new<const N: usize>(cluster_max: [(&str, u64); N], tenants: Vec<TenantSpec>) -> Self {
        Self::with(Tenants::new(tenant("", cluster_max), tenants).unwrap())
    }

    pub fn with(tenants: Tenants) -> Self {
        Self {
            engine: Engine::new(tenants.clone(), Options { shuffle_service: true, ..Options::default() }),
            tenants,
            now: Time(1_000_000),
            drivers: BTreeMap::new(),
            containers: BTreeMap::new(),
            warm: BTreeMap::new(),
            options: Options::default(),
            declining: BTreeSet::new(),
            launches: Launches::Work,
            start_latency: Millis::from_secs(2),
            stop_latency: Millis::from_secs(1),
            launched: Vec::new(),
            stored: Stored::default(),
            overshoot: 0,
            tolerated: BTreeMap::new(),
            last_attached_executor: 0,
        }
    }

    /// One tenant, `etl`, on a cluster of this many executors.
    pub fn of(executors: u64) -> Self {
        Self::new([("executors", executors)], vec![tenant("etl", [])])
    }

    pub fn try_start(&mut self, registration: Registration) -> Result<AppId, Refusal> {
        self.arrive(registration, Arrival::NEW)
    }

    /// As `apportion submit` does before it starts a driver.
    pub fn enqueue(&mut self, registration: Registration) -> AppId {
        self.arrive(registration, Arrival::Queue).unwrap()
    }

    pub fn start_from_queue(&mut self, ticket: AppId) -> AppId {
        let registration = self.drivers[&ticket].registration.clone();
        let ticket_key = Some(registration.resume_key.clone());
        self.arrive(registration, Arrival::New { ticket_key }).unwrap()
    }

    fn arrive(&mut self, mut registration: Registration, arrival: Arrival) -> Result<AppId, Refusal> {
        registration.resume_key = format!("key-{}", self.drivers.len());
        let app = self.engine.handle_hello(self.now, registration.clone(), arrival.clone())?;
        let mut driver = Driver::default();
        driver.shapes.insert(ProfileId::DEFAULT, Profile::default_of(&registration.conf).unwrap().shape);
        (driver.registration, driver.connected) = (registration, true);
        self.drivers.insert(app, driver);
        self.settle();
        Ok(app)
    }

    pub fn start(&mut self, registration: Registration) -> AppId {
        self.try_start(registration).unwrap()
    }

    /// Starts an application of the tenant `etl` with one job.
    pub fn run(&mut self, settings: &str, work: Work) -> AppId {
        self.run_in("etl", settings, work)
    }

    pub fn run_in(&mut self, tenant: &str, settings: &str, work: Work) -> AppId {
        let app = self.start(application(tenant, settings));
        self.submit(app, work);
        app
    }

    pub fn driver(&mut self, app: AppId) -> &mut Driver {
        self.drivers.get_mut(&app).unwrap()
    }

    pub fn submit(&mut self, app: AppId, work: Work) {
        self.driver(app).submit(work);
        self.settle();
    }

    pub fn send(&mut self, app: AppId, events: impl IntoIterator<Item = Event>) {
        self.driver(app).events.extend(events);
        self.settle();
    }

    pub fn send_snapshot(&mut self, app: AppId) {
        self.engine.handle_snapshot(self.now, app, self.drivers[&app].snapshot());
        self.settle();
    }

    pub fn add_profile<const N: usize>(
        &mut self,
        app: AppId,
        id: u32,
        executor: [(&str, u32); N],
    ) -> ProfileId {
        let request = ProfileRequest {
            executor: executor.map(|(name, n)| (name.to_owned(), n)).into(),
            ..Default::default()
        };
        let driver = self.driver(app);
        driver.shapes.insert(
            ProfileId(id),
            Profile::resolve(&driver.registration.conf, request.clone()).unwrap().shape,
        );
        self.engine.handle_profile(self.now, app, ProfileId(id), request);
        self.settle();
        ProfileId(id)
    }

    /// The driver says goodbye, and its executors exit with it.
    pub fn finish(&mut self, app: AppId) {
        if self.drivers[&app].registration.mode == Mode::Attached {
            self.containers.retain(|id, _| id.app != app);
            self.driver(app).grant.executors.clear();
        }
        self.engine.handle_end(self.now, app, EndReason::Finished);
        self.settle();
    }

    pub fn disconnect(&mut self, app: AppId) {
        self.driver(app).connected = false;
        self.engine.handle_disconnect(self.now, app);
        self.settle();
    }

    pub fn reconnect(&mut self, app: AppId) -> Result<(), Refusal> {
        assert_eq!(
            self.engine.handle_hello(
                self.now,
                self.drivers[&app].registration.clone(),
                Arrival::Returning
            )?,
            app
        );
        self.driver(app).connected = true;
        self.send_snapshot(app);
        Ok(())
    }

    /// A new coordinator, which knows only what was stored and what the cluster manager lists.
    pub fn restart(&mut self) {
        self.drivers.values_mut().for_each(|driver| driver.connected = false);
        self.engine = Engine::new(self.tenants.clone(), self.options.clone());
        self.engine.handle_recovery(self.now, self.stored.recovered.clone()).unwrap();
        let managed =
            self.containers.iter().filter(|(id, _)| self.drivers[&id.app].registration.mode == Mode::Managed);
        let names = managed.map(|(_, container)| container.name).chain(self.warm.keys().copied());
        self.engine.handle_listing(self.now, self.now, &names.collect());
        self.settle();
    }

    /// Returns how many executors each application loses by it.
    pub fn reload<const N: usize>(
        &mut self,
        cluster_max: [(&str, u64); N],
        tenants: Vec<TenantSpec>,
    ) -> Vec<(AppId, u32)> {
        let tenants = Tenants::new(tenant("", cluster_max), tenants).unwrap();
        self.tenants = tenants.clone();
        // A lowered cap is passed until its excess has drained, but what passes it must only fall.
        let uses = |spec: &TenantSpec| {
            spec.max
                .0
                .keys()
                .map(|r| ((spec.name.clone(), r.clone()), self.real_use(&spec.name, r)))
                .collect::<Vec<_>>()
        };
        self.tolerated = tenants.iter().flat_map(|tenant| uses(&tenant.spec)).collect();
        let losses = self.engine.handle_reload(self.now, tenants, self.options.clone());
        self.settle();
        losses.into_iter().map(|(app, executors)| (app.id, executors)).collect()
    }

    /// The coordinator stores its next decisions, and dies before it acts on them.
    pub fn crash_after_commit(&mut self) {
        let output = self.engine.poll_output(self.now);
        output.records.into_iter().for_each(|(_, record)| self.stored.add(record));
        self.restart();
    }

    pub fn kill(&mut self, app: AppId, executor: ExecutorId, cause: ExitCause) {
        self.containers.get_mut(&ContainerId { app, executor }).unwrap().exits = Some((self.now, cause));
        self.settle();
    }

    pub fn notify(&mut self, app: AppId, executor: ExecutorId, notice: ContainerEvent) {
        self.engine.handle_container_event(self.now, ContainerId { app, executor }, notice);
        self.settle();
    }

    pub fn set_options(&mut self, options: Options) {
        self.options = options.clone();
        self.engine.handle_reload(self.now, self.tenants.clone(), options);
    }

    pub fn status(&self, app: AppId) -> ApplicationStatus {
        self.engine.application_status(self.now, app).unwrap()
    }

    /// What `explain` tells of one kind.
    pub fn told(&self, app: AppId, kind: DecisionKind) -> Vec<String> {
        let timeline = self.engine.explain(self.now, app, |_| true).unwrap().timeline;
        timeline.all_decisions().iter().filter(|told| told.1 == kind).map(|told| told.2.to_owned()).collect()
    }

    pub fn waits_because(&self, app: AppId) -> String {
        self.status(app).wait.map(|wait| wait.to_string()).unwrap_or_default()
    }

    /// The application's containers, whether starting, running or leaving.
    pub fn holds(&self, app: AppId) -> usize {
        self.containers.keys().filter(|id| id.app == app).count()
    }

    pub fn executors(&self, app: AppId) -> Vec<ExecutorId> {
        self.drivers[&app].executors.keys().copied().collect()
    }

    pub fn charged(&self, tenant: &str, resource: &str) -> u64 {
        let statuses = self.engine.tenant_statuses();
        statuses.iter().find(|status| status.name == tenant).unwrap().used.get(resource).unwrap()
    }

    pub fn pass(&mut self, seconds: u64) {
        self.pass_millis(seconds * 1000);
    }

    pub fn pass_millis(&mut self, millis: u64) {
        let end = self.now + Millis(millis);
        while self.step(end) {}
    }

    /// Returns how long it took.
    pub fn pass_until(&mut self, done: impl Fn(&Self) -> bool) -> Millis {
        let start = self.now;
        while !done(self) {
            assert!(self.step(start + Millis::from_secs(86_400)), "it never happened");
        }
        self.now - start
    }

    pub fn pass_until_done(&mut self, app: AppId) -> Millis {
        self.pass_until(|world| world.drivers[&app].is_done())
    }

    /// Jumps to whatever is next, and says whether that was before `end`.
    fn step(&mut self, end: Time) -> bool {
        self.settle();
        let containers = self
            .containers
            .values()
            .flat_map(|c| [c.registers_at, c.exits.map_or(Time::NEVER, |exit| exit.0)]);
        let next = containers
            .chain(self.drivers.values().map(Driver::next_task_end))
            .chain(self.warm.values().map(|warm| warm.1))
            .chain(self.engine.poll_deadline())
            .min();
        assert!(next.is_none_or(|next| next > self.now), "the engine's deadline does not advance");
        self.now = next.unwrap_or(end).min(end);
        self.settle();
        self.now < end
    }

    /// Plays out all that happens at this instant.
    pub fn settle(&mut self) {
        for _ in 0..1000 {
            let mut active = self.run_cluster();
            for (&app, driver) in &mut self.drivers {
                driver.schedule(self.now);
                for executor in std::mem::take(&mut driver.exiting) {
                    if let Some(container) = self.containers.get_mut(&ContainerId { app, executor }) {
                        container.exits.get_or_insert((self.now + self.stop_latency, ExitCause::Completed));
                    }
                }
                let events = std::mem::take(&mut driver.events);
                if driver.connected && !events.is_empty() {
                    self.engine.handle_events(self.now, app, &events);
                    active = true;
                }
            }
            let output = self.engine.poll_output(self.now);
            active |= !output.effects.is_empty();
            output.records.into_iter().for_each(|(_, record)| self.stored.add(record));
            output.effects.into_iter().for_each(|effect| self.carry_out(effect));
            self.check_caps();
            if !active {
                return;
            }
        }
        panic!("the world does not settle");
    }

    pub fn deliver(&mut self, app: AppId, message: Message) {
        let Some(driver) = self.drivers.get_mut(&app).filter(|driver| driver.connected) else { return };
        match message {
            Message::Welcome(welcome) => driver.default_parallelism = welcome.default_parallelism,
            Message::Impasse { impasse, .. } => driver.impasses.push(impasse),
            Message::Admitted => driver.admitted = true,
            Message::Grant(grant) => {
                assert!(grant.generation > driver.grant.generation);
                self.engine.handle_grant_applied(self.now, app, grant.generation);
                driver.grant = grant;
            }
            Message::Release(release)
                if self.declining.contains(&app) && release.mode != ReleaseMode::Kill =>
            {
                self.engine.handle_release_answer(self.now, app, release.mode, &[], &release.executors);
            }
            Message::Release(release) => {
                let (accepted, declined) = driver.answer(&release);
                self.engine.handle_release_answer(self.now, app, release.mode, &accepted, &declined);
            }
            Message::Lost(lost) => driver.losses.extend(lost.into_iter().map(|(_, exit)| exit)),
            Message::Warning(warning) => driver.warnings.push(warning),
            Message::Ended(reason) => driver.ended = Some(reason),
        }
    }

    pub fn launches_of(&self, app: AppId) -> BTreeSet<ExecutorId> {
        self.launched.iter().filter(|(_, id)| id.app == app).map(|(_, id)| id.executor).collect()
    }
}

pub fn amount(shape: &Shape, resource: &str) -> u64 {
    match resource {
        "executors" => 1,
        "cores" => shape.cores.rounded_up().into(),
        "memory" => shape.memory_mib,
        name => shape.other.get(name).copied().unwrap_or(0).into(),
    }
}
