//! Letting applications in, and refusing at once what could never work.

use super::Engine;
use crate::application::{Application, Link, Parsed};
use crate::conf::{self, Profile, ProfileRequest};
use crate::ids::{AppId, ProfileId};
use crate::output::{Message, Record};
use crate::reasons::{EndReason, Refusal, Warning};
use crate::registration::{Arrival, Mode, Registration};
use crate::resources::{Amount, Shape};
use crate::tenants::{CLUSTER, Enforcement, Tenant};
use crate::time::Time;

/// Spark SQL's own default number of partitions: plenty for a job that nothing else sizes.
const MAX_DEFAULT_PARALLELISM: u64 = 200;

impl Engine {
    /// A driver has connected, or someone who is about to start one.
    pub fn handle_hello(
        &mut self,
        now: Time,
        registration: Registration,
        arrival: Arrival,
    ) -> Result<AppId, Refusal> {
        let known = self.by_resume_key.get(&registration.resume_key).and_then(|id| self.apps.get(id));
        let id = match (known, arrival) {
            (Some(app), _) if app.link == Link::Ended || app.registration.tenant != registration.tenant => {
                return Err(Refusal::Ended);
            }
            (Some(app), _) => {
                let id = app.id;
                self.change(now, id, |app, cx| {
                    app.registration.warm_pools = registration.warm_pools;
                    app.handle_return(cx)
                });
                id
            }
            (None, Arrival::Returning) => return Err(Refusal::Ended),
            (None, Arrival::Queue) => self.enqueue(now, registration)?,
            (None, Arrival::New { ticket_key }) => self.admit(now, registration, ticket_key)?,
        };
        let default_parallelism = self.apps.get(&id).map_or(0, |app| self.default_parallelism(app));
        self.change(now, id, |app, _| app.greet(Message::Welcome { default_parallelism }));
        Ok(id)
    }

    /// Makes the application, which has no seat yet and asks for nothing.
    fn check_and_insert(&mut self, now: Time, registration: Registration) -> Result<AppId, Refusal> {
        let tenant = &registration.tenant;
        if tenant == CLUSTER || self.tenants.get(tenant).is_none_or(|tenant| tenant.retired) {
            return Err(Refusal::UnknownTenant { tenant: tenant.clone() });
        }
        let limit = self.options.applications_per_token;
        if self.by_token.get(&registration.token).is_some_and(|&count| count >= limit) {
            return Err(Refusal::TooManyForToken(limit));
        }
        conf::check_new(&registration.conf)?;
        let parsed = Parsed::new(&registration)?;
        if registration.mode == Mode::Managed && !self.options.launches {
            return Err(Refusal::NoAdapter);
        }
        if registration.mode == Mode::Managed
            && parsed.settings.shuffle_service
            && !self.options.shuffle_service
        {
            return Err(Refusal::NoShuffleService);
        }
        if registration.mode == Mode::Managed && registration.conf.asks_to_be_observed()? {
            return Err(Refusal::NothingToObserve);
        }
        let (id, shape) = (AppId(self.last_app.0 + 1), parsed.profile.shape.clone());
        let app = self.new_application(now, id, registration, parsed)?;
        if let Err(refusal) = self.check_fits(&app, &shape) {
            self.shares.remove_application(now, app.node);
            return Err(refusal);
        }
        self.insert(app);
        Ok(id)
    }

    pub(super) fn new_application(
        &mut self,
        now: Time,
        id: AppId,
        registration: Registration,
        parsed: Parsed,
    ) -> Result<Application, Refusal> {
        let unknown = || Refusal::UnknownTenant { tenant: registration.tenant.clone() };
        let tenant = self.tenants.get(&registration.tenant).ok_or_else(unknown)?;
        let earlier = self.experiences.get(&registration);
        Ok(Application::new(now, id, registration, parsed, tenant, &mut self.shares, earlier))
    }

    pub(super) fn insert(&mut self, mut app: Application) {
        app.paused_by = self.paused_above(&app.registration.tenant);
        self.last_app = self.last_app.max(app.id);
        self.by_resume_key.insert(app.registration.resume_key.clone(), app.id);
        *self.by_token.entry(app.registration.token.clone()).or_default() += 1;
        self.apps.insert(app.id, Box::new(app));
    }

