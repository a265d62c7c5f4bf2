//! Why an application waits, why each of its executors is still there, and when that one will go.

use std::collections::BTreeSet;

use super::connection::ConnectionState;
use super::idle;
use super::plan::Plan;
use crate::conf::Migration;
use crate::ids::{ExecutorId, ProfileId};
use crate::model::{Executor, Status};
use crate::policy;
use crate::quota::{QueueId, QuotaTree};
use crate::reasons::{RetentionReason, Wait};
use crate::resources::Resources;
use crate::status::{ApplicationStatus, ExecutorStatus, State};
use crate::time::Time;

/// Why the application has fewer executors than it wants, if it has.
pub fn wait(plan: &Plan, quota: &QuotaTree, leaf: QueueId) -> Option<Wait> {
    match plan.connection.state() {
        ConnectionState::Absent => return Some(Wait::DriverAbsent),
        ConnectionState::Connected if plan.supply.is_enforced() => {}
        _ => return None,
    }
    let lacks = |profile| plan.expected(profile) < plan.wanted(profile);
    match plan.hold {
        Some(Wait::Paused(_)) if !plan.profiles().any(lacks) => {}
        Some(hold) => return Some(hold.clone()),
        None => {}
    }
    plan.profiles().find_map(|profile| wait_of(plan, quota, leaf, profile))
}

fn wait_of(plan: &Plan, quota: &QuotaTree, leaf: QueueId, profile: ProfileId) -> Option<Wait> {
    let (gang, max) = (plan.model.gang(profile), plan.most());
    if gang > max {
        return Some(Wait::GangAboveMax { executors: gang, max });
    }
    if let Some((_, reason)) =
        plan.supply.managed().and_then(|managed| managed.containers().longest_blocked(profile))
    {
        return Some(Wait::Blocked(reason.message.clone()));
    }
    if let Some(unfilled) = plan.supply.long_unfilled(plan.now, profile) {
        return Some(Wait::Unfilled(unfilled));
    }
    let pending = plan.pools.get(profile)?.pending;
    if pending > 0 {
        return Some(Wait::Pending(pending));
    }
    if plan.expected(profile) >= plan.wanted(profile) {
        return None;
    }
    if let Some(reason) = plan.backing_off(profile) {
        return Some(Wait::Backoff(reason.to_owned()));
    }
    if plan.has_too_many_starting(profile) {
        return Some(Wait::TooManyPending(plan.max_pending));
    }
    Some(match quota.wait(leaf, plan.size_of(profile, plan.next_request(profile)))? {
        Wait::AtCap(cap) if plan.driver_lacks().0 != Resources::ZERO => Wait::DriverDoesNotFit(cap),
        Wait::AtCap(cap) if plan.lacks_gang(profile) => Wait::Gang { executors: gang, cap },
        wait => wait,
    })
}

/// Fills in the state, and the counts of tasks and executors.
pub fn count(plan: &Plan, status: &mut ApplicationStatus) {
    status.state = match plan.connection.state() {
        ConnectionState::Connected | ConnectionState::Returning => State::Running,
        ConnectionState::Absent => State::Absent,
        ConnectionState::Ended => State::Ending,
    };
    let mut granted_in_all = 0;
    for profile in plan.profiles() {
        let charged = plan.supply.charged(profile);
        if status.state == State::Ending {
            status.leaving += charged;
            continue;
        }
        let (load, granted) = (plan.model.demand.load(profile), plan.supply.granted(profile));
        let running = plan.model.executors.count(profile).active.min(charged);
        let starting = if plan.supply.is_enforced() { granted.saturating_sub(running) } else { 0 };
        granted_in_all += granted;
        status.pending_tasks += load.pending + load.pending_copies;
        status.running_tasks += load.running;
        status.wanted += plan.wanted(profile);
        status.running += running;
        status.starting += starting;
        status.leaving += charged.saturating_sub(running + starting);
    }
    status.would_hold = (!plan.supply.is_enforced()).then_some(granted_in_all);
}

