//! YARN's capacity-scheduler.xml.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use apportion_engine::{Amounts, units};

use super::{Import, Queue};

const PREFIX: &str = "yarn.scheduler.capacity.";
/// YARN rounds every container up to a multiple of it. The default is in MiB too.
const MINIMUM_ALLOCATION: &str = "yarn.scheduler.minimum-allocation-mb";
const DEFAULT_MINIMUM_ALLOCATION: u64 = 1024;
const DEEPEST: usize = 32;

/// What is read is taken out of `properties`, so the rest is what has no counterpart.
struct Reader {
    properties: BTreeMap<String, String>,
    import: Import,
}

enum Capacity {
    Percent(f64),
    Weight(f64),
    Absolute(Amounts),
}

pub fn import(text: &str, total: Option<&Amounts>) -> Result<Import> {
    let document = roxmltree::Document::parse(text)?;
    let property = |node: roxmltree::Node| {
        let field =
            |name| Some(node.children().find(|child| child.has_tag_name(name))?.text()?.trim().to_owned());
        Some((field("name")?, field("value").filter(|value| !value.is_empty())?))
    };
    let all: BTreeMap<_, _> = document.descendants().filter_map(property).collect();
    let properties: BTreeMap<_, _> = all
        .iter()
        .filter_map(|(key, value)| Some((key.strip_prefix(PREFIX)?.to_owned(), value.clone())))
        .collect();
    ensure!(properties.contains_key("root.queues"), "it has no {PREFIX}root.queues");

    let mut reader = Reader { properties, import: Import::default() };
    let total = total.cloned().unwrap_or_default();
    reader.read_queue(Queue::default(), &total, &total)?;
    reader.read_mappings();
    let Reader { properties, mut import } = reader;
    let step = match all.get(MINIMUM_ALLOCATION) {
        Some(mib) => {
            mib.parse().ok().with_context(|| format!("{MINIMUM_ALLOCATION} is {mib:?}, and not a number"))?
        }
        None => {
            import.left_behind.push(format!(
                "{MINIMUM_ALLOCATION}, which is not in this file. memory_step has its default: change it if \
                 yarn-site.xml has another value"
            ));
            DEFAULT_MINIMUM_ALLOCATION
        }
    };
    if let Some(root) = import.queues.first_mut().filter(|_| step > 0) {
        root.settings.insert("memory_step", format!("\"{}\"", units::Mib(step)));
    }
    import.left_behind.extend(properties.iter().map(|(key, value)| format!("{PREFIX}{key} = {value}")));
    Ok(import)
}

fn capacity(text: &str) -> Option<Capacity> {
    let Some(list) = text.strip_prefix('[') else {
        let number = |text: &str| text.trim().parse().ok().filter(|number: &f64| number.is_finite());
        return text.strip_suffix('w').map_or_else(
            || number(text).map(Capacity::Percent),
            |weight| number(weight).map(Capacity::Weight),
        );
    };
    let amount = |pair: &str| match pair.split_once('=').map(|(name, amount)| (name.trim(), amount.trim()))? {
        ("memory" | "memory-mb", size) => Some(("memory".to_owned(), units::parse_mib(size, "m").ok()?)),
        ("vcores", count) => Some(("cores".to_owned(), count.parse().ok()?)),
        (name, count) => Some((name.trim_start_matches("yarn.io/").to_owned(), count.parse().ok()?)),
    };
    Some(Capacity::Absolute(Amounts(list.strip_suffix(']')?.split(',').map(amount).collect::<Option<_>>()?)))
}

fn part(whole: &Amounts, percent: f64) -> Amounts {
    Amounts(
        whole
            .0
            .iter()
            .map(|(name, &amount)| (name.clone(), (amount as f64 * percent / 100.0) as u64))
            .collect(),
    )
}

impl Reader {
    /// Takes the property if `parse` can make something of it.
    fn take<T>(&mut self, queue: &Queue, key: &str, parse: impl Fn(&str) -> Option<T>) -> Option<T> {
        let key = format!("{}.{key}", queue.path());
        parse(self.properties.get(&key)?).inspect(|_| drop(self.properties.remove(&key)))
    }

