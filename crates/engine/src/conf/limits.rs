//! The sizes that no real application has. A container of 0 cores or no memory would pass every cap, and Docker reads 0
//! as "no limit".

use std::ops::RangeInclusive;

use super::driver::DriverContainer;
use super::profile::{EXECUTOR_RESOURCE, TASK_RESOURCE, amount_key};
use super::{ConfError, Profile, ProfileRequest, SparkConf, keys, settings};
use crate::resources::Shape;
use crate::units::{MIB, Mib};

const CORES: RangeInclusive<u32> = 1..=100_000;
const LEAST_HEAP_MIB: u64 = 16;
/// 1024t, which in bytes is still far from overflowing.
const MOST_MEMORY_MIB: u64 = 1024 * MIB;
const MOST_RESOURCES: usize = 16;
const LONGEST_NAME: usize = 64;
const LONGEST_VALUE: usize = 1024;

/// What a profile calls the parts of a container. No named resource may pass for one of them.
const BUILT_IN: [&str; 6] = ["cores", "cpus", "memory", "memoryOverhead", "offHeap", "pyspark.memory"];

/// The checks for a new application's settings. They are not made on a stored application, which must always open.
pub fn check_new(conf: &SparkConf) -> Result<(), ConfError> {
    for prefix in keys::RESOURCES {
        check_names(prefix, conf.resource_names(prefix))?;
        if let Some(name) = conf.resource_names(prefix).find(|name| BUILT_IN.contains(name)) {
            return Err(conf.invalid(&amount_key(prefix, name), "no resource may have that name"));
        }
    }
    if let Some((key, _)) = conf.0.iter().find(|(_, value)| value.len() > LONGEST_VALUE) {
        return Err(ConfError::limit(key, format!("it is longer than {LONGEST_VALUE} bytes")));
    }
    for key in ["spark.kubernetes.executor.request.cores", "spark.kubernetes.driver.request.cores"] {
        if conf.pod_cores(key)?.is_some_and(|cores| cores.thousandths() == 0) {
            return Err(conf.invalid(key, "it must be at least 1m"));
        }
    }
    check_profile(&Profile::default_of(conf)?)?;
    settings::most_by_cores(conf)?;
    if let Some(driver) = DriverContainer::of(conf)? {
        check_container(driver.role, &driver.shape, driver.heap_mib)?;
    }
    Ok(())
}

pub(super) fn check_request(request: &ProfileRequest) -> Result<(), ConfError> {
    let is_named = |name: &&str| !BUILT_IN.contains(name);
    check_names(EXECUTOR_RESOURCE, request.executor.keys().map(String::as_str).filter(is_named))?;
    check_names(TASK_RESOURCE, request.task.keys().map(String::as_str).filter(is_named))?;
    if let Some(&cores) = request.executor.get("cores") {
        check_cores("executor", cores)?;
    }
    for (name, &amount) in &request.task {
        if !amount.is_finite() || amount <= 0.0 {
            let key =
                if name == "cpus" { "spark.task.cpus".to_owned() } else { amount_key(TASK_RESOURCE, name) };
            return Err(ConfError::limit(&key, format!("it is {amount}, and must be a number above 0")));
        }
    }
    Ok(())
}

pub(super) fn check_profile(profile: &Profile) -> Result<(), ConfError> {
    check_container("executor", &profile.shape, profile.heap_mib)
}

fn check_container(role: &str, shape: &Shape, heap_mib: u64) -> Result<(), ConfError> {
    check_cores(role, shape.cores.rounded_up())?;
    let problem = if heap_mib < LEAST_HEAP_MIB {
        format!("it is {}, and must be at least {}", Mib(heap_mib), Mib(LEAST_HEAP_MIB))
    } else if shape.memory_mib > MOST_MEMORY_MIB {
        let (size, most) = (Mib(shape.memory_mib), Mib(MOST_MEMORY_MIB));
        format!("with the memory beside the heap it is {size}, and must be at most {most}")
    } else {
        return Ok(());
    };
    Err(ConfError::limit(&format!("spark.{role}.memory"), problem))
}

fn check_cores(role: &str, cores: u32) -> Result<(), ConfError> {
    if CORES.contains(&cores) {
        return Ok(());
    }
    let problem = format!("it is {cores}, and must be from {} to {}", CORES.start(), CORES.end());
    Err(ConfError::limit(&format!("spark.{role}.cores"), problem))
}

/// A bad name is not repeated in the error, since it may be of any length.
fn check_names<'a>(prefix: &str, names: impl Iterator<Item = &'a str>) -> Result<(), ConfError> {
    for (at, name) in names.enumerate() {
        let problem = if at == MOST_RESOURCES {
            format!("there are more than {MOST_RESOURCES} names")
        } else if name.is_empty() || name.len() > LONGEST_NAME || !name.bytes().all(|c| c.is_ascii_graphic())
        {
            format!("a name must be 1 to {LONGEST_NAME} ASCII letters, digits or signs")
        } else {
            continue;
        };
        return Err(ConfError::limit(&amount_key(prefix, "NAME"), problem));
    }
    Ok(())
}
