//! The most that a tenant lets its applications' own settings be.

use super::Settings;
use crate::time::Millis;

#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(default)]
pub struct Ceilings {
    pub min_executors: Option<u32>,
    pub max_executors: Option<u32>,
    pub idle_timeout: Option<Millis>,
    pub cached_timeout: Option<Millis>,
    pub shuffle_timeout: Option<Millis>,
    pub priority: Option<i32>,
}

fn lower<T: Ord>(one: Option<T>, other: Option<T>) -> Option<T> {
    one.into_iter().chain(other).min()
}

fn capped<T: Ord + Copy>(value: T, ceiling: Option<T>) -> T {
    ceiling.map_or(value, |ceiling| value.min(ceiling))
}

impl Ceilings {
    /// A child can only tighten its parent's.
    pub(crate) fn under(self, parent: Self) -> Self {
        Self {
            min_executors: lower(self.min_executors, parent.min_executors),
            max_executors: lower(self.max_executors, parent.max_executors),
            idle_timeout: lower(self.idle_timeout, parent.idle_timeout),
            cached_timeout: lower(self.cached_timeout, parent.cached_timeout),
            shuffle_timeout: lower(self.shuffle_timeout, parent.shuffle_timeout),
            priority: lower(self.priority, parent.priority),
        }
    }

    pub(crate) fn apply(self, settings: Settings) -> Settings {
        let max = capped(settings.max, self.max_executors);
        let min = capped(settings.min.min(max), self.min_executors.filter(|_| settings.dynamic));
        Settings {
            min,
            max,
            // Unless something else raised it, the initial count is the minimum.
            initial: if settings.initial == settings.min {
                min
            } else {
                capped(settings.initial, self.max_executors)
            },
            idle_timeout: capped(settings.idle_timeout, self.idle_timeout),
            cached_timeout: capped(settings.cached_timeout, self.cached_timeout),
            shuffle_timeout: capped(settings.shuffle_timeout, self.shuffle_timeout),
            priority: capped(settings.priority, self.priority),
            ..settings
        }
    }
}

/// The keys whose values are `own`, and have become `capped`.
pub(crate) fn lowered_keys(own: &Settings, capped: &Settings) -> Vec<&'static str> {
    let keys = [
        (!own.dynamic && own.max != capped.max, "spark.executor.instances"),
        (own.dynamic && own.min != capped.min, "spark.dynamicAllocation.minExecutors"),
        (own.dynamic && own.max != capped.max, "spark.dynamicAllocation.maxExecutors"),
        (
            own.dynamic && own.idle_timeout != capped.idle_timeout,
            "spark.dynamicAllocation.executorIdleTimeout",
        ),
        (
            own.dynamic && own.cached_timeout != capped.cached_timeout,
            "spark.dynamicAllocation.cachedExecutorIdleTimeout",
        ),
        (
            own.dynamic && own.shuffle_timeout != capped.shuffle_timeout,
            "spark.dynamicAllocation.shuffleTracking.timeout",
        ),
        (own.priority != capped.priority, "spark.apportion.priority"),
    ];
    keys.into_iter().filter_map(|(is_lowered, key)| is_lowered.then_some(key)).collect()
}
