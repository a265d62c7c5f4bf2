//! One application. It passes each input to the part that owns the state, and holds next to none itself.

mod connection;
mod drains;
mod eviction;
mod explain;
mod idle;
mod meter;
mod plan;
mod pool;
mod recorder;
mod release;
mod releases;
mod victims;

use std::collections::BTreeSet;

pub use connection::SHORT_ABSENCE;
use connection::{Connection, ConnectionState};
use eviction::Eviction;
use meter::{Meter, Metered};
pub use plan::MAX_EXECUTORS;
use plan::Plan;
use pool::Pool;
use recorder::TimelineRecorder;
use release::{Input, State};
use releases::{Fleet, Releases};
use victims::Victim;

use crate::by_profile::ByProfile;
use crate::conf::{Migration, Profile, ProfileRequest, Settings};
use crate::consumer::{Consumer, Holding, Leaving, Start, Unadmitted};
use crate::context::Context;
use crate::directory::Directory;
use crate::history::RunHistory;
use crate::ids::{ExecutorId, ProfileId};
use crate::mailbox::{GrantSummary, Mailbox};
use crate::model::{Event, Model, Snapshot, Status};
use crate::options::Options;
use crate::output::{Message, Record, ReleaseMode};
use crate::policy::{self, Policy};
use crate::quota::{PreemptionClass, QueueId, QuotaTree, QuotaUsage, Reclaimable};
use crate::reasons::{EndReason, Refusal, ReleaseCause, Wait, Warning};
use crate::recovery::RecoveredApplication;
use crate::registration::Registration;
use crate::resources::{Dimensions, Resources};
use crate::status::{ApplicationStatus, ExecutorStatus};
use crate::supply::{Admission, Driver, DriverView, Fallout, Managed, Supply};
use crate::tenants::{Enforcement, Tenant};
use crate::terms::{self, Terms};
use crate::time::Time;
use crate::timeline::{Timeline, TimelineEvent};

const CHECK_LIMITS_EVERY: usize = 64;
const COUNT_MEMORY_IN: usize = 4096;

/// What the application takes from its own settings, its tenant and the options.
#[derive(Clone, Debug)]
struct Rules {
    /// As the user set them. The model has them under the tenant's ceilings.
    own_settings: Settings,
    migration: Migration,
    max_pending: u32,
    tenant_enforces: bool,
    has_warned_of_cache: bool,
}

#[derive(Clone, Debug)]
pub struct Application {
    registration: Registration,
    leaf: QueueId,
    rules: Rules,
    connection: Connection,
    mailbox: Mailbox,
    model: Model,
    policy: Box<dyn Policy>,
    supply: Supply,
    driver: Option<Box<Driver>>,
    pools: ByProfile<Pool>,
    releases: Releases,
    recorder: TimelineRecorder,
    hold: Option<Wait>,
    wake_at: Time,
    /// Of its token's memory.
    counted_bytes: usize,
    unchecked_events: usize,
}

/// Borrows all that a [`Plan`] reads, and so leaves the mailbox and the recorder free to change.
macro_rules! plan {
    ($app:ident, $now:expr) => {
        Plan {
            now: $now,
            model: &$app.model,
            policy: &*$app.policy,
            connection: &$app.connection,
            supply: &$app.supply,
            driver: $app.driver.as_deref(),
            pools: &$app.pools,
            releases: &$app.releases,
            hold: $app.hold.as_ref(),
            migration: $app.rules.migration,
            max_pending: $app.rules.max_pending,
        }
    };
}

impl Application {
    /// Call [`Consumer::configure`] next.
    pub fn new(
        now: Time,
        registration: Registration,
        terms: Terms,
        (tenant, leaf): (&Tenant, QueueId),
        dimensions: &Dimensions,
        earlier: Option<&RunHistory>,
    ) -> Self {
        let settings = tenant.ceilings.apply(terms.settings.clone());
        let mut pools = ByProfile::default();
        pools.get_or_insert_with(ProfileId::DEFAULT, || Pool::new(&terms.profile.shape, dimensions));
        Self {
            supply: Supply::new(registration.mode),
            registration,
            leaf,
            rules: Rules {
                own_settings: terms.settings,
                migration: Migration::default(),
                max_pending: u32::MAX,
                tenant_enforces: true,
                has_warned_of_cache: false,
            },
            connection: Connection::new(now),
            mailbox: Mailbox::new(now),
            policy: policy::new(now, tenant.policy, &settings, earlier),
            model: Model::new(settings, terms.profile),
            driver: terms.driver.map(|shape| Box::new(Driver::new(shape, dimensions))),
            pools,
            releases: Releases::default(),
            recorder: TimelineRecorder::default(),
            hold: None,
            wake_at: Time::NEVER,
            counted_bytes: 0,
            unchecked_events: 0,
        }
    }

