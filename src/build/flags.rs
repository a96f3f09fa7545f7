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

const SCANNER_VARIABLE: &str = "LANES_SCANNER";

/// What the wrapper adds to a link, beside flags.
pub struct Links {
    pub executable: Vec<String>,
    pub library: Vec<String>,
    pub executable_perturbation: Vec<String>,
    pub library_perturbation: Vec<String>,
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

/// The sanitizer that must see inside the bridge: TSan for its stacks, MSan for what it writes.
pub fn bridged(lane: &Lane) -> Option<Sanitizer> {
    let mut all = lane.sanitizers.iter().copied();
    all.find(|each| matches!(each, Sanitizer::Thread | Sanitizer::Memory))
}

/// The arguments with which a link cannot take the perturbation, or any object of ours.
fn unfit_links(lane: &Lane) -> (String, String) {
    let mut uncaptured = vec!["-r", "-nostdlib", "-nostartfiles", "-m32"];
    let mut unperturbed = vec!["-static", "-static-pie"];
    if lane
        .sanitizers
        .iter()
        .any(|each| matches!(each, Sanitizer::Address | Sanitizer::Leak))
    {
        uncaptured.extend(&unperturbed);
    }
    let opt_out = bridged(lane).map(|each| format!("-fno-sanitize=all | -fno-sanitize=*{each}*"));
    unperturbed.extend(opt_out.as_deref());
    (uncaptured.join(" | "), unperturbed.join(" | "))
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
    let (optimise, on_debug, on_ndebug) = match build_type(lane) {
        None => (light_optimisation(tools.family), "", "asserts=-UNDEBUG"),
        Some(_) => ("", "debug=", ""),
    };
    let (linker, link): (Vec<_>, Vec<_>) = tools
        .link_flags
        .iter()
        .partition(|flag| flag.starts_with("-fuse-ld="));
    // A linker script may need GNU ld, unless the lane has named its linker.
    let on_script = if lane.toolchain.linker.is_none() {
        "linker="
    } else {
        ""
    };
    let (uncaptured, unperturbed) = unfit_links(lane);
    format!(
        r#"#!/bin/sh
# Written by lanes: the compiler, with this lane's flags.
cache=${CACHE_VARIABLE} light='{optimise}' debug='{debug}' linker={linker}
optimise=$light asserts= fortify= job= shared= bare= plain= level= previous=
for arg do
  case $arg in
    -c) job=compile ;;
    -E | -S | -M | -MM | -fsyntax-only) job=${{job:-other}} bare=1 cache= ;;
    -o) job=${{job:-link}} ;;
    -shared) shared=1 ;;
    {uncaptured}) bare=1 ;;
    {unperturbed}) plain=1 ;;
    -T* | -Wl,-T* | -Wl,--script*) {on_script} ;;
    -O0) optimise= level=1 ;;
    -O*) optimise=$light level=1 ;;
    -g | -g[23] | -ggdb*) {on_debug} ;;
    -g0) debug='{debug}' ;;
    -Wp,*_FORTIFY_SOURCE*) fortify=-Wp,-U_FORTIFY_SOURCE ;;
  esac
  # Beside an -O, it comes from a build type. On its own, it is a target's choice.
  case "$level $previous $arg" in 1*-DNDEBUG*) {on_ndebug} ;; esac
  previous=$arg
done
# CMake's own checks are too short-lived to cache, and must link nothing extra.
case $PWD/ in */CMakeFiles/*) bare=1 cache= ;; esac
set -- {first} "$@" $optimise $debug $asserts $fortify {last}
[ -z "${SCANNER_VARIABLE}" ] || exec "${SCANNER_VARIABLE}" -format=p1689 -- {compiler} "$@"
if [ "$job" = compile ]; then
  # A project may have put sccache in front of this script. Calling it again could deadlock.
  read -r parent 2>/dev/null <"/proc/$PPID/comm" && [ "$parent" = sccache ] && cache=
  [ -z "$cache" ] || exec "$cache" {inner} "$@"
  exec {compiler} "$@"
fi
set -- $linker "$@" {link}
[ "$job" = link ] && [ -z "$bare" ] || exec {compiler} "$@"
case $shared,$plain in
  1,1) exec {compiler} "$@" {library} ;;
  1,) exec {compiler} "$@" {library} -x none {library_perturbation} ;;
  ,1) exec {compiler} "$@" -x none {executable} ;;
  ,) exec {compiler} "$@" -x none {executable} {executable_perturbation} ;;
esac
"#,
        compiler = shell_words([compiler]),
        inner = shell_words([inner]),
        first = shell_words(first(lane, tools)),
        last = shell_words(last(lane, tools)),
        linker = shell_words(linker),
        link = shell_words(link),
        library = shell_words(&links.library),
        executable = shell_words(&links.executable),
        library_perturbation = shell_words(&links.library_perturbation),
        executable_perturbation = shell_words(&links.executable_perturbation),
    )
}

/// `clang-scan-deps` reads a C++20 compile command without running it, so it would miss the
/// wrapper's flags. This script has the wrapper call the real one.
pub fn scanner(real: &Path) -> String {
    let real = shell_words([real]);
    format!(
        r#"#!/bin/sh
[ "$1 $2" = '-format=p1689 --' ] || exec {real} "$@"
shift 2
{SCANNER_VARIABLE}={real} exec "$@"
"#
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
