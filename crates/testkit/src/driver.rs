//! A simulated Spark driver: schedules tasks, reports what happens, and keeps its own count of lost work.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use apportion_engine::model::*;
use apportion_engine::output::{Grant, Release, ReleaseMode};
use apportion_engine::reasons::{EndReason, Exit, Impasse, Warning};
use apportion_engine::*;

/// A job of one stage.
#[derive(Clone, Copy, Default)]
pub struct Work {
    pub tasks: u32,
    pub length: Millis,
    pub profile: ProfileId,
    pub barrier: bool,
    pub writes: Option<ShuffleId>,
    pub reads: Option<ShuffleId>,
    pub remote: bool,
    pub execution: Option<ExecutionId>,
}

pub fn tasks(tasks: u32, seconds: u64) -> Work {
    Work { tasks, length: Millis::from_secs(seconds), ..Work::default() }
}

impl Work {
    pub fn writing(self, shuffle: u32) -> Self {
        Self { writes: Some(ShuffleId(shuffle)), ..self }
    }

    pub fn reading(self, shuffle: u32) -> Self {
        Self { reads: Some(ShuffleId(shuffle)), ..self }
    }

    pub fn barrier(self) -> Self {
        Self { barrier: true, ..self }
    }
}

#[derive(Default)]
pub struct SimExecutor {
    pub profile: ProfileId,
    pub slots: u32,
    pub status: Status,
    cordoned: bool,
    migrating: bool,
    pub shuffles: BTreeSet<ShuffleId>,
    pub blocks: BTreeSet<(RddId, u32)>,
    pub holds_state: bool,
    last_task: Option<TaskId>,
}

struct OpenJob {
    job: Job,
    stage: Stage,
    work: Work,
    pending: VecDeque<u32>,
    unfinished: u32,
}

#[derive(Default)]
pub struct Driver {
    pub registration: Registration,
    pub shapes: BTreeMap<ProfileId, Shape>,
    pub connected: bool,
    pub executors: BTreeMap<ExecutorId, SimExecutor>,
    /// Executors that have registered, or never may.
    pub decided: BTreeSet<ExecutorId>,
    /// Events that the engine has not been given yet.
    pub events: Vec<Event>,
    /// Executors that the driver has let go, and that will exit.
    pub exiting: Vec<ExecutorId>,
    jobs: BTreeMap<StageId, OpenJob>,
    running: BTreeMap<TaskId, (Task, Time)>,
    next_task: u64,
    next_job: u32,

    pub grant: Grant,
    pub default_parallelism: u32,
    pub warnings: Vec<Warning>,
    pub losses: Vec<Exit>,
    pub ended: Option<EndReason>,
    pub killed_tasks: u32,
    /// A task was killed, or a running job's shuffle was lost.
    pub lost_work: bool,
    pub lost_shuffles: BTreeSet<ShuffleId>,
    pub lost_blocks: usize,
    pub releases: usize,
    /// As Spark does, it gives a task to the least busy executor.
    pub spreads: bool,
    pub admitted: bool,
    /// No executor has memory for another's cached blocks.
    pub caches_are_full: bool,
    pub migrations_hang: bool,
    pub impasses: Vec<Impasse>,
}

impl Driver {
    pub fn is_done(&self) -> bool {
        self.jobs.is_empty()
    }

    pub fn unfinished_tasks(&self) -> u32 {
        self.jobs.values().map(|open| open.unfinished).sum()
    }

    pub fn granted(&self, profile: ProfileId) -> u32 {
        self.grant.executors.iter().find(|granted| granted.0 == profile).map_or(0, |granted| granted.1)
    }

    pub fn submit(&mut self, work: Work) {
        // Each job has a stage for the shuffle that it reads, which is skipped, and one that runs.
        let (skipped, id) = (StageId(2 * self.next_job), StageId(2 * self.next_job + 1));
        let shuffles = [(skipped, work.reads), (id, work.writes)].into_iter();
        let shuffles = shuffles.filter_map(|(stage, shuffle)| {
            Some(ShuffleStage { stage, shuffle: shuffle?, remote: work.remote })
        });
        let job = Job { id: JobId(self.next_job), execution: work.execution, shuffles: shuffles.collect() };
        self.next_job += 1;
        let attempt = StageAttempt { stage: id, attempt: 0 };
        let stage = Stage { id: attempt, tasks: work.tasks, profile: work.profile, barrier: work.barrier };
        self.events.extend([Event::JobStarted(Box::new(job.clone())), Event::StageSubmitted(stage)]);
        self.jobs.insert(
            id,
            OpenJob { job, stage, work, pending: (0..work.tasks).collect(), unfinished: work.tasks },
        );
    }