    /// Charges all of it that may still exist.
    pub fn recover(&mut self, cx: &mut Context, stored: RecoveredApplication) {
        self.policy.resume(cx.now, &self.model.settings);
        self.connection.recover(cx.now, stored.absence);
        self.supply.recover(cx, &stored);
        self.driver.iter_mut().for_each(|driver| driver.recover(!stored.driver_is_overshoot));
        let dimensions = cx.quota.dimensions();
        let containers = stored.containers.iter().map(|container| (container.profile, &container.shape));
        for (profile, shape) in
            containers.chain(stored.charges.iter().map(|charge| (charge.profile, &charge.shape)))
        {
            self.pools.get_or_insert_with(profile, || Pool::new(shape, dimensions));
        }
        for (profile, shape, reading) in stored.meters {
            self.pools.get_or_insert_with(profile, || Pool::new(&shape, dimensions)).meter =
                Meter::resumed(reading);
        }
        self.recorder = TimelineRecorder::resumed(stored.timeline);
        self.catch_up(cx);
        if stored.ended {
            self.wind_down(cx);
        }
    }

    fn plan(&self, now: Time) -> Plan<'_> {
        plan!(self, now)
    }

    pub fn model(&self) -> &Model {
        &self.model
    }

    pub fn supply(&self) -> &Supply {
        &self.supply
    }

    pub fn policy(&self) -> &dyn Policy {
        &*self.policy
    }

    pub fn timeline(&self) -> &Timeline {
        self.recorder.timeline()
    }

    pub fn is_heard(&self) -> bool {
        self.connection.is_heard()
    }

    pub fn set_warm_pools(&mut self, warm_pools: Vec<usize>) {
        self.registration.warm_pools = warm_pools;
    }

    pub fn warn(&mut self, warning: Warning) {
        self.mailbox.push(Message::Warning(warning));
    }

    // What the driver reports.

    /// Nearly all input is this. It changes nothing but the model until the policy's next tick, so it needs no
    /// [`Context`]. Says whether the events were of that kind, and have been taken in.
    pub fn take_in_tasks(&mut self, now: Time, events: &[Event]) -> bool {
        let is_task = |event: &Event| matches!(event, Event::TaskStarted(_) | Event::TaskEnded(..));
        if !self.connection.is_connected() || !events.iter().all(is_task) {
            return false;
        }
        events.iter().for_each(|event| self.take_in(now, event));
        true
    }

    fn take_in(&mut self, now: Time, event: &Event) {
        let signal = self.model.apply(now, event);
        self.policy.observe(now, event, signal, &self.model);
    }

    pub fn handle_events(&mut self, cx: &mut Context, events: &[Event]) {
        for event in events {
            match *event {
                Event::ExecutorAdded(id, profile) if !self.register(cx, id, profile) => {}
                Event::ExecutorAdded(id, _) => {
                    self.take_in(cx.now, event);
                    self.follow_release(cx, id);
                }
                Event::ExecutorRemoved(id) => {
                    self.supply.stop(cx, id);
                    self.take_in(cx.now, event);
                    self.follow_release(cx, id);
                }
                _ => self.take_in(cx.now, event),
            }
        }
    }

    /// Says whether the executor is one that the application may have.
    fn register(&mut self, cx: &mut Context, id: ExecutorId, profile: ProfileId) -> bool {
        self.model.executors.get(id).is_some()
            || (self.pools.get(profile).is_some()
                && self.supply.register(cx, self.connection.is_recovered(), id, profile))
    }

    /// Whether a snapshot would decide the fate of releases that were begun on an earlier connection.
    pub fn has_orphaned_releases(&self) -> bool {
        !self.connection.is_connected() && !self.releases.is_empty()
    }

    pub fn handle_snapshot(&mut self, cx: &mut Context, mut snapshot: Snapshot, may_keep: bool) {
        snapshot.executors.retain(|state| self.register(cx, state.id, state.profile));
        let is_first = !self.connection.is_connected();
        let leaving = snapshot.executors.iter().filter(|state| state.status != Status::Active);
        let mut listed: Vec<_> = leaving.map(|state| (state.id, state.status)).collect();
        if is_first {
            let leaving: BTreeSet<_> = listed.iter().map(|&(id, _)| id).collect();
            let others = self.releases.iter().filter(|(id, _)| !leaving.contains(id));
            listed.extend(others.map(|(id, _)| (id, Status::Active)));
        }
        self.model.replace(cx.now, snapshot);
        self.supply.resync(cx, &self.model, self.connection.is_recovered());
        for id in self.releases.ids_where(|_| true) {
            self.follow_release(cx, id);
        }
        for (id, listed) in listed {
            let input =
                if is_first { Input::Reconnected { listed, may_keep } } else { Input::Listed(listed) };
            self.advance_release(cx, id, input);
        }
        self.policy.resync(cx.now, &self.model);
        self.connection.handle_snapshot(cx);
    }

    pub fn handle_hosts(&mut self, hosts: &[(ExecutorId, String)]) {
        hosts.iter().for_each(|(executor, host)| self.model.set_host(*executor, host.clone()));
    }

    /// Whether so many task events have come since the limits were last checked that they should be again.
    pub fn may_have_grown(&mut self, events: usize) -> bool {
        self.unchecked_events += events;
        self.unchecked_events >= CHECK_LIMITS_EVERY
    }

    /// Why it must end for what its driver has reported, if it must.
    pub fn passed_limit(&mut self, directory: &mut Directory, options: &Options) -> Option<EndReason> {
        self.unchecked_events = 0;
        if options.is_trace {
            return None;
        }
        if let Some((what, limit)) = self.model.passed_limit() {
            return Some(EndReason::OverLimit { what, limit });
        }
        let has_grown = self.model.footprint() > self.counted_bytes;
        let total = self.count_memory(directory)?;
        (has_grown && total as u64 > options.memory_per_token)
            .then_some(EndReason::TokenMemory(options.memory_per_token))
    }

    /// If its model's size has changed, returns the memory that its token's applications take together.
    pub fn count_memory(&mut self, directory: &mut Directory) -> Option<usize> {
        let bytes = self.model.footprint().next_multiple_of(COUNT_MEMORY_IN);
        let before = std::mem::replace(&mut self.counted_bytes, bytes);
        (before != bytes).then(|| directory.recount(&self.registration.token, before, bytes))
    }

    pub fn counted_bytes(&self) -> usize {
        self.counted_bytes
    }

    /// The driver has a resource profile beside the default one.
    pub fn handle_profile(&mut self, cx: &mut Context, profile: ProfileId, request: ProfileRequest) {
        if !self.model.settings.dynamic || self.model.profiles.contains_key(&profile) {
            return;
        }
        let spec =
            Profile::resolve(&self.registration.conf, request).map_err(Refusal::from).and_then(|spec| {
                match self.pools.get(profile) {
                    // What it had before a restart stands, whatever the caps have become.
                    Some(pool) if pool.shape == spec.shape => {}
                    Some(_) => return Err(Refusal::ProfileChanged),
                    None if self.supply.takes_orders() => {
                        let driver = self.driver.as_deref().map(Driver::shape);
                        terms::check_fits(cx.quota, self.leaf, &spec.shape, driver)?;
                    }
                    None => {}
                }
                Ok(spec)
            });
        match spec {
            Ok(spec) => {
                self.pools.get_or_insert_with(profile, || Pool::new(&spec.shape, cx.quota.dimensions()));
                self.model.profiles.insert(profile, spec);
            }
            Err(refusal) => self.end(cx, EndReason::BadProfile(profile, refusal)),
        }
    }

    pub fn handle_release_answer(
        &mut self,
        cx: &mut Context,
        mode: ReleaseMode,
        (accepted, declined): (&[ExecutorId], &[ExecutorId]),
        may_keep: bool,
    ) {
        accepted.iter().for_each(|&id| self.advance_release(cx, id, Input::Accepted(mode)));
        declined.iter().for_each(|&id| self.advance_release(cx, id, Input::Declined { may_keep }));
        self.policy.wake(cx.now);
    }

    pub fn handle_grant_applied(&mut self, cx: &Context, generation: u64) {
        self.supply.handle_grant_applied(cx, &self.model, generation.min(self.mailbox.generation()));
    }

    /// Has its containers take in what the cluster manager says of them.
    pub fn handle_container_news(
        &mut self,
        cx: &mut Context,
        news: impl FnOnce(&mut Managed, &mut Context, DriverView) -> Fallout,
    ) {
        let driver = DriverView { model: &self.model, is_connected: self.connection.is_connected() };
        let Some(managed) = self.supply.managed_mut() else { return };
        let Fallout { lost, end } = news(managed, cx, driver);
        if !lost.is_empty() || !managed.terminating().is_empty() {
            self.policy.wake(cx.now);
        }
        for id in lost {
            self.model.apply(cx.now, &Event::ExecutorRemoved(id));
            self.follow_release(cx, id);
        }
        if let Some(reason) = end {
            self.end(cx, reason);
        }
    }

    // Releases.

    fn begin_releases(
        &mut self,
        cx: &mut Context,
        ids: Vec<ExecutorId>,
        mode: ReleaseMode,
        cause: ReleaseCause,
    ) {
        let mut fleet = Fleet { model: &mut self.model, supply: &mut self.supply };
        ids.into_iter().for_each(|id| self.releases.begin(cx, &mut fleet, id, mode, cause));
    }

    /// Each is asked for with `IF_IDLE` if that can lose nothing, and is otherwise drained.
    fn begin_gentle_releases(&mut self, cx: &mut Context, ids: Vec<ExecutorId>, cause: ReleaseCause) {
        let must_drain = self.releases.is_migrating() || self.releases.has_just_declined(cx.now);
        let drains = |id: &ExecutorId| {
            self.model.executors.get(*id).is_some_and(|it| must_drain || it.running > 0 || it.data() > 0)
        };
        let (to_drain, to_dismiss) = ids.into_iter().partition(drains);
        self.begin_releases(cx, to_dismiss, ReleaseMode::IfIdle, cause);
        self.begin_releases(cx, to_drain, ReleaseMode::Cordon, cause);
    }

    fn advance_release(&mut self, cx: &mut Context, id: ExecutorId, input: Input) {
        self.releases.handle(cx, &mut Fleet { model: &mut self.model, supply: &mut self.supply }, id, input);
    }

    fn follow_release(&mut self, cx: &mut Context, id: ExecutorId) {
        self.releases.follow(cx, &mut Fleet { model: &mut self.model, supply: &mut self.supply }, id);
    }

    /// Returns how many of its executors are there.
    pub fn drain_host(&mut self, cx: &mut Context, host: &str) -> usize {
        if !self.connection.is_connected() || !self.supply.takes_orders() {
            return 0;
        }
        let there =
            self.model.executors.iter().filter(|(_, e)| *e.host == *host && e.status == Status::Active);
        let mut there: Vec<_> = there.map(|(id, _)| id).collect();
        there.sort_unstable();
        let count = there.len();
        self.begin_releases(cx, there, ReleaseMode::Cordon, ReleaseCause::HostDrained);
        count
    }

    pub fn has_blocked_releases(&self) -> bool {
        self.releases.iter().any(|(_, release)| release.state() == State::Blocked)
    }

    pub fn cancel_blocked_releases(&mut self, cx: &mut Context) {
        for id in self.releases.ids_where(|release| release.cause != Some(ReleaseCause::Overshoot)) {
            self.advance_release(cx, id, Input::Cancel);
        }
    }

    /// Begins to release the executors that no cap has admitted, and says whether there were any.
    pub fn release_overshoot(&mut self, cx: &mut Context) -> bool {
        if !self.connection.is_connected() || !self.supply.takes_orders() || self.releases.is_paused(cx.now) {
            return false;
        }
        let mut unadmitted = Vec::new();
        for (profile, _) in self.pools.iter() {
            let excess =
                self.model.executors.count(profile).active.saturating_sub(self.supply.staying(profile));
            if excess > 0 {
                unadmitted.extend(victims::cheapest(&self.model, profile, excess));
            }
        }
        let has_any = !unadmitted.is_empty();
        self.begin_gentle_releases(cx, unadmitted, ReleaseCause::Overshoot);
        has_any
    }

    pub fn kill_overshoot(&mut self, cx: &mut Context, cutoff: Time) {
        for id in eviction::of_overshoot(&self.plan(cx.now), cutoff) {
            self.advance_release(cx, id, Input::Kill);
        }
    }

    // Time.

    /// Whether [`Application::handle_deadline`] has to know if releases may be called off.
    pub fn has_release_timeouts(&self, now: Time) -> bool {
        self.releases.next_timeout() <= now
    }

    pub fn handle_deadline(&mut self, cx: &mut Context, may_keep: bool) {
        if self.connection.orphaned_at() <= cx.now {
            return self.end(cx, EndReason::Orphaned(cx.options.orphan_timeout));
        }
        self.connection.store_absence_if_due(cx);
        if self.releases.handle_deadline(
            cx,
            &mut Fleet { model: &mut self.model, supply: &mut self.supply },
            may_keep,
        ) {
            self.policy.wake(cx.now);
        }
        if self.connection.is_connected() && self.policy.deadline() <= cx.now {
            self.tick(cx);
        }
        self.pools.iter_mut().for_each(|(_, pool)| pool.victims.handle_deadline(cx.now));
        if self.supply.deadline(cx, self.connection.contact(cx.now)) <= cx.now {
            self.expire_starts(cx);
        }
    }

    /// Unwanted containers are cancelled through the driver, because one may register and get a task at any moment.
    fn expire_starts(&mut self, cx: &mut Context) {
        for profile in self.plan(cx.now).profiles().collect::<Vec<_>>() {
            self.handle_container_news(cx, |managed, cx, driver| Fallout {
                end: managed.expire_starts(cx, driver, profile),
                ..Fallout::default()
            });
            let wanted = self.plan(cx.now).wanted(profile);
            let unwanted = self.supply.managed().map(|managed| managed.unwanted(cx.now, profile, wanted));
            self.begin_releases(
                cx,
                unwanted.unwrap_or_default(),
                ReleaseMode::IfIdle,
                ReleaseCause::Unwanted,
            );
        }
    }

    fn tick(&mut self, cx: &mut Context) {
        let others_wait = cx.quota.others_wait(self.leaf);
        let mut overdue = self.policy.tick(cx.now, &self.model, self.rules.migration.shuffle, others_wait);
        if !self.supply.takes_orders() {
            return self.note_would_release(cx, overdue);
        }
        let plan = self.plan(cx.now);
        if overdue.is_empty() && plan.profiles().any(|profile| plan.lacks_gang(profile)) {
            let next;
            (overdue, next) = policy::timed_out(cx.now, &self.model);
            self.releases.retry_at(next);
        }
        self.warn_of_cache(cx.now);
        self.pools.iter_mut().for_each(|(_, pool)| pool.victims.reconsider());
        if self.releases.is_paused(cx.now) {
            return;
        }
        self.evacuate(cx);
        if !self.releases.is_migrating() && !self.releases.is_empty() {
            for (id, input) in drains::next_steps(&self.plan(cx.now)) {
                self.advance_release(cx, id, input);
            }
        }
        if !self.releases.is_migrating() && !overdue.is_empty() {
            let idle = idle::select(&self.plan(cx.now), overdue, !cx.options.is_trace);
            self.releases.retry_at(idle.retry_at);
            self.begin_releases(cx, idle.to_drain, ReleaseMode::Cordon, ReleaseCause::Idle);
            self.begin_releases(cx, idle.to_dismiss, ReleaseMode::IfIdle, ReleaseCause::Idle);
        }
    }

    /// Drains the executors that are about to be lost. Their replacements start meanwhile, if there is capacity.
    fn evacuate(&mut self, cx: &mut Context) {
        let terminating = self.supply.terminating().map(|(id, _)| id);
        let (registered, starting) = terminating.partition(|&id| self.model.executors.get(id).is_some());
        self.begin_releases(cx, starting, ReleaseMode::IfIdle, ReleaseCause::Terminating);
        self.begin_releases(cx, registered, ReleaseMode::Cordon, ReleaseCause::Terminating);
        let (due, next) = drains::evacuations(&self.plan(cx.now));
        due.into_iter().for_each(|id| self.advance_release(cx, id, Input::Migrate));
        self.releases.retry_at(next);
    }

    fn warn_of_cache(&mut self, now: Time) {
        if self.rules.has_warned_of_cache {
            return;
        }
        match idle::kept_by_cache(&self.plan(now)) {
            (0, next) => self.releases.retry_at(next),
            (kept, _) => {
                self.rules.has_warned_of_cache = true;
                self.warn(Warning::CacheKeepsExecutors(kept));
            }
        }
    }

    // Observe mode.

    fn note_would_release(&mut self, cx: &mut Context, overdue: Vec<ExecutorId>) {
        let mut released = Vec::new();
        for id in overdue {
            let Some(executor) = self.model.executors.get(id) else { continue };
            if executor.running > 0 || self.model.holds_needed(executor, self.model.jobs.needed_shuffles()) {
                continue;
            }
            let floor = self.plan(cx.now).floor(executor.profile);
            if self
                .supply
                .observed_mut(executor.profile)
                .is_some_and(|observed| observed.note_idle(id, floor))
            {
                released.push(id);
            }
        }
        if !released.is_empty() {
            cx.events.push(TimelineEvent::WouldRelease(released));
        }
    }

    fn note_would_grant(&mut self, cx: &Context) {
        let driver = self.driver.as_deref().map_or(Resources::ZERO, Driver::size);
        let mut capacity = cx.quota.capacity_if_attached(self.leaf) - driver;
        for (profile, pool) in self.pools.iter() {
            let (wanted, active) =
                (self.plan(cx.now).wanted(profile), self.model.executors.count(profile).active);
            let Some(observed) = self.supply.observed_mut(profile) else { continue };
            if observed.follow_policy(&self.model, active, wanted, pool.size.times_in(capacity)) {
                self.policy.note_granted(cx.now, profile, observed.would_hold().saturating_sub(active));
            }
            capacity = capacity - pool.size * observed.would_hold();
        }
    }

    // The end.

    /// Of an application that has ended, only the charges are kept.
    fn wind_down(&mut self, cx: &mut Context) {
        self.connection.end(cx.now);
        self.supply.stop_all(cx);
        if let Some(default) = self.model.profiles.remove(&ProfileId::DEFAULT) {
            self.model = Model::new(self.model.settings.clone(), default);
        }
        self.releases = Releases::default();
    }

    /// Stores the last of it. Says whether the adapter has yet to clean up after it.
    pub fn close(&mut self, cx: &mut Context) -> bool {
        self.catch_up(cx);
        self.record_meters(cx, Time::NEVER);
        self.recorder.sample_and_store(cx, &plan!(self, cx.now), Time::NEVER);
        self.flush(cx);
        self.supply.close(cx)
    }

    /// Those that are due by `by`.
    fn record_meters(&mut self, cx: &mut Context, by: Time) {
        let borrowing = cx.quota.borrowing(cx.now, self.leaf);
        for (profile, pool) in self.pools.iter_mut() {
            pool.meter.record_if_due(cx, Metered { profile, shape: &pool.shape, borrowing }, by);
        }
    }

    // Reports.

    pub fn status(&self, now: Time, quota: &QuotaTree, mut status: ApplicationStatus) -> ApplicationStatus {
        explain::count(&self.plan(now), &mut status);
        status.escapes_enforcement = !self.supply.takes_orders() && self.rules.tenant_enforces;
        status.wait = explain::wait(&self.plan(now), quota, self.leaf);
        status
    }

    pub fn executor_statuses(&self, now: Time) -> Vec<ExecutorStatus> {
        explain::executors(&self.plan(now))
    }

    /// How many executors it will hold once every release is over and every pending allocation has started.
    pub fn entitled_executors(&self, now: Time) -> u32 {
        self.pools.iter().map(|(profile, pool)| self.plan(now).entitled(profile, pool)).sum()
    }
}

