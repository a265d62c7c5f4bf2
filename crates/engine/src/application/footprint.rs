//! The memory that an application's reports keep in use, counted against the limits on it and on its token.

use super::fleet::Fleet;
use crate::directory::Directory;
use crate::options::Options;
use crate::reasons::EndReason;

/// Task events between two checks.
const CHECK_EVERY: usize = 64;
/// Bytes. The token's total is updated only when the application has grown or shrunk by a step.
const STEP: usize = 4096;

#[derive(Clone, Debug, Default)]
pub struct Footprint {
    counted_bytes: usize,
    unchecked_events: usize,
}

impl Footprint {
    pub fn counted_bytes(&self) -> usize {
        self.counted_bytes
    }

    /// Says whether so many task events have come since the last check that another is due.
    pub fn note_events(&mut self, events: usize) -> bool {
        self.unchecked_events += events;
        self.unchecked_events >= CHECK_EVERY
    }

    /// Brings the token's total up to date, and says why the application must end, if it must.
    pub fn check(
        &mut self,
        fleet: &Fleet,
        token: &str,
        directory: &mut Directory,
        options: &Options,
    ) -> Option<EndReason> {
        self.unchecked_events = 0;
        if options.is_trace {
            return None;
        }
        if let Some((what, limit)) = fleet.model().passed_limit() {
            return Some(EndReason::OverLimit { what, limit });
        }
        let bytes = fleet.footprint().next_multiple_of(STEP);
        let before = std::mem::replace(&mut self.counted_bytes, bytes);
        if bytes == before {
            return None;
        }
        let total = directory.recount(token, before, bytes) as u64;
        (bytes > before && total > options.memory_per_token)
            .then_some(EndReason::TokenMemory(options.memory_per_token))
    }
}
