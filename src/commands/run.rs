//! `lanes run`.

use std::collections::HashMap;
use std::path::PathBuf;

use super::args::{BuildArgs, LaneArgs, Project, RepeatArgs, TestArgs};
use super::folder::LaneFolder;
use super::lane::Order;
use super::planning;
use crate::model::{Exit, Failure, Results, Shard};
use crate::record::{self, Baseline};
use crate::report::console::{self, Console};
use crate::{process, report};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    lanes: LaneArgs,
    #[command(flatten)]
    tests: TestArgs,
    #[command(flatten)]
    repeat: RepeatArgs,
    /// Stop a lane at its first failure
    #[arg(long)]
    fail_fast: bool,
    /// Run only the tests that failed in the lane's last run, or all if none did
    #[arg(long)]
    rerun_failed: bool,
    /// Run part K of N of the tests and repeats
    #[arg(long, value_name = "K/N", value_parser = shard)]
    shard: Option<Shard>,
    /// Balance the shards by the times in these earlier results, the same for every shard
    #[arg(long, value_name = "DIR")]
    timings: Option<PathBuf>,
    #[command(flatten)]
    build: BuildArgs,
    /// Build, and run no test
    #[arg(long, conflicts_with = "no_build")]
    build_only: bool,
}

fn shard(text: &str) -> Result<Shard, &'static str> {
    let numbers = text
        .split_once('/')
        .and_then(|(k, n)| Some((k.parse().ok()?, n.parse().ok()?)));
    match numbers {
        Some((index, count)) if (1..=count).contains(&index) => Ok(Shard {
            index,
            count,
            split: None,
        }),
        _ => Err("expected K/N, with K from 1 to N"),
    }
}

pub async fn run(project: &Project, args: Args) -> Result<Exit, Failure> {
    let prepared = prepare(project, &args).await;
    // Whatever stops this run, no lane that it was asked for keeps an earlier green.
    let names = match &prepared {
        Ok((plan, ..)) => plan.jobs.iter().map(|job| job.name.clone()).collect(),
        Err(_) => LaneFolder::existing(project, &args.lanes.lanes),
    };
    let mut failed = HashMap::new();
    for name in &names {
        let folder = LaneFolder::new(project, name);
        let earlier = args.rerun_failed.then(|| folder.earlier()).flatten();
        failed.insert(
            name,
            earlier.map(|earlier| earlier.tests).unwrap_or_default(),
        );
        folder.withdraw_if_idle()?;
    }
    let (plan, baseline, timings) = prepared?;
    plan.warnings.iter().for_each(|text| console::warning(text));
    plan.dropped
        .iter()
        .for_each(|lane| console::warning(&report::plan::dropped(lane)));
    if plan.jobs.is_empty() {
        console::warning("the plan has no lane, so nothing was run");
    }
    let mut request = args.tests.request(args.build.runner)?;
    (request.fail_fast, request.shard) = (args.fail_fast, args.shard);
    record::open_output(&project.out)?;

    let (console, mut worst) = (Console::new(), Exit::Clean);
    for job in plan
        .jobs
        .iter()
        .take_while(|_| process::interrupted().is_none())
    {
        let red = failed
            .remove(&job.name)
            .into_iter()
            .flatten()
            .filter(|test| test.status.is_red());
        request.only = Some(red.map(|test| test.name).collect())
            .filter(|only: &std::collections::HashSet<_>| !only.is_empty());
        request.timings = seconds(&timings, &job.name);
        let build_dir = args.build.build_dir.as_ref().map(|dir| project.path(dir));
        let order = Order {
            project,
            job,
            lanes: &args.lanes,
            build: &args.build,
            build_dir: build_dir.map(|dir| {
                if plan.jobs.len() > 1 {
                    dir.join(&job.name)
                } else {
                    dir
                }
            }),
            baseline: &baseline,
            request: (!args.build_only).then_some(&request),
        };
        worst = worst.max(order.carry_out(&console).await);
    }
    console.finish();
    Ok(process::interrupted().map_or(worst, Exit::Interrupted))
}

async fn prepare(
    project: &Project,
    args: &Args,
) -> Result<(crate::matrix::Plan, Baseline, Vec<Results>), Failure> {
    let plan = planning::plan(project, &args.lanes, args.repeat.repeat.map(u64::from)).await?;
    let baseline = Baseline::load(&project.root).map_err(Failure::Usage)?;
    // A first night has no earlier results.
    let dirs = args
        .timings
        .iter()
        .map(|dir| project.path(dir))
        .filter(|dir| dir.exists());
    let timings = record::load_all(&dirs.collect::<Vec<_>>()).map_err(Failure::Usage)?;
    Ok((
        plan,
        baseline,
        timings.into_iter().map(|(_, results)| results).collect(),
    ))
}

/// The time of one run of each of the lane's tests.
fn seconds(earlier: &[Results], lane: &str) -> HashMap<String, f64> {
    let tests = earlier
        .iter()
        .filter(|results| results.lane == lane)
        .flat_map(|results| &results.tests);
    let mut longest: HashMap<String, f64> = HashMap::new();
    for test in tests.filter(|test| test.runs > 0) {
        let seconds = longest.entry(test.name.clone()).or_default();
        *seconds = seconds.max(test.seconds / test.runs as f64);
    }
    longest
}
