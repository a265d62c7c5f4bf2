//! The order of a recording's jobs and stages, and the driver's pauses between them.
//!
//! Whatever had ended before a job started in the recording is taken to be what it waited for. It starts as long
//! after the last of those as it did then.

use std::collections::{BTreeMap, BTreeSet};

use apportion_engine::{Millis, Time};

use crate::Recording;

/// Something that the driver does at a time of its own.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cue {
    EndJob(usize),
    StartJob(usize),
    SubmitStage(usize),
    Exit,
}

pub struct Program<'a> {
    recording: &'a Recording,
    /// The jobs that have not ended, by their recorded end.
    unfinished: BTreeSet<(u64, usize)>,
    /// Those that have no cue yet, by their recorded start.
    unstarted: BTreeSet<(u64, usize)>,
    /// Every job's recorded end, and when it ended in the replay.
    ends: BTreeMap<(u64, usize), Time>,
    /// The replay's time for the recorded one up to which every job has ended.
    reached: (u64, Time),
    /// For each job and stage that has something to wait for: how many stages.
    waits: BTreeMap<Cue, usize>,
    /// For each stage, what waits for it. `None` once it is complete.
    waiters: Vec<Option<Vec<Cue>>>,
    pub cues: Vec<(Time, Cue)>,
}

impl<'a> Program<'a> {
    pub fn new(recording: &'a Recording) -> Self {
        let jobs = || recording.jobs.iter().enumerate();
        Self {
            recording,
            unfinished: jobs().map(|(at, job)| (job.end, at)).collect(),
            unstarted: jobs().map(|(at, job)| (job.start, at)).collect(),
            ends: BTreeMap::new(),
            reached: (recording.start, Time::default()),
            waits: BTreeMap::new(),
            waiters: vec![Some(Vec::new()); recording.stages.len()],
            cues: Vec::new(),
        }
    }

    pub fn start(&mut self, now: Time) {
        self.reached.1 = now;
        self.cue_jobs();
    }

    fn cue_jobs(&mut self) {
        loop {
            let first_unfinished = self.unfinished.first().copied();
            let next_end = self
                .ends
                .first_key_value()
                .map(|(&end, _)| end)
                .filter(|&end| first_unfinished.is_none_or(|first| end < first));
            let (recorded, replayed) = self.reached;
            let is_free =
                |start: &(u64, usize)| next_end.or(first_unfinished).is_none_or(|end| *start <= end);
            if let Some((start, job)) = self.unstarted.first().copied().filter(is_free) {
                self.unstarted.pop_first();
                self.cues.push((replayed + Millis(start.saturating_sub(recorded)), Cue::StartJob(job)));
            } else if next_end.is_some()
                && let Some(((end, _), at)) = self.ends.pop_first()
            {
                self.reached = (end, replayed.max(at));
            } else {
                let exit = replayed + Millis(self.recording.end.saturating_sub(recorded));
                return self.cues.extend(first_unfinished.is_none().then_some((exit, Cue::Exit)));
            }
        }
    }

    pub fn start_job(&mut self, now: Time, at: usize) {
        let Recording { jobs, stages, .. } = self.recording;
        for &stage in jobs[at].stages.iter().filter(|&&stage| stages[stage].job == at) {
            // What an earlier job computed has been waited for already.
            let parents = stages[stage]
                .after
                .iter()
                .filter(|&&parent| stages[parent].end > jobs[at].start && stages[parent].job <= at);
            self.wait(now, Cue::SubmitStage(stage), parents.copied());
        }
        self.wait(now, Cue::EndJob(at), jobs[at].stages.iter().copied());
    }

    fn wait(&mut self, now: Time, cue: Cue, stages: impl Iterator<Item = usize>) {
        let count =
            stages.filter_map(|stage| self.waiters[stage].as_mut().map(|waiters| waiters.push(cue))).count();
        if count == 0 { self.give(now, cue) } else { self.waits.extend([(cue, count)]) }
    }

    fn give(&mut self, now: Time, cue: Cue) {
        let Recording { jobs, stages, .. } = self.recording;
        let (time, job, waited_for) = match cue {
            Cue::SubmitStage(at) => (stages[at].start, stages[at].job, &stages[at].after),
            Cue::EndJob(at) => (jobs[at].end, at, &jobs[at].stages),
            Cue::StartJob(_) | Cue::Exit => return,
        };
        let ready = waited_for.iter().map(|&stage| stages[stage].end).fold(jobs[job].start, u64::max);
        self.cues.push((now + Millis(time.saturating_sub(ready)), cue));
    }

    pub fn complete_stage(&mut self, now: Time, at: usize) {
        for cue in self.waiters[at].take().unwrap_or_default() {
            if *self.waits.entry(cue).and_modify(|count| *count -= 1).or_default() == 0 {
                self.waits.remove(&cue);
                self.give(now, cue);
            }
        }
    }

    pub fn end_job(&mut self, now: Time, at: usize) {
        let end = (self.recording.jobs[at].end, at);
        self.unfinished.remove(&end);
        self.ends.insert(end, now);
        self.cue_jobs();
    }
}
