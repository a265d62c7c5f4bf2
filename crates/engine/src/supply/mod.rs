//! Where an application's executors come from. All that differs between the modes is in this module.

mod attached;
mod backoff;
mod charge;
mod containers;
mod driver;
mod grant_tracker;
mod managed;
mod observed;

use attached::Attached;
pub use charge::{Admission, Charge};
pub use containers::{Container, Phase};
pub use driver::{Driver, driver_size};
pub use managed::{ContainerOutcome, DriverView, Managed};
use observed::Observed;

use crate::by_profile::ByProfile;
use crate::conf::Settings;
use crate::context::Context;
use crate::ids::{ExecutorId, ProfileId};
use crate::model::Model;
use crate::options::Options;
use crate::output::{Effect, Record};
use crate::reasons::Refusal;
use crate::recovery::RecoveredApplication;
use crate::registration::{Mode, Registration};
use crate::resources::{Dimensions, Resources};
use crate::tenants::{Enforcement, Tenant};
use crate::time::Time;
use crate::timeline::TimelineEvent;

/// How far the driver's last report of its executors can be relied on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Contact {
    /// The driver is connected, and its snapshot has come.
    Current,
    /// The driver is out of reach, and its last report stands.
    Stale,
    /// It has not reported to this coordinator, so the stored charge stands.
    Recovered,
    /// The application has just ended, and its executors may still be running.
    Exiting,
    /// It ended a while ago, or has been out of reach for so long that its executors are taken to be gone.
    Lost,
}

/// What one profile, or a driver, is charged.
#[derive(Clone, Copy, Debug, Default)]
pub struct Holdings {
    /// What the caps have admitted, and the part of that which is not leaving.
    pub used: Resources,
    pub staying: Resources,
    pub overshoot: Resources,
}

impl Holdings {
    pub fn of(charge: &Charge, size: Resources) -> Self {
        Self {
            used: size * charge.admitted(),
            staying: size * charge.staying(),
            overshoot: size * charge.overshoot(),
        }
    }
}

#[derive(Clone, Debug)]
pub enum Supply {
    Managed(Box<Managed>),
    Attached(ByProfile<Attached>),
    Observed(ByProfile<Observed>),
}

/// Refuses an application whose mode this cluster cannot serve.
pub fn check_mode(who: &Registration, settings: &Settings, options: &Options) -> Result<(), Refusal> {
    if who.mode != Mode::Managed {
        Ok(())
    } else if !options.launches {
        Err(Refusal::NoAdapter)
    } else if settings.shuffle_service && !options.shuffle_service {
        Err(Refusal::NoShuffleService)
    } else if who.conf.asks_to_be_observed()? {
        Err(Refusal::NothingToObserve)
    } else {
        Ok(())
    }
}

/// Whether limits are enforced on an application in this mode. If not, none of them is a reason to refuse it.
pub fn is_enforced(mode: Mode) -> bool {
    mode != Mode::Observe
}

/// The mode in which a driver that has not been started yet will be told to run.
pub fn mode_in(tenant: &Tenant, wished: Mode) -> Mode {
    if tenant.mode == Enforcement::Observe && wished == Mode::Attached { Mode::Observe } else { wished }
}

impl Supply {
    pub fn new(mode: Mode) -> Self {
        match mode {
            Mode::Managed => Self::Managed(Box::default()),
            Mode::Attached => Self::Attached(ByProfile::default()),
            Mode::Observe => Self::Observed(ByProfile::default()),
        }
    }

    pub fn recover(&mut self, cx: &Context, stored: &RecoveredApplication) {
        let charges =
            stored.charges.iter().map(|it| (it.profile, Charge::recovered(it.executors, it.overshoot)));
        match self {
            Self::Managed(managed) => managed.recover(cx, stored.last_executor, &stored.containers),
            Self::Attached(profiles) => charges.for_each(|(profile, charge)| {
                *profiles.get_or_default(profile) = Attached::recovered(cx, charge);
            }),
            Self::Observed(profiles) => charges.for_each(|(profile, charge)| {
                *profiles.get_or_default(profile) = Observed::recovered(charge);
            }),
        }
    }

    /// For news of containers, and questions about them. The other modes have none.
    pub fn managed(&self) -> Option<&Managed> {
        if let Self::Managed(managed) = self { Some(managed) } else { None }
    }

    pub fn managed_mut(&mut self) -> Option<&mut Managed> {
        if let Self::Managed(managed) = self { Some(managed) } else { None }
    }

    pub fn container(&self, id: ExecutorId) -> Option<&Container> {
        self.managed()?.containers().get(id)
    }

    pub fn containers(&self) -> impl Iterator<Item = (ExecutorId, &Container)> {
        self.managed().into_iter().flat_map(|managed| managed.containers().iter())
    }

