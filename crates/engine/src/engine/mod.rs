//! The engine: every application and the ledger, behind one set of inputs.

mod administration;
mod admission;
mod grace;
mod options;
mod recovery;
mod reload;
mod seats;
mod sharing;
mod views;
mod warm;

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
pub use options::Options;
pub use recovery::{Recovered, RecoveredApplication, RecoveredContainer};
pub use warm::WarmPool;

use crate::application::{Application, Context, Link};
use crate::history::{self, History};
use crate::ids::{AppId, ContainerId, ExecutorId};
use crate::model::{Event, Snapshot};
use crate::output::{Effect, Output, Record, ReleaseMode};
use crate::reasons::{ContainerEvent, EndReason, LaunchError};
use crate::resources::Resources;
use crate::shares::{NodeId, Shares};
use crate::tenants::Tenants;
use crate::time::Time;

/// Decides for all applications of one cluster.
///
/// Feed it with the `handle_*` methods, whose `now` must never go back. Then call [`Engine::poll_output`], and
/// carry that output out before polling again. Call [`Engine::handle_deadline`] at [`Engine::poll_deadline`].
/// Input about an application or container that it does not know is ignored.
#[derive(Clone, Debug)]
pub struct Engine {
    options: Options,
    tenants: Tenants,
    shares: Shares,
    apps: HashMap<AppId, Box<Application>>,
    by_resume_key: HashMap<String, AppId>,
    /// How many applications each token has.
    by_token: HashMap<String, u32>,
    paused: BTreeSet<String>,
    last_app: AppId,
    /// How many applications have been forgotten and not yet cleaned up.
    cleaning: usize,
    timers: BTreeSet<(Time, AppId)>,
    /// Applications that may have something to tell their drivers.
    touched: BTreeSet<AppId>,
    seats: seats::Seats,
    /// Applications that wait for promised room, the longest first.
    promised: BTreeSet<(Time, AppId)>,
    /// A promise may have become possible to keep.
    room_freed: bool,
    /// When to try stalled take-backs again.
    retry_at: Option<Time>,
    reservation: Option<sharing::Reservation>,
    reserve_from: Time,
    passed_over: BTreeMap<AppId, sharing::PassedOver>,
    /// Nodes that really hold more than their cap, and when their grace period ends.
    over_cap: BTreeMap<NodeId, Time>,
    /// At each node, the room that guarantees below it are still owed after their grace period.
    overdue: BTreeMap<NodeId, Resources>,
    grace_check_at: Time,
    warm: warm::Warm,
    experiences: History,
    out: Output,
}

impl Engine {
    pub fn new(tenants: Tenants, options: Options) -> Self {
        Self {
            options,
            shares: Shares::new(&tenants),
            tenants,
            apps: HashMap::default(),
            by_resume_key: HashMap::default(),
            by_token: HashMap::default(),
            paused: BTreeSet::new(),
            last_app: AppId::default(),
            cleaning: 0,
            timers: BTreeSet::new(),
            touched: BTreeSet::new(),
            seats: seats::Seats::default(),
            promised: BTreeSet::new(),
            room_freed: false,
            retry_at: None,
            reservation: None,
            reserve_from: Time::default(),
            passed_over: BTreeMap::new(),
            over_cap: BTreeMap::new(),
            overdue: BTreeMap::new(),
            grace_check_at: Time::NEVER,
            warm: warm::Warm::default(),
            experiences: History::default(),
            out: Output::default(),
        }
    }

