//! Gathers what a plan depends on: the matrix, the environment and git's changes.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use path_clean::PathClean;

use super::args::{LaneArgs, Project};
use crate::matrix::{self, Changes, Matrix, Plan, Request};
use crate::model::{Failure, Problem};
use crate::process::{self, Ending, Spec};

pub const MATRIX_FILE: &str = "lanes.yaml";

/// Prints nothing. The caller shows the plan's warnings.
pub async fn plan(
    project: &Project,
    args: &LaneArgs,
    repeat: Option<u64>,
) -> Result<Plan, Failure> {
    let matrix = load(project).map_err(Failure::Usage)?;
    let (mut changes, mut doubt) = (None, None);
    // CI passes an empty revision where an event has no base.
    if let Some(since) = args.changed_since.as_ref().filter(|rev| !rev.is_empty()) {
        match changes_since(project, since).await {
            Ok(found) => changes = Some(found),
            Err(why) => doubt = Some(format!("cannot compare with {since}: {why}")),
        }
    }
    let request = Request {
        lanes: args.lanes.clone(),
        workflow: args.workflow.clone(),
        toolchain: args.toolchain.clone(),
        defines: args.defines.clone(),
        repeat,
        changes,
    };
    let mut plan = matrix.plan(&request).map_err(Failure::Usage)?;
    for job in &plan.jobs {
        job.check_files(Path::is_file).map_err(Failure::Usage)?;
    }
    (plan.warnings).extend(doubt.map(|doubt| format!("no lane is dropped, as git {doubt}")));
    Ok(plan)
}

pub fn load(project: &Project) -> Result<Arc<Matrix>, Problem> {
    let path = locate(project)?;
    let mut bytes = Vec::new();
    match &path {
        Some(path) => {
            let limit = matrix::MAX_BYTES as u64 + 1;
            File::open(path)
                .and_then(|file| file.take(limit).read_to_end(&mut bytes))
                .map_err(|error| Problem::io("read the matrix", path, error))?;
        }
        None => bytes.extend(matrix::BUILT_IN.bytes()),
    }
    let variables = std::env::vars_os()
        .filter_map(|(key, value)| Some((key.into_string().ok()?, value.into_string().ok()?)));
    Matrix::parse(&bytes, path.as_deref(), &project.root, variables.collect())
}

/// The project's own matrix, if it has one.
pub fn locate(project: &Project) -> Result<Option<PathBuf>, Problem> {
    if project.matrix.is_some() {
        return Ok(project.matrix.clone());
    }
    // Neither a broken link nor another spelling may quietly lead to the built-in matrix.
    let present = |name| Some(project.root.join(name)).filter(|p| p.symlink_metadata().is_ok());
    match (present(MATRIX_FILE), present("lanes.yml")) {
        (None, Some(_)) => Err(Problem::new("the project has lanes.yml, but no lanes.yaml")
            .cure("rename it, or pass `--matrix lanes.yml`")),
        (path, _) => Ok(path),
    }
}

/// What differs from the point where this branch left `since`, committed or not.
async fn changes_since(project: &Project, since: &str) -> Result<Changes, String> {
    let top = &git_top(project).await?;
    let base = git(top, &["merge-base", "--end-of-options", since, "HEAD"]).await;
    let base = base.map_err(|why| format!("{why} (a shallow clone may lack the history)"))?;
    // Without renames, a moved file counts at both of its paths.
    let diff = ["diff", "--name-only", "--no-renames", "-z"];
    let diff = [&diff[..], &["--ignore-submodules=none", base.trim(), "--"]].concat();
    let tracked = git(top, &diff).await?;
    let new = git(top, &["ls-files", "--others", "--exclude-standard", "-z"]).await?;
    let names = tracked.split_terminator('\0');
    let names = names.chain(new.split_terminator('\0'));
    let mut files: Vec<_> = names.map(|name| top.join(name).clean()).collect();
    // A matrix that is a link changes when its target does.
    if let Ok(Some(link)) = locate(project)
        && link.canonicalize().is_ok_and(|real| files.contains(&real))
    {
        files.push(link);
    }
    let since = since.into();
    Ok(Changes { since, files })
}

pub async fn git_top(project: &Project) -> Result<PathBuf, String> {
    let top = git(&project.root, &["rev-parse", "--show-toplevel"]).await?;
    Ok(top.trim_end_matches('\n').into())
}

pub async fn git(folder: &Path, args: &[&str]) -> Result<String, String> {
    let spec = Spec::new("git").arg("--no-optional-locks").args(args);
    let output = process::output(&spec.cwd(folder), None).await;
    let output = output.map_err(|error| format!("it does not start: {error}"))?;
    match output.ending {
        Ending::Exited(0) => Ok(output.stdout),
        _ => {
            let first = output.stderr.lines().next().unwrap_or("it found no answer");
            Err(first.trim_start_matches("fatal: ").into())
        }
    }
}
