//! The plugin jar: the embedded Java sources, compiled against the user's Spark, with the agent inside.

use std::env::consts::{ARCH, OS};
use std::fs::{self, File};
use std::io::{self, BufWriter};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use include_dir::{Dir, include_dir};
use sha2::{Digest, Sha256};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use super::Installation;
use crate::files;
use crate::home::{Home, variable};

static SOURCES: Dir = include_dir!("$CARGO_MANIFEST_DIR/spark");

const AGENT: &str = "apportion-agent";

pub fn agent_program() -> Result<PathBuf> {
    Ok(std::env::current_exe()?.with_file_name(AGENT))
}

/// Builds the jar unless it is cached. Any number of processes may call this at once.
pub fn plugin_jar(spark: &Installation, home: &Home) -> Result<PathBuf> {
    let agent = agent_program()?;
    // Where the wheel puts its own.
    let ready = agent.with_file_name(format!("../share/apportion/apportion-spark-{}.jar", crate::VERSION));
    if let Ok(ready) = ready.canonicalize() {
        return Ok(ready);
    }
    let agent_file = fs::metadata(&agent)
        .with_context(|| format!("{} must be installed beside apportion", agent.display()))?;
    let mut hash = Sha256::new();
    hash.update(format!("{} {} {}", agent_file.len(), agent_file.mtime(), agent_file.mtime_nsec()));
    for file in embedded(&SOURCES) {
        hash.update(file.path().as_os_str().as_encoded_bytes());
        hash.update(file.contents());
    }
    let cache = home.cache();
    let jar =
        cache.join(format!("apportion-spark_{}-{}.jar", spark.version, hex::encode(&hash.finalize()[..8])));
    if jar.exists() {
        return Ok(jar);
    }

    files::create_private_folder(&cache)
        .with_context(|| format!("cannot create {} in APPORTION_HOME", cache.display()))?;
    let lock = File::create(cache.join("lock"))?;
    lock.lock()?; // Submissions that start together compile once.
    if !jar.exists() {
        eprintln!("apportion: building the plugin for Spark {} (once)", spark.version);
        let scratch = tempfile::tempdir_in(&cache)?;
        let (classes, unfinished) = (scratch.path().join("classes"), scratch.path().join("jar"));
        compile(spark, scratch.path(), &classes)?;
        pack(&classes, &agent, &unfinished)?;
        fs::rename(unfinished, &jar)?;
    }
    Ok(jar)
}

fn embedded(folder: &'static Dir<'static>) -> Vec<&'static include_dir::File<'static>> {
    folder.files().chain(folder.dirs().flat_map(embedded)).collect()
}

fn is_java(file: &include_dir::File) -> bool {
    file.path().extension().is_some_and(|extension| extension == "java")
}

fn compile(spark: &Installation, scratch: &Path, classes: &Path) -> Result<()> {
    SOURCES.extract(scratch)?;
    fs::create_dir(classes)?;
    let javac = variable("JAVA_HOME")
        .map_or_else(|| PathBuf::from("javac"), |home| Path::new(&home).join("bin/javac"));
    let sources = embedded(&SOURCES).into_iter().filter(|file| is_java(file));
    let output = Command::new(&javac)
        .args(["-J-XX:TieredStopAtLevel=1", "-proc:none", "-nowarn", "--release", "8", "-cp"])
        .arg(spark.home.join("jars/*"))
        .arg("-d")
        .arg(classes)
        .args(sources.map(|file| scratch.join(file.path())))
        .output()
        .with_context(|| {
            format!(
                "building the plugin needs a JDK, but {} cannot run: install one, or set JAVA_HOME",
                javac.display()
            )
        })?;
    ensure!(
        output.status.success(),
        "the plugin does not compile against Spark {}; it needs Spark 3.5 or 4.x, and a JDK that can run it:\n{}",
        spark.version,
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(())
}

fn pack(classes: &Path, agent: &Path, jar: &Path) -> Result<()> {
    let mut zip = ZipWriter::new(BufWriter::new(File::create(jar)?));
    // Not compressed, because every driver unpacks the agent as it starts.
    let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
    let mut add = |name: &Path, contents: &mut dyn io::Read| -> Result<()> {
        zip.start_file_from_path(name, options)?;
        io::copy(contents, &mut zip)?;
        Ok(())
    };
    for file in embedded(&SOURCES).into_iter().filter(|file| !is_java(file)) {
        add(file.path(), &mut file.contents())?;
    }
    let package = Path::new("org/apportion/spark");
    for class in fs::read_dir(classes.join(package))? {
        let class = class?;
        add(&package.join(class.file_name()), &mut File::open(class.path())?)?;
    }
    add(&package.join(AGENT), &mut File::open(agent)?)?;
    add(&package.join("agent-platform"), &mut format!("{OS} {ARCH}").as_bytes())?;
    Ok(zip.finish()?.into_inner()?.sync_all()?)
}
