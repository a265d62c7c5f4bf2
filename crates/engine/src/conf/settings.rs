//! The settings that say how many executors an application wants, and for how long.

use super::keys::FALLBACK_STORAGE;
use super::{ConfError, Master, SparkConf};
use crate::time::Millis;

const MIN: &str = "spark.dynamicAllocation.minExecutors";
const MAX: &str = "spark.dynamicAllocation.maxExecutors";
const INITIAL: &str = "spark.dynamicAllocation.initialExecutors";
const INSTANCES: &str = "spark.executor.instances";
const RATIO: &str = "spark.dynamicAllocation.executorAllocationRatio";

const PATIENCE: &str = "spark.apportion.patience";
/// What Spark takes for "no maximum".
const UNBOUNDED: u32 = i32::MAX.unsigned_abs();
/// What Spark starts on YARN and Kubernetes when nothing says how many.
const DEFAULT_INSTANCES: u32 = 2;
/// The plugin has Spark delete a pending pod that is no longer wanted at this age at the latest.
const LONGEST_PENDING_POD: Millis = Millis::from_secs(60);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PolicyKind {
    #[default]
    Spark,
    Adaptive,
}

/// What an executor can migrate to its peers before it leaves.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Migration {
    pub shuffle: bool,
    pub cache: bool,
    /// Shuffle files can go to shared storage, so they need no peer.
    pub fallback_storage: bool,
}

/// An application's allocation settings, validated.
#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    /// If false, `min`, `initial` and `max` all hold the application's fixed count.
    pub dynamic: bool,
    pub min: u32,
    pub max: u32,
    pub initial: u32,
    /// The executors that `spark.cores.max` has cores for.
    pub most_by_cores: u32,
    pub ratio: f64,
    pub backlog_timeout: Millis,
    pub sustained_timeout: Millis,
    pub idle_timeout: Millis,
    pub cached_timeout: Millis,
    pub shuffle_timeout: Millis,
    pub shuffle_tracking: bool,
    pub shuffle_service: bool,
    /// The shuffle service also serves cached blocks that are on disk.
    pub service_serves_cache: bool,
    /// The user has asked for executors to migrate their data whenever they leave.
    pub decommission: bool,
    /// Among its tenant's applications, the highest is served first.
    pub priority: i32,
    /// If it is not set, the tenant's.
    pub policy: Option<PolicyKind>,
    /// For the adaptive policy: higher is cheaper, and slower.
    pub patience: f64,
}

impl Settings {
    /// Accepts exactly what Spark accepts. `remote_shuffle` says that shuffle files outlive their executors.
    pub fn parse(conf: &SparkConf, remote_shuffle: bool) -> Result<Self, ConfError> {
        let shuffle_service = conf.flag("spark.shuffle.service.enabled", false)?;
        // A new application is refused for a bad value. One that is stored must open.
        let by_cores = most_by_cores(conf).unwrap_or_default();
        let fixed = Self {
            dynamic: false,
            min: 0,
            max: 0,
            initial: 0,
            most_by_cores: by_cores.unwrap_or(UNBOUNDED),
            ratio: 1.0,
            backlog_timeout: Millis::from_secs(1),
            sustained_timeout: Millis::from_secs(1),
            idle_timeout: Millis::from_secs(60),
            cached_timeout: Millis::FOREVER,
            shuffle_timeout: Millis::FOREVER,
            shuffle_tracking: false,
            shuffle_service,
            service_serves_cache: shuffle_service
                && conf.flag("spark.shuffle.service.fetch.rdd.enabled", false)?,
            decommission: conf.flag("spark.decommission.enabled", false)?,
            priority: conf.integer("spark.apportion.priority")?.unwrap_or(0),
            policy: conf.read("spark.apportion.policy", |name| match name.to_ascii_lowercase().as_str() {
                "spark" => Ok(PolicyKind::Spark),
                "adaptive" => Ok(PolicyKind::Adaptive),
                _ => Err("expected spark or adaptive"),
            })?,
            patience: conf.decimal(PATIENCE)?.unwrap_or(1.0),
        };
        if !(0.01..=100.0).contains(&fixed.patience) {
            return Err(conf.invalid(PATIENCE, "it must be from 0.01 to 100"));
        }
        if conf.flag("spark.dynamicAllocation.enabled", false)? {
            return fixed.with_dynamic_allocation(conf, remote_shuffle);
        }
        Ok(fixed.with_count(conf.count(INSTANCES, 1)?.or(by_cores).unwrap_or(DEFAULT_INSTANCES)))
    }

    /// For an application without dynamic allocation.
    pub(crate) fn with_count(self, count: u32) -> Self {
        let count = count.min(self.most_by_cores);
        Self { min: count, max: count, initial: count, ..self }
    }

