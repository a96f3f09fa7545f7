//! Notices variables that put other libraries or headers before the toolchain's own.

use std::fs;
use std::path::{Path, PathBuf};

use object::{Object, ObjectSymbol};

use super::Toolchain;
use crate::model::{Check, Family, Outcome, Problem, Sanitizer};

/// Headers of the compiler and of the C++ library, which are not in `/usr/include` itself.
const OWN_HEADERS: [&str; 10] = [
    "sanitizer",
    "stddef.h",
    "stdarg.h",
    "stdatomic.h",
    "bits",
    "atomic",
    "mutex",
    "string",
    "thread",
    "vector",
];

/// A row for each variable that shadows something, and none for the others.
pub fn shadowing(toolchain: &Toolchain, sanitizers: &[Sanitizer]) -> Vec<Check> {
    let value = |name: &str| {
        let value = toolchain.env.get(name).cloned();
        value
            .or_else(|| std::env::var(name).ok())
            .unwrap_or_default()
    };
    let runtimes: Vec<_> = sanitizers
        .iter()
        .filter_map(|it| toolchain.shared_runtimes.get(it))
        .collect();
    let mut checks = Vec::new();
    let mut check = |variable: &str, judge: &dyn Fn(&str, &str) -> Option<Outcome>| {
        let (subject, value) = (variable.to_owned(), value(variable));
        if !value.trim().is_empty() {
            checks.extend(judge(variable, &value).map(|outcome| Check { subject, outcome }));
        }
    };
    check("LD_LIBRARY_PATH", &|variable, value| {
        let shadow = |own: &PathBuf| other_copy(variable, value, own, &soname(own)?);
        // clang links its runtimes in.
        let mut loaded = runtimes
            .iter()
            .copied()
            .filter(|_| toolchain.family == Family::Gcc);
        let runtime = loaded.find_map(shadow).map(Outcome::Bad);
        runtime.or_else(|| shadow(toolchain.cxx_library.as_ref()?).map(Outcome::Warning))
    });
    check("LIBRARY_PATH", &|variable, value| {
        let shadow = |own: &PathBuf| {
            let name = soname(own)?;
            other_copy(variable, value, own, name.rsplit_once('.')?.0)
        };
        runtimes
            .iter()
            .copied()
            .find_map(shadow)
            .map(Outcome::Warning)
    });
    check("LD_PRELOAD", &|_, value| {
        let must_be_first =
            toolchain.family == Family::Gcc && sanitizers.contains(&Sanitizer::Address);
        Some(preload(
            value,
            must_be_first,
            sanitizers != [Sanitizer::Undefined],
        ))
    });
    for variable in ["CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH"] {
        check(variable, &headers);
    }
    for variable in ["GCC_EXEC_PREFIX", "COMPILER_PATH", "CCC_OVERRIDE_OPTIONS"] {
        check(variable, &|variable, value| {
            let problem = Problem::new(format!(
                "{variable} changes what the compiler runs: {value}"
            ));
            Some(Outcome::Warning(problem.cure(format!(
                "unset {variable}, unless this toolchain needs it"
            ))))
        });
    }
    checks
}

/// The name that the loader looks for: `libtsan.so.2` for `libtsan.so.2.0.0`.
fn soname(library: &Path) -> Option<String> {
    let (stem, version) = library.file_name()?.to_str()?.split_once(".so.")?;
    Some(format!("{stem}.so.{}", version.split('.').next()?))
}

fn folders(value: &str) -> impl Iterator<Item = &Path> {
    value
        .split([':', ';'])
        .filter(|it| !it.is_empty())
        .map(Path::new)
}

/// The first file called `name` in these folders, unless it is `own` or a copy of it.
fn other_copy(variable: &str, value: &str, own: &Path, name: &str) -> Option<Problem> {
    // The loader passes over a library for another word size or processor.
    let kind = |bytes: &[u8]| (bytes.get(4).copied(), bytes.get(18).copied());
    let mut files = folders(value)
        .map(|it| it.join(name))
        .filter(|it| it.is_file());
    let other = files.find_map(|file| {
        if file.canonicalize().is_ok_and(|real| real == own) {
            return Some(None);
        }
        let (theirs, ours) = (fs::read(&file).ok()?, fs::read(own).ok()?);
        let is_foreign = theirs.starts_with(b"\x7fELF") && kind(&theirs) != kind(&ours);
        (!is_foreign).then(|| (theirs != ours).then_some(file))
    })??;
    let cause = format!(
        "{variable} puts {} before the compiler's own {}",
        other.display(),
        own.display()
    );
    Some(Problem::new(cause).cure(format!(
        "take {} out of {variable}",
        other.parent()?.display()
    )))
}

fn preload(value: &str, must_be_first: bool, needs_allocator: bool) -> Outcome {
    let problem = |effect: &str| {
        Problem::new(format!("LD_PRELOAD loads {value} into every test, {effect}")).cure(
            "unset LD_PRELOAD; a test that needs the sanitizer's runtime loaded takes `preload: true`",
        )
    };
    if needs_allocator && value.split([':', ' ']).any(defines_malloc) {
        Outcome::Bad(problem("and its malloc competes with the sanitizer's"))
    } else if must_be_first {
        Outcome::Bad(problem(
            "and gcc's AddressSanitizer does not start unless it is loaded first",
        ))
    } else {
        Outcome::Warning(problem("where it may hide calls from the sanitizer"))
    }
}

fn defines_malloc(library: &str) -> bool {
    let bytes = fs::read(library).unwrap_or_default();
    object::File::parse(&*bytes).is_ok_and(|file| {
        let mut symbols = file.dynamic_symbols();
        symbols.any(|symbol| symbol.name() == Ok("malloc") && !symbol.is_undefined())
    })
}

fn headers(variable: &str, value: &str) -> Option<Outcome> {
    let system = Path::new("/usr/include");
    // A compiler ignores a folder that it would search anyway.
    let is_standard = |folder: &Path| {
        let real = folder.canonicalize().unwrap_or_default();
        real == system || real == Path::new("/usr/local/include")
    };
    folders(value)
        .filter(|it| !is_standard(it))
        .find_map(|folder| {
            let entries = fs::read_dir(folder).ok()?.flatten();
            let mut names: Vec<_> = entries
                .filter_map(|entry| entry.file_name().into_string().ok())
                .filter(|name| OWN_HEADERS.contains(&name.as_str()) || system.join(name).is_file())
                .collect();
            names.sort_by_key(|name| (name != "sanitizer", name.clone()));
            let first = folder.join(names.first()?);
            let cause = format!(
                "{variable} puts {} before the toolchain's own headers",
                first.display()
            );
            let problem =
                Problem::new(cause).cure(format!("take {} out of {variable}", folder.display()));
            // Another version's interface does not fit this runtime. Other headers may be meant.
            Some(match names[0].as_str() {
                "sanitizer" => Outcome::Bad(problem),
                _ => Outcome::Warning(problem),
            })
        })
}
