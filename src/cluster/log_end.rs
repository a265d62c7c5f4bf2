//! The end of a container's log, for cluster managers that send more than is shown.

use std::collections::VecDeque;

use super::LOG_BYTES;

#[derive(Default)]
pub struct LogEnd(VecDeque<u8>);

impl LogEnd {
    pub fn push(&mut self, bytes: &[u8]) {
        self.0.extend(bytes);
        self.0.drain(..self.0.len().saturating_sub(LOG_BYTES));
    }

    pub fn into_text(mut self) -> String {
        String::from_utf8_lossy(self.0.make_contiguous()).into_owned()
    }
}
