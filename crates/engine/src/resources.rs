//! Amounts of executors, cores, memory and named resources.

use std::collections::BTreeMap;
use std::fmt;
use std::iter::Sum;
use std::ops::{Add, Mul, Sub};

use serde::{Deserialize, Serialize};

use crate::units::Mib;

const EXECUTORS: &str = "executors";
const CORES: &str = "cores";
const MEMORY: &str = "memory";

/// The three above, and up to five names such as `gpu`.
pub const MAX_DIMENSIONS: usize = 8;

/// An amount of CPU, counted in thousandths of a core. It is written and stored as a number of cores, such as 2 or 0.25.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "f64", into = "f64")]
pub struct Cores(u64);

const THOUSANDTHS: u64 = 1000;

impl Cores {
    pub fn whole(cores: u32) -> Self {
        Self(u64::from(cores) * THOUSANDTHS)
    }

    pub fn thousandths(self) -> u64 {
        self.0
    }

    /// For Spark, and for whatever else knows only whole cores.
    pub fn rounded_up(self) -> u32 {
        u32::try_from(self.0.div_ceil(THOUSANDTHS)).unwrap_or(u32::MAX)
    }
}

impl From<f64> for Cores {
    fn from(cores: f64) -> Self {
        Self((cores * THOUSANDTHS as f64).round() as u64)
    }
}

impl From<Cores> for f64 {
    fn from(cores: Cores) -> Self {
        cores.0 as f64 / THOUSANDTHS as f64
    }
}

impl fmt::Display for Cores {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f64::from(*self).fmt(f)
    }
}

/// The size of one container.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shape {
    pub cores: Cores,
    /// Heap, overhead, off-heap and PySpark memory together.
    pub memory_mib: u64,
    pub other: BTreeMap<String, u32>,
}

impl Shape {
    /// As a cluster manager reserves it that hands memory out in steps. A step of 0 changes nothing.
    pub fn in_steps_of(self, step_mib: u64) -> Self {
        Self {
            memory_mib: self.memory_mib.checked_next_multiple_of(step_mib).unwrap_or(self.memory_mib),
            ..self
        }
    }
}

/// Amounts by resource name, as people write them. Memory is in MiB.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Amounts(pub BTreeMap<String, u64>);

impl<const N: usize> From<[(&str, u64); N]> for Amounts {
    fn from(amounts: [(&str, u64); N]) -> Self {
        Self(amounts.into_iter().map(|(name, amount)| (name.to_owned(), amount)).collect())
    }
}

impl Amounts {
    pub fn get(&self, resource: &str) -> Option<u64> {
        self.0.get(resource).copied()
    }
}

impl fmt::Display for Amounts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let each = self.0.iter().map(|(name, &amount)| Amount::new(name, amount).to_string());
        f.write_str(&each.collect::<Vec<_>>().join(", "))
    }
}

/// An amount of one resource, such as "4g memory".
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Amount {
    pub resource: String,
    pub amount: u64,
}

impl Amount {
    pub fn new(resource: &str, amount: u64) -> Self {
        Self { resource: resource.to_owned(), amount }
    }
}

impl fmt::Display for Amount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.resource.as_str(), self.amount) {
            (MEMORY, mib) => write!(f, "{} memory", Mib(mib)),
            (EXECUTORS, 1) => write!(f, "1 executor"),
            (CORES, 1) => write!(f, "1 core"),
            (name, amount) => write!(f, "{amount} {name}"),
        }
    }
}

/// Which resource each place of a [`Resources`] stands for.
#[derive(Clone, Debug)]
pub struct Dimensions(Vec<String>);

impl Default for Dimensions {
    fn default() -> Self {
        Self([EXECUTORS, CORES, MEMORY].map(String::from).to_vec())
    }
}

