//! One application. It passes each input to the part that owns the state, and holds next to none itself.

mod connection;
mod data;
mod drains;
mod eviction;
mod explain;
mod fleet;
mod footprint;
mod idle;
mod meter;
mod plan;
mod pools;
mod recorder;
mod release;
mod releases;
mod rules;
mod starvation;
mod victims;
mod what_if;

pub use connection::SHORT_ABSENCE;
use connection::{Connection, ConnectionState};
use eviction::Eviction;
use fleet::Fleet;
use footprint::Footprint;
pub use plan::MAX_EXECUTORS;
use plan::Plan;
use pools::{Pool, Pools};
use recorder::TimelineRecorder;
use release::Input;
use rules::Rules;
use starvation::{Remedy, Starvation};
use victims::Victim;

use crate::by_profile::ByProfile;
use crate::conf::{Profile, ProfileRequest};
use crate::consumer::{Consumer, Holding, Leaving, Start, Unadmitted};
use crate::context::Context;
use crate::directory::Directory;
use crate::history::RunHistory;
use crate::ids::{ExecutorId, ProfileId};
use crate::mailbox::{GrantSummary, Mailbox};
use crate::model::{Event, Model, Snapshot, SnapshotPart};
use crate::options::Options;
use crate::output::{Message, Record, ReleaseMode};
use crate::policy::{self, Policy};
use crate::quota::{PreemptionClass, QueueId, QuotaTree, QuotaUsage, Reclaimable};
use crate::reasons::{EndReason, Refusal, ReleaseCause, Wait, Warning};
use crate::recovery::RecoveredApplication;
use crate::registration::Registration;
use crate::resources::{Dimensions, Resources};
use crate::status::{ApplicationStatus, ExecutorStatus};
use crate::supply::{Admission, ContainerOutcome, Driver, DriverView, Managed, Supply};
use crate::tenants::Tenant;
use crate::terms::{self, Terms};
use crate::time::{Millis, Time};
use crate::timeline::{Timeline, TimelineEvent};

/// A tick visits every executor. With more than this, ticks come less often than each 100 ms.
const RESTS_ABOVE: usize = 20_000;
const EXECUTORS_PER_MILLISECOND_OF_REST: usize = 200;

#[derive(Clone, Debug)]
pub struct Application {
    registration: Registration,
    leaf: QueueId,
    rules: Rules,
    connection: Connection,
    mailbox: Mailbox,
    policy: Box<dyn Policy>,
    fleet: Fleet,
    driver: Option<Box<Driver>>,
    pools: Pools,
    recorder: TimelineRecorder,
    hold: Option<Wait>,
    starvation: Starvation,
    wake_at: Time,
    rests_until: Time,
    footprint: Footprint,
}

