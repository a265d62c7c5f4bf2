//! What real applications bring with them, and the ways in which people start them.

use std::fs;
use std::process::Command;

use rustix::process::Signal;
use serde_json::json;

use crate::support::spark::{Cluster, Mode, Spark, jobs, on_every_spark};
use crate::support::{assert_contains, free_port, run, signal, stdout, wait_until};

on_every_spark!(an_application_keeps_its_files_settings_and_streams, barriers_profiles_and_exclusions_work);

fn an_application_keeps_its_files_settings_and_streams(spark: Spark) {
    let authentication = "spark.authenticate=true spark.authenticate.secret=hunter2";
    let cluster = spark.cluster_with("", &authentication.replace("spark.", "-Dspark."));
    let write = |name: &str, text: &str| fs::write(cluster.service.path(name), text).unwrap();
    write("shipped.py", "WORD = 'shipped'\n");
    write("Twice.java", "public class Twice { public static String of(String s) { return s + s; } }");
    let mut build = Command::new("sh");
    stdout(
        &build
            .args(["-c", "javac Twice.java && jar cf twice.jar Twice.class"])
            .current_dir(cluster.service.home())
            .output()
            .unwrap(),
    );
    let settings = "# Saved on Windows\r\nspark.executorEnv.GREETING  héllo there \r\nspark.executor.extraJavaOptions=-Dcolour=\"dark red\"\r\n";
    write("spark-defaults.conf", settings);

    let mut submit =
        cluster.submit_command("job", &format!("enabled=false spark.executor.instances=1 {authentication}"));
    match spark.mode {
        Mode::Managed => submit.env("SPARK_CONF_DIR", cluster.service.home()),
        Mode::Attached => submit.args(["--properties-file", "spark-defaults.conf"]),
    };
    submit
        .env("LC_ALL", "C.UTF-8")
        .args(["--py-files", "shipped.py", "--jars", "twice.jar"])
        .arg(jobs())
        .arg("everyday");
    let mut job = cluster.spawn("job", &mut submit);

    assert_eq!(
        job.reported("python"),
        json!(["shipped", null]),
        "nothing comes from the coordinator's environment"
    );
    assert_eq!(job.reported("jvm"), json!(["abab", "dark red", "héllo there"]));
    assert_eq!(job.reported("streamed_rows"), 30);
    assert_eq!(job.reported("second_context"), 10);
    job.tell("7");
    assert_eq!(job.wait().code(), Some(7), "the exit status passes through");
    assert_eq!(cluster.service.log().matches("application admitted").count(), 2);
    assert!(!cluster.service.log().contains("hunter2"));
}

fn barriers_profiles_and_exclusions_work(spark: Spark) {
    let cluster = spark.cluster("[cluster]\nmax = { executors = 4 }");
    let settings = "executorIdleTimeout=10s spark.excludeOnFailure.enabled=true";
    let mut job = cluster.submit("job", settings, "special_stages");
    let log = job.succeed();
    assert_eq!(job.reported("attempt_after_exclusion"), 1);
    assert_eq!(job.reported("barrier_peers"), json!([3, 3, 3]));
    assert_eq!(job.reported("profile_cpus"), json!([2]));
    let shapes = log.events("ExecutorAdded").map(|added| &added["Executor Info"]);
    assert_eq!(
        shapes
            .filter(|info| info["Resource Profile Id"] != 0)
            .map(|info| &info["Total Cores"])
            .collect::<Vec<_>>(),
        [2]
    );
    assert_eq!(job.log().matches("nothing but the cluster's size limits this application").count(), 1);
}

#[test]
fn a_straggler_asks_for_a_second_executor_and_a_lost_shuffle_is_computed_again() {
    let Some(spark) = Spark::find(4, Mode::Managed) else { return };
    let cluster = spark.cluster("[cluster]\nmax = { executors = 2 }");
    let settings = "spark.executor.cores=2 spark.speculation=true spark.speculation.task.duration.threshold=1s \
                    spark.shuffle.io.maxRetries=0";
    let mut job = cluster.submit("job", settings, "straggler_and_lost_shuffle");
    assert_eq!(job.reported("executors_for_a_straggler"), 2);

    job.reported("shuffle_written");
    cluster.service.executor_processes().into_iter().for_each(|pid| signal(pid, Signal::KILL));
    job.tell("go on");
    assert!(job.succeed().recomputed_map_tasks() > 0);
    assert_eq!(job.reported("sum"), 4950);
}

/// The jar that `spark-jar` writes for `built_for`.
fn plugin_jar(cluster: &Cluster, built_for: &Spark) -> String {
    stdout(&built_for.environment(&mut cluster.service.command(["spark-jar"])).output().unwrap());
    cluster.service.path("apportion-spark.jar").display().to_string()
}

