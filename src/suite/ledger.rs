//! Adds attempts up into the tests and findings of a lane's results, and keeps their logs.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;

use indexmap::IndexMap;

use super::bench::Bench;
use super::logs::Logs;
use super::pass::{Attempt, Worth};
use super::reproduce::Reproduce;
use super::verdict::{self, Judgement};
use crate::findings::FaultKind;
use crate::model::{
    Emit, Event, FailedAttempt, Finding, FindingStatus, Problem, Results, Sighting, Status,
    TestResult,
};
use crate::process::Capped;
use crate::record::Baseline;

/// Only the first failures keep much of their output in the results. All keep their logs.
const FULL_FAILURES: usize = 200;
const STARVED: &str =
    "An attempt timed out while it was starved of CPU, so it was run again alone.";
const MOST_SEEDS: usize = 8;
const MOST_FINDINGS: usize = 10_000;

pub struct Ledger<'a> {
    bench: &'a Bench<'a>,
    baseline: &'a Baseline,
    reproduce: &'a Reproduce,
    logs: Logs<'a>,
    emit: Emit<'a>,
    /// A finding that counts as new, even if the baseline has it.
    pub sought: Option<String>,
    pub rows: BTreeMap<usize, TestResult>,
    pub findings: IndexMap<String, Finding>,
    pub suppressed: HashMap<String, u64>,
    pub failed_tests: usize,
    pub saw_instrumented: bool,
    /// What breaks the lane, whatever its tests say.
    pub problem: Option<Problem>,
}

impl<'a> Ledger<'a> {
    pub fn new(
        bench: &'a Bench<'a>,
        baseline: &'a Baseline,
        reproduce: &'a Reproduce,
        folder: &'a Path,
        emit: Emit<'a>,
    ) -> Self {
        Self {
            bench,
            baseline,
            reproduce,
            logs: Logs::new(folder),
            emit,
            sought: None,
            rows: BTreeMap::new(),
            findings: IndexMap::new(),
            suppressed: HashMap::new(),
            failed_tests: 0,
            saw_instrumented: false,
            problem: None,
        }
    }

    pub fn row(&mut self, index: usize) -> &mut TestResult {
        let test = &self.bench.tests[index];
        self.rows.entry(index).or_insert_with(|| TestResult {
            name: test.name.clone(),
            duplicate: test.duplicate,
            fixture: test.is_fixture(),
            ..TestResult::default()
        })
    }

    pub fn note(&mut self, test: usize, note: String) {
        let notes = &mut self.row(test).notes;
        if !notes.contains(&note) {
            notes.push(note);
        }
    }

    /// Gives each of the attempt's findings its status, and the attempt its verdict.
    pub fn judge(&self, attempt: &mut Attempt) -> Judgement {
        let (expect, evidence) = (
            &self.bench.settings[attempt.test].expect,
            &mut attempt.evidence,
        );
        for (id, sighted) in &mut evidence.findings {
            let known = self
                .baseline
                .get(id)
                .filter(|_| self.sought.as_ref() != Some(id));
            sighted.finding.reason = known.and_then(|known| known.reason.clone());
            sighted.finding.status = match known {
                _ if expect.contains(&sighted.finding.kind) => FindingStatus::Expected,
                Some(_) => FindingStatus::Known,
                None => FindingStatus::New,
            };
        }
        let findings: Vec<_> = evidence
            .findings
            .values()
            .map(|sighted| &sighted.finding)
            .collect();
        let fault = evidence.faults.first().map(|fault| &fault.problem);
        let own = match attempt.worth {
            Worth::Starved | Worth::Aside => Judgement::PASSED,
            Worth::Run | Worth::NeverStarted => attempt.judgement.clone(),
        };
        verdict::with_reports(own, &findings, fault, attempt.death)
    }

