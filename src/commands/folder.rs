//! A lane's folder under the output folder: its lock, and what it keeps between runs.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::PathBuf;

use super::args::Project;
use crate::model::{Emit, Failure, Finding, Problem, Results};
use crate::record::{self, RESULTS_FILE};
use crate::{build, capture, report};

/// Beside `results`, which may be the input of the merge.
pub const MERGED: &str = "merged";

#[derive(Clone)]
pub struct LaneFolder(PathBuf);

impl LaneFolder {
    pub fn new(project: &Project, lane: &str) -> Self {
        Self(project.out.join(lane))
    }

    /// The lanes in the output folder that these names may stand for. No names stand for all.
    pub fn existing(project: &Project, names: &[String]) -> Vec<String> {
        let entries = fs::read_dir(&project.out).into_iter().flatten().flatten();
        let lanes = entries.filter(|entry| entry.path().join("lock").exists());
        let is_named = |lane: &String| {
            names.is_empty()
                || names
                    .iter()
                    .any(|name| lane == name || lane.starts_with(&format!("{name}-")))
        };
        lanes
            .filter_map(|entry| entry.file_name().into_string().ok())
            .filter(is_named)
            .collect()
    }

    pub fn build(&self) -> PathBuf {
        self.0.join("build")
    }

    pub fn results(&self) -> PathBuf {
        self.0.join("results")
    }

    pub fn log(&self, name: &str) -> PathBuf {
        self.results().join("logs").join(name)
    }

    pub fn history(&self) -> PathBuf {
        self.0.join("history.json")
    }

    pub fn earlier(&self) -> Option<Results> {
        record::load(&self.results().join(RESULTS_FILE)).ok()
    }

    /// Takes the folder for one run, and clears away the last run's results and leftovers.
    pub async fn take(&self, emit: Emit<'_>) -> Result<File, Failure> {
        fs::create_dir_all(&self.0).map_err(|error| {
            Problem::io("create", &self.0, error).cure("name a writable folder with --out")
        })?;
        let is_ours = self.0.join("lock").exists();
        let lock = build::lock(&self.0.join("lock"), false, emit).await?;
        self.withdraw()?;
        let run = fs::read_to_string(self.0.join("run")).unwrap_or_default();
        run.parse().into_iter().for_each(capture::clear_after);
        let logs = self.log("");
        if is_ours {
            record::remove_all(&logs)?;
        }
        fs::create_dir_all(&logs).map_err(|error| Problem::io("create", &logs, error))?;
        Ok(lock)
    }

    /// Lets the next run clear up, should this one be killed.
    pub fn mark(&self, run: u32) -> Result<(), Problem> {
        record::replace_file(&self.0.join("run"), run.to_string())
    }

    /// For a lane whose turn may never come. One that another run holds is left to that run.
    pub fn withdraw_if_idle(&self) -> Result<(), Problem> {
        match File::open(self.0.join("lock")) {
            Ok(lock) if lock.try_lock().is_err() => Ok(()),
            _ => self.withdraw(),
        }
    }

    fn withdraw(&self) -> Result<(), Problem> {
        // A report that was merged from the earlier results is out of date with them.
        let merged = self.0.join(MERGED).join(RESULTS_FILE);
        if let Some(out) = self.0.parent().filter(|_| merged.exists()) {
            report::withdraw(out)?;
            record::remove_file(&merged)?;
        }
        record::remove_file(&self.results().join(RESULTS_FILE))?;
        report::withdraw(&self.results())
    }

    /// Writes every result file, or leaves none.
    pub fn publish(&self, results: &Results) -> Result<(), Problem> {
        let folder = self.results();
        let written = report::write(std::slice::from_ref(results), &folder)
            .and_then(|()| record::save(results, &folder));
        written.inspect_err(|_| drop(self.withdraw()))
    }

    /// Each finding as it last showed, since the run that looks for it replaces the results.
    pub fn sightings(&self) -> BTreeMap<String, Finding> {
        let json = fs::read(self.0.join("sightings.json")).unwrap_or_default();
        serde_json::from_slice(&json).unwrap_or_default()
    }

    /// Replayed seeds would inflate a rate, so then only new findings are added.
    pub fn remember(&self, findings: &[Finding], is_replay: bool) {
        if findings.is_empty() {
            return;
        }
        let mut all = self.sightings();
        for finding in findings {
            let is_better = |old: &Finding| !is_replay && finding.hits >= old.hits;
            if all.get(&finding.id).is_none_or(is_better) {
                let stacks = Vec::new();
                all.insert(
                    finding.id.clone(),
                    Finding {
                        stacks,
                        ..finding.clone()
                    },
                );
            }
        }
        let json = serde_json::to_vec(&all).unwrap_or_default();
        let _ = record::replace_file(&self.0.join("sightings.json"), json);
    }
}
