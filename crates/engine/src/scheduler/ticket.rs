//! A place in the admission queue. It waits for a slot and for its application's minimum, and then holds both until
//! its driver comes. It is not stored: after a restart, whoever queued it does so again.

use crate::application::{MAX_EXECUTORS, SHORT_ABSENCE};
use crate::consumer::{Consumer, Holding, Leaving, Start, Unadmitted};
use crate::context::Context;
use crate::ids::{ExecutorId, ProfileId};
use crate::mailbox::{GrantSummary, Mailbox};
use crate::output::Message;
use crate::quota::{PreemptionClass, QueueId, QuotaTree, QuotaUsage, Reclaimable};
use crate::reasons::{EndReason, ReleaseCause, Wait};
use crate::registration::Registration;
use crate::resources::{Dimensions, Resources};
use crate::status::{self, ApplicationStatus};
use crate::supply::{self, Admission};
use crate::tenants::Tenant;
use crate::terms::{self, Terms};
use crate::time::{Millis, Time};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Queued,
    /// Its capacity is allocated, and is not free yet.
    Pending,
    /// Its driver may be started.
    Admitted {
        at: Time,
    },
    /// It has been preempted, and is revoked at the end of the grace period unless its driver has come.
    Leaving {
        since: Time,
    },
    Ended,
}

#[derive(Clone, Debug)]
pub struct Ticket {
    registration: Registration,
    leaf: QueueId,
    terms: Terms,
    state: State,
    /// When it gives up waiting, to be admitted or for its driver.
    deadline: Time,
    priority: i32,
    /// The executors that it must hold before its driver starts, and their size together with that driver's.
    minimum: u32,
    size: Resources,
    /// How long after its admission it is preempted no sooner than an application's minimum would be.
    protected_for: Millis,
    is_selected: bool,
    hold: Option<Wait>,
    mailbox: Mailbox,
    wake_at: Time,
}

impl Ticket {
    /// Call [`Consumer::configure`] next.
    pub fn new(now: Time, registration: Registration, terms: Terms, leaf: QueueId, timeout: Millis) -> Self {
        Self {
            registration,
            leaf,
            terms,
            state: State::Queued,
            deadline: now + timeout,
            priority: 0,
            minimum: 0,
            size: Resources::ZERO,
            protected_for: SHORT_ABSENCE,
            is_selected: false,
            hold: None,
            mailbox: Mailbox::new(now),
            wake_at: Time::NEVER,
        }
    }

    /// Whether its driver gets a slot at once, and how many executors it gets before anyone else is served.
    pub fn inheritance(&self) -> (bool, u32) {
        match self.state {
            State::Admitted { .. } => (self.is_enforced(), self.minimum),
            State::Leaving { .. } => (true, 0),
            State::Queued | State::Pending | State::Ended => (false, 0),
        }
    }

    fn is_enforced(&self) -> bool {
        supply::is_enforced(self.registration.mode)
    }

    fn is_waiting(&self) -> bool {
        matches!(self.state, State::Queued | State::Pending)
    }

    fn is_requesting(&self) -> bool {
        self.state == State::Queued && self.hold.is_none()
    }

    fn become_admitted(&mut self, cx: &Context) {
        self.state = State::Admitted { at: cx.now };
        self.deadline = cx.now + cx.options.start_timeout;
        self.mailbox.push(Message::Admitted);
    }

    pub fn handle_deadline(&mut self, cx: &mut Context) {
        if self.deadline <= cx.now {
            self.end(cx, if self.is_waiting() { EndReason::QueueTimeout } else { EndReason::LeftQueue });
        }
    }

    fn wait(&self, quota: &QuotaTree) -> Option<Wait> {
        match self.state {
            State::Queued => self.hold.clone().or_else(|| quota.wait(self.leaf, self.size)),
            State::Pending => Some(Wait::Pending(self.minimum)),
            _ => None,
        }
    }

    pub fn status(&self, quota: &QuotaTree, mut status: ApplicationStatus) -> ApplicationStatus {
        status.state = match self.state {
            State::Queued | State::Pending => status::State::Queued,
            State::Admitted { .. } | State::Leaving { .. } => status::State::Admitted,
            State::Ended => status::State::Ending,
        };
        status.wanted = self.minimum;
        status.starting = if status.state == status::State::Admitted { self.minimum } else { 0 };
        status.wait = self.wait(quota);
        status
    }
}

impl Consumer for Ticket {
    fn registration(&self) -> &Registration {
        &self.registration
    }

    fn leaf(&self) -> QueueId {
        self.leaf
    }

    fn priority(&self) -> i32 {
        self.priority
    }

    fn next_generation(&self) -> u64 {
        self.mailbox.generation() + 1
    }

    fn wake_at(&mut self) -> &mut Time {
        &mut self.wake_at
    }

    fn settle(&mut self, cx: &mut Context) -> QuotaUsage {
        if self.state == State::Pending && self.hold.is_some() {
            self.state = State::Queued;
        }
        if self.state == State::Queued && (!self.is_enforced() || (self.hold.is_none() && self.minimum == 0))
        {
            self.become_admitted(cx);
        }
        let mut usage = QuotaUsage { priority: self.priority, ..QuotaUsage::default() };
        if self.is_requesting() {
            usage.requests.push(self.size);
        }
        if matches!(self.state, State::Admitted { .. } | State::Leaving { .. }) {
            usage.used = self.size;
        }
        let class = match self.state {
            State::Admitted { at } if cx.now >= at + self.protected_for => PreemptionClass::Unreachable,
            State::Admitted { .. } | State::Pending => PreemptionClass::Protected,
            _ => return usage,
        };
        if !self.is_selected && self.minimum > 0 {
            usage.entitled = self.size;
            usage.reclaimable.push(Reclaimable { class, size: self.size });
        }
        usage
    }

