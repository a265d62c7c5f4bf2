//! The tenant tree as the operator configured it, validated, with what each tenant inherits filled in.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::conf::{Ceilings, PolicyKind};
use crate::resources::{Amount, Amounts, Dimensions, MAX_DIMENSIONS};
use crate::time::Millis;

/// The name of the tree's root, which stands for the whole cluster.
pub const CLUSTER: &str = "";

/// How a tenant's applications of one priority are served.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Order {
    #[default]
    Fair,
    /// First come, first served.
    Fifo,
}

/// What becomes of a tenant's new applications that have a master of their own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Enforcement {
    #[default]
    Enforce,
    Observe,
}

/// One tenant as it is written. docs/tenants.md describes each field. It is stored.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TenantSpec {
    /// A path such as `analytics/notebooks`.
    pub name: String,
    pub max: Amounts,
    pub guaranteed: Amounts,
    pub lending_limit: Amounts,
    pub weight: Option<f64>,
    pub max_applications: Option<u32>,
    // A tenant that leaves out any of the rest takes its parent's.
    pub user_max: Option<Amounts>,
    pub user_max_applications: Option<u32>,
    pub mode: Option<Enforcement>,
    pub order: Option<Order>,
    pub policy: Option<PolicyKind>,
    pub preemptible: Option<bool>,
    pub migrate: Option<bool>,
    pub grace_period: Option<Millis>,
    pub queue_timeout: Option<Millis>,
    pub ceilings: Ceilings,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Tenant {
    pub spec: TenantSpec,
    pub user_max: Amounts,
    pub user_max_applications: Option<u32>,
    pub mode: Enforcement,
    pub order: Order,
    pub policy: PolicyKind,
    pub preemptible: bool,
    pub migrate: bool,
    pub grace_period: Millis,
    pub queue_timeout: Millis,
    pub ceilings: Ceilings,
    /// It is no longer configured. Its applications run to their end, and it takes no new one.
    pub retired: bool,
}

impl Tenant {
    fn new(spec: TenantSpec, parent: Option<&Self>) -> Self {
        Self {
            user_max: spec.user_max.clone().or(parent.map(|p| p.user_max.clone())).unwrap_or_default(),
            user_max_applications: spec
                .user_max_applications
                .or(parent.and_then(|p| p.user_max_applications)),
            mode: spec.mode.or(parent.map(|p| p.mode)).unwrap_or_default(),
            order: spec.order.or(parent.map(|p| p.order)).unwrap_or_default(),
            policy: spec.policy.or(parent.map(|p| p.policy)).unwrap_or_default(),
            preemptible: spec.preemptible.unwrap_or(true) && parent.is_none_or(|p| p.preemptible),
            migrate: spec.migrate.or(parent.map(|p| p.migrate)).unwrap_or(true),
            grace_period: spec
                .grace_period
                .or(parent.map(|p| p.grace_period))
                .unwrap_or(Millis::from_secs(120)),
            queue_timeout: spec
                .queue_timeout
                .or(parent.map(|p| p.queue_timeout))
                .unwrap_or(Millis::from_secs(3600)),
            ceilings: parent.map_or(spec.ceilings, |p| spec.ceilings.under(p.ceilings)),
            retired: false,
            spec,
        }
    }
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum TenantError {
    #[error(
        "tenant name {0:?} must be letters, digits, '.', '_' and '-', with '/' between the parts of a path"
    )]
    Name(String),
    #[error("tenant {0} is listed twice")]
    Duplicate(String),
    #[error("at most {} resources can be named besides executors, cores and memory", MAX_DIMENSIONS - 3)]
    TooManyResources,
    #[error("tenant {tenant} has weight {weight}, but a weight must be between 0.001 and 1000000")]
    Weight { tenant: String, weight: f64 },
    #[error("tenant {tenant} is guaranteed {guaranteed}, but its max is {max}")]
    GuaranteeAboveMax { tenant: String, guaranteed: Amount, max: Amount },
    #[error("the tenants in {parent} are guaranteed {sum} together ({parts}), but its {bound} is {limit}")]
    Oversubscribed { parent: String, sum: Amount, parts: Box<str>, bound: &'static str, limit: Amount },
    #[error("tenant {tenant} has a lending_limit of {limit}, but is guaranteed only {guaranteed}")]
    LendingAboveGuarantee { tenant: String, limit: Amount, guaranteed: Amount },
}

#[derive(Clone, Debug)]
pub struct Tenants {
    /// By name, so a parent comes before its children. Holds the root and every parent that a path implies.
    by_name: BTreeMap<String, Tenant>,
    dimensions: Dimensions,
}

impl Tenants {
    /// `cluster` is the root. Its name is not read.
    pub fn new(cluster: TenantSpec, listed: Vec<TenantSpec>) -> Result<Self, TenantError> {
        let mut specs =
            BTreeMap::from([(CLUSTER.to_owned(), TenantSpec { name: CLUSTER.to_owned(), ..cluster })]);
        for spec in &listed {
            check(spec)?;
            if specs.insert(spec.name.clone(), spec.clone()).is_some() {
                return Err(TenantError::Duplicate(spec.name.clone()));
            }
        }
        for name in listed.iter().flat_map(|spec| path_up(&spec.name)) {
            specs.entry(name.to_owned()).or_insert_with(|| TenantSpec::named(name));
        }
        check_guarantees(&specs)?;

        let mut dimensions = Dimensions::default();
        if !specs.values().flat_map(TenantSpec::limited_resources).all(|resource| dimensions.add(resource)) {
            return Err(TenantError::TooManyResources);
        }
        let mut tenants = Self { by_name: BTreeMap::new(), dimensions };
        specs.into_values().for_each(|spec| tenants.insert(spec, false));
        Ok(tenants)
    }

