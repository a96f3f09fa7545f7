//! `report.html`: one page that needs no other file.

use std::cmp::Reverse;
use std::collections::HashSet;

use minijinja::Environment;
use minijinja::value::{Serde, Value};
use serde_json::json;

use super::{brief, tally, text};
use crate::model::{Frame, Results, Stack, TestResult};
use crate::record::{Digest, Joined};

/// The bytes of test output in one page, past which a failure shows only its last lines.
const BUDGET: usize = 8 << 20;

pub fn render(lanes: &[Results], findings: &[Joined], digest: Option<&Digest>) -> String {
    let fresh = digest.iter().flat_map(|digest| &digest.new);
    let fresh: HashSet<_> = fresh.map(|finding| &finding.id).collect();
    let trend = |id| {
        digest.map(|_| {
            if fresh.contains(id) {
                "first seen"
            } else {
                "recurring"
            }
        })
    };
    let page = json!({
        "verdict": tally::verdict(lanes),
        "headline": tally::findings(findings.iter().map(|one| &one.finding)),
        "version": env!("CARGO_PKG_VERSION"),
        "lanes": lanes.iter().map(lane).collect::<Vec<_>>(),
        "findings": findings.iter().map(|one| finding(one, trend(&one.finding.id))).collect::<Vec<_>>(),
        "digest": digest.map(|digest| digest.groups().map(|(name, findings)| {
            json!({ "name": name, "findings": findings.iter().map(brief::headline).collect::<Vec<_>>() })
        })),
        "tests": tests(lanes),
        "style": include_str!("page/report.css"),
        "script": include_str!("page/report.js"),
    });
    let mut templates = Environment::new();
    templates.add_filter("line", |value: String| text::line(&value));
    templates.add_filter("block", |value: String| text::block(&value));
    templates.add_filter("url", |value: String| text::url(&value));
    // The name turns escaping on.
    templates
        .render_named_str(
            "report.html",
            include_str!("page/report.html"),
            Value::from(Serde(&page)),
        )
        .expect("the template suits its data")
}

fn lane(lane: &Results) -> serde_json::Value {
    json!({
        "title": tally::title(lane),
        "verdict": lane.verdict,
        "toolchain": lane.toolchain,
        "started": lane.started,
        "findings": tally::findings(&lane.findings),
        "tests": tally::tests(lane),
        "times": tally::times(lane),
        "cache": tally::cache(lane),
        "audit": tally::audit(lane),
        "missing": lane.audit.as_ref().map_or(&[][..], |audit| &audit.missing),
        "problem": tally::problem(lane),
        "notes": lane.notes,
        "suppressions": tally::suppressions(lane),
        "not_seen": lane.not_seen.iter().map(brief::known).collect::<Vec<_>>(),
    })
}

fn finding(Joined { finding, lanes }: &Joined, trend: Option<&str>) -> serde_json::Value {
    let sides = brief::primary(finding);
    let is_side = |stack: &Stack| sides.iter().any(|side| std::ptr::eq(*side, stack));
    let background = finding.stacks.iter().filter(|stack| !is_side(stack));
    json!({
        "id": finding.id,
        "kind": finding.kind,
        "status": finding.status,
        "trend": trend.filter(|_| finding.status != crate::model::FindingStatus::Expected),
        "place": brief::place(finding.file.as_deref(), finding.line),
        "function": finding.function,
        "message": brief::message(finding),
        "reason": finding.reason,
        "rate": brief::rate(finding),
        "lanes": lanes,
        "tests": text::some(&finding.tests, 20),
        "reproduce": finding.reproduce,
        "log": finding.log,
        "sides": sides.iter().copied().map(stack).collect::<Vec<_>>(),
        "background": background.map(stack).collect::<Vec<_>>(),
    })
}

fn stack(stack: &Stack) -> serde_json::Value {
    let frame = |frame: &Frame| {
        json!({
            "function": text::clip(brief::function(frame), 300),
            "location": brief::location(frame),
            "project": frame.project,
            "line": frame.line,
            "source": frame.source,
        })
    };
    let runs = brief::folded(stack).map(|run| run.iter().map(frame).collect::<Vec<_>>());
    json!({ "title": stack.title, "runs": runs.collect::<Vec<_>>() })
}

/// Rows for the script, worst first, which shows a page of them at a time.
fn tests(lanes: &[Results]) -> String {
    let mut tests: Vec<(&str, &TestResult)> = lanes
        .iter()
        .flat_map(|lane| lane.tests.iter().map(|test| (&*lane.lane, test)))
        .collect();
    tests.sort_by_key(|(_, test)| Reverse(test.status.is_red().then_some(test.status)));
    let mut budget = BUDGET;
    let rows = tests.into_iter().map(|(lane, test)| {
        let failure = test.failure.as_ref().map(|failure| {
            let output = match budget {
                0 => text::tail(&failure.output, 5).join("\n"),
                _ => text::block(&failure.output),
            };
            budget = budget.saturating_sub(output.len());
            let log = failure.log.as_deref().map(text::url);
            (failure.run, output, text::line(&failure.reproduce), log)
        });
        let remarks: Vec<_> = test
            .reason
            .iter()
            .chain(&test.notes)
            .map(|r| text::line(r))
            .collect();
        let milliseconds = (test.seconds * 1000.0).round() as u64;
        let (name, counts) = (text::line(&test.name), (test.runs, test.failures));
        (
            lane,
            name,
            test.status,
            counts,
            milliseconds,
            &test.findings,
            remarks,
            failure,
        )
    });
    let json = serde_json::to_string(&rows.collect::<Vec<_>>()).expect("rows are plain data");
    // Nothing in it can then end the script element.
    json.replace('<', "\\u003c")
}
