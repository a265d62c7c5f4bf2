//! Which executors an application gives up when another is owed the room: the cheapest first.
//!
//! Executors are earmarked one at a time, and given up only if enough are found for the one who waits.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::{Application, Context, Pool};
use crate::ids::{ExecutorId, ProfileId, TaskId};
use crate::model::Status;
use crate::output::ReleaseMode;
use crate::reasons::ReleaseCause;
use crate::shares::{Tier, Yield};
use crate::time::{Millis, Time};

// Every hand-over costs a start, so an executor that nobody is owed must have been idle for a while.
const GRACE_IF_EMPTY: Millis = Millis::from_secs(1);
const GRACE_WITH_DATA: Millis = Millis::from_secs(10);
const GRACE_FOR_THE_LAST: Millis = Millis::from_secs(30);
/// How often a changing application that had nothing to give is asked again.
const ASK_AGAIN_AFTER: Millis = Millis::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Victim {
    Promise,
    /// Part of an attached application's grant that no executor has filled.
    Unfilled,
    Executor(ExecutorId, ReleaseMode),
}

/// The fields are in the order in which they count.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Candidate {
    /// It holds needed data, or its tasks may leave some.
    at_stake: bool,
    running: u32,
    /// Of a busy one. The one that was given it longest ago is likely to be drained soonest.
    last_task: Option<TaskId>,
    data: usize,
    newest: Reverse<ExecutorId>,
    idle_since: Time,
}

/// A pool had nothing to give at `tier`.
#[derive(Clone, Copy, Debug)]
pub struct Refusal {
    tier: Tier,
    at: Time,
    pub until: Time,
}

impl Application {
    /// The easiest tier at which the pool may have an executor to give, going by its counts alone.
    pub(super) fn tier(&self, profile: ProfileId, pool: &Pool) -> Option<Tier> {
        let entitled = self.entitled(profile, pool);
        if !self.takes_orders() || entitled == 0 {
            return None;
        }
        let min = self.model.settings.min;
        let by_counts = match entitled {
            _ if self.gang(profile) > 0 && entitled >= self.gang(profile) => Tier::Gang,
            _ if entitled > min && (entitled > self.wanted(profile) || self.gang(profile) > 0) => Tier::Spare,
            _ if entitled > min => Tier::Surplus,
            _ => Tier::Protected,
        };
        match pool.refusal.map(|refusal| refusal.tier) {
            None => Some(by_counts),
            Some(Tier::Spare) => Some(by_counts.max(Tier::Surplus)),
            Some(Tier::Surplus) => Some(by_counts.max(Tier::Protected)),
            Some(_) => None,
        }
    }

    /// Something has changed, so a pool that refused may now have something to give.
    pub(super) fn reconsider_refusals(&mut self) {
        for refusal in self.pools.values_mut().filter_map(|pool| pool.refusal.as_mut()) {
            refusal.until = refusal.until.min(refusal.at + ASK_AGAIN_AFTER);
        }
    }

    /// Earmarks what `offer` stood for. If there is no such executor, the pool stops making that offer.
    pub fn earmark(&mut self, now: Time, offer: Yield) {
        let offered = self.pools.iter().filter(|(_, pool)| pool.size == offer.size);
        let Some((tier, profile)) =
            offered.filter_map(|(&profile, pool)| Some((self.tier(profile, pool)?, profile))).min()
        else {
            return;
        };
        let all = self.pools.get(&profile).map_or(0, |pool| self.entitled(profile, pool));
        for _ in 0..if tier == Tier::Gang { all } else { 1 } {
            let found = self.find_victim(now, profile, tier);
            let Some(pool) = self.pools.get_mut(&profile) else { return };
            match found {
                Ok(victim) => pool.earmarked.push(victim),
                Err(until) => {
                    let until = pool.refusal.map_or(until, |earlier| earlier.until.min(until));
                    pool.refusal = Some(Refusal { tier, at: now, until });
                }
            }
        }
    }

    /// If there is none, says when there may be one.
    fn find_victim(&mut self, now: Time, profile: ProfileId, tier: Tier) -> Result<Victim, Time> {
        let pool = self.pools.get(&profile).ok_or(Time::NEVER)?;
        // Victims are earmarked in this order, so their number says how far along it they are.
        let (mut taken, active) = (pool.earmarked.len() as u32, self.model.executors.count(profile).active);
        let unregistered = self.granted(profile, pool).saturating_sub(active);
        if taken < pool.promised {
            return Ok(Victim::Promise);
        }
        taken -= pool.promised;
        if taken < unregistered {
            let newest = self.containers.starting(profile).rev().nth(taken as usize);
            return Ok(newest.map_or(Victim::Unfilled, |(id, _)| Victim::Executor(id, ReleaseMode::IfIdle)));
        }
        let others = self.model.executors.counts().map(|count| count.active).sum::<u32>();
        let is_last = others.saturating_sub(taken - unregistered) <= 1;
        self.find_executor(now, profile, tier, is_last)
    }

