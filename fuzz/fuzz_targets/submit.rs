//! spark-submit's command line, and the settings, sizes and times in it.

#![no_main]

use std::path::Path;

use apportion::spark::Submission;
use apportion_engine::{Arrival, Engine, Mode, Options, Registration, TenantSpec, Tenants, Time};

libfuzzer_sys::fuzz_target!(|line: &str| {
    if line.contains("properties-file") {
        return; // It would read this machine's files.
    }
    let Ok(mut submission) = Submission::parse(line.split(' ').map(Into::into).collect(), Path::new("")) else { return };
    submission.add("--conf", "a=b");

    let cluster = TenantSpec { max: [("executors", 8), ("memory", 1 << 20)].into(), ..TenantSpec::default() };
    let mut engine = Engine::new(Tenants::new(cluster, vec![TenantSpec::named("t")]).unwrap(), Options::default());
    for (mode, arrival) in [(Mode::Managed, Arrival::NEW), (Mode::Attached, Arrival::NEW), (Mode::Managed, Arrival::Queue)] {
        let (conf, resume_key) = (submission.conf.clone().into_iter().collect(), format!("{mode:?}{arrival:?}"));
        let _ = engine.handle_hello(Time(0), Registration { tenant: "t".to_owned(), mode, conf, resume_key, ..Default::default() }, arrival);
    }
    for now in [0, 1_000, 10_000_000] {
        let _ = engine.poll_output(Time(now));
    }
});
