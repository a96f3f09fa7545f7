//! Counts the translation units that really are instrumented.
//!
//! An object's symbols cannot always tell, so its compile command is read as well.

use std::collections::{BTreeSet, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use path_clean::PathClean;
use serde::Deserialize;

use super::flags::stays_on;
use super::object::{self, Symbols};
use super::recipe::{KIT, Recipe};
use crate::model::{Audit, Sanitizer};

/// An entry of `ninja -t compdb`.
#[derive(Deserialize)]
pub struct Command {
    command: String,
    file: PathBuf,
    output: PathBuf,
}

struct Unit {
    /// Its source, or its object where the source is not known.
    path: PathBuf,
    instrumented: bool,
    symbols: Symbols,
}

fn is_c_or_cxx(source: &Path) -> bool {
    let extension = source.extension().unwrap_or_default().to_string_lossy();
    ["c", "cc", "cpp", "cxx", "c++", "cppm", "ixx"].contains(&extension.to_lowercase().as_str())
}

fn names_wrapper(text: &str) -> bool {
    text.contains(&format!("/{KIT}/c"))
}

fn listed_unit(recipe: &Recipe, entry: &Command) -> Option<Unit> {
    if entry.output.extension()? != "o" || !is_c_or_cxx(&entry.file) {
        return None;
    }
    let sanitizers = &recipe.lane.sanitizers;
    let symbols = object::read(&recipe.folder.join(&entry.output), sanitizers)?;
    let own = recipe.lane.build.flags.iter().map(String::as_str);
    let flags = entry.command.split_whitespace().chain(own);
    let flags = flags.filter(|flag| flag.contains("sanitize="));
    Some(Unit {
        path: recipe.folder.join(&entry.file).clean(),
        instrumented: names_wrapper(&entry.command)
            && sanitizers.iter().all(|&each| stays_on(each, flags.clone()))
            && symbols.instrumented != Some(false),
        symbols,
    })
}

/// Adds the units of builds within the build, such as an ExternalProject's. `is_wrapped` says
/// whether the enclosing one has a wrapper as its compiler, if it is CMake's.
fn add_nested(
    recipe: &Recipe,
    folder: &Path,
    is_wrapped: Option<bool>,
    listed: &HashSet<PathBuf>,
    units: &mut Vec<Unit>,
) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let (path, name) = (entry.path(), entry.file_name());
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            // The top build's own objects are listed, and any others there are stale.
            if name != KIT && (is_wrapped.is_some() || name != "CMakeFiles") {
                let cache = fs::read_to_string(path.join("CMakeCache.txt")).ok();
                let is_wrapped = cache.map(|cache| names_wrapper(&cache)).or(is_wrapped);
                add_nested(recipe, &path, is_wrapped, listed, units);
            }
        } else if path.extension().is_some_and(|extension| extension == "o")
            && !listed.contains(&path)
            // CMake names an object after its source, which tells assembly from C.
            && (is_wrapped.is_none() || is_c_or_cxx(&path.with_extension("")))
            && let Some(symbols) = object::read(&path, &recipe.lane.sanitizers)
            && let Some(instrumented) = symbols.instrumented.or(is_wrapped)
        {
            units.push(Unit {
                path,
                instrumented,
                symbols,
            });
        }
    }
}

pub fn audit(recipe: &Recipe, commands: &[Command]) -> Audit {
    let mut units: Vec<_> = commands
        .iter()
        .filter_map(|each| listed_unit(recipe, each))
        .collect();
    let listed = commands.iter().map(|each| recipe.folder.join(&each.output));
    add_nested(recipe, recipe.folder, None, &listed.collect(), &mut units);

    let sanitizers = &recipe.lane.sanitizers;
    let names = |units: &[Unit], is_wanted: &dyn Fn(&Unit) -> bool| {
        let paths = units
            .iter()
            .filter(|unit| is_wanted(unit))
            .map(|unit| &unit.path);
        let names = paths.map(|path| {
            path.strip_prefix(recipe.root)
                .unwrap_or(path)
                .display()
                .to_string()
        });
        Vec::from_iter(BTreeSet::from_iter(names))
    };
    let allocators = names(&units, &|unit| {
        unit.symbols.defines_malloc && *sanitizers != [Sanitizer::Undefined]
    });
    let cxx_library = sanitizers.contains(&Sanitizer::Memory)
        && units.iter().any(|unit| unit.symbols.calls_cxx_library);
    // An instrumented test framework says nothing about the project.
    let fetched = recipe.folder.join("_deps");
    if units.iter().any(|unit| !unit.path.starts_with(&fetched)) {
        units.retain(|unit| !unit.path.starts_with(&fetched));
    }
    Audit {
        total: units.len() as u64,
        instrumented: units.iter().filter(|unit| unit.instrumented).count() as u64,
        missing: names(&units, &|unit| !unit.instrumented),
        allocators,
        cxx_library,
    }
}
