//! The settings that stock Spark honours and that do nothing under Apportion. The driver's log names them once.

use apportion_engine::conf::{Master, SparkConf};
use apportion_proto::{Hello, Mode};

/// Only Spark's own cluster managers, which start no executor in managed mode, read keys that begin so.
const OF_CLUSTER_MANAGERS: [&str; 6] = [
    "spark.executor.decommission.signal",
    "spark.executor.limitActiveProcessorCount.",
    "spark.executor.logs.rolling.",
    "spark.kubernetes.",
    "spark.local.dir",
    "spark.yarn.",
];

/// Among those, the older names of settings that work under any master.
const OLDER_NAMES: [&str; 7] = [
    "spark.yarn.access.",
    "spark.yarn.executor.failuresValidityInterval",
    "spark.yarn.kerberos.relogin.period",
    "spark.yarn.keytab",
    "spark.yarn.max.executor.failures",
    "spark.yarn.principal",
    "spark.yarn.security.",
];

/// The coordinator reads keys that begin so, but only to charge what YARN or Kubernetes reserves.
const OF_THEIR_CONTAINERS: [&str; 7] = [
    "spark.kubernetes.driver.request.",
    "spark.kubernetes.executor.request.",
    "spark.kubernetes.memoryOverheadFactor",
    "spark.yarn.am.",
    "spark.yarn.driver.resource.",
    "spark.yarn.executor.resource.",
    "spark.yarn.unmanagedAM.",
];

const FORCE_KILL: &str = "spark.executor.decommission.forceKillTimeout";
const POD_ALLOCATOR: &str = "spark.kubernetes.allocation.pods.allocator";
const POD_TEMPLATE: &str = "spark.kubernetes.executor.podTemplateFile";

/// `hello` has all of the application's settings. No warning holds a value, since that may be a secret.
pub fn warnings(hello: &Hello) -> Vec<String> {
    let mut warnings = Vec::new();
    if hello.mode() == Mode::Observe {
        return warnings;
    }
    let get = |key: &str| hello.conf.get(key).map(|value| value.trim());
    let ignored: Vec<_> =
        hello.conf.keys().map(String::as_str).filter(|key| is_ignored_if_managed(key)).collect();
    if hello.mode() == Mode::Managed && !ignored.is_empty() {
        warnings.push(format!(
            "these settings have no effect, since the coordinator starts the executors: {}",
            ignored.join(", ")
        ));
    }
    if get(FORCE_KILL).is_some() {
        warnings.push(format!("{FORCE_KILL} has no effect on executors that the coordinator drains"));
    }
    if get("spark.master").map(Master::of) == Some(Master::Kubernetes) {
        if get(POD_ALLOCATOR).is_some_and(|allocator| allocator != "direct") {
            warnings.push(format!(
                "{POD_ALLOCATOR} is not direct, so Kubernetes picks the pod that goes when an executor is released, \
                 and may take one that is busy"
            ));
        }
        if get(POD_TEMPLATE).is_some() {
            warnings.push(format!(
                "what {POD_TEMPLATE} adds to a pod's requests, such as a sidecar, is not charged"
            ));
        }
    }
    warnings
}

fn is_ignored_if_managed(key: &str) -> bool {
    let is_among = |starts: &[&str]| starts.iter().any(|start| key.starts_with(start));
    is_among(&OF_THEIR_CONTAINERS)
        || (is_among(&OF_CLUSTER_MANAGERS) && !is_among(&OLDER_NAMES) && !SparkConf::is_relevant(key))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn warnings_for(mode: Mode, settings: &str) -> Vec<String> {
        let pairs = settings.split_whitespace().filter_map(|pair| pair.split_once('='));
        let conf = pairs.map(|(key, value)| (format!("spark.{key}"), value.to_owned())).collect();
        warnings(&Hello { mode: mode.into(), conf, ..Hello::default() })
    }

    #[test]
    fn managed_mode_names_what_it_ignores_and_nothing_that_it_honours() {
        let settings = "kubernetes.executor.secretKeyRef.A=hunter2 kubernetes.executor.request.cores=1 local.dir=/d \
                        kubernetes.container.image=i yarn.queue=q yarn.executor.memoryOverhead=1g yarn.keytab=k \
                        yarn.am.memory=1g executor.memory=1g";
        assert_eq!(
            warnings_for(Mode::Managed, settings),
            ["these settings have no effect, since the coordinator starts the executors: \
              spark.kubernetes.executor.request.cores, spark.kubernetes.executor.secretKeyRef.A, spark.local.dir, \
              spark.yarn.am.memory"]
        );
        assert_eq!(warnings_for(Mode::Attached, settings), [""; 0]);
    }

    #[test]
    fn an_allocator_that_picks_its_own_victims_is_named_unless_the_application_is_only_observed() {
        let settings = "master=k8s://a kubernetes.allocation.pods.allocator=statefulset";
        assert!(warnings_for(Mode::Attached, settings)[0].starts_with(POD_ALLOCATOR));
        assert_eq!(warnings_for(Mode::Observe, settings), [""; 0]);
    }
}
