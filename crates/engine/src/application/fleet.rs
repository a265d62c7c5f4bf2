//! An application's executors: what its driver reports of them, what it is charged for them, and which are leaving.
//! Those three must agree, so whatever changes two of them is here.

use std::collections::BTreeSet;

use foldhash::HashSet;

use super::release::{Input, State};
use super::releases::{Mirrors, Releases};
use super::victims;
use crate::by_profile::ByProfile;
use crate::conf::{Profile, Settings};
use crate::context::Context;
use crate::ids::{ExecutorId, ProfileId};
use crate::model::{Event, Model, Snapshot, Status};
use crate::output::ReleaseMode;
use crate::reasons::ReleaseCause;
use crate::supply::Supply;

/// A driver can claim any number of executors. No more of them are asked for until fewer than this are leaving.
const OVERSHOOT_AT_ONCE: usize = 2000;

#[derive(Clone, Debug)]
pub struct Fleet {
    model: Model,
    supply: Supply,
    releases: Releases,
}

impl Fleet {
    pub fn new(supply: Supply, settings: Settings, default_profile: Profile) -> Self {
        Self { model: Model::new(settings, default_profile), supply, releases: Releases::default() }
    }

    pub fn model(&self) -> &Model {
        &self.model
    }

    /// After a change to the model's executors, call [`Fleet::follow_release`].
    pub fn model_mut(&mut self) -> &mut Model {
        &mut self.model
    }

    pub fn supply(&self) -> &Supply {
        &self.supply
    }

    pub fn supply_mut(&mut self) -> &mut Supply {
        &mut self.supply
    }

    pub fn supply_and_model(&mut self) -> (&mut Supply, &Model) {
        (&mut self.supply, &self.model)
    }

    pub fn releases(&self) -> &Releases {
        &self.releases
    }

    pub fn releases_mut(&mut self) -> &mut Releases {
        &mut self.releases
    }

    fn split(&mut self) -> (&mut Releases, Mirrors<'_>) {
        (&mut self.releases, Mirrors { model: &mut self.model, supply: &mut self.supply })
    }

    /// Says whether the executor is one that the application may have.
    pub fn register(
        &mut self,
        cx: &mut Context,
        is_recovered: bool,
        id: ExecutorId,
        profile: ProfileId,
    ) -> bool {
        self.model.executors.get(id).is_some() || self.supply.register(cx, is_recovered, id, profile)
    }

    /// `reconnected` is for the first snapshot on a connection, and says whether that may call releases off.
    pub fn replace(
        &mut self,
        cx: &mut Context,
        snapshot: Snapshot,
        is_recovered: bool,
        reconnected: Option<bool>,
    ) {
        let leaving = snapshot.executors.iter().filter(|state| state.status != Status::Active);
        // Victims that were selected before the driver was back make way for those that an earlier leader had selected.
        let mut left_already = ByProfile::<u32>::default();
        for state in leaving.clone().filter(|state| is_recovered && self.releases.get(state.id).is_none()) {
            *left_already.get_or_default(state.profile) += 1;
        }
        let mut listed: Vec<_> = leaving.map(|state| (state.id, state.status)).collect();
        if reconnected.is_some() {
            let leaving: BTreeSet<_> = listed.iter().map(|&(id, _)| id).collect();
            let others = self.releases.iter().filter(|(id, _)| !leaving.contains(id));
            listed.extend(others.map(|(id, _)| (id, Status::Active)));
        }
        if self.supply.is_enforced() {
            let still_there: HashSet<_> = snapshot.executors.iter().map(|state| state.id).collect();
            for (id, _) in self.model.executors.iter().filter(|(id, _)| !still_there.contains(id)) {
                self.releases.note_loss(cx, &self.model, id, true);
            }
        }
        self.model.replace(cx.now, snapshot);
        self.supply.resync(cx, &self.model, is_recovered);
        for id in self.releases.ids_where(|_| true) {
            self.follow_release(cx, id);
        }
        for (id, listed) in listed {
            let mut is_replaced = false;
            if let Some(release) = self.releases.get(id).filter(|_| listed == Status::Active)
                && let Some(count @ 1..) = left_already.get_mut(release.profile)
            {
                *count -= 1;
                is_replaced = true;
            }
            let input = match reconnected {
                Some(may_keep) => Input::Reconnected { listed, may_keep: may_keep || is_replaced },
                None => Input::Listed(listed),
            };
            self.advance_release(cx, id, input);
        }
    }

    /// Call it before the executor is taken out of the model.
    pub fn note_loss(&self, cx: &mut Context, id: ExecutorId, is_by_driver: bool) {
        if self.supply.is_enforced() {
            self.releases.note_loss(cx, &self.model, id, is_by_driver);
        }
    }

    /// The executor's container has gone, whether or not the driver has noticed.
    pub fn lose(&mut self, cx: &mut Context, id: ExecutorId) {
        self.model.apply(cx.now, &Event::ExecutorRemoved(id));
        self.follow_release(cx, id);
    }

