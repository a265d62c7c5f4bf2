//! What an application keeps for each resource profile, in any mode.

use super::meter::{Meter, Metered};
use super::victims::Victims;
use crate::by_profile::ByProfile;
use crate::context::Context;
use crate::ids::ProfileId;
use crate::output::Record;
use crate::quota::QueueId;
use crate::recovery::RecoveredApplication;
use crate::resources::{Dimensions, Resources, Shape};
use crate::supply::Supply;
use crate::time::Time;

#[derive(Clone, Debug, Default)]
pub struct Pool {
    /// Of the profile. A managed container has its own too.
    pub shape: Shape,
    /// `shape` in the quota tree's terms.
    pub size: Resources,
    /// Executors whose capacity is allocated to the pool, but is not free yet.
    pub pending: u32,
    /// How many it wants whatever its policy says, so that overshoot which a guarantee covers is admitted.
    pub sheltered: u32,
    pub victims: Victims,
    pub meter: Meter,
}

#[derive(Clone, Debug, Default)]
pub struct Pools(ByProfile<Pool>);

impl Pools {
    /// A profile that has a pool keeps it.
    pub fn add(&mut self, profile: ProfileId, shape: &Shape, dimensions: &Dimensions) -> &mut Pool {
        let new = || Pool { shape: shape.clone(), size: dimensions.size_of(shape), ..Pool::default() };
        self.0.get_or_insert_with(profile, new)
    }

    pub fn recover(&mut self, stored: &RecoveredApplication, dimensions: &Dimensions) {
        for container in &stored.containers {
            self.add(container.profile, &container.shape, dimensions);
        }
        for charge in &stored.charges {
            self.add(charge.profile, &charge.shape, dimensions);
        }
        for (profile, shape, reading) in &stored.meters {
            self.add(*profile, shape, dimensions).meter = Meter::resumed(*reading);
        }
    }

    pub fn get(&self, profile: ProfileId) -> Option<&Pool> {
        self.0.get(profile)
    }

    pub fn get_mut(&mut self, profile: ProfileId) -> Option<&mut Pool> {
        self.0.get_mut(profile)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (ProfileId, &Pool)> {
        self.0.iter()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (ProfileId, &mut Pool)> {
        self.0.iter_mut()
    }

    /// For a loop that changes the application on the way.
    pub fn profile_at(&self, at: usize) -> ProfileId {
        self.0.profile_at(at)
    }

    pub fn pending(&self, profile: ProfileId) -> u32 {
        self.get(profile).map_or(0, |pool| pool.pending)
    }

    pub fn set_pending(&mut self, profile: ProfileId, pending: u32) {
        if let Some(pool) = self.get_mut(profile) {
            pool.pending = pending;
        }
    }

    /// After a reload, which may have changed the resources that are capped and whose capacity is borrowed.
    pub fn measure(&mut self, dimensions: &Dimensions) {
        for (_, pool) in self.iter_mut() {
            pool.size = dimensions.size_of(&pool.shape);
            pool.meter.forget_borrowing();
        }
    }

    /// Counts usage up to now. Call it before anything changes.
    pub fn advance_meters(&mut self, cx: &mut Context, leaf: QueueId) {
        let borrowing = cx.quota.borrowing(cx.now, leaf);
        for (profile, pool) in self.iter_mut() {
            pool.meter.advance(cx, Metered { profile, shape: &pool.shape, borrowing });
        }
    }

    /// Stores the meters that are due by `by`.
    pub fn record_meters(&mut self, cx: &mut Context, leaf: QueueId, by: Time) {
        let borrowing = cx.quota.borrowing(cx.now, leaf);
        for (profile, pool) in self.iter_mut() {
            pool.meter.record_if_due(cx, Metered { profile, shape: &pool.shape, borrowing }, by);
        }
    }

    /// Stores the charges that have changed.
    pub fn record_charges(&self, cx: &mut Context, supply: &mut Supply) {
        for (profile, pool) in self.iter() {
            if let Some((executors, overshoot)) = supply.charge_mut(profile).and_then(|it| it.take_unstored())
            {
                let shape = pool.shape.clone();
                cx.record(Record::Charged { app: cx.app, profile, shape, executors, overshoot });
            }
        }
    }

    pub fn deadline(&self) -> Time {
        let deadlines = self.iter().map(|(_, pool)| pool.meter.deadline().min(pool.victims.deadline()));
        deadlines.min().unwrap_or(Time::NEVER)
    }
}
