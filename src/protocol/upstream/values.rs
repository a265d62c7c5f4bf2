//! The protocol's small messages, in the engine's types.

use apportion_engine::conf::ProfileRequest;
use apportion_engine::model::{
    Block, ExecutorState, Job, Outcome, ShuffleStage, Stage, StageState, Status, Task,
};
use apportion_engine::output::ReleaseMode;
use apportion_engine::{
    ExecutionId, ExecutorId, JobId, ProfileId, RddId, ShuffleId, StageAttempt, StageId, TaskId,
};
use apportion_proto::{self as proto};

use crate::protocol::Report;

use super::{Malformed, short};

pub fn executor_ids(numbers: Vec<u32>) -> Vec<ExecutorId> {
    numbers.into_iter().map(ExecutorId).collect()
}

pub fn attempt(stage: u32, attempt: u32) -> StageAttempt {
    StageAttempt { stage: StageId(stage), attempt }
}

pub fn stage(spec: &proto::Stage) -> Stage {
    Stage {
        id: attempt(spec.stage, spec.attempt),
        tasks: spec.tasks,
        profile: ProfileId(spec.profile),
        barrier: spec.barrier,
    }
}

pub fn stage_state(state: proto::StageState) -> Result<StageState, Malformed> {
    Ok(StageState {
        stage: stage(&state.stage.ok_or(Malformed::Missing("snapshot.stages.stage"))?),
        pending: state.pending.iter().map(|range| range.start..range.end).collect(),
        pending_copies: state.pending_copies,
        unschedulable: state.unschedulable,
    })
}

pub fn task(run: &proto::Task) -> Task {
    Task {
        id: TaskId(run.id),
        stage: attempt(run.stage, run.attempt),
        index: run.index,
        executor: ExecutorId(run.executor),
        speculative: run.speculative,
    }
}

pub fn outcome(outcome: proto::Outcome) -> Result<Outcome, Malformed> {
    match outcome {
        proto::Outcome::Unspecified => Err(Malformed::Missing("task_ended.outcome")),
        proto::Outcome::Succeeded => Ok(Outcome::Succeeded),
        proto::Outcome::Failed => Ok(Outcome::Failed),
        proto::Outcome::Killed => Ok(Outcome::Killed),
        proto::Outcome::Resubmitted => Ok(Outcome::Resubmitted),
    }
}

pub fn release_mode(mode: proto::ReleaseMode) -> Result<ReleaseMode, Malformed> {
    match mode {
        proto::ReleaseMode::Unspecified => Err(Malformed::Missing("release_answer.mode")),
        proto::ReleaseMode::IfIdle => Ok(ReleaseMode::IfIdle),
        proto::ReleaseMode::Cordon => Ok(ReleaseMode::Cordon),
        proto::ReleaseMode::Migrate => Ok(ReleaseMode::Migrate),
        proto::ReleaseMode::Kill => Ok(ReleaseMode::Kill),
        proto::ReleaseMode::Resume => Ok(ReleaseMode::Resume),
    }
}

pub fn job(job: proto::Job) -> Job {
    let shuffles = job.shuffle_stages.iter().map(|writer| ShuffleStage {
        stage: StageId(writer.stage),
        shuffle: ShuffleId(writer.shuffle),
        remote: writer.remote,
    });
    Job { id: JobId(job.id), execution: job.execution.map(ExecutionId), shuffles: shuffles.collect() }
}

pub fn host(executor: &proto::Executor) -> Option<(ExecutorId, String)> {
    (!executor.host.is_empty()).then(|| (ExecutorId(executor.id), short(&executor.host)))
}

pub fn executor_state(executor: &proto::Executor) -> ExecutorState {
    let status = match (executor.released, executor.draining) {
        (true, _) => Status::Released,
        (false, true) => Status::Draining,
        (false, false) => Status::Active,
    };
    ExecutorState {
        id: ExecutorId(executor.id),
        profile: ProfileId(executor.profile),
        status,
        holds_state: executor.holds_state,
    }
}

pub fn blocks(held: &proto::Blocks) -> impl Iterator<Item = Block> {
    held.partitions.iter().map(|&partition| Block {
        executor: ExecutorId(held.executor),
        rdd: RddId(held.rdd),
        partition,
    })
}

pub fn profile(profile: proto::Profile) -> Report {
    Report::Profile(ProfileId(profile.id), ProfileRequest { executor: profile.executor, task: profile.task })
}
