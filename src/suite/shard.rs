//! Divides tests and repeats among shards, the same way on every machine.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, HashMap};

use super::listing::Test;
use crate::build::digest;
use crate::model::Shard;

pub struct Split {
    pub shard: Shard,
    /// For each chosen test, the shard that owns it, from 0.
    owners: HashMap<usize, u32>,
}

impl Split {
    /// Deals whole groups, the longest first, each to the shard with the least so far.
    pub fn new(
        shard: Shard,
        tests: &[Test],
        groups: &[Option<usize>],
        chosen: &[usize],
        seconds: &HashMap<String, f64>,
    ) -> Self {
        let millis = |test: usize| seconds.get(&tests[test].name).map(|s| (s * 1e3) as u64 + 1);
        let mut known: Vec<_> = chosen.iter().filter_map(|&test| millis(test)).collect();
        known.sort_unstable();
        let usual = known.get(known.len() / 2).copied().unwrap_or(1);

        let mut units: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
        for &test in chosen {
            units
                .entry(groups[test].unwrap_or(test))
                .or_default()
                .push(test);
        }
        // Names break ties, since discovery need not list tests in one order everywhere.
        let describe = |unit: Vec<usize>| {
            let cost: u64 = unit.iter().map(|&test| millis(test).unwrap_or(usual)).sum();
            let name = unit.iter().map(|&test| &tests[test].name).min();
            (Reverse(cost), name, unit)
        };
        let mut units: Vec<_> = units.into_values().map(describe).collect();
        units.sort();

        let count = shard.count.min(units.len() as u32);
        let mut loads: BinaryHeap<_> = (0..count).map(|index| Reverse((0, index))).collect();
        let (mut owners, mut record) = (HashMap::new(), String::new());
        for (Reverse(cost), name, unit) in units {
            let Reverse((load, owner)) = loads.pop().expect("there is a shard for any unit");
            loads.push(Reverse((load + cost, owner)));
            record += &format!("{owner} {} {name:?}\n", unit.len());
            owners.extend(unit.into_iter().map(|test| (test, owner)));
        }
        let split = u32::from_str_radix(&digest(record)[..8], 16).ok();
        let shard = Shard { split, ..shard };
        Self { shard, owners }
    }

    pub fn owns(&self, test: usize) -> bool {
        self.owners.get(&test) == Some(&(self.shard.index - 1))
    }

    /// This shard's part of a test's repeats. A tied test stays with its group.
    pub fn share(&self, test: usize, is_tied: bool, repeats: u64) -> u64 {
        if is_tied {
            return if self.owns(test) { repeats } else { 0 };
        }
        let count = u64::from(self.shard.count);
        let owner = self.owners.get(&test).copied().unwrap_or(0);
        let turn = (u64::from(self.shard.index - 1) + count - u64::from(owner)) % count;
        repeats / count + u64::from(turn < repeats % count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::suite::graph;

    fn splits(tests: &[Test], count: u32, seconds: &[(&str, f64)]) -> Vec<Split> {
        let seconds = seconds
            .iter()
            .map(|&(name, time)| (name.into(), time))
            .collect();
        let chosen: Vec<_> = (0..tests.len()).collect();
        let split = |index| {
            let shard = Shard {
                index,
                count,
                split: None,
            };
            Split::new(shard, tests, &graph::groups(tests), &chosen, &seconds)
        };
        (1..=count).map(split).collect()
    }

    fn named(count: usize) -> Vec<Test> {
        let test = |index| Test {
            name: format!("t{index}"),
            ..Test::default()
        };
        (0..count).map(test).collect()
    }

    #[test]
    fn every_test_and_repeat_has_one_shard_and_fixtures_stay_together() {
        let mut tests = named(7);
        tests[1].sets_up = vec!["db".into()];
        tests[4].requires = vec!["db".into()];
        for count in 1..10 {
            let splits = splits(&tests, count, &[]);
            for test in 0..7 {
                assert_eq!(splits.iter().filter(|split| split.owns(test)).count(), 1);
                let shares = splits.iter().map(|split| split.share(test, test == 4, 11));
                assert_eq!(shares.sum::<u64>(), 11);
            }
            assert!(splits.iter().all(|split| split.owns(1) == split.owns(4)));
        }
    }

    #[test]
    fn earlier_times_balance_the_shards_and_change_the_digest() {
        let tests = named(4);
        let timed = splits(
            &tests,
            2,
            &[("t0", 1.0), ("t1", 1.0), ("t2", 9.0), ("t3", 1.0)],
        );
        assert_eq!(
            [0, 1, 2, 3].map(|test| timed[0].owns(test)),
            [false, false, true, false]
        );
        assert_eq!(timed[0].shard.split, timed[1].shard.split);
        assert_ne!(timed[0].shard.split, splits(&tests, 2, &[])[0].shard.split);
    }
}
