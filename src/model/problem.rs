//! Expected failures, each with its cause and its cure, and the exit codes.

use std::fmt;
use std::path::Path;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Problem {
    /// One sentence, without a full stop.
    pub cause: String,
    /// Lines to show as they are: a source excerpt, or a tool's errors.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cure: Option<String>,
    /// The file that has the whole story.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub log: Option<String>,
}

impl Problem {
    pub fn new(cause: impl Into<String>) -> Self {
        Self {
            cause: cause.into(),
            ..Self::default()
        }
    }

    /// A failed file operation. `action` is a verb such as `write`.
    pub fn io(action: &str, path: &Path, error: impl fmt::Display) -> Self {
        Self::new(format!("cannot {action} {}: {error}", path.display()))
    }

    pub fn detail(mut self, detail: impl Into<String>) -> Self {
        self.detail = Some(detail.into());
        self
    }

    pub fn cure(mut self, cure: impl Into<String>) -> Self {
        self.cure = Some(cure.into());
        self
    }

    pub fn log(mut self, log: &Path) -> Self {
        self.log = Some(log.display().to_string());
        self
    }
}

/// Why a command or a lane stopped early.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Failure {
    /// The command line, the matrix or another input file is wrong.
    Usage(Problem),
    /// The machine, the toolchain or the build is.
    Broken(Problem),
    Interrupted(i32),
}

impl From<Problem> for Failure {
    fn from(problem: Problem) -> Self {
        Self::Broken(problem)
    }
}

impl Failure {
    pub fn exit(&self) -> Exit {
        match self {
            Self::Usage(_) => Exit::Usage,
            Self::Broken(_) => Exit::Broken,
            Self::Interrupted(signal) => Exit::Interrupted(*signal),
        }
    }
}

/// Ordered so that the worst of several is their maximum.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Exit {
    Clean,
    Failed,
    Usage,
    Broken,
    /// Tells `git bisect run` that this commit cannot be judged.
    Skip,
    Interrupted(i32),
}

impl Exit {
    pub fn code(self) -> u8 {
        match self {
            Self::Clean => 0,
            Self::Failed => 1,
            Self::Usage => 2,
            Self::Broken => 3,
            Self::Skip => 125,
            Self::Interrupted(signal) => 128 + signal as u8,
        }
    }
}
