//! Resource profiles: how large an executor is, and how many tasks it runs at once.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::{ConfError, Master, SparkConf, limits};
use crate::resources::{Cores, Shape};

const CORES: &str = "spark.executor.cores";
const CPUS: &str = "spark.task.cpus";
pub(super) const EXECUTOR_RESOURCE: &str = "spark.executor.resource.";
pub(super) const TASK_RESOURCE: &str = "spark.task.resource.";

/// Spark keeps nine decimals of a task's cpus.
const CPU_SCALE: f64 = 1e9;

/// A profile as its application built it, under Spark's names: `cores`, `memory`, `memoryOverhead`, `offHeap`,
/// `pyspark.memory` (all sizes in MiB) and `cpus`. Any other name is a resource such as `gpu`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub struct ProfileRequest {
    #[serde(default)]
    pub executor: BTreeMap<String, u32>,
    #[serde(default)]
    pub task: BTreeMap<String, f64>,
}

/// A profile with its gaps filled from the configuration.
#[derive(Clone, Debug, PartialEq)]
pub struct Profile {
    /// The whole container, which is what gets charged.
    pub shape: Shape,
    pub heap_mib: u64,
    /// Tasks that one executor runs at once. At least 1.
    pub slots: u32,
}

impl Profile {
    /// The profile that the configuration itself describes. [`check_new`](super::check_new) checks its size.
    pub fn default_of(conf: &SparkConf) -> Result<Self, ConfError> {
        let mut request =
            ProfileRequest { executor: conf.resources(EXECUTOR_RESOURCE)?, ..Default::default() };
        for name in conf.resource_names(TASK_RESOURCE) {
            let amount = conf.decimal(&amount_key(TASK_RESOURCE, name))?;
            request.task.extend(amount.filter(|&n| n > 0.0).map(|n| (name.to_owned(), n)));
        }
        let mut profile = Self::fill_gaps(conf, request)?;
        // Spark applies these two to no other profile.
        let shape = &mut profile.shape;
        shape.cores = conf.pod_cores("spark.kubernetes.executor.request.cores")?.unwrap_or(shape.cores);
        shape.other.extend(conf.yarn_resources("executor"));
        Ok(profile)
    }

    /// A profile that the application has built. One that no real executor could have is refused.
    pub fn resolve(conf: &SparkConf, request: ProfileRequest) -> Result<Self, ConfError> {
        limits::check_request(&request)?;
        let profile = Self::fill_gaps(conf, request)?;
        limits::check_profile(&profile)?;
        Ok(profile)
    }

    fn fill_gaps(conf: &SparkConf, request: ProfileRequest) -> Result<Self, ConfError> {
        let ProfileRequest { mut executor, mut task } = request;
        let cores = executor.remove("cores").or(conf.count(CORES, 1)?).unwrap_or(1);
        let cpus = task.remove("cpus").or(conf.decimal(CPUS)?).unwrap_or(1.0);
        let (heap_mib, memory_mib) = memory(conf, &mut executor)?;

        let mut limits = Vec::new();
        if cpus * CPU_SCALE < 0.5 {
            return Err(conf.invalid(CPUS, "a task's cpus must be above 0"));
        }
        if cores_are_known(conf) {
            let slots = (f64::from(cores) * CPU_SCALE / (cpus * CPU_SCALE).round()).floor();
            limits.push(at_least_one(slots, (CPUS.to_owned(), cpus), (CORES.to_owned(), cores))?);
        }
        for (name, &each) in &task {
            let key = amount_key(TASK_RESOURCE, name);
            if each <= 0.0 || (each > 1.0 && each.fract() != 0.0) {
                return Err(conf.invalid(&key, "it must be a whole number, or a fraction between 0 and 1"));
            }
            let held = executor.get(name).copied().unwrap_or(0);
            let slots =
                if each < 1.0 { f64::from(held) * each.recip().floor() } else { f64::from(held) / each };
            limits.push(at_least_one(slots, (key, each), (amount_key(EXECUTOR_RESOURCE, name), held))?);
        }
        let shape = Shape { cores: Cores::whole(cores), memory_mib, other: executor };
        Ok(Self { shape, heap_mib, slots: limits.into_iter().min().unwrap_or(1) })
    }
}

pub(super) fn amount_key(prefix: &str, name: &str) -> String {
    format!("{prefix}{name}.amount")
}

fn at_least_one(slots: f64, task: (String, f64), executor: (String, u32)) -> Result<u32, ConfError> {
    if slots >= 1.0 {
        return Ok(slots as u32);
    }
    let ((task_key, task), (executor_key, executor)) = (task, executor);
    Err(ConfError::TaskTooLarge { task_key, task, executor_key, executor: executor.into() })
}

/// Left to itself, a standalone executor takes every core of its worker.
fn cores_are_known(conf: &SparkConf) -> bool {
    conf.get(CORES).is_some() || conf.get("spark.master").is_none() || conf.master() != Master::Other
}

/// The heap and the whole container, in MiB. Takes the sizes out of `request`.
fn memory(conf: &SparkConf, request: &mut BTreeMap<String, u32>) -> Result<(u64, u64), ConfError> {
    let mut size = |name, configured: Option<u64>| request.remove(name).map(u64::from).or(configured);
    let default_heap = conf.mib("spark.executor.memory", "m")?.unwrap_or(1024);
    let heap = size("memory", None).unwrap_or(default_heap);
    let overhead = match size("memoryOverhead", conf.mib("spark.executor.memoryOverhead", "m")?) {
        Some(overhead) => overhead,
        None if conf.master() == Master::Other => default_overhead(conf, "executor", heap)?,
        // On YARN and Kubernetes, Spark goes by the default heap whatever the profile's own is.
        None => default_overhead(conf, "executor", default_heap)?,
    };
    let off_heap_enabled = conf.flag("spark.memory.offHeap.enabled", false)?;
    let off_heap = if off_heap_enabled { conf.mib("spark.memory.offHeap.size", "b")? } else { None };
    let off_heap = size("offHeap", off_heap).unwrap_or(0);
    let python = size("pyspark.memory", conf.mib("spark.executor.pyspark.memory", "m")?).unwrap_or(0);
    Ok((heap, heap + overhead + off_heap + python))
}

pub(super) fn default_overhead(conf: &SparkConf, role: &str, heap: u64) -> Result<u64, ConfError> {
    let factor_key = format!("spark.{role}.memoryOverheadFactor");
    // On Kubernetes, Spark leaves more memory beside the heap for Python and R.
    let on_kubernetes = conf.master() == Master::Kubernetes;
    let kubernetes_factor = conf.decimal("spark.kubernetes.memoryOverheadFactor")?.filter(|_| on_kubernetes);
    let factor = conf.decimal(&factor_key)?.or(kubernetes_factor).unwrap_or(0.1);
    if !(0.0..=1000.0).contains(&factor) {
        return Err(conf.invalid(&factor_key, "it must be between 0 and 1000"));
    }
    let least = conf.mib(&format!("spark.{role}.minMemoryOverhead"), "m")?.unwrap_or(384);
    Ok(least.max((heap as f64 * factor) as u64))
}
