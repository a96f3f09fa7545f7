//! Decides which attempt starts next. A state machine with no clock, disk or process.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::Duration;

use super::admission::{Limits, Load, Need, Taken, admits};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Overlap {
    #[default]
    Never,
    /// Once one attempt has finished.
    Later,
    Always,
}

#[derive(Clone, Debug, Default)]
pub struct Job {
    pub runs: u64,
    /// Lower starts first.
    pub rank: usize,
    pub need: Need,
    pub overlap: Overlap,
    /// Jobs that must have finished, and those of them that must have passed.
    pub after: Vec<usize>,
    pub setups: Vec<usize>,
    pub locks: Vec<usize>,
    /// It runs even after a stop, if anything in `after` has run.
    pub is_cleanup: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Ticket {
    pub job: usize,
    /// How many attempts of the job have started before this one.
    pub nth: u64,
    /// It repeats, alone, an attempt that was starved.
    pub is_retry: bool,
    pub overlaps: bool,

    charged: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    Start(Ticket),
    /// The job cannot run, since its `setup` failed.
    Refuse {
        job: usize,
        setup: usize,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Again,
    Enough,
    Starved,
}

#[derive(Clone, Debug, Default)]
struct State {
    left: u64,
    started: u64,
    finished: u64,
    running: usize,
    waits: usize,
    followers: Vec<usize>,
    /// Followers that are not released yet.
    holders: usize,
    spent: Duration,
    last: Duration,
    failed: bool,
    /// Starved attempts that are still to be repeated.
    retries: u64,
    done: bool,
    /// Where it is queued: under a lock, or else among the ready.
    place: Option<(Option<usize>, Key)>,
}

/// Retries come last, since they need the machine to themselves.
type Key = (bool, Duration, usize, usize);

pub struct Schedule {
    jobs: Vec<Job>,
    states: Vec<State>,
    limits: Limits,
    /// Shares time evenly, where jobs would otherwise finish in rank order.
    fair: bool,
    queues: HashMap<Option<usize>, BTreeSet<Key>>,
    held: HashSet<usize>,
    taken: Taken,
    closed: bool,
}

impl Schedule {
    pub fn new(jobs: Vec<Job>, limits: Limits, fair: bool) -> Self {
        let mut states = vec![State::default(); jobs.len()];
        for (index, job) in jobs.iter().enumerate() {
            (states[index].left, states[index].waits) = (job.runs, job.after.len());
            for &first in &job.after {
                states[first].followers.push(index);
                states[first].holders += 1;
            }
        }
        let mut schedule = Self {
            jobs,
            states,
            limits,
            fair,
            queues: HashMap::new(),
            held: HashSet::new(),
            taken: Taken::default(),
            closed: false,
        };
        (0..schedule.jobs.len()).for_each(|job| schedule.review(job));
        schedule
    }

    pub fn has_ready(&self) -> bool {
        self.queues
            .get(&None)
            .is_some_and(|ready| !ready.is_empty())
    }

    /// Whether the job and all that follow it are done, so that what it left running may end.
    pub fn is_released(&self, job: usize) -> bool {
        self.states[job].done && self.states[job].holders == 0
    }

    /// Nothing passes the first ready job, so one that needs the whole machine gets it.
    pub fn next(&mut self, load: Load) -> Option<Step> {
        loop {
            let key = *self.queues.get(&None)?.first()?;
            let job = key.3;
            if let Some(&setup) = self.jobs[job]
                .setups
                .iter()
                .find(|&&s| self.states[s].failed)
            {
                (self.states[job].left, self.states[job].failed) = (0, true);
                self.review(job);
                return Some(Step::Refuse { job, setup });
            }
            if let Some(&lock) = self.jobs[job].locks.iter().find(|l| self.held.contains(l)) {
                self.place(job, Some((Some(lock), key)));
                self.wake_behind(job);
                continue;
            }
            let mut need = self.jobs[job].need;
            need.alone |= self.states[job].retries > 0;
            return admits(self.limits, self.taken, load, need).then(|| self.start(job, need));
        }
    }

    fn overlaps(&self, job: usize) -> bool {
        match self.jobs[job].overlap {
            Overlap::Never => false,
            Overlap::Later => self.states[job].finished > 0,
            Overlap::Always => true,
        }
    }

    fn start(&mut self, job: usize, need: Need) -> Step {
        let overlaps = self.overlaps(job);
        let state = &mut self.states[job];
        let is_retry = state.retries > 0;
        state.retries -= u64::from(is_retry);
        state.left -= u64::from(!is_retry);
        // Charged ahead, or every free slot would go to the job with the least time.
        let charged = state.last.max(Duration::from_millis(1));
        let ticket = Ticket {
            job,
            nth: state.started,
            is_retry,
            overlaps,

            charged,
        };
        state.spent += charged;
        state.started += 1;
        state.running += 1;
        self.taken.tests += 1;
        self.taken.processors += need.processors;
        self.taken.reserved += need.reserved();
        self.taken.alone = need.alone;
        self.held.extend(&self.jobs[job].locks);
        self.review(job);
        Step::Start(ticket)
    }

    /// With `failed`, whatever needs this job as its setup is refused.
    pub fn finish(&mut self, ticket: Ticket, outcome: Outcome, failed: bool, elapsed: Duration) {
        let (job, need) = (ticket.job, self.jobs[ticket.job].need);
        self.taken.tests -= 1;
        self.taken.processors -= need.processors;
        self.taken.reserved -= need.reserved();
        self.taken.alone = false;
        for lock in &self.jobs[job].locks {
            self.held.remove(lock);
        }
        let state = &mut self.states[job];
        state.running -= 1;
        state.finished += 1;
        state.spent = state.spent - ticket.charged + elapsed;
        state.last = elapsed;
        state.failed |= failed && outcome != Outcome::Starved;
        match outcome {
            Outcome::Again => {}
            Outcome::Enough => (state.left, state.retries) = (0, 0),
            Outcome::Starved => {
                state.retries += 1;
                // Its other runs would starve as well.
                self.jobs[job].need.alone = true;
            }
        }
        self.wake_behind(job);
        self.review(job);
    }

    /// Starts nothing more but cleanups, and retries if `keep_retries`.
    pub fn close(&mut self, keep_retries: bool) {
        self.closed = true;
        for job in 0..self.jobs.len() {
            self.states[job].retries *= u64::from(keep_retries);
            self.review(job);
        }
    }

    fn place(&mut self, job: usize, place: Option<(Option<usize>, Key)>) {
        if let Some((queue, key)) = std::mem::replace(&mut self.states[job].place, place) {
            self.queues.entry(queue).or_default().remove(&key);
        }
        if let Some((queue, key)) = place {
            self.queues.entry(queue).or_default().insert(key);
        }
    }

    /// Readies the first job that waits for each of this job's locks that is free.
    fn wake_behind(&mut self, job: usize) {
        for lock in self.jobs[job].locks.clone() {
            let first = self.queues.get(&Some(lock)).and_then(|queue| queue.first());
            if let Some(&key) = first.filter(|_| !self.held.contains(&lock)) {
                self.place(key.3, Some((None, key)));
            }
        }
    }

    /// Queues the job if it can start, or retires it if it is done, and so on for its followers.
    fn review(&mut self, job: usize) {
        let mut open = vec![job];
        while let Some(job) = open.pop() {
            if self.states[job].done || self.states[job].waits > 0 {
                continue;
            }
            let has_run = |&other: &usize| self.states[other].started > 0;
            if self.closed
                && !(self.jobs[job].is_cleanup && self.jobs[job].after.iter().any(has_run))
            {
                self.states[job].left = 0;
            }
            let state = &self.states[job];
            let wants = state.left > 0 || state.retries > 0;
            let may = state.running == 0 || self.overlaps(job);
            let spent = if self.fair {
                state.spent
            } else {
                Duration::ZERO
            };
            let key = (state.retries > 0, spent, self.jobs[job].rank, job);
            let is_done = !wants && state.running == 0;
            self.place(job, (wants && may).then_some((None, key)));
            if !(wants && may) {
                self.wake_behind(job);
            }
            if is_done {
                self.states[job].done = true;
                self.release(job);
                for follower in std::mem::take(&mut self.states[job].followers) {
                    self.states[follower].waits -= 1;
                    open.push(follower);
                }
            }
        }
    }

    fn release(&mut self, job: usize) {
        let mut open = Vec::from_iter(self.is_released(job).then_some(job));
        while let Some(job) = open.pop() {
            for &first in &self.jobs[job].after {
                self.states[first].holders -= 1;
                open.extend((self.states[first].holders == 0).then_some(first));
            }
        }
    }
}

#[cfg(test)]
mod tests;