    /// Every change to an application goes through here, which keeps the ledger and the timers true to it.
    fn change(&mut self, now: Time, id: AppId, change: impl FnOnce(&mut Application, &mut Context)) {
        let Some(app) = self.apps.get_mut(&id) else { return };
        let mut cx = Context::new(now, &self.options, &mut self.out, &self.shares, app);
        app.advance_meters(&mut cx);
        change(app, &mut cx);
        if app.is_observed() {
            app.follow_spark(now, self.shares.room_for_observed(app.node));
            self.shares.set_unadmitted(app.node, app.unadmitted());
        }
        self.room_freed |= self.shares.update(now, app.node, app.settle(&mut cx));
        let wake_at = app.deadline(&cx);
        set_timer(&mut self.timers, app, wake_at);
        self.touched.insert(id);
        match app.promised_since {
            Some(since) if app.promised() == Resources::ZERO => {
                app.promised_since = None;
                self.promised.remove(&(since, id));
                self.end_reservation_of(id);
            }
            Some(since) if !self.promised.contains(&(since, id)) => self.note_promised(since, id),
            _ => {}
        }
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
        let only_tasks =
            events.iter().all(|event| matches!(event, Event::TaskStarted(_) | Event::TaskEnded(..)));
        match self.apps.get_mut(&app) {
            // Nearly all input is this. It changes nothing but the model until the policy's next tick.
            Some(app) if only_tasks && app.link == Link::Connected => {
                events.iter().for_each(|event| app.take_in(now, event));
                let wake_at = app.wake_at.min(app.next_tick());
                set_timer(&mut self.timers, app, wake_at);
            }
            _ => self.hear(now, app, |app, cx| app.handle_events(cx, events)),
        }
    }

    pub fn handle_snapshot(&mut self, now: Time, app: AppId, snapshot: Snapshot) {
        self.hear(now, app, |app, cx| app.handle_snapshot(cx, snapshot));
    }

