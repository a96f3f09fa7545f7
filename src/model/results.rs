//! `results.json`: the record of one lane, from which every report is rendered.

use serde::{Deserialize, Serialize};

use super::{Exit, Finding, KnownFinding, Problem, Sanitizer};

pub const RESULTS_FORMAT: u32 = 1;
pub const UNINSTRUMENTED: &str = "no test started an instrumented program of this build";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Results {
    pub format: u32,
    pub lane: String,
    pub verdict: Verdict,
    pub tests: Vec<TestResult>,
    pub findings: Vec<Finding>,
    /// Why the lane is broken.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub problem: Option<Problem>,
    /// The signal that interrupted it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signal: Option<i32>,
    #[serde(default)]
    pub sanitizers: Vec<Sanitizer>,
    /// Such as `gcc 12.2.0`.
    #[serde(default)]
    pub toolchain: String,
    /// `native` or `ctest`; empty if no test was to run, as under `--build-only`.
    #[serde(default)]
    pub runner: String,
    /// RFC 3339, UTC.
    #[serde(default)]
    pub started: String,
    /// The project's root relative to its git repository's, where they differ.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub subfolder: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shard: Option<Shard>,
    #[serde(default)]
    pub stages: Vec<StageTime>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cache: Option<CacheStats>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub audit: Option<Audit>,
    /// No test started an instrumented program. Not set for tests that were picked by name.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub uninstrumented: bool,
    /// How many listed tests the lane's and the command line's filters left out.
    #[serde(default)]
    pub excluded: u64,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub suppressions: Vec<SuppressionUse>,
    /// This lane's baseline entries that did not show. They are not known to be fixed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub not_seen: Vec<KnownFinding>,
    /// Sentences that a reader of the verdict should know.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
}

impl Results {
    /// Why a green verdict would mean nothing. One shard may rightly be idle; a whole lane may not.
    pub fn idleness(&self) -> Option<Problem> {
        let is_quiet = |test: &TestResult| !test.status.is_red() && test.findings.is_empty();
        let (cause, cure) = if self.tests.is_empty() {
            (
                "no test ran",
                "check the lane's filters, and that the project builds its tests",
            )
        } else if self.is_all_skipped() {
            (
                "every test was skipped",
                "give the tests what they need to run: a skipped test checks nothing",
            )
        } else if self.uninstrumented && self.tests.iter().all(is_quiet) {
            (
                UNINSTRUMENTED,
                "make the tests run this build's programs, not installed ones; a host such as \
                 Python that loads this build's libraries needs `preload: true` in `test.overrides`",
            )
        } else {
            return None;
        };
        Some(Problem::new(cause).cure(cure))
    }

    /// Fixtures count only where they are all that was chosen.
    fn is_all_skipped(&self) -> bool {
        let has_others = self.tests.iter().any(|test| !test.fixture);
        self.tests.iter().all(|test| match test.status {
            Status::Skipped => test.findings.is_empty(),
            Status::Passed => test.fixture && has_others,
            _ => false,
        })
    }

    pub fn exit(&self) -> Exit {
        match self.verdict {
            Verdict::Passed => Exit::Clean,
            Verdict::Failed => Exit::Failed,
            Verdict::Broken => Exit::Broken,
            Verdict::Interrupted => Exit::Interrupted(self.signal.unwrap_or(2)),
        }
    }
}

/// Ordered so that the worst of several is their maximum.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Passed,
    Failed,
    #[default]
    Broken,
    Interrupted,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TestResult {
    pub name: String,
    pub status: Status,
    /// Every attempt, the first included.
    pub runs: u64,
    pub failures: u64,
    /// Ids of the findings that it showed, of any status.
    pub findings: Vec<String>,
    /// Tells tests of one name apart: 0 for the first that ctest lists, then 1, and so on.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub duplicate: u32,
    /// Whether it sets up or cleans up a fixture.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub fixture: bool,
    /// The time of all its attempts.
    #[serde(default)]
    pub seconds: f64,
    /// Why it did not pass, in one line.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The first attempt that failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<Box<FailedAttempt>>,
    /// Such as that it passes alone, with the cure.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
}

fn is_zero(number: &u32) -> bool {
    *number == 0
}

/// Ordered so that the worst of several is their maximum.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Status {
    /// It skipped itself, is disabled, or was cut short by a known finding.
    Skipped,
    Passed,
    /// It could not start (then it has a `failure`), or the run stopped before its turn.
    #[default]
    NotRun,
    Timeout,
    Failed,
}

/// How the reason of such a test starts.
pub const CUT_SHORT: &str = "cut short by the known finding";

impl Status {
    /// The heaviest of a test's attempts gives it its status. Having been cut short outweighs a pass.
    pub fn weight(self, reason: &Option<String>) -> u8 {
        match (self, reason) {
            (Self::NotRun, None) => 0,
            (Self::Skipped, Some(reason)) if reason.starts_with(CUT_SHORT) => 3,
            (Self::Skipped, _) => 1,
            (Self::Passed, _) => 2,
            (red, _) => 2 + red as u8,
        }
    }

    pub fn is_red(self) -> bool {
        self >= Self::NotRun
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FailedAttempt {
    /// Which of the test's attempts, from 1.
    pub run: u64,
    /// The seed of its schedule, if it was perturbed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seed: Option<u64>,
    /// The head and tail of what it printed. Any character may occur.
    pub output: String,
    /// Relative to the results folder.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub log: Option<String>,
    /// A shell command, already quoted.
    pub reproduce: String,
}

/// Part `index` of `count`, from 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shard {
    pub index: u32,
    pub count: u32,
    /// A digest of how the tests were divided. Shards that disagree may have missed tests.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub split: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Stage {
    Toolchain,
    Proof,
    Configure,
    Build,
    Audit,
    Test,
    Stress,
    Hunt,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct StageTime {
    pub stage: Stage,
    pub seconds: f64,
}

/// What the compiler cache did for this build alone.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CacheStats {
    pub tool: String,
    pub hits: u64,
    pub misses: u64,
}

/// How many of the project's translation units are instrumented.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Audit {
    pub total: u64,
    pub instrumented: u64,
    /// The source files of the others.
    pub missing: Vec<String>,
    /// Sources that define `malloc`, which the sanitizer then cannot watch.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub allocators: Vec<String>,
    /// Whether the objects call into the C++ library, which matters under MSan.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub cxx_library: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SuppressionUse {
    /// Relative to the project's root.
    pub file: String,
    pub line: u32,
    /// Such as `race:legacy_*`.
    pub entry: String,
    /// `None` where the runtime does not tell.
    pub matches: Option<u64>,
}
