//! Which of a pool's executors leave when another application is owed the capacity: the cheapest first.
//!
//! Victims are selected one at a time, and released only if enough are found for the one who waits.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::data::Data;
use super::plan::Plan;
use crate::by_profile::ByProfile;
use crate::ids::{ExecutorId, ProfileId, TaskId};
use crate::model::{Executor, Model, Status};
use crate::quota::PreemptionClass;
use crate::time::{Millis, Time};

// Every preemption costs a start, so an executor that nobody is owed must have been idle for a while.
const IDLE_IF_EMPTY: Millis = Millis::from_secs(1);
const IDLE_WITH_DATA: Millis = Millis::from_secs(10);
const IDLE_IF_LAST: Millis = Millis::from_secs(30);
/// How often a changing application that had nothing to give is asked again.
const ASK_AGAIN_AFTER: Millis = Millis::from_secs(1);
/// A ranking is used for a millisecond for each this many executors, which is several times what it took to make. A
/// small pool is so ranked afresh for every decision, and a huge one spends a bounded part of the time on it.
const RANKED_PER_MILLISECOND: usize = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Victim {
    /// An allocation that has not started.
    Pending,
    /// Part of a grant that no executor is known to have filled.
    Unfilled,
    /// A container that has not registered.
    Starting(ExecutorId),
    Executor(Cost),
}

/// What it costs to lose a registered executor. The fields are in the order in which they count.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cost {
    is_busy: bool,
    /// It holds needed data, or its tasks may leave some.
    has_work_at_stake: bool,
    running: u32,
    /// Of a busy one. The one that was given it longest ago is likely to be drained soonest.
    last_task: Option<TaskId>,
    /// What it holds, or will when its tasks have ended.
    holds: Data,
    data: usize,
    newest: Reverse<ExecutorId>,
    idle_since: Time,
    refused_until: Time,
}

impl Cost {
    pub fn of(model: &Model, id: ExecutorId, executor: &Executor) -> Self {
        let is_busy = executor.running > 0;
        let may_write_shuffle =
            is_busy && !model.jobs.needed_shuffles().is_empty() && !model.settings.shuffle_service;
        let may_write_checkpoint = is_busy && model.has_checkpoints();
        let held = Data::held_by(executor);
        Self {
            is_busy,
            has_work_at_stake: may_write_shuffle || may_write_checkpoint || model.holds_needed(executor),
            running: executor.running,
            last_task: if is_busy { executor.last_task } else { None },
            holds: Data {
                shuffle: held.shuffle || may_write_shuffle,
                cache: held.cache || may_write_checkpoint,
                ..held
            },
            data: executor.data(),
            newest: Reverse(id),
            idle_since: executor.idle_since,
            refused_until: executor.refused_until,
        }
    }

    pub fn executor(&self) -> ExecutorId {
        self.newest.0
    }
}

/// The pool's active executors, the dearest first.
fn rank(model: &Model, profile: ProfileId) -> Vec<Cost> {
    let active = model.executors.iter().filter(|(_, e)| e.profile == profile && e.status == Status::Active);
    let mut costs: Vec<_> = active.map(|(id, executor)| Cost::of(model, id, executor)).collect();
    costs.sort_unstable_by_key(|&cost| Reverse(cost));
    costs
}

/// The cheapest active executors, whatever they hold: `counts` of each profile, and at `most` in all.
pub fn cheapest(model: &Model, mut counts: ByProfile<u32>, most: usize) -> Vec<ExecutorId> {
    let active =
        model.executors.iter().filter(|(_, e)| e.status == Status::Active && counts.get(e.profile).is_some());
    let mut costs: BinaryHeap<_> =
        active.map(|(id, e)| Reverse((Cost::of(model, id, e), e.profile))).collect();
    let wanted = counts.iter().map(|(_, &count)| count as usize).sum::<usize>().min(most);
    let mut cheapest = Vec::new();
    while cheapest.len() < wanted
        && let Some(Reverse((cost, profile))) = costs.pop()
    {
        if let Some(left) = counts.get_mut(profile).filter(|left| **left > 0) {
            *left -= 1;
            cheapest.push(cost.executor());
        }
    }
    cheapest
}

