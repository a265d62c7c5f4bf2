//! Seeing a cordoned executor out: once its tasks have ended, its data is migrated, and only then does it go.

use super::{Application, Link};
use crate::ids::ExecutorId;
use crate::model::Status;
use crate::output::ReleaseMode;
use crate::resources::Resources;
use crate::time::{Millis, Time};

/// How long a migration may hold up other releases. After that, data that no job needs is given up.
const PATIENCE: Millis = Millis::from_secs(60);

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

    pub(super) fn advance_drains(&mut self, now: Time) {
        self.last_steps.retain(|&id, _| self.model.executors.get(id).is_some());
        if let Some(end) = self.migrations_end().filter(|&end| now < end) {
            return self.retry_release_at(end);
        }
        let counts = || self.model.executors.counts();
        if counts().all(|count| count.draining == 0) {
            return;
        }
        let has_peer = counts().any(|count| count.active > 0);
        let needed = self.model.jobs.needed_shuffles();
        let (mut to_migrate, mut to_release) = (Vec::new(), Vec::new());
        for (id, executor) in
            self.model.executors.iter().filter(|(_, e)| e.status == Status::Draining && e.running == 0)
        {
            let moves_shuffle = self.migration.shuffle
                && executor.shuffles().len() > 0
                && (has_peer || self.migration.fallback_storage);
            let moves_cache = self.migration.cache && executor.has_cache() && has_peer;
            match self.last_steps.get(&id) {
                Some((ReleaseMode::IfIdle | ReleaseMode::Kill, _)) => {}
                None if moves_shuffle || moves_cache => to_migrate.push(id),
                _ if self.model.holds_needed(executor, &needed) => {}
                _ => to_release.push(id),
            }
        }
        // An executor that is about to stop would be chosen as a peer like any other.
        if counts().all(|count| count.asked + count.released == 0) {
            self.ask_back(now, ReleaseMode::Migrate, sorted(to_migrate));
        }
        self.ask_back(now, ReleaseMode::IfIdle, sorted(to_release));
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
        let mut draining: Vec<_> = draining.filter(|_| self.link == Link::Connected).collect();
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
