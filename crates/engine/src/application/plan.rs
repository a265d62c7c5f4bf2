//! From what the policy wants to what the application asks the ledger for, and what it does with a grant.

use super::{Application, Context, Link, Pool};
use crate::ids::{ExecutorId, ProfileId};
use crate::output::{Message, Record, ReleaseMode};
use crate::reasons::{EndReason, ReleaseCause};
use crate::resources::Resources;
use crate::shares::{Standing, Yield};
use crate::time::{Millis, Time};

/// The most executors that one application gets for one profile.
const MAX_EXECUTORS: u32 = 100_000;
/// How long an unwanted executor may go on starting. Demand often comes back between two stages.
const CANCEL_AFTER: Millis = Millis::from_secs(10);

impl Application {
    pub(super) fn most(&self) -> u32 {
        self.model.settings.max.min(MAX_EXECUTORS)
    }

    pub(super) fn wanted(&self, profile: ProfileId) -> u32 {
        match self.ticket {
            Some(minimum) => minimum.min(MAX_EXECUTORS),
            None => self.policy.target(profile).min(self.most()).max(self.gang(profile)),
        }
    }

    /// How many executors are of use only all together, if the application may have that many.
    pub(super) fn gang(&self, profile: ProfileId) -> u32 {
        self.ticket.or(Some(self.model.gang(profile))).filter(|&gang| gang <= self.most()).unwrap_or(0)
    }

    /// Executors that will run tasks: now, once they have started, or once the room promised to them is free.
    pub(super) fn supply(&self, profile: ProfileId, pool: &Pool) -> u32 {
        pool.promised + self.granted(profile, pool)
    }

    pub(super) fn granted(&self, profile: ProfileId, pool: &Pool) -> u32 {
        if self.is_managed() {
            self.containers.starting_count(profile) + self.model.executors.count(profile).active
        } else if self.is_observed() {
            pool.shadow.would_hold
        } else {
            pool.allowance.granted()
        }
    }

    pub(super) fn charged(&self, profile: ProfileId, pool: &Pool) -> u32 {
        match self.link {
            _ if self.is_managed() => self.containers.count(profile),
            Link::Ended => 0,
            _ if self.is_observed() => self.really_held(profile, pool),
            _ => pool.allowance.charge(self.model.executors.count(profile)),
        }
    }

    /// What the pool will hold once those that are leaving have left, and those that are promised have come.
    pub(super) fn entitled(&self, profile: ProfileId, pool: &Pool) -> u32 {
        match self.link {
            Link::Ended => 0,
            // Without a driver to finish it, no drain can be counted on.
            Link::Absent { .. } | Link::Returning => self.charged(profile, pool),
            _ if self.is_observed() => self.charged(profile, pool),
            _ => {
                let staying = self.granted(profile, pool).max(self.model.executors.count(profile).active);
                (staying + pool.promised).saturating_sub(pool.earmarked.len() as u32)
            }
        }
    }

    fn may_ask(&self) -> bool {
        matches!(self.link, Link::Connected | Link::Queued { .. })
            && self.unseated.is_none()
            && self.paused_by.is_none()
            && !self.is_observed()
    }

    /// A gang is started whole, whatever its size.
    pub(super) fn has_too_many_pending(&self, profile: ProfileId, pool: &Pool) -> bool {
        self.is_managed()
            && self.containers.starting_count(profile) + pool.promised >= self.max_pending
            && self.supply(profile, pool) >= self.gang(profile)
    }

