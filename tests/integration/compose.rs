//! The demo cluster, from the same Dockerfiles and compose file that users run.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::support::docker::{base_image, docker};
use crate::support::{assert_contains, http_get, in_repository, program, run, wait_for_within, wait_until};

const NAME: &str = "apportion-test-demo";
/// As in deploy/docker/apportion.toml.
const CAPS: [(&str, usize); 4] = [("", 4), ("batch", 3), ("notebook", 2), ("streaming", 1)];

struct Demo {
    compose: PathBuf,
    base: String,
    /// A copy of the repository, with this build's programs in it so that the images need not compile them.
    folder: TempDir,
}

impl Demo {
    fn build() -> Option<Self> {
        let demo = Self {
            base: base_image()?,
            compose: program("docker-compose")?,
            folder: TempDir::new().unwrap(),
        };
        let parts = [".dockerignore", "docker-compose.yml", "deploy", "examples"].map(in_repository);
        run(Command::new("cp").arg("-r").args(parts).arg(demo.folder.path()));
        for (name, program) in [
            ("apportion", env!("CARGO_BIN_EXE_apportion")),
            ("apportion-agent", env!("CARGO_BIN_EXE_apportion-agent")),
        ] {
            run(Command::new("strip")
                .arg(program)
                .arg("-o")
                .arg(demo.folder.path().join("deploy/docker").join(name)));
        }
        demo.compose("build");
        Some(demo)
    }

    fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(&self.compose);
        command.args(["--project-name", NAME]).args(arguments.split(' ')).current_dir(self.folder.path());
        let ports = ["GRPC_PORT_1", "GRPC_PORT_2", "HTTP_PORT_1", "HTTP_PORT_2", "PROMETHEUS_PORT"];
        command.envs(ports.map(|port| (format!("APPORTION_{port}"), "")));
        command.env("APPORTION_BASE", &self.base).env("APPORTION_BUILDER", &self.base);
        command.env("APPORTION_DEMO", NAME);
        command
    }

    fn compose(&self, arguments: &str) -> String {
        run(&mut self.command(arguments))
    }
}

impl Drop for Demo {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!(
                "{}",
                String::from_utf8_lossy(&self.command("logs --tail 40").output().unwrap().stdout)
            );
        }
        let _ = self.command("down --volumes").output();
    }
}

/// The tenant of each executor's container.
fn executors(options: &str) -> Vec<String> {
    let format = r#"{{.Label "apportion.tenant"}}"#;
    let mut ps = Command::new("docker");
    ps.args([
        "ps",
        "--format",
        format,
        "--filter",
        "label=apportion.cluster",
        "--filter",
        &format!("ancestor={NAME}-spark"),
    ]);
    run(ps.args(options.split_whitespace())).lines().map(str::to_owned).collect()
}

#[test]
fn the_demo_cluster_runs_three_tenants_within_their_caps_and_leaves_nothing() {
    let Some(demo) = Demo::build() else { return };
    let mut peaks = BTreeMap::new();
    let mut sample = || {
        let tenants = executors("");
        for (tenant, cap) in CAPS {
            let count = tenants.iter().filter(|name| name.starts_with(tenant)).count();
            assert!(count <= cap, "{tenants:?}");
            peaks.insert(tenant, count.max(peaks.get(tenant).copied().unwrap_or(0)));
        }
    };
    std::thread::scope(|scope| {
        let up = scope.spawn(|| demo.compose("up --detach"));
        wait_for_within(900, "the three jobs have ended", || {
            sample();
            let is_running =
                |tenant| !docker(&format!("ps --quiet --filter name={NAME}-{tenant}")).is_empty();
            (up.is_finished() && !["batch", "notebook", "streaming"].into_iter().any(is_running))
                .then_some(())
        });
    });

    let logs = demo.compose("logs batch notebook streaming");
    for answer in
        ["the sums are [1305, 1335, 1365]", "cell 1 gave 6 ", "cell 2 gave 28 ", "ten batches had 1000 rows"]
    {
        assert_contains(&logs, answer);
    }
    assert!(peaks.values().all(|&peak| peak > 0) && peaks[""] == 4, "{peaks:?}");
    let prometheus = demo.compose("port prometheus 9090");
    assert!(prometheus.starts_with("127.0.0.1:"));
    let answer = http_get(&prometheus, "/api/v1/query?query=sum(apportion_leader)", None);
    let answer: Value = serde_json::from_str(answer.split_once("\r\n\r\n").unwrap().1).unwrap();
    assert_eq!(answer["data"]["result"][0]["value"][1], "1");

    demo.compose("start batch");
    wait_until("the batch has executors again", || !executors("").is_empty());
    demo.compose("down --volumes");
    assert_eq!(
        (executors("--all"), docker(&format!("ps --all --quiet --filter name={NAME}"))),
        (Vec::new(), String::new())
    );
}
