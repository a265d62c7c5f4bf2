//! The Java, Spark and folders of settings that an executor runs with.

use std::path::{Path, PathBuf};

use apportion_engine::reasons::LaunchError;
use apportion_proto::ExecutorCommand;

use crate::cluster::class_data::Jvm;
use crate::config::Process;

pub struct Installation {
    pub jvm: Jvm,
    conf: PathBuf,
    /// The class path's entries before Spark's own, and after them.
    first: Vec<String>,
    last: Vec<String>,
}

impl Installation {
    pub fn find(settings: &Process, command: &ExecutorCommand) -> Result<Self, LaunchError> {
        let host = |variable: &str| command.host_environment.get(variable).cloned();
        let home = |configured: &Option<PathBuf>, variable: &str, marker: &str| {
            let home = configured.clone().or_else(|| host(variable).map(PathBuf::from)).unwrap_or_default();
            if home.is_absolute() && home.join(marker).exists() {
                return Ok(home.canonicalize().unwrap_or(home));
            }
            let key = variable.to_lowercase();
            Err(LaunchError::Invalid(format!(
                "the coordinator's machine has no {marker} in {home:?}: set cluster.process.{key}"
            )))
        };
        let java = home(&settings.java_home, "JAVA_HOME", "bin/java")?.join("bin/java");
        let spark_home = home(&settings.spark_home, "SPARK_HOME", "jars")?;
        let conf = host("SPARK_CONF_DIR").map(PathBuf::from).filter(|folder| folder.exists());
        Ok(Self {
            conf: conf.unwrap_or_else(|| spark_home.join("conf")),
            jvm: Jvm { java, spark_home },
            first: command.class_path.clone(),
            last: ["HADOOP_CONF_DIR", "SPARK_DIST_CLASSPATH"].into_iter().filter_map(host).collect(),
        })
    }

    /// An archive is of no use unless Spark's jars can come first.
    pub fn can_share_classes(&self) -> bool {
        self.first.is_empty()
    }

    /// Without an archive, in the order that Spark's own launcher uses.
    pub fn class_path(&self, has_archive: bool) -> String {
        let jars = self.jvm.spark_home.join("jars/*");
        let spark: [&Path; 2] = if has_archive { [&jars, &self.conf] } else { [&self.conf, &jars] };
        let spark = spark.map(|entry| entry.display().to_string());
        [&self.first[..], &spark, &self.last].concat().join(":")
    }

    /// Equal for two that run the same code with the same files of settings.
    pub fn resolved(self) -> (Jvm, Option<PathBuf>, Vec<String>) {
        (self.jvm, self.conf.canonicalize().ok(), self.last)
    }
}
