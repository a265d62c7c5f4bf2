//! Pausing a tenant, and draining a host.

use apportion_engine::*;
use apportion_testkit::driver::tasks;

use crate::world::{World, application, attached, tenant};

#[test]
fn a_paused_tenant_keeps_what_it_has_and_gets_no_more_even_after_a_restart() {
    let mut world = World::new([("executors", 10)], vec![tenant("lab/a", []), tenant("etl", [])]);
    let old = world.run_in("lab/a", "minExecutors=1", tasks(1, 1000));
    world.pass(5);
    assert!(
        world.engine.handle_pause(world.now, "lab", true)
            && !world.engine.handle_pause(world.now, "lba", true)
    );
    world.pass(1);
    world.restart();
    world.reconnect(old).unwrap();

    world.submit(old, tasks(2, 1000));
    let (queued, other) = (world.enqueue(application("lab/a", "")), world.run("", tasks(2, 1000)));
    world.pass(20);
    assert_eq!((world.holds(old), world.holds(other), world.driver(queued).admitted), (1, 2, false));
    assert_eq!(world.waits_because(old), "an administrator has paused tenant lab");

    world.engine.handle_pause(world.now, "lab", false);
    world.pass(1);
    assert_eq!((world.holds(old), world.driver(queued).admitted), (3, true));
}

#[test]
fn a_drained_hosts_executors_finish_their_tasks_hand_their_data_over_and_are_replaced() {
    for registration in [application("etl", ""), attached("etl", "")] {
        let mut world = World::of(3);
        let app = world.start(registration);
        world.submit(app, tasks(60, 10).writing(1));
        world.pass(25);
        let hosts =
            [(1, "old"), (2, "old"), (3, "other")].map(|(id, host)| (ExecutorId(id), host.to_owned()));
        world.engine.handle_hosts(app, hosts.into());

        assert_eq!(world.engine.handle_drain_host(world.now, "old"), 2);
        world.pass(20);
        assert_eq!(world.executors(app), [3, 4, 5].map(ExecutorId));
        world.pass_until_done(app);
        assert!(!world.driver(app).lost_work);
    }
}
