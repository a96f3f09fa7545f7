//! `lanes hunt`.

use std::num::NonZeroU64;
use std::path::PathBuf;
use std::time::Duration;

use super::args::{BuildArgs, LaneArgs, Project, TestArgs};
use super::folder::LaneFolder;
use super::lane::Order;
use super::planning;
use crate::matrix::{duration, nearest};
use crate::model::{Exit, Failure, Finding, Problem};
use crate::record::{self, Baseline};
use crate::report::console::{self, Console};
use crate::suite::confidence::runs_to_clear;
use crate::suite::hunt::Hunt;

const USUAL_TIME: Duration = Duration::from_secs(600);
const RUNS_OF_A_SEED: u64 = 20;

#[derive(clap::Args)]
#[command(mut_arg("lanes", |lanes| lanes.required(true).num_args(1).help("The lane")))]
pub struct Args {
    /// Hunt for this long [default: 10m]
    #[arg(long = "for", value_name = "TIME", value_parser = duration)]
    duration: Option<Duration>,
    /// Run each test at most N times
    #[arg(long, value_name = "N")]
    runs: Option<NonZeroU64>,
    /// Try the delays of this seed again, 20 times unless told otherwise
    #[arg(long, value_name = "SEED")]
    seed: Option<NonZeroU64>,
    /// Go for this finding with the tests and seeds that showed it, until it would have shown
    #[arg(long, value_name = "ID")]
    finding: Option<String>,
    /// Read the finding from the results in this folder, such as those of a CI run
    #[arg(long, value_name = "DIR", requires = "finding")]
    from: Option<PathBuf>,
    /// Go on after a failure, to gather distinct findings and their rates
    #[arg(long)]
    keep_going: bool,
    /// Exit with 125 if the lane is broken, so that `git bisect run` skips the commit
    #[arg(long)]
    skip_broken: bool,
    #[command(flatten)]
    lanes: LaneArgs,
    #[command(flatten)]
    tests: TestArgs,
    #[command(flatten)]
    build: BuildArgs,
}

pub async fn run(project: &Project, args: Args) -> Result<Exit, Failure> {
    let plan = planning::plan(project, &args.lanes, None).await?;
    plan.warnings.iter().for_each(|text| console::warning(text));
    let [job] = &plan.jobs[..] else {
        let names: Vec<_> = plan.jobs.iter().map(|job| job.name.as_str()).collect();
        let problem = Problem::new(format!("a hunt takes one lane, not {}", names.len()));
        return Err(Failure::Usage(
            problem.cure(format!("name one of: {}", names.join(", "))),
        ));
    };
    let baseline = Baseline::load(&project.root).map_err(Failure::Usage)?;
    let finding = args
        .finding
        .as_ref()
        .map(|id| recall(project, &args, &job.name, id, &baseline));
    let finding = finding.transpose().map_err(Failure::Usage)?;

    let mut request = args.tests.request(args.build.runner)?;
    let shown = finding
        .as_ref()
        .filter(|finding| finding.hits > 0 && !finding.tests.is_empty());
    request.only = shown.map(|finding| finding.tests.iter().cloned().collect());
    let mut runs = args.runs.map(u64::from);
    if runs.is_none() && args.duration.is_none() {
        let to_clear =
            shown.map(|finding| runs_to_clear(finding).div_ceil(finding.tests.len() as u64));
        runs = args.seed.map(|_| RUNS_OF_A_SEED).or(to_clear);
    }
    request.hunt = Some(Hunt {
        runs,
        duration: args.duration.or(runs.is_none().then_some(USUAL_TIME)),
        seed: args.seed.map(u64::from),
        keep_going: args.keep_going,
        finding,
    });
    record::open_output(&project.out)?;
    let order = Order {
        project,
        job,
        lanes: &args.lanes,
        build: &args.build,
        build_dir: args.build.build_dir.as_ref().map(|dir| project.path(dir)),
        baseline: &baseline,
        request: Some(&request),
    };
    Ok(match order.carry_out(&Console::new()).await {
        Exit::Broken if args.skip_broken => Exit::Skip,
        exit => exit,
    })
}

/// What is known of a finding: from earlier results, or only that the baseline lists it.
fn recall(
    project: &Project,
    args: &Args,
    lane: &str,
    id: &str,
    baseline: &Baseline,
) -> Result<Finding, Problem> {
    let folder = LaneFolder::new(project, lane);
    let mut seen = folder.sightings();
    let earlier = match &args.from {
        Some(dir) => record::merge(record::load_all(&[project.path(dir)])?, &project.out),
        None => folder.earlier().into_iter().collect(),
    };
    for finding in earlier.into_iter().flat_map(|results| results.findings) {
        if args.from.is_some() || !seen.contains_key(&finding.id) {
            seen.insert(finding.id.clone(), finding);
        }
    }
    let listed = baseline.get(id).map(|_| Finding {
        id: id.into(),
        ..Finding::default()
    });
    seen.remove(id).or(listed).ok_or_else(|| {
        let cure = match nearest(id, seen.keys().map(String::as_str)) {
            Some(near) => format!("did you mean `{near}`?"),
            None => "name the folder with the results that have it, with --from".into(),
        };
        Problem::new(format!(
            "no earlier run of lane `{lane}` has the finding `{id}`"
        ))
        .cure(cure)
    })
}
