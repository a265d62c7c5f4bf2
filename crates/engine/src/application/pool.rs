//! What an application keeps for each resource profile, in any mode.

use super::meter::Meter;
use super::victims::Victims;
use crate::resources::{Dimensions, Resources, Shape};

#[derive(Clone, Debug, Default)]
pub struct Pool {
    /// Of the profile. A managed container has its own too.
    pub shape: Shape,
    /// `shape` in the quota tree's terms.
    pub size: Resources,
    /// Executors whose capacity is allocated to the pool, but is not free yet.
    pub pending: u32,
    pub victims: Victims,
    pub meter: Meter,
}

impl Pool {
    pub fn new(shape: &Shape, dimensions: &Dimensions) -> Self {
        Self { shape: shape.clone(), size: dimensions.size_of(shape), ..Self::default() }
    }
}
