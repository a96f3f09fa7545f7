//! Carries out a recipe, and skips each step whose inputs have not changed.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use futures_util::future::try_join_all;

use super::cache::Cache;
use super::errors::{self, Errors};
use super::tree::digest;
use super::{Environment, Recipe, Tree, audit as objects, stale};
use crate::model::{Audit, CacheStats, Emit, Event, Failure, Problem};
use crate::process::{self, Lines, Spec};

/// Runs a tool, and gives each line to `on_line`. If it fails, the problem has its errors.
pub async fn run_step(
    what: &str,
    spec: &Spec,
    mut on_line: impl FnMut(&str),
) -> Result<(), Failure> {
    let (mut errors, mut lines) = (Errors::default(), Lines::default());
    let mut take = |line: &[u8]| {
        let line = String::from_utf8_lossy(line);
        errors.push(&line);
        on_line(&line);
    };
    let ending = process::run(spec, None, |bytes| lines.push(bytes, &mut take)).await;
    let ending = ending.map_err(|error| Problem::io("run", &spec.program, error))?;
    lines.finish(&mut take);
    if let Some(signal) = process::interrupted() {
        return Err(Failure::Interrupted(signal));
    }
    if ending.is_success() {
        return Ok(());
    }
    let excerpt = errors.excerpt();
    Err(Failure::Broken(Problem {
        cause: format!("{what} failed"),
        cure: errors::cure(&excerpt).map(String::from),
        detail: Some(excerpt),
        log: None,
    }))
}

/// As [`run_step`], with the output added to a log and the progress shown.
pub(super) async fn run_logged(
    what: &str,
    spec: &Spec,
    log: &Path,
    emit: Emit<'_>,
    mut on_line: impl FnMut(&str),
) -> Result<(), Failure> {
    let file = File::options().append(true).create(true).open(log);
    let mut file = file.map_err(|error| Problem::io("write", log, error))?;
    // The command is not logged, since a define may hold a secret.
    let mut written = Ok(());
    let outcome = run_step(what, spec, |line| {
        if written.is_ok() {
            written = file.write_all(line.as_bytes());
        }
        on_line(line);
        if let Some((done, total, doing)) = errors::progress(line.trim_end()) {
            let (total, failed) = (Some(total), 0);
            emit(Event::Progress {
                done,
                total,
                failed,
                doing,
            });
        }
    })
    .await;
    written.map_err(|error| Problem::io("write", log, error))?;
    outcome.map_err(|failure| match failure {
        Failure::Broken(problem) => problem.log(log).into(),
        other => other,
    })
}

/// Writes the wrappers and compiles the runtime objects. If they differ from what the tree was
/// built with, the tree starts empty.
pub async fn equip(recipe: &Recipe<'_>, tree: &mut Tree) -> Result<(), Failure> {
    let (files, commands) = (recipe.files(), recipe.kit_commands());
    let tools = recipe.tools;
    let installed = fs::metadata(&tools.cc)
        .and_then(|file| file.modified())
        .ok();
    let lines: Vec<_> = commands.iter().map(Spec::command_line).collect();
    let inputs = (&files, lines, &tools.version, installed, recipe.source());
    let identity = digest(format!("{inputs:?}"));
    if tree.identity() == identity {
        return Ok(());
    }
    tree.empty()?;
    for (path, text) in &files {
        let mode = if text.starts_with("#!") { 0o755 } else { 0o644 };
        fs::create_dir_all(path.parent().unwrap_or(path))
            .and_then(|()| fs::write(path, text))
            .and_then(|()| fs::set_permissions(path, fs::Permissions::from_mode(mode)))
            .map_err(|error| Problem::io("write", path, error))?;
    }

    let step = |spec| run_step("compiling the runtime of lanes", spec, |_| {});
    try_join_all(commands.iter().map(step)).await?;

    Ok(tree.update(|stamp| {
        stamp.kit = Some(identity);
        stamp.sanitizers = recipe.lane.sanitizers.clone();
        stamp.folder = recipe.folder.into();
        stamp.toolchain = tools.to_string();
    })?)
}

#[derive(Default)]
pub struct Built {
    /// Whether any object may have changed.
    pub worked: bool,
    pub cache: Option<CacheStats>,
}

