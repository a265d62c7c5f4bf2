//! Between the protocol's messages and the engine's types. The server and the agent both use it.

pub mod downstream;
mod report;
pub mod upstream;

pub use report::Report;
