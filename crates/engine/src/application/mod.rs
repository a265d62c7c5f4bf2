//! One application: its model, its policy, and the executors that it has been given.

mod allowance;
mod backoff;
mod chronicle;
mod containers;
mod drains;
mod driver;
mod launches;
mod meter;
mod observing;
mod plan;
mod release;
mod report;
mod stays;
mod victims;

use std::collections::BTreeMap;

pub use allowance::Allowance;
use backoff::Backoff;
use chronicle::{Chronicle, Told};
use containers::Containers;
pub use containers::{Container, Phase, Seen};
pub use meter::Meter;

use crate::conf::{self, Migration, Profile, Settings};
use crate::engine::Options;
use crate::history::RunHistory;
use crate::ids::{AppId, ContainerId, ExecutorId, ProfileId};
use crate::model::Model;
use crate::output::{Grant, Message, Output, Record, ReleaseMode};
use crate::policy::{self, Policy};
use crate::reasons::{EndReason, Exit, Refusal, Wait};
use crate::registration::{Mode, Registration};
use crate::resources::{Dimensions, Resources, Shape};
use crate::shares::{NodeId, Shares};
use crate::tenants::{Enforcement, Tenant};
use crate::time::Time;

/// What every step of an application needs from the engine.
pub struct Context<'a> {
    pub now: Time,
    pub options: &'a Options,
    pub out: &'a mut Output,
    /// How much of its tenant's use is borrowed, and that fraction's sum over time.
    pub borrowed_fraction: f64,
    pub borrowed_time: f64,
}

impl<'a> Context<'a> {
    pub fn new(
        now: Time,
        options: &'a Options,
        out: &'a mut Output,
        shares: &Shares,
        app: &Application,
    ) -> Self {
        let borrowing = shares.borrowing(now, app.node);
        Self { now, options, out, borrowed_fraction: borrowing.fraction, borrowed_time: borrowing.millis }
    }

