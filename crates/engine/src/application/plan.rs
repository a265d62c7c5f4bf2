//! From what the policy wants to what the application asks the ledger for, and what its driver is told.

use super::{Application, Context, Link, Phase, Pool};
use crate::ids::ProfileId;
use crate::output::{Effect, Grant, Message, Record, ReleaseMode};
use crate::reasons::{EndReason, Wait};
use crate::resources::Resources;
use crate::shares::{Shares, Sizes};
use crate::status::ApplicationStatus;
use crate::time::{Millis, Time};

/// The most executors that one application gets for one profile.
const MAX_EXECUTORS: u32 = 100_000;
/// How long an unwanted executor may go on starting. Demand often comes back between two stages.
const CANCEL_AFTER: Millis = Millis::from_secs(10);

impl Application {
    pub(super) fn wanted(&self, profile: ProfileId) -> u32 {
        self.policy.target(profile).max(self.gang(profile)).min(MAX_EXECUTORS)
    }

    /// How many executors a barrier stage needs at once, if the application may have that many.
    pub(super) fn gang(&self, profile: ProfileId) -> u32 {
        Some(self.model.gang(profile))
            .filter(|&gang| gang <= self.model.settings.max.min(MAX_EXECUTORS))
            .unwrap_or(0)
    }

    /// Executors that will run tasks, now or once they have started.
    pub(super) fn supply(&self, profile: ProfileId, pool: &Pool) -> u32 {
        if self.is_managed() {
            self.containers.starting_count(profile) + self.model.executors.count(profile).staying()
        } else {
            pool.allowance.granted()
        }
    }

    fn charged(&self, profile: ProfileId, pool: &Pool) -> u32 {
        match self.link {
            _ if self.is_managed() => self.containers.count(profile),
            Link::Ended => 0,
            _ => pool.allowance.charge(self.model.executors.count(profile)),
        }
    }

    /// How many executors the pool asks for next: one, the rest of a gang, or none.
    fn ask(&self, now: Time, profile: ProfileId, pool: &Pool) -> u32 {
        let supply = self.supply(profile, pool);
        let held_back = pool.backoff.hold(now, self.containers.starting_count(profile)).is_some();
        if self.link != Link::Connected || held_back || supply >= self.wanted(profile) {
            return 0;
        }
        self.gang(profile).saturating_sub(supply).max(1)
    }

    /// Brings everything that follows from the application's state up to date.
    /// Returns what it is charged, and what it asks for.
    pub fn settle(&mut self, cx: &mut Context) -> (Resources, Sizes) {
        let (mut used, mut asks) = (Resources::ZERO, Sizes::new());
        let mut next = Some(ProfileId::DEFAULT);
        while let Some((&profile, _)) = next.and_then(|from| self.pools.range(from..).next()) {
            next = profile.0.checked_add(1).map(ProfileId);
            self.settle_pool(cx, profile);
            let pool = &self.pools[&profile];
            used = used + pool.size * self.charged(profile, pool);
            asks.extend(Some(self.ask(cx.now, profile, pool)).filter(|&n| n > 0).map(|n| pool.size * n));
        }
        (used, asks)
    }

    fn settle_pool(&mut self, cx: &mut Context, profile: ProfileId) {
        let (wanted, generation, managed) = (self.wanted(profile), self.next_generation(), self.is_managed());
        let (count, starting) =
            (self.model.executors.count(profile), self.containers.starting_count(profile));
        let Some(pool) = self.pools.get_mut(&profile) else { return };
        if managed {
            let surplus = starting > 0 && starting + count.staying() > wanted;
            pool.surplus_since = surplus.then(|| pool.surplus_since.unwrap_or(cx.now));
            return;
        }
        if self.link == Link::Connected {
            pool.allowance.set(wanted.min(pool.allowance.paid_for(count)), generation);
        }
        let executors = if self.link == Link::Ended { 0 } else { pool.allowance.charge(count) };
        if std::mem::replace(&mut pool.stored_charge, executors) != executors {
            cx.record(Record::Charged { app: self.id, profile, shape: pool.shape.clone(), executors });
        }
    }

    /// Takes up the room that the ledger has found for the request of this size.
    pub fn grant(&mut self, cx: &mut Context, size: Resources) {
        let asks = self.pools.iter().map(|(&profile, pool)| (profile, pool, self.ask(cx.now, profile, pool)));
        let matching = asks.filter(|&(_, pool, count)| count > 0 && pool.size * count == size);
        // Profiles of one size take turns.
        let Some((profile, _, count)) = matching.min_by_key(|&(profile, pool, _)| self.supply(profile, pool))
        else {
            return;
        };
        let generation = self.next_generation();
        if self.is_managed() {
            (0..count).for_each(|_| self.launch(cx, profile));
        } else if let Some(pool) = self.pools.get_mut(&profile) {
            pool.allowance.set(pool.allowance.granted() + count, generation);
        }
    }

