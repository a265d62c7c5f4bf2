//! A `[[cluster.warm]]` table.

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use anyhow::{Context, Result, ensure};
use apportion_engine::conf::{Profile, SparkConf};
use apportion_engine::{Tenants, WarmPool, units};
use serde::Deserialize;

use super::values::Number;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Table {
    count: Number<u16>,
    cores: Option<Number<NonZeroU32>>,
    memory: Option<String>,
    overhead: Option<String>,
    tenant: Option<String>,
    #[serde(default)]
    java_options: Vec<String>,
    #[serde(default)]
    environment: Vec<String>,
}

/// How a pool's JVMs are started, beside their size.
#[derive(Clone, PartialEq)]
pub struct WarmJvm {
    /// Whose user, namespace and service account they have. Empty for the cluster's own.
    pub tenant: String,
    pub java_options: Vec<String>,
    pub environment: BTreeMap<String, String>,
}

impl Table {
    pub fn validate(self, tenants: &Tenants, memory_step_mib: u64) -> Result<(WarmPool, WarmJvm)> {
        let mut conf = SparkConf::default();
        conf.set("spark.executor.cores", &self.cores.map_or(1, |cores| cores.0.get()).to_string());
        for (key, setting, size) in
            [("memory", "memory", self.memory), ("overhead", "memoryOverhead", self.overhead)]
        {
            let Some(size) = size else { continue };
            let mib = units::parse_mib(&size, "").with_context(|| format!("{key} is {size:?}"))?;
            conf.set(&format!("spark.executor.{setting}"), &mib.to_string());
        }
        let Profile { shape, heap_mib, .. } = Profile::default_of(&conf)?;

        let tenant = self.tenant.unwrap_or_default().trim().to_owned();
        ensure!(tenants.get(&tenant).is_some(), "there is no tenant {tenant:?}");
        let variable = |text: &String| {
            let (name, value) = text
                .split_once('=')
                .with_context(|| format!("expected NAME=VALUE in environment, not {text:?}"))?;
            Ok((name.to_owned(), value.to_owned()))
        };
        let environment = self.environment.iter().map(variable).collect::<Result<_>>()?;
        let jvm = WarmJvm { tenant, java_options: self.java_options, environment };
        Ok((
            WarmPool { count: self.count.0.into(), shape: shape.in_steps_of(memory_step_mib), heap_mib },
            jvm,
        ))
    }
}
