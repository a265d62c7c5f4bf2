//! The cluster manager's side of the world, and what really exists on it.

use apportion_engine::output::Launch;

use super::*;

const WARM_ASSIGNMENT: Millis = Millis(300);

impl World {
    pub(super) fn run_cluster(&mut self) -> bool {
        let before = self.containers.len() + self.warm.len();
        for (name, _) in self.warm.extract_if(.., |_, warm| warm.1 <= self.now) {
            self.engine.handle_container_event(
                self.now,
                name,
                ContainerEvent::Exited(Exit::new(ExitCause::Failed, "it has ended")),
            );
        }
        for (id, container) in
            self.containers.extract_if(.., |_, c| c.exits.is_some_and(|(at, _)| at <= self.now))
        {
            let driver = self.drivers.get_mut(&id.app).unwrap();
            driver.lose(id.executor);
            if driver.registration.mode == Mode::Managed {
                let cause = container.exits.unwrap().1;
                self.engine.handle_container_event(
                    self.now,
                    container.name,
                    ContainerEvent::Exited(Exit::new(cause, format!("{cause:?}"))),
                );
            }
        }
        let changed = self.containers.len() + self.warm.len() != before;
        for (id, container) in self.containers.iter_mut().filter(|(_, c)| c.registers_at <= self.now) {
            container.registers_at = Time::NEVER;
            let driver = self.drivers.get_mut(&id.app).unwrap();
            if driver.registration.mode == Mode::Attached || driver.grant.starting.contains(&id.executor) {
                driver.register(id.executor, container.profile);
            } else {
                container.exits = Some((self.now + self.stop_latency, ExitCause::Failed));
            }
        }
        self.run_own_cluster_managers();
        changed
    }

    /// An attached application's cluster manager tops it up to its total, and never takes anything away.
    pub(super) fn run_own_cluster_managers(&mut self) {
        let attached =
            self.drivers.iter().filter(|(_, d)| d.registration.mode == Mode::Attached && d.ended.is_none());
        let mut missing = Vec::new();
        for (&app, driver) in attached {
            for &(profile, total) in &driver.grant.executors {
                let staying = |id: &ContainerId| {
                    driver.executors.get(&id.executor).is_none_or(|e| e.status == Status::Active)
                };
                let has = self
                    .containers
                    .iter()
                    .filter(|(id, c)| id.app == app && c.profile == profile && staying(id))
                    .count();
                missing.extend((has..total as usize).map(|_| (app, profile)));
            }
        }
        for (app, profile) in missing {
            self.last_attached_executor += 1;
            self.create(ContainerId { app, executor: ExecutorId(self.last_attached_executor) }, profile);
        }
    }

    /// An attached application's cluster manager starts an executor beyond the total.
    pub fn start_one_too_many(&mut self, app: AppId) {
        self.overshoot += 1;
        self.last_attached_executor += 1;
        let id = ContainerId { app, executor: ExecutorId(self.last_attached_executor) };
        let container =
            Container { profile: ProfileId::DEFAULT, name: id, registers_at: self.now, exits: None };
        self.containers.insert(id, container);
        self.settle();
    }

    pub(super) fn create(&mut self, id: ContainerId, profile: ProfileId) {
        let started = self.now + self.start_latency;
        let registers_at = if matches!(self.launches, Launches::Work) { started } else { Time::NEVER };
        let exits = matches!(self.launches, Launches::Crash).then_some((started, ExitCause::Failed));
        self.containers.entry(id).or_insert(Container { profile, name: id, registers_at, exits });
    }

    pub(super) fn carry_out(&mut self, effect: Effect) {
        match effect {
            Effect::Launch(launch) if launch.container.app == AppId::WARM => {
                let exits = if matches!(self.launches, Launches::Crash) {
                    self.now + self.start_latency
                } else {
                    Time::NEVER
                };
                self.launched.push((self.now, launch.container));
                self.warm.insert(launch.container, (launch.shape, exits));
                self.engine.handle_launched(self.now, launch.container, Ok(()));
            }
            Effect::Launch(Launch { container, profile, warm: Some(warm), .. }) => {
                let (name, registers_at) = (ContainerId::warm(warm), self.now + WARM_ASSIGNMENT);
                if self.warm.remove(&name).is_some() {
                    self.containers.insert(container, Container { profile, name, registers_at, exits: None });
                }
                self.engine.handle_launched(self.now, name, Ok(()));
            }
            Effect::Stop(name) if self.warm.contains_key(&name) => {
                self.warm.get_mut(&name).unwrap().1 = self.now + self.stop_latency;
            }
            Effect::Launch(launch) => {
                let id = launch.container;
                assert!(
                    self.stored.app(id.app).containers.iter().any(|c| c.executor == id.executor),
                    "launched before stored"
                );
                self.launched.push((self.now, id));
                if let Launches::Fail(error) = self.launches.clone() {
                    return self.engine.handle_launched(self.now, id, Err(error));
                }
                self.create(id, launch.profile);
                self.engine.handle_launched(self.now, id, Ok(()));
                if matches!(self.launches, Launches::Unschedulable) {
                    self.engine.handle_container_event(
                        self.now,
                        id,
                        ContainerEvent::Unschedulable("no node has the capacity".to_owned()),
                    );
                }
            }
            Effect::Stop(id) => match self.containers.values_mut().find(|container| container.name == id) {
                Some(container) => {
                    container.registers_at = Time::NEVER;
                    container.exits.get_or_insert((self.now + self.stop_latency, ExitCause::Evicted));
                }
                None => self.engine.handle_container_event(
                    self.now,
                    id,
                    ContainerEvent::Exited(Exit::new(ExitCause::Vanished, "not found")),
                ),
            },
            Effect::Tell(app, message) => self.deliver(app, message),
            Effect::CleanUp(app) => self.engine.handle_cleaned_up(self.now, app),
            Effect::Forget(_) => {}
        }
    }

    /// What the containers of a tenant and its children really take.
    pub fn real_use(&self, tenant: &str, resource: &str) -> u64 {
        let within =
            |name: &str| tenant.is_empty() || name == tenant || name.starts_with(&format!("{tenant}/"));
        let containers = self.containers.iter().map(|(id, container)| (&self.drivers[&id.app], container));
        let shapes = containers
            .filter(|(driver, _)| within(&driver.registration.tenant))
            .map(|(d, c)| &d.shapes[&c.profile]);
        let warm = self.warm.values().map(|warm| &warm.0).filter(|_| tenant.is_empty());
        shapes.chain(warm).map(|shape| amount(shape, resource)).sum()
    }

    pub(super) fn check_caps(&mut self) {
        for spec in self.tenants.iter().map(|tenant| &tenant.spec) {
            for (resource, &max) in &spec.max.0 {
                let used = self.real_use(&spec.name, resource);
                let tolerated = self.tolerated.entry((spec.name.clone(), resource.clone())).or_default();
                assert!(
                    used <= max.max(*tolerated) + self.overshoot,
                    "{:?} has {used} {resource}, above its max of {max}",
                    spec.name
                );
                *tolerated = used.min(*tolerated);
            }
        }
    }
}
