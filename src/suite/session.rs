//! A lane's whole test stage: list, choose, run, and fill in the results.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::time::Duration;

use super::bench::Bench;
use super::driver::Driver;
use super::engine::Engine;
use super::history::History;
use super::hunt::Hunt;
use super::ledger::Ledger;
use super::meter::Meters;
use super::networks::Networks;
use super::select::{Filter, select};
use super::settings::Resolver;
use super::shard::Split;
use super::{Reproduce, Runner, ctest, graph};
use crate::build::{Environment, Recipe};
use crate::capture::{Capture, Options, Suppression};
use crate::model::{
    Event, Failure, Problem, Results, Shard, Stage, Stages, Status, SuppressionUse, TestResult,
    UNINSTRUMENTED,
};
use crate::record::Baseline;

/// What the command line asks of the tests.
#[derive(Clone, Debug, Default)]
pub struct Request {
    pub filter: Filter,
    /// If set, only tests with these names.
    pub only: Option<HashSet<String>>,
    pub runner: Runner,
    pub jobs: Option<usize>,
    pub timeout: Option<Duration>,
    pub fail_fast: bool,
    pub shard: Option<Shard>,
    /// Earlier times by test name, to balance shards with.
    pub timings: HashMap<String, f64>,
    pub hunt: Option<Hunt>,
}

pub struct Session<'a> {
    pub recipe: &'a Recipe<'a>,
    pub environment: &'a Environment,
    pub capture: &'a Capture,
    pub options: &'a Options,
    pub suppressions: &'a [Suppression],
    pub baseline: &'a Baseline,
    pub reproduce: &'a Reproduce,
    pub request: &'a Request,
    pub history: &'a Path,
    /// The results folder.
    pub folder: &'a Path,
    pub stages: &'a Stages<'a>,
}

fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

