//! Removes the programs and objects that the lane once built and no longer does, since a test
//! would otherwise pass on old code.

use std::collections::HashSet;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use path_clean::PathClean;

use super::{Environment, Recipe, Tree};
use crate::model::Problem;
use crate::{process, record};

/// What decides which files are built.
fn goal(recipe: &Recipe) -> Option<String> {
    let manifest = recipe
        .folder
        .join("build.ninja")
        .metadata()
        .and_then(|file| file.modified());
    Some(format!(
        "{:?} {:?}",
        manifest.ok()?,
        recipe.lane.build.targets
    ))
}

pub fn may_exist(recipe: &Recipe, tree: &Tree) -> bool {
    tree.stamp.goal.is_some() && tree.stamp.goal != goal(recipe)
}

/// The files that a cleaning tool of ninja's would remove.
async fn listed(recipe: &Recipe<'_>, tool: &str, targets: &[String]) -> Option<HashSet<PathBuf>> {
    let ninja = recipe
        .ninja(&Environment::default())
        .args(["-n", "-v", "-t", tool]);
    let said = process::output(&ninja.args(targets), None).await.ok()?;
    let files = said
        .stdout
        .lines()
        .filter_map(|line| line.strip_prefix("Remove "));
    said.ending
        .is_success()
        .then(|| files.map(|file| recipe.folder.join(file).clean()).collect())
}

fn is_elf(path: &Path) -> bool {
    let mut start = [0; 4];
    File::open(path)
        .and_then(|mut file| file.read_exact(&mut start))
        .is_ok()
        && start == *b"\x7fELF"
}

/// Returns whether there were any.
pub async fn remove(recipe: &Recipe<'_>, tree: &mut Tree) -> Result<bool, Problem> {
    let mut stale = Vec::new();
    if may_exist(recipe, tree) {
        let targets = &recipe.lane.build.targets;
        let targets = if targets.is_empty() {
            &["all".into()][..]
        } else {
            targets
        };
        let Some(wanted) = listed(recipe, "clean", targets).await else {
            return Ok(false);
        };
        for tool in ["clean", "cleandead"] {
            stale.extend(listed(recipe, tool, &[]).await.unwrap_or_default());
        }
        stale.retain(|path| {
            !wanted.contains(path) && path.starts_with(recipe.folder) && is_elf(path)
        });
    }
    stale
        .iter()
        .try_for_each(|path| record::remove_file(path))?;
    tree.update(|stamp| stamp.goal = goal(recipe))?;
    Ok(!stale.is_empty())
}
