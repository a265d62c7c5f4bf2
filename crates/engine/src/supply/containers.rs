//! The containers of a managed application, and what they add up to.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::Holdings;
use super::backoff::LaunchFailure;
use crate::by_profile::ByProfile;
use crate::ids::{ExecutorId, ProfileId};
use crate::resources::{Dimensions, Resources, Shape};
use crate::time::Time;

/// A longer list of starting executors is not sent again only because one has registered, which would take quadratic time.
const LONG_LIST: usize = 100;

/// How far the call that creates a container has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LaunchCall {
    UnderWay,
    /// It was under way when the coordinator stopped, and may or may not have happened.
    Interrupted,
    Returned,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// Its executor has not registered with the driver.
    Starting,
    Registered,
    /// The adapter has been told to stop it, or will be when the launch returns.
    Stopping,
}

#[derive(Clone, Debug)]
pub struct Container {
    pub profile: ProfileId,
    pub shape: Arc<Shape>,
    /// The machine that it is on, if the cluster manager has said.
    pub node: Option<Arc<String>>,
    pub requested_at: Time,
    /// Means nothing until the call has returned.
    pub launched_at: Time,
    pub call: LaunchCall,
    pub phase: Phase,
    /// A release of it has begun.
    pub is_leaving: bool,
    /// It is being stopped at the end of a grace period, with or without its driver's consent.
    pub is_killed: bool,
    /// The warm container that it was, and whose name it has kept.
    pub warm: Option<ExecutorId>,
}

impl Container {
    pub fn requested(now: Time, profile: ProfileId, shape: Arc<Shape>, warm: Option<ExecutorId>) -> Self {
        Self {
            profile,
            shape,
            node: None,
            requested_at: now,
            launched_at: Time::default(),
            call: LaunchCall::UnderWay,
            phase: Phase::Starting,
            is_leaving: false,
            is_killed: false,
            warm,
        }
    }

    /// That it exists proves that an interrupted launch happened, unless it existed before as a warm one.
    pub fn listing_confirms_launch(&self) -> bool {
        self.call == LaunchCall::Interrupted && self.warm.is_none()
    }

    pub fn note_launched(&mut self, now: Time) {
        self.call = LaunchCall::Returned;
        self.launched_at = now;
    }

    fn is_staying(&self) -> bool {
        !self.is_leaving && self.phase != Phase::Stopping
    }

    /// Its driver may let it register.
    pub fn is_awaited(&self) -> bool {
        !self.is_leaving && self.phase == Phase::Starting
    }
}

/// Why the cluster manager is not running a container.
#[derive(Clone, Debug)]
pub struct PendingReason {
    pub since: Time,
    pub kind: LaunchFailure,
    pub message: String,
}

/// The containers of one profile.
#[derive(Clone, Debug, Default)]
struct Tally {
    all: u32,
    staying: u32,
    holdings: Holdings,
    awaited: BTreeSet<ExecutorId>,
    /// Those of `awaited` that have a [`PendingReason`], by its time.
    blocked: BTreeSet<(Time, ExecutorId)>,
}

impl Tally {
    fn add(&mut self, container: &Container, size: Resources) {
        let staying = u32::from(container.is_staying());
        self.all += 1;
        self.staying += staying;
        self.holdings.used = self.holdings.used + size;
        self.holdings.staying = self.holdings.staying + size * staying;
    }

    fn subtract(&mut self, container: &Container, size: Resources) {
        let staying = u32::from(container.is_staying());
        self.all -= 1;
        self.staying -= staying;
        self.holdings.used = self.holdings.used - size;
        self.holdings.staying = self.holdings.staying - size * staying;
    }
}

#[derive(Clone, Debug, Default)]
pub struct Containers {
    by_id: BTreeMap<ExecutorId, Container>,
    tallies: ByProfile<Tally>,
    pending_reasons: BTreeMap<ExecutorId, PendingReason>,
    /// Rises whenever a driver must be told anew which executors may register.
    awaited_version: u64,
}

impl Containers {
    pub fn get(&self, id: ExecutorId) -> Option<&Container> {
        self.by_id.get(&id)
    }

    pub fn iter(&self) -> impl Iterator<Item = (ExecutorId, &Container)> {
        self.by_id.iter().map(|(&id, container)| (id, container))
    }

    pub fn ids_where(&self, test: impl Fn(&Container) -> bool) -> Vec<ExecutorId> {
        self.iter().filter(|(_, container)| test(container)).map(|(id, _)| id).collect()
    }

    pub fn count(&self, profile: ProfileId) -> u32 {
        self.tallies.get(profile).map_or(0, |tally| tally.all)
    }

    pub fn staying(&self, profile: ProfileId) -> u32 {
        self.tallies.get(profile).map_or(0, |tally| tally.staying)
    }

    pub fn holdings(&self, profile: ProfileId) -> Holdings {
        self.tallies.get(profile).map(|tally| tally.holdings).unwrap_or_default()
    }

