//! Tokens: who a caller is, and what it may do.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, PoisonError, RwLock};

use apportion_engine::path_up;
use tokio_util::sync::CancellationToken;

use tonic::{Request, Status};

use super::token_budget::TokenBudget;
use crate::config::Service;
use crate::coordinator::Handle;
use crate::secret;
use crate::store::{Rights, Role, StoredToken};

/// The holder of a valid token.
pub struct Caller {
    pub id: String,
    pub rights: Rights,
    /// Ends its open streams.
    pub revoked: CancellationToken,
    pub budget: TokenBudget,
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

    pub fn scope(&self) -> TenantScope {
        TenantScope { tenants: self.rights.tenants.as_slice().into(), token: Some(self.id.as_str().into()) }
    }
}

/// The tenants that someone acts for. By default all, and for the service itself.
#[derive(Clone, Default)]
pub struct TenantScope {
    tenants: Arc<[String]>,
    token: Option<Arc<str>>,
}

impl TenantScope {
    /// A token for a tenant covers the tenants below it too.
    pub fn covers(&self, tenant: &str) -> bool {
        self.tenants.is_empty() || path_up(tenant).any(|name| self.tenants.iter().any(|own| own == name))
    }

    pub fn with_all_tenants(self) -> Self {
        Self { tenants: Arc::default(), ..self }
    }

    /// The handle that charges the asker's token for the coordinator's time.
    pub fn charged(&self, coordinator: &Handle) -> Handle {
        self.token.as_ref().map_or_else(|| coordinator.clone(), |token| coordinator.for_token(token))
    }
}

/// What a browser keeps in place of a token. Browsers show a cookie to every port of a host, so it opens only pages.
pub fn page_key(token_hash: &str) -> String {
    secret::hash(&format!("pages {token_hash}"))
}

/// The valid tokens, by hash. Comparing hashes tells a caller nothing by its timing.
#[derive(Clone, Default)]
pub struct Tokens(Arc<RwLock<HashMap<Key, Arc<Caller>>>>);

#[derive(PartialEq, Eq, Hash)]
enum Key {
    Token(String),
    Pages(String),
}

fn keys(token_hash: &str) -> [Key; 2] {
    [Key::Token(token_hash.to_owned()), Key::Pages(secret::hash(&page_key(token_hash)))]
}

impl Tokens {
    pub fn add(&self, token: StoredToken, limits: &Service) {
        let caller = Arc::new(Caller {
            id: token.id().to_owned(),
            rights: token.rights,
            revoked: CancellationToken::new(),
            budget: TokenBudget::new(limits),
        });
        self.0
            .write()
            .unwrap_or_else(PoisonError::into_inner)
            .extend(keys(&token.hash).map(|key| (key, Arc::clone(&caller))));
    }

    pub fn revoke(&self, hash: &str) {
        let mut valid = self.0.write().unwrap_or_else(PoisonError::into_inner);
        keys(hash).iter().filter_map(|key| valid.remove(key)).for_each(|caller| caller.revoked.cancel());
    }

    pub fn ids(&self) -> BTreeSet<String> {
        self.0
            .read()
            .unwrap_or_else(PoisonError::into_inner)
            .values()
            .map(|caller| caller.id.clone())
            .collect()
    }

    /// Lets one call in, by its `authorization` header.
    pub fn admit(&self, header: Option<&str>) -> Result<Arc<Caller>, Status> {
        let bearer = header
            .and_then(|header| header.split_once(' '))
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        let missing = || Status::unauthenticated("the call has no \"authorization: Bearer TOKEN\" header");
        self.find(&Key::Token(secret::hash(bearer.ok_or_else(missing)?.1.trim())))
    }

    pub fn admit_to_pages(&self, page_key: &str) -> Result<Arc<Caller>, Status> {
        self.find(&Key::Pages(secret::hash(page_key)))
    }

    fn find(&self, key: &Key) -> Result<Arc<Caller>, Status> {
        let caller = self.0.read().unwrap_or_else(PoisonError::into_inner).get(key).cloned();
        let caller = caller.ok_or_else(|| Status::unauthenticated("the token is not valid"))?;
        caller.budget.spend_call().map(|()| caller)
    }
}
