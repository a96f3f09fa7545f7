//! One run of ctest, turned into the same attempt records that the native runner makes.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::io::Write;
use std::time::Duration;

use futures_util::stream::{FuturesUnordered, StreamExt};
use nix::sys::signal::Signal;
use tokio::net::UnixListener;

use super::hooks::Scripts;
use super::open::{Open, Shim};
use super::shim::Orders;
use super::verbose::{Said, Verbose};
use crate::model::Problem;
use crate::process::{self, Child, Ending, Lines, Spec};
use crate::suite::bench::{Bench, Trial, settle};
use crate::suite::listing::Test;
use crate::suite::pass::{Attempt, Observer, Pass, Stop};
use crate::suite::schedule::Outcome;
use crate::suite::verdict::Judgement;

pub struct Round<'a> {
    pub bench: &'a Bench<'a>,
    pub pass: &'a Pass<'a>,
    /// ctest numbers these tests from 1.
    pub members: &'a [usize],
    pub repeat: u64,
    /// The runs that each test still wants.
    pub left: &'a mut BTreeMap<usize, u64>,
}

/// Everything is kept by ctest's number.
#[derive(Default)]
struct State<'a> {
    open: HashMap<usize, Open<'a>>,
    /// A repeat starts only when the attempt before it has been judged.
    waiting: HashMap<usize, Shim>,
    settling: HashSet<usize>,
    refused: HashSet<usize>,
    lingering: Vec<Trial<'a>>,
    any_failed: bool,
    /// What ctest has said, and is yet to be acted on.
    ended: Vec<(usize, Judgement)>,
    lines: Lines,
    verbose: Verbose,
    /// The last of ctest's own lines, the latest first.
    chatter: VecDeque<String>,
}

impl<'a> Round<'a> {
    fn command(&self, socket: &std::path::Path) -> Result<Spec, Problem> {
        let (bench, recipe) = (self.bench, self.bench.resolver.recipe);
        let lanes = std::env::current_exe().map_err(|error| Problem::new(error.to_string()))?;
        let mut scripts = Scripts::for_running(&lanes, socket);
        for (position, &index) in self.members.iter().enumerate() {
            let test = &bench.tests[index];
            scripts.add(&test.name, test.duplicate, position + 1);
            let timeout = bench.timeout(index, self.pass);
            if timeout.is_zero() || timeout != test.timeout.unwrap_or(bench.default_timeout) {
                scripts.set_timeout(&test.name, timeout);
            }
            if bench.is_serial(index) != test.serial {
                scripts.set(&test.name, "RUN_SERIAL ON");
            }
        }
        let jobs = self.pass.jobs.unwrap_or(bench.meters.cores);
        let mut ctest = super::command(recipe, &bench.base)
            .args(["-V", &format!("-j{jobs}"), "--timeout"])
            .arg(bench.default_timeout.as_secs_f64().to_string())
            .args(super::label_exclusion(&recipe.lane.test.exclude_labels));
        if self.repeat > 1 {
            ctest = ctest.args(["--repeat", &format!("until-fail:{}", self.repeat)]);
        }
        scripts.attach(ctest, &bench.resolver.capture.folder())
    }

    pub async fn run(mut self, observe: Observer<'_>) -> Result<Stop, Problem> {
        let socket = self.bench.resolver.capture.folder().join("ctest");
        crate::record::remove_file(&socket)?;
        let listener =
            UnixListener::bind(&socket).map_err(|e| Problem::io("listen on", &socket, e))?;
        let spec = self.command(&socket)?;
        let (mut ctest, mut stream) =
            Child::spawn(&spec).map_err(|e| Problem::io("run", &spec.program, e))?;
        let tests: Vec<_> = self
            .members
            .iter()
            .map(|&index| &self.bench.tests[index])
            .collect();
        let awaited: HashSet<_> = tests.iter().flat_map(|test| &test.depends).collect();
        let (mut state, mut stop, mut ending) = (State::default(), Stop::No, None);
        let mut settling = FuturesUnordered::new();
        let mut ticks = tokio::time::interval(Duration::from_millis(200));

        while ending.is_none() || !settling.is_empty() {
            let mut attempts = Vec::new();
            tokio::select! {
                biased;
                _ = process::interruption(), if ending.is_none() => {
                    ctest.end(Signal::SIGKILL, Duration::ZERO).await;
                    ending = Some(Ending::Cancelled);
                }
                Some((number, attempt)) = settling.next() => {
                    state.settling.remove(&number);
                    attempts.push(attempt);
                }
                Ok((shim, _)) = listener.accept() => state.waiting.extend(Shim::greet(shim)),
                _ = ticks.tick() => state.open.values_mut().for_each(Open::sample),
                () = stream.read(|bytes| state.read(bytes, &tests)) => {}
                (exit, _) = ctest.wait(), if ending.is_none() => {
                    stream.drain(|bytes| state.read(bytes, &tests));
                    ending = Some(exit);
                }
            }
            if ending.is_some() {
                state.abandon();
            }
            for (number, judgement) in std::mem::take(&mut state.ended) {
                let Some(open) = state.open.remove(&number) else {
                    state.waiting.remove(&number);
                    if !state.refused.remove(&number) {
                        attempts.push(Attempt::never_started(self.members[number - 1], judgement));
                    }
                    continue;
                };
                let ((mut trial, end), test) = (open.end(judgement), tests[number - 1]);
                if trial.has_leftovers()
                    && (!test.sets_up.is_empty() || awaited.contains(&test.name))
                {
                    attempts.push(trial.conclude(end, false));
                    state.lingering.push(trial);
                } else {
                    state.settling.insert(number);
                    settling.push(async move {
                        trial.was_cut = settle(&trial.listener).await;
                        (number, trial.conclude(end, true))
                    });
                }
            }
            for attempt in attempts {
                stop = stop.max(self.record(attempt, observe));
            }
            self.dispatch(&mut state, stop)?;
        }
        for trial in &mut state.lingering {
            settle(&trial.listener).await;
            observe(trial.conclude_late());
        }
        match ending {
            Some(Ending::Cancelled | Ending::Exited(0)) => Ok(stop),
            Some(Ending::Exited(_)) if state.any_failed => Ok(stop),
            _ => {
                let said: String = state.chatter.into_iter().rev().collect();
                Err(Problem::new("ctest failed, though no test did").detail(said.trim_end()))
            }
        }
    }