    pub fn awaited_count(&self, profile: ProfileId) -> u32 {
        self.tallies.get(profile).map_or(0, |tally| tally.awaited.len() as u32)
    }

    /// The containers below the id `before` that may register, the oldest first.
    pub fn awaited(
        &self,
        profile: ProfileId,
        before: ExecutorId,
    ) -> impl DoubleEndedIterator<Item = ExecutorId> {
        self.tallies.get(profile).into_iter().flat_map(move |tally| tally.awaited.range(..before)).copied()
    }

    pub fn awaited_version(&self) -> u64 {
        self.awaited_version
    }

    pub fn pending_reason(&self, id: ExecutorId) -> Option<&PendingReason> {
        self.pending_reasons.get(&id)
    }

    /// The container of this profile that has been kept from starting for longest.
    pub fn longest_blocked(&self, profile: ProfileId) -> Option<(ExecutorId, &PendingReason)> {
        let &(_, id) = self.tallies.get(profile)?.blocked.first()?;
        Some((id, self.pending_reason(id)?))
    }

    /// A reason of the same kind as the last keeps that one's time.
    pub fn set_pending_reason(&mut self, id: ExecutorId, reason: Option<PendingReason>) {
        let Some(container) = self.by_id.get(&id) else { return };
        let blocked = &mut self.tallies.get_or_default(container.profile).blocked;
        let earlier = self.pending_reasons.remove(&id);
        if let Some(earlier) = &earlier {
            blocked.remove(&(earlier.since, id));
        }
        if let Some(mut reason) = reason
            && container.is_awaited()
        {
            if let Some(earlier) = earlier.filter(|earlier| earlier.kind == reason.kind) {
                reason.since = earlier.since;
            }
            blocked.insert((reason.since, id));
            self.pending_reasons.insert(id, reason);
        }
    }

    pub fn insert(&mut self, dimensions: &Dimensions, id: ExecutorId, container: Container) {
        let tally = self.tallies.get_or_default(container.profile);
        tally.add(&container, dimensions.size_of(&container.shape));
        tally.awaited.insert(id);
        self.awaited_version += 1;
        self.by_id.insert(id, container);
    }

    pub fn remove(&mut self, dimensions: &Dimensions, id: ExecutorId) {
        self.set_pending_reason(id, None);
        let Some(container) = self.by_id.remove(&id) else { return };
        let tally = self.tallies.get_or_default(container.profile);
        tally.subtract(&container, dimensions.size_of(&container.shape));
        self.awaited_version += u64::from(tally.awaited.remove(&id));
    }

    /// Keeps the sums true to any change but one of profile, so this is also how a container changes its shape.
    pub fn change(&mut self, dimensions: &Dimensions, id: ExecutorId, change: impl FnOnce(&mut Container)) {
        let Some(container) = self.by_id.get_mut(&id) else { return };
        let before = container.clone();
        change(container);
        let tally = self.tallies.get_or_default(before.profile);
        if before.is_staying() != container.is_staying() || !Arc::ptr_eq(&before.shape, &container.shape) {
            tally.subtract(&before, dimensions.size_of(&before.shape));
            tally.add(container, dimensions.size_of(&container.shape));
        }
        if before.is_awaited() == container.is_awaited() {
            return;
        }
        if container.phase != Phase::Registered || tally.awaited.len() <= LONG_LIST {
            self.awaited_version += 1;
        }
        if container.is_awaited() {
            tally.awaited.insert(id);
        } else {
            tally.awaited.remove(&id);
            self.set_pending_reason(id, None);
        }
    }

    /// Adds everything up again, after a reload that may have named other resources.
    pub fn measure(&mut self, dimensions: &Dimensions) {
        for (_, tally) in self.tallies.iter_mut() {
            tally.all = 0;
            tally.staying = 0;
            tally.holdings = Holdings::default();
        }
        for container in self.by_id.values() {
            self.tallies
                .get_or_default(container.profile)
                .add(container, dimensions.size_of(&container.shape));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::resources::Cores;

    #[test]
    fn the_charge_is_the_sum_of_the_containers_own_shapes() {
        let dimensions = Dimensions::default();
        let shape = |cores: f64| Arc::new(Shape { cores: Cores::from(cores), ..Shape::default() });
        let mut containers = Containers::default();
        for (id, cores) in [(1, 4.0), (2, 2.0)] {
            let container = Container::requested(Time(0), ProfileId::DEFAULT, shape(cores), None);
            containers.insert(&dimensions, ExecutorId(id), container);
        }
        containers.change(&dimensions, ExecutorId(1), |container| container.shape = shape(0.05));
        containers.change(&dimensions, ExecutorId(2), |container| container.is_leaving = true);

        let Holdings { used, staying, .. } = containers.holdings(ProfileId::DEFAULT);
        assert_eq!(used, dimensions.size_of(&shape(0.05)) + dimensions.size_of(&shape(2.0)));
        assert_eq!(staying, dimensions.size_of(&shape(0.05)));
    }
}
