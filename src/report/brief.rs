//! A finding, a failed test or a problem in a few harmless lines, in colour where that is on.

use std::path::Path;

use console::style;
use path_clean::PathClean;

use super::text::{self, clip, count, line};
use crate::model::{Finding, Frame, KnownFinding, Problem, Stack, Status, TestResult};

/// Project frames shown of each stack.
const FRAMES: usize = 4;
const STACKS: usize = 4;

/// Such as `data-race 3fa91c20 at src/queue.c:88 in push`.
pub fn headline(finding: &Finding) -> String {
    let place = place(finding.file.as_deref(), finding.line);
    name(&finding.kind, &finding.id, place, &finding.function)
}

pub fn known(known: &KnownFinding) -> String {
    name(&known.kind, &known.id, known.file.clone(), &known.function)
}

fn name(kind: &str, id: &str, place: Option<String>, function: &Option<String>) -> String {
    let place = place.map(|place| format!(" at {place}"));
    let function = function.as_ref().map(|f| format!(" in {}", clip(f, 80)));
    let (place, function) = (place.unwrap_or_default(), function.unwrap_or_default());
    line(format!("{kind} {id}{place}{function}").trim_start())
}

pub fn place(file: Option<&str>, number: Option<u32>) -> Option<String> {
    file.map(|file| match number {
        Some(number) => format!("{file}:{number}"),
        None => file.into(),
    })
}

/// Such as `3 of 20 runs, 5 reports`.
pub fn rate(finding: &Finding) -> String {
    let reports = count(finding.count, "report");
    match finding.hits {
        0 => reports,
        hits => format!("{hits} of {}, {reports}", count(finding.runs, "run")),
    }
}

/// What follows the headline. The paths of logs start at `folder`.
pub fn finding(finding: &Finding, folder: &Path) -> Vec<String> {
    let mut lines = Vec::new();
    lines.extend(message(finding));
    for one in primary(finding).iter().take(STACKS) {
        lines.extend(stack(one));
    }
    let tests = text::some(&finding.tests, 4);
    lines.push(field("tests", &format!("{tests} ({})", rate(finding))));
    lines.extend(
        finding
            .reason
            .iter()
            .map(|reason| field("reason", reason.trim())),
    );
    lines.extend(
        finding
            .log
            .iter()
            .map(|log| log_field("raw report", folder, log)),
    );
    lines.extend(reproduce(&finding.reproduce));
    lines
}

/// What the sanitizer said, unless that only repeats the kind or the first stack's title.
pub fn message(finding: &Finding) -> Option<String> {
    let message = &finding.message;
    let title = finding.stacks.first().map_or("", |stack| &stack.title);
    let adds = !title.starts_with(message) && message.replace(' ', "-") != finding.kind;
    adds.then(|| clip(message, 300))
}

/// The stacks that are part of the bug; the first, where the parser could not tell.
pub fn primary(finding: &Finding) -> Vec<&Stack> {
    let stacks: Vec<_> = finding.stacks.iter().filter(|s| s.primary).collect();
    if stacks.is_empty() {
        return finding.stacks.iter().take(1).collect();
    }
    stacks
}

/// Each project frame alone, and each run of library frames together.
pub fn folded(stack: &Stack) -> impl Iterator<Item = &[Frame]> {
    stack.frames.chunk_by(|a, b| !a.project && !b.project)
}

pub fn function(frame: &Frame) -> &str {
    frame.function.as_deref().unwrap_or("??")
}

pub fn location(frame: &Frame) -> String {
    let place = place(frame.file.as_deref(), frame.line);
    place.or_else(|| frame.module.clone()).unwrap_or_default()
}

