//! What reaches the compiler, and when a build is done again.

use crate::programs::{CLEAN, COMPILERS, OVERFLOW};
use crate::sandbox::{Lookup, Sandbox};

const INNER: &str = "cmake_minimum_required(VERSION 3.20)
project(inner C)
set(CMAKE_C_FLAGS -O2)
add_executable(inner inner.c)
";

#[test]
fn a_superbuild_is_instrumented_even_when_it_forwards_its_compiler() {
    let sandbox = Sandbox::new()
        .cmake(
            "include(ExternalProject)
ExternalProject_Add(inner SOURCE_DIR ${PROJECT_SOURCE_DIR}/inner BINARY_DIR inner
  INSTALL_COMMAND \"\" CMAKE_ARGS -DCMAKE_C_COMPILER=${CMAKE_C_COMPILER})
add_test(NAME inner COMMAND ${PROJECT_BINARY_DIR}/inner/inner)",
        )
        .file("inner/CMakeLists.txt", INNER)
        .file("inner/inner.c", OVERFLOW)
        .matrix("lanes: { it: { sanitizers: [address] } }");
    sandbox
        .lanes(&["run"])
        .code(1)
        .says("1 of 1 translation units");
    assert_eq!(
        sandbox.results("it").places(),
        ["heap-buffer-overflow inner/inner.c:4"]
    );

    // The inner build keeps its own cache, and must still follow a change of sanitizer.
    sandbox.write("lanes.yaml", "lanes: { it: { sanitizers: [thread] } }");
    sandbox
        .lanes(&["run"])
        .code(0)
        .says("1 of 1 translation units");
}

#[test]
fn fetched_code_is_instrumented_and_an_opt_out_is_honoured_and_named() {
    let sandbox = Sandbox::new()
        .cmake(
            "include(FetchContent)
FetchContent_Declare(inner SOURCE_DIR ${PROJECT_SOURCE_DIR}/inner)
FetchContent_MakeAvailable(inner)
add_test(NAME inner COMMAND inner)
program(exempt.c)
target_compile_options(exempt PRIVATE -fno-sanitize=address)",
        )
        .file("inner/CMakeLists.txt", INNER)
        .file("inner/inner.c", OVERFLOW)
        .file("exempt.c", OVERFLOW);
    sandbox
        .lanes(&["run", "asan"])
        .code(1)
        .says("not instrumented: exempt.c");
    let results = sandbox.results("asan");
    assert_eq!(results.places(), ["heap-buffer-overflow inner/inner.c:4"]);
    assert_eq!(
        (
            &results["audit"]["instrumented"],
            &results["audit"]["total"]
        ),
        (&1.into(), &2.into())
    );
}

#[test]
fn a_project_cannot_swap_the_compiler_or_switch_assertions_off() {
    let sandbox = Sandbox::new()
        .cmake(
            "set(CMAKE_C_COMPILER /usr/bin/cc)
set(CMAKE_BUILD_TYPE Release)
set(CMAKE_C_FLAGS_RELEASE \"-O2 -g -DNDEBUG\")
add_compile_options(-O3 -D_FORTIFY_SOURCE=2 -Wp,-D_FORTIFY_SOURCE=2)
program(bug.c)
program(settings.c)",
        )
        .file("bug.c", OVERFLOW)
        .file(
            "settings.c",
            format!("#if defined NDEBUG || defined _FORTIFY_SOURCE\n#error\n#endif\n{CLEAN}"),
        );
    for compiler in COMPILERS {
        sandbox
            .lanes(&["run", "asan", "--toolchain", compiler])
            .code(1);
        assert_eq!(
            sandbox.results("asan").places(),
            ["heap-buffer-overflow bug.c:4"]
        );
    }
}

#[test]
fn flags_arrive_as_written_and_in_order_and_a_type_replaces_the_defaults() {
    let check = r#"#include <string.h>
#if A != 2 || !defined NDEBUG || defined __NO_INLINE__
#error
#endif
int main(void) { return strcmp(TEXT, "it's $a; `b` * c"); }
"#;
    let matrix = r#"
lanes:
  it:
    sanitizers: [undefined]
    build:
      type: Release
      flags: [-DA=2, -UA, -DA=1, -UA, -DA=2, "-DTEXT=\"it's $a; `b` * c\""]
"#;
    let sandbox = Sandbox::new().cmake("add_compile_options(-DA=0)\nprogram(check.c)");
    sandbox
        .file("check.c", check)
        .matrix(matrix)
        .lanes(&["run"])
        .code(0);
}

#[test]
fn a_preset_is_the_start_and_an_edit_to_it_is_seen() {
    let preset = |value| {
        format!(
            r#"{{"version": 2, "configurePresets": [{{"name": "ci", "generator": "Unix Makefiles",
            "binaryDir": "elsewhere", "cacheVariables": {{"CODE": "{value}", "CMAKE_C_COMPILER": "cc"}}}}]}}"#
        )
    };
    let sandbox = Sandbox::new()
        .cmake("program(code.c)\ntarget_compile_definitions(code PRIVATE CODE=${CODE})")
        .file("code.c", "int main(void) { return CODE; }")
        .file("CMakePresets.json", preset(0))
        .matrix("lanes: { it: { sanitizers: [address], build: { preset: ci } } }");
    sandbox.lanes(&["run"]).code(0);
    sandbox.write("CMakePresets.json", preset(7));
    sandbox.lanes(&["run"]).code(1).says("exited with code 7");
    assert!(!sandbox.root.join("elsewhere").exists());
}

