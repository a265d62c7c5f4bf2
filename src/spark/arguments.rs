//! Just enough of spark-submit's command line to add to it without overriding what the user has set.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::{MASTER_PREFIX, PLUGIN_CLASS};

/// spark-submit's options that take no value. All others take one.
const SWITCHES: [&str; 8] =
    ["--help", "-h", "--supervise", "--usage-error", "--verbose", "-v", "--version", "--load-spark-defaults"];

/// Options that stand for a setting, and win over any other way of setting it.
const SHORTHANDS: [(&str, &str); 14] = [
    ("--driver-cores", "spark.driver.cores"),
    ("--driver-memory", "spark.driver.memory"),
    ("--jars", "spark.jars"),
    ("--queue", "spark.yarn.queue"),
    ("--proxy-user", "spark.apportion.user"),
    ("--master", "spark.master"),
    ("--remote", "spark.remote"),
    ("--deploy-mode", "spark.submit.deployMode"),
    ("--driver-class-path", "spark.driver.extraClassPath"),
    ("--name", "spark.app.name"),
    ("--num-executors", "spark.executor.instances"),
    ("--executor-cores", "spark.executor.cores"),
    ("--executor-memory", "spark.executor.memory"),
    ("--total-executor-cores", "spark.cores.max"),
];

/// spark-submit turns these into settings only for YARN, and the first for Kubernetes too.
const DROPPED_BY_OTHER_MASTERS: [&str; 2] = ["spark.executor.instances", "spark.yarn.queue"];

/// The variables that spark-submit falls back on for a setting that nothing else gives.
const VARIABLES: [(&str, &str); 6] = [
    ("MASTER", "spark.master"),
    ("DEPLOY_MODE", "spark.submit.deployMode"),
    ("SPARK_REMOTE", "spark.remote"),
    ("SPARK_DRIVER_MEMORY", "spark.driver.memory"),
    ("SPARK_EXECUTOR_CORES", "spark.executor.cores"),
    ("SPARK_EXECUTOR_MEMORY", "spark.executor.memory"),
];

/// Spark loads the plugins of both.
pub const DEFAULT_PLUGINS: &str = "spark.plugins.defaultList";
const PLUGINS: &str = "spark.plugins";

pub struct Submission {
    arguments: Vec<OsString>,
    /// Where the application's file stands. What follows it belongs to the application.
    options_end: usize,
    /// It asks for help or a version, or about an earlier submission, and starts no driver.
    is_query: bool,
    /// The settings that spark-submit will arrive at.
    pub conf: BTreeMap<String, String>,
}

impl Submission {
    pub fn parse(arguments: Vec<OsString>, defaults_file: &Path) -> Result<Self> {
        let (options, options_end) = options(&arguments);
        let values = |names: &'static [&str]| {
            options.iter().filter(|(name, _)| names.contains(&name.as_str())).map(|(_, value)| value)
        };

        let mut files: Vec<_> =
            values(&["--properties-file"]).next_back().map(PathBuf::from).into_iter().collect();
        if (files.is_empty() || values(&["--load-spark-defaults"]).next().is_some()) && defaults_file.exists()
        {
            files.insert(0, defaults_file.to_owned());
        }
        files.extend(values(&["--extra-properties-file"]).map(PathBuf::from));
        let mut conf = BTreeMap::new();
        for file in files {
            conf.extend(read_properties(&file).with_context(|| format!("cannot read {}", file.display()))?);
        }
        options.iter().for_each(|(option, value)| conf.extend(setting(option, value, false)));
        options.iter().for_each(|(option, value)| conf.extend(setting(option, value, true)));
        let is_query = values(&["--help", "-h", "--version", "--kill", "--status"]).next().is_some();
        Ok(Self { arguments, options_end, is_query, conf })
    }

    /// `variable` looks a name up in spark-submit's environment.
    pub fn with_environment(mut self, variable: impl Fn(&str) -> Option<String>) -> Self {
        for (name, key) in VARIABLES {
            if let Some(value) = variable(name) {
                self.conf.entry(key.to_owned()).or_insert(value);
            }
        }
        self
    }

    /// The application's own file.
    pub fn file(&self) -> Option<String> {
        Some(Path::new(self.arguments.get(self.options_end)?).file_name()?.to_string_lossy().into_owned())
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.conf.get(key).map(|value| value.trim()).filter(|value| !value.is_empty())
    }

    pub fn is_in_cluster_mode(&self) -> bool {
        self.get("spark.submit.deployMode") == Some("cluster")
    }

    pub fn is_managed(&self) -> bool {
        self.get("spark.master").is_some_and(|master| master.starts_with(MASTER_PREFIX))
    }

    pub fn is_observed(&self) -> bool {
        self.get("spark.apportion.mode").is_some_and(|mode| mode.eq_ignore_ascii_case("observe"))
    }

    /// It is a client of a Spark Connect server, which has the executors.
    pub fn is_remote(&self) -> bool {
        self.get("spark.remote").is_some()
    }

    pub fn lists_plugin(&self) -> bool {
        let mut plugins = [DEFAULT_PLUGINS, PLUGINS]
            .into_iter()
            .filter_map(|key| self.get(key))
            .flat_map(|all| all.split(','));
        plugins.any(|plugin| plugin.trim() == PLUGIN_CLASS)
    }

    pub fn needs_admission(&self) -> bool {
        let is_local =
            self.get("spark.master").is_none_or(|master| master == "local" || master.starts_with("local["));
        (self.is_managed() || self.lists_plugin())
            && !is_local
            && !self.is_observed()
            && !self.is_query
            && !self.is_remote()
    }

    /// Adds an option after the user's, where it wins.
    pub fn add(&mut self, option: &str, value: impl AsRef<OsStr>) {
        self.arguments.splice(self.options_end..self.options_end, [option.into(), value.as_ref().to_owned()]);
        self.options_end += 2;
        self.conf.extend(
            [false, true]
                .into_iter()
                .find_map(|shorthand| setting(option, &value.as_ref().to_string_lossy(), shorthand)),
        );
    }

    /// Sees that `--num-executors` and `--queue` reach the driver under any master.
    pub fn keep_dropped_options(&mut self) {
        for (option, value) in options(&self.arguments).0 {
            if let Some((key, value)) = setting(&option, &value, true)
                && DROPPED_BY_OTHER_MASTERS.contains(&key.as_str())
            {
                self.add("--conf", format!("{key}={value}"));
            }
        }
    }

    pub fn into_arguments(self) -> Vec<OsString> {
        self.arguments
    }
}

