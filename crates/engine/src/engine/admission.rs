//! Letting applications in, and refusing at once what could never work.

use super::Engine;
use crate::application::{Application, Link, Parsed};
use crate::conf::{Profile, ProfileRequest};
use crate::ids::{AppId, ProfileId};
use crate::output::{Message, Record};
use crate::reasons::{EndReason, Refusal, Warning};
use crate::registration::{Mode, Registration};
use crate::resources::{Amount, Shape};
use crate::tenants::{self, CLUSTER};
use crate::time::Time;

/// Spark SQL's own default number of partitions: plenty for a job that nothing else sizes.
const MAX_DEFAULT_PARALLELISM: u64 = 200;

impl Engine {
    /// A driver has connected. `returning` says that it has been welcomed before.
    pub fn handle_hello(
        &mut self,
        now: Time,
        registration: Registration,
        returning: bool,
    ) -> Result<AppId, Refusal> {
        let known = self.by_resume_key.get(&registration.resume_key).and_then(|id| self.apps.get(id));
        let id = match known.map(|app| (app.id, app.link)) {
            Some((_, Link::Ended)) => return Err(Refusal::Ended),
            None if returning => return Err(Refusal::Ended),
            None => self.admit(now, registration)?,
            Some((id, _)) => {
                self.change(now, id, |app, cx| app.handle_return(cx));
                id
            }
        };
        let default_parallelism = self.apps.get(&id).map_or(0, |app| self.default_parallelism(app));
        self.change(now, id, |app, _| app.greet(Message::Welcome { default_parallelism }));
        Ok(id)
    }

    fn admit(&mut self, now: Time, registration: Registration) -> Result<AppId, Refusal> {
        let tenant = &registration.tenant;
        if tenant == CLUSTER || self.tenants.get(tenant).is_none() {
            return Err(Refusal::UnknownTenant { tenant: tenant.clone() });
        }
        let parsed = Parsed::new(&registration)?;
        self.check_fits(tenant, &parsed.profile.shape)?;
        if registration.mode == Mode::Managed && !self.options.launches {
            return Err(Refusal::NoAdapter);
        }
        if registration.mode == Mode::Managed
            && parsed.settings.shuffle_service
            && !self.options.shuffle_service
        {
            return Err(Refusal::NoShuffleService);
        }

        let mut warnings = Vec::new();
        let capped =
            |name| name != CLUSTER && self.tenants.get(name).is_some_and(|spec| !spec.max.0.is_empty());
        if !parsed.settings.has_max() && !tenants::path_up(tenant).any(capped) {
            warnings.push(Warning::NoMaximum);
        }
        if parsed.settings.instances_raise_start(&registration.conf) {
            warnings.push(Warning::InstancesRaiseStart(parsed.settings.initial));
        }
        let id = AppId(self.last_app.0 + 1);
        self.out.records.push((now, Record::Admitted(id, Box::new(registration.clone()))));
        self.insert(now, id, registration, parsed);
        self.change(now, id, |app, _| {
            warnings.into_iter().for_each(|warning| app.tell(Message::Warning(warning)))
        });
        Ok(id)
    }

    pub(super) fn insert(&mut self, now: Time, id: AppId, registration: Registration, parsed: Parsed) {
        self.last_app = self.last_app.max(id);
        self.by_resume_key.insert(registration.resume_key.clone(), id);
        let (node, shape) =
            (self.shares.add_application(&registration.tenant, id), parsed.profile.shape.clone());
        let mut app = Application::new(now, id, registration, parsed, node);
        app.pool(ProfileId::DEFAULT, &shape, self.shares.dimensions());
        self.apps.insert(id, Box::new(app));
    }

    fn check_fits(&self, tenant: &str, shape: &Shape) -> Result<(), Refusal> {
        let dimensions = self.shares.dimensions();
        let size = dimensions.size_of(shape);
        let Some(cap) = self.shares.smaller_cap(self.shares.nearest(tenant), size) else { return Ok(()) };
        let resource = cap.max.resource.as_str();
        let settings = match resource {
            "executors" => return Ok(()), // A max of 0 pauses a tenant; it says nothing of the executor.
            "cores" => "spark.executor.cores".to_owned(),
            "memory" => {
                "spark.executor.memory (its overhead, off-heap and PySpark memory count too)".to_owned()
            }
            name => format!("spark.executor.resource.{name}.amount"),
        };
        let size = Amount::new(resource, dimensions.amounts(size).get(resource).unwrap_or(0));
        Err(Refusal::ExecutorTooLarge { size, cap, settings })
    }

    /// The cores that the application could come to have. Spark would count only those that have registered.
    fn default_parallelism(&self, app: &Application) -> u32 {
        let Some(profile) = app.model.profiles.get(&ProfileId::DEFAULT) else { return 0 };
        let settings = &app.model.settings;
        let fitting =
            self.shares.dimensions().size_of(&profile.shape).times_in(self.shares.ceiling(app.node));
        let cores = |executors: u64| executors.saturating_mul(profile.shape.cores.into());
        let sensible =
            cores(settings.max.into()).min(MAX_DEFAULT_PARALLELISM).max(cores(settings.initial.into()));
        sensible.min(cores(fitting)).min(i32::MAX.unsigned_abs().into()) as u32
    }

    /// The driver has a resource profile beside the default one.
    pub fn handle_profile(&mut self, now: Time, id: AppId, profile: ProfileId, request: ProfileRequest) {
        let is_news =
            |app: &&Application| app.model.settings.dynamic && !app.model.profiles.contains_key(&profile);
        let Some(app) = self.apps.get(&id).map(Box::as_ref).filter(is_news) else { return };
        let resolved = Profile::resolve(&app.registration.conf, request).map_err(Refusal::from);
        let checked =
            resolved.and_then(|spec| self.check_fits(&app.registration.tenant, &spec.shape).map(|()| spec));
        let dimensions = self.shares.dimensions().clone();
        self.hear(now, id, |app, cx| match checked {
            Ok(spec) => {
                app.pool(profile, &spec.shape, &dimensions);
                app.model.profiles.insert(profile, spec);
            }
            Err(refusal) => app.end(cx, EndReason::BadProfile(profile, refusal)),
        });
    }
}