impl Dimensions {
    /// Says whether the resource has a dimension now. It has none if there are too many.
    pub fn add(&mut self, resource: &String) -> bool {
        if !self.0.contains(resource) && self.0.len() < MAX_DIMENSIONS {
            self.0.push(resource.clone());
        }
        self.0.contains(resource)
    }

    fn vector(&self, unlisted: u64, amount: impl Fn(&str) -> Option<u64>) -> Resources {
        Resources(std::array::from_fn(|at| self.0.get(at).and_then(|name| amount(name)).unwrap_or(unlisted)))
    }

    /// Only what is listed is capped.
    pub fn cap(&self, max: &Amounts) -> Resources {
        self.vector(u64::MAX, |name| Some(max.get(name)?.saturating_mul(scale(name))))
    }

    /// What is not listed is 0.
    pub fn floor(&self, amounts: &Amounts) -> Resources {
        self.vector(0, |name| Some(amounts.get(name)?.saturating_mul(scale(name))))
    }

    pub fn size_of(&self, shape: &Shape) -> Resources {
        self.vector(0, |name| match name {
            EXECUTORS => Some(1),
            CORES => Some(shape.cores.thousandths()),
            MEMORY => Some(shape.memory_mib),
            name => shape.other.get(name).map(|&amount| amount.into()),
        })
    }

    /// In the units that people write, rounded up.
    pub fn amounts(&self, resources: Resources) -> Amounts {
        let each = self.0.iter().zip(resources.0);
        Amounts(each.map(|(name, amount)| (name.clone(), amount.div_ceil(scale(name)))).collect())
    }

    pub fn nonzero_amounts(&self, resources: Resources) -> Amounts {
        if resources == Resources::ZERO {
            return Amounts::default();
        }
        Amounts(self.amounts(resources).0.into_iter().filter(|&(_, amount)| amount > 0).collect())
    }

    pub fn pick(&self, resources: Resources, resource: &str) -> u64 {
        let dimension = self.0.iter().position(|name| name == resource);
        dimension.map_or(0, |at| resources.0[at].div_ceil(scale(resource)))
    }

    pub fn amount(&self, resources: Resources, dimension: usize) -> Amount {
        let name = &self.0[dimension];
        Amount::new(name, resources.0[dimension].div_ceil(scale(name)))
    }
}

/// How many of the units in [`Resources`] make one of those that people write.
fn scale(resource: &str) -> u64 {
    if resource == CORES { THOUSANDTHS } else { 1 }
}

/// What the quota tree counts in: executors, thousandths of a core, MiB, and then the named resources. Arithmetic saturates.
#[derive(Clone, Copy, Debug, Default, Eq, PartialOrd, Ord)]
pub struct Resources([u64; MAX_DIMENSIONS]);

/// The derived one calls `memcmp`, which is slow for so few bytes.
impl PartialEq for Resources {
    fn eq(&self, other: &Self) -> bool {
        self.0.iter().zip(&other.0).fold(0, |differs, (ours, theirs)| differs | (ours ^ theirs)) == 0
    }
}

impl Resources {
    pub const ZERO: Self = Self([0; MAX_DIMENSIONS]);
    pub const UNLIMITED: Self = Self([u64::MAX; MAX_DIMENSIONS]);

    fn zip(self, other: Self, combine: impl Fn(u64, u64) -> u64) -> Self {
        Self(std::array::from_fn(|at| combine(self.0[at], other.0[at])))
    }

    pub fn least(self, other: Self) -> Self {
        self.zip(other, u64::min)
    }

    pub fn most(self, other: Self) -> Self {
        self.zip(other, u64::max)
    }

    pub fn has(self, dimension: usize) -> bool {
        self.0[dimension] > 0
    }

    pub fn get(self, dimension: usize) -> u64 {
        self.0[dimension]
    }

    /// Whether both have some of one resource.
    pub fn overlaps(self, other: Self) -> bool {
        self.least(other) != Self::ZERO
    }

    pub fn without_executors(mut self) -> Self {
        self.0[0] = 0;
        self
    }

