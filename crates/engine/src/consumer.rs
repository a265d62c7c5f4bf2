//! What the scheduler sees of an application, or of a ticket in the admission queue. It treats the two alike.

use crate::context::Context;
use crate::ids::{ExecutorId, ProfileId};
use crate::quota::{QueueId, QuotaUsage, Reclaimable};
use crate::reasons::{EndReason, ReleaseCause, Wait};
use crate::registration::Registration;
use crate::resources::{Dimensions, Resources};
use crate::supply::Admission;
use crate::tenants::Tenant;
use crate::time::Time;

/// Something that a consumer is charged for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Holding {
    Container(ExecutorId),
    /// One executor's part of what an application with its own cluster manager is charged for a profile.
    Grant(ProfileId),
    /// A driver on the cluster, or a ticket's place for one and its minimum.
    Driver,
}

/// A holding that has been told to go, and could be made to.
#[derive(Clone, Copy, Debug)]
pub struct Leaving {
    pub holding: Holding,
    pub size: Resources,
    /// The tasks that would be killed with it.
    pub tasks: u32,
}

/// Holdings of one kind that wait to be admitted.
#[derive(Clone, Copy, Debug)]
pub struct Unadmitted {
    pub holding: Holding,
    /// Of each one.
    pub size: Resources,
    pub counts: Admission,
}

/// Pending executors that start together: one, or the rest of a gang.
#[derive(Clone, Copy, Debug)]
pub struct Start {
    pub count: u32,
    pub size: Resources,
    /// The part of `size` that the consumer is charged for already.
    pub already_charged: Resources,
}

/// Change one only through `Cluster::change`, which keeps the quota tree and the timers true to it.
pub trait Consumer {
    fn registration(&self) -> &Registration;
    fn leaf(&self) -> QueueId;
    fn priority(&self) -> i32;
    fn next_generation(&self) -> u64;
    /// When the engine's timer for it is set.
    fn wake_at(&mut self) -> &mut Time;

    /// Called before every change.
    fn catch_up(&mut self, _cx: &mut Context) {}
    /// Called after every change. Brings all that follows from its state up to date, and says where it stands.
    fn settle(&mut self, cx: &mut Context) -> QuotaUsage;
    /// About how long one change takes, where an application with one profile takes 1.
    fn weight(&self) -> usize {
        1
    }
    fn deadline(&self, cx: &Context) -> Time;
    /// Stores and sends what has gathered. However often its grant has changed, that goes once.
    fn flush(&mut self, cx: &mut Context);

    /// Applies all that depends on its tenant and on the options.
    fn configure(&mut self, cx: &Context, tenant: &Tenant);
    /// While there is a hold, it requests nothing.
    fn set_hold(&mut self, hold: Option<Wait>);
    /// Whether it counts against the limits on running applications, or waits to.
    fn needs_slot(&self, now: Time) -> bool;
    /// The stream of its driver, or of whoever queued it, has opened or closed.
    fn handle_hello(&mut self, cx: &mut Context, is_returning: bool);
    fn handle_disconnect(&mut self, cx: &mut Context);
    fn end(&mut self, cx: &mut Context, reason: EndReason);
    fn has_ended(&self) -> bool;
    /// It has ended, and is charged for nothing.
    fn is_over(&self) -> bool;

    /// The profile and the number of executors that its request of this size stands for, if it has one.
    fn request(&self, now: Time, size: Resources) -> Option<(ProfileId, u32)>;
    /// The capacity is the consumer's from now on, though it may not be free yet.
    fn allocate(&mut self, profile: ProfileId, count: u32);
    fn pending(&self, profile: ProfileId) -> u32;
    /// The capacity that `count` pending executors need, with their driver if that is not admitted.
    fn size_of(&self, profile: ProfileId, count: u32) -> Resources;
    fn next_start(&self, now: Time, profile: ProfileId) -> Option<Start>;
    /// Turns pending executors into launches, or into a higher grant.
    fn start(&mut self, cx: &mut Context, profile: ProfileId, count: u32, warm: &[ExecutorId]);
    /// Takes pending executors away again. A gang's go all together.
    fn revoke(&mut self, profile: ProfileId, count: u32);

    /// Counts what `offer` stood for as leaving. If there is no such thing after all, it stops making that offer.
    fn select_victim(&mut self, cx: &Context, offer: Reclaimable);
    /// Begins the releases of the selected victims, and says how many of them were more than pending.
    fn release_victims(&mut self, cx: &mut Context, cause: ReleaseCause) -> u32;
    fn spare_victims(&mut self);

    /// What has been leaving since `cutoff` or before, the cheapest to kill first.
    fn leaving(&self, dimensions: &Dimensions, cutoff: Time) -> Vec<Leaving>;
    /// Whether it runs a barrier stage, which a single kill would fail.
    fn has_gang(&self) -> bool {
        false
    }
    /// The capacity that will be freed soon, whatever its driver does.
    fn stopping(&self, dimensions: &Dimensions) -> Resources;
    /// The grace period of these holdings, which [`Consumer::leaving`] gave for `cutoff`, is over.
    fn force(&mut self, cx: &mut Context, holdings: &[Holding], cutoff: Time);

    fn unadmitted(&self) -> Vec<Unadmitted>;
    fn admit(&mut self, now: Time, holding: Holding, admission: Admission);
}
