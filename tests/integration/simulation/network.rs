//! A driver's agent and its stream, which is slow, breaks, and loses and repeats events.

use std::time::Duration;

use apportion::cluster::Template;
use apportion::coordinator::{Handle, Input};
use apportion::protocol::Report;
use apportion_engine::output::{Message, ReleaseMode};
use apportion_engine::{Arrival, TaskId, Time};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use super::application::Phase;
use super::conduct::Conduct;
use super::queue;
use super::world::{START, Sim, World, millis};

pub const HELLO_TIMEOUT: Duration = Duration::from_secs(4);

pub struct Uplink {
    /// Each with the time at which the driver gets round to sending it.
    reports: mpsc::UnboundedSender<(Time, Report)>,
    /// As in the plugin: a release that was decided before this task knew too little, and is declined.
    blind_before: TaskId,
}

impl World {
    fn report(&mut self, number: usize, report: Report) {
        let Some(report) = self.distort(number, report) else { return };
        let app = &self.applications[number];
        if let Some(uplink) = &app.uplink {
            let _ = uplink.reports.send((self.now() + app.conduct.lag(), report));
        }
    }

    fn send_snapshot(&mut self, number: usize) {
        self.report(number, Report::Snapshot(Box::new(self.applications[number].driver.snapshot())));
    }

    pub fn send_events(&mut self, number: usize) {
        let events = std::mem::take(&mut self.applications[number].driver.events);
        if !events.is_empty() && self.applications[number].uplink.is_some() {
            if self.fault("lost events", 0.03) {
                let app = &mut self.applications[number];
                app.uplink.as_mut().unwrap().blind_before = app.driver.snapshot().next_task;
                self.send_snapshot(number);
            } else {
                if self.fault("overtaken events", 0.03) {
                    self.send_snapshot(number);
                } else if self.fault("repeated events", 0.03) {
                    self.report(number, Report::Events(events.clone()));
                }
                self.report(number, Report::Events(events));
            }
        }
    }

    pub fn say_goodbye(&mut self, number: usize) {
        self.report(number, Report::Goodbye { failure: None });
        // The agent keeps the stream open until the coordinator ends it, but a silent driver's says nothing.
        if self.is_silent(number) {
            self.applications[number].uplink = None;
        }
    }

    /// Only a driver that misbehaves may be ended or refused.
    fn turn_away(&mut self, number: usize, reason: &dyn std::fmt::Display) {
        assert!(
            self.applications[number].conduct != Conduct::Honest,
            "driver {number} is turned away: {reason}"
        );
        self.applications[number].uplink = None;
        self.exit(number);
    }

    fn welcome(&mut self, number: usize, reports: mpsc::UnboundedSender<(Time, Report)>) {
        let app = &mut self.applications[number];
        app.uplink = Some(Uplink { reports, blind_before: TaskId(0) });
        if std::mem::replace(&mut app.phase, Phase::Running) == Phase::Starting {
            app.kinds().into_iter().for_each(|kind| self.note(kind));
        }
        self.send_snapshot(number);
    }

    fn deliver(&mut self, number: usize, message: Message) {
        tracing::debug!(at = (self.now() - START).0, number, ?message);
        let app = &mut self.applications[number];
        let Some(uplink) = &app.uplink else { return };
        match message {
            Message::Grant(grant) => {
                let applied = Report::GrantApplied(grant.generation);
                app.driver.grant = grant;
                self.report(number, applied);
            }
            Message::Release(release) => {
                let (mode, knew_too_little) = (release.mode, release.next_task < uplink.blind_before);
                self.check_release(number, &release);
                let (accepted, declined) = if mode == ReleaseMode::IfIdle && knew_too_little {
                    (Vec::new(), release.executors)
                } else {
                    self.answer(number, &release)
                };
                self.note(if mode == ReleaseMode::Migrate { "migration" } else { "release" });
                self.report(number, Report::ReleaseAnswer { mode, accepted, declined });
            }
            Message::Lost(lost) => {
                for (executor, _) in lost {
                    if self.containers.iter().any(|(id, c)| c.owner == number && id.executor == executor) {
                        self.check_kill(number, executor);
                    }
                    self.applications[number].driver.decided.insert(executor);
                }
            }
            Message::Ended(reason) => self.turn_away(number, &reason),
            Message::Welcome(_) | Message::Admitted | Message::Warning(_) | Message::Impasse { .. } => {}
        }
    }
}

/// Tries each coordinator in turn, for as long as the driver runs.
pub async fn drive(sim: &Sim, number: usize) {
    sleep(millis(0..20_000).into()).await;
    sim.step(|world| {
        let app = &mut world.applications[number];
        if app.phase == Phase::NotSubmitted {
            app.phase = if app.uses_queue { Phase::Queued } else { Phase::Starting };
        }
    });
    queue::wait_for_admission(sim, number).await;
    while !sim.with(|world| world.applications[number].has_exited()) {
        if let Some(leader) = sim.any_leader() {
            converse(sim, number, leader).await;
        }
        sleep(if sim.fault("partition", 0.05) { millis(1000..30_000) } else { millis(50..1000) }.into())
            .await;
    }
}

async fn converse(sim: &Sim, number: usize, leader: Handle) -> Option<()> {
    let (registration, arrival) = sim.with(|world| {
        let app = &world.applications[number];
        let new = Arrival::New { ticket_key: app.ticket_key.clone() };
        (app.driver.registration.clone(), if app.phase == Phase::Running { Arrival::Returning } else { new })
    });
    let template = Template { spark_id: registration.spark_id.clone(), ..Template::default() };
    let answer =
        timeout(HELLO_TIMEOUT, leader.hello(registration, arrival, Some(template))).await.ok()?.ok()?;
    let (connection, mut downlink) =
        answer.inspect_err(|refusal| sim.step(|world| world.turn_away(number, refusal))).ok()?;

    let (reports, mut outgoing) = mpsc::unbounded_channel();
    let hear = async {
        while let Some(message) = downlink.recv().await.filter(|_| !sim.fault("cut", 0.02)) {
            sim.latency().await;
            sim.step(|world| {
                if world.applications[number].has_exited() {
                    return;
                }
                if matches!(*message, Message::Welcome(_)) {
                    world.welcome(number, reports.clone());
                }
                world.deliver(number, *message);
            });
        }
    };
    let speak = async {
        while let Some((due, report)) = outgoing.recv().await.filter(|_| !sim.fault("cut", 0.01)) {
            sim.with(|world| world.clock).sleep_until(Some(due)).await;
            sim.latency().await;
            tracing::debug!(number, ?report);
            let _ = leader.send(Input::Report(connection, report, None)).await;
        }
    };
    let died = sim.until(|world| {
        world.applications[number].has_exited() && world.applications[number].uplink.is_none()
    });
    tokio::select! { biased; () = hear => {}, () = speak => {}, () = died => {} }
    sim.with(|world| world.applications[number].uplink = None);

    // The coordinator may notice only after the driver has come back.
    let notice = if sim.fault("half-open connection", 0.3) { millis(1000..30_000) } else { millis(1..20) };
    tokio::spawn(async move {
        sleep(notice.into()).await;
        leader.send(Input::Report(connection, Report::Disconnected, None)).await
    });
    Some(())
}
