//! Reads a driver's messages from its request's body, and charges their bytes to its token as they arrive.
//!
//! tonic's own reader decodes a message before anyone can weigh it, and keeps a buffer of the largest message's size
//! for as long as the stream lasts.

use std::sync::{Arc, Mutex, PoisonError};

use axum::body::Bytes;
use axum::http;
use http_body_util::{BodyExt, Full};
use tonic::body::Body;
use tonic::{Request, Status};

use super::token_budget::TokenBudget;
use crate::coordinator::{MemoryBudget, OverBudget, Reservation};
use crate::protocol::upstream::Malformed;

/// How much HTTP/2 lets a driver send beyond what has been read.
pub const STREAM_WINDOW: usize = 64 << 10;
/// A flag for compression, and a length.
const HEADER: usize = 5;
/// Anything smaller is decoded in well under a millisecond.
const LARGE_MESSAGE: usize = 4 << 10;

#[derive(Clone)]
struct SetAside(Arc<Mutex<Body>>);

/// Keeps a request's body for [`MessageReader::of`], and gives tonic one empty message in its place.
pub fn set_body_aside(mut request: http::Request<Body>) -> http::Request<Body> {
    let body = std::mem::replace(request.body_mut(), Body::new(Full::new(Bytes::from_static(&[0; HEADER]))));
    request.extensions_mut().insert(SetAside(Arc::new(Mutex::new(body))));
    request
}

pub struct MessageReader {
    /// `None` once it has ended or broken.
    body: Option<Body>,
    buffer: Vec<u8>,
    /// Where the next message starts in `buffer`.
    start: usize,
    budget: MemoryBudget,
    memory: Reservation,
}

/// One message, not yet decoded.
pub struct Encoded {
    bytes: Vec<u8>,
    memory: Reservation,
}

impl MessageReader {
    pub fn of<T>(request: Request<T>, budget: &MemoryBudget) -> Self {
        let take = |SetAside(body): &SetAside| {
            std::mem::take(&mut *body.lock().unwrap_or_else(PoisonError::into_inner))
        };
        Self::new(request.extensions().get().map(take), budget)
    }

    fn new(body: Option<Body>, budget: &MemoryBudget) -> Self {
        Self {
            body,
            buffer: Vec::new(),
            start: 0,
            budget: budget.clone(),
            memory: budget.empty_reservation(),
        }
    }

    /// `None` at the end of the stream. `what` names the message if it has more than `limit` bytes.
    pub async fn next(&mut self, what: &'static str, limit: usize) -> Result<Option<Encoded>, Status> {
        if self.start < self.buffer.len() {
            // A burst of messages must not keep other connections from this thread.
            tokio::task::yield_now().await;
        }
        loop {
            if let Some((&[compressed, a, b, c, d], rest)) = self.buffer[self.start..].split_first_chunk() {
                let length = u32::from_be_bytes([a, b, c, d]) as usize;
                if compressed != 0 {
                    return Err(Malformed::Compressed.into());
                }
                if length > limit {
                    return Err(Status::out_of_range(Malformed::TooLarge { what, limit }.to_string()));
                }
                if let Some(message) = rest.get(..length) {
                    let bytes = message.to_vec();
                    self.start += HEADER + length;
                    self.free_what_was_read()?;
                    return Ok(Some(Encoded { bytes, memory: self.budget.reserve(length)? }));
                }
            }
            if !self.read_more().await? {
                return Ok(None);
            }
        }
    }

    /// Runs `work`, and charges for what the driver sends meanwhile, which HTTP/2 would otherwise hold unseen.
    pub async fn charge_during<T>(
        &mut self,
        work: impl Future<Output = Result<T, Status>>,
    ) -> Result<T, Status> {
        let read_ahead = async {
            while self.buffer.len() - self.start < STREAM_WINDOW && self.read_more().await? {}
            self.memory.resize(self.buffer.len() + STREAM_WINDOW)?;
            std::future::pending().await
        };
        tokio::select! {
            biased;
            done = work => done,
            failure = read_ahead => failure,
        }
    }

    /// Waits until half of the buffer has been read, so that each byte is copied only a few times.
    fn free_what_was_read(&mut self) -> Result<(), OverBudget> {
        if self.start * 2 >= self.buffer.len() {
            self.buffer = self.buffer[self.start..].to_vec();
            self.start = 0;
        }
        self.memory.resize(self.buffer.len())
    }

    /// False at the end of the body. A broken connection is an end too: the driver returns, or it does not.
    async fn read_more(&mut self) -> Result<bool, OverBudget> {
        let Some(body) = &mut self.body else { return Ok(false) };
        let Some(Ok(frame)) = body.frame().await else {
            self.body = None;
            return Ok(false);
        };
        if let Some(data) = frame.data_ref() {
            self.memory.resize(self.buffer.len() + data.len())?;
            self.buffer.extend_from_slice(data);
        }
        Ok(true)
    }
}

impl Encoded {
    /// The result comes with the reservation for the message, which the caller resizes to what it keeps.
    pub async fn decode<T: Send + 'static>(
        self,
        budget: &TokenBudget,
        decode: impl FnOnce(&[u8]) -> Result<T, Malformed> + Send + 'static,
    ) -> Result<(T, Reservation), Status> {
        let Self { bytes, memory } = self;
        let decoded = if bytes.len() < LARGE_MESSAGE {
            decode(&bytes)
        } else {
            budget.decode_large(move || decode(&bytes)).await?
        };
        Ok((decoded?, memory))
    }
}

#[cfg(test)]
mod tests {
    use futures_util::stream;
    use tonic::Code;

    use super::*;

    fn reader(bytes: &[u8], frame_size: usize, budget: &MemoryBudget) -> MessageReader {
        let frames: Vec<_> = bytes.chunks(frame_size).map(|frame| Ok::<_, Status>(frame.to_vec())).collect();
        MessageReader::new(Some(Body::new(axum::body::Body::from_stream(stream::iter(frames)))), budget)
    }

    #[tokio::test]
    async fn messages_are_whole_however_frames_cut_them_and_leave_nothing_charged() {
        let bytes = [0, 0, 0, 0, 2, 7, 8, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 9];
        for frame_size in 1..=bytes.len() {
            let budget = MemoryBudget::new(100);
            let (mut reader, mut messages) = (reader(&bytes, frame_size, &budget), Vec::new());
            while let Some(message) = reader.next("message", 2).await.unwrap() {
                messages.push(message.bytes);
            }
            assert_eq!(messages, [vec![7, 8], vec![], vec![9]]);
            assert!(budget.reserve(100).is_ok());
        }
    }

    #[tokio::test]
    async fn a_bad_header_or_a_full_budget_ends_the_stream() {
        let cases: [(&[u8], _); 3] = [
            (&[1, 0, 0, 0, 0], Code::InvalidArgument),
            (&[0, 255, 255, 255, 255], Code::OutOfRange),
            (&[0, 0, 0, 0, 9, 1, 2, 3, 4], Code::ResourceExhausted),
        ];
        for (bytes, code) in cases {
            let outcome = reader(bytes, 1, &MemoryBudget::new(8)).next("message", 9).await;
            assert_eq!(outcome.err().unwrap().code(), code);
        }
    }
}
