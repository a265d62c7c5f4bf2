//! Spark's own dynamic allocation rule, decision for decision.
//!
//! Spark wakes every 100 ms. This policy decides on the same grid, but names the next tick at which
//! anything can change, so an application in which nothing happens is never woken.

use std::collections::BTreeMap;

use super::Policy;
use crate::conf::Settings;
use crate::ids::{ExecutorId, ProfileId};
use crate::model::{Event, Executor, Model, Signal, Status};
use crate::time::{Millis, Time};

pub(super) const TICK: Millis = Millis(100);

#[derive(Clone, Copy, Debug)]
struct Ramp {
    target: u32,
    /// How many executors the next rise adds: 1, 2, 4, 8 and so on.
    step: u32,
}

#[derive(Clone, Debug)]
pub struct SparkPolicy {
    origin: Time,
    /// The earliest tick that has not run.
    next_tick: Time,
    /// When the first event since the last tick came.
    changed_at: Time,
    ramps: BTreeMap<ProfileId, Ramp>,
    /// Some step may be above 1. Otherwise an event need not visit the ramps to reset them.
    has_ramped: bool,
    /// Targets stay at their initial value until a stage comes or an executor times out.
    initializing: bool,
    /// When targets may next rise. One timer serves all profiles.
    add_at: Time,
    backlog_since: Time,
    /// No executor that could be released times out before this.
    idle_check_at: Time,
}

impl Policy for SparkPolicy {
    fn clone_box(&self) -> Box<dyn Policy> {
        Box::new(self.clone())
    }

    fn resume(&mut self, now: Time, settings: &Settings) {
        let settings = Settings { initial: settings.min, ..settings.clone() };
        *self = Self { initializing: false, ..Self::new(now, &settings) };
    }

    fn target(&self, profile: ProfileId) -> u32 {
        self.ramps.get(&profile).map_or(0, |ramp| ramp.target)
    }

    fn backlog_since(&self) -> Time {
        self.backlog_since
    }

    fn wake(&mut self, now: Time) {
        self.changed_at = self.changed_at.min(now);
    }

    fn observe(&mut self, now: Time, _event: &Event, signal: Signal, model: &Model) {
        self.wake(now);
        self.follow(now, signal, &model.settings);
    }

    fn resync(&mut self, now: Time, model: &Model) {
        self.wake(now);
        for stage in model.demand.stages() {
            self.follow(now, Signal::Submitted(stage.profile), &model.settings);
        }
        let signal = if model.demand.has_pending() { Signal::Backlogged } else { Signal::Drained };
        self.follow(now, signal, &model.settings);
    }

    fn deadline(&self) -> Time {
        // A timer that an earlier tick found due stays due, but raises nothing until something else changes.
        let add_at = if self.add_at + TICK > self.next_tick { self.add_at } else { Time::NEVER };
        let due = self.changed_at.min(add_at).min(self.idle_check_at).max(self.next_tick);
        self.origin + Millis((due - self.origin).0.div_ceil(TICK.0).saturating_mul(TICK.0))
    }

    fn tick(&mut self, now: Time, model: &Model, _can_migrate: bool, _others_wait: bool) -> Vec<ExecutorId> {
        self.next_tick = self.origin + Millis((now - self.origin).0 / TICK.0 * TICK.0) + TICK;
        self.changed_at = Time::NEVER;
        if self.initializing {
            self.initializing = self.overdue(now, model).is_empty();
            if self.initializing {
                return Vec::new();
            }
        }
        self.adjust_targets(now, model);
        self.overdue(now, model)
    }

    fn timeout_of(&self, executor: &Executor, model: &Model, _can_migrate: bool) -> Time {
        timeout_of(executor, model)
    }
}

impl SparkPolicy {
    pub fn new(now: Time, settings: &Settings) -> Self {
        Self {
            origin: now,
            next_tick: now,
            changed_at: Time::NEVER,
            ramps: BTreeMap::from([(ProfileId::DEFAULT, Ramp { target: settings.initial, step: 1 })]),
            has_ramped: false,
            initializing: true,
            add_at: Time::NEVER,
            backlog_since: Time::NEVER,
            idle_check_at: Time::NEVER,
        }
    }

