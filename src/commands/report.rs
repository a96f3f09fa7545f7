//! `lanes report`: merges the results of lanes and shards, and renders them.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use super::args::{LaneArgs, Project};
use super::folder::MERGED;
use super::planning;
use crate::model::{Exit, Failure, Problem, Results};
use crate::record::{self, Baseline, Digest, RESULTS_FILE};
use crate::report;
use crate::report::console::{self, Console};

#[derive(clap::Args)]
pub struct Args {
    /// Folders to search for results [default: the output folder]
    #[arg(value_name = "DIR")]
    dirs: Vec<PathBuf>,
    /// Accept the findings, by adding them to lanes-baseline.yaml
    #[arg(long)]
    update_baseline: bool,
    /// Say what is new, recurring and not seen since the results in this folder
    #[arg(long, value_name = "DIR")]
    previous: Option<PathBuf>,
    /// Require a result from every lane of this workflow
    #[arg(long, value_name = "NAME")]
    workflow: Option<String>,
    /// Do not require the lanes whose `paths` have not changed since this git revision
    #[arg(long, value_name = "REV", requires = "workflow")]
    changed_since: Option<String>,
}

pub async fn run(project: &Project, args: Args) -> Result<Exit, Failure> {
    let out = record::open_output(&project.out)?;
    report::withdraw(&out)?;

    let planned = planned(project, &args).await?;
    let previous = args.previous.as_ref().map(|dir| project.path(dir));
    let mut dirs: Vec<_> = args.dirs.iter().map(|dir| project.path(dir)).collect();
    if dirs.is_empty() {
        dirs.push(out.clone());
    }
    if planned.is_some() {
        // With no job to upload anything, CI downloads no folder. The plan says what is missing.
        dirs.retain(|dir| dir.exists());
    }
    let mut records = record::find(&dirs, previous.as_deref())?;
    records
        .retain(|found| found.path != merged_folder(&out, &found.results.lane).join(RESULTS_FILE));
    let found = record::originals(records);
    if found.is_empty() && planned.is_none() {
        return Err(nothing_found(&dirs).into());
    }
    let earlier = previous
        .map(|dir| earlier(&dir, &found))
        .transpose()?
        .flatten();

    let mut lanes = record::merge(found, &out);
    add_missing(&mut lanes, planned.unwrap_or_default());
    let digest = earlier.map(|earlier| Digest::new(&earlier, &lanes));
    save(&mut lanes, &out)?;
    report::write_merged(&lanes, digest.as_ref(), &out)?;

    let exit = lanes.iter().map(Results::exit).max().unwrap_or(Exit::Clean);
    let console = Console::new();
    if args.update_baseline {
        let findings = record::join(&lanes);
        let baseline = Baseline::load(&project.root).map_err(Failure::Usage)?;
        let still_red = console.accepted(&baseline.accept(&findings)?, &lanes);
        return Ok(if still_red { exit } else { Exit::Clean });
    }
    let here = std::env::current_dir().unwrap_or_default();
    console.merged(
        &lanes,
        digest.as_ref(),
        out.strip_prefix(here).unwrap_or(&out),
    );
    Ok(exit)
}

/// The lanes that must have a result, if a workflow was named.
async fn planned(project: &Project, args: &Args) -> Result<Option<Vec<String>>, Failure> {
    if args.workflow.is_none() {
        return Ok(None);
    }
    let choice = LaneArgs {
        workflow: args.workflow.clone(),
        changed_since: args.changed_since.clone(),
        ..LaneArgs::default()
    };
    let plan = planning::plan(project, &choice, None).await?;
    plan.warnings.iter().for_each(|text| console::warning(text));
    Ok(Some(plan.jobs.into_iter().map(|job| job.name).collect()))
}

fn add_missing(lanes: &mut Vec<Results>, planned: Vec<String>) {
    let present: HashSet<_> = lanes.iter().map(|lane| lane.lane.clone()).collect();
    let problem = Problem::new("the lane was planned, but has no result")
        .cure("check that its job ran and uploaded its results");
    let missing = planned.iter().filter(|name| !present.contains(*name));
    lanes.extend(missing.map(|name| record::broken(name, problem.clone())));
}

fn nothing_found(dirs: &[PathBuf]) -> Problem {
    let dirs: Vec<_> = dirs.iter().map(|dir| dir.display().to_string()).collect();
    Problem::new(format!("no results of a run under {}", dirs.join(", "))).cure(
        "run `lanes run` first, or name the folders that hold the results\n\
         an earlier report counts as results only with another --out",
    )
}

/// The results to compare with. A first night has none, which is no error.
fn earlier(dir: &Path, current: &[(PathBuf, Results)]) -> Result<Option<Vec<Results>>, Problem> {
    let dirs: Vec<_> = dir.exists().then(|| dir.to_owned()).into_iter().collect();
    let current: HashSet<_> = current.iter().map(|(path, _)| path).collect();
    let mut records = record::find(&dirs, None)?;
    records.retain(|found| !current.contains(&found.path));
    if records.is_empty() {
        console::warning(&format!(
            "no digest: there are no earlier results under {}",
            dir.display()
        ));
        return Ok(None);
    }
    let found = record::originals(records).into_iter();
    Ok(Some(found.map(|(_, results)| results).collect()))
}

/// Replaces the records of the last report with these.
fn save(lanes: &mut [Results], out: &Path) -> Result<(), Problem> {
    let entries = fs::read_dir(out).map_err(|error| Problem::io("read", out, error))?;
    for entry in entries.flatten().filter(|entry| entry.path().is_dir()) {
        let old = entry.path().join(MERGED).join(RESULTS_FILE);
        if record::load(&old).is_ok_and(|results| entry.file_name() == *results.lane) {
            record::remove_file(&old)?;
        }
    }
    for lane in lanes {
        let folder = merged_folder(out, &lane.lane);
        record::relocate(lane, out, &folder);
        record::save_merged(lane, &folder)?;
        record::relocate(lane, &folder, out);
    }
    Ok(())
}

fn merged_folder(out: &Path, lane: &str) -> PathBuf {
    out.join(lane).join(MERGED)
}
