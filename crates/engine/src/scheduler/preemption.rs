//! Preempting borrowed capacity, and the one exception to "no work is lost": a guarantee or a cap that is still unmet
//! after its grace period.

use std::collections::BTreeMap;

use super::allocator::add_if_guaranteed;
use super::kills::{self, Demand};
use super::{Allocator, Cluster};
use crate::consumer::Consumer;
use crate::ids::AppId;
use crate::quota::{Claim, Owed, PreemptionClass, QueueId, ROOT, Shortage, Total, choice};
use crate::reasons::ReleaseCause;
use crate::resources::Resources;
use crate::time::{Millis, Time};

/// How often to look again while something is overdue.
const RECHECK: Millis = Millis::from_secs(1);

/// A trial that took more effort than this and failed is not repeated for twenty times as long as it took.
const DEAR_TRIAL: usize = 2000;
const EFFORT_PER_MILLISECOND_OF_PAUSE: usize = 50;

/// How many holdings each application or ticket has been told to give up.
pub type Victims = BTreeMap<AppId, u32>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    /// An application or a ticket has a pending allocation. Its victims are killed only if a guarantee covers that.
    Waiter(AppId),
    /// A queue is above its cap.
    Cap(QueueId),
    /// An application has executors that no cap admitted. It is its own and only victim.
    Overshoot(AppId),
}

#[derive(Clone, Debug)]
struct Preemption {
    victims: Victims,
    kill_at: Time,
}

#[derive(Clone, Debug)]
pub struct Preemptor {
    /// For each cause, the oldest first.
    under_way: BTreeMap<Cause, Vec<Preemption>>,
    /// By tenant and contested queue: the size of the last dear trial that failed, and when one like it may be tried again.
    failed: BTreeMap<(QueueId, QueueId), (Resources, Time)>,
    checked_at: Time,
    /// For caps, overshoot and whatever is overdue. The allocator knows when each waiter is due.
    check_at: Time,
}

impl Default for Preemptor {
    fn default() -> Self {
        Self {
            under_way: BTreeMap::new(),
            failed: BTreeMap::new(),
            checked_at: Time::default(),
            check_at: Time::NEVER,
        }
    }
}

impl Preemptor {
    pub fn open(&mut self, cause: Cause, victims: Victims, kill_at: Time) {
        let preemptions = self.under_way.entry(cause).or_default();
        match preemptions.last_mut() {
            Some(last) if last.kill_at == kill_at => add(&mut last.victims, victims),
            _ => preemptions.push(Preemption { victims, kill_at }),
        }
        if !matches!(cause, Cause::Waiter(_)) {
            self.check_at = self.check_at.min(kill_at);
        }
    }

    /// Starts a grace period for the application's overshoot, if some is leaving and none is running.
    pub fn follow_overshoot(&mut self, cluster: &Cluster, id: AppId) {
        let Some(app) = cluster.apps.get(&id) else { return };
        let cause = Cause::Overshoot(id);
        if !self.under_way.contains_key(&cause) && app.overshoot_leaving_since().next().is_some() {
            self.open(
                cause,
                Victims::new(),
                cluster.now() + cluster.grace_period(&app.registration().tenant),
            );
        }
    }

    pub fn close(&mut self, cause: Cause) {
        self.under_way.remove(&cause);
    }

    pub fn deadline(&self, allocator: &Allocator) -> Time {
        if self.under_way.is_empty() && allocator.pending().is_empty() {
            return Time::NEVER;
        }
        self.check_at.min(allocator.pending().next_due_after(self.checked_at))
    }

