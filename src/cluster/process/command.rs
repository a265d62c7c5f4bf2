//! The command line and environment of an executor's JVM.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::unix::fs::{OpenOptionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use super::Installation;
use super::folders::ExecutorFolder;
use crate::cluster::ContainerSpec;
use crate::cluster::class_data::{ARCHIVE, CLASS_LIST};
use crate::cluster::spec::argument_file;
use crate::cluster::warm::JANINO;
use crate::config::Account;
use crate::files;

/// Becomes the JVM once it has read a line. If the coordinator dies before it has recorded the process, the pipe
/// closes instead, so no executor ever runs unrecorded.
const GATE: &str = r#"read -r _ && exec "$@" </dev/null"#;
/// A warm executor goes on reading, and ends if the pipe closes before it has an application.
const WARM_GATE: &str = r#"read -r _ && exec "$@""#;

/// Writes the executor's files, and returns the command that starts it behind [`GATE`].
pub fn prepare(
    installation: &Installation,
    class_data: Option<&Path>,
    hostname: Option<&str>,
    spec: &ContainerSpec,
    folder: &ExecutorFolder,
) -> io::Result<Command> {
    let (template, work) = (&spec.template.command, folder.work());

    let scratch = format!("-Djava.io.tmpdir={}", work.display());
    let archive =
        class_data.map(|folder| format!("-XX:SharedArchiveFile={}", folder.join(ARCHIVE).display()));
    let mut options: Vec<_> = [scratch].into_iter().chain(archive).collect();
    let mut arguments = spec.arguments();
    arguments.extend(hostname.into_iter().flat_map(|hostname| ["--hostname", hostname].map(str::to_owned)));
    if spec.is_warm() {
        // That leaves Prestart.java in the working directory.
        options.extend(installation.jvm.module_options(&work).map_err(io::Error::other)?);
        let classes = class_data.unwrap_or(&work).join(CLASS_LIST).display().to_string();
        arguments =
            [&spec.heap(), JANINO, "Prestart.java", "Prestart", "wait", &classes].map(str::to_owned).into();
    }
    files::write_private(&folder.options(), argument_file(options.into_iter().chain(spec.java_options())))?;
    let mut options_file = OsString::from("@");
    options_file.push(folder.options());
    let log = File::options().create(true).append(true).mode(0o600).open(folder.log())?;

    let mut command = Command::new("/bin/sh");
    command
        .args(["-c", if spec.is_warm() { WARM_GATE } else { GATE }, "executor"])
        .arg(&installation.jvm.java)
        .arg(options_file)
        .arg("-cp")
        .arg(installation.class_path(class_data.is_some()))
        .args(arguments)
        .env_clear()
        .envs(&template.host_environment)
        .envs(hostname.map(|hostname| ("SPARK_LOCAL_HOSTNAME", hostname)))
        .envs(&template.environment)
        .env("SPARK_HOME", &installation.jvm.spark_home)
        .env("SPARK_LOCAL_DIRS", &work)
        .current_dir(&work)
        .stdin(Stdio::piped())
        .stdout(log.try_clone()?)
        .stderr(log)
        .process_group(0); // So that Ctrl-C at the coordinator's terminal does not reach it.
    if let Some(Account { uid, gid }) = spec.template.runtime.run_as {
        [work, folder.options()].iter().try_for_each(|path| chown(path, Some(uid), Some(gid)))?;
        command.uid(uid).gid(gid);
    }
    Ok(command)
}
