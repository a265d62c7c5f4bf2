//! A coordinator's process, which may crash or freeze each time that it is about to run.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Poll, ready};
use std::time::Duration;

use apportion::coordinator::{Candidate, Containers, Coordinator, NotLeading};
use apportion::store::StoreError;
use apportion_engine::{Engine, Millis, Options};
use tokio::time::{Sleep, sleep};
use tokio_util::sync::CancellationToken;

use super::cluster::Cluster;
use super::database::Database;
use super::world::{Sim, millis};

pub async fn live(sim: &Sim, number: usize) -> ! {
    loop {
        until_it_crashes(sim, number).await;
        sleep(millis(1..6000).into()).await;
    }
}

async fn until_it_crashes(sim: &Sim, number: usize) {
    // A task of its own, so that it is polled only when it has something to do.
    let sim = sim.clone();
    let process = tokio::spawn(async move {
        let (mut serve, mut freeze) = (pin!(serve(&sim, number)), None::<Pin<Box<Sleep>>>);
        poll_fn(|cx| {
            if freeze.is_none() && sim.fault("freeze", 0.002) {
                let length = millis(100..15_000);
                sim.with(|world| world.frozen_until[number] = world.now() + length);
                freeze = Some(Box::pin(sleep(length.into())));
            }
            if let Some(timer) = &mut freeze {
                ready!(timer.as_mut().poll(cx));
                freeze = None;
            }
            if sim.fault("crash", 0.002) {
                Poll::Ready(())
            } else {
                serve.as_mut().poll(cx).map(|never| match never {})
            }
        })
        .await;
    });
    process.await.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()));
}

async fn serve(sim: &Sim, number: usize) -> ! {
    let candidate = Candidate {
        journal: Arc::new(Database(sim.clone())),
        site: String::new(),
        lease_time: Duration::from_secs(3),
    };
    let mut previous = None;
    loop {
        let lease = candidate.campaign(previous, drop).await;
        previous = Some(lease.epoch);
        let term = async {
            let recovered = candidate.journal.recover().await?;
            let (clock, tenants) = sim.with(|world| (world.clock, world.tenants.clone()));
            let options = Options {
                orphan_timeout: Millis::from_secs(150),
                settle_time: Millis::from_secs(5),
                start_timeout: Millis::from_secs(200),
                absence_timeout: sim.with(|world| world.absence_timeout),
                warm: vec![sim.with(|world| world.warm.pool.clone())],
                ..Options::default()
            };
            let mut engine = Engine::new(tenants, options);
            engine.handle_recovery(clock.now(), recovered).unwrap();
            let (coordinator, handle) = Coordinator::new(engine, clock, Default::default());
            sim.with(|world| world.leaders[number] = Some(handle));

            let adapter = Arc::new(Cluster { sim: sim.clone(), coordinator: number, epoch: lease.epoch });
            coordinator
                .run(
                    &lease,
                    Some(Containers { adapter, concurrent_calls: 2, warm: vec![Arc::default()] }),
                    CancellationToken::new(),
                )
                .await?;
            Ok::<_, StoreError>(())
        };
        let has_lapsed = matches!(lease.guard(term).await, Err(NotLeading::Lapsed));
        sim.with(|world| world.note(if has_lapsed { "lapse" } else { "failed term" }));
        sleep(Duration::from_millis(250)).await;
    }
}
