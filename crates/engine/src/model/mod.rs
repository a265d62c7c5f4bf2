//! What is known of one application. Every policy reads this one model.

mod demand;
mod event;
mod executors;
mod jobs;

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};

pub use demand::{Demand, Load};
pub use event::{
    Block, Event, ExecutorState, Job, Outcome, ShuffleStage, Snapshot, Stage, StageState, Status, Task,
};
pub use executors::{Executor, Executors, Headcount};
pub use jobs::Jobs;

use crate::conf::{Profile, Settings};
use crate::ids::{ExecutorId, ProfileId, RddId, ShuffleId};
use crate::time::Time;

/// What an event means for a policy's timers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    None,
    /// A stage of this profile was submitted.
    Submitted(ProfileId),
    /// More work waits.
    Backlogged,
    /// No work waits any longer.
    Drained,
}

#[derive(Clone, Debug)]
pub struct Model {
    pub settings: Settings,
    pub profiles: BTreeMap<ProfileId, Profile>,
    pub demand: Demand,
    pub executors: Executors,
    pub jobs: Jobs,
    checkpoints: HashSet<RddId>,
    waiting_gangs: Vec<(ProfileId, u32)>,
    /// How many tasks have succeeded, which shows that executors do work.
    pub successes: u64,
}

impl Model {
    pub fn new(settings: Settings, default_profile: Profile) -> Self {
        let profiles = BTreeMap::from([(ProfileId::DEFAULT, default_profile)]);
        let (demand, executors, jobs, checkpoints, waiting_gangs) = Default::default();
        Self { settings, profiles, demand, executors, jobs, checkpoints, waiting_gangs, successes: 0 }
    }

    pub fn holds_checkpoint(&self, executor: &Executor) -> bool {
        executor.cached_rdds().any(|rdd| self.checkpoints.contains(&rdd))
    }

    /// The first limit that it has passed. They are far above real use, and keep one driver from costing the others.
    pub fn passed_limit(&self) -> Option<(&'static str, u64)> {
        let limits = [
            ("resource profiles", self.profiles.len(), 1_000),
            ("executors", self.executors.iter().len(), 200_000),
            ("open stages", self.demand.stages().len() + self.waiting_gangs.len(), 100_000),
            ("running and speculative tasks", self.demand.tracked_tasks(), 2_000_000),
            ("running jobs, SQL executions and shuffles of theirs", self.jobs.size(), 1_000_000),
            ("checkpointed RDDs", self.checkpoints.len(), 1_000_000),
            ("cached blocks and executors' shuffle outputs", self.executors.data(), 20_000_000),
        ];
        limits
            .into_iter()
            .find(|&(_, count, limit)| count > limit)
            .map(|(what, _, limit)| (what, limit as u64))
    }

    /// Roughly how many bytes the application's reports keep in use, here and in its policy and its pools.
    /// It errs on the high side, and takes constant time.
    pub fn footprint(&self) -> usize {
        self.profiles.len() * 2048
            + self.demand.footprint()
            + self.executors.footprint()
            + self.jobs.size() * 128
            + (self.checkpoints.capacity() + self.waiting_gangs.capacity()) * 8
    }

    pub fn has_checkpoints(&self) -> bool {
        !self.checkpoints.is_empty()
    }

    /// Whether losing the executor would lose work. `needed` is [`Jobs::needed_shuffles`].
    pub fn holds_needed(&self, executor: &Executor, needed: &HashSet<ShuffleId>) -> bool {
        executor.shuffles().any(|shuffle| needed.contains(&shuffle)) || self.holds_checkpoint(executor)
    }

    /// How many executors of `profile` a barrier stage needs at once, or 0.
    pub fn gang(&self, profile: ProfileId) -> u32 {
        let waiting = self.waiting_gangs.iter().filter(|gang| gang.0 == profile).map(|gang| gang.1);
        let slots = waiting.fold(self.demand.barrier_slots(profile), u32::max);
        self.profiles.get(&profile).map_or(0, |profile| slots.div_ceil(profile.slots))
    }

    pub fn set_status(&mut self, executor: ExecutorId, status: Status) {
        self.executors.set_status(executor, status);
    }

