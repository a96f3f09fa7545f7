//! `lanes plan`.

use std::collections::HashMap;

use super::args::{LaneArgs, Project, RepeatArgs, TestArgs};
use super::planning;
use crate::matrix::Plan;
use crate::model::{Exit, Failure};
use crate::report::console;
use crate::report::plan::{self as render, Resolved};
use crate::toolchain;

#[derive(clap::Args)]
pub struct Args {
    /// How to show the plan
    #[arg(long, value_enum, default_value = "text")]
    format: Format,
    #[command(flatten)]
    lanes: LaneArgs,
    #[command(flatten)]
    repeat: RepeatArgs,
    #[command(flatten)]
    tests: TestArgs,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    /// Each lane's settings, and why it runs
    Text,
    /// The same for programs, with one job for each lane and shard
    Json,
    /// A job matrix for GitHub Actions
    Github,
    /// A script of the real commands
    Shell,
}

pub async fn run(project: &Project, args: Args) -> Result<Exit, Failure> {
    let plan = planning::plan(project, &args.lanes, args.repeat.repeat.map(u64::from)).await?;
    plan.warnings.iter().for_each(|text| console::warning(text));
    if matches!(args.format, Format::Github | Format::Shell) {
        (plan.dropped.iter()).for_each(|lane| console::warning(&render::dropped(lane)));
    }
    let filters = filters(&args.tests);
    let data = match args.format {
        Format::Text => render::text(&plan, &resolve(&plan, &args.tests, &filters).await?),
        Format::Json => render::json(&plan, &resolve(&plan, &args.tests, &filters).await?),
        // The jobs run elsewhere, with other compilers and variables than this machine has.
        Format::Github => render::github(&plan).map_err(Failure::Usage)?,
        Format::Shell => super::script::script(project, &plan, &args.tests).await?,
    };
    console::data(&data)?;
    Ok(Exit::Clean)
}

async fn resolve<'a>(
    plan: &'a Plan,
    tests: &TestArgs,
    filters: &'a [String],
) -> Result<Vec<Resolved<'a>>, Failure> {
    let mut known = HashMap::new();
    let mut lanes = Vec::new();
    for job in &plan.jobs {
        if !known.contains_key(&job.toolchain) {
            known.insert(&job.toolchain, toolchain::facts(&job.toolchain).await);
        }
        let facts = known[&job.toolchain].clone();
        let mut lane = job.lane(&facts).map_err(Failure::Usage)?;
        lane.test.timeout = tests.timeout.unwrap_or(lane.test.timeout);
        lane.test.jobs = tests
            .jobs
            .map(usize::from)
            .into_iter()
            .chain(lane.test.jobs)
            .min();
        lanes.push(Resolved {
            job,
            facts,
            lane,
            filters,
        });
    }
    Ok(lanes)
}

fn filters(tests: &TestArgs) -> Vec<String> {
    let flags = [
        ("-R", &tests.names),
        ("-E", &tests.exclude_names),
        ("-L", &tests.labels),
        ("--exclude-label", &tests.exclude_labels),
    ];
    let flags = flags.into_iter();
    flags
        .flat_map(|(flag, regexes)| regexes.iter().flat_map(move |r| [flag.into(), r.clone()]))
        .collect()
}
