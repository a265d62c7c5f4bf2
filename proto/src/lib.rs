//! The `apportion.v1` protocol: messages, their JSON form, clients and servers.

use std::fmt;

#[allow(clippy::all, reason = "generated code")]
mod generated {
    include!(concat!(env!("OUT_DIR"), "/apportion.v1.rs"));
    include!(concat!(env!("OUT_DIR"), "/apportion.v1.serde.rs"));
}

pub use generated::*;

/// For gRPC reflection.
pub const FILE_DESCRIPTOR_SET: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// The largest message that either side accepts.
pub const MAX_MESSAGE_BYTES: usize = 4 << 20;

/// Leaves out the resume token and the executor command, which are secrets.
impl fmt::Debug for Hello {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Hello").field("application_id", &self.application_id).finish_non_exhaustive()
    }
}

impl From<session_request::Message> for SessionRequest {
    fn from(message: session_request::Message) -> Self {
        Self { message: Some(message) }
    }
}

impl From<session_response::Message> for SessionResponse {
    fn from(message: session_response::Message) -> Self {
        Self { message: Some(message) }
    }
}
