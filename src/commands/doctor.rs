//! `lanes doctor`: proves that each lane can catch its bug on this machine.

use super::args::{LaneArgs, Project};
use super::{pipeline, planning};
use crate::matrix::Job;
use crate::model::{Check, Emit, Event, Exit, Failure, Outcome};
use crate::report::console::{self, Console};
use crate::report::doctor;

#[derive(clap::Args)]
pub struct Args {
    /// Install what is missing: compilers, runtimes, build tools and the lanes' packages
    #[arg(long)]
    fix: bool,
    #[command(flatten)]
    lanes: LaneArgs,
}

pub async fn run(project: &Project, args: Args) -> Result<Exit, Failure> {
    let plan = planning::plan(project, &args.lanes, None).await?;
    plan.warnings.iter().for_each(|text| console::warning(text));
    if plan.jobs.is_empty() {
        console::warning("no lane is affected by the changes, so none was checked");
    }
    let console = Console::new();
    let emit = |event: Event| console.emit(event);
    let (mut ready, mut broken, mut worst) = (Vec::new(), Vec::new(), Exit::Clean);
    for job in &plan.jobs {
        emit(Event::LaneStarted { lane: &job.name });
        let mut checks = Vec::new();
        if let Err(failure) = examine(project, job, args.fix, &emit, &mut checks).await {
            worst = worst.max(failure.exit());
            let (Failure::Usage(problem) | Failure::Broken(problem)) = failure else {
                return Err(failure);
            };
            let (subject, outcome) = ("set-up".into(), Outcome::Bad(problem));
            checks.push(Check { subject, outcome });
            broken.push(job.name.clone());
        } else if checks
            .iter()
            .any(|it| matches!(it.outcome, Outcome::Bad(_)))
        {
            worst = worst.max(Exit::Broken);
            broken.push(job.name.clone());
        } else {
            ready.push(job.name.clone());
        }
        doctor::table(&job.name, &checks);
    }
    doctor::summary(&ready, &broken);
    Ok(worst)
}

/// Adds rows to `checks` for as far as it gets.
async fn examine(
    project: &Project,
    job: &Job,
    fix: bool,
    emit: Emit<'_>,
    checks: &mut Vec<Check>,
) -> Result<(), Failure> {
    let (lane, tools) = pipeline::resolve(job, fix, emit, checks).await?;
    checks.extend(pipeline::proof_checks(project, &lane, &tools).await?);
    Ok(())
}