    pub(super) fn backing_off<'a>(&self, now: Time, profile: ProfileId, pool: &'a Pool) -> Option<&'a str> {
        let newest =
            || self.containers.starting(profile).next_back().map(|(_, container)| container.requested_at);
        pool.backoff.hold(now, || if pool.promised > 0 { Some(Time::NEVER) } else { newest() })
    }

    /// How many executors the pool asks for next: one, the rest of a gang, or none.
    pub(super) fn ask(&self, now: Time, profile: ProfileId, pool: &Pool) -> u32 {
        let supply = self.supply(profile, pool);
        let held_back = self.backing_off(now, profile, pool).is_some();
        if !self.may_ask()
            || held_back
            || self.has_too_many_pending(profile, pool)
            || supply >= self.wanted(profile)
        {
            return 0;
        }
        self.gang(profile).saturating_sub(supply).max(1)
    }

    /// A place in the queue is admitted with room for its driver too.
    pub(super) fn size_of(&self, pool: &Pool, count: u32) -> Resources {
        let with_driver = count > 0 && matches!(self.link, Link::Queued { .. });
        pool.size * count + if with_driver { self.driver_size } else { Resources::ZERO }
    }

    /// Brings everything that follows from the application's state up to date, and says where it stands.
    pub fn settle(&mut self, cx: &mut Context) -> Standing {
        self.max_pending = cx.options.max_pending;
        let mut next = Some(ProfileId::DEFAULT);
        while let Some((&profile, _)) = next.and_then(|from| self.pools.range(from..).next()) {
            next = profile.0.checked_add(1).map(ProfileId);
            self.settle_pool(cx, profile);
        }
        self.leave_queue_if_ready(cx);
        self.read_meters(cx.now);
        self.record_meters(cx, cx.now);
        self.keep_chronicle(cx, cx.now);

        let mut standing = Standing::default();
        if !matches!(self.link, Link::Queued { .. } | Link::Ended) {
            (standing.used, standing.entitled) = (self.driver_size, self.driver_size);
        }
        for (&profile, pool) in &self.pools {
            standing.used = standing.used + pool.size * self.charged(profile, pool);
            standing.entitled = standing.entitled + self.size_of(pool, self.entitled(profile, pool));
            let ask = self.ask(cx.now, profile, pool);
            standing.asks.extend((ask > 0).then(|| self.size_of(pool, ask)));
            standing.yields.extend(self.tier(profile, pool).map(|tier| Yield { tier, size: pool.size }));
        }
        standing
    }

    fn settle_pool(&mut self, cx: &mut Context, profile: ProfileId) {
        let (wanted, generation) = (self.wanted(profile), self.next_generation());
        let (managed, may_ask) = (self.is_managed(), self.may_ask());
        let (count, starting) =
            (self.model.executors.count(profile), self.containers.starting_count(profile));
        let is_granted = !managed && self.takes_orders();
        let Some(pool) = self.pools.get_mut(&profile) else { return };
        if is_granted {
            // Executors that it already has cost nothing more.
            pool.allowance.set(wanted.min(pool.allowance.granted().max(count.active)), generation);
        }
        pool.allowance.give_back_room(count);
        let granted = if managed { starting + count.active } else { pool.allowance.granted() };
        pool.promised = if may_ask { pool.promised.min(wanted.saturating_sub(granted)) } else { 0 };
        let surplus = starting > 0 && granted > wanted;
        pool.surplus_since = surplus.then(|| pool.surplus_since.unwrap_or(cx.now));

        if !managed && self.ticket.is_none() {
            let executors = self.pools.get(&profile).map_or(0, |pool| self.charged(profile, pool));
            if let Some(pool) = self.pools.get_mut(&profile).filter(|pool| pool.stored_charge != executors) {
                pool.stored_charge = executors;
                cx.record(Record::Charged { app: self.id, profile, shape: pool.shape.clone(), executors });
            }
        }
    }

    fn leave_queue_if_ready(&mut self, cx: &Context) {
        let has_minimum = |pool: &Pool| pool.allowance.granted() >= self.wanted(ProfileId::DEFAULT);
        if matches!(self.link, Link::Queued { .. }) && self.may_ask() && self.pools.values().all(has_minimum)
        {
            self.link = Link::Admitted { until: cx.now + cx.options.start_timeout };
            self.tell(Message::Admitted);
        }
    }

    /// Whether the application has a request of this size.
    pub fn asks_for(&self, now: Time, size: Resources) -> Option<(ProfileId, u32)> {
        let asks = self.pools.iter().map(|(&profile, pool)| (profile, pool, self.ask(now, profile, pool)));
        let matching = asks.filter(|&(_, pool, count)| count > 0 && self.size_of(pool, count) == size);
        // Profiles of one size take turns.
        matching
            .min_by_key(|&(profile, pool, _)| self.supply(profile, pool))
            .map(|(profile, _, count)| (profile, count))
    }

    /// The room is the application's from now on, though it may not be free yet.
    pub fn promise(&mut self, now: Time, profile: ProfileId, count: u32) {
        self.pools.entry(profile).and_modify(|pool| pool.promised += count);
        self.promised_since.get_or_insert(now);
    }

    pub fn drop_promises(&mut self) {
        self.pools.values_mut().for_each(|pool| pool.promised = 0);
    }

    /// The room that all its promises need.
    pub fn promised(&self) -> Resources {
        self.pools.values().fold(Resources::ZERO, |sum, pool| sum + self.size_of(pool, pool.promised))
    }

    /// What can be started in one step for each profile with a promise, and the real room that it takes.
    pub fn next_starts(&self) -> impl Iterator<Item = (ProfileId, u32, Resources)> {
        self.pools.iter().filter(|(_, pool)| pool.promised > 0).map(|(&profile, pool)| {
            let count =
                self.gang(profile).saturating_sub(self.granted(profile, pool)).clamp(1, pool.promised);
            // A grant that was lowered a moment ago is still paid for.
            let unpaid = if self.is_managed() {
                count
            } else {
                (pool.allowance.granted() + count)
                    .saturating_sub(pool.allowance.paid_for(self.model.executors.count(profile)))
            };
            (profile, count, self.size_of(pool, unpaid))
        })
    }

    /// Turns promises into launches, or into a higher grant.
    pub fn start(&mut self, cx: &mut Context, profile: ProfileId, count: u32, warm: &[ExecutorId]) {
        let (generation, managed) = (self.next_generation(), self.is_managed());
        let Some(pool) = self.pools.get_mut(&profile) else { return };
        pool.promised -= count;
        if managed {
            (0..count as usize).for_each(|at| self.launch(cx, profile, warm.get(at).copied()));
        } else {
            pool.allowance.raise(count, self.model.executors.count(profile), generation);
        }
        let granted = self.pools.get(&profile).map_or(0, |pool| self.granted(profile, pool));
        self.policy.note_granted(
            cx.now,
            profile,
            granted.saturating_sub(self.model.executors.count(profile).active),
        );
    }

    pub fn next_tick(&self) -> Time {
        self.policy.deadline()
    }

    pub fn deadline(&self, cx: &Context) -> Time {
        self.pools.values().fold(self.next_step(cx).min(self.chronicle.deadline()), |deadline, pool| {
            deadline.min(pool.meter.deadline())
        })
    }

    fn next_step(&self, cx: &Context) -> Time {
        match self.link {
            Link::Absent { since } => since + cx.options.orphan_timeout,
            Link::Queued { until } | Link::Admitted { until } => until,
            Link::Returning | Link::Ended => Time::NEVER,
            Link::Connected => {
                let own = self.next_tick().min(self.release_retry_at);
                self.pools.iter().fold(own, |deadline, (&profile, pool)| {
                    deadline
                        .min(pool.backoff.deadline(cx.now))
                        .min(pool.allowance.deadline())
                        .min(pool.refusal.map_or(Time::NEVER, |refusal| refusal.until))
                        .min(pool.surplus_since.map_or(Time::NEVER, |since| since + CANCEL_AFTER))
                        .min(self.next_overdue_start(cx, profile).map_or(Time::NEVER, |(at, _)| at))
                })
            }
        }
    }

    pub fn handle_deadline(&mut self, cx: &mut Context, others_wait: bool) {
        if self.next_step(cx) > cx.now {
            return;
        }
        match self.link {
            Link::Absent { .. } => return self.end(cx, EndReason::Orphaned(cx.options.orphan_timeout)),
            Link::Queued { .. } => return self.end(cx, EndReason::QueueTimeout),
            Link::Admitted { .. } => return self.end(cx, EndReason::LeftQueue),
            Link::Connected | Link::Returning | Link::Ended => {}
        }
        if self.release_retry_at <= cx.now {
            self.release_retry_at = Time::NEVER;
            self.policy.wake(cx.now);
        }
        if self.policy.deadline() <= cx.now {
            self.tick(cx, others_wait);
            self.enforce_limits(cx);
        }
        for profile in self.pools.keys().copied().collect::<Vec<_>>() {
            self.expire_starts(cx, profile);
            self.cancel_surplus(cx, profile);
            let generation = self.next_generation();
            self.pools.entry(profile).and_modify(|pool| {
                pool.allowance.expire(cx.now, generation);
                pool.refusal.take_if(|refusal| refusal.until <= cx.now);
            });
        }
    }

    /// Goes through the driver, because an executor may register and get a task at any moment.
    fn cancel_surplus(&mut self, cx: &mut Context, profile: ProfileId) {
        let Some(pool) = self.pools.get(&profile) else { return };
        if pool.surplus_since.is_some_and(|since| cx.now >= since + CANCEL_AFTER) {
            let surplus = self.granted(profile, pool).saturating_sub(self.wanted(profile));
            let newest =
                self.containers.starting(profile).rev().take(surplus as usize).map(|(id, _)| id).collect();
            self.give_up(cx.now, ReleaseMode::IfIdle, newest, ReleaseCause::Unwanted);
        }
    }
}
