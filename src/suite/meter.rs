//! Measures what the running attempts take from the machine.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use nix::unistd::Pid;

use super::admission::Load;
use crate::process::machine::{self, Machine, Memory};
use crate::process::tree::{self, ThreadTimes};

const MIB: u64 = 1 << 20;

struct Gauge {
    test: usize,
    cores: f64,
    memory: u64,
    /// A test that has kept several cores busy will again, after a slow start.
    least_cores: f64,
    expected_memory: u64,
}

/// All attempts of a run.
pub struct Meters {
    pub cores: usize,
    machine: Machine,
    memory: Cell<(Instant, Memory)>,
    /// The most that one attempt may hold.
    limit: u64,
    largest: Cell<u64>,
    gauges: RefCell<HashMap<u64, Gauge>>,
    /// The latest attempts to end, with their tests.
    ended: RefCell<VecDeque<(Instant, usize)>>,
}

impl Meters {
    pub fn new(limit: Option<u64>) -> Self {
        let machine = Machine::find();
        let memory = machine.memory();
        // Half of a large machine, and most of a small one.
        let usual = (memory.total / 2).max((memory.total / 5 * 4).min(8192 * MIB));
        Self {
            cores: machine::cores(),
            machine,
            memory: Cell::new((Instant::now(), memory)),
            limit: limit.unwrap_or(usual),
            largest: Cell::new(64 * MIB),
            gauges: RefCell::default(),
            ended: RefCell::default(),
        }
    }

    fn memory(&self) -> Memory {
        if self.memory.get().0.elapsed() > Duration::from_millis(50) {
            self.memory.set((Instant::now(), self.machine.memory()));
        }
        self.memory.get().1
    }

    pub fn load(&self) -> Load {
        let (gauges, memory) = (self.gauges.borrow(), self.memory());
        let growth = gauges
            .values()
            .map(|gauge| gauge.expected_memory.saturating_sub(gauge.memory));
        let demand = gauges.values().map(|gauge| gauge.cores).sum();
        Load {
            demand,
            saturated: demand >= self.cores as f64
                || gauges.len() >= self.cores && self.machine.is_saturated(),
            spare_memory: memory
                .available
                .saturating_sub(memory.total / 5 + growth.sum::<u64>()),
            usual_memory: self.largest.get(),
        }
    }

    /// `cores` and `memory` stand for the attempt until it has been measured.
    pub fn start(&self, id: u64, test: usize, cores: f64, memory: Option<u64>) -> Meter<'_> {
        let expected_memory = memory.unwrap_or(0);
        let gauge = Gauge {
            test,
            cores,
            memory: 0,
            least_cores: if cores > 1.0 { cores } else { 0.0 },
            expected_memory,
        };
        self.gauges.borrow_mut().insert(id, gauge);
        let now = Instant::now();
        Meter {
            meters: self,
            id,
            started: now,
            sampled: now,
            threads: HashMap::new(),
            running: Duration::ZERO,
            held_up: Duration::ZERO,
            last_wanted: now,
            peak_memory: 0,
        }
    }
}

/// One attempt.
pub struct Meter<'a> {
    meters: &'a Meters,
    id: u64,
    pub started: Instant,
    sampled: Instant,
    threads: HashMap<Pid, ThreadTimes>,
    pub running: Duration,
    /// For how long some thread waited for a core.
    held_up: Duration,
    /// When it last had real work to do.
    last_wanted: Instant,
    pub peak_memory: u64,
}

impl Meter<'_> {
    /// A young attempt changes quickly, and an old one is not worth watching closely.
    pub fn next_sample(&self) -> Instant {
        let age = self.sampled - self.started;
        self.sampled + (age / 4).clamp(Duration::from_millis(10), Duration::from_millis(200))
    }

    /// The error says why these processes must be stopped.
    pub fn sample(&mut self, processes: &[Pid]) -> Result<(), String> {
        let before = std::mem::take(&mut self.threads);
        let (mut running, mut waiting, mut runnable) = (Duration::ZERO, Duration::ZERO, 0.0);
        for &pid in processes {
            for thread in tree::threads(pid) {
                let Some(now) = tree::thread_times(pid, thread) else {
                    continue;
                };
                let then = before.get(&thread).copied().unwrap_or_default();
                running += now.running.saturating_sub(then.running);
                waiting += now.waiting.saturating_sub(then.waiting);
                runnable += f64::from(u8::from(now.is_runnable));
                self.threads.insert(thread, now);
            }
        }
        let interval = std::mem::replace(&mut self.sampled, Instant::now()).elapsed();
        // The kernel counts a wait only when it ends, so those still waiting are counted here.
        let cores = (running + waiting).div_duration_f64(interval).max(runnable);
        self.running += running;
        self.held_up += waiting.min(interval);
        if cores > 0.2 {
            self.last_wanted = self.sampled;
        }
        let memory = processes.iter().map(|&pid| tree::resident_bytes(pid)).sum();
        self.peak_memory = self.peak_memory.max(memory);

        let mut gauges = self.meters.gauges.borrow_mut();
        if let Some(gauge) = gauges.get_mut(&self.id) {
            (gauge.cores, gauge.memory) =
                (cores.max(gauge.cores / 3.0).max(gauge.least_cores), memory);
        }
        let machine = self.meters.memory();
        let is_largest = || gauges.values().all(|other| other.memory <= memory);
        let is_short = machine.available < machine.total / 8 && is_largest();
        let limit = if is_short {
            self.meters.limit.min(machine.total / 16)
        } else {
            self.meters.limit
        };
        if memory <= limit {
            return Ok(());
        }
        let held: u64 = processes
            .iter()
            .map(|&pid| tree::proportional_bytes(pid))
            .sum();
        match (held > limit, is_short) {
            (false, _) => Ok(()),
            (true, true) => Err(format!(
                "stopped at {} MiB of memory, as the machine was running out",
                held / MIB
            )),
            (true, false) => Err(format!(
                "stopped at {} MiB of memory, over the limit of {} MiB that `test.memory` sets",
                held / MIB,
                limit / MIB
            )),
        }
    }

    /// Whether it spent much of its time waiting for cores that others had, and was still at work.
    /// A deadlock after a busy start is not starvation.
    pub fn was_starved(&self) -> bool {
        let elapsed = self.sampled - self.started;
        self.held_up > elapsed / 5
            && self.sampled - self.last_wanted < elapsed / 10
            && self.running < elapsed.mul_f64(0.85 * self.meters.cores as f64)
    }

    /// Some of the tests that ran while this attempt did.
    pub fn beside(&self) -> Vec<usize> {
        let (gauges, ended) = (self.meters.gauges.borrow(), self.meters.ended.borrow());
        let others = gauges
            .iter()
            .filter(|(id, _)| **id != self.id)
            .map(|(_, gauge)| gauge.test);
        let recent = ended
            .iter()
            .rev()
            .take_while(|(end, _)| *end > self.started);
        others.chain(recent.map(|(_, test)| *test)).collect()
    }

    /// Its first process has ended, and with it the attempt's claim on the machine.
    pub fn stop(&mut self) {
        let Some(gauge) = self.meters.gauges.borrow_mut().remove(&self.id) else {
            return;
        };
        self.meters
            .largest
            .set(self.meters.largest.get().max(self.peak_memory));
        let mut ended = self.meters.ended.borrow_mut();
        if ended.len() == 64 {
            ended.pop_front();
        }
        ended.push_back((Instant::now(), gauge.test));
    }
}

impl Drop for Meter<'_> {
    fn drop(&mut self) {
        self.stop();
    }
}
