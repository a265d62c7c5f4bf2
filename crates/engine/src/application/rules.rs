//! What an application takes from its own settings, its tenant and the options. A reload may change any of it.

use crate::conf::{Migration, Settings};
use crate::options::Options;
use crate::registration::Registration;
use crate::tenants::{Enforcement, Tenant};

#[derive(Clone, Debug)]
pub struct Rules {
    /// As the user set them.
    own_settings: Settings,
    pub migration: Migration,
    pub max_pending: u32,
    pub tenant_enforces: bool,
}

impl Rules {
    pub fn new(own_settings: Settings) -> Self {
        Self { own_settings, migration: Migration::default(), max_pending: u32::MAX, tenant_enforces: true }
    }

    /// Returns the settings under the tenant's ceilings.
    pub fn configure(&mut self, registration: &Registration, tenant: &Tenant, options: &Options) -> Settings {
        self.migration = Migration::parse(&registration.conf, tenant.migrate).unwrap_or_default();
        self.max_pending = options.max_pending;
        self.tenant_enforces = tenant.mode == Enforcement::Enforce;
        tenant.ceilings.apply(self.own_settings.clone())
    }
}
