//! What earlier runs of an application have shown, so that the adaptive policy need not guess at the next.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::ids::StageId;
use crate::registration::Registration;

/// The applications that are remembered, and the first stages of each. Later stages are judged by those before them.
pub const REMEMBERED: usize = 10_000;
pub(crate) const STAGES: usize = 64;

/// It is stored.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RunHistory {
    pub start_millis: Option<u32>,
    /// Of all tasks together.
    pub task_millis: u64,
    /// How many tasks each stage had, and their mean milliseconds.
    pub stages: BTreeMap<StageId, (u32, u32)>,
}

impl RunHistory {
    /// A stage of a very different width is taken to be another, which has come to have this number.
    pub(crate) fn task_time(&self, stage: StageId, tasks: u32) -> Option<f64> {
        let &(earlier, millis) = self.stages.get(&stage)?;
        (earlier / 2 <= tasks && tasks / 2 <= earlier).then_some(millis.into())
    }
}

/// Runs of one application differ at most by the digits in their names, which are often a date.
pub(crate) fn key(who: &Registration) -> String {
    let name: String = who.name.chars().filter(|c| !c.is_ascii_digit()).collect();
    format!("{} {name} {}", who.tenant, who.user)
}

/// Forgets the one that ran longest ago.
#[derive(Clone, Debug, Default)]
pub(crate) struct History {
    by_key: BTreeMap<String, (u64, RunHistory)>,
    by_age: BTreeSet<(u64, String)>,
}

impl History {
    pub fn get(&self, key: &str) -> Option<&RunHistory> {
        self.by_key.get(key).map(|(_, experience)| experience)
    }

    pub fn insert(&mut self, key: String, experience: RunHistory) {
        let serial = self.by_age.last().map_or(0, |newest| newest.0 + 1);
        if let Some((earlier, _)) = self.by_key.insert(key.clone(), (serial, experience)) {
            self.by_age.remove(&(earlier, key.clone()));
        }
        self.by_age.insert((serial, key));
        if self.by_age.len() > REMEMBERED
            && let Some((_, oldest)) = self.by_age.pop_first()
        {
            self.by_key.remove(&oldest);
        }
    }
}
