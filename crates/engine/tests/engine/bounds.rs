//! A container of a size that no real one has is refused.

use std::assert_matches;

use apportion_engine::conf::{Profile, ProfileRequest};
use apportion_engine::reasons::EndReason;
use apportion_engine::*;
use apportion_testkit::driver::{Work, tasks};

use crate::world::{World, application, attached, tenant};

fn request(executor: &[(&str, u32)], task: &[(&str, f64)]) -> ProfileRequest {
    ProfileRequest {
        executor: executor.iter().map(|&(name, amount)| (name.to_owned(), amount)).collect(),
        task: task.iter().map(|&(name, amount)| (name.to_owned(), amount)).collect(),
    }
}

#[test]
fn a_profile_of_no_cores_gets_no_container() {
    let mut world = World::new([("cores", 4)], vec![tenant("etl", [])]);
    // With this master Spark itself does not know an executor's cores, so no task is too large for it.
    let app = world.start(application("etl", "spark.master=spark://host:7077"));
    world.engine.handle_profile(world.now, app, ProfileId(1), request(&[("cores", 0)], &[]));
    world.submit(app, Work { profile: ProfileId(1), ..tasks(200, 60) });
    world.pass(30);
    assert_matches!(world.driver(app).ended, Some(EndReason::BadProfile(..)));
    assert_eq!(world.launched, []);
}

#[test]
fn a_profile_that_no_executor_could_have_is_refused_by_name() {
    let long = "g".repeat(65);
    let names: Vec<_> = (0..17).map(|n| format!("gpu{n}")).collect();
    let many: Vec<_> = names.iter().map(|name| (name.as_str(), 1)).collect();
    let cases = [
        (request(&[("cores", 0)], &[]), "spark.executor.cores"),
        (request(&[("cores", u32::MAX)], &[]), "spark.executor.cores"),
        (request(&[("memory", 0)], &[]), "spark.executor.memory"),
        (request(&[("memory", 1), ("memoryOverhead", 0)], &[]), "spark.executor.memory"),
        (request(&[("offHeap", u32::MAX)], &[]), "spark.executor.memory"),
        (request(&[], &[("cpus", f64::NAN)]), "spark.task.cpus"),
        (request(&[], &[("cpus", f64::INFINITY)]), "spark.task.cpus"),
        (request(&[], &[("cpus", -1.0)]), "spark.task.cpus"),
        (request(&[("gpu", 1)], &[("gpu", f64::NAN)]), "spark.task.resource.gpu.amount"),
        (request(&[(&long, 1)], &[]), "spark.executor.resource.NAME.amount"),
        (request(&[("\u{202e}", 1)], &[]), "spark.executor.resource.NAME.amount"),
        (request(&[], &[(&long, 1.0)]), "spark.task.resource.NAME.amount"),
        (request(&many, &[]), "spark.executor.resource.NAME.amount"),
    ];
    let conf = application("etl", "spark.master=spark://host:7077").conf;
    for (request, key) in cases {
        let error = Profile::resolve(&conf, request.clone()).unwrap_err().to_string();
        assert!(error.starts_with(&format!("{key} cannot be used")), "{request:?}: {error}");
    }
    assert!(Profile::resolve(&conf, request(&many[1..], &[("cpus", 0.5)])).is_ok());
}

#[test]
fn settings_that_no_container_could_have_are_refused_by_name() {
    let many: Vec<_> = (0..17).map(|n| format!("spark.executor.resource.gpu{n}.amount=0")).collect();
    let long_name = format!("spark.task.resource.{}.amount=0", "g".repeat(65));
    let long_value = format!("spark.yarn.queue={}", "q".repeat(1025));
    let cases = [
        ("spark.executor.memory=0", "spark.executor.memory"),
        ("spark.executor.memory=1k spark.executor.memoryOverhead=0", "spark.executor.memory"),
        ("spark.executor.memory=1000p spark.executor.memoryOverheadFactor=1000", "spark.executor.memory"),
        ("spark.executor.cores=2000000000", "spark.executor.cores"),
        ("spark.executor.resource.memory.amount=16", "spark.executor.resource.memory.amount"),
        ("spark.submit.deployMode=cluster spark.driver.memory=0", "spark.driver.memory"),
        ("spark.submit.deployMode=cluster spark.driver.memoryOverhead=1000p", "spark.driver.memory"),
        ("spark.submit.deployMode=cluster spark.driver.cores=2000000000", "spark.driver.cores"),
        (&many.join(" "), "spark.executor.resource.NAME.amount"),
        (&long_name, "spark.task.resource.NAME.amount"),
        (&long_value, "spark.yarn.queue"),
    ];
    let mut world = World::of(10);
    for (settings, key) in cases {
        let refusal = world.try_start(attached("etl", settings)).unwrap_err().to_string();
        assert!(refusal.contains(key) && refusal.len() < 200, "{settings}: {refusal}");
    }
}

#[test]
fn a_stored_application_opens_though_a_new_one_like_it_would_be_refused() {
    let mut world = World::of(10);
    let app = world.start(attached("etl", ""));
    for stored in &mut world.stored.recovered.applications {
        stored.registration.conf.set("spark.executor.memory", "0");
    }
    world.restart();
    assert!(world.engine.application_status(world.now, app).is_some());
}
