//! The engine: every application and the ledger, behind one set of inputs.

mod admission;
mod recovery;

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
pub use recovery::{Recovered, RecoveredApplication, RecoveredContainer};

use crate::application::{Application, Context, Link};
use crate::ids::{AppId, ContainerId, ExecutorId};
use crate::model::{Event, Snapshot};
use crate::output::{Effect, Output, ReleaseMode};
use crate::reasons::{EndReason, Exit, LaunchError};
use crate::shares::Shares;
use crate::status::{ApplicationStatus, TenantStatus};
use crate::tenants::Tenants;
use crate::time::{Millis, Time};

/// What the operator says of the cluster, beside its tenants.
#[derive(Clone, Debug, PartialEq)]
pub struct Options {
    /// An adapter launches executors, so managed applications are welcome.
    pub launches: bool,
    /// The adapter's hosts run Spark's external shuffle service.
    pub shuffle_service: bool,
    /// How long an application whose driver is out of reach keeps its executors.
    pub orphan_timeout: Millis,
    /// How long a container may take to register.
    pub start_timeout: Millis,
    /// How long after a lowered grant an attached application's executors may still arrive.
    pub settle_time: Millis,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            launches: true,
            shuffle_service: false,
            orphan_timeout: Millis::from_secs(3600),
            start_timeout: Millis::from_secs(600),
            settle_time: Millis::from_secs(30),
        }
    }
}

/// Decides for all applications of one cluster.
///
/// Feed it with the `handle_*` methods, whose `now` must never go back. Then call [`Engine::poll_output`], and
/// carry that output out before polling again. Call [`Engine::handle_deadline`] at [`Engine::poll_deadline`].
/// Input about an application or container that it does not know is ignored.
#[derive(Debug)]
pub struct Engine {
    options: Options,
    tenants: Tenants,
    shares: Shares,
    apps: HashMap<AppId, Box<Application>>,
    by_resume_key: HashMap<String, AppId>,
    last_app: AppId,
    timers: BTreeSet<(Time, AppId)>,
    /// Applications that may have something to tell their drivers.
    touched: BTreeSet<AppId>,
    out: Output,
}

impl Engine {
    pub fn new(tenants: Tenants, options: Options) -> Self {
        let (apps, by_resume_key, last_app, timers, touched, out) = Default::default();
        Self {
            options,
            shares: Shares::new(&tenants),
            tenants,
            apps,
            by_resume_key,
            last_app,
            timers,
            touched,
            out,
        }
    }

    /// Every change to an application goes through here, which keeps the ledger and the timers true to it.
    fn change(&mut self, now: Time, id: AppId, change: impl FnOnce(&mut Application, &mut Context)) {
        let Some(app) = self.apps.get_mut(&id) else { return };
        let mut cx = Context { now, options: &self.options, out: &mut self.out };
        change(app, &mut cx);
        let (used, asks) = app.settle(&mut cx);
        self.shares.update(app.node, used, asks);
        let wake_at = app.deadline(&cx);
        if wake_at != app.wake_at {
            self.timers.remove(&(std::mem::replace(&mut app.wake_at, wake_at), id));
            self.timers.extend((wake_at != Time::NEVER).then_some((wake_at, id)));
        }
        self.touched.insert(id);
    }

    /// For what a driver says, which counts only while it is connected.
    fn hear(&mut self, now: Time, id: AppId, change: impl FnOnce(&mut Application, &mut Context)) {
        self.change(now, id, |app, cx| {
            if matches!(app.link, Link::Connected | Link::Returning) {
                change(app, cx);
                app.enforce_limits(cx);
            }
        });
    }

    pub fn handle_events(&mut self, now: Time, app: AppId, events: &[Event]) {
        self.hear(now, app, |app, cx| app.handle_events(cx, events));
    }

    pub fn handle_snapshot(&mut self, now: Time, app: AppId, snapshot: Snapshot) {
        self.hear(now, app, |app, cx| app.handle_snapshot(cx, snapshot));
    }

    pub fn handle_release_answer(
        &mut self,
        now: Time,
        app: AppId,
        mode: ReleaseMode,
        accepted: &[ExecutorId],
        declined: &[ExecutorId],
    ) {
        self.hear(now, app, |app, cx| app.handle_release_answer(cx, mode, accepted, declined));
    }