    pub fn set_host(&mut self, executor: ExecutorId, host: String) {
        self.executors.set_host(executor, host);
    }

    /// An event about something unknown changes nothing; the next snapshot brings what is missing.
    pub fn apply(&mut self, now: Time, event: &Event) -> Signal {
        match *event {
            Event::TaskStarted(ref task) => return self.start_task(task),
            Event::TaskEnded(ref task, outcome) => return self.end_task(now, task, outcome),
            Event::StageSubmitted(stage) => {
                let Some(stage) = self.placed(stage) else { return Signal::None };
                self.demand.submit(stage);
                if stage.barrier {
                    self.waiting_gangs.retain(|&gang| gang != (stage.profile, stage.tasks));
                }
                return Signal::Submitted(stage.profile);
            }
            Event::StageCompleted(stage) => {
                self.demand.complete(stage);
                return if self.demand.stages().len() == 0 { Signal::Drained } else { Signal::None };
            }
            Event::Unschedulable(stage, stuck) => {
                self.demand.set_unschedulable(stage, stuck);
                return if stuck { Signal::Backlogged } else { Signal::None };
            }
            Event::CopyRequested(stage, index) => {
                self.demand.request_copy(stage, index);
                return Signal::Backlogged;
            }
            Event::JobStarted(ref job) => {
                self.jobs.start(job);
                let shuffles = job.shuffles.iter().map(|stage| stage.shuffle).collect();
                self.executors.change_all(|e| e.pinned = e.pinned || e.tracks_any(&shuffles));
            }
            Event::JobEnded(job) => {
                self.jobs.end(job);
                let active = self.jobs.pinning_shuffles();
                self.executors.change_all(|e| e.pinned = e.pinned && e.tracks_any(&active));
            }
            Event::ExecutionEnded(execution) => self.jobs.end_execution(execution),
            Event::ExecutorAdded(id, profile) if self.profiles.contains_key(&profile) => {
                self.executors.add(now, id, profile);
            }
            Event::ExecutorAdded(..) => {}
            Event::ExecutorRemoved(id) => self.executors.remove(id),
            Event::BlockCached { block, on_disk } => self.cache_block(block, on_disk),
            Event::BlockDropped(block) => self.drop_block(block),
            Event::RddCheckpointed(rdd) => drop(self.checkpoints.insert(rdd)),
            Event::RddUnpersisted(rdd) => {
                self.checkpoints.remove(&rdd);
                self.executors.change_all(|executor| executor.keep_rdds(|held| held != rdd));
            }
            Event::ShuffleReceived(executor, shuffle) => self.hold_shuffle(executor, shuffle, true),
            Event::ShuffleCleaned(shuffle) => {
                self.executors.change_all(|executor| executor.drop_shuffle(shuffle));
            }
        }
        Signal::None
    }

    /// The stage under the profile whose executors will run it.
    fn placed(&self, stage: Stage) -> Option<Stage> {
        // Without dynamic allocation Spark runs every stage on the default executors.
        let profile = if self.settings.dynamic { stage.profile } else { ProfileId::DEFAULT };
        self.profiles.contains_key(&profile).then_some(Stage { profile, ..stage })
    }

    fn start_task(&mut self, task: &Task) -> Signal {
        if !self
            .demand
            .start(task, || self.executors.get(task.executor).map(|e| e.profile).unwrap_or_default())
        {
            return Signal::None;
        }
        self.executors.change(task.executor, |executor| executor.start_task(task.id));
        if self.demand.has_pending() { Signal::None } else { Signal::Drained }
    }

    fn end_task(&mut self, now: Time, task: &Task, outcome: Outcome) -> Signal {
        let mut signal = Signal::None;
        let ran_on = self.demand.stop(task.id);
        if let Some(id) = ran_on {
            self.executors.change(id, |executor| {
                executor.running = executor.running.saturating_sub(1);
                if executor.running == 0 {
                    executor.idle_since = now;
                }
            });
        }
        // Even if the task was not known to run: a snapshot may have missed its output by a moment.
        if outcome == Outcome::Succeeded {
            self.successes += 1;
            if let Some(output) = self.jobs.output_of(task.stage.stage) {
                self.hold_shuffle(task.executor, output.shuffle, output.tracked);
            }
        }
        if ran_on.is_some() || outcome == Outcome::Resubmitted {
            if matches!(outcome, Outcome::Failed | Outcome::Resubmitted) && !self.demand.has_pending() {
                signal = Signal::Backlogged;
            }
            self.demand.conclude(task, outcome);
        }
        signal
    }

