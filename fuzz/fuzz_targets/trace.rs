//! What `apportion decide` reads.

#![no_main]

use apportion_engine::trace::Trace;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let mut lines = text.lines();
    if let Ok(mut trace) = Trace::new(lines.next().unwrap_or_default()) {
        // A bad line is skipped, so that the fuzzer gets past it.
        lines.for_each(|line| drop(trace.read_line(line)));
        trace.finish();
    }
});
