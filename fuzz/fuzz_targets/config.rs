//! The configuration file, and an engine built from any that passes.

#![no_main]

use apportion::config::Config;
use apportion_engine::{Engine, Time};

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Ok(config) = Config::parse(text) {
        let _ = Engine::new(config.tenants, config.options).poll_output(Time(0));
    }
});
