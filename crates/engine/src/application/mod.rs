//! One application: its model, its policy, and the executors that it has been given.

mod allowance;
mod backoff;
mod containers;
mod driver;
mod launches;
mod plan;
mod release;

use std::collections::BTreeMap;

pub use allowance::Allowance;
use backoff::Backoff;
use containers::Containers;
pub use containers::{Container, Phase, Seen};

use crate::conf::{Migration, Profile, Settings};
use crate::engine::Options;
use crate::ids::{AppId, ContainerId, ExecutorId, ProfileId};
use crate::model::Model;
use crate::output::{Grant, Message, Output, Record};
use crate::policy::SparkPolicy;
use crate::reasons::{EndReason, Exit, Refusal};
use crate::registration::{Mode, Registration};
use crate::resources::{Dimensions, Resources, Shape};
use crate::shares::NodeId;
use crate::time::Time;

/// What every step of an application needs from the engine.
pub struct Context<'a> {
    pub now: Time,
    pub options: &'a Options,
    pub out: &'a mut Output,
}

impl Context<'_> {
    pub fn record(&mut self, record: Record) {
        self.out.records.push((self.now, record));
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Link {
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
#[derive(Debug, Default)]
pub struct Pool {
    pub shape: Shape,
    /// `shape` in the ledger's terms.
    size: Resources,
    backoff: Backoff,
    /// Since when more executors have been starting than are wanted.
    surplus_since: Option<Time>,
    pub allowance: Allowance,
    /// The charge that the store has for an attached application.
    pub stored_charge: u32,
}

/// A registration's configuration, validated.
pub struct Parsed {
    pub settings: Settings,
    pub profile: Profile,
    migration: Migration,
}

impl Parsed {
    pub fn new(registration: &Registration) -> Result<Self, Refusal> {
        let conf = &registration.conf;
        let settings = Settings::parse(conf, registration.remote_shuffle)?;
        settings.check_start(conf)?;
        Ok(Self { settings, profile: Profile::default_of(conf)?, migration: Migration::parse(conf)? })
    }
}

#[derive(Debug)]
pub struct Application {
    pub id: AppId,
    pub registration: Registration,
    pub node: NodeId,
    pub link: Link,
    pub model: Model,
    pub containers: Containers,
    /// When the engine's timer for this application is set.
    pub wake_at: Time,
    policy: SparkPolicy,
    migration: Migration,
    pools: BTreeMap<ProfileId, Pool>,
    /// It was read from the store, and its driver has sent no snapshot since.
    recovered: bool,
    /// When to look again at executors that could not be released.
    release_retry_at: Time,
    /// No release is asked for before this, because the driver has just declined one.
    release_pause: Time,
    cache_warned: bool,
    /// The last grant that the driver was sent, if it has had one on this connection.
    sent: Option<Grant>,
    generation: u64,
    outbox: Vec<Message>,
    lost: Vec<(ExecutorId, Exit)>,
}

impl Application {
    pub fn new(now: Time, id: AppId, registration: Registration, parsed: Parsed, node: NodeId) -> Self {
        Self {
            id,
            registration,
            node,
            link: Link::Connected,
            policy: SparkPolicy::new(now, &parsed.settings),
            model: Model::new(parsed.settings, parsed.profile),
            containers: Containers::default(),
            wake_at: Time::NEVER,
            migration: parsed.migration,
            pools: BTreeMap::new(),
            recovered: false,
            release_retry_at: Time::NEVER,
            release_pause: now,
            cache_warned: false,
            sent: None,
            // Above any generation that was sent before a restart, without a write for each grant.
            generation: now.0.saturating_mul(1000),
            outbox: Vec::new(),
            lost: Vec::new(),
        }
    }

    pub fn mark_recovered(&mut self, now: Time) {
        self.policy = SparkPolicy::resumed(now, &self.model.settings);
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
        let (demand, executors) = (&self.model.demand, &self.model.executors);
        let limits = [
            ("resource profiles", self.pools.len() as u64, 1_000),
            ("executors", executors.iter().len() as u64, 200_000),
            ("open stages", demand.stages().len() as u64, 100_000),
        ];
        if let Some((what, _, limit)) = limits.into_iter().find(|&(_, count, limit)| count > limit) {
            self.end(cx, EndReason::OverLimit { what, limit });
        }
    }

    pub fn end(&mut self, cx: &mut Context, reason: EndReason) {
        if self.link != Link::Ended {
            cx.record(Record::Ended(self.id, reason.clone()));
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

    fn is_managed(&self) -> bool {
        self.registration.mode == Mode::Managed
    }

    fn container_id(&self, executor: ExecutorId) -> ContainerId {
        ContainerId { app: self.id, executor }
    }
}
