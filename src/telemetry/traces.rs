//! One trace for each scale-up, and one for each release.
//!
//! ```text
//! scale up ─ backlog, grant..., launch..., register...       release ─ cordon, migrate, stop
//! ```

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use apportion_engine::output::ReleaseMode;
use apportion_engine::timeline::TimelineEvent;
use apportion_engine::{AppId, ExecutorId, ProfileId, Registration, Time};
use opentelemetry::trace::{Span, SpanBuilder, TraceContextExt};
use opentelemetry::{Context, KeyValue};
use opentelemetry_sdk::trace::SdkTracer;

use super::metrics::release_label;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Subject {
    ScaleUp(ProfileId),
    Release(ExecutorId),
}

/// A trace whose root has not ended.
struct Open {
    root: Context,
    /// When its last grant was made, or its present step began.
    since: Time,
    step: Option<&'static str>,
}

pub struct Traces {
    tracer: SdkTracer,
    open: BTreeMap<AppId, BTreeMap<Subject, Open>>,
}

fn system_time(time: Time) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_millis(time.0)
}

fn number(key: &'static str, value: u32) -> KeyValue {
    KeyValue::new(key, i64::from(value))
}

impl Open {
    fn add(&self, tracer: &SdkTracer, name: &'static str, from: Time, to: Time, attribute: Option<KeyValue>) {
        let span = SpanBuilder::from_name(name).with_start_time(system_time(from)).with_attributes(attribute);
        span.start_with_context(tracer, &self.root).end_with_timestamp(system_time(to));
    }

    fn begin_step(&mut self, tracer: &SdkTracer, now: Time, next: Option<&'static str>) {
        if let Some(step) = std::mem::replace(&mut self.step, next) {
            self.add(tracer, step, self.since, now, None);
        }
        self.since = now;
    }

    fn end(mut self, tracer: &SdkTracer, now: Time) {
        self.begin_step(tracer, now, None);
        self.root.span().end_with_timestamp(system_time(now));
    }
}

impl Traces {
    pub fn new(tracer: SdkTracer) -> Self {
        Self { tracer, open: BTreeMap::new() }
    }

    pub fn follow(&mut self, now: Time, app: AppId, who: Option<&Registration>, event: &TimelineEvent) {
        let (tracer, open) = (&self.tracer, self.open.entry(app).or_default());
        let begin = |name: &'static str, since, attributes: Vec<KeyValue>| {
            let names = who.map(|who| {
                [
                    KeyValue::new("spark.application.id", who.spark_id.clone()),
                    KeyValue::new("apportion.tenant", who.tenant.clone()),
                ]
            });
            let root = SpanBuilder::from_name(name)
                .with_start_time(system_time(since))
                .with_attributes(names.into_iter().flatten().chain(attributes));
            Open { root: Context::new().with_span(root.start(tracer)), since: now, step: None }
        };
        match *event {
            TimelineEvent::Lacks { profile, since } => {
                let trace = begin("scale up", since, vec![number("spark.profile.id", profile.0)]);
                trace.add(tracer, "backlog", since, now, None);
                open.insert(Subject::ScaleUp(profile), trace);
            }
            TimelineEvent::Granted { profile, executors } => {
                if let Some(trace) = open.get_mut(&Subject::ScaleUp(profile)) {
                    trace.add(
                        tracer,
                        "grant",
                        trace.since,
                        now,
                        Some(number("apportion.executors", executors)),
                    );
                    trace.since = now;
                }
            }
            TimelineEvent::Waits(ref wait) => {
                for (_, trace) in open.range(..Subject::Release(ExecutorId(0))) {
                    trace.root.span().add_event_with_timestamp(
                        "wait",
                        system_time(now),
                        vec![KeyValue::new("reason", wait.to_string())],
                    );
                }
            }
            TimelineEvent::Launched { profile, executor, requested_at } => {
                if let Some(trace) = open.get(&Subject::ScaleUp(profile)) {
                    trace.add(
                        tracer,
                        "launch",
                        requested_at,
                        now,
                        Some(number("spark.executor.id", executor.0)),
                    );
                }
            }
            TimelineEvent::Registered { profile, executor, launched_at } => {
                if let Some(trace) = open.get(&Subject::ScaleUp(profile)) {
                    trace.add(
                        tracer,
                        "register",
                        launched_at.unwrap_or(trace.since),
                        now,
                        Some(number("spark.executor.id", executor.0)),
                    );
                }
            }
            TimelineEvent::Satisfied(profile) => {
                open.remove(&Subject::ScaleUp(profile)).into_iter().for_each(|trace| trace.end(tracer, now))
            }
            TimelineEvent::Releasing(ref executors, cause) => {
                for &id in executors {
                    let attributes = vec![
                        number("spark.executor.id", id.0),
                        KeyValue::new("apportion.cause", release_label(cause)),
                    ];
                    open.entry(Subject::Release(id)).or_insert_with(|| begin("release", now, attributes));
                }
            }
            TimelineEvent::Asked(ref executors, mode) => {
                for &id in executors {
                    open.entry(Subject::Release(id))
                        .and_modify(|trace| trace.begin_step(tracer, now, Some(step_name(mode))));
                }
            }
            TimelineEvent::Released { executor, kept } => {
                if let Some(trace) = open.remove(&Subject::Release(executor)) {
                    trace.root.span().set_attribute(KeyValue::new("apportion.kept", kept));
                    trace.end(tracer, now);
                }
            }
            TimelineEvent::Wants { .. }
            | TimelineEvent::Lost(..)
            | TimelineEvent::WouldGrant { .. }
            | TimelineEvent::WouldRelease(..)
            | TimelineEvent::CopyRefused(_)
            | TimelineEvent::Drops(..)
            | TimelineEvent::Impasse(_) => {}
        }
    }

    pub fn forget(&mut self, now: Time, app: AppId) {
        self.open.remove(&app).into_iter().flatten().for_each(|(_, trace)| trace.end(&self.tracer, now));
    }
}

fn step_name(mode: ReleaseMode) -> &'static str {
    match mode {
        ReleaseMode::IfIdle => "stop",
        ReleaseMode::Cordon => "cordon",
        ReleaseMode::Migrate => "migrate",
        ReleaseMode::Kill => "kill",
        ReleaseMode::Resume => "resume",
    }
}
