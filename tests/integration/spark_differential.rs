//! The same jobs and settings go the same way on stock Spark and under Apportion.

use std::collections::BTreeMap;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::event_log::EventLog;
use crate::support::in_repository;
use crate::support::spark::{Cluster, Mode, Spark, on_every_spark};
use crate::support::yarn::Yarn;

on_every_spark!(jobs_go_as_on_a_standalone_master, jobs_go_as_on_yarn);

/// The settings that differ between any two runs, or by which an application is put under Apportion.
const OF_THE_RUN: [&str; 12] = [
    "spark.app.",
    "spark.apportion.",
    "spark.driver.extraClassPath",
    "spark.driver.port",
    "spark.eventLog.dir",
    "spark.hadoop.localyarn.",
    "spark.jars",
    "spark.master",
    "spark.org.apache.",
    "spark.plugins.defaultList",
    "spark.repl.local.jars",
    "spark.ui.proxyBase",
];

const PATIENT: &str = "scheduler.maxRegisteredResourcesWaitingTime=200s";

/// A function of tests/jobs/differential.py.
struct Case {
    name: &'static str,
    settings: String,
    /// What stock Spark gives, or null if it ends the program.
    answer: Value,
}

fn case(name: &'static str, settings: &str, answer: Value) -> Case {
    let full = |pair: &str| format!("spark.{pair}");
    Case { name, settings: settings.split_whitespace().map(full).collect::<Vec<_>>().join(" "), answer }
}

#[derive(Debug, PartialEq)]
struct Outcome {
    answer: Value,
    peak_executors: usize,
    /// The cores and the storage memory of the first executor.
    size: Option<(Value, Value)>,
    /// Why each one failed, and whether that counts against it.
    failed_tasks: Vec<(Value, Value)>,
    /// Each time that they were logged.
    settings: Vec<BTreeMap<String, Value>>,
}

impl Outcome {
    fn new(answer: Value, log: &EventLog) -> Self {
        let mut stores = log.events("BlockManagerAdded");
        let store = stores.find(|added| added["Block Manager ID"]["Executor ID"] != "driver");
        let size = log.events("ExecutorAdded").next().zip(store).map(|(executor, store)| {
            (executor["Executor Info"]["Total Cores"].clone(), store["Maximum Memory"].clone())
        });
        let failures = log.failed_tasks().into_iter().filter(|reason| reason["Reason"] != "TaskKilled");
        let failed_tasks =
            failures.map(|it| (it["Reason"].clone(), it["Exit Caused By App"].clone())).collect();
        let properties = |update: &Value| serde_json::from_value(update["Spark Properties"].clone()).unwrap();
        let settings = log.events("EnvironmentUpdate").map(properties).collect();
        Self { answer, peak_executors: log.peak_executors(), size, failed_tasks, settings }
    }
}

struct Run {
    outcomes: Vec<Outcome>,
    exit_status: Option<i32>,
}

impl Run {
    fn new(cluster: &Cluster, name: &str, command: &mut Command, cases: &[Case]) -> Self {
        command.arg(in_repository("tests/jobs/differential.py"));
        command.args(cases.iter().map(|case| format!("{} {}", case.name, case.settings)));
        let mut job = cluster.spawn(name, command);
        let answer = |case: &Case| if case.answer.is_null() { Value::Null } else { job.reported(case.name) };
        let answers: Vec<_> = cases.iter().map(answer).collect();
        let exit_status = job.wait().code();
        let log =
            |case: &Case| EventLog::read(&cluster.service.path(&format!("{name}-events/{}", case.name)));
        let outcomes = cases.iter().zip(answers).map(|(case, answer)| Outcome::new(answer, &log(case)));
        let mut run = Self { outcomes: outcomes.collect(), exit_status };
        run.forget_settings(&OF_THE_RUN);
        run
    }

    fn forget_settings(&mut self, starts: &[&str]) {
        for outcome in &mut self.outcomes {
            for settings in &mut outcome.settings {
                settings.retain(|key, _| !starts.iter().any(|start| key.starts_with(start)));
            }
            outcome.settings.dedup();
        }
    }

    fn assert_is_like(&self, stock: &Self, cases: &[Case]) {
        for (case, (ours, stock)) in cases.iter().zip(self.outcomes.iter().zip(&stock.outcomes)) {
            assert_eq!(stock.answer, case.answer, "{} on stock Spark", case.name);
            assert!(ours == stock, "{}:\n{ours:#?}\nand on stock Spark:\n{stock:#?}", case.name);
        }
        assert_eq!(self.exit_status, stock.exit_status);
    }
}

