//! From what the policy wants to what the application tells the quota tree. Nothing here changes anything.

use super::connection::{Connection, ConnectionState};
use super::pools::{Pool, Pools};
use super::releases::Releases;
use crate::conf::Migration;
use crate::consumer::{Holding, Start, Unadmitted};
use crate::ids::{ExecutorId, ProfileId};
use crate::model::Model;
use crate::policy::Policy;
use crate::quota::{PreemptionClass, QuotaUsage, Reclaimable, Unenforced};
use crate::reasons::Wait;
use crate::resources::Resources;
use crate::supply::{Admission, Charge, Driver, Holdings, Supply};
use crate::time::Time;
use crate::usage::{Activity, ByActivity};

/// The most executors that one application gets for one profile.
pub const MAX_EXECUTORS: u32 = 100_000;

/// An application as it is at one moment.
#[derive(Clone, Copy)]
pub struct Plan<'a> {
    pub now: Time,
    pub model: &'a Model,
    pub policy: &'a dyn Policy,
    pub connection: &'a Connection,
    pub supply: &'a Supply,
    pub driver: Option<&'a Driver>,
    pub pools: &'a Pools,
    pub releases: &'a Releases,
    pub hold: Option<&'a Wait>,
    pub migration: Migration,
    pub max_pending: u32,
}

