//! The real engine, with recorded applications as its drivers, on a cluster that only takes time to start and stop.

mod data;
mod driver;
mod program;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use apportion_engine::conf::SparkConf;
use apportion_engine::output::{Effect, Message};
use apportion_engine::reasons::{ContainerEvent, EndReason, Exit, ExitCause, Refusal};
use apportion_engine::*;
use driver::{Driver, Step};

use crate::Recording;

const STOP_LATENCY: Millis = Millis::from_secs(1);
/// The engine's clock starts well above 0, as a real one does.
const ORIGIN: Time = Time(3_600_000);
const HOPELESS_AFTER: Millis = Millis::from_secs(2 * 86_400);

pub struct Cluster {
    pub tenants: Tenants,
    pub start_latency: Millis,
}

pub struct Submission<'a> {
    pub recording: &'a Recording,
    pub tenant: String,
    pub conf: SparkConf,
    /// From the start of the simulation.
    pub arrives: Millis,
}

/// Times are from the application's arrival.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Outcome {
    /// From request to gone.
    pub executor_seconds: f64,
    /// The time during which any job ran.
    pub job_seconds: f64,
    /// Task time that was killed, or spent computing lost shuffle files and cached blocks again.
    pub lost_seconds: f64,
    pub peak_executors: u32,
    /// How many executors it was charged for, from each time on.
    pub executors: Vec<(Millis, u32)>,
    /// When each job started and ended.
    pub jobs: Vec<(Millis, Millis)>,
    pub length: Millis,
}

#[derive(Debug, thiserror::Error)]
pub enum SimulationError {
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("the application is ended: {0}")]
    Ended(EndReason),
    #[error("it never finishes: {0}")]
    Stuck(String),
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Happening {
    Arrival,
    Exit(ExecutorId),
    Driver(Step),
}

struct Application<'a> {
    submission: &'a Submission<'a>,
    id: Option<AppId>,
    driver: Driver<'a>,
    containers: u32,
    outcome: Outcome,
    error: Option<SimulationError>,
}

struct Simulation<'a> {
    engine: Engine,
    now: Time,
    start_latency: Millis,
    queue: BinaryHeap<Reverse<(Time, usize, Happening)>>,
    applications: Vec<Application<'a>>,
    by_id: BTreeMap<AppId, usize>,
}

pub fn simulate(cluster: &Cluster, submissions: &[Submission]) -> Vec<Result<Outcome, SimulationError>> {
    let options = Options {
        shuffle_service: true,
        start_timeout: Millis::FOREVER,
        applications_per_token: u32::MAX,
        ..Options::default()
    };
    let application = |submission| Application {
        submission,
        id: None,
        driver: Driver::new(submission),
        containers: 0,
        outcome: Outcome::default(),
        error: None,
    };
    let mut simulation = Simulation {
        engine: Engine::new(cluster.tenants.clone(), options),
        now: ORIGIN,
        start_latency: cluster.start_latency,
        queue: submissions
            .iter()
            .enumerate()
            .map(|(at, submission)| Reverse((ORIGIN + submission.arrives, at, Happening::Arrival)))
            .collect(),
        applications: submissions.iter().map(application).collect(),
        by_id: BTreeMap::new(),
    };
    simulation.run();
    let (engine, now) = (simulation.engine, simulation.now);
    let conclude =
        |app: Application| match (app.error, app.id.and_then(|id| engine.application_status(now, id))) {
            (Some(error), _) => Err(error),
            (None, Some(status)) => {
                Err(SimulationError::Stuck(status.wait.map(|wait| wait.to_string()).unwrap_or_default()))
            }
            (None, None) => Ok(app.driver.conclude(app.outcome)),
        };
    simulation.applications.into_iter().map(conclude).collect()
}

