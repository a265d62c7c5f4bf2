//! What an application takes from its own settings, its tenant and the options. A reload may change any of it.

use crate::conf::{self, Ceilings, Migration, Settings};
use crate::options::Options;
use crate::registration::Registration;
use crate::tenants::{Enforcement, Tenant};
use crate::time::Millis;

#[derive(Clone, Debug)]
pub struct Rules {
    /// As the user set them.
    own_settings: Settings,
    ceilings: Ceilings,
    pub migration: Migration,
    pub max_pending: u32,
    /// How long after a lowered grant its executors may still arrive.
    pub settle_time: Millis,
    pub tenant_enforces: bool,
}

impl Rules {
    pub fn new(own_settings: Settings) -> Self {
        Self {
            own_settings,
            ceilings: Ceilings::default(),
            migration: Migration::default(),
            max_pending: u32::MAX,
            settle_time: Millis(0),
            tenant_enforces: true,
        }
    }

    pub fn configure(&mut self, registration: &Registration, tenant: &Tenant, options: &Options) {
        self.ceilings = tenant.ceilings;
        self.migration = Migration::parse(&registration.conf, tenant.migrate).unwrap_or_default();
        self.max_pending = options.max_pending;
        self.settle_time = options.settle_time.max(conf::pending_pod_lifetime(&registration.conf));
        self.tenant_enforces = tenant.mode == Enforcement::Enforce;
    }

    /// The application's own code asks for this many in all. As in Spark, dynamic allocation overrules that.
    pub fn request_executors(&mut self, count: u32) {
        if !self.own_settings.dynamic {
            self.own_settings = self.own_settings.clone().with_count(count);
        }
    }

    /// The application's settings under its tenant's ceilings.
    pub fn settings(&self) -> Settings {
        self.ceilings.apply(self.own_settings.clone())
    }
}
