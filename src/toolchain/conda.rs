//! Environments from conda-forge, made by micromamba in the user's cache folder.

use std::fs;
use std::path::{Path, PathBuf};

use super::compiler::Env;
use super::needs::Environment;
use super::{installer, machine};
use crate::model::{Emit, Failure, Problem};
use crate::process::Spec;

pub fn folder() -> Option<PathBuf> {
    Some(machine::cache_folder()?.join("conda"))
}

/// An environment cannot be moved into place, as it holds its own path. So this file is beside
/// it for as long as it is unfinished.
fn marker(prefix: &Path) -> PathBuf {
    prefix.with_extension("unfinished")
}

/// The prefix of a finished environment.
pub fn installed(name: &str) -> Option<PathBuf> {
    let prefix = folder()?.join(name);
    (prefix.join("conda-meta").is_dir() && !marker(&prefix).exists()).then_some(prefix)
}

/// Puts a folder first in a variable such as `PATH`.
pub fn prepend(env: &mut Env, name: &str, folder: &Path) {
    let old = env.get(name).cloned().or_else(|| std::env::var(name).ok());
    let folders = [folder.display().to_string()].into_iter().chain(old);
    let folders: Vec<_> = folders.filter(|text| !text.is_empty()).collect();
    env.insert(name.into(), folders.join(":"));
}

pub fn command(folder: &Path, environment: &Environment) -> Spec {
    Spec::new("micromamba")
        .args([
            "create",
            "-y",
            "--override-channels",
            "-c",
            "conda-forge",
            "-p",
        ])
        .arg(folder.join(&environment.name))
        .args(&environment.packages)
}

/// The caller holds the lock.
pub async fn create(
    folder: &Path,
    environment: &Environment,
    emit: Emit<'_>,
) -> Result<(), Failure> {
    let prefix = folder.join(&environment.name);
    let marker = marker(&prefix);
    let begin = || {
        fs::create_dir_all(folder)?;
        fs::write(&marker, "")?;
        if prefix.exists() {
            fs::remove_dir_all(&prefix)?;
        }
        std::io::Result::Ok(())
    };
    let spec = command(folder, environment).env("MAMBA_ROOT_PREFIX", folder.join("downloads"));
    let attempt = async |_| {
        begin().map_err(|error| {
            Problem::io("prepare", &prefix, error).cure("set XDG_CACHE_HOME to a writable folder")
        })?;
        installer::attempt(&spec).await
    };
    installer::persist(&spec, emit, attempt).await?;
    Ok(fs::remove_file(&marker).map_err(|error| Problem::io("remove", &marker, error))?)
}