impl Consumer for Application {
    fn registration(&self) -> &Registration {
        &self.registration
    }

    fn leaf(&self) -> QueueId {
        self.leaf
    }

    fn priority(&self) -> i32 {
        self.model.settings.priority
    }

    fn next_generation(&self) -> u64 {
        self.mailbox.generation() + 1
    }

    fn wake_at(&mut self) -> &mut Time {
        &mut self.wake_at
    }

    fn catch_up(&mut self, cx: &mut Context) {
        let borrowing = cx.quota.borrowing(cx.now, self.leaf);
        for (profile, pool) in self.pools.iter_mut() {
            pool.meter.advance(cx, Metered { profile, shape: &pool.shape, borrowing });
        }
    }

    fn settle(&mut self, cx: &mut Context) -> QuotaUsage {
        let (now, contact) = (cx.now, self.connection.contact(cx.now));
        self.driver.iter_mut().for_each(|driver| driver.settle(now, contact));
        if !self.supply.takes_orders() && self.connection.is_connected() {
            self.note_would_grant(cx);
        }
        let profiles = self.pools.iter().len();
        for at in 0..profiles {
            let (profile, plan) = (self.pools.profile_at(at), self.plan(now));
            let (wanted, may_request) = (plan.wanted(profile), plan.may_request());
            self.supply.settle(cx, contact, &self.model, profile, wanted);
            let lacking = if may_request { wanted.saturating_sub(self.supply.granted(profile)) } else { 0 };
            let (activities, avoidable) = self.plan(now).activities(profile);
            let pool = self.pools.get_or_default(profile);
            pool.pending = pool.pending.min(lacking);
            if !cx.options.is_trace {
                pool.meter.set(now, activities, avoidable);
            }
        }
        cx.events.drain(..).for_each(|event| self.recorder.note(event));
        self.record_meters(cx, now);
        self.recorder.sample_and_store(cx, &plan!(self, now), now);
        self.plan(now).usage()
    }