#[test]
fn an_unchanged_lane_does_nothing_again_and_a_new_define_recompiles_nothing_else() {
    let sandbox = Sandbox::new().cmake("program(a.c)\nfile(APPEND ${PROJECT_BINARY_DIR}/count x)");
    let sandbox = sandbox.file("a.c", CLEAN);
    let object = sandbox
        .root
        .join("build-lanes/ubsan/build/CMakeFiles/a.dir/a.c.o");
    let state = || {
        (
            sandbox.read("build-lanes/ubsan/build/count"),
            object.metadata().unwrap().modified().unwrap(),
        )
    };
    sandbox.lanes(&["run", "ubsan"]).code(0);
    let first = state();
    sandbox.lanes(&["run", "ubsan"]).code(0).says("still holds");
    assert_eq!(state(), first);
    sandbox.lanes(&["run", "ubsan", "-D", "OTHER=1"]).code(0);
    assert_eq!(state(), ("xx".into(), first.1));
    assert_eq!(sandbox.read("build-lanes/.gitignore"), "*\n");
}

#[test]
fn one_run_shows_the_errors_of_every_target() {
    let sandbox = Sandbox::new()
        .cmake("program(a.c)\nprogram(b.c)\nadd_executable(extra EXCLUDE_FROM_ALL c.c)")
        .file("a.c", "#error first\n")
        .file("b.c", "#error second\n")
        .file("c.c", "#error third\n")
        .matrix(
            "lanes: { it: { sanitizers: [thread], build: { targets: [all, extra], jobs: 1 } } }",
        );
    let ran = sandbox.lanes(&["run"]).code(3).says("logs/build.log");
    ran.says("#error first")
        .says("#error second")
        .says("#error third");
    assert_eq!(sandbox.results("it")["verdict"], "broken");

    sandbox.write(
        "CMakeLists.txt",
        "project(p C)\nmessage(FATAL_ERROR \"no zlib\")\n",
    );
    sandbox
        .lanes(&["run", "-D", "A=1"])
        .code(3)
        .says("no zlib")
        .says("logs/configure.log");
}

#[test]
fn a_folder_that_lanes_did_not_make_is_left_alone() {
    let sandbox = Sandbox::new()
        .cmake("program(a.c)")
        .file("a.c", CLEAN)
        .file("mine/notes", "keep");
    sandbox
        .lanes(&["run", "asan", "--build-dir", "mine"])
        .code(2)
        .says("lanes did not make");
    assert_eq!(sandbox.read("mine/notes"), "keep");
}

