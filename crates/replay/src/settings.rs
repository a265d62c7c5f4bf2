//! The settings that a recording is replayed with.

use apportion_engine::conf::SparkConf;

use crate::Recording;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Max {
    Executors(u32),
    /// The most that the recording had.
    Peak,
}

#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// Drop the recording's own allocation settings.
    pub spark_defaults: bool,
    pub max: Option<Max>,
    /// These win over everything else.
    pub overrides: Vec<(String, String)>,
}

impl Settings {
    pub fn conf(&self, recording: &Recording) -> SparkConf {
        const DYNAMIC: &str = "spark.dynamicAllocation.";
        let mut conf = recording.conf.clone();
        let is_allocation = |key: &str| key.starts_with(DYNAMIC) || key == "spark.executor.instances";
        // Only executors are counted, so neither the driver nor an ApplicationMaster is charged.
        let is_about_driver = |key: &str| {
            ["spark.submit.deployMode", "spark.kubernetes.submitInDriver", "spark.apportion.mode"]
                .contains(&key)
        };
        conf.retain(|key, _| !(is_about_driver(key) || (self.spark_defaults && is_allocation(key))));
        // The max is the replay's own.
        conf.remove("spark.cores.max");
        let mut conf: SparkConf = conf.into_iter().collect();
        conf.set("spark.yarn.unmanagedAM.enabled", "true");
        conf.set("spark.dynamicAllocation.enabled", "true");
        conf.set("spark.executor.cores", &recording.cores.max(1).to_string());
        // A static application never needed it, and a dynamic one had some other way that a log does not show.
        if conf.get("spark.decommission.enabled").is_none() {
            conf.set("spark.dynamicAllocation.shuffleTracking.enabled", "true");
        }
        if let Some(max) = self.max {
            let max =
                if let Max::Executors(max) = max { max } else { recording.recorded.peak_executors.max(1) };
            conf.set("spark.dynamicAllocation.maxExecutors", &max.to_string());
        }
        self.overrides.iter().for_each(|(key, value)| conf.set(key, value));

        let count = |conf: &SparkConf, key| conf.get(key).and_then(|count| count.parse::<u32>().ok());
        for key in [
            "spark.dynamicAllocation.minExecutors",
            "spark.dynamicAllocation.initialExecutors",
            "spark.executor.instances",
        ] {
            if let Some((asked, max)) =
                count(&conf, key).zip(count(&conf, "spark.dynamicAllocation.maxExecutors"))
            {
                conf.set(key, &asked.min(max).to_string());
            }
        }
        conf
    }
}
