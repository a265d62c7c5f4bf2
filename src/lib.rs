//! The Apportion service and its command line. The decisions themselves are in `apportion-engine`.

pub mod agent;
mod bench;
mod chart;
pub mod cli;
pub mod clock;
pub mod cluster;
pub mod config;
pub mod coordinator;
mod escape;
mod files;
pub mod home;
mod locate;
mod prose;
pub mod protocol;
mod rate;
mod secret;
pub mod server;
pub mod spark;
pub mod store;
pub mod telemetry;

const VERSION: &str = env!("CARGO_PKG_VERSION");