#[test]
fn one_job_builds_and_another_tests() {
    let sandbox = Sandbox::new().cmake("program(a.c)").file("a.c", OVERFLOW);
    sandbox
        .lanes(&["run", "asan", "--no-build"])
        .code(3)
        .says("--build-only");
    sandbox
        .lanes(&["run", "asan", "--build-only", "--build-dir", "tree"])
        .code(0);
    sandbox.write("a.c", "#error not to be compiled\n");
    sandbox
        .lanes(&["run", "asan", "--no-build", "--build-dir", "tree"])
        .code(1)
        .says("heap-buffer-overflow");
    sandbox
        .lanes(&["run", "tsan", "--no-build", "--build-dir", "tree"])
        .code(3)
        .says("other sanitizers");
}

#[test]
fn a_c_program_can_load_a_cxx_library_under_clang() {
    let library = "struct A { virtual int f() { return 0; } };
extern \"C\" int call() { A a; A *volatile p = &a; return p->f(); }";
    let sandbox = Sandbox::new()
        .cmake("add_library(l SHARED l.cpp)\nprogram(a.c)\ntarget_link_libraries(a l)")
        .file("l.cpp", library)
        .file("a.c", "int call(void);\nint main(void) { return call(); }");
    sandbox
        .lanes(&["run", "asan-ubsan", "--toolchain", "clang-19"])
        .code(0);
}

#[test]
fn the_planned_script_really_builds_and_tests() {
    let sandbox = Sandbox::named("it's a project").cmake(
        "program(a.c)\nprogram(b.c)
set_tests_properties(b PROPERTIES LABELS noasan)",
    );
    let sandbox = sandbox
        .file("a.c", CLEAN)
        .file("b.c", OVERFLOW)
        .env("SCCACHE_IDLE_TIMEOUT", "5")
        .env(
            "SCCACHE_SERVER_PORT",
            crate::sandbox::free_port().to_string(),
        );
    let run = || {
        sandbox.write(
            "plan.sh",
            sandbox
                .lanes(&["plan", "asan", "--format", "shell"])
                .code(0)
                .stdout,
        );
        crate::sandbox::Ran::from(&mut sandbox.command("sh", &["plan.sh"]))
    };
    run().code(0).says("100% tests passed").says(" out of 1\n");
    sandbox.write("a.c", OVERFLOW);
    run().code(8).says("heap-buffer-overflow");
    let missing = sandbox.lanes(&[
        "plan",
        "asan",
        "--format",
        "shell",
        "--toolchain",
        "gcc-toolset-99",
    ]);
    missing.code(0).says("exit 3");
}

#[test]
fn a_build_without_tests_names_the_option_that_is_off() {
    let sandbox = Sandbox::new()
        .cmake("option(ACME_BUILD_TESTS \"\" OFF)\nadd_library(a a.c)")
        .file("a.c", CLEAN);
    sandbox
        .lanes(&["run", "ubsan"])
        .code(3)
        .says("-D ACME_BUILD_TESTS=ON");
}

#[test]
fn an_allocator_that_blinds_the_sanitizer_is_named() {
    let sandbox = Sandbox::new()
        .cmake("add_library(pool pool.c)")
        .file("pool.c", "void *malloc(unsigned long size) { return 0; }");
    sandbox
        .lanes(&["run", "asan", "--build-only"])
        .code(0)
        .says("pool.c defines malloc");
}

#[test]
fn a_program_that_the_lane_no_longer_builds_does_not_pass_on_old_code() {
    let sandbox = Sandbox::new().file("a.c", CLEAN).file("b.c", CLEAN);
    let sandbox = sandbox
        .cmake("program(a.c)\nprogram(b.c)\nset_property(TARGET b PROPERTY EXCLUDE_FROM_ALL ON)");
    sandbox.write(
        "lanes.yaml",
        "lanes: { it: { sanitizers: [undefined], build: { targets: [all, b] } } }",
    );
    sandbox.lanes(&["run"]).code(0);
    sandbox.write("lanes.yaml", "lanes: { it: { sanitizers: [undefined] } }");
    sandbox
        .lanes(&["run"])
        .code(1)
        .says("1 of 1 translation units");
    let results = sandbox.results("it");
    assert_eq!(
        [&results.test("a")["status"], &results.test("b")["status"]],
        ["passed", "not-run"]
    );
}

