//! Keeps every core busy with overlapping, perturbed runs until a test fails.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::{Duration, Instant};

use super::crowding::{self, Cause, Suspect};
use super::driver::Driver;
use super::engine::Engine;
use super::ledger::Ledger;
use super::pass::{self, Attempt, Pass, Quota, Stop, Worth};
use super::schedule::{Outcome, Overlap};
use crate::model::{Event, Failure, Finding, Status};

const REPLAYS_PER_SEED: usize = 3;
const ONE_COPY: &str = "Its copies cannot overlap: they fail together with no delays, and pass \
                        alone. It is hunted with one copy.";

#[derive(Clone, Debug, Default)]
pub struct Hunt {
    /// For each test.
    pub runs: Option<u64>,
    pub duration: Option<Duration>,
    pub seed: Option<u64>,
    pub keep_going: bool,
    /// The finding to go for, as an earlier run recorded it.
    pub finding: Option<Finding>,
}

impl Hunt {
    fn seed(&self, name: &str, test: usize, nth: u64) -> Option<u64> {
        let Some(finding) = &self.finding else {
            // A plain first run shows whether the test passes at all, and whether it has threads.
            return self
                .seed
                .or_else(|| pass::perturbed(test, nth.checked_sub(1)?));
        };
        let recorded = finding
            .seeds
            .iter()
            .filter(|sighting| sighting.test == name);
        let mut replays = recorded.flat_map(|sighting| [sighting.seed; REPLAYS_PER_SEED]);
        self.seed
            .or_else(|| replays.nth(nth as usize))
            .or_else(|| pass::perturbed(test, nth))
    }

    /// Returns the number of runs.
    pub async fn run(&self, driver: &mut Driver<'_>, chosen: &[usize]) -> Result<u64, Failure> {
        let Driver { engine, ledger, .. } = driver;
        let (tests, started) = (&engine.bench.tests, Instant::now());
        ledger.sought = self.finding.as_ref().map(|finding| finding.id.clone());
        let mut hunted = chosen.to_vec();
        if hunted.iter().any(|&test| !tests[test].is_fixture()) {
            hunted.retain(|&test| !tests[test].is_fixture());
        }
        let quota = Quota {
            runs: self.runs.unwrap_or(u64::MAX),
            overlap: Overlap::Later,
        };
        let total = self.runs.filter(|_| self.duration.is_none());
        let mut chase = Chase {
            hunt: self,
            engine,
            ledger,
            left: hunted.iter().map(|&test| (test, quota)).collect(),
            threaded: HashSet::new(),
            examined: HashSet::new(),
            held: Vec::new(),
            total: total.map(|runs| runs.saturating_mul(hunted.len() as u64)),
            done: 0,
            failed: 0,
            is_over: false,
        };
        // A pass pauses for each failure that has to be examined.
        while !chase.is_over && !chase.left.is_empty() {
            let duration = self
                .duration
                .map(|duration| duration.saturating_sub(started.elapsed()));
            let rows = chase.ledger.rows.iter();
            let before: HashMap<_, _> = rows.map(|(&test, row)| (test, row.runs)).collect();
            let seed = |test: usize, nth| {
                self.seed(
                    &tests[test].name,
                    test,
                    nth + before.get(&test).unwrap_or(&0),
                )
            };
            let pass = Pass {
                duration,
                seed: &seed,
                impatient: true,
                ..engine.pass(chase.left.clone())
            };
            let outcome = engine
                .run(&pass, &mut |attempt| chase.observe(attempt))
                .await;
            chase.is_over |= chase.held.is_empty();
            chase.examine(outcome).await?;
            chase.is_over |= self
                .duration
                .is_some_and(|duration| started.elapsed() >= duration);
        }
        let unreached = hunted
            .iter()
            .filter(|test| !chase.ledger.rows.contains_key(test))
            .count();
        if unreached > 0 && chase.failed == 0 {
            (engine.emit)(Event::Warning(&format!(
                "the time ran out before {unreached} tests had run"
            )));
        }
        if chase.threaded.is_empty() && chase.done > 0 {
            (engine.emit)(Event::Note(
                "no test started a thread, so every run had the same schedule",
            ));
        }
        Ok(chase.done)
    }
}

