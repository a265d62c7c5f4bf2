//! An application's Spark configuration, read as Spark reads it.

mod ceilings;
mod keys;
mod limits;
mod profile;
mod settings;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub use ceilings::Ceilings;
pub use keys::without_secrets;
pub use limits::check_new;
pub use profile::{Profile, ProfileRequest, driver_shape};
pub use settings::{Migration, PolicyKind, Settings};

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

    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(|value| value.trim())
    }

    pub fn set(&mut self, key: &str, value: &str) {
        self.0.insert(key.to_owned(), value.to_owned());
    }

    pub(crate) fn queue_timeout(&self) -> Result<Option<Millis>, ConfError> {
        self.time("spark.apportion.queueTimeout", "s", Millis::from_secs(1))
    }

    fn invalid(&self, key: &str, problem: impl ToString) -> ConfError {
        let value = self.get(key).unwrap_or_default().to_owned();
        ConfError::Value { key: key.to_owned(), value, problem: problem.to_string() }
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

    /// The names in keys of the form `{prefix}NAME.amount`.
    fn resource_names<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = &'a str> {
        self.0.keys().filter_map(move |key| key.strip_prefix(prefix)?.strip_suffix(".amount"))
    }
}
