//! Real Spark applications under a real coordinator.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::OnceLock;

use serde_json::Value;

use super::event_log::EventLog;
use super::service::Service;
use super::{Running, free_port, in_repository, provided, run, wait_for, wait_for_within, wait_until};

/// Benchmarks take none of the shortcuts that would change how long Spark takes to start.
const IS_BENCHMARK: bool = !cfg!(debug_assertions);
/// The JVMs of a test are short-lived, and share few cores. A driver still verifies its classes, the plugin's among them.
const QUICK_DRIVER: &str = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -Xshare:auto";
pub const QUICK_JVM: &str = if IS_BENCHMARK {
    QUICK_DRIVER
} else {
    "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC -Xshare:auto -XX:+UnlockDiagnosticVMOptions -XX:-BytecodeVerificationRemote"
};

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Managed,
    /// To a standalone Master and Worker.
    Attached,
}

#[derive(Clone)]
pub struct Spark {
    pub home: PathBuf,
    pub mode: Mode,
    pub major_version: u32,
}

impl Spark {
    pub fn find(major_version: u32, mode: Mode) -> Option<Self> {
        let home = provided(&format!("APPORTION_TEST_SPARK_{major_version}"))?.into();
        Some(Self { home, mode, major_version })
    }

    /// The interpreter of the environment that pip installed this Spark in.
    pub fn python(&self) -> PathBuf {
        self.home.ancestors().nth(4).unwrap().join("bin/python")
    }

    pub fn environment<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        let python = if IS_BENCHMARK { self.python() } else { in_repository("tests/jobs/python") };
        command.env("SPARK_HOME", &self.home).env("SPARK_LOCAL_IP", "127.0.0.1").env("PYSPARK_PYTHON", python)
    }

    /// With a `*`, as on a class path.
    pub fn jars(&self) -> String {
        self.home.join("jars/*").display().to_string()
    }

    /// The JVM option that maps the coordinator's archive of Spark's classes, and so starts sooner.
    /// It works only if [`Spark::jars`] come first on the class path.
    pub fn archive_option(&self) -> &'static str {
        static OPTIONS: [OnceLock<String>; 2] = [const { OnceLock::new() }; 2];
        if IS_BENCHMARK {
            return "";
        }
        OPTIONS[self.major_version as usize - 3].get_or_init(|| {
            let managed = Self { mode: Mode::Managed, ..self.clone() };
            let archive = managed.cluster_that_knows_spark("").wait_for_class_data();
            format!("-XX:SharedArchiveFile={}", archive.display())
        })
    }

    /// Starts a coordinator with this configuration, and in attached mode a cluster.
    pub fn cluster(&self, config: &str) -> Cluster {
        self.cluster_with(config, "")
    }

    /// `daemon_options` are for the Master, the Worker and the shuffle service.
    pub fn cluster_with(&self, config: &str, daemon_options: &str) -> Cluster {
        self.cluster_around(Service::start(config), daemon_options)
    }

    /// Its coordinator has `SPARK_HOME`, as warm pools need.
    pub fn cluster_that_knows_spark(&self, config: &str) -> Cluster {
        self.cluster_around(Service::start_with(config, &[("SPARK_HOME", self.home.to_str().unwrap())]), "")
    }

    fn cluster_around(&self, service: Service, daemon_options: &str) -> Cluster {
        let mut cluster = Cluster {
            daemons: Vec::new(),
            master: None,
            has_stock_executors: self.mode == Mode::Attached,
            spark: self.clone(),
            service,
        };
        if self.mode == Mode::Attached {
            // Its first call takes minutes, in which a port might not stay free.
            self.archive_option();
            let port = free_port();
            let master = format!("spark://127.0.0.1:{port}");
            cluster.start_daemon(
                daemon_options,
                &format!("master.Master --host 127.0.0.1 --port {port} --webui-port 0"),
            );
            wait_until("the Master listens", || TcpStream::connect(("127.0.0.1", port)).is_ok());
            let worker = format!(
                "worker.Worker --host 127.0.0.1 --webui-port 0 --cores 16 --memory 16g --work-dir work {master}"
            );
            cluster.start_daemon(daemon_options, &worker);
            cluster.master = Some(master);
        }
        cluster
    }
}

pub struct Cluster {
    daemons: Vec<Running>,
    pub master: Option<String>,
    /// Whether Spark itself may start some. If not, it is left to the coordinator to give them the archive of classes.
    pub has_stock_executors: bool,
    pub spark: Spark,
    pub service: Service,
}

impl Cluster {
    /// For a coordinator that knows Spark. Returns the archive, at a path that outlasts the coordinator's home.
    pub fn wait_for_class_data(&self) -> PathBuf {
        let folder = wait_for_within(900, "the coordinator has seen to the archive", || {
            let log = self.service.log();
            assert!(!log.contains("without class-data sharing"), "{log}");
            Some(PathBuf::from(log.split_once("classes are archived folder=")?.1.lines().next()?))
        });
        folder.join("executor.jsa").canonicalize().unwrap()
    }

