//! From a log's lines to a [`Recording`], in one pass, keeping only a few numbers for each task.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io::{self, BufRead, Read};

use apportion_engine::conf::SparkConf;
use apportion_engine::{RddId, ShuffleId};
use serde_json::from_slice;

use crate::files::Log;
use crate::recording::{Job, Recording, Stage, Task, covered_seconds};
use crate::{codecs, events};

/// How every line starts that Spark wrote. Most can be skipped on sight, and those are often the long ones.
const LINE_START: &[u8] = br#"{"Event":""#;
const HEAD_BYTES: u64 = 128;
const LONGEST_LINE: u64 = 256 << 20;
/// The year 2200. It keeps sums of times far from overflowing.
const LATEST: u64 = 7_258_118_400_000;
const WANTED: [&str; 11] = [
    "ApplicationEnd",
    "ApplicationStart",
    "EnvironmentUpdate",
    "ExecutorAdded",
    "ExecutorRemoved",
    "JobEnd",
    "JobStart",
    "StageCompleted",
    "StageSubmitted",
    "TaskEnd",
    "UnpersistRDD",
];

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it is not a Spark event log")]
    NotALog,
    #[error(
        "it has no SparkListenerApplicationStart. If it is one part of a rolled log, give the whole folder"
    )]
    NoStart,
    #[error("line {0} is damaged: {1}")]
    Line(u64, serde_json::Error),
    #[error("line {0} is longer than {limit} MiB", limit = LONGEST_LINE >> 20)]
    TooLong(u64),
}

struct Counting<'a>(&'a mut dyn Read, &'a dyn Fn(u64));

impl Read for Counting<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        self.0.read(into).inspect(|&bytes| self.1(bytes as u64))
    }
}

/// `progress` is told of the stored bytes as they are read.
pub fn read(log: &Log, progress: &dyn Fn(u64)) -> Result<Recording, ReadError> {
    let mut reader = Reader::default();
    log.for_each_part(|part| match reader.read_lines(&mut *codecs::decode(Counting(part, progress))?) {
        // A log that is still being written ends in the middle of a compressed block.
        Err(ReadError::Io(error)) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(()),
        outcome => outcome,
    })?;
    reader.finish()
}

#[derive(Default)]
struct Reader {
    recording: Recording,
    lines: u64,
    is_log: bool,
    has_started: bool,
    has_ended: bool,
    /// The latest time so far, for events that have none.
    now: u64,
    executors: BTreeSet<String>,
    /// By id: its place in `jobs`, and its stages' ids.
    running_jobs: BTreeMap<u32, (usize, BTreeSet<u32>)>,
    attempts: HashMap<(u32, u32), usize>,
    latest_attempts: HashMap<u32, usize>,
    /// Of each attempt: the RDD that it ends in.
    last_rdds: Vec<u32>,
    cached: BTreeSet<u32>,
    task_millis: u64,
}

fn is_wanted(event: &[u8]) -> bool {
    event
        .strip_prefix(b"SparkListener")
        .is_some_and(|kind| WANTED.iter().any(|wanted| wanted.as_bytes() == kind))
}

impl Reader {
    fn read_lines(&mut self, input: &mut dyn BufRead) -> Result<(), ReadError> {
        let mut line = Vec::new();
        loop {
            line.clear();
            if input.take(HEAD_BYTES).read_until(b'\n', &mut line)? == 0 {
                return Ok(());
            }
            self.lines += 1;
            let event = line
                .strip_prefix(LINE_START)
                .and_then(|rest| rest.split(|&byte| byte == b'"').next())
                .map(<[u8]>::to_vec);
            self.is_log |= event.is_some();
            let is_skipped = event.as_ref().is_some_and(|event| !is_wanted(event));
            if !self.is_log && !without_mark(&line).starts_with(b"{") && !without_mark(&line).is_empty() {
                return Err(ReadError::NotALog);
            }
            match (line.ends_with(b"\n"), is_skipped) {
                (true, _) => {}
                (false, true) => _ = input.skip_until(b'\n')?,
                (false, false)
                    if input.take(LONGEST_LINE).read_until(b'\n', &mut line)? as u64 == LONGEST_LINE =>
                {
                    return Err(ReadError::TooLong(self.lines));
                }
                (false, false) => {}
            }
            if is_skipped || without_mark(&line).is_empty() {
                continue;
            }
            match self.read_event(event, without_mark(&line)) {
                Ok(()) => self.is_log = true,
                Err(_) if !self.is_log => return Err(ReadError::NotALog),
                Err(error) if error.is_eof() && input.fill_buf()?.is_empty() => {} // The last line was cut.
                Err(error) => return Err(ReadError::Line(self.lines, error)),
            }
        }
    }