/// Builds every target, also after one has failed, so that one run shows every error.
pub async fn compile(
    recipe: &Recipe<'_>,
    tree: &mut Tree,
    environment: &Environment,
    log: &Path,
    emit: Emit<'_>,
) -> Result<Built, Failure> {
    if tree.audit().is_some()
        && !stale::may_exist(recipe, tree)
        && is_up_to_date(recipe, environment).await
    {
        return Ok(Built::default());
    }
    let audited = tree.stamp.audit.clone();
    tree.update(|stamp| stamp.audit = None)?;

    let warn = |text: &str| {
        if process::interrupted().is_none() {
            emit(Event::Warning(text));
        }
    };
    let mut cache = None;
    if let Some(tool) = &recipe.tools.cache {
        let started = Cache::start(tool, recipe, environment).await;
        cache = started
            .inspect_err(|why| warn(&format!("building without a cache: {why}")))
            .ok();
    }
    let plain = recipe.compile(environment);
    let attach = |spec: &Spec| {
        cache
            .iter()
            .fold(spec.clone(), |spec, cache| cache.attach(spec))
    };
    let mut seen = Seen::default();
    let mut outcome = run_ninja(plain.iter().map(attach), log, emit, &mut seen).await;
    let mut stats = None;
    if let Some(cache) = cache {
        stats = cache.finish().await.inspect_err(|why| warn(why)).ok();
    }
    if seen.cache_failed && matches!(outcome, Err(Failure::Broken(_))) {
        warn("sccache failed, so the rest is built without it");
        outcome = run_ninja(plain.into_iter(), log, emit, &mut seen).await;
    }
    outcome?;
    seen.worked |= stale::remove(recipe, tree).await?;
    if !seen.worked {
        tree.update(|stamp| stamp.audit = audited)?;
    }
    Ok(Built {
        worked: seen.worked,
        cache: stats.filter(|_| seen.worked),
    })
}

/// What ninja's output has shown.
#[derive(Default)]
struct Seen {
    worked: bool,
    cache_failed: bool,
}

async fn run_ninja(
    commands: impl Iterator<Item = Spec>,
    log: &Path,
    emit: Emit<'_>,
    seen: &mut Seen,
) -> Result<(), Failure> {
    let mut outcome = Ok(());
    for spec in commands {
        let spec = spec
            .env("NINJA_STATUS", "[%f/%t] ")
            .env_remove("CLICOLOR_FORCE");
        let step = run_logged("the build", &spec, log, emit, |line| {
            let doing = errors::progress(line).map(|(_, _, doing)| doing);
            seen.worked |= doing.is_some_and(|doing| !doing.starts_with("Re-checking globbed"));
            seen.cache_failed |= line.starts_with("sccache: ");
        });
        outcome = match (outcome, step.await) {
            (_, Err(Failure::Interrupted(signal))) => return Err(Failure::Interrupted(signal)),
            (Err(Failure::Broken(first)), Err(Failure::Broken(next))) => Err(joined(first, next)),
            (earlier, this) => earlier.and(this),
        };
    }
    outcome
}

/// A later target fails again on whatever it shares with an earlier one.
fn joined(mut first: Problem, next: Problem) -> Failure {
    if let (Some(all), Some(more)) = (&mut first.detail, next.detail)
        && !all.contains(&more)
    {
        *all += &format!("\n{more}");
    }
    first.into()
}

/// Asking first saves starting the cache's server for nothing.
async fn is_up_to_date(recipe: &Recipe<'_>, environment: &Environment) -> bool {
    let ninja = recipe.ninja(environment).args(["-n", "--"]);
    let answer = process::output(&ninja.args(&recipe.lane.build.targets), None).await;
    answer.is_ok_and(|answer| answer.stdout.trim() == "ninja: no work to do.")
}

/// Fails unless some of the project is instrumented.
pub async fn audit(recipe: &Recipe<'_>, tree: &mut Tree) -> Result<Audit, Failure> {
    if let Some(audit) = tree.audit() {
        return Ok(audit.clone());
    }
    let list = recipe.ninja(&Environment::default()).args(["-t", "compdb"]);
    let listed = process::output(&list, None).await;
    let listed = listed.map_err(|error| Problem::io("run", &list.program, error))?;
    let commands: Vec<_> = serde_json::from_str(&listed.stdout).map_err(|error| {
        Problem::new(format!("cannot read ninja's compile commands: {error}")).detail(listed.stderr)
    })?;
    let audit = objects::audit(recipe, &commands);
    if audit.total == 0 {
        let cure = recipe.how_to_get_tests();
        return Err(Problem::new("the build compiled no C or C++")
            .cure(cure)
            .into());
    }
    if audit.instrumented == 0 {
        let total = audit.total;
        let problem = Problem::new(format!("none of {total} translation units is instrumented"))
            .detail(audit.missing[..audit.missing.len().min(10)].join("\n"))
            .cure("remove the -fno-sanitize flag, or whatever replaces the lane's compiler");
        return Err(problem.into());
    }
    tree.update(|stamp| stamp.audit = Some(audit.clone()))?;
    Ok(audit)
}