    pub fn handle_hosts(&mut self, app: AppId, hosts: Vec<(ExecutorId, String)>) {
        if let Some(app) = self.apps.get_mut(&app) {
            hosts.into_iter().for_each(|(executor, host)| app.model.set_host(executor, host));
        }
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

    pub fn handle_cleaned_up(&mut self, now: Time, app: AppId) {
        self.cleaning = self.cleaning.saturating_sub(1);
        self.out.records.push((now, Record::Closed(app)));
    }

    pub fn handle_launched(&mut self, now: Time, container: ContainerId, result: Result<(), LaunchError>) {
        if self.warm.is_waiting(container) {
            return self.handle_warm_launched(now, container.executor, result);
        }
        if result.is_ok() && !self.knows(container) {
            self.out.effects.push(Effect::Stop(container));
        }
        let ContainerId { app, executor } = self.warm.owner_of(container);
        self.change(now, app, |app, cx| app.handle_launched(cx, executor, result));
    }

    /// A container that is charged to nobody is stopped on sight.
    pub fn handle_container_event(&mut self, now: Time, container: ContainerId, notice: ContainerEvent) {
        if self.warm.is_waiting(container) {
            return self.handle_warm_notice(now, container.executor, notice);
        }
        if !self.knows(container)
            && !matches!(notice, ContainerEvent::Exited(_) | ContainerEvent::Terminating(_))
        {
            self.out.effects.push(Effect::Stop(container));
        }
        let ContainerId { app, executor } = self.warm.owner_of(container);
        self.change(now, app, |app, cx| app.handle_container_event(cx, executor, notice));
        self.forget_given(container);
    }

    /// Every container of this cluster that the cluster manager had, in a listing begun at `as_of`.
    pub fn handle_listing(&mut self, now: Time, as_of: Time, listed: &BTreeSet<ContainerId>) {
        let strays: Vec<_> = listed.iter().copied().filter(|&container| !self.knows(container)).collect();
        self.out.effects.extend(strays.into_iter().map(Effect::Stop));
        for app in self.apps.keys().copied().collect::<BTreeSet<_>>() {
            self.change(now, app, |app, cx| app.handle_listing(cx, as_of, listed));
        }
        self.handle_warm_listing(now, as_of, listed);
    }

    fn knows(&self, container: ContainerId) -> bool {
        let ContainerId { app, executor } = self.warm.owner_of(container);
        self.apps.get(&app).is_some_and(|app| app.containers.get(executor).is_some())
            || self.warm.is_waiting(container)
    }

    pub fn poll_deadline(&self) -> Option<Time> {
        let apps = self.timers.first().map(|&(deadline, _)| deadline);
        let grace =
            Some(self.grace_check_at).filter(|_| !self.promised.is_empty() || !self.over_cap.is_empty());
        [apps, grace, self.retry_at, self.warm.deadline(), self.reservation.map(|reserved| reserved.until)]
            .into_iter()
            .flatten()
            .min()
            .filter(|&at| at != Time::NEVER)
    }

    pub fn handle_deadline(&mut self, now: Time) {
        while let Some(&(_, app)) = self.timers.first().filter(|&&(deadline, _)| deadline <= now) {
            let others_wait = self.apps.get(&app).is_some_and(|app| self.shares.others_wait(app.node));
            self.change(now, app, |app, cx| app.handle_deadline(cx, others_wait));
        }
        if self.warm.deadline().is_some_and(|at| at <= now) {
            self.tend_warm(now);
        }
        self.expire_reservation(now);
        self.enforce_grace_periods(now);
        if self.retry_at.take_if(|at| *at <= now).is_some() {
            self.shares.retry_stalled();
        }
    }

    /// Shares out the cluster, and returns all that there is to do.
    pub fn poll_output(&mut self, now: Time) -> Output {
        self.handle_deadline(now);
        if self.touched.is_empty() && self.shares.contested.is_empty() && !self.room_freed {
            self.tend_warm(now);
            return std::mem::take(&mut self.out);
        }
        let over: Vec<_> = self
            .touched
            .iter()
            .copied()
            .filter(|id| self.apps.get(id).is_some_and(|app| app.is_over()))
            .collect();
        over.iter().for_each(|&id| self.forget(now, id));
        if !over.is_empty() {
            self.fill_seats(now);
        }
        self.share_out(now);
        self.tend_warm(now);
        while let Some(id) = self.touched.pop_first() {
            let Some(app) = self.apps.get_mut(&id) else { continue };
            app.flush(now, &mut self.out, &self.shares);
        }
        std::mem::take(&mut self.out)
    }

    fn forget(&mut self, now: Time, id: AppId) {
        let Some(mut app) = self.apps.remove(&id) else { return };
        set_timer(&mut self.timers, &mut app, Time::NEVER);
        let mut cx = Context::new(now, &self.options, &mut self.out, &self.shares, &app);
        app.advance_meters(&mut cx);
        app.record_meters(&mut cx, Time::NEVER);
        app.flush(now, cx.out, &self.shares);
        app.keep_chronicle(&mut cx, Time::NEVER);
        if let Some(experience) = app.experience() {
            let key = history::key(&app.registration);
            cx.record(Record::RunRecorded(key.clone(), Box::new(experience.clone())));
            self.experiences.insert(key, experience);
        }
        if app.is_managed() {
            cx.out.effects.push(Effect::CleanUp(id));
            self.cleaning += 1;
        } else if app.ticket.is_none() {
            cx.record(Record::Closed(id));
        }
        self.shares.remove_application(now, app.node);
        self.by_token.entry(app.registration.token.clone()).and_modify(|count| *count -= 1);
        self.by_resume_key.remove(&app.registration.resume_key);
        self.passed_over.remove(&id);
        self.unseat(&app.registration, app.model.settings.priority, id);
        self.out.effects.push(Effect::Forget(id));
    }

    /// Whether anything of an application that has ended is still being removed.
    pub fn is_winding_down(&self) -> bool {
        self.cleaning > 0 || self.apps.values().any(|app| app.link == Link::Ended)
    }
}

fn set_timer(timers: &mut BTreeSet<(Time, AppId)>, app: &mut Application, wake_at: Time) {
    if wake_at != app.wake_at {
        timers.remove(&(std::mem::replace(&mut app.wake_at, wake_at), app.id));
        timers.extend((wake_at != Time::NEVER).then_some((wake_at, app.id)));
    }
}