    /// Percentages are of what the parent is `guaranteed`, and of its `max`. Both are empty where they are unknown.
    fn read_queue(&mut self, mut queue: Queue, guaranteed: &Amounts, max: &Amounts) -> Result<()> {
        let (mut guaranteed, mut max) = (guaranteed.clone(), max.clone());
        if queue.name.is_empty() {
            self.take(&queue, "capacity", |text| (text == "100").then_some(()));
        } else {
            guaranteed = self.read_capacity(&mut queue, &guaranteed)?;
            max = self.read_maximum(&mut queue, max);
            self.read_behaviour(&mut queue);
        }
        let limit = self.take(&queue, "max-parallel-apps", |text| text.parse::<u32>().ok());
        queue.settings.extend(limit.map(|limit| ("max_applications", limit.to_string())));
        self.take(&queue, "state", |state| state.eq_ignore_ascii_case("running").then_some(()));

        let (children, name) =
            (self.take(&queue, "queues", |list| Some(list.to_owned())), queue.name.clone());
        ensure!(name.matches('/').count() < DEEPEST, "its queues are more than {DEEPEST} deep");
        if children.is_none() {
            // Applications name a leaf by its last part, or by its whole path.
            let names = [name.rsplit('/').next().unwrap_or_default().to_owned(), queue.path()];
            self.import.rules.extend(names.map(|pattern| ("queue", pattern, name.clone())));
        }
        self.import.queues.push(queue);
        let children =
            children.iter().flat_map(|list| list.split(',')).map(str::trim).filter(|child| !child.is_empty());
        children
            .into_iter()
            .try_for_each(|child| self.read_queue(Queue::under(&name, child), &guaranteed, &max))
    }

    fn read_capacity(&mut self, queue: &mut Queue, parents: &Amounts) -> Result<Amounts> {
        let key = format!("{}.capacity", queue.path());
        let Some(text) = self.properties.remove(&key) else { return Ok(Amounts::default()) };
        let (weight, guaranteed) =
            match capacity(&text).with_context(|| format!("{PREFIX}{key} is {text:?}"))? {
                Capacity::Percent(percent) if !(0.0..=100.0).contains(&percent) => {
                    bail!("{PREFIX}{key} is {text:?}")
                }
                Capacity::Percent(percent) => {
                    let unknown = format!(
                        "{PREFIX}{key} as a guarantee: {text}% of what? Give --total. It is a weight only"
                    );
                    self.import.left_behind.extend(parents.0.is_empty().then_some(unknown));
                    (Some(percent), part(parents, percent))
                }
                Capacity::Weight(weight) => (Some(weight), Amounts::default()),
                Capacity::Absolute(amounts) => (None, amounts),
            };
        queue.settings.extend(weight.map(|weight| ("weight", weight.max(0.001).to_string())));
        queue.set_amounts("guaranteed", &guaranteed);
        Ok(guaranteed)
    }

    fn read_maximum(&mut self, queue: &mut Queue, parents: Amounts) -> Amounts {
        let own = |text: &str| match capacity(text)? {
            Capacity::Percent(percent) if !(0.0..100.0).contains(&percent) => Some(None),
            Capacity::Percent(percent) if !parents.0.is_empty() => Some(Some(part(&parents, percent))),
            Capacity::Absolute(amounts) => Some(Some(amounts)),
            Capacity::Percent(_) | Capacity::Weight(_) => None,
        };
        let own = self.take(queue, "maximum-capacity", own).flatten();
        own.inspect(|max| queue.set_amounts("max", max)).unwrap_or(parents)
    }

    fn read_behaviour(&mut self, queue: &mut Queue) {
        let order = self
            .take(queue, "ordering-policy", |name| ["fifo", "fair"].into_iter().find(|&known| known == name));
        queue.settings.extend(order.map(|order| ("order", format!("{order:?}"))));
        let is_firm = self.take(queue, "disable_preemption", |flag| flag.to_lowercase().parse::<bool>().ok());
        queue.settings.extend((is_firm == Some(true)).then(|| ("preemptible", "false".to_owned())));
    }

    /// They come after the rules for queues, since a queue that an application names wins in YARN too.
    fn read_mappings(&mut self) {
        for mapping in
            self.properties.remove("queue-mappings").iter().flat_map(|list| list.split(',')).map(str::trim)
        {
            let rule =
                mapping.strip_prefix("u:").and_then(|rest| rest.split_once(':')).and_then(|(user, queue)| {
                    let (.., tenant) =
                        self.import.rules.iter().find(|rule| rule.0 == "queue" && rule.1 == queue)?;
                    Some(("user", user.replace("%user", "*"), tenant.clone()))
                });
            match rule {
                Some(rule) => self.import.rules.push(rule),
                None => self.import.left_behind.push(format!("the queue mapping {mapping}")),
            }
        }
    }
}
