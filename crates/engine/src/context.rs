//! What each step of one application needs from the engine.

use crate::ids::{AppId, ContainerId, ExecutorId};
use crate::options::Options;
use crate::output::{Effect, Output, Record};
use crate::quota::QuotaTree;
use crate::time::Time;
use crate::timeline::TimelineEvent;

pub struct Context<'a> {
    pub now: Time,
    pub app: AppId,
    pub options: &'a Options,
    /// As it was before this step.
    pub quota: &'a QuotaTree,
    pub out: &'a mut Output,
    /// The generation of the grant that will carry whatever this step decides.
    pub next_generation: u64,
    /// For the application's timeline, which takes them at the end of the step.
    pub events: Vec<TimelineEvent>,
}

impl Context<'_> {
    pub fn record(&mut self, record: Record) {
        self.out.records.push((self.now, record));
    }

    pub fn emit(&mut self, effect: Effect) {
        self.out.effects.push(effect);
    }

    pub fn container(&self, executor: ExecutorId) -> ContainerId {
        ContainerId { app: self.app, executor }
    }
}
