//! What executors spend their time on.

use std::ops::{Index, IndexMut};

use serde::{Deserialize, Serialize};

use crate::ids::{AppId, ProfileId};
use crate::resources::Shape;
use crate::time::{Millis, Time};

/// Usage is kept by the hour.
pub const PERIOD: Millis = Millis::from_secs(3600);

/// Every charged executor has exactly one. The four in the middle are its time as a registered executor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Activity {
    Starting,
    Busy,
    Idle,
    /// Idle, with shuffle files and no cached block.
    HoldsShuffle,
    HoldsCache,
    /// Spark has dropped it, or never will use it, and its capacity is not known to be free.
    Leaving,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ByActivity<T>(pub [T; 6]);

impl<T> Index<Activity> for ByActivity<T> {
    type Output = T;

    fn index(&self, activity: Activity) -> &T {
        &self.0[activity as usize]
    }
}

impl<T> IndexMut<Activity> for ByActivity<T> {
    fn index_mut(&mut self, activity: Activity) -> &mut T {
        &mut self.0[activity as usize]
    }
}

/// Executor-milliseconds of one profile, all within one [`PERIOD`].
#[derive(Clone, Debug, PartialEq)]
pub struct Usage {
    pub app: AppId,
    pub profile: ProfileId,
    pub shape: Shape,
    pub period: Time,
    pub millis: ByActivity<u64>,
    /// The part of all that which its tenant held beyond its guarantee.
    pub borrowed_millis: u64,
    /// In observe mode, the part that the application would not have had if it were attached.
    pub avoidable_millis: u64,
    /// Where the meter stands after this. A new coordinator goes on from there.
    pub reading: Reading,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reading {
    pub at: Time,
    pub executors: ByActivity<u32>,
    /// The fraction of them that was borrowed.
    pub borrowed: f64,
    #[serde(default)]
    pub avoidable: u32,
}
