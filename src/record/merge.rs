//! Shards to lanes. Pure.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::hash::Hash;
use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use indexmap::map::Entry;
use path_clean::PathClean;

use crate::model::{Finding, Problem, RESULTS_FORMAT, Results, Shard, TestResult, Verdict};

/// One result for each lane, by name. The paths of logs come to start at `folder`.
pub fn merge(found: Vec<(PathBuf, Results)>, folder: &Path) -> Vec<Results> {
    let mut lanes: BTreeMap<String, BTreeMap<_, Vec<(PathBuf, Results)>>> = BTreeMap::new();
    for (path, results) in found {
        let key = (results.shard.map(|s| s.index), results.started.clone());
        let lane = lanes.entry(results.lane.clone()).or_default();
        let alike = lane.entry(key).or_default();
        // A copy is the same experiment. A job that ran again is another, and both count.
        if alike.iter().all(|(_, other)| *other != results) {
            alike.push((path, results));
        }
    }
    let relocated = |(path, mut results): (PathBuf, Results)| {
        relocate(&mut results, path.parent().unwrap_or(&path), folder);
        results
    };
    lanes
        .into_values()
        .map(|parts| merge_lane(parts.into_values().flatten().map(relocated).collect()))
        .collect()
}

/// A lane that has no verdict of its own.
pub fn broken(lane: &str, problem: Problem) -> Results {
    Results {
        format: RESULTS_FORMAT,
        lane: lane.into(),
        verdict: Verdict::Broken,
        problem: Some(problem),
        ..Results::default()
    }
}

/// Whether these are the results of `--build-only`, which say nothing about the tests.
pub fn only_built(results: &Results) -> bool {
    results.verdict == Verdict::Passed && results.runner.is_empty() && results.tests.is_empty()
}

/// Rewrites the paths of logs, which start at the folder `from`, to start at `to`.
pub fn relocate(results: &mut Results, from: &Path, to: &Path) {
    let failures = results.tests.iter_mut().flat_map(|test| &mut test.failure);
    let logs = failures.map(|failure| &mut failure.log);
    for log in logs
        .chain(results.findings.iter_mut().map(|f| &mut f.log))
        .flatten()
    {
        *log = relative(&from.join(&log).clean(), to).display().to_string();
    }
}

/// The way from `start` to `path`. Both are absolute.
pub fn relative(path: &Path, start: &Path) -> PathBuf {
    let shared = path.iter().zip(start).take_while(|(a, b)| a == b).count();
    let up = start.iter().skip(shared).map(|_| "..".as_ref());
    up.chain(path.iter().skip(shared)).collect()
}

fn merge_lane(mut parts: Vec<Results>) -> Results {
    let gap = gap(&parts);
    // What a lane has only one of, it takes from a part that ran tests.
    parts.sort_by_key(only_built);
    let mut parts = parts.into_iter();
    let mut lane = parts.next().expect("a lane has a part");
    for part in parts {
        absorb(&mut lane, part);
    }
    lane.shard = None;
    let same_test = |test: &TestResult| (test.name.clone(), test.duplicate);
    fold(&mut lane.tests, same_test, add_test);
    fold(&mut lane.findings, |f| f.id.clone(), add_finding);
    lane.findings.iter_mut().for_each(tidy_finding);
    recount(&mut lane);
    // Shards run side by side, so a stage takes as long as its slowest shard.
    fold(
        &mut lane.stages,
        |time| time.stage as u8,
        |time, other| time.seconds = time.seconds.max(other.seconds),
    );
    lane.stages.sort_by_key(|time| time.stage as u8);
    fold(
        &mut lane.suppressions,
        |used| (used.file.clone(), used.line),
        |used, other| {
            used.matches = [used.matches, other.matches]
                .into_iter()
                .flatten()
                .reduce(u64::saturating_add)
        },
    );
    let seen: HashSet<_> = lane.findings.iter().map(|finding| &finding.id).collect();
    lane.not_seen.retain(|known| !seen.contains(&known.id));
    fold(&mut lane.not_seen, |known| known.id.clone(), |_, _| ());

    let idle = (lane.verdict == Verdict::Passed)
        .then(|| lane.idleness())
        .flatten();
    if let Some(problem) = gap.or(idle) {
        lane.verdict = lane.verdict.max(Verdict::Broken);
        match lane.problem {
            Some(_) => lane.notes.push(problem.cause),
            None => lane.problem = Some(problem),
        }
    }
    distinct(&mut lane.notes);
    lane
}

