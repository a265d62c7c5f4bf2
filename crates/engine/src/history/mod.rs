//! Measuring a run of an application, and remembering it so that the next run need not guess.
//!
//! [`StageTimes`] and [`StartTimes`] measure the run that is under way. A [`RunHistory`] is what is kept of it.

mod stages;
mod starts;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

pub(crate) use stages::StageTimes;
pub(crate) use starts::StartTimes;

use crate::ids::StageId;
use crate::registration::Registration;

/// How many applications are remembered.
pub const REMEMBERED: usize = 10_000;
/// How many stages of a run are remembered. Later stages are judged by those before them.
const STAGES: usize = 64;

/// What one run measured. It is stored as JSON, so its fields keep their names.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RunHistory {
    /// How long an executor took from its grant to its registration.
    pub start_millis: Option<u32>,
    /// The time of all tasks together.
    pub task_millis: u64,
    /// How many tasks each stage had, and their mean milliseconds.
    pub stages: BTreeMap<StageId, (u32, u32)>,
}

impl RunHistory {
    /// A stage of a very different width is taken to be another, which has come to have this number.
    fn task_time(&self, stage: StageId, tasks: u32) -> Option<f64> {
        let &(earlier, millis) = self.stages.get(&stage)?;
        (earlier / 2 <= tasks && tasks / 2 <= earlier).then_some(millis.into())
    }
}

/// Runs of one application differ at most by the digits in their names, which are often a date.
pub(crate) fn key(who: &Registration) -> String {
    let name: String = who.name.chars().filter(|c| !c.is_ascii_digit()).collect();
    format!("{} {name} {}", who.tenant, who.user)
}

/// The last run of each application. When it is full, it forgets the application that ran longest ago.
#[derive(Clone, Debug, Default)]
pub(crate) struct History {
    by_key: BTreeMap<String, (u64, RunHistory)>,
    by_age: BTreeSet<(u64, String)>,
}

impl History {
    pub fn get(&self, who: &Registration) -> Option<&RunHistory> {
        self.by_key.get(&key(who)).map(|(_, run)| run)
    }

    pub fn insert(&mut self, key: String, run: RunHistory) {
        let serial = self.by_age.last().map_or(0, |newest| newest.0 + 1);
        if let Some((earlier, _)) = self.by_key.insert(key.clone(), (serial, run)) {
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
