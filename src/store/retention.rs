//! Deleting old history. Usage is kept, by the day, the tenant and the user.

use apportion_engine::Time;
use sqlx::query;

use super::changes::or_add_usage;
use super::{Epoch, Store, StoreError};

/// Each is one transaction, and takes a small part so that commits do not wait. `$1` is the time.
const STEPS: [&[&str]; 4] = [
    &[
        concat!(
            "INSERT INTO usage SELECT period - period % 86400000, 0, tenant, user_name, cores, memory_mib, SUM(starting), \
             SUM(busy), SUM(idle), SUM(holds_shuffle), SUM(holds_cache), SUM(leaving), SUM(borrowed), SUM(avoidable) FROM usage \
             WHERE application > 0 AND period = (SELECT MIN(period) FROM usage WHERE application > 0) AND period < $1 - 3600000 \
             GROUP BY 1, tenant, user_name, cores, memory_mib",
            or_add_usage!()
        ),
        "DELETE FROM usage \
         WHERE application > 0 AND period = (SELECT MIN(period) FROM usage WHERE application > 0) AND period < $1 - 3600000",
    ],
    &["DELETE FROM experiences WHERE name IN (SELECT name FROM experiences WHERE ended_at < $1 LIMIT 1000)"],
    &["DELETE FROM applications WHERE id IN (SELECT id FROM applications WHERE closed_at < $1 LIMIT 1000)"],
    &[
        "DELETE FROM containers WHERE (application, executor) IN (SELECT application, executor FROM containers AS old \
       WHERE gone_at < $1 AND ((application > 0 AND NOT EXISTS (SELECT 1 FROM applications WHERE id = old.application)) \
       OR executor < (SELECT MAX(executor) FROM containers WHERE application = old.application)) LIMIT 1000)",
    ],
];

impl Store {
    /// Deletes the applications that were closed before `time`, and the containers that were gone by then.
    pub async fn prune(&self, epoch: Epoch, time: Time) -> Result<(), StoreError> {
        for step in STEPS {
            loop {
                let (mut transaction, mut rows) = (self.begin(epoch).await?, 0);
                for &sql in step {
                    rows += query(sql)
                        .bind(time.0.cast_signed())
                        .execute(&mut *transaction)
                        .await?
                        .rows_affected();
                }
                transaction.commit().await?;
                if rows == 0 {
                    break;
                }
                // SQLite gives its lock to whoever asks first, so a commit that waits needs a gap.
                tokio::time::sleep(std::time::Duration::from_millis(20)).await;
            }
        }
        Ok(())
    }
}
