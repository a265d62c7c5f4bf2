//! Tokens, of which only hashes are stored.

use apportion_engine::Time;
use sqlx::{query, query_scalar};

use super::{Store, StoreError};

impl Store {
    /// Does nothing if the token is already known.
    pub async fn add_token(&self, now: Time, hash: &str) -> Result<(), StoreError> {
        let insert = query("INSERT INTO tokens (hash, created_at) VALUES ($1, $2) ON CONFLICT DO NOTHING");
        insert.bind(hash).bind(now.0.cast_signed()).execute(&self.pool).await?;
        Ok(())
    }

    pub async fn token_hashes(&self) -> Result<Vec<String>, StoreError> {
        Ok(query_scalar("SELECT hash FROM tokens").fetch_all(&self.pool).await?)
    }
}
