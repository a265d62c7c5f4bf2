//! Why each of an application's executors is still there, and when it will go.

use std::collections::BTreeSet;

use foldhash::HashSet;

use super::{Application, Link, Phase};
use crate::conf::Migration;
use crate::engine::Options;
use crate::ids::{ExecutorId, ShuffleId};
use crate::model::{Executor, Status};
use crate::policy;
use crate::reasons::RetentionReason;
use crate::status::ExecutorStatus;
use crate::time::Time;

impl Application {
    pub fn executor_statuses(&self, now: Time, options: &Options) -> Vec<ExecutorStatus> {
        let (needed, settings) = (self.model.jobs.needed_shuffles(), &self.model.settings);
        let timeout =
            |executor: &Executor| match self.policy.timeout_of(executor, &self.model, self.migration.shuffle)
            {
                _ if self.model.holds_needed(executor, &needed) && !settings.decommission => Time::NEVER,
                // One that is past its timeout and still here is the last holder of some data.
                timeout if timeout <= now && self.idle_migration() != Migration::default() => {
                    self.keep_until(executor, &needed).max(now)
                }
                timeout => timeout.max(now),
            };
        let timeouts =
            self.model.executors.iter().map(|(id, executor)| (timeout(executor), id.to_string(), id));
        let in_order = timeouts
            .filter(|&(at, ..)| at != Time::NEVER)
            .collect::<BTreeSet<_>>()
            .into_iter()
            .map(|(.., id)| id);
        let going: BTreeSet<_> =
            policy::above_floor(&self.model, in_order, |profile| self.floor(profile)).into_iter().collect();

        let ids: BTreeSet<_> =
            self.model.executors.iter().map(|(id, _)| id).chain(self.containers.ids()).collect();
        let status = |id| {
            let executor = self.model.executors.get(id);
            let (stay, goes_at) = match (self.link, executor) {
                (Link::Absent { since }, _) => {
                    (RetentionReason::DriverAbsent, since + options.orphan_timeout)
                }
                (Link::Connected | Link::Returning, Some(executor)) if executor.status == Status::Active => {
                    match timeout(executor) {
                        at if at == Time::NEVER || going.contains(&id) => {
                            (self.stay_by_contents(executor, &needed), at)
                        }
                        _ => (self.stay_by_count(executor), Time::NEVER),
                    }
                }
                _ => (self.coming_or_going(id), Time::NEVER),
            };
            let host = executor.map(|executor| executor.host.to_string()).unwrap_or_default();
            ExecutorStatus { id, host, stay, goes_at: Some(goes_at).filter(|&at| at != Time::NEVER) }
        };
        ids.into_iter().map(status).collect()
    }

    fn stay_by_contents(&self, executor: &Executor, needed: &HashSet<ShuffleId>) -> RetentionReason {
        if executor.running > 0 {
            RetentionReason::Tasks(executor.running)
        } else if let Some(shuffle) = executor.shuffles().find(|shuffle| needed.contains(shuffle)) {
            RetentionReason::NeededShuffle { shuffle, job: self.model.jobs.first_to_need(shuffle) }
        } else if self.model.holds_checkpoint(executor) {
            RetentionReason::Checkpoint
        } else {
            let (cache, shuffle) = (
                executor.cached_rdds().next().map(RetentionReason::Cache),
                executor.shuffles().next().map(RetentionReason::Shuffle),
            );
            let cache_lasts_longer =
                self.model.settings.cached_timeout >= self.model.settings.shuffle_timeout;
            if cache_lasts_longer { cache.or(shuffle) } else { shuffle.or(cache) }
                .unwrap_or(RetentionReason::Idle)
        }
    }

    fn stay_by_count(&self, executor: &Executor) -> RetentionReason {
        match (self.wanted(executor.profile), &self.model.settings) {
            (_, settings) if !settings.dynamic => RetentionReason::Fixed,
            (wanted, settings) if wanted <= settings.min => RetentionReason::Minimum(settings.min),
            (wanted, _) => RetentionReason::Wanted(wanted),
        }
    }

    fn coming_or_going(&self, id: ExecutorId) -> RetentionReason {
        if self.containers.get(id).is_some_and(|container| container.phase == Phase::Starting) {
            return self.containers.obstacle(id).map_or(RetentionReason::Starting, |obstacle| {
                RetentionReason::Blocked(obstacle.reason.clone())
            });
        }
        let tasks = self.model.executors.get(id).map_or(0, |executor| executor.running);
        RetentionReason::Leaving { tasks, cause: self.chronicle.releasing.get(&id).copied() }
    }
}
