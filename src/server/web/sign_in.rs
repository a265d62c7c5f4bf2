//! Who is looking at a page.

use std::sync::Arc;

use axum::Form;
use axum::extract::{FromRequestParts, State};
use axum::http::header::{AUTHORIZATION, COOKIE, SET_COOKIE};
use axum::http::request::Parts;
use axum::response::{IntoResponse, Redirect};
use serde::Deserialize;
use tokio::sync::OwnedSemaphorePermit;
use tonic::Status;

use super::{Problem, Site};
use crate::secret;
use crate::server::auth::{Caller, TenantScope, page_key};
use crate::server::leadership::Term;

const COOKIE_START: &str = "apportion=";

pub struct Viewer {
    pub term: Arc<Term>,
    pub scope: TenantScope,
    pub caller: Arc<Caller>,
    _query: OwnedSemaphorePermit,
}

impl FromRequestParts<Site> for Viewer {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, site: &Site) -> Result<Self, Problem> {
        let term = site.roles.borrow().term()?;
        let values = |name| parts.headers.get_all(name).iter().filter_map(|header| header.to_str().ok());
        let cookie = values(COOKIE)
            .flat_map(|all| all.split(';'))
            .find_map(|cookie| cookie.trim().strip_prefix(COOKIE_START));
        let caller = match (values(AUTHORIZATION).next(), cookie) {
            (None, Some(key)) => term.tokens.valid.admit_to_pages(key),
            (None, None) => Err(Status::unauthenticated("")),
            (header, _) => term.tokens.valid.admit(header),
        }?;
        Ok(Self { scope: caller.scope(), _query: caller.budget.begin_query()?, term, caller })
    }
}

#[derive(Deserialize)]
pub struct Credentials {
    token: String,
}

pub async fn sign_in(
    State(site): State<Site>,
    Form(Credentials { token }): Form<Credentials>,
) -> Result<impl IntoResponse, Problem> {
    let key = page_key(&secret::hash(token.trim()));
    site.roles.borrow().term()?.tokens.valid.admit_to_pages(&key)?;
    let secure = if site.has_tls { "; Secure" } else { "" };
    Ok((
        [(SET_COOKIE, format!("{COOKIE_START}{key}; HttpOnly; SameSite=Lax; Path=/{secure}"))],
        Redirect::to("/"),
    ))
}

pub async fn sign_out() -> impl IntoResponse {
    ([(SET_COOKIE, format!("{COOKIE_START}; Max-Age=0; Path=/"))], Redirect::to("/"))
}