    pub fn start_daemon(&mut self, options: &str, class_and_arguments: &str) {
        let log = File::create(self.service.path(&format!("daemon-{}.log", self.daemons.len()))).unwrap();
        let mut command = Command::new(self.spark.home.join("bin/spark-class"));
        self.spark
            .environment(&mut command)
            .args(format!("org.apache.spark.deploy.{class_and_arguments}").split(' '));
        let archive = self.spark.archive_option();
        command.env("SPARK_DAEMON_CLASSPATH", self.spark.jars()).env(
            "SPARK_DAEMON_JAVA_OPTS",
            format!("{QUICK_JVM} {archive} -Dspark.master.rest.enabled=false {options}"),
        );
        command.env("SPARK_LOCAL_DIRS", self.service.home()).current_dir(self.service.home());
        self.daemons.push(Running(command.stdout(Stdio::null()).stderr(log).spawn().unwrap()));
    }

    /// spark-submit's options for an application. Dynamic allocation is on unless `settings` say otherwise,
    /// and a key with no `spark.` in front is one of its keys.
    pub fn options(&self, name: &str, settings: &str) -> Vec<String> {
        let events = self.service.path(&format!("{name}-events"));
        fs::create_dir_all(&events).unwrap();
        let common = format!(
            "enabled=true spark.app.name={name} spark.executor.memory=512m spark.ui.enabled=false \
             spark.eventLog.enabled=true spark.eventLog.compress=false spark.eventLog.rolling.enabled=false \
             spark.eventLog.dir={} spark.locality.wait=0",
            events.display()
        );
        let mut conf = BTreeMap::from([
            ("spark.driver.defaultJavaOptions".to_owned(), QUICK_DRIVER.to_owned()),
            ("spark.executor.defaultJavaOptions".to_owned(), QUICK_JVM.to_owned()),
        ]);
        conf.extend(self.master.clone().map(|master| ("spark.master".to_owned(), master)));
        for pair in common.split_whitespace().chain(settings.split_whitespace()) {
            let (key, value) = pair.split_once('=').unwrap();
            let prefix = if key.starts_with("spark.") { "" } else { "spark.dynamicAllocation." };
            conf.insert(format!("{prefix}{key}"), value.to_owned());
        }
        if !IS_BENCHMARK {
            self.use_archive(&mut conf, "driver");
            if self.has_stock_executors {
                self.use_archive(&mut conf, "executor");
            }
        }
        conf.iter().flat_map(|(key, value)| ["--conf".to_owned(), format!("{key}={value}")]).collect()
    }

    fn use_archive(&self, conf: &mut BTreeMap<String, String>, role: &str) {
        let options = conf.get_mut(&format!("spark.{role}.defaultJavaOptions")).unwrap();
        *options = format!("{options} {}", self.spark.archive_option());
        let jars = self.spark.jars();
        conf.entry(format!("spark.{role}.extraClassPath"))
            .and_modify(|own| *own = format!("{jars}:{own}"))
            .or_insert(jars);
    }

    /// `apportion submit`, up to the application's file.
    pub fn submit_command(&self, name: &str, settings: &str) -> Command {
        let mut command = self.service.command(["submit", "--"]);
        self.spark.environment(&mut command).args(self.options(name, settings));
        command
    }

    /// Runs a function of tests/jobs/jobs.py. `call` is its name and its arguments.
    pub fn submit(&self, name: &str, settings: &str, call: &str) -> Application {
        self.spawn(name, self.submit_command(name, settings).arg(jobs()).args(call.split(' ')))
    }

    /// Runs a function of tests/jobs/real_work.py.
    pub fn submit_real_work(&self, settings: &str, function: &str) -> Application {
        let file = in_repository("tests/jobs/real_work.py");
        self.spawn("job", self.submit_command("job", settings).arg(file).arg(function))
    }

    /// Compiles Java against this Spark, into a folder of the home. Returns that folder.
    pub fn compile(&self, sources: &[PathBuf], folder: &str) -> String {
        let classes = self.service.path(folder);
        let mut javac = Command::new("javac");
        javac.args(["-J-XX:TieredStopAtLevel=1", "-proc:none", "-cp"]).arg(self.spark.jars());
        run(javac.arg("-d").arg(&classes).args(sources));
        classes.display().to_string()
    }

    /// What attaches an application that is not started by `apportion submit`.
    pub fn plugin_settings(&self) -> String {
        run(self.spark.environment(&mut self.service.command(["spark-jar"])));
        let path = |name| self.service.path(name).display().to_string();
        format!(
            "spark.plugins.defaultList=org.apportion.spark.ApportionPlugin spark.driver.extraClassPath={} \
             spark.apportion.address={} spark.apportion.token.file={}",
            path("apportion-spark.jar"),
            self.service.address(),
            path("admin-token")
        )
    }

