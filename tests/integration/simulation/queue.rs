//! `apportion submit`, which waits in the admission queue before it starts a driver.

use apportion::cluster::Template;
use apportion::coordinator::{Handle, Input};
use apportion::protocol::Report;
use apportion_engine::output::Message;
use apportion_engine::reasons::Refusal;
use apportion_engine::{Arrival, Registration};
use tokio::time::{sleep, timeout};

use super::application::Phase;
use super::conduct::Conduct;
use super::network::HELLO_TIMEOUT;
use super::world::{Sim, millis};

/// Returns once the driver may be started, or the application has given up.
pub async fn wait_for_admission(sim: &Sim, number: usize) {
    // As the agent does, it comes back with the same key after a break.
    let key = format!("ticket of {number}");
    while sim.with(|world| world.applications[number].phase == Phase::Queued) {
        let Some(leader) = sim.any_leader() else {
            sleep(millis(50..500).into()).await;
            continue;
        };
        hold_ticket(sim, number, key.clone(), leader).await;
        // This pause is also the time that an admitted driver takes to start.
        sleep(millis(500..4000).into()).await;
    }
}

async fn hold_ticket(sim: &Sim, number: usize, key: String, leader: Handle) -> Option<()> {
    let (registration, is_in_cluster_mode, conduct) = sim.with(|world| {
        let app = &world.applications[number];
        (app.driver.registration.clone(), app.is_in_cluster_mode, app.conduct)
    });
    let registration = Registration { resume_key: key.clone(), ..registration };
    let hello = leader.hello(registration, Arrival::Queue, Some(Template::default()));
    let answer = timeout(HELLO_TIMEOUT, hello).await.ok()?.ok()?;
    let (connection, mut downlink) = match answer {
        Ok(stream) => stream,
        // Its last ticket has ended, and is not forgotten yet.
        Err(Refusal::Ended) => return None,
        Err(refusal) => panic!("ticket {number} is refused: {refusal}"),
    };

    let is_admitted = async {
        while let Some(message) = downlink.recv().await.filter(|_| !sim.fault("cut", 0.02)) {
            tracing::debug!(ticket = number, ?message);
            match *message {
                Message::Admitted if conduct == Conduct::NeverStarts => sim.note("ticket with no driver"),
                Message::Admitted => return true,
                Message::Ended(_) => break,
                _ => {}
            }
        }
        false
    };
    let is_admitted = tokio::select! {
        biased;
        is_admitted = is_admitted => is_admitted,
        () = sim.until(|world| world.applications[number].has_exited()) => false,
    };
    if is_admitted {
        sim.step(|world| {
            world.note("admitted ticket");
            let app = &mut world.applications[number];
            app.ticket_key = Some(key);
            if app.phase == Phase::Queued {
                app.phase = Phase::Starting;
            }
        });
    }

    // In cluster mode the submitter leaves before the driver starts. In client mode it stays.
    let sim = sim.clone();
    tokio::spawn(async move {
        if is_admitted && !is_in_cluster_mode {
            sim.until(|world| world.applications[number].phase != Phase::Starting).await;
        }
        drop(downlink);
        leader.send(Input::Report(connection, Report::Disconnected, None)).await
    });
    Some(())
}
