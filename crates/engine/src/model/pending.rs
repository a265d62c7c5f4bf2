//! Which tasks of a stage are pending.

use std::collections::BTreeMap;
use std::ops::Range;

/// A set of task indexes, kept as ranges, so that its size depends on the reports and not on how many tasks they claim.
#[derive(Clone, Debug)]
pub struct PendingTasks {
    /// The pending tasks at the end of the stage. Tasks mostly start in order, which only moves its start.
    tail: Range<u32>,
    /// The start and end of each range before `tail`. No two touch.
    before: BTreeMap<u32, u32>,
    count: u32,
}

impl PendingTasks {
    pub fn all(tasks: u32) -> Self {
        Self { tail: 0..tasks, before: BTreeMap::new(), count: tasks }
    }

    /// `ranges` may overlap, repeat, or reach past the stage's `tasks`.
    pub fn from_ranges(tasks: u32, mut ranges: Vec<Range<u32>>) -> Self {
        ranges.iter_mut().for_each(|range| range.end = range.end.min(tasks));
        ranges.retain(|range| !range.is_empty());
        ranges.sort_unstable_by_key(|range| range.start);
        ranges.dedup_by(|next, merged| {
            let touches = next.start <= merged.end;
            if touches {
                merged.end = merged.end.max(next.end);
            }
            touches
        });
        let count = ranges.iter().map(|range| range.end - range.start).sum();
        let tail = ranges.pop_if(|last| last.end == tasks).unwrap_or(tasks..tasks);
        Self { tail, before: ranges.into_iter().map(|range| (range.start, range.end)).collect(), count }
    }

    pub fn count(&self) -> u32 {
        self.count
    }

    /// How many ranges take memory.
    pub fn ranges(&self) -> usize {
        self.before.len()
    }

    /// Says whether the task was pending.
    pub fn remove(&mut self, index: u32) -> bool {
        if self.tail.contains(&index) {
            self.keep(self.tail.start..index);
            self.tail.start = index + 1;
        } else if let Some(range) = self.last_from(index).filter(|range| range.contains(&index)) {
            self.before.remove(&range.start);
            self.keep(range.start..index);
            self.keep(index + 1..range.end);
        } else {
            return false;
        }
        self.count -= 1;
        true
    }

    /// Says whether the task is one of the stage's, and was not pending.
    pub fn insert(&mut self, index: u32) -> bool {
        if index >= self.tail.start {
            return false;
        }
        let start = match self.last_from(index) {
            Some(range) if range.contains(&index) => return false,
            Some(range) if range.end == index => range.start,
            _ => index,
        };
        let end = self.before.remove(&(index + 1)).unwrap_or(index + 1);
        if end == self.tail.start {
            self.before.remove(&start);
            self.tail.start = start;
        } else {
            self.keep(start..end);
        }
        self.count += 1;
        true
    }

    /// The last range before `tail` that starts at or below `index`.
    fn last_from(&self, index: u32) -> Option<Range<u32>> {
        self.before.range(..=index).next_back().map(|(&start, &end)| start..end)
    }

    fn keep(&mut self, range: Range<u32>) {
        if !range.is_empty() {
            self.before.insert(range.start, range.end);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn it_behaves_as_a_set_of_indexes(
            tasks in 0..20u32,
            ranges in vec((0..24u32, 0..24u32).prop_map(|(start, end)| start..end), 0..6),
            steps in vec((any::<bool>(), 0..24u32), 0..60),
        ) {
            let mut set: BTreeSet<_> = ranges.iter().cloned().flatten().filter(|&index| index < tasks).collect();
            let mut pending = PendingTasks::from_ranges(tasks, ranges);
            for (inserts, index) in steps {
                if inserts {
                    prop_assert_eq!(pending.insert(index), index < tasks && set.insert(index));
                } else {
                    prop_assert_eq!(pending.remove(index), set.remove(&index));
                }
                prop_assert_eq!(pending.count() as usize, set.len());
                let runs = set.iter().filter(|&index| !set.contains(&(index + 1))).count();
                prop_assert!(pending.ranges() <= runs);
            }
        }
    }
}
