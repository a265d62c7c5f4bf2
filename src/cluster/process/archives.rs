//! One class-data archive for each Java and Spark that executors use, made in the background when it is first missed.

use std::collections::BTreeSet;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Mutex, PoisonError};

use crate::cluster::class_data::{ARCHIVE, Jvm};
use crate::secret;

pub struct Archives {
    root: PathBuf,
    tried: Mutex<BTreeSet<PathBuf>>,
}

impl Archives {
    pub fn new(root: PathBuf) -> Self {
        Self { root, tried: Mutex::default() }
    }

    /// The folder that holds its archive, if there is one. `may_run` says whether it may be run as this user.
    pub fn find(&self, jvm: &Jvm, may_run: bool) -> Option<PathBuf> {
        let folder = self.root.join(format!("class-data-{}", fingerprint(jvm)?));
        if folder.join(ARCHIVE).exists() {
            return Some(folder);
        }
        if may_run && self.tried.lock().unwrap_or_else(PoisonError::into_inner).insert(folder.clone()) {
            let jvm = jvm.clone();
            std::thread::spawn(move || match make(&jvm, &folder) {
                Ok(()) => tracing::info!(folder = %folder.display(), "Spark's classes are archived"),
                Err(error) => {
                    tracing::warn!(reason = error.to_string(), "executors start without class-data sharing")
                }
            });
        }
        None
    }
}

/// It changes whenever the JVM would reject the archive.
fn fingerprint(jvm: &Jvm) -> Option<String> {
    let jars = jvm.jars().ok().filter(|jars| !jars.is_empty())?;
    let describe = |file: &PathBuf| file.metadata().map(|found| (file.clone(), found.len(), found.mtime()));
    let files: Vec<_> = jars.iter().chain([&jvm.java]).map(describe).collect::<io::Result<_>>().ok()?;
    Some(secret::hash(&format!("{files:?}")).chars().take(16).collect())
}

/// In a process of its own, so that the work is not lost if the coordinator stops.
fn make(jvm: &Jvm, folder: &Path) -> io::Result<()> {
    let mut command = Command::new(std::env::current_exe()?);
    command.arg("class-data").arg(folder).env("SPARK_HOME", &jvm.spark_home);
    command.envs(jvm.java.ancestors().nth(2).map(|home| ("JAVA_HOME", home)));
    let made = command.current_dir("/").process_group(0).stdin(Stdio::null()).output()?;
    made.status.success().then_some(()).ok_or_else(|| io::Error::other(String::from_utf8_lossy(&made.stderr)))
}