    /// Returns the attempt's status, unless it says nothing about the test.
    pub fn record(&mut self, mut attempt: Attempt) -> Option<Status> {
        let judgement = self.judge(&mut attempt);
        let (test, status) = (attempt.test, judgement.status);
        let name = &self.bench.tests[test].name;
        let row = self.row(test);
        let is_first = row.runs == 0 && row.reason.is_none();
        row.runs += match attempt.worth {
            Worth::Run | Worth::Starved => 1,
            Worth::Aside => u64::from(is_first && status.is_red()),
            Worth::NeverStarted => 0,
        };
        row.seconds += attempt.elapsed.as_secs_f64();
        let run = row.runs.max(1);
        self.add_evidence(&mut attempt, run);
        if attempt.left_processes {
            self.note(
                test,
                "It left processes running. They were killed, and may have had more to report."
                    .into(),
            );
        }
        if matches!(attempt.worth, Worth::Starved | Worth::Aside) && status == Status::Passed {
            if attempt.worth == Worth::Starved {
                self.note(test, STARVED.into());
                (self.emit)(Event::Note(&format!("{name}: {STARVED}")));
            }
            return None;
        }

        let is_first_failure = status.is_red() && self.row(test).failure.is_none();
        verdict::add(self.row(test), &judgement);
        if is_first || is_first_failure {
            let log = self.logs.output(name, &attempt, run);
            if is_first_failure {
                self.add_failure(&attempt, run, log);
            }
            (self.emit)(Event::AttemptFinished {
                test: name,
                run,
                status,
                elapsed: attempt.elapsed,
                reason: judgement.reason.as_deref(),
            });
        }
        self.problem = self.problem.take().or(self.logs.problem.take());
        Some(status)
    }

    fn add_failure(&mut self, attempt: &Attempt, run: u64, log: Option<String>) {
        self.failed_tests += 1;
        let is_early = self.failed_tests <= FULL_FAILURES;
        let mut output = Capped::new(if is_early { 16 << 10 } else { 512 });
        output.push(&attempt.output.to_bytes());
        let name = &self.bench.tests[attempt.test].name;
        let failure = FailedAttempt {
            run,
            seed: attempt.seed,
            output: output.to_text(),
            log,
            reproduce: self.reproduce.attempt(name, run, attempt.seed),
        };
        self.row(attempt.test).failure = Some(Box::new(failure));
    }

    fn add_evidence(&mut self, attempt: &mut Attempt, run: u64) {
        let (test, evidence) = (attempt.test, std::mem::take(&mut attempt.evidence));
        let name = &self.bench.tests[test].name;
        self.saw_instrumented |= evidence.instrumented;
        for (entry, count) in evidence.suppressed {
            *self.suppressed.entry(entry).or_default() += count;
        }
        for fault in evidence.faults {
            let Problem { cause, cure, .. } = &fault.problem;
            self.note(
                test,
                format!("{cause}: {}", cure.as_deref().unwrap_or_default()),
            );
            if fault.kind == FaultKind::AddressSpace {
                self.problem.get_or_insert(fault.problem);
            }
        }
        for (id, sighted) in evidence.findings {
            let (count, status) = (sighted.finding.count, sighted.finding.status);
            if !self.findings.contains_key(&id) {
                if self.findings.len() >= MOST_FINDINGS {
                    continue;
                }
                let mut finding = Finding {
                    count: 0,
                    ..sighted.finding
                };
                self.bench.resolver.capture.quote(&mut finding);
                finding.log = self
                    .logs
                    .write(&format!("finding-{id}.txt"), sighted.raw.as_bytes());
                self.findings.insert(id.clone(), finding);
            }
            let is_new_to_test = !self.row(test).findings.contains(&id);
            if is_new_to_test {
                self.row(test).findings.push(id.clone());
            }
            let finding = &mut self.findings[&id];
            if finding.reproduce.is_empty() || status > finding.status {
                finding.reproduce = self.reproduce.attempt(name, run, attempt.seed);
            }
            finding.status = finding.status.max(status);
            finding.count += count;
            finding.hits += 1;
            finding.tests.extend(is_new_to_test.then(|| name.clone()));
            let seed = attempt.seed.filter(|_| finding.seeds.len() < MOST_SEEDS);
            let sighting = seed.map(|seed| Sighting {
                test: name.clone(),
                seed,
            });
            finding
                .seeds
                .extend(sighting.filter(|new| !finding.seeds.contains(new)));
        }
    }

    pub fn close(mut self, results: &mut Results) {
        for (&index, row) in &mut self.rows {
            if row.status == Status::NotRun && row.failure.is_none() {
                row.reason = Some("the run stopped before it had finished".into());
            } else {
                self.bench
                    .remember(index, |past| past.failed = row.status.is_red());
            }
            for id in &row.findings {
                self.findings[id].runs += row.runs;
            }
        }
        for finding in self.findings.values_mut() {
            let mut seen = HashSet::new();
            finding.tests.retain(|name| seen.insert(name.clone()));
            finding.hits = finding.hits.min(finding.runs);
        }
        results.findings = self.findings.into_values().collect();
        results
            .findings
            .sort_by_key(|finding| std::cmp::Reverse(finding.status));
        results.tests = self.rows.into_values().collect();
    }
}
