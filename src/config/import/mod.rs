//! Turning another scheduler's queues into tenants.

mod yarn;
mod yunikorn;

use std::collections::BTreeMap;
use std::fmt;

use anyhow::{Context, Result};
use apportion_engine::Amounts;
use apportion_engine::units::Mib;
use serde_json::json;

use super::Config;
use super::values::Quantities;

/// One queue's settings: our keys, and their values in TOML. The root's name is empty.
#[derive(Default)]
struct Queue {
    name: String,
    settings: BTreeMap<&'static str, String>,
}

#[derive(Default)]
pub struct Import {
    /// Each before its children.
    queues: Vec<Queue>,
    /// What each rule looks at, the pattern, and the tenant.
    rules: Vec<(&'static str, String, String)>,
    pub left_behind: Vec<String>,
}

/// `total` is the cluster's size, as in `cores=400,memory=1600g`.
pub fn import(bytes: &[u8], total: Option<&str>) -> Result<Import> {
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    let total = total.map(parse_total).transpose().context("--total")?;
    let mut import = if text.trim_start().starts_with('<') {
        yarn::import(text.trim_start(), total.as_ref())
            .context("it cannot be read as a capacity-scheduler.xml")?
    } else {
        yunikorn::import(&text).context("it cannot be read as a YuniKorn queues.yaml")?
    };
    if let Some((root, total)) = import.queues.first_mut().zip(total) {
        root.set_amounts("max", &total);
    }
    if let Err(error) = Config::parse(&import.to_string()) {
        import.left_behind.push(format!("the result needs mending before it can be used: {error:#}"));
    }
    Ok(import)
}

fn parse_total(text: &str) -> Result<Amounts> {
    let pair =
        |pair: &str| pair.split_once('=').map(|(name, amount)| (name.trim().to_owned(), amount.to_owned()));
    let table: Option<BTreeMap<_, _>> = text.split(',').map(pair).collect();
    let table = table.context("expected a list such as cores=400,memory=1600g")?;
    Ok(Quantities::try_from(table).map_err(anyhow::Error::msg)?.0)
}

impl Queue {
    fn under(parent: &str, name: &str) -> Self {
        Self { name: format!("{parent}/{name}").trim_start_matches('/').to_owned(), ..Self::default() }
    }

    /// As both schedulers spell it.
    fn path(&self) -> String {
        format!("root.{}", self.name.replace('/', ".")).trim_end_matches('.').to_owned()
    }

    fn set_amounts(&mut self, key: &'static str, amounts: &Amounts) {
        let each = amounts.0.iter().map(|(name, &amount)| match name.as_str() {
            "memory" => format!(
                "memory = \"{}\"",
                if amount == 0 { "0m".to_owned() } else { Mib(amount).to_string() }
            ),
            "cores" | "executors" | "gpu" => format!("{name} = {amount}"),
            name => format!("{} = {amount}", json!(name)),
        });
        let each: Vec<_> = each.collect();
        self.settings.extend((!each.is_empty()).then(|| (key, format!("{{ {} }}", each.join(", ")))));
    }
}

impl fmt::Display for Import {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for line in &self.left_behind {
            writeln!(f, "# Not carried over: {}", line.replace(char::is_control, " "))?;
        }
        for queue in &self.queues {
            match queue.name.as_str() {
                "" => writeln!(f, "\n[cluster]\nadapter = \"none\"")?,
                name => writeln!(f, "\n[[tenants]]\nname = {}", json!(name))?,
            }
            queue.settings.iter().try_for_each(|(key, value)| writeln!(f, "{key} = {value}"))?;
        }
        self.rules.iter().try_for_each(|(key, pattern, tenant)| {
            writeln!(f, "\n[[tenant_rules]]\n{key} = {}\ntenant = {}", json!(pattern), json!(tenant))
        })
    }
}
