//! The store, on both databases.

use apportion::store::{Rights, Role, Store, StoreError, StoredToken};
use apportion_engine::output::{Launch, Record};
use apportion_engine::reasons::{EndReason, Exit, ExitCause};
use apportion_engine::*;

use crate::support::database::{Database, on_both_databases};

on_both_databases!(
    what_is_committed_is_recovered,
    a_commit_can_be_repeated,
    a_revoked_token_stays_revoked,
    a_coordinator_that_was_replaced_cannot_write,
    an_ended_application_is_recovered_only_while_it_has_containers,
);

const APP: AppId = AppId(7);

fn registration() -> Registration {
    let conf = [("spark.executor.cores", "2")].into_iter().collect();
    Registration { name: "'); DROP TABLE x; -- \0 é".to_owned(), conf, ..Registration::default() }
}

fn shape() -> Shape {
    Shape { cores: 2, memory_mib: 1408, other: [("gpu".to_owned(), 1)].into() }
}

fn container(executor: u32) -> ContainerId {
    ContainerId { app: APP, executor: ExecutorId(executor) }
}

fn requested(executor: u32) -> Record {
    Record::Requested(Launch {
        container: container(executor),
        profile: ProfileId(1),
        shape: shape(),
        heap_mib: 1024,
    })
}

fn gone(executor: u32) -> Record {
    Record::Gone(container(executor), Exit::new(ExitCause::Failed, "a log with a \0 in it"))
}

fn admitted() -> Record {
    Record::Admitted(APP, Box::new(registration()))
}

fn stamped<const N: usize>(records: [Record; N]) -> Vec<(Time, Record)> {
    records.map(|record| (Time(1_800_000_000_000), record)).into()
}

async fn what_is_committed_is_recovered(database: Database) {
    let store = Store::open(&database.location).await.unwrap();
    let (epoch, cluster_id) = (store.take_over().await.unwrap(), store.cluster_id().to_owned());
    let charged = |executors| Record::Charged { app: APP, profile: ProfileId(0), shape: shape(), executors };
    store
        .commit(epoch, &stamped([admitted(), requested(1), requested(2), requested(3), charged(9)]))
        .await
        .unwrap();
    store.commit(epoch, &stamped([Record::Launched(container(1)), gone(3), charged(4)])).await.unwrap();

    store.close().await;
    drop(store);

    let store = Store::open(&database.location).await.unwrap();
    let held = |executor, launched| RecoveredContainer {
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
        charges: vec![(ProfileId(0), shape(), 4)],
    };
    assert_eq!(store.recover().await.unwrap(), Recovered { last_app: APP, applications: vec![application] });
    assert_eq!(store.cluster_id(), cluster_id);
}

async fn a_commit_can_be_repeated(database: Database) {
    let store = Store::open(&database.location).await.unwrap();
    let (epoch, records) =
        (store.take_over().await.unwrap(), stamped([admitted(), requested(1), requested(2), gone(1)]));
    store.commit(epoch, &records).await.unwrap();
    let once = store.recover().await.unwrap();
    store.commit(epoch, &records).await.unwrap();
    assert_eq!(store.recover().await.unwrap(), once);
}

async fn a_coordinator_that_was_replaced_cannot_write(database: Database) {
    let store = Store::open(&database.location).await.unwrap();
    let old = store.take_over().await.unwrap();
    store.take_over().await.unwrap();
    assert!(matches!(store.commit(old, &stamped([admitted()])).await, Err(StoreError::Fenced)));
    assert_eq!(store.recover().await.unwrap(), Recovered::default());
}

async fn an_ended_application_is_recovered_only_while_it_has_containers(database: Database) {
    let store = Store::open(&database.location).await.unwrap();
    let epoch = store.take_over().await.unwrap();
    store
        .commit(epoch, &stamped([admitted(), requested(1), Record::Ended(APP, EndReason::Finished)]))
        .await
        .unwrap();
    assert!(store.recover().await.unwrap().applications[0].ended);

    store.commit(epoch, &stamped([gone(1)])).await.unwrap();
    assert_eq!(store.recover().await.unwrap(), Recovered { last_app: APP, applications: Vec::new() });
}

async fn a_revoked_token_stays_revoked(database: Database) {
    let store = Store::open(&database.location).await.unwrap();
    let rights =
        Rights { role: Role::Driver, tenants: vec!["etl".to_owned()], user: "u".to_owned(), gateway: false };
    let [kept, revoked] = ["a", "b"].map(|hash| StoredToken {
        hash: hash.to_owned(),
        rights: rights.clone(),
        created_at: Time(1),
    });
    store.add_token(&kept).await.unwrap();
    store.add_token(&revoked).await.unwrap();
    store.revoke_token(Time(2), "b").await.unwrap();
    store.add_token(&revoked).await.unwrap();
    assert_eq!(store.tokens().await.unwrap(), [kept]);
}
