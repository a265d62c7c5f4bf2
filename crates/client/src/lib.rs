//! A Spark driver's connection to an Apportion coordinator.
//!
//! [`Coordinator`] says where one is and opens channels to it. [`run_session`] keeps a driver's stream alive over
//! such channels: it batches events, reconnects, and says goodbye.

mod batch;
mod calls;
mod coordinator;
mod session;

pub use calls::consult;
pub use coordinator::{Bearer, Channel, ConnectError, Coordinator, Tls};
pub use session::{News, SessionError, SessionOptions, run_session, run_session_with_news};
