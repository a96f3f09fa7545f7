//! Flags that several commands share.

use std::num::{NonZeroU64, NonZeroUsize};
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;
use path_clean::PathClean;

use crate::matrix::duration;
use crate::model::{Failure, Problem};
use crate::suite::{Request, Runner, select};

#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Project")]
pub struct ProjectArgs {
    /// The project's root [default: the current folder]
    #[arg(short = 'C', value_name = "DIR", global = true)]
    pub root: Option<PathBuf>,
    /// The matrix [default: lanes.yaml in the project, else the built-in one]
    #[arg(long, value_name = "FILE", global = true)]
    pub matrix: Option<PathBuf>,
    /// The output folder [default: build-lanes in the project]
    #[arg(long, value_name = "DIR", global = true)]
    pub out: Option<PathBuf>,
}

/// Where things are. Every path is absolute.
#[derive(Clone, Debug)]
pub struct Project {
    pub root: PathBuf,
    /// Only if `--matrix` named one.
    pub matrix: Option<PathBuf>,
    pub out: PathBuf,
}

impl Project {
    /// As with `make -C`, a relative path on the command line starts at the project's root.
    pub fn path(&self, path: &Path) -> PathBuf {
        self.root.join(path).clean()
    }
}

impl ProjectArgs {
    pub fn locate(&self) -> Result<Project, Failure> {
        let given = self.root.as_deref().unwrap_or(Path::new("."));
        let root = given
            .canonicalize()
            .map_err(|error| Failure::Usage(Problem::io("open the project", given, error)))?;
        let out = self.out.as_deref().unwrap_or(Path::new("build-lanes"));
        Ok(Project {
            matrix: self.matrix.as_ref().map(|file| root.join(file).clean()),
            out: root.join(out).clean(),
            root,
        })
    }
}

/// Which lanes, and what overrides their settings.
#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Lanes")]
pub struct LaneArgs {
    /// The lanes [default: those of the workflow `pr`]
    #[arg(value_name = "LANE")]
    pub lanes: Vec<String>,
    /// Take the lanes, and their repeats and shards, from this workflow
    #[arg(long, value_name = "NAME")]
    pub workflow: Option<String>,
    /// Drop the lanes whose `paths` have not changed since this git revision
    #[arg(long, value_name = "REV")]
    pub changed_since: Option<String>,
    /// Use this toolchain in place of the lane's: gcc, clang-19, or one that the matrix defines
    #[arg(long, value_name = "NAME")]
    pub toolchain: Option<String>,
    /// Set a CMake cache variable
    #[arg(short = 'D', value_name = "KEY=VALUE", value_parser = define)]
    pub defines: Vec<(String, String)>,
}

/// Which of a lane's tests, and how they run.
#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Tests")]
pub struct TestArgs {
    /// Run only the tests whose names match, as with ctest
    #[arg(
        short = 'R',
        long = "tests-regex",
        value_name = "REGEX",
        allow_hyphen_values = true
    )]
    pub names: Vec<String>,
    /// Leave out the tests whose names match
    #[arg(
        short = 'E',
        long = "exclude-regex",
        value_name = "REGEX",
        allow_hyphen_values = true
    )]
    pub exclude_names: Vec<String>,
    /// Run only the tests with a label that matches; each -L must hold
    #[arg(short = 'L', long = "label-regex", value_name = "REGEX")]
    pub labels: Vec<String>,
    /// Leave out the tests with a label that matches
    #[arg(long = "exclude-label", alias = "label-exclude", value_name = "REGEX")]
    pub exclude_labels: Vec<String>,
    /// The limit for tests that set none: seconds, or a duration such as 5m
    #[arg(long, value_name = "TIME", value_parser = duration)]
    pub timeout: Option<Duration>,
    /// Never run more than N tests at once
    #[arg(short = 'j', long = "jobs", value_name = "N")]
    pub jobs: Option<NonZeroUsize>,
}

#[derive(Args, Clone, Debug, Default)]
pub struct RepeatArgs {
    /// The count for the lane's stress steps, or for every selected test where it has none
    #[arg(long, value_name = "N")]
    pub repeat: Option<NonZeroU64>,
}

/// How a lane is built and who starts its tests.
#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Build")]
pub struct BuildArgs {
    /// The CMake build tree [default: <out>/<lane>/build]
    #[arg(long, value_name = "DIR")]
    pub build_dir: Option<PathBuf>,
    /// Install what the lane needs and this machine lacks
    #[arg(long)]
    pub provision: bool,
    /// Test the build that is there
    #[arg(long)]
    pub no_build: bool,
    /// Who starts the tests
    #[arg(long, value_enum, default_value = "native", help_heading = "Tests")]
    pub runner: Runner,
}

impl TestArgs {
    pub fn request(&self, runner: Runner) -> Result<Request, Failure> {
        let compile = |flag, patterns| select::compile(flag, patterns).map_err(Failure::Usage);
        Ok(Request {
            filter: select::Filter {
                names: compile("-R", &self.names)?,
                exclude_names: compile("-E", &self.exclude_names)?,
                labels: compile("-L", &self.labels)?,
                exclude_labels: compile("--exclude-label", &self.exclude_labels)?,
            },
            runner,
            jobs: self.jobs.map(usize::from),
            timeout: self.timeout,
            ..Request::default()
        })
    }
}

fn define(text: &str) -> Result<(String, String), String> {
    match text.split_once('=') {
        Some((key, value)) if !key.is_empty() => Ok((key.into(), value.into())),
        _ => Err("expected KEY=VALUE".into()),
    }
}