    fn weight(&self) -> usize {
        self.pools.iter().len().div_ceil(4)
    }

    fn deadline(&self, cx: &Context) -> Time {
        let next_tick = if self.connection.is_connected() { self.policy.deadline() } else { Time::NEVER };
        let pools = self.pools.iter().map(|(_, pool)| pool.meter.deadline().min(pool.victims.deadline()));
        pools
            .fold(next_tick, Time::min)
            .min(self.connection.deadline(cx.now))
            .min(self.supply.deadline(cx, self.connection.contact(cx.now)))
            .min(self.driver.as_deref().map_or(Time::NEVER, |driver| driver.charge().deadline()))
            .min(self.releases.deadline())
            .min(self.recorder.deadline())
    }

    fn flush(&mut self, cx: &mut Context) {
        self.driver.iter_mut().for_each(|driver| driver.store(cx));
        for (profile, pool) in self.pools.iter_mut() {
            pool.victims.age(cx.now);
            if let Some((executors, overshoot)) =
                self.supply.charge_mut(profile).and_then(|it| it.take_unstored())
            {
                cx.record(Record::Charged {
                    app: cx.app,
                    profile,
                    shape: pool.shape.clone(),
                    executors,
                    overshoot,
                });
            }
        }
        // If the driver is away, its next snapshot has them sent again.
        let releases = self.releases.take_unsent();
        if self.connection.is_connected() {
            let must_acknowledge = self.supply.note_told(cx, &self.model);
            let plan = plan!(self, cx.now);
            self.recorder.note_counts(&plan);
            let summary = GrantSummary {
                executors: plan.profiles().map(|profile| (profile, self.supply.granted(profile))).collect(),
                starting_version: self
                    .supply
                    .managed()
                    .map_or(0, |managed| managed.containers().awaited_version()),
                wait: explain::wait(&plan, cx.quota, self.leaf),
            };
            // The grant goes before any release, or an attached application would replace the executors that it gives up.
            if self.supply.takes_orders() && (must_acknowledge || self.mailbox.is_news(&summary)) {
                self.recorder.note_wait(&summary.wait);
                let starting =
                    plan.profiles().flat_map(|profile| self.supply.awaited(profile, ExecutorId::MAX));
                self.mailbox.push_grant(summary, starting.collect());
            }
            releases.into_iter().for_each(|release| self.mailbox.push(Message::Release(release)));
        }
        if self.connection.is_heard() {
            let lost = self.supply.managed_mut().map(Managed::take_losses).unwrap_or_default();
            if !lost.is_empty() {
                self.mailbox.push(Message::Lost(lost));
            }
        }
        self.recorder.flush(cx, !self.supply.takes_orders());
        self.mailbox.send(cx);
    }