impl Simulation<'_> {
    fn run(&mut self) {
        let mut last_happening = self.now;
        loop {
            let next = self.queue.peek().map(|Reverse((at, ..))| *at);
            let deadline = self
                .engine
                .poll_deadline()
                .filter(|&at| next.is_some() || at < last_happening + HOPELESS_AFTER);
            let Some(now) = next.into_iter().chain(deadline).min() else { return };
            self.now = now.max(self.now);
            while self.queue.peek().is_some_and(|Reverse((at, ..))| *at <= now)
                && let Some(Reverse((_, at, happening))) = self.queue.pop()
            {
                last_happening = now;
                self.happen(at, happening);
            }
            while let Some(effects) =
                Some(self.engine.poll_output(self.now).effects).filter(|effects| !effects.is_empty())
            {
                effects.into_iter().for_each(|effect| self.carry_out(effect));
            }
        }
    }

    fn happen(&mut self, at: usize, happening: Happening) {
        let (now, app) = (self.now, &mut self.applications[at]);
        match (happening, app.id) {
            (Happening::Arrival, _) => {
                let Submission { recording, tenant, conf, .. } = app.submission;
                let (name, user, resume_key) =
                    (recording.name.clone(), recording.user.clone(), at.to_string());
                let who = Registration {
                    name,
                    user,
                    resume_key,
                    tenant: tenant.clone(),
                    conf: conf.clone(),
                    ..Registration::default()
                };
                match self.engine.handle_hello(now, who, Arrival::NEW) {
                    Ok(id) => (app.id, _) = (Some(id), self.by_id.insert(id, at)),
                    Err(refusal) => return app.error = Some(refusal.into()),
                }
                app.driver.start(now);
            }
            (Happening::Exit(executor), Some(id)) => {
                self.engine.handle_container_event(
                    now,
                    ContainerId { app: id, executor },
                    ContainerEvent::Exited(Exit::new(ExitCause::Completed, "")),
                );
                app.count_containers(now, app.containers - 1);
            }
            (Happening::Driver(step), _) => app.driver.take(now, step),
            (Happening::Exit(_), None) => {}
        }
        self.hear(at);
    }

    /// Passes on all that a driver has done.
    fn hear(&mut self, at: usize) {
        let Application { id: Some(id), driver, .. } = &mut self.applications[at] else { return };
        driver.schedule(self.now);
        self.engine.handle_events(self.now, *id, &std::mem::take(&mut driver.events));
        self.queue
            .extend(driver.steps.drain(..).map(|(when, step)| Reverse((when, at, Happening::Driver(step)))));
        if driver.ended_at == Some(self.now) {
            self.engine.handle_end(self.now, *id, EndReason::Finished);
        }
    }

    fn carry_out(&mut self, effect: Effect) {
        let now = self.now;
        match effect {
            Effect::Launch(launch) => {
                let (container, at) = (launch.container, self.by_id[&launch.container.app]);
                self.engine.handle_launched(now, container, Ok(()));
                self.queue.push(Reverse((
                    now + self.start_latency,
                    at,
                    Happening::Driver(Step::Register(container.executor)),
                )));
                let app = &mut self.applications[at];
                app.count_containers(now, app.containers + 1);
            }
            Effect::Stop(container) => self.queue.push(Reverse((
                now + STOP_LATENCY,
                self.by_id[&container.app],
                Happening::Exit(container.executor),
            ))),
            Effect::Tell(id, message) => self.deliver(id, message),
            Effect::CleanUp(id) => self.engine.handle_cleaned_up(now, id),
            Effect::Forget(_) => {}
        }
    }

    fn deliver(&mut self, id: AppId, message: Message) {
        let at = self.by_id[&id];
        let app = &mut self.applications[at];
        match message {
            Message::Release(release) => {
                let (accepted, declined) = app.driver.answer(self.now, &release);
                self.engine.handle_release_answer(self.now, id, release.mode, &accepted, &declined);
                self.hear(at);
            }
            Message::Ended(reason) if reason != EndReason::Finished => {
                app.error = Some(SimulationError::Ended(reason))
            }
            _ => {}
        }
    }
}

impl Application<'_> {
    fn count_containers(&mut self, now: Time, containers: u32) {
        let (since_arrival, outcome) = (now - (ORIGIN + self.submission.arrives), &mut self.outcome);
        let since = outcome.executors.last().map_or(0, |last| since_arrival.0 - last.0.0);
        outcome.executor_seconds += f64::from(self.containers) * since as f64 / 1000.0;
        outcome.executors.pop_if(|last| last.0 == since_arrival);
        outcome.executors.push((since_arrival, containers));
        (outcome.peak_executors, self.containers) = (outcome.peak_executors.max(containers), containers);
    }
}
