//! The command line and environment of an executor's JVM.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{OpenOptionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use apportion_engine::reasons::LaunchError;

use super::folders::ExecutorFolder;
use crate::cluster::ContainerSpec;
use crate::cluster::spec::argument_file;
use crate::config::{Account, Process};
use crate::files;

/// Becomes the JVM once it has read a line. If the coordinator dies before it has recorded the process, the pipe
/// closes instead, so no executor ever runs unrecorded.
const GATE: &str = r#"read -r _ && exec "$@" </dev/null"#;

pub struct Installation {
    spark_home: PathBuf,
    java: PathBuf,
}

impl Installation {
    pub fn find(settings: &Process, spec: &ContainerSpec) -> Result<Self, LaunchError> {
        let home = |configured: &Option<PathBuf>, variable: &str, marker: &str| {
            let drivers = || spec.template.command.host_environment.get(variable).map(PathBuf::from);
            let home = configured.clone().or_else(drivers).unwrap_or_default();
            if home.is_absolute() && home.join(marker).exists() {
                return Ok(home);
            }
            let key = variable.to_lowercase();
            Err(LaunchError::Invalid(format!(
                "the coordinator's machine has no {marker} in {home:?}: set cluster.process.{key}"
            )))
        };
        let java = home(&settings.java_home, "JAVA_HOME", "bin/java")?.join("bin/java");
        Ok(Self { spark_home: home(&settings.spark_home, "SPARK_HOME", "jars")?, java })
    }
}

/// Writes the executor's files, and returns the command that starts it behind [`GATE`].
pub fn prepare(
    installation: &Installation,
    hostname: Option<&str>,
    spec: &ContainerSpec,
    folder: &ExecutorFolder,
) -> io::Result<Command> {
    let (template, work) = (&spec.template.command, folder.work());

    let scratch = format!("-Djava.io.tmpdir={}", work.display());
    files::write_private(&folder.options(), argument_file([scratch].into_iter().chain(spec.java_options())))?;
    let mut options_file = OsString::from("@");
    options_file.push(folder.options());
    let log = File::options().create(true).append(true).mode(0o600).open(folder.log())?;

    let mut command = Command::new("/bin/sh");
    command
        .args(["-c", GATE, "executor"])
        .arg(&installation.java)
        .arg(options_file)
        .arg("-cp")
        .arg(class_path(installation, spec))
        .args(spec.arguments())
        .args(hostname.into_iter().flat_map(|hostname| ["--hostname", hostname]))
        .env_clear()
        .envs(&template.host_environment)
        .envs(hostname.map(|hostname| ("SPARK_LOCAL_HOSTNAME", hostname)))
        .envs(&template.environment)
        .env("SPARK_HOME", &installation.spark_home)
        .env("SPARK_LOCAL_DIRS", &work)
        .current_dir(&work)
        .stdin(Stdio::piped())
        .stdout(log.try_clone()?)
        .stderr(log)
        .process_group(0); // So that Ctrl-C at the coordinator's terminal does not reach it.
    if let Some(Account { uid, gid }) = spec.template.placement.run_as {
        [work, folder.options()].iter().try_for_each(|path| chown(path, Some(uid), Some(gid)))?;
        command.uid(uid).gid(gid);
    }
    Ok(command)
}

/// In the order that Spark's own launcher uses.
fn class_path(installation: &Installation, spec: &ContainerSpec) -> String {
    let template = &spec.template.command;
    let host = |variable: &str| template.host_environment.get(variable).cloned();
    let in_home = |path| installation.spark_home.join(path).display().to_string();
    let conf = host("SPARK_CONF_DIR").filter(|folder| fs::exists(folder).unwrap_or(false));
    let spark = [conf.unwrap_or_else(|| in_home("conf")), in_home("jars/*")];
    let hadoop = ["HADOOP_CONF_DIR", "SPARK_DIST_CLASSPATH"].into_iter().filter_map(host);
    template.class_path.iter().cloned().chain(spark).chain(hadoop).collect::<Vec<_>>().join(":")
}
