//! A replay's report as one page that needs no other file.

use apportion_engine::Time;
use askama::Template;

use super::report::{COLUMNS, Replayed, Report};
use crate::chart::Chart;

#[derive(Template)]
#[template(path = "replay.html")]
struct Page<'a> {
    report: &'a Report,
    columns: [&'a str; 5],
    logs: Vec<(&'a Replayed, Chart)>,
}

pub fn render(report: &Report) -> askama::Result<String> {
    Page { report, columns: COLUMNS, logs: report.logs.iter().map(|log| (log, chart(log))).collect() }
        .render()
}

fn chart(log: &Replayed) -> Chart {
    let runs = log
        .runs
        .iter()
        .zip(0..)
        .map(|(run, at)| (run.policy.as_str(), format!("line colour-{at}"), &run.timeline));
    let series: Vec<_> =
        [("recorded", "area faint".to_owned(), &log.timeline)].into_iter().chain(runs).collect();
    let (start, changes) = (Time(log.start), series.iter().flat_map(|series| series.2));
    let (length, top) = (changes.clone().map(|change| change.0).max(), changes.map(|change| change.1).max());
    let mut chart = Chart::new(start..start + length.unwrap_or_default(), top.unwrap_or(0).into());
    for (name, class, timeline) in &series {
        chart.add(name, class, timeline.iter().map(|&(after, count)| (start + after, count.into())));
    }
    chart
}
