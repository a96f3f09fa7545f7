//! GitHub Actions: workflow commands, and keeping other text from becoming one.

use std::collections::HashSet;
use std::fs::OpenOptions;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::Regex;

use super::{brief, tally, text};
use crate::model::{FindingStatus, Problem, Results};

pub const END_GROUP: &str = "::endgroup::";

/// GitHub's limits: errors in a step, characters in one, and bytes in a step's summary.
const ANNOTATIONS: usize = 10;
const MESSAGE: usize = 4000;
const SUMMARY: u64 = 1 << 20;

pub fn is_active() -> bool {
    std::env::var_os("GITHUB_ACTIONS").is_some_and(|value| value == "true")
}

/// Breaks up `::name` at the start of a line, and `##[name]` anywhere. This is done in every
/// log, since a container hides from `lanes` that its output goes to a runner.
pub fn defuse(text: &str) -> String {
    static COMMAND: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"(?m)^([\s\p{Cf}]*:)\p{Cf}*(:)|(#\p{Cf}*#[a-z\p{Cf}]*)(\[)")
            .expect("a valid regex")
    });
    COMMAND.replace_all(text, "$1$3 $2$4").into_owned()
}

pub fn group(title: &str) -> String {
    format!("::group::{}", escape(title))
}

/// One for each broken lane, each new finding that is not `shown` yet, and each other failure.
pub fn annotations(lanes: &[Results], shown: &HashSet<String>) -> Vec<String> {
    let problems = lanes.iter().filter_map(|lane| {
        let title = format!("{} is broken", tally::title(lane));
        Some(problem(&title, lane.problem.as_ref()?))
    });
    let mut seen = HashSet::new();
    let findings = lanes
        .iter()
        .flat_map(|lane| lane.findings.iter().map(move |finding| (lane, finding)))
        .filter(|(_, finding)| finding.status == FindingStatus::New)
        .filter(|(_, finding)| !shown.contains(&finding.id) && seen.insert(&finding.id))
        .map(|(lane, finding)| {
            let mut properties = Vec::new();
            if let Some(file) = finding
                .file
                .as_ref()
                .and_then(|f| tally::repository_path(lane, f))
            {
                properties.push(("file", file));
                properties.extend(finding.line.map(|line| ("line", line.to_string())));
            }
            properties.push((
                "title",
                format!("{} {} ({})", finding.kind, finding.id, lane.lane),
            ));
            error(&properties, &brief::finding(finding, Path::new("")))
        });
    let failures = lanes.iter().flat_map(|lane| {
        tally::plain_failures(lane).into_iter().map(|test| {
            let title = format!("{} ({})", text::clip(&test.name, 200), lane.lane);
            let mut lines = vec![brief::why(test)];
            lines.extend(brief::failure(test, 10, Path::new("")));
            error(&[("title", title)], &lines)
        })
    });
    problems
        .chain(findings)
        .chain(failures)
        .take(ANNOTATIONS)
        .collect()
}

pub fn problem(title: &str, problem: &Problem) -> String {
    let mut lines = vec![text::line(&problem.cause)];
    lines.extend(brief::problem(problem));
    error(&[("title", title.into())], &lines)
}

fn error(properties: &[(&str, String)], lines: &[String]) -> String {
    let properties = properties.iter().map(|(key, value)| {
        let value = escape(&text::line(value));
        format!("{key}={}", value.replace(':', "%3A").replace(',', "%2C"))
    });
    let properties = properties.collect::<Vec<_>>().join(",");
    let message = text::shorten(brief::plain(lines), MESSAGE);
    format!("::error {properties}::{}", escape(&message))
}

fn escape(text: &str) -> String {
    defuse(text)
        .replace('%', "%25")
        .replace('\r', "%0D")
        .replace('\n', "%0A")
}

pub fn add_summary(markdown: &str) -> Result<(), Problem> {
    let Some(path) = std::env::var_os("GITHUB_STEP_SUMMARY").map(PathBuf::from) else {
        return Ok(());
    };
    let append = || {
        let mut file = OpenOptions::new().create(true).append(true).open(&path)?;
        // Past its limit, GitHub drops the whole summary.
        if file.metadata()?.len() + markdown.len() as u64 >= SUMMARY {
            return Err(std::io::Error::other("the step's summary is full"));
        }
        writeln!(file, "{markdown}")
    };
    append().map_err(|error| Problem::io("append to", &path, error))
}