/// The setting that an option makes, if it is `--conf`, or if it is a `shorthand`.
fn setting(option: &str, value: &str, shorthand: bool) -> Option<(String, String)> {
    let (key, value) = if shorthand {
        (SHORTHANDS.iter().find(|(name, _)| *name == option)?.1, value)
    } else {
        value.split_once('=').filter(|_| matches!(option, "--conf" | "-c"))?
    };
    Some((key.to_owned(), value.to_owned()))
}

/// The options with their values, and where they end.
fn options(arguments: &[OsString]) -> (Vec<(String, String)>, usize) {
    let text = |at: usize| arguments.get(at).map(|argument| argument.to_string_lossy().into_owned());
    // The shells name themselves first, and their options follow.
    let is_shell =
        |first: String| matches!(first.as_str(), "pyspark-shell-main" | "sparkr-shell-main" | "run-example");
    let (mut options, mut at) = (Vec::new(), usize::from(text(0).is_some_and(is_shell)));
    while let Some(option) = text(at).filter(|argument| argument.starts_with('-')) {
        if let Some((name, value)) = option.split_once('=').filter(|_| option.starts_with("--")) {
            options.push((name.to_owned(), value.to_owned()));
        } else if SWITCHES.contains(&option.as_str()) {
            options.push((option, String::new()));
        } else if let Some(value) = text(at + 1) {
            options.push((option, value));
            at += 1;
        } else {
            break; // spark-submit says that its value is missing.
        }
        at += 1;
    }
    (options, at)
}

fn read_properties(file: &Path) -> Result<BTreeMap<String, String>> {
    let (bytes, mut properties) = (fs::read(file)?, BTreeMap::new());
    let (encoding, mark) = encoding_rs::Encoding::for_bom(&bytes).unwrap_or((encoding_rs::UTF_8, 0));
    ensure!(
        mark == 0
            || (encoding == encoding_rs::UTF_8 && !bytes[mark..].trim_ascii_start().starts_with(b"spark.")),
        "it begins with a byte-order mark, for which Spark would ignore settings: save it as UTF-8 without one"
    );
    let mut reader = java_properties::PropertiesIter::new_with_encoding(bytes.as_slice(), encoding_rs::UTF_8);
    reader.read_into(|key, value| drop(properties.insert(key, value)))?;
    Ok(properties)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str, defaults: &str) -> Submission {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("spark-defaults.conf");
        fs::write(&file, defaults).unwrap();
        Submission::parse(line.split_whitespace().map(OsString::from).collect(), &file).unwrap()
    }

    #[test]
    fn an_option_beats_conf_which_beats_the_defaults_file() {
        let defaults = "spark.master  yarn \r\nspark.plugins=a.B\r\n# spark.app.name x\r\n";
        assert_eq!(parse("job.py", defaults).get("spark.master"), Some("yarn"));
        assert_eq!(parse("job.py", defaults).get("spark.app.name"), None);
        assert_eq!(parse("-c spark.master=k8s://a job.py", defaults).get("spark.master"), Some("k8s://a"));
        assert_eq!(
            parse("--master=local --conf spark.master=k8s://a job.py", defaults).get("spark.master"),
            Some("local")
        );
    }

    #[test]
    fn the_environment_counts_only_where_nothing_else_does() {
        let variable =
            |name: &str| ["MASTER", "DEPLOY_MODE"].contains(&name).then(|| "from-variable".to_owned());
        let submission = parse("job.py", "spark.master yarn").with_environment(variable);
        assert_eq!(submission.get("spark.master"), Some("yarn"));
        assert_eq!(submission.get("spark.submit.deployMode"), Some("from-variable"));
    }

    #[test]
    fn a_byte_order_mark_is_named_if_it_hides_a_setting_from_spark() {
        assert_eq!(parse("job.py", "\u{feff}# Ours\r\nspark.master yarn").get("spark.master"), Some("yarn"));
        for bytes in ["\u{feff}spark.master yarn".as_bytes(), b"\xff\xfe#\0"] {
            let file = tempfile::NamedTempFile::new().unwrap();
            fs::write(&file, bytes).unwrap();
            assert!(read_properties(file.path()).unwrap_err().to_string().contains("byte-order mark"));
        }
    }

    #[test]
    fn a_properties_file_replaces_the_defaults_file() {
        let submission = parse("--properties-file /dev/null job.py", "spark.master yarn");
        assert_eq!(submission.get("spark.master"), None);
    }

    #[test]
    fn the_applications_own_arguments_are_left_alone() {
        let mut submission = parse("--verbose --class a.Main app.jar --master theirs", "");
        assert_eq!(submission.get("spark.master"), None);
        submission.add("--master", "ours");
        assert_eq!(
            submission.into_arguments(),
            ["--verbose", "--class", "a.Main", "--master", "ours", "app.jar", "--master", "theirs"]
        );
    }
}
