//! No size of executor escapes a cap.

use apportion_proto::event::Kind;
use apportion_proto::session_request::Message as Up;
use apportion_proto::{Event, Events, Hello, Profile, Stage};

use super::{Cluster, throughout_a_grace_period};
use crate::support::assert_contains;
use crate::support::driver::{Driver, dynamic};

#[tokio::test(flavor = "multi_thread")]
async fn a_profile_of_no_cores_gets_no_container() {
    let cluster = Cluster::start_with("", "[[tenants]]\nname = 'a'\nmax = { cores = 4 }").await;
    // With this master Spark itself does not know an executor's cores, so no task is too large for it.
    let settings = "spark.master=spark://host:7077";
    let hello = Hello { tenant: "a".to_owned(), ..dynamic("weightless", settings) };
    let token = cluster.service.create_token("--tenant a --user a");
    let mut driver = Driver::connect_with(&cluster.service, &token, hello).await.unwrap();
    driver.send(Up::Snapshot(Box::default())).await;

    let profile = Profile { id: 1, executor: [("cores".to_owned(), 0)].into(), ..Profile::default() };
    let stage = Stage { profile: 1, tasks: 200, ..Stage::default() };
    let events =
        [Kind::ProfileAdded(profile), Kind::StageSubmitted(stage)].map(|kind| Event { kind: Some(kind) });
    driver.send(Up::Events(Events { events: events.into() })).await;
    throughout_a_grace_period(|| assert_eq!(cluster.adapter.launched("a").len(), 0));
    assert_contains(&driver.refusal().await, "cores");
}
