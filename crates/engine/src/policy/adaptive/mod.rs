//! Our own policy. Every time in it is a multiple of what it takes to start an executor.
//!
//! - **More** are wanted for the work that will still be waiting when they arrive, if each would get enough of it to
//!   pay for its start. Stages that are each too short for that add up: once their waiting has cost part of a start,
//!   the count is doubled.
//! - **Fewer** are wanted once the tasks have fitted on fewer for as long as a start takes.
//! - Jobs that start at a fixed interval are given as few as finish within it.

mod backlog;
mod batch_interval;
mod pool;

use std::cell::OnceCell;
use std::collections::BTreeMap;

use backlog::Backlog;
use batch_interval::BatchInterval;
use pool::Pool;

use super::Policy;
use super::spark::{TICK, need};
use crate::conf::Settings;
use crate::history::{RunHistory, StageTimes, StartTimes};
use crate::ids::{ExecutorId, ProfileId};
use crate::model::{Event, Executor, Model, Signal, Status};
use crate::time::{Millis, Time};

// In multiples of the time that a start takes. `spark.apportion.patience` multiplies the first two, and divides the next two.
/// The least work that a new executor must get.
const LEAST_WORK: f64 = 0.25;
/// The waiting that is borne before the count is doubled.
const BEARABLE_WAIT: f64 = 0.25;
/// How long a count is kept after it was last in use, and how long the last executor is.
const IDLE: f64 = 1.0;
const LAST_IDLE: f64 = 4.0;
const LEAST_IDLE: Millis = Millis::from_secs(2);

#[derive(Clone, Debug)]
pub struct AdaptivePolicy {
    pools: BTreeMap<ProfileId, Pool>,
    stages: StageTimes,
    starts: StartTimes,
    batches: BatchInterval,
    last_tick: Time,
    next_tick: Time,
    backlog_since: Time,
    /// The initial executors are kept until a stage comes, or one of them has been idle for the user's timeout.
    is_initial: bool,
    others_wait: bool,
}

impl Policy for AdaptivePolicy {
    fn clone_box(&self) -> Box<dyn Policy> {
        Box::new(self.clone())
    }

    fn resume(&mut self, _now: Time, settings: &Settings) {
        self.is_initial = false;
        self.pools.values_mut().for_each(|pool| pool.target = settings.min);
    }

    fn target(&self, profile: ProfileId) -> u32 {
        self.pools.get(&profile).map_or(0, |pool| pool.target)
    }

    fn backlog_since(&self) -> Time {
        self.backlog_since
    }

    fn deadline(&self) -> Time {
        self.next_tick
    }

    fn wake(&mut self, now: Time) {
        self.next_tick = self.next_tick.min(now.max(self.last_tick + TICK));
    }

    fn note_granted(&mut self, now: Time, profile: ProfileId, starting: u32) {
        self.starts.note_granted(now, profile, starting);
    }

    fn observe(&mut self, now: Time, event: &Event, signal: Signal, model: &Model) {
        self.wake(now);
        self.stages.observe(now, event, model);
        match *event {
            Event::ExecutorAdded(_, profile) => self.starts.note_arrival(now, profile),
            Event::JobStarted(_) | Event::JobEnded(_) => {
                self.batches.observe(now, model.jobs.any_is_running())
            }
            _ => {}
        }
        self.follow_backlog(now, signal);
    }

    fn resync(&mut self, now: Time, model: &Model) {
        self.wake(now);
        self.stages.resync(now, model);
        model.demand.stages().for_each(|stage| self.follow_backlog(now, Signal::Submitted(stage.profile)));
        self.follow_backlog(now, if model.demand.has_pending() { Signal::None } else { Signal::Drained });
    }

