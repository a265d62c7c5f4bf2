//! What an application's driver is told, and what people are shown.

use super::{Application, Link};
use crate::output::{Effect, Grant, Message, Output};
use crate::reasons::Wait;
use crate::shares::Shares;
use crate::status::{ApplicationStatus, State};
use crate::time::Time;

impl Application {
    fn wait(&self, now: Time, shares: &Shares) -> Option<Wait> {
        match self.link {
            Link::Absent { .. } => return Some(Wait::DriverAbsent),
            Link::Returning | Link::Admitted { .. } | Link::Ended => return None,
            _ if self.is_observed() => return None,
            Link::Connected | Link::Queued { .. } => {}
        }
        let lacks =
            |(&profile, pool)| self.ticket.is_some() || self.supply(profile, pool) < self.wanted(profile);
        if let Some(tenant) = self.paused_by.as_ref().filter(|_| self.pools.iter().any(lacks)) {
            return Some(Wait::Paused(tenant.clone()));
        }
        self.unseated.clone().or_else(|| {
            self.pools.iter().find_map(|(&profile, pool)| {
                let (executors, max) = (self.model.gang(profile), self.most());
                if executors > max {
                    return Some(Wait::GangAboveMax { executors, max });
                }
                if let Some((_, obstacle)) = self.containers.longest_blocked(profile) {
                    return Some(Wait::Blocked(obstacle.reason.clone()));
                }
                if pool.promised > 0 {
                    return Some(Wait::Pending(pool.promised));
                }
                let supply = self.supply(profile, pool);
                if supply >= self.wanted(profile) {
                    return None;
                }
                if let Some(reason) = self.backing_off(now, profile, pool) {
                    return Some(Wait::Backoff(reason.to_owned()));
                }
                if self.has_too_many_pending(profile, pool) {
                    return Some(Wait::TooManyPending(self.max_pending));
                }
                Some(match shares.wait(self.node, self.size_of(pool, self.ask(now, profile, pool)))? {
                    Wait::AtCap(cap) if executors > supply => Wait::Gang { executors, cap },
                    wait => wait,
                })
            })
        })
    }

    /// Sends what has gathered for the driver. However often the grant has changed, it goes once.
    pub fn flush(&mut self, now: Time, out: &mut Output, shares: &Shares) {
        for (&profile, pool) in &mut self.pools {
            pool.candidates = None;
            pool.allowance.note_told(self.model.executors.count(profile));
        }
        self.note_changes(now);
        let mut messages = std::mem::take(&mut self.outbox);
        if let Some(grant) = self.changed_grant(now, shares) {
            self.chronicle.note_wait(&grant.wait);
            // Before any release, or an attached application would replace the executors that it gives up.
            let first_release = messages.iter().position(|message| matches!(message, Message::Release(_)));
            messages.insert(first_release.unwrap_or(messages.len()), Message::Grant(grant));
        }
        if !self.lost.is_empty() {
            messages.push(Message::Lost(std::mem::take(&mut self.lost)));
        }
        self.pass_milestones_on(now, out);
        out.effects.extend(messages.into_iter().map(|message| Effect::Tell(self.id, message)));
    }

    fn changed_grant(&mut self, now: Time, shares: &Shares) -> Option<Grant> {
        if !(self.takes_orders() || matches!(self.link, Link::Queued { .. })) {
            return None;
        }
        let starting = self.pools.keys().flat_map(|&profile| self.containers.starting(profile));
        let mut grant = Grant {
            generation: self.generation,
            executors: self
                .pools
                .iter()
                .map(|(&profile, pool)| (profile, self.granted(profile, pool)))
                .collect(),
            starting: starting.map(|(id, _)| id).collect(),
            wait: self.wait(now, shares),
        };
        let unacknowledged = self.pools.values().any(|pool| pool.allowance.awaits(self.next_generation()));
        if self.sent.as_ref() == Some(&grant) && !unacknowledged {
            return None;
        }
        self.generation += 1;
        grant.generation = self.generation;
        self.sent = Some(grant.clone());
        Some(grant)
    }

    /// How many executors it will hold once every hand-over is complete.
    pub fn entitled_executors(&self) -> u32 {
        self.pools.iter().map(|(&profile, pool)| self.entitled(profile, pool)).sum()
    }

    pub fn status(&self, now: Time, shares: &Shares) -> ApplicationStatus {
        let who = &self.registration;
        let mut status = ApplicationStatus {
            id: self.id,
            spark_id: who.spark_id.clone(),
            name: who.name.clone(),
            user: who.user.clone(),
            tenant: who.tenant.clone(),
            mode: who.mode,
            spark_version: who.spark_version.clone(),
            agent_version: who.agent_version.clone(),
            would_hold: self.is_observed().then_some(0),
            escapes_enforcement: self.is_observed() && self.tenant_enforces,
            priority: self.model.settings.priority,
            state: match self.link {
                Link::Queued { .. } => State::Queued,
                Link::Admitted { .. } => State::Admitted,
                Link::Connected | Link::Returning => State::Running,
                Link::Absent { .. } => State::Absent,
                Link::Ended => State::Ending,
            },
            charged: shares.dimensions().amounts(shares.totals(self.node).used),
            wait: self.wait(now, shares),
            ..ApplicationStatus::default()
        };
        for (&profile, pool) in &self.pools {
            let charged = self.charged(profile, pool);
            if self.link == Link::Ended {
                status.leaving += charged;
                continue;
            }
            let (load, running) =
                (self.model.demand.load(profile), self.model.executors.count(profile).active);
            let granted = self.granted(profile, pool);
            let starting = if self.is_observed() { 0 } else { granted.saturating_sub(running) };
            status.would_hold = status.would_hold.map(|others| others + granted);
            status.pending_tasks += load.pending + load.pending_copies;
            status.running_tasks += load.running;
            status.wanted += self.wanted(profile);
            status.running += running;
            status.starting += starting;
            status.leaving += charged.saturating_sub(running + starting);
        }
        status
    }
}
