//! The compiler wrapper, which adds a lane's flags to every command.
//!
//! CMake is given the wrapper as its compiler. Nothing else both survives a project that
//! overwrites its flags or forwards its compiler to an ExternalProject, and can put flags on
//! either side of the project's own. The wrapper calls the compiler cache, so that the cache
//! sees every flag.

use std::path::Path;

use crate::matrix::Lane;
use crate::model::{Family, Sanitizer};
use crate::process::shell_words;
use crate::toolchain::Toolchain;

/// Names the compiler cache, if this build has one.
pub const CACHE_VARIABLE: &str = "LANES_COMPILER_CACHE";

/// What the wrapper adds to a link, beside flags.
pub struct Links {
    pub executable: Vec<String>,
    pub library: Vec<String>,
}

/// The build type that the lane asks for, by either spelling.
pub fn build_type(lane: &Lane) -> Option<&str> {
    let define = lane.build.defines.iter().find_map(|(key, value)| {
        (key.split(':').next() == Some("CMAKE_BUILD_TYPE")).then_some(value)
    });
    define.or(lane.build.kind.as_ref()).map(String::as_str)
}

/// Ahead of the project's flags, so that its `-fno-sanitize` is honoured.
fn first(lane: &Lane, tools: &Toolchain) -> Vec<String> {
    let mut flags = tools.flags.clone();
    let names: Vec<_> = lane.sanitizers.iter().map(|each| each.name()).collect();
    flags.push(format!("-fsanitize={}", names.join(",")));
    // These change nothing until `halt_on_error=0`, which a baseline needs.
    if lane.sanitizers.contains(&Sanitizer::Address) {
        flags.push("-fsanitize-recover=address".into());
    }
    if lane.sanitizers.contains(&Sanitizer::Memory) {
        flags.extend(
            [
                "-fsanitize-recover=memory",
                "-fsanitize-memory-track-origins",
            ]
            .map(Into::into),
        );
    }
    if tools.family == Family::Clang {
        flags.push("-Qunused-arguments".into());
    }
    flags
}

/// Plain `-O1` deletes the simplest leaks and overflows before a sanitizer sees them.
fn light_optimisation(family: Family) -> &'static str {
    match family {
        Family::Gcc => "-Og",
        Family::Clang => "-O1 -fno-builtin",
    }
}

/// After the project's flags, and ahead of the lane's own.
fn last(lane: &Lane, tools: &Toolchain) -> Vec<String> {
    let mut flags = vec![
        "-fno-omit-frame-pointer",
        "-fno-optimize-sibling-calls",
        // Fortified string functions go past ASan's and MSan's checks.
        "-U_FORTIFY_SOURCE",
    ];
    if tools.family == Family::Gcc {
        // Sanitizers make gcc give these warnings for correct code.
        flags.extend([
            "-Wno-error=maybe-uninitialized",
            "-Wno-error=array-bounds",
            "-Wno-error=format-overflow",
            "-Wno-error=format-truncation",
            "-Wno-error=stringop-overflow",
            "-Wno-error=stringop-truncation",
        ]);
        if tools.version.major() >= 11 {
            flags.extend(["-Wno-error=stringop-overread", "-Wno-error=tsan"]);
        }
    }
    let flags = flags.into_iter().map(String::from);
    flags.chain(lane.build.flags.iter().cloned()).collect()
}

fn light_debug_information(family: Family) -> &'static str {
    match family {
        Family::Gcc => "-g1",
        // Without the second flag, a suppression cannot name an inlined method in full.
        Family::Clang => "-g1 -fdebug-info-for-profiling",
    }
}

/// `inner` is what the cache is to call as the compiler.
pub fn wrapper(
    compiler: &Path,
    inner: &Path,
    lane: &Lane,
    tools: &Toolchain,
    links: &Links,
) -> String {
    let debug = light_debug_information(tools.family);
    // Findings need file and line, so a type without debug information still gets some.
    let (optimise, on_debug) = match build_type(lane) {
        None => (light_optimisation(tools.family), ""),
        Some(_) => ("", "debug="),
    };
    format!(
        r#"#!/bin/sh
# Written by lanes: the compiler, with this lane's flags.
cache=${CACHE_VARIABLE} light='{optimise}' debug='{debug}'
optimise=$light fortify= job= shared= bare=
for arg do
  case $arg in
    -c) job=compile ;;
    -E | -S | -M | -MM | -fsyntax-only) job=${{job:-other}} bare=1 cache= ;;
    -o) job=${{job:-link}} ;;
    -shared) shared=1 ;;
    -r | -static | -static-pie | -nostdlib | -nostartfiles | -m32 | -fno-sanitize=all | -fno-sanitize=thread) bare=1 ;;
    -O0) optimise= ;;
    -O*) optimise=$light ;;
    -g | -g[23] | -ggdb*) {on_debug} ;;
    -g0) debug='{debug}' ;;
    -Wp,*_FORTIFY_SOURCE*) fortify=-Wp,-U_FORTIFY_SOURCE ;;
  esac
done
# CMake's own checks are too short-lived to cache, and must link nothing extra.
case $PWD/ in */CMakeFiles/*) bare=1 cache= ;; esac
set -- {first} "$@" $optimise $debug $fortify {last}
if [ "$job" = compile ]; then
  # A project may have put sccache in front of this script. Calling it again could deadlock.
  read -r parent 2>/dev/null <"/proc/$PPID/comm" && [ "$parent" = sccache ] && cache=
  [ -z "$cache" ] || exec "$cache" {inner} "$@"
  exec {compiler} "$@"
fi
set -- "$@" {link}
[ "$job" = link ] && [ -z "$bare" ] || exec {compiler} "$@"
[ -z "$shared" ] || exec {compiler} "$@" -x none {library}
exec {compiler} "$@" -x none {executable}
"#,
        compiler = shell_words([compiler]),
        inner = shell_words([inner]),
        first = shell_words(first(lane, tools)),
        last = shell_words(last(lane, tools)),
        link = shell_words(&tools.link_flags),
        library = shell_words(&links.library),
        executable = shell_words(&links.executable),
    )
}

/// Whether `sanitizer` is still on after these flags, given that it was on before them.
pub fn stays_on<'a>(sanitizer: Sanitizer, flags: impl Iterator<Item = &'a str>) -> bool {
    let names = |list: &str| {
        let mut names = list.split(',');
        names.any(|name| name == "all" || name == sanitizer.name())
    };
    flags.fold(true, |on, flag| match flag.split_once('=') {
        Some(("-fsanitize", list)) if names(list) => true,
        Some(("-fno-sanitize", list)) if names(list) => false,
        _ => on,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_flag_that_names_a_sanitizer_wins() {
        let on = |flags: &str| stays_on(Sanitizer::Undefined, flags.split(' '));
        assert!(on(
            "-O2 -fno-sanitize=vptr,address -fno-sanitize-recover=all"
        ));
        assert!(!on("-fno-sanitize=address,undefined"));
        assert!(!on("-fsanitize=undefined -fno-sanitize=all"));
        assert!(on("-fno-sanitize=all -fsanitize=address,undefined"));
    }
}