impl Plan<'_> {
    pub fn profiles(&self) -> impl Iterator<Item = ProfileId> {
        self.pools.iter().map(|(profile, _)| profile)
    }

    /// Every executor that exists or is starting, each once.
    pub fn executors(&self) -> impl Iterator<Item = ExecutorId> {
        let registered = self.model.executors.iter().map(|(id, _)| id);
        let without_containers = self.supply.managed().is_none().then_some(registered);
        self.supply.containers().map(|(id, _)| id).chain(without_containers.into_iter().flatten())
    }

    /// How many registered executors, of all profiles, are not leaving.
    pub fn active(&self) -> u32 {
        self.model.executors.counts().map(|count| count.active).sum()
    }

    /// Spark starts the initial executors even if they are more than the max.
    pub fn most(&self) -> u32 {
        let settings = &self.model.settings;
        settings.max.max(settings.initial).min(MAX_EXECUTORS)
    }

    pub fn wanted(&self, profile: ProfileId) -> u32 {
        let sheltered = self.pools.get(profile).map_or(0, |pool| pool.sheltered);
        let is_fixed = !self.model.settings.dynamic && profile == ProfileId::DEFAULT;
        let target = if is_fixed { self.model.settings.min } else { self.policy.target(profile) };
        target.max(sheltered).min(self.most()).max(self.gang(profile))
    }

    /// How many executors are of use only all together, if the application may have that many.
    pub fn gang(&self, profile: ProfileId) -> u32 {
        let gang = self.model.gang(profile);
        if gang <= self.most() { gang } else { 0 }
    }

    /// Executors that will run tasks: now, once they have started, or once the capacity allocated to them is free.
    pub fn expected(&self, profile: ProfileId) -> u32 {
        self.supply.granted(profile) + self.pools.pending(profile)
    }

    /// The admitted executors that are not leaving, and that the driver cannot be asked for by id.
    pub fn unregistered(&self, profile: ProfileId) -> u32 {
        let named = if self.supply.is_enforced() { self.model.executors.count(profile).active } else { 0 };
        self.supply.staying(profile).saturating_sub(named)
    }

    pub fn lacks_gang(&self, profile: ProfileId) -> bool {
        self.expected(profile) < self.model.gang(profile)
    }

    /// How many executors stay however long they are idle. Part of a gang is of no use, and two applications that
    /// each kept a part could wait for ever.
    pub fn floor(&self, profile: ProfileId) -> u32 {
        let min = self.model.settings.min;
        if self.lacks_gang(profile) { min } else { self.wanted(profile).max(min) }
    }

    /// What the pool will hold once those that are leaving have left, and those that are pending have come.
    pub fn entitled(&self, profile: ProfileId, pool: &Pool) -> u32 {
        (self.supply.staying(profile) + pool.pending).saturating_sub(pool.victims.count())
    }

    pub fn may_request(&self) -> bool {
        self.connection.is_connected() && self.hold.is_none() && self.supply.is_enforced()
    }

    /// A gang is started whole, whatever its size.
    pub fn has_too_many_starting(&self, profile: ProfileId) -> bool {
        self.supply.managed().is_some_and(|managed| {
            managed.containers().awaited_count(profile) + self.pools.pending(profile) >= self.max_pending
                && self.expected(profile) >= self.gang(profile)
        })
    }

    pub fn backing_off(&self, profile: ProfileId) -> Option<&str> {
        self.supply.managed()?.backing_off(self.now, profile, self.pools.pending(profile) > 0)
    }

    /// What a driver that is not admitted needs for itself, and the part of that which it is charged for already.
    pub fn driver_lacks(&self) -> (Resources, Resources) {
        self.driver.map(Driver::lacking).unwrap_or_default()
    }

    fn has_pending(&self) -> bool {
        self.pools.iter().any(|(_, pool)| pool.pending > 0)
    }

    /// A driver that is not admitted is allocated together with its first executors, and requests nothing meanwhile.
    fn awaits_driver(&self) -> bool {
        self.driver.is_some_and(|driver| driver.charge().staying() == 0) && self.has_pending()
    }

    /// How many executors the pool could use next: one, the rest of a gang, or none.
    pub fn next_request(&self, profile: ProfileId) -> u32 {
        let expected = self.expected(profile);
        if expected >= self.wanted(profile)
            || self.backing_off(profile).is_some()
            || self.has_too_many_starting(profile)
        {
            return 0;
        }
        self.gang(profile).saturating_sub(expected).max(1)
    }

    /// Whether a stage of the profile is open, or waits to be.
    pub fn has_work(&self, profile: ProfileId) -> bool {
        let load = self.model.demand.load(profile);
        load.pending + load.running > 0 || self.model.barrier_tasks(profile) > 0
    }

    /// Whether the profile has tasks, and none of them can run until it is allocated more.
    pub fn is_starved(&self, profile: ProfileId) -> bool {
        self.expected(profile) < self.gang(profile).max(1)
            && self.has_work(profile)
            && self.next_request(profile) > 0
    }

    /// Each profile's request, with the number of executors and the size. While one profile is starved, those with no
    /// work request nothing, or they would take back the capacity that they give up for it.
    pub fn requests(&self) -> impl Iterator<Item = (ProfileId, u32, Resources)> {
        let requesting = (self.may_request() && !self.awaits_driver()).then(|| self.profiles());
        let one_is_starved = self.pools.iter().len() > 1 && self.profiles().any(|it| self.is_starved(it));
        requesting.into_iter().flatten().filter_map(move |profile| {
            let count = self.next_request(profile);
            (count > 0 && (!one_is_starved || self.has_work(profile)))
                .then(|| (profile, count, self.size_of(profile, count)))
        })
    }

    pub fn size_of(&self, profile: ProfileId, count: u32) -> Resources {
        let executors = self.pools.get(profile).map_or(Resources::ZERO, |pool| pool.size * count);
        if self.driver.is_some() && count > 0 { executors + self.driver_lacks().0 } else { executors }
    }

    pub fn next_start(&self, profile: ProfileId) -> Option<Start> {
        let pool = self.pools.get(profile).filter(|pool| pool.pending > 0)?;
        let count = self.gang(profile).saturating_sub(self.supply.granted(profile)).clamp(1, pool.pending);
        let already_charged =
            pool.size * self.supply.still_charged(self.model, profile, count) + self.driver_lacks().1;
        Some(Start { count, size: self.size_of(profile, count), already_charged })
    }

    /// The easiest class in which the pool may have an executor to give.
    pub fn class(&self, profile: ProfileId, pool: &Pool) -> Option<PreemptionClass> {
        let (entitled, gang, min) =
            (self.entitled(profile, pool), self.gang(profile), self.model.settings.min);
        if entitled == 0 {
            return None;
        }
        if self.cannot_be_asked() {
            return Some(PreemptionClass::Unreachable);
        }
        let by_counts = if gang > 0 && entitled >= gang {
            PreemptionClass::Gang
        } else if entitled <= min || !self.connection.is_connected() || self.awaits_driver() {
            // A driver's allocation would go with its first executor's, and two would preempt each other for ever.
            PreemptionClass::Protected
        } else if entitled > self.wanted(profile) || gang > 0 {
            PreemptionClass::Spare
        } else {
            PreemptionClass::Surplus
        };
        pool.victims.class(by_counts)
    }

    fn cannot_be_asked(&self) -> bool {
        !self.supply.is_enforced() || self.connection.is_unreachable(self.now)
    }

    pub fn usage(&self) -> QuotaUsage {
        let mut usage = QuotaUsage { priority: self.model.settings.priority, ..QuotaUsage::default() };
        let mut unenforced = Unenforced::default();
        for (profile, pool) in self.pools.iter() {
            let Holdings { used, staying, overshoot } = self.supply.holdings(profile, pool.size);
            usage.used = usage.used + used;
            usage.entitled =
                usage.entitled + staying + pool.size * pool.pending - pool.size * pool.victims.count();
            usage
                .reclaimable
                .extend(self.class(profile, pool).map(|class| Reclaimable { class, size: pool.size }));
            unenforced.overshoot = unenforced.overshoot + overshoot;
            if !self.supply.is_enforced() {
                let kept = self.supply.charged(profile) - self.supply.avoidable(profile);
                unenforced.observed_if_attached = unenforced.observed_if_attached + pool.size * kept;
            }
        }
        if let Some(driver) = self.driver {
            let Holdings { used, staying, overshoot } = Holdings::of(driver.charge(), driver.size());
            usage.used = usage.used + used;
            unenforced.overshoot = unenforced.overshoot + overshoot;
            if self.awaits_driver() {
                usage.entitled = usage.entitled + driver.size();
            } else if staying != Resources::ZERO && !driver.is_selected {
                usage.entitled = usage.entitled + staying;
                let class = if self.cannot_be_asked() {
                    PreemptionClass::Unreachable
                } else {
                    PreemptionClass::Driver
                };
                usage
                    .reclaimable
                    .extend((!self.has_pending()).then_some(Reclaimable { class, size: staying }));
            }
        }
        if !self.supply.is_enforced() {
            unenforced.observed = usage.entitled;
        }
        usage.requests.extend(self.requests().map(|(.., size)| size));
        usage.unenforced = unenforced.boxed();
        usage
    }

    /// The charges for all that the coordinator cannot stop, with the size of one.
    pub fn charges(&self) -> impl Iterator<Item = (Holding, &Charge, Resources)> {
        let driver = self.driver.map(|driver| (Holding::Driver, driver.charge(), driver.size()));
        let grant = |(profile, pool): (_, &Pool)| {
            Some((Holding::Grant(profile), self.supply.charge(profile)?, pool.size))
        };
        driver.into_iter().chain(self.pools.iter().filter_map(grant))
    }

    /// An application that has ended is admitted nothing more.
    pub fn unadmitted(&self) -> impl Iterator<Item = Unadmitted> {
        let has_ended = self.connection.state() == ConnectionState::Ended;
        self.charges().filter_map(move |(holding, charge, size)| {
            let counts = charge.unadmitted();
            let is_allocated = holding == Holding::Driver && self.awaits_driver();
            (counts != Admission::default() && !has_ended && !is_allocated).then_some(Unadmitted {
                holding,
                size,
                counts,
            })
        })
    }

    pub fn holds_nothing(&self) -> bool {
        self.profiles().all(|profile| self.supply.charged(profile) == 0)
            && self.driver.is_none_or(|driver| driver.charge().held() == 0)
    }

    /// What the pool's charged executors are doing, and how many of them are avoidable.
    pub fn activities(&self, profile: ProfileId) -> (ByActivity<u32>, u32) {
        let Some(pool) = self.pools.get(profile) else { return Default::default() };
        let (count, last) = (self.model.executors.count(profile), pool.meter.reading());
        let (mut known, mut avoidable) = (count.activities, self.supply.avoidable(profile));
        if self.connection.state() == ConnectionState::Ended {
            // The charge that an application with its own cluster manager keeps for a while is a precaution, not usage.
            if self.supply.managed().is_none() {
                return Default::default();
            }
            known = ByActivity::default();
        } else if self.connection.is_recovered() {
            // Until its driver says otherwise, it does what it last did.
            known = last.executors;
            avoidable = avoidable.min(last.avoidable);
        } else {
            known[Activity::Starting] = self.supply.granted(profile).saturating_sub(count.active);
        }
        let mut left = self.supply.charged(profile);
        for activity in
            [Activity::Busy, Activity::HoldsCache, Activity::HoldsShuffle, Activity::Idle, Activity::Starting]
        {
            known[activity] = known[activity].min(left);
            left -= known[activity];
        }
        known[Activity::Leaving] = left;
        (known, avoidable)
    }
}
