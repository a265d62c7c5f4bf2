//! Drivers that run on the cluster, set up through spark-defaults.conf alone.

use std::fs;
use std::process::Command;

use crate::support::event_log::EventLog;
use crate::support::spark::{Cluster, Mode, Spark};
use crate::support::{in_repository, run, wait_until};

const CONFIG: &str = r#"
[cluster]
name = "east"
[[tenants]]
name = "etl"
max = { executors = 2 }
[[tenants]]
name = "other"
[[tenant_rules]]
user = "airflow"
tenant = "etl"
"#;
const PLUGIN: &str = "spark.plugins.defaultList org.apportion.spark.ApportionPlugin";

fn build_job(cluster: &Cluster) {
    let classes = cluster.compile(&[in_repository("tests/jobs/Sleep.java")], "classes");
    run(Command::new("jar").args(["cf", "job.jar", "-C", &classes, "."]).current_dir(cluster.service.home()));
}

/// As a launcher would, with nothing of ours among its arguments.
fn launch(cluster: &Cluster, name: &str, defaults: &str, executors: u32) {
    fs::write(cluster.service.path("spark-defaults.conf"), defaults).unwrap();
    let mut submit = Command::new(env!("CARGO_BIN_EXE_apportion-spark-submit"));
    cluster.spark.environment(&mut submit).env("SPARK_CONF_DIR", cluster.service.home());
    submit
        .args(cluster.options(name, "maxExecutors=3 spark.executor.cores=1"))
        .current_dir(cluster.service.home());
    run(submit.args([
        "--deploy-mode",
        "cluster",
        "--class",
        "Sleep",
        "job.jar",
        "24",
        &executors.to_string(),
    ]));
}

fn event_log_at_its_end(cluster: &Cluster, name: &str) -> (EventLog, String) {
    let (folder, mut text) = (cluster.service.path(&format!("{name}-events")), String::new());
    wait_until("the application has ended", || {
        let whole = fs::read_dir(&folder).unwrap().flatten().find(|file| file.path().extension().is_none());
        whole.inspect(|file| text = fs::read_to_string(file.path()).unwrap()).is_some()
    });
    (EventLog::read(&folder), text)
}

#[test]
fn a_cluster_mode_job_keeps_to_its_cap_until_the_plugin_is_taken_out() {
    let Some(spark) = Spark::find(4, Mode::Attached) else { return };
    let cluster = spark.cluster(CONFIG);
    let (service, token) =
        (&cluster.service, cluster.service.create_token("--tenant etl --tenant other --user airflow"));
    fs::write(service.path("token"), &token).unwrap();
    run(spark.environment(&mut service.command(["spark-jar"])));
    build_job(&cluster);
    let (home, address) = (service.home().display(), service.address());
    let rest = format!(
        "spark.jars {home}/apportion-spark.jar\nspark.apportion.address {address}\n\
         spark.apportion.token.file {home}/token\nspark.apportion.cluster east\n"
    );

    launch(&cluster, "capped", &format!("{PLUGIN}\n{rest}"), 2);
    wait_until("it is charged two executors and its driver", || {
        let status = service.status();
        let used = &status["tenants"][0]["used"];
        used["executors"] == 2 && used["cores"] == 3 && status["applications"][0]["executors"]["running"] == 2
    });
    let (log, text) = event_log_at_its_end(&cluster, "capped");
    log.assert_no_failed_task();
    assert_eq!(log.peak_executors(), 2);
    assert!(!text.contains(&token));
    wait_until("nothing is charged", || service.status()["cluster"]["used"]["cores"] == 0);

    let admitted = || service.log().matches("application admitted").count();
    let before = admitted();
    launch(&cluster, "stock", &rest, 3);
    assert_eq!((event_log_at_its_end(&cluster, "stock").0.peak_executors(), admitted()), (3, before));
}
