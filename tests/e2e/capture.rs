//! Reports are caught wherever they come from, and the per-test settings that shape them.

use crate::programs::{CLEAN, COMPILERS, OVERFLOW, RACE, RUNNERS};
use crate::sandbox::{Lookup, Sandbox};

#[test]
fn a_detached_muted_child_with_no_environment_is_tied_to_its_own_test() {
    let sandbox = Sandbox::new()
        .cmake(
            r#"add_executable(bug bug.c)
add_test(NAME innocent COMMAND sleep 1)
add_test(NAME guilty COMMAND sh -c "setsid -f env -i /bin/sh -c '/bin/sleep 0.2; $0' $0 >/dev/null 2>&1" $<TARGET_FILE:bug>)"#,
        )
        .file("bug.c", OVERFLOW);
    for runner in RUNNERS {
        sandbox.lanes(&["run", "asan", runner]).code(1);
        let results = sandbox.results("asan");
        assert_eq!(results.test("innocent")["status"], "passed");
        assert_eq!(
            results["findings"][0]["tests"],
            serde_json::json!(["guilty"])
        );
        assert_eq!(results["findings"][0]["count"], 1);
    }
}

#[test]
fn a_program_without_the_hook_is_caught_by_its_output_in_mid_line() {
    let sandbox = Sandbox::new()
        .cmake(
            r#"add_executable(fine clean.c)
add_test(NAME foreign COMMAND sh -c "printf dots...; ${PROJECT_SOURCE_DIR}/bug; true")"#,
        )
        .file("clean.c", CLEAN)
        .file("bug.c", OVERFLOW);
    sandbox.tool("gcc", &["-g", "-fsanitize=address", "bug.c", "-o", "bug"]);
    sandbox.lanes(&["run", "asan"]).code(1);
    assert_eq!(
        sandbox.results("asan").places(),
        ["heap-buffer-overflow bug.c:4"]
    );
}

#[test]
fn a_fixture_server_s_report_fails_its_setup() {
    let sandbox = Sandbox::new()
        .cmake(
            r#"add_executable(bug bug.c)
add_test(NAME start COMMAND sh -c "rm -f go; (until [ -e go ]; do sleep 0.05; done; $0; touch over) >/dev/null 2>&1 &" $<TARGET_FILE:bug>)
add_test(NAME use COMMAND sh -c "rm -f over; touch go; until [ -e over ]; do sleep 0.05; done")
set_tests_properties(start PROPERTIES FIXTURES_SETUP server)
set_tests_properties(use PROPERTIES FIXTURES_REQUIRED server TIMEOUT 60)"#,
        )
        .file("bug.c", OVERFLOW);
    for runner in RUNNERS {
        sandbox.lanes(&["run", "asan", runner]).code(1);
        let results = sandbox.results("asan");
        assert_eq!(results.test("use")["status"], "passed");
        assert_eq!(
            (
                &results.test("start")["status"],
                &results.test("start")["runs"]
            ),
            (&"failed".into(), &1.into())
        );
    }
}

#[test]
fn a_pointer_left_on_the_dead_stack_hides_no_leak() {
    let sandbox = Sandbox::new()
        .cmake("program(printed.c)\nprogram(sized.cpp)")
        .file("printed.c", "#include <stdio.h>\n#include <stdlib.h>\nint main(void) { char *p = malloc(10); sprintf(p, \"hi\"); puts(p); return 0; }")
        .file("sized.cpp", "#include <string>\nint main() { auto *s = new std::string(\"x\"); return s->size() - 1; }");
    for compiler in COMPILERS {
        sandbox
            .lanes(&["run", "asan-ubsan", "--toolchain", compiler])
            .code(1);
        assert_eq!(
            sandbox.results("asan-ubsan").places(),
            ["memory-leak printed.c:3", "memory-leak sized.cpp:2"]
        );
    }
}

