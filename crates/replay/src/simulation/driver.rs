//! A simulated driver: it follows its program, spreads tasks over its executors as Spark does, and answers releases.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use apportion_engine::conf::Profile;
use apportion_engine::model::{self, Event, ShuffleStage};
use apportion_engine::output::{Release, ReleaseMode};
use apportion_engine::*;

use super::data::Data;
use super::program::{Cue, Program};
use super::{Outcome, Submission};
use crate::Recording;
use crate::recording::Task;

/// Spark cleans a shuffle at the first garbage collection after its last use. Its own come this often.
const CLEAN_EVERY: u64 = 30 * 60 * 1000;
const MIGRATION_LATENCY: u64 = 1000;
/// 100 MiB a second.
const MIGRATED_KIB_A_MILLI: u64 = 100;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Step {
    EndTask(TaskId),
    Register(ExecutorId),
    EndMigration(ExecutorId),
    Cue(Cue),
    Clean(ShuffleId),
}

#[derive(Default)]
struct Executor {
    running: u32,
    last_task: Option<TaskId>,
    is_cordoned: bool,
}

/// A stage that has been submitted.
struct Run {
    id: StageAttempt,
    /// Its place in the recording.
    stage: usize,
    /// It only computes lost shuffle files again, for the stage in this place.
    repairs_for: Option<usize>,
    tasks: Vec<Task>,
    pending: VecDeque<u32>,
    unfinished: usize,
}

pub struct Driver<'a> {
    recording: &'a Recording,
    program: Program<'a>,
    data: Data,
    slots: u32,
    executors: BTreeMap<ExecutorId, Executor>,
    /// Those with a free slot, the least busy first, and then the one that has waited longest.
    free: BTreeSet<(u32, Option<TaskId>, ExecutorId)>,
    cancelled: BTreeSet<ExecutorId>,
    /// By attempt number, which here counts through all stages.
    runs: BTreeMap<u32, Run>,
    backlog: BTreeSet<u32>,
    running: BTreeMap<TaskId, (model::Task, Time)>,
    attempts: u32,
    next_task: TaskId,
    /// The last job that needs each shuffle, and the last of each SQL execution.
    last_readers: BTreeMap<ShuffleId, usize>,
    last_jobs: BTreeMap<u64, usize>,
    lost: Millis,
    started_at: Time,
    jobs: Vec<(Time, Time)>,
    pub ended_at: Option<Time>,
    pub events: Vec<Event>,
    pub steps: Vec<(Time, Step)>,
}

impl<'a> Driver<'a> {
    pub fn new(Submission { recording, conf, .. }: &Submission<'a>) -> Self {
        let (mut by_end, mut data): (Vec<_>, _) =
            (recording.jobs.iter().enumerate().collect(), Data::default());
        by_end.sort_by_key(|(_, job)| job.end);
        data.shuffles_outlive_executors =
            conf.get("spark.shuffle.service.enabled").is_some_and(|on| on.eq_ignore_ascii_case("true"));
        Self {
            recording,
            program: Program::new(recording),
            data,
            slots: Profile::default_of(conf).map_or(1, |profile| profile.slots),
            executors: BTreeMap::new(),
            free: BTreeSet::new(),
            cancelled: BTreeSet::new(),
            runs: BTreeMap::new(),
            backlog: BTreeSet::new(),
            running: BTreeMap::new(),
            attempts: 0,
            next_task: TaskId(0),
            last_readers: by_end
                .iter()
                .flat_map(|&(at, _)| shuffles_of(recording, at).map(move |used| (used.shuffle, at)))
                .collect(),
            last_jobs: by_end.iter().filter_map(|&(at, job)| Some((job.execution?, at))).collect(),
            lost: Millis(0),
            started_at: Time::default(),
            jobs: vec![Default::default(); recording.jobs.len()],
            ended_at: None,
            events: Vec::new(),
            steps: Vec::new(),
        }
    }

    pub fn start(&mut self, now: Time) {
        self.started_at = now;
        self.program.start(now);
    }