    fn time(&mut self, time: Option<u64>) -> u64 {
        let time = time.filter(|&time| time > 0).unwrap_or(self.now).min(LATEST);
        self.now = self.now.max(time);
        time
    }

    fn read_event(&mut self, event: Option<Vec<u8>>, line: &[u8]) -> serde_json::Result<()> {
        let event = event.map_or_else(
            || from_slice::<events::Named>(line).map(|named| named.event.into_owned().into_bytes()),
            Ok,
        )?;
        match event.strip_prefix(b"SparkListener").unwrap_or_default() {
            b"TaskEnd" => self.end_task(from_slice(line)?),
            b"StageSubmitted" => self.submit_stage(from_slice::<events::Stage>(line)?.info),
            b"StageCompleted" => {
                let info = from_slice::<events::Stage>(line)?.info;
                let (end, at) = (self.time(info.completed), self.attempts.get(&(info.id, info.attempt)));
                at.into_iter().for_each(|&at| self.recording.stages[at].end = end);
            }
            b"JobStart" => self.start_job(from_slice(line)?),
            b"JobEnd" => {
                let job: events::Job = from_slice(line)?;
                let end = self.time(job.time.and_then(|time| time.try_into().ok()));
                self.running_jobs
                    .remove(&job.id)
                    .into_iter()
                    .for_each(|(at, _)| self.recording.jobs[at].end = end);
            }
            b"ExecutorAdded" | b"ExecutorRemoved" => self.count_executor(from_slice(line)?),
            b"UnpersistRDD" => {
                let rdd = from_slice::<events::Rdd>(line)?.id;
                self.cached.remove(&rdd);
                self.recording.jobs.last_mut().into_iter().for_each(|job| job.unpersisted.push(RddId(rdd)));
            }
            b"EnvironmentUpdate" => {
                let properties = from_slice::<events::Environment>(line)?.properties.into_iter();
                let relevant = properties.filter(|(key, _)| SparkConf::is_relevant(key));
                self.recording.conf = relevant.filter_map(|(key, value)| Some((key, value?))).collect();
            }
            b"ApplicationStart" => {
                let events::Application { name, user, time } = from_slice(line)?;
                (self.recording.name, self.recording.user, self.recording.start) =
                    (name, user, self.time(Some(time)));
                self.has_started = true;
            }
            b"ApplicationEnd" => {
                self.time(Some(from_slice::<events::Application>(line)?.time));
                self.has_ended = true;
            }
            _ => {}
        }
        Ok(())
    }

    fn count_executor(&mut self, executor: events::Executor) {
        let time = self.time(Some(executor.time));
        match executor.info {
            Some(info) => {
                (self.recording.cores, _) =
                    (self.recording.cores.max(info.cores), self.executors.insert(executor.id))
            }
            None => _ = self.executors.remove(&executor.id),
        }
        let time = self.recording.executors.last().map_or(time, |last| last.0.max(time));
        self.recording.executors.push((time, self.executors.len() as u32));
    }

    fn start_job(&mut self, job: events::Job) {
        let execution = job.properties.and_then(|properties| properties.execution?.parse().ok());
        let (start, stages) =
            (self.time(job.time.and_then(|time| time.try_into().ok())), BTreeSet::from_iter(job.stages));
        let is_running = |at: &usize| self.recording.stages[*at].end == 0;
        let shared =
            stages.iter().filter_map(|id| self.latest_attempts.get(id).copied()).filter(is_running).collect();
        self.running_jobs.insert(job.id, (self.recording.jobs.len(), stages));
        self.recording.jobs.push(Job { start, execution, stages: shared, ..Job::default() });
        self.recording.recorded.jobs += 1;
    }

    fn submit_stage(&mut self, info: events::StageInfo) {
        let (start, at) = (self.time(info.submitted), self.recording.stages.len());
        let mut jobs: Vec<_> =
            self.running_jobs.values().filter(|job| job.1.contains(&info.id)).map(|job| job.0).collect();
        // Spark submits a stage that no job names when it must compute a lost shuffle again.
        jobs.extend(self.running_jobs.values().next_back().filter(|_| jobs.is_empty()).map(|job| job.0));
        if jobs.is_empty() {
            jobs.push(self.recording.jobs.len());
            self.recording.jobs.push(Job { start, ..Job::default() });
        }
        jobs.iter().for_each(|&job| self.recording.jobs[job].stages.push(at));

        let earlier =
            info.parents.iter().chain([&info.id]).filter_map(|id| self.latest_attempts.get(id).copied());
        let after = earlier.filter(|&earlier| self.recording.stages[earlier].end > 0).collect();
        let last_rdd = info.rdds.iter().map(|rdd| rdd.id).max().unwrap_or(0);
        let (reads, caches) = self.trace_inputs(last_rdd, &info.rdds);
        self.recording.stages.push(Stage { job: jobs[0], start, after, reads, caches, ..Stage::default() });
        self.last_rdds.push(last_rdd);
        self.attempts.insert((info.id, info.attempt), at);
        self.latest_attempts.insert(info.id, at);
        self.recording.recorded.stages += 1;
    }

