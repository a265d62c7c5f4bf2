//! YuniKorn's queues.yaml, by itself or in its ConfigMap.

use anyhow::{Context, Result};
use apportion_engine::Amounts;
use apportion_engine::units::MIB;
use serde_json::{Map, Value, json};

use super::{Import, Queue};

/// What is read is taken out of the tree, so the rest is what has no counterpart.
pub fn import(text: &str) -> Result<Import> {
    let mut tree: Value = serde_saphyr::from_str(text)?;
    if let Some(inner) = tree.pointer("/data/queues.yaml").and_then(Value::as_str) {
        tree = serde_saphyr::from_str(inner)?;
    }
    let mut partitions = take_list(&mut tree, "partitions").into_iter();
    let (mut partition, mut import) = (partitions.next().context("it has no partitions")?, Import::default());
    let mut tops = take_list(&mut partition, "queues");
    // YuniKorn adds the root if it is left out.
    let has_root = matches!(&tops[..], [only] if only["name"].as_str().is_some_and(|name| name.eq_ignore_ascii_case("root")));
    let root = tops.pop_if(|_| has_root).unwrap_or_else(|| json!({ "queues": tops }));
    read_queue(&mut import, Queue::default(), root)?;

    take(&mut partition, "name");
    leave(&mut import, "the partition", &partition);
    import.left_behind.extend(
        partitions.map(|other| format!("partition {}: a coordinator serves one cluster", other["name"])),
    );
    Ok(import)
}

fn take(object: &mut Value, key: &str) -> Option<Value> {
    object.as_object_mut()?.remove(key)
}

fn take_list(object: &mut Value, key: &str) -> Vec<Value> {
    take(object, key).and_then(|list| serde_json::from_value(list).ok()).unwrap_or_default()
}

fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), |text| text.trim().to_owned())
}

/// What is no count stays text, and is refused by name when the result is checked.
fn toml_count(text: &str) -> String {
    text.parse::<u32>().map_or_else(|_| json!(text).to_string(), |count| count.to_string())
}

fn leave(import: &mut Import, place: &str, rest: &Value) {
    let is_set =
        |value: &Value| !value.is_null() && value.as_object().is_none_or(|fields| !fields.is_empty());
    let fields = rest.as_object().into_iter().flatten().filter(|(_, value)| is_set(value));
    import.left_behind.extend(fields.map(|(key, value)| format!("{key} of {place}: {value}")));
}

fn read_queue(import: &mut Import, mut queue: Queue, mut fields: Value) -> Result<()> {
    let (path, children) = (queue.path(), take_list(&mut fields, "queues"));
    let mut resources = take(&mut fields, "resources").unwrap_or_default();
    for key in ["max", "guaranteed"].into_iter().take(if queue.name.is_empty() { 1 } else { 2 }) {
        queue.set_amounts(
            key,
            &amounts(take(&mut resources, key)).with_context(|| format!("{key} of {path}"))?,
        );
    }
    let limit = take(&mut fields, "maxapplications").map(|limit| text(&limit)).filter(|limit| limit != "0");
    queue.settings.extend(limit.map(|limit| ("max_applications", toml_count(&limit))));
    if !queue.name.is_empty() {
        read_properties(&mut queue, &mut fields);
        read_limits(&mut queue, &mut fields).with_context(|| format!("limits of {path}"))?;
    }
    ["name", "parent"].into_iter().for_each(|key| drop(take(&mut fields, key)));
    [&resources, &fields].into_iter().for_each(|rest| leave(import, &path, rest));

    let name = queue.name.clone();
    import
        .rules
        .extend((children.is_empty() && !name.is_empty()).then(|| ("queue", path.clone(), name.clone())));
    import.queues.push(queue);
    children.into_iter().try_for_each(|child| {
        let own = child.get("name").map(text).with_context(|| format!("a queue in {path} has no name"))?;
        read_queue(import, Queue::under(&name, &own), child)
    })
}

fn read_properties(queue: &mut Queue, fields: &mut Value) {
    let Some(properties) = fields.get_mut("properties").and_then(Value::as_object_mut) else { return };
    properties.retain(|key, value| {
        let setting = match (key.as_str(), text(value).to_lowercase().as_str()) {
            ("application.sort.policy", order @ ("fifo" | "fair")) => ("order", format!("{order:?}")),
            ("preemption.policy", "disabled") => ("preemptible", "false".to_owned()),
            _ => return true,
        };
        queue.settings.extend([setting]);
        false
    });
}

/// Only a limit that is the same for every user has a counterpart.
fn read_limits(queue: &mut Queue, fields: &mut Value) -> Result<()> {
    let Some(limits) = fields.get_mut("limits").and_then(Value::as_array_mut) else { return Ok(()) };
    for mut limit in
        limits.extract_if(.., |limit| limit["users"] == json!(["*"]) && limit["groups"].is_null())
    {
        queue.set_amounts("user_max", &amounts(take(&mut limit, "maxresources"))?);
        let applications =
            take(&mut limit, "maxapplications").map(|limit| text(&limit)).filter(|limit| limit != "0");
        queue.settings.extend(applications.map(|limit| ("user_max_applications", toml_count(&limit))));
    }
    if limits.is_empty() {
        take(fields, "limits");
    }
    Ok(())
}

/// Each is rounded down, to whole cores and MiB.
fn amounts(table: Option<Value>) -> Result<Amounts> {
    let table: Option<Map<String, Value>> = serde_json::from_value(table.unwrap_or_default())?;
    let amount = |(name, value): (String, Value)| {
        let amount =
            quantity(&text(&value)).with_context(|| format!("{name} is {value}, which is no quantity"))?;
        Ok(match name.as_str() {
            "vcore" | "cpu" => ("cores".to_owned(), amount as u64),
            "memory" => (name, amount as u64 / MIB),
            "pods" => ("executors".to_owned(), amount as u64),
            "nvidia.com/gpu" => ("gpu".to_owned(), amount as u64),
            _ => (name, amount as u64),
        })
    };
    Ok(Amounts(table.into_iter().flatten().map(amount).collect::<Result<_>>()?))
}

/// As Kubernetes reads it, where `G` is a power of 1000.
fn quantity(text: &str) -> Option<f64> {
    let digits = text.trim_end_matches(char::is_alphabetic);
    let (number, unit) =
        (digits.trim().parse::<f64>().ok().filter(|number| *number >= 0.0)?, text.strip_prefix(digits)?);
    let power = |units: [&str; 6]| units.iter().position(|known| *known == unit).map(|at| at as i32);
    let binary = power(["", "Ki", "Mi", "Gi", "Ti", "Pi"]).map(|power| number * 1024_f64.powi(power));
    let decimal = power(["", "k", "M", "G", "T", "P"]).map(|power| number * 1000_f64.powi(power));
    binary.or(decimal).or((unit == "m").then_some(number / 1000.0))
}
