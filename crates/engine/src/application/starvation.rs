//! A stage that cannot run because of its own application: executors of other resource profiles fill a cap, or the
//! stage is a barrier that is too large. Waiting for others would not help it.

use super::data::Data;
use super::plan::Plan;
use super::victims::Cost;
use crate::ids::{ExecutorId, ProfileId};
use crate::model::Status;
use crate::quota::{QueueId, QuotaTree, Total};
use crate::reasons::{Impasse, ReleaseCause};
use crate::resources::Resources;
use crate::time::{Millis, Time};

/// How long other applications' spare executors have to make way first, and how often a starved stage is looked at.
const CHECK_EVERY: Millis = Millis::from_secs(1);
/// How long an impasse must last before jobs are failed for it, and between two such orders.
const FAIL_AFTER: Millis = Millis::from_secs(10);

pub enum Remedy {
    /// These executors of other profiles make way.
    Displace(Vec<ExecutorId>, ReleaseCause),
    /// `is_new` is false if the driver has been told before.
    Fail { profile: ProfileId, barrier_tasks: u32, impasse: Impasse, is_new: bool },
}

#[derive(Clone, Debug, Default)]
pub struct Starvation {
    /// Set while a stage is starved.
    check_at: Option<Time>,
    /// Set during an impasse.
    fail_at: Option<Time>,
    has_failed_jobs: bool,
}

impl Starvation {
    pub fn deadline(&self) -> Time {
        self.check_at.unwrap_or(Time::NEVER)
    }

    pub fn check(&mut self, plan: &Plan, quota: &QuotaTree, leaf: QueueId) -> Option<Remedy> {
        let is_at_risk = |profile| plan.pools.iter().len() > 1 || plan.model.gang(profile) > 0;
        // A barrier stage that runs has its executors, whatever the limits have become.
        let is_too_wide =
            |profile| plan.model.gang(profile) > plan.most() && plan.model.demand.load(profile).running == 0;
        let is_starved = |profile| is_too_wide(profile) || plan.is_starved(profile);
        let starved = plan.profiles().find(|&profile| is_at_risk(profile) && is_starved(profile));
        let Some(profile) = starved.filter(|_| plan.may_request()) else {
            *self = Self::default();
            return None;
        };
        if plan.now < *self.check_at.get_or_insert(plan.now + CHECK_EVERY) {
            return None;
        }
        self.check_at = Some(plan.now + CHECK_EVERY);

        let stage = Starved { plan, quota, leaf, profile };
        let (barrier_tasks, impasse) = match stage.oversized_gang() {
            Some(impasse) => (plan.model.barrier_tasks(profile), impasse),
            None => match stage.make_way() {
                Ok(remedy) => {
                    self.fail_at = None;
                    return remedy;
                }
                Err(impasse) => (0, impasse),
            },
        };
        if plan.now < *self.fail_at.get_or_insert(plan.now + FAIL_AFTER) {
            return None;
        }
        self.fail_at = None;
        let is_new = !std::mem::replace(&mut self.has_failed_jobs, true);
        Some(Remedy::Fail { profile, barrier_tasks, impasse, is_new })
    }
}

struct Starved<'a> {
    plan: &'a Plan<'a>,
    quota: &'a QuotaTree,
    leaf: QueueId,
    profile: ProfileId,
}

impl Starved<'_> {
    /// The capacity of `executors` of the profile, with the driver's.
    fn size_with_driver(&self, executors: u32) -> Resources {
        let each = self.plan.pools.get(self.profile).map_or(Resources::ZERO, |pool| pool.size);
        each * executors + self.plan.driver.map_or(Resources::ZERO, |driver| driver.size())
    }

    /// A cap that holds not even one executor has been lowered to pause the tenant, and is expected to rise again.
    fn is_paused(&self) -> bool {
        !self.size_with_driver(1).fits(self.quota.ceiling(self.leaf))
    }

    fn oversized_gang(&self) -> Option<Impasse> {
        let (executors, max) = (self.plan.model.gang(self.profile), self.plan.most());
        if executors > max {
            return Some(Impasse::GangAboveMax { executors, max });
        }
        let cap = self.quota.smaller_cap(self.leaf, self.size_with_driver(executors))?;
        (!self.is_paused()).then_some(Impasse::GangAboveCap { executors, cap })
    }

    /// There is no remedy if it should wait.
    fn make_way(&self) -> Result<Option<Remedy>, Impasse> {
        let Self { plan, quota, leaf, profile } = *self;
        if plan.releases.is_migrating() || self.is_paused() {
            return Ok(None);
        }
        let displace = |ids: Vec<_>, cause| Ok((!ids.is_empty()).then_some(Remedy::Displace(ids, cause)));
        let request = plan.size_of(profile, plan.next_request(profile));
        let shortfalls = quota.path(leaf).map(|at| quota.shortfall(at, Total::Entitled, request));
        let short_now = shortfalls.fold(Resources::ZERO, Resources::most);
        // This much stands in the way however many other applications end, so it is worth a loss.
        let short = quota.totals(leaf).entitled + request - quota.ceiling(leaf);
        if let Ok(ids) = self.select(short_now, false).or_else(|_| self.select(short, false)) {
            return displace(ids, ReleaseCause::Displaced);
        }
        let still_short = match self.select(short, true) {
            Ok(ids) => return displace(ids, ReleaseCause::InTheWay),
            Err(still_short) => still_short,
        };
        // Stages that run will end, and executors that start can be displaced or take data.
        let may_change = |other| {
            let active = plan.model.executors.count(other).active;
            plan.expected(other) > active || (other != profile && active > 0 && plan.has_work(other))
        };
        match quota.smaller_cap(leaf, quota.ceiling(leaf).only_in(still_short) + still_short) {
            Some(cap) if !plan.profiles().any(may_change) => Err(Impasse::OwnData { profile, cap }),
            _ => Ok(None),
        }
    }

    /// The cheapest executors of profiles with no work that free `short`, or else how much would still be short.
    fn select(&self, mut short: Resources, may_lose_data: bool) -> Result<Vec<ExecutorId>, Resources> {
        let (plan, model) = (self.plan, self.plan.model);
        let mut idle: Vec<_> = model
            .executors
            .iter()
            .filter(|(_, it)| it.status == Status::Active && it.running == 0 && !plan.has_work(it.profile))
            .map(|(id, executor)| (Cost::of(model, id, executor), executor))
            .collect();
        idle.sort_unstable_by_key(|&(cost, _)| cost);

        let (mut selected, active) = (Vec::new(), plan.active() as usize);
        for (cost, executor) in idle {
            let size = plan.pools.get(executor.profile).map_or(Resources::ZERO, |pool| pool.size);
            let kept = if may_lose_data { Data::needed_of(model, executor) } else { Data::held_by(executor) };
            let has_peer = active > selected.len() + 1;
            if size.overlaps(short) && kept.is_within(Data::movable_from(plan, executor, has_peer)) {
                short = short - size;
                selected.push(cost.executor());
            }
        }
        if short == Resources::ZERO { Ok(selected) } else { Err(short) }
    }
}
