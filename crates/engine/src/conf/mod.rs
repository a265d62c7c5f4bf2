//! An application's Spark configuration, read as Spark reads it.

mod ceilings;
mod driver;
mod keys;
mod limits;
mod profile;
mod settings;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub use ceilings::Ceilings;
pub(crate) use ceilings::lowered_keys;
pub use driver::driver_shape;
pub use keys::without_secrets;
pub use limits::check_new;
pub use profile::{Profile, ProfileRequest};
pub use settings::{Migration, PolicyKind, Settings};
pub(crate) use settings::{pending_pod_lifetime, ramp_keys_in};

use crate::resources::Cores;
use crate::time::Millis;
use crate::units;

/// Why a configuration cannot be used. Each message names the settings to change.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum ConfError {
    #[error("{key} is {value:?}: {problem}")]
    Value { key: String, value: String, problem: String },
    #[error("{key} cannot be used: {problem}")]
    Limit { key: String, problem: String },
    #[error("{key} ({value}) must not be above spark.dynamicAllocation.maxExecutors ({max})")]
    AboveMax { key: &'static str, value: u32, max: u32 },
    #[error("a task does not fit an executor: {task_key} is {task}, but {executor_key} is {executor}")]
    TaskTooLarge { task_key: String, task: f64, executor_key: String, executor: u64 },
    #[error(
        "nothing keeps shuffle files when an executor leaves. Do one of these: \
         (1) set spark.dynamicAllocation.shuffleTracking.enabled=true; \
         (2) run the external shuffle service and set spark.shuffle.service.enabled=true; \
         (3) set spark.decommission.enabled, spark.storage.decommission.enabled and \
         spark.storage.decommission.shuffleBlocks.enabled to true"
    )]
    ShufflesUnprotected,
}

impl ConfError {
    fn limit(key: &str, problem: String) -> Self {
        Self::Limit { key: key.to_owned(), problem }
    }
}

/// Who starts an application's executors. Some settings count under only one of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Master {
    Yarn,
    Kubernetes,
    /// A standalone Master, the coordinator, or one that is not known.
    Other,
}

impl Master {
    pub fn of(url: &str) -> Self {
        if url.eq_ignore_ascii_case("yarn") {
            Self::Yarn
        } else if url.starts_with("k8s") {
            Self::Kubernetes
        } else {
            Self::Other
        }
    }
}

/// `spark.*` keys and their values.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SparkConf(BTreeMap<String, String>);

impl<K: Into<String>, V: Into<String>> FromIterator<(K, V)> for SparkConf {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(entries: I) -> Self {
        Self(entries.into_iter().map(|(key, value)| (key.into(), value.into())).collect())
    }
}

impl SparkConf {
    /// Takes a place in the queue to a driver on the cluster. Spark redacts it, by its name.
    pub const TICKET: &str = "spark.apportion.ticket.secret";

    pub fn queue(&self) -> Option<&str> {
        keys::QUEUES.iter().find_map(|key| self.get(key))
    }

    pub fn master(&self) -> Master {
        Master::of(self.get("spark.master").unwrap_or_default())
    }

    /// Whether the driver runs on the cluster.
    pub fn is_in_cluster_mode(&self) -> bool {
        // In its pod, a driver is submitted again in client mode.
        self.get("spark.submit.deployMode") == Some("cluster")
            || self.flag("spark.kubernetes.submitInDriver", false).unwrap_or(false)
    }

    pub fn asks_to_be_observed(&self) -> Result<bool, ConfError> {
        let parse = |mode: &str| match mode.to_ascii_lowercase().as_str() {
            "observe" => Ok(true),
            "enforce" => Ok(false),
            _ => Err("expected enforce or observe"),
        };
        Ok(self.read("spark.apportion.mode", parse)?.unwrap_or(false))
    }

    /// Whether a driver's agent needs `key`: the coordinator reads it, or it is one of the agent's own.
    /// Other keys may hold secrets, so they are not sent.
    pub fn is_relevant(key: &str) -> bool {
        // The first does not exist, but someone will put their token in it.
        let is_secret = ["spark.apportion.token", Self::TICKET].contains(&key);
        keys::is_read(key) || (key.starts_with("spark.apportion.") && !is_secret)
    }

