//! The drivers' streams, as the coordinator's task sees them.

use std::collections::HashMap;
use std::sync::Arc;

use apportion_engine::output::{Launch, Message};
use apportion_engine::{AppId, Engine, Time};
use tokio::sync::mpsc;

use super::input::{Connection, Hello, Report};
use crate::cluster::Template;

/// A driver that falls this many messages behind is cut off. It learns the present state when it returns.
const UNREAD_LIMIT: usize = 256;

struct Driver {
    serial: u64,
    downlink: Option<mpsc::Sender<Box<Message>>>,
    /// Messages before the welcome were meant for an earlier stream.
    welcomed: bool,
    /// Kept in memory only, since it holds secrets. After a restart the driver brings it again.
    template: Arc<Template>,
}

#[derive(Default)]
pub struct Drivers {
    by_app: HashMap<AppId, Driver>,
    connections: u64,
    /// The warm pools stand in for drivers in their containers' launches.
    pub warm: Vec<Arc<Template>>,
}

impl Drivers {
    pub fn greet(&mut self, now: Time, engine: &mut Engine, mut hello: Hello) {
        let admitted = engine.handle_hello(now, hello.registration, hello.arrival).map(|app| {
            self.connections += 1;
            // It stays where it began, whatever the configuration has become.
            hello.template.placement.namespace =
                engine.registration(app).and_then(|who| who.namespace.clone());
            let (sender, downlink) = mpsc::channel(UNREAD_LIMIT);
            let (serial, template) = (self.connections, Arc::new(hello.template));
            self.by_app.insert(app, Driver { serial, downlink: Some(sender), welcomed: false, template });
            (Connection { app, serial }, downlink)
        });
        if let Err(Ok((connection, _))) = hello.reply.send(admitted) {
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
        driver.welcomed |= matches!(message, Message::Welcome { .. } | Message::Ended(_));
        if driver.welcomed
            && driver.downlink.as_ref().is_some_and(|link| link.try_send(Box::new(message)).is_err())
        {
            driver.downlink = None;
        }
    }

    pub fn template(&self, launch: &Launch) -> Arc<Template> {
        let template = match launch.container.app {
            AppId::WARM => self.warm.get(launch.profile.0 as usize),
            app => self.by_app.get(&app).map(|driver| &driver.template),
        };
        template.cloned().unwrap_or_default()
    }

    pub fn forget(&mut self, app: AppId) {
        self.by_app.remove(&app);
    }
}
