//! Runs the `spark` policy on a trace of events, against a cluster that grants everything.

mod format;
mod translate;

use std::collections::{BTreeMap, VecDeque};

pub use format::Decision;
use format::{Header, Line};
use serde_json::Value;
use translate::Translator;

use crate::conf::{ConfError, Profile, Settings, SparkConf};
use crate::ids::{ExecutorId, ProfileId};
use crate::model::{Event, Model, Stage, Status};
use crate::policy::{self, Policy, SparkPolicy};
use crate::time::{Millis, Time};

/// Why a line of a trace cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum TraceError {
    #[error("the first line must be a JSON object with a \"conf\": {0}")]
    Header(serde_json::Error),
    #[error(transparent)]
    Conf(#[from] ConfError),
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    #[error("t goes back from {} to {}", .from.0, .to.0)]
    Backwards { from: Time, to: Time },
    #[error("t is past the limit of {}", LATEST.0)]
    TooLate,
    #[error("profile {0} is not among the first line's profiles")]
    UnknownProfile(ProfileId),
}

/// Keeps every time in a trace well clear of "never".
const LATEST: Time = Time(1 << 62);

/// A trace being read, line by line.
pub struct Trace {
    model: Model,
    policy: SparkPolicy,
    translator: Translator,
    now: Time,
    removal_delay: Millis,
    /// Released executors, and when the cluster removes them.
    leaving: VecDeque<(Time, ExecutorId)>,
    printed_targets: BTreeMap<ProfileId, u32>,
    decisions: Vec<Decision>,
}

impl Trace {
    pub fn new(first_line: &str) -> Result<Self, TraceError> {
        let header: Header = serde_json::from_str(first_line).map_err(TraceError::Header)?;
        let text = |value: Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let mut conf: SparkConf = header.conf.into_iter().map(|(key, value)| (key, text(value))).collect();
        conf.set("spark.dynamicAllocation.enabled", "true");

        let settings = Settings::parse(&conf, header.reliable_shuffle_storage)?;
        let mut model = Model::new(settings, Profile::default_of(&conf)?);
        for extra in header.profiles {
            model.profiles.entry(extra.id).or_insert(Profile::resolve(&conf, extra.request)?);
        }
        let (now, profile, target) = (Time(0), ProfileId::DEFAULT, model.settings.initial);
        Ok(Self {
            policy: SparkPolicy::new(now, &model.settings),
            model,
            translator: Translator::default(),
            now,
            removal_delay: Millis(header.removal_delay_ms),
            leaving: VecDeque::new(),
            printed_targets: BTreeMap::from([(profile, target)]),
            decisions: vec![Decision::Target { t: now, profile, target }],
        })
    }

    pub fn read_line(&mut self, line: &str) -> Result<(), TraceError> {
        let Line { t, event } = serde_json::from_str(line)?;
        if t < self.now {
            return Err(TraceError::Backwards { from: self.now, to: t });
        }
        if t > LATEST {
            return Err(TraceError::TooLate);
        }
        self.tick_before(t);
        self.now = t;
        let Some(event) = self.translator.translate(event) else { return Ok(()) };
        if let Event::StageSubmitted(Stage { profile, .. }) | Event::ExecutorAdded(_, profile) = event
            && !self.model.profiles.contains_key(&profile)
        {
            return Err(TraceError::UnknownProfile(profile));
        }
        self.apply(t, &event);
        self.print_targets(t);
        Ok(())
    }

    /// Runs the tick that falls on the last line, if one does, and returns every decision.
    pub fn finish(mut self) -> Vec<Decision> {
        self.tick_before(self.now + Millis(1));
        self.decisions
    }

    fn apply(&mut self, now: Time, event: &Event) {
        let signal = self.model.apply(now, event);
        self.policy.observe(now, event, signal, &self.model);
    }

    fn tick_before(&mut self, end: Time) {
        loop {
            if let Some(&(removal, _)) = self.leaving.front() {
                self.policy.wake(removal);
            }
            let now = self.policy.deadline();
            if now >= end {
                return;
            }
            while let Some((_, executor)) = self.leaving.pop_front_if(|(removal, _)| *removal <= now) {
                self.apply(now, &Event::ExecutorRemoved(executor));
            }
            let overdue = self.policy.tick(now, &self.model, false, false);
            self.print_targets(now);
            self.release(now, overdue);
        }
    }

    fn release(&mut self, t: Time, mut overdue: Vec<ExecutorId>) {
        overdue.sort_by_key(|&id| self.translator.name(id));
        let floor = |profile| self.policy.floor(profile, &self.model.settings);
        let released = policy::above_floor(&self.model, overdue, floor);
        if released.is_empty() {
            return;
        }
        for &executor in &released {
            self.model.set_status(executor, Status::Released);
            self.leaving.push_back((t + self.removal_delay, executor));
        }
        let names = released.into_iter().map(|id| self.translator.name(id).to_owned()).collect();
        self.decisions.push(if self.model.settings.decommission {
            Decision::Decommission { t, decommission: names }
        } else {
            Decision::Release { t, release: names }
        });
    }

    fn print_targets(&mut self, t: Time) {
        for &profile in self.model.profiles.keys() {
            let target = self.policy.target(profile);
            if self.printed_targets.insert(profile, target).unwrap_or(0) != target {
                self.decisions.push(Decision::Target { t, profile, target });
            }
        }
    }
}
