//! One attempt under the native runner, from its start to the end of its last process.

use std::io;
use std::time::{Duration, Instant};

use nix::libc;
use nix::sys::signal::Signal;
use tokio::sync::{oneshot, watch};
use tokio::time::sleep_until;

use super::bench::{Bench, End, Trial, settle};
use super::listing::Test;
use super::networks::Networks;
use super::pass::{Attempt, Worth};
use super::verdict::{self, Judgement};
use super::watch::{Patterns, Watch};
use super::{jobs, stacks};
use crate::model::{Problem, Status};
use crate::process::{self, Child, Ending, Network, Spec, Stream, Usage};

pub struct Launch {
    pub test: usize,
    pub seed: Option<u64>,
    pub timeout: Duration,
    pub is_retry: bool,
    pub overlaps: bool,
    /// Whether later tests may need the processes that it leaves running.
    pub keeps_leftovers: bool,
}

/// Why ctest would not start the test.
fn refusal(test: &Test) -> Option<Judgement> {
    let missing = test
        .required_files
        .iter()
        .find(|file| !test.folder.join(file).exists());
    let reason = if test.disabled {
        return Some(Judgement::new(Status::Skipped, "it is disabled"));
    } else if let Some(file) = missing {
        format!("its required file {file} does not exist")
    } else if test.is_placeholder() {
        "its test program was not built: add it to `build.targets`, or exclude it by name".into()
    } else if test.command.is_empty() {
        "its program does not exist".into()
    } else {
        return None;
    };
    Some(Judgement::new(Status::NotRun, reason))
}

/// As ctest does, hands a script without a `#!` line to the shell.
fn spawn(mut spec: Spec) -> io::Result<(Child, Stream)> {
    match Child::spawn(&spec) {
        Err(error) if error.raw_os_error() == Some(libc::ENOEXEC) => {
            let script = std::mem::replace(&mut spec.program, "/bin/sh".into());
            spec.args.insert(0, script.into());
            Child::spawn(&spec)
        }
        other => other,
    }
}

impl Launch {
    /// The inner error is the test's, and the outer one the machine's.
    pub fn start<'a>(
        self,
        bench: &'a Bench<'a>,
        networks: &'a Networks,
        patterns: &Patterns,
    ) -> Result<Result<Started<'a>, Judgement>, Problem> {
        let test = &bench.tests[self.test];
        if let Some(judgement) = refusal(test) {
            return Ok(Err(judgement));
        }
        let own = match bench.own_environment(self.test) {
            Ok(own) => own,
            Err(reason) => return Ok(Err(Judgement::new(Status::NotRun, reason))),
        };
        let cores = jobs::expected_cores(bench.past(self.test));
        let mut trial = bench.begin(self.test, &own, self.seed, cores)?;
        let mut spec = bench
            .base
            .clone()
            .args(&test.command[1..])
            .cwd(&test.folder);
        spec.program = test.folder.join(&test.command[0]);
        spec = spec
            .env("CTEST_INTERACTIVE_DEBUG_MODE", "1")
            .env("PWD", &test.folder);
        spec.env.extend(
            own.into_iter()
                .map(|(name, value)| (name.into(), value.map(Into::into))),
        );
        spec.env.append(&mut trial.overlay);
        spec.tag = Some(trial.listener.tag);
        // A fixture's tests must reach what its setup started.
        let is_free = bench.groups[self.test].is_none();
        let network = is_free.then(|| networks.take(self.overlaps)).flatten();
        spec.network = network.clone();
        Ok(match spawn(spec) {
            Ok((child, stream)) => Ok(Started {
                watch: Watch::new(test, patterns),
                launch: self,
                test,
                trial,
                child,
                stream,
                network: network.map(|network| (network, networks)),
            }),
            Err(_) if !test.folder.is_dir() => {
                let reason = format!(
                    "its working directory {} does not exist",
                    test.folder.display()
                );
                Err(Judgement::new(Status::NotRun, reason))
            }
            Err(error) => {
                let reason = format!("cannot start {}: {error}", test.command[0]);
                Err(Judgement::new(Status::NotRun, reason))
            }
        })
    }
}

pub struct Started<'a> {
    launch: Launch,
    test: &'a Test,
    trial: Trial<'a>,
    child: Child,
    stream: Stream,
    watch: Watch,
    network: Option<(Network, &'a Networks)>,
}

enum Cause {
    Ended(Ending, Usage),
    TimedOut(Duration),
    Stopped(String),
    Cancelled,
}

