//! What the engine's tests and the fault simulation share.
#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "test helpers")]

pub mod driver;
pub mod preemption;
pub mod stored;
