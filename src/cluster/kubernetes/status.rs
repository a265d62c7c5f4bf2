//! What a pod's status means for its executor.

use apportion_engine::reasons::{ContainerEvent, Exit, ExitCause};
use k8s_openapi::api::core::v1::{ContainerState, Pod, PodCondition};

use crate::cluster::exit::{self, KILLED, TERMINATED};

/// Why a container waits, when nothing is wrong.
const ROUTINE_WAITS: [&str; 2] = ["ContainerCreating", "PodInitializing"];

fn condition<'a>(pod: &'a Pod, kind: &str, status: &str) -> Option<&'a PodCondition> {
    pod.status
        .as_ref()?
        .conditions
        .as_ref()?
        .iter()
        .find(|found| found.type_ == kind && found.status == status)
}

fn executor_state(pod: &Pod) -> Option<&ContainerState> {
    let name = &pod.spec.as_ref()?.containers.first()?.name;
    pod.status
        .as_ref()?
        .container_statuses
        .as_ref()?
        .iter()
        .find(|status| &status.name == name)?
        .state
        .as_ref()
}

fn words(reason: &Option<String>, message: &Option<String>) -> String {
    [reason, message].into_iter().flatten().map(String::as_str).collect::<Vec<_>>().join(": ")
}

/// Why the cluster is taking the pod away, if it is.
fn disruption(pod: &Pod) -> Option<String> {
    let announced = condition(pod, "DisruptionTarget", "True").map(|why| words(&why.reason, &why.message));
    let by_node = || {
        pod.status
            .as_ref()
            .filter(|status| status.reason.is_some())
            .map(|why| words(&why.reason, &why.message))
    };
    announced
        .or_else(by_node)
        .or_else(|| pod.metadata.deletion_timestamp.as_ref().map(|_| "it was deleted".to_owned()))
}

/// The kubelet's words, if it evicts the pod for what the pod itself has used. It names a container that has used more
/// than it requested, but never one that has run the node out of inodes or process ids.
fn own_eviction(pod: &Pod) -> Option<&str> {
    let status = pod.status.as_ref().filter(|status| status.reason.as_deref() == Some("Evicted"))?;
    let blames = ["exceed", "was using", "low on resource: inodes", "low on resource: pids"];
    status.message.as_deref().filter(|message| blames.iter().any(|words| message.contains(words)))
}

fn has_ended(pod: &Pod) -> bool {
    matches!(pod.status.as_ref().and_then(|status| status.phase.as_deref()), Some("Succeeded" | "Failed"))
}

/// Its executor is over, and nobody has deleted it yet. Sidecars may keep such a pod running.
pub fn is_litter(pod: &Pod) -> bool {
    let is_over = has_ended(pod) || executor_state(pod).is_some_and(|state| state.terminated.is_some());
    is_over && pod.metadata.deletion_timestamp.is_none()
}

pub fn notice(pod: &Pod) -> ContainerEvent {
    let waiting = executor_state(pod).and_then(|state| state.waiting.as_ref());
    let trouble =
        waiting.filter(|why| why.reason.as_deref().is_some_and(|reason| !ROUTINE_WAITS.contains(&reason)));
    if has_ended(pod) {
        ContainerEvent::Exited(exit(pod))
    } else if let Some(why) = disruption(pod).filter(|_| own_eviction(pod).is_none()) {
        ContainerEvent::Terminating(why)
    } else if let Some(why) = condition(pod, "PodScheduled", "False") {
        ContainerEvent::Unschedulable(words(&why.reason, &why.message))
    } else if let Some(why) = trouble {
        ContainerEvent::CannotStart(words(&why.reason, &why.message))
    } else {
        ContainerEvent::Present { node: pod.spec.as_ref().and_then(|spec| spec.node_name.clone()) }
    }
}

/// For a pod that has ended, or has been removed.
pub fn exit(pod: &Pod) -> Exit {
    let ended = executor_state(pod).and_then(|state| state.terminated.as_ref());
    if let Some(why) = own_eviction(pod) {
        let message = format!("Kubernetes evicted the executor's pod for what it used: {why}");
        return Exit { code: ended.map(|ended| ended.exit_code), ..Exit::new(ExitCause::Failed, message) };
    }
    match (ended, disruption(pod)) {
        (Some(ended), _) if ended.reason.as_deref() == Some("OOMKilled") && ended.exit_code != 0 => {
            exit::over_memory_limit(ended.exit_code)
        }
        (ended, Some(why)) if ended.is_none_or(|ended| matches!(ended.exit_code, KILLED | TERMINATED)) => {
            Exit {
                code: ended.map(|ended| ended.exit_code),
                ..Exit::new(ExitCause::Evicted, format!("Kubernetes took the executor's pod away: {why}"))
            }
        }
        (Some(ended), _) => exit::by_status(ended.exit_code, ended.message.as_deref().unwrap_or_default()),
        (None, _) => {
            Exit::new(ExitCause::Vanished, "the executor's pod ended before its container had started")
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// The messages are the kubelet's.
    #[test]
    fn an_eviction_counts_as_a_failure_only_if_it_is_for_the_pods_own_use() {
        let low =
            "The node was low on resource: ephemeral-storage. Threshold quantity: 10Gi, available: 9Gi. ";
        for (message, cause) in [
            (
                "Pod ephemeral local storage usage exceeds the total limit of containers 1Gi. ",
                ExitCause::Failed,
            ),
            ("Usage of EmptyDir volume \"scratch\" exceeds the limit \"1Gi\". ", ExitCause::Failed),
            (&format!("{low}Container executor was using 90Gi, request is 0. "), ExitCause::Failed),
            (low, ExitCause::Evicted),
            ("The node had condition: [DiskPressure]. ", ExitCause::Evicted),
        ] {
            let status = json!({ "phase": "Failed", "reason": "Evicted", "message": message });
            let pod = serde_json::from_value(json!({ "status": status })).unwrap();
            assert_eq!(exit(&pod).cause, cause, "{message}");
        }
    }
}
