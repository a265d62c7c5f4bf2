//! The container that an application has on the cluster beside its executors.

use super::profile::default_overhead;
use super::{ConfError, Master, SparkConf};
use crate::resources::{Cores, Shape};

pub(super) const DRIVER_RESOURCE: &str = "spark.driver.resource.";

/// A driver in cluster deploy mode, or the ApplicationMaster of a driver that runs outside YARN.
pub(super) struct DriverContainer {
    /// As its settings name it.
    pub role: &'static str,
    pub heap_mib: u64,
    pub shape: Shape,
}

pub fn driver_shape(conf: &SparkConf) -> Result<Option<Shape>, ConfError> {
    Ok(DriverContainer::of(conf)?.map(|container| container.shape))
}

impl DriverContainer {
    pub fn of(conf: &SparkConf) -> Result<Option<Self>, ConfError> {
        if conf.is_in_cluster_mode() {
            Self::driver(conf).map(Some)
        } else if conf.master() == Master::Yarn && !conf.flag("spark.yarn.unmanagedAM.enabled", false)? {
            Self::application_master(conf).map(Some)
        } else {
            Ok(None)
        }
    }

    fn driver(conf: &SparkConf) -> Result<Self, ConfError> {
        let heap_mib = conf.mib("spark.driver.memory", "m")?.unwrap_or(1024);
        let overhead = match conf.mib("spark.driver.memoryOverhead", "m")? {
            Some(overhead) => overhead,
            None => default_overhead(conf, "driver", heap_mib)?,
        };
        let cores = Cores::whole(conf.count("spark.driver.cores", 1)?.unwrap_or(1));
        let cores = conf.pod_cores("spark.kubernetes.driver.request.cores")?.unwrap_or(cores);
        let mut other = conf.resources(DRIVER_RESOURCE)?;
        other.extend(conf.yarn_resources("driver"));
        Ok(Self { role: "driver", heap_mib, shape: Shape { cores, memory_mib: heap_mib + overhead, other } })
    }

    fn application_master(conf: &SparkConf) -> Result<Self, ConfError> {
        let heap_mib = conf.mib("spark.yarn.am.memory", "m")?.unwrap_or(512);
        let overhead = conf.mib("spark.yarn.am.memoryOverhead", "m")?.unwrap_or((heap_mib / 10).max(384));
        let cores = Cores::whole(conf.count("spark.yarn.am.cores", 1)?.unwrap_or(1));
        let shape = Shape { cores, memory_mib: heap_mib + overhead, other: conf.yarn_resources("am") };
        Ok(Self { role: "yarn.am", heap_mib, shape })
    }
}
