//! Tokens: who a caller is, and what it may do.

use std::collections::HashMap;
use std::sync::{Arc, PoisonError, RwLock};

use apportion_engine::path_up;
use tokio_util::sync::CancellationToken;
use tonic::service::Interceptor;
use tonic::{Request, Status};

use crate::secret;
use crate::store::{Rights, Role, StoredToken};

/// The holder of a valid token.
pub struct Caller {
    pub rights: Rights,
    /// Ends its open streams.
    pub revoked: CancellationToken,
}

impl Caller {
    pub fn of<T>(request: &Request<T>) -> Result<Arc<Self>, Status> {
        request
            .extensions()
            .get()
            .cloned()
            .ok_or_else(|| Status::unauthenticated("the call was not authenticated"))
    }

    pub fn is_admin(&self) -> bool {
        self.rights.role == Role::Admin
    }

    pub fn require_admin(&self) -> Result<(), Status> {
        self.is_admin().then_some(()).ok_or_else(|| Status::permission_denied("this needs an admin token"))
    }

    /// A token for a tenant covers the tenants below it too.
    pub fn covers(&self, tenant: &str) -> bool {
        let own = &self.rights.tenants;
        own.is_empty() || path_up(tenant).any(|name| own.iter().any(|own| own == name))
    }
}

/// The valid tokens, by hash. Comparing hashes tells a caller nothing by its timing.
#[derive(Clone, Default)]
pub struct Tokens(Arc<RwLock<HashMap<String, Arc<Caller>>>>);

impl Tokens {
    pub fn add(&self, token: StoredToken) {
        let caller = Arc::new(Caller { rights: token.rights, revoked: CancellationToken::new() });
        self.0.write().unwrap_or_else(PoisonError::into_inner).insert(token.hash, caller);
    }

    pub fn revoke(&self, hash: &str) {
        if let Some(caller) = self.0.write().unwrap_or_else(PoisonError::into_inner).remove(hash) {
            caller.revoked.cancel();
        }
    }

    fn find(&self, token: &str) -> Option<Arc<Caller>> {
        self.0.read().unwrap_or_else(PoisonError::into_inner).get(&secret::hash(token)).cloned()
    }
}

impl Interceptor for Tokens {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        let header = request.metadata().get("authorization").and_then(|header| header.to_str().ok());
        let bearer = header
            .and_then(|header| header.split_once(' '))
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        let missing = || Status::unauthenticated("the call has no \"authorization: Bearer TOKEN\" header");
        let caller = self.find(bearer.ok_or_else(missing)?.1.trim());
        request
            .extensions_mut()
            .insert(caller.ok_or_else(|| Status::unauthenticated("the token is not valid"))?);
        Ok(request)
    }
}
