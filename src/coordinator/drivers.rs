//! The drivers' streams, as the coordinator's task sees them.

use std::collections::HashMap;
use std::sync::Arc;

use apportion_engine::output::{Launch, Message};
use apportion_engine::{AppId, Engine, Time};
use tokio::sync::{mpsc, oneshot};

use super::Reservation;
use super::input::{Connection, Greeting, Hello};
use crate::cluster::Template;
use crate::protocol::Report;

/// A driver that falls this many messages behind is cut off. It learns the present state when it returns.
const UNREAD_LIMIT: usize = 256;

struct Driver {
    /// Counts its streams. Reports from all but the last are dropped.
    serial: u64,
    downlink: Option<mpsc::Sender<Box<Message>>>,
    /// Messages before the welcome were meant for an earlier stream.
    welcomed: bool,
    /// Kept in memory only, since it holds secrets. After a restart the driver brings it again.
    template: Option<Arc<Template>>,
    _memory: Option<Reservation>,
}

#[derive(Default)]
pub struct Drivers {
    by_app: HashMap<AppId, Driver>,
    /// The warm pools stand in for drivers in their containers' launches.
    pub warm: Vec<Arc<Template>>,
}

impl Drivers {
    pub fn greet(&mut self, now: Time, engine: &mut Engine, hello: Hello, reply: oneshot::Sender<Greeting>) {
        let Hello { mut registration, arrival, template, memory } = hello;
        // A term's first hello says how executors start. Later ones change nothing, even if they raced with it.
        if let Some((app, admitted)) = engine.find_by_resume_key(&registration.resume_key)
            && self.by_app.contains_key(&app)
        {
            registration.warm_pools.clone_from(&admitted.warm_pools);
        }
        let greeting = engine.handle_hello(now, registration, arrival).map(|app| {
            let driver = self.by_app.entry(app).or_insert_with(|| Driver {
                serial: 0,
                downlink: None,
                welcomed: false,
                template: template.map(Arc::new),
                _memory: memory,
            });
            let (sender, downlink) = mpsc::channel(UNREAD_LIMIT);
            driver.serial += 1;
            driver.downlink = Some(sender);
            driver.welcomed = false;
            (Connection { app, serial: driver.serial }, downlink)
        });
        if let Err(Ok((connection, _))) = reply.send(greeting) {
            self.hear(now, engine, connection, Report::Disconnected);
        }
    }

    pub fn hear(&mut self, now: Time, engine: &mut Engine, connection: Connection, report: Report) {
        let app = connection.app;
        let Some(driver) = self.by_app.get_mut(&app).filter(|driver| driver.serial == connection.serial)
        else {
            return;
        };
        if matches!(report, Report::Disconnected) {
            driver.downlink = None;
        }
        report.apply(now, engine, app);
    }

    pub fn tell(&mut self, app: AppId, message: Message) {
        let Some(driver) = self.by_app.get_mut(&app) else { return };
        driver.welcomed |= matches!(message, Message::Welcome(_) | Message::Ended(_));
        if driver.welcomed
            && driver.downlink.as_ref().is_some_and(|link| link.try_send(Box::new(message)).is_err())
        {
            driver.downlink = None;
        }
    }

    pub fn template(&self, launch: &Launch) -> Option<Arc<Template>> {
        if launch.is_warm() {
            self.warm.get(launch.profile.0 as usize).cloned()
        } else {
            self.by_app.get(&launch.container.app)?.template.clone()
        }
    }

    pub fn forget(&mut self, app: AppId) {
        self.by_app.remove(&app);
    }
}
