//! Picking up where the store says that the last coordinator stopped.

use std::collections::BTreeSet;

use super::Engine;
use crate::application::{Allowance, Container, Meter, Parsed, Phase, Seen};
use crate::history::RunHistory;
use crate::ids::{AppId, ContainerId, ExecutorId, ProfileId};
use crate::reasons::Refusal;
use crate::registration::Registration;
use crate::resources::Shape;
use crate::time::Time;
use crate::timeline::Timeline;
use crate::usage::Reading;

/// What the stored records add up to.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Recovered {
    pub last_app: AppId,
    /// Those that have not been closed.
    pub applications: Vec<RecoveredApplication>,
    pub paused_tenants: BTreeSet<String>,
    /// The warm containers that no application has been given, and the highest number that any has had.
    pub warm: Vec<RecoveredContainer>,
    pub last_warm: ExecutorId,
    /// The oldest first.
    pub history: Vec<(String, RunHistory)>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct RecoveredApplication {
    pub id: AppId,
    pub registration: Registration,
    pub ended: bool,
    pub last_executor: ExecutorId,
    pub containers: Vec<RecoveredContainer>,
    /// What an attached application was charged, by profile.
    pub charges: Vec<(ProfileId, Shape, u32)>,
    pub meters: Vec<(ProfileId, Shape, Reading)>,
    pub timeline: Timeline,
}

#[derive(Clone, Debug, PartialEq)]
pub struct RecoveredContainer {
    pub executor: ExecutorId,
    pub profile: ProfileId,
    pub shape: Shape,
    pub launched: bool,
    pub warm: Option<ExecutorId>,
}

impl Engine {
    /// Charges all that may still exist. Call it before any driver is heard, and follow it with a listing.
    pub fn handle_recovery(&mut self, now: Time, recovered: Recovered) -> Result<(), Refusal> {
        (self.last_app, self.paused) = (recovered.last_app, recovered.paused_tenants);
        let mut tenants = self.tenants.clone();
        recovered.applications.iter().for_each(|stored| tenants.keep(&stored.registration.tenant, None));
        self.rebuild(now, tenants, &[]);
        self.recover_warm(now, recovered.last_warm, recovered.warm);
        recovered.history.into_iter().for_each(|(key, experience)| self.experiences.insert(key, experience));

        let (dimensions, mut idle) = (self.shares.dimensions().clone(), Vec::new());
        for stored in recovered.applications {
            let parsed = Parsed::new(&stored.registration)?;
            let mut app = self.new_application(now, stored.id, stored.registration, parsed)?;
            app.mark_recovered(now);
            app.chronicle.timeline = stored.timeline;
            self.insert(app);
            for container in &stored.containers {
                let owner = ContainerId { app: stored.id, executor: container.executor };
                container.warm.into_iter().for_each(|warm| self.warm.recover_given(warm, owner));
            }
            if stored.containers.is_empty() && stored.charges.is_empty() {
                idle.push(stored.id);
            } else {
                self.seat(now, stored.id, true);
            }
            self.change(now, stored.id, |app, cx| {
                app.containers.last_id = stored.last_executor;
                for RecoveredContainer { executor, profile, shape, launched, warm } in stored.containers {
                    app.pool(profile, &shape, &dimensions);
                    let seen = if launched { Seen::Launched(Time::default()) } else { Seen::Interrupted };
                    app.containers.insert(
                        executor,
                        Container { profile, requested_at: now, seen, phase: Phase::Starting, warm },
                    );
                }
                for (profile, shape, executors) in stored.charges {
                    let allowance = Allowance::recovered(executors, app.next_generation());
                    let pool = app.pool(profile, &shape, &dimensions);
                    (pool.allowance, pool.stored_charge) = (allowance, executors);
                }
                for (profile, shape, reading) in stored.meters {
                    app.pool(profile, &shape, &dimensions).meter = Meter::resumed(reading);
                }
                app.advance_meters(cx);
                if stored.ended {
                    app.wind_down(cx);
                }
            });
        }
        idle.into_iter().for_each(|app| self.seat(now, app, false));
        Ok(())
    }
}
