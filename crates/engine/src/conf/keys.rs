//! Which of an application's settings are read, and what is kept of them. All others may hold secrets.

use super::SparkConf;
use super::driver::DRIVER_RESOURCE;
use super::profile::{EXECUTOR_RESOURCE, TASK_RESOURCE};

pub(super) const FALLBACK_STORAGE: &str = "spark.storage.decommission.fallbackStorage.path";

/// The ways to name a queue of YARN, YuniKorn, Kueue or Volcano.
pub(super) const QUEUES: [&str; 5] = [
    "spark.yarn.queue",
    "spark.kubernetes.driver.label.queue",
    "spark.kubernetes.driver.annotation.yunikorn.apache.org/queue",
    "spark.kubernetes.driver.label.kueue.x-k8s.io/queue-name",
    "spark.kubernetes.driver.annotation.scheduling.volcano.sh/queue-name",
];

/// Their values are addresses, which someone may have given a user and a password.
const ADDRESSES: [&str; 4] = [
    "spark.master",
    "spark.apportion.image",
    "spark.kubernetes.container.image",
    "spark.kubernetes.executor.container.image",
];

/// Keys, each with an older name that Spark still reads.
const RENAMED: [(&str, &str); 3] = [
    ("spark.driver.memoryOverhead", "spark.yarn.driver.memoryOverhead"),
    ("spark.executor.memoryOverhead", "spark.yarn.executor.memoryOverhead"),
    ("spark.memory.offHeap.enabled", "spark.unsafe.offHeap"),
];

/// Each is followed by `NAME.amount`.
pub(super) const RESOURCES: [&str; 6] = [
    EXECUTOR_RESOURCE,
    TASK_RESOURCE,
    DRIVER_RESOURCE,
    "spark.yarn.am.resource.",
    "spark.yarn.driver.resource.",
    "spark.yarn.executor.resource.",
];

/// Every other key that the coordinator reads. A key that is not listed here never reaches it.
const PLAIN: &[&str] = &[
    "spark.apportion.cluster",
    "spark.apportion.mode",
    "spark.apportion.patience",
    "spark.apportion.policy",
    "spark.apportion.priority",
    "spark.apportion.queueTimeout",
    "spark.cores.max",
    "spark.decommission.enabled",
    "spark.driver.cores",
    "spark.driver.memory",
    "spark.driver.memoryOverhead",
    "spark.driver.memoryOverheadFactor",
    "spark.driver.minMemoryOverhead",
    "spark.dynamicAllocation.cachedExecutorIdleTimeout",
    "spark.dynamicAllocation.enabled",
    "spark.dynamicAllocation.executorAllocationRatio",
    "spark.dynamicAllocation.executorIdleTimeout",
    "spark.dynamicAllocation.initialExecutors",
    "spark.dynamicAllocation.maxExecutors",
    "spark.dynamicAllocation.minExecutors",
    "spark.dynamicAllocation.schedulerBacklogTimeout",
    "spark.dynamicAllocation.shuffleTracking.enabled",
    "spark.dynamicAllocation.shuffleTracking.timeout",
    "spark.dynamicAllocation.sustainedSchedulerBacklogTimeout",
    "spark.executor.cores",
    "spark.executor.instances",
    "spark.executor.memory",
    "spark.executor.memoryOverhead",
    "spark.executor.memoryOverheadFactor",
    "spark.executor.minMemoryOverhead",
    "spark.executor.pyspark.memory",
    "spark.kubernetes.driver.request.cores",
    "spark.kubernetes.executor.request.cores",
    "spark.kubernetes.memoryOverheadFactor",
    "spark.kubernetes.namespace",
    "spark.kubernetes.submitInDriver",
    "spark.memory.offHeap.enabled",
    "spark.memory.offHeap.size",
    "spark.shuffle.manager",
    "spark.shuffle.service.enabled",
    "spark.shuffle.service.fetch.rdd.enabled",
    "spark.storage.decommission.enabled",
    "spark.storage.decommission.rddBlocks.enabled",
    "spark.storage.decommission.shuffleBlocks.enabled",
    "spark.submit.deployMode",
    "spark.task.cpus",
    "spark.yarn.am.cores",
    "spark.yarn.am.memory",
    "spark.yarn.am.memoryOverhead",
    "spark.yarn.unmanagedAM.enabled",
];

