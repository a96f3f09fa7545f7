//! Finding, installing and proving toolchains. Checks that install for real are in
//! `scripts/check-provisioning`.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::PathBuf;
use std::process::Stdio;

use crate::sandbox::{LANES, Ran, Sandbox};

/// A project whose `bin` is first on `PATH`, and whose `cache` is the user's cache folder.
fn machine() -> Sandbox {
    let sandbox = Sandbox::new().file("bin/.keep", "");
    let root = sandbox.root.display().to_string();
    let path = format!("{root}/bin:{}", std::env::var("PATH").unwrap());
    sandbox
        .env("PATH", path)
        .env("XDG_CACHE_HOME", root + "/cache")
}

fn script(sandbox: &Sandbox, name: &str, body: &str) {
    sandbox.write(name, format!("#!/bin/sh\n{body}\n"));
    fs::set_permissions(sandbox.root.join(name), fs::Permissions::from_mode(0o755)).unwrap();
}

fn link(sandbox: &Sandbox, name: &str, program: &str) {
    symlink(which::which(program).unwrap(), sandbox.root.join(name)).unwrap();
}

fn doctor(sandbox: &Sandbox, toolchain: &str) -> Ran {
    sandbox.lanes(&["doctor", "tsan", "--toolchain", toolchain])
}

fn gcc_library(name: &str) -> PathBuf {
    let ran = Sandbox::new().tool("gcc", &[&format!("-print-file-name={name}")]);
    fs::canonicalize(ran.stdout.trim()).unwrap()
}

fn with_packages(packages: &str) -> Sandbox {
    machine().matrix(&format!(
        "lanes: {{ ubsan: {{ sanitizers: [undefined], packages: {packages} }} }}"
    ))
}

#[test]
fn with_no_lane_named_the_default_lanes_are_proven() {
    let ran = machine().lanes(&["doctor"]).code(0);
    ran.says("Ready asan-ubsan, tsan")
        .says("libtsan.so")
        .says("mold")
        .says("planted");
}

#[test]
fn every_part_of_clang_is_of_one_version() {
    let ran = doctor(&machine(), "clang-19").code(0);
    let row = |subject| {
        ran.stdout
            .lines()
            .find(|line| line.contains(subject))
            .unwrap()
    };
    for subject in ["C compiler", "C++ compiler", "tsan runtime", "symbolizer"] {
        assert!(row(subject).contains("19"), "{}", row(subject));
    }
    assert!(row("C++ compiler").contains("clang++"));
    assert!(row("linker").ends_with("lld"));
}

#[test]
fn a_compiler_is_what_it_says_and_not_what_it_is_called() {
    let sandbox = machine();
    link(&sandbox, "bin/gcc", "clang-19");
    doctor(&sandbox, "gcc")
        .code(0)
        .says("clang 19")
        .never_says("g++-");
}

#[test]
fn a_compiler_cache_is_never_taken_for_the_compiler() {
    let sandbox = machine();
    link(&sandbox, "bin/gcc", "ccache");
    link(&sandbox, "bin/g++", "ccache");
    let sandbox = sandbox.env("CC", "sccache gcc");
    sandbox
        .lanes(&["doctor", "tsan"])
        .code(0)
        .never_says("project/bin");
}

