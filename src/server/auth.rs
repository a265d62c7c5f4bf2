//! Authentication, as a layer around each service.

use std::collections::HashSet;
use std::sync::Arc;

use tonic::service::Interceptor;
use tonic::{Request, Status};

use crate::secret;

/// The hashes of the valid tokens. Comparing hashes tells a caller nothing by its timing.
#[derive(Clone)]
pub struct Tokens(Arc<HashSet<String>>);

impl Tokens {
    pub fn new(hashes: Vec<String>) -> Self {
        Self(Arc::new(hashes.into_iter().collect()))
    }
}

impl Interceptor for Tokens {
    fn call(&mut self, request: Request<()>) -> Result<Request<()>, Status> {
        let header = request.metadata().get("authorization").and_then(|header| header.to_str().ok());
        let bearer = header
            .and_then(|header| header.split_once(' '))
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
        match bearer {
            Some((_, token)) if self.0.contains(&secret::hash(token.trim())) => Ok(request),
            Some(_) => Err(Status::unauthenticated("the token is not valid")),
            None => Err(Status::unauthenticated("the call has no \"authorization: Bearer TOKEN\" header")),
        }
    }
}
