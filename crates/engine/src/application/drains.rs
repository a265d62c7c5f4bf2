//! Seeing a cordoned executor out: once its tasks have ended, its data is migrated, and only then does it go.

use super::{Application, Phase};
use crate::ids::ExecutorId;
use crate::model::{Executor, Status};
use crate::output::ReleaseMode;
use crate::reasons::ReleaseCause;
use crate::resources::Resources;
use crate::time::{Millis, Time};

/// How long a migration may hold up other releases. After that, data that no job needs is given up.
const PATIENCE: Millis = Millis::from_secs(60);

/// How long the tasks of an executor that is about to be lost may keep its blocks from moving.
const LAST_TASKS: Millis = Millis::from_secs(5);

impl Application {
    fn migrations_end(&self) -> Option<Time> {
        let migrating = self
            .last_steps
            .iter()
            .filter(|(id, step)| step.0 == ReleaseMode::Migrate && self.model.executors.get(**id).is_some());
        migrating.map(|(_, &(_, since))| since + PATIENCE).max()
    }

    /// Blocks move to any executor that is not cordoned, so while they move, none of those may be stopped.
    pub(super) fn migration_under_way(&self, now: Time) -> bool {
        self.migrations_end().is_some_and(|end| now < end)
    }

    /// Drains the executors that are about to be lost. Their replacements start meanwhile, if there is room.
    pub(super) fn evacuate(&mut self, now: Time) {
        for (id, since) in self.containers.doomed.clone() {
            let Some(executor) = self.model.executors.get(id) else {
                if self.containers.get(id).is_some_and(|container| container.phase == Phase::Starting) {
                    self.give_up(now, ReleaseMode::IfIdle, vec![id], ReleaseCause::Terminating);
                }
                continue;
            };
            let waits = executor.status == Status::Draining && !self.last_steps.contains_key(&id);
            if executor.status == Status::Active {
                self.give_up(now, ReleaseMode::Cordon, vec![id], ReleaseCause::Terminating);
            } else if waits
                && self.can_migrate(executor)
                && (executor.running == 0 || now >= since + LAST_TASKS)
            {
                self.ask_back(now, ReleaseMode::Migrate, vec![id]);
            } else if waits && now < since + LAST_TASKS {
                self.retry_release_at(since + LAST_TASKS);
            }
        }
    }

    pub(super) fn advance_drains(&mut self, now: Time) {
        self.last_steps.retain(|&id, _| self.model.executors.get(id).is_some());
        if let Some(end) = self.migrations_end().filter(|&end| now < end) {
            return self.retry_release_at(end);
        }
        if self.model.executors.counts().all(|count| count.draining == 0) {
            return;
        }
        self.let_stuck_drains_work(now);
        let needed = self.model.jobs.needed_shuffles();
        let (mut to_migrate, mut to_release) = (Vec::new(), Vec::new());
        for (id, executor) in
            self.model.executors.iter().filter(|(_, e)| e.status == Status::Draining && e.running == 0)
        {
            match self.last_steps.get(&id) {
                Some((ReleaseMode::IfIdle | ReleaseMode::Kill | ReleaseMode::Resume, _)) => {}
                None if self.can_migrate(executor) => to_migrate.push(id),
                _ if self.model.holds_needed(executor, &needed) => {}
                _ => to_release.push(id),
            }
        }
        // An executor that is about to stop would be chosen as a peer like any other.
        if self.model.executors.counts().all(|count| count.asked + count.released == 0) {
            self.ask_back(now, ReleaseMode::Migrate, sorted(to_migrate));
        }
        self.ask_back(now, ReleaseMode::IfIdle, sorted(to_release));
    }

    /// Cordoned, an executor whose data cannot move would only hold its job up until it was killed. So it works on,
    /// though it still counts as leaving, and is cordoned again as soon as it could go.
    fn let_stuck_drains_work(&mut self, now: Time) {
        let stuck = self.stuck();
        let freed: Vec<_> = self.on_notice().filter(|id| stuck.binary_search(id).is_err()).collect();
        self.ask_back(now, ReleaseMode::Cordon, freed.clone());
        self.last_steps.retain(|id, _| freed.binary_search(id).is_err());
        let cordoned = stuck.into_iter().filter(|id| !self.last_steps.contains_key(id)).collect();
        self.ask_back(now, ReleaseMode::Resume, cordoned);
    }

