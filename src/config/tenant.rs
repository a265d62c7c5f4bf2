//! A `[[tenants]]` table as it is written.

use apportion_engine::conf::{Ceilings, PolicyKind};
use apportion_engine::{Enforcement, Order, TenantSpec};
use serde::Deserialize;

use super::runtime::Rules;
use super::values::{Account, Keyword, Number, Quantities, Span};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tenant {
    name: String,
    #[serde(default)]
    max: Quantities,
    #[serde(default)]
    guaranteed: Quantities,
    #[serde(default)]
    lending_limit: Quantities,
    weight: Option<Number<f64>>,
    max_applications: Option<Number<u32>>,
    user_max: Option<Quantities>,
    user_max_applications: Option<Number<u32>>,
    mode: Option<Keyword<Enforcement>>,
    order: Option<Keyword<Order>>,
    policy: Option<Keyword<PolicyKind>>,
    preemptible: Option<bool>,
    migrate: Option<bool>,
    grace_period: Option<Span>,
    queue_timeout: Option<Span>,
    #[serde(default)]
    ceilings: CeilingsTable,
    run_as: Option<Account>,
    images: Option<Vec<String>>,
    namespace: Option<String>,
    service_account: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct CeilingsTable {
    min_executors: Option<Number<u32>>,
    max_executors: Option<Number<u32>>,
    idle_timeout: Option<Span>,
    cached_timeout: Option<Span>,
    shuffle_timeout: Option<Span>,
    priority: Option<Number<i32>>,
}

impl Tenant {
    pub fn name(&self) -> String {
        self.name.trim().to_owned()
    }

    pub fn runtime(&self) -> Rules {
        Rules {
            run_as: self.run_as,
            images: self.images.clone(),
            namespace: self.namespace.clone(),
            service_account: self.service_account.clone(),
        }
    }
}

impl From<Tenant> for TenantSpec {
    fn from(tenant: Tenant) -> Self {
        let (time, count) = (
            |span: Option<Span>| span.map(|span| span.0),
            |count: Option<Number<u32>>| count.map(|count| count.0),
        );
        Self {
            name: tenant.name(),
            max: tenant.max.0,
            guaranteed: tenant.guaranteed.0,
            lending_limit: tenant.lending_limit.0,
            weight: tenant.weight.map(|weight| weight.0),
            max_applications: count(tenant.max_applications),
            user_max: tenant.user_max.map(|max| max.0),
            user_max_applications: count(tenant.user_max_applications),
            mode: tenant.mode.map(|mode| mode.0),
            order: tenant.order.map(|order| order.0),
            policy: tenant.policy.map(|policy| policy.0),
            preemptible: tenant.preemptible,
            migrate: tenant.migrate,
            grace_period: time(tenant.grace_period),
            queue_timeout: time(tenant.queue_timeout),
            ceilings: Ceilings {
                min_executors: count(tenant.ceilings.min_executors),
                max_executors: count(tenant.ceilings.max_executors),
                idle_timeout: time(tenant.ceilings.idle_timeout),
                cached_timeout: time(tenant.ceilings.cached_timeout),
                shuffle_timeout: time(tenant.ceilings.shuffle_timeout),
                priority: tenant.ceilings.priority.map(|priority| priority.0),
            },
        }
    }
}
