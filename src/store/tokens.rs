//! Tokens, of which only hashes are stored.

use apportion_engine::Time;
use serde::{Deserialize, Serialize};
use sqlx::{query, query_as};

use super::{Epoch, Store, StoreError};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Viewer,
    Driver,
    Admin,
}

/// What a token may do.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rights {
    pub role: Role,
    /// Empty for all of them.
    pub tenants: Vec<String>,
    pub user: String,
    /// Its applications run as the users that they name, and not as `user`.
    pub gateway: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct StoredToken {
    pub hash: String,
    pub rights: Rights,
    pub created_at: Time,
}

impl StoredToken {
    /// What people call it by.
    pub fn id(&self) -> &str {
        self.hash.get(..12).unwrap_or(&self.hash)
    }
}

impl Store {
    /// Does nothing if the token is already known, so a revoked one stays revoked.
    pub async fn add_token(&self, epoch: Epoch, token: &StoredToken) -> Result<(), StoreError> {
        let insert =
            query("INSERT INTO tokens (hash, rights, created_at) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING");
        let insert = insert.bind(&token.hash).bind(serde_json::to_string(&token.rights)?);
        let mut transaction = self.begin(epoch).await?;
        insert.bind(token.created_at.0.cast_signed()).execute(&mut *transaction).await?;
        Ok(transaction.commit().await?)
    }

    pub async fn revoke_token(&self, epoch: Epoch, now: Time, hash: &str) -> Result<(), StoreError> {
        let update = query("UPDATE tokens SET revoked_at = $2 WHERE hash = $1");
        let mut transaction = self.begin(epoch).await?;
        update.bind(hash).bind(now.0.cast_signed()).execute(&mut *transaction).await?;
        Ok(transaction.commit().await?)
    }

    /// Those that have not been revoked, oldest first.
    pub async fn tokens(&self) -> Result<Vec<StoredToken>, StoreError> {
        let select = query_as(
            "SELECT hash, rights, created_at FROM tokens WHERE revoked_at IS NULL ORDER BY created_at, hash",
        );
        let token = |(hash, rights, created_at): (String, String, i64)| {
            Ok(StoredToken {
                hash,
                rights: serde_json::from_str(&rights)?,
                created_at: Time(created_at.cast_unsigned()),
            })
        };
        select.fetch_all(&self.pool).await?.into_iter().map(token).collect()
    }
}
