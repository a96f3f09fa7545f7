//! Counts the translation units that really are instrumented.
//!
//! An object shows ASan, TSan and MSan by a symbol. UBSan, LSan and LTO objects may show
//! nothing, so the compile command is read as well.

use std::collections::HashSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use object::{Object, ObjectSection, ObjectSymbol, ReadCache, SectionKind};
use path_clean::PathClean;
use serde::Deserialize;

use super::flags::stays_on;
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
}

/// Whether the object has each sanitizer's symbol. `None` if it cannot tell.
fn has_markers(object: &Path, sanitizers: &[Sanitizer]) -> Option<bool> {
    let mut markers: Vec<_> = sanitizers
        .iter()
        .filter(|each| !matches!(each, Sanitizer::Undefined | Sanitizer::Leak))
        .map(|each| format!("__{}_init", each.runtime()))
        .collect();
    if markers.is_empty() {
        return None;
    }
    let data = ReadCache::new(File::open(object).ok()?);
    let elf = object::File::parse(&data).ok()?;
    if !elf
        .sections()
        .any(|each| each.kind() == SectionKind::Text && each.size() > 0)
    {
        return None;
    }
    for symbol in elf.symbols().filter(|symbol| symbol.is_undefined()) {
        markers.retain(|marker| symbol.name() != Ok(marker));
    }
    Some(markers.is_empty())
}

fn is_c_or_cxx(source: &Path) -> bool {
    let extension = source.extension().unwrap_or_default().to_string_lossy();
    ["c", "cc", "cpp", "cxx", "c++", "cppm", "ixx"].contains(&extension.to_lowercase().as_str())
}

fn listed_unit(recipe: &Recipe, entry: &Command, kit: &str) -> Option<Unit> {
    let object = recipe.folder.join(&entry.output);
    if object.extension()? != "o" || !is_c_or_cxx(&entry.file) || !object.exists() {
        return None;
    }
    let sanitizers = &recipe.lane.sanitizers;
    let own = recipe.lane.build.flags.iter().map(String::as_str);
    let flags = entry.command.split_whitespace().chain(own);
    let flags = flags.filter(|flag| flag.contains("sanitize="));
    let instrumented = entry.command.contains(kit)
        && sanitizers.iter().all(|&each| stays_on(each, flags.clone()))
        && has_markers(&object, sanitizers) != Some(false);
    let path = recipe.folder.join(&entry.file).clean();
    Some(Unit { path, instrumented })
}

/// The objects of builds within the build, such as an ExternalProject's.
fn nested_objects(folder: &Path, is_nested: bool, found: &mut Vec<(PathBuf, bool)>) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let (path, name) = (entry.path(), entry.file_name());
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            // The top build's own objects are listed, and any others there are stale.
            if name != KIT && (is_nested || name != "CMakeFiles") {
                let is_nested = is_nested || path.join("CMakeCache.txt").exists();
                nested_objects(&path, is_nested, found);
            }
        } else if path.extension().is_some_and(|extension| extension == "o") {
            found.push((path, is_nested));
        }
    }
}

pub fn audit(recipe: &Recipe, commands: &[Command]) -> Audit {
    let kit = format!("/{KIT}/c");
    let listed = commands.iter();
    let mut units: Vec<_> = listed
        .filter_map(|each| listed_unit(recipe, each, &kit))
        .collect();

    let mut objects = Vec::new();
    nested_objects(recipe.folder, false, &mut objects);
    let listed: HashSet<_> = commands
        .iter()
        .map(|each| recipe.folder.join(&each.output))
        .collect();
    for (path, is_cmake) in objects
        .into_iter()
        .filter(|(path, _)| !listed.contains(path))
    {
        // CMake names an object after its source, which tells assembly from C.
        if is_cmake && !is_c_or_cxx(&path.with_extension("")) {
            continue;
        }
        let shown = has_markers(&path, &recipe.lane.sanitizers);
        if let Some(instrumented) = shown.or_else(|| nested_compiler(&path, &kit)) {
            units.push(Unit { path, instrumented });
        }
    }

    // An instrumented test framework says nothing about the project.
    let fetched = recipe.folder.join("_deps");
    if units.iter().any(|unit| !unit.path.starts_with(&fetched)) {
        units.retain(|unit| !unit.path.starts_with(&fetched));
    }
    let others = units.iter().filter(|unit| !unit.instrumented);
    let mut missing: Vec<_> = others
        .map(|unit| unit.path.strip_prefix(recipe.root).unwrap_or(&unit.path))
        .map(|path| path.display().to_string())
        .collect();
    let instrumented = (units.len() - missing.len()) as u64;
    missing.sort();
    missing.dedup();
    Audit {
        total: units.len() as u64,
        instrumented,
        missing,
        cxx_library: recipe.lane.sanitizers.contains(&Sanitizer::Memory)
            && listed
                .iter()
                .any(|object| calls_cxx_library(object) == Some(true)),
    }
}

/// Throwing and starting up write nothing that instrumented code goes on to read.
fn calls_cxx_library(object: &Path) -> Option<bool> {
    object.extension().filter(|extension| *extension == "o")?;
    let data = ReadCache::new(File::open(object).ok()?);
    let elf = object::File::parse(&data).ok()?;
    let needed = elf.symbols().filter(|symbol| symbol.is_undefined());
    Some(needed.filter_map(|symbol| symbol.name().ok()).any(|name| {
        ["_ZSt", "_ZNSt", "_ZNKSt", "_ZNS"]
            .iter()
            .any(|start| name.starts_with(start))
            && !["__throw_", "terminate", "ios_base"]
                .iter()
                .any(|part| name.contains(part))
    }))
}

/// Whether the CMake build that made this object has a wrapper as its compiler.
fn nested_compiler(object: &Path, kit: &str) -> Option<bool> {
    let mut caches = object
        .ancestors()
        .map(|folder| folder.join("CMakeCache.txt"));
    let cache = caches.find_map(|cache| fs::read_to_string(cache).ok())?;
    Some(cache.contains(kit))
}
