//! Turns a pass into the scheduler's jobs: their ties, their locks and the order to start in.

use std::collections::HashMap;
use std::time::Duration;

use super::admission::Need;
use super::bench::Bench;
use super::graph;
use super::history::Past;
use super::pass::{Pass, Quota};
use super::schedule::{Job, Overlap};
use crate::model::Problem;

/// A test this short ends before it can be measured.
const BRIEF_SECONDS: f32 = 0.05;

/// The cores that a test is taken to use until it has been measured.
pub fn expected_cores(past: Option<Past>) -> f64 {
    match past {
        // Above a half, what looks like sleep is mostly a wait for a core.
        Some(past) if past.seconds < BRIEF_SECONDS && past.cores < 0.5 => {
            past.cores.max(0.25).into()
        }
        Some(past) => past.cores.max(1.0).into(),
        None => 1.0,
    }
}

/// The tests of the pass with the fixtures that they need, and a job for each.
pub fn of(bench: &Bench, pass: &Pass) -> Result<(Vec<usize>, Vec<Job>), Problem> {
    let chosen: Vec<_> = pass.tests.keys().copied().collect();
    let members = graph::with_fixtures(&bench.tests, &chosen);
    let tests: Vec<_> = members.iter().map(|&index| &bench.tests[index]).collect();
    let (ties, order) = graph::ties(&tests)?;

    let mut lock_numbers = HashMap::new();
    let mut lock = |name| {
        let next = lock_numbers.len();
        *lock_numbers.entry(name).or_insert(next)
    };
    let mut jobs = Vec::with_capacity(members.len());
    for ((&index, test), tie) in members.iter().zip(&tests).zip(&ties) {
        let quota = pass.tests.get(&index).copied().unwrap_or(Quota::ONCE);
        let past = bench.past(index);
        let alone = bench.is_serial(index) || past.is_some_and(|past| past.starved);
        jobs.push(Job {
            runs: quota.runs,
            rank: 0,
            need: Need {
                processors: test.processors.min(pass.jobs.unwrap_or(usize::MAX)),
                alone,
                cores: expected_cores(past),
                sleeps: past.is_some_and(|past| past.seconds >= BRIEF_SECONDS && past.cores < 0.2),
                memory: past.map(|past| past.memory),
            },
            overlap: if alone || !test.locks.is_empty() {
                Overlap::Never
            } else {
                quota.overlap
            },
            after: tie.all().collect(),
            setups: tie.setups.clone(),
            locks: test.locks.iter().map(&mut lock).collect(),
            is_cleanup: !test.cleans_up.is_empty(),
        });
    }

    let mut ranked: Vec<_> = (0..members.len()).collect();
    let urgency: Vec<_> = members
        .iter()
        .map(|&index| urgency(bench, index, pass))
        .collect();
    ranked.sort_by(|&a, &b| {
        urgency[b]
            .partial_cmp(&urgency[a])
            .unwrap_or(std::cmp::Ordering::Equal)
    });
    for (rank, &position) in ranked.iter().enumerate() {
        jobs[position].rank = rank * 2 + 1;
    }
    // What an urgent test waits for is as urgent.
    for &position in order.iter().rev() {
        for first in ties[position].all() {
            jobs[first].rank = jobs[first].rank.min(jobs[position].rank & !1);
        }
    }
    Ok((members, jobs))
}

/// Recent failures, then what needs the machine to itself, then the longest. A test that has
/// never run may be long, and its timeout is the only hint.
fn urgency(bench: &Bench, index: usize, pass: &Pass) -> (bool, bool, f64, f32, Duration) {
    let (test, past) = (&bench.tests[index], bench.past(index));
    if pass.jobs == Some(1) {
        // Projects that run one test at a time often count on the order.
        return (false, false, test.cost, 0.0, Duration::ZERO);
    }
    let failed = past.is_some_and(|past| past.failed);
    let seconds = past
        .map(|past| past.seconds)
        .filter(|&seconds| seconds > 0.0);
    let hint = bench.timeout(index, pass);
    (
        failed,
        bench.is_serial(index),
        test.cost,
        seconds.unwrap_or(f32::MAX),
        hint,
    )
}
