//! The engine's inputs and outputs. It routes each input to the part that owns the state, and decides nothing.

use std::collections::BTreeSet;

use crate::application::Application;
use crate::conf::ProfileRequest;
use crate::consumer::Consumer;
use crate::context::Context;
use crate::directory::Directory;
use crate::history::{self, History};
use crate::ids::{AppId, ContainerId, ExecutorId, ProfileId};
use crate::model::{Event, Snapshot, SnapshotPart};
use crate::options::Options;
use crate::output::{Effect, Output, Record, ReleaseMode};
use crate::quota::{QueueId, QuotaTree};
use crate::reasons::{ContainerEvent, EndReason, LaunchError, Refusal};
use crate::recovery::Recovered;
use crate::registration::{Arrival, Registration};
use crate::scheduler::{
    AdmissionQueue, Agenda, Applications, Books, Cluster, ContainerNews, Scheduler, Ticket,
};
use crate::status::{ApplicationStatus, Explanation, TenantStatus};
use crate::supply;
use crate::tenants::{CLUSTER, TenantSpec, Tenants, path_up};
use crate::terms::{self, Terms};
use crate::time::Time;
use crate::views::View;
use crate::warm::WarmPools;

/// Decides for all applications of one cluster.
///
/// Feed it with the `handle_*` methods, whose `now` must never go back. Then call [`Engine::poll_output`], and
/// carry that output out before polling again. Call [`Engine::handle_deadline`] at [`Engine::poll_deadline`], and
/// poll after that too. Input about an application or container that it does not know is ignored.
#[derive(Clone, Debug)]
pub struct Engine {
    options: Options,
    tenants: Tenants,
    quota: QuotaTree,
    apps: Applications,
    directory: Directory,
    agenda: Agenda,
    queue: AdmissionQueue,
    scheduler: Scheduler,
    warm: WarmPools,
    history: History,
    /// How many applications have been forgotten and not yet cleaned up.
    cleaning: usize,
    out: Output,
}

impl Engine {
    pub fn new(tenants: Tenants, options: Options) -> Self {
        let mut quota = QuotaTree::new(&tenants);
        Self {
            options,
            tenants,
            warm: WarmPools::new(&mut quota),
            quota,
            apps: Applications::default(),
            directory: Directory::default(),
            agenda: Agenda::default(),
            queue: AdmissionQueue::default(),
            scheduler: Scheduler::default(),
            history: History::default(),
            cleaning: 0,
            out: Output::default(),
        }
    }

    fn split(&mut self, now: Time) -> (Cluster<'_>, &mut Scheduler) {
        let Self { options, tenants, quota, apps, agenda, queue, scheduler, warm, out, .. } = self;
        (
            Cluster {
                tenants,
                apps,
                queue,
                warm,
                books: Books { now, options, quota, agenda, out, effort: 0 },
            },
            scheduler,
        )
    }

