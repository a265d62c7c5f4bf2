//! Who may request executors at all: the tickets, the limits on running applications, and paused tenants.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;

use super::ticket::Ticket;
use crate::consumer::Consumer;
use crate::ids::AppId;
use crate::reasons::Wait;
use crate::tenants::{Tenants, path_up};

/// An application or a ticket that has a slot under the limits on running applications, or waits for one.
#[derive(Clone, Debug)]
struct Member {
    tenant: String,
    user: String,
    priority: i32,
    /// The limit that keeps it waiting.
    lacks: Option<Wait>,
}

/// The slots that are taken in one tenant.
#[derive(Clone, Debug, Default)]
struct Taken {
    /// Its children's count too.
    all: u32,
    by_user: BTreeMap<String, u32>,
}

#[derive(Clone, Debug, Default)]
pub struct AdmissionQueue {
    tickets: BTreeMap<AppId, Box<Ticket>>,
    members: HashMap<AppId, Member>,
    taken: BTreeMap<String, Taken>,
    /// The members that wait: the highest priority first, and then the oldest.
    line: BTreeSet<(Reverse<i32>, AppId)>,
    paused: BTreeSet<String>,
}

impl AdmissionQueue {
    pub fn ticket(&self, id: AppId) -> Option<&Ticket> {
        self.tickets.get(&id).map(Box::as_ref)
    }

    pub fn ticket_mut(&mut self, id: AppId) -> Option<&mut Ticket> {
        self.tickets.get_mut(&id).map(Box::as_mut)
    }

    pub fn tickets(&self) -> impl Iterator<Item = (AppId, &Ticket)> {
        self.tickets.iter().map(|(&id, ticket)| (id, &**ticket))
    }

    pub fn add_ticket(&mut self, id: AppId, ticket: Ticket) {
        self.tickets.insert(id, Box::new(ticket));
    }

    pub fn remove_ticket(&mut self, id: AppId) -> Option<Box<Ticket>> {
        self.tickets.remove(&id)
    }

    pub fn is_paused(&self, tenant: &str) -> bool {
        self.paused.contains(tenant)
    }

    pub fn set_paused(&mut self, tenant: &str, paused: bool) {
        if paused {
            self.paused.insert(tenant.to_owned());
        } else {
            self.paused.remove(tenant);
        }
    }

    /// Why it may request nothing, if that is so.
    pub fn hold(&self, id: AppId, tenant: &str) -> Option<Wait> {
        match path_up(tenant).find_map(|name| self.paused.get(name)) {
            Some(paused) => Some(Wait::Paused(paused.clone())),
            None => self.members.get(&id)?.lacks.clone(),
        }
    }

    pub fn is_member(&self, id: AppId) -> bool {
        self.members.contains_key(&id)
    }

    /// Gives it a slot, or puts it in line. One that `is_running` already has its slot whatever the limits are.
    pub fn join(&mut self, tenants: &Tenants, id: AppId, consumer: &dyn Consumer, is_running: bool) {
        let who = consumer.registration();
        let mut member = Member {
            tenant: who.tenant.clone(),
            user: who.user.clone(),
            priority: consumer.priority(),
            lacks: None,
        };
        if !is_running {
            member.lacks = reached_limit(&self.taken, tenants, &member);
        }
        if member.lacks.is_some() {
            self.line.insert((Reverse(member.priority), id));
        } else {
            take_slot(&mut self.taken, &member);
        }
        self.members.insert(id, member);
    }

    /// Says whether a slot has become free.
    pub fn leave(&mut self, id: AppId) -> bool {
        let Some(member) = self.members.remove(&id) else { return false };
        if self.line.remove(&(Reverse(member.priority), id)) {
            return false;
        }
        for name in path_up(&member.tenant) {
            self.taken.get_mut(name).into_iter().for_each(|taken| taken.all -= 1);
        }
        if let Some(taken) = self.taken.get_mut(&member.tenant)
            && let Some(count @ 2..) = taken.by_user.remove(&member.user)
        {
            taken.by_user.insert(member.user, count - 1);
        }
        true
    }

    /// After a reload, whose ceilings may have changed it.
    pub fn set_priority(&mut self, id: AppId, priority: i32) {
        let Some(member) = self.members.get_mut(&id) else { return };
        if self.line.remove(&(Reverse(member.priority), id)) {
            self.line.insert((Reverse(priority), id));
        }
        member.priority = priority;
    }

    /// Gives free slots to those in line. Returns the members whose hold has changed.
    pub fn fill_slots(&mut self, tenants: &Tenants) -> Vec<AppId> {
        let mut changed = Vec::new();
        self.line.retain(|&(_, id)| {
            let Some(member) = self.members.get_mut(&id) else { return false };
            let lacks = reached_limit(&self.taken, tenants, member);
            if lacks.is_none() {
                take_slot(&mut self.taken, member);
            }
            if lacks != member.lacks {
                changed.push(id);
                member.lacks = lacks;
            }
            member.lacks.is_some()
        });
        changed
    }
}

fn reached_limit(taken: &BTreeMap<String, Taken>, tenants: &Tenants, member: &Member) -> Option<Wait> {
    for tenant in tenants.path(&member.tenant) {
        let name = &tenant.spec.name;
        if let Some(limit) = tenant.spec.max_applications
            && taken.get(name).map_or(0, |taken| taken.all) >= limit
        {
            return Some(Wait::TooManyApplications { tenant: name.clone(), user: None, limit });
        }
    }
    let limit = tenants.get(&member.tenant)?.user_max_applications?;
    let running = taken.get(&member.tenant).and_then(|taken| taken.by_user.get(&member.user));
    (running.copied().unwrap_or(0) >= limit).then(|| Wait::TooManyApplications {
        tenant: member.tenant.clone(),
        user: Some(member.user.clone()),
        limit,
    })
}

fn take_slot(taken: &mut BTreeMap<String, Taken>, member: &Member) {
    for name in path_up(&member.tenant) {
        taken.entry(name.to_owned()).or_default().all += 1;
    }
    *taken.entry(member.tenant.clone()).or_default().by_user.entry(member.user.clone()).or_default() += 1;
}
