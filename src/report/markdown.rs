//! `summary.md`, which is also GitHub's step summary.

use std::path::Path;

use super::{brief, tally, text};
use crate::model::{FindingStatus, Results, Verdict};
use crate::record::{self, Digest};

/// Together these keep the page far below GitHub's 1 MiB.
const IN_FULL: usize = 10;
const LISTED: usize = 30;
const BLOCK: usize = 6000;

pub fn render(lanes: &[Results], digest: Option<&Digest>) -> String {
    let verdict = tally::verdict(lanes);
    let mut page = vec![format!(
        "## {} Sanitizers: {}",
        icon(verdict),
        text::word(verdict)
    )];
    page.push(if lanes.is_empty() {
        "No lane was planned.".into()
    } else {
        table(lanes)
    });
    for (name, findings) in digest.iter().flat_map(|digest| digest.groups()) {
        page.push(format!(
            "**Since the previous run, {name}: {}**",
            findings.len()
        ));
        page.extend(list(findings.iter().map(brief::headline)));
    }
    let problems = lanes
        .iter()
        .filter_map(|lane| Some((lane, tally::problem(lane)?)));
    sections(&mut page, problems, |(lane, problem)| {
        let title = format!("{}: {}", tally::title(lane), problem.cause);
        (title, brief::problem(problem))
    });
    let findings = record::join(lanes);
    let with = |status| {
        findings
            .iter()
            .filter(move |one| one.finding.status == status)
    };
    sections(&mut page, with(FindingStatus::New), |one| {
        let title = format!(
            "{} ({})",
            brief::headline(&one.finding),
            text::some(&one.lanes, 4)
        );
        (title, brief::finding(&one.finding, Path::new("")))
    });
    let failures = lanes.iter().flat_map(|lane| {
        let tests = tally::plain_failures(lane).into_iter();
        tests.map(move |test| (lane, test))
    });
    sections(&mut page, failures, |(lane, test)| {
        let title = format!("{} ({}): {}", test.name, lane.lane, brief::why(test));
        (title, brief::failure(test, 15, Path::new("")))
    });
    let known = with(FindingStatus::Known).map(|one| match &one.finding.reason {
        Some(reason) => format!("{}: {}", brief::headline(&one.finding), reason.trim()),
        None => brief::headline(&one.finding),
    });
    let each = |items: fn(&Results) -> Vec<String>| {
        list(lanes.iter().flat_map(move |lane| {
            let items = items(lane).into_iter();
            items.map(|item| format!("{}: {item}", lane.lane))
        }))
    };
    let lists = [
        ("Known findings", list(known)),
        (
            "In the baseline, but not seen",
            each(|l| l.not_seen.iter().map(brief::known).collect()),
        ),
        ("Suppressions", each(tally::suppressions)),
        ("Notes", each(|lane| lane.notes.clone())),
    ];
    for (title, list) in lists {
        page.extend(list.map(|list| format!("### {title}\n\n{list}")));
    }
    page.join("\n\n") + "\n"
}

fn table(lanes: &[Results]) -> String {
    let mut rows = vec![
        "| Lane | Verdict | Findings | Tests | Times | Cache |".to_owned(),
        "|---|---|---|---|---|---|".to_owned(),
    ];
    rows.extend(lanes.iter().map(|lane| {
        let cells = [
            code(&tally::title(lane)),
            format!("{} {}", icon(lane.verdict), text::word(lane.verdict)),
            tally::findings(&lane.findings),
            tally::tests(lane),
            tally::times(lane),
            tally::cache(lane)
                .map(|cache| code(&cache))
                .unwrap_or_default(),
        ];
        format!(
            "| {} |",
            cells.map(|cell| cell.replace('|', "\\|")).join(" | ")
        )
    }));
    rows.join("\n")
}

/// A heading and a block for the first few items, and a list of the rest.
fn sections<T>(
    page: &mut Vec<String>,
    items: impl Iterator<Item = T>,
    describe: impl Fn(&T) -> (String, Vec<String>),
) {
    let items: Vec<_> = items.collect();
    let (first, rest) = items.split_at(items.len().min(IN_FULL));
    for (title, body) in first.iter().map(&describe) {
        page.push(format!("#### {}", code(&title)));
        if !body.is_empty() {
            let body = text::shorten(brief::plain(&body), BLOCK);
            let fence = fence(&body, 3);
            page.push(format!("{fence}text\n{body}\n{fence}"));
        }
    }
    page.extend(counted_list(
        rest.iter().map(|item| describe(item).0),
        rest.len(),
    ));
}

fn list(items: impl Iterator<Item = String>) -> Option<String> {
    let items: Vec<_> = items.collect();
    let total = items.len();
    counted_list(items.into_iter(), total)
}

fn counted_list(items: impl Iterator<Item = String>, total: usize) -> Option<String> {
    let mut lines: Vec<_> = items
        .take(LISTED)
        .map(|item| format!("- {}", code(&item)))
        .collect();
    if total > LISTED {
        lines.push(format!("- and {} more, in report.html", total - LISTED));
    }
    (total > 0).then(|| lines.join("\n"))
}

/// Only in a code span does text make no link, mention or emoji.
fn code(text: &str) -> String {
    let text = text::clip(text, 400);
    let fence = fence(&text, 1);
    let pad = if fence.len() > 1 { " " } else { "" };
    format!("{fence}{pad}{text}{pad}{fence}")
}

/// More backticks than `text` has in a row.
fn fence(text: &str, least: usize) -> String {
    let longest = text.split(|character| character != '`').map(str::len).max();
    "`".repeat(least.max(longest.unwrap_or(0) + 1))
}

fn icon(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Passed => "✅",
        Verdict::Failed => "❌",
        Verdict::Broken | Verdict::Interrupted => "⚠️",
    }
}