fn stack(stack: &Stack) -> Vec<String> {
    let mut lines = Vec::new();
    if !stack.title.is_empty() {
        lines.push(style(clip(&stack.title, 160)).bold().to_string());
    }
    let Some(last) = stack.frames.iter().rposition(|frame| frame.project) else {
        lines.extend(stack.frames.iter().take(FRAMES).flat_map(frame));
        return lines;
    };
    let (mut shown, mut passed) = (0, 0);
    // The library frames past the last project frame only start the thread.
    for run in folded(stack) {
        if passed > last {
            break;
        }
        let aside = if shown == FRAMES {
            count(last + 1 - passed, "more frame")
        } else if run[0].project {
            lines.extend(frame(&run[0]));
            (shown, passed) = (shown + 1, passed + 1);
            continue;
        } else {
            // The outermost is the one that the project called.
            let called = clip(function(&run[run.len() - 1]), 70);
            format!("{}: {called}", count(run.len(), "library frame"))
        };
        lines.push(format!("  {}", style(format!("({aside})")).dim()));
        passed += run.len();
        if shown == FRAMES {
            break;
        }
    }
    lines
}

fn frame(frame: &Frame) -> Vec<String> {
    let location = style(line(&location(frame))).cyan();
    let mut lines = vec![format!("  {location}  {}", clip(function(frame), 90))];
    if let (Some(source), Some(number)) = (&frame.source, frame.line)
        && let Some(offset) = number.checked_sub(source.first_line)
        && let Some(code) = source.lines.get(offset as usize)
    {
        let margin = style(format!("{number:>6} |")).dim();
        lines.push(format!("  {margin} {}", clip(code.trim(), 120)));
    }
    lines
}

pub fn label(status: Status) -> &'static str {
    match status {
        Status::Passed => "PASS",
        Status::Skipped => "SKIP",
        Status::NotRun => "NOT RUN",
        Status::Timeout => "TIMEOUT",
        Status::Failed => "FAIL",
    }
}

/// Such as `exited with 1 (failed 2 of 20 runs, first in run 7)`.
pub fn why(test: &TestResult) -> String {
    let reason = test
        .reason
        .clone()
        .unwrap_or_else(|| text::word(test.status));
    let mut why = clip(&reason, 500);
    if test.runs > 1 && test.failures > 0 {
        let first = test
            .failure
            .as_ref()
            .map(|f| format!(", first in run {}", f.run));
        let first = first.unwrap_or_default();
        why += &format!(" (failed {} of {} runs{first})", test.failures, test.runs);
    }
    why
}

/// What follows a failed test's name: the last `output` lines that it printed, and what to do.
pub fn failure(test: &TestResult, output: usize, folder: &Path) -> Vec<String> {
    let mut lines = Vec::new();
    if let Some(failure) = &test.failure {
        let tail = text::tail(&failure.output, output);
        lines.extend(
            tail.iter()
                .map(|text| format!("{} {text}", style("|").dim())),
        );
    }
    lines.extend(test.notes.iter().map(|note| field("note", note)));
    if let Some(failure) = &test.failure {
        lines.extend(failure.log.iter().map(|log| log_field("log", folder, log)));
        lines.extend(reproduce(&failure.reproduce));
    }
    lines
}

/// What follows a problem's cause.
pub fn problem(problem: &Problem) -> Vec<String> {
    let detail = text::block(problem.detail.as_deref().unwrap_or_default());
    let mut lines: Vec<_> = detail.lines().map(|text| format!("  {text}")).collect();
    lines.extend(
        problem
            .log
            .iter()
            .map(|log| format!("full log: {}", line(log))),
    );
    if let Some(cure) = &problem.cure {
        let cure = text::block(cure).replace('\n', "\n      ");
        lines.extend(format!("hint: {cure}").lines().map(String::from));
    }
    lines
}

/// These lines for a file.
pub fn plain(lines: &[String]) -> String {
    console::strip_ansi_codes(&lines.join("\n")).into_owned()
}

fn reproduce(command: &str) -> Option<String> {
    (!command.is_empty()).then(|| field("reproduce", command))
}

fn log_field(name: &str, folder: &Path, log: &str) -> String {
    field(name, &folder.join(log).clean().to_string_lossy())
}

fn field(name: &str, value: &str) -> String {
    format!(
        "{} {}",
        style(format!("{:<11}", format!("{name}:"))).dim(),
        line(value)
    )
}