    fn configure(&mut self, cx: &Context, tenant: &Tenant) {
        let settings = tenant.ceilings.apply(self.rules.own_settings.clone());
        if std::mem::replace(&mut self.model.settings, settings) != self.model.settings {
            self.policy.wake(cx.now);
        }
        self.rules.migration = Migration::parse(&self.registration.conf, tenant.migrate).unwrap_or_default();
        self.rules.max_pending = cx.options.max_pending;
        self.rules.tenant_enforces = tenant.mode == Enforcement::Enforce;
        self.connection.configure(cx.options, tenant);
        let dimensions = cx.quota.dimensions();
        self.supply.measure(dimensions);
        self.driver.iter_mut().for_each(|driver| driver.measure(dimensions));
        for (_, pool) in self.pools.iter_mut() {
            pool.size = dimensions.size_of(&pool.shape);
            pool.meter.forget_borrowing();
        }
    }

    fn set_hold(&mut self, hold: Option<Wait>) {
        self.hold = hold;
    }

    fn needs_slot(&self, now: Time) -> bool {
        if self.has_ended() {
            return self.supply.containers().next().is_some();
        }
        !(self.connection.is_long_absent(now) && self.plan(now).holds_nothing())
    }

    fn handle_hello(&mut self, cx: &mut Context, is_returning: bool) {
        if is_returning {
            self.connection.leave(cx.now, ConnectionState::Returning);
            self.releases.take_unsent();
            self.supply.managed_mut().into_iter().for_each(|managed| managed.handle_return(cx));
        }
        let shape = &self.pools.get_or_default(ProfileId::DEFAULT).shape;
        self.mailbox.welcome(terms::default_parallelism(cx.quota, self.leaf, &self.model.settings, shape));
    }

