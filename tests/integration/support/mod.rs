//! What the tests share.

pub mod database;
pub mod docker;
pub mod driver;
pub mod event_log;
pub mod flood;
pub mod kubelet;
pub mod kubernetes;
pub mod relay;
pub mod release_race_proxy;
pub mod service;
pub mod spark;
pub mod yarn;

use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

pub fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// The value of a variable that scripts/test sets. Without it the test is skipped, or fails in CI.
pub fn provided(variable: &str) -> Option<String> {
    std::env::var(variable).ok().or_else(|| skip(&format!("{variable} is not set; scripts/test sets it")))
}

/// One of those that scripts/test installs from conda-forge.
pub fn program(name: &str) -> Option<PathBuf> {
    Some(Path::new(&provided("APPORTION_TEST_PROGRAMS")?).join(name))
}

pub fn skip<T>(reason: &str) -> Option<T> {
    assert!(std::env::var_os("CI").is_none(), "{reason}");
    // Not eprintln!, whose output the test harness hides.
    std::io::stderr().write_all(format!("SKIPPED {}: {reason}\n", test_name()).as_bytes()).unwrap();
    None
}

pub fn test_name() -> String {
    std::thread::current().name().unwrap().to_owned()
}

pub fn wait_for<T>(what: &str, probe: impl FnMut() -> Option<T>) -> T {
    wait_for_within(240, what, probe)
}

pub fn wait_for_within<T>(seconds: u64, what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(start.elapsed().as_secs() < seconds, "gave up waiting until {what}");
        std::thread::sleep(
            (start.elapsed() / 10).clamp(Duration::from_millis(5), Duration::from_millis(100)),
        );
    }
}

pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

/// `apportion`, with nothing of the developer's own set-up. `APPORTION_TEST_BINARY` names another build to use.
pub fn apportion(home: &Path) -> Command {
    let binary = std::env::var("APPORTION_TEST_BINARY");
    let mut command = Command::new(binary.as_deref().unwrap_or(env!("CARGO_BIN_EXE_apportion")));
    for (name, _) in std::env::vars().filter(|(name, _)| {
        name.starts_with("APPORTION") || name.starts_with("OTEL") || name.contains("SPARK")
    }) {
        command.env_remove(name);
    }
    command.env("APPORTION_HOME", home).current_dir(home);
    command
}

pub fn stdout(output: &Output) -> String {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout.clone()).unwrap()
}

pub fn failure(output: &Output) -> String {
    assert_eq!(output.status.code(), Some(1), "{}", String::from_utf8_lossy(&output.stdout));
    String::from_utf8_lossy(&output.stderr).into_owned()
}

#[track_caller]
pub fn assert_contains(text: &str, expected: &str) {
    assert!(text.contains(expected), "expected {expected:?} in:\n{text}");
}

/// A child that is stopped when the test ends, however it ends.
pub struct Running(pub Child);

impl Running {
    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
    }

    pub fn kill(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }

    pub fn has_ended(&mut self) -> bool {
        self.0.try_wait().unwrap().is_some()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if !self.has_ended() {
            self.signal(Signal::TERM);
            self.signal(Signal::CONT);
            self.0.wait().unwrap();
        }
    }
}

/// The live processes whose working directory is under `folder`, and whose command line has `word` in it.
pub fn processes_in(folder: &Path, word: &str) -> Vec<i32> {
    let matches = |process: &procfs::process::Process| {
        process.cwd().is_ok_and(|cwd| cwd.starts_with(folder))
            && process.cmdline().is_ok_and(|line| line.join(" ").contains(word))
    };
    procfs::process::all_processes().unwrap().flatten().filter(matches).map(|process| process.pid).collect()
}

pub fn executors_in(folder: &Path) -> Vec<i32> {
    let mut pids = processes_in(folder, "CoarseGrainedExecutorBackend");
    pids.extend(processes_in(folder, "/bin/sleep 600"));
    // A JVM that is starting a Python worker has a twin for a moment.
    let parent =
        |pid| procfs::process::Process::new(pid).and_then(|process| process.stat()).map(|stat| stat.ppid);
    pids.iter().copied().filter(|&pid| parent(pid).is_ok_and(|parent| !pids.contains(&parent))).collect()
}

pub fn signal(pid: i32, signal: Signal) {
    // It may have ended by itself a moment ago.
    let _ = kill_process(Pid::from_raw(pid).unwrap(), signal);
}

pub fn free_port() -> u16 {
    std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

pub fn http_get(address: &str, path: &str, token: Option<&str>) -> String {
    let (mut stream, mut response) = (std::net::TcpStream::connect(address).unwrap(), String::new());
    let header = token.map(|token| format!("Authorization: Bearer {token}\r\n")).unwrap_or_default();
    stream.write_all(format!("GET {path} HTTP/1.0\r\n{header}\r\n").as_bytes()).unwrap();
    stream.read_to_string(&mut response).unwrap();
    response
}

/// Its standard output.
pub fn run(command: &mut Command) -> String {
    stdout(&command.output().unwrap()).trim().to_owned()
}

/// Says whether this process has its own mounts, and only a loopback network. If not, runs the test again in one that has.
pub fn is_in_private_namespaces() -> bool {
    const MARKER: &str = "APPORTION_TEST_PRIVATE_NAMESPACES";
    if std::env::var_os(MARKER).is_some() {
        return true;
    }
    let private = |program: &Path| {
        let mut command = Command::new("unshare");
        command
            .args([
                "--net",
                "--mount",
                "--map-root-user",
                "sh",
                "-c",
                "ip link set lo up && exec \"$@\"",
                "sh",
            ])
            .arg(program);
        command
    };
    if !private(Path::new("true")).output().is_ok_and(|probe| probe.status.success()) {
        return skip("`unshare` and `ip` cannot make a network namespace").unwrap_or(false);
    }
    let again = private(&std::env::current_exe().unwrap())
        .args(["--exact", &test_name()])
        .env(MARKER, "1")
        .output()
        .unwrap();
    let report = String::from_utf8_lossy(&again.stdout);
    assert!(again.status.success() && report.contains("1 passed"), "{report}");
    false
}
