//! The applications and tickets together with the quota tree, for one step of the engine.

use std::collections::BTreeSet;

use foldhash::HashMap;

use super::admission::AdmissionQueue;
use super::ticket::Ticket;
use crate::application::Application;
use crate::consumer::Consumer;
use crate::context::Context;
use crate::ids::{AppId, ContainerId, ExecutorId};
use crate::options::Options;
use crate::output::Output;
use crate::quota::QuotaTree;
use crate::tenants::Tenants;
use crate::time::{Millis, Time};
use crate::warm::{WarmContext, WarmPools};

pub type Applications = HashMap<AppId, Box<Application>>;

/// Which applications and tickets need attention, and when.
#[derive(Clone, Debug, Default)]
pub struct Agenda {
    timers: BTreeSet<(Time, AppId)>,
    /// Those that have changed since the last output.
    touched: BTreeSet<AppId>,
}

impl Agenda {
    /// `timer` is the consumer's own note of when its timer is set.
    pub fn set_timer(&mut self, id: AppId, timer: &mut Time, at: Time) {
        if at != *timer {
            self.timers.remove(&(std::mem::replace(timer, at), id));
            self.timers.extend((at != Time::NEVER).then_some((at, id)));
        }
    }

    pub fn next(&self) -> Option<(Time, AppId)> {
        self.timers.first().copied()
    }

    pub fn touched(&self) -> &BTreeSet<AppId> {
        &self.touched
    }
}

/// All that a change to one consumer reads or moves, other than the consumer itself.
pub struct Books<'a> {
    pub now: Time,
    pub options: &'a Options,
    pub quota: &'a mut QuotaTree,
    pub agenda: &'a mut Agenda,
    pub out: &'a mut Output,
    /// About how many microseconds the changes so far have taken. It is a count, so that a run can be repeated.
    pub effort: usize,
}

impl Books<'_> {
    pub fn context(&mut self, app: AppId, next_generation: u64) -> Context<'_> {
        let Self { now, options, .. } = *self;
        Context { now, app, options, quota: self.quota, out: self.out, next_generation, events: Vec::new() }
    }

    /// Every change to a consumer goes through here, which keeps the quota tree and the timers true to it.
    pub fn change<C: Consumer + ?Sized, T>(
        &mut self,
        id: AppId,
        consumer: &mut C,
        change: impl FnOnce(&mut C, &mut Context) -> T,
    ) -> T {
        let mut cx = self.context(id, consumer.next_generation());
        consumer.catch_up(&mut cx);
        let result = change(consumer, &mut cx);
        let usage = consumer.settle(&mut cx);
        let deadline = consumer.deadline(&cx);
        let sizes = self.quota.update(self.now, consumer.leaf(), usage);
        self.effort += 2 * consumer.weight() + sizes / 4;
        self.agenda.set_timer(id, consumer.wake_at(), deadline);
        self.agenda.touched.insert(id);
        result
    }

    /// The consumer's `last` step. It is out of the quota tree and the timers after that.
    pub fn close<C: Consumer, T>(
        &mut self,
        id: AppId,
        consumer: &mut C,
        last: impl FnOnce(&mut C, &mut Context) -> T,
    ) -> T {
        let result = last(consumer, &mut self.context(id, consumer.next_generation()));
        self.agenda.set_timer(id, consumer.wake_at(), Time::NEVER);
        self.quota.remove_leaf(self.now, consumer.leaf());
        result
    }

    pub fn warm_context(&mut self) -> WarmContext<'_> {
        WarmContext { now: self.now, quota: self.quota, out: self.out }
    }
}

pub struct Cluster<'a> {
    pub tenants: &'a Tenants,
    pub apps: &'a mut Applications,
    pub queue: &'a mut AdmissionQueue,
    pub warm: &'a mut WarmPools,
    pub books: Books<'a>,
}

/// The application or the ticket with this id.
pub fn find<'a>(apps: &'a Applications, queue: &'a AdmissionQueue, id: AppId) -> Option<&'a dyn Consumer> {
    match apps.get(&id) {
        Some(app) => Some(&**app),
        None => Some(queue.ticket(id)?),
    }
}

fn find_mut<'a>(
    apps: &'a mut Applications,
    queue: &'a mut AdmissionQueue,
    id: AppId,
) -> Option<&'a mut dyn Consumer> {
    match apps.get_mut(&id) {
        Some(app) => Some(&mut **app),
        None => Some(queue.ticket_mut(id)?),
    }
}

