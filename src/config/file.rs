//! The configuration as it is written.

use std::num::{NonZeroU16, NonZeroU32};
use std::path::PathBuf;

use anyhow::{Result, anyhow};
use apportion_engine::Enforcement;
use config::{Environment, FileFormat};
use serde::Deserialize;

use super::adapters::{AdapterKind, Docker, External, Kubernetes, Process};
use super::tenant::Tenant;
use super::values::{Address, Keyword, Number, Quantities, Span};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct File {
    pub server: Server,
    pub cluster: Cluster,
    pub tenants: Vec<Tenant>,
    pub tenant_rules: Vec<super::rules::Rule>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Server {
    pub grpc: Option<Address>,
    pub http: Option<Address>,
    pub dashboard_url: Option<String>,
    pub database: Option<String>,
    pub tls: Option<Tls>,
    pub allow_plaintext: bool,
    pub lease: Option<Span>,
    pub keep_alive: Option<Span>,
    pub retention: Option<Span>,
    pub limits: Limits,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    pub applications_per_token: Option<Number<NonZeroU32>>,
    pub streams_per_token: Option<Number<NonZeroU32>>,
    pub calls_per_second: Option<Number<NonZeroU32>>,
    pub messages_per_second: Option<Number<NonZeroU32>>,
    pub admissions_per_second: Option<Number<NonZeroU32>>,
    pub buffers_per_token: Option<String>,
    pub memory_per_token: Option<String>,
}

/// PEM files.
#[derive(Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tls {
    pub cert: PathBuf,
    pub key: PathBuf,
    /// If set, every client needs a certificate that this one signed.
    pub client_ca: Option<PathBuf>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Cluster {
    pub name: Option<String>,
    pub masters: Vec<String>,
    pub mode: Option<Keyword<Enforcement>>,
    pub adapter: Keyword<AdapterKind>,
    pub max: Option<Quantities>,
    pub max_applications: Option<Number<u32>>,
    pub grace_period: Option<Span>,
    pub queue_timeout: Option<Span>,
    pub shuffle_service: bool,
    pub memory_step: Option<String>,
    pub orphan_timeout: Option<Span>,
    pub absence_timeout: Option<Span>,
    pub migration_timeout: Option<Span>,
    pub start_timeout: Option<Span>,
    pub settle_time: Option<Span>,
    pub pending_timeout: Option<Span>,
    pub max_pending: Option<Number<NonZeroU32>>,
    pub concurrent_calls: Option<Number<NonZeroU16>>,
    pub warm: Vec<super::warm::Table>,
    pub process: Option<Process>,
    pub docker: Option<Docker>,
    pub kubernetes: Option<Kubernetes>,
    pub external: Option<External>,
}

pub fn read(text: &str) -> Result<File> {
    // Two underscores, or APPORTION_HOME and the variables that Kubernetes sets would be unknown keys.
    let environment = Environment::with_prefix("APPORTION").separator("__").ignore_empty(true);
    let file = config::File::from_str(text.trim_start_matches('\u{feff}'), FileFormat::Toml);
    let merged = config::Config::builder().add_source(file).add_source(environment).build()?;
    merged.try_deserialize().map_err(|error| anyhow!(with_nearest_key(error.to_string())))
}

/// Adds a suggestion to serde's "unknown field `a`, expected one of `b`, `c`".
fn with_nearest_key(message: String) -> String {
    let Some(names) = message.strip_prefix("unknown field ") else { return message };
    let mut names = names.split(" for key ").next().unwrap_or(names).split('`').skip(1).step_by(2);
    let unknown = names.next().unwrap_or_default();
    match names.min_by_key(|known| strsim::damerau_levenshtein(&unknown.to_lowercase(), known)) {
        Some(nearest) => format!("{message}. Did you mean `{nearest}`?"),
        None => message,
    }
}
