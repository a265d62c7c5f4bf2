//! What has happened to an application, for explanations, charts, metrics and traces.

use std::collections::{BTreeMap, VecDeque};

use serde::{Deserialize, Serialize};

use crate::ids::{ExecutorId, ProfileId};
use crate::reasons::{Exit, Impasse, Loss, ReleaseCause, ReleaseMode, Wait};
use crate::time::Time;
use crate::units::{count, numbered};
use crate::usage::Activity;

/// Of each kind.
const DECISIONS: usize = 40;
const SAMPLES: usize = 240;
const BARS: usize = 100;
const SPANS_IN_A_BAR: usize = 24;

#[derive(Clone, Debug, PartialEq)]
pub enum TimelineEvent {
    Wants {
        profile: ProfileId,
        executors: u32,
        tasks: u64,
    },
    /// It wants more executors than have registered, for tasks that have waited `since`.
    Lacks {
        profile: ProfileId,
        since: Time,
    },
    Granted {
        profile: ProfileId,
        executors: u32,
    },
    /// These two are of an application in observe mode.
    WouldGrant {
        profile: ProfileId,
        executors: u32,
    },
    WouldRelease(Vec<ExecutorId>, ReleaseCause),
    Waits(Wait),
    Launched {
        profile: ProfileId,
        executor: ExecutorId,
        requested_at: Time,
    },
    /// `launched_at` is not known in attached mode.
    Registered {
        profile: ProfileId,
        executor: ExecutorId,
        launched_at: Option<Time>,
    },
    /// It lacks no executor any more.
    Satisfied(ProfileId),
    Releasing(Vec<ExecutorId>, ReleaseCause),
    Asked(Vec<ExecutorId>, ReleaseMode),
    /// A release is over. If the executor is `kept`, it was declined or called off.
    Released {
        executor: ExecutorId,
        kept: bool,
    },
    Lost(ExecutorId, Exit),
    /// The executor was asked for its data, and a copy was refused.
    CopyRefused(ExecutorId),
    /// The executors went with work or data on them. There is no cause unless they were being released.
    Drops(Vec<ExecutorId>, Loss, Option<ReleaseCause>),
    Impasse(Impasse),
}

/// The timeline keeps each kind apart, so that the frequent ones do not push the rare ones out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DecisionKind {
    Routine,
    Release,
    Loss,
}

impl TimelineEvent {
    pub(crate) fn kind(&self) -> DecisionKind {
        match self {
            Self::Asked(_, ReleaseMode::Kill) | Self::Lost(..) | Self::Drops(..) | Self::Impasse(_) => {
                DecisionKind::Loss
            }
            Self::WouldRelease(..)
            | Self::Releasing(..)
            | Self::Asked(..)
            | Self::Released { .. }
            | Self::CopyRefused(_) => DecisionKind::Release,
            _ => DecisionKind::Routine,
        }
    }