    fn handle_disconnect(&mut self, cx: &mut Context) {
        self.connection.leave(cx.now, ConnectionState::Absent);
    }

    fn end(&mut self, cx: &mut Context, reason: EndReason) {
        if !self.has_ended() {
            cx.record(Record::Ended(cx.app, reason.clone()));
            self.mailbox.push(Message::Ended(reason));
            self.record_meters(cx, Time::NEVER);
            self.wind_down(cx);
        }
    }

    fn has_ended(&self) -> bool {
        self.connection.state() == ConnectionState::Ended
    }

    fn is_over(&self) -> bool {
        self.has_ended() && self.plan(Time::NEVER).holds_nothing()
    }

    fn request(&self, now: Time, size: Resources) -> Option<(ProfileId, u32)> {
        let plan = self.plan(now);
        // Profiles of one size take turns.
        let matching = plan.requests().filter(|request| request.2 == size);
        matching
            .min_by_key(|&(profile, ..)| plan.expected(profile))
            .map(|(profile, count, _)| (profile, count))
    }

    fn allocate(&mut self, profile: ProfileId, count: u32) {
        self.pools.get_mut(profile).into_iter().for_each(|pool| pool.pending += count);
    }

    fn pending(&self, profile: ProfileId) -> u32 {
        self.pools.get(profile).map_or(0, |pool| pool.pending)
    }