/// What an application's executors have in common that bears on whether one may be preempted.
struct Eligibility {
    now: Time,
    class: PreemptionClass,
    is_last: bool,
    movable: Data,
    /// Another executor is leaving, and has no other to move its data to.
    is_only_peer: bool,
}

impl Eligibility {
    /// `others_selected` of the pool's registered executors are victims already, and are among `selected`.
    fn new(plan: &Plan, class: PreemptionClass, others_selected: u32, selected: &[Victim]) -> Self {
        let (model, migration) = (plan.model, plan.migration);
        let is_last = plan.active().saturating_sub(others_selected) <= 1;
        let has_somewhere = !is_last || (migration.fallback_storage && !model.has_checkpoints());
        Self {
            now: plan.now,
            class,
            is_last,
            movable: Data::movable(plan, !is_last),
            is_only_peer: !has_somewhere
                && (model.executors.counts().any(|count| count.draining + count.asked > 0)
                    || selected.iter().any(Victim::holds_data)),
        }
    }

    fn ready_at(&self, cost: &Cost) -> Time {
        if !matches!(self.class, PreemptionClass::Spare | PreemptionClass::Surplus) {
            return self.now;
        }
        if self.is_only_peer || !cost.holds.is_within(self.movable) {
            return Time::NEVER;
        }
        let idle_enough = if self.class == PreemptionClass::Surplus {
            self.now
        } else if cost.is_busy {
            Time::NEVER
        } else if self.is_last {
            cost.idle_since + IDLE_IF_LAST
        } else if cost.data > 0 {
            cost.idle_since + IDLE_WITH_DATA
        } else {
            cost.idle_since + IDLE_IF_EMPTY
        };
        if cost.holds.cache { idle_enough.max(cost.refused_until) } else { idle_enough }
    }
}

/// The active executors of a pool that have not been selected.
#[derive(Clone, Debug)]
struct Ranking {
    /// The dearest first.
    costs: Vec<Cost>,
    /// Cheaper ones that were not ready for the class and at the time beside them, the cheapest first.
    skipped: Vec<Cost>,
    skipped_for: (PreemptionClass, Time),
    expires: Time,
    /// No input has come since it was made.
    is_fresh: bool,
}

impl Ranking {
    fn new(plan: &Plan, profile: ProfileId, selected: &[Victim]) -> Self {
        let mut costs = rank(plan.model, profile);
        let mut taken: Vec<_> = selected.iter().filter_map(Victim::executor).collect();
        taken.sort_unstable();
        costs.retain(|cost| taken.binary_search(&cost.executor()).is_err());
        let expires = plan.now + Millis((costs.len() / RANKED_PER_MILLISECOND) as u64);
        Self { costs, skipped: Vec::new(), skipped_for: Default::default(), expires, is_fresh: true }
    }

    /// If none is ready, says when one may be.
    fn take_cheapest(&mut self, model: &Model, eligibility: &Eligibility) -> Result<Cost, Time> {
        let asked_for = (eligibility.class, eligibility.now);
        if std::mem::replace(&mut self.skipped_for, asked_for) != asked_for {
            self.costs.extend(self.skipped.drain(..).rev());
        }
        while let Some(ranked) = self.costs.pop() {
            let id = ranked.executor();
            let Some(executor) = model.executors.get(id).filter(|e| e.status == Status::Active) else {
                continue;
            };
            let cost = if self.is_fresh { ranked } else { Cost::of(model, id, executor) };
            if eligibility.ready_at(&cost) <= eligibility.now {
                return Ok(cost);
            }
            self.skipped.push(cost);
        }
        Err(self.skipped.iter().map(|cost| eligibility.ready_at(cost)).min().unwrap_or(Time::NEVER))
    }
}

/// The pool had nothing to give in `class`.
#[derive(Clone, Copy, Debug)]
struct Exhausted {
    class: PreemptionClass,
    at: Time,
    until: Time,
}

impl Victim {
    fn holds_data(&self) -> bool {
        matches!(self, Self::Executor(cost) if !cost.holds.is_empty())
    }

