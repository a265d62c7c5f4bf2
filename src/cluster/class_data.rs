//! Class-data sharing: an archive of Spark's classes, which a JVM maps instead of reading and checking them again.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};

use super::warm::{JANINO, PRESTART};

pub const ARCHIVE: &str = "executor.jsa";
pub const CLASS_LIST: &str = "classes";

/// A Java, and the Spark that it runs.
#[derive(Clone, PartialEq)]
pub struct Jvm {
    pub java: PathBuf,
    pub spark_home: PathBuf,
}

impl Jvm {
    pub fn jars(&self) -> std::io::Result<Vec<PathBuf>> {
        let files = fs::read_dir(self.spark_home.join("jars"))?.flatten().map(|file| file.path());
        Ok(files.filter(|file| file.extension().is_some_and(|extension| extension == "jar")).collect())
    }

    /// Returns its standard output.
    fn run(&self, folder: &Path, options: &[String], main: &[&str]) -> Result<String> {
        let mut command = Command::new(&self.java);
        command.env_clear().env("SPARK_LOCAL_IP", "127.0.0.1").current_dir(folder);
        command.args(["-XX:TieredStopAtLevel=1", "-Djava.io.tmpdir=."]).args(options);
        let output = command.arg("-cp").arg(self.spark_home.join("jars/*")).args(main).output();
        let output = output.with_context(|| format!("cannot run {}", self.java.display()))?;
        let [said, log] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        ensure!(output.status.success(), "{} failed:\n{said}{log}", self.java.display());
        Ok(said)
    }

    fn prestart(&self, folder: &Path, options: &[String], mode: &str) -> Result<String> {
        fs::write(folder.join("Prestart.java"), PRESTART)?;
        self.run(folder, options, &[JANINO, "Prestart.java", "Prestart", mode])
    }

    /// The options that this Spark gives every JVM. `folder` is for scratch files.
    pub fn module_options(&self, folder: &Path) -> Result<Vec<String>> {
        Ok(self.prestart(folder, &[], "options")?.split_whitespace().map(str::to_owned).collect())
    }

    /// An archive works only if its jars come first on the class path, and so before the folder of settings.
    fn check_no_jar_hides_settings(&self) -> Result<()> {
        let is_settings = |name: &str| {
            let starts = ["log4j", "metrics.properties"].iter().any(|start| name.starts_with(start));
            !name.contains('/') && (starts || name.ends_with("-site.xml"))
        };
        for jar in self.jars()? {
            let zip = zip::ZipArchive::new(std::io::BufReader::new(File::open(&jar)?))?;
            if let Some(name) = zip.file_names().flatten().find(|name| is_settings(name)) {
                bail!("{} has a {name}, which would hide the one in Spark's conf folder", jar.display());
            }
        }
        Ok(())
    }

    /// Writes [`CLASS_LIST`] and then [`ARCHIVE`] in `folder`, unless another process has done so.
    pub fn archive_classes(&self, folder: &Path) -> Result<()> {
        fs::create_dir_all(folder).with_context(|| format!("cannot create {}", folder.display()))?;
        let lock = File::open(folder)?;
        lock.lock()?;
        if folder.join(ARCHIVE).exists() {
            return Ok(());
        }
        self.check_no_jar_hides_settings()?;
        let scratch = tempfile::tempdir_in(folder)?;
        let module_options = self.module_options(scratch.path())?;
        let with = |more: &[String]| [&module_options, more].concat();
        self.prestart(scratch.path(), &with(&[format!("-XX:DumpLoadedClassList={CLASS_LIST}")]), "train")?;
        let dump = [
            "-Xshare:dump".to_owned(),
            format!("-XX:SharedClassListFile={CLASS_LIST}"),
            format!("-XX:SharedArchiveFile={ARCHIVE}"),
        ];
        self.run(scratch.path(), &with(&dump), &[])?;
        Ok([CLASS_LIST, ARCHIVE]
            .iter()
            .try_for_each(|name| fs::rename(scratch.path().join(name), folder.join(name)))?)
    }
}
