//! The example drivers.

use std::process::Command;

use crate::support::service::Service;
use crate::support::{assert_contains, in_repository, provided, run};

fn ramps_up_and_ends(driver: &mut Command, name: &str) {
    let service = Service::start("[cluster]\nadapter = \"none\"");
    let grants = run(driver
        .arg("3")
        .env("APPORTION_ADDRESS", service.address())
        .env("APPORTION_TOKEN", service.token()));
    assert_eq!(grants.lines().map(str::trim).collect::<Vec<_>>(), ["granted 0", "granted 1", "granted 3"]);
    assert_contains(&run(&mut service.command(["explain", name])), "because its driver finished");
}

#[test]
fn the_python_driver_works() {
    let Some(python) = provided("APPORTION_TEST_PYTHON") else { return };
    ramps_up_and_ends(Command::new(python).arg(in_repository("examples/driver.py")), "Python example");
}

/// `cargo test` builds the examples, unless it is told to build only one test.
#[test]
fn the_rust_driver_works() {
    let example = std::path::Path::new(env!("CARGO_BIN_EXE_apportion")).with_file_name("examples/driver");
    ramps_up_and_ends(&mut Command::new(example), "Rust example");
}