    fn tick(&mut self, now: Time, model: &Model, can_migrate: bool, others_wait: bool) -> Vec<ExecutorId> {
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
        let survey = Survey {
            passed,
            backlogs: Backlog::by_profile(now, model, &self.stages),
            last_used: OnceCell::new(),
        };
        let mut pools = std::mem::take(&mut self.pools);
        for (&profile, pool) in &mut pools {
            self.adjust(&survey, model, profile, pool);
        }
        self.pools = pools;
        self.spare(now, model, can_migrate)
    }

    fn timeout_of(&self, executor: &Executor, model: &Model, can_migrate: bool) -> Time {
        let starts = if model.executors.count(executor.profile).active == 1 { LAST_IDLE } else { IDLE };
        let idle_time =
            if executor.running > 0 { Millis::FOREVER } else { self.idle_time(starts, &model.settings) };
        data_timeout(executor, &model.settings, can_migrate).max(executor.idle_since + idle_time)
    }

    /// Unless the user has set a timeout, the files are kept for as long as computing them again would take.
    fn shuffle_timeout(&self, model: &Model) -> Millis {
        if model.settings.shuffle_timeout != Millis::FOREVER {
            return model.settings.shuffle_timeout;
        }
        let slots = model.profiles.get(&ProfileId::DEFAULT).map_or(1, |profile| profile.slots);
        let again = self.stages.shuffle_work() / f64::from(slots) / model.settings.patience;
        Millis(model.settings.idle_timeout.0.saturating_add(again as u64))
    }

    fn gathers_data(&self) -> bool {
        true
    }

    fn run_history(&self) -> Option<RunHistory> {
        Some(RunHistory { start_millis: self.starts.measured(), ..self.stages.this_run()?.clone() })
    }
}

