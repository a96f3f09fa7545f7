//! What a running lane tells its reporters.

use std::time::Duration;

use super::{Results, Stage, Status};

#[derive(Clone, Debug)]
pub enum Event<'a> {
    LaneStarted {
        lane: &'a str,
    },
    StageStarted(Stage),
    /// The current stage ended. `summary` is a few words, such as `sccache 212/230 hits`.
    StageFinished {
        elapsed: Duration,
        ok: bool,
        summary: &'a str,
    },
    /// Steps of the build, or attempts of tests. A stage bounded by time has no `total`.
    /// May come thousands of times a second.
    Progress {
        done: u64,
        total: Option<u64>,
        failed: u64,
        /// What is happening now.
        doing: &'a str,
    },
    AttemptFinished {
        test: &'a str,
        /// From 1. A repeat that passes is not worth a line.
        run: u64,
        status: Status,
        elapsed: Duration,
        reason: Option<&'a str>,
    },
    Note(&'a str),
    Warning(&'a str),
    /// `folder` holds the result files; it is relative to the working directory where it can be.
    LaneFinished {
        results: &'a Results,
        folder: &'a std::path::Path,
    },
}

/// Where stages send their events.
pub type Emit<'a> = &'a dyn Fn(Event);

/// One row of `lanes doctor`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Check {
    /// Such as `C compiler`.
    pub subject: String,
    pub outcome: Outcome,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// What was found, such as a version and a path.
    Good(String),
    /// The lane works, but less well than it could.
    Warning(super::Problem),
    Bad(super::Problem),
}