    fn deadline(&self, cx: &Context) -> Time {
        match self.state {
            State::Ended => Time::NEVER,
            State::Admitted { at } if cx.now < at + self.protected_for => {
                self.deadline.min(at + self.protected_for)
            }
            _ => self.deadline,
        }
    }

    fn flush(&mut self, cx: &mut Context) {
        if self.is_waiting() {
            let executors = vec![(ProfileId::DEFAULT, 0)];
            let summary = GrantSummary { executors, starting_version: 0, wait: self.wait(cx.quota) };
            if self.mailbox.should_send(cx.now, &summary) {
                self.mailbox.push_grant(cx.now, summary, Vec::new());
            }
        }
        self.mailbox.send(cx);
    }

    fn configure(&mut self, cx: &Context, tenant: &Tenant) {
        let (settings, dimensions) =
            (tenant.ceilings.apply(self.terms.settings.clone()), cx.quota.dimensions());
        self.priority = settings.priority;
        self.protected_for = SHORT_ABSENCE.min(tenant.grace_period);
        if !self.is_enforced() {
            return;
        }
        let executor = dimensions.size_of(&self.terms.profile.shape);
        let driver = self.terms.driver.as_ref().map(|shape| supply::driver_size(shape, dimensions));
        if self.state == State::Queued {
            // A driver on the cluster without capacity for one executor is how drivers deadlock.
            let minimum = settings.min.max(driver.is_some().into()).min(MAX_EXECUTORS);
            // A minimum that could never fit is cut to what could.
            let fitting = executor.times_in(cx.quota.ceiling(self.leaf) - driver.unwrap_or_default()).max(1);
            self.minimum = u64::from(minimum).min(fitting) as u32;
        }
        self.size = executor * self.minimum + driver.unwrap_or_default();
    }

    fn set_hold(&mut self, hold: Option<Wait>) {
        self.hold = hold;
    }

    fn needs_slot(&self, _: Time) -> bool {
        self.is_enforced() && !self.has_ended()
    }

    fn handle_hello(&mut self, cx: &mut Context, is_returning: bool) {
        let Terms { settings, profile, .. } = &self.terms;
        self.mailbox.welcome(terms::welcome(cx.quota, self.leaf, settings, &profile.shape));
        if is_returning && !self.is_waiting() {
            self.mailbox.push(Message::Admitted);
        }
    }

    /// Whoever submits a driver to the cluster may be gone long before it starts.
    fn handle_disconnect(&mut self, cx: &mut Context) {
        if self.is_waiting() || !self.registration.conf.is_in_cluster_mode() || !self.is_enforced() {
            self.end(cx, EndReason::LeftQueue);
        }
    }

    fn end(&mut self, _: &mut Context, reason: EndReason) {
        if !self.has_ended() {
            self.state = State::Ended;
            self.mailbox.push(Message::Ended(reason));
        }
    }

    fn has_ended(&self) -> bool {
        self.state == State::Ended
    }

    fn is_over(&self) -> bool {
        self.has_ended()
    }

    // To the scheduler, its whole size is one executor of the default profile.

    fn request(&self, _: Time, size: Resources) -> Option<(ProfileId, u32)> {
        (self.is_requesting() && size == self.size).then_some((ProfileId::DEFAULT, 1))
    }

    fn allocate(&mut self, _: ProfileId, _: u32) {
        self.state = State::Pending;
    }

    fn pending(&self, _: ProfileId) -> u32 {
        (self.state == State::Pending).into()
    }

    fn size_of(&self, _: ProfileId, count: u32) -> Resources {
        self.size * count
    }

    fn next_start(&self, _: Time, _: ProfileId) -> Option<Start> {
        (self.state == State::Pending).then_some(Start {
            count: 1,
            size: self.size,
            already_charged: Resources::ZERO,
        })
    }

    fn start(&mut self, cx: &mut Context, _: ProfileId, _: u32, _: &[ExecutorId]) {
        self.become_admitted(cx);
    }

    fn revoke(&mut self, _: ProfileId, _: u32) {
        if self.state == State::Pending {
            self.state = State::Queued;
        }
    }

    fn select_victim(&mut self, _: &Context, _: Reclaimable) {
        self.is_selected = true;
    }

    fn release_victims(&mut self, cx: &mut Context, _: ReleaseCause) -> u32 {
        self.is_selected = false;
        if self.state == State::Pending {
            self.state = State::Queued;
            return 0;
        }
        self.state = State::Leaving { since: cx.now };
        1
    }

    fn spare_victims(&mut self) {
        self.is_selected = false;
    }

    fn leaving(&self, _: &Dimensions, cutoff: Time) -> Vec<Leaving> {
        match self.state {
            State::Leaving { since } if since <= cutoff => {
                vec![Leaving { holding: Holding::Driver, size: self.size, tasks: 0 }]
            }
            _ => Vec::new(),
        }
    }

    fn stopping(&self, _: &Dimensions) -> Resources {
        Resources::ZERO
    }

    fn force(&mut self, cx: &mut Context, _: &[Holding], _: Time) {
        self.end(cx, EndReason::PlaceRevoked);
    }

    fn unadmitted(&self) -> Vec<Unadmitted> {
        let counts = Admission { restored: 1, ..Admission::default() };
        match self.state {
            State::Leaving { .. } => vec![Unadmitted { holding: Holding::Driver, size: self.size, counts }],
            _ => Vec::new(),
        }
    }

    fn admit(&mut self, now: Time, _: Holding, _: Admission) {
        self.state = State::Admitted { at: now };
    }
}