    /// As in Spark, a key that is not set takes the value of its older name.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(self.name_in_use(key)).map(|value| value.trim())
    }

    fn name_in_use<'a>(&self, key: &'a str) -> &'a str {
        let older = keys::older_name(key).filter(|&older| self.0.contains_key(older));
        older.filter(|_| !self.0.contains_key(key)).unwrap_or(key)
    }

    pub fn set(&mut self, key: &str, value: &str) {
        self.0.insert(key.to_owned(), value.to_owned());
    }

    pub(crate) fn queue_timeout(&self) -> Result<Option<Millis>, ConfError> {
        self.time("spark.apportion.queueTimeout", "s", Millis::from_secs(1))
    }

    fn invalid(&self, key: &str, problem: impl ToString) -> ConfError {
        let value = self.get(key).unwrap_or_default().to_owned();
        ConfError::Value { key: self.name_in_use(key).to_owned(), value, problem: problem.to_string() }
    }

    fn read<T, E: ToString>(
        &self,
        key: &str,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<Option<T>, ConfError> {
        self.get(key).map(parse).transpose().map_err(|problem| self.invalid(key, problem))
    }

    fn flag(&self, key: &str, default: bool) -> Result<bool, ConfError> {
        let parse = |text: &str| text.to_ascii_lowercase().parse().or(Err("expected true or false"));
        Ok(self.read(key, parse)?.unwrap_or(default))
    }

    fn integer(&self, key: &str) -> Result<Option<i32>, ConfError> {
        self.read(key, |text| text.parse().or(Err("expected a whole number below 2147483648")))
    }

    fn count(&self, key: &str, least: u32) -> Result<Option<u32>, ConfError> {
        let check = |number| u32::try_from(number).ok().filter(|&count| count >= least);
        let too_small = || self.invalid(key, format!("it must be at least {least}"));
        self.integer(key)?.map(|number| check(number).ok_or_else(too_small)).transpose()
    }

    fn decimal(&self, key: &str) -> Result<Option<f64>, ConfError> {
        self.read(key, |text| {
            // Java reads `0.5f` and `0.5d` too.
            let digits = text.strip_suffix(['d', 'D', 'f', 'F']).unwrap_or(text);
            digits.parse().ok().filter(|number: &f64| number.is_finite()).ok_or("expected a number")
        })
    }

    /// A CPU quantity of Kubernetes, such as `500m` or `0.5`. It is not read under other masters.
    fn pod_cores(&self, key: &str) -> Result<Option<Cores>, ConfError> {
        if self.master() != Master::Kubernetes {
            return Ok(None);
        }
        self.read(key, |text| {
            let (number, scale) = text.strip_suffix('m').map_or((text, 1.0), |number| (number, 0.001));
            let cores = number.parse().ok().filter(|number: &f64| number.is_finite() && *number >= 0.0);
            cores
                .map(|cores| Cores::from(cores * scale))
                .ok_or("expected a number of cores, such as 0.5 or 500m")
        })
    }

    fn mib(&self, key: &str, bare_unit: &str) -> Result<Option<u64>, ConfError> {
        self.read(key, |text| units::parse_mib(text, bare_unit))
    }

    /// A time cut to whole multiples of `unit`, which is also the unit of a bare number.
    fn time(&self, key: &str, unit: &str, least: Millis) -> Result<Option<Millis>, ConfError> {
        self.read(key, |text| {
            let read = |text| units::parse_micros(text, unit).map_err(|error| error.to_string());
            let (micros, step) = (read(text)?, read("1")?);
            let millis = micros / step * step / 1000;
            if millis < i128::from(least.0) {
                return Err(format!("it must be at least {least}"));
            }
            Ok(u64::try_from(millis).map_or(Millis::FOREVER, Millis))
        })
    }

    /// The amounts above 0 in keys of the form `{prefix}NAME.amount`.
    fn resources(&self, prefix: &str) -> Result<BTreeMap<String, u32>, ConfError> {
        let mut amounts = BTreeMap::new();
        for name in self.resource_names(prefix) {
            let amount = self.count(&profile::amount_key(prefix, name), 0)?;
            amounts.extend(amount.filter(|&amount| amount > 0).map(|amount| (name.to_owned(), amount)));
        }
        Ok(amounts)
    }

    /// What `spark.yarn.{role}.resource.*` adds to a container on YARN, with devices under Spark's names. An amount with
    /// a unit is not a count, and no cap is for it.
    fn yarn_resources(&self, role: &str) -> BTreeMap<String, u32> {
        let (prefix, mut amounts) = (format!("spark.yarn.{role}.resource."), BTreeMap::new());
        for name in self.resource_names(&prefix).filter(|_| self.master() == Master::Yarn) {
            if let Ok(Some(amount)) = self.count(&profile::amount_key(&prefix, name), 1) {
                amounts.insert(name.strip_prefix("yarn.io/").unwrap_or(name).to_owned(), amount);
            }
        }
        amounts
    }

    /// The names in keys of the form `{prefix}NAME.amount`.
    fn resource_names<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = &'a str> {
        self.0.keys().filter_map(move |key| key.strip_prefix(prefix)?.strip_suffix(".amount"))
    }
}
