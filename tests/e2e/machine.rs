//! A runtime that cannot start or go on is named as such, and is neither a finding nor green.

use crate::programs::{CLEAN, COMPILERS, RACE};
use crate::sandbox::{LANES, Lookup, Ran, Sandbox};

fn under(sandbox: &Sandbox, wrapper: &[&str], args: &[&str]) -> Ran {
    Ran::from(
        sandbox
            .command(wrapper[0], &wrapper[1..])
            .arg(LANES)
            .args(args),
    )
}

#[test]
fn a_hostile_address_layout_is_cured_in_configure_and_in_tests() {
    let cmake = "include(CheckCSourceRuns)
check_c_source_runs(\"int main(void) { return 0; }\" RUNS)
if(RUNS)
  program(race.c)
endif()";
    let sandbox = Sandbox::new().cmake(cmake).file("race.c", RACE);
    under(
        &sandbox,
        &["setarch", "-L"],
        &["run", "tsan", "--toolchain", "gcc"],
    )
    .code(1)
    .says("randomisation is off");
    assert_eq!(sandbox.results("tsan").places(), ["data-race race.c:5"]);
}

#[test]
fn a_runtime_that_cannot_work_here_breaks_the_lane_even_after_a_proof() {
    let sandbox = Sandbox::new().cmake("program(a.c)").file("a.c", CLEAN);
    let run = ["run", "asan", "--toolchain", "gcc"];
    sandbox.lanes(&run).code(0);
    under(
        &sandbox,
        &["strace", "-f", "-o", "/dev/null", "-e", "trace=none"],
        &run,
    )
    .code(3)
    .says("ptrace");
    under(&sandbox, &["env", "LD_PRELOAD=libm.so.6"], &run)
        .code(3)
        .says("LD_PRELOAD");
    under(&sandbox, &["prlimit", "--as=8000000000"], &run)
        .code(3)
        .says("ulimit -v");
    assert!(sandbox.results("asan").places().is_empty());
}

#[test]
fn a_runtime_that_gives_up_on_one_test_fails_only_that_test() {
    let fork = "#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>
static void *rest(void *unused) { pause(); return unused; }
int main(void) {
  pthread_t thread;
  pthread_create(&thread, 0, rest, 0);
  if (fork() == 0) { pthread_create(&thread, 0, rest, 0); _exit(0); }
  wait(0);
  _exit(0);
}";
    let huge = "#include <stdlib.h>\nint main(void) { void *volatile p = malloc((size_t)1 << 62); return p != 0; }";
    let sandbox = Sandbox::new().cmake("program(fork.c)\nprogram(huge.c)\nprogram(a.c)");
    let sandbox = sandbox
        .file("fork.c", fork)
        .file("huge.c", huge)
        .file("a.c", CLEAN);
    for compiler in COMPILERS {
        let ran = sandbox
            .lanes(&["run", "tsan", "--toolchain", compiler])
            .code(1);
        ran.says("die_after_fork").says("allocator_may_return_null");
        let results = sandbox.results("tsan");
        assert_eq!(
            ["fork", "huge", "a"].map(|name| &results.test(name)["status"]),
            ["failed", "failed", "passed"]
        );
        assert!(results.places().is_empty());
    }
}

#[test]
fn msan_refuses_cxx_that_uses_an_uninstrumented_library() {
    let map = "#include <map>\nint main() { std::map<int, int> m{{1, 2}, {3, 4}}; int n = 0; for (auto p : m) n += p.first; return n - 4; }";
    let sandbox = Sandbox::new()
        .cmake("program(map.cpp)")
        .file("map.cpp", map);
    sandbox
        .lanes(&["run", "msan"])
        .code(3)
        .says("C++ library is not instrumented");
}

#[test]
fn reports_without_names_break_the_lane() {
    let matrix = "lanes: { it: { sanitizers: [address], toolchain: clang-19, options: { external_symbolizer_path: '' , allow_addr2line: 0 } } }";
    let sandbox = Sandbox::new()
        .cmake("program(a.c)")
        .file("a.c", CLEAN)
        .matrix(matrix);
    sandbox.lanes(&["run"]).code(3).says("symbolizer");
}

#[test]
fn valgrind_on_an_instrumented_program_is_stopped_and_named() {
    let cmake = "add_executable(a a.c)\nadd_test(NAME a COMMAND valgrind -q $<TARGET_FILE:a>)";
    let sandbox = Sandbox::new().cmake(cmake).file("a.c", CLEAN);
    sandbox
        .lanes(&["run", "tsan"])
        .code(1)
        .says("under valgrind")
        .says("USE_VALGRIND");
}

#[test]
fn running_out_of_descriptors_is_no_type_mismatch() {
    let program = "#include <sys/resource.h>
struct A { virtual int f() { return 0; } };
int main() {
  A a, *volatile p = &a;
  rlimit old, none;
  getrlimit(RLIMIT_NOFILE, &old), none = old, none.rlim_cur = 3;
  setrlimit(RLIMIT_NOFILE, &none);
  return p->f() + setrlimit(RLIMIT_NOFILE, &old);
}";
    let sandbox = Sandbox::new()
        .cmake("program(a.cpp)")
        .file("a.cpp", program);
    sandbox
        .lanes(&["run", "ubsan", "--toolchain", "gcc"])
        .code(0);
    assert!(
        sandbox
            .read("build-lanes/ubsan/results/logs/1-a.1.log")
            .contains("invalid vptr")
    );
}

#[test]
fn c11_threads_and_clock_waits_give_true_reports_only() {
    let sandbox = Sandbox::fixture("bridge");
    for compiler in COMPILERS {
        let run = ["run", "tsan", "--toolchain", compiler, "--repeat", "5"];
        sandbox.lanes(&run).code(1).says("5 passed, 1 failed");
        let results = sandbox.results("tsan");
        assert_eq!(results.places(), ["data-race racy.c:14"]);
        let stacks = results["findings"][0]["stacks"].to_string();
        assert!(
            stacks.contains(r#""line":12"#) && !stacks.contains("lanes_"),
            "{stacks}"
        );
    }
    sandbox
        .lanes(&["run", "asan-ubsan", "msan", "--toolchain", "clang-19"])
        .code(0);
}