    fn size_of(&self, profile: ProfileId, count: u32) -> Resources {
        self.plan(Time::NEVER).size_of(profile, count)
    }

    fn next_start(&self, now: Time, profile: ProfileId) -> Option<Start> {
        self.plan(now).next_start(profile)
    }

    fn start(&mut self, cx: &mut Context, profile: ProfileId, count: u32, warm: &[ExecutorId]) {
        let Some(pool) = self.pools.get_mut(profile) else { return };
        pool.pending = pool.pending.saturating_sub(count);
        self.driver.iter_mut().for_each(|driver| driver.admit(cx.now));
        self.supply.grow(cx, &self.model, profile, count, warm);
        let starting =
            self.supply.granted(profile).saturating_sub(self.model.executors.count(profile).active);
        self.policy.note_granted(cx.now, profile, starting);
    }

    fn revoke(&mut self, profile: ProfileId, count: u32) {
        let count = if self.model.gang(profile) > 0 { u32::MAX } else { count };
        self.pools
            .get_mut(profile)
            .into_iter()
            .for_each(|pool| pool.pending = pool.pending.saturating_sub(count));
    }

    fn select_victim(&mut self, cx: &Context, offer: Reclaimable) {
        if let Some(driver) = self.driver.as_mut().filter(|driver| driver.size() == offer.size) {
            driver.is_selected = true;
            return;
        }
        let plan = self.plan(cx.now);
        let offering = self.pools.iter().filter(|(_, pool)| pool.size == offer.size);
        let easiest =
            offering.filter_map(|(profile, pool)| Some((plan.class(profile, pool)?, profile, pool)));
        let easiest = easiest.min_by_key(|&(class, profile, _)| (class, profile));
        let Some((class, profile, pool)) = easiest else { return };
        let count = if class == PreemptionClass::Gang { plan.entitled(profile, pool) } else { 1 };
        let pending = pool.pending;
        let mut victims = std::mem::take(&mut self.pools.get_or_default(profile).victims);
        (0..count).for_each(|_| victims.select(&self.plan(cx.now), profile, pending, class));
        self.pools.get_or_default(profile).victims = victims;
    }

