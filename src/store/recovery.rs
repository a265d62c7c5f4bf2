//! Reading back what a new coordinator must know.

use std::collections::BTreeMap;

use apportion_engine::{AppId, ExecutorId, ProfileId, Recovered, RecoveredApplication, RecoveredContainer};
use sqlx::{query_as, query_scalar};

use super::{Store, StoreError};

impl Store {
    /// Call this after `take_over`, when no earlier coordinator can write any more.
    pub async fn recover(&self) -> Result<Recovered, StoreError> {
        let rows: Vec<(i64, String, Option<i64>, Option<i64>)> = query_as(
            "SELECT id, registration, ended_at, (SELECT MAX(executor) FROM containers WHERE application = id) \
             FROM applications WHERE id IN (SELECT id FROM applications WHERE ended_at IS NULL \
             UNION SELECT application FROM containers WHERE gone_at IS NULL)",
        )
        .fetch_all(&self.pool)
        .await?;
        let mut applications = BTreeMap::new();
        for (id, registration, ended_at, last_executor) in rows {
            let application = RecoveredApplication {
                id: AppId(id.cast_unsigned()),
                registration: serde_json::from_str(&registration)?,
                ended: ended_at.is_some(),
                last_executor: ExecutorId(last_executor.unwrap_or(0) as u32),
                ..RecoveredApplication::default()
            };
            applications.insert(id, application);
        }

        let rows: Vec<(i64, i64, i64, String, Option<i64>)> = query_as(
            "SELECT application, executor, profile, shape, launched_at FROM containers WHERE gone_at IS NULL \
             ORDER BY application, executor",
        )
        .fetch_all(&self.pool)
        .await?;
        for (id, executor, profile, shape, launched_at) in rows {
            let container = RecoveredContainer {
                executor: ExecutorId(executor as u32),
                profile: ProfileId(profile as u32),
                shape: serde_json::from_str(&shape)?,
                launched: launched_at.is_some(),
            };
            applications.entry(id).and_modify(|application| application.containers.push(container));
        }

        let rows: Vec<(i64, i64, String, i64)> = query_as(
            "SELECT application, profile, shape, executors FROM charges JOIN applications ON id = application \
             WHERE ended_at IS NULL AND executors > 0 ORDER BY application, profile",
        )
        .fetch_all(&self.pool)
        .await?;
        for (id, profile, shape, executors) in rows {
            let charge = (ProfileId(profile as u32), serde_json::from_str(&shape)?, executors as u32);
            applications.entry(id).and_modify(|application| application.charges.push(charge));
        }

        let last_app: i64 =
            query_scalar("SELECT last_application FROM cluster").fetch_one(&self.pool).await?;
        Ok(Recovered {
            last_app: AppId(last_app.cast_unsigned()),
            applications: applications.into_values().collect(),
        })
    }
}
