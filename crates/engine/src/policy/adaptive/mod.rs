//! Our own policy. Every time in it is a multiple of what it takes to start an executor.
//!
//! - **More** are wanted for the work that will still be waiting when they arrive, if each would get enough of it to
//!   pay for its start. Stages that are each too short for that add up: once their waiting has cost part of a start,
//!   the count is doubled.
//! - **Fewer** are wanted once the tasks have fitted on fewer for as long as a start takes.
//! - Jobs that come on a fixed beat are given as few as finish within it.

mod beat;
mod stages;
mod starts;

use std::collections::{BTreeMap, VecDeque};

use beat::Beat;
use stages::Stages;
use starts::Starts;

use super::spark::{TICK, need};
use crate::conf::Settings;
use crate::history::RunHistory;
use crate::ids::{ExecutorId, ProfileId};
use crate::model::{Event, Executor, Model, Signal, Status};
use crate::time::{Millis, Time};

// In starts. `spark.apportion.patience` multiplies the first two, and divides the next two.
/// The least work that a new executor must get.
const LEAST_WORK: f64 = 0.25;
/// The waiting that is borne before the count is doubled.
const BEARABLE_WAIT: f64 = 0.25;
/// How long a count is kept after it was last in use, and how long the last executor is.
const IDLE: f64 = 1.0;
const LAST_IDLE: f64 = 4.0;
/// How long waiting is remembered.
const MEMORY: f64 = 4.0;
const LEAST_IDLE: Millis = Millis::from_secs(2);

/// What is known of one resource profile.
#[derive(Clone, Debug, Default)]
struct Pool {
    target: u32,
    /// Each count that has been in use, and until when, the largest and oldest first.
    recent_use: VecDeque<(u32, Time)>,
    /// At the last tick: how many executors its tasks would have filled, and how many it had.
    need: u32,
    active: u32,
    /// The milliseconds that twice the target would have saved lately, and the most that was needed meanwhile.
    regret: f64,
    regret_need: u32,
    /// What the count was doubled to, until those have come.
    doubled: u32,
}

#[derive(Clone, Debug)]
pub struct AdaptivePolicy {
    pools: BTreeMap<ProfileId, Pool>,
    stages: Stages,
    starts: Starts,
    beat: Beat,
    last_tick: Time,
    next_tick: Time,
    backlog_since: Time,
    /// The initial executors are kept until a stage comes, or one of them has been idle for the user's timeout.
    is_initial: bool,
    others_wait: bool,
}

impl AdaptivePolicy {
    pub fn new(now: Time, settings: &Settings) -> Self {
        let first = Pool { target: settings.initial, ..Pool::default() };
        Self {
            pools: [(ProfileId::DEFAULT, first)].into(),
            stages: Stages::default(),
            starts: Starts::default(),
            beat: Beat::default(),
            last_tick: now,
            next_tick: Time::NEVER,
            backlog_since: Time::NEVER,
            is_initial: settings.initial > settings.min,
            others_wait: false,
        }
    }

    pub fn recall(&mut self, earlier: RunHistory) {
        self.starts.recall(earlier.start_millis);
        self.stages.earlier = earlier;
    }

    pub fn experience(&self) -> RunHistory {
        RunHistory { start_millis: self.starts.measured(), ..self.stages.this_run.clone() }
    }

    pub fn resume(&mut self, settings: &Settings) {
        self.is_initial = false;
        self.pools.values_mut().for_each(|pool| pool.target = settings.min);
    }

    pub fn target(&self, profile: ProfileId) -> u32 {
        self.pools.get(&profile).map_or(0, |pool| pool.target)
    }

    pub fn backlog_since(&self) -> Time {
        self.backlog_since
    }

    pub fn deadline(&self) -> Time {
        self.next_tick
    }

    pub fn wake(&mut self, now: Time) {
        self.next_tick = self.next_tick.min(now.max(self.last_tick + TICK));
    }

    pub fn note_granted(&mut self, now: Time, profile: ProfileId, starting: u32) {
        self.starts.note_granted(now, profile, starting);
    }

    pub fn observe(&mut self, now: Time, event: &Event, signal: Signal, model: &Model) {
        self.wake(now);
        self.stages.observe(now, event, model);
        match *event {
            Event::ExecutorAdded(_, profile) => self.starts.note_arrival(now, profile),
            Event::JobStarted(_) | Event::JobEnded(_) => self.beat.observe(now, model.jobs.any_is_running()),
            _ => {}
        }
        self.follow_backlog(now, signal);
    }