    fn release_victims(&mut self, cx: &mut Context, cause: ReleaseCause) -> u32 {
        let (mut executors, mut unnamed) = (Vec::new(), 0);
        if let Some(driver) = self.driver.as_mut().filter(|driver| driver.is_selected) {
            driver.is_selected = false;
            driver.charge_mut().reclaim(cx.now, 1);
            // As with its executors, there is nothing to wait for.
            if !self.supply.takes_orders() {
                driver.charge_mut().force(cx.now, 1);
            }
            unnamed += 1;
        }
        for (profile, pool) in self.pools.iter_mut() {
            for victim in pool.victims.take() {
                match victim {
                    Victim::Pending => pool.pending = pool.pending.saturating_sub(1),
                    Victim::Unfilled => {
                        self.supply.shrink(cx, profile, None);
                        unnamed += 1;
                    }
                    Victim::Starting(_) | Victim::Executor(_) => executors.extend(victim.executor()),
                }
            }
        }
        let count = unnamed + executors.len() as u32;
        self.begin_gentle_releases(cx, executors, cause);
        count
    }

    fn spare_victims(&mut self) {
        self.driver.iter_mut().for_each(|driver| driver.is_selected = false);
        self.pools.iter_mut().for_each(|(_, pool)| pool.victims.spare());
    }

    fn leaving(&self, dimensions: &Dimensions, cutoff: Time) -> Vec<Leaving> {
        eviction::leaving(&self.plan(cutoff), dimensions, cutoff)
    }

    fn has_gang(&self) -> bool {
        self.pools.iter().any(|(profile, _)| self.model.gang(profile) > 0)
    }

    fn stopping(&self, dimensions: &Dimensions) -> Resources {
        eviction::stopping(&self.plan(Time::NEVER), dimensions)
    }

    fn force(&mut self, cx: &mut Context, holdings: &[Holding], cutoff: Time) {
        let mut grants = ByProfile::<u32>::default();
        for &holding in holdings {
            match holding {
                Holding::Container(id) => self.advance_release(cx, id, Input::Kill),
                Holding::Grant(profile) => *grants.get_or_default(profile) += 1,
                Holding::Driver => {
                    self.driver.iter_mut().for_each(|driver| driver.charge_mut().force(cx.now, 1))
                }
            }
        }
        for (profile, &count) in grants.iter() {
            let Eviction { kills, overshoot_at } =
                eviction::of_grant(&self.plan(cx.now), cx.options, profile, count, cutoff);
            self.supply.charge_mut(profile).into_iter().for_each(|charge| charge.force(overshoot_at, count));
            kills.into_iter().for_each(|(at, id)| self.advance_release(cx, id, Input::KillAt(at)));
        }
    }

    fn unadmitted(&self) -> Vec<Unadmitted> {
        self.plan(Time::NEVER).unadmitted().collect()
    }

    fn admit(&mut self, now: Time, holding: Holding, admission: Admission) {
        let charge = match holding {
            Holding::Grant(profile) => self.supply.charge_mut(profile),
            Holding::Driver => self.driver.as_deref_mut().map(Driver::charge_mut),
            Holding::Container(_) => None,
        };
        charge.into_iter().for_each(|charge| charge.admit(now, admission));
    }
}
