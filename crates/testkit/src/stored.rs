//! What a database would make of the engine's records.

use apportion_engine::output::Record;
use apportion_engine::usage::Usage;
use apportion_engine::*;

#[derive(Default)]
pub struct Stored {
    pub recovered: Recovered,
    pub usage: Vec<Usage>,
}

impl Stored {
    pub fn app(&mut self, app: AppId) -> &mut RecoveredApplication {
        self.recovered.applications.iter_mut().find(|stored| stored.id == app).unwrap()
    }

    /// Those that may exist, and the highest id that any has had.
    pub fn containers(&mut self, app: AppId) -> (&mut Vec<RecoveredContainer>, &mut ExecutorId) {
        if app == AppId::WARM {
            return (&mut self.recovered.warm, &mut self.recovered.last_warm);
        }
        let stored = self.app(app);
        (&mut stored.containers, &mut stored.last_executor)
    }

    pub fn add(&mut self, record: Record) {
        match record {
            Record::Admitted(id, registration) => {
                assert!(id > self.recovered.last_app, "an application id is reused");
                self.recovered.last_app = id;
                self.recovered.applications.push(RecoveredApplication {
                    id,
                    registration: *registration,
                    ..Default::default()
                });
            }
            Record::Ended(app, _) => self.app(app).ended = true,
            Record::Closed(app) => self.recovered.applications.retain(|stored| stored.id != app),
            Record::Requested(launch) => {
                let ((containers, last), executor) =
                    (self.containers(launch.container.app), launch.container.executor);
                assert!(executor > std::mem::replace(last, executor), "an executor id is reused");
                containers.push(RecoveredContainer {
                    warm: launch.warm,
                    executor,
                    profile: launch.profile,
                    shape: launch.shape,
                    launched: false,
                });
            }
            Record::Launched(id) => {
                self.containers(id.app).0.iter_mut().for_each(|c| c.launched |= c.executor == id.executor)
            }
            Record::Gone(id, _) => self.containers(id.app).0.retain(|c| c.executor != id.executor),
            Record::Charged { app, profile, shape, executors, overshoot } => {
                let charges = &mut self.app(app).charges;
                charges.retain(|charge| charge.profile != profile);
                charges.push(RecoveredCharge { profile, shape, executors, overshoot });
            }
            Record::DriverCharged { app, is_admitted } => self.app(app).driver_is_overshoot = !is_admitted,
            Record::Absent(app, absence) => self.app(app).absence = absence,
            Record::Tenants(tenants) => self.recovered.tenants = tenants,
            Record::RunRecorded(key, experience) => self.recovered.history.push((key, *experience)),
            Record::Timeline(app, timeline) => self.app(app).timeline = *timeline,
            Record::Paused { tenant, paused: true } => drop(self.recovered.paused_tenants.insert(tenant)),
            Record::Paused { tenant, paused: false } => drop(self.recovered.paused_tenants.remove(&tenant)),
            Record::Used(usage) => {
                let meters = &mut self.app(usage.app).meters;
                meters.retain(|meter| meter.0 != usage.profile);
                meters.push((usage.profile, usage.shape.clone(), usage.reading));
                self.usage.push(*usage);
            }
        }
    }
}
