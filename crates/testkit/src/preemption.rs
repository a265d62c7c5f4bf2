//! One application holds the whole cluster, and a guarantee preempts half of it.

use std::collections::VecDeque;

use apportion_engine::model::{Event, Task};
use apportion_engine::output::{Effect, Message, ReleaseMode};
use apportion_engine::reasons::{ContainerEvent, Exit, ExitCause};
use apportion_engine::*;

/// About as many as take that long.
const STEPS_PER_MILLISECOND: u64 = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holder {
    /// Its executors run nothing, and its driver lets each go when asked.
    Idle,
    /// Each runs a task that never ends, and so is cordoned and then killed.
    Busy,
    /// As busy, but its driver answers nothing.
    Silent,
}

pub struct Preemption {
    engine: Engine,
    now: Time,
    holder: Holder,
    executors: u64,
    launches: u64,
}

impl Preemption {
    /// With the holder running on all of a cluster of this many executors.
    pub fn prepare(executors: u64, holder: Holder) -> Self {
        let cluster = TenantSpec { max: [("executors", executors)].into(), ..TenantSpec::default() };
        let owner =
            TenantSpec { guaranteed: [("executors", executors / 2)].into(), ..TenantSpec::named("owner") };
        let tenants = Tenants::new(cluster, vec![TenantSpec::named("holder"), owner]).unwrap();
        let engine = Engine::new(tenants, Options::default());
        let mut preemption = Self { engine, now: Time(0), holder, executors, launches: 0 };
        preemption.start("holder", executors);
        preemption
    }

    /// Returns once the guarantee is met.
    pub fn run(&mut self) {
        self.start("owner", self.executors / 2);
    }

    fn start(&mut self, tenant: &str, executors: u64) {
        let conf = [("spark.executor.instances", executors.to_string())].into_iter().collect();
        let who = Registration {
            tenant: tenant.to_owned(),
            resume_key: tenant.to_owned(),
            conf,
            ..Default::default()
        };
        self.engine.handle_hello(self.now, who, Arrival::NEW).unwrap();
        let goal = self.launches + executors;
        // Whatever follows from one effect is decided before the next is carried out, which is the dearest order.
        let mut effects = VecDeque::new();
        for step in 1.. {
            if self.launches >= goal {
                return;
            }
            if step % STEPS_PER_MILLISECOND == 0 {
                self.now = self.now + Millis(1);
            }
            effects.extend(self.engine.poll_output(self.now).effects);
            match effects.pop_front() {
                Some(effect) => self.carry_out(effect),
                None => self.now = self.now.max(self.engine.poll_deadline().unwrap()),
            }
        }
    }

    fn carry_out(&mut self, effect: Effect) {
        let (engine, now) = (&mut self.engine, self.now);
        match effect {
            Effect::Launch(launch) => {
                self.launches += 1;
                let ContainerId { app, executor } = launch.container;
                engine.handle_launched(now, launch.container, Ok(()));
                engine.handle_events(now, app, &[Event::ExecutorAdded(executor, launch.profile)]);
                if self.holder != Holder::Idle {
                    let task = Task { id: TaskId(self.launches), executor, ..Task::default() };
                    engine.handle_events(now, app, &[Event::TaskStarted(task)]);
                }
            }
            Effect::Tell(app, Message::Release(release)) if self.holder != Holder::Silent => {
                assert!(self.holder == Holder::Idle || release.mode != ReleaseMode::IfIdle);
                engine.handle_release_answer(now, app, release.mode, &release.executors, &[]);
            }
            Effect::Stop(container) => {
                let exit = Exit::new(ExitCause::Evicted, "");
                engine.handle_container_event(now, container, ContainerEvent::Exited(exit));
            }
            Effect::Tell(..) | Effect::CleanUp(_) | Effect::Forget(_) => {}
        }
    }
}
