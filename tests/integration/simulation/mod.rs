//! The whole system under seeded faults, on a paused clock.
//!
//! The lease, the coordinator's task and the layers around the adapter are the production code. The database, the
//! cluster manager, the network and the drivers are simulated, and the invariants are checked on what they see.
//!
//! APPORTION_TEST_SEEDS=FIRST..END picks the seeds, and RUST_LOG=debug logs every step of each. Only odd seeds have drivers
//! that misbehave.

mod application;
mod cluster;
mod conduct;
mod coordinator;
mod database;
mod invariants;
mod network;
mod queue;
mod warm;
mod world;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;
use std::task::Poll;
use std::time::Duration;

use futures_util::future::{join_all, join3};
use rayon::prelude::*;
use tokio::time::{sleep, timeout};
use world::{FAULTS_LAST, Sim};

/// Far longer than the jobs, and an orphan's timeout, take once the faults have stopped.
const RECOVERY: Duration = Duration::from_secs(3600);

/// A run in which one of these never happens has not tested it.
const MUST_HAPPEN: &[&str] = &[
    "crash",
    "freeze",
    "lapse",
    "hidden commit",
    "unknown launch",
    "lost events",
    "repeated events",
    "cut",
    "migration",
    "warm assignment",
    "unknown warm assignment",
    "observed application",
    "queued cluster-mode driver",
    "unqueued cluster-mode driver",
    "admitted ticket",
    "ticket with no driver",
    "slow report",
    "withheld report",
    "declined release",
    "invented executors",
    "hidden executor",
    "unacknowledged grant",
    "ungranted executor",
    "kill",
    "guarantee met after its grace period",
];

const MOST_POLLS: u32 = 1_000_000;

/// Returns how often each thing happened.
fn run(seed: u64) -> BTreeMap<&'static str, u64> {
    fastrand::seed(seed);
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    runtime.block_on(async {
        let sim = Sim::new(seed % 2 == 1);
        tracing::debug!("{}", sim.with(|world| world.describe()));
        let (coordinators, drivers) = sim.with(|world| (world.leaders.len(), world.applications.len()));
        let everything = join3(
            join_all((0..coordinators).map(|number| coordinator::live(&sim, number))),
            join_all((0..drivers).map(|number| network::drive(&sim, number))),
            sim.advance_for_ever(),
        );
        let nothing_is_left = async {
            while !sim.with(|world| world.is_over()) {
                sleep(Duration::from_secs(1)).await;
            }
        };
        // The clock moves only when all is waiting, so a task that never waits would stop it.
        let mut polls = 0;
        let keeps_time = std::future::poll_fn(|_| {
            polls += 1;
            assert!(polls < MOST_POLLS, "something never comes to rest, at {:?}", sim.with(|world| world.now()));
            Poll::<!>::Pending
        });
        tokio::select! {
            biased;
            never = keeps_time => match never {},
            (.., never) = everything => match never {},
            over = timeout(FAULTS_LAST + RECOVERY, nothing_is_left) => assert!(over.is_ok(), "{}", sim.with(|world| world.leftovers())),
        }
        sim.with(|world| std::mem::take(&mut world.tally))
    })
}

#[test]
fn the_invariants_hold_under_faults() {
    let _ = tracing_subscriber::fmt()
        .with_env_filter(std::env::var("RUST_LOG").unwrap_or("off".to_owned()))
        .without_time()
        .try_init();
    let seeds = std::env::var("APPORTION_TEST_SEEDS").unwrap_or("0..300".to_owned());
    let [first, end] =
        <[&str; 2]>::from(seeds.split_once("..").unwrap()).map(|seed| seed.parse::<u64>().unwrap());
    let (total, failed) = (Mutex::new(BTreeMap::<_, u64>::new()), Mutex::new(BTreeSet::new()));
    (first..end).into_par_iter().for_each(|seed| match std::panic::catch_unwind(|| run(seed)) {
        Ok(tally) => {
            let mut total = total.lock().unwrap();
            for (what, times) in tally {
                *total.entry(what).or_default() += times;
            }
        }
        Err(_) => {
            eprintln!("replay it with APPORTION_TEST_SEEDS={seed}..{}", seed + 1);
            failed.lock().unwrap().insert(seed);
        }
    });

    let (total, failed) = (total.into_inner().unwrap(), failed.into_inner().unwrap());
    println!("{total:#?}");
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
    if end - first >= 300 {
        let missing: Vec<_> = MUST_HAPPEN.iter().filter(|what| !total.contains_key(*what)).collect();
        assert!(missing.is_empty(), "these never happened: {missing:?}");
    }
}

#[test]
fn a_seed_replays() {
    for seed in 0..10 {
        assert_eq!(run(seed), run(seed));
    }
}