    /// Drops the jobs and kills their tasks, as a user's cancel does.
    pub fn cancel_jobs(&mut self) {
        for open in std::mem::take(&mut self.jobs).into_values() {
            self.events.extend([Event::StageCompleted(open.stage.id), Event::JobEnded(open.job.id)]);
        }
        let killed = std::mem::take(&mut self.running).into_values();
        self.events.extend(killed.map(|(task, _)| Event::TaskEnded(task, Outcome::Killed)));
    }

    pub fn cache(&mut self, executor: ExecutorId, rdd: u32) {
        let block = Block { executor, rdd: RddId(rdd), partition: executor.0 };
        self.executors.get_mut(&executor).unwrap().blocks.insert((block.rdd, block.partition));
        self.events.push(Event::BlockCached { block, on_disk: false });
    }

    pub fn load_state(&mut self, executor: ExecutorId) {
        self.executors.get_mut(&executor).unwrap().holds_state = true;
        self.events.push(Event::HoldsState(executor, true));
    }

    pub fn register(&mut self, id: ExecutorId, profile: ProfileId) {
        let slots = self.shapes[&profile].cores.rounded_up();
        self.decided.insert(id);
        self.executors.insert(id, SimExecutor { profile, slots, ..SimExecutor::default() });
        self.events.push(Event::ExecutorAdded(id, profile));
    }

    /// The executor is gone, with all that it held.
    pub fn lose(&mut self, id: ExecutorId) {
        let Some(executor) = self.executors.remove(&id) else { return };
        let needed: BTreeSet<_> =
            self.jobs.values().flat_map(|open| &open.job.shuffles).map(|s| s.shuffle).collect();
        self.lost_work |= !executor.shuffles.is_disjoint(&needed) || self.tasks_on(id) > 0;
        self.lost_shuffles.extend(executor.shuffles);
        self.lost_blocks += executor.blocks.len();
        for (_, (task, _)) in self.running.extract_if(.., |_, (task, _)| task.executor == id) {
            self.killed_tasks += 1;
            self.jobs.get_mut(&task.stage.stage).unwrap().pending.push_back(task.index);
            self.events.push(Event::TaskEnded(task, Outcome::Failed));
        }
        self.events.push(Event::ExecutorRemoved(id));
    }

    fn tasks_on(&self, id: ExecutorId) -> u32 {
        self.running.values().filter(|(task, _)| task.executor == id).count() as u32
    }

    pub fn next_task_end(&self) -> Time {
        self.running.values().map(|&(_, end)| end).min().unwrap_or(Time::NEVER)
    }

    /// Ends the tasks that are due, and starts others in their slots.
    pub fn schedule(&mut self, now: Time) {
        for (_, (task, _)) in self.running.extract_if(.., |_, (_, end)| *end <= now).collect::<Vec<_>>() {
            self.finish(task);
        }
        self.migrate();
        for id in self.jobs.keys().copied().collect::<Vec<_>>() {
            let open = &self.jobs[&id];
            let usable = self
                .executors
                .iter()
                .filter(|(_, e)| e.status == Status::Active && e.profile == open.work.profile);
            let mut slots: Vec<_> = usable
                .flat_map(|(&id, e)| (self.tasks_on(id)..e.slots).map(move |slot| (slot, id)))
                .collect();
            slots.sort_by_key(|&(slot, _)| self.spreads.then_some(slot));
            if open.work.barrier && slots.len() < open.pending.len() {
                continue;
            }
            for (_, executor) in slots {
                let open = self.jobs.get_mut(&id).unwrap();
                let Some(index) = open.pending.pop_front() else { break };
                let task = Task {
                    id: TaskId(self.next_task),
                    stage: open.stage.id,
                    index,
                    executor,
                    speculative: false,
                };
                self.next_task += 1;
                self.executors.get_mut(&executor).unwrap().last_task = Some(task.id);
                self.running.insert(task.id, (task, now + open.work.length));
                self.events.push(Event::TaskStarted(task));
            }
        }
    }

    fn finish(&mut self, task: Task) {
        self.events.push(Event::TaskEnded(task, Outcome::Succeeded));
        let open = self.jobs.get_mut(&task.stage.stage).unwrap();
        self.executors
            .get_mut(&task.executor)
            .unwrap()
            .shuffles
            .extend(open.work.writes.filter(|_| !open.work.remote));
        open.unfinished -= 1;
        if open.unfinished == 0 {
            self.events.extend([Event::StageCompleted(task.stage), Event::JobEnded(open.job.id)]);
            self.jobs.remove(&task.stage.stage);
        }
    }

