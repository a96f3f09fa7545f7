//! `findings.sarif`: SARIF 2.1.0, within the limits of GitHub code scanning.

use std::collections::{BTreeSet, HashSet};

use serde_json::{Value, json};

use super::{brief, tally, text};
use crate::model::{Finding, FindingStatus, Frame, Results, Stack};

const SCHEMA: &str = "https://json.schemastore.org/sarif-2.1.0.json";
/// GitHub refuses a file with more runs.
const RUNS: usize = 20;
const FRAMES: usize = 64;

pub fn render(lanes: &[Results]) -> String {
    // A category for each lane, so that a lane that did not run closes none of its alerts.
    let runs: Vec<_> = match lanes.len() {
        1..=RUNS => lanes
            .chunks(1)
            .map(|lane| run(&lane[0].lane, lane))
            .collect(),
        _ => vec![run("all", lanes)],
    };
    format!(
        "{}\n",
        json!({ "$schema": SCHEMA, "version": "2.1.0", "runs": runs })
    )
}

fn run(category: &str, lanes: &[Results]) -> Value {
    let mut seen = HashSet::new();
    let mut findings: Vec<_> = lanes
        .iter()
        .flat_map(|lane| lane.findings.iter().map(move |finding| (lane, finding)))
        .filter(|(_, finding)| finding.status != FindingStatus::Expected)
        .collect();
    findings.sort_by_key(|(_, finding)| std::cmp::Reverse(finding.status));
    findings.retain(|(_, finding)| seen.insert(&finding.id));
    let kinds: BTreeSet<_> = findings.iter().map(|(_, finding)| &*finding.kind).collect();
    let rules: Vec<_> = kinds.into_iter().map(rule).collect();
    let results: Vec<_> = findings.iter().map(|(lane, f)| result(lane, f)).collect();
    let problems: Vec<_> = lanes
        .iter()
        .filter_map(tally::problem)
        .map(|problem| json!({ "level": "error", "message": message(&problem.cause) }))
        .collect();
    json!({
        "tool": { "driver": { "name": "lanes", "version": env!("CARGO_PKG_VERSION"), "rules": rules } },
        "automationDetails": { "id": format!("lanes/{category}/") },
        "invocations": [{
            "executionSuccessful": problems.is_empty(),
            "toolExecutionNotifications": problems,
        }],
        "results": results,
    })
}

fn rule(kind: &str) -> Value {
    let words = text::clip(&kind.replace('-', " "), 200);
    json!({
        "id": kind,
        "shortDescription": { "text": format!("Sanitizer report: {words}") },
        "fullDescription": { "text": format!("A sanitizer reported this while a test ran: {words}.") },
        "help": { "text": "Run the command in the alert to see the report again. \
            `lanes report --update-baseline` accepts a finding that cannot be fixed yet." },
        "defaultConfiguration": { "level": "error" },
    })
}

fn result(lane: &Results, finding: &Finding) -> Value {
    let mut sentences = vec![brief::headline(finding)];
    sentences.extend(brief::message(finding));
    let tests = text::some(&finding.tests, 4);
    sentences.push(format!("Tests: {tests} ({})", brief::rate(finding)));
    if !finding.reproduce.is_empty() {
        sentences.push(format!("Reproduce: {}", text::line(&finding.reproduce)));
    }
    // One result without a location would have the whole upload refused.
    let place = physical(lane, finding.file.as_deref(), finding.line)
        .or_else(|| physical(lane, Some("CMakeLists.txt"), None));
    let sides = brief::primary(finding);
    let related = sides.iter().filter_map(|stack| {
        let mut own = stack.frames.iter().filter(|frame| frame.project);
        let placing = own
            .clone()
            .find(|frame| frame.source.is_some())
            .or(own.next())?;
        Some((
            stack,
            physical(lane, placing.file.as_deref(), placing.line)?,
        ))
    });
    let related = related.zip(1..).map(|((stack, place), id)| {
        json!({ "id": id, "physicalLocation": place, "message": title(stack) })
    });
    let stacks = sides.iter().map(|stack| {
        let frames = stack.frames.iter().take(FRAMES);
        let frames = frames.map(|frame| json!({ "location": location(lane, frame) }));
        json!({ "message": title(stack), "frames": frames.collect::<Vec<_>>() })
    });
    let mut result = json!({
        "ruleId": finding.kind,
        "level": "error",
        "message": message(&sentences.join("\n")),
        "locations": [{ "physicalLocation": place }],
        "partialFingerprints": { "primaryLocationLineHash": format!("{}:1", finding.id) },
        "relatedLocations": related.collect::<Vec<_>>(),
        "stacks": stacks.collect::<Vec<_>>(),
        "codeFlows": sides.iter().filter_map(|stack| flow(lane, stack)).collect::<Vec<_>>(),
        "properties": { "id": finding.id },
    });
    if finding.status == FindingStatus::Known {
        let reason = finding.reason.as_deref().unwrap_or("In the baseline");
        result["level"] = json!("note");
        result["suppressions"] = json!([{ "kind": "external", "justification": reason }]);
    }
    result
}

/// GitHub shows code flows, outermost call first, and not stacks.
fn flow(lane: &Results, stack: &Stack) -> Option<Value> {
    let steps: Vec<_> = (stack.frames.iter().take(FRAMES).rev())
        .map(|frame| location(lane, frame))
        .filter(|location| location.get("physicalLocation").is_some())
        .map(|location| json!({ "location": location }))
        .collect();
    (!steps.is_empty())
        .then(|| json!({ "message": title(stack), "threadFlows": [{ "locations": steps }] }))
}

fn location(lane: &Results, frame: &Frame) -> Value {
    let mut location = json!({ "message": message(&text::clip(brief::function(frame), 200)) });
    let file = frame.file.as_deref().filter(|_| frame.project);
    if let Some(place) = physical(lane, file, frame.line) {
        location["physicalLocation"] = place;
    }
    location
}

fn physical(lane: &Results, file: Option<&str>, line: Option<u32>) -> Option<Value> {
    Some(json!({
        "artifactLocation": { "uri": text::url(&tally::repository_path(lane, file?)?) },
        "region": { "startLine": line.unwrap_or(1).max(1) },
    }))
}

fn title(stack: &Stack) -> Value {
    message(if stack.title.is_empty() {
        "Stack"
    } else {
        &stack.title
    })
}

/// In a SARIF message, `[text](target)` is a link.
fn message(text: &str) -> Value {
    let text = text::block(text).replace("](", "] (");
    json!({ "text": text })
}
