//! Any sequence of messages from two drivers that compete for four executors.
//!
//! The input is a list of steps: one byte for who and when, one for a length, and then a `SessionRequest`.

#![no_main]

use std::collections::BTreeSet;

use apportion::protocol::upstream::{self, Decoded, Decoder};
use apportion_engine::output::Effect;
use apportion_engine::reasons::{Exit, ExitCause, ContainerEvent};
use apportion_engine::*;
use apportion_proto::SessionRequest;
use apportion_proto::session_request::Message as Up;
use prost::Message;

const MAX: usize = 4;

fn registration(mode: Mode, tenant: &str) -> Registration {
    let conf = [("spark.dynamicAllocation.enabled", "true"), ("spark.dynamicAllocation.initialExecutors", "3")].into_iter().collect();
    Registration { tenant: tenant.to_owned(), mode, conf, resume_key: tenant.to_owned(), ..Registration::default() }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let cluster = TenantSpec { max: [("executors", MAX as u64)].into(), ..TenantSpec::default() };
    let tenants = vec![TenantSpec::named("a"), TenantSpec { guaranteed: [("executors", 2)].into(), ..TenantSpec::named("b") }];
    let (mut engine, mut now) = (Engine::new(Tenants::new(cluster, tenants).unwrap(), Options::default()), Time(0));
    let who = [registration(Mode::Managed, "a"), registration(Mode::Attached, "b")];
    let mut streams = who.clone().map(|who| (engine.handle_hello(now, who, Arrival::NEW).unwrap(), Decoder::default()));
    let (mut containers, mut input) = (BTreeSet::new(), input);

    while let [head, length, rest @ ..] = input {
        let bytes;
        (bytes, input) = rest.split_at(rest.len().min((*length).into()));
        let (side, pause) = (usize::from(head & 1), Millis([0, 100, 2_000, 70_000][usize::from(head >> 1 & 3)]));
        let (app, decoder) = &mut streams[side];
        now = now + pause;
        match SessionRequest::decode(bytes) {
            Ok(SessionRequest { message: Some(Up::Hello(hello)) }) => {
                if let Ok((new, arrival, _)) = upstream::hello(*hello) {
                    *app = engine.handle_hello(now, Registration { tenant: who[side].tenant.clone(), ..new }, arrival).unwrap_or(*app);
                }
            }
            request => match request.ok().and_then(|request| decoder.decode(request).ok()) {
                Some(Decoded::Reports(reports)) => reports.into_iter().for_each(|report| report.apply(now, &mut engine, *app)),
                Some(Decoded::NeedsResync) => {}
                None => {
                    engine.handle_disconnect(now, *app);
                    *app = engine.handle_hello(now, who[side].clone(), Arrival::NEW).unwrap_or(*app);
                }
            },
        }
        for effect in engine.poll_output(now).effects {
            match effect {
                Effect::Launch(launch) => {
                    containers.insert(launch.container);
                    engine.handle_launched(now, launch.container, Ok(()));
                }
                Effect::Stop(container) => {
                    containers.remove(&container);
                    engine.handle_container_event(now, container, ContainerEvent::Exited(Exit::new(ExitCause::Evicted, "")));
                }
                _ => {}
            }
            assert!(containers.len() <= MAX);
        }
        engine.explain(now, *app, |_| true);
    }
});
