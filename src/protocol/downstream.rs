//! From the engine's messages to the protocol's.

use apportion_engine::output::{Message, ReleaseMode};
use apportion_engine::reasons::{EndReason, Wait};
use apportion_engine::{AppId, ExecutorId, Mode};
use apportion_proto::session_response::Message as Down;
use apportion_proto::{self as proto, WaitReason};

pub fn message(app: AppId, message: Message) -> Down {
    let numbers = |ids: Vec<ExecutorId>| ids.into_iter().map(|id| id.0).collect();
    match message {
        Message::Welcome(welcome) => Down::Welcome(proto::Welcome {
            application: app.0,
            default_parallelism: welcome.default_parallelism,
            initial_executors: welcome.initial_executors,
            log_url: String::new(),
            version: crate::VERSION.to_owned(),
        }),
        Message::Grant(grant) => Down::Grant(proto::Grant {
            generation: grant.generation,
            executors: grant.executors.into_iter().map(|(profile, count)| (profile.0, count)).collect(),
            starting: numbers(grant.starting),
            wait: grant.wait.as_ref().map(wait),
        }),
        Message::Release(release) => Down::Release(proto::Release {
            mode: release_mode(release.mode).into(),
            executors: numbers(release.executors),
            next_task: release.next_task.0,
            keeps_cache: release.keeps_cache,
        }),
        Message::Lost(lost) => {
            let executors = lost.into_iter().map(|(executor, exit)| proto::LostExecutor {
                executor: executor.0,
                exit_code: exit.code,
                caused_by_application: exit.caused_by_application(),
                message: exit.message,
            });
            Down::ExecutorsLost(proto::ExecutorsLost { executors: executors.collect() })
        }
        Message::Warning(warning) => Down::Warning(proto::Warning { message: warning.to_string() }),
        Message::Impasse { profile, barrier_tasks, impasse } => {
            Down::Impasse(proto::Impasse { profile: profile.0, barrier_tasks, message: impasse.to_string() })
        }
        Message::Admitted => Down::Admission(proto::Admission { admitted: true, message: String::new() }),
        Message::Ended(reason @ EndReason::QueueTimeout) => Down::Admission(proto::Admission {
            admitted: false,
            message: format!("the application was not started: {reason}"),
        }),
        Message::Ended(reason) => {
            Down::Refusal(proto::Refusal { message: format!("the application is ended: {reason}") })
        }
    }
}

fn release_mode(mode: ReleaseMode) -> proto::ReleaseMode {
    match mode {
        ReleaseMode::IfIdle => proto::ReleaseMode::IfIdle,
        ReleaseMode::Cordon => proto::ReleaseMode::Cordon,
        ReleaseMode::Migrate => proto::ReleaseMode::Migrate,
        ReleaseMode::Kill => proto::ReleaseMode::Kill,
        ReleaseMode::Resume => proto::ReleaseMode::Resume,
    }
}

pub fn mode(mode: Mode) -> proto::Mode {
    match mode {
        Mode::Managed => proto::Mode::Managed,
        Mode::Attached => proto::Mode::Attached,
        Mode::Observe => proto::Mode::Observe,
    }
}

pub fn wait(wait: &Wait) -> proto::Wait {
    let reason = match wait {
        Wait::AtCap(cap) | Wait::DriverDoesNotFit(cap) if cap.tenant.is_empty() => WaitReason::ClusterFull,
        Wait::AtCap(cap) | Wait::DriverDoesNotFit(cap) if cap.user.is_some() => WaitReason::UserAtMax,
        Wait::AtCap(_) | Wait::DriverDoesNotFit(_) => WaitReason::TenantAtMax,
        Wait::Gang { .. } | Wait::GangAboveMax { .. } => WaitReason::Gang,
        Wait::MayNotBorrow(_) => WaitReason::MayNotBorrow,
        Wait::Pending(_) => WaitReason::HandOver,
        Wait::TooManyApplications { .. } => WaitReason::TooManyApplications,
        Wait::Backoff(_) => WaitReason::LaunchBackoff,
        Wait::Blocked(_) => WaitReason::Blocked,
        Wait::TooManyPending(_) => WaitReason::TooManyPending,
        Wait::Unfilled(_) => WaitReason::Unfilled,
        Wait::DriverAbsent => WaitReason::DriverAbsent,
        Wait::Paused(_) => WaitReason::Paused,
    };
    proto::Wait { reason: reason.into(), message: wait.to_string() }
}
