//! Two tenants that run the logs as batch jobs, and one of bursty notebooks, on one small cluster.

use apportion_engine::{Millis, TenantSpec, Tenants};
use apportion_replay::*;
use rayon::prelude::*;

use crate::{settings, synthetic};

const EXECUTORS: u64 = 32;
const START_LATENCY: Millis = Millis::from_secs(5);
const NOTEBOOKS: usize = 12;
const HOUR: u64 = 3_600_000;
/// A job that takes less than this is as good as instant, for the person who waits for it.
const INSTANT: f64 = 5.0;
const SEEDS: u64 = 8;

/// Cells of a few short tasks, and now and then a large one, with pauses for thought.
fn notebook(random: &mut fastrand::Rng) -> Recording {
    let cell = |_| {
        let (pause, is_large) =
            (if random.u8(..5) == 0 { 120_000..600_000 } else { 5000..60_000 }, random.u8(..5) == 0);
        (
            random.u64(pause),
            if is_large { random.u64(32..100) } else { random.u64(1..16) },
            random.u64(200..3000),
        )
    };
    let mut log = Vec::new();
    synthetic::write(&mut log, (0..25).map(cell)).unwrap();
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, log).unwrap();
    read(&find(file.path()).0[0], &|_| ()).unwrap()
}

fn cluster(tenant: impl Fn(&str) -> TenantSpec) -> Cluster {
    let root = TenantSpec { max: [("executors", EXECUTORS)].into(), ..TenantSpec::default() };
    let tenants = Tenants::new(root, ["batch-1", "batch-2", "notebooks"].map(tenant).into()).unwrap();
    Cluster { tenants, start_latency: START_LATENCY }
}

#[derive(Default)]
struct Slowdowns {
    /// For each job of the notebooks, and each batch application.
    notebooks: Vec<f64>,
    batch: Vec<f64>,
    lost_seconds: f64,
    task_seconds: f64,
}

fn submission<'a>(recording: &'a Recording, tenant: &str, arrives: u64, more: &str) -> Submission<'a> {
    let conf = settings(None, &format!("executor.cores=4 {more}")).conf(recording);
    Submission { recording, tenant: tenant.to_owned(), conf, arrives: Millis(arrives) }
}

/// With the whole cluster to itself, and every executor there from the start.
fn alone(recording: &Recording) -> Outcome {
    let cluster = Cluster { start_latency: Millis(0), ..cluster(TenantSpec::named) };
    let all = format!("dynamicAllocation.minExecutors={EXECUTORS}");
    simulate(&cluster, &[submission(recording, "notebooks", 0, &all)]).remove(0).unwrap()
}

fn play(batch: &[(&Recording, Outcome)], cluster: &Cluster, policy: &str) -> Slowdowns {
    let (mut slowdowns, policy) = (Slowdowns::default(), format!("apportion.policy={policy}"));
    for mut random in (0..SEEDS).map(fastrand::Rng::with_seed) {
        let notebooks: Vec<_> = (0..NOTEBOOKS).map(|_| notebook(&mut random)).collect();
        let tenants = ["batch-1", "batch-2"].into_iter().cycle();
        let all =
            batch.iter().map(|log| log.0).zip(tenants).chain(notebooks.iter().map(|one| (one, "notebooks")));
        let all: Vec<_> =
            all.map(|(log, tenant)| submission(log, tenant, random.u64(..HOUR), &policy)).collect();
        let outcomes: Vec<_> = simulate(cluster, &all).into_iter().map(Result::unwrap).collect();

        let ratio = |took: f64, best: f64| took.max(INSTANT) / best.max(INSTANT);
        let seconds = |&(start, end): &(Millis, Millis)| (end.0 - start.0) as f64 / 1000.0;
        slowdowns
            .batch
            .extend(outcomes.iter().zip(batch).map(|(run, log)| ratio(run.job_seconds, log.1.job_seconds)));
        for (run, notebook) in outcomes[batch.len()..].iter().zip(&notebooks) {
            let jobs = run.jobs.iter().zip(alone(notebook).jobs);
            slowdowns.notebooks.extend(jobs.map(|(job, best)| ratio(seconds(job), seconds(&best))));
        }
        slowdowns.lost_seconds += outcomes.iter().map(|run| run.lost_seconds).sum::<f64>();
        slowdowns.task_seconds += all.iter().map(|one| one.recording.recorded.task_seconds).sum::<f64>();
    }
    slowdowns
}

fn mean_and_p95(mut values: Vec<f64>) -> String {
    values.sort_by(f64::total_cmp);
    format!(
        "{:.2} / {:.2}",
        values.iter().sum::<f64>() / values.len() as f64,
        values[values.len() * 95 / 100]
    )
}

pub fn compare(recordings: &[Recording]) {
    let batch: Vec<_> = recordings.par_iter().map(|recording| (recording, alone(recording))).collect();
    // Free capacity goes to the lowest share, and nothing is ever preempted.
    let plain = cluster(|name| TenantSpec { preemptible: Some(false), ..TenantSpec::named(name) });
    let quarter = || [("executors", EXECUTORS / 4)].into();
    let guaranteed = cluster(|name| match name {
        "notebooks" => TenantSpec { guaranteed: quarter(), ..TenantSpec::named(name) },
        _ => TenantSpec::named(name),
    });
    let rows = [
        ("spark, plain fair sharing", &plain, "spark"),
        ("spark, preempting", &cluster(TenantSpec::named), "spark"),
        ("adaptive, preempting", &cluster(TenantSpec::named), "adaptive"),
        ("spark, and a guarantee", &guaranteed, "spark"),
        ("adaptive, and a guarantee", &guaranteed, "adaptive"),
    ];
    println!(
        "Three tenants. Slowdown of notebooks' jobs and of batch applications (mean / p95), and work lost:"
    );
    let played: Vec<_> =
        rows.par_iter().map(|(name, cluster, policy)| (name, play(&batch, cluster, policy))).collect();
    for (name, Slowdowns { notebooks, batch, lost_seconds, task_seconds }) in played {
        let lost = 100.0 * lost_seconds / task_seconds;
        println!("  {name:26} {}   {}   {lost:.2}%", mean_and_p95(notebooks), mean_and_p95(batch));
    }
}
