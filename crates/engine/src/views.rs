//! Looking at the engine. Nothing here changes it.

use std::cmp::Reverse;

use crate::consumer::Consumer;
use crate::ids::AppId;
use crate::quota::QuotaTree;
use crate::reasons::{Cap, Wait};
use crate::registration::Registration;
use crate::resources::Amount;
use crate::scheduler::{self, AdmissionQueue, Applications};
use crate::status::{ApplicationStatus, Explanation, Holder, TenantStatus};
use crate::tenants::{TenantSpec, Tenants, path_up};
use crate::time::Time;

const NAMED_HOLDERS: usize = 5;

pub struct View<'a> {
    pub tenants: &'a Tenants,
    pub quota: &'a QuotaTree,
    pub apps: &'a Applications,
    pub queue: &'a AdmissionQueue,
}

impl<'a> View<'a> {
    pub fn get(&self, id: AppId) -> Option<&'a dyn Consumer> {
        scheduler::find(self.apps, self.queue, id)
    }

    pub fn consumers(&self) -> impl Iterator<Item = (AppId, &'a dyn Consumer)> {
        let apps = self.apps.iter().map(|(&id, app)| (id, &**app as &dyn Consumer));
        apps.chain(self.queue.tickets().map(|(id, ticket)| (id, ticket as &dyn Consumer)))
    }

    pub fn tenant_statuses(&self) -> Vec<TenantStatus> {
        let status = |spec: &TenantSpec| {
            let (at, dimensions) = (self.quota.tenant(&spec.name), self.quota.dimensions());
            TenantStatus {
                name: spec.name.clone(),
                used: dimensions.amounts(self.quota.charged(at)),
                overshoot: dimensions.nonzero_amounts(self.quota.overshoot(at)),
                guaranteed: spec.guaranteed.clone(),
                max: spec.max.clone(),
                paused: self.queue.is_paused(&spec.name),
            }
        };
        let mut statuses: Vec<_> = self.tenants.iter().map(|tenant| status(&tenant.spec)).collect();
        statuses.sort_by(|one, other| one.name.split('/').cmp(other.name.split('/')));
        statuses
    }

    pub fn status(&self, now: Time, id: AppId) -> Option<ApplicationStatus> {
        let consumer = self.get(id)?;
        let (who, leaf, dimensions) = (consumer.registration(), consumer.leaf(), self.quota.dimensions());
        let status = ApplicationStatus {
            id,
            spark_id: who.spark_id.clone(),
            attempt: who.attempt.clone(),
            name: who.name.clone(),
            user: who.user.clone(),
            tenant: who.tenant.clone(),
            mode: who.mode,
            spark_version: who.spark_version.clone(),
            agent_version: who.agent_version.clone(),
            priority: consumer.priority(),
            charged: dimensions.amounts(self.quota.charged(leaf)),
            overshoot: dimensions.nonzero_amounts(self.quota.overshoot(leaf)),
            ..ApplicationStatus::default()
        };
        match self.apps.get(&id) {
            Some(app) => Some(app.status(now, self.quota, status)),
            None => Some(self.queue.ticket(id)?.status(self.quota, status)),
        }
    }

    pub fn explain(&self, now: Time, id: AppId, may_see: impl Fn(&str) -> bool) -> Option<Explanation> {
        let (status, app) = (self.status(now, id)?, self.apps.get(&id));
        let (holders, held_by_others) = match status.wait.as_ref().and_then(Wait::cap) {
            Some(cap) => self.holders(cap, may_see),
            None => Default::default(),
        };
        let executors = app.map(|app| app.executor_statuses(now)).unwrap_or_default();
        let timeline = app.map(|app| app.timeline().clone()).unwrap_or_default();
        Some(Explanation { status, executors, holders, held_by_others, timeline })
    }

    /// The largest holders under the cap that the asker may see, and what the rest hold together.
    fn holders(&self, cap: &Cap, may_see: impl Fn(&str) -> bool) -> (Vec<Holder>, Option<Amount>) {
        let is_under = |who: &Registration| {
            path_up(&who.tenant).any(|name| name == cap.tenant)
                && cap.user.as_ref().is_none_or(|user| *user == who.user)
        };
        let (resource, mut held) = (&cap.max.resource, Vec::new());
        for (id, consumer) in self.consumers().filter(|(_, consumer)| is_under(consumer.registration())) {
            let amount = self.quota.dimensions().pick(self.quota.totals(consumer.leaf()).used, resource);
            if amount > 0 {
                held.push((amount, id, consumer.registration()));
            }
        }
        held.sort_unstable_by_key(|&(amount, id, _)| (Reverse(amount), id));

        let (mut named, mut rest) = (Vec::new(), 0);
        for (amount, _, who) in held {
            if named.len() < NAMED_HOLDERS && may_see(&who.tenant) {
                let amount = Amount::new(resource, amount);
                named.push(Holder { spark_id: who.spark_id.clone(), tenant: who.tenant.clone(), amount });
            } else {
                rest = amount.saturating_add(rest);
            }
        }
        (named, (rest > 0).then(|| Amount::new(resource, rest)))
    }
}
