//! What the console says when lanes have ended. Pure.

use std::path::Path;

use console::{Color, style};

use super::text::{self, clip, count};
use super::{brief, tally};
use crate::model::{Finding, FindingStatus, Results, Verdict};
use crate::record::Digest;

/// How many findings, or failed tests, are shown in full.
const IN_FULL: usize = 10;
/// How long a list of one-line items gets.
const LISTED: usize = 20;
const OUTPUT_LINES: usize = 15;

/// A line under a label, which is right-aligned so that the texts form a column.
pub fn row(label: &str, color: Color, text: &str) -> String {
    let row = format!("{} {text}", style(format!("{label:>11}")).fg(color).bold());
    row.trim_end().into()
}

pub fn list(label: &str, color: Color, items: impl IntoIterator<Item = String>) -> Vec<String> {
    let mut items = items.into_iter();
    let shown = items.by_ref().take(LISTED);
    let mut lines: Vec<_> = shown.map(|item| row(label, color, &item)).collect();
    match items.count() {
        0 => {}
        more => lines.push(row(
            label,
            color,
            &format!("and {more} more, in report.html"),
        )),
    }
    lines
}

fn section(label: &str, title: &str, body: Vec<String>) -> Vec<String> {
    let title = format!("{} {}", style(label).red().bold(), style(title).bold());
    let body = body.into_iter().map(|line| format!("  {line}"));
    [String::new(), title].into_iter().chain(body).collect()
}

/// Ends with an empty line, if it has any.
fn paragraph(mut lines: Vec<String>) -> Vec<String> {
    lines.extend(lines.first().map(|_| String::new()));
    lines
}

/// New findings in full, but for those `shown` already, and then failures that none explains.
pub fn details<'a>(
    findings: &[&'a Finding],
    shown: impl Fn(&Finding) -> bool,
    lanes: &[Results],
    folder: &Path,
) -> (Vec<String>, Vec<&'a Finding>) {
    let with = |status| findings.iter().copied().filter(move |f| f.status == status);
    let (mut full, again): (Vec<_>, Vec<_>) = with(FindingStatus::New).partition(|f| !shown(f));
    let rest = full.split_off(full.len().min(IN_FULL));
    let mut lines = Vec::new();
    for finding in &full {
        let body = brief::finding(finding, folder);
        lines.extend(section("FINDING", &brief::headline(finding), body));
    }
    let failures = lanes.iter().flat_map(|lane| {
        tally::plain_failures(lane).into_iter().map(move |test| {
            let place = (lanes.len() > 1).then(|| format!(" in {}", tally::title(lane)));
            let (name, place) = (clip(&test.name, 200), place.unwrap_or_default());
            (test, format!("{name}{place}: {}", brief::why(test)))
        })
    });
    let mut failures = failures.fuse();
    for (test, title) in failures.by_ref().take(IN_FULL) {
        let body = brief::failure(test, OUTPUT_LINES, folder);
        lines.extend(section(brief::label(test.status), &title, body));
    }
    for lane in lanes {
        if let Some(problem) = &lane.problem {
            let title = format!("{}: {}", tally::title(lane), text::line(&problem.cause));
            lines.extend(section("BROKEN", &title, brief::problem(problem)));
        }
    }
    let mut lines = paragraph(lines);
    let again = again
        .iter()
        .map(|f| format!("{} (shown above)", one_line(f)));
    lines.extend(list(
        "FINDING",
        Color::Red,
        rest.into_iter().map(one_line).chain(again),
    ));
    lines.extend(list("FAIL", Color::Red, failures.map(|(_, title)| title)));
    lines.extend(list(
        "Known",
        Color::Yellow,
        with(FindingStatus::Known).map(one_line),
    ));
    lines.extend(list(
        "Expected",
        Color::Cyan,
        with(FindingStatus::Expected).map(one_line),
    ));
    (lines, full)
}

fn one_line(finding: &Finding) -> String {
    let (headline, tests) = (brief::headline(finding), text::some(&finding.tests, 2));
    match &finding.reason {
        Some(reason) => format!("{headline}: {}", clip(reason.trim(), 100)),
        None => format!("{headline}, from {tests}"),
    }
}

pub fn summary(lane: &Results) -> Vec<String> {
    let mut lines = list("Suppression", Color::Cyan, tally::suppressions(lane));
    let not_seen = lane.not_seen.iter().map(brief::known);
    let not_seen = not_seen.map(|name| format!("{name} (in the baseline)"));
    lines.extend(list("Not seen", Color::Cyan, not_seen));
    lines.push(verdict(lane));
    let times = Some(tally::times(lane)).filter(|times| !times.is_empty());
    lines.extend(times.map(|times| row("Times", Color::Cyan, &times)));
    lines.extend(tally::cache(lane).map(|cache| row("Cache", Color::Cyan, &cache)));
    lines
}

pub fn verdict(lane: &Results) -> String {
    let (tests, findings) = (tally::tests(lane), tally::findings(&lane.findings));
    let title = style(tally::title(lane)).bold();
    let text = match &lane.problem {
        Some(problem) if lane.tests.is_empty() => format!("{title}: {}", clip(&problem.cause, 200)),
        _ if lane.tests.is_empty() => format!("{title}: {tests}"),
        _ => format!("{title}: {findings}; {tests}"),
    };
    let label = text::word(lane.verdict).to_uppercase();
    row(&label, color(lane.verdict), &text)
}

/// Such as `3 lanes: 2 passed, 1 failed`.
pub fn total(verdicts: &[Verdict]) -> String {
    use Verdict::{Broken, Failed, Interrupted, Passed};
    let parts = [Passed, Failed, Broken, Interrupted].map(|verdict| {
        let number = verdicts.iter().filter(|other| **other == verdict).count();
        (number > 0).then(|| format!("{number} {}", text::word(verdict)))
    });
    let parts: Vec<_> = parts.into_iter().flatten().collect();
    let text = match verdicts.len() {
        0 => "no lane was planned".into(),
        lanes => format!("{}: {}", count(lanes, "lane"), parts.join(", ")),
    };
    let worst = verdicts.iter().max().unwrap_or(&Passed);
    row("Summary", color(*worst), &text)
}

pub fn digest(digest: &Digest) -> Vec<String> {
    let groups = digest.groups();
    let counts = groups.map(|(name, findings)| format!("{} {name}", findings.len()));
    let heading = format!("since the previous run: {}", counts.join(", "));
    let mut lines = vec![row("Digest", Color::Cyan, &heading)];
    for (name, findings) in groups {
        lines.extend(list(
            name,
            Color::Cyan,
            findings.iter().map(brief::headline),
        ));
    }
    lines
}

pub fn report_path(folder: &Path) -> String {
    let path = folder.join(super::files::HTML);
    row("Report", Color::Cyan, &text::line(&path.to_string_lossy()))
}

fn color(verdict: Verdict) -> Color {
    match verdict {
        Verdict::Passed => Color::Green,
        Verdict::Failed => Color::Red,
        Verdict::Broken | Verdict::Interrupted => Color::Yellow,
    }
}