    /// Executors that count as leaving, and whose cordon has been lifted.
    pub(super) fn on_notice(&self) -> impl Iterator<Item = ExecutorId> {
        self.last_steps.iter().filter(|(_, step)| step.0 == ReleaseMode::Resume).map(|(&id, _)| id)
    }

    fn can_migrate(&self, executor: &Executor) -> bool {
        let has_peer = self.model.executors.counts().any(|count| count.active > 0);
        let moves_shuffle = self.migration.shuffle && (has_peer || self.migration.fallback_storage);
        (moves_shuffle && executor.shuffles().len() > 0)
            || (self.migration.cache && has_peer && executor.has_cache())
    }

    /// Leaving executors that hold needed data, and have nowhere to put it.
    pub fn stuck(&self) -> Vec<ExecutorId> {
        if !self.takes_orders() || self.model.executors.counts().all(|count| count.draining == 0) {
            return Vec::new();
        }
        let needed = self.model.jobs.needed_shuffles();
        let cordoned = self.model.executors.iter().filter(|(id, e)| {
            e.status == Status::Draining
                && self.last_steps.get(id).is_none_or(|step| step.0 == ReleaseMode::Resume)
        });
        sorted(
            cordoned
                .filter(|(id, _)| !self.containers.doomed.contains_key(id))
                .filter(|(_, e)| self.model.holds_needed(e, &needed) && !self.can_migrate(e))
                .map(|(id, _)| id)
                .collect(),
        )
    }

    pub fn resume(&mut self, now: Time, executors: Vec<ExecutorId>) {
        self.ask_back(now, ReleaseMode::Resume, executors.clone());
        executors.into_iter().for_each(|id| self.reactivate(id));
    }

    pub(super) fn reactivate(&mut self, id: ExecutorId) {
        self.last_steps.remove(&id);
        self.model.set_status(id, Status::Active);
        // An attached application's total must cover it, and any replacement that is already starting.
        let (generation, managed) = (self.next_generation(), self.is_managed());
        if let Some(pool) =
            self.model.executors.get(id).and_then(|e| self.pools.get_mut(&e.profile)).filter(|_| !managed)
        {
            pool.allowance.set(pool.allowance.granted() + 1, generation);
        }
    }

    /// Whether it runs a barrier stage, which a single kill would fail.
    pub fn has_gang(&self) -> bool {
        self.pools.keys().any(|&profile| self.model.gang(profile) > 0)
    }

    /// The executors whose drain could be cut short, with their sizes, the cheapest first.
    pub fn draining(&self) -> Vec<(ExecutorId, Resources)> {
        let killed = |id| self.last_steps.get(&id).is_some_and(|step| step.0 == ReleaseMode::Kill);
        let draining =
            self.model.executors.iter().filter(|&(id, e)| e.status == Status::Draining && !killed(id));
        let mut draining: Vec<_> = draining.filter(|_| self.takes_orders()).collect();
        draining.sort_by_key(|&(id, executor)| (executor.running, id));
        draining
            .into_iter()
            .filter_map(|(id, executor)| Some((id, self.pools.get(&executor.profile)?.size)))
            .collect()
    }

    /// The room that it is charged for, and that will be freed with no further wait for any task.
    pub fn about_to_free(&self) -> Resources {
        let leaving = self.pools.iter().fold(Resources::ZERO, |sum, (&profile, pool)| {
            sum + pool.size
                * (self.charged(profile, pool) + pool.promised).saturating_sub(self.entitled(profile, pool))
        });
        self.draining().into_iter().fold(leaving, |sum, (_, size)| sum - size)
    }

    pub fn kill(&mut self, now: Time, executors: Vec<ExecutorId>) {
        self.ask_back(now, ReleaseMode::Kill, executors);
    }
}

fn sorted(mut executors: Vec<ExecutorId>) -> Vec<ExecutorId> {
    executors.sort_unstable();
    executors
}