    fn record(&mut self, attempt: Attempt, observe: Observer<'_>) -> Stop {
        let test = attempt.test;
        let (outcome, stop) = observe(attempt);
        match (outcome, self.left.get_mut(&test)) {
            (Outcome::Again, Some(left @ 2..)) => *left -= 1,
            _ => drop(self.left.remove(&test)),
        }
        stop
    }

    /// Answers each waiting shim. One that gets no orders dies, which ends ctest's repeats.
    fn dispatch(&self, state: &mut State<'a>, stop: Stop) -> Result<(), Problem> {
        let tests = &self.bench.tests;
        if stop == Stop::Cancel {
            let open = state.open.values_mut();
            let open = open.filter(|open| tests[open.trial.test].cleans_up.is_empty());
            open.for_each(Open::cancel);
        }
        let is_free = |number: &usize, _: &mut Shim| {
            !state.open.contains_key(number) && !state.settling.contains(number)
        };
        let free: Vec<_> = state.waiting.extract_if(is_free).collect();
        for (number, mut shim) in free {
            let Some(&index) = self.members.get(number.wrapping_sub(1)) else {
                continue;
            };
            let (test, left) = (&tests[index], self.left.get(&index));
            let is_wanted = stop == Stop::No && (left.is_some() || test.is_fixture());
            if !is_wanted && test.cleans_up.is_empty() {
                state.refused.insert(number);
                continue;
            }
            let nth = left.map(|left| self.pass.tests[&index].runs - left);
            let seed = nth.and_then(|nth| (self.pass.seed)(index, nth));
            let own = self.bench.own_environment(index).unwrap_or_default();
            let mut trial = self.bench.begin(index, &own, seed, 1.0)?;
            trial.first_process = Some(shim.pid);
            let orders = Orders {
                program: test
                    .command
                    .first()
                    .map(|program| test.folder.join(program).into()),
                env: std::mem::take(&mut trial.overlay).into_iter().collect(),
                tag: trial.listener.tag,
            };
            // If the shim has died, ctest will say so.
            let _ = writeln!(
                shim.stream,
                "{}",
                serde_json::to_string(&orders).unwrap_or_default()
            );
            state.open.insert(
                number,
                Open {
                    trial,
                    shim,
                    killed: None,
                },
            );
        }
        Ok(())
    }
}

impl State<'_> {
    fn read(&mut self, bytes: &[u8], tests: &[&Test]) {
        let name = |number: usize| Some(tests.get(number.checked_sub(1)?)?.name.as_str());
        self.lines
            .push(bytes, |line| match self.verbose.read(line, name) {
                Said::Output(number, text) => {
                    if let Some(open) = self.open.get_mut(&number) {
                        open.trial.print(text);
                    }
                }
                Said::Ended(number, judgement) => {
                    self.any_failed |= judgement.status.is_red();
                    self.ended.push((number, judgement));
                }
                Said::Other => {
                    self.chatter.truncate(19);
                    self.chatter
                        .push_front(String::from_utf8_lossy(line).into_owned());
                }
            });
    }

    /// Ends the attempts that ctest has left without a verdict.
    fn abandon(&mut self) {
        for (&number, open) in &mut self.open {
            if self.ended.iter().all(|(other, _)| *other != number) {
                open.cancel();
                self.ended.push((number, Judgement::PASSED));
            }
        }
    }
}
