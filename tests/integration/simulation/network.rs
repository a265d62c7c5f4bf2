//! A driver's agent and its stream, which is slow, breaks, and loses and repeats events.

use std::time::Duration;

use apportion::cluster::Template;
use apportion::coordinator::{Handle, Input};
use apportion::protocol::Report;
use apportion_engine::output::{Message, ReleaseMode};
use apportion_engine::reasons::EndReason;
use apportion_engine::{Arrival, TaskId};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use super::world::{Sim, World, millis};

pub struct Uplink {
    reports: mpsc::UnboundedSender<Report>,
    /// As in the plugin: a release that was decided before this task knew too little, and is declined.
    blind_before: TaskId,
    has_said_goodbye: bool,
}

impl World {
    fn report(&mut self, number: usize, report: Report) {
        let _ = self.applications[number].uplink.as_ref().map(|uplink| uplink.reports.send(report));
    }

    fn send_snapshot(&mut self, number: usize) {
        self.report(number, Report::Snapshot(Box::new(self.applications[number].driver.snapshot())));
    }

    pub fn send_events(&mut self, number: usize, is_done: bool) {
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
        let app = &mut self.applications[number];
        match &mut app.uplink {
            Some(uplink) if is_done => uplink.has_said_goodbye = uplink.reports.send(Report::Goodbye).is_ok(),
            _ if app.has_exited => app.uplink = None,
            _ => {}
        }
    }

    fn deliver(&mut self, number: usize, message: Message) {
        tracing::debug!(number, ?message);
        let (may_kill, app) = (self.a_guarantee_may_be_overdue(), &mut self.applications[number]);
        let Some(uplink) = app.uplink.as_ref().filter(|uplink| !uplink.has_said_goodbye) else { return };
        match message {
            Message::Grant(grant) => {
                let applied = Report::GrantApplied(grant.generation);
                app.driver.grant = grant;
                self.report(number, applied);
            }
            Message::Release(release) => {
                let (mode, knew_too_little) = (release.mode, release.next_task < uplink.blind_before);
                if mode == ReleaseMode::Kill {
                    assert!(may_kill, "driver {number}'s tasks are killed, and no guarantee is overdue");
                    app.may_lose_work = true;
                }
                let (accepted, declined) = if mode == ReleaseMode::IfIdle && knew_too_little {
                    (Vec::new(), release.executors)
                } else {
                    app.driver.answer(&release)
                };
                self.note(if mode == ReleaseMode::Migrate { "migration" } else { "release" });
                self.report(number, Report::ReleaseAnswer { mode, accepted, declined });
            }
            Message::Lost(lost) => {
                for (executor, exit) in lost {
                    let is_alive = self
                        .containers
                        .iter()
                        .any(|(id, container)| container.owner == number && id.executor == executor);
                    let driver = &mut self.applications[number].driver;
                    assert!(
                        !is_alive || !driver.executors.contains_key(&executor),
                        "executor {executor} works, and is reported lost: {exit}"
                    );
                    driver.decided.insert(executor);
                }
            }
            Message::Ended(reason) => assert_eq!(reason, EndReason::Finished),
            Message::Welcome { .. } | Message::Admitted | Message::Warning(_) => {}
        }
    }
}

/// Tries each coordinator in turn, for as long as the driver runs.
pub async fn drive(sim: &Sim, number: usize) {
    sleep(millis(0..20_000).into()).await;
    while !sim.with(|world| world.applications[number].has_exited) {
        if let Some(leader) = sim.with(|world| world.leaders[fastrand::usize(..world.leaders.len())].clone())
        {
            converse(sim, number, leader).await;
        }
        sleep(if sim.fault("partition", 0.05) { millis(1000..30_000) } else { millis(50..1000) }.into())
            .await;
    }
}

async fn converse(sim: &Sim, number: usize, leader: Handle) -> Option<()> {
    let app = |world: &mut World| {
        (world.applications[number].driver.registration.clone(), world.applications[number].has_started)
    };
    let (registration, is_returning) = sim.with(app);
    let template = Template { spark_id: registration.spark_id.clone(), ..Template::default() };
    let hello = leader.hello(
        registration,
        if is_returning { Arrival::Returning } else { Arrival::NEW },
        Some(template),
    );
    let answer = timeout(Duration::from_secs(4), hello).await.ok()?.ok()?;
    let (connection, mut downlink) =
        answer.unwrap_or_else(|refusal| panic!("driver {number} is refused: {refusal}"));

    let (reports, mut outgoing) = mpsc::unbounded_channel();
    let hear = async {
        while let Some(message) = downlink.recv().await.filter(|_| !sim.fault("cut", 0.02)) {
            sim.latency().await;
            sim.step(|world| {
                if matches!(*message, Message::Welcome { .. }) && !world.applications[number].has_exited {
                    let app = &mut world.applications[number];
                    app.uplink = Some(Uplink {
                        reports: reports.clone(),
                        blind_before: TaskId(0),
                        has_said_goodbye: false,
                    });
                    app.has_started = true;
                    world.send_snapshot(number);
                }
                world.deliver(number, *message);
            });
        }
    };
    let speak = async {
        while let Some(report) = outgoing.recv().await.filter(|_| !sim.fault("cut", 0.01)) {
            sim.latency().await;
            tracing::debug!(number, ?report);
            let _ = leader.send(Input::Report(connection, report, None)).await;
        }
    };
    let died = async {
        while sim.with(|world| {
            world.applications[number].uplink.is_some() || !world.applications[number].has_exited
        }) {
            sleep(Duration::from_secs(5)).await;
        }
    };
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