    /// As in Spark, blocks go to any executor that is not cordoned, even one that is about to stop.
    fn migrate(&mut self) {
        if self.migrations_hang {
            return;
        }
        let migrating = self.executors.iter().filter(|(_, e)| e.migrating && e.status == Status::Draining);
        for id in migrating.map(|(&id, _)| id).collect::<Vec<_>>() {
            let peer = self.executors.iter().rev().find(|(_, e)| !e.cordoned).map(|(&id, _)| id);
            if let Some(peer) = peer {
                let from = self.executors.get_mut(&id).unwrap();
                let shuffles = std::mem::take(&mut from.shuffles);
                let blocks =
                    if self.caches_are_full { BTreeSet::new() } else { std::mem::take(&mut from.blocks) };
                self.events.extend(shuffles.iter().map(|&shuffle| Event::ShuffleReceived(peer, shuffle)));
                let dropped = blocks.iter().map(|&(rdd, partition)| Block { executor: id, rdd, partition });
                self.events.extend(dropped.map(Event::BlockDropped));
                let moved = blocks.iter().map(|&(rdd, partition)| Block { executor: peer, rdd, partition });
                self.events.extend(moved.map(|block| Event::BlockCached { block, on_disk: false }));
                let to = self.executors.get_mut(&peer).unwrap();
                to.shuffles.extend(shuffles);
                to.blocks.extend(blocks);
            } else if self.registration.conf.get("spark.storage.decommission.fallbackStorage.path").is_some()
            {
                self.executors.get_mut(&id).unwrap().shuffles.clear();
            } else {
                continue;
            }
            self.executors.get_mut(&id).unwrap().status = Status::Released;
            self.exiting.push(id);
        }
    }

    /// Returns the executors that it accepts to give up, and those that it does not.
    pub fn answer(&mut self, release: &Release) -> (Vec<ExecutorId>, Vec<ExecutorId>) {
        let idle = |id| {
            self.tasks_on(id) == 0
                && self.executors.get(&id).is_none_or(|e| e.last_task < Some(release.next_task))
        };
        let accepts = |id| match release.mode {
            ReleaseMode::IfIdle => idle(id),
            ReleaseMode::Migrate => !(release.keeps_cache && self.caches_are_full),
            _ => true,
        };
        let (accepted, declined): (Vec<_>, _) = release.executors.iter().partition(|&&id| accepts(id));
        self.grant.starting.retain(|id| !accepted.contains(id));
        self.decided.extend(&accepted);
        for id in &accepted {
            let Some(executor) = self.executors.get_mut(id) else { continue };
            match release.mode {
                ReleaseMode::Cordon => (executor.status, executor.cordoned) = (Status::Draining, true),
                ReleaseMode::Resume => (executor.status, executor.cordoned) = (Status::Active, false),
                ReleaseMode::Migrate => executor.migrating = true,
                ReleaseMode::IfIdle | ReleaseMode::Kill => {
                    executor.status = Status::Released;
                    self.exiting.push(*id);
                }
            }
        }
        self.releases += accepted.len();
        (accepted, declined)
    }

    pub fn snapshot(&self) -> Snapshot {
        let mut holders = BTreeMap::<_, Vec<_>>::new();
        let mut blocks = Vec::new();
        for (&executor, held) in &self.executors {
            held.shuffles.iter().for_each(|&shuffle| holders.entry(shuffle).or_default().push(executor));
            blocks.extend(
                held.blocks.iter().map(|&(rdd, partition)| (Block { executor, rdd, partition }, false)),
            );
        }
        let state = |open: &OpenJob| StageState {
            stage: open.stage,
            pending: open.pending.iter().map(|&index| index..index + 1).collect(),
            ..StageState::default()
        };
        Snapshot {
            next_task: TaskId(self.next_task),
            executors: self
                .executors
                .iter()
                .map(|(&id, e)| ExecutorState {
                    id,
                    profile: e.profile,
                    status: e.status,
                    holds_state: e.holds_state,
                })
                .collect(),
            stages: self.jobs.values().map(state).collect(),
            running: self.running.values().map(|&(task, _)| task).collect(),
            jobs: self.jobs.values().map(|open| open.job.clone()).collect(),
            shuffles: holders.into_iter().collect(),
            blocks,
            ..Snapshot::default()
        }
    }
}
