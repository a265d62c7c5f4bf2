//! Applications that have ended.

use apportion_engine::reasons::EndReason;
use apportion_engine::timeline::Timeline;
use apportion_engine::{AppId, Registration, Time};
use futures_util::TryStreamExt;
use sqlx::any::AnyArguments;
use sqlx::query::QueryAs;
use sqlx::{Any, query_as, query_scalar};

use super::commit::text;
use super::{Store, StoreError};

pub struct Finished {
    pub id: AppId,
    pub registration: Registration,
    pub started_at: Time,
    pub ended_at: Time,
    pub reason: String,
}

impl Finished {
    pub fn has_failed(&self) -> bool {
        self.reason != EndReason::Finished.to_string()
    }
}

type Row = (i64, String, String, i64, i64, String);

macro_rules! finished_where {
    ($rest:literal) => {
        query_as(concat!(
            "SELECT id, tenant, registration, started_at, ended_at, end_reason FROM applications WHERE ",
            $rest
        ))
    };
}

impl Store {
    /// The newest with this number or Spark id, or else with this name.
    pub async fn find_finished(
        &self,
        key: &str,
        may_see: impl Fn(&str) -> bool,
    ) -> Result<Option<Finished>, StoreError> {
        let select = finished_where!(
            "(id = $1 OR spark_id = $2 OR name = $2) AND ended_at IS NOT NULL ORDER BY id = $1 OR spark_id = $2 DESC, id DESC"
        );
        Ok(self.first(select.bind(key.parse().unwrap_or(0_i64)).bind(text(&key)), 1, may_see).await?.pop())
    }

    pub async fn find_finished_by_number(&self, app: AppId) -> Result<Option<Finished>, StoreError> {
        let select = finished_where!("id = $1 AND ended_at IS NOT NULL");
        Ok(self.first(select.bind(app.0.cast_signed()), 1, |_| true).await?.pop())
    }

    /// The last first. It looks no further back than a thousand, whoever asks.
    pub async fn recently_finished(
        &self,
        count: usize,
        may_see: impl Fn(&str) -> bool,
    ) -> Result<Vec<Finished>, StoreError> {
        self.first(
            finished_where!(
                "closed_at IS NOT NULL AND ended_at IS NOT NULL ORDER BY closed_at DESC LIMIT 1000"
            ),
            count,
            may_see,
        )
        .await
    }

    async fn first(
        &self,
        select: QueryAs<'static, Any, Row, AnyArguments>,
        count: usize,
        may_see: impl Fn(&str) -> bool,
    ) -> Result<Vec<Finished>, StoreError> {
        let (mut rows, mut found) = (select.fetch(&self.reports), Vec::new());
        while found.len() < count
            && let Some((id, tenant, registration, started_at, ended_at, reason)) = rows.try_next().await?
        {
            if may_see(&tenant) {
                let [started_at, ended_at] = [started_at, ended_at].map(|time| Time(time.cast_unsigned()));
                found.push(Finished {
                    id: AppId(id.cast_unsigned()),
                    registration: serde_json::from_str(&registration)?,
                    started_at,
                    ended_at,
                    reason,
                });
            }
        }
        Ok(found)
    }

    pub async fn timeline(&self, app: AppId) -> Result<Timeline, StoreError> {
        let select =
            query_scalar("SELECT story FROM stories WHERE application = $1").bind(app.0.cast_signed());
        let timeline: Option<String> = select.fetch_optional(&self.reports).await?;
        Ok(serde_json::from_str(timeline.as_deref().unwrap_or("{}"))?)
    }
}