#[test]
fn a_removed_define_and_an_edited_toolchain_file_reach_every_cache() {
    let code = "#ifndef CODE\n#define CODE 1\n#endif\nint main(void) { return CODE; }";
    let sandbox = Sandbox::new().file("inner/inner.c", code).file(
        "inner/CMakeLists.txt",
        format!("{INNER}add_definitions(${{MORE}})\n"),
    );
    let sandbox = sandbox.cmake(
        "include(ExternalProject)
if(MORE)
  set(more -DMORE=${MORE})
endif()
ExternalProject_Add(inner SOURCE_DIR ${PROJECT_SOURCE_DIR}/inner BINARY_DIR inner INSTALL_COMMAND \"\" CMAKE_ARGS ${more})
add_test(NAME inner COMMAND ${PROJECT_BINARY_DIR}/inner/inner)",
    );
    sandbox
        .lanes(&["run", "ubsan", "-D", "MORE=-DCODE=0"])
        .code(0);
    sandbox.lanes(&["run", "ubsan"]).code(1);

    let sandbox = Sandbox::new().cmake("program(a.c)").file("a.c", code);
    for exit in [0, 1] {
        sandbox.write(
            "tools.cmake",
            format!("set(CMAKE_C_COMPILER cc)\nset(CMAKE_C_FLAGS_INIT -DCODE={exit})"),
        );
        sandbox
            .lanes(&["run", "ubsan", "-D", "CMAKE_TOOLCHAIN_FILE=tools.cmake"])
            .code(exit);
    }
}

#[test]
fn a_static_program_keeps_the_hook_and_a_project_keeps_its_linker() {
    let cmake = r#"file(GLOB_RECURSE sources *.c)
list(FILTER sources EXCLUDE REGEX CMakeFiles)
add_executable(a ${sources})
target_link_options(a PRIVATE -static -fuse-ld=bfd)
add_test(NAME a COMMAND sh -c "$0 2>/dev/null" $<TARGET_FILE:a>)"#;
    let sandbox = Sandbox::new().cmake(cmake).file(
        "a.c",
        "volatile int n = 1 << 30;\nint main(void) { n = n * 4; }",
    );
    sandbox
        .lanes(&["run", "ubsan", "--toolchain", "gcc"])
        .code(1)
        .says("signed-integer-overflow");
    sandbox
        .tool("readelf", &["-p", ".comment", "build-lanes/ubsan/build/a"])
        .never_says("mold");
}

#[test]
fn a_secret_in_a_define_reaches_no_result_file() {
    let sandbox = Sandbox::new()
        .cmake("program(a.c)")
        .file("a.c", OVERFLOW)
        .env("ONE", "hunter2-one");
    let sandbox = sandbox
        .matrix("lanes: { it: { sanitizers: [address], build: { defines: { A: '${ONE}' } } } }");
    sandbox
        .lanes(&["run", "-D", "API_TOKEN=hunter2-two"])
        .code(1)
        .says("API_TOKEN=...");
    crate::sandbox::Ran::from(
        &mut sandbox.command("grep", &["-r", "hunter2", "build-lanes/it/results"]),
    )
    .code(1);
}

#[test]
fn a_project_written_for_cmake_2_still_builds() {
    let cmake = "cmake_minimum_required(VERSION 2.8.5)\nproject(old C)\nenable_testing()\nadd_executable(a a.c)\nadd_test(a a)\n";
    let sandbox = Sandbox::new()
        .file("CMakeLists.txt", cmake)
        .file("a.c", CLEAN);
    sandbox.lanes(&["run", "ubsan"]).code(0);
}

#[test]
fn a_define_that_the_project_does_not_read_is_named() {
    let sandbox = Sandbox::new().file("a.c", CLEAN);
    sandbox
        .cmake("option(WITH_X x)\nif(WITH_X)\nprogram(a.c)\nendif()")
        .lanes(&["run", "ubsan", "-DWITH_X=ON", "-DWIHT_Y:BOOL=ON"])
        .code(0)
        .says("does not read the define WIHT_Y")
        .never_says("define WITH_X");
}