#[test]
fn suppressions_reach_every_process_join_a_test_s_own_and_are_counted() {
    let sandbox = Sandbox::new()
        .cmake(
            r#"program(race.c)
add_test(NAME bare COMMAND env -i $<TARGET_FILE:race>)
add_test(NAME own COMMAND race)
set_tests_properties(own PROPERTIES ENVIRONMENT TSAN_OPTIONS=suppressions=${PROJECT_SOURCE_DIR}/own.supp)"#,
        )
        .file("race.c", RACE)
        .file("own.supp", "race:unrelated\n")
        .file("one.supp", "leak:for_another_lane\nrace:never_called\n")
        .file("two.supp", "# Reviewed.\nrace:touch\n")
        .matrix("lanes: { it: { sanitizers: [thread], suppressions: [one.supp, two.supp] } }");
    for compiler in COMPILERS {
        sandbox
            .lanes(&["run", "--toolchain", compiler])
            .code(0)
            .says("race:never_called");
        let uses = &sandbox.results("it")["suppressions"];
        assert_eq!(
            (&uses[0]["matches"], &uses[1]["matches"]),
            (&0.into(), &3.into()),
            "{uses}"
        );
    }
    sandbox.write("two.supp", "rase:touch\n");
    sandbox
        .lanes(&["run"])
        .code(2)
        .says("two.supp")
        .says("race");
    sandbox.write("two.supp", "race:*\n");
    sandbox
        .lanes(&["run"])
        .code(3)
        .says("does not catch a planted thread bug");
}

#[test]
fn a_misspelt_or_malformed_option_is_the_matrix_s_mistake() {
    let sandbox = Sandbox::new().cmake("program(a.c)").file("a.c", CLEAN);
    let with = |settings: &str| {
        sandbox.write(
            "lanes.yaml",
            format!("lanes: {{ it: {{ sanitizers: [thread], {settings} }} }}"),
        );
        sandbox.lanes(&["run"])
    };
    with("options: { histry_size: 7 }")
        .code(2)
        .says("`histry_size`")
        .says("`history_size`");
    with("test: { overrides: [{ names: a, options: { halt_on_eror: 1 } }] }")
        .code(2)
        .says("halt_on_error");
    with("options: { history_size: many }").code(2);
    with("options: { history_size: 3, detect_odr_violation: 0 }")
        .code(0)
        .says("another sanitizer's");
    with("options: { report_bugs: 0 }")
        .code(3)
        .says("does not catch");
}

#[test]
fn overrides_apply_only_to_the_tests_that_they_match() {
    let leak = "#include <stdlib.h>\nint main(void) { void *volatile p = malloc(9); p = 0; return getenv(\"FAIL\") != 0; }";
    let matrix = "
lanes:
  it:
    sanitizers: [address]
    test:
      overrides:
        - { labels: [driver], options: { detect_leaks: 0 } }
        - { names: ^told, env: { FAIL: 1 } }
        - { names: nothing, serial: true }
";
    let sandbox = Sandbox::new()
        .cmake(
            "program(leak.c)
add_test(NAME driver COMMAND env -i $<TARGET_FILE:leak>)
add_test(NAME told COMMAND leak)
set_tests_properties(driver told PROPERTIES LABELS driver)",
        )
        .file("leak.c", leak)
        .matrix(matrix);
    for runner in RUNNERS {
        sandbox
            .lanes(&["run", runner])
            .code(1)
            .says("override 3 matches no test");
        let results = sandbox.results("it");
        assert_eq!(results["findings"][0]["tests"], serde_json::json!(["leak"]));
        assert_eq!(
            [
                &results.test("driver")["status"],
                &results.test("told")["status"]
            ],
            ["passed", "failed"]
        );
    }
}

