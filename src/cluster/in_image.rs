//! How an executor starts in a container image. The image needs `sh`, `sed`, Java and `SPARK_HOME`.

use std::collections::BTreeMap;

use apportion_engine::reasons::LaunchError;

use super::ContainerSpec;
use super::spec::argument_file;
use super::warm::{JANINO, PRESTART};

/// How long a container that the coordinator stops has to end by itself. A released executor does so at once.
pub const STOP_GRACE_SECONDS: u8 = 3;

/// The shell stays as the container's first process, and keeps SIGTERM from the JVM. An executor that is being
/// evicted can so use its grace period to hand its blocks over.
const SET_UP: &str = r#"trap : TERM
options=$APPORTION_JAVA_OPTIONS; unset APPORTION_JAVA_OPTIONS
export SPARK_LOCAL_DIRS="${SPARK_LOCAL_DIRS:-/tmp}"
java=${JAVA_HOME:+$JAVA_HOME/bin/}java conf=${SPARK_CONF_DIR:-${SPARK_HOME:?the image must set it}/conf} data=$SPARK_HOME/class-data
path="${APPORTION_CLASS_PATH:+$APPORTION_CLASS_PATH:}$conf:$SPARK_HOME/jars/*"
if [ -z "$APPORTION_CLASS_PATH" ] && [ -r "$data/executor.jsa" ]; then
  path="$SPARK_HOME/jars/*:$conf" options="\"-XX:SharedArchiveFile=$data/executor.jsa\" $options"
fi
path="$path${HADOOP_CONF_DIR:+:$HADOOP_CONF_DIR}${SPARK_DIST_CLASSPATH:+:$SPARK_DIST_CLASSPATH}"
"#;
const RUN_COLD: &str = r#"id=$1; shift
printf %s "$options" | sed "s/{{EXECUTOR_ID}}/$id/g" | "$java" @/dev/stdin -cp "$path" "$@"
"#;
/// Its standard input is left for the coordinator.
const RUN_WARM: &str = r#"source=${SPARK_LOCAL_DIRS%%,*}/Prestart.java
printf %s "$APPORTION_PRESTART" >"$source"; unset APPORTION_PRESTART
{ "$java" -cp "$path" "$2" "$source" Prestart options </dev/null && printf %s "$options"; } >"$source.options" || exit
"$java" "@$source.options" -cp "$path" "$@" "$source" Prestart wait "$data/classes"
"#;

/// Spark reads the files of an executor that has the same address straight from disk. Containers on their host's
/// network have the same address, and cannot.
const OWN_DISK: &str = "-Dspark.shuffle.readHostLocalDisk=false";

pub fn command(spec: &ContainerSpec) -> Vec<String> {
    let (run, arguments) = if spec.is_warm() {
        (RUN_WARM, vec![spec.heap(), JANINO.to_owned()])
    } else {
        (RUN_COLD, [vec![spec.launch.container.executor.to_string()], spec.arguments()].concat())
    };
    ["/bin/sh", "-c", &format!("{SET_UP}{run}"), "executor"]
        .map(String::from)
        .into_iter()
        .chain(arguments)
        .collect()
}

/// The same for all executors of an application. It may hold secrets.
pub fn environment(spec: &ContainerSpec) -> Result<BTreeMap<String, String>, LaunchError> {
    let template = &spec.template;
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
    environment.extend(spec.is_warm().then(|| ("APPORTION_PRESTART".to_owned(), PRESTART.to_owned())));
    Ok(environment)
}