    /// The dimensions that `self` takes some of, and that `guarantee` names.
    fn guaranteed_dimensions(self, guarantee: Self) -> impl Iterator<Item = usize> {
        (0..MAX_DIMENSIONS).filter(move |&at| self.has(at) && guarantee.has(at))
    }

    /// Whether a tenant that holds `held` is guaranteed `self` on top.
    pub fn is_within(self, guarantee: Self, held: Self) -> bool {
        let covered = |at: usize| held.0[at].saturating_add(self.0[at]) <= guarantee.0[at];
        self.guaranteed_dimensions(guarantee).map(covered).reduce(|all, one| all && one).unwrap_or(false)
    }

    /// How many of `self` a tenant that holds `held` is guaranteed on top.
    pub fn times_within(self, guarantee: Self, held: Self) -> u64 {
        let times = |at: usize| guarantee.0[at].saturating_sub(held.0[at]) / self.0[at];
        self.guaranteed_dimensions(guarantee).map(times).min().unwrap_or(0)
    }

    /// Whether a tenant that holds `held` could lose `self` and still have its guarantee.
    pub fn is_beyond(self, guarantee: Self, held: Self) -> bool {
        let kept = |at: usize| held.0[at].saturating_sub(self.0[at]) >= guarantee.0[at];
        self.guaranteed_dimensions(guarantee).map(kept).reduce(|any, one| any || one).unwrap_or(true)
    }

    /// Whether a tenant that holds `held` has more than its guarantee of a resource that `self` takes.
    pub fn is_partly_beyond(self, guarantee: Self, held: Self) -> bool {
        self.guaranteed_dimensions(guarantee).any(|at| held.0[at] > guarantee.0[at])
    }

    /// The part of `self` that is beyond `guarantee`, in whichever guaranteed resource that is most.
    pub fn fraction_beyond(self, guarantee: Self) -> f64 {
        let beyond = |at: usize| self.0[at].saturating_sub(guarantee.0[at]) as f64 / self.0[at] as f64;
        self.guaranteed_dimensions(guarantee).map(beyond).fold(0.0, f64::max)
    }

    /// With 0 in the dimensions that `other` has none of.
    pub fn only_in(self, other: Self) -> Self {
        self.zip(other, |own, other| if other > 0 { own } else { 0 })
    }

    /// The first dimension in which `self` is more than `capacity`.
    pub fn exceeds(self, capacity: Self) -> Option<usize> {
        (0..MAX_DIMENSIONS).find(|&at| self.0[at] > capacity.0[at])
    }

    pub fn fits(self, capacity: Self) -> bool {
        self.exceeds(capacity).is_none()
    }

    /// How many of `self` fit in `capacity`.
    pub fn times_in(self, capacity: Self) -> u64 {
        capacity
            .zip(self, |capacity, each| capacity.checked_div(each).unwrap_or(u64::MAX))
            .0
            .into_iter()
            .fold(u64::MAX, u64::min)
    }

    /// The largest fraction of any capped resource, or the number of executors where nothing is capped.
    pub fn dominant_share(self, cap: Self) -> f64 {
        let capped = self.0.into_iter().zip(cap.0).filter(|&(_, cap)| cap != u64::MAX);
        capped.map(|(used, cap)| used as f64 / cap.max(1) as f64).reduce(f64::max).unwrap_or(self.0[0] as f64)
    }
}

impl Add for Resources {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.zip(other, u64::saturating_add)
    }
}

impl Sum for Resources {
    fn sum<I: Iterator<Item = Self>>(each: I) -> Self {
        each.fold(Self::ZERO, Self::add)
    }
}

impl Sub for Resources {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.zip(other, u64::saturating_sub)
    }
}

impl Mul<u32> for Resources {
    type Output = Self;

    fn mul(self, count: u32) -> Self {
        Self(self.0.map(|each| each.saturating_mul(count.into())))
    }
}