    /// An attached driver has passed this grant on to its cluster manager.
    pub fn handle_grant_applied(&mut self, now: Time, app: AppId, generation: u64) {
        self.hear(now, app, |app, cx| app.handle_grant_applied(cx, generation));
    }

    /// The driver is out of reach. Its application keeps what it has, and gets nothing new.
    pub fn handle_disconnect(&mut self, now: Time, app: AppId) {
        self.change(now, app, |app, cx| app.handle_disconnect(cx));
    }

    pub fn handle_end(&mut self, now: Time, app: AppId, reason: EndReason) {
        self.change(now, app, |app, cx| app.end(cx, reason));
    }

    pub fn handle_launched(&mut self, now: Time, container: ContainerId, result: Result<(), LaunchError>) {
        if result.is_ok() && !self.knows(container) {
            self.out.effects.push(Effect::Stop(container));
        }
        self.change(now, container.app, |app, cx| app.handle_launched(cx, container.executor, result));
    }

    pub fn handle_exit(&mut self, now: Time, container: ContainerId, exit: Exit) {
        self.change(now, container.app, |app, cx| app.handle_exit(cx, container.executor, exit));
    }

    /// Every container of this cluster that the cluster manager had, in a listing begun at `as_of`.
    pub fn handle_listing(&mut self, now: Time, as_of: Time, listed: &BTreeSet<ContainerId>) {
        let strays: Vec<_> = listed.iter().copied().filter(|&container| !self.knows(container)).collect();
        self.out.effects.extend(strays.into_iter().map(Effect::Stop));
        for app in self.apps.keys().copied().collect::<BTreeSet<_>>() {
            let is_listed = |executor| listed.contains(&ContainerId { app, executor });
            self.change(now, app, |app, cx| app.handle_listing(cx, as_of, is_listed));
        }
    }

    fn knows(&self, container: ContainerId) -> bool {
        self.apps.get(&container.app).is_some_and(|app| app.containers.get(container.executor).is_some())
    }

    pub fn poll_deadline(&self) -> Option<Time> {
        self.timers.first().map(|&(deadline, _)| deadline)
    }

    pub fn handle_deadline(&mut self, now: Time) {
        while let Some(&(_, app)) = self.timers.first().filter(|&&(deadline, _)| deadline <= now) {
            self.change(now, app, |app, cx| app.handle_deadline(cx));
        }
    }

    /// Shares out free room, and returns all that there is to do.
    pub fn poll_output(&mut self, now: Time) -> Output {
        self.handle_deadline(now);
        while let Some((app, size)) = self.shares.next() {
            self.change(now, app, |app, cx| app.grant(cx, size));
        }
        for id in std::mem::take(&mut self.touched) {
            let Some(app) = self.apps.get_mut(&id) else { continue };
            app.flush(&mut Context { now, options: &self.options, out: &mut self.out }, &self.shares);
            if app.is_over() {
                self.shares.remove_application(app.node);
                self.by_resume_key.remove(&app.registration.resume_key);
                self.apps.remove(&id);
                self.out.effects.push(Effect::Forget(id));
            }
        }
        std::mem::take(&mut self.out)
    }

    /// The cluster first, and each tenant before its children.
    pub fn tenant_statuses(&self) -> Vec<TenantStatus> {
        let used = |name| self.shares.dimensions().amounts(self.shares.used(self.shares.nearest(name)));
        let specs = self.tenants.iter();
        specs
            .map(|spec| TenantStatus {
                name: spec.name.clone(),
                used: used(&spec.name),
                max: spec.max.clone(),
            })
            .collect()
    }

    /// Oldest first.
    pub fn application_statuses(&self, now: Time) -> Vec<ApplicationStatus> {
        let in_order: BTreeMap<_, _> = self.apps.iter().collect();
        in_order.values().map(|app| app.status(now, &self.shares)).collect()
    }

    pub fn application_status(&self, now: Time, app: AppId) -> Option<ApplicationStatus> {
        Some(self.apps.get(&app)?.status(now, &self.shares))
    }
}