impl Session<'_> {
    /// `results` gets the tests that ran, also when this fails or is interrupted.
    pub async fn run(&self, results: &mut Results) -> Result<(), Failure> {
        let (lane, request, emit) = (self.recipe.lane, self.request, self.stages.emit);
        self.stages.start(if request.hunt.is_some() {
            Stage::Hunt
        } else {
            Stage::Test
        });
        let base = self.recipe.tool(Path::new(""), self.environment);
        let mut base = base.envs(&lane.test.env);
        // Discovery runs the test programs, and their leaks must not fail it.
        base.env.extend(self.environment.variables.clone());
        let listing = ctest::list(self.recipe, &base, &self.capture.folder()).await?;
        let resolver = Resolver {
            recipe: self.recipe,
            capture: self.capture,
            options: self.options,
            has_baseline: !self.baseline.is_empty(),
        };
        let bench = Bench {
            settings: resolver.resolve(&listing.tests)?,
            groups: graph::groups(&listing.tests),
            chained: graph::chained(&listing.tests),
            leaves: RefCell::default(),
            tests: listing.tests,
            resolver,
            base,
            default_timeout: request.timeout.unwrap_or(lane.test.timeout),
            meters: Meters::new(lane.test.memory),
            history: RefCell::new(History::load(self.history)),
        };
        let chosen = self.choose(&bench)?;
        results.excluded = (bench.tests.len() - chosen.len()) as u64;

        let mut runner = request.runner;
        if let Some(why) = ctest::is_needed(listing.hook, &bench.tests, &chosen)
            .filter(|_| runner == Runner::Native)
        {
            emit(Event::Note(&format!("ctest runs the tests, since {why}")));
            runner = Runner::Ctest;
        }
        results.runner = format!("{runner:?}").to_lowercase();
        let jobs = request.jobs.into_iter().chain(lane.test.jobs).min();
        let mut driver = Driver {
            engine: Engine {
                bench: &bench,
                runner,
                jobs,
                networks: Networks::new(lane.test.isolate, jobs),
                emit,
            },
            ledger: Ledger::new(&bench, self.baseline, self.reproduce, self.folder, emit),
            fail_fast: request.fail_fast,
        };
        let split = request.shard.map(|shard| {
            Split::new(
                shard,
                &bench.tests,
                &bench.groups,
                &chosen,
                &request.timings,
            )
        });
        results.shard = split.as_ref().map(|split| split.shard);
        let outcome = match &request.hunt {
            Some(hunt) => self.hunt(hunt, &mut driver, &chosen).await,
            None => self.test(&mut driver, &chosen, split.as_ref()).await,
        };
        if driver.engine.networks.missed.get() {
            emit(Event::Note(
                "the tests share one network, since this kernel gives this user no namespaces",
            ));
        }

        let mut ledger = driver.ledger;
        // Whoever names a test, as a reproduce command does, may well mean a script.
        let is_by_name = request.only.is_some() || !request.filter.names.is_empty();
        results.uninstrumented = !ledger.saw_instrumented && !is_by_name;
        let has_passed = ledger.rows.values().any(|row| row.status == Status::Passed);
        if has_passed && !ledger.saw_instrumented && is_by_name {
            emit(Event::Warning(UNINSTRUMENTED));
        }
        let is_plain_failure = |row: &TestResult| {
            row.status == Status::Failed && row.findings.is_empty() && row.notes.is_empty()
        };
        if ledger
            .rows
            .values()
            .any(|row| is_plain_failure(row) && row.runs == 1)
        {
            emit(Event::Note(
                "a test that cannot work under a sanitizer can be left out with `test.exclude_names`, or some of its cases with `env` in `test.overrides`",
            ));
        }
        results.suppressions = self.suppression_use(&ledger.suppressed);
        let problem = ledger.problem.take();
        ledger.close(results);
        results.not_seen = self.baseline.not_seen(&lane.name, &results.findings);
        bench.history.borrow().save(self.history);
        outcome?;
        let is_whole = request.shard.is_none_or(|shard| shard.count == 1);
        match problem.or_else(|| results.idleness().filter(|_| is_whole)) {
            Some(problem) => Err(problem.into()),
            None => Ok(()),
        }
    }

    fn choose(&self, bench: &Bench) -> Result<Vec<usize>, Problem> {
        let (lane, tests) = (self.recipe.lane, &bench.tests);
        if tests.is_empty() {
            return Err(Problem::new("the build has no tests").cure(self.recipe.how_to_get_tests()));
        }
        let mut selection = select(tests, &lane.test, &self.request.filter);
        if let Some(only) = &self.request.only {
            selection
                .chosen
                .retain(|&index| only.contains(&tests[index].name));
        }
        let warn = |text: String| (self.stages.emit)(Event::Warning(&text));
        for name in selection.unbuilt {
            warn(format!(
                "{name}: this test program was not built, so its tests cannot be chosen"
            ));
        }
        let blinds = |&&index: &&usize| {
            let mut entries = tests[index]
                .environment
                .iter()
                .chain(&tests[index].modifications);
            entries.any(|entry| {
                ["detect_leaks=0", "report_bugs=0"]
                    .iter()
                    .any(|off| entry.contains(off))
            })
        };
        if let Some(&first) = selection.chosen.iter().find(blinds) {
            let all = count(
                selection.chosen.iter().filter(blinds).count() as u64,
                "test",
            );
            let name = &tests[first].name;
            warn(format!(
                "the project switches a check off in the ENVIRONMENT of {all}, such as {name}; `options` in the matrix can switch it on"
            ));
        }
        let overrides = lane
            .test
            .overrides
            .iter()
            .map(|each| ("override", &each.matcher));
        let steps = lane
            .stress
            .iter()
            .map(|step| ("stress step", &step.matcher));
        for (position, (what, matcher)) in overrides.enumerate().chain(steps.enumerate()) {
            if !tests
                .iter()
                .any(|test| matcher.matches(&test.name, &test.labels))
            {
                warn(format!("{what} {} matches no test", position + 1));
            }
        }
        if selection.chosen.is_empty() {
            let names: Vec<_> = tests
                .iter()
                .take(10)
                .map(|test| test.name.as_str())
                .collect();
            let cause = format!(
                "the filters leave none of {}",
                count(tests.len() as u64, "test")
            );
            let problem =
                Problem::new(cause).detail(format!("The first are: {}", names.join(", ")));
            return Err(problem.cure("check -R, -E, -L and the lane's `test` settings"));
        }
        Ok(graph::with_fixtures(tests, &selection.chosen))
    }

    async fn test(
        &self,
        driver: &mut Driver<'_>,
        chosen: &[usize],
        split: Option<&Split>,
    ) -> Result<(), Failure> {
        let own = chosen
            .iter()
            .copied()
            .filter(|&test| split.is_none_or(|split| split.owns(test)));
        let done = driver.first_pass(&own.collect::<Vec<_>>()).await?;
        self.stages
            .finish(driver.ledger.failed_tests == 0, &count(done, "test"));
        let steps = &self.recipe.lane.stress;
        if steps.is_empty() || driver.has_stopped() {
            return Ok(());
        }
        if driver.engine.runner == Runner::Ctest && steps.iter().any(|step| step.overlap) {
            (self.stages.emit)(Event::Note(
                "ctest runs one copy of a test at a time, so `overlap` has no effect",
            ));
        }
        self.stages.start(Stage::Stress);
        let (mut done, failed_before) = (0, driver.ledger.failed_tests);
        for step in steps {
            if !driver.has_stopped() {
                done += driver.stress(step, chosen, split).await?;
            }
        }
        self.stages.finish(
            driver.ledger.failed_tests == failed_before,
            &count(done, "repeat"),
        );
        Ok(())
    }

    async fn hunt(
        &self,
        hunt: &Hunt,
        driver: &mut Driver<'_>,
        chosen: &[usize],
    ) -> Result<(), Failure> {
        let done = hunt.run(driver, chosen).await?;
        self.stages
            .finish(driver.ledger.failed_tests == 0, &count(done, "run"));
        let missed = hunt
            .finding
            .as_ref()
            .filter(|sought| !driver.ledger.findings.contains_key(&sought.id));
        if let Some(finding) = missed {
            (self.stages.emit)(Event::Note(&super::confidence::not_seen(finding, done)));
        }
        Ok(())
    }

    fn suppression_use(&self, counts: &HashMap<String, u64>) -> Vec<SuppressionUse> {
        let one = |Suppression { file, entry }: &Suppression| SuppressionUse {
            file: file.clone(),
            line: entry.line,
            entry: entry.text.clone(),
            matches: entry
                .is_counted()
                .then(|| counts.get(&entry.text).copied().unwrap_or(0)),
        };
        self.suppressions.iter().map(one).collect()
    }
}
