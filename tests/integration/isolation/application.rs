//! A driver that runs in the background. Each of its executors runs one task, which never ends.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use apportion_proto::session_request::Message as Up;
use apportion_proto::session_response::Message as Down;
use apportion_proto::{
    Executor, Goodbye, Grant, GrantApplied, Hello, IndexRange, Mode, Release, ReleaseAnswer, ReleaseMode,
    Snapshot, Stage, StageState, Task,
};
use tokio::task::JoinHandle;

use super::Cluster;
use super::adapter::Adapter;
use crate::support::driver::Driver;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Conduct {
    #[default]
    Honest,
    IgnoresReleases,
    DeclinesReleases,
    NeverAcknowledges,
    /// It says nothing after its hello.
    Mute,
    /// It has an executor for each task, whatever it is granted, and gives none up.
    Greedy,
}

#[derive(Default)]
struct State {
    conduct: Conduct,
    is_managed: bool,
    /// The coordinator's number for the application, from the present stream's welcome.
    number: Option<u64>,
    grant: Grant,
    /// Each task is a stage of its own, so that more can be added.
    tasks: u32,
    next_task: u64,
    executors: BTreeMap<u32, Option<Task>>,
    cordoned: BTreeSet<u32>,
    /// Executors that have registered or were released before they could.
    used_ids: BTreeSet<u32>,
    first_asked: BTreeMap<u32, Instant>,
    last_snapshot: Option<Snapshot>,
    outbox: Vec<Up>,
    is_admitted: bool,
    refusal: Option<String>,
}

impl State {
    fn hear(&mut self, message: Down) {
        match message {
            Down::Welcome(welcome) => self.number = Some(welcome.application),
            Down::Grant(grant) => {
                if self.conduct != Conduct::NeverAcknowledges {
                    self.outbox.push(Up::GrantApplied(GrantApplied { generation: grant.generation }));
                }
                self.grant = grant;
            }
            Down::Release(release) => self.answer(&release),
            Down::Admission(admission) if admission.admitted => self.is_admitted = true,
            Down::Admission(admission) => self.refusal = Some(admission.message),
            Down::Refusal(refusal) => self.refusal = Some(refusal.message),
            _ => {}
        }
    }

    fn answer(&mut self, release: &Release) {
        let mut answer = ReleaseAnswer { mode: release.mode, ..ReleaseAnswer::default() };
        for &id in &release.executors {
            self.first_asked.entry(id).or_insert_with(Instant::now);
            let is_busy = self.executors.get(&id).is_some_and(Option::is_some);
            match (self.conduct, release.mode()) {
                (Conduct::IgnoresReleases | Conduct::Mute, _) => {}
                (Conduct::DeclinesReleases | Conduct::Greedy, _) => answer.declined.push(id),
                (_, ReleaseMode::IfIdle) if is_busy => answer.declined.push(id),
                (_, mode) => {
                    self.obey(mode, id);
                    answer.accepted.push(id);
                }
            }
        }
        if self.conduct != Conduct::IgnoresReleases {
            self.outbox.push(Up::ReleaseAnswer(answer));
        }
    }

    fn obey(&mut self, mode: ReleaseMode, id: u32) {
        self.used_ids.insert(id);
        match mode {
            ReleaseMode::Cordon => drop(self.cordoned.insert(id)),
            ReleaseMode::Resume => drop(self.cordoned.remove(&id)),
            _ => drop(self.executors.remove(&id)),
        }
    }

    fn register(&mut self, id: u32) {
        if self.used_ids.insert(id) {
            self.executors.insert(id, None);
        }
    }

    /// A managed application's executors are the adapter's containers. Any other starts its own at once.
    fn update_executors(&mut self, number: u64, adapter: &Adapter) {
        if self.is_managed {
            self.executors.retain(|&id, _| adapter.is_running(number, id));
            for id in self.grant.starting.clone() {
                if adapter.is_running(number, id) {
                    self.register(id);
                }
            }
            return;
        }
        let granted = self.grant.executors.get(&0).copied().unwrap_or(0);
        let total = if self.conduct == Conduct::Greedy { self.tasks } else { granted };
        let active = self.executors.keys().filter(|id| !self.cordoned.contains(id)).count();
        for _ in active..total as usize {
            self.register(self.used_ids.last().map_or(1, |last| last + 1));
        }
    }

    fn is_pending(&self, stage: u32) -> bool {
        self.executors.values().flatten().all(|task| task.stage != stage)
    }

    fn start_tasks(&mut self) {
        let pending: Vec<_> = (0..self.tasks).filter(|&stage| self.is_pending(stage)).collect();
        let idle =
            self.executors.iter_mut().filter(|(id, task)| task.is_none() && !self.cordoned.contains(id));
        for ((&executor, task), stage) in idle.zip(pending) {
            *task = Some(Task { id: self.next_task, stage, executor, ..Task::default() });
            self.next_task += 1;
        }
    }