    fn cluster(&mut self, now: Time) -> Cluster<'_> {
        self.split(now).0
    }

    fn view(&self) -> View<'_> {
        View { tenants: &self.tenants, quota: &self.quota, apps: &self.apps, queue: &self.queue }
    }

    /// Charges all that may still exist. Call it before any driver is heard, and follow it with a listing.
    pub fn handle_recovery(&mut self, now: Time, mut recovered: Recovered) -> Result<(), Refusal> {
        self.directory.reserve_ids_until(recovered.last_app);
        recovered.paused_tenants.iter().for_each(|tenant| self.queue.set_paused(tenant, true));
        for stored in &recovered.applications {
            self.tenants.keep(&stored.registration.tenant, &|name| recovered.last_spec(name));
        }
        self.apply_limits(now, &recovered.tenants);
        let mut cluster = self.cluster(now);
        cluster.warm.recover(&mut cluster.books.warm_context(), &recovered);
        recovered.history.into_iter().for_each(|(key, run)| self.history.insert(key, run));

        // Those that hold executors have their slots whatever the limits have become, and so before the others.
        recovered.applications.sort_by_key(|stored| stored.executors() == 0);
        for mut stored in recovered.applications {
            let (id, is_running, who) =
                (stored.id, stored.executors() > 0, std::mem::take(&mut stored.registration));
            let (terms, leaf) = (Terms::stored(&who)?, self.add_leaf(id, &who)?);
            self.add_application(now, id, who, terms, leaf);
            self.cluster(now).enter(id, is_running, |app, cx| app.recover(cx, stored));
        }
        Ok(())
    }

    /// Returns the applications that lose executors by it, and how many. To try it out, do it to a clone.
    pub fn handle_reload(
        &mut self,
        now: Time,
        mut tenants: Tenants,
        options: Options,
    ) -> Vec<(ApplicationStatus, u32)> {
        self.share_out_fully(now);
        let mut before: Vec<_> =
            self.apps.iter().map(|(&id, app)| (id, app.entitled_executors(now))).collect();
        before.sort_unstable();
        let last_spec =
            |name: &str| self.tenants.get(name).map_or_else(|| TenantSpec::named(name), |it| it.spec.clone());
        self.view()
            .consumers()
            .for_each(|(_, consumer)| tenants.keep(&consumer.registration().tenant, &last_spec));
        self.options = options;
        let stored = std::mem::replace(&mut self.tenants, tenants).specs();
        self.apply_limits(now, &stored);
        self.share_out_fully(now);

        let loss = |(id, before): (AppId, u32)| match before
            .saturating_sub(self.apps.get(&id)?.entitled_executors(now))
        {
            0 => None,
            lost => Some((self.application_status(now, id)?, lost)),
        };
        before.into_iter().filter_map(loss).collect()
    }

    fn apply_limits(&mut self, now: Time, stored: &[TenantSpec]) {
        if self.tenants.specs() != stored {
            self.out.records.push((now, Record::Tenants(self.tenants.specs())));
        }
        self.cluster(now).apply_limits();
    }

    fn share_out_fully(&mut self, now: Time) {
        let (mut cluster, scheduler) = self.split(now);
        scheduler.share_out_fully(&mut cluster);
    }

    /// A driver has connected, or someone who is about to start one.
    pub fn handle_hello(
        &mut self,
        now: Time,
        mut who: Registration,
        arrival: Arrival,
    ) -> Result<AppId, Refusal> {
        if let Some(id) = self.directory.find(&who.resume_key) {
            if self
                .view()
                .get(id)
                .is_none_or(|known| known.has_ended() || known.registration().tenant != who.tenant)
            {
                return Err(Refusal::Ended);
            }
            // Nothing else that it says now changes what was decided at its admission.
            self.apps.get_mut(&id).into_iter().for_each(|app| app.set_warm_pools(who.warm_pools.clone()));
            self.cluster(now).change(id, |consumer, cx| consumer.handle_hello(cx, true));
            return Ok(id);
        }
        who.memory_step_mib = self.options.memory_step_mib;
        match arrival {
            Arrival::Returning => Err(Refusal::Ended),
            Arrival::Queue => self.enqueue(now, who),
            Arrival::New { ticket_key } => {
                self.admit(now, who, ticket_key.and_then(|key| self.directory.find(&key)))
            }
        }
    }

    /// Gives a newcomer an id and a leaf in the quota tree, unless it could never work.
    fn check_newcomer(&mut self, now: Time, who: &Registration) -> Result<(AppId, Terms, QueueId), Refusal> {
        if who.tenant == CLUSTER || self.tenants.get(&who.tenant).is_none_or(|tenant| tenant.retired) {
            return Err(Refusal::UnknownTenant { tenant: who.tenant.clone() });
        }
        let (id, terms) = (self.directory.next_id(who, &self.options)?, Terms::checked(who, &self.options)?);
        let leaf = self.add_leaf(id, who)?;
        if supply::is_enforced(who.mode) {
            terms::check_fits(&self.quota, leaf, who, &terms.profile.shape, terms.driver.as_ref())
                .inspect_err(|_| self.quota.remove_leaf(now, leaf))?;
        }
        Ok((id, terms, leaf))
    }

    fn add_leaf(&mut self, id: AppId, who: &Registration) -> Result<QueueId, Refusal> {
        let unknown = || Refusal::UnknownTenant { tenant: who.tenant.clone() };
        Ok(self.quota.add_leaf(id, self.tenants.get(&who.tenant).ok_or_else(unknown)?, &who.user))
    }

    fn add_application(&mut self, now: Time, id: AppId, who: Registration, terms: Terms, leaf: QueueId) {
        let Some(tenant) = self.tenants.get(&who.tenant) else { return };
        self.directory.add(id, &who);
        let earlier = self.history.get(&who);
        let app = Application::new(now, who, terms, (tenant, leaf), self.quota.dimensions(), earlier);
        self.apps.insert(id, Box::new(app));
    }

    fn admit(&mut self, now: Time, who: Registration, ticket: Option<AppId>) -> Result<AppId, Refusal> {
        let (id, terms, leaf) = self.check_newcomer(now, &who)?;
        let ticket = ticket.and_then(|id| Some((id, self.queue.ticket(id)?)));
        let ticket = ticket.filter(|(_, ticket)| ticket.registration().tenant == who.tenant);
        let (has_slot, executors) = ticket.map(|(_, ticket)| ticket.inheritance()).unwrap_or_default();
        if let Some((ticket, _)) = ticket {
            self.handle_end(now, ticket, EndReason::LeftQueue);
        }
        if !who.attempt.is_empty() {
            for earlier in self.find(|_, other| who.supersedes(other)) {
                self.handle_end(now, earlier, EndReason::Superseded(who.attempt.clone()));
            }
        }
        let warnings = terms.warnings(&who, &self.tenants);
        self.out.records.push((now, Record::Admitted(id, Box::new(who.clone()))));
        self.add_application(now, id, who, terms, leaf);
        let (mut cluster, scheduler) = self.split(now);
        cluster.enter(id, has_slot, |app, cx| {
            app.handle_hello(cx, false);
            warnings.into_iter().for_each(|warning| app.warn(warning));
        });
        if has_slot {
            scheduler.inherit(&mut cluster, id, executors);
        }
        Ok(id)
    }

    fn enqueue(&mut self, now: Time, mut who: Registration) -> Result<AppId, Refusal> {
        let tenant = self.tenants.get(&who.tenant);
        who.mode = tenant.map_or(who.mode, |tenant| supply::mode_in(tenant, who.mode));
        let timeout =
            who.conf.queue_timeout()?.or(tenant.map(|tenant| tenant.queue_timeout)).unwrap_or_default();
        let (id, terms, leaf) = self.check_newcomer(now, &who)?;
        self.directory.add(id, &who);
        self.cluster(now).enqueue(id, Ticket::new(now, who, terms, leaf, timeout));
        Ok(id)
    }

    /// For what a driver says, which counts only while it is connected.
    fn hear(&mut self, now: Time, id: AppId, change: impl FnOnce(&mut Application, &mut Context)) {
        if self.apps.get(&id).is_some_and(|app| app.is_heard()) {
            self.cluster(now).change_app(id, change);
            self.enforce_limits(now, id);
        }
    }

    /// Ends an application whose driver reports more than any real one has, before it costs the others.
    fn enforce_limits(&mut self, now: Time, id: AppId) {
        let Some(app) = self.apps.get_mut(&id) else { return };
        if let Some(reason) = app.check_limits(&mut self.directory, &self.options) {
            self.handle_end(now, id, reason);
        }
    }

    fn may_keep(&mut self, now: Time, id: AppId) -> bool {
        let (cluster, scheduler) = self.split(now);
        scheduler.may_keep(&cluster, id)
    }

    pub fn handle_events(&mut self, now: Time, id: AppId, events: &[Event]) {
        let Some(app) = self.apps.get_mut(&id) else { return };
        if !app.take_in_tasks(now, events) {
            return self.hear(now, id, |app, cx| app.handle_events(cx, events));
        }
        let wake_at = app.next_tick().min(*app.wake_at());
        self.agenda.set_timer(id, app.wake_at(), wake_at);
        if app.may_have_grown(events.len()) {
            self.enforce_limits(now, id);
        }
    }

    pub fn handle_snapshot(&mut self, now: Time, id: AppId, snapshot: Snapshot) {
        let may_keep =
            self.apps.get(&id).is_some_and(|app| app.has_orphaned_releases()) && self.may_keep(now, id);
        self.hear(now, id, |app, cx| app.handle_snapshot(cx, snapshot, may_keep));
    }

    pub fn handle_snapshot_part(&mut self, now: Time, id: AppId, part: &SnapshotPart) {
        self.hear(now, id, |app, cx| app.handle_snapshot_part(cx.now, part));
    }

    /// The driver has a resource profile beside the default one.
    pub fn handle_profile(&mut self, now: Time, id: AppId, profile: ProfileId, request: ProfileRequest) {
        if self.apps.get(&id).is_some_and(|app| !app.model().profiles.contains_key(&profile)) {
            self.hear(now, id, |app, cx| app.handle_profile(cx, profile, request));
        }
    }

    pub fn handle_hosts(&mut self, id: AppId, hosts: Vec<(ExecutorId, String)>) {
        self.apps.get_mut(&id).into_iter().for_each(|app| app.handle_hosts(&hosts));
    }

    pub fn handle_release_answer(
        &mut self,
        now: Time,
        id: AppId,
        mode: ReleaseMode,
        accepted: &[ExecutorId],
        declined: &[ExecutorId],
    ) {
        let may_keep = (!declined.is_empty() || mode == ReleaseMode::Resume) && self.may_keep(now, id);
        self.hear(now, id, |app, cx| app.handle_release_answer(cx, mode, (accepted, declined), may_keep));
    }

    /// The driver has put this grant in force.
    pub fn handle_grant_applied(&mut self, now: Time, id: AppId, generation: u64) {
        self.hear(now, id, |app, cx| app.handle_grant_applied(cx, generation));
    }

    /// The driver is out of reach. Its application keeps what it has, and gets nothing new.
    pub fn handle_disconnect(&mut self, now: Time, id: AppId) {
        self.cluster(now).change(id, |consumer, cx| consumer.handle_disconnect(cx));
    }

    pub fn handle_end(&mut self, now: Time, id: AppId, reason: EndReason) {
        self.cluster(now).change(id, |consumer, cx| consumer.end(cx, reason));
        if let Some(app) = self.apps.get_mut(&id) {
            // Its model is empty now, so this only frees its token's memory.
            app.check_limits(&mut self.directory, &self.options);
        }
    }

    /// Ends the token's applications, whether or not their drivers are connected.
    pub fn handle_revocation(&mut self, now: Time, token: &str) {
        for id in self.find(|_, who| who.token == token) {
            self.handle_end(now, id, EndReason::Revoked);
        }
    }

    /// A paused tenant's applications keep what they have, and get no more. Says whether there is such a tenant.
    pub fn handle_pause(&mut self, now: Time, tenant: &str, paused: bool) -> bool {
        if !self.queue.is_paused(tenant) && (tenant == CLUSTER || self.tenants.get(tenant).is_none()) {
            return false;
        }
        self.queue.set_paused(tenant, paused);
        self.out.records.push((now, Record::Paused { tenant: tenant.to_owned(), paused }));
        for id in self.find(|_, who| path_up(&who.tenant).any(|name| name == tenant)) {
            self.cluster(now).update_hold(id);
        }
        true
    }

    /// Drains the executors that are on the host now, and says how many they are.
    pub fn handle_drain_host(&mut self, now: Time, host: &str) -> usize {
        if host.is_empty() {
            return 0;
        }
        let mut cluster = self.cluster(now);
        cluster
            .ids()
            .into_iter()
            .filter_map(|id| cluster.change_app(id, |app, cx| app.drain_host(cx, host)))
            .sum()
    }

    pub fn handle_launched(&mut self, now: Time, name: ContainerId, result: Result<(), LaunchError>) {
        ContainerNews(self.cluster(now)).handle_launched(name, result);
    }

    /// A container that is charged to nobody is stopped on sight.
    pub fn handle_container_event(&mut self, now: Time, name: ContainerId, event: ContainerEvent) {
        ContainerNews(self.cluster(now)).handle_event(name, event);
    }

    /// Every container of this cluster that the cluster manager had, in a listing begun at `as_of`.
    pub fn handle_listing(&mut self, now: Time, as_of: Time, listed: &BTreeSet<ContainerId>) {
        ContainerNews(self.cluster(now)).handle_listing(as_of, listed);
    }

    pub fn handle_failed_warm_assignment(&mut self, now: Time, warm: ContainerId, reason: String) {
        ContainerNews(self.cluster(now)).handle_failed_warm_assignment(warm, reason);
    }

    pub fn handle_cleaned_up(&mut self, now: Time, id: AppId) {
        self.cleaning = self.cleaning.saturating_sub(1);
        self.out.records.push((now, Record::Closed(id)));
    }

    /// It is in the past if the last poll left work undone.
    pub fn poll_deadline(&self) -> Option<Time> {
        let timer = self.agenda.next().map_or(Time::NEVER, |(at, _)| at);
        Some(timer.min(self.scheduler.deadline()).min(self.warm.deadline())).filter(|&at| at != Time::NEVER)
    }

    pub fn handle_deadline(&mut self, now: Time) {
        if self.poll_deadline().is_some_and(|at| at <= now) {
            let (mut cluster, scheduler) = self.split(now);
            scheduler.handle_deadline(&mut cluster);
        }
    }

    /// Shares out the cluster, and returns all that there is to do.
    pub fn poll_output(&mut self, now: Time) -> Output {
        self.handle_deadline(now);
        if !self.agenda.touched().is_empty() || !self.quota.is_at_rest() {
            for id in self.cluster(now).update_slots() {
                self.forget(now, id);
            }
            let (mut cluster, scheduler) = self.split(now);
            scheduler.share_out(&mut cluster);
            cluster.flush();
        } else if self.warm.is_in_use(&self.options) {
            let (mut cluster, scheduler) = self.split(now);
            scheduler.tend_warm_pools(&mut cluster);
        }
        std::mem::take(&mut self.out)
    }

    fn forget(&mut self, now: Time, id: AppId) {
        let (mut cluster, scheduler) = self.split(now);
        let (app, ticket) = (cluster.apps.remove(&id), cluster.queue.remove_ticket(id));
        scheduler.forget(&cluster, id);
        if let Some(mut app) = app {
            let needs_clean_up = cluster.books.close(id, &mut *app, Application::close);
            self.cleaning += usize::from(needs_clean_up);
            if let Some(run) = app.policy().run_history() {
                let key = history::key(app.registration());
                self.out.records.push((now, Record::RunRecorded(key.clone(), Box::new(run.clone()))));
                self.history.insert(key, run);
            }
            self.directory.remove(app.registration(), app.counted_bytes());
        } else if let Some(mut ticket) = ticket {
            cluster.books.close(id, &mut *ticket, Ticket::flush);
            self.directory.remove(ticket.registration(), 0);
        }
        self.out.effects.push(Effect::Forget(id));
    }

    /// Whether containers of an application that has ended are still being removed.
    pub fn is_winding_down(&self) -> bool {
        let is_stopping = |app: &Application| app.has_ended() && app.supply().containers().next().is_some();
        self.cleaning > 0 || self.apps.values().any(|app| is_stopping(app))
    }

    pub fn registration(&self, id: AppId) -> Option<&Registration> {
        Some(self.view().get(id)?.registration())
    }

    /// The name by which the cluster manager knows an executor's container. One that was warm has kept its own.
    pub fn container_name(&self, id: ContainerId) -> ContainerId {
        let container = self.apps.get(&id.app).and_then(|app| app.supply().container(id.executor));
        container.and_then(|container| container.warm).map_or(id, ContainerId::warm)
    }

    pub fn find_by_resume_key(&self, resume_key: &str) -> Option<(AppId, &Registration)> {
        let id = self.directory.find(resume_key)?;
        Some((id, self.registration(id)?))
    }

    /// Applications and tickets, the oldest first.
    pub fn find(&self, test: impl Fn(AppId, &Registration) -> bool) -> Vec<AppId> {
        let view = self.view();
        let found = view.consumers().filter(|(id, consumer)| test(*id, consumer.registration()));
        let mut found: Vec<_> = found.map(|(id, _)| id).collect();
        found.sort_unstable();
        found
    }

    /// The cluster first, and each tenant just before its children.
    pub fn tenant_statuses(&self) -> Vec<TenantStatus> {
        self.view().tenant_statuses()
    }

    /// Those that are running, and that no application has been assigned yet.
    pub fn warm_executors(&self) -> u32 {
        self.warm.ready()
    }

    pub fn application_status(&self, now: Time, id: AppId) -> Option<ApplicationStatus> {
        self.view().status(now, id)
    }

    /// Applications of tenants that the asker may not see are not named.
    pub fn explain(&self, now: Time, id: AppId, may_see: impl Fn(&str) -> bool) -> Option<Explanation> {
        self.view().explain(now, id, may_see)
    }

    /// What the application's policy wants of a profile, before any limit.
    pub(crate) fn target(&self, id: AppId, profile: ProfileId) -> u32 {
        self.apps.get(&id).map_or(0, |app| app.policy().target(profile))
    }
}
