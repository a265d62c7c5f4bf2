//! The one exception to "no work is lost": a guarantee, or a lowered cap, that is still unmet after its grace period.

use std::collections::BTreeMap;

use super::Engine;
use crate::ids::AppId;
use crate::resources::Resources;
use crate::shares::NodeId;
use crate::time::{Millis, Time};

/// How often to look again while something is overdue.
const RECHECK: Millis = Millis::from_secs(1);

impl Engine {
    fn grace_period(&self, tenant: &str) -> Millis {
        self.tenants.get(tenant).map_or(Millis::FOREVER, |tenant| tenant.grace_period)
    }

    pub(super) fn note_promised(&mut self, since: Time, app: AppId) {
        self.promised.insert((since, app));
        let grace =
            self.apps.get(&app).map_or(Millis::FOREVER, |app| self.grace_period(&app.registration.tenant));
        self.grace_check_at = self.grace_check_at.min(since + grace);
    }

    pub(super) fn note_over_cap(&mut self, now: Time, node: NodeId) {
        let grace = self.shares.over_cap(node).map_or(Millis::FOREVER, |tenant| self.grace_period(tenant));
        let due = *self.over_cap.entry(node).or_insert(now + grace);
        self.grace_check_at = self.grace_check_at.min(due.max(now + Millis(1)));
    }

    /// The tenant whose guarantee is unmet without the application's next start, and that start's size.
    /// `claimed` is how much of each tenant's guarantee is already spoken for.
    pub(super) fn unmet_guarantee(
        &self,
        app: AppId,
        claimed: impl Fn(NodeId) -> Resources,
    ) -> Option<(NodeId, Resources)> {
        let app = self.apps.get(&app)?;
        let (_, _, size) = app.next_starts().next()?;
        let covers = |&node: &NodeId| {
            size.is_partly_within(self.shares.guaranteed(node), self.shares.totals(node).used + claimed(node))
        };
        Some((self.shares.path(app.node).find(covers)?, size))
    }

    pub(super) fn enforce_grace_periods(&mut self, now: Time) {
        if now < self.grace_check_at {
            return;
        }
        self.grace_check_at = Time::NEVER;
        self.over_cap.retain(|&node, _| self.shares.over_cap(node).is_some());
        for (node, due) in self.over_cap.clone() {
            if self.is_overdue(now, due) {
                self.kill_to_fit(now, node, self.shares.admitted_use(node), None);
            }
        }

        let mut any_overdue = false;
        let mut needs = BTreeMap::<NodeId, Resources>::new();
        for (since, id) in self.promised.clone() {
            let Some(app) = self.apps.get(&id) else { continue };
            let (node, promised) = (app.node, app.promised());
            if !self.is_overdue(now, since + self.grace_period(&app.registration.tenant)) {
                continue;
            }
            any_overdue = true;
            let (mut counted, mut owed) = (Resources::ZERO, None);
            while let Some((tenant, size)) =
                self.unmet_guarantee(id, |node| needs.get(&node).copied().unwrap_or_default())
            {
                if !(counted + size).fits(promised) {
                    break;
                }
                (counted, owed) = (counted + size, Some(tenant));
                let additions: Vec<_> = self
                    .shares
                    .additions(node, size, |at| needs.get(&at).copied().unwrap_or_default())
                    .collect();
                for (at, more) in additions {
                    needs.entry(at).and_modify(|need| *need = *need + more).or_insert(more);
                }
            }
            let above: Vec<_> =
                owed.into_iter().flat_map(|tenant| self.shares.path(tenant).skip(1)).collect();
            above
                .into_iter()
                .for_each(|at| self.kill_to_fit(now, at, self.shares.totals(at).held + needs[&at], owed));
        }
        self.room_freed |= std::mem::replace(&mut self.overdue, needs) != self.overdue;
        if any_overdue
            && self.over_cap.is_empty()
            && !self.promised.iter().any(|&(_, app)| self.is_owed_by_guarantee(app))
        {
            self.resume_stuck_drains(now);
        }
    }

    /// A guarantee may cordon executors that only a kill can remove, and then be met some other way. Nobody else
    /// may kill for the room, so they stay.
    fn resume_stuck_drains(&mut self, now: Time) {
        let stuck: BTreeMap<_, _> = self
            .apps
            .values()
            .map(|app| (app.id, app.stuck()))
            .filter(|(_, stuck)| !stuck.is_empty())
            .collect();
        stuck
            .into_iter()
            .for_each(|(app, executors)| self.change(now, app, |app, _| app.resume(now, executors)));
    }

    fn is_overdue(&mut self, now: Time, due: Time) -> bool {
        self.grace_check_at = self.grace_check_at.min(if due <= now { now + RECHECK } else { due });
        due <= now
    }

    /// Cuts drains short under `at` until `total`, less what they free, fits there. Those of the tenant that is `owed` are spared.
    fn kill_to_fit(&mut self, now: Time, at: NodeId, total: Resources, owed: Option<NodeId>) {
        let mut short = total - self.shares.max(at);
        if short == Resources::ZERO {
            return;
        }
        let mut apps: Vec<_> = self.apps.values().filter(|app| self.shares.is_under(app.node, at)).collect();
        if at == self.shares.cluster() {
            short = short - self.shares.totals(self.shares.warm()).used;
        }
        short = apps.iter().fold(short, |short, app| short - app.about_to_free());
        apps.retain(|app| owed.is_none_or(|owed| !self.shares.is_under(app.node, owed)));
        apps.sort_by_key(|app| (app.has_gang(), app.id));

        let mut kills = Vec::new();
        for app in apps {
            let mut executors = Vec::new();
            for (executor, size) in app.draining() {
                // A gang is one victim: the rest of it could not go on.
                if short - size != short || (app.has_gang() && !executors.is_empty()) {
                    short = short - size;
                    executors.push(executor);
                }
            }
            kills.extend((!executors.is_empty()).then_some((app.id, executors)));
        }
        for (app, executors) in kills {
            self.change(now, app, |app, _| app.kill(now, executors));
        }
    }
}
