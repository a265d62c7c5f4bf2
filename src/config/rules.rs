//! Which cluster an application must come from, and which tenant it gets if it names none.

use anyhow::{Result, ensure};
use apportion_engine::{Mode, Registration, Tenants};
use serde::Deserialize;

/// A `*` at the end of a pattern stands for anything.
pub(super) fn matches(pattern: &str, text: &str) -> bool {
    pattern.strip_suffix('*').map_or(pattern == text, |prefix| text.starts_with(prefix))
}

/// A `[[tenant_rules]]` table.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rule {
    tenant: String,
    user: Option<String>,
    namespace: Option<String>,
    queue: Option<String>,
}

pub struct TenantRules(Vec<Rule>);

impl TenantRules {
    pub(super) fn new(rules: Vec<Rule>, tenants: &Tenants) -> Result<Self> {
        for name in rules.iter().map(|rule| rule.tenant.trim()) {
            ensure!(
                !name.is_empty() && tenants.get(name).is_some(),
                "[[tenant_rules]] names {name:?}, which is no tenant"
            );
        }
        Ok(Self(rules))
    }

    /// That of the first rule which fits, among those whose tenant the application may use.
    pub fn tenant_for(&self, who: &Registration, may_use: impl Fn(&str) -> bool) -> Option<&str> {
        let fits = |pattern: &Option<String>, text: Option<&str>| {
            pattern.as_ref().is_none_or(|pattern| text.is_some_and(|text| matches(pattern.trim(), text)))
        };
        let fitting = self.0.iter().filter(|rule| {
            fits(&rule.user, Some(&who.user))
                && fits(&rule.namespace, who.conf.get("spark.kubernetes.namespace"))
                && fits(&rule.queue, who.conf.queue())
        });
        fitting.map(|rule| rule.tenant.trim()).find(|tenant| may_use(tenant))
    }
}

/// How this cluster's drivers are told from those of another, whose executors would not use its capacity.
pub struct Identity {
    pub(super) name: Option<String>,
    pub(super) masters: Vec<String>,
}

impl Identity {
    pub fn check(&self, who: &Registration) -> Result<()> {
        const OTHER: &str = "the application is on another cluster than this coordinator's";
        let (is_managed, given) = (who.mode == Mode::Managed, who.conf.get("spark.apportion.cluster"));
        if let Some(name) = self.name.as_deref().map(str::trim).filter(|_| given.is_some() || !is_managed) {
            let given = given.unwrap_or_default();
            ensure!(
                given == name,
                "{OTHER}: spark.apportion.cluster is {given:?}, and cluster.name is {name:?}"
            );
        }
        let plain = |master: &str| master.trim().trim_end_matches('/').to_lowercase();
        let master = who.conf.get("spark.master").unwrap_or_default();
        ensure!(
            is_managed
                || self.masters.is_empty()
                || self.masters.iter().any(|ours| matches(&plain(ours), &plain(master))),
            "{OTHER}: spark.master is {master:?}, which is not among cluster.masters"
        );
        Ok(())
    }
}
