//! The tenant tree as the operator configured it, validated.

use std::collections::BTreeMap;

use crate::resources::{Amounts, Dimensions, MAX_DIMENSIONS};

/// The name of the tree's root, which stands for the whole cluster.
pub const CLUSTER: &str = "";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct TenantSpec {
    /// A path such as `analytics/notebooks`.
    pub name: String,
    pub max: Amounts,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum TenantError {
    #[error(
        "tenant name {0:?} must be letters, digits, '.', '_' and '-', with '/' between the parts of a path"
    )]
    Name(String),
    #[error("tenant {0} is listed twice")]
    Duplicate(String),
    #[error("at most {} resources can be capped besides executors, cores and memory", MAX_DIMENSIONS - 3)]
    TooManyResources,
}

#[derive(Clone, Debug)]
pub struct Tenants {
    /// By name, so a parent comes before its children. Holds the root and every parent that a path implies.
    specs: BTreeMap<String, TenantSpec>,
    dimensions: Dimensions,
}

impl Tenants {
    pub fn new(cluster_max: Amounts, listed: Vec<TenantSpec>) -> Result<Self, TenantError> {
        let mut specs =
            BTreeMap::from([(CLUSTER.to_owned(), TenantSpec { max: cluster_max, ..Default::default() })]);
        for spec in &listed {
            if !is_valid_name(&spec.name) {
                return Err(TenantError::Name(spec.name.clone()));
            }
            if specs.insert(spec.name.clone(), spec.clone()).is_some() {
                return Err(TenantError::Duplicate(spec.name.clone()));
            }
        }
        for name in listed.iter().flat_map(|spec| path_up(&spec.name)) {
            specs
                .entry(name.to_owned())
                .or_insert_with(|| TenantSpec { name: name.to_owned(), ..Default::default() });
        }
        let dimensions = Dimensions::new(specs.values().flat_map(|spec| spec.max.0.keys()));
        Ok(Self { dimensions: dimensions.ok_or(TenantError::TooManyResources)?, specs })
    }

    pub fn get(&self, name: &str) -> Option<&TenantSpec> {
        self.specs.get(name)
    }

    /// The root first, and each parent before its children.
    pub fn iter(&self) -> impl Iterator<Item = &TenantSpec> {
        self.specs.values()
    }

    pub(crate) fn dimensions(&self) -> &Dimensions {
        &self.dimensions
    }
}

/// `a/b`, then `a`, then the root.
pub fn path_up(name: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(name), |name| parent_of(name))
}

pub fn parent_of(name: &str) -> Option<&str> {
    (name != CLUSTER).then(|| name.rsplit_once('/').map_or(CLUSTER, |(parent, _)| parent))
}

fn is_valid_name(name: &str) -> bool {
    let allowed = |c: char| c.is_alphanumeric() || matches!(c, '.' | '_' | '-');
    name.len() <= 255 && name.split('/').all(|part| !part.is_empty() && part.chars().all(allowed))
}
