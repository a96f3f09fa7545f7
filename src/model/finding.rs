//! One bug, however many reports it caused.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub id: String,
    pub kind: String,
    pub status: FindingStatus,
    /// The first project frame past any wrappers, relative to the project's root.
    pub file: Option<String>,
    pub line: Option<u32>,
    pub tests: Vec<String>,
    /// The number of raw reports.
    pub count: u64,
    /// The function at `file` and `line`.
    #[serde(default)]
    pub function: Option<String>,
    /// What the sanitizer said, in one line.
    #[serde(default)]
    pub message: String,
    /// Every stack of the first report, the faulting accesses first.
    #[serde(default)]
    pub stacks: Vec<Stack>,
    /// The attempts that showed it.
    #[serde(default)]
    pub hits: u64,
    /// All attempts of the tests in `tests`: the rate is `hits` in `runs`.
    #[serde(default)]
    pub runs: u64,
    /// Some of the perturbed attempts that showed it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub seeds: Vec<Sighting>,
    /// A shell command, already quoted.
    #[serde(default)]
    pub reproduce: String,
    /// The first report's raw text, relative to the results folder.
    #[serde(default)]
    pub log: Option<String>,
    /// Why the baseline accepts it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

/// Ordered so that the worst of several is their maximum.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum FindingStatus {
    Expected,
    Known,
    #[default]
    New,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sighting {
    pub test: String,
    pub seed: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stack {
    /// Such as `Previous write of size 4 by thread T1`.
    pub title: String,
    /// Whether this stack is part of the bug (an access, a free), and not only background
    /// (where a thread or mutex was created). Brief views show only these.
    pub primary: bool,
    pub frames: Vec<Frame>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Frame {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub function: Option<String>,
    /// Relative to the project's root in a project frame.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub line: Option<u32>,
    /// The binary and offset, for a frame without a source file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub module: Option<String>,
    pub project: bool,
    /// The source around `line`, for the frame that places its stack.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<Excerpt>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Excerpt {
    pub first_line: u32,
    pub lines: Vec<String>,
}

/// An entry of `lanes-baseline.yaml`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct KnownFinding {
    pub id: String,
    #[serde(default)]
    pub kind: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub function: Option<String>,
    /// The lanes that showed it. It is known in every lane, but missed only by these.
    #[serde(default)]
    pub lanes: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}