struct Chase<'a, 'b> {
    hunt: &'a Hunt,
    engine: &'a Engine<'b>,
    ledger: &'a mut Ledger<'b>,
    left: BTreeMap<usize, Quota>,
    threaded: HashSet<usize>,
    /// Tests whose failures are known not to come from their own copies.
    examined: HashSet<usize>,
    /// Failures that may have.
    held: Vec<Attempt>,
    total: Option<u64>,
    done: u64,
    failed: u64,
    is_over: bool,
}

impl Chase<'_, '_> {
    fn observe(&mut self, mut attempt: Attempt) -> (Outcome, Stop) {
        if !self.examined.contains(&attempt.test)
            && self.left.contains_key(&attempt.test)
            && crowding::is_suspect(self.ledger, &mut attempt)
        {
            self.held.push(attempt);
            return (Outcome::Enough, Stop::Drain);
        }
        let outcome = self.record(attempt);
        (outcome, if self.is_over { Stop::Drain } else { Stop::No })
    }

    fn record(&mut self, attempt: Attempt) -> Outcome {
        let (test, worth, ledger) = (attempt.test, attempt.worth, &mut *self.ledger);
        self.threaded
            .extend(attempt.evidence.threaded.then_some(test));
        let status = ledger.record(attempt);
        let is_red = status.is_some_and(Status::is_red);
        self.done += u64::from(worth == Worth::Run && !self.engine.bench.tests[test].is_fixture());
        self.failed += u64::from(is_red);
        (self.engine.emit)(Event::Progress {
            done: self.done,
            total: self.total,
            failed: self.failed,
            doing: &self.engine.bench.tests[test].name,
        });
        let is_found = ledger
            .sought
            .as_ref()
            .map_or(is_red, |id| ledger.findings.contains_key(id));
        self.is_over |= is_found && !self.hunt.keep_going || ledger.problem.is_some();

        // Time goes to the tests that start threads, once one is known to.
        let is_idle = self.hunt.runs.is_none()
            && !self.threaded.is_empty()
            && !self.threaded.contains(&test)
            && !self.engine.bench.chained[test];
        let outcome = match pass::outcome(worth, status) {
            Outcome::Again if is_idle => Outcome::Enough,
            Outcome::Enough if is_red && worth == Worth::Run && !is_idle => Outcome::Again,
            other => other,
        };
        match (outcome, self.left.get_mut(&test)) {
            _ if matches!(worth, Worth::Aside | Worth::Starved) => {}
            (Outcome::Again, Some(quota)) if quota.runs > 1 => quota.runs -= 1,
            _ => drop(self.left.remove(&test)),
        }
        outcome
    }

    /// Before blaming the code, sees whether plain copies can overlap at all. A failure that
    /// cannot be examined, since the run was stopped, still counts.
    async fn examine(&mut self, mut outcome: Result<(), Failure>) -> Result<(), Failure> {
        let mut colliding = HashSet::new();
        for attempt in std::mem::take(&mut self.held) {
            let (test, suspect) = (attempt.test, Suspect::of(&attempt));
            if outcome.is_ok() && self.examined.insert(test) {
                match crowding::cause(self.engine, self.ledger, &suspect).await {
                    Ok(Cause::Copies) => {
                        colliding.insert(test);
                        let name = &self.engine.bench.tests[test].name;
                        let seed = attempt
                            .seed
                            .map(|seed| format!(", with seed {seed},"))
                            .unwrap_or_default();
                        let dropped = format!("{name}: a failure{seed} is not counted. {ONE_COPY}");
                        (self.engine.emit)(Event::Warning(&dropped));
                        self.ledger.note(test, ONE_COPY.into());
                        self.left
                            .entry(test)
                            .and_modify(|quota| quota.overlap = Overlap::Never);
                    }
                    Ok(cause) => crowding::annotate(self.engine, self.ledger, &suspect, cause),
                    Err(failure) => outcome = Err(failure),
                }
            }
            if !colliding.contains(&test) {
                self.record(attempt);
            }
        }
        outcome
    }
}
