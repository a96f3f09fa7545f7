//! From how an attempt ended, and what it reported, to its status.

use super::listing::Test;
use super::watch::Matched;
use crate::model::{CUT_SHORT, Finding, FindingStatus, Problem, Status, TestResult};
use crate::process::Ending;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Judgement {
    pub status: Status,
    pub reason: Option<String>,
}

impl Judgement {
    pub const PASSED: Self = Self {
        status: Status::Passed,
        reason: None,
    };

    pub fn new(status: Status, reason: impl Into<String>) -> Self {
        let reason = Some(reason.into());
        Self { status, reason }
    }
}

/// What ctest would say of a test that ran to its end.
pub fn as_ctest(test: &Test, ending: Ending, matched: Matched) -> Judgement {
    let Ending::Exited(code) = ending else {
        return Judgement::new(Status::Failed, ending.to_string());
    };
    if test.skip_code == Some(code.into()) {
        return Judgement::new(Status::Skipped, format!("{ending}, its SKIP_RETURN_CODE"));
    }
    if matched.skip {
        return Judgement::new(Status::Skipped, "its SKIP_REGULAR_EXPRESSION matched");
    }
    let fault = match test.pass_regex.is_empty() {
        _ if matched.fail => Some("its FAIL_REGULAR_EXPRESSION matched".into()),
        false if !matched.pass => Some(format!(
            "{ending}; its PASS_REGULAR_EXPRESSION did not match"
        )),
        true if code != 0 => Some(ending.to_string()),
        _ => None,
    };
    match (fault, test.will_fail) {
        (Some(reason), false) => Judgement::new(Status::Failed, reason),
        (None, true) => Judgement::new(Status::Failed, "it passed, but is marked WILL_FAIL"),
        _ => Judgement::PASSED,
    }
}

/// Whether a sanitizer ended any of an attempt's processes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Death {
    None,
    Child,
    /// The one that the test's command started.
    First,
}

/// Reports outrank ctest's view.
pub fn with_reports(
    own: Judgement,
    findings: &[&Finding],
    fault: Option<&Problem>,
    death: Death,
) -> Judgement {
    let first = |status| findings.iter().find(|finding| finding.status == status);
    if let Some(new) = first(FindingStatus::New) {
        let place = match (&new.file, new.line) {
            (Some(file), Some(line)) => format!(" at {file}:{line}"),
            _ => String::new(),
        };
        return Judgement::new(Status::Failed, format!("{}{place}", new.kind));
    }
    if let Some(fault) = fault {
        return Judgement::new(Status::Failed, &fault.cause);
    }
    let was_meant = first(FindingStatus::Expected).is_some();
    // After a child's death, there is no telling whether a failure is the test's own.
    let is_cut_short = death == Death::First || death == Death::Child && !own.status.is_red();
    match first(FindingStatus::Known) {
        Some(known) if is_cut_short && !was_meant && own.status != Status::Timeout => {
            Judgement::new(Status::Skipped, format!("{CUT_SHORT} {}", known.id))
        }
        _ => own,
    }
}

/// Adds an attempt to its test. The first failure stands, and so does having been cut short.
pub fn add(test: &mut TestResult, attempt: &Judgement) {
    if attempt.status.weight(&attempt.reason) > test.status.weight(&test.reason)
        && !(test.status.is_red() && test.reason.is_some())
    {
        (test.status, test.reason) = (attempt.status, attempt.reason.clone());
    }
    test.failures = test
        .runs
        .min(test.failures + u64::from(attempt.status.is_red()));
}

#[cfg(test)]
mod tests {
    use super::*;

    fn status(own: Status, findings: &[FindingStatus], death: Death) -> Status {
        let finding = |&status| Finding {
            status,
            ..Finding::default()
        };
        let findings: Vec<_> = findings.iter().map(finding).collect();
        let findings: Vec<_> = findings.iter().collect();
        with_reports(Judgement::new(own, ""), &findings, None, death).status
    }

    #[test]
    fn a_later_pass_erases_nothing() {
        let cut = Judgement::new(Status::Skipped, CUT_SHORT);
        for (middle, failures) in [(Judgement::new(Status::Timeout, "slow"), 1), (cut, 0)] {
            let mut test = TestResult {
                runs: 3,
                ..TestResult::default()
            };
            for attempt in [&Judgement::PASSED, &middle, &Judgement::PASSED] {
                add(&mut test, attempt);
            }
            assert_eq!(
                (test.status, test.reason, test.failures),
                (middle.status, middle.reason, failures)
            );
        }
    }

    #[test]
    fn only_a_new_finding_fails_a_test_and_none_hides_its_failure() {
        use FindingStatus::{Expected, Known, New};
        use Status::{Failed, Passed, Skipped, Timeout};
        for own in [Passed, Skipped, Timeout, Failed] {
            assert_eq!(status(own, &[Known, New], Death::None), Failed);
            assert_eq!(status(own, &[Expected], Death::First), own);
            assert_eq!(status(own, &[Known], Death::None), own);
        }
        assert_eq!(status(Passed, &[Known], Death::First), Skipped);
        assert_eq!(status(Timeout, &[Known], Death::First), Timeout);
        assert_eq!(status(Failed, &[Known], Death::Child), Failed);
        assert_eq!(status(Passed, &[Known], Death::Child), Skipped);
    }
}