    /// Goes back from the stage's last RDD as far as the shuffles that it reads, or as far as what is cached.
    fn trace_inputs(&mut self, last: u32, rdds: &[events::Rdd]) -> (Vec<ShuffleId>, Vec<RddId>) {
        let by_id: HashMap<_, _> = rdds.iter().map(|rdd| (rdd.id, rdd)).collect();
        let (mut open, mut seen, mut reads, mut caches) =
            (vec![last], BTreeSet::from([last]), Vec::new(), Vec::new());
        while let Some(id) = open.pop().filter(|_| !rdds.is_empty()) {
            let Some(rdd) = by_id.get(&id) else {
                reads.push(ShuffleId(id));
                continue;
            };
            let is_persisted = rdd.level.memory || rdd.level.disk;
            caches.extend(is_persisted.then_some(RddId(id)));
            if !is_persisted || self.cached.insert(id) {
                open.extend(rdd.parents.iter().filter(|&&parent| seen.insert(parent)));
            }
        }
        (reads, caches)
    }

    fn end_task(&mut self, task: events::TaskEnd) {
        let events::TaskInfo { index, launched, finished } = task.info;
        let millis = u32::try_from(finished.saturating_sub(launched)).unwrap_or(u32::MAX);
        self.time(Some(finished));
        self.recording.recorded.tasks += 1;
        self.task_millis += u64::from(millis);

        // These repeat a task that has another line, or lost a race against one.
        let is_repeat = ["Resubmitted", "TaskKilled"].contains(&&*task.end.reason);
        let at = u32::try_from(task.stage).ok().and_then(|id| self.attempts.get(&(id, task.attempt)));
        let Some(&at) = at.filter(|_| !is_repeat) else { return };
        let bytes = task.metrics.and_then(|metrics| metrics.shuffle).map_or(0, |shuffle| shuffle.bytes);
        let stage = &mut self.recording.stages[at];
        stage.tasks.push(Task {
            launched,
            partition: index,
            millis,
            shuffle_kib: (bytes >> 10).clamp(0, u32::MAX.into()) as u32,
        });
        stage.writes = (task.kind == "ShuffleMapTask").then_some(ShuffleId(self.last_rdds[at]));
    }

    fn finish(self) -> Result<Recording, ReadError> {
        if !self.has_started {
            return Err(if self.is_log { ReadError::NoStart } else { ReadError::NotALog });
        }
        let mut recording = Recording { end: self.now, is_cut_short: !self.has_ended, ..self.recording };
        for stage in &mut recording.stages {
            stage.tasks.sort_by_key(|task| task.launched);
            let last_task =
                stage.tasks.iter().map(|task| task.launched.min(LATEST) + u64::from(task.millis)).max();
            stage.end = if stage.end == 0 { last_task.unwrap_or(0) } else { stage.end }.max(stage.start);
        }
        for job in &mut recording.jobs {
            let last_stage = job.stages.iter().map(|&at| recording.stages[at].end).max();
            job.end = if job.end == 0 { last_stage.unwrap_or(0) } else { job.end }.max(job.start);
        }

        let (executors, recorded) = (&recording.executors, &mut recording.recorded);
        let ends = executors.iter().skip(1).map(|next| next.0).chain([recording.end]);
        recorded.executor_seconds = executors
            .iter()
            .zip(ends)
            .map(|(&(from, count), to)| (to - from) as f64 * f64::from(count))
            .sum::<f64>()
            / 1000.0;
        recorded.peak_executors = executors.iter().map(|&(_, count)| count).max().unwrap_or(0);
        recorded.task_seconds = self.task_millis as f64 / 1000.0;
        recorded.job_seconds = covered_seconds(recording.jobs.iter().map(|job| (job.start, job.end)));
        Ok(recording)
    }
}

fn without_mark(line: &[u8]) -> &[u8] {
    line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii()
}
