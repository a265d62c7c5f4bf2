//! Which applications a warm executor can serve, and what it is told when it is given to one.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::json;

use super::process::Installation;
use super::{ContainerSpec, Template};
use crate::config::{AdapterSettings, TenantRuntime};

/// The main class that runs a Java source file, and that file.
pub const JANINO: &str = "org.codehaus.janino.SimpleCompiler";
pub const PRESTART: &str = include_str!("Prestart.java");

/// Variables that neither the JVM nor anything in `Prestart.java` reads, and that can so be set later.
const LATE_VARIABLES: [&str; 6] =
    ["PATH", "HOME", "SPARK_USER", "SPARK_EXECUTOR_MEMORY", "OMP_NUM_THREADS", "SPARK_BUFFER_SIZE"];
const LATE_PREFIXES: [&str; 4] = ["_SPARK_", "SPARK_AUTH_", "PYTHON", "PYSPARK_"];
/// Those of a driver's host that the JVM reads.
pub const LOCALE: [&str; 3] = ["LANG", "LC_ALL", "TZ"];
/// Spark spells it out.
const JVMS_DEFAULT: &str = "-Djava.net.preferIPv6Addresses=false";

fn is_late(variable: &str) -> bool {
    LATE_VARIABLES.contains(&variable) || LATE_PREFIXES.iter().any(|prefix| variable.starts_with(prefix))
}

/// Spark reads its own system properties only when an executor begins.
fn late_property(option: &str) -> Option<(&str, &str)> {
    option.strip_prefix("-D").filter(|property| property.starts_with("spark."))?.split_once('=')
}

/// Each pool's template, in the order of the configuration.
pub struct WarmPools {
    pub templates: Vec<Arc<Template>>,
    pub adapter: AdapterSettings,
}

impl WarmPools {
    /// The pools whose JVMs are started as the application's would be. Their sizes are the engine's affair.
    pub fn matching(&self, application: &Template) -> Vec<usize> {
        let matches = |(at, pool): (usize, &Arc<Template>)| {
            let Some(differs) = self.difference(pool, application) else { return Some(at) };
            tracing::info!(id = ?application.spark_id, pool = at + 1, differs, "a warm pool does not match");
            None
        };
        self.templates.iter().enumerate().filter_map(matches).collect()
    }

    fn difference(&self, pool: &Template, application: &Template) -> Option<&'static str> {
        let options = |template: &Template| -> Vec<_> {
            let all = &template.command.java_options;
            let sparks = all.iter().take(template.command.module_options as usize).map(String::as_str);
            // Spark repeats its own and the user's defaults. Of repeats, the last counts.
            let mut seen: BTreeSet<_> = sparks.chain([JVMS_DEFAULT]).collect();
            all.iter()
                .rev()
                .filter(|option| late_property(option).is_none() && seen.insert(option))
                .cloned()
                .collect()
        };
        let environment = |template: &Template| -> Vec<_> {
            template.command.environment.clone().into_iter().filter(|(name, _)| !is_late(name)).collect()
        };
        let place = |template: &Template| {
            let TenantRuntime { run_as, image, namespace, service_account, .. } = template.runtime.clone();
            let image = image.filter(|image| self.adapter.default_image() != Some(image));
            (run_as, image, namespace, service_account)
        };
        let host = |template: &Template| {
            let AdapterSettings::Process(settings) = &self.adapter else { return None };
            let locale = LOCALE.map(|name| template.command.host_environment.get(name).cloned());
            Some((Installation::find(settings, &template.command).ok()?.resolved(), locale))
        };
        let differences = [
            ("the class path", pool.command.class_path != application.command.class_path),
            ("the JVM options", options(pool) != options(application)),
            ("the environment", environment(pool) != environment(application)),
            ("the user, image, namespace or service account", place(pool) != place(application)),
            ("Spark, Java, their folders or the locale", host(pool) != host(application)),
            ("the shuffle service", application.files_outlive_executors),
        ];
        differences.into_iter().find_map(|(what, differs)| differs.then_some(what))
    }
}

/// What `Prestart.java` reads. It holds the application's secrets.
pub fn order(spec: &ContainerSpec, hostname: Option<&str>, host: &BTreeMap<String, String>) -> String {
    let options: Vec<_> = spec.java_options().collect();
    let properties: BTreeMap<_, _> = options.iter().filter_map(|option| late_property(option)).collect();
    let environment = host.iter().chain(&spec.template.command.environment);
    let environment: BTreeMap<_, _> = environment.filter(|(name, _)| is_late(name)).collect();
    let hostname = hostname.into_iter().flat_map(|hostname| ["--hostname", hostname]).map(str::to_owned);
    let arguments: Vec<_> = spec.backend_arguments().chain(hostname).collect();
    // JSON has no raw tab, so one marks a whole line.
    format!(
        "\n{}\t\n",
        json!({ "properties": properties, "environment": environment, "arguments": arguments })
    )
}