    pub fn deadline(&self, cx: &Context) -> Time {
        match self.link {
            Link::Absent { since } => since + cx.options.orphan_timeout,
            Link::Returning | Link::Ended => Time::NEVER,
            Link::Connected => self.pools.iter().fold(
                self.policy.deadline().min(self.release_retry_at),
                |deadline, (&profile, pool)| {
                    deadline
                        .min(pool.backoff.deadline(cx.now))
                        .min(pool.allowance.deadline())
                        .min(pool.surplus_since.map_or(Time::NEVER, |since| since + CANCEL_AFTER))
                        .min(self.start_deadline(cx, profile))
                },
            ),
        }
    }

    pub fn handle_deadline(&mut self, cx: &mut Context) {
        if let Link::Absent { .. } = self.link {
            return self.end(cx, EndReason::Orphaned(cx.options.orphan_timeout));
        }
        if self.release_retry_at <= cx.now {
            self.release_retry_at = Time::NEVER;
            self.policy.wake(cx.now);
        }
        if self.policy.deadline() <= cx.now {
            self.tick(cx);
        }
        for profile in self.pools.keys().copied().collect::<Vec<_>>() {
            self.expire_starts(cx, profile);
            self.cancel_surplus(cx, profile);
            self.pools.entry(profile).and_modify(|pool| pool.allowance.expire(cx.now));
        }
    }

    /// Goes through the driver, because an executor may register and get a task at any moment.
    fn cancel_surplus(&mut self, cx: &mut Context, profile: ProfileId) {
        let Some(pool) = self.pools.get(&profile) else { return };
        if pool.surplus_since.is_none_or(|since| cx.now < since + CANCEL_AFTER) {
            return;
        }
        let surplus = self.supply(profile, pool).saturating_sub(self.wanted(profile));
        let newest = self.containers.starting(profile).rev().take(surplus as usize);
        let ids: Vec<_> = newest.filter(|(_, c)| c.phase == Phase::Starting).map(|(id, _)| id).collect();
        self.ask_back(ReleaseMode::IfIdle, ids);
        self.pools.entry(profile).and_modify(|pool| pool.surplus_since = None);
    }

    fn wait(&self, now: Time, shares: &Shares) -> Option<Wait> {
        if let Link::Absent { .. } = self.link {
            return Some(Wait::DriverAbsent);
        }
        self.pools.iter().filter(|_| self.link == Link::Connected).find_map(|(&profile, pool)| {
            let (executors, max) = (self.model.gang(profile), self.model.settings.max);
            if executors > max {
                return Some(Wait::GangAboveMax { executors, max });
            }
            let supply = self.supply(profile, pool);
            if supply >= self.wanted(profile) {
                return None;
            }
            if let Some(reason) = pool.backoff.hold(now, self.containers.starting_count(profile)) {
                return Some(Wait::Backoff(reason.to_owned()));
            }
            let cap = shares.full_cap(self.node, pool.size * self.ask(now, profile, pool))?;
            Some(if executors > supply { Wait::Gang { executors, cap } } else { Wait::AtCap(cap) })
        })
    }

    /// Sends what has gathered for the driver. However often the grant has changed, it goes once.
    pub fn flush(&mut self, cx: &mut Context, shares: &Shares) {
        let mut messages = std::mem::take(&mut self.outbox);
        if let Some(grant) = self.changed_grant(cx.now, shares) {
            // Before any release, or an attached application would replace the executors that it gives up.
            let first_release = messages.iter().position(|message| matches!(message, Message::Release(_)));
            messages.insert(first_release.unwrap_or(messages.len()), Message::Grant(grant));
        }
        if !self.lost.is_empty() {
            messages.push(Message::Lost(std::mem::take(&mut self.lost)));
        }
        cx.out.effects.extend(messages.into_iter().map(|message| Effect::Tell(self.id, message)));
    }

    fn changed_grant(&mut self, now: Time, shares: &Shares) -> Option<Grant> {
        if self.link != Link::Connected {
            return None;
        }
        let starting = self.pools.keys().flat_map(|&profile| self.containers.starting(profile));
        let mut grant = Grant {
            generation: self.generation,
            executors: self
                .pools
                .iter()
                .map(|(&profile, pool)| (profile, self.supply(profile, pool)))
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

    pub fn status(&self, now: Time, shares: &Shares) -> ApplicationStatus {
        let who = &self.registration;
        let mut status = ApplicationStatus {
            id: self.id,
            spark_id: who.spark_id.clone(),
            name: who.name.clone(),
            user: who.user.clone(),
            tenant: who.tenant.clone(),
            mode: who.mode,
            connected: matches!(self.link, Link::Connected | Link::Returning),
            ended: self.link == Link::Ended,
            charged: shares.dimensions().amounts(shares.used(self.node)),
            wait: self.wait(now, shares),
            ..ApplicationStatus::default()
        };
        for (&profile, pool) in &self.pools {
            let charged = self.charged(profile, pool);
            if status.ended {
                status.leaving += charged;
                continue;
            }
            let (load, running) =
                (self.model.demand.load(profile), self.model.executors.count(profile).staying());
            let starting = self.supply(profile, pool).saturating_sub(running);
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
