//! Any sequence of messages from drivers of every kind, which compete for four executors.
//!
//! The input is a list of steps: one byte for who and when, one for a length, and then a `SessionRequest`. No input may
//! pass the cap, or take more time or memory than its size allows.

#![no_main]

use std::alloc::System;
use std::collections::BTreeSet;
use std::time::Duration;

use apportion::protocol::upstream::{self, Decoded, Decoder};
use apportion_engine::output::Effect;
use apportion_engine::reasons::{ContainerEvent, Exit, ExitCause};
use apportion_engine::*;
use apportion_proto::SessionRequest;
use apportion_proto::session_request::Message as Up;
use prost::Message;
use rustix::time::{ClockId, clock_gettime};

#[global_allocator]
static HEAP: cap::Cap<System> = cap::Cap::new(System, usize::MAX);

const BASE_BYTES: usize = 1 << 20;
const BYTES_PER_BYTE: usize = 2048;
const BASE_TIME: Duration = Duration::from_millis(100);
const TIME_PER_BYTE: Duration = Duration::from_micros(250);

const MAX_EXECUTORS: usize = 4;
const GRACE_PERIOD: Millis = Millis(1500);
/// The third outlasts a grace period, and the last the idle timeout too.
const PAUSES: [Millis; 4] = [Millis(0), Millis(100), Millis(2_000), Millis(70_000)];

/// One client. It has one application or one place in the queue at a time.
struct Client {
    who: Registration,
    queues: bool,
    app: Option<AppId>,
    decoder: Decoder,
}

impl Client {
    fn new(name: &str, tenant: &str, mode: Mode, deploy_mode: &str) -> Self {
        let conf = [
            ("spark.dynamicAllocation.enabled", "true"),
            ("spark.dynamicAllocation.minExecutors", "1"),
            ("spark.dynamicAllocation.initialExecutors", "3"),
            ("spark.submit.deployMode", deploy_mode),
        ];
        let who = Registration {
            tenant: tenant.to_owned(),
            mode,
            conf: conf.into_iter().collect(),
            resume_key: name.to_owned(),
            ..Registration::default()
        };
        Self { who, queues: false, app: None, decoder: Decoder::default() }
    }

    fn queueing(self) -> Self {
        Self { queues: true, ..self }
    }

    /// Returns to its application, or starts another if that has ended.
    fn connect(&mut self, now: Time, engine: &mut Engine) {
        self.decoder = Decoder::default();
        self.app = engine.handle_hello(now, self.who.clone(), Arrival::Returning).ok();
        if self.app.is_none() {
            self.start(now, engine, if self.queues { Arrival::Queue } else { Arrival::NEW });
        }
    }

    /// The driver that takes over the client's place in the queue, if it has one.
    fn start_driver(&mut self, now: Time, engine: &mut Engine) {
        self.start(now, engine, Arrival::New { ticket_key: Some(self.who.resume_key.clone()) });
    }

    fn start(&mut self, now: Time, engine: &mut Engine, arrival: Arrival) {
        self.who.resume_key.push('+');
        self.app = engine.handle_hello(now, self.who.clone(), arrival).ok();
    }

    /// A message that cannot be decoded breaks the stream.
    fn send(&mut self, now: Time, engine: &mut Engine, bytes: &[u8]) {
        let request = SessionRequest::decode(bytes).unwrap_or_default();
        if let Some(Up::Hello(hello)) = request.message {
            if let Ok((who, arrival, _)) = upstream::hello(*hello) {
                let who = Registration { tenant: self.who.tenant.clone(), ..who };
                self.app = engine.handle_hello(now, who, arrival).ok().or(self.app);
            }
            return;
        }
        let Some(app) = self.app else { return self.connect(now, engine) };
        match self.decoder.decode(request) {
            Ok(Decoded::Reports(reports)) => {
                reports.into_iter().for_each(|report| report.apply(now, engine, app))
            }
            Ok(Decoded::NeedsResync) => {}
            Err(_) => {
                engine.handle_disconnect(now, app);
                self.connect(now, engine);
            }
        }
    }
}

fn new_engine() -> Engine {
    // Two cores are left for drivers on the cluster.
    let max = [("executors", MAX_EXECUTORS as u64), ("cores", MAX_EXECUTORS as u64 + 2)].into();
    let tenant = |name| TenantSpec { grace_period: Some(GRACE_PERIOD), ..TenantSpec::named(name) };
    let tenants = vec![
        TenantSpec { max_applications: Some(3), ..tenant("a") },
        TenantSpec { guaranteed: [("executors", 2)].into(), ..tenant("b") },
    ];
    Engine::new(Tenants::new(TenantSpec { max, ..tenant("") }, tenants).unwrap(), Options::default())
}

/// Plays the adapter, whose containers start and stop at once.
fn carry_out(now: Time, engine: &mut Engine, containers: &mut BTreeSet<ContainerId>) {
    for effect in engine.poll_output(now).effects {
        match effect {
            Effect::Launch(launch) => {
                containers.insert(launch.container);
                engine.handle_launched(now, launch.container, Ok(()));
            }
            Effect::Stop(container) => {
                containers.remove(&container);
                let exit = Exit::new(ExitCause::Evicted, "");
                engine.handle_container_event(now, container, ContainerEvent::Exited(exit));
            }
            _ => {}
        }
        assert!(containers.len() <= MAX_EXECUTORS);
    }
}

fn play(mut input: &[u8]) {
    let mut engine = new_engine();
    let mut now = Time(0);
    let mut containers = BTreeSet::new();
    // A client connects at its first step, so that an input chooses which of them compete.
    let mut clients = [
        Client::new("managed", "a", Mode::Managed, "client"),
        Client::new("attached", "b", Mode::Attached, "client"),
        Client::new("guaranteed", "b", Mode::Managed, "client"),
        Client::new("observed", "a", Mode::Observe, "client"),
        Client::new("on the cluster", "a", Mode::Attached, "cluster"),
        Client::new("observed on the cluster", "b", Mode::Observe, "cluster"),
        Client::new("queued", "a", Mode::Managed, "client").queueing(),
        Client::new("queued for the cluster", "b", Mode::Attached, "cluster").queueing(),
    ];
    while let [head, length, rest @ ..] = input {
        let (bytes, next) = rest.split_at(rest.len().min((*length).into()));
        input = next;
        now = now + PAUSES[usize::from(head >> 3 & 3)];
        let client = &mut clients[usize::from(head & 7)];
        if client.app.is_none() {
            client.connect(now, &mut engine);
            carry_out(now, &mut engine, &mut containers);
        }
        match (head >> 5, client.app) {
            (6, Some(app)) => engine.handle_disconnect(now, app),
            (7, _) if client.queues => client.start_driver(now, &mut engine),
            _ => client.send(now, &mut engine, bytes),
        }
        carry_out(now, &mut engine, &mut containers);
        if let Some(app) = client.app {
            engine.explain(now, app, |_| true);
        }
    }
}

fn cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap()
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let start = cpu_time();
    // An allocation past the limit fails, which aborts the process and so saves the input.
    HEAP.set_limit(HEAP.allocated() + BASE_BYTES + BYTES_PER_BYTE * input.len()).unwrap();
    play(input);
    HEAP.set_limit(usize::MAX).unwrap();
    let took = cpu_time() - start;
    assert!(took <= BASE_TIME + TIME_PER_BYTE * input.len() as u32, "{} bytes took {took:?}", input.len());
});