pub fn executors(plan: &Plan) -> Vec<ExecutorStatus> {
    let model = plan.model;
    let timeouts = model.executors.iter().map(|(id, executor)| (timeout(plan, executor), id.to_string(), id));
    let in_order: BTreeSet<_> = timeouts.filter(|&(at, ..)| at != Time::NEVER).collect();
    let going =
        policy::above_floor(model, in_order.into_iter().map(|(.., id)| id), |profile| plan.floor(profile));
    let going: BTreeSet<_> = going.into_iter().collect();

    let status = |id| {
        let executor = model.executors.get(id);
        let (stay, goes_at) = match (plan.connection.state(), executor) {
            (ConnectionState::Absent, _) => (RetentionReason::DriverAbsent, uncharged_at(plan)),
            (_, Some(executor)) if executor.status == Status::Active => match timeout(plan, executor) {
                at if at == Time::NEVER || going.contains(&id) => (kept_for_contents(plan, executor), at),
                _ => (kept_for_count(plan, executor.profile), Time::NEVER),
            },
            _ => (coming_or_going(plan, id), Time::NEVER),
        };
        let node = plan.supply.container(id).and_then(|container| container.node.as_deref());
        ExecutorStatus {
            id,
            host: executor.map(|executor| executor.host.to_string()).unwrap_or_default(),
            node: node.cloned(),
            stay,
            goes_at: (plan.now..Time::NEVER).contains(&goes_at).then_some(goes_at),
        }
    };
    plan.executors().collect::<BTreeSet<_>>().into_iter().map(status).collect()
}

fn uncharged_at(plan: &Plan) -> Time {
    let orphaned_at = plan.connection.orphaned_at();
    if plan.supply.managed().is_some() { orphaned_at } else { orphaned_at.min(plan.connection.lost_at()) }
}

/// When the executor goes if nothing changes, unless it is kept for a count.
fn timeout(plan: &Plan, executor: &Executor) -> Time {
    let model = plan.model;
    if model.holds_needed(executor) && !model.settings.decommission {
        return Time::NEVER;
    }
    let timeout = plan.policy.timeout_of(executor, model, plan.migration.shuffle);
    // One that is past its timeout and still here is the last holder of some data.
    if timeout <= plan.now && idle::migration(plan) != Migration::default() {
        return idle::keep_until(plan, executor).max(plan.now);
    }
    timeout.max(plan.now)
}

fn kept_for_contents(plan: &Plan, executor: &Executor) -> RetentionReason {
    let (model, needed) = (plan.model, plan.model.jobs.needed_shuffles());
    if executor.running > 0 {
        return RetentionReason::Tasks(executor.running);
    }
    if let Some(shuffle) = executor.shuffles().find(|shuffle| needed.contains(shuffle)) {
        return RetentionReason::NeededShuffle { shuffle, job: model.jobs.first_to_need(shuffle) };
    }
    if model.holds_checkpoint(executor) {
        return RetentionReason::Checkpoint;
    }
    if executor.holds_state {
        return RetentionReason::StreamingState;
    }
    let cache = executor.cached_rdds().next().map(RetentionReason::Cache);
    let shuffle = executor.shuffles().next().map(RetentionReason::Shuffle);
    let cache_lasts_longer = model.settings.cached_timeout >= model.settings.shuffle_timeout;
    let longest = if cache_lasts_longer { cache.or(shuffle) } else { shuffle.or(cache) };
    longest.unwrap_or(RetentionReason::Idle)
}

fn kept_for_count(plan: &Plan, profile: ProfileId) -> RetentionReason {
    let (wanted, settings) = (plan.wanted(profile), &plan.model.settings);
    if !settings.dynamic {
        RetentionReason::Fixed
    } else if wanted <= settings.min {
        RetentionReason::Minimum(settings.min)
    } else {
        RetentionReason::Wanted(wanted)
    }
}

fn coming_or_going(plan: &Plan, id: ExecutorId) -> RetentionReason {
    if plan.supply.container(id).is_some_and(|container| container.is_awaited()) {
        let reason = plan.supply.managed().and_then(|managed| managed.containers().pending_reason(id));
        return reason
            .map_or(RetentionReason::Starting, |reason| RetentionReason::Blocked(reason.message.clone()));
    }
    let tasks = plan.model.executors.get(id).map_or(0, |executor| executor.running);
    RetentionReason::Leaving { tasks, cause: plan.releases.get(id).and_then(|release| release.cause) }
}
