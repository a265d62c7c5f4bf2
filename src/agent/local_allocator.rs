//! The engine, run for one application by its own agent while the coordinator is unavailable.

use anyhow::Result;
use apportion_engine::conf::Ceilings;
use apportion_engine::output::{Effect, Message};
use apportion_engine::*;
use apportion_proto::session_request::Message as Up;
use apportion_proto::session_response::Message as Down;
use apportion_proto::{Hello, Resync};

use crate::clock::Clock;
use crate::protocol::Report;
use crate::protocol::downstream;
use crate::protocol::upstream::{self, Decoded, Decoder};

const TENANT: &str = "local";

pub struct LocalAllocator {
    engine: Engine,
    app: AppId,
    clock: Clock,
    decoder: Decoder,
    /// It decides nothing before its first snapshot.
    is_informed: bool,
}

impl LocalAllocator {
    pub fn new(hello: Hello, max_executors: Option<u32>) -> Result<Self> {
        let ceilings = Ceilings { max_executors, ..Ceilings::default() };
        let tenants =
            Tenants::new(TenantSpec::default(), vec![TenantSpec { ceilings, ..TenantSpec::named(TENANT) }])?;
        // So early that a coordinator takes no acknowledgement of these grants for one of its own.
        let (mut engine, clock) = (Engine::new(tenants, Options::default()), Clock::starting_at(Time(0)));
        let who =
            Registration { tenant: TENANT.to_owned(), mode: Mode::Attached, ..upstream::hello(hello)?.0 };
        let app = engine.handle_hello(clock.now(), who, Arrival::NEW)?;
        Ok(Self { engine, app, clock, decoder: Decoder::default(), is_informed: false })
    }

    /// Returns what the driver must be asked for, if anything.
    pub fn hear(&mut self, message: Up) -> Result<Option<Down>> {
        let Decoded::Reports(reports) = self.decoder.decode(message.into())? else {
            return Ok(Some(Down::Resync(Resync {})));
        };
        for report in reports {
            self.is_informed |= matches!(report, Report::Snapshot(_));
            report.apply(self.clock.now(), &mut self.engine, self.app);
        }
        Ok(None)
    }

    pub fn decide(&mut self) -> Vec<Down> {
        let effects =
            if self.is_informed { self.engine.poll_output(self.clock.now()).effects } else { Vec::new() };
        let for_driver = |effect| match effect {
            Effect::Tell(_, Message::Welcome(_) | Message::Warning(_)) => None,
            Effect::Tell(app, message) => Some(downstream::message(app, message)),
            _ => None,
        };
        effects.into_iter().filter_map(for_driver).collect()
    }

    pub async fn next_decision(&self) {
        self.clock.sleep_until(self.engine.poll_deadline().filter(|_| self.is_informed)).await;
    }

    /// It has tasks, and nothing to run them on.
    pub fn is_starving(&self) -> bool {
        let status = self.engine.application_status(self.clock.now(), self.app);
        status.is_some_and(|app| app.pending_tasks > 0 && app.running_tasks == 0 && app.running == 0)
    }
}
