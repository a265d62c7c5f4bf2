//! Containers that wait to be given to an application, and keep their names when they are.

use std::collections::BTreeMap;

use apportion_engine::reasons::{ContainerEvent, Exit, ExitCause};
use apportion_engine::*;

use super::world::{World, millis};

pub struct Warm {
    pub pool: WarmPool,
    /// When each exits, and whether it is charged.
    pub waiting: BTreeMap<ContainerId, (Time, bool)>,
    /// The name of each application's container that was warm.
    pub names: BTreeMap<ContainerId, ContainerId>,
}

impl Warm {
    pub fn new() -> Self {
        let shape = Shape { cores: Cores::whole(1), memory_mib: 1408, ..Shape::default() };
        let pool = WarmPool { count: fastrand::u32(0..4).saturating_sub(1), shape, heap_mib: 1024 };
        Self { pool, waiting: BTreeMap::new(), names: BTreeMap::new() }
    }

    pub fn name_of(&self, id: ContainerId) -> ContainerId {
        self.names.get(&id).copied().unwrap_or(id)
    }

    pub fn charged(&self) -> u64 {
        self.waiting.values().filter(|waiting| waiting.1).count() as u64
    }
}

impl World {
    /// The application's container that has this name.
    pub fn named(&self, name: ContainerId) -> Option<ContainerId> {
        self.containers.keys().copied().find(|&id| self.warm.name_of(id) == name)
    }

    pub fn create_warm(&mut self, name: ContainerId) {
        if self.named(name).is_none() && !self.warm.waiting.contains_key(&name) {
            let exits =
                if self.fault("warm crash", 0.05) { self.now() + millis(1..9000) } else { Time::NEVER };
            self.warm.waiting.insert(name, (exits, self.tables.has_intent(name)));
            self.announce(name, ContainerEvent::Present { node: None });
        }
    }

    pub fn assign_warm(&mut self, name: ContainerId, id: ContainerId, owner: usize) -> bool {
        if self.warm.waiting.get(&name) == Some(&(Time::NEVER, true)) {
            self.warm.waiting.remove(&name);
            assert!(
                self.warm.names.values().all(|&given| given != name),
                "{name:?} serves a second application"
            );
            self.warm.names.insert(id, name);
            self.create(id, owner);
            self.note("warm assignment");
        }
        self.named(name).inspect(|&found| assert_eq!(found, id)).is_some()
    }

    pub fn end_warm(&mut self) {
        let now = self.now();
        for (name, _) in self.warm.waiting.extract_if(.., |_, waiting| waiting.0 <= now).collect::<Vec<_>>() {
            self.announce(name, ContainerEvent::Exited(Exit::new(ExitCause::Evicted, "it has ended")));
        }
    }
}
