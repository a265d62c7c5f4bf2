//! A real `apportion serve`, in a home of its own.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};

use rustix::process::Signal;
use serde_json::Value;
use tempfile::TempDir;

use super::{Running, apportion, executors_in, http_get, processes_in, run, signal, wait_until};

pub struct Service {
    process: Option<Running>,
    /// What follows the addresses in the `[server]` table.
    pub config: String,
    grpc: String,
    environment: Vec<(String, String)>,
    home: TempDir,
}

impl Service {
    pub fn start(config: &str) -> Self {
        Self::start_with(config, &[])
    }

    pub fn start_with(config: &str, environment: &[(&str, &str)]) -> Self {
        let mut service = Self::prepare(config, environment);
        service.launch("127.0.0.1:0");
        service
    }

    fn prepare(config: &str, environment: &[(&str, &str)]) -> Self {
        let environment =
            environment.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())).collect();
        let (config, home) = (config.to_owned(), TempDir::new().unwrap());
        let service = Self { process: None, config, grpc: String::new(), environment, home };
        // The plugin is compiled once for all tests.
        let cache = Path::new(env!("CARGO_TARGET_TMPDIR")).join("plugin-cache");
        fs::create_dir_all(&cache).unwrap();
        std::os::unix::fs::symlink(cache, service.path("cache")).unwrap();
        service
    }

    /// Another coordinator of the same cluster, with the same admin token.
    pub fn standby(&self) -> Self {
        let folder = self.path("executors").display().to_string();
        let work_dir = [("APPORTION__CLUSTER__PROCESS__WORK_DIR", folder.as_str())];
        let mut standby =
            Self::prepare(&self.config, if self.config.contains("adapter =") { &[] } else { &work_dir });
        fs::copy(self.path("admin-token"), standby.path("admin-token")).unwrap();
        standby.launch("127.0.0.1:0");
        standby
    }

    fn open_log(&self) -> File {
        File::options().create(true).append(true).open(self.path("coordinator.log")).unwrap()
    }

    fn launch(&mut self, grpc: &str) {
        self.launch_with_log(grpc, self.open_log().into());
    }

    /// Returns the process that copies the log from a pipe to its file.
    pub fn restart_with_piped_log(&mut self) -> Running {
        self.stop(Signal::TERM);
        let mut reader = Command::new("cat").stdin(Stdio::piped()).stdout(self.open_log()).spawn().unwrap();
        self.launch_with_log(&self.address(), reader.stdin.take().unwrap().into());
        self.wait_until_it_leads();
        Running(reader)
    }

    fn launch_with_log(&mut self, grpc: &str, log: Stdio) {
        self.grpc = grpc.to_owned();
        self.write_config(&self.config);
        let starts = self.log().matches("the dashboard is at").count();
        let mut serve = self.command(["serve", "--config", "apportion.toml"]);
        serve.envs(self.environment.clone());
        let mut process = Running(serve.env("COORDINATORS_OWN", "secret").stderr(log).spawn().unwrap());
        wait_until("the coordinator listens", || {
            assert!(!process.has_ended(), "{}", self.log());
            self.log().matches("the dashboard is at").count() > starts
        });
        self.process = Some(process);
    }

    pub fn http_address(&self) -> String {
        self.log().rsplit_once("the dashboard is at ").unwrap().1.split('/').nth(2).unwrap().to_owned()
    }

    /// The whole response, with its status line and headers.
    pub fn get(&self, path: &str, token: Option<&str>) -> String {
        http_get(&self.http_address(), path, token)
    }

    pub fn leads(&self) -> bool {
        self.get("/readyz", None).ends_with("leader\n")
    }

    pub fn wait_until_it_leads(&self) {
        wait_until("the coordinator leads", || self.leads());
    }

    pub fn write_config(&self, config: &str) {
        let whole = format!("[server]\ngrpc = \"{}\"\nhttp = \"127.0.0.1:0\"\n{config}", self.grpc);
        fs::write(self.path("apportion.toml"), whole).unwrap();
    }

    pub fn signal(&self, signal: Signal) {
        self.process.as_ref().unwrap().signal(signal);
    }

    /// `options` are those of `apportion token create`.
    pub fn create_token(&self, options: &str) -> String {
        self.run(&format!("token create {options}"))
    }

    pub fn stop(&mut self, signal: Signal) -> ExitStatus {
        let mut process = self.process.take().unwrap();
        process.signal(signal);
        process.0.wait().unwrap()
    }

    /// On the address that it had before.
    pub fn start_again(&mut self) {
        self.rejoin();
        self.wait_until_it_leads();
    }

    /// The same, whether or not it comes to lead.
    pub fn rejoin(&mut self) {
        self.launch(&self.address());
    }

    pub fn has_ended(&mut self) -> bool {
        self.process.as_mut().unwrap().has_ended()
    }

    fn in_procfs(&self) -> procfs::process::Process {
        procfs::process::Process::new(self.process.as_ref().unwrap().0.id().cast_signed()).unwrap()
    }

    pub fn resident_bytes(&self) -> u64 {
        self.in_procfs().status().unwrap().vmrss.unwrap() * 1024
    }

    pub fn peak_resident_bytes(&self) -> u64 {
        self.in_procfs().status().unwrap().vmhwm.unwrap() * 1024
    }

    #[allow(dead_code, reason = "a benchmark uses it")]
    pub fn cpu_seconds(&self) -> f64 {
        let stat = self.in_procfs().stat().unwrap();
        (stat.utime + stat.stime) as f64 / procfs::ticks_per_second() as f64
    }

    /// The size of the SQLite database in its home, with its write-ahead log.
    pub fn database_bytes(&self) -> u64 {
        let size = |name| fs::metadata(self.path(name)).map_or(0, |file| file.len());
        size("apportion.db") + size("apportion.db-wal")
    }

    pub fn home(&self) -> &Path {
        self.home.path()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.home().join(name)
    }

    pub fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(name)).unwrap_or_default()).trim().to_owned()
    }

    pub fn log(&self) -> String {
        self.read("coordinator.log")
    }

    pub fn address(&self) -> String {
        self.read("address")
    }

    pub fn token(&self) -> String {
        self.read("admin-token")
    }

    pub fn command<const N: usize>(&self, arguments: [&str; N]) -> Command {
        let mut command = apportion(self.home());
        command.args(arguments);
        command
    }

    pub fn status(&self) -> Value {
        self.json("status")
    }

    /// A command's standard output.
    pub fn run(&self, arguments: &str) -> String {
        run(self.command([]).args(arguments.split(' ')))
    }

    pub fn json(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.run(&format!("{arguments} --json"))).unwrap()
    }

    pub fn charged_executors(&self) -> u64 {
        self.status()["cluster"]["used"]["executors"].as_u64().unwrap()
    }

    /// The pids of the executors that really run, whoever started them.
    pub fn executor_processes(&self) -> Vec<i32> {
        executors_in(self.home())
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        self.process.take().iter_mut().for_each(Running::kill);
        // Executors outlive their coordinator, but not its test.
        processes_in(self.home(), "").into_iter().for_each(|pid| signal(pid, Signal::KILL));
        if std::thread::panicking() {
            self.home.disable_cleanup(true);
            eprintln!("The files are in {}. The coordinator's log:\n{}", self.home().display(), self.log());
        }
    }
}