    fn snapshot(&self) -> Snapshot {
        let executor = |&id| Executor { id, draining: self.cordoned.contains(&id), ..Executor::default() };
        let stage = |stage| StageState {
            stage: Some(Stage { stage, tasks: 1, ..Stage::default() }),
            pending: if self.is_pending(stage) { vec![IndexRange { start: 0, end: 1 }] } else { Vec::new() },
            ..StageState::default()
        };
        Snapshot {
            next_task: self.next_task,
            executors: self.executors.keys().map(executor).collect(),
            stages: (0..self.tasks).map(stage).collect(),
            running: self.executors.values().flatten().copied().collect(),
            ..Snapshot::default()
        }
    }

    /// Returns what to send: answers, and a snapshot if anything has changed.
    fn step(&mut self, adapter: &Adapter) -> Vec<Up> {
        let Some(number) = self.number else { return Vec::new() };
        if self.conduct == Conduct::Mute || self.refusal.is_some() {
            return Vec::new();
        }
        self.update_executors(number, adapter);
        self.start_tasks();
        let snapshot = self.snapshot();
        if self.last_snapshot.as_ref() != Some(&snapshot) {
            self.last_snapshot = Some(snapshot.clone());
            self.outbox.push(Up::Snapshot(Box::new(snapshot)));
        }
        std::mem::take(&mut self.outbox)
    }
}

pub struct Application {
    token: String,
    hello: Hello,
    state: Arc<Mutex<State>>,
    session: Option<JoinHandle<()>>,
}

impl Application {
    /// It has as many tasks as `spark.executor.instances` says, or else one.
    pub async fn start(cluster: &Cluster, token: String, hello: Hello, conduct: Conduct) -> Self {
        let tasks = hello.conf.get("spark.executor.instances").map_or(1, |count| count.parse().unwrap());
        let state = State { conduct, tasks, is_managed: hello.mode() == Mode::Managed, ..State::default() };
        let mut application = Self { token, hello, state: Arc::new(Mutex::new(state)), session: None };
        application.connect(cluster).await;
        application
    }

    async fn connect(&mut self, cluster: &Cluster) {
        let mut driver =
            Driver::connect_with(&cluster.service, &self.token, self.hello.clone()).await.unwrap();
        let (state, adapter) = (self.state.clone(), cluster.adapter.clone());
        self.session = Some(tokio::spawn(async move {
            loop {
                match tokio::time::timeout(Duration::from_millis(20), driver.next()).await {
                    Ok(Ok(Some(message))) => state.lock().unwrap().hear(message),
                    Ok(_) => return,
                    Err(_) => {}
                }
                let messages = state.lock().unwrap().step(&adapter);
                for message in messages {
                    driver.send(message).await;
                }
            }
        }));
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// Ends the stream with no goodbye, as a partition or the driver's death does.
    pub async fn disconnect(&mut self) {
        let session = self.session.take().unwrap();
        session.abort();
        let _ = session.await;
        let mut state = self.state();
        state.number = None;
        state.last_snapshot = None;
    }

    pub async fn come_back(&mut self, cluster: &Cluster, conduct: Conduct) {
        self.state().conduct = conduct;
        self.hello.returning = true;
        self.connect(cluster).await;
        super::eventually("the driver is welcomed back", || self.state().number.is_some());
    }

    pub fn say_goodbye(&self) {
        self.state().outbox.push(Up::Goodbye(Goodbye::default()));
    }

    pub fn add_tasks(&self, tasks: u32) {
        self.state().tasks += tasks;
    }

    pub fn running_tasks(&self) -> usize {
        self.state().executors.values().flatten().count()
    }

    pub fn runs_all_tasks(&self) -> bool {
        let tasks = self.state().tasks;
        self.running_tasks() == tasks as usize
    }

    /// Whether the coordinator has answered with a grant that says why the application waits.
    pub fn is_waiting(&self) -> bool {
        self.state().grant.wait.is_some()
    }

    /// Returns once the coordinator knows of every executor. Only a test's set-up may rely on its word.
    pub fn wait_until_reported(&self, cluster: &Cluster) {
        let (name, executors) = (&self.hello.name, self.state().executors.len());
        super::eventually("the coordinator has heard of the executors", || {
            let explained = cluster.service.json(&format!("explain {name}"));
            explained["executors"].as_array().is_some_and(|known| known.len() == executors)
        });
    }

    /// The executors that it was asked to give up, and when it first was for each.
    pub fn asked(&self) -> BTreeMap<u32, Instant> {
        self.state().first_asked.clone()
    }

    pub fn is_admitted(&self) -> bool {
        self.state().is_admitted
    }

    pub fn refusal(&self) -> Option<String> {
        self.state().refusal.clone()
    }
}