    fn admit(
        &mut self,
        now: Time,
        registration: Registration,
        ticket_key: Option<String>,
    ) -> Result<AppId, Refusal> {
        let id = self.check_and_insert(now, registration.clone())?;
        let ticket = ticket_key.and_then(|key| self.apps.get(self.by_resume_key.get(&key)?));
        let ticket =
            ticket.filter(|app| app.ticket.is_some() && app.registration.tenant == registration.tenant);
        let held = ticket
            .filter(|ticket| matches!(ticket.link, Link::Admitted { .. }))
            .and_then(|ticket| ticket.ticket);
        if let Some(ticket) = ticket.map(|ticket| ticket.id) {
            self.handle_end(now, ticket, EndReason::LeftQueue);
        }
        self.out.records.push((now, Record::Admitted(id, Box::new(registration))));
        self.seat(now, id, held.is_some());
        self.take_over_room(now, id, held.unwrap_or(0));

        let warnings = self.apps.get(&id).map(|app| self.warnings(app)).unwrap_or_default();
        self.change(now, id, |app, _| {
            warnings.into_iter().for_each(|warning| app.tell(Message::Warning(warning)))
        });
        Ok(id)
    }

    /// The room that its place in the queue held goes to the application, before anyone else is served.
    fn take_over_room(&mut self, now: Time, id: AppId, executors: u32) {
        for _ in 0..executors {
            let Some(app) = self.apps.get(&id) else { return };
            let size = app.default_size();
            if app.asks_for(now, size).is_some() && self.shares.shortage(app.node, size).is_none() {
                self.promise_executors(now, id, ProfileId::DEFAULT, 1);
            }
        }
    }

    fn warnings(&self, app: &Application) -> Vec<Warning> {
        let (settings, who) = (&app.model.settings, &app.registration);
        let is_capped = |tenant: &Tenant| {
            (tenant.spec.name != CLUSTER && !tenant.spec.max.0.is_empty()) || !tenant.user_max.0.is_empty()
        };
        let unbounded =
            !app.is_observed() && !settings.has_max() && !self.tenants.path(&who.tenant).any(is_capped);
        let raised = settings
            .instances_raise_start(&who.conf)
            .then_some(Warning::InstancesRaiseStart(settings.initial));
        unbounded.then_some(Warning::NoMaximum).into_iter().chain(raised).collect()
    }

    /// A place in the queue waits for a seat and for the application's minimum, and holds both for its driver.
    fn enqueue(&mut self, now: Time, mut registration: Registration) -> Result<AppId, Refusal> {
        let observes =
            self.tenants.get(&registration.tenant).is_some_and(|tenant| tenant.mode == Enforcement::Observe);
        if observes && registration.mode == Mode::Attached {
            registration.mode = Mode::Observe;
        }
        let tenants_timeout = self.tenants.get(&registration.tenant).map(|tenant| tenant.queue_timeout);
        let timeout = registration.conf.queue_timeout()?.or(tenants_timeout).unwrap_or_default();
        let id = self.check_and_insert(now, registration)?;
        if let Some(app) = self.apps.get_mut(&id) {
            app.make_ticket(now + timeout, self.shares.ceiling(app.node));
        }
        self.seat(now, id, false);
        Ok(id)
    }

    fn check_fits(&self, app: &Application, shape: &Shape) -> Result<(), Refusal> {
        let dimensions = self.shares.dimensions();
        let size = dimensions.size_of(shape);
        // A max of 0 executors pauses a tenant. It says nothing of their size.
        let Some(cap) =
            self.shares.smaller_cap(app.node, size.without_executors()).filter(|_| !app.is_observed())
        else {
            return Ok(());
        };
        let resource = cap.max.resource.as_str();
        let settings = match resource {
            "cores" => "spark.executor.cores".to_owned(),
            "memory" => {
                "spark.executor.memory (its overhead, off-heap and PySpark memory count too)".to_owned()
            }
            name => format!("spark.executor.resource.{name}.amount"),
        };
        let size = Amount::new(resource, dimensions.amounts(size).get(resource).unwrap_or(0));
        Err(Refusal::ExecutorTooLarge { size, cap: Box::new(cap), settings })
    }

    /// The cores that the application could come to have. Spark would count only those that have registered.
    fn default_parallelism(&self, app: &Application) -> u32 {
        let Some(profile) = app.model.profiles.get(&ProfileId::DEFAULT) else { return 0 };
        let settings = &app.model.settings;
        let fitting = app.default_size().times_in(self.shares.ceiling(app.node));
        let cores = |executors: u64| executors.saturating_mul(profile.shape.cores.rounded_up().into());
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
        // One that it had before a restart stands, whatever the caps have become.
        let check = |spec: &Profile| {
            if app.has_pool(profile) { Ok(()) } else { self.check_fits(app, &spec.shape) }
        };
        let checked = resolved.and_then(|spec| check(&spec).map(|()| spec));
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
