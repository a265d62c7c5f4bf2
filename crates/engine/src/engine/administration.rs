//! What an administrator can do, beside changing the configuration.

use super::Engine;
use crate::output::Record;
use crate::reasons::EndReason;
use crate::tenants::path_up;
use crate::time::Time;

impl Engine {
    /// Ends the token's applications, whether or not their drivers are connected.
    pub fn handle_revocation(&mut self, now: Time, token: &str) {
        for app in self.find(|_, who| who.token == token) {
            self.handle_end(now, app, EndReason::Revoked);
        }
    }

    /// A paused tenant's applications keep what they have, and get no more. Says whether there is such a tenant.
    pub fn handle_pause(&mut self, now: Time, tenant: &str, paused: bool) -> bool {
        if !self.paused.remove(tenant) && (tenant.is_empty() || self.tenants.get(tenant).is_none()) {
            return false;
        }
        self.paused.extend(paused.then(|| tenant.to_owned()));
        self.out.records.push((now, Record::Paused { tenant: tenant.to_owned(), paused }));
        for app in self.find(|_, who| path_up(&who.tenant).any(|name| name == tenant)) {
            let paused_by = self.registration(app).and_then(|who| self.paused_above(&who.tenant));
            self.change(now, app, |app, _| app.paused_by = paused_by);
        }
        true
    }

    pub(super) fn paused_above(&self, tenant: &str) -> Option<String> {
        path_up(tenant).find_map(|name| self.paused.get(name).cloned())
    }

    /// Drains the executors that are on the host now, and says how many they are.
    pub fn handle_drain_host(&mut self, now: Time, host: &str) -> usize {
        let mut drained = 0;
        for app in self.find(|_, _| !host.is_empty()) {
            self.change(now, app, |app, cx| drained += app.drain_host(cx, host));
        }
        drained
    }
}
