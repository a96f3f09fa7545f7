use super::*;

const IDLE: Load = Load {
    demand: 0.0,
    saturated: false,
    spare_memory: u64::MAX,
    usual_memory: 0,
};
const PASS: Outcome = Outcome::Again;
const FAIL: Outcome = Outcome::Enough;
const SECOND: Duration = Duration::from_secs(1);

fn job(runs: u64) -> Job {
    let need = Need {
        processors: 1,
        cores: 1.0,
        ..Need::default()
    };
    Job {
        runs,
        need,
        ..Job::default()
    }
}

fn schedule(jobs: Vec<Job>, cap: usize, fair: bool) -> Schedule {
    Schedule::new(
        jobs,
        Limits {
            cores: 2,
            jobs: Some(cap),
        },
        fair,
    )
}

fn start(schedule: &mut Schedule) -> Ticket {
    match schedule.next(IDLE) {
        Some(Step::Start(ticket)) => ticket,
        other => panic!("{other:?}"),
    }
}

fn fixture() -> Vec<Job> {
    let user = Job {
        after: vec![0],
        setups: vec![0],
        ..job(5)
    };
    vec![
        job(1),
        user,
        Job {
            after: vec![0, 1],
            is_cleanup: true,
            ..job(1)
        },
    ]
}

#[test]
fn a_failed_setup_refuses_its_tests_but_not_its_cleanup() {
    let mut schedule = schedule(fixture(), 4, false);
    let setup = start(&mut schedule);
    assert_eq!(schedule.next(IDLE), None);
    schedule.finish(setup, FAIL, true, SECOND);
    assert_eq!(schedule.next(IDLE), Some(Step::Refuse { job: 1, setup: 0 }));
    let cleanup = start(&mut schedule);
    assert!(!schedule.is_released(0));
    schedule.finish(cleanup, PASS, false, SECOND);
    assert!(schedule.is_released(0));
}

#[test]
fn closing_still_cleans_up_what_was_set_up() {
    let mut untouched = schedule(fixture(), 4, false);
    untouched.close(false);
    assert_eq!(untouched.next(IDLE), None);

    let mut schedule = schedule(fixture(), 4, false);
    let setup = start(&mut schedule);
    schedule.close(false);
    schedule.finish(setup, PASS, false, SECOND);
    assert_eq!(start(&mut schedule).job, 2);
}

#[test]
fn a_starved_attempt_runs_again_alone_and_a_failed_one_never() {
    let mut schedule = schedule(vec![job(1), job(9), job(1)], 4, false);
    let tickets = [(); 3].map(|()| start(&mut schedule));
    schedule.finish(tickets[0], Outcome::Starved, true, SECOND);
    schedule.finish(tickets[1], FAIL, true, SECOND);
    assert_eq!(schedule.next(IDLE), None);
    schedule.finish(tickets[2], PASS, false, SECOND);
    let retry = start(&mut schedule);
    assert_eq!((retry.job, retry.is_retry), (0, true));
    schedule.finish(retry, PASS, false, SECOND);
    assert_eq!(schedule.next(IDLE), None);
}

#[test]
fn time_is_shared_evenly_between_a_slow_and_a_quick_job() {
    let mut schedule = schedule(vec![job(u64::MAX), job(u64::MAX)], 1, true);
    let mut spent = [0, 0];
    for _ in 0..1100 {
        let ticket = start(&mut schedule);
        let seconds = [10, 1][ticket.job];
        spent[ticket.job] += seconds;
        schedule.finish(ticket, PASS, false, SECOND * seconds);
    }
    assert_eq!(spent, [1000, 1000]);
}

#[test]
fn random_suites_keep_every_rule_and_finish_every_run() {
    for seed in 0..2000 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let random_job = |index| Job {
            rank: rng.usize(..9),
            need: Need {
                processors: rng.usize(1..3),
                alone: rng.u8(..8) == 0,
                ..job(1).need
            },
            overlap: [Overlap::Never, Overlap::Later, Overlap::Always][rng.usize(..3)],
            after: (0..index).filter(|_| rng.u8(..6) == 0).collect(),
            locks: (0..3).filter(|_| rng.u8(..3) == 0).collect(),
            ..job(rng.u64(1..4))
        };
        let jobs: Vec<_> = (0..10).map(random_job).collect();
        let cap = rng.usize(2..6);
        let mut schedule = schedule(jobs.clone(), cap, rng.bool());
        let mut running: Vec<Ticket> = Vec::new();
        let mut left: Vec<_> = jobs.iter().map(|job| job.runs).collect();
        loop {
            while let Some(Step::Start(ticket)) = schedule.next(IDLE) {
                let job = &jobs[ticket.job];
                assert!(
                    job.after.iter().all(|&first| left[first] == 0),
                    "seed {seed}"
                );
                for other in &running {
                    let beside = &jobs[other.job];
                    assert!(!job.need.alone && !beside.need.alone, "seed {seed}");
                    assert!(
                        !job.locks.iter().any(|l| beside.locks.contains(l)),
                        "seed {seed}"
                    );
                    assert!(other.job != ticket.job || job.overlap != Overlap::Never);
                }
                running.push(ticket);
                let used: usize = running.iter().map(|t| jobs[t.job].need.processors).sum();
                assert!(used <= cap, "seed {seed}");
            }
            if running.is_empty() {
                break;
            }
            let ticket = running.swap_remove(rng.usize(..running.len()));
            let stops = rng.u8(..10) == 0;
            left[ticket.job] = if stops {
                0
            } else {
                left[ticket.job].saturating_sub(1)
            };
            schedule.finish(
                ticket,
                if stops { FAIL } else { PASS },
                stops,
                SECOND * rng.u32(..5),
            );
        }
        assert_eq!(left, [0; 10], "seed {seed}");
        assert!((0..10).all(|job| schedule.is_released(job)), "seed {seed}");
    }
}