#[test]
fn a_notebook_builds_its_own_session_with_a_jar_from_the_other_spark_version() {
    for (runs_on, built_for, mode) in [(4, 3, Mode::Managed), (3, 4, Mode::Attached)] {
        let (Some(spark), Some(other)) = (Spark::find(runs_on, mode), Spark::find(built_for, mode)) else {
            return;
        };
        let cluster = spark.cluster("[cluster]\nmax = { executors = 1 }");
        let jar = plugin_jar(&cluster, &other);
        let joining = match mode {
            Mode::Managed => {
                format!("spark.master=spark+apportion://{} spark.jars={jar}", cluster.service.address())
            }
            Mode::Attached => {
                format!("spark.plugins=org.apportion.spark.ApportionPlugin spark.driver.extraClassPath={jar}")
            }
        };
        let mut python = Command::new(spark.python());
        spark
            .environment(&mut python)
            .env("APPORTION_HOME", cluster.service.home())
            .current_dir(cluster.service.home());
        python
            .arg(jobs())
            .arg("notebook")
            .args(cluster.options("job", &format!("executorIdleTimeout=1s {joining}")));
        let mut job = cluster.spawn("job", &mut python);
        assert_eq!(job.succeed().peak_executors(), 1);
        assert_eq!((job.reported("sum"), job.reported("executors_left")), (4950.into(), 0.into()));
    }
}

fn sum_in_the_scala_shell(cluster: &Cluster, shell: &mut Command) {
    let mut job = cluster.spawn("job", shell);
    job.type_line(r#"println("REPORT" + " sum " + sc.parallelize(1 to 100).map(_ * 2).reduce(_ + _))"#);
    assert_eq!(job.reported("sum"), 10100);
    job.type_line(":quit");
    assert_eq!(job.succeed().peak_executors(), 1);
}

#[test]
fn spark_shell_runs_with_the_jar() {
    let Some(spark) = Spark::find(3, Mode::Managed) else { return };
    let cluster = spark.cluster("[cluster]\nmax = { executors = 1 }");
    let mut shell = Command::new(spark.home.join("bin/spark-shell"));
    spark
        .environment(&mut shell)
        .env("APPORTION_HOME", cluster.service.home())
        .current_dir(cluster.service.home());
    shell.args([
        "--master",
        &format!("spark+apportion://{}", cluster.service.address()),
        "--jars",
        &plugin_jar(&cluster, &spark),
    ]);
    sum_in_the_scala_shell(&cluster, shell.args(cluster.options("job", "")));
}

#[test]
fn submit_passes_standard_input_on() {
    let Some(spark) = Spark::find(4, Mode::Managed) else { return };
    let cluster = spark.cluster("[cluster]\nmax = { executors = 1 }");
    let mut submit = cluster.submit_command("job", "spark.driver.extraJavaOptions=-Dscala.usejavacp=true");
    sum_in_the_scala_shell(&cluster, submit.args(["--class", "org.apache.spark.repl.Main", "spark-shell"]));
}

#[test]
fn a_spark_connect_server_serves_a_client_and_stops_on_a_signal() {
    let Some(spark) = Spark::find(4, Mode::Managed) else { return };
    let (cluster, port) = (spark.cluster("[cluster]\nmax = { executors = 1 }"), free_port());
    let binding =
        format!("spark.connect.grpc.binding.address=127.0.0.1 spark.connect.grpc.binding.port={port}");
    let mut submit = cluster.submit_command("server", &binding);
    let mut server = cluster.spawn(
        "server",
        submit.args(["--class", "org.apache.spark.sql.connect.service.SparkConnectServer", "spark-internal"]),
    );
    wait_until("the server listens", || {
        std::net::TcpStream::connect(("127.0.0.1", port)).is_ok() || server.process.has_ended()
    });

    let client = Command::new(spark.python())
        .arg(jobs())
        .args(["connect_client", &port.to_string()])
        .output()
        .unwrap();
    assert_contains(&stdout(&client), "REPORT sum 4950");
    let mut remote = cluster.service.command(["submit", "--", "--remote", &format!("sc://127.0.0.1:{port}")]);
    spark.environment(&mut remote).arg(jobs()).args(["connect_client", &port.to_string()]);
    assert_contains(&run(&mut remote), "REPORT sum 4950");
    assert_eq!(cluster.service.executor_processes().len(), 1);
    server.process.signal(Signal::TERM);
    assert_eq!(server.wait().code(), Some(143));
    wait_until("all is given back", || cluster.service.status()["applications"] == json!([]));
}
