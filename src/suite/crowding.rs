//! Finds out whether a failure with no report came from the tests that ran beside it.
//!
//! The runs made here are not counted as the test's, and never turn a failure into a pass.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::engine::Engine;
use super::ledger::Ledger;
use super::pass::{self, Attempt, Pass, Quota, Stop, Worth};
use super::schedule::Overlap;
use crate::model::{Failure, Status};

/// Bounds on the time that explaining may take.
const EXPLAINING_TIME: Duration = Duration::from_secs(60);
const MOST_SUSPECTS: usize = 20;
const LONGEST_SUSPECT: Duration = Duration::from_secs(120);
const PROBE_TIME: Duration = Duration::from_secs(10);
const PROBE_RUNS: u64 = 40;
/// A seed fails again in most of its replays, but not in all.
const REPLAYS: u64 = 6;

const SEPARATE: &str = "give them one RESOURCE_LOCK, or set `serial: true` in `test.overrides`";

/// Whether this is a failure with no report, and had company.
pub fn is_suspect(ledger: &Ledger, attempt: &mut Attempt) -> bool {
    (attempt.overlapped || !attempt.beside.is_empty())
        && attempt.worth == Worth::Run
        && attempt.judgement.status.is_red()
        && ledger.judge(attempt) == attempt.judgement
}

pub struct Suspect {
    pub test: usize,
    seed: Option<u64>,
    elapsed: Duration,
    overlapped: bool,
    beside: BTreeSet<usize>,
}

impl Suspect {
    pub fn of(attempt: &Attempt) -> Self {
        Self {
            test: attempt.test,
            seed: attempt.seed,
            elapsed: attempt.elapsed,
            overlapped: attempt.overlapped,
            beside: attempt.beside.iter().copied().collect(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// It fails alone as well.
    Itself,
    /// Plain copies fail together, and not one at a time.
    Copies,
    /// It passed alone.
    Unclear,
}

/// Whether any run of the pass's one test does not pass.
async fn fails(
    engine: &Engine<'_>,
    ledger: &mut Ledger<'_>,
    pass: &Pass<'_>,
) -> Result<bool, Failure> {
    let mut failed = false;
    let mut observe = |mut attempt: Attempt| {
        let (worth, status) = (attempt.worth, ledger.judge(&mut attempt).status);
        failed |= status != Status::Passed && pass.tests.contains_key(&attempt.test);
        // A report counts, whichever run made it.
        (attempt.worth, attempt.elapsed) = (Worth::Aside, Duration::ZERO);
        attempt
            .evidence
            .findings
            .retain(|id, _| !ledger.findings.contains_key(id));
        attempt.evidence.suppressed.clear();
        ledger.record(attempt);
        (pass::outcome(worth, Some(status)), Stop::No)
    };
    engine.run(pass, &mut observe).await?;
    Ok(failed)
}

pub async fn cause(
    engine: &Engine<'_>,
    ledger: &mut Ledger<'_>,
    suspect: &Suspect,
) -> Result<Cause, Failure> {
    let probe = |runs, overlap| Pass {
        duration: Some(PROBE_TIME),
        impatient: true,
        jobs: if overlap == Overlap::Never {
            Some(1)
        } else {
            engine.jobs
        },
        ..engine.pass([(suspect.test, Quota { runs, overlap })])
    };
    let same_seed = |_, _| suspect.seed;
    let replay = probe(
        if suspect.seed.is_some() { REPLAYS } else { 1 },
        Overlap::Never,
    );
    if fails(
        engine,
        ledger,
        &Pass {
            seed: &same_seed,
            ..replay
        },
    )
    .await?
    {
        return Ok(Cause::Itself);
    }
    if !suspect.overlapped || !fails(engine, ledger, &probe(PROBE_RUNS, Overlap::Always)).await? {
        return Ok(Cause::Unclear);
    }
    let is_flaky = fails(engine, ledger, &probe(PROBE_RUNS, Overlap::Never)).await?;
    Ok(if is_flaky {
        Cause::Itself
    } else {
        Cause::Copies
    })
}

/// Says in the test's results what was found out.
pub fn annotate(engine: &Engine, ledger: &mut Ledger, suspect: &Suspect, cause: Cause) {
    if let Some(note) = note(engine, suspect, cause) {
        ledger.note(suspect.test, note);
    }
}

fn note(engine: &Engine, suspect: &Suspect, cause: Cause) -> Option<String> {
    let others = suspect
        .beside
        .iter()
        .filter(|&&other| other != suspect.test);
    let mut names: Vec<_> = others
        .map(|&other| engine.bench.tests[other].name.as_str())
        .collect();
    if names.len() > 8 {
        names.splice(8.., ["others"]);
    }
    names.extend(
        suspect
            .beside
            .contains(&suspect.test)
            .then_some("copies of itself"),
    );
    match cause {
        Cause::Itself => None,
        Cause::Unclear if names.is_empty() => None,
        Cause::Copies => Some(
            "It passes alone, but its copies cannot overlap: they fail together with no delays. \
             They may share a file, or need this machine's network. Give it a RESOURCE_LOCK."
                .into(),
        ),
        Cause::Unclear => Some(format!(
            "It passes alone. It failed beside {}. If they share a file or a port, {SEPARATE} \
             (for ports, `isolate: true` under `test` does it too). If not, it is flaky, and `lanes hunt` can show how often.",
            names.join(", ")
        )),
    }
}

/// Adds a note to each failure that does not happen alone.
pub async fn explain(
    engine: &Engine<'_>,
    ledger: &mut Ledger<'_>,
    suspects: Vec<Suspect>,
) -> Result<(), Failure> {
    let is_worth_it = |suspect: &&Suspect| {
        suspect.elapsed < LONGEST_SUSPECT && !engine.bench.tests[suspect.test].is_fixture()
    };
    let started = Instant::now();
    let suspects = suspects.iter().filter(is_worth_it).take(MOST_SUSPECTS);
    for suspect in suspects.take_while(|_| started.elapsed() < EXPLAINING_TIME) {
        let cause = cause(engine, ledger, suspect).await?;
        annotate(engine, ledger, suspect, cause);
    }
    Ok(())
}
