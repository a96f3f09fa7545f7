//! Runs a pass on either runner, in as many rounds as it takes.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use super::bench::Bench;
use super::networks::Networks;
use super::pass::{self, Attempt, Observer, Pass, Quota, Stop, Worth};
use super::schedule::{Outcome, Overlap};
use super::{Runner, ctest, graph, native};
use crate::model::{Emit, Failure};
use crate::process;

/// ctest keeps a record of every repeat until it ends.
const MOST_CTEST_REPEATS: u64 = 10_000;

pub struct Engine<'a> {
    pub bench: &'a Bench<'a>,
    pub runner: Runner,
    pub jobs: Option<usize>,
    pub networks: Networks,
    pub emit: Emit<'a>,
}

impl Engine<'_> {
    /// Each test as often as its quota says, with no seed and no deadline.
    pub fn pass(&self, tests: impl IntoIterator<Item = (usize, Quota)>) -> Pass<'static> {
        Pass {
            tests: BTreeMap::from_iter(tests),
            duration: None,
            seed: &pass::unperturbed,
            jobs: self.jobs,
            impatient: false,
        }
    }

    /// Whether the test repeats in rounds of one run each. A `DEPENDS` chain means something only
    /// in its order. ctest would also repeat a setup with no cleanup in between, and would count
    /// the wait for one run's leftovers against the next one's timeout.
    fn is_stepwise(&self, test: usize) -> bool {
        let bench = self.bench;
        let troubles_ctest = bench.groups[test].is_some() || bench.leaves.borrow().contains(&test);
        bench.chained[test] || self.runner == Runner::Ctest && troubles_ctest
    }

    pub async fn run(&self, pass: &Pass<'_>, observe: Observer<'_>) -> Result<(), Failure> {
        let started = Instant::now();
        let is_once = pass.tests.values().all(|quota| quota.runs == 1);
        let (stepwise, free): (BTreeMap<_, _>, BTreeMap<_, _>) =
            (pass.tests.iter()).partition(|(test, _)| !is_once && self.is_stepwise(**test));
        let share = free.len() as f64 / pass.tests.len().max(1) as f64;
        let duration = pass.duration.map(|duration| duration.mul_f64(share));
        let first = Pass {
            tests: free,
            duration,
            ..*pass
        };
        if self.rounds(first, false, observe).await? == Stop::No {
            let duration = pass
                .duration
                .map(|duration| duration.saturating_sub(started.elapsed()));
            self.rounds(
                Pass {
                    tests: stepwise,
                    duration,
                    ..*pass
                },
                true,
                observe,
            )
            .await?;
        }
        Ok(())
    }

    async fn rounds(
        &self,
        mut left: Pass<'_>,
        is_stepwise: bool,
        observe: Observer<'_>,
    ) -> Result<Stop, Failure> {
        let (bench, started) = (self.bench, Instant::now());
        let (mut stop, mut pace, mut done) = (Stop::No, None::<Duration>, 0);
        while !left.tests.is_empty() && stop == Stop::No {
            let time_left = left
                .duration
                .map(|duration| duration.saturating_sub(started.elapsed()));
            if done > 0 && time_left == Some(Duration::ZERO) {
                break;
            }
            let is_whole = self.runner == Runner::Native && !is_stepwise;
            let least = left
                .tests
                .values()
                .map(|quota| quota.runs)
                .min()
                .unwrap_or(1);
            // ctest finishes one test's repeats before the next's, so rounds keep the shares even.
            let fits =
                time_left.map(|time| pace.map_or(1.0, |pace| time.div_duration_f64(pace) / 2.0));
            let runs = least.min(if is_stepwise { 1 } else { MOST_CTEST_REPEATS });
            let runs = fits.map_or(runs, |fits| runs.min(fits.max(1.0) as u64));

            let seed = |test, nth| (left.seed)(test, nth + done);
            let mut round = Pass {
                tests: left.tests.clone(),
                seed: &seed,
                ..left
            };
            if !is_whole {
                let quota = Quota {
                    runs,
                    overlap: Overlap::Never,
                };
                round.tests.values_mut().for_each(|each| *each = quota);
                round.duration = None;
            }
            for server in graph::servers(&bench.tests, left.tests.keys(), &bench.leaves.borrow()) {
                round.tests.entry(server).or_insert(Quota::ONCE);
            }
            let (round_started, mut retired) = (Instant::now(), HashMap::new());
            self.round(&round, &mut |attempt: Attempt| {
                let (test, is_aside) = (attempt.test, attempt.worth == Worth::Aside);
                let has_failed = attempt.judgement.status.is_red();
                let (outcome, wish) = observe(attempt);
                if outcome == Outcome::Enough && !is_aside {
                    retired.insert(test, has_failed);
                }
                stop = stop.max(wish);
                (outcome, wish)
            })
            .await?;
            if is_whole {
                break;
            }
            (pace, done) = (Some(round_started.elapsed() / runs as u32), done + runs);
            // The rest of a chain would only fail for want of the test that has.
            let broken = retired
                .iter()
                .filter(|(test, has_failed)| **has_failed && bench.chained[**test]);
            let broken: Vec<_> = broken.map(|(&test, _)| bench.groups[test]).collect();
            left.tests.retain(|test, quota| {
                quota.runs -= runs;
                quota.runs > 0
                    && !retired.contains_key(test)
                    && !broken.contains(&bench.groups[*test])
            });
        }
        Ok(stop)
    }

    async fn round(&self, pass: &Pass<'_>, observe: Observer<'_>) -> Result<(), Failure> {
        let outcome = match self.runner {
            Runner::Native => native::run(self.bench, &self.networks, pass, observe).await,
            Runner::Ctest => ctest::run(self.bench, pass, observe).await,
        };
        match process::interrupted() {
            Some(signal) => Err(Failure::Interrupted(signal)),
            None => Ok(outcome?),
        }
    }
}