    fn insert(&mut self, spec: TenantSpec, retired: bool) {
        let parent = parent_of(&spec.name).and_then(|parent| self.get(parent));
        let tenant = Tenant { retired, ..Tenant::new(spec, parent) };
        self.by_name.insert(tenant.spec.name.clone(), tenant);
    }

    /// Makes sure that a tenant which still has applications exists, with the limits that it last had.
    pub(crate) fn keep(&mut self, name: &str, last_spec: &impl Fn(&str) -> TenantSpec) {
        let Some(parent) = parent_of(name) else { return };
        if self.get(name).is_some() {
            return;
        }
        self.keep(parent, last_spec);
        // Its guarantee may have been given to another.
        let spec = TenantSpec { guaranteed: Amounts::default(), ..last_spec(name) };
        // A resource that only it names is still capped, if there is a dimension left for that.
        for resource in spec.limited_resources() {
            self.dimensions.add(resource);
        }
        self.insert(spec, true);
    }

    pub(crate) fn specs(&self) -> Vec<TenantSpec> {
        self.iter().map(|tenant| tenant.spec.clone()).collect()
    }

    pub fn get(&self, name: &str) -> Option<&Tenant> {
        self.by_name.get(name)
    }

    /// The root first, and each parent before its children.
    pub fn iter(&self) -> impl Iterator<Item = &Tenant> {
        self.by_name.values()
    }

    /// The tenant, and then each one above it.
    pub fn path(&self, name: &str) -> impl Iterator<Item = &Tenant> {
        path_up(name).filter_map(|name| self.get(name))
    }

    pub(crate) fn dimensions(&self) -> &Dimensions {
        &self.dimensions
    }
}

impl TenantSpec {
    pub fn named(name: &str) -> Self {
        Self { name: name.to_owned(), ..Self::default() }
    }

    fn limited_resources(&self) -> impl Iterator<Item = &String> {
        [&self.max, &self.guaranteed].into_iter().chain(&self.user_max).flat_map(|amounts| amounts.0.keys())
    }
}

fn check(spec: &TenantSpec) -> Result<(), TenantError> {
    let tenant = spec.name.clone();
    let allowed = |c: char| c.is_alphanumeric() || matches!(c, '.' | '_' | '-');
    if tenant.len() > 255 || !tenant.split('/').all(|part| !part.is_empty() && part.chars().all(allowed)) {
        return Err(TenantError::Name(tenant));
    }
    if let Some(weight) = spec.weight.filter(|weight| !(0.001..=1e6).contains(weight)) {
        return Err(TenantError::Weight { tenant, weight });
    }
    for (resource, &limit) in &spec.lending_limit.0 {
        let guaranteed = spec.guaranteed.get(resource).unwrap_or(0);
        if limit > guaranteed || guaranteed == 0 {
            let [limit, guaranteed] = [limit, guaranteed].map(|amount| Amount::new(resource, amount));
            return Err(TenantError::LendingAboveGuarantee { tenant, limit, guaranteed });
        }
    }
    Ok(())
}

/// Guarantees must all be possible at once.
fn check_guarantees(specs: &BTreeMap<String, TenantSpec>) -> Result<(), TenantError> {
    // For each parent and resource, the nearest guarantees below it. Children come first.
    let mut below = BTreeMap::<&str, BTreeMap<&str, Vec<(&str, u64)>>>::new();
    for (name, spec) in specs.iter().rev() {
        let mut nearest = below.remove(name.as_str()).unwrap_or_default();
        for (&resource, parts) in &nearest {
            let sum = parts.iter().fold(0, |sum: u64, part| sum.saturating_add(part.1));
            let bounds = [("guarantee", spec.guaranteed.get(resource)), ("max", spec.max.get(resource))];
            if let Some((bound, Some(limit))) =
                bounds.into_iter().find(|(_, limit)| limit.is_some_and(|limit| sum > limit))
            {
                let parts = parts
                    .iter()
                    .rev()
                    .map(|&(name, amount)| format!("{name}: {}", Amount::new(resource, amount)));
                let parent =
                    if name == CLUSTER { "the cluster".to_owned() } else { format!("tenant {name}") };
                let [sum, limit] = [sum, limit].map(|amount| Amount::new(resource, amount));
                return Err(TenantError::Oversubscribed {
                    parent,
                    sum,
                    parts: parts.collect::<Vec<_>>().join(", ").into(),
                    bound,
                    limit,
                });
            }
        }
        for (resource, &amount) in &spec.guaranteed.0 {
            if let Some(max) = spec.max.get(resource).filter(|&max| amount > max) {
                let [guaranteed, max] = [amount, max].map(|amount| Amount::new(resource, amount));
                return Err(TenantError::GuaranteeAboveMax { tenant: name.clone(), guaranteed, max });
            }
            nearest.insert(resource, vec![(name, amount)]);
        }
        for (resource, parts) in nearest {
            parent_of(name).into_iter().for_each(|parent| {
                below.entry(parent).or_default().entry(resource).or_default().extend(&parts)
            });
        }
    }
    Ok(())
}

/// `a/b`, then `a`, then the root.
pub fn path_up(name: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(name), |name| parent_of(name))
}

pub fn parent_of(name: &str) -> Option<&str> {
    (name != CLUSTER).then(|| name.rsplit_once('/').map_or(CLUSTER, |(parent, _)| parent))
}