impl<'a> Started<'a> {
    /// Also returns the attempt itself, if it has left processes that may live on.
    pub async fn finish(
        mut self,
        cancel: Option<watch::Receiver<()>>,
    ) -> (Attempt, Option<Box<Self>>) {
        self.trial.first_process = Some(self.child.pid);
        let cause = self.supervise(cancel).await;
        let elapsed = self.trial.meter.started.elapsed();
        let (mut worth, mut usage) = (Worth::Run, Usage::default());
        let judgement = match cause {
            Cause::Ended(ending, used) => {
                usage = used;
                Err(ending)
            }
            Cause::TimedOut(limit) => {
                if !self.launch.is_retry && self.trial.meter.was_starved() {
                    worth = Worth::Starved;
                } else if !self.trial.has_fault() {
                    let stacks = stacks::of(&self.child.processes()).await;
                    self.drain();
                    self.trial.output.push(stacks.as_bytes());
                }
                let signal = self
                    .test
                    .timeout_signal
                    .as_ref()
                    .and_then(|name| name.parse().ok());
                let grace = self.test.timeout_grace.unwrap_or(Duration::from_secs(1));
                self.child
                    .end(signal.unwrap_or(Signal::SIGKILL), grace)
                    .await;
                let limit =
                    humantime::format_duration(Duration::from_millis(limit.as_millis() as u64));
                Ok(Judgement::new(
                    Status::Timeout,
                    format!("timed out after {limit}"),
                ))
            }
            Cause::Stopped(reason) => {
                self.child.end(Signal::SIGKILL, Duration::ZERO).await;
                Ok(Judgement::new(Status::Failed, reason))
            }
            Cause::Cancelled => {
                worth = Worth::Aside;
                self.child.end(Signal::SIGKILL, Duration::ZERO).await;
                Ok(Judgement::PASSED)
            }
        };
        let has_leftovers = self.trial.has_leftovers();
        let lingers = has_leftovers && self.launch.keeps_leftovers && judgement.is_err();
        if has_leftovers && !lingers {
            self.trial.was_cut = self.settle().await;
        }
        self.drain();
        let judgement = judgement
            .unwrap_or_else(|ending| verdict::as_ctest(self.test, ending, self.watch.finish()));
        let end = End {
            judgement,
            worth,
            elapsed,
            usage,
        };
        let mut attempt = self.trial.conclude(end, !lingers);
        attempt.overlapped = self.launch.overlaps;
        if let Some((network, networks)) = self.network.take() {
            networks.give_back(network);
        }
        (attempt, lingers.then(|| Box::new(self)))
    }

    /// Keeps reading what the leftover processes print until they are `released`.
    pub async fn linger(mut self: Box<Self>, mut released: oneshot::Receiver<()>) -> Attempt {
        loop {
            tokio::select! {
                () = self.stream.read(|bytes| self.trial.print(bytes)) => {}
                _ = &mut released => break,
            }
        }
        self.settle().await;
        self.drain();
        self.trial.conclude_late()
    }

    async fn supervise(&mut self, mut cancel: Option<watch::Receiver<()>>) -> Cause {
        let (mut since, mut limit) = (self.trial.meter.started, self.launch.timeout);

        let mut interruption = std::pin::pin!(process::interruption());
        loop {
            let deadline = since.checked_add(limit).filter(|_| !limit.is_zero());
            let sample = self.trial.meter.next_sample();
            let wake = deadline.map_or(sample, |deadline| deadline.min(sample));
            tokio::select! {
                biased;
                (ending, usage) = self.child.wait() => return Cause::Ended(ending, usage),
                _ = &mut interruption => return Cause::Cancelled,
                Some(_) = async { Some(cancel.as_mut()?.changed().await) } => return Cause::Cancelled,
                () = sleep_until(wake.into()) => {
                    if let Err(reason) = self.trial.sample(&self.child.processes()) {
                        return Cause::Stopped(reason);
                    }
                    if deadline.is_some_and(|deadline| deadline <= Instant::now()) {
                        return Cause::TimedOut(limit);
                    }
                }
                () = self.stream.read(|bytes| {
                    self.trial.print(bytes);
                    self.watch.feed(bytes);
                }) => {
                    if self.watch.take_timeout_match() {
                        (since, limit) = (Instant::now(), self.test.timeout_after_match);
                    }
                }
            }
        }
    }

    async fn settle(&mut self) -> bool {
        let mut settled = std::pin::pin!(settle(&self.trial.listener));
        loop {
            tokio::select! {
                has_killed = &mut settled => return has_killed,
                () = self.stream.read(|bytes| {
                    self.trial.listener.output(bytes);
                    self.trial.output.push(bytes);
                    self.watch.feed(bytes);
                }) => {}
            }
        }
    }

    fn drain(&mut self) {
        self.stream.drain(|bytes| {
            self.trial.print(bytes);
            self.watch.feed(bytes);
        });
    }
}