impl Cluster<'_> {
    pub fn now(&self) -> Time {
        self.books.now
    }

    pub fn quota(&self) -> &QuotaTree {
        self.books.quota
    }

    pub fn get(&self, id: AppId) -> Option<&dyn Consumer> {
        find(self.apps, self.queue, id)
    }

    /// Of all applications and tickets, the oldest first.
    pub fn ids(&self) -> Vec<AppId> {
        let mut ids: Vec<_> =
            self.apps.keys().copied().chain(self.queue.tickets().map(|(id, _)| id)).collect();
        ids.sort_unstable();
        ids
    }

    pub fn grace_period(&self, tenant: &str) -> Millis {
        self.tenants.get(tenant).map_or(Millis::FOREVER, |tenant| tenant.grace_period)
    }

    pub fn change<T>(
        &mut self,
        id: AppId,
        change: impl FnOnce(&mut dyn Consumer, &mut Context) -> T,
    ) -> Option<T> {
        if let Some(app) = self.apps.get_mut(&id) {
            return Some(self.books.change(id, &mut **app, |app, cx| change(app, cx)));
        }
        Some(self.books.change(id, self.queue.ticket_mut(id)?, |ticket, cx| change(ticket, cx)))
    }

    pub fn change_app<T>(
        &mut self,
        id: AppId,
        change: impl FnOnce(&mut Application, &mut Context) -> T,
    ) -> Option<T> {
        Some(self.books.change(id, &mut **self.apps.get_mut(&id)?, change))
    }

    /// For a change that another one will follow at once.
    pub fn get_mut(&mut self, id: AppId) -> Option<&mut dyn Consumer> {
        find_mut(self.apps, self.queue, id)
    }

    /// An application has been added. It is charged nothing and requests nothing until `start` has run.
    pub fn enter(&mut self, id: AppId, is_running: bool, start: impl FnOnce(&mut Application, &mut Context)) {
        let Some(app) = self.apps.get_mut(&id) else { return };
        let Some(tenant) = self.tenants.get(&app.registration().tenant) else { return };
        self.queue.join(self.tenants, id, &**app, is_running);
        let hold = self.queue.hold(id, &tenant.spec.name);
        self.books.change(id, &mut **app, |app, cx| {
            app.configure(cx, tenant);
            app.set_hold(hold);
            start(app, cx);
        });
    }

    pub fn enqueue(&mut self, id: AppId, mut ticket: Ticket) {
        let Some(tenant) = self.tenants.get(&ticket.registration().tenant) else { return };
        let mut cx = self.books.context(id, ticket.next_generation());
        ticket.configure(&cx, tenant);
        ticket.handle_hello(&mut cx, false);
        if ticket.needs_slot(cx.now) {
            self.queue.join(self.tenants, id, &ticket, false);
        }
        self.queue.add_ticket(id, ticket);
        self.update_hold(id);
    }

    /// Puts the tenants' limits in force. Allocations and kill times stay as they are.
    pub fn apply_limits(&mut self) {
        let tenants = self.tenants;
        self.books.quota.set_limits(self.books.now, tenants);
        self.warm.charge(&mut self.books.warm_context());
        // Twice, since what an observed application would have depends on what all others have.
        for id in self.ids().repeat(2) {
            let priority = self.change(id, |consumer, cx| {
                if let Some(tenant) = tenants.get(&consumer.registration().tenant) {
                    consumer.configure(cx, tenant);
                }
                consumer.priority()
            });
            self.queue.set_priority(id, priority.unwrap_or_default());
        }
        self.queue.fill_slots(tenants).into_iter().for_each(|id| self.update_hold(id));
    }

    /// Takes slots from those that no longer need one, and gives them to those in line. Returns the consumers that
    /// are over.
    pub fn update_slots(&mut self) -> Vec<AppId> {
        let (mut over, mut leaving, mut returning) = (Vec::new(), Vec::new(), Vec::new());
        for &id in &self.books.agenda.touched {
            let Some(consumer) = self.get(id) else { continue };
            over.extend(consumer.is_over().then_some(id));
            match (consumer.needs_slot(self.now()), self.queue.is_member(id)) {
                (false, true) => leaving.push(id),
                (true, false) => returning.push(id),
                _ => {}
            }
        }
        let mut has_free_slots = false;
        leaving.into_iter().for_each(|id| has_free_slots |= self.queue.leave(id));
        if has_free_slots {
            self.queue.fill_slots(self.tenants).into_iter().for_each(|id| self.update_hold(id));
        }
        for id in returning {
            if let Some(app) = self.apps.get(&id) {
                self.queue.join(self.tenants, id, &**app, false);
                self.update_hold(id);
            }
        }
        over
    }

    /// Moves the charges for these warm containers out of the pools, for the application to launch them.
    pub fn assign_warm(&mut self, app: AppId, warm: &[ExecutorId]) {
        if !warm.is_empty()
            && let Some(executor) =
                self.apps.get(&app).and_then(|app| Some(app.supply().managed()?.next_id()))
        {
            self.warm.assign(&mut self.books.warm_context(), warm, ContainerId { app, executor });
        }
    }

    /// Stores and sends what has gathered in every consumer that has changed.
    pub fn flush(&mut self) {
        for id in std::mem::take(&mut self.books.agenda.touched) {
            if let Some(consumer) = find_mut(self.apps, self.queue, id) {
                consumer.flush(&mut self.books.context(id, consumer.next_generation()));
            }
        }
    }

    /// Tells the consumer what the admission queue now says of it.
    pub fn update_hold(&mut self, id: AppId) {
        let hold = self.get(id).and_then(|consumer| self.queue.hold(id, &consumer.registration().tenant));
        self.change(id, |consumer, _| consumer.set_hold(hold));
    }
}