    pub fn take(&mut self, now: Time, step: Step) {
        match step {
            _ if self.ended_at.is_some() => {}
            Step::EndTask(id) => self.end_task(now, id),
            Step::Register(id) if self.cancelled.remove(&id) => {}
            Step::Register(id) => {
                self.executors.insert(id, Executor::default());
                self.change(id, |_| {});
                self.events.push(Event::ExecutorAdded(id, ProfileId::DEFAULT));
            }
            Step::EndMigration(id) => {
                let peers: Vec<_> =
                    self.executors.iter().filter(|(_, peer)| !peer.is_cordoned).map(|(&id, _)| id).collect();
                self.data.migrate(id, &peers, &mut self.events);
                self.remove(now, id);
            }
            Step::Clean(shuffle) => {
                self.data.clean(shuffle);
                self.events.push(Event::ShuffleCleaned(shuffle));
            }
            Step::Cue(Cue::StartJob(at)) => {
                let (execution, shuffles) = (
                    self.recording.jobs[at].execution.map(ExecutionId),
                    shuffles_of(self.recording, at).collect(),
                );
                self.events.push(Event::JobStarted(Box::new(model::Job {
                    id: JobId(at as u32),
                    execution,
                    shuffles,
                })));
                self.jobs[at].0 = now;
                self.program.start_job(now, at);
            }
            Step::Cue(Cue::SubmitStage(at)) => self.submit(now, at),
            Step::Cue(Cue::EndJob(at)) => self.end_job(now, at),
            Step::Cue(Cue::Exit) => self.ended_at = Some(now),
        }
    }

    fn end_job(&mut self, now: Time, at: usize) {
        let job = &self.recording.jobs[at];
        self.events.push(Event::JobEnded(JobId(at as u32)));
        self.events.extend(
            job.execution
                .filter(|id| self.last_jobs[id] == at)
                .map(|id| Event::ExecutionEnded(ExecutionId(id))),
        );
        for &rdd in &job.unpersisted {
            self.data.unpersist(rdd);
            self.events.push(Event::RddUnpersisted(rdd));
        }
        let cleaning = self.started_at + Millis((now - self.started_at).0.next_multiple_of(CLEAN_EVERY));
        let finished = shuffles_of(self.recording, at).filter(|used| self.last_readers[&used.shuffle] == at);
        self.steps.extend(finished.map(|used| (cleaning, Step::Clean(used.shuffle))));
        self.jobs[at].1 = now;
        self.program.end_job(now, at);
    }

    /// Submits the stage, or else the earliest one that must first compute something again for it.
    fn submit(&mut self, now: Time, at: usize) {
        let stages = &self.recording.stages;
        let lost_input = |&(stage, _): &(usize, _)| {
            stages[stage]
                .reads
                .iter()
                .filter_map(|&shuffle| self.data.lost(shuffle))
                .find(|lost| lost.0 < stage)
        };
        let (stage, tasks) = std::iter::successors(Some((at, stages[at].tasks.clone())), lost_input)
            .last()
            .unwrap_or_default();
        if tasks.is_empty() {
            return self.program.complete_stage(now, at);
        }
        self.attempts += 1;
        let (id, count) =
            (StageAttempt { stage: stage_id(self.recording, stage), attempt: self.attempts }, tasks.len());
        self.events.push(Event::StageSubmitted(model::Stage {
            id,
            tasks: count as u32,
            ..Default::default()
        }));
        let repairs_for = (stage != at).then_some(at);
        self.runs.insert(
            id.attempt,
            Run { id, stage, repairs_for, tasks, pending: (0..count as u32).collect(), unfinished: count },
        );
        self.backlog.insert(id.attempt);
    }

    /// Starts tasks in the free slots, those of the oldest stage first.
    pub fn schedule(&mut self, now: Time) {
        self.steps.extend(self.program.cues.drain(..).map(|(at, cue)| (at.max(now), Step::Cue(cue))));
        while let (Some(attempt), Some(&(.., executor))) = (self.backlog.first(), self.free.first()) {
            let Some((index, run)) =
                self.runs.get_mut(attempt).and_then(|run| Some((run.pending.pop_front()?, run)))
            else {
                self.backlog.pop_first();
                continue;
            };
            let (id, recorded) = (self.next_task, run.tasks[index as usize]);
            let extra = u64::from(self.data.recomputation(&self.recording.stages[run.stage], &recorded));
            self.lost.0 += extra + run.repairs_for.map_or(0, |_| recorded.millis.into());
            self.next_task.0 += 1;
            let task = model::Task { id, stage: run.id, index, executor, speculative: false };
            self.change(executor, |executor| {
                (executor.running, executor.last_task) = (executor.running + 1, Some(id))
            });
            self.running.insert(id, (task, now));
            self.events.push(Event::TaskStarted(task));
            self.steps.push((now + Millis(u64::from(recorded.millis) + extra), Step::EndTask(id)));
        }
    }

