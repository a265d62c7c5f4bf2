//! The configuration as it is written.

use std::path::PathBuf;

use anyhow::{Result, anyhow};

use config::{Environment, FileFormat};
use serde::Deserialize;

use super::tenant::Tenant;
use super::values::{Address, Number, Quantities, Span};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct File {
    pub server: Server,
    pub cluster: Cluster,
    pub tenants: Vec<Tenant>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Server {
    pub grpc: Option<Address>,
    pub http: Option<Address>,
    pub database: Option<String>,
    pub tls: Option<Tls>,
    pub allow_plaintext: bool,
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
    pub adapter: AdapterKind,
    pub max: Option<Quantities>,
    pub max_applications: Option<Number<u32>>,
    pub grace_period: Option<Span>,
    pub queue_timeout: Option<Span>,
    pub shuffle_service: bool,
    pub orphan_timeout: Option<Span>,
    pub start_timeout: Option<Span>,
    pub settle_time: Option<Span>,
    pub process: Process,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AdapterKind {
    #[default]
    Process,
    /// Attached drivers only.
    None,
}

/// The `process` adapter's settings.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Process {
    /// By default, each driver's own.
    pub spark_home: Option<PathBuf>,
    pub java_home: Option<PathBuf>,
    /// The name by which drivers and executors reach this machine.
    pub hostname: Option<String>,
    /// Where executors keep their logs and files. By default, `executors` in `APPORTION_HOME`.
    pub work_dir: Option<PathBuf>,
    pub trust_drivers: bool,
    /// How long the logs of an application's executors are kept after it ends.
    pub log_retention: Option<Span>,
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
