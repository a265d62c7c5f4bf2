//! The store, on both databases.

use apportion::store::{Epoch, Grouping, Journal, Location, Rights, Role, Store, StoreError, StoredToken};
use apportion_engine::output::{Launch, Record};
use apportion_engine::reasons::{EndReason, Exit, ExitCause};
use apportion_engine::usage::{ByActivity, Reading, Usage};
use apportion_engine::*;

use crate::support::database::{Database, on_both_databases};
use crate::support::in_repository;

on_both_databases!(
    what_is_committed_is_recovered,
    a_commit_can_be_repeated,
    a_revoked_token_stays_revoked,
    a_coordinator_that_was_replaced_cannot_write,
    an_ended_application_is_recovered_until_it_is_closed,
    a_coordinator_that_cannot_see_the_running_containers_may_not_lead,
    old_history_is_deleted_and_its_usage_is_kept,
    a_database_from_a_newer_version_is_refused_untouched,
    a_database_of_every_schema_opens_whole,
);

const APP: AppId = AppId(7);

fn registration() -> Registration {
    let conf = [("spark.executor.cores", "2")].into_iter().collect();
    Registration { name: "'); DROP TABLE x; -- \0 é".to_owned(), conf, ..Registration::default() }
}

fn shape() -> Shape {
    Shape { cores: Cores::whole(2), memory_mib: 1408, other: [("gpu".to_owned(), 1)].into() }
}

fn container(executor: u32) -> ContainerId {
    ContainerId { app: APP, executor: ExecutorId(executor) }
}

fn requested(executor: u32) -> Record {
    Record::Requested(Launch {
        warm: None,
        container: container(executor),
        profile: ProfileId(1),
        shape: shape(),
        heap_mib: 1024,
        is_repeat: false,
    })
}

fn gone(executor: u32) -> Record {
    Record::Gone(container(executor), Exit::new(ExitCause::Failed, "a log with a \0 in it"))
}

const READING: Reading =
    Reading { at: Time(5), executors: ByActivity([0, 2, 0, 0, 0, 0]), borrowed: 0.5, avoidable: 0 };
const HOUR: u64 = 3_600_000;

fn used(hour: u64) -> Record {
    let (period, millis) = (Time(hour * HOUR), ByActivity([1, 2, 3, 4, 5, 6]));
    Record::Used(Box::new(Usage {
        app: APP,
        profile: ProfileId(1),
        shape: shape(),
        period,
        millis,
        borrowed_millis: 7,
        avoidable_millis: 0,
        reading: READING,
    }))
}

fn admitted() -> Record {
    Record::Admitted(APP, Box::new(registration()))
}

fn stamped<const N: usize>(records: [Record; N]) -> Vec<(Time, Record)> {
    records.map(|record| (Time(1_800_000_000_000), record)).into()
}

async fn lead(store: &Store) -> Epoch {
    store.take_over(store.heartbeat("here").await.unwrap(), "here").await.unwrap()
}

async fn open(database: &Database) -> (Store, Epoch) {
    let store = Store::open(&database.location).await.unwrap();
    let epoch = lead(&store).await;
    (store, epoch)
}