    fn end_task(&mut self, now: Time, id: TaskId) {
        let Some((task, _)) = self.running.remove(&id) else { return };
        self.change(task.executor, |executor| executor.running -= 1);
        self.events.push(Event::TaskEnded(task, model::Outcome::Succeeded));
        let Some(run) = self.runs.get_mut(&task.stage.attempt) else { return };
        self.data.keep(
            run.stage,
            &self.recording.stages[run.stage],
            run.tasks[task.index as usize],
            task.executor,
            &mut self.events,
        );
        run.unfinished -= 1;
        if let Run { unfinished: 0, stage, repairs_for, .. } = *run {
            self.runs.remove(&task.stage.attempt);
            self.events.push(Event::StageCompleted(task.stage));
            match repairs_for {
                Some(waiting) => self.submit(now, waiting),
                None => self.program.complete_stage(now, stage),
            }
        }
    }

    fn change(&mut self, id: ExecutorId, change: impl FnOnce(&mut Executor)) {
        let Some(executor) = self.executors.get_mut(&id) else { return };
        self.free.remove(&(executor.running, executor.last_task, id));
        change(executor);
        self.free.extend((executor.running < self.slots && !executor.is_cordoned).then_some((
            executor.running,
            executor.last_task,
            id,
        )));
    }

    fn remove(&mut self, now: Time, id: ExecutorId) {
        self.change(id, |executor| executor.is_cordoned = true);
        let Some(executor) = self.executors.remove(&id) else { return self.cancelled.extend([id]) };
        let killed =
            self.running.extract_if(.., |_, (task, _)| task.executor == id).take(executor.running as usize);
        for (_, (task, since)) in killed {
            self.lost.0 += (now - since).0;
            self.runs.entry(task.stage.attempt).and_modify(|run| run.pending.push_back(task.index));
            self.backlog.insert(task.stage.attempt);
            self.events.push(Event::TaskEnded(task, model::Outcome::Failed));
        }
        self.data.migrate(id, &[], &mut self.events);
        self.events.push(Event::ExecutorRemoved(id));
    }

    /// Returns the executors that it gives up, and those that it does not.
    pub fn answer(&mut self, now: Time, release: &Release) -> (Vec<ExecutorId>, Vec<ExecutorId>) {
        let is_idle = |id: &ExecutorId| {
            self.executors.get(id).is_none_or(|e| e.running == 0 && e.last_task < Some(release.next_task))
        };
        let (accepted, declined): (Vec<_>, _) =
            release.executors.iter().partition(|id| release.mode != ReleaseMode::IfIdle || is_idle(id));
        for &id in &accepted {
            match release.mode {
                ReleaseMode::IfIdle | ReleaseMode::Kill => self.remove(now, id),
                ReleaseMode::Cordon | ReleaseMode::Resume => {
                    self.change(id, |executor| executor.is_cordoned = release.mode == ReleaseMode::Cordon)
                }
                ReleaseMode::Migrate => {
                    let takes = Millis(MIGRATION_LATENCY + self.data.shuffle_kib(id) / MIGRATED_KIB_A_MILLI);
                    self.steps.push((now + takes, Step::EndMigration(id)));
                }
            }
        }
        (accepted, declined)
    }

    pub fn conclude(self, outcome: Outcome) -> Outcome {
        let jobs: Vec<_> =
            self.jobs.iter().map(|&(start, end)| (start - self.started_at, end - self.started_at)).collect();
        Outcome {
            job_seconds: crate::recording::covered_seconds(jobs.iter().map(|(start, end)| (start.0, end.0))),
            lost_seconds: self.lost.0 as f64 / 1000.0,
            length: self.ended_at.unwrap_or_default() - self.started_at,
            jobs,
            ..outcome
        }
    }
}

/// All that write one shuffle have one id, so that the engine knows what a repair leaves behind.
fn stage_id(recording: &Recording, at: usize) -> StageId {
    StageId(recording.stages[at].writes.map_or(at as u32 | 1 << 31, |shuffle| shuffle.0))
}

fn shuffles_of(recording: &Recording, job: usize) -> impl Iterator<Item = ShuffleStage> {
    let stages = recording.jobs[job].stages.iter().map(|&at| &recording.stages[at]);
    let shuffles: BTreeSet<_> = stages.flat_map(|stage| stage.reads.iter().chain(&stage.writes)).collect();
    shuffles.into_iter().map(|&shuffle| ShuffleStage { stage: StageId(shuffle.0), shuffle, remote: false })
}
