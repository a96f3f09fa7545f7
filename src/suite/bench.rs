//! What both runners share: the listed tests, and the start and end of one attempt.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashSet};
use std::ffi::OsString;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use nix::unistd::Pid;

use super::environment::{self, Changes};
use super::history::{History, Past};
use super::listing::Test;
use super::meter::{Meter, Meters};
use super::pass::{Attempt, Pass, Worth};
use super::settings::{Resolver, Settings};
use super::verdict::{Death, Judgement};
use crate::capture::Listener;
use crate::findings::{Fault, FaultKind};
use crate::model::{Problem, Sanitizer, Status};
use crate::process::{self, Capped, Spec, Usage, tree};

/// The head and tail of an attempt's output that are kept.
const LOG_BYTES: usize = 1 << 20;
/// How long descendants may outlive a test, and how long if a sanitizer is still printing.
const LINGER: Duration = Duration::from_secs(2);
const LINGER_REPORTING: Duration = Duration::from_secs(10);
/// A test whose sanitizer has given up is red already, and often waits for ever.
const AFTER_FAULT: Duration = Duration::from_secs(10);

pub struct Bench<'a> {
    pub resolver: Resolver<'a>,
    /// Starts a tool with the lane's environment.
    pub base: Spec,
    pub tests: Vec<Test>,
    pub settings: Vec<Rc<Settings>>,
    pub groups: Vec<Option<usize>>,
    pub chained: Vec<bool>,
    /// Tests that have been seen to leave processes running.
    pub leaves: RefCell<HashSet<usize>>,
    pub default_timeout: Duration,
    pub meters: Meters,
    pub history: RefCell<History>,
}

impl Bench<'_> {
    pub fn past(&self, test: usize) -> Option<Past> {
        self.history.borrow().0.get(&self.tests[test].name).copied()
    }

    pub fn remember(&self, test: usize, change: impl FnOnce(&mut Past)) {
        let mut history = self.history.borrow_mut();
        change(history.0.entry(self.tests[test].name.clone()).or_default());
    }

    pub fn is_serial(&self, test: usize) -> bool {
        self.tests[test].serial || self.settings[test].serial
    }

    /// Zero means no limit.
    pub fn timeout(&self, test: usize, pass: &Pass) -> Duration {
        let own =
            self.settings[test].own_timeout(&self.tests[test], &self.resolver.recipe.lane.test);
        let past = self
            .past(test)
            .filter(|past| pass.impatient && past.seconds > 0.0);
        let generous = past.map(|past| Duration::from_secs_f32(10.0 + past.seconds * 30.0));
        own.or(generous.filter(|&limit| limit < self.default_timeout))
            .unwrap_or(self.default_timeout)
    }

    /// The lane's `env`, and over it the test's own properties.
    pub fn own_environment(&self, test: usize) -> Result<Changes, String> {
        let lane = &self.resolver.recipe.lane.test.env;
        let inherited = |name: &str| {
            let is_option = Sanitizer::ALL
                .iter()
                .any(|each| each.options_variable() == name);
            let set = self.base.env.get(std::ffi::OsStr::new(name)).cloned();
            let ambient = set
                .unwrap_or_else(|| std::env::var_os(name))
                .filter(|_| !is_option);
            lane.get(name)
                .cloned()
                .or(ambient.map(|value| value.to_string_lossy().into_owned()))
        };
        let mut all: Changes = lane
            .iter()
            .map(|(k, v)| (k.clone(), Some(v.clone())))
            .collect();
        all.extend(environment::of(&self.tests[test], inherited)?);
        Ok(all)
    }

    /// Sets up one attempt. `cores` is what it is expected to use at first.
    pub fn begin(
        &self,
        test: usize,
        own: &Changes,
        seed: Option<u64>,
        cores: f64,
    ) -> Result<Trial<'_>, Problem> {
        let (settings, capture) = (&self.settings[test], self.resolver.capture);
        let listener = capture.listen(settings.set);
        let mut overlay = self.resolver.overlay(&self.tests[test], settings, own)?;
        overlay.extend(seed.map(|seed| ("LANES_SEED".into(), Some(seed.to_string().into()))));
        let mut private_folder = None;
        if !own.contains_key("TMPDIR") && !settings.env.contains_key("TMPDIR") {
            let folder = match self.groups[test] {
                Some(group) => capture.temporary_folder(&format!("g{group}"), false)?,
                None => capture.temporary_folder(&format!("{:x}", listener.tag as u32), true)?,
            };
            overlay.insert("TMPDIR".into(), Some(folder.clone().into()));
            private_folder = self.groups[test].is_none().then_some(folder);
        }
        let memory = self.past(test).map(|past| past.memory);
        Ok(Trial {
            bench: self,
            test,
            seed,
            overlay,
            meter: self.meters.start(listener.tag, test, cores, memory),
            listener,
            output: Capped::new(LOG_BYTES),
            first_process: None,
            was_cut: false,
            faulted: None,
            private_folder,
        })
    }
}