impl AdaptivePolicy {
    pub fn new(now: Time, settings: &Settings, earlier: RunHistory) -> Self {
        Self {
            pools: [(ProfileId::DEFAULT, Pool::new(settings.initial))].into(),
            starts: StartTimes::new(earlier.start_millis),
            stages: StageTimes::new(earlier),
            batches: BatchInterval::default(),
            last_tick: now,
            next_tick: Time::NEVER,
            backlog_since: Time::NEVER,
            is_initial: settings.initial > settings.min,
            others_wait: false,
        }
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

    /// `starts` is [`IDLE`] or [`LAST_IDLE`]. The result is never longer than the user's own timeout.
    fn idle_time(&self, starts: f64, settings: &Settings) -> Millis {
        Millis((self.starts.latency(self.last_tick) * starts / settings.patience) as u64)
            .max(LEAST_IDLE)
            .min(settings.idle_timeout)
    }

    /// While others wait, getting an executor back would mean queueing behind them.
    fn last_idle_time(&self, settings: &Settings) -> Millis {
        if self.others_wait { settings.idle_timeout } else { self.idle_time(LAST_IDLE, settings) }
    }

    /// Sets one profile's target.
    fn adjust(&mut self, survey: &Survey, model: &Model, profile: ProfileId, pool: &mut Pool) {
        let now = self.last_tick;
        let settings = &model.settings;
        let count = model.executors.count(profile);
        let active = count.active;
        let need = need(model, profile);
        let latency = self.starts.latency(now);
        let idle_time = self.idle_time(IDLE, settings);
        pool.add_regret(survey.passed, latency);
        pool.note_use(now, need, active, idle_time);
        let coming = active + self.starts.starting(profile, pool.target.saturating_sub(active));

        let backlog = survey.backlogs.get(&profile).copied().unwrap_or_default();
        let least_work = latency * LEAST_WORK * settings.patience;
        let worthwhile = backlog.worthwhile(model, profile, latency, least_work, coming);
        let doubled = pool.take_regret(latency * BEARABLE_WAIT * settings.patience);
        // Executors that are starting have been paid for in part, so they may come while there is any work.
        let kept = if coming > active && (need > 0 || pool.recent_peak().is_some()) {
            coming
        } else {
            pool.recent_peak().map_or(0, |(used, _)| used)
        };
        let mut wanted =
            worthwhile.min(need).max(doubled).max(kept.min(pool.target.max(active))).max(need.min(1));
        if wanted == 0
            && let Some(&idle_since) = survey.last_used.get_or_init(|| last_used(model)).get(&profile)
        {
            let until = idle_since + self.last_idle_time(settings);
            if now < until {
                wanted = 1;
                self.tick_by(until);
            }
        }
        // An executor that drains still runs tasks, so it counts towards the user's max.
        let most = settings.max.saturating_sub(count.draining).max(1);
        pool.target = self.batches.limit(now, wanted, pool.target).min(most).max(settings.min);

        // Estimates change as tasks run on, with no event to say so.
        if need > pool.target && pool.target < most {
            self.tick_by(now + Millis((latency / 20.0) as u64).max(TICK));
        }
        if let Some((used, until)) = pool.recent_peak()
            && used > need.min(active)
        {
            self.tick_by(until + idle_time);
        }
        self.tick_by(self.batches.deadline(now).unwrap_or(Time::NEVER));
    }

    fn tick_by(&mut self, at: Time) {
        self.next_tick = self.next_tick.min(at);
    }

    /// The executors above the targets that could go: the idle ones first, then those with the least data to migrate.
    fn spare(&mut self, now: Time, model: &Model, can_migrate: bool) -> Vec<ExecutorId> {
        let has_spare = |profile| model.executors.count(profile).active > self.target(profile);
        if !self.pools.keys().copied().any(has_spare) {
            return Vec::new();
        }
        // A busy executor is worth draining only if its tasks are short, and leave nothing that is needed.
        let drains_quickly = self.stages.are_shorter_than(now, self.idle_time(IDLE, &model.settings))
            && (model.settings.shuffle_service || model.jobs.active_shuffles().next().is_none());
        let (mut spare, mut next) = (Vec::new(), Time::NEVER);
        let may_go = |e: &Executor| e.running == 0 || (drains_quickly && !e.holds_state);
        for (id, executor) in model.executors.iter().filter(|(_, e)| has_spare(e.profile) && may_go(e)) {
            match data_timeout(executor, &model.settings, can_migrate) {
                timeout if timeout <= now => spare.push((executor.running, executor.data(), id)),
                timeout => next = next.min(timeout),
            }
        }
        self.tick_by(next);
        spare.sort_unstable();
        spare.into_iter().map(|(.., id)| id).collect()
    }
}

/// For each profile, the latest `idle_since` among its executors that have run a task.
fn last_used(model: &Model) -> BTreeMap<ProfileId, Time> {
    let mut latest = BTreeMap::new();
    for (_, executor) in model.executors.iter().filter(|(_, executor)| executor.last_task.is_some()) {
        let since = latest.entry(executor.profile).or_insert(executor.idle_since);
        *since = executor.idle_since.max(*since);
    }
    latest
}

/// What a tick works out once for all profiles.
struct Survey {
    /// The time since the last tick.
    passed: Millis,
    backlogs: BTreeMap<ProfileId, Backlog>,
    /// [`last_used`], which only a profile with no work needs.
    last_used: OnceCell<BTreeMap<ProfileId, Time>>,
}

/// Cached blocks may not fit their peers' memory, so the user's timeout stands. Shuffle files only need a peer.
/// A stream's state cannot move, and is kept for as long as Spark would keep it.
fn data_timeout(executor: &Executor, settings: &Settings, can_migrate: bool) -> Time {
    let for_cache = if executor.has_cache() { settings.cached_timeout } else { Millis(0) };
    let for_shuffle =
        if executor.shuffles().len() > 0 && !can_migrate { settings.shuffle_timeout } else { Millis(0) };
    let for_state = if executor.holds_state { settings.idle_timeout } else { Millis(0) };
    if executor.status == Status::Active {
        executor.idle_since + for_cache.max(for_shuffle).max(for_state)
    } else {
        Time::NEVER
    }
}
