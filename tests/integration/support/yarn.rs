//! Spark's own YARN client, ApplicationMaster and executors, on the ResourceManager of tests/yarn/local.

use std::fs;
use std::process::Command;

use serde_json::Value;

use super::in_repository;
use super::spark::{Cluster, Mode, QUICK_JVM, Spark};

pub struct Yarn {
    pub cluster: Cluster,
    /// The `HADOOP_CONF_DIR`, which is on spark-submit's class path.
    classes: String,
}

impl Yarn {
    pub fn start(spark: Spark, config: &str) -> Self {
        let mut cluster = Spark { mode: Mode::Managed, ..spark }.cluster(config);
        cluster.has_stock_executors = true;
        let sources =
            fs::read_dir(in_repository("tests/yarn/local")).unwrap().map(|file| file.unwrap().path());
        Self { classes: cluster.compile(&sources.collect::<Vec<_>>(), "hadoop"), cluster }
    }

    /// spark-submit, up to the application's file. Applications of different names share no ResourceManager.
    pub fn command(&self, name: &str, settings: &str) -> Command {
        let (home, jars) = (self.cluster.service.home().display(), self.cluster.spark.jars());
        let settings = format!(
            "spark.master=yarn spark.hadoop.yarn.ipc.rpc.class=localyarn.LocalRpc \
             spark.hadoop.localyarn.state={home}/{name}-yarn spark.yarn.stagingDir=file://{home}/staging \
             spark.yarn.jars=local:{jars} {settings}"
        );
        let mut command = self.cluster.stock_command(name, &settings);
        command.env("HADOOP_CONF_DIR", &self.classes);
        let archive = self.cluster.spark.archive_option();
        command.args(["--conf", &format!("spark.yarn.am.extraJavaOptions={QUICK_JVM} {archive}")]);
        command
    }

    /// The ResourceManager's records of one kind: `allocated`, `launched` or `ended`.
    pub fn containers(&self, name: &str, event: &str) -> Vec<Value> {
        let text = self.cluster.service.read(&format!("{name}-yarn/containers.jsonl"));
        let records = text.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        records.filter(|record| record["event"] == event).collect()
    }

    pub fn reserved_mib(&self, name: &str) -> u64 {
        let sum = |event| -> u64 {
            self.containers(name, event).iter().map(|record| record["reserved_mib"].as_u64().unwrap()).sum()
        };
        let ended = sum("ended");
        sum("allocated") - ended
    }
}
