//! The one task that owns the engine. It commits the engine's records, and only then carries out its effects.
//!
//! The task awaits no I/O of its own: while a commit is under way it goes on taking input, and all that the
//! engine decides meanwhile becomes the next commit.

mod containers;
mod drivers;
mod inbox;
mod input;
mod lease;
mod memory;
mod stream_budget;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use apportion_engine::output::{Effect, Launch, Output, Record};
use apportion_engine::reasons::LaunchError;
use apportion_engine::{ContainerId, Engine, Time};
pub use containers::Containers;
use containers::Order;
use drivers::Drivers;
use futures_util::future::{Fuse, FusedFuture, FutureExt, TryFutureExt};
use inbox::Inbox;
pub use inbox::Stopped;
pub use input::{Connection, Downlink, Greeting, Handle, Hello, Input};
pub use lease::{Candidate, Expiry, Lease, NotLeading};
pub use memory::{MemoryBudget, OverBudget, Reservation};
pub use stream_budget::{ReportPermit, StreamBudget};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::clock::Clock;
use crate::cluster::ContainerSpec;
use crate::store::StoreError;
use crate::telemetry::Observer;

/// How long input is taken before the engine's output is polled, and how long the task runs before it yields.
const TIME_SLICE: Duration = Duration::from_millis(2);
const COMMIT_RETRY: Duration = Duration::from_millis(250);
const COMMIT_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a shutdown waits for the containers of applications that have ended, and for its last commit.
const WIND_DOWN: Duration = Duration::from_secs(10);

/// One term of leadership.
pub struct Coordinator {
    engine: Engine,
    clock: Clock,
    inbox: Arc<Inbox<Input>>,
    handle: Handle,
    drivers: Drivers,
    observer: Observer,
    /// Those that wait for the next commit.
    syncs: Vec<oneshot::Sender<()>>,
    /// `None` without an adapter.
    orders: Option<mpsc::UnboundedSender<Order>>,
}

impl Coordinator {
    /// `engine` has been given what the store holds.
    pub fn new(engine: Engine, clock: Clock, observer: Observer) -> (Self, Handle) {
        let (inbox, own_lane) = Inbox::new();
        let inbox = Arc::new(inbox);
        let handle = Handle::new(Arc::clone(&inbox), own_lane);
        (
            Self {
                engine,
                clock,
                inbox,
                handle: handle.clone(),
                drivers: Drivers::default(),
                observer,
                syncs: Vec::new(),
                orders: None,
            },
            handle,
        )
    }

    /// Runs until `shutdown`, or until the database cannot be written. Executors are left running.
    ///
    /// Run it under [`Lease::guard`].
    pub async fn run(
        mut self,
        lease: &Lease,
        containers: Option<Containers>,
        shutdown: CancellationToken,
    ) -> Result<(), StoreError> {
        let (orders, ordered) = mpsc::unbounded_channel();
        self.orders = containers.is_some().then_some(orders);
        self.drivers.warm = containers.as_ref().map(|containers| containers.warm.clone()).unwrap_or_default();
        let (handle, clock) = (self.handle.clone(), self.clock);
        let containers = async move {
            match containers {
                Some(containers) => containers.run(ordered, handle, clock).await,
                None => std::future::pending::<!>().await,
            }
        };
        let overdue = shutdown.cancelled().then(|()| sleep(WIND_DOWN));
        tokio::select! {
            // The adapter goes first, so the guard runs again between a decision and its call.
            biased;
            never = containers => never,
            outcome = self.decide(lease, &shutdown) => outcome,
            () = overdue => Ok(()),
        }
    }

    async fn decide(&mut self, lease: &Lease, shutdown: &CancellationToken) -> Result<(), StoreError> {
        let (mut under_way, mut commits) = (pin!(Fuse::terminated()), 0);
        let mut shutting_down = pin!(shutdown.cancelled().fuse());
        let mut committing_since = Instant::now();
        let mut since_yield = Duration::ZERO;
        loop {
            if under_way.is_terminated() {
                let polled_at = Instant::now();
                let (output, syncs) =
                    (self.engine.poll_output(self.clock.now()), std::mem::take(&mut self.syncs));
                let answer = move || syncs.into_iter().for_each(|sync| sync.send(()).unwrap_or_default());
                self.observer.observe(&self.engine, &output.timeline);
                if output.records.is_empty() {
                    answer();
                    self.carry_out(output.effects);
                    if shutting_down.is_terminated() && !self.engine.is_winding_down() {
                        return Ok(());
                    }
                } else {
                    commits += 1;
                    under_way.set(commit(lease, commits, output).inspect_ok(|_| answer()).fuse());
                    committing_since = Instant::now();
                }
                since_yield += polled_at.elapsed();
            }
            // The lease's renewal and the adapter's calls share this task.
            if since_yield >= TIME_SLICE {
                since_yield = Duration::ZERO;
                tokio::task::yield_now().await;
            }
            // During a commit a deadline waits for the next poll, which may be the only thing that can move it.
            let deadline = if under_way.is_terminated() { self.engine.poll_deadline() } else { None };
            tokio::select! {
                biased;
                () = &mut shutting_down => {}
                effects = &mut under_way => {
                    self.observer.note_commit(committing_since.elapsed());
                    self.carry_out(effects?);
                }
                () = self.clock.sleep_until(deadline) => self.engine.handle_deadline(self.clock.now()),
                () = self.inbox.ready() => {}
            }
            // Whatever woke the loop, so that a deadline that is always due keeps no input waiting.
            since_yield += self.take_input();
        }
    }

