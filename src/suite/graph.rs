//! How fixtures and `DEPENDS` tie tests together.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::listing::Test;
use crate::model::Problem;

/// Looks up the positions of the tests that have any of some names.
fn index<'a>(
    tests: impl Iterator<Item = &'a Test>,
    names: impl Fn(&'a Test) -> &'a [String],
) -> impl Fn(&[String]) -> Vec<usize> {
    let mut found: HashMap<&str, Vec<usize>> = HashMap::new();
    for (position, test) in tests.enumerate() {
        for name in names(test) {
            found.entry(name).or_default().push(position);
        }
    }
    move |names| {
        let lists = names.iter().filter_map(|name| found.get(name.as_str()));
        lists.flatten().copied().collect()
    }
}

/// Adds the setups and cleanups that these tests need, even those that a filter left out.
pub fn with_fixtures(tests: &[Test], chosen: &[usize]) -> Vec<usize> {
    let setups = index(tests.iter(), |test| &test.sets_up);
    let cleanups = index(tests.iter(), |test| &test.cleans_up);
    let mut all: BTreeSet<_> = chosen.iter().copied().collect();
    let mut open = chosen.to_vec();
    while let Some(test) = open.pop().map(|index| &tests[index]) {
        if !test.disabled {
            let needed = setups(&test.requires)
                .into_iter()
                .chain(cleanups(&test.requires));
            open.extend(needed.filter(|&index| all.insert(index)));
        }
    }
    all.into_iter().collect()
}

/// One test's ties, as positions among the tests of a pass.
#[derive(Clone, Debug, Default)]
pub struct Ties {
    /// These must have passed.
    pub setups: Vec<usize>,
    /// These come first, by `DEPENDS`.
    pub depends: Vec<usize>,
    /// These come first, since this test cleans up after them.
    pub cleans: Vec<usize>,
}

impl Ties {
    pub fn all(&self) -> impl Iterator<Item = usize> {
        self.setups
            .iter()
            .chain(&self.depends)
            .chain(&self.cleans)
            .copied()
    }
}

/// The ties among these tests, and an order that honours them.
pub fn ties(tests: &[&Test]) -> Result<(Vec<Ties>, Vec<usize>), Problem> {
    let each = || tests.iter().copied();
    let named = index(each(), |test| std::slice::from_ref(&test.name));
    let setups = index(each(), |test| &test.sets_up);
    let users = index(
        each(),
        |test| if test.disabled { &[] } else { &test.requires },
    );
    let tie = |(position, test): (usize, &Test)| {
        // As in ctest, a name stands for the first test that has it.
        let first = |name| named(std::slice::from_ref(name)).first().copied();
        let mut cleans = [users(&test.cleans_up), setups(&test.cleans_up)].concat();
        cleans.retain(|&other| other != position);
        Ties {
            setups: if test.disabled {
                Vec::new()
            } else {
                setups(&test.requires)
            },
            depends: test.depends.iter().filter_map(first).collect(),
            cleans,
        }
    };
    let ties: Vec<_> = each().enumerate().map(tie).collect();

    let mut followers = vec![Vec::new(); tests.len()];
    for (position, tie) in ties.iter().enumerate() {
        tie.all().for_each(|first| followers[first].push(position));
    }
    let mut waits: Vec<_> = ties.iter().map(|tie| tie.all().count()).collect();
    let mut order: Vec<_> = (0..tests.len()).filter(|&each| waits[each] == 0).collect();
    let mut next = 0;
    while let Some(&first) = order.get(next) {
        for &follower in &followers[first] {
            waits[follower] -= 1;
            if waits[follower] == 0 {
                order.push(follower);
            }
        }
        next += 1;
    }
    match waits.iter().position(|&count| count > 0) {
        None => Ok((ties, order)),
        Some(stuck) => {
            let cause = format!("test `{}` waits for a cycle of tests", tests[stuck].name);
            Err(Problem::new(cause).cure("correct the DEPENDS and FIXTURES properties"))
        }
    }
}

/// For each test, whether it names another in `DEPENDS`, or is named.
pub fn chained(tests: &[Test]) -> Vec<bool> {
    let named = index(tests.iter(), |test| std::slice::from_ref(&test.name));
    let mut is_chained = vec![false; tests.len()];
    for (position, test) in tests
        .iter()
        .enumerate()
        .filter(|(_, test)| !test.is_fixture())
    {
        for first in named(&test.depends)
            .into_iter()
            .filter(|&first| !tests[first].is_fixture())
        {
            (is_chained[position], is_chained[first]) = (true, true);
        }
    }
    is_chained
}

/// Those of `leavers`, which leave processes running, that these tests depend on.
pub fn servers<'a>(
    tests: &[Test],
    chosen: impl Iterator<Item = &'a usize>,
    leavers: &HashSet<usize>,
) -> Vec<usize> {
    let mut open: Vec<_> = chosen
        .copied()
        .filter(|&test| !tests[test].depends.is_empty())
        .collect();
    if open.is_empty() || leavers.is_empty() {
        return Vec::new();
    }
    let named = index(tests.iter(), |test| std::slice::from_ref(&test.name));
    let mut before = BTreeSet::new();
    while let Some(test) = open.pop() {
        open.extend(
            named(&tests[test].depends)
                .into_iter()
                .filter(|&first| before.insert(first)),
        );
    }
    before
        .into_iter()
        .filter(|test| leavers.contains(test))
        .collect()
}

/// For each test that is tied to another, the first test of its group. The tests of a group
/// share a `TMPDIR`, a network and a shard.
pub fn groups(tests: &[Test]) -> Vec<Option<usize>> {
    fn root(parents: &mut [usize], mut at: usize) -> usize {
        while parents[at] != at {
            parents[at] = parents[parents[at]];
            at = parents[at];
        }
        at
    }
    let named = index(tests.iter(), |test| std::slice::from_ref(&test.name));
    let mut first_with_fixture = HashMap::new();
    let mut parents: Vec<_> = (0..tests.len()).collect();
    let mut is_tied = vec![false; tests.len()];
    for (position, test) in tests.iter().enumerate() {
        let fixtures = test
            .sets_up
            .iter()
            .chain(&test.cleans_up)
            .chain(&test.requires);
        let firsts = fixtures.map(|name| *first_with_fixture.entry(name).or_insert(position));
        for other in firsts.chain(named(&test.depends)) {
            let (one, two) = (root(&mut parents, position), root(&mut parents, other));
            parents[one.max(two)] = one.min(two);
            (is_tied[position], is_tied[other]) = (true, true);
        }
    }
    let group = |position: usize| is_tied[position].then(|| root(&mut parents, position));
    (0..tests.len()).map(group).collect()
}
