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
                let (stored, executor) = (self.app(launch.container.app), launch.container.executor);
                assert!(executor > stored.last_executor, "an executor id is reused");
                stored.last_executor = executor;
                stored.containers.push(RecoveredContainer {
                    executor,
                    profile: launch.profile,
                    shape: launch.shape,
                    launched: false,
                });
            }
            Record::Launched(id) => {
                self.app(id.app).containers.iter_mut().for_each(|c| c.launched |= c.executor == id.executor)
            }
            Record::Gone(id, _) => self.app(id.app).containers.retain(|c| c.executor != id.executor),
            Record::Charged { app, profile, shape, executors } => {
                let charges = &mut self.app(app).charges;
                charges.retain(|charge| charge.0 != profile);
                charges.push((profile, shape, executors));
            }
            Record::Story(app, story) => self.app(app).story = *story,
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
