//! What an adapter is told of a container.

use std::sync::Arc;

use apportion_engine::Registration;
use apportion_engine::output::Launch;
use apportion_proto::ExecutorCommand;
use prost::Message;

use crate::config::TenantRuntime;

pub const EXECUTOR_ID: &str = "{{EXECUTOR_ID}}";

/// How to start any executor of one application. It may hold secrets, so it has no `Debug`.
#[derive(Default)]
pub struct Template {
    pub spark_id: String,
    pub command: ExecutorCommand,
    /// A shuffle service reads its executors' files after they have gone.
    pub files_outlive_executors: bool,
    pub runtime: TenantRuntime,
}

impl Template {
    /// Only `command` comes from the driver's latest hello. All else was settled when `who` was admitted.
    pub fn new(who: &Registration, command: ExecutorCommand, runtime: TenantRuntime) -> Self {
        let shuffle_service = who.conf.get("spark.shuffle.service.enabled");
        let files_outlive_executors = shuffle_service.is_some_and(|on| on.eq_ignore_ascii_case("true"));
        Self { spark_id: who.spark_id.clone(), command, files_outlive_executors, runtime }
    }

    /// Roughly how many bytes a template with this command takes.
    pub fn footprint(command: &ExecutorCommand) -> usize {
        let ExecutorCommand { java_options, class_path, environment, host_environment, .. } = command;
        let strings =
            java_options.len() + class_path.len() + 2 * (environment.len() + host_environment.len());
        command.encoded_len() + strings * 64
    }

    /// The application's own JVM options, with [`EXECUTOR_ID`] still in them.
    pub fn java_options(&self) -> impl Iterator<Item = String> {
        self.command.java_options.iter().map(|option| option.replace("{{APP_ID}}", &self.spark_id))
    }
}

/// Everything about one container.
#[derive(Clone)]
pub struct ContainerSpec {
    pub launch: Launch,
    pub template: Arc<Template>,
}

impl ContainerSpec {
    pub fn java_options(&self) -> impl Iterator<Item = String> {
        let executor = self.launch.container.executor.to_string();
        self.template.java_options().map(move |option| option.replace(EXECUTOR_ID, &executor))
    }

    /// The end of the JVM's command line, which holds no secret. The heap comes after the application's options,
    /// since the last value wins and it must be the one that is charged.
    pub fn arguments(&self) -> Vec<String> {
        let main = "org.apache.spark.executor.CoarseGrainedExecutorBackend".to_owned();
        [self.heap(), main].into_iter().chain(self.backend_arguments()).collect()
    }

    pub fn heap(&self) -> String {
        format!("-Xmx{}m", self.launch.heap_mib)
    }

    /// It belongs to a pool, and waits to be given to an application.
    pub fn is_warm(&self) -> bool {
        self.launch.is_warm()
    }

    pub fn backend_arguments(&self) -> impl Iterator<Item = String> {
        let Self { launch, template } = self;
        let options = [
            ("--driver-url", template.command.driver_url.clone()),
            ("--executor-id", launch.container.executor.to_string()),
            ("--cores", launch.shape.cores.rounded_up().to_string()),
            ("--app-id", template.spark_id.clone()),
            ("--resourceProfileId", launch.profile.to_string()),
        ];
        options.into_iter().flat_map(|(name, value)| [name.to_owned(), value])
    }
}

/// The text of a Java `@file`. Options go in one because they can hold passwords, and every user can read a
/// command line.
pub fn argument_file(options: impl Iterator<Item = String>) -> String {
    let escape = |option: String| {
        option.replace('\\', r"\\").replace('"', r#"\""#).replace('\n', r"\n").replace('\r', r"\r")
    };
    options.map(|option| format!("\"{}\"\n", escape(option))).collect()
}
