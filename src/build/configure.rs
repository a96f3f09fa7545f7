//! Runs CMake on a new cache whenever what the lane says has changed.

use std::fs;
use std::path::{Path, PathBuf};

use super::steps::run_logged;
use super::tree::digest;
use super::{Environment, Recipe, Tree};
use crate::model::{Emit, Event, Failure};

/// Variables that CMake reads only when it fills a new cache.
const VARIABLES: [&str; 9] = [
    "CFLAGS",
    "CXXFLAGS",
    "LDFLAGS",
    "CPPFLAGS",
    "CMAKE_PREFIX_PATH",
    "CMAKE_TOOLCHAIN_FILE",
    "PKG_CONFIG_PATH",
    "CPATH",
    "LIBRARY_PATH",
];
const PIN: &str = "CMAKE_PROJECT_INCLUDE_BEFORE";

/// The text of preset files, of those that they include, and of the variables that they read.
fn preset_text(files: Vec<PathBuf>, depth: usize) -> String {
    let mut all = String::new();
    for file in files {
        let text = fs::read_to_string(&file).unwrap_or_default();
        let json: serde_json::Value = serde_json::from_str(&text).unwrap_or_default();
        let includes = json["include"].as_array().into_iter().flatten();
        let includes = includes.filter_map(|name| Some(file.parent()?.join(name.as_str()?)));
        if depth > 0 {
            all += &preset_text(includes.collect(), depth - 1);
        }
        let variables = text
            .split("env{")
            .skip(1)
            .filter_map(|rest| rest.split_once('}'));
        all.extend(variables.filter_map(|(name, _)| std::env::var(name).ok()));
        all += &text;
    }
    all
}

/// Its `*_INIT` settings reach only a new cache.
fn toolchain_file(recipe: &Recipe) -> Option<String> {
    let mut entries = recipe.cache_entries().into_iter();
    let [.., file] = entries.find(|[name, ..]| name == "CMAKE_TOOLCHAIN_FILE")?;
    fs::read_to_string(recipe.source().join(file)).ok()
}

/// Returns whether CMake had to run.
pub async fn configure(
    recipe: &Recipe<'_>,
    tree: &mut Tree,
    environment: &Environment,
    log: &Path,
    emit: Emit<'_>,
) -> Result<bool, Failure> {
    let (lane, mut spec) = (recipe.lane, recipe.configure(environment));
    let files =
        ["CMakePresets.json", "CMakeUserPresets.json"].map(|name| recipe.source().join(name));
    let presets = lane
        .build
        .preset
        .as_ref()
        .map(|_| preset_text(files.into(), 8))
        .unwrap_or_default();
    if presets.contains(PIN) {
        // The preset's own file wins. If the project then swaps the compiler, the audit tells.
        let ours = spec
            .args
            .iter()
            .position(|arg| arg.to_string_lossy().contains(PIN));
        ours.map(|position| spec.args.remove(position));
    }
    let names_compiler = ["CMAKE_C_COMPILER", "CMAKE_CXX_COMPILER"]
        .into_iter()
        .any(|name| {
            lane.build.defines.contains_key(name)
                || presets.contains(&format!("\"{name}\"")) && lane.toolchain == Default::default()
        });
    if names_compiler {
        let said = format!(
            "the lane builds with {}, whatever compiler a define or a preset names: choose one with `toolchain`",
            recipe.tools
        );
        emit(Event::Warning(&said));
    }
    let inputs = (
        spec.command_line(),
        presets,
        VARIABLES.map(std::env::var_os),
        &recipe.tools.cmake_version,
    );
    let configuration = || Some(digest(format!("{inputs:?}{:?}", toolchain_file(recipe))));
    let is_whole = ["build.ninja", "CMakeCache.txt"].map(|name| tree.folder.join(name).exists());
    if is_whole == [true; 2] && tree.stamp.configuration == configuration() {
        return Ok(false);
    }
    tree.update(|stamp| (stamp.configuration, stamp.audit) = (None, None))?;
    let manifest = fs::read(tree.folder.join("build.ninja")).unwrap_or_default();
    if memchr::memmem::find(&manifest, b"Performing configure step").is_some() {
        // An ExternalProject has a cache of its own.
        tree.empty_but_kit()?;
    }
    // Unlike `--fresh`, this recompiles only what changes. CMake leaves the old test list
    // in place when testing is switched off.
    tree.remove("CMakeCache.txt")?;
    tree.remove("CTestTestfile.cmake")?;
    let mut lists_unused = false;
    run_logged("configuring", &spec, log, emit, |line| {
        lists_unused |= line.contains("Manually-specified variables were not used");
        let name = line.trim();
        let is_named = |key: &String| key.split(':').next() == Some(name);
        // Matrices set `BUILD_TESTING` just in case.
        if lists_unused && name != "BUILD_TESTING" && lane.build.defines.keys().any(is_named) {
            emit(Event::Warning(&format!(
                "the project does not read the define {name}"
            )));
        }
    })
    .await?;
    tree.update(|stamp| stamp.configuration = configuration())?;
    Ok(true)
}
