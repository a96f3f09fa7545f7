//! A lane with defaults, conditions, variables and the command line all applied.

use std::path::PathBuf;
use std::time::Duration;

use indexmap::IndexMap;
use regex::Regex;

use crate::model::Sanitizer;

pub type Map = IndexMap<String, String>;

/// Which compilers a lane wants. With no name and no paths, any will do.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct ToolchainSpec {
    /// `gcc`, `clang-19`, `gcc-toolset-13`, or a key of `toolchains`.
    pub name: Option<String>,
    /// Absolute paths, or names to look up on `PATH`.
    pub cc: Option<PathBuf>,
    pub cxx: Option<PathBuf>,
    /// What `-fuse-ld=` takes, or `default` for the compiler's own choice.
    pub linker: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Packages {
    pub apt: Vec<String>,
    pub dnf: Vec<String>,
    pub conda: Vec<String>,
}

#[derive(Clone, Debug, Default)]
pub struct Lane {
    /// Safe as a folder name.
    pub name: String,
    pub sanitizers: Vec<Sanitizer>,
    pub toolchain: ToolchainSpec,
    pub packages: Packages,
    pub build: Build,
    /// Sanitizer runtime options.
    pub options: Map,
    /// Absolute paths.
    pub suppressions: Vec<PathBuf>,
    pub wrappers: Vec<Regex>,
    pub test: Test,
    pub stress: Vec<Stress>,
}

#[derive(Clone, Debug, Default)]
pub struct Build {
    pub preset: Option<String>,
    /// The folder of the top `CMakeLists.txt`, where that is not the project's root. Absolute.
    pub source: Option<PathBuf>,
    pub kind: Option<String>,
    pub defines: Map,
    /// One argument each.
    pub flags: Vec<String>,
    /// Empty for the default target.
    pub targets: Vec<String>,
    pub jobs: Option<usize>,
}

#[derive(Clone, Debug, Default)]
pub struct Test {
    pub env: Map,
    /// A test runs if it matches `include`, and no `exclude_labels` or `exclude_names`.
    pub include: Matcher,
    pub exclude_labels: Vec<String>,
    pub exclude_names: Vec<Regex>,
    /// For tests that set none.
    pub timeout: Duration,
    pub timeout_scale: f64,
    pub jobs: Option<usize>,
    /// The bytes that one test's processes may hold.
    pub memory: Option<u64>,
    /// Whether each attempt has a loopback network of its own.
    pub isolate: Option<bool>,
    pub overrides: Vec<Override>,
}

/// Matches a test by any of `names` and any of `labels`. An empty list matches all.
#[derive(Clone, Debug, Default)]
pub struct Matcher {
    pub names: Vec<Regex>,
    pub labels: Vec<String>,
}

impl Matcher {
    pub fn matches(&self, name: &str, labels: &[String]) -> bool {
        (self.names.is_empty() || self.names.iter().any(|regex| regex.is_match(name)))
            && (self.labels.is_empty() || self.labels.iter().any(|label| labels.contains(label)))
    }
}

#[derive(Clone, Debug, Default)]
pub struct Override {
    pub matcher: Matcher,
    pub options: Map,
    pub env: Map,
    pub serial: Option<bool>,
    /// Kinds of report that are deliberate.
    pub expect: Vec<String>,
    pub preload: Option<bool>,
    /// Replaces the test's own timeout.
    pub timeout: Option<Duration>,
}

/// Ends after `repeat` runs of each test or after `duration`, whichever comes first.
#[derive(Clone, Debug, Default)]
pub struct Stress {
    pub matcher: Matcher,
    pub repeat: Option<u64>,
    pub duration: Option<Duration>,
    pub overlap: bool,
    pub perturb: bool,
}
