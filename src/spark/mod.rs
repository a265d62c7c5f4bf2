//! The user's own Spark: finding it, building the plugin against it, and reading its command line.

mod arguments;
mod installation;
mod jar;

pub use arguments::{DEFAULT_PLUGINS, Submission};
pub use installation::Installation;
pub use jar::{agent_program, plugin_jar};

/// What a master URL starts with in managed mode. spark-submit accepts only schemes that start with `spark`.
pub const MASTER_PREFIX: &str = "spark+apportion://";
pub const PLUGIN_CLASS: &str = "org.apportion.spark.ApportionPlugin";