    fn follow_backlog(&mut self, now: Time, signal: Signal) {
        if let Signal::Submitted(profile) = signal {
            self.pools.entry(profile).or_default();
            self.is_initial = false;
        }
        self.backlog_since = match signal {
            Signal::None => self.backlog_since,
            Signal::Submitted(_) | Signal::Backlogged => self.backlog_since.min(now),
            Signal::Drained => Time::NEVER,
        };
    }

    pub fn resync(&mut self, now: Time, model: &Model) {
        self.wake(now);
        self.stages.resync(now, model);
        model.demand.stages().for_each(|stage| self.follow_backlog(now, Signal::Submitted(stage.profile)));
        self.follow_backlog(now, if model.demand.has_pending() { Signal::None } else { Signal::Drained });
    }

    /// `starts` is [`IDLE`] or [`LAST_IDLE`]. It is never longer than the user's own timeout.
    fn idle_time(&self, starts: f64, settings: &Settings) -> Millis {
        Millis((self.starts.latency(self.last_tick) * starts / settings.patience) as u64)
            .max(LEAST_IDLE)
            .min(settings.idle_timeout)
    }

    /// While others wait, getting an executor back would mean queueing behind them.
    fn last_idle_time(&self, settings: &Settings) -> Millis {
        if self.others_wait { settings.idle_timeout } else { self.idle_time(LAST_IDLE, settings) }
    }

    /// How long the last executor idles for finished jobs' shuffle files: as long as getting them back would take.
    pub fn shuffle_timeout(&self, model: &Model) -> Millis {
        let slots = model.profiles.get(&ProfileId::DEFAULT).map_or(1, |profile| profile.slots);
        let again = self.stages.shuffle_work / f64::from(slots) / model.settings.patience;
        Millis(model.settings.idle_timeout.0.saturating_add(again as u64))
    }

    pub fn tick(
        &mut self,
        now: Time,
        model: &Model,
        can_migrate: bool,
        others_wait: bool,
    ) -> Vec<ExecutorId> {
        self.others_wait = others_wait;
        let passed = now - std::mem::replace(&mut self.last_tick, now);
        self.next_tick = Time::NEVER;
        if self.is_initial {
            let until = model
                .executors
                .iter()
                .map(|(_, e)| e.idle_since + model.settings.idle_timeout)
                .min()
                .unwrap_or(Time::NEVER);
            if now < until {
                self.next_tick = until;
                return Vec::new();
            }
            self.is_initial = false;
        }
        let mut pools = std::mem::take(&mut self.pools);
        pools.iter_mut().for_each(|(&profile, pool)| self.adjust(passed, model, profile, pool));
        self.pools = pools;
        self.spare(now, model, can_migrate)
    }

    fn adjust(&mut self, passed: Millis, model: &Model, profile: ProfileId, pool: &mut Pool) {
        let (now, settings, count) = (self.last_tick, &model.settings, model.executors.count(profile));
        let (need, active, latency, idle_time) =
            (need(model, profile), count.active, self.starts.latency(now), self.idle_time(IDLE, settings));
        pool.add_regret(passed, latency);
        pool.note_use(now, need, active, idle_time);
        let coming = active + self.starts.starting(profile, pool.target.saturating_sub(active));

        let worthwhile = self.stages.worthwhile(
            now,
            model,
            profile,
            latency,
            latency * LEAST_WORK * settings.patience,
            coming,
        );
        let doubled = pool.take_regret(latency * BEARABLE_WAIT * settings.patience);
        // Those that are on their way have been paid for in part, so they may come while there is any work.
        let kept = if coming > active && (need > 0 || !pool.recent_use.is_empty()) {
            coming
        } else {
            pool.recent_use.front().map_or(0, |used| used.0)
        };
        let mut wanted =
            worthwhile.min(need).max(doubled).max(kept.min(pool.target.max(active))).max(need.min(1));
        if wanted == 0 {
            let idle_since = model
                .executors
                .iter()
                .filter(|(_, e)| e.profile == profile && e.last_task.is_some())
                .map(|(_, e)| e.idle_since)
                .max();
            let until =
                idle_since.map(|since| since + self.last_idle_time(settings)).filter(|&until| now < until);
            (wanted, self.next_tick) =
                (until.is_some().into(), self.next_tick.min(until.unwrap_or(Time::NEVER)));
        }
        // One that drains still runs tasks, so it counts towards the user's max.
        let most = settings.max.saturating_sub(count.draining).max(1);
        pool.target = self.beat.limit(now, wanted, pool.target).min(most).max(settings.min);

        // Estimates change as tasks run on, with no event to say so.
        let next_look = (need > pool.target && pool.target < most)
            .then(|| now + Millis((latency / 20.0) as u64).max(TICK));
        let next_fall =
            pool.recent_use.front().filter(|used| used.0 > need.min(active)).map(|used| used.1 + idle_time);
        self.next_tick = [next_look, next_fall, self.beat.deadline(now)]
            .into_iter()
            .flatten()
            .fold(self.next_tick, Time::min);
    }