async fn what_is_committed_is_recovered(database: Database) {
    let (store, epoch) = open(&database).await;
    let cluster_id = store.cluster_id().to_owned();
    let charged = |executors| Record::Charged {
        app: APP,
        profile: ProfileId(0),
        shape: shape(),
        executors,
        overshoot: 1,
    };
    store
        .commit(epoch, 1, &stamped([admitted(), requested(1), requested(2), requested(3), charged(9)]))
        .await
        .unwrap();
    store
        .commit(epoch, 2, &stamped([Record::Launched(container(1)), gone(3), charged(4), used(0)]))
        .await
        .unwrap();
    let tenants = |max| {
        vec![TenantSpec { max: [("cores", max)].into(), weight: Some(0.5), ..TenantSpec::named("etl") }]
    };
    let latest_counts = [
        Record::Tenants(tenants(1)),
        Record::Tenants(tenants(2)),
        Record::Absent(APP, Millis(5)),
        Record::Absent(APP, Millis(7)),
        Record::DriverCharged { app: APP, is_admitted: true },
        Record::DriverCharged { app: APP, is_admitted: false },
    ];
    store.commit(epoch, 3, &stamped(latest_counts)).await.unwrap();

    store.close().await;
    drop(store);

    let store = Store::open(&database.location).await.unwrap();
    let held = |executor, launched| RecoveredContainer {
        warm: None,
        executor: ExecutorId(executor),
        profile: ProfileId(1),
        shape: shape(),
        launched,
    };
    let application = RecoveredApplication {
        id: APP,
        registration: registration(),
        ended: false,
        last_executor: ExecutorId(3),
        containers: vec![held(1, true), held(2, false)],
        charges: vec![RecoveredCharge { profile: ProfileId(0), shape: shape(), executors: 4, overshoot: 1 }],
        absence: Millis(7),
        driver_is_overshoot: true,
        meters: vec![(ProfileId(1), shape(), READING)],
        timeline: Default::default(),
    };
    assert_eq!(
        store.recover().await.unwrap(),
        Recovered {
            last_app: APP,
            applications: vec![application],
            tenants: tenants(2),
            ..Default::default()
        }
    );
    assert_eq!(store.cluster_id(), cluster_id);
}

async fn a_commit_can_be_repeated(database: Database) {
    let ((store, epoch), records) =
        (open(&database).await, stamped([admitted(), requested(1), requested(2), gone(1), used(0)]));
    store.commit(epoch, 1, &records).await.unwrap();
    let once = store.recover().await.unwrap();

    store.commit(epoch, 1, &records).await.unwrap();
    assert_eq!(
        (store.recover().await.unwrap(), database.number("SELECT SUM(busy) FROM usage").await),
        (once, 2)
    );
}

async fn a_coordinator_that_was_replaced_cannot_write(database: Database) {
    let (store, old) = open(&database).await;
    let seen = store.heartbeat("here").await.unwrap();
    store.renew(old).await.unwrap();
    assert!(
        matches!(store.take_over(seen, "here").await, Err(StoreError::Fenced)),
        "the leader has shown that it lives"
    );
    lead(&store).await;

    let writes = [
        store.commit(old, 1, &stamped([admitted()])).await,
        store.renew(old).await,
        store.resign(old).await,
        store.revoke_token(old, Time(1), "a").await,
        store.prune(old, Time(1)).await,
    ];
    assert!(writes.iter().all(|write| matches!(write, Err(StoreError::Fenced))), "{writes:?}");
    assert_eq!(store.recover().await.unwrap(), Recovered::default());
}

async fn an_ended_application_is_recovered_until_it_is_closed(database: Database) {
    let (store, epoch) = open(&database).await;
    store
        .commit(
            epoch,
            1,
            &stamped([admitted(), requested(1), Record::Ended(APP, EndReason::Finished), gone(1)]),
        )
        .await
        .unwrap();
    assert!(store.recover().await.unwrap().applications[0].ended);

    store.commit(epoch, 2, &stamped([Record::Closed(APP)])).await.unwrap();
    assert_eq!(store.recover().await.unwrap(), Recovered { last_app: APP, ..Default::default() });
}

async fn a_coordinator_that_cannot_see_the_running_containers_may_not_lead(database: Database) {
    let (store, epoch) = open(&database).await;
    store.heartbeat("elsewhere").await.unwrap();
    store.commit(epoch, 1, &stamped([admitted(), requested(1)])).await.unwrap();
    assert!(matches!(store.heartbeat("elsewhere").await, Err(StoreError::OtherSite { .. })));

    store.abandon_other_site("elsewhere").await.unwrap();
    store.heartbeat("elsewhere").await.unwrap();
}

