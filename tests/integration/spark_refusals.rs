//! What cannot work fails the application at its start, in the driver's own error.

use std::fs;
use std::process::Command;

use serde_json::json;
use tempfile::TempDir;

use crate::support::spark::{Mode, Spark, jobs};
use crate::support::{apportion, assert_contains, failure, free_port, stdout};

#[test]
fn a_bad_setting_is_named_in_the_drivers_own_error() {
    let Some(spark) = Spark::find(4, Mode::Managed) else { return };
    let cluster = spark.cluster("[[tenants]]\nname = \"default\"\nmax = { cores = 2, memory = \"2g\" }");
    fs::write(cluster.service.path("wrong-token"), "apportion_wrong").unwrap();
    let nobody =
        format!("spark.master=spark+apportion://127.0.0.1:{} spark.apportion.connectTimeout=1s", free_port());
    let cases = [
        ("minExecutors=many", "spark.dynamicAllocation.minExecutors"),
        ("minExecutors=-1", "spark.dynamicAllocation.minExecutors"),
        ("maxExecutors=0", "spark.dynamicAllocation.maxExecutors"),
        ("minExecutors=3 maxExecutors=2", "spark.dynamicAllocation.minExecutors (3)"),
        ("initialExecutors=3 maxExecutors=2", "spark.dynamicAllocation.initialExecutors (3)"),
        ("executorAllocationRatio=1.5", "spark.dynamicAllocation.executorAllocationRatio"),
        ("schedulerBacklogTimeout=999ms", "spark.dynamicAllocation.schedulerBacklogTimeout"),
        ("executorIdleTimeout=1.5s", "spark.dynamicAllocation.executorIdleTimeout"),
        ("cachedExecutorIdleTimeout=-1s", "spark.dynamicAllocation.cachedExecutorIdleTimeout"),
        (
            "shuffleTracking.enabled=false",
            "spark.shuffle.service.enabled=true; (3) set spark.decommission.enabled",
        ),
        ("spark.shuffle.service.enabled=true", "hosts run no shuffle service"),
        ("spark.apportion.tenant=nobody", "spark.apportion.tenant"),
        ("spark.executor.cores=3", "tenant default's max of 2 cores: lower spark.executor.cores"),
        ("spark.executor.memory=2g", "lower spark.executor.memory"),
        (
            "spark.apportion.token.file=wrong-token",
            "the token is not valid (the token came from spark.apportion.token.file",
        ),
        (&nobody, "no coordinator answers at 127.0.0.1"),
    ];
    fs::write(cluster.service.path("cases.json"), json!(cases.map(|case| case.0)).to_string()).unwrap();

    let mut job = cluster.submit("job", "", "try_settings cases.json");
    let errors = job.reported("errors");
    for (at, (_, expected)) in cases.iter().enumerate() {
        assert_contains(errors[at].as_str().unwrap(), expected);
    }
    assert!(!cluster.service.log().contains("application admitted"));
}

/// Spark refuses this before any plugin is asked, in words that name no setting.
#[test]
fn submit_names_the_settings_of_a_task_that_fits_no_executor() {
    let Some(spark) = Spark::find(4, Mode::Managed) else { return };
    let cluster = spark.cluster("");
    let mut job = cluster.submit("job", "spark.executor.cores=1 spark.task.cpus=2", "squares 1");
    assert_eq!(job.wait().code(), Some(1));
    assert_contains(&job.log(), "spark.task.cpus is 2, but spark.executor.cores is 1");
}

#[test]
fn a_wrong_token_fails_submit() {
    let Some(spark) = Spark::find(3, Mode::Attached) else { return };
    let cluster = spark.cluster("");
    let mut submit = cluster.submit_command("job", "");
    let mut job = cluster
        .spawn("job", submit.env("APPORTION_TOKEN", "apportion_wrong").arg(jobs()).args(["squares", "1"]));
    assert_eq!(job.wait().code(), Some(1));
    assert_contains(&job.log(), "the token is not valid (the token came from APPORTION_TOKEN)");
    assert!(!job.log().contains("Executor added"));
}

#[test]
fn executors_that_cannot_start_fail_the_job_with_their_own_reason() {
    let Some(spark) = Spark::find(3, Mode::Managed) else { return };
    let cluster = spark.cluster("");
    let mut job =
        cluster.submit("job", "spark.executor.extraJavaOptions=-javaagent:/no/such.jar", "squares 4");
    assert_eq!(job.wait().code(), Some(1));
    let log = job.log();
    let error = log.split_once("Py4JJavaError").unwrap().1;
    assert_contains(error, "executors failed to start 4 times in a row");
    assert_contains(error, "JAR manifest missing : /no/such.jar");
    assert_eq!(cluster.service.charged_executors(), 0);
}

#[test]
fn submit_says_what_it_lacks() {
    let home = TempDir::new().unwrap();
    let submit = || {
        let mut command = apportion(home.path());
        command.args(["submit", "--", "job.py"]).env("PATH", "/nowhere").env_remove("JAVA_HOME");
        command
    };
    assert_contains(&failure(&submit().output().unwrap()), "no Spark found: set SPARK_HOME");
    assert_contains(&failure(&submit().env("SPARK_HOME", "/nowhere").output().unwrap()), "check SPARK_HOME");
    fs::create_dir(home.path().join("jars")).unwrap();
    fs::write(home.path().join("jars/spark-core_2.13-4.0.0.jar"), "").unwrap();
    assert_contains(&failure(&submit().env("SPARK_HOME", home.path()).output().unwrap()), "needs a JDK");
}

#[test]
fn installed_programs_build_the_plugin_once_for_the_spark_on_their_path() {
    let Some(spark) = Spark::find(4, Mode::Managed) else { return };
    let folder = TempDir::new().unwrap();
    let programs = [env!("CARGO_BIN_EXE_apportion"), env!("CARGO_BIN_EXE_apportion-agent")];
    stdout(&Command::new("cp").args(programs).arg(folder.path()).output().unwrap());
    let path = format!("{}:{}", spark.python().parent().unwrap().display(), std::env::var("PATH").unwrap());

    let build = |output: &str| {
        let mut command = Command::new(folder.path().join("apportion"));
        command.args(["spark-jar", "--output", output]).current_dir(folder.path()).env_remove("SPARK_HOME");
        command.env("PATH", &path).env("APPORTION_HOME", "home").output().unwrap()
    };
    let outputs = std::thread::scope(|scope| {
        ["a.jar", "b.jar"].map(|jar| scope.spawn(move || build(jar))).map(|t| t.join().unwrap())
    });
    assert_eq!(outputs.each_ref().map(stdout), ["a.jar\n", "b.jar\n"]);
    assert_eq!(
        outputs.iter().filter(|output| String::from_utf8_lossy(&output.stderr).contains("building")).count(),
        1
    );
    assert!(fs::read(folder.path().join("a.jar")).unwrap() == fs::read(folder.path().join("b.jar")).unwrap());
}
