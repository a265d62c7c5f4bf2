//! Making, listing and revoking tokens, in the store and in the running service together.

use std::sync::Arc;

use apportion_proto::{self as proto, CreateTokenRequest, CreateTokenResponse};
use tonic::Status;

use super::auth::Tokens;
use super::live_config::LiveConfig;
use crate::clock::Clock;
use crate::config::Service;
use crate::coordinator::Handle;
use crate::home::Home;
use crate::secret;
use crate::store::{Epoch, Rights, Role, Store, StoredToken};

pub struct TokenAdmin {
    store: Arc<Store>,
    epoch: Epoch,
    clock: Clock,
    limits: Service,
    pub valid: Tokens,
}

impl TokenAdmin {
    /// Makes sure that the home folder has a valid admin token, so that whoever runs the service can manage it.
    pub async fn open(
        store: Arc<Store>,
        epoch: Epoch,
        clock: Clock,
        limits: Service,
        home: &Home,
    ) -> anyhow::Result<Self> {
        let admin = |token: &str| StoredToken {
            hash: secret::hash(token),
            rights: Rights {
                role: Role::Admin,
                tenants: Vec::new(),
                user: "admin".to_owned(),
                gateway: true,
            },
            created_at: clock.now(),
        };
        let token = admin(&home.admin_token().map_or_else(|| home.new_admin_token(), Ok)?);
        store.add_token(epoch, &token).await?;
        if !store.tokens().await?.iter().any(|valid| valid.hash == token.hash) {
            match home.new_admin_token() {
                Ok(token) => store.add_token(epoch, &admin(&token)).await?,
                // The file may be a mounted secret.
                Err(error) => tracing::error!(
                    error = format!("{error:#}"),
                    "the admin token is revoked, and cannot be replaced"
                ),
            }
        }
        let valid = Tokens::default();
        store.tokens().await?.into_iter().for_each(|token| valid.add(token, &limits));
        Ok(Self { store, epoch, clock, limits, valid })
    }

    pub async fn create(
        &self,
        request: CreateTokenRequest,
        config: &LiveConfig,
    ) -> Result<CreateTokenResponse, Status> {
        let rights = rights(request, config).map_err(Status::invalid_argument)?;
        let token = secret::new_token()?;
        let stored = StoredToken { hash: secret::hash(&token), rights, created_at: self.clock.now() };
        self.store.add_token(self.epoch, &stored).await?;
        let id = stored.id().to_owned();
        tracing::info!(id, rights = ?stored.rights, "token created");
        self.valid.add(stored, &self.limits);
        Ok(CreateTokenResponse { id, token })
    }

    pub async fn list(&self) -> Result<Vec<proto::Token>, Status> {
        let describe = |token: StoredToken| proto::Token {
            id: token.id().to_owned(),
            role: match token.rights.role {
                Role::Viewer => proto::Role::Viewer,
                Role::Driver => proto::Role::Driver,
                Role::Admin => proto::Role::Admin,
            }
            .into(),
            tenants: token.rights.tenants,
            user: token.rights.user,
            gateway: token.rights.gateway,
        };
        Ok(self.store.tokens().await?.into_iter().map(describe).collect())
    }

    pub async fn revoke(&self, id: &str, coordinator: &Handle) -> Result<(), Status> {
        let tokens = self.store.tokens().await?;
        let token = tokens.iter().find(|token| token.id() == id.trim());
        // The id is not repeated, in case it is a token that was pasted by mistake.
        let token = token
            .ok_or_else(|| Status::not_found("no token has that id; `apportion token list` shows them"))?;
        self.store.revoke_token(self.epoch, self.clock.now(), &token.hash).await?;
        self.valid.revoke(&token.hash);
        let id = token.id().to_owned();
        tracing::info!(id, "token revoked");
        Ok(coordinator.with_engine(move |now, engine| engine.handle_revocation(now, &id)).await?)
    }
}

fn rights(request: CreateTokenRequest, config: &LiveConfig) -> Result<Rights, String> {
    let role = match (request.role(), request.tenants.is_empty()) {
        (proto::Role::Unspecified, _) => return Err("a token needs a role".to_owned()),
        (proto::Role::Driver, true) => return Err("a driver token needs at least one tenant".to_owned()),
        (proto::Role::Admin, false) => {
            return Err("an admin token covers all tenants, so it takes none".to_owned());
        }
        (proto::Role::Viewer, _) => Role::Viewer,
        (proto::Role::Driver, _) => Role::Driver,
        (proto::Role::Admin, _) => Role::Admin,
    };
    let config = config.get();
    if let Some(unknown) =
        request.tenants.iter().find(|name| name.is_empty() || config.tenants.get(name).is_none())
    {
        return Err(format!("no tenant {unknown:?} is configured"));
    }
    let user = request.user.trim().to_owned();
    if user.is_empty() || user.len() > 256 {
        return Err("a token needs a user, of at most 256 bytes".to_owned());
    }
    Ok(Rights { role, tenants: request.tenants, user, gateway: request.gateway })
}
