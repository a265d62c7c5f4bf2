//! Passing what the cluster manager says of a container to its owner: an application, the warm pools, or nobody.

use std::collections::BTreeSet;

use super::Cluster;
use crate::ids::ContainerId;
use crate::output::Effect;
use crate::reasons::{ContainerEvent, LaunchError};
use crate::time::Time;

/// A container's `name` is the one by which the cluster manager knows it.
pub struct ContainerNews<'a>(pub Cluster<'a>);

impl ContainerNews<'_> {
    fn is_charged(&self, name: ContainerId) -> bool {
        let ContainerId { app, executor } = self.0.warm.owner_of(name);
        self.0.warm.is_waiting(name)
            || self.0.apps.get(&app).is_some_and(|app| app.supply().container(executor).is_some())
    }

    fn stop_if_stray(&mut self, name: ContainerId) {
        if !self.is_charged(name) {
            self.0.books.out.effects.push(Effect::Stop(name));
        }
    }

    fn forget_if_gone(&mut self, name: ContainerId) {
        if name.is_warm() && !self.is_charged(name) {
            self.0.warm.forget_assigned(name.executor);
        }
    }

    pub fn handle_launched(&mut self, name: ContainerId, result: Result<(), LaunchError>) {
        if self.0.warm.is_waiting(name) {
            return self.0.warm.handle_launched(&mut self.0.books.warm_context(), name.executor, result);
        }
        if result.is_ok() {
            self.stop_if_stray(name);
        }
        let ContainerId { app, executor } = self.0.warm.owner_of(name);
        self.0.change_app(app, |app, cx| {
            app.handle_container_news(cx, |managed, cx, driver| {
                managed.handle_launched(cx, driver, executor, result)
            });
        });
    }

    pub fn handle_event(&mut self, name: ContainerId, event: ContainerEvent) {
        if self.0.warm.is_waiting(name) {
            return self.0.warm.handle_event(&mut self.0.books.warm_context(), name.executor, event);
        }
        if !matches!(event, ContainerEvent::Exited(_) | ContainerEvent::Terminating(_)) {
            self.stop_if_stray(name);
        }
        let ContainerId { app, executor } = self.0.warm.owner_of(name);
        self.0.change_app(app, |app, cx| {
            app.handle_container_news(cx, |managed, cx, driver| {
                managed.handle_event(cx, driver, executor, event)
            });
        });
        self.forget_if_gone(name);
    }

    pub fn handle_listing(&mut self, as_of: Time, listed: &BTreeSet<ContainerId>) {
        listed.iter().for_each(|&name| self.stop_if_stray(name));
        for id in self.0.ids() {
            self.0.change_app(id, |app, cx| {
                app.handle_container_news(cx, |managed, cx, driver| {
                    managed.handle_listing(cx, driver, as_of, listed)
                });
            });
        }
        self.0.warm.handle_listing(&mut self.0.books.warm_context(), as_of, listed);
        self.0.warm.assigned().into_iter().for_each(|name| self.forget_if_gone(name));
    }

    /// A failure may have been a success. An executor that has registered stays, and the driver is asked about any other.
    pub fn handle_failed_warm_assignment(&mut self, name: ContainerId, reason: String) {
        let ContainerId { app, executor } = self.0.warm.owner_of(name);
        if self.0.apps.get(&app).is_none_or(|app| app.model().executors.get(executor).is_none()) {
            self.handle_event(name, ContainerEvent::Terminating(reason));
        }
    }
}