    fn follow(&mut self, now: Time, signal: Signal, settings: &Settings) {
        match signal {
            Signal::None => {}
            Signal::Submitted(profile) => {
                self.initializing = false;
                self.ramps.entry(profile).or_insert(Ramp { target: settings.initial, step: 1 });
                self.follow(now, Signal::Backlogged, settings);
            }
            Signal::Backlogged if self.add_at == Time::NEVER => {
                self.add_at = now + settings.backlog_timeout;
                self.backlog_since = now;
            }
            Signal::Backlogged => {}
            Signal::Drained => {
                self.add_at = Time::NEVER;
                self.backlog_since = Time::NEVER;
                if std::mem::take(&mut self.has_ramped) {
                    self.ramps.values_mut().for_each(|ramp| ramp.step = 1);
                }
            }
        }
    }

    /// How many executors of `profile` must stay, however long they have been idle.
    pub fn floor(&self, profile: ProfileId, settings: &Settings) -> u32 {
        self.target(profile).max(settings.min)
    }

    fn adjust_targets(&mut self, now: Time, model: &Model) {
        let Settings { min, max, sustained_timeout, .. } = model.settings;
        let mut rose = false;
        for (&profile, ramp) in &mut self.ramps {
            let need = need(model, profile);
            if need < ramp.target {
                *ramp = Ramp { target: need.max(min), step: 1 };
            } else if now >= self.add_at {
                let old = ramp.target;
                if old < max {
                    let from = old.max(model.executors.count(profile).total());
                    ramp.target = from.saturating_add(ramp.step).min(need).min(max).max(min);
                }
                ramp.step = if ramp.target - old == ramp.step { ramp.step.saturating_mul(2) } else { 1 };
                self.has_ramped |= ramp.step > 1;
                rose |= ramp.target > old;
            }
        }
        if rose {
            self.add_at = now + sustained_timeout;
        }
    }

    fn overdue(&mut self, now: Time, model: &Model) -> Vec<ExecutorId> {
        self.idle_check_at = Time::NEVER;
        let spare = |&profile: &ProfileId| {
            model.executors.count(profile).active > self.floor(profile, &model.settings)
        };
        if !self.initializing && !model.profiles.keys().any(spare) {
            return Vec::new();
        }
        let (overdue, next) = timed_out(now, model);
        self.idle_check_at = next;
        overdue
    }
}

/// The executors that have been idle for long enough, in Spark's order, and when the next one will have been.
pub fn timed_out(now: Time, model: &Model) -> (Vec<ExecutorId>, Time) {
    let (mut overdue, mut next) = (Vec::new(), Time::NEVER);
    for (id, executor) in model.executors.iter() {
        match timeout_of(executor, model) {
            timeout if timeout <= now => overdue.push(id),
            timeout => next = next.min(timeout),
        }
    }
    overdue.sort_by_cached_key(|&id| text_order(id));
    (overdue, next)
}

/// Spark sorts ids as strings, so 10 goes before 2. Padding each with zeros to ten digits gives the same order.
fn text_order(id: ExecutorId) -> (u64, u32) {
    let digits = id.0.checked_ilog10().unwrap_or(0) + 1;
    (u64::from(id.0) * 10u64.pow(10 - digits), digits)
}

fn timeout_of(executor: &Executor, model: &Model) -> Time {
    let settings = &model.settings;
    if executor.status != Status::Active || executor.running > 0 || model.is_pinned(executor) {
        return Time::NEVER;
    }
    let mut wait = settings.idle_timeout;
    if executor.has_cache() {
        wait = wait.max(settings.cached_timeout);
    }
    if executor.has_tracked_shuffle() {
        wait = wait.max(settings.shuffle_timeout);
    }
    executor.idle_since + wait
}

/// How many executors would run all of a profile's tasks at once, scaled by the allocation ratio.
pub(super) fn need(model: &Model, profile: ProfileId) -> u32 {
    let load = model.demand.load(profile);
    let slots = model.profiles.get(&profile).map_or(1, |profile| profile.slots);
    // In doubles and in this order, or the rounding differs from Spark's.
    let executors_for = |tasks: u64| (tasks as f64 * model.settings.ratio / f64::from(slots)).ceil() as u32;

    let mut need = executors_for(load.pending + load.pending_copies + load.running);
    if need == 1 && slots > 1 && load.pending_copies > 0 {
        need = 2; // A copy may not run beside its original.
    }
    if load.unschedulable_stages > 0 {
        let more = executors_for(load.unschedulable_stages.into());
        need = need.max(model.executors.count(profile).total().saturating_add(more));
    }
    need
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn executors_are_ordered_as_their_ids_are_spelled() {
        let mut ids = [2, 10, 0, 100, 1, 19, 199, 20, u32::MAX, 429, 1_000_000_000].map(ExecutorId);
        ids.sort_by_key(|&id| text_order(id));
        assert!(ids.is_sorted_by_key(ExecutorId::to_string), "{ids:?}");
    }
}