    fn with_dynamic_allocation(self, conf: &SparkConf, remote_shuffle: bool) -> Result<Self, ConfError> {
        let min = conf.count(MIN, 0)?.unwrap_or(0);
        let max = conf.count(MAX, 1)?.unwrap_or(UNBOUNDED);
        if min > max {
            return Err(ConfError::AboveMax { key: MIN, value: min, max });
        }
        let ratio = conf.decimal(RATIO)?.unwrap_or(self.ratio);
        if ratio <= 0.0 || ratio > 1.0 {
            return Err(conf.invalid(RATIO, "it must be above 0 and at most 1"));
        }
        let shuffle_tracking =
            !self.shuffle_service && conf.flag("spark.dynamicAllocation.shuffleTracking.enabled", true)?;
        let shuffles_kept = self.shuffle_service
            || remote_shuffle
            || shuffle_tracking
            || (self.decommission && conf.flag("spark.storage.decommission.shuffleBlocks.enabled", true)?);
        if !shuffles_kept {
            return Err(ConfError::ShufflesUnprotected);
        }

        let time = |name, unit, least, default| {
            let key = format!("spark.dynamicAllocation.{name}");
            conf.time(&key, unit, Millis::from_secs(least)).map(|time| time.unwrap_or(default))
        };
        let backlog_timeout = time("schedulerBacklogTimeout", "s", 1, self.backlog_timeout)?;
        let initial = min.max(start_count(conf, INITIAL)?).max(start_count(conf, INSTANCES)?);
        Ok(Self {
            dynamic: true,
            min: min.min(self.most_by_cores),
            max: max.min(self.most_by_cores),
            initial: initial.min(self.most_by_cores),
            ratio,
            backlog_timeout,
            sustained_timeout: time("sustainedSchedulerBacklogTimeout", "s", 1, backlog_timeout)?,
            idle_timeout: time("executorIdleTimeout", "s", 0, self.idle_timeout)?,
            cached_timeout: time("cachedExecutorIdleTimeout", "s", 0, self.cached_timeout)?,
            shuffle_timeout: time("shuffleTracking.timeout", "ms", 0, self.shuffle_timeout)?,
            shuffle_tracking,
            ..self
        })
    }

    /// Refuses a start above the maximum. Spark's allocator accepts one, and then passes the user's own limit.
    pub fn check_start(&self, conf: &SparkConf) -> Result<(), ConfError> {
        if self.initial <= self.max {
            return Ok(());
        }
        let key = if start_count(conf, INITIAL)? > self.max { INITIAL } else { INSTANCES };
        Err(ConfError::AboveMax { key, value: start_count(conf, key)?, max: self.max })
    }

    pub fn has_max(&self) -> bool {
        self.max < UNBOUNDED
    }

    /// Whether `spark.executor.instances` alone makes the application start larger.
    pub fn instances_raise_start(&self, conf: &SparkConf) -> bool {
        self.dynamic && start_count(conf, INITIAL).is_ok_and(|initial| self.initial > initial.max(self.min))
    }
}

/// Spark takes the largest of several counts, so a negative one does no harm.
fn start_count(conf: &SparkConf, key: &str) -> Result<u32, ConfError> {
    Ok(conf.integer(key)?.unwrap_or(0).max(0).unsigned_abs())
}

/// What `spark.cores.max`, or `--total-executor-cores`, allows. YARN and Kubernetes do not read it.
pub(super) fn most_by_cores(conf: &SparkConf) -> Result<Option<u32>, ConfError> {
    if conf.master() != Master::Other {
        return Ok(None);
    }
    let cores_each = conf.count("spark.executor.cores", 1)?.unwrap_or(1);
    Ok(conf.count("spark.cores.max", cores_each)?.map(|total| total / cores_each))
}

/// Those that are set of the keys that say how quickly Spark's own rule adds executors.
pub(crate) fn ramp_keys_in(conf: &SparkConf) -> Vec<&'static str> {
    let keys = [
        "spark.dynamicAllocation.schedulerBacklogTimeout",
        "spark.dynamicAllocation.sustainedSchedulerBacklogTimeout",
    ];
    keys.into_iter().filter(|key| conf.get(key).is_some()).collect()
}

/// On Kubernetes, Spark deletes a pod that is no longer wanted only once it is as old as the idle timeout.
pub(crate) fn pending_pod_lifetime(conf: &SparkConf) -> Millis {
    if conf.master() != Master::Kubernetes {
        return Millis(0);
    }
    let timeout = conf.time("spark.dynamicAllocation.executorIdleTimeout", "s", Millis(0));
    timeout.unwrap_or_default().unwrap_or(LONGEST_PENDING_POD).min(LONGEST_PENDING_POD)
}

impl Migration {
    /// Unlike in Spark, it is on unless it is turned off. `by_default` is what the tenant says.
    pub fn parse(conf: &SparkConf, by_default: bool) -> Result<Self, ConfError> {
        let on = conf.flag("spark.decommission.enabled", by_default)?
            && conf.flag("spark.storage.decommission.enabled", true)?;
        // Only Spark's own shuffle manager is known to be able to.
        let movable =
            conf.get("spark.shuffle.manager").is_none_or(|name| name.to_ascii_lowercase().contains("sort"));
        let shuffle = on && conf.flag("spark.storage.decommission.shuffleBlocks.enabled", movable)?;
        Ok(Self {
            shuffle,
            cache: on && conf.flag("spark.storage.decommission.rddBlocks.enabled", true)?,
            fallback_storage: shuffle && conf.get(FALLBACK_STORAGE).is_some(),
        })
    }
}
