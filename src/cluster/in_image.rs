//! How an executor starts in a container image. The image needs `sh`, `sed`, Java and `SPARK_HOME`.

use std::collections::BTreeMap;

use apportion_engine::reasons::LaunchError;

use super::spec::argument_file;
use super::{ContainerSpec, Template};

/// How long a container that the coordinator stops has to end by itself. A released executor does so at once.
pub const STOP_GRACE_SECONDS: u8 = 3;

/// The shell stays as the container's first process, and keeps SIGTERM from the JVM. An executor that is being
/// evicted can so use its grace period to hand its blocks over.
const SCRIPT: &str = r#"trap : TERM
id=$1; shift
options=$APPORTION_JAVA_OPTIONS; unset APPORTION_JAVA_OPTIONS
export SPARK_LOCAL_DIRS="${SPARK_LOCAL_DIRS:-/tmp}"
path="${APPORTION_CLASS_PATH:+$APPORTION_CLASS_PATH:}${SPARK_CONF_DIR:-${SPARK_HOME:?the image must set it}/conf}:$SPARK_HOME/jars/*"
path="$path${HADOOP_CONF_DIR:+:$HADOOP_CONF_DIR}${SPARK_DIST_CLASSPATH:+:$SPARK_DIST_CLASSPATH}"
printf %s "$options" | sed "s/{{EXECUTOR_ID}}/$id/g" | "${JAVA_HOME:+$JAVA_HOME/bin/}java" @/dev/stdin -cp "$path" "$@"
"#;

/// Spark reads the files of an executor that has the same address straight from disk. Containers on their host's
/// network have the same address, and cannot.
const OWN_DISK: &str = "-Dspark.shuffle.readHostLocalDisk=false";

pub fn command(spec: &ContainerSpec) -> Vec<String> {
    let shell = ["/bin/sh", "-c", SCRIPT, "executor"].map(String::from);
    shell.into_iter().chain([spec.launch.container.executor.to_string()]).chain(spec.arguments()).collect()
}

/// The same for all executors of an application. It may hold secrets.
pub fn environment(template: &Template) -> Result<BTreeMap<String, String>, LaunchError> {
    let mut environment = template.command.environment.clone();
    // Docker reads a name with `=` in it as another name, which could be one of the operator's.
    let is_name =
        |name: &str| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "_.-".contains(c));
    if let Some(name) = environment.keys().find(|name| !is_name(name)) {
        return Err(LaunchError::Invalid(format!(
            "{name:?} in spark.executorEnv is not the name of a variable"
        )));
    }
    environment.insert(
        "APPORTION_JAVA_OPTIONS".to_owned(),
        argument_file([OWN_DISK.to_owned()].into_iter().chain(template.java_options())),
    );
    environment.insert("APPORTION_CLASS_PATH".to_owned(), template.command.class_path.join(":"));
    Ok(environment)
}