    fn find_executor(
        &mut self,
        now: Time,
        profile: ProfileId,
        tier: Tier,
        is_last: bool,
    ) -> Result<Victim, Time> {
        let has_somewhere = !is_last || (self.migration.fallback_storage && !self.model.has_checkpoints());
        let can_move = has_somewhere
            && self.migration.shuffle
            && (self.migration.cache || !self.model.has_checkpoints());
        let is_peer =
            !has_somewhere && self.model.executors.counts().any(|count| count.draining + count.asked > 0);
        let ready_at = |candidate: &Candidate| match tier {
            Tier::Protected | Tier::Gang | Tier::Firm => now,
            _ if is_peer || (candidate.at_stake && !can_move) => Time::NEVER,
            Tier::Surplus => now,
            Tier::Spare if candidate.running > 0 => Time::NEVER,
            Tier::Spare if is_last => candidate.idle_since + GRACE_FOR_THE_LAST,
            Tier::Spare if candidate.data > 0 => candidate.idle_since + GRACE_WITH_DATA,
            Tier::Spare => candidate.idle_since + GRACE_IF_EMPTY,
        };
        let receiving = self.migration_under_way(now);
        let candidates = self.candidates(profile).ok_or(Time::NEVER)?;
        let Some(at) = candidates.iter().rposition(|candidate| ready_at(candidate) <= now) else {
            return Err(candidates.iter().map(ready_at).min().unwrap_or(Time::NEVER));
        };
        let Candidate { running, data, newest, .. } = candidates.remove(at);
        Ok(Victim::Executor(
            newest.0,
            if running == 0 && data == 0 && !receiving { ReleaseMode::IfIdle } else { ReleaseMode::Cordon },
        ))
    }

    /// The pool's active executors, the dearest first. Sorted once for all that is taken at one moment.
    fn candidates(&mut self, profile: ProfileId) -> Option<&mut Vec<Candidate>> {
        let model = &self.model;
        Some(self.pools.get_mut(&profile)?.candidates.get_or_insert_with(|| {
            let needed = model.jobs.needed_shuffles();
            let tasks_leave_data =
                (!needed.is_empty() && !model.settings.shuffle_service) || model.has_checkpoints();
            let active =
                model.executors.iter().filter(|(_, e)| e.profile == profile && e.status == Status::Active);
            let mut candidates: Vec<_> = active
                .map(|(id, executor)| Candidate {
                    at_stake: model.holds_needed(executor, &needed)
                        || (executor.running > 0 && tasks_leave_data),
                    running: executor.running,
                    last_task: executor.last_task.filter(|_| executor.running > 0),
                    data: executor.data(),
                    newest: Reverse(id),
                    idle_since: executor.idle_since,
                })
                .collect();
            // Idle before busy, and among those what no job needs before what one does.
            candidates.sort_by_key(|candidate| Reverse((candidate.running > 0, *candidate)));
            candidates
        }))
    }

    pub fn spare_earmarked(&mut self) {
        for pool in self.pools.values_mut() {
            (pool.earmarked, pool.candidates) = (Vec::new(), None);
        }
    }

    /// Returns how many of its executors are there.
    pub fn drain_host(&mut self, cx: &mut Context, host: &str) -> usize {
        let there = self
            .model
            .executors
            .iter()
            .filter(|(_, e)| *e.host == *host && e.status == Status::Active && self.takes_orders());
        let there: BTreeSet<_> = there.map(|(id, executor)| (id, executor.profile)).collect();
        for &(id, profile) in &there {
            self.pools
                .entry(profile)
                .and_modify(|pool| pool.earmarked.push(Victim::Executor(id, ReleaseMode::Cordon)));
        }
        self.give_up_earmarked(cx, ReleaseCause::HostDrained);
        there.len()
    }

    pub fn give_up_earmarked(&mut self, cx: &mut Context, cause: ReleaseCause) {
        let (generation, mut asked) = (self.next_generation(), Vec::new());
        for (&profile, pool) in &mut self.pools {
            let mut total = pool.allowance.granted().max(self.model.executors.count(profile).active);
            for victim in pool.earmarked.drain(..) {
                match victim {
                    Victim::Promise => pool.promised = pool.promised.saturating_sub(1),
                    Victim::Unfilled => total = total.saturating_sub(1),
                    Victim::Executor(id, mode) => {
                        total = total.saturating_sub(1);
                        asked.push((mode, id));
                    }
                }
            }
            pool.allowance.set(total.min(pool.allowance.granted()), generation);
        }
        asked.into_iter().for_each(|(mode, id)| self.give_up(cx.now, mode, vec![id], cause));
    }
}
