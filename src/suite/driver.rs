//! The passes of `lanes run`: every test once, and then the stress steps.

use super::crowding;
use super::engine::Engine;
use super::ledger::Ledger;
use super::pass::{self, Attempt, Pass, Quota, Stop, Worth};
use super::schedule::Overlap;
use super::shard::Split;
use crate::matrix::Stress;
use crate::model::{Event, Failure, Status};

pub struct Driver<'a> {
    pub engine: Engine<'a>,
    pub ledger: Ledger<'a>,
    pub fail_fast: bool,
}

impl Driver<'_> {
    pub fn has_stopped(&self) -> bool {
        self.ledger.problem.is_some() || self.fail_fast && self.ledger.failed_tests > 0
    }

    /// Runs a pass, and then looks into the failures that had company. Returns the attempts made.
    async fn record(&mut self, pass: &Pass<'_>) -> Result<u64, Failure> {
        let (engine, ledger, fail_fast) = (&self.engine, &mut self.ledger, self.fail_fast);
        let total = pass
            .tests
            .values()
            .map(|quota| quota.runs)
            .fold(0, u64::saturating_add);
        let total = pass.duration.is_none().then_some(total);
        let (mut done, mut failed, mut suspects) = (0, 0, Vec::new());
        let mut observe = |mut attempt: Attempt| {
            let (test, worth) = (attempt.test, attempt.worth);
            if ledger.row(test).failure.is_none() && crowding::is_suspect(ledger, &mut attempt) {
                suspects.push(crowding::Suspect::of(&attempt));
            }
            let status = ledger.record(attempt);
            done += u64::from(
                status.is_some() && worth != Worth::Aside && pass.tests.contains_key(&test),
            );
            failed += u64::from(status.is_some_and(Status::is_red));
            let doing = &engine.bench.tests[test].name;
            (engine.emit)(Event::Progress {
                done,
                total,
                failed,
                doing,
            });
            let stops = ledger.problem.is_some() || fail_fast && failed > 0;
            (
                pass::outcome(worth, status),
                if stops { Stop::Cancel } else { Stop::No },
            )
        };
        engine.run(pass, &mut observe).await?;
        if !self.has_stopped() {
            crowding::explain(&self.engine, &mut self.ledger, suspects).await?;
        }
        Ok(done)
    }

    pub async fn first_pass(&mut self, tests: &[usize]) -> Result<u64, Failure> {
        for &test in tests {
            self.ledger.row(test);
        }
        let pass = self
            .engine
            .pass(tests.iter().map(|&test| (test, Quota::ONCE)));
        self.record(&pass).await
    }

    /// Repeats the step's tests among `chosen`, each until it fails.
    pub async fn stress(
        &mut self,
        step: &Stress,
        chosen: &[usize],
        split: Option<&Split>,
    ) -> Result<u64, Failure> {
        let bench = self.engine.bench;
        let overlap = if step.overlap {
            Overlap::Always
        } else {
            Overlap::Never
        };
        let quota = |&index: &usize| {
            let test = &bench.tests[index];
            let has_passed = self
                .ledger
                .rows
                .get(&index)
                .is_none_or(|row| row.status == Status::Passed);
            // A setup runs once around its tests: repeated alone, it would start a second server.
            if !has_passed || test.is_fixture() || !step.matcher.matches(&test.name, &test.labels) {
                return None;
            }
            let wanted = step.repeat.unwrap_or(u64::MAX);
            let runs = split.map_or(wanted, |split| {
                split.share(index, bench.groups[index].is_some(), wanted)
            });
            (runs > 0).then_some((index, Quota { runs, overlap }))
        };
        let mut pass = self.engine.pass(chosen.iter().filter_map(quota));
        pass.duration = step.duration;
        if step.perturb {
            pass.seed = &pass::perturbed;
        }
        self.record(&pass).await
    }
}