async fn old_history_is_deleted_and_its_usage_is_kept(database: Database) {
    let (store, epoch) = open(&database).await;
    let history = [admitted(), requested(1), requested(2), gone(1), gone(2), used(1), used(2), used(30)];
    store.commit(epoch, 1, &stamped(history)).await.unwrap();
    let later = Time(1_900_000_000_000);
    let rows = async |table| database.number(&format!("SELECT COUNT(*) FROM {table}")).await;

    store.prune(epoch, later).await.unwrap();
    assert_eq!(
        store.recover().await.unwrap().applications[0].last_executor,
        ExecutorId(2),
        "so that no id is used twice"
    );
    assert_eq!((rows("containers").await, rows("usage").await), (1, 2), "usage is now by the day");

    store.commit(epoch, 2, &stamped([Record::Closed(APP)])).await.unwrap();
    store.prune(epoch, later).await.unwrap();
    assert_eq!([rows("applications").await, rows("containers").await, rows("pools").await], [0; 3]);
    assert_eq!(database.number("SELECT SUM(starting + busy + idle + holds_shuffle + holds_cache + leaving + borrowed) FROM usage").await, 3 * 28);
}

async fn a_database_from_a_newer_version_is_refused_untouched(database: Database) {
    let (standby, epoch) = open(&database).await;
    database.execute("INSERT INTO _sqlx_migrations SELECT 9999, description, installed_on, success, checksum, 0 FROM _sqlx_migrations LIMIT 1").await;
    assert!(matches!(standby.heartbeat("here").await, Err(StoreError::Newer(9999))));
    standby.close().await;
    drop(standby);

    assert!(matches!(Store::open(&database.location).await, Err(StoreError::Newer(9999))));
    assert_eq!(database.number("SELECT epoch FROM cluster").await, epoch.0);
}

/// Each file of tests/schemas is a dump of one schema, with the applications of tests/schemas/dump in it.
async fn a_database_of_every_schema_opens_whole(database: Database) {
    let kind = if matches!(database.location, Location::Sqlite(_)) { "sqlite" } else { "postgres" };
    let dumps: Vec<_> = std::fs::read_dir(in_repository("tests/schemas").join(kind)).unwrap().collect();
    assert!(!dumps.is_empty());
    for dump in dumps {
        let database = if kind == "sqlite" { Database::sqlite() } else { Database::postgres().unwrap() };
        database.execute(&std::fs::read_to_string(dump.unwrap().path()).unwrap()).await;
        let (store, _) = open(&database).await;

        let [managed, attached] = &store.recover().await.unwrap().applications[..] else { panic!() };
        assert_eq!(
            (managed.registration.name.as_str(), managed.containers.len(), attached.charges[0].executors),
            ("managed", 2, 3)
        );
        assert_eq!(managed.registration.conf.get("spark.executor.instances"), Some("2"));
        assert_eq!(store.tokens().await.unwrap()[1].rights.tenants, ["etl"]);
        let usage = store.usage(Time(0)..Time(1 << 60), Grouping::Application, |_| true).await.unwrap();
        assert_eq!(usage.iter().filter(|row| row.executors.starting > 0.0).count(), 3);
        let ended = store.find_finished("ended", |_| true).await.unwrap().unwrap();
        assert_eq!(store.timeline(ended.id).await.unwrap().decisions[1].1, "is granted 1 executor in all");
        assert!(store.recover().await.unwrap().paused_tenants.contains("etl"));
    }
}

async fn a_revoked_token_stays_revoked(database: Database) {
    let (store, epoch) = open(&database).await;
    let rights =
        Rights { role: Role::Driver, tenants: vec!["etl".to_owned()], user: "u".to_owned(), gateway: false };
    let [kept, revoked] = ["a", "b"].map(|hash| StoredToken {
        hash: hash.to_owned(),
        rights: rights.clone(),
        created_at: Time(1),
    });
    store.add_token(epoch, &kept).await.unwrap();
    store.add_token(epoch, &revoked).await.unwrap();
    store.revoke_token(epoch, Time(2), "b").await.unwrap();
    store.add_token(epoch, &revoked).await.unwrap();
    assert_eq!(store.tokens().await.unwrap(), [kept]);
}
