//! The figures and phrases that every report gives about a lane.

use std::collections::HashSet;

use super::text::{self, count};
use crate::model::{Finding, FindingStatus, Problem, Results, Status, TestResult, Verdict};
use crate::record;

/// Such as `tsan, shard 2/4`.
pub fn title(lane: &Results) -> String {
    let name = text::line(&lane.lane);
    match lane.shard {
        Some(shard) => format!("{name}, shard {}/{}", shard.index, shard.count),
        None => name,
    }
}

/// Such as `19 tests: 17 passed, 2 failed; 340 runs`.
pub fn tests(lane: &Results) -> String {
    if record::only_built(lane) {
        return "built only, no test ran".into();
    }
    let labels = [
        (Status::Passed, "passed"),
        (Status::Failed, "failed"),
        (Status::Timeout, "timed out"),
        (Status::NotRun, "not run"),
        (Status::Skipped, "skipped"),
    ];
    let parts = labels.iter().filter_map(|(status, label)| {
        let number = lane.tests.iter().filter(|t| t.status == *status).count();
        (number > 0).then(|| format!("{number} {label}"))
    });
    let mut phrase = match lane.tests.len() {
        0 => "no tests".into(),
        total => format!("{}: {}", count(total, "test"), list(parts)),
    };
    if lane.tests.iter().any(|test| test.runs > 1) {
        let runs: u64 = lane.tests.iter().map(|test| test.runs).sum();
        phrase += &format!("; {runs} runs");
    }
    if lane.excluded > 0 {
        phrase += &format!("; {} excluded", lane.excluded);
    }
    phrase
}

/// Such as `1 new finding, 2 known`.
pub fn findings<'a>(findings: impl IntoIterator<Item = &'a Finding>) -> String {
    use FindingStatus::{Expected, Known, New};
    let statuses: Vec<_> = findings.into_iter().map(|finding| finding.status).collect();
    let mut parts = Vec::new();
    for status in [New, Known, Expected] {
        let word = text::word(status);
        match statuses.iter().filter(|other| **other == status).count() {
            0 => {}
            number if parts.is_empty() => parts.push(count(number, &format!("{word} finding"))),
            number => parts.push(format!("{number} {word}")),
        }
    }
    if parts.is_empty() {
        return "no findings".into();
    }
    parts.join(", ")
}

/// Such as `build 41.2s, test 3.0s`.
pub fn times(lane: &Results) -> String {
    let stages = lane.stages.iter();
    list(stages.map(|time| format!("{} {}", text::word(time.stage), text::seconds(time.seconds))))
}

/// Such as `sccache 212/230 hits (92%)`. Nothing where nothing was compiled.
pub fn cache(lane: &Results) -> Option<String> {
    let cache = lane.cache.as_ref()?;
    let total = cache.hits + cache.misses;
    let percent = (cache.hits * 100).checked_div(total)?;
    let tool = text::line(&cache.tool);
    Some(format!("{tool} {}/{total} hits ({percent}%)", cache.hits))
}

pub fn audit(lane: &Results) -> Option<String> {
    let audit = lane.audit.as_ref()?;
    let units = count(audit.total, "translation unit");
    Some(format!("{} of {units} instrumented", audit.instrumented))
}

/// One line for each entry, those that never matched first.
pub fn suppressions(lane: &Results) -> Vec<String> {
    let mut entries: Vec<_> = lane.suppressions.iter().collect();
    entries.sort_by_key(|used| (used.matches.is_none(), used.matches != Some(0)));
    let lines = entries.into_iter().map(|used| {
        let matches = match used.matches {
            None => "the runtime does not count its matches".into(),
            Some(0) => "never matched".into(),
            Some(number) => format!("matched {}", count(number, "time")),
        };
        text::line(&format!(
            "{} ({}:{}): {matches}",
            used.entry, used.file, used.line
        ))
    });
    lines.collect()
}

/// The red tests that no new finding explains, but for those that never had their turn.
pub fn plain_failures(lane: &Results) -> Vec<&TestResult> {
    let new = lane
        .findings
        .iter()
        .filter(|f| f.status == FindingStatus::New);
    let new: HashSet<_> = new.map(|finding| &finding.id).collect();
    lane.tests
        .iter()
        .filter(|test| test.status.is_red())
        .filter(|test| test.status != Status::NotRun || test.failure.is_some())
        .filter(|test| !test.findings.iter().any(|id| new.contains(id)))
        .collect()
}

/// Why the lane could not judge the code.
pub fn problem(lane: &Results) -> Option<Problem> {
    lane.problem.clone().or_else(|| match lane.verdict {
        Verdict::Passed | Verdict::Failed => None,
        Verdict::Broken => Some(Problem::new("the lane is broken")),
        Verdict::Interrupted => Some(Problem::new("the lane was interrupted before its end")),
    })
}

/// The worst verdict. An empty plan has passed.
pub fn verdict(lanes: &[Results]) -> Verdict {
    let verdicts = lanes.iter().map(|lane| lane.verdict);
    verdicts.max().unwrap_or(Verdict::Passed)
}

/// A finding's file, relative to the repository, where GitHub looks for it.
pub fn repository_path(lane: &Results, file: &str) -> Option<String> {
    let root = std::path::Path::new(lane.subfolder.as_deref().unwrap_or_default());
    let path = path_clean::clean(root.join(file));
    (path.is_relative() && !path.starts_with("..")).then(|| path.display().to_string())
}

fn list(parts: impl Iterator<Item = String>) -> String {
    parts.collect::<Vec<_>>().join(", ")
}