/// What the coordinator may keep of a driver's settings: the keys that it reads, with no credential in their values.
pub fn without_secrets(all: impl IntoIterator<Item = (String, String)>) -> SparkConf {
    let keep = |(key, value): (String, String)| {
        let value = match key.as_str() {
            FALLBACK_STORAGE => "set".to_owned(),
            key if ADDRESSES.contains(&key) => without_credentials(value.trim()),
            _ => value.trim().to_owned(),
        };
        (key, value)
    };
    all.into_iter().filter(|(key, _)| is_read(key)).map(keep).collect()
}

pub(super) fn older_name(key: &str) -> Option<&'static str> {
    RENAMED.iter().find(|(name, _)| *name == key).map(|&(_, older)| older)
}

pub(super) fn is_read(key: &str) -> bool {
    (key.ends_with(".amount") && RESOURCES.iter().any(|prefix| key.starts_with(prefix)))
        || RENAMED.iter().any(|&(_, older)| older == key)
        || key == FALLBACK_STORAGE
        || PLAIN.contains(&key)
        || ADDRESSES.contains(&key)
        || QUEUES.contains(&key)
}

/// Drops `user:password@` and `?query`. A master such as `k8s://https://host` and an image's name are not URLs that a
/// library would parse.
fn without_credentials(address: &str) -> String {
    let is_scheme = |part: &&str| {
        part.strip_suffix("://").is_some_and(|name| name.bytes().all(|c| c.is_ascii_alphanumeric()))
    };
    let schemes: String = address.split_inclusive("://").take_while(is_scheme).collect();
    let mut rest = &address[schemes.len()..];
    // An image's digest follows an `@` too.
    let is_digest = |after: &str| after.starts_with("sha256:") || after.starts_with("sha512:");
    if let Some((at, _)) = rest.rmatch_indices('@').find(|&(at, _)| !is_digest(&rest[at + 1..])) {
        rest = &rest[at + 1..];
    }
    schemes + rest.split_once('?').map_or(rest, |(before, _)| before)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kept(key: &str, value: &str) -> Option<String> {
        without_secrets([(key.to_owned(), value.to_owned())]).get(key).map(str::to_owned)
    }

    #[test]
    fn a_key_that_nothing_reads_is_not_kept() {
        let unread = [
            "spark.apportion.token",
            "spark.apportion.token.file",
            "spark.apportion.password",
            SparkConf::TICKET,
            "spark.dynamicAllocation.secret",
            "spark.executor.resource.gpu.discoveryScript",
            "spark.kubernetes.container.image.pullSecrets",
            "spark.shuffle.service.key",
            "spark.task.secret",
        ];
        for key in unread {
            assert_eq!(kept(key, "hunter2"), None, "{key}");
        }
        assert_eq!(kept("spark.executor.resource.gpu.amount", " 2 ").unwrap(), "2");
    }

    #[test]
    fn no_credential_in_an_address_is_kept() {
        let cases = [
            (FALLBACK_STORAGE, "s3a://id:hunter2@bucket/path/", "set"),
            ("spark.master", "k8s://https://me:hun/t@er://2@host:6443", "k8s://https://host:6443"),
            ("spark.master", "k8s://https://host?token=hunter2", "k8s://https://host"),
            ("spark.master", "spark://a:7077,b:7077", "spark://a:7077,b:7077"),
            ("spark.master", "local[*]", "local[*]"),
            ("spark.apportion.image", "me:hunter2@registry/spark@sha256:ab", "registry/spark@sha256:ab"),
            ("spark.kubernetes.container.image", "registry:5000/spark:4", "registry:5000/spark:4"),
        ];
        for (key, value, expected) in cases {
            assert_eq!(kept(key, value).unwrap(), expected);
        }
    }
}