    /// Handles what has arrived, for one time slice at most. Returns how long that took.
    fn take_input(&mut self) -> Duration {
        let (inbox, now) = (Arc::clone(&self.inbox), self.clock.now());
        let mut spent = Duration::ZERO;
        while spent < TIME_SLICE
            && let Some(cost) = inbox.handle_next(|input| self.handle(now, input))
        {
            spent += cost;
        }
        spent
    }

    fn handle(&mut self, now: Time, input: Input) {
        let engine = &mut self.engine;
        match input {
            Input::Hello(hello, reply) => self.drivers.greet(now, engine, *hello, reply),
            Input::Report(connection, report, None) => self.drivers.hear(now, engine, connection, report),
            Input::Report(connection, report, Some(permit)) => {
                permit.spent.on(|| self.drivers.hear(now, engine, connection, report))
            }
            Input::Launched(container, result) => engine.handle_launched(now, container, result),
            Input::Container(container, notice) => engine.handle_container_event(now, container, notice),
            Input::FailedWarmAssignment(warm, reason) => {
                engine.handle_failed_warm_assignment(now, warm, reason)
            }
            Input::Listing { as_of, containers } => engine.handle_listing(now, as_of, &containers),
            Input::CleanedUp(app) => engine.handle_cleaned_up(now, app),
            Input::Run(task) => task(now, engine),
            Input::Sync(reply) => self.syncs.push(reply),
        }
    }

    fn carry_out(&mut self, effects: Vec<Effect>) {
        for effect in effects {
            match effect {
                Effect::Tell(app, message) => self.drivers.tell(app, message),
                Effect::Launch(launch) => self.launch(launch),
                Effect::Stop(container) => self.order(Order::Stop(container)),
                Effect::CleanUp(app) if self.orders.is_none() => {
                    self.engine.handle_cleaned_up(self.clock.now(), app)
                }
                Effect::CleanUp(app) => self.order(Order::CleanUp(app)),
                Effect::Forget(app) => {
                    self.drivers.forget(app);
                    self.observer.forget(self.clock.now(), app);
                }
            }
        }
    }

    /// Without a template nothing says as whom the container would run, so the launch fails.
    fn launch(&mut self, launch: Launch) {
        if let Some(template) = self.drivers.template(&launch) {
            return self.order(Order::Launch(ContainerSpec { launch, template }));
        }
        let container = launch.warm.map_or(launch.container, ContainerId::warm);
        let error = LaunchError::Refused("it is not known how to start this executor".to_owned());
        self.engine.handle_launched(self.clock.now(), container, Err(error));
    }

    fn order(&self, order: Order) {
        // The receiver lives for as long as this does.
        let _ = self.orders.as_ref().map(|orders| orders.send(order));
    }
}

impl Drop for Coordinator {
    fn drop(&mut self) {
        self.inbox.close();
    }
}

/// Gives up after as long as a lease lasts. The next term starts again from what was stored.
async fn commit(lease: &Lease, number: i64, output: Output) -> Result<Vec<Effect>, StoreError> {
    let give_up_at = Instant::now() + lease.candidate.lease_time;
    loop {
        let write = lease.extend_by(lease.candidate.journal.commit(lease.epoch, number, &output.records));
        match timeout(COMMIT_TIMEOUT, write).await? {
            Ok(()) => break,
            Err(error) if matches!(error, StoreError::Fenced) || Instant::now() >= give_up_at => {
                return Err(error);
            }
            Err(_) => sleep(COMMIT_RETRY).await,
        }
    }
    output.records.iter().for_each(|(_, record)| log(record));
    Ok(output.effects)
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
        Record::Launched(_)
        | Record::Closed(_)
        | Record::Used(_)
        | Record::Absent(..)
        | Record::Tenants(_)
        | Record::Timeline(..)
        | Record::RunRecorded(..) => {}
        Record::Paused { tenant, paused } => tracing::info!(tenant, paused, "pause changed"),
        Record::Gone(container, exit) => {
            tracing::info!(app = %container.app, executor = %container.executor, reason = exit.message, "executor gone");
        }
        Record::Charged { app, profile, executors, overshoot, .. } => {
            tracing::info!(%app, %profile, executors, overshoot, "charge changed")
        }
        Record::DriverCharged { app, is_admitted } => {
            tracing::info!(%app, is_admitted, "driver's charge changed")
        }
    }
}
