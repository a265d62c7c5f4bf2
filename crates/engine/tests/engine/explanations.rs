//! Every wait and every held executor has a reason.

use apportion_engine::reasons::EndReason;
use apportion_engine::status::Explanation;
use apportion_engine::timeline::DecisionKind;
use apportion_engine::usage::Activity;
use apportion_engine::*;
use apportion_testkit::driver::tasks;

use crate::world::{Launches, World, application, guaranteed, tenant};

fn explain(world: &World, app: AppId) -> Explanation {
    world.engine.explain(world.now, app, |tenant| tenant != "secret").unwrap()
}

/// Each executor's reason, and in how many seconds it goes.
fn stays(world: &World, app: AppId) -> Vec<(String, Option<u64>)> {
    let reason = |stay: String| stay.split(" (").next().unwrap().to_owned();
    explain(world, app)
        .executors
        .iter()
        .map(|e| (reason(e.stay.to_string()), e.goes_at.map(|at| (at - world.now).0 / 1000)))
        .collect()
}

#[test]
fn each_executor_says_why_it_stays_and_goes_when_it_said() {
    let mut world = World::of(5);
    let app = world.start(application("etl", "initialExecutors=5 cachedExecutorIdleTimeout=100s"));
    assert_eq!(stays(&world, app)[0], ("starting".to_owned(), None));
    world.pass(2);
    world.submit(app, tasks(2, 1).writing(3));
    world.pass(2);
    world.submit(app, tasks(1, 500).reading(3));
    world.driver(app).cache(ExecutorId(3), 7);
    world.pass(8);

    let expected = [
        ("running 1 task", None),
        ("holding shuffle 3 of job 1", None),
        ("holding cached blocks of RDD 7", Some(90)),
        ("idle", Some(50)),
        ("idle", Some(50)),
    ];
    assert_eq!(stays(&world, app), expected.map(|(text, seconds)| (text.to_owned(), seconds)));
    assert_eq!(
        world.pass_until(|world| !world.executors(app).contains(&ExecutorId(4))),
        Millis::from_secs(51),
        "with its exit"
    );

    world.pass(500);
    assert_eq!(stays(&world, app)[0], ("holding shuffle 3, which a later job may read".to_owned(), None));
}

#[test]
fn only_the_executors_above_the_minimum_are_said_to_go() {
    let mut world = World::of(5);
    let (app, fixed) =
        (world.run("minExecutors=1", tasks(2, 10)), world.start(application("etl", "enabled=false")));
    world.pass(20);
    assert_eq!(
        stays(&world, app),
        [("idle".to_owned(), Some(52)), ("idle, and kept for the minimum of 1".to_owned(), None)]
    );
    assert_eq!(stays(&world, fixed)[0].0, "idle, and kept because dynamic allocation is off");
}

#[test]
fn a_wait_names_those_who_hold_the_capacity_if_the_asker_may_see_them() {
    let mut world = World::new([("executors", 6)], vec![tenant("etl", []), tenant("secret", [])]);
    for (tenant, minimum) in [("etl", 2), ("secret", 3)] {
        world.start(Registration {
            spark_id: format!("app-{tenant}"),
            ..application(tenant, &format!("minExecutors={minimum}"))
        });
    }
    let app = world.run("", tasks(10, 100));
    world.pass(10);

    let Explanation { holders, held_by_others, .. } = explain(&world, app);
    let named: Vec<_> =
        holders.iter().map(|holder| (holder.spark_id.as_str(), holder.amount.amount)).collect();
    assert_eq!(
        (named, held_by_others.unwrap().to_string()),
        (vec![("app-etl", 2), ("", 1)], "3 executors".to_owned())
    );
}

#[test]
fn the_timeline_has_decisions_counts_and_bars_and_outlives_a_restart() {
    let mut world = World::new([("executors", 2)], vec![tenant("batch", []), guaranteed("owner", 1)]);
    let app = world.run_in("batch", "", tasks(100, 10));
    world.pass(20);
    world.run_in("owner", "minExecutors=1", tasks(1, 1));
    let leaving = "leaving after 1 running task: preempted for another application's guarantee";
    assert!(stays(&world, app).contains(&(leaving.to_owned(), None)));
    world.pass(100);
    world.restart();

    let timeline = explain(&world, app).timeline;
    let decisions: Vec<_> = timeline.decisions.iter().map(|(_, text)| text.as_str()).collect();
    assert_eq!(
        decisions[..5],
        [
            "wants 1 executor for 100 tasks",
            "is granted 1 executor in all",
            "wants 3 executors for 100 tasks",
            "is granted 2 executors in all",
            "waits because the cluster's max of 2 executors is reached",
        ]
    );
    assert_eq!(timeline.releases[0].1, "gives up executor 1: preempted for another application's guarantee");
    assert!(
        !decisions.windows(3).any(|run| run.iter().all(|text| text.starts_with("wants"))),
        "{decisions:?}"
    );
    assert_eq!((timeline.peak_executors, timeline.samples.last().unwrap().1.running), (2, 1));
    let bar: Vec<_> = timeline.bars[&ExecutorId(1)].iter().map(|span| span.1).collect();
    assert!(
        bar.starts_with(&[Some(Activity::Starting), Some(Activity::Busy)]) && bar.ends_with(&[None]),
        "{bar:?}"
    );
}

#[test]
fn routine_decisions_push_no_release_out_of_the_timeline() {
    let mut world = World::of(8);
    let app = world.run("executorIdleTimeout=5s", tasks(1, 1));
    world.pass(10);
    world.submit(app, tasks(1, 10_000));
    world.pass(10);
    let releases = world.told(app, DecisionKind::Release);
    assert_eq!(releases[0], "gives up executor 1: idle for longer than the timeout");

    world.launches = Launches::Hang;
    for _ in 0..20 {
        world.submit(app, tasks(3, 1));
        world.pass(2);
        world.driver(app).cancel_jobs();
        world.submit(app, tasks(1, 10_000));
        world.pass(10);
    }
    assert_eq!(world.told(app, DecisionKind::Routine).len(), 40);
    assert_eq!(world.told(app, DecisionKind::Release)[..releases.len()], releases);
}

#[test]
fn an_executor_that_leaves_before_the_timeout_is_not_said_to_have_timed_out() {
    let mut world = World::of(8);
    let app = world.run("spark.apportion.policy=adaptive executorIdleTimeout=1h", tasks(80, 10));
    world.pass_until_done(app);
    world.pass(300);
    let reasons: Vec<_> = world.told(app, DecisionKind::Release);
    assert!(reasons[0].ends_with("its application's tasks fit on fewer executors"), "{reasons:?}");
    assert!(!reasons.iter().any(|reason| reason.contains("timeout")), "{reasons:?}");
}

/// Stored applications are told apart by them.
#[test]
fn the_words_for_success_stay_as_they_were_released() {
    assert_eq!(EndReason::Finished.to_string(), "its driver finished");
}