    pub fn record(&mut self, record: Record) {
        self.out.records.push((self.now, record));
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Link {
    /// No driver yet: a place in the admission queue.
    Queued {
        until: Time,
    },
    /// Its room is held while its driver starts.
    Admitted {
        until: Time,
    },
    Absent {
        since: Time,
    },
    /// The driver is back, but the model is stale until its snapshot comes.
    Returning,
    Connected,
    /// The application is over, and only waits for its containers to go.
    Ended,
}

/// An application's executors of one resource profile.
#[derive(Clone, Debug, Default)]
pub struct Pool {
    pub shape: Shape,
    /// `shape` in the ledger's terms.
    size: Resources,
    backoff: Backoff,
    /// Since when more executors have been starting than are wanted.
    surplus_since: Option<Time>,
    /// Executors whose room is the pool's, but is not free yet.
    promised: u32,
    earmarked: Vec<victims::Victim>,
    candidates: Option<Vec<victims::Candidate>>,
    refusal: Option<victims::Refusal>,
    pub allowance: Allowance,
    /// The charge that the store has for an attached application.
    pub stored_charge: u32,
    pub meter: Meter,
    told: Told,
    shadow: observing::Shadow,
}

/// A registration's configuration, validated.
pub struct Parsed {
    pub settings: Settings,
    pub profile: Profile,
    driver: Option<Shape>,
}

impl Parsed {
    pub fn new(registration: &Registration) -> Result<Self, Refusal> {
        let conf = &registration.conf;
        let settings = Settings::parse(conf, registration.remote_shuffle)?;
        if registration.mode != Mode::Observe {
            settings.check_start(conf)?;
        }
        Migration::parse(conf, true)?;
        Ok(Self { settings, profile: Profile::default_of(conf)?, driver: conf::driver_shape(conf)? })
    }
}

#[derive(Clone, Debug)]
pub struct Application {
    pub id: AppId,
    pub registration: Registration,
    pub node: NodeId,
    pub link: Link,
    pub model: Model,
    pub containers: Containers,
    /// When the engine's timer for this application is set.
    pub wake_at: Time,
    /// For a place in the admission queue: how many executors it must hold before its driver starts.
    pub ticket: Option<u32>,
    /// The limit on running applications that keeps it waiting.
    pub unseated: Option<Wait>,
    /// Its tenant, or one above it, if that is paused.
    pub paused_by: Option<String>,
    pub chronicle: Chronicle,
    /// Since when it has been promised room that is not free yet.
    pub promised_since: Option<Time>,
    /// As the user set them, before the tenant's ceilings.
    own_settings: Settings,
    /// A driver that runs on the cluster is charged too.
    driver: Option<Shape>,
    driver_size: Resources,
    /// What each draining executor was last asked to do, and when.
    last_steps: BTreeMap<ExecutorId, (ReleaseMode, Time)>,
    policy: Box<dyn Policy>,
    migration: Migration,
    pools: BTreeMap<ProfileId, Pool>,
    /// It was read from the store, and its driver has sent no snapshot since.
    recovered: bool,
    /// When to look again at executors that could not be released.
    release_retry_at: Time,
    /// No release is asked for before this, because the driver has just declined one.
    release_pause: Time,
    cache_warned: bool,
    /// A warm container has failed it, so the rest of its executors start cold.
    warm_has_failed: bool,
    max_pending: u32,
    tenant_enforces: bool,
    /// The last grant that the driver was sent, if it has had one on this connection.
    sent: Option<Grant>,
    generation: u64,
    outbox: Vec<Message>,
    lost: Vec<(ExecutorId, Exit)>,
}

impl Application {
    pub fn new(
        now: Time,
        id: AppId,
        registration: Registration,
        parsed: Parsed,
        tenant: &Tenant,
        shares: &mut Shares,
        earlier: Option<&RunHistory>,
    ) -> Self {
        let (settings, shape) =
            (tenant.ceilings.apply(parsed.settings.clone()), parsed.profile.shape.clone());
        let mut app = Self {
            id,
            registration,
            node: shares.tenant(&tenant.spec.name),
            link: Link::Connected,
            policy: policy::new(now, tenant.policy, &settings, earlier),
            model: Model::new(settings, parsed.profile),
            ticket: None,
            unseated: None,
            paused_by: None,
            chronicle: Chronicle::default(),
            promised_since: None,
            own_settings: parsed.settings,
            driver: parsed.driver,
            driver_size: Resources::ZERO,
            last_steps: BTreeMap::new(),
            containers: Containers::default(),
            wake_at: Time::NEVER,
            migration: Migration::default(),
            pools: BTreeMap::new(),
            recovered: false,
            release_retry_at: Time::NEVER,
            release_pause: now,
            cache_warned: false,
            warm_has_failed: false,
            max_pending: u32::MAX,
            tenant_enforces: true,
            sent: None,
            // Above any generation that was sent before a restart, without a write for each grant.
            generation: now.0.saturating_mul(1000),
            outbox: Vec::new(),
            lost: Vec::new(),
        };
        app.pool(ProfileId::DEFAULT, &shape, shares.dimensions());
        app.place_under(now, tenant, shares);
        app
    }

    /// Gives it a node in `shares`, and applies all that depends on its tenant.
    pub fn place_under(&mut self, now: Time, tenant: &Tenant, shares: &mut Shares) {
        let settings = tenant.ceilings.apply(self.own_settings.clone());
        if std::mem::replace(&mut self.model.settings, settings) != self.model.settings {
            self.policy.wake(now);
        }
        self.tenant_enforces = tenant.mode == Enforcement::Enforce;
        self.migration = Migration::parse(&self.registration.conf, tenant.migrate).unwrap_or_default();
        self.node =
            shares.add_application(tenant, &self.registration.user, self.id, self.model.settings.priority);
        let size_of = |shape: &Shape| shares.dimensions().size_of(shape);
        self.driver_size = self.driver.as_ref().map(size_of).unwrap_or_default().without_executors();
        self.pools
            .values_mut()
            .for_each(|pool| (pool.size, pool.meter.borrowed_time) = (size_of(&pool.shape), None));
    }

    /// Makes it a place in the queue. A minimum that could never fit under `ceiling` is cut to what could.
    pub fn make_ticket(&mut self, until: Time, ceiling: Resources) {
        // A driver on the cluster without room for one executor is how drivers deadlock.
        let minimum = self.model.settings.min.max(self.driver.is_some().into());
        let fitting = self.default_size().times_in(ceiling - self.driver_size).max(1);
        self.ticket = Some(u64::from(minimum).min(fitting) as u32);
        self.link = Link::Queued { until };
        if self.is_observed() {
            (self.ticket, self.link) = (Some(0), Link::Admitted { until });
            self.tell(Message::Admitted);
        }
    }

    pub fn default_size(&self) -> Resources {
        self.size(ProfileId::DEFAULT)
    }

    pub fn size(&self, profile: ProfileId) -> Resources {
        self.pools.get(&profile).map_or(Resources::ZERO, |pool| pool.size)
    }

    /// What a later run could use of this one.
    pub fn experience(&self) -> Option<RunHistory> {
        self.policy.run_history()
    }

    pub fn has_pool(&self, profile: ProfileId) -> bool {
        self.pools.contains_key(&profile)
    }

    pub fn mark_recovered(&mut self, now: Time) {
        self.policy.resume(now, &self.model.settings);
        self.link = Link::Absent { since: now };
        self.recovered = true;
    }

    pub fn pool(&mut self, profile: ProfileId, shape: &Shape, dimensions: &Dimensions) -> &mut Pool {
        let new = || Pool { shape: shape.clone(), size: dimensions.size_of(shape), ..Pool::default() };
        self.pools.entry(profile).or_insert_with(new)
    }

    pub fn next_generation(&self) -> u64 {
        self.generation + 1
    }

    pub fn tell(&mut self, message: Message) {
        self.outbox.push(message);
    }

    /// Puts `welcome` before all else that the driver is about to hear.
    pub fn greet(&mut self, welcome: Message) {
        self.outbox.insert(0, welcome);
    }

    /// Ends an application whose driver reports more than any real one has, before it costs the others.
    pub fn enforce_limits(&mut self, cx: &mut Context) {
        if let Some((what, limit)) = self.model.passed_limit() {
            self.end(cx, EndReason::OverLimit { what, limit });
        }
    }

    pub fn end(&mut self, cx: &mut Context, reason: EndReason) {
        if self.link != Link::Ended {
            if self.ticket.is_none() {
                cx.record(Record::Ended(self.id, reason.clone()));
            }
            self.tell(Message::Ended(reason));
            self.wind_down(cx);
        }
    }

    pub fn wind_down(&mut self, cx: &mut Context) {
        self.link = Link::Ended;
        for id in self.containers.ids_where(|_| true) {
            self.stop(cx, id);
        }
    }

    pub fn is_over(&self) -> bool {
        self.link == Link::Ended && self.containers.is_empty()
    }

    /// Its driver can be given grants and asked for executors.
    fn takes_orders(&self) -> bool {
        self.link == Link::Connected && !self.is_observed()
    }

    pub fn is_managed(&self) -> bool {
        self.registration.mode == Mode::Managed && self.ticket.is_none()
    }

    fn container_id(&self, executor: ExecutorId) -> ContainerId {
        ContainerId { app: self.id, executor }
    }
}
