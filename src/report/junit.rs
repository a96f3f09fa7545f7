//! `junit.xml`: a suite for each lane, and a case for each test.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use junit_report::{Duration, OffsetDateTime, Report, TestCase, TestResult as Outcome, TestSuite};

use super::{brief, tally, text};
use crate::model::{Finding, Problem, Results, Status, TestResult, Verdict};

/// Findings shown in full in one case. The others get a line.
const IN_FULL: usize = 5;
/// The bytes of output and stacks in one file, past which a case gets only its reason.
/// GitLab refuses a file of 30 MB.
const BUDGET: usize = 12 << 20;

pub fn render(lanes: &[Results]) -> Vec<u8> {
    let mut report = Report::new();
    report.add_testsuites(lanes.iter().map(|lane| suite(lane, BUDGET / lanes.len())));
    let mut xml = Vec::new();
    report.write_xml(&mut xml).expect("writing to memory");
    xml.push(b'\n');
    xml
}

fn suite(lane: &Results, mut budget: usize) -> TestSuite {
    let mut suite = TestSuite::new(&tally::title(lane));
    if let Ok(started) = humantime::parse_rfc3339(&lane.started) {
        suite.set_timestamp(OffsetDateTime::from(started));
    }
    let findings: HashMap<_, _> = lane.findings.iter().map(|f| (&*f.id, f)).collect();
    // GitLab counts only the first case of a name.
    let mut names = HashSet::new();
    for test in &lane.tests {
        let plain = text::line(&test.name);
        let mut candidates = (u64::from(test.duplicate) + 1..).map(|number| match number {
            1 => plain.clone(),
            _ => format!("{plain} ({number})"),
        });
        let name = candidates.find(|name| names.insert(name.clone()));
        let shown = test
            .findings
            .iter()
            .filter_map(|id| findings.get(&**id).copied());
        let red = test.status.is_red() && lane.verdict != Verdict::Passed;
        suite.add_testcase(case(
            &name.unwrap_or_default(),
            test,
            red,
            shown.collect(),
            &mut budget,
        ));
    }
    let all_green = suite.errors() + suite.failures() == 0;
    let unexplained = (lane.verdict == Verdict::Failed && all_green).then(|| {
        let names: Vec<_> = lane.findings.iter().map(brief::headline).collect();
        Problem::new("the lane failed outside any test").detail(names.join("\n"))
    });
    if let Some(problem) = tally::problem(lane)
        .filter(|_| lane.verdict != Verdict::Passed)
        .or(unexplained)
    {
        let mut case = TestCase::success(&format!("lane {}", suite.name), Duration::ZERO);
        let message = text::line(&problem.cause);
        let body = format!("{message}\n{}", brief::plain(&brief::problem(&problem)));
        case.result = Outcome::Error {
            type_: text::word(lane.verdict),
            message,
            cause: Some(cdata(&body)),
        };
        suite.add_testcase(case);
    }
    // Jenkins takes what precedes the last dot for a package.
    let class = format!("lanes.{}", text::line(&lane.lane).replace('.', "_"));
    for case in &mut suite.testcases {
        case.set_classname(&class);
    }
    suite
}

fn case(
    name: &str,
    test: &TestResult,
    red: bool,
    mut findings: Vec<&Finding>,
    budget: &mut usize,
) -> TestCase {
    // Whole milliseconds, so that no time is written with an exponent or a tail of noise.
    let time = Duration::milliseconds((test.seconds.clamp(0.0, 1e9) * 1000.0).round() as i64);
    let mut case = TestCase::success(name, time);
    let mut out = vec![format!(
        "{}, {} failed",
        text::count(test.runs, "run"),
        test.failures
    )];
    findings.sort_by_key(|finding| std::cmp::Reverse(finding.status));
    let titled = |f: &Finding| format!("{} ({})", brief::headline(f), text::word(f.status));
    if red {
        let message = brief::why(test);
        let mut body = vec![message.clone()];
        for (index, finding) in findings.iter().enumerate() {
            body.push(format!("\n{}", titled(finding)));
            if index < IN_FULL && *budget > 0 {
                body.extend(brief::finding(finding, Path::new("")));
            }
        }
        body.push(String::new());
        body.extend(brief::failure(
            test,
            if *budget > 0 { 30 } else { 0 },
            Path::new(""),
        ));
        if let Some(failure) = test.failure.as_ref().filter(|_| *budget > 0) {
            out.push(format!("The output of run {}:", failure.run));
            out.push(text::block(&failure.output));
        }
        let size = body.iter().chain(&out).map(String::len).sum();
        *budget = budget.saturating_sub(size);
        let first = findings.first();
        case.filepath = first.and_then(|f| f.file.as_deref()).map(text::line);
        let type_ = first.map_or_else(|| text::word(test.status), |f| text::line(&f.kind));
        let cause = Some(cdata(&brief::plain(&body)));
        case.result = match test.status {
            Status::NotRun => Outcome::Error {
                type_,
                message,
                cause,
            },
            _ => Outcome::Failure {
                type_,
                message,
                cause,
            },
        };
    } else {
        out.extend(findings.into_iter().map(titled));
        out.extend(test.notes.iter().map(|note| text::line(note)));
        if test.status != Status::Passed {
            case.result = Outcome::SkippedWithCause {
                type_: "skipped".into(),
                message: brief::why(test),
                cause: None,
            };
        }
    }
    case.system_out = Some(cdata(&out.join("\n")));
    case
}

/// junit-report writes this text raw, inside a CDATA section.
fn cdata(text: &str) -> String {
    text.replace("]]>", "]]]]><![CDATA[>")
}
