//! One application's page.

use apportion_engine::Time;
use apportion_engine::timeline::{Sample, Timeline};
use apportion_engine::usage::Activity;
use apportion_proto::{ApplicationStatus, Decision, Mode};
use askama::Template;
use axum::extract::Path;
use axum::response::Html;

use super::sign_in::Viewer;
use super::{Problem, page};
use crate::chart::Chart;
use crate::prose;

const SENTENCES: usize = 200;
const ACTIVITIES: [(Activity, &str); 6] = [
    (Activity::Starting, "starting"),
    (Activity::Busy, "busy"),
    (Activity::Idle, "idle"),
    (Activity::HoldsShuffle, "shuffle-pinned"),
    (Activity::HoldsCache, "cache-pinned"),
    (Activity::Leaving, "leaving"),
];

struct Span {
    x: f64,
    width: f64,
    activity: &'static str,
}

#[derive(Template)]
#[template(path = "application.html")]
struct ApplicationPage {
    app: ApplicationStatus,
    summary: Vec<String>,
    executors: Vec<String>,
    decisions: Vec<(&'static str, Vec<Decision>)>,
    has_failed: bool,
    backlog: Chart,
    counts: Chart,
    bars: Vec<(u32, Vec<Span>)>,
}

pub async fn show(
    Viewer { term, scope, .. }: Viewer,
    Path(key): Path<String>,
) -> Result<Html<String>, Problem> {
    let (explanation, timeline) = term.explain(scope, &key).await?;
    let (app, last) =
        (explanation.application.clone().unwrap_or_default(), timeline.samples.last().map(|last| last.0));
    let end = last.filter(|_| explanation.ending.is_some()).unwrap_or(Time(explanation.now));
    let chart = |most: u64, series: &[(&str, &str, Pick)]| {
        let values = |pick: Pick| timeline.samples.iter().map(move |(at, sample)| (*at, pick(sample)));
        let top =
            series.iter().flat_map(|series| values(series.2)).map(|(_, value)| value).max().unwrap_or(0);
        let mut chart = Chart::new(timeline.samples.first().map_or(end, |first| first.0)..end, top.min(most));
        chart.top_label += if top > most { "+" } else { "" };
        series.iter().for_each(|&(name, class, pick)| chart.add(name, class, values(pick)));
        chart
    };
    // A capped application may want hundreds, which would flatten the few that it has.
    let most_granted = timeline.samples.iter().map(|(_, sample)| sample.granted.max(sample.running)).max();
    let counts = chart(
        2 * u64::from(most_granted.unwrap_or(0)).max(2),
        &[
            ("running", "area busy", |sample| sample.running.into()),
            (if app.mode() == Mode::Observe { "would have" } else { "granted" }, "line colour-1", |sample| {
                sample.granted.into()
            }),
            ("wanted", "line cap", |sample| sample.wanted.into()),
        ],
    );
    page(ApplicationPage {
        summary: prose::summary(&explanation, &app),
        executors: prose::executors(&explanation).into_iter().take(SENTENCES).collect(),
        backlog: chart(u64::MAX, &[("pending tasks", "area colour-4", |sample| sample.pending_tasks)]),
        bars: bars(&timeline, &counts),
        decisions: prose::decisions(&explanation),
        has_failed: explanation.ending.as_ref().is_some_and(|ending| ending.failed),
        counts,
        app,
    })
}

type Pick = fn(&Sample) -> u64;

fn bars(timeline: &Timeline, scale: &Chart) -> Vec<(u32, Vec<Span>)> {
    let bars = timeline.bars.iter().map(|(id, bar)| {
        let ends = bar.iter().skip(1).map(|next| next.0).chain([scale.time.end]);
        let spans = bar.iter().zip(ends).filter_map(|(&(start, activity), end)| {
            let (_, activity) = ACTIVITIES.into_iter().find(|known| Some(known.0) == activity)?;
            Some(Span { x: scale.x(start), width: scale.x(end) - scale.x(start), activity })
        });
        (id.0, spans.collect())
    });
    bars.collect()
}
