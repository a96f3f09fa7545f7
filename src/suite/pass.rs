//! What either runner is asked to do, and the records that it hands back.

use std::collections::BTreeMap;
use std::time::Duration;

use super::schedule::{Outcome, Overlap};
use super::verdict::{Death, Judgement};
use crate::capture::Evidence;
use crate::model::Status;
use crate::process::Capped;

#[derive(Clone, Copy, Debug)]
pub struct Quota {
    pub runs: u64,
    pub overlap: Overlap,
}

impl Quota {
    pub const ONCE: Self = Self {
        runs: 1,
        overlap: Overlap::Never,
    };
}

/// One go through some tests. The fixtures that they need run once, around them.
#[derive(Clone)]
pub struct Pass<'a> {
    pub tests: BTreeMap<usize, Quota>,
    /// No attempt starts later than this.
    pub duration: Option<Duration>,
    /// The seed for a test's nth attempt in this pass, from 0.
    pub seed: &'a dyn Fn(usize, u64) -> Option<u64>,
    pub jobs: Option<usize>,
    /// Gives up on a test that sets no timeout once it has taken far longer than it used to.
    pub impatient: bool,
}

pub fn unperturbed(_: usize, _: u64) -> Option<u64> {
    None
}

/// Delays hide a few bugs, so every fifth repeat has none.
pub fn perturbed(_: usize, nth: u64) -> Option<u64> {
    (nth % 5 != 4).then(|| fastrand::u32(1..).into())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Worth {
    Run,
    /// It timed out while starved of processor time, which proves nothing.
    Starved,
    /// It was stopped from outside, or is what a run's leftover processes went on to report.
    Aside,
    NeverStarted,
}

#[derive(Debug)]
pub struct Attempt {
    pub test: usize,
    pub worth: Worth,
    pub seed: Option<u64>,
    /// As ctest would have it, with no regard to reports.
    pub judgement: Judgement,
    pub elapsed: Duration,
    pub output: Capped,
    pub evidence: Evidence,
    /// If it failed, the tests that ran at the same time.
    pub beside: Vec<usize>,
    /// Whether it was free to run beside copies of itself.
    pub overlapped: bool,
    pub death: Death,
    /// Whether processes that it left running had to be killed.
    pub left_processes: bool,
}

impl Attempt {
    pub fn never_started(test: usize, judgement: Judgement) -> Self {
        Self {
            test,
            worth: Worth::NeverStarted,
            seed: None,
            judgement,
            elapsed: Duration::ZERO,
            output: Capped::default(),
            evidence: Evidence::default(),
            beside: Vec::new(),
            overlapped: false,
            death: Death::None,
            left_processes: false,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stop {
    No,
    /// Lets the running attempts finish, so that they leave no half-made files.
    Drain,
    Cancel,
}

/// What follows for a test from the status that the ledger gave its attempt.
pub fn outcome(worth: Worth, status: Option<Status>) -> Outcome {
    match status {
        None if worth == Worth::Starved => Outcome::Starved,
        Some(Status::Passed) => Outcome::Again,
        _ => Outcome::Enough,
    }
}

/// Told of every attempt. Says what follows for its test, and for the pass.
pub type Observer<'a> = &'a mut dyn FnMut(Attempt) -> (Outcome, Stop);