    /// The idle ones first, and those with the least to hand over.
    fn spare(&mut self, now: Time, model: &Model, can_migrate: bool) -> Vec<ExecutorId> {
        let has_spare = |profile| model.executors.count(profile).active > self.target(profile);
        if !self.pools.keys().copied().any(has_spare) {
            return Vec::new();
        }
        // A busy one is worth draining only if its tasks are short, and leave nothing that is needed.
        let drains_quickly = self.stages.are_shorter_than(now, self.idle_time(IDLE, &model.settings))
            && (model.settings.shuffle_service || model.jobs.active_shuffles().next().is_none());
        let (mut spare, mut next) = (Vec::new(), Time::NEVER);
        for (id, executor) in
            model.executors.iter().filter(|(_, e)| has_spare(e.profile) && (e.running == 0 || drains_quickly))
        {
            match data_timeout(executor, &model.settings, can_migrate) {
                timeout if timeout <= now => spare.push((executor.running, executor.data(), id)),
                timeout => next = next.min(timeout),
            }
        }
        self.next_tick = self.next_tick.min(next);
        spare.sort_unstable();
        spare.into_iter().map(|(.., id)| id).collect()
    }

    pub fn timeout_of(&self, executor: &Executor, model: &Model, can_migrate: bool) -> Time {
        let starts = if model.executors.count(executor.profile).active == 1 { LAST_IDLE } else { IDLE };
        let idle_time =
            if executor.running > 0 { Millis::FOREVER } else { self.idle_time(starts, &model.settings) };
        data_timeout(executor, &model.settings, can_migrate).max(executor.idle_since + idle_time)
    }
}

/// Cached blocks may not fit their peers' memory, so the user's timeout stands. Shuffle files only need a peer.
fn data_timeout(executor: &Executor, settings: &Settings, can_migrate: bool) -> Time {
    let for_cache = if executor.has_cache() { settings.cached_timeout } else { Millis(0) };
    let for_shuffle =
        if executor.shuffles().len() > 0 && !can_migrate { settings.shuffle_timeout } else { Millis(0) };
    if executor.status == Status::Active {
        executor.idle_since + for_cache.max(for_shuffle)
    } else {
        Time::NEVER
    }
}

impl Pool {
    fn note_use(&mut self, now: Time, need: u32, active: u32, idle_time: Millis) {
        // What was in use at the last tick has been until now. Those of a doubling get the chance to be.
        let arrived = if active > self.active { self.doubled.min(active) } else { 0 };
        if active.max(1) >= self.doubled || self.target < self.doubled {
            self.doubled = 0;
        }
        for count in
            [self.need.min(self.active), need.min(active), arrived].into_iter().filter(|&count| count > 0)
        {
            while self.recent_use.pop_back_if(|(earlier, _)| *earlier <= count).is_some() {}
            self.recent_use.push_back((count, now));
        }
        while self
            .recent_use
            .pop_front_if(|(count, until)| *until + idle_time <= now && *count > need.min(active))
            .is_some()
        {}
        (self.need, self.active) = (need, active);
    }

    fn add_regret(&mut self, passed: Millis, latency: f64) {
        self.regret *= (-(passed.0 as f64) / (latency * MEMORY)).exp();
        // While executors are on their way, it is not known yet whether they will do.
        if self.need > self.active && self.active >= self.target.max(1) {
            self.regret += passed.0 as f64
                * (1.0 - f64::from(self.active) / f64::from(self.need.min(self.active.saturating_mul(2))));
            self.regret_need = self.regret_need.max(self.need);
        }
    }

    fn take_regret(&mut self, bearable: f64) -> u32 {
        if self.regret < bearable {
            return 0;
        }
        self.regret = 0.0;
        self.doubled = std::mem::take(&mut self.regret_need).min(self.active.saturating_mul(2));
        self.doubled
    }
}