    pub fn release(
        &mut self,
        cx: &mut Context,
        ids: Vec<ExecutorId>,
        mode: ReleaseMode,
        cause: ReleaseCause,
    ) {
        let (releases, mut mirrors) = self.split();
        for id in ids {
            releases.begin(cx, &mut mirrors, id, mode, cause);
        }
    }

    /// Each is asked for with `IF_IDLE` if that can lose nothing, and is otherwise drained.
    pub fn release_gently(&mut self, cx: &mut Context, ids: Vec<ExecutorId>, cause: ReleaseCause) {
        let must_drain = self.model.is_partial()
            || self.releases.is_migrating()
            || self.releases.has_just_declined(cx.now);
        let drains = |id: &ExecutorId| {
            self.model.executors.get(*id).is_some_and(|it| must_drain || it.running > 0 || it.data() > 0)
        };
        let (to_drain, to_dismiss) = ids.into_iter().partition(drains);
        self.release(cx, to_dismiss, ReleaseMode::IfIdle, cause);
        self.release(cx, to_drain, ReleaseMode::Cordon, cause);
    }

    pub fn advance_release(&mut self, cx: &mut Context, id: ExecutorId, input: Input) {
        let (releases, mut mirrors) = self.split();
        releases.handle(cx, &mut mirrors, id, input);
    }

    /// Call it when the executor may have registered, gone, or had its container stopped.
    pub fn follow_release(&mut self, cx: &mut Context, id: ExecutorId) {
        let (releases, mut mirrors) = self.split();
        releases.follow(cx, &mut mirrors, id);
    }

    /// Says whether the policy should look at the executors again.
    pub fn handle_deadline(&mut self, cx: &mut Context, may_keep: bool) -> bool {
        let (releases, mut mirrors) = self.split();
        releases.handle_deadline(cx, &mut mirrors, may_keep)
    }

    /// Returns how many executors are there.
    pub fn drain_host(&mut self, cx: &mut Context, host: &str) -> usize {
        let there =
            self.model.executors.iter().filter(|(_, e)| *e.host == *host && e.status == Status::Active);
        let mut there: Vec<_> = there.map(|(id, _)| id).collect();
        there.sort_unstable();
        let count = there.len();
        self.release(cx, there, ReleaseMode::Cordon, ReleaseCause::HostDrained);
        count
    }

    /// Begins to release the executors that the cluster manager is about to take away.
    pub fn release_terminating(&mut self, cx: &mut Context) {
        let terminating = self.supply.terminating().map(|(id, _)| id);
        let (registered, starting) = terminating.partition(|&id| self.model.executors.get(id).is_some());
        self.release(cx, starting, ReleaseMode::IfIdle, ReleaseCause::Terminating);
        self.release(cx, registered, ReleaseMode::Cordon, ReleaseCause::Terminating);
    }

    /// Begins to release the executors that no cap has admitted, and says how many. `spared` has every profile, with
    /// how many of those stay.
    pub fn release_overshoot(
        &mut self,
        cx: &mut Context,
        spared: impl Iterator<Item = (ProfileId, u32)>,
    ) -> usize {
        if self.releases.is_paused(cx.now) || self.releases.len() >= OVERSHOOT_AT_ONCE {
            return 0;
        }
        let mut counts = ByProfile::default();
        for (profile, spared) in spared {
            let active = self.model.executors.count(profile).active;
            let excess = active.saturating_sub(self.supply.staying(profile) + spared);
            if excess > 0 {
                *counts.get_or_default(profile) = excess;
            }
        }
        if counts.iter().len() == 0 {
            return 0;
        }
        let unadmitted = victims::cheapest(&self.model, counts, OVERSHOOT_AT_ONCE);
        let count = unadmitted.len();
        self.release_gently(cx, unadmitted, ReleaseCause::Overshoot);
        count
    }

    /// Roughly how many bytes it takes.
    pub fn footprint(&self) -> usize {
        self.model.footprint() + self.releases.len() * 160
    }

    pub fn has_blocked_releases(&self) -> bool {
        self.releases.iter().any(|(_, release)| release.state() == State::Blocked)
    }

    pub fn cancel_blocked_releases(&mut self, cx: &mut Context) {
        for id in self.releases.ids_where(|release| release.cause != Some(ReleaseCause::Overshoot)) {
            self.advance_release(cx, id, Input::Cancel);
        }
    }

    /// The driver has lifted the cordon of an executor whose data cannot move, and nobody may kill for its capacity.
    /// Whoever was to get that must look elsewhere.
    pub fn keep_blocked(&mut self, cx: &mut Context, id: ExecutorId) {
        use ReleaseCause::{Guarantee, HostDrained, Overshoot};
        // A guarantee would only select it again.
        let must_go = |cause| matches!(cause, Some(Overshoot | HostDrained | Guarantee));
        if self.releases.get(id).is_some_and(|release| !must_go(release.cause)) {
            self.advance_release(cx, id, Input::Cancel);
        }
    }

    /// Of an application that has ended, only the charges are kept.
    pub fn wind_down(&mut self, cx: &mut Context) {
        self.supply.stop_all(cx);
        if let Some(default) = self.model.profiles.remove(&ProfileId::DEFAULT) {
            self.model = Model::new(self.model.settings.clone(), default);
        }
        self.releases = Releases::default();
    }
}
