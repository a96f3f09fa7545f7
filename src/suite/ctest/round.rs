//! One run of ctest, turned into the same attempt records that the native runner makes.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::stream::{FuturesUnordered, StreamExt};
use nix::sys::signal::Signal;
use nix::unistd::Pid;
use tokio::net::UnixListener;

use super::hooks::Scripts;
use super::shim::Orders;
use super::verbose::{Said, Verbose};
use crate::model::{Problem, Status};
use crate::process::{self, Child, Ending, Lines, Spec, Usage, tree};
use crate::suite::bench::{Bench, End, Trial, settle};
use crate::suite::pass::{Attempt, Observer, Pass, Stop, Worth};
use crate::suite::schedule::Outcome;
use crate::suite::verdict::Judgement;

pub struct Round<'a> {
    pub bench: &'a Bench<'a>,
    pub pass: &'a Pass<'a>,
    /// ctest numbers these tests from 1.
    pub members: &'a [usize],
    pub repeat: u64,
    /// The runs that each test still wants.
    pub left: BTreeMap<usize, u64>,
}

/// A shim that waits for its orders, or has become the test.
struct Shim {
    pid: Pid,
    stream: UnixStream,
}

struct Open<'a> {
    trial: Trial<'a>,
    shim: Shim,
    /// Set if `lanes` has killed it.
    killed: Option<(Worth, Judgement)>,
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
    any_ended: bool,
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

    pub async fn run(mut self, observe: Observer<'_>) -> Result<(), Problem> {
        let socket = self.bench.resolver.capture.folder().join("ctest");
        crate::record::remove_file(&socket)?;
        let listener =
            UnixListener::bind(&socket).map_err(|e| Problem::io("listen on", &socket, e))?;
        let spec = self.command(&socket)?;
        let (mut ctest, mut stream) =
            Child::spawn(&spec).map_err(|e| Problem::io("run", &spec.program, e))?;
        let (mut state, mut stop) = (State::default(), Stop::No);
        let (mut lines, mut verbose) = (Lines::default(), Verbose::default());
        let mut settling = FuturesUnordered::new();
        let mut ticks = tokio::time::interval(Duration::from_millis(200));
        let mut ending = None;
        let awaited: HashSet<_> = self
            .members
            .iter()
            .flat_map(|&each| &self.bench.tests[each].depends)
            .collect();

        while ending.is_none() || !settling.is_empty() {
            let (mut ended, mut attempts) = (Vec::new(), Vec::new());
            let (bench, members) = (self.bench, self.members);
            let mut read = |bytes: &[u8]| {
                lines.push(bytes, |line| {
                    let name = |number: usize| {
                        Some(
                            bench.tests[*members.get(number.checked_sub(1)?)?]
                                .name
                                .as_str(),
                        )
                    };
                    match verbose.read(line, name) {
                        Said::Output(number, text) => {
                            state
                                .open
                                .get_mut(&number)
                                .into_iter()
                                .for_each(|open| open.trial.print(text));
                        }
                        Said::Ended(number, judgement) => ended.push((number, judgement)),
                        Said::Other => {
                            state.chatter.truncate(19);
                            state
                                .chatter
                                .push_front(String::from_utf8_lossy(line).into_owned());
                        }
                    }
                });
            };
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
                Ok((shim, _)) = listener.accept() => state.waiting.extend(greet(shim)),
                _ = ticks.tick() => state.sample(),
                () = stream.read(&mut read) => {}
                (exit, _) = ctest.wait(), if ending.is_none() => {
                    stream.drain(&mut read);
                    ending = Some(exit);
                }
            }
            if ending.is_some() {
                for (&number, open) in &mut state.open {
                    if ended.iter().all(|(other, _)| *other != number) {
                        open.kill(Worth::Aside, Judgement::PASSED);
                        ended.push((number, Judgement::PASSED));
                    }
                }
            }
            for (number, judgement) in ended {
                state.any_ended = true;
                state.any_failed |= judgement.status.is_red();
                let index = members[number - 1];
                let Some(open) = state.open.remove(&number) else {
                    state.waiting.remove(&number);
                    if !state.refused.remove(&number) {
                        attempts.push(Attempt::never_started(index, judgement));
                    }
                    continue;
                };
                let (mut trial, end) = open.end(judgement);
                let test = &bench.tests[index];
                let is_needed_later =
                    self.repeat == 1 && (!test.sets_up.is_empty() || awaited.contains(&test.name));
                if trial.has_leftovers() && is_needed_later {
                    attempts.push(trial.conclude(end, false));
                    state.lingering.push(trial);
                } else {
                    state.settling.insert(number);
                    settling.push(
                        Box::pin(async move {
                            trial.was_cut = settle(&trial.listener).await;
                            trial.conclude(end, true)
                        })
                        .map(move |attempt| (number, attempt)),
                    );
                }
            }
            for attempt in attempts {
                stop = stop.max(self.record(attempt, observe));
            }
            self.dispatch(&mut state, stop)?;
        }
        for mut trial in std::mem::take(&mut state.lingering) {
            settle(&trial.listener).await;
            observe(trial.conclude_late());
        }
        let is_explained =
            state.any_ended && (state.any_failed || ending == Some(Ending::Exited(0)));
        if ending != Some(Ending::Cancelled)
            && !(is_explained && matches!(ending, Some(Ending::Exited(_))))
        {
            let said: String = state.chatter.into_iter().rev().collect();
            return Err(Problem::new("ctest failed, though no test did").detail(said.trim_end()));
        }
        Ok(())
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
            open.for_each(|open| open.kill(Worth::Aside, Judgement::PASSED));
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

