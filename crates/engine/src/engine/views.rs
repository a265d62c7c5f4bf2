//! Looking at the engine. Nothing here changes it.

use std::cmp::Reverse;

use super::Engine;
use crate::ids::AppId;
use crate::reasons::{Cap, Wait};
use crate::registration::Registration;
use crate::resources::Amount;
use crate::status::{ApplicationStatus, Explanation, Holder, TenantStatus};
use crate::tenants::{TenantSpec, path_up};
use crate::time::Time;

const NAMED_HOLDERS: usize = 5;

impl Engine {
    pub fn registration(&self, app: AppId) -> Option<&Registration> {
        Some(&self.apps.get(&app)?.registration)
    }

    /// The application, or the place in the queue, that a hello with this key returns to.
    pub fn find_by_resume_key(&self, resume_key: &str) -> Option<(AppId, &Registration)> {
        let app = *self.by_resume_key.get(resume_key)?;
        Some((app, self.registration(app)?))
    }

    /// Oldest first.
    pub fn find(&self, test: impl Fn(AppId, &Registration) -> bool) -> Vec<AppId> {
        let mut found: Vec<_> =
            self.apps.values().filter(|app| test(app.id, &app.registration)).map(|app| app.id).collect();
        found.sort_unstable();
        found
    }

    /// The cluster first, and each tenant just before its children.
    pub fn tenant_statuses(&self) -> Vec<TenantStatus> {
        let status = |spec: &TenantSpec| TenantStatus {
            name: spec.name.clone(),
            used: self.shares.dimensions().amounts(self.shares.totals(self.shares.tenant(&spec.name)).used),
            guaranteed: spec.guaranteed.clone(),
            max: spec.max.clone(),
            paused: self.paused.contains(&spec.name),
        };
        let mut statuses: Vec<_> = self.tenants.iter().map(|tenant| status(&tenant.spec)).collect();
        statuses.sort_by(|one, other| one.name.split('/').cmp(other.name.split('/')));
        statuses
    }

    /// Those that are running, and that no application has been given yet.
    pub fn warm_executors(&self) -> u32 {
        self.warm.ready()
    }

    pub fn application_status(&self, now: Time, app: AppId) -> Option<ApplicationStatus> {
        Some(self.apps.get(&app)?.status(now, &self.shares))
    }

    /// Applications of tenants that the asker may not see are not named.
    pub fn explain(&self, now: Time, id: AppId, may_see: impl Fn(&str) -> bool) -> Option<Explanation> {
        let app = self.apps.get(&id)?;
        let status = app.status(now, &self.shares);
        let (holders, held_by_others) = match &status.wait {
            Some(Wait::AtCap(cap) | Wait::MayNotBorrow(cap) | Wait::Gang { cap, .. }) => {
                self.holders(cap, may_see)
            }
            _ => Default::default(),
        };
        let (executors, timeline) =
            (app.executor_statuses(now, &self.options), app.chronicle.timeline.clone());
        Some(Explanation { status, executors, holders, held_by_others, timeline })
    }

    fn holders(&self, cap: &Cap, may_see: impl Fn(&str) -> bool) -> (Vec<Holder>, Option<Amount>) {
        let is_under = |who: &Registration| {
            path_up(&who.tenant).any(|name| name == cap.tenant)
                && cap.user.as_ref().is_none_or(|user| *user == who.user)
        };
        let (resource, dimensions) = (&cap.max.resource, self.shares.dimensions());
        let held = self
            .apps
            .values()
            .filter(|app| is_under(&app.registration))
            .map(|app| (dimensions.pick(self.shares.totals(app.node).used, resource), app));
        let mut held: Vec<_> = held.filter(|&(amount, _)| amount > 0).collect();
        held.sort_unstable_by_key(|&(amount, app)| (Reverse(amount), app.id));

        let named = held.iter().filter(|(_, app)| may_see(&app.registration.tenant)).take(NAMED_HOLDERS).map(
            |&(amount, app)| Holder {
                spark_id: app.registration.spark_id.clone(),
                tenant: app.registration.tenant.clone(),
                amount: Amount::new(resource, amount),
            },
        );
        let named: Vec<_> = named.collect();
        let rest = held.iter().map(|held| held.0).sum::<u64>()
            - named.iter().map(|holder| holder.amount.amount).sum::<u64>();
        (named, (rest > 0).then(|| Amount::new(resource, rest)))
    }
}