fn absorb(lane: &mut Results, part: Results) {
    lane.uninstrumented &= part.uninstrumented || only_built(&part);
    lane.verdict = lane.verdict.max(part.verdict);
    lane.signal = lane.signal.max(part.signal);
    lane.excluded = lane.excluded.max(part.excluded);
    match (&lane.problem, part.problem) {
        (Some(first), Some(other)) if first.cause != other.cause => lane.notes.push(other.cause),
        (None, other) => lane.problem = other,
        _ => {}
    }
    match (&mut lane.cache, part.cache) {
        (Some(cache), Some(other)) => {
            cache.hits += other.hits;
            cache.misses += other.misses;
        }
        (cache @ None, other) => *cache = other,
        _ => {}
    }
    lane.audit = lane.audit.take().or(part.audit);
    if lane.runner.is_empty() && !part.runner.is_empty() {
        (lane.runner, lane.toolchain) = (part.runner, part.toolchain);
    }
    lane.tests.extend(part.tests);
    lane.findings.extend(part.findings);
    lane.stages.extend(part.stages);
    lane.suppressions.extend(part.suppressions);
    lane.not_seen.extend(part.not_seen);
    lane.notes.extend(part.notes);
}

/// Why these parts may not cover the lane.
fn gap(parts: &[Results]) -> Option<Problem> {
    let tested: Vec<_> = parts.iter().filter(|part| !only_built(part)).collect();
    if tested.is_empty() {
        let problem = Problem::new("the lane was built, but there is no result of its tests");
        return Some(problem.cure("add the results of the jobs that ran with --no-build"));
    }
    let shards: Vec<Shard> = tested.iter().filter_map(|part| part.shard).collect();
    let count = shards.first()?.count;
    if let Some(other) = shards.iter().find(|shard| shard.count != count) {
        let cause = format!(
            "the shards disagree on their number: {count} and {}",
            other.count
        );
        return Some(Problem::new(cause).cure("merge the shards of one run only"));
    }
    let present: BTreeSet<_> = shards.iter().map(|shard| shard.index).collect();
    let missing = count as usize - present.len();
    if missing > 0 {
        let absent = (1..=count).filter(|index| !present.contains(index));
        let names: Vec<_> = absent.take(10).map(|i| format!("{i}/{count}")).collect();
        let cause = match missing {
            1 => format!("shard {} is missing", names[0]),
            2..=10 => format!("shards {} are missing", names.join(", ")),
            _ => format!("{missing} shards are missing: {}, ...", names.join(", ")),
        };
        return Some(
            Problem::new(cause).cure("check that every shard's job ran and uploaded its results"),
        );
    }
    let splits: HashSet<_> = shards.iter().filter_map(|shard| shard.split).collect();
    (splits.len() > 1).then(|| {
        Problem::new("the shards divided the tests differently, so some may not have run")
            .cure("give every shard the same commit, filters and earlier results")
    })
}

fn add_test(test: &mut TestResult, other: TestResult) {
    test.runs += other.runs;
    test.failures += other.failures;
    test.seconds += other.seconds;
    if other.status.weight(&other.reason) > test.status.weight(&test.reason) {
        test.status = other.status;
        test.reason = other.reason;
        test.failure = other.failure.or(test.failure.take());
    }
    test.findings.extend(other.findings);
    test.notes.extend(other.notes);
    distinct(&mut test.findings);
    distinct(&mut test.notes);
}

/// Leaves repeats in its lists, for one `tidy_finding` at the end.
pub(super) fn add_finding(finding: &mut Finding, mut other: Finding) {
    // The command that reproduces it must be that of a test that it fails.
    if other.status > finding.status {
        std::mem::swap(finding, &mut other);
    }
    finding.count += other.count;
    finding.hits += other.hits;
    finding.runs += other.runs;
    finding.tests.extend(other.tests);
    finding.seeds.extend(other.seeds);
}

pub(super) fn tidy_finding(finding: &mut Finding) {
    distinct(&mut finding.tests);
    fold(&mut finding.seeds, |s| (s.test.clone(), s.seed), |_, _| ());
}

/// A finding's rate also counts the runs in shards that never showed it.
fn recount(lane: &mut Results) {
    let mut runs: HashMap<&str, u64> = HashMap::new();
    for test in &lane.tests {
        for id in &test.findings {
            *runs.entry(id).or_default() += test.runs;
        }
    }
    for finding in &mut lane.findings {
        finding.runs = finding
            .runs
            .max(runs.get(&*finding.id).copied().unwrap_or(0));
    }
}

/// Adds each item to the first that has its key.
fn fold<T, K: Hash + Eq>(items: &mut Vec<T>, key: impl Fn(&T) -> K, add: impl Fn(&mut T, T)) {
    let mut folded = IndexMap::with_capacity(items.len());
    for item in items.drain(..) {
        match folded.entry(key(&item)) {
            Entry::Occupied(first) => add(first.into_mut(), item),
            Entry::Vacant(place) => drop(place.insert(item)),
        }
    }
    items.extend(folded.into_values());
}

fn distinct(items: &mut Vec<String>) {
    fold(items, String::clone, |_, _| ());
}