/// The shim sends its number at once, so this does not wait long.
fn greet(stream: tokio::net::UnixStream) -> Option<(usize, Shim)> {
    let pid = Pid::from_raw(stream.peer_cred().ok()?.pid()?);
    let stream = stream.into_std().ok()?;
    stream.set_nonblocking(false).ok()?;
    stream
        .set_read_timeout(Some(Duration::from_secs(10)))
        .ok()?;
    let mut line = String::new();
    BufReader::new(&stream).read_line(&mut line).ok()?;
    Some((line.trim().parse().ok()?, Shim { pid, stream }))
}

impl State<'_> {
    fn sample(&mut self) {
        for open in self.open.values_mut() {
            if let Err(reason) = open.trial.sample(&open.processes()) {
                open.kill(Worth::Run, Judgement::new(Status::Failed, reason));
            }
        }
    }
}

impl<'a> Open<'a> {
    /// ctest reaps the test, so its pid is trusted only while it carries the attempt's tag.
    fn processes(&self) -> Vec<Pid> {
        let tag = self.trial.listener.tag;
        let first = Some(self.shim.pid).filter(|&pid| tree::tag_of(pid) == Some(tag));
        [
            tree::with_descendants(Vec::from_iter(first)),
            tree::orphans(tag),
        ]
        .concat()
    }

    fn kill(&mut self, worth: Worth, judgement: Judgement) {
        tree::signal(&self.processes(), Signal::SIGKILL);
        self.killed.get_or_insert((worth, judgement));
    }

    fn end(mut self, judgement: Judgement) -> (Trial<'a>, End) {
        let mut complaint = String::new();
        let _ = self.shim.stream.read_to_string(&mut complaint);
        let (worth, judgement) = match self.killed {
            Some(killed) => killed,
            None if complaint.is_empty() => (Worth::Run, judgement),
            None => (
                Worth::NeverStarted,
                Judgement::new(Status::NotRun, complaint),
            ),
        };
        let (elapsed, usage) = (self.trial.meter.started.elapsed(), Usage::default());
        (
            self.trial,
            End {
                judgement,
                worth,
                elapsed,
                usage,
            },
        )
    }
}
