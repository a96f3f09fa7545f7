//! The native runner: starts what the schedule allows, and tells it what has finished.

use std::collections::HashMap;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::stream::{FuturesUnordered, StreamExt};
use tokio::sync::{oneshot, watch};
use tokio::time::{Instant, sleep, sleep_until};

use super::admission::Limits;
use super::bench::Bench;
use super::jobs;
use super::launch::Launch;
use super::networks::Networks;
use super::pass::{Attempt, Observer, Pass, Stop, Worth};
use super::schedule::{Schedule, Step, Ticket};
use super::verdict::Judgement;
use super::watch::Patterns;
use crate::model::{Problem, Status};
use crate::process;

/// How often to look for room, while a test waits for some.
const TICK: Duration = Duration::from_millis(10);

pub async fn run(
    bench: &Bench<'_>,
    networks: &Networks,
    pass: &Pass<'_>,
    observe: Observer<'_>,
) -> Result<(), Problem> {
    let (members, jobs) = jobs::of(bench, pass)?;
    let mut is_awaited = vec![false; jobs.len()];
    for job in jobs.iter().filter(|job| !job.is_cleanup) {
        let is_single = |&&first: &&usize| jobs[first].runs == 1;
        job.after
            .iter()
            .filter(is_single)
            .for_each(|&first| is_awaited[first] = true);
    }
    let limits = Limits {
        cores: bench.meters.cores,
        jobs: pass.jobs,
    };
    let mut schedule = Schedule::new(jobs, limits, pass.duration.is_some());
    let mut deadline = pass
        .duration
        .and_then(|duration| Instant::now().checked_add(duration));
    let (patterns, cancel) = (Patterns::default(), watch::Sender::new(()));
    let (mut running, mut lingering) = (FuturesUnordered::new(), FuturesUnordered::new());
    // Dropping a job's senders lets its leftover processes be ended.
    let mut holds: HashMap<usize, Vec<oneshot::Sender<()>>> = HashMap::new();
    let mut stopped = Stop::No;

    loop {
        let is_interrupted = process::interrupted().is_some();
        let mut finished: Option<(Option<Ticket>, Attempt)> = None;
        while let Some(step) = (!is_interrupted)
            .then(|| schedule.next(bench.meters.load()))
            .flatten()
        {
            let ticket = match step {
                Step::Start(ticket) => ticket,
                Step::Refuse { job, setup } => {
                    let reason = format!(
                        "its fixture's setup `{}` failed",
                        bench.tests[members[setup]].name
                    );
                    let judgement = Judgement::new(Status::NotRun, reason);
                    finished = Some((None, Attempt::never_started(members[job], judgement)));
                    break;
                }
            };
            let (index, test) = (members[ticket.job], &bench.tests[members[ticket.job]]);
            let launch = Launch {
                test: index,
                seed: (pass.seed)(index, ticket.nth).filter(|_| pass.tests.contains_key(&index)),
                timeout: bench.timeout(index, pass),
                is_retry: ticket.is_retry,
                overlaps: ticket.overlaps,
                keeps_leftovers: is_awaited[ticket.job] || !test.sets_up.is_empty(),
            };
            match launch.start(bench, networks, &patterns)? {
                Ok(started) => {
                    let cancel = test.cleans_up.is_empty().then(|| cancel.subscribe());
                    running.push(started.finish(cancel).map(move |done| (ticket, done)));
                }
                Err(judgement) => {
                    finished = Some((Some(ticket), Attempt::never_started(index, judgement)));
                    break;
                }
            }
        }
        holds.retain(|&job, _| !is_interrupted && !schedule.is_released(job));

        let (ticket, attempt) = match finished {
            Some(finished) => finished,
            None if running.is_empty() && lingering.is_empty() => return Ok(()),
            None => tokio::select! {
                Some((ticket, (attempt, leftovers))) = running.next() => {
                    if let Some(leftovers) = leftovers {
                        let (hold, released) = oneshot::channel();
                        holds.entry(ticket.job).or_default().push(hold);
                        lingering.push(leftovers.linger(released));
                    }
                    (Some(ticket), attempt)
                }
                Some(late) = lingering.next() => (None, late),
                () = sleep(TICK), if schedule.has_ready() => continue,
                () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => {
                    deadline = None;
                    schedule.close(true);
                    continue;
                }
                _ = process::interruption(), if !is_interrupted => continue,
            },
        };
        // A finding in a setup fails the setup, but does not keep its tests from running.
        let (elapsed, failed) = (attempt.elapsed, attempt.judgement.status.is_red());
        if attempt.worth == Worth::Starved {
            bench.remember(attempt.test, |past| past.starved = true);
        }
        let (outcome, stop) = observe(attempt);
        if let Some(ticket) = ticket {
            schedule.finish(ticket, outcome, failed, elapsed);
        }
        if stop > stopped {
            stopped = stop;
            schedule.close(stop == Stop::Drain);
            if stop == Stop::Cancel {
                cancel.send_replace(());
            }
        }
    }
}
