//! The one task that owns the engine. It commits the engine's records, and only then carries out its effects.
//!
//! The task awaits no I/O of its own: while a commit is under way it goes on taking input, and all that the
//! engine decides meanwhile becomes the next commit.

mod clock;
mod containers;
mod drivers;
mod input;

use std::sync::Arc;
use std::time::Duration;

use apportion_engine::output::{Effect, Output, Record};
use apportion_engine::{Engine, Time};
pub use clock::Clock;
use containers::Containers;
use drivers::Drivers;
use futures_util::future::{BoxFuture, Fuse, FusedFuture, FutureExt};
pub use input::{Connection, Downlink, Handle, Input, Report, Stopped};
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;

use crate::cluster::Adapter;
use crate::store::{Epoch, Store, StoreError};

const QUEUE: usize = 1024;
const COMMIT_RETRY: Duration = Duration::from_millis(500);
const LAST_COMMIT_TIMEOUT: Duration = Duration::from_secs(5);

type Commit = Fuse<BoxFuture<'static, Result<Vec<Effect>, StoreError>>>;

pub struct Coordinator {
    engine: Engine,
    clock: Clock,
    store: Arc<Store>,
    epoch: Epoch,
    inputs: mpsc::Receiver<Input>,
    drivers: Drivers,
    containers: Option<Containers>,
    /// Whether the last commit worked.
    ready: watch::Sender<bool>,
}

impl Coordinator {
    /// Takes over the store, and recovers what it holds.
    pub async fn start(
        mut engine: Engine,
        clock: Clock,
        store: Arc<Store>,
        adapter: Option<Arc<dyn Adapter>>,
    ) -> anyhow::Result<(Self, Handle)> {
        let epoch = store.take_over().await?;
        let recovered = store.recover().await?;
        if !recovered.applications.is_empty() {
            tracing::info!(
                applications = recovered.applications.len(),
                "recovered; waiting for their drivers"
            );
        }
        engine.handle_recovery(clock.now(), recovered)?;

        let (sender, inputs) = mpsc::channel(QUEUE);
        let ready = watch::Sender::new(true);
        let handle = Handle::new(sender, ready.subscribe());
        let containers = adapter.map(|adapter| Containers::new(adapter, handle.clone(), clock));
        Ok((
            Self { engine, clock, store, epoch, inputs, drivers: Drivers::default(), containers, ready },
            handle,
        ))
    }

    /// Runs until `shutdown`, or until another coordinator takes over. Executors are left running.
    pub async fn run(mut self, shutdown: CancellationToken) -> Result<(), StoreError> {
        let mut commit = Commit::terminated();
        let mut inputs = Vec::with_capacity(QUEUE);
        loop {
            if commit.is_terminated() {
                let output = self.engine.poll_output(self.clock.now());
                if output.records.is_empty() {
                    self.carry_out(output.effects);
                } else {
                    commit = self.commit(output);
                }
            }
            let deadline = self.engine.poll_deadline();
            tokio::select! {
                biased;
                () = shutdown.cancelled() => break,
                effects = &mut commit => self.carry_out(effects?),
                () = self.clock.sleep_until(deadline) => self.engine.handle_deadline(self.clock.now()),
                _ = self.inputs.recv_many(&mut inputs, QUEUE) => {
                    let now = self.clock.now();
                    inputs.drain(..).for_each(|input| self.handle(now, input));
                }
            }
        }
        self.finish(commit).await
    }

    /// Stores what has been decided. Its effects follow from the records after a restart.
    async fn finish(mut self, under_way: Commit) -> Result<(), StoreError> {
        let output = self.engine.poll_output(self.clock.now());
        let last = self.commit(output);
        let both = async {
            if !under_way.is_terminated() {
                under_way.await?;
            }
            last.await.map(drop)
        };
        tokio::time::timeout(LAST_COMMIT_TIMEOUT, both).await.unwrap_or(Ok(()))
    }

    fn commit(&self, output: Output) -> Commit {
        let (store, epoch, ready) = (Arc::clone(&self.store), self.epoch, self.ready.clone());
        let commit = async move {
            loop {
                match store.commit(epoch, &output.records).await {
                    Ok(()) => break,
                    Err(StoreError::Fenced) => return Err(StoreError::Fenced),
                    Err(error) if ready.send_replace(false) => {
                        tracing::error!(%error, "cannot write to the database; nothing new is granted until it is back");
                    }
                    Err(_) => {}
                }
                tokio::time::sleep(COMMIT_RETRY).await;
            }
            if !ready.send_replace(true) {
                tracing::info!("the database is back");
            }
            output.records.iter().for_each(|(_, record)| log(record));
            Ok(output.effects)
        };
        commit.boxed().fuse()
    }

    fn handle(&mut self, now: Time, input: Input) {
        let engine = &mut self.engine;
        match input {
            Input::Hello(hello) => self.drivers.greet(now, engine, *hello),
            Input::Report(connection, report) => self.drivers.hear(now, engine, connection, report),
            Input::Launched(container, result) => engine.handle_launched(now, container, result),
            Input::Exit(container, exit) => engine.handle_exit(now, container, exit),
            Input::Listing { as_of, containers } => engine.handle_listing(now, as_of, &containers),
            Input::Run(task) => task(now, engine),
        }
    }

    fn carry_out(&mut self, effects: Vec<Effect>) {
        for effect in effects {
            match effect {
                Effect::Tell(app, message) => self.drivers.tell(app, message),
                Effect::Launch(launch) => {
                    let template = self.drivers.template(launch.container.app);
                    self.containers
                        .iter()
                        .for_each(|containers| containers.launch(launch.clone(), template.clone()));
                }
                Effect::Stop(container) => {
                    self.containers.iter().for_each(|containers| containers.stop(container))
                }
                Effect::Forget(app) => {
                    self.drivers.forget(app);
                    self.containers.iter().for_each(|containers| containers.clean_up(app));
                }
            }
        }
    }
}

fn log(record: &Record) {
    match record {
        // Names are quoted, so that one cannot forge a line or reach the terminal.
        Record::Admitted(app, who) => {
            tracing::info!(%app, id = ?who.spark_id, name = ?who.name, tenant = who.tenant, mode = ?who.mode, "application admitted");
        }
        Record::Ended(app, reason) => tracing::info!(%app, reason = reason.to_string(), "application ended"),
        Record::Requested(launch) => {
            tracing::info!(app = %launch.container.app, executor = %launch.container.executor, "launching");
        }
        Record::Launched(_) => {}
        Record::Gone(container, exit) => {
            tracing::info!(app = %container.app, executor = %container.executor, reason = exit.message, "executor gone");
        }
        Record::Charged { app, profile, executors, .. } => {
            tracing::info!(%app, %profile, executors, "charge changed")
        }
    }
}
