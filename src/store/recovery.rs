//! Reading back what a new coordinator must know.

use std::collections::BTreeMap;

use apportion_engine::{
    AppId, ExecutorId, Millis, ProfileId, Recovered, RecoveredApplication, RecoveredCharge,
    RecoveredContainer, Shape, history,
};
use sqlx::{AnyPool, query_as, query_scalar};

use super::StoreError;

type ApplicationRow = (i64, String, Option<i64>, i64, i64, Option<i64>, String);
type ContainerRow = (i64, i64, i64, String, Option<i64>, Option<i64>);

pub async fn recover(pool: &AnyPool) -> Result<Recovered, StoreError> {
    let rows: Vec<ApplicationRow> = query_as(
        "SELECT id, registration, ended_at, absent_millis, driver_overshoot, \
         (SELECT MAX(executor) FROM containers WHERE application = id), \
         COALESCE(story, '{}') FROM applications LEFT JOIN stories ON application = id WHERE closed_at IS NULL",
    )
    .fetch_all(pool)
    .await?;
    let mut applications = BTreeMap::new();
    for (id, registration, ended_at, absent_millis, driver_overshoot, last_executor, timeline) in rows {
        let application = RecoveredApplication {
            id: AppId(id.cast_unsigned()),
            registration: serde_json::from_str(&registration)?,
            ended: ended_at.is_some(),
            absence: Millis(absent_millis.cast_unsigned()),
            driver_is_overshoot: driver_overshoot > 0,
            timeline: serde_json::from_str(&timeline)?,
            last_executor: ExecutorId(last_executor.unwrap_or(0) as u32),
            ..RecoveredApplication::default()
        };
        applications.insert(id, application);
    }

    let rows: Vec<ContainerRow> = query_as(
        "SELECT application, executor, profile, shape, launched_at, warm FROM containers WHERE gone_at IS NULL \
             ORDER BY application, executor",
    )
    .fetch_all(pool)
    .await?;
    let mut waiting = Vec::new();
    for (id, executor, profile, shape, launched_at, warm) in rows {
        let container = RecoveredContainer {
            executor: ExecutorId(executor as u32),
            profile: ProfileId(profile as u32),
            shape: serde_json::from_str(&shape)?,
            launched: launched_at.is_some(),
            warm: warm.map(|warm| ExecutorId(warm as u32)),
        };
        applications
            .get_mut(&id)
            .map_or(&mut waiting, |application| &mut application.containers)
            .push(container);
    }

    let rows: Vec<(i64, i64, String, i64, i64, Option<String>)> = query_as(
        "SELECT application, profile, shape, charged, overshoot, meter FROM pools ORDER BY application, profile",
    )
    .fetch_all(pool)
    .await?;
    for (id, profile, shape, charged, overshoot, meter) in rows {
        let Some(application) = applications.get_mut(&id) else { continue };
        let (profile, shape) = (ProfileId(profile as u32), serde_json::from_str::<Shape>(&shape)?);
        if charged > 0 {
            let (executors, overshoot) = (charged as u32, overshoot as u32);
            application.charges.push(RecoveredCharge { profile, shape: shape.clone(), executors, overshoot });
        }
        if let Some(meter) = meter {
            application.meters.push((profile, shape, serde_json::from_str(&meter)?));
        }
    }

    let (last_app, tenants): (i64, String) =
        query_as("SELECT last_application, tenants FROM cluster").fetch_one(pool).await?;
    let last_warm: Option<i64> =
        query_scalar("SELECT MAX(executor) FROM containers WHERE application = 0").fetch_one(pool).await?;
    let select = query_as("SELECT name, experience FROM experiences ORDER BY ended_at DESC LIMIT $1");
    let experiences: Vec<(String, String)> = select.bind(history::REMEMBERED as i64).fetch_all(pool).await?;
    let experiences =
        experiences.into_iter().rev().map(|(key, json)| Ok((key, serde_json::from_str(&json)?)));
    Ok(Recovered {
        tenants: serde_json::from_str(&tenants)?,
        warm: waiting,
        last_warm: ExecutorId(last_warm.unwrap_or(0) as u32),
        history: experiences.collect::<Result<_, StoreError>>()?,
        last_app: AppId(last_app.cast_unsigned()),
        applications: applications.into_values().collect(),
        paused_tenants: query_scalar("SELECT tenant FROM paused_tenants")
            .fetch_all(pool)
            .await?
            .into_iter()
            .collect(),
    })
}