/// An attempt under way.
pub struct Trial<'a> {
    bench: &'a Bench<'a>,
    pub test: usize,
    pub seed: Option<u64>,
    /// Variables that go over all others.
    pub overlay: BTreeMap<OsString, Option<OsString>>,
    pub listener: Listener<'a>,
    pub meter: Meter<'a>,
    pub output: Capped,
    pub first_process: Option<Pid>,
    /// Whether its leftover processes had to be killed.
    pub was_cut: bool,
    faulted: Option<Instant>,
    private_folder: Option<PathBuf>,
}

/// How an attempt's first process ended.
pub struct End {
    pub judgement: Judgement,
    pub worth: Worth,
    pub elapsed: Duration,
    pub usage: Usage,
}

impl Trial<'_> {
    pub fn print(&mut self, bytes: &[u8]) {
        self.listener.output(bytes);
        self.output.push(bytes);
    }

    /// The error says why these processes must be stopped.
    pub fn sample(&mut self, processes: &[Pid]) -> Result<(), String> {
        // valgrind tries to track a sanitizer's terabytes of shadow memory.
        let recipe = self.bench.resolver.recipe;
        if recipe.lane.sanitizers != [Sanitizer::Undefined]
            && processes
                .iter()
                .any(|&pid| tree::is_valgrind_on(pid, recipe.folder))
        {
            let fault = Fault::new(FaultKind::Valgrind, "");
            let cause = fault.problem.cause.clone();
            self.listener.add_fault(fault);
            return Err(cause);
        }
        if self.has_fault() && self.faulted.get_or_insert_with(Instant::now).elapsed() > AFTER_FAULT
        {
            return Err("it did not end after its sanitizer gave up".into());
        }
        self.meter.sample(processes)
    }

    pub fn has_fault(&self) -> bool {
        self.listener
            .has_fault(|kind| !self.bench.settings[self.test].expects(kind))
    }

    pub fn has_leftovers(&self) -> bool {
        let left = tree::orphans(self.listener.tag);
        // clang's symbolizer ends a moment after the process that started it.
        if left
            .iter()
            .any(|&pid| !tree::is_zombie(pid) && !tree::is_symbolizer(pid))
        {
            self.bench.leaves.borrow_mut().insert(self.test);
        }
        !left.is_empty()
    }

    /// With `is_last`, no process is left that could add to the evidence.
    pub fn conclude(&mut self, end: End, is_last: bool) -> Attempt {
        let beside = if end.judgement.status.is_red() {
            self.meter.beside()
        } else {
            Vec::new()
        };
        self.meter.peak_memory = self.meter.peak_memory.max(end.usage.peak_memory);
        self.meter.stop();
        if end.worth == Worth::Run && end.judgement.status != Status::Timeout {
            let cpu = end.usage.cpu.max(self.meter.running);
            self.bench.remember(self.test, |past| {
                past.seconds = end.elapsed.as_secs_f32();
                past.cores = cpu.div_duration_f32(end.elapsed.max(Duration::from_micros(1)));
                past.memory = self.meter.peak_memory;
            });
        }
        let mut evidence = self.listener.harvest(is_last);
        evidence
            .faults
            .retain(|fault| !self.bench.settings[self.test].expects(fault.kind));
        let first = self.first_process.map(|pid| pid.as_raw() as u32);
        Attempt {
            death: match &evidence.died {
                died if first.is_some_and(|first| died.contains(&first)) => Death::First,
                died if died.is_empty() => Death::None,
                _ => Death::Child,
            },
            left_processes: self.was_cut,
            test: self.test,
            worth: end.worth,
            seed: self.seed,
            judgement: end.judgement,
            elapsed: end.elapsed,
            output: std::mem::replace(&mut self.output, Capped::new(LOG_BYTES)),
            evidence,
            beside,
            overlapped: false,
        }
    }

    /// What the leftover processes reported, after the attempt itself was concluded.
    pub fn conclude_late(&mut self) -> Attempt {
        let end = End {
            judgement: Judgement::PASSED,
            worth: Worth::Aside,
            elapsed: Duration::ZERO,
            usage: Usage::default(),
        };
        self.conclude(end, true)
    }
}

/// Gives the processes that outlive a test a short while to end by themselves, then ends them.
/// Returns whether it had to.
pub async fn settle(listener: &Listener<'_>) -> bool {
    let mut has_killed = false;
    let (start, mut pause) = (Instant::now(), Duration::from_millis(1));
    loop {
        let left = tree::orphans(listener.tag);
        let is_reporting = listener
            .last_heard()
            .is_some_and(|heard| heard.elapsed() < LINGER);
        let patience = if is_reporting {
            LINGER_REPORTING
        } else {
            LINGER
        };
        // A process of another user cannot be killed.
        if left.is_empty() || start.elapsed() > LINGER_REPORTING + LINGER {
            return has_killed;
        }
        if start.elapsed() > patience || process::interrupted().is_some() {
            tree::signal(&left, Signal::SIGKILL);
            has_killed = true;
        }
        tokio::time::sleep(pause).await;
        pause = (pause * 2).min(Duration::from_millis(20));
    }
}

impl Drop for Trial<'_> {
    fn drop(&mut self) {
        if let Some(folder) = self.private_folder.take() {
            self.bench.resolver.capture.discard_folder(folder);
        }
    }
}