    /// The same as `submit`, but through Spark's own command.
    pub fn submit_to_stock_spark(&self, name: &str, settings: &str, call: &str) -> Application {
        self.spawn(name, self.stock_command(name, settings).arg(jobs()).args(call.split(' ')))
    }

    /// spark-submit, up to the application's file.
    pub fn stock_command(&self, name: &str, settings: &str) -> Command {
        let mut command = Command::new(self.spark.home.join("bin/spark-submit"));
        self.spark
            .environment(&mut command)
            .args(self.options(name, settings))
            .current_dir(self.service.home());
        command
    }

    pub fn spawn(&self, name: &str, command: &mut Command) -> Application {
        let path = |suffix| self.service.path(&format!("{name}{suffix}"));
        let log = File::create(path(".log")).unwrap();
        let input = File::create(path(".input")).unwrap();
        command.env("JOB_INPUT", path(".input"));
        let child =
            command.stdin(Stdio::piped()).stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap();
        Application { process: Running(child), input, log: path(".log"), events: path("-events") }
    }
}

pub fn jobs() -> PathBuf {
    in_repository("tests/jobs/jobs.py")
}

pub struct Application {
    pub process: Running,
    input: File,
    log: PathBuf,
    events: PathBuf,
}

impl Application {
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap()).into_owned()
    }

    fn tail(&self) -> String {
        let log = self.log();
        let lines: Vec<_> =
            log.lines().filter(|line| !line.contains(" INFO ") && !line.starts_with('\t')).collect();
        lines[lines.len().saturating_sub(40)..].join("\n")
    }

    /// Waits for the job to call `report` with this key.
    pub fn reported(&mut self, key: &str) -> Value {
        let prefix = format!("REPORT {key} ");
        wait_for(&format!("the job reports {key}"), || {
            let (ended, log) = (self.process.has_ended(), self.log());
            let found = log.split_once(&prefix).and_then(|(_, rest)| rest.split_once('\n'));
            assert!(found.is_some() || !ended, "the job ended without reporting {key}:\n{}", self.tail());
            found.map(|(json, _)| serde_json::from_str(json).unwrap())
        })
    }

    /// For a job that calls `told`.
    pub fn tell(&mut self, line: &str) {
        self.input.write_all(format!("{line}\n").as_bytes()).unwrap();
    }

    pub fn type_line(&mut self, line: &str) {
        writeln!(self.process.0.stdin.as_mut().unwrap(), "{line}").unwrap();
    }

    pub fn wait(&mut self) -> ExitStatus {
        wait_for("the application ends", || self.process.0.try_wait().unwrap())
    }

    pub fn succeed(&mut self) -> EventLog {
        assert!(self.wait().success(), "{}", self.tail());
        self.event_log()
    }

    pub fn event_log(&self) -> EventLog {
        EventLog::read(&self.events)
    }
}

/// Each test runs on both Sparks and in both modes. Its name picks two of the four pairs, unless
/// APPORTION_TEST_ALL_PAIRS is set.
pub fn run_on_pairs(name: &str, version: u32, test: fn(Spark)) {
    let all = std::env::var_os("APPORTION_TEST_ALL_PAIRS").is_some();
    for (parity, mode) in [Mode::Managed, Mode::Attached].into_iter().enumerate() {
        if all || (name.len() + version as usize) % 2 == parity {
            Spark::find(version, mode).into_iter().for_each(test);
        }
    }
}

/// Makes a test for each Spark version out of each `fn(Spark)`.
macro_rules! on_every_spark {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            use crate::support::spark::run_on_pairs;

            #[test]
            fn spark_3() {
                run_on_pairs(stringify!($test), 3, super::$test);
            }

            #[test]
            fn spark_4() {
                run_on_pairs(stringify!($test), 4, super::$test);
            }
        }
    )*};
}
pub(crate) use on_every_spark;

/// Makes one test out of each long `fn(Spark)`, for the pair beside it. With APPORTION_TEST_ALL_PAIRS it runs on all four.
macro_rules! on_one_spark {
    ($($test:ident: $version:literal $mode:ident),* $(,)?) => {$(
        mod $test {
            use crate::support::spark::{Mode, run_on_one_pair};

            #[test]
            fn spark() {
                run_on_one_pair($version, Mode::$mode, super::$test);
            }
        }
    )*};
}
pub(crate) use on_one_spark;

pub fn run_on_one_pair(version: u32, mode: Mode, test: fn(Spark)) {
    if std::env::var_os("APPORTION_TEST_ALL_PAIRS").is_some() {
        [3, 4].into_iter().for_each(|version| run_on_pairs("", version, test));
    } else {
        Spark::find(version, mode).into_iter().for_each(test);
    }
}
