//! Runs one planned lane, and writes its results however it ends.

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::args::{BuildArgs, LaneArgs, Project};
use super::folder::LaneFolder;
use super::pipeline::Pipeline;
use crate::matrix::Job;
use crate::model::{Event, Exit, Failure, RESULTS_FORMAT, Results, Stages, Verdict};
use crate::record::{self, Baseline};
use crate::report::console::{self, Console};
use crate::suite::{Reproduce, Request};

/// One lane's work, as the command line has asked for it.
pub struct Order<'a> {
    pub project: &'a Project,
    pub job: &'a Job,
    pub lanes: &'a LaneArgs,
    pub build: &'a BuildArgs,
    /// Where `--build-dir` puts this lane's tree.
    pub build_dir: Option<PathBuf>,
    pub baseline: &'a Baseline,
    /// `None` to only build.
    pub request: Option<&'a Request>,
}

fn from_here(path: &Path) -> PathBuf {
    let here = std::env::current_dir().unwrap_or_default();
    path.strip_prefix(here).unwrap_or(path).into()
}

impl Order<'_> {
    pub fn folder(&self) -> LaneFolder {
        LaneFolder::new(self.project, &self.job.name)
    }

    pub fn reproduce(&self) -> Reproduce {
        let root = &self.project.root;
        let mut arguments = vec![self.job.name.clone()];
        let mut flag = |name: &str, value: String| arguments.extend([name.into(), value]);
        if from_here(root) != Path::new("") {
            flag("-C", from_here(root).display().to_string());
        }
        if let Some(matrix) = &self.project.matrix {
            flag(
                "--matrix",
                matrix
                    .strip_prefix(root)
                    .unwrap_or(matrix)
                    .display()
                    .to_string(),
            );
        }
        if let Some(toolchain) = &self.lanes.toolchain {
            flag("--toolchain", toolchain.clone());
        }
        for (key, value) in &self.lanes.defines {
            // The command goes into reports.
            let words = ["TOKEN", "SECRET", "PASSWORD", "CREDENTIAL", "_KEY"];
            let is_secret =
                value.len() > 5 && words.iter().any(|word| key.to_uppercase().contains(word));
            flag(
                "-D",
                format!("{key}={}", if is_secret { "..." } else { value }),
            );
        }
        Reproduce { arguments }
    }

    pub async fn carry_out(&self, console: &Console) -> Exit {
        let notes = RefCell::new(Vec::new());
        let emit = |event: Event| {
            if let Event::Note(note) | Event::Warning(note) = event
                && notes.borrow().len() < 100
                && !notes.borrow().iter().any(|other| other == note)
            {
                notes.borrow_mut().push(note.to_string());
            }
            console.emit(event);
        };
        emit(Event::LaneStarted {
            lane: &self.job.name,
        });
        let folder = self.folder();
        let _lock = match folder.take(&emit).await {
            Ok(lock) => lock,
            Err(failure) => {
                console::failure(&failure);
                return failure.exit();
            }
        };
        let mut results = self.blank_results();
        let stages = Stages::new(&emit);
        let outcome = Pipeline {
            order: self,
            stages: &stages,
        }
        .run(&mut results)
        .await;
        results.stages = stages.close();
        let mut exit = conclude(&mut results, outcome);
        results.notes = notes.take();

        let hunt = self.request.and_then(|request| request.hunt.as_ref());
        let is_replay = hunt.is_some_and(|hunt| hunt.seed.is_some() || hunt.finding.is_some());
        folder.remember(&results.findings, is_replay);
        if let Err(problem) = folder.publish(&results) {
            exit = exit.max(Exit::Broken);
            results.verdict = results.verdict.max(Verdict::Broken);
            results.problem.get_or_insert(problem);
        }
        let folder = &from_here(&folder.results());
        console.emit(Event::LaneFinished {
            results: &results,
            folder,
        });
        exit
    }

    fn blank_results(&self) -> Results {
        let root = &self.project.root;
        let repository = root.ancestors().find(|folder| folder.join(".git").exists());
        let subfolder = repository.map(|top| record::relative(root, top).display().to_string());
        Results {
            format: RESULTS_FORMAT,
            lane: self.job.name.clone(),
            started: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
            subfolder: subfolder.filter(|_| repository != Some(root)),
            shard: self.request.and_then(|request| request.shard),
            ..Results::default()
        }
    }
}

fn conclude(results: &mut Results, outcome: Result<(), Failure>) -> Exit {
    let outcome =
        crate::process::interrupted().map_or(outcome, |signal| Err(Failure::Interrupted(signal)));
    let exit = outcome.as_ref().err().map(Failure::exit);

    results.verdict = match outcome {
        Ok(()) if results.tests.iter().any(|test| test.status.is_red()) => Verdict::Failed,
        Ok(()) => Verdict::Passed,
        Err(Failure::Usage(problem) | Failure::Broken(problem)) => {
            results.problem = Some(problem);
            Verdict::Broken
        }
        Err(Failure::Interrupted(signal)) => {
            results.signal = Some(signal);
            Verdict::Interrupted
        }
    };
    exit.unwrap_or(results.exit())
}