    pub fn executor(&self) -> Option<ExecutorId> {
        match *self {
            Self::Starting(id) => Some(id),
            Self::Executor(cost) => Some(cost.executor()),
            Self::Pending | Self::Unfilled => None,
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Victims {
    selected: Vec<Victim>,
    ranking: Option<Ranking>,
    exhausted: Option<Exhausted>,
}

impl Victims {
    pub fn count(&self) -> u32 {
        self.selected.len() as u32
    }

    /// The class in which the pool may have something to give, if its counts alone say `by_counts`.
    pub fn class(&self, by_counts: PreemptionClass) -> Option<PreemptionClass> {
        match self.exhausted.map(|exhausted| exhausted.class) {
            None => Some(by_counts),
            Some(PreemptionClass::Spare) => Some(by_counts.max(PreemptionClass::Surplus)),
            Some(PreemptionClass::Surplus) => Some(by_counts.max(PreemptionClass::Protected)),
            Some(_) => None,
        }
    }

    /// Selects one more. If there is none in `class`, the pool offers only harder ones for a while.
    pub fn select(&mut self, plan: &Plan, profile: ProfileId, pending: u32, class: PreemptionClass) {
        match self.find(plan, profile, pending, class) {
            Ok(victim) => self.selected.push(victim),
            Err(until) => {
                let until = self.exhausted.map_or(until, |earlier| earlier.until.min(until));
                self.exhausted = Some(Exhausted { class, at: plan.now, until });
            }
        }
    }

    fn find(
        &mut self,
        plan: &Plan,
        profile: ProfileId,
        pending: u32,
        class: PreemptionClass,
    ) -> Result<Victim, Time> {
        // Victims are selected in this order, so their number says how far along it they are.
        let Some(selected) = self.count().checked_sub(pending) else { return Ok(Victim::Pending) };
        let Some(selected) = selected.checked_sub(plan.unregistered(profile)) else {
            let before = self.selected.last().and_then(Victim::executor).unwrap_or(ExecutorId::MAX);
            if plan.supply.charge(profile).is_some() {
                return Ok(Victim::Unfilled);
            }
            return plan.supply.awaited(profile, before).next_back().map(Victim::Starting).ok_or(Time::NEVER);
        };
        let eligibility = Eligibility::new(plan, class, selected, &self.selected);
        loop {
            let ranking = self.ranking.get_or_insert_with(|| Ranking::new(plan, profile, &self.selected));
            let found = ranking.take_cheapest(plan.model, &eligibility);
            if found.is_ok() || ranking.is_fresh {
                return found.map(Victim::Executor);
            }
            self.ranking = None;
        }
    }

    pub fn take(&mut self) -> Vec<Victim> {
        std::mem::take(&mut self.selected)
    }

    pub fn spare(&mut self) {
        let Some(ranking) = &mut self.ranking else { return self.selected.clear() };
        ranking.costs.append(&mut ranking.skipped);
        for victim in self.selected.drain(..) {
            if let Victim::Executor(cost) = victim {
                ranking.costs.push(cost);
            }
        }
        // All but the few that were put back are in order, which a stable sort is quick to find.
        ranking.costs.sort_by_key(|&cost| Reverse(cost));
    }

    /// Input may come before the next selection.
    pub fn age(&mut self, now: Time) {
        self.ranking.take_if(|ranking| ranking.expires <= now);
        self.ranking.iter_mut().for_each(|ranking| ranking.is_fresh = false);
    }

    /// Something has changed, so a pool that had nothing to give may now have.
    pub fn reconsider(&mut self) {
        if let Some(exhausted) = &mut self.exhausted {
            exhausted.until = exhausted.until.min(exhausted.at + ASK_AGAIN_AFTER);
        }
    }

    pub fn deadline(&self) -> Time {
        self.exhausted.map_or(Time::NEVER, |exhausted| exhausted.until)
    }

    pub fn handle_deadline(&mut self, now: Time) {
        self.exhausted.take_if(|exhausted| exhausted.until <= now);
    }
}