/// Borrows all that a [`Plan`] reads, and so leaves the mailbox and the recorder free to change.
macro_rules! plan {
    ($app:ident, $now:expr) => {
        Plan {
            now: $now,
            model: $app.fleet.model(),
            policy: &*$app.policy,
            connection: &$app.connection,
            supply: $app.fleet.supply(),
            driver: $app.driver.as_deref(),
            pools: &$app.pools,
            releases: $app.fleet.releases(),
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
        let mut pools = Pools::default();
        pools.add(ProfileId::DEFAULT, &terms.profile.shape, dimensions);
        let supply = Supply::new(registration.mode);
        Self {
            registration,
            leaf,
            rules: Rules::new(terms.settings),
            connection: Connection::new(now),
            mailbox: Mailbox::new(now),
            policy: policy::new(now, tenant.policy, &settings, earlier),
            fleet: Fleet::new(supply, settings, terms.profile),
            driver: terms.driver.map(|shape| Box::new(Driver::new(shape, dimensions))),
            pools,
            recorder: TimelineRecorder::default(),
            hold: None,
            starvation: Starvation::default(),
            wake_at: Time::NEVER,
            rests_until: Time::default(),
            footprint: Footprint::default(),
        }
    }

    /// Charges all of it that may still exist.
    pub fn recover(&mut self, cx: &mut Context, stored: RecoveredApplication) {
        self.policy.resume(cx.now, &self.fleet.model().settings);
        self.connection.recover(cx.now, stored.absence);
        self.fleet.supply_mut().recover(cx, &stored);
        self.driver.iter_mut().for_each(|driver| driver.recover(!stored.driver_is_overshoot));
        self.pools.recover(&stored, cx.quota.dimensions());
        self.recorder = TimelineRecorder::resumed(stored.timeline);
        self.catch_up(cx);
        if stored.ended {
            self.connection.end(cx.now);
            self.fleet.wind_down(cx);
        }
    }

    fn plan(&self, now: Time) -> Plan<'_> {
        plan!(self, now)
    }

    pub fn model(&self) -> &Model {
        self.fleet.model()
    }

    /// How many its driver reports.
    pub fn executors(&self) -> usize {
        self.model().executors.iter().len()
    }

    pub fn supply(&self) -> &Supply {
        self.fleet.supply()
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
        self.mailbox.warn(warning);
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
        let signal = self.fleet.model_mut().apply(now, event);
        self.policy.observe(now, event, signal, self.fleet.model());
    }

    pub fn handle_events(&mut self, cx: &mut Context, events: &[Event]) {
        for event in events {
            match *event {
                Event::ExecutorAdded(id, profile) if !self.register(cx, id, profile) => {}
                Event::ExecutorAdded(id, _) => {
                    self.take_in(cx.now, event);
                    self.fleet.follow_release(cx, id);
                }
                Event::ExecutorsRequested(count) => self.request_executors(cx.now, count),
                Event::MigrationFailed(id) => self.fleet.advance_release(cx, id, Input::MigrationFailed),
                Event::ExecutorRemoved(id) => {
                    self.fleet.note_loss(cx, id, true);
                    self.fleet.supply_mut().stop(cx, id);
                    self.take_in(cx.now, event);
                    self.fleet.follow_release(cx, id);
                }
                _ => self.take_in(cx.now, event),
            }
        }
    }

    fn request_executors(&mut self, now: Time, count: u32) {
        self.rules.request_executors(count);
        self.apply_rules(now);
    }

    fn apply_rules(&mut self, now: Time) {
        let settings = self.rules.settings();
        if settings != self.model().settings {
            self.fleet.model_mut().settings = settings;
            self.policy.wake(now);
        }
    }

    /// Says whether the executor is one that the application may have.
    fn register(&mut self, cx: &mut Context, id: ExecutorId, profile: ProfileId) -> bool {
        self.model().profiles.contains_key(&profile)
            && self.fleet.register(cx, self.connection.is_recovered(), id, profile)
    }

    /// Whether a snapshot would decide the fate of releases that were begun on an earlier connection.
    pub fn has_orphaned_releases(&self) -> bool {
        !self.connection.is_connected() && !self.fleet.releases().is_empty()
    }

    pub fn handle_snapshot(&mut self, cx: &mut Context, mut snapshot: Snapshot, may_keep: bool) {
        snapshot.executors.retain(|state| self.register(cx, state.id, state.profile));
        if let Some(count) = snapshot.requested_executors {
            self.request_executors(cx.now, count);
        }
        let reconnected = (!self.connection.is_connected()).then_some(may_keep);
        self.fleet.replace(cx, snapshot, self.connection.is_recovered(), reconnected);
        self.policy.resync(cx.now, self.fleet.model());
        self.connection.handle_snapshot(cx);
    }

    pub fn handle_snapshot_part(&mut self, now: Time, part: &SnapshotPart) {
        self.fleet.model_mut().add_part(part);
        self.policy.wake(now);
    }

    pub fn handle_hosts(&mut self, hosts: &[(ExecutorId, String)]) {
        hosts.iter().for_each(|(executor, host)| self.fleet.model_mut().set_host(*executor, host.clone()));
    }

    /// Whether so many task events have come since the limits were last checked that they should be again.
    pub fn may_have_grown(&mut self, events: usize) -> bool {
        self.footprint.note_events(events)
    }

    /// Counts its memory against its token's, and says why it must end for what its driver has reported, if it must.
    pub fn check_limits(&mut self, directory: &mut Directory, options: &Options) -> Option<EndReason> {
        self.footprint.check(&self.fleet, &self.registration.token, directory, options)
    }

    pub fn counted_bytes(&self) -> usize {
        self.footprint.counted_bytes()
    }

    /// The driver has a resource profile beside the default one.
    pub fn handle_profile(&mut self, cx: &mut Context, profile: ProfileId, request: ProfileRequest) {
        if !self.fleet.model().settings.dynamic || self.fleet.model().profiles.contains_key(&profile) {
            return;
        }
        let spec = terms::profile(&self.registration, request).and_then(|spec| {
            match self.pools.get(profile) {
                // What it had before a restart stands, whatever the caps have become.
                Some(pool) if pool.shape == spec.shape || self.supply().managed().is_none() => {
                    return Ok(Profile { shape: pool.shape.clone(), ..spec });
                }
                Some(_) => return Err(Refusal::ProfileChanged),
                None if self.fleet.supply().is_enforced() => {
                    let driver = self.driver.as_deref().map(Driver::shape);
                    terms::check_fits(cx.quota, self.leaf, &self.registration, &spec.shape, driver)?;
                }
                None => {}
            }
            Ok(spec)
        });
        match spec {
            Ok(spec) => {
                self.pools.add(profile, &spec.shape, cx.quota.dimensions());
                self.fleet.model_mut().profiles.insert(profile, spec);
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
        accepted.iter().for_each(|&id| self.fleet.advance_release(cx, id, Input::Accepted(mode)));
        if mode == ReleaseMode::Resume && may_keep {
            accepted.iter().for_each(|&id| self.fleet.keep_blocked(cx, id));
        }
        let refusal =
            if mode == ReleaseMode::Migrate { Input::CopyRefused } else { Input::Declined { may_keep } };
        declined.iter().for_each(|&id| self.fleet.advance_release(cx, id, refusal));
        self.policy.wake(cx.now);
    }

    pub fn handle_grant_applied(&mut self, cx: &Context, generation: u64) {
        let (supply, model) = self.fleet.supply_and_model();
        let starts_end = cx.now + self.rules.settle_time;
        supply.handle_grant_applied(model, generation.min(self.mailbox.generation()), starts_end);
    }

    /// Has its containers take in what the cluster manager says of them.
    pub fn handle_container_news(
        &mut self,
        cx: &mut Context,
        news: impl FnOnce(&mut Managed, &mut Context, DriverView) -> ContainerOutcome,
    ) {
        let (supply, model) = self.fleet.supply_and_model();
        let driver = DriverView { model, is_connected: self.connection.is_connected() };
        let Some(managed) = supply.managed_mut() else { return };
        let ContainerOutcome { lost, exited_cleanly, end } = news(managed, cx, driver);
        if !lost.is_empty() || !managed.terminating().is_empty() {
            self.policy.wake(cx.now);
        }
        for id in lost {
            // Executors also exit cleanly just before their driver says goodbye, and then nothing is lost.
            if !exited_cleanly || self.model().executors.get(id).is_some_and(|it| it.running > 0) {
                self.fleet.note_loss(cx, id, false);
            }
            self.fleet.lose(cx, id);
        }
        if let Some(reason) = end {
            self.end(cx, reason);
        }
    }

    // Releases.

    fn can_be_asked(&self) -> bool {
        self.connection.is_connected() && self.supply().is_enforced()
    }

    /// Returns how many of its executors are there.
    pub fn drain_host(&mut self, cx: &mut Context, host: &str) -> usize {
        if self.can_be_asked() { self.fleet.drain_host(cx, host) } else { 0 }
    }

    pub fn has_blocked_releases(&self) -> bool {
        self.fleet.has_blocked_releases()
    }

    pub fn cancel_blocked_releases(&mut self, cx: &mut Context) {
        self.fleet.cancel_blocked_releases(cx);
    }

    /// Begins to release the executors that no cap has admitted, and says how many. Those stay that a guarantee's
    /// pending allocation is about to admit.
    pub fn release_overshoot(&mut self, cx: &mut Context) -> usize {
        if !self.can_be_asked() || self.model().is_partial() {
            return 0;
        }
        let covered = |pool: &Pool| cx.quota.guaranteed_count(self.leaf, pool.size).min(pool.pending);
        let spared: Vec<_> = self.pools.iter().map(|(profile, pool)| (profile, covered(pool))).collect();
        self.fleet.release_overshoot(cx, spared.into_iter())
    }

    /// A policy asks only for what its tasks lack, and so not for the executors that a returning driver still has.
    /// If some of those are overshoot, the pool wants the ones that hold tasks or data, as far as a guarantee covers them.
    fn shelter_overshoot(&mut self, quota: &QuotaTree, profile: ProfileId) {
        let (count, staying) = (self.model().executors.count(profile), self.supply().staying(profile));
        let has_overshoot = count.active > staying && self.can_be_asked();
        let Some(pool) = self.pools.get_mut(profile) else { return };
        pool.sheltered = 0;
        if has_overshoot {
            let covered = staying.saturating_add(quota.guaranteed_count(self.leaf, pool.size));
            pool.sheltered = count.in_use().min(count.active).min(covered);
        }
    }

    /// Whether `guarantee` names a resource of every executor that is leaving.
    pub fn releases_only_what_is_in(&self, guarantee: Resources) -> bool {
        let is_leaving =
            |profile| self.model().executors.count(profile).active < self.supply().charged(profile);
        self.pools.iter().all(|(profile, pool)| pool.size.overlaps(guarantee) || !is_leaving(profile))
    }

    pub fn overshoot_leaving_since(&self) -> impl Iterator<Item = Time> {
        eviction::overshoot_leaving_since(self.plan(Time::NEVER))
    }

    pub fn kill_overshoot(&mut self, cx: &mut Context, cutoff: Time) {
        for id in eviction::of_overshoot(&self.plan(cx.now), cutoff) {
            self.fleet.advance_release(cx, id, Input::Kill);
        }
    }

    // Time.

    /// Whether [`Application::handle_deadline`] has to know if releases may be called off.
    pub fn has_release_timeouts(&self, now: Time) -> bool {
        self.fleet.releases().next_timeout() <= now
    }

    pub fn handle_deadline(&mut self, cx: &mut Context, may_keep: bool) {
        if self.connection.orphaned_at() <= cx.now {
            return self.end(cx, EndReason::Orphaned(cx.options.orphan_timeout));
        }
        self.connection.store_absence_if_due(cx);
        if self.fleet.handle_deadline(cx, may_keep) {
            self.policy.wake(cx.now);
        }
        if self.next_tick() <= cx.now {
            self.tick(cx);
        }
        self.pools.iter_mut().for_each(|(_, pool)| pool.victims.handle_deadline(cx.now));
        if self.fleet.supply().deadline(cx, self.connection.contact(cx.now)) <= cx.now {
            self.expire_starts(cx);
        }
    }

    /// Unwanted containers are cancelled through the driver, because one may register and get a task at any moment.
    fn expire_starts(&mut self, cx: &mut Context) {
        for profile in self.plan(cx.now).profiles().collect::<Vec<_>>() {
            self.handle_container_news(cx, |managed, cx, driver| ContainerOutcome {
                end: managed.expire_starts(cx, driver, profile),
                ..ContainerOutcome::default()
            });
            let wanted = self.plan(cx.now).wanted(profile);
            let unwanted =
                self.fleet.supply().managed().map(|managed| managed.unwanted(cx.now, profile, wanted));
            self.fleet.release(cx, unwanted.unwrap_or_default(), ReleaseMode::IfIdle, ReleaseCause::Unwanted);
        }
    }

    pub fn next_tick(&self) -> Time {
        if self.connection.is_connected() && !self.model().is_partial() {
            self.policy.deadline().max(self.rests_until)
        } else {
            Time::NEVER
        }
    }

    fn tick(&mut self, cx: &mut Context) {
        if self.executors() > RESTS_ABOVE {
            self.rests_until = cx.now + Millis((self.executors() / EXECUTORS_PER_MILLISECOND_OF_REST) as u64);
        }
        let others_wait = cx.quota.others_wait(self.leaf);
        let mut overdue =
            self.policy.tick(cx.now, self.fleet.model(), self.rules.migration.shuffle, others_wait);
        if !self.fleet.supply().is_enforced() {
            let releasable = what_if::releasable(&self.plan(cx.now), overdue);
            let released = what_if::release(&mut self.fleet, releasable);
            for (cause, ids) in idle::by_cause(&self.plan(cx.now), released) {
                cx.events.extend((!ids.is_empty()).then_some(TimelineEvent::WouldRelease(ids, cause)));
            }
            return;
        }
        let plan = self.plan(cx.now);
        if overdue.is_empty() && plan.profiles().any(|profile| plan.lacks_gang(profile)) {
            let next;
            (overdue, next) = policy::timed_out(cx.now, self.fleet.model());
            self.fleet.releases_mut().retry_at(next);
        }
        self.warn_of_cache(cx.now);
        self.pools.iter_mut().for_each(|(_, pool)| pool.victims.reconsider());
        if self.fleet.releases_mut().is_paused(cx.now) {
            return;
        }
        self.evacuate(cx);
        self.relieve_starvation(cx);
        if !self.fleet.releases().is_migrating() && !self.fleet.releases().is_empty() {
            for (id, input) in drains::next_steps(&self.plan(cx.now)) {
                self.fleet.advance_release(cx, id, input);
            }
            let next_offer = drains::next_offer(&self.plan(cx.now));
            self.fleet.releases_mut().retry_at(next_offer);
        }
        if !self.fleet.releases().is_migrating() && !overdue.is_empty() {
            let idle = idle::select(&self.plan(cx.now), overdue, !cx.options.is_trace);
            self.fleet.releases_mut().retry_at(idle.retry_at);
            for (mode, ids) in [(ReleaseMode::Cordon, idle.to_drain), (ReleaseMode::IfIdle, idle.to_dismiss)]
            {
                for (cause, ids) in idle::by_cause(&self.plan(cx.now), ids) {
                    self.fleet.release(cx, ids, mode, cause);
                }
            }
        }
    }

    fn relieve_starvation(&mut self, cx: &mut Context) {
        match self.starvation.check(&plan!(self, cx.now), cx.quota, self.leaf) {
            Some(Remedy::Displace(ids, cause)) => self.fleet.release_gently(cx, ids, cause),
            Some(Remedy::Fail { profile, barrier_tasks, impasse, is_new }) => {
                cx.events.extend(is_new.then(|| TimelineEvent::Impasse(impasse.clone())));
                self.mailbox.push(Message::Impasse { profile, barrier_tasks, impasse });
            }
            None => {}
        }
        self.fleet.releases_mut().retry_at(self.starvation.deadline());
    }

    /// Drains the executors that are about to be lost. Their replacements start meanwhile, if there is capacity.
    fn evacuate(&mut self, cx: &mut Context) {
        self.fleet.release_terminating(cx);
        let (due, next) = drains::evacuations(&self.plan(cx.now));
        due.into_iter()
            .for_each(|id| self.fleet.advance_release(cx, id, Input::Migrate { keeps_cache: false }));
        self.fleet.releases_mut().retry_at(next);
    }

    fn warn_of_cache(&mut self, now: Time) {
        if self.mailbox.has_warned_of_cache() {
            return;
        }
        match idle::kept_by_cache(&self.plan(now)) {
            (0, next) => self.fleet.releases_mut().retry_at(next),
            (kept, _) => self.warn(Warning::CacheKeepsExecutors(kept)),
        }
    }

    /// Stores the last of it. Says whether the adapter has yet to clean up after it.
    pub fn close(&mut self, cx: &mut Context) -> bool {
        self.catch_up(cx);
        self.pools.record_meters(cx, self.leaf, Time::NEVER);
        self.recorder.sample_and_store(cx, &plan!(self, cx.now), Time::NEVER);
        self.flush(cx);
        self.fleet.supply_mut().close(cx)
    }

    // Reports.

    pub fn status(&self, now: Time, quota: &QuotaTree, mut status: ApplicationStatus) -> ApplicationStatus {
        explain::count(&self.plan(now), &mut status);
        status.escapes_enforcement = !self.fleet.supply().is_enforced() && self.rules.tenant_enforces;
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
        self.fleet.model().settings.priority
    }

    fn next_generation(&self) -> u64 {
        self.mailbox.generation() + 1
    }

    fn wake_at(&mut self) -> &mut Time {
        &mut self.wake_at
    }

    fn catch_up(&mut self, cx: &mut Context) {
        self.pools.advance_meters(cx, self.leaf);
    }

    fn settle(&mut self, cx: &mut Context) -> QuotaUsage {
        let (now, contact) = (cx.now, self.connection.contact(cx.now));
        self.driver.iter_mut().for_each(|driver| driver.settle(now, contact));
        if !self.fleet.supply().is_enforced() && self.connection.is_connected() {
            let plan = self.plan(now);
            let wanted = plan.profiles().map(|profile| plan.wanted(profile)).collect();
            let driver = self.driver.as_deref().map_or(Resources::ZERO, Driver::size);
            let capacity = cx.quota.capacity_if_attached(self.leaf) - driver;
            what_if::grant(now, &mut self.fleet, &mut *self.policy, &self.pools, wanted, capacity);
        }
        let profiles = self.pools.iter().len();
        for at in 0..profiles {
            let profile = self.pools.profile_at(at);
            self.shelter_overshoot(cx.quota, profile);
            let plan = self.plan(now);
            let (wanted, may_request) = (plan.wanted(profile), plan.may_request());
            let (supply, model) = self.fleet.supply_and_model();
            supply.settle(cx, contact, model, profile, wanted);
            let lacking =
                if may_request { wanted.saturating_sub(self.fleet.supply().granted(profile)) } else { 0 };
            let (activities, avoidable) = self.plan(now).activities(profile);
            let Some(pool) = self.pools.get_mut(profile) else { continue };
            pool.pending = pool.pending.min(lacking);
            if !cx.options.is_trace {
                pool.meter.set(now, activities, avoidable);
            }
        }
        cx.events.drain(..).for_each(|event| self.recorder.note(event));
        let is_final = self.has_ended() && self.supply().containers().next().is_none();
        self.pools.record_meters(cx, self.leaf, if is_final { Time::NEVER } else { now });
        self.recorder.sample_and_store(cx, &plan!(self, now), now);
        self.plan(now).usage()
    }

    fn weight(&self) -> usize {
        self.pools.iter().len().div_ceil(4)
    }

    fn deadline(&self, cx: &Context) -> Time {
        self.next_tick()
            .min(self.pools.deadline())
            .min(self.connection.deadline(cx.now))
            .min(self.fleet.supply().deadline(cx, self.connection.contact(cx.now)))
            .min(self.driver.as_deref().map_or(Time::NEVER, |driver| driver.charge().deadline()))
            .min(self.fleet.releases().deadline())
            .min(self.mailbox.deadline(cx.now))
            .min(self.recorder.deadline())
    }

    fn flush(&mut self, cx: &mut Context) {
        self.driver.iter_mut().for_each(|driver| driver.store(cx));
        self.pools.iter_mut().for_each(|(_, pool)| pool.victims.age(cx.now));
        self.pools.record_charges(cx, self.fleet.supply_mut());
        // If the driver is away, its next snapshot has them sent again.
        let releases = self.fleet.releases_mut().take_unsent();
        if self.connection.is_connected() {
            let (supply, model) = self.fleet.supply_and_model();
            let must_acknowledge = supply.note_told(cx, model);
            let plan = plan!(self, cx.now);
            self.recorder.note_counts(&plan);
            let summary = GrantSummary {
                executors: plan
                    .profiles()
                    .map(|profile| (profile, self.fleet.supply().granted(profile)))
                    .collect(),
                starting_version: self
                    .fleet
                    .supply()
                    .managed()
                    .map_or(0, |managed| managed.containers().awaited_version()),
                wait: explain::wait(&plan, cx.quota, self.leaf),
            };
            // The grant goes before any release, or an attached application would replace the executors that it gives up.
            if self.fleet.supply().is_enforced()
                && (must_acknowledge || self.mailbox.should_send(cx.now, &summary))
            {
                self.recorder.note_wait(&summary.wait);
                let starting =
                    plan.profiles().flat_map(|profile| self.fleet.supply().awaited(profile, ExecutorId::MAX));
                self.mailbox.push_grant(cx.now, summary, starting.collect());
            }
            releases.into_iter().for_each(|release| self.mailbox.push(Message::Release(release)));
        }
        self.recorder.flush(cx, &mut self.mailbox, !self.fleet.supply().is_enforced());
        if self.connection.is_heard() {
            self.mailbox.push_losses();
            let lost = self.fleet.supply_mut().managed_mut().map(Managed::take_losses).unwrap_or_default();
            if !lost.is_empty() {
                self.mailbox.push(Message::Lost(lost));
            }
        }
        self.mailbox.send(cx);
    }

    fn configure(&mut self, cx: &Context, tenant: &Tenant) {
        self.rules.configure(&self.registration, tenant, cx.options);
        self.apply_rules(cx.now);
        self.connection.configure(cx.options, tenant);
        let dimensions = cx.quota.dimensions();
        self.fleet.supply_mut().measure(dimensions);
        self.driver.iter_mut().for_each(|driver| driver.measure(dimensions));
        self.pools.measure(dimensions);
    }

    fn set_hold(&mut self, hold: Option<Wait>) {
        self.hold = hold;
    }

    fn needs_slot(&self, now: Time) -> bool {
        if self.has_ended() {
            return self.fleet.supply().containers().next().is_some();
        }
        !(self.connection.is_long_absent(now) && self.plan(now).holds_nothing())
    }

    fn handle_hello(&mut self, cx: &mut Context, is_returning: bool) {
        if is_returning {
            self.connection.leave(cx.now, ConnectionState::Returning);
            self.fleet.releases_mut().take_unsent();
            self.fleet.supply_mut().managed_mut().into_iter().for_each(|managed| managed.handle_return(cx));
        }
        if let Some(pool) = self.pools.get(ProfileId::DEFAULT) {
            let settings = &self.fleet.model().settings;
            self.mailbox.welcome(terms::welcome(cx.quota, self.leaf, settings, &pool.shape));
        }
    }

    fn handle_disconnect(&mut self, cx: &mut Context) {
        self.connection.leave(cx.now, ConnectionState::Absent);
    }

    fn end(&mut self, cx: &mut Context, reason: EndReason) {
        if !self.has_ended() {
            cx.record(Record::Ended(cx.app, reason.clone()));
            // YARN starts an attempt only when the containers of the one before have gone.
            let has_gone = matches!(reason, EndReason::Superseded(_)) && !self.connection.is_connected();
            self.mailbox.push(Message::Ended(reason));
            self.connection.end(cx.now);
            if has_gone {
                self.connection.skip_exit_time();
            }
            self.fleet.wind_down(cx);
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
        self.pools.set_pending(profile, self.pools.pending(profile) + count);
    }

    fn pending(&self, profile: ProfileId) -> u32 {
        self.pools.pending(profile)
    }

    fn size_of(&self, profile: ProfileId, count: u32) -> Resources {
        self.plan(Time::NEVER).size_of(profile, count)
    }

    fn next_start(&self, now: Time, profile: ProfileId) -> Option<Start> {
        self.plan(now).next_start(profile)
    }

    fn start(&mut self, cx: &mut Context, profile: ProfileId, count: u32, warm: &[ExecutorId]) {
        self.pools.set_pending(profile, self.pools.pending(profile).saturating_sub(count));
        self.driver.iter_mut().for_each(|driver| driver.admit(cx.now));
        let (supply, model) = self.fleet.supply_and_model();
        supply.grow(cx, model, profile, count, warm);
        let starting = supply.granted(profile).saturating_sub(model.executors.count(profile).active);
        self.policy.note_granted(cx.now, profile, starting);
    }

    fn revoke(&mut self, profile: ProfileId, count: u32) {
        let count = if self.fleet.model().gang(profile) > 0 { u32::MAX } else { count };
        self.pools.set_pending(profile, self.pools.pending(profile).saturating_sub(count));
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
        let Some(pool) = self.pools.get_mut(profile) else { return };
        let (pending, mut victims) = (pool.pending, std::mem::take(&mut pool.victims));
        (0..count).for_each(|_| victims.select(&self.plan(cx.now), profile, pending, class));
        if let Some(pool) = self.pools.get_mut(profile) {
            pool.victims = victims;
        }
    }

    fn release_victims(&mut self, cx: &mut Context, cause: ReleaseCause) -> u32 {
        let (mut executors, mut unnamed) = (Vec::new(), 0);
        if let Some(driver) = self.driver.as_mut().filter(|driver| driver.is_selected) {
            driver.is_selected = false;
            driver.charge_mut().reclaim(cx.now, 1);
            // As with its executors, there is nothing to wait for.
            if !self.fleet.supply().is_enforced() {
                driver.charge_mut().force(cx.now, 1);
            }
            unnamed += 1;
        }
        for (profile, pool) in self.pools.iter_mut() {
            for victim in pool.victims.take() {
                match victim {
                    Victim::Pending => pool.pending = pool.pending.saturating_sub(1),
                    Victim::Unfilled => {
                        self.fleet.supply_mut().shrink(cx, profile, None);
                        unnamed += 1;
                    }
                    Victim::Starting(_) | Victim::Executor(_) => executors.extend(victim.executor()),
                }
            }
        }
        let count = unnamed + executors.len() as u32;
        self.fleet.release_gently(cx, executors, cause);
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
        self.pools.iter().any(|(profile, _)| self.fleet.model().gang(profile) > 0)
    }

    fn stopping(&self, dimensions: &Dimensions) -> Resources {
        eviction::stopping(&self.plan(Time::NEVER), dimensions)
    }

    fn force(&mut self, cx: &mut Context, holdings: &[Holding], cutoff: Time) {
        let mut grants = ByProfile::<u32>::default();
        for &holding in holdings {
            match holding {
                Holding::Container(id) => self.fleet.advance_release(cx, id, Input::Kill),
                Holding::Grant(profile) => *grants.get_or_default(profile) += 1,
                Holding::Driver => {
                    self.driver.iter_mut().for_each(|driver| driver.charge_mut().force(cx.now, 1))
                }
            }
        }
        for (profile, &count) in grants.iter() {
            let Eviction { kills, overshoot_at } =
                eviction::of_grant(&self.plan(cx.now), cx.options, profile, count, cutoff);
            self.fleet
                .supply_mut()
                .charge_mut(profile)
                .into_iter()
                .for_each(|charge| charge.force(overshoot_at, count));
            kills.into_iter().for_each(|(at, id)| self.fleet.advance_release(cx, id, Input::KillAt(at)));
        }
    }

    fn unadmitted(&self) -> Vec<Unadmitted> {
        self.plan(Time::NEVER).unadmitted().collect()
    }

    fn admit(&mut self, now: Time, holding: Holding, admission: Admission) {
        let charge = match holding {
            Holding::Grant(profile) => self.fleet.supply_mut().charge_mut(profile),
            Holding::Driver => self.driver.as_deref_mut().map(Driver::charge_mut),
            Holding::Container(_) => None,
        };
        charge.into_iter().for_each(|charge| charge.admit(now, admission));
    }
}