    /// Preempts enough from the children of `at` for `claim`, or nothing. Says which.
    pub fn preempt(
        &mut self,
        cluster: &mut Cluster,
        allocator: &mut Allocator,
        at: QueueId,
        claim: &Claim,
    ) -> bool {
        let (now, effort_before) = (cluster.now(), cluster.books.effort);
        if !cluster.quota().could_fit(claim.leaf, claim.size) {
            return false;
        }
        let tenant = cluster.quota().tenant(cluster.quota().tenant_name(claim.leaf));
        self.failed.retain(|_, (_, until)| now < *until);
        if self.failed.get(&(tenant, at)).is_some_and(|&(size, _)| !(claim.size * 2).fits(size)) {
            cluster.books.quota.defer_contest(at);
            return false;
        }
        // Whom to take the next one from depends on the shares that are left, so the tree sees each selection.
        let (trial, mut victims) = (cluster.books.quota.begin_trial(at), Victims::new());
        while let Some(Shortage::Capacity { dimension, .. }) =
            cluster.quota().shortage(claim.leaf, claim.size)
            && let Some((victim, offer)) = choice::victim(cluster.quota(), at, claim, dimension)
        {
            cluster.change(victim, |consumer, cx| consumer.select_victim(cx, offer));
            victims.insert(victim, 0);
        }
        if cluster.quota().shortage(claim.leaf, claim.size).is_some() {
            for victim in victims.into_keys() {
                cluster.change(victim, |consumer, _| consumer.spare_victims());
            }
            cluster.books.quota.end_trial(trial, &[]);
            let effort = cluster.books.effort - effort_before;
            if effort > DEAR_TRIAL {
                let until = now + Millis((effort / EFFORT_PER_MILLISECOND_OF_PAUSE) as u64);
                self.failed.insert((tenant, at), (claim.size, until));
            }
            return false;
        }
        let mut leaves = Vec::new();
        let cause = if claim.is_guaranteed() { ReleaseCause::Guarantee } else { ReleaseCause::Preempted };
        for (&victim, count) in &mut victims {
            cluster.change(victim, |consumer, cx| {
                *count = consumer.release_victims(cx, cause);
                leaves.push(consumer.leaf());
            });
            allocator.follow(cluster, victim);
        }
        cluster.books.quota.end_trial(trial, &leaves);
        if let Some(due) = allocator.serve(cluster, claim.app, claim.size) {
            self.open(Cause::Waiter(claim.app), victims, due);
        }
        true
    }

    /// Frees what a queue is entitled to beyond its cap, after a reload or a release that was called off.
    pub fn shed_excess(&mut self, cluster: &mut Cluster, allocator: &mut Allocator, at: QueueId) {
        let is_over_cap = cluster.quota().is_over_cap(at);
        let mut victims = Victims::new();
        if allocator.excess(cluster, at) != Resources::ZERO {
            allocator.revoke_excess(cluster, at);
            let (hardest, cause) = if is_over_cap {
                (PreemptionClass::Firm, ReleaseCause::OverCap)
            } else if allocator
                .pending()
                .iter()
                .any(|(_, it)| cluster.quota().is_short_of_a_guarantee(it.leaf))
            {
                (PreemptionClass::Driver, ReleaseCause::Guarantee)
            } else {
                (PreemptionClass::Surplus, ReleaseCause::Preempted)
            };
            while let Some(dimension) = allocator.excess(cluster, at).exceeds(Resources::ZERO)
                && let Some((victim, offer)) = choice::victim_of_cap(cluster.quota(), at, hardest, dimension)
            {
                cluster.change(victim, |consumer, cx| {
                    consumer.select_victim(cx, offer);
                    *victims.entry(victim).or_default() += consumer.release_victims(cx, cause);
                });
                allocator.follow(cluster, victim);
            }
        }
        if !is_over_cap {
            self.close(Cause::Cap(at));
        } else if !victims.is_empty() || !self.under_way.contains_key(&Cause::Cap(at)) {
            let kill_at = cluster.now() + cluster.grace_period(cluster.quota().tenant_name(at));
            self.open(Cause::Cap(at), victims, kill_at);
        }
    }

    /// Kills for whatever is still unmet after its grace period.
    pub fn enforce(&mut self, cluster: &mut Cluster, allocator: &Allocator) {
        let now = cluster.now();
        self.checked_at = now;
        self.check_at = Time::NEVER;
        let causes: Vec<_> = self.under_way.range(Cause::Cap(ROOT)..).map(|(&cause, _)| cause).collect();
        for cause in causes {
            match cause {
                Cause::Cap(at) => self.enforce_cap(cluster, at),
                Cause::Overshoot(app) => self.enforce_on_overshoot(cluster, app),
                Cause::Waiter(_) => {}
            }
            let times = self.under_way.get(&cause).into_iter().flatten().map(|preemption| preemption.kill_at);
            self.check_at =
                times.map(|at| if at > now { at } else { now + RECHECK }).fold(self.check_at, Time::min);
        }
        if allocator.pending().iter().next().is_some_and(|(first, _)| first.due <= now) {
            self.check_at = self.check_at.min(now + RECHECK);
            self.enforce_guarantees(cluster, allocator);
            cancel_blocked_releases(cluster, allocator);
        }
    }

