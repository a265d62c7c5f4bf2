//! The dashboard: read-only pages, rendered here, which a small script fetches again and again.

mod application;
mod executor_log;
mod overview;
mod sign_in;

use askama::Template;
use axum::Router;
use axum::http::StatusCode;
use axum::http::header::{CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use axum::middleware::map_response;
use axum::response::{Html, IntoResponse, Response};
use axum::routing::{get, post};
use tonic::{Code, Status};

use super::http::failure;
use super::leadership::Roles;

/// Names come from users. They are escaped, and this keeps a slip from running anything.
const POLICY: &str =
    "default-src 'self'; img-src 'self' data:; form-action 'self'; frame-ancestors 'none'; base-uri 'none'";

#[derive(Clone)]
pub struct Site {
    roles: Roles,
    has_tls: bool,
}

pub fn routes(roles: Roles, has_tls: bool) -> Router {
    let headers =
        [(CONTENT_SECURITY_POLICY, POLICY), (X_CONTENT_TYPE_OPTIONS, "nosniff"), (CACHE_CONTROL, "no-store")];
    Router::new()
        .route("/", get(overview::show))
        .route("/applications/{key}", get(application::show))
        .route("/applications/{number}/executors/{executor}/log", get(executor_log::show))
        .route("/sign-in", post(sign_in::sign_in))
        .route("/sign-out", post(sign_in::sign_out))
        .route("/style.css", get(([(CONTENT_TYPE, "text/css")], include_str!("style.css"))))
        .route("/live.js", get(([(CONTENT_TYPE, "text/javascript")], include_str!("live.js"))))
        .fallback(async || Problem(Status::not_found("there is no such page")))
        .layer(map_response(move |response: Response| std::future::ready((headers.clone(), response))))
        .with_state(Site { roles, has_tls })
}

fn page(template: impl Template) -> Result<Html<String>, Problem> {
    Ok(Html(template.render().map_err(|error| Status::internal(error.to_string()))?))
}

pub struct Problem(Status);

impl<T: Into<Status>> From<T> for Problem {
    fn from(error: T) -> Self {
        Self(error.into())
    }
}

#[derive(Template)]
#[template(path = "problem.html")]
struct ProblemPage {
    message: String,
    needs_token: bool,
    is_unavailable: bool,
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let (needs_token, (code, message)) = (self.0.code() == Code::Unauthenticated, failure(self.0));
        let page = ProblemPage {
            message: message.trim().to_owned(),
            needs_token,
            is_unavailable: code == StatusCode::SERVICE_UNAVAILABLE,
        };
        (code, Html(page.render().unwrap_or_default())).into_response()
    }
}