#[test]
fn preload_serves_python_with_either_compiler_and_either_sanitizer() {
    let extension = format!(
        "{}\nextern \"C\" int overflow() {{ volatile char *p = new char[8]; p[8] = 1; return 0; }}
extern \"C\" int fine() {{ try {{ throw 1; }} catch (int) {{}} return 0; }}",
        RACE.replace("<stdatomic.h>", "<atomic>\nusing namespace std;")
            .replace("int main(", "extern \"C\" int race(")
    );
    let cmake = r#"add_library(ext MODULE ext.cpp)
foreach(name fine race overflow)
  add_test(NAME ${name} COMMAND /usr/bin/python3 -c
    "import ctypes, os, sys; os.close(2); getattr(ctypes.CDLL(sys.argv[1]), '${name}')(1, 0)" $<TARGET_FILE:ext>)
endforeach()"#;
    let matrix = "
defaults: { test: { overrides: [{ names: ., preload: true }] } }
lanes: { asan: { sanitizers: [address, undefined], build: { flags: [-fno-sanitize=object-size] } }, tsan: { sanitizers: [thread] } }
";
    let sandbox = Sandbox::named("with space")
        .cmake(cmake)
        .file("ext.cpp", extension)
        .matrix(matrix);
    for compiler in COMPILERS {
        sandbox.lanes(&["run", "--toolchain", compiler]).code(1);
        for (lane, test, kind) in [
            ("asan", "overflow", "heap-buffer-overflow"),
            ("tsan", "race", "data-race"),
        ] {
            let results = sandbox.results(lane);
            assert_eq!(
                results.test("fine")["status"],
                "passed",
                "{compiler} {results:#}"
            );
            let finding = &results["findings"][0];
            assert_eq!(
                [&finding["kind"], &finding["file"], &finding["tests"][0]],
                [kind, "ext.cpp", test]
            );
        }
    }
    sandbox.write(
        "lanes.yaml",
        "lanes: { asan: { sanitizers: [address], test: { names: fine } } }",
    );
    sandbox.write(
        "CMakeLists.txt",
        sandbox.read("CMakeLists.txt").replace("os.close(2); ", ""),
    );
    sandbox.lanes(&["run"]).code(1).says("preload: true");
}

#[test]
fn a_project_s_own_default_options_still_link_and_hold() {
    let own = "#include <stdlib.h>
const char *__asan_default_options(void) { return \"allocator_may_return_null=1\"; }
int main(void) { void *volatile p = malloc((size_t)1 << 62); return p != 0; }";
    let sandbox = Sandbox::new().cmake("program(own.c)").file("own.c", own);
    for compiler in COMPILERS {
        sandbox
            .lanes(&["run", "asan", "--toolchain", compiler])
            .code(0);
    }
}

#[test]
fn a_lock_order_bug_is_placed_past_the_project_s_lock_class() {
    let header = "#include <pthread.h>
struct Guard { pthread_rwlock_t l = PTHREAD_RWLOCK_INITIALIZER;
  void WriterLock() { pthread_rwlock_wrlock(&l); }
  void Unlock() { pthread_rwlock_unlock(&l); } };";
    let program = "#include \"guard.h\"
Guard a, b;
void both(Guard &x, Guard &y) { x.WriterLock(); y.WriterLock(); y.Unlock(); x.Unlock(); }
int main() { both(a, b); both(b, a); }";
    let sandbox = Sandbox::new()
        .cmake("program(a.cpp)")
        .file("guard.h", header)
        .file("a.cpp", program);
    sandbox.lanes(&["run", "tsan"]).code(1);
    assert_eq!(
        sandbox.results("tsan").places(),
        ["lock-order-inversion a.cpp:3"]
    );
}

#[test]
fn a_suite_that_starts_no_instrumented_program_is_not_green() {
    let cause = "no test started an instrumented program";
    let sandbox = Sandbox::new()
        .file("own.c", CLEAN)
        .cmake("program(own.c)\nadd_test(installed true)\nadd_test(script sh -c true)");
    let run = |flags: &[&str]| sandbox.lanes(&[&["run", "ubsan"], flags].concat());
    for runner in RUNNERS {
        run(&[runner]).code(0).never_says(cause);
        run(&[runner, "-E", "own"]).code(3).says(cause);
        assert_eq!(sandbox.results("ubsan")["verdict"], "broken");
    }
    run(&["-R", "script"]).code(0).says(cause);

    for (left_out, code) in [("own", 3), ("script", 0)] {
        for shard in ["1/2", "2/2"] {
            let out = format!("{left_out}/{shard}");
            let place = ["--build-dir", "build-lanes/ubsan/build", "--out", &out];
            run(&[
                &place[..],
                &["--no-build", "-E", left_out, "--shard", shard],
            ]
            .concat())
            .code(0);
        }
        sandbox
            .lanes(&["report", left_out, "--out", "merged"])
            .code(code);
    }
}
