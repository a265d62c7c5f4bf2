//! Replacing the tenant tree while applications run.

use super::{Engine, Options};
use crate::ids::AppId;

use crate::shares::Shares;
use crate::status::ApplicationStatus;
use crate::tenants::Tenants;
use crate::time::Time;

impl Engine {
    /// Returns the applications that lose executors by it, and how many. To try it out, do it to a clone.
    pub fn handle_reload(
        &mut self,
        now: Time,
        mut tenants: Tenants,
        options: Options,
    ) -> Vec<(ApplicationStatus, u32)> {
        self.share_out(now);
        let mut before: Vec<_> = self.apps.values().map(|app| (app.id, app.entitled_executors())).collect();
        before.sort_unstable();
        for app in self.apps.values() {
            tenants.keep(&app.registration.tenant, Some(&self.tenants));
        }
        self.options = options;
        self.rebuild(now, tenants, &before.iter().map(|&(id, _)| id).collect::<Vec<_>>());
        self.share_out(now);

        let loss = |(id, before): (AppId, u32)| {
            let app = self.apps.get(&id)?;
            let lost = before.saturating_sub(app.entitled_executors());
            (lost > 0).then(|| (app.status(now, &self.shares), lost))
        };
        before.into_iter().filter_map(loss).collect()
    }

    pub(super) fn rebuild(&mut self, now: Time, tenants: Tenants, apps: &[AppId]) {
        (self.shares, self.tenants) = (Shares::new(&tenants), tenants);
        self.charge_warm(now);
        self.over_cap.clear();
        self.overdue.clear();
        self.passed_over.clear();
        self.reservation = None;
        for id in apps {
            let Some(app) = self.apps.get_mut(id) else { continue };
            let Some(tenant) = self.tenants.get(&app.registration.tenant) else { continue };
            app.place_under(now, tenant, &mut self.shares);
            // They were made under the old limits.
            app.drop_promises();
        }
        // Those that are observed come last, and would have only what the others leave.
        let mut apps = apps.to_vec();
        apps.sort_by_key(|id| self.apps.get(id).is_some_and(|app| app.is_observed()));
        apps.into_iter().for_each(|id| self.change(now, id, |_, _| {}));
        self.reorder_line();
        self.fill_seats(now);
    }
}
