//! What is known of one application. Every policy reads this one model.
//!
//! A driver may say anything, so an event or a snapshot costs time in proportion to its own size (times a logarithm),
//! plus that of removing what earlier ones added. None visits every executor, stage or profile that it does not name.

mod demand;
mod event;
mod executor;
mod executors;
mod holders;
mod jobs;
mod pending;

use std::collections::{BTreeMap, BTreeSet};

use foldhash::{HashMap, HashSet};

pub use demand::{Demand, Load};
pub use event::{
    Block, Event, ExecutorState, Job, Outcome, ShuffleStage, Snapshot, SnapshotPart, Stage, StageState,
    Status, Task,
};
pub use executor::Executor;
pub use executors::{Executors, Headcount};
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
    checkpoints: BTreeSet<RddId>,
    /// The slots that barrier stages wait for, before Spark will submit them.
    waiting_gangs: BTreeSet<(ProfileId, u32)>,
    /// Counts the ends of jobs and the snapshots. See [`Self::is_pinned`].
    round: u32,
    is_partial: bool,
    /// How many tasks have succeeded, which shows that executors do work.
    pub successes: u64,
}

impl Model {
    pub fn new(settings: Settings, default_profile: Profile) -> Self {
        Self {
            settings,
            profiles: BTreeMap::from([(ProfileId::DEFAULT, default_profile)]),
            demand: Demand::default(),
            executors: Executors::default(),
            jobs: Jobs::default(),
            checkpoints: BTreeSet::new(),
            waiting_gangs: BTreeSet::new(),
            round: 0,
            is_partial: false,
            successes: 0,
        }
    }

    pub fn holds_checkpoint(&self, executor: &Executor) -> bool {
        self.has_checkpoints() && executor.cached_rdds().any(|rdd| self.checkpoints.contains(&rdd))
    }

    /// Whether Spark's shuffle tracking would keep the executor, whatever the timeouts say.
    ///
    /// Spark pins an executor that holds a shuffle of a running job, and unpins executors only when a job ends. So one
    /// that has been given a shuffle, or has lost the one that pinned it, also stays pinned for the rest of the round.
    pub fn is_pinned(&self, executor: &Executor) -> bool {
        if !executor.has_tracked_shuffle() {
            return false;
        }
        if executor.pinned_in_round == Some(self.round) {
            return true;
        }
        // Either list may be very long, so this goes through the shorter.
        let tracks = |shuffle| executor.tracking_of(shuffle) == Some(true);
        let mut pinning = self.jobs.pinning_shuffles();
        if pinning.size_hint().0 < executor.shuffles().len() {
            pinning.any(tracks)
        } else {
            executor.shuffles().any(|shuffle| self.jobs.pins(shuffle) && tracks(shuffle))
        }
    }