    /// `None` for those that are too small to tell.
    pub(crate) fn describe(&self) -> Option<String> {
        let of = |profile: ProfileId| {
            if profile == ProfileId::DEFAULT { String::new() } else { format!(" of profile {profile}") }
        };
        let these = |executors: &[ExecutorId]| numbered("executor", executors.iter().map(|id| id.0));
        Some(match *self {
            Self::Wants { profile, executors, tasks } => {
                format!("wants {}{} for {}", count(executors, "executor"), of(profile), count(tasks, "task"))
            }
            Self::Granted { profile, executors } => {
                format!("is granted {}{} in all", count(executors, "executor"), of(profile))
            }
            Self::WouldGrant { profile, executors } => {
                format!("would be granted {}{} in all", count(executors, "executor"), of(profile))
            }
            Self::WouldRelease(ref executors, cause) => {
                format!("would give up {}: {cause}", these(executors))
            }
            Self::Waits(ref wait) => format!("waits because {wait}"),
            Self::Releasing(ref executors, cause) => format!("gives up {}: {cause}", these(executors)),
            Self::Asked(ref executors, ReleaseMode::Kill) => {
                format!("has {} killed: the grace period is over", these(executors))
            }
            Self::Released { executor, kept: true } => format!("keeps executor {executor} after all"),
            Self::Lost(executor, ref exit) => format!("loses executor {executor}: {exit}"),
            Self::CopyRefused(executor) => {
                format!("cannot move the data of executor {executor}: its other executors did not take it")
            }
            Self::Drops(ref executors, loss, Some(cause)) => {
                format!("loses {loss} with {}: {cause}", these(executors))
            }
            Self::Drops(ref executors, loss, None) => format!("loses {loss} with {}", these(executors)),
            Self::Impasse(ref impasse) => format!("cannot go on with a job, because {impasse}"),
            _ => return None,
        })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    pub pending_tasks: u64,
    pub wanted: u32,
    pub granted: u32,
    pub running: u32,
}

/// What an executor did from each time on. `None` once it has gone.
pub type Bar = Vec<(Time, Option<Activity>)>;

/// It has a bounded size however long the application runs, by forgetting detail. It is stored.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Timeline {
    /// Oldest first, as all of these are.
    pub decisions: VecDeque<(Time, String)>,
    pub releases: VecDeque<(Time, String)>,
    pub losses: VecDeque<(Time, String)>,
    /// Each holds until the next.
    pub samples: Vec<(Time, Sample)>,
    pub bars: BTreeMap<ExecutorId, Bar>,
    pub peak_executors: u32,
}

impl Timeline {
    pub(crate) fn tell(&mut self, at: Time, kind: DecisionKind, text: String) {
        let told = match kind {
            DecisionKind::Routine => &mut self.decisions,
            DecisionKind::Release => &mut self.releases,
            DecisionKind::Loss => &mut self.losses,
        };
        told.drain(..(told.len() + 1).saturating_sub(DECISIONS));
        told.push_back((at, text));
    }

    /// Those of all kinds, oldest first.
    pub fn all_decisions(&self) -> Vec<(Time, DecisionKind, &str)> {
        let mut all = Vec::new();
        for (kind, told) in [
            (DecisionKind::Routine, &self.decisions),
            (DecisionKind::Release, &self.releases),
            (DecisionKind::Loss, &self.losses),
        ] {
            all.extend(told.iter().map(|(at, text)| (*at, kind, text.as_str())));
        }
        all.sort_by_key(|&(at, ..)| at);
        all
    }

    /// Says whether anything has changed. `activity` is `None` for an executor that does not exist.
    pub(crate) fn sample(
        &mut self,
        now: Time,
        sample: Sample,
        executors: impl Iterator<Item = ExecutorId>,
        activity: impl Fn(ExecutorId) -> Option<Activity>,
    ) -> bool {
        let mut changed = extend(&mut self.samples, now, sample, SAMPLES);
        let has_gone = |bar: &Bar| bar.last().is_some_and(|span| span.1.is_none());
        for id in executors.filter(|id| !self.bars.contains_key(id)).take(BARS).collect::<Vec<_>>() {
            if self.bars.len() >= BARS {
                let Some((&oldest, _)) = self.bars.iter().find(|(_, bar)| has_gone(bar)) else { break };
                self.bars.remove(&oldest);
            }
            self.bars.insert(id, Bar::new());
        }
        for (&id, bar) in self.bars.iter_mut().filter(|(_, bar)| !has_gone(bar)) {
            changed |= extend(bar, now, activity(id), SPANS_IN_A_BAR);
        }
        changed
    }
}

/// Adds a value if it is news. Past the limit, one is dropped where they stand closest together.
pub fn extend<T: PartialEq>(series: &mut Vec<(Time, T)>, now: Time, value: T, limit: usize) -> bool {
    if series.last().is_some_and(|last| last.1 == value) {
        return false;
    }
    series.push((now, value));
    if series.len() > limit {
        let span = |&at: &usize| series[at + 1].0 - series[at - 1].0;
        let densest = (1..limit).min_by_key(span).unwrap_or(1);
        series.remove(densest);
    }
    true
}