fn standalone_cases() -> [Case; 4] {
    let waits = format!("scheduler.minRegisteredResourcesRatio=1 {PATIENT}");
    let dynamic = "dynamicAllocation.enabled=true dynamicAllocation.shuffleTracking.enabled=true";
    let heartbeats =
        "executor.heartbeatInterval=1s storage.blockManagerHeartbeatTimeoutMs=15s network.timeoutInterval=1s";
    [
        case(
            "own_plugin_and_barrier_in_sql",
            &format!(
                "executor.instances=2 executor.cores=2 cores.max=4 task.cpus=2 {waits} plugins=OwnPlugin"
            ),
            json!({ "executors": 2, "parallelism": 4, "plugin": "loaded", "rows": 30 }),
        ),
        case("backlog", &format!("{dynamic} cores.max=1"), json!(12)),
        case(
            "task_freezes_its_executor",
            &format!("cores.max=1 task.maxFailures=1 {heartbeats}"),
            json!("Executor heartbeat timed out"),
        ),
        case("task_kills_its_executors", "cores.max=1 task.maxFailures=2", Value::Null),
    ]
}

fn jobs_go_as_on_a_standalone_master(spark: Spark) {
    let mut cluster = Spark { mode: Mode::Attached, ..spark.clone() }.cluster("");
    let classes = cluster.compile(&[in_repository("tests/jobs/OwnPlugin.java")], "classes");
    let cases = standalone_cases();
    let settings = format!(
        "enabled=false spark.executor.cores=1 spark.driver.extraClassPath={classes} spark.executor.extraClassPath={classes}"
    );
    let stock = Run::new(&cluster, "stock", &mut cluster.stock_command("stock", &settings), &cases);
    assert_eq!((stock.exit_status, stock.outcomes[3].failed_tasks.len()), (Some(1), 2));

    if spark.mode == Mode::Managed {
        cluster.master = None;
    }
    let ours = Run::new(&cluster, "ours", &mut cluster.submit_command("ours", &settings), &cases);
    ours.assert_is_like(&stock, &cases);
    assert_eq!(cluster.service.log().matches("application admitted").count(), cases.len());
}

fn yarn_cases() -> [Case; 3] {
    let scaling = ["enabled=true", "scalingInterval=2s", "minExecutors=1", "maxExecutors=2"]
        .map(|setting| format!("streaming.dynamicAllocation.{setting}"));
    let broken = "executor.extraJavaOptions=-javaagent:/no/such.jar yarn.maxAppAttempts=1";
    [
        case("sized_by_parallelism", PATIENT, json!({ "parallelism": 12, "count": 24 })),
        case(
            "dstream_falls_behind",
            &format!("executor.instances=1 executor.cores=1 {}", scaling.join(" ")),
            json!(2),
        ),
        case("executors_cannot_start", &format!("executor.instances=1 {broken} {PATIENT}"), Value::Null),
    ]
}

/// In attached mode it is on YARN itself. In managed mode only the options are YARN's.
fn jobs_go_as_on_yarn(spark: Spark) {
    let (yarn, cases) = (Yarn::start(spark.clone(), ""), yarn_cases());
    let (cluster, settings) = (&yarn.cluster, "enabled=false");
    let run = |name, mut command: Command| {
        Run::new(cluster, name, command.args(["--num-executors", "3", "--executor-cores", "4"]), &cases)
    };
    let mut stock = run("stock", yarn.command("stock", settings));
    assert_eq!(stock.exit_status, Some(1));

    let mut ours = match spark.mode {
        Mode::Managed => run("ours", cluster.submit_command("ours", settings)),
        Mode::Attached => {
            run("ours", yarn.command("ours", &format!("{settings} {}", cluster.plugin_settings())))
        }
    };
    if spark.mode == Mode::Managed {
        for run in [&mut stock, &mut ours] {
            run.forget_settings(&[
                "spark.yarn.",
                "spark.hadoop.yarn.",
                "spark.ui.",
                "spark.executorEnv.PYTHONPATH",
            ]);
        }
    }
    ours.assert_is_like(&stock, &cases);
    assert_eq!(cluster.service.log().matches("application admitted").count(), cases.len());
}