    /// The containers below the id `before` that have not registered and still may, the oldest first.
    pub fn awaited(
        &self,
        profile: ProfileId,
        before: ExecutorId,
    ) -> impl DoubleEndedIterator<Item = ExecutorId> {
        self.managed().into_iter().flat_map(move |managed| managed.containers().awaited(profile, before))
    }

    /// Those that the cluster manager is about to take, and since when that has been known.
    pub fn terminating(&self) -> impl Iterator<Item = (ExecutorId, Time)> {
        self.managed().into_iter().flat_map(Managed::terminating).map(|(&id, &since)| (id, since))
    }

    /// Whether the driver is sent grants and releases.
    pub fn is_enforced(&self) -> bool {
        !matches!(self, Self::Observed(_))
    }

    /// The charge for executors that the coordinator cannot stop.
    pub fn charge(&self, profile: ProfileId) -> Option<&Charge> {
        match self {
            Self::Managed(_) => None,
            Self::Attached(profiles) => profiles.get(profile).map(Attached::charge),
            Self::Observed(profiles) => profiles.get(profile).map(Observed::charge),
        }
    }

    pub fn charge_mut(&mut self, profile: ProfileId) -> Option<&mut Charge> {
        match self {
            Self::Managed(_) => None,
            Self::Attached(profiles) => profiles.get_mut(profile).map(Attached::charge_mut),
            Self::Observed(profiles) => profiles.get_mut(profile).map(Observed::charge_mut),
        }
    }

    /// The total that the driver is told, or in observe mode would be.
    pub fn granted(&self, profile: ProfileId) -> u32 {
        match self {
            Self::Managed(managed) => managed.containers().staying(profile),
            Self::Attached(profiles) => profiles.get(profile).map_or(0, Attached::granted),
            Self::Observed(profiles) => profiles.get(profile).map_or(0, Observed::would_hold),
        }
    }

    /// The admitted executors that are not leaving, whether or not they have registered.
    pub fn staying(&self, profile: ProfileId) -> u32 {
        match self {
            Self::Managed(managed) => managed.containers().staying(profile),
            _ => self.charge(profile).map_or(0, Charge::staying),
        }
    }

    /// All executors that exist or may exist, overshoot included.
    pub fn charged(&self, profile: ProfileId) -> u32 {
        match self {
            Self::Managed(managed) => managed.containers().count(profile),
            _ => self.charge(profile).map_or(0, Charge::held),
        }
    }

    /// In observe mode, the executors that it has and would not have if it were attached.
    pub fn avoidable(&self, profile: ProfileId) -> u32 {
        if self.is_enforced() { 0 } else { self.charged(profile).saturating_sub(self.granted(profile)) }
    }

    /// `size` is that of the profile's executors, unless they are containers with their own.
    pub fn holdings(&self, profile: ProfileId, size: Resources) -> Holdings {
        match self {
            Self::Managed(managed) => managed.containers().holdings(profile),
            _ => self.charge(profile).map(|charge| Holdings::of(charge, size)).unwrap_or_default(),
        }
    }

    /// Of `more` executors, how many are charged already.
    pub fn still_charged(&self, model: &Model, profile: ProfileId, more: u32) -> u32 {
        let Self::Attached(profiles) = self else { return 0 };
        profiles
            .get(profile)
            .map_or(0, |attached| attached.still_charged(model.executors.count(profile), more))
    }

    /// How many granted executors the application's own cluster manager has not started, if none has come for long.
    pub fn long_unfilled(&self, now: Time, profile: ProfileId) -> Option<u32> {
        let Self::Attached(profiles) = self else { return None };
        profiles.get(profile)?.long_unfilled(now)
    }

    /// Launches `more` executors, the first of them from `warm`, or raises the grant by that many.
    pub fn grow(
        &mut self,
        cx: &mut Context,
        model: &Model,
        profile: ProfileId,
        more: u32,
        warm: &[ExecutorId],
    ) {
        match self {
            Self::Managed(managed) => {
                let Some(spec) = model.profiles.get(&profile) else { return };
                (0..more as usize).for_each(|at| managed.launch(cx, profile, spec, warm.get(at).copied()));
            }
            Self::Attached(profiles) => {
                profiles.get_or_default(profile).grow(cx, model.executors.count(profile), more);
            }
            Self::Observed(_) => {}
        }
    }

    /// One executor is leaving from now on. It has no id if it is a part of a grant that nothing has filled.
    pub fn shrink(&mut self, cx: &Context, profile: ProfileId, id: Option<ExecutorId>) {
        match self {
            Self::Managed(managed) => id.into_iter().for_each(|id| managed.set_leaving(cx, id, true)),
            Self::Attached(profiles) => profiles.get_or_default(profile).shrink(cx),
            Self::Observed(profiles) => profiles.get_or_default(profile).shrink(cx.now),
        }
    }

