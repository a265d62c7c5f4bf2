//! Finding Spark.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::home::variable;

pub struct Installation {
    pub home: PathBuf,
    /// Scala's and Spark's, such as `2.13-4.0.1`.
    pub version: String,
    submit: PathBuf,
}

impl Installation {
    /// From `SPARK_HOME`, or else from the `spark-submit` on `PATH`.
    pub fn find() -> Result<Self> {
        let (home, submit) = match variable("SPARK_HOME") {
            Some(home) => (PathBuf::from(&home), Path::new(&home).join("bin/spark-submit")),
            None => {
                // pip installs both in one folder, which need not be on the path.
                let beside = std::env::current_exe()?.with_file_name("spark-submit");
                let on_path = which::which_all("spark-submit").into_iter().flatten();
                let submit = on_path.chain([beside]).find(|one| one.exists() && !is_wrapper(one));
                let submit = submit.context("no Spark found: set SPARK_HOME, or put spark-submit on PATH (`pip install pyspark` does)")?;
                (home_of(&submit)?, submit)
            }
        };
        let version = version_in(&home);
        let version = version
            .with_context(|| format!("{} has no jars/spark-core_*.jar: check SPARK_HOME", home.display()))?;
        Ok(Self { home, version, submit })
    }

    pub fn submit_command(&self) -> Command {
        let mut command = Command::new(&self.submit);
        if is_wrapper(&self.submit) {
            // This is all that Spark's own script does.
            command = Command::new(self.home.join("bin/spark-class"));
            command.arg("org.apache.spark.deploy.SparkSubmit").env("PYTHONHASHSEED", "0");
        }
        command.env("SPARK_HOME", &self.home);
        command
    }

    /// Java's, as Spark finds it: `JAVA_HOME`, or else the `java` on `PATH`.
    pub fn java_home() -> Result<PathBuf> {
        let on_path = || Some(which::which("java").ok()?.canonicalize().ok()?.ancestors().nth(2)?.to_owned());
        let home = variable("JAVA_HOME").map(PathBuf::from).or_else(on_path);
        home.context("no Java found: set JAVA_HOME, or put java on PATH")
    }

    pub fn defaults_file(&self) -> PathBuf {
        variable("SPARK_CONF_DIR")
            .map_or_else(|| self.home.join("conf"), PathBuf::from)
            .join("spark-defaults.conf")
    }
}

/// Some launchers run nothing but `spark-submit`, so that may be a link to our stand-in for it.
fn is_wrapper(submit: &Path) -> bool {
    submit.canonicalize().is_ok_and(|target| target.ends_with("apportion-spark-submit"))
}

fn version_in(home: &Path) -> Option<String> {
    fs::read_dir(home.join("jars")).ok()?.flatten().find_map(|jar| {
        Some(jar.file_name().to_str()?.strip_prefix("spark-core_")?.strip_suffix(".jar")?.to_owned())
    })
}

/// pip puts spark-submit in a `bin` of its own, beside a script that knows where the rest is.
fn home_of(submit: &Path) -> Result<PathBuf> {
    let submit = submit.canonicalize()?;
    let finder = submit.with_file_name("find_spark_home.py");
    if !finder.exists() {
        return Ok(submit.ancestors().nth(2).unwrap_or(&submit).to_owned());
    }
    let found = Command::new(&finder).output().with_context(|| format!("cannot run {}", finder.display()))?;
    ensure!(found.status.success(), "{} cannot find Spark: set SPARK_HOME", finder.display());
    Ok(PathBuf::from(String::from_utf8(found.stdout)?.trim_end()))
}
