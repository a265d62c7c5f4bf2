//! The first page: the cluster over time, the tenant tree, and the applications.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use apportion_engine::{Time, path_up};
use apportion_proto::{ApplicationStatus, TenantStatus};
use askama::Template;
use axum::extract::Query;
use axum::response::Html;
use serde::Deserialize;

use super::sign_in::Viewer;
use super::{Problem, page};
use crate::chart::Chart;
use crate::prose;
use crate::server::trend::{KEPT, Point, RESOURCES};
use crate::store::Finished;

const ROWS: usize = 200;
const FINISHED_ROWS: usize = 20;
/// As many as the style has colours for. The rest are drawn as one.
const COLOURS: usize = 7;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Choice {
    /// Only this tenant and those below it.
    tenant: String,
    /// Only applications with this in their id, name or user.
    find: String,
    resource: String,
}

/// The first rows of a table, and how many it has in all.
struct Rows<T> {
    shown: Vec<T>,
    total: usize,
}

impl<T> FromIterator<T> for Rows<T> {
    fn from_iter<I: IntoIterator<Item = T>>(rows: I) -> Self {
        let mut rows = rows.into_iter();
        let shown: Vec<_> = rows.by_ref().take(ROWS).collect();
        Self { total: shown.len() + rows.count(), shown }
    }
}

#[derive(Template)]
#[template(path = "overview.html")]
struct Overview {
    choice: Choice,
    chart: Chart,
    tenants: Rows<TenantStatus>,
    waiting: Rows<ApplicationStatus>,
    others: Rows<ApplicationStatus>,
    finished: Vec<Finished>,
    /// What a tenant's whole bar stands for.
    scale: u64,
}

impl Overview {
    fn percent(&self, amounts: &BTreeMap<String, u64>) -> Option<f64> {
        amounts
            .get(&self.choice.resource)
            .map(|&amount| (amount as f64 * 100.0 / self.scale as f64).min(100.0))
    }
}

fn is_under(tenant: &str, top: &str) -> bool {
    path_up(tenant).any(|name| name == top)
}

pub async fn show(
    Viewer { term, scope, .. }: Viewer,
    Query(mut choice): Query<Choice>,
) -> Result<Html<String>, Problem> {
    let (status, now) = (
        term.status(scope.clone()).await?,
        scope.charged(&term.coordinator).with_engine(|now, _| now).await?,
    );
    let finished = term
        .store
        .recently_finished(FINISHED_ROWS, |tenant| scope.covers(tenant) && is_under(tenant, &choice.tenant))
        .await?;
    let tenants = status
        .cluster
        .into_iter()
        .chain(status.tenants)
        .filter(|tenant| is_under(&tenant.name, &choice.tenant));
    let tenants: Vec<_> = tenants.collect();

    let top = tenants.first().cloned().unwrap_or_default();
    let position = |test: &dyn Fn(&str) -> bool| RESOURCES.into_iter().position(test);
    let resource = position(&|name| name == choice.resource)
        .or_else(|| position(&|name| top.max.contains_key(name)))
        .unwrap_or(0);
    choice.resource = RESOURCES[resource].to_owned();
    let chart = stack(&term.trend.points(), now, &top, &tenants, resource);

    let find = choice.find.trim().to_lowercase();
    let is_found = |app: &ApplicationStatus| {
        [&app.application_id, &app.name, &app.user].iter().any(|text| text.to_lowercase().contains(&find))
    };
    let applications =
        status.applications.into_iter().filter(|app| is_under(&app.tenant, &choice.tenant) && is_found(app));
    let (waiting, mut others): (Vec<_>, Vec<_>) = applications.partition(|app| app.wait.is_some());
    others.sort_by_key(|app| Reverse(app.running));
    let (scale, tenants) = (chart.top, tenants.into_iter().collect());
    page(Overview {
        choice,
        chart,
        tenants,
        waiting: Rows::from_iter(waiting),
        others: Rows::from_iter(others),
        finished,
        scale,
    })
}

/// One layer for each of the highest tenants below `top` that the viewer sees, and `top`'s cap.
fn stack(
    points: &[(Time, Point)],
    now: Time,
    top: &TenantStatus,
    seen: &[TenantStatus],
    resource: usize,
) -> Chart {
    let mut layers = BTreeMap::<&str, Vec<u64>>::new();
    for tenant in seen.iter().filter(|tenant| tenant.name != top.name || seen.len() == 1) {
        if !path_up(&tenant.name).any(|name| layers.contains_key(name)) {
            layers.insert(&tenant.name, vec![0; points.len()]);
        }
    }
    for (at, (_, point)) in points.iter().enumerate() {
        point.iter().for_each(|(tenant, used)| {
            layers.get_mut(&**tenant).into_iter().for_each(|layer| layer[at] = used[resource])
        });
    }
    let mut layers: Vec<_> = layers.into_iter().collect();
    layers.sort_by_key(|(_, layer)| Reverse(layer.iter().max().copied()));
    let rest = layers.split_off(layers.len().min(COLOURS));
    layers.sort_by_key(|&(name, _)| name);
    layers.extend((!rest.is_empty()).then(|| {
        ("others", (0..points.len()).map(|at| rest.iter().map(|(_, layer)| layer[at]).sum()).collect())
    }));

    let mut heights = vec![0; points.len()];
    for (_, layer) in &mut layers {
        heights.iter_mut().zip(&*layer).for_each(|(height, amount)| *height += amount);
        layer.clone_from(&heights);
    }
    let (name, start) = (RESOURCES[resource], points.first().map_or(now, |first| first.0));
    let cap = top.max.get(name).copied();
    let mut chart = Chart::new(
        start.max(Time(now.0.saturating_sub(KEPT.0)))..now,
        heights.into_iter().chain(cap).max().unwrap_or(0),
    );
    chart.top_label = prose::amount(name, chart.top);
    // The tallest first, so that each is drawn over the one that includes it.
    for (colour, (tenant, layer)) in layers.into_iter().enumerate().rev() {
        chart.add(tenant, &format!("area colour-{colour}"), points.iter().map(|point| point.0).zip(layer));
    }
    cap.into_iter().for_each(|cap| chart.add("cap", "line cap", [(start, cap)].into_iter()));
    chart
}