    /// The victims of the cause's preemptions whose time has come. `None` if there is no such preemption.
    fn take_due(&mut self, now: Time, cause: Cause) -> Option<Victims> {
        let due = self.under_way.get_mut(&cause)?.extract_if(.., |preemption| preemption.kill_at <= now);
        due.map(|preemption| preemption.victims).reduce(|mut all, more| {
            add(&mut all, more);
            all
        })
    }

    fn enforce_cap(&mut self, cluster: &mut Cluster, at: QueueId) {
        let (now, cause) = (cluster.now(), Cause::Cap(at));
        if !cluster.quota().is_over_cap(at) {
            return self.close(cause);
        }
        let Some(mut victims) = self.take_due(now, cause) else { return };
        let grace = cluster.grace_period(cluster.quota().tenant_name(at));
        kills::free(cluster, Demand { at, total: Total::Used, owed: &Owed::default(), grace }, &mut victims);
        // It stays overdue for as long as the cap is passed.
        self.under_way.entry(cause).or_default().insert(0, Preemption { victims, kill_at: now });
    }

    fn enforce_on_overshoot(&mut self, cluster: &mut Cluster, app: AppId) {
        let (now, cause) = (cluster.now(), Cause::Overshoot(app));
        if self.take_due(now, cause).is_none() {
            return;
        }
        self.close(cause);
        let Some(grace) = cluster.get(app).map(|it| cluster.grace_period(&it.registration().tenant)) else {
            return;
        };
        let next = cluster.change_app(app, |app, cx| {
            app.kill_overshoot(cx, now - grace);
            app.overshoot_leaving_since().filter(|&since| since + grace > now).min()
        });
        if let Some(since) = next.flatten() {
            self.open(cause, Victims::new(), since + grace);
        }
    }

    fn enforce_guarantees(&mut self, cluster: &mut Cluster, allocator: &Allocator) {
        let now = cluster.now();
        // Each waiter's victims have had that waiter's grace period, so the shortest is served first.
        let mut overdue = BTreeMap::<Millis, Vec<_>>::new();
        for (id, allocation) in allocator.pending().iter().take_while(|(id, _)| id.due <= now) {
            let Some(consumer) = cluster.get(id.app) else { continue };
            overdue
                .entry(cluster.grace_period(&consumer.registration().tenant))
                .or_default()
                .push((id, allocation));
        }
        let mut owed = Owed::default();
        for (grace, allocations) in overdue {
            let mut victims = Victims::new();
            for (id, allocation) in allocations {
                if add_if_guaranteed(&mut owed, cluster, id, allocation.count) {
                    add(&mut victims, self.take_due(now, Cause::Waiter(id.app)).unwrap_or_default());
                }
            }
            // What is freed under a tenant's cap counts for the cluster's too, so the deepest comes first.
            let mut queues: Vec<_> = owed.queues().collect();
            queues.sort_by_cached_key(|&at| std::cmp::Reverse(cluster.quota().path(at).count()));
            for at in queues {
                kills::free(cluster, Demand { at, total: Total::Held, owed: &owed, grace }, &mut victims);
            }
        }
    }
}

fn add(all: &mut Victims, more: Victims) {
    more.into_iter().for_each(|(victim, count)| *all.entry(victim).or_default() += count);
}

/// A guarantee may preempt executors that only a kill can remove, and then be met some other way. Whoever has been
/// allocated their capacity since may not kill for it, so they stay.
fn cancel_blocked_releases(cluster: &mut Cluster, allocator: &Allocator) {
    let blocked = cluster.apps.iter().filter(|(_, app)| app.has_blocked_releases());
    let mut blocked: Vec<_> = blocked.map(|(&id, _)| id).collect();
    if blocked.is_empty() {
        return;
    }
    blocked.sort_unstable();
    let owed = allocator.owed_to_guarantees(cluster);
    for id in blocked {
        if cluster.get(id).is_some_and(|app| !owed.awaits_releases(cluster.quota(), app.leaf())) {
            cluster.change_app(id, |app, cx| app.cancel_blocked_releases(cx));
        }
    }
}
