//! What `apportion replay` reads, and the simulation of whatever it makes of that.

#![no_main]

use apportion_engine::{Millis, TenantSpec, Tenants};
use apportion_replay::{Cluster, Max, Settings, Submission, find, read, simulate};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    for recording in find(file.path()).0.iter().filter_map(|log| read(log, &|_| ()).ok()) {
        let tenants = Tenants::new(TenantSpec::default(), vec![TenantSpec::named("t")]).unwrap();
        let policy = ["spark", "adaptive"][bytes.len() % 2];
        let overrides = vec![("spark.apportion.policy".to_owned(), policy.to_owned())];
        let conf = Settings { spark_defaults: false, max: Some(Max::Executors(4)), overrides }.conf(&recording);
        let submission = Submission { recording: &recording, tenant: "t".to_owned(), conf, arrives: Millis(0) };
        simulate(&Cluster { tenants, start_latency: Millis::from_secs(30) }, &[submission]);
    }
});