#[test]
fn a_wrapper_is_asked_again_though_it_has_not_changed() {
    let sandbox = machine().env("CC", "wrapper");
    script(&sandbox, "bin/wrapper", r#"exec "$(cat "$0.choice")" "$@""#);
    for (compiler, runtime) in [("gcc", "libtsan.so"), ("clang-19", "libclang_rt.tsan")] {
        sandbox.write("bin/wrapper.choice", compiler);
        sandbox.lanes(&["doctor", "tsan"]).code(0).says(runtime);
    }
}

#[test]
fn a_damaged_or_unwritable_cache_changes_no_answer() {
    let sandbox = machine();
    let tools = || {
        let table = doctor(&sandbox, "gcc").code(0).stdout;
        table.split_once("compiler cache").unwrap().0.to_owned()
    };
    let expected = tools();
    let answers: Vec<_> = fs::read_dir(sandbox.root.join("cache/lanes/answers"))
        .unwrap()
        .collect();
    assert!(answers.len() > 3);
    for answer in answers {
        let path = answer.unwrap().path();
        let text = fs::read_to_string(&path).unwrap();
        fs::write(
            path,
            text.replace("__GNUC__ ", "__GNUC__ 9").replace("yes", "y"),
        )
        .unwrap();
    }
    assert_eq!(tools(), expected);
    fs::remove_dir_all(sandbox.root.join("cache")).unwrap();
    sandbox.write("cache", "a file, where a folder should be");
    assert_eq!(tools(), expected);
}

#[test]
fn a_linker_that_does_not_work_is_passed_over_unless_it_was_asked_for() {
    let sandbox = machine().matrix(
        "toolchains: { fast: { cc: gcc, linker: mold } }\nlanes: { tsan: { sanitizers: [thread] } }",
    );
    script(&sandbox, "bin/ld.mold", "echo out of order >&2; exit 1");
    doctor(&sandbox, "gcc")
        .code(0)
        .says("the compiler's own choice");
    doctor(&sandbox, "fast")
        .code(3)
        .says("out of order")
        .says("`linker`");
}

#[test]
fn a_wrong_compiler_is_named_with_the_cure() {
    doctor(&machine(), "gcc-x").code(2).says("gcc-x");
    let msan = machine().lanes(&["doctor", "msan", "--toolchain", "gcc"]);
    msan.code(3).says("--toolchain clang");
    for (cc, cxx, cause) in [
        ("gcc", "clang++-19", "do not mix"),
        ("/no/such/cc", "", "cannot find the compiler /no/such/cc"),
        ("true", "", "not a working gcc or clang"),
    ] {
        let sandbox = machine().env("CC", cc).env("CXX", cxx);
        sandbox.lanes(&["doctor", "tsan"]).code(3).says(cause);
    }
}

#[test]
fn without_fix_the_command_is_printed_and_not_run() {
    let sandbox = machine().env("LANES_BACKEND", "conda");
    doctor(&sandbox, "gcc-99")
        .code(3)
        .says("micromamba create")
        .says("gxx=99");
    assert!(!sandbox.root.join("cache/lanes/conda").exists());
    let toolset = doctor(&sandbox, "gcc-toolset-99").code(3);
    toolset.says("gcc-toolset-99-gcc-c++ gcc-toolset-99-libtsan-devel");
}

#[test]
fn only_the_packages_that_are_absent_are_asked_for() {
    let sandbox = with_packages("{ apt: [libc6-dev, lanes-no-such-package] }");
    let ran = sandbox.lanes(&["doctor", "ubsan"]).code(3);
    ran.says("lacks lanes-no-such-package")
        .never_says("libc6-dev");
}

#[test]
fn a_package_name_cannot_be_an_option_or_a_removal() {
    for name in ["--simulate", "lanes-no-such-package-", "a; b"] {
        let sandbox = with_packages(&format!("{{ apt: ['{name}'] }}"));
        sandbox.lanes(&["doctor", "ubsan"]).code(2).says(name);
    }
}

/// micromamba cannot be made to lose its connection. This one runs `fault` with half an
/// environment made, and with the number of the call in `$n`.
fn faulty_conda(fault: &str) -> Sandbox {
    let sandbox = with_packages("{ conda: [zlib] }");
    let body = format!(
        r#"echo called >>"$0.calls"; n=$(wc -l <"$0.calls")
while [ "$1" != -p ]; do shift; done
mkdir "$2" "$2/conda-meta" || exit
{fault}"#
    );
    script(&sandbox, "bin/micromamba", &body);
    sandbox
}

const FIX: [&str; 3] = ["doctor", "ubsan", "--fix"];

fn calls(sandbox: &Sandbox) -> usize {
    sandbox.read("bin/micromamba.calls").lines().count()
}

#[test]
fn a_dropped_connection_is_retried_and_two_processes_install_once() {
    let sandbox = faulty_conda("[ $n != 1 ] || { echo 'Connection reset by peer'; exit 1; }");
    let mut other = sandbox.command(LANES, &[&FIX[..], &["--out", "other"]].concat());
    let mut other = other.stdout(Stdio::null()).spawn().unwrap();
    sandbox.lanes(&FIX).code(0).says("zlib");
    assert!(other.wait().unwrap().success());
    sandbox.lanes(&FIX[..2]).code(0);
    assert_eq!(calls(&sandbox), 2);
}

#[test]
fn an_unknown_package_fails_at_once_and_half_an_environment_is_not_used() {
    let sandbox = faulty_conda("echo 'zlib does not exist (perhaps a typo)'; exit 1");
    sandbox
        .lanes(&FIX)
        .code(3)
        .says("correct the package's name");
    sandbox.lanes(&FIX[..2]).code(3).says("lacks zlib");
    assert_eq!(calls(&sandbox), 1);
}

#[test]
fn another_runtime_on_the_library_path_breaks_the_lane_and_a_copy_does_not() {
    let runtime = gcc_library("libtsan.so");
    let name = runtime.file_name().unwrap().to_str().unwrap();
    let soname = format!("old/{}", name.trim_end_matches(".0.0"));
    let mut bytes = fs::read(&runtime).unwrap();
    let sandbox = machine().file(&soname, &bytes);
    let folder = sandbox.root.join("old").display().to_string();
    let sandbox = sandbox.env("LD_LIBRARY_PATH", &folder);
    doctor(&sandbox, "gcc")
        .code(0)
        .never_says("LD_LIBRARY_PATH");
    bytes.push(0);
    sandbox.write(&soname, bytes);
    let ran = doctor(&sandbox, "gcc").code(3);
    ran.says(&format!("take {folder} out of LD_LIBRARY_PATH"));
}

#[test]
fn a_preload_is_noticed() {
    let library = gcc_library("libstdc++.so").display().to_string();
    let sandbox = machine().env("LD_PRELOAD", library);
    let ran = sandbox.lanes(&["doctor", "asan", "--toolchain", "gcc"]);
    ran.code(3).says("unset LD_PRELOAD");
}

#[test]
fn only_headers_that_shadow_others_are_noticed() {
    let sandbox = machine().file("sdk/sdk.h", "");
    let folder = sandbox.root.join("sdk").display().to_string();
    let sandbox = sandbox.env("CPATH", folder);
    doctor(&sandbox, "gcc").code(0).never_says("CPATH");
    sandbox.write("sdk/sanitizer/tsan_interface.h", "");
    doctor(&sandbox, "gcc").code(3).says("out of CPATH");
}
