//! `apportion explain`.

use anyhow::Result;
use apportion_proto::{ExplainRequest, ExplainResponse};
use serde_json::{Value, json};

use super::status::application_json;
use super::{admin, output};
use crate::prose::{self, word};

pub fn run(application: String, json: bool) -> Result<()> {
    let explanation = admin::call(async |client| client.explain(ExplainRequest { application }).await)?;
    if json {
        return output::print_json(&as_json(&explanation));
    }
    let mut parts = vec![
        prose::summary(&explanation, &explanation.application.clone().unwrap_or_default()),
        prose::executors(&explanation),
    ];
    for (heading, decisions) in prose::decisions(&explanation) {
        let lines =
            decisions.iter().map(|it| format!("{} UTC  It {}.", prose::date_and_time(it.at), it.message));
        parts.push([format!("{heading}:")].into_iter().chain(lines).collect());
    }
    let paragraph =
        |lines: Vec<String>| lines.iter().map(|line| output::printable(line)).collect::<Vec<_>>().join("\n");
    output::print(
        parts.into_iter().filter(|lines| !lines.is_empty()).map(paragraph).collect::<Vec<_>>().join("\n\n"),
    )
}

fn as_json(explanation: &ExplainResponse) -> Value {
    let holders = explanation
        .holders
        .iter()
        .map(|h| json!({ "id": h.application_id, "tenant": h.tenant, "amount": h.amount }));
    let executors = explanation.executors.iter().map(|e| {
        json!({ "id": e.id, "host": e.host, "node": e.node, "reason": word(e.reason().as_str_name()), "message": e.message, "goes_at": e.goes_at })
    });
    json!({
        "application": explanation.application.as_ref().map(application_json),
        "now": explanation.now,
        "holders": holders.collect::<Value>(),
        "held_by_others": explanation.held_by_others,
        "executors": executors.collect::<Value>(),
        "decisions": explanation.decisions.iter().map(|d| json!({ "at": d.at, "kind": word(d.kind().as_str_name()), "message": d.message })).collect::<Value>(),
        "peak_executors": explanation.peak_executors,
        "ending": explanation.ending.as_ref().map(|e| json!({ "started_at": e.started_at, "ended_at": e.ended_at, "reason": e.reason, "failed": e.failed })),
    })
}