    /// The first limit that the application has passed, in constant time. The limits are far above real use.
    pub fn passed_limit(&self) -> Option<(&'static str, u64)> {
        let limits = [
            ("resource profiles", self.profiles.len(), 1_000),
            ("executors", self.executors.iter().len(), 200_000),
            ("open stages", self.demand.stages().len() + self.waiting_gangs.len(), 100_000),
            ("tasks in open stages", self.demand.open_tasks() as usize, 100_000_000),
            ("separate ranges of pending tasks", self.demand.pending_ranges(), 3_000_000),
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
        self.profiles.len() * 4096
            + self.demand.footprint()
            + self.executors.footprint()
            + self.jobs.footprint()
            + (self.checkpoints.len() + self.waiting_gangs.len()) * 24
    }

    pub fn has_checkpoints(&self) -> bool {
        !self.checkpoints.is_empty()
    }

    /// Whether losing the executor would lose the work of a running job, or what cannot be computed again.
    pub fn holds_needed(&self, executor: &Executor) -> bool {
        self.holds_needed_shuffle(executor) || self.holds_checkpoint(executor)
    }

    pub fn holds_needed_shuffle(&self, executor: &Executor) -> bool {
        let needed = self.jobs.needed_shuffles();
        !needed.is_empty() && executor.shuffles().any(|shuffle| needed.contains(&shuffle))
    }

    /// The tasks of the largest barrier stage of `profile` that is open or waits, or 0.
    pub fn barrier_tasks(&self, profile: ProfileId) -> u32 {
        let waiting = self.waiting_gangs.range((profile, 0)..=(profile, u32::MAX)).next_back();
        waiting.map_or(0, |&(_, slots)| slots).max(self.demand.barrier_slots(profile))
    }

    /// How many executors of `profile` a barrier stage needs at once, or 0.
    pub fn gang(&self, profile: ProfileId) -> u32 {
        let tasks = self.barrier_tasks(profile);
        self.profiles.get(&profile).map_or(0, |profile| tasks.div_ceil(profile.slots))
    }

    pub fn set_refused_until(&mut self, executor: ExecutorId, until: Time) {
        self.executors.change(executor, |executor| executor.refused_until = until);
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
                    self.waiting_gangs.remove(&(stage.profile, stage.tasks));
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
            Event::JobStarted(ref job) => self.jobs.start(job),
            Event::JobEnded(job) => {
                self.jobs.end(job);
                self.round = self.round.wrapping_add(1);
            }
            Event::ExecutionEnded(execution) => self.jobs.end_execution(execution),
            Event::ExecutorAdded(id, profile) if self.profiles.contains_key(&profile) => {
                self.executors.add(now, id, profile);
            }
            Event::ExecutorAdded(..) | Event::ExecutorsRequested(_) | Event::MigrationFailed(_) => {}
            Event::HoldsState(id, holds) => {
                self.executors.change(id, |executor| executor.holds_state = holds)
            }
            Event::ExecutorRemoved(id) => self.executors.remove(id),
            Event::BlockCached { block, on_disk } => self.cache_block(block, on_disk),
            Event::BlockDropped(block) => self.executors.drop_block(block),
            Event::RddCheckpointed(rdd) => drop(self.checkpoints.insert(rdd)),
            Event::RddUnpersisted(rdd) => {
                self.checkpoints.remove(&rdd);
                self.executors.drop_rdd(rdd);
            }
            Event::ShuffleReceived(executor, shuffle) => self.hold_shuffle(executor, shuffle, true),
            Event::ShuffleCleaned(shuffle) => {
                self.executors.drop_shuffle(shuffle, self.jobs.pins(shuffle).then_some(self.round));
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
            self.executors.change(id, |executor| executor.end_task(now));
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
            self.executors.hold_shuffle(executor, shuffle, tracked, self.round);
        }
    }

    fn cache_block(&mut self, block: Block, on_disk: bool) {
        if on_disk && self.settings.service_serves_cache {
            self.executors.drop_block(block);
        } else {
            self.executors.cache_block(block);
        }
    }

    /// Replaces the model with a snapshot. An executor that was idle and still is keeps its idle clock.
    pub fn replace(&mut self, now: Time, snapshot: Snapshot) {
        self.replace_executors(now, &snapshot.executors);
        if snapshot.one_task_each {
            self.profiles.values_mut().for_each(|profile| profile.slots = 1);
        }

        let stages = snapshot.stages.into_iter();
        let stages =
            stages.filter_map(|state| Some(StageState { stage: self.placed(state.stage)?, ..state }));
        let profile_of = |id| self.executors.get(id).map(|executor| executor.profile).unwrap_or_default();
        self.demand = Demand::from_snapshot(snapshot.next_task, stages, &snapshot.running, profile_of);
        self.executors.change_all(|executor| {
            if executor.running > 0 {
                executor.running = 0;
                executor.idle_since = now;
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
        self.waiting_gangs = snapshot.gangs.into_iter().collect();
        self.checkpoints = snapshot.checkpoints.into_iter().collect();

        // Spark announces a task's end just before it records the output, so known holders stay holders.
        let live: HashSet<_> = snapshot.shuffles.iter().map(|&(shuffle, _)| shuffle).collect();
        let cleaned: Vec<_> = self.executors.shuffles().filter(|shuffle| !live.contains(shuffle)).collect();
        cleaned.into_iter().for_each(|shuffle| self.executors.drop_shuffle(shuffle, None));
        for (shuffle, holders) in snapshot.shuffles {
            holders.into_iter().for_each(|holder| self.hold_shuffle(holder, shuffle, true));
        }

        self.executors.begin_listing_blocks();
        for (block, on_disk) in snapshot.blocks {
            self.cache_block(block, on_disk);
        }
        self.is_partial = true;
        if !snapshot.is_partial {
            self.finish_snapshot();
        }
    }

    fn finish_snapshot(&mut self) {
        self.executors.drop_unlisted_rdds();
        self.round = self.round.wrapping_add(1);
        self.is_partial = false;
    }

    /// While parts of a snapshot are still to come, an executor may hold more data than is known.
    pub fn is_partial(&self) -> bool {
        self.is_partial
    }

    pub fn add_part(&mut self, part: &SnapshotPart) {
        for &(shuffle, holder) in &part.holders {
            self.hold_shuffle(holder, shuffle, true);
        }
        for &(block, on_disk) in &part.blocks {
            self.cache_block(block, on_disk);
        }
        if part.is_last {
            self.finish_snapshot();
        }
    }

    fn replace_executors(&mut self, now: Time, listed: &[ExecutorState]) {
        let statuses: HashMap<_, _> = listed.iter().map(|state| (state.id, state.status)).collect();
        let gone: Vec<_> =
            self.executors.iter().map(|(id, _)| id).filter(|id| !statuses.contains_key(id)).collect();
        gone.into_iter().for_each(|id| self.executors.remove(id));
        for state in listed {
            self.apply(now, &Event::ExecutorAdded(state.id, state.profile));
            self.apply(now, &Event::HoldsState(state.id, state.holds_state));
            // "Active" may be older than a request of ours that is on its way.
            if state.status != Status::Active {
                self.executors.set_status(state.id, state.status);
            }
        }
    }
}
