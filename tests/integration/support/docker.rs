//! The machine's Docker engine, and an image whose JVM is `tests/fake-jvm`.

use std::process::Command;
use std::sync::Once;

use super::{in_repository, provided, run};

pub const FAKE_IMAGE: &str = "apportion-test-fake-jvm";

pub fn docker(arguments: &str) -> String {
    run(Command::new("docker").args(arguments.split_whitespace()))
}

/// The Debian image that all others are built from.
pub fn base_image() -> Option<String> {
    provided("APPORTION_TEST_DOCKER_BASE")
}

/// A network of the test's own. What is left on it is removed with it.
pub struct Network(pub String);

impl Network {
    pub fn create() -> Option<Self> {
        static BUILT: Once = Once::new();
        let base = format!("BASE={}", base_image()?);
        BUILT.call_once(|| {
            run(Command::new("docker")
                .args(["build", "--build-arg", &base, "--tag", FAKE_IMAGE])
                .arg(in_repository("tests/fake-jvm")));
        });
        let name = format!("apportion-test-{}", fastrand::u32(..));
        docker(&format!("network create --internal {name}"));
        Some(Self(name))
    }

    /// The names of those that run.
    pub fn containers(&self) -> Vec<String> {
        self.list("")
    }

    pub fn list(&self, options: &str) -> Vec<String> {
        docker(&format!("ps {options} --filter network={} --format {{{{.Names}}}}", self.0))
            .lines()
            .map(str::to_owned)
            .collect()
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        let _ = Command::new("docker").args(["rm", "--force"]).args(self.list("--all")).output();
        let _ = Command::new("docker").args(["network", "rm", &self.0]).output();
    }
}
