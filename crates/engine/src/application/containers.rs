//! The containers of a managed application. Each is charged from its intent until it is known to be gone.

use std::collections::{BTreeMap, BTreeSet};

use super::backoff::Setback;
use crate::ids::{ExecutorId, ProfileId};
use crate::time::Time;

/// What the cluster manager has said of a container.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Seen {
    /// The launch is under way.
    Launching,
    /// It was under way when the coordinator stopped, and may or may not have happened.
    Interrupted,
    Launched(Time),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// Its executor has not registered with the driver.
    Starting,
    /// The same, and we have asked the driver not to let it.
    Cancelling,
    Registered,
    Stopping,
}

#[derive(Clone, Copy, Debug)]
pub struct Container {
    pub profile: ProfileId,
    pub requested_at: Time,
    pub seen: Seen,
    pub phase: Phase,
    /// The warm container that it was, and whose name it has kept.
    pub warm: Option<ExecutorId>,
}

impl Container {
    /// That it exists proves that an interrupted launch happened, unless it existed before.
    pub fn is_proved_by_sight(&self) -> bool {
        self.seen == Seen::Interrupted && self.warm.is_none()
    }

    pub fn is_starting(&self) -> bool {
        matches!(self.phase, Phase::Starting | Phase::Cancelling)
    }
}

/// What keeps a container from starting.
#[derive(Clone, Debug)]
pub struct Obstacle {
    pub since: Time,
    pub kind: Setback,
    pub reason: String,
}

#[derive(Clone, Debug, Default)]
pub struct Containers {
    by_id: BTreeMap<ExecutorId, Container>,
    counts: BTreeMap<ProfileId, u32>,
    starting: BTreeMap<ProfileId, BTreeSet<ExecutorId>>,
    obstacles: BTreeMap<ExecutorId, Obstacle>,
    /// Since when each has been known to be about to be lost.
    pub doomed: BTreeMap<ExecutorId, Time>,
    /// The highest id given out so far.
    pub last_id: ExecutorId,
}

impl Containers {
    pub fn get(&self, id: ExecutorId) -> Option<Container> {
        self.by_id.get(&id).copied()
    }

    pub fn ids(&self) -> impl Iterator<Item = ExecutorId> {
        self.by_id.keys().copied()
    }

    pub fn ids_where(&self, test: impl Fn(&Container) -> bool) -> Vec<ExecutorId> {
        self.by_id.iter().filter(|(_, container)| test(container)).map(|(&id, _)| id).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.by_id.is_empty()
    }

    pub fn count(&self, profile: ProfileId) -> u32 {
        self.counts.get(&profile).copied().unwrap_or(0)
    }

    pub fn starting_count(&self, profile: ProfileId) -> u32 {
        self.starting.get(&profile).map_or(0, |ids| ids.len() as u32)
    }

    /// Oldest first.
    pub fn starting(&self, profile: ProfileId) -> impl DoubleEndedIterator<Item = (ExecutorId, Container)> {
        self.starting.get(&profile).into_iter().flatten().filter_map(|&id| Some((id, self.get(id)?)))
    }

    pub fn set_obstacle(&mut self, id: ExecutorId, obstacle: Option<Obstacle>) {
        let earlier = self.obstacles.remove(&id);
        if let Some(mut obstacle) =
            obstacle.filter(|_| self.get(id).is_some_and(|c| c.phase == Phase::Starting))
        {
            obstacle.since =
                earlier.filter(|earlier| earlier.kind == obstacle.kind).map_or(obstacle.since, |e| e.since);
            self.obstacles.insert(id, obstacle);
        }
    }

    pub fn obstacle(&self, id: ExecutorId) -> Option<&Obstacle> {
        self.obstacles.get(&id)
    }

    /// The container of this profile that has been kept from starting for longest.
    pub fn longest_blocked(&self, profile: ProfileId) -> Option<(ExecutorId, &Obstacle)> {
        let blocked =
            self.obstacles.iter().filter(|(id, _)| self.get(**id).is_some_and(|c| c.profile == profile));
        blocked.map(|(&id, obstacle)| (id, obstacle)).min_by_key(|(_, obstacle)| obstacle.since)
    }

    pub fn insert(&mut self, id: ExecutorId, container: Container) {
        self.uncount(id);
        self.last_id = self.last_id.max(id);
        *self.counts.entry(container.profile).or_default() += 1;
        if container.phase == Phase::Starting {
            self.starting.entry(container.profile).or_default().insert(id);
        } else {
            self.obstacles.remove(&id);
        }
        self.by_id.insert(id, container);
    }

    pub fn remove(&mut self, id: ExecutorId) -> Option<Container> {
        self.obstacles.remove(&id);
        self.doomed.remove(&id);
        self.uncount(id)
    }

    fn uncount(&mut self, id: ExecutorId) -> Option<Container> {
        let container = self.by_id.remove(&id)?;
        *self.counts.entry(container.profile).or_default() -= 1;
        self.starting.entry(container.profile).or_default().remove(&id);
        Some(container)
    }

    pub fn change(&mut self, id: ExecutorId, change: impl FnOnce(&mut Container)) {
        if let Some(mut container) = self.get(id) {
            change(&mut container);
            self.insert(id, container);
        }
    }
}
