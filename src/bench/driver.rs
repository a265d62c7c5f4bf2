//! A driver with no Spark behind it. Its executors register the moment that they are granted.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use apportion_client::{Coordinator, SessionError, SessionOptions, run_session};
use apportion_proto::event::Kind;
use apportion_proto::session_request::Message as Up;
use apportion_proto::session_response::Message as Down;
use apportion_proto::{
    Event, Events, Executor, ExecutorCommand, GrantApplied, Hello, Mode, Outcome, Snapshot, Stage, Task,
};
use futures_util::future::try_join_all;
use tokio::sync::{mpsc, watch};
use tokio::task::JoinHandle;
use tokio::time::timeout;

pub const EXECUTORS: u32 = 10;
pub const BATCH: u32 = 64;
const GRANT_TIMEOUT: Duration = Duration::from_secs(60);

/// Where drivers connect, and as what.
pub struct Target {
    pub coordinator: Coordinator,
    pub mode: Mode,
    /// Taken in turn.
    pub tenants: Vec<String>,
}

#[derive(Clone, Copy)]
struct Granted {
    executors: u32,
    /// How many times it had been welcomed by then.
    welcomes: u32,
    at: Instant,
}

pub struct Driver {
    up: mpsc::Sender<Up>,
    granted: watch::Receiver<Granted>,
    session: JoinHandle<Result<(), SessionError>>,
    next_task: u32,
}

impl Driver {
    /// It has dynamic allocation, from `min` to `max` executors.
    pub fn start(target: &Target, number: u32, min: u32, max: u32) -> Result<Self> {
        let allocation = [
            ("enabled", "true".to_owned()),
            ("minExecutors", min.to_string()),
            ("maxExecutors", max.to_string()),
        ];
        let conf = allocation.map(|(key, value)| (format!("spark.dynamicAllocation.{key}"), value));
        // Spark's policy would wait for its backlog timeout and its next tick, which the driver cannot see.
        let policy =
            ("spark.apportion.policy".to_owned(), if min == 0 { "adaptive" } else { "spark" }.to_owned());
        let driver_url = "spark://CoarseGrainedScheduler@127.0.0.1:1".to_owned();
        let hello = Hello {
            application_id: format!("bench-{}", crate::secret::random_hex::<8>()?),
            name: "apportion bench".to_owned(),
            tenant: target
                .tenants
                .get(number as usize % target.tenants.len().max(1))
                .cloned()
                .unwrap_or_default(),
            mode: target.mode.into(),
            conf: conf.into_iter().chain([policy]).collect(),
            resume_token: crate::secret::new_token()?,
            executor_command: (target.mode == Mode::Managed)
                .then(|| ExecutorCommand { driver_url, ..Default::default() }),
            ..Default::default()
        };
        // With space for one message only, the client cannot join batches.
        let ((up, outgoing), (incoming, down)) = (mpsc::channel(1), mpsc::channel(1));
        let (report, granted) = watch::channel(Granted { executors: 0, welcomes: 0, at: Instant::now() });
        let options = SessionOptions { connect_timeout: GRANT_TIMEOUT, ..Default::default() };
        tokio::spawn(answer(down, up.downgrade(), report));
        let session =
            tokio::spawn(run_session(target.coordinator.clone(), hello, options, outgoing, incoming));
        Ok(Self { up, granted, session, next_task: 0 })
    }

    /// When it came to have `executors`, on its `stream`th stream or a later one.
    pub async fn granted(&mut self, executors: u32, stream: u32) -> Result<Instant> {
        let enough =
            self.granted.wait_for(|granted| granted.executors >= executors && granted.welcomes >= stream);
        let Ok(outcome) =
            timeout(GRANT_TIMEOUT, enough).await.map(|outcome| outcome.map(|granted| granted.at))
        else {
            bail!(
                "a driver waited {GRANT_TIMEOUT:?} for {executors} executors. If its tenant has no capacity for them, lower --scale"
            )
        };
        match outcome {
            Ok(at) => Ok(at),
            Err(_) => Err((&mut self.session).await?.err().context("a driver's session ended early")?.into()),
        }
    }

    pub async fn submit_stage(&self, tasks: u32) -> Result<()> {
        self.send([Kind::StageSubmitted(Stage { tasks, ..Default::default() })]).await
    }

    /// One batch, in which each task takes the place of one that ends. Returns its number of events.
    pub async fn run_tasks(&mut self) -> Result<usize> {
        let task = |index: u32| Task {
            id: index.into(),
            index,
            executor: index % EXECUTORS + 1,
            ..Default::default()
        };
        let ended = |index| Kind::TaskEnded(Task { outcome: Outcome::Succeeded.into(), ..task(index) });
        let indexes = self.next_task..self.next_task + BATCH / 2;
        self.next_task = indexes.end;
        let mut kinds = Vec::with_capacity(BATCH as usize);
        for index in indexes {
            kinds.extend(index.checked_sub(EXECUTORS).map(ended));
            kinds.push(Kind::TaskStarted(task(index)));
        }
        let count = kinds.len();
        self.send(kinds).await.map(|()| count)
    }

    async fn send(&self, kinds: impl IntoIterator<Item = Kind>) -> Result<()> {
        self.up.send(events(kinds)).await.ok().context("a driver's session ended early")
    }
}

/// Returns once every goodbye has been taken in, and so all that was sent before it.
pub async fn finish(drivers: impl IntoIterator<Item = Driver>) -> Result<()> {
    let sessions: Vec<_> = drivers.into_iter().map(|driver| driver.session).collect();
    Ok(try_join_all(sessions).await?.into_iter().collect::<Result<(), _>>()?)
}

fn events(kinds: impl IntoIterator<Item = Kind>) -> Up {
    Up::Events(Events { events: kinds.into_iter().map(|kind| Event { kind: Some(kind) }).collect() })
}

async fn answer(
    mut down: mpsc::Receiver<Down>,
    up: mpsc::WeakSender<Up>,
    report: watch::Sender<Granted>,
) -> Option<()> {
    let executor =
        |id| Executor { id, host: format!("host-{}", fastrand::u16(..1000)), ..Default::default() };
    let (mut held, mut welcomes) = (0, 0);
    loop {
        match down.recv().await? {
            Down::Welcome(_) => {
                welcomes += 1;
                let snapshot =
                    Snapshot { executors: (1..=held).map(executor).collect(), ..Default::default() };
                up.upgrade()?.send(Up::Snapshot(Box::new(snapshot))).await.ok()?;
            }
            Down::Grant(grant) => {
                let (at, executors, up) = (Instant::now(), grant.executors.values().sum(), up.upgrade()?);
                up.send(Up::GrantApplied(GrantApplied { generation: grant.generation })).await.ok()?;
                if executors > held {
                    up.send(events((held + 1..=executors).map(executor).map(Kind::ExecutorAdded)))
                        .await
                        .ok()?;
                    held = executors;
                }
                report.send_if_modified(|last| {
                    let is_news = (last.executors, last.welcomes) != (executors, welcomes);
                    if is_news {
                        *last = Granted { executors, welcomes, at };
                    }
                    is_news
                });
            }
            _ => {}
        }
    }
}