    fn hold_shuffle(&mut self, executor: ExecutorId, shuffle: ShuffleId, tracked: bool) {
        // The shuffle service serves the files whether or not their executor lives.
        if !self.settings.shuffle_service {
            let tracked = tracked && self.settings.shuffle_tracking;
            self.executors.change(executor, |executor| executor.hold_shuffle(shuffle, tracked));
        }
    }

    fn cache_block(&mut self, block: Block, on_disk: bool) {
        if on_disk && self.settings.service_serves_cache {
            self.drop_block(block);
        } else {
            self.executors
                .change(block.executor, |executor| executor.cache_block(block.rdd, block.partition));
        }
    }

    fn drop_block(&mut self, block: Block) {
        self.executors.change(block.executor, |executor| executor.drop_block(block.rdd, block.partition));
    }

    /// Replaces the model with a snapshot. An executor that was idle and still is keeps its idle clock.
    pub fn replace(&mut self, now: Time, mut snapshot: Snapshot) {
        self.replace_executors(now, &snapshot.executors);

        let stages = snapshot.stages.into_iter();
        let stages =
            stages.filter_map(|state| Some(StageState { stage: self.placed(state.stage)?, ..state }));
        let profile_of = |id| self.executors.get(id).map(|executor| executor.profile).unwrap_or_default();
        self.demand = Demand::from_snapshot(snapshot.next_task, stages, &snapshot.running, profile_of);
        self.executors.change_all(|executor| {
            if executor.running > 0 {
                (executor.running, executor.idle_since) = (0, now);
            }
        });
        self.demand
            .running()
            .for_each(|(task, id)| self.executors.change(id, |executor| executor.start_task(task)));

        self.jobs = Jobs::default();
        snapshot.jobs.iter().for_each(|job| self.jobs.start(job));
        for (execution, shuffles) in snapshot.executions {
            self.jobs.need_until_end_of(execution, shuffles.into_iter());
        }
        self.waiting_gangs = snapshot.gangs;
        self.checkpoints = snapshot.checkpoints.into_iter().collect();

        // Spark announces a task's end just before it records the output, so known holders stay holders.
        let live: HashSet<_> = snapshot.shuffles.iter().map(|&(shuffle, _)| shuffle).collect();
        self.executors.change_all(|executor| {
            executor.keep_shuffles(|shuffle| live.contains(&shuffle));
            executor.keep_rdds(|_| false);
        });
        // In order, so that each is added at the end of its holders' lists.
        snapshot.shuffles.sort_by_key(|&(shuffle, _)| shuffle);
        for (shuffle, holders) in snapshot.shuffles {
            holders.into_iter().for_each(|holder| self.hold_shuffle(holder, shuffle, true));
        }
        let active = self.jobs.active_shuffles().collect();
        self.executors.change_all(|executor| executor.pinned = executor.tracks_any(&active));
        for (block, on_disk) in snapshot.blocks {
            self.cache_block(block, on_disk);
        }
    }

    fn replace_executors(&mut self, now: Time, listed: &[ExecutorState]) {
        let statuses: HashMap<_, _> = listed.iter().map(|state| (state.id, state.status)).collect();
        let gone: Vec<_> =
            self.executors.iter().map(|(id, _)| id).filter(|id| !statuses.contains_key(id)).collect();
        gone.into_iter().for_each(|id| self.executors.remove(id));
        for state in listed {
            self.apply(now, &Event::ExecutorAdded(state.id, state.profile));
            // "Active" may be older than a request of ours that is on its way.
            if state.status != Status::Active {
                self.executors.set_status(state.id, state.status);
            }
        }
    }
}