    /// Undoes [`Supply::shrink`].
    pub fn restore(&mut self, cx: &Context, profile: ProfileId, id: ExecutorId, was_cordoned: bool) {
        match self {
            Self::Managed(managed) => managed.set_leaving(cx, id, false),
            Self::Attached(profiles) => profiles.get_or_default(profile).restore(cx, was_cordoned),
            Self::Observed(_) => {}
        }
    }

    /// The driver has let the executor go. Only a container of ours has to be stopped.
    pub fn stop(&mut self, cx: &mut Context, id: ExecutorId) {
        self.managed_mut().into_iter().for_each(|managed| managed.stop(cx, id));
    }

    /// The driver reports a new executor. Says whether it is one that the application may have.
    pub fn register(
        &mut self,
        cx: &mut Context,
        is_recovered: bool,
        id: ExecutorId,
        profile: ProfileId,
    ) -> bool {
        match self {
            Self::Managed(managed) => return managed.register(cx, is_recovered, id, profile),
            Self::Attached(profiles) => profiles.get_or_default(profile).note_arrival(),
            Self::Observed(_) => {}
        }
        cx.events.push(TimelineEvent::Registered { profile, executor: id, launched_at: None });
        true
    }

    /// `model` has taken in a snapshot. If the application `was_recovered`, it is the first that this coordinator has had.
    pub fn resync(&mut self, cx: &mut Context, model: &Model, was_recovered: bool) {
        match self {
            Self::Managed(managed) => {
                managed.stop_where(cx, |id, c| {
                    c.phase == Phase::Registered && model.executors.get(id).is_none()
                });
                if was_recovered {
                    managed.relaunch_interrupted(cx, model);
                }
            }
            Self::Attached(profiles) if was_recovered => {
                for (profile, attached) in profiles.iter_mut() {
                    attached.tracker_mut().discount_recovered(model.executors.count(profile).leaving());
                }
            }
            Self::Attached(_) | Self::Observed(_) => {}
        }
    }

    /// Executors that were starting under an earlier grant may arrive until `starts_end`.
    pub fn handle_grant_applied(&mut self, model: &Model, generation: u64, starts_end: Time) {
        match self {
            Self::Managed(managed) => managed.note_driver_heard(),
            Self::Attached(profiles) => {
                for (profile, attached) in profiles.iter_mut() {
                    attached.tracker_mut().acknowledge(
                        generation,
                        model.executors.count(profile),
                        starts_end,
                    );
                }
            }
            Self::Observed(_) => {}
        }
    }

    /// Brings a profile's charge in line with the model. `wanted` is what the application could use.
    pub fn settle(&mut self, cx: &Context, contact: Contact, model: &Model, profile: ProfileId, wanted: u32) {
        let count = || model.executors.count(profile);
        match self {
            Self::Managed(managed) => managed.settle(cx.now, profile, wanted),
            Self::Attached(profiles) => profiles.get_or_default(profile).settle(cx, contact, count(), wanted),
            Self::Observed(profiles) => profiles.get_or_default(profile).settle(cx.now, contact, count()),
        }
    }

    pub fn observed_mut(&mut self, profile: ProfileId) -> Option<&mut Observed> {
        if let Self::Observed(profiles) = self { profiles.get_mut(profile) } else { None }
    }

    /// The driver is about to be written to. Says whether it must acknowledge a grant, though none may have changed.
    pub fn note_told(&mut self, cx: &Context, model: &Model) -> bool {
        let Self::Attached(profiles) = self else { return false };
        for (profile, attached) in profiles.iter_mut() {
            attached.tracker_mut().note_told(model.executors.count(profile));
        }
        profiles.iter().any(|(_, attached)| attached.tracker().awaits(cx.next_generation))
    }

    pub fn deadline(&self, cx: &Context, contact: Contact) -> Time {
        match self {
            Self::Managed(managed) if contact == Contact::Current => managed.deadline(cx),
            Self::Attached(profiles) => profiles
                .iter()
                .map(|(_, attached)| attached.deadline(cx.now, contact))
                .fold(Time::NEVER, Time::min),
            Self::Managed(_) | Self::Observed(_) => Time::NEVER,
        }
    }

    /// After a reload, which may have named other resources.
    pub fn measure(&mut self, dimensions: &Dimensions) {
        self.managed_mut().into_iter().for_each(|managed| managed.measure(dimensions));
    }

    /// The application has ended.
    pub fn stop_all(&mut self, cx: &mut Context) {
        self.managed_mut().into_iter().for_each(|managed| managed.stop_where(cx, |_, _| true));
    }

    /// Nothing of the application is charged any more. Says whether the adapter must clean up before it is closed.
    pub fn close(&self, cx: &mut Context) -> bool {
        match self {
            Self::Managed(_) => cx.emit(Effect::CleanUp(cx.app)),
            _ => cx.record(Record::Closed(cx.app)),
        }
        self.managed().is_some()
    }
}
