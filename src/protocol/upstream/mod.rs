//! From the protocol's messages to the engine's. This is the one place where a driver's input is checked.

mod decoder;
mod hello;
mod limits;
mod values;

pub use decoder::{Decoded, Decoder};
pub use hello::{consultation, first_message, hello};

pub const MAX_HELLO_BYTES: usize = 1 << 20;
const MIN_RESUME_TOKEN: usize = 16;
/// Longer names are cut, not refused: Spark SQL shells put whole queries in theirs.
const MAX_NAME_CHARS: usize = 256;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Malformed {
    #[error("the first message of a stream must be a hello, and no other may be")]
    HelloOutOfPlace,
    #[error("{0} is not set")]
    Missing(&'static str),
    #[error("hello.resume_token must have at least {MIN_RESUME_TOKEN} characters")]
    WeakResumeToken,
    #[error("the {what} is larger than the limit of {} MiB", limit >> 20)]
    TooLarge { what: &'static str, limit: usize },
    #[error("the {whole} has more than {limit} {what}")]
    TooMany { whole: &'static str, what: &'static str, limit: usize },
    #[error("the coordinator takes no compressed messages")]
    Compressed,
    #[error(transparent)]
    Undecodable(#[from] prost::DecodeError),
}

fn short(text: &str) -> String {
    text.trim().chars().take(MAX_NAME_CHARS).collect()
}
