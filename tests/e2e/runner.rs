//! Selection, timeouts, repeats, shards and isolation.

use serde_json::{Value, json};

use crate::programs::{CLEAN, RUNNERS, shell_suite};
use crate::sandbox::{LANES, Lookup, Ran, Sandbox};

fn column(results: &Value, key: &str) -> Value {
    results["tests"]
        .as_array()
        .unwrap()
        .iter()
        .map(|test| test[key].clone())
        .collect()
}

fn lane(settings: &str) -> String {
    format!("lanes: {{ it: {{ sanitizers: [undefined], {settings} }} }}")
}

#[test]
fn the_command_line_narrows_the_lane_s_selection() {
    let sandbox = shell_suite(
        "sh_test(a1 true LABELS fast)\nsh_test(a2 true)\nsh_test(a3 true LABELS fast)\nsh_test(b1 false)",
    );
    let sandbox = sandbox.matrix(&lane("test: { names: ^a, exclude_names: '3' }"));
    let chosen = |flags: &[&str]| {
        sandbox.lanes(&[&["run"], flags].concat()).code(0);
        column(&sandbox.results("it"), "name")
    };
    assert_eq!(chosen(&["-R", "[13]"]), json!(["a1"]));
    assert_eq!(chosen(&["-L", "^fa"]), json!(["a1"]));
    assert_eq!(
        chosen(&["--exclude-label", "fast", "-E", "b"]),
        json!(["a2"])
    );
    sandbox
        .lanes(&["run", "-R", "b1"])
        .code(3)
        .says("none of 4 tests");
    sandbox
        .lanes(&["run", "-R", "("])
        .code(2)
        .says("not a valid regex");
}

#[test]
fn timeouts_scale_and_end_the_whole_tree_and_a_deadlock_can_be_read() {
    let deadlock = "#include <pthread.h>
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
__attribute__((noinline)) void stuck_here(void) { pthread_mutex_lock(&lock); }
int main(void) { pthread_mutex_lock(&lock); stuck_here(); }";
    let sandbox = shell_suite(
        "program(deadlock.c)
sh_test(scaled [[sleep 2]] TIMEOUT 1)
sh_test(unlimited [[sleep 2]] TIMEOUT 0)
sh_test(tree [[setsid -f flock held sleep 300; sleep 300]])",
    );
    let sandbox = sandbox
        .file("deadlock.c", deadlock)
        .matrix(&lane("test: { timeout: 1s, timeout_scale: 60 }"));
    for runner in RUNNERS.into_iter().rev() {
        sandbox.lanes(&["run", runner]).code(1);
        assert_eq!(
            column(&sandbox.results("it"), "status"),
            json!(["timeout", "passed", "passed", "timeout"])
        );
        sandbox.tool("flock", &["-n", "build-lanes/it/build/held", "true"]);
    }
    let output = sandbox.results("it").test("deadlock")["failure"]["output"].to_string();
    assert!(
        output.contains("stuck_here") && output.contains("deadlock.c:3"),
        "{output}"
    );
}

#[test]
fn a_match_restarts_the_clock() {
    let sandbox = shell_suite(
        "sh_test(late [[echo ready; sleep 300]])
set_tests_properties(late PROPERTIES TIMEOUT_AFTER_MATCH \"0.5;ready\")",
    );
    sandbox
        .lanes(&["run", "ubsan"])
        .code(1)
        .says("timed out after 500ms");
}

#[test]
fn each_attempt_has_its_own_tmpdir_and_a_fixture_shares_one() {
    let sandbox = shell_suite(
        "sh_test(one [[mkdir $TMPDIR/x]])\nsh_test(two [[mkdir $TMPDIR/x]])
sh_test(setup [[touch $TMPDIR/db]] FIXTURES_SETUP db)
sh_test(user [[test -e $TMPDIR/db]] FIXTURES_REQUIRED db)
sh_test(cleanup [[rm $TMPDIR/db]] FIXTURES_CLEANUP db)",
    );
    for runner in RUNNERS {
        sandbox
            .lanes(&["run", "ubsan", "--repeat", "3", runner])
            .code(0);
        assert_eq!(sandbox.results("ubsan").test("user")["runs"], 4);
    }
}

#[test]
fn a_failure_in_company_stays_red_and_says_that_it_passes_alone() {
    let sandbox = shell_suite(
        "sh_test(holder [[touch busy; until [ -e tried ]; do sleep 0.02; done; rm busy]])
sh_test(victim [[test -e tried && exit; until [ -e busy ]; do sleep 0.02; done; touch tried; exit 1]])",
    );
    sandbox
        .lanes(&["run", "ubsan"])
        .code(1)
        .says("passes alone")
        .says("beside holder")
        .says("RESOURCE_LOCK");
    let results = sandbox.results("ubsan");
    assert_eq!(column(&results, "status"), json!(["passed", "failed"]));
    assert_eq!(results.test("victim")["runs"], 1);
}

#[test]
fn a_starved_timeout_runs_again_alone() {
    // Each spins until the other has gone, so together they time out on any machine.
    let spin = "#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>
static void *spin(void *unused) { for (volatile int i = 0;; i = 1) {} return unused; }
int main(int argc, char **argv) {
  if (open(argv[1], O_CREAT | O_EXCL, 0600) < 0) return 0;
  while (access(argv[2], F_OK) != 0) usleep(1000);
  pthread_t thread;
  for (int i = 0; i < 2 * sysconf(_SC_NPROCESSORS_ONLN); i++) pthread_create(&thread, 0, spin, 0);
  pause();
}";
    let sandbox = Sandbox::new().file("spin.c", spin).cmake(
        "program(spin.c a b)\nadd_test(NAME other COMMAND spin b a)\nset_tests_properties(spin other PROPERTIES TIMEOUT 2)",
    );
    sandbox
        .lanes(&["run", "ubsan"])
        .code(0)
        .says("starved of CPU");
    assert_eq!(column(&sandbox.results("ubsan"), "runs"), json!([2, 2]));
}

#[test]
fn copies_overlap_only_when_told_and_then_each_has_its_own_port() {
    // A copy keeps the port until another has it too, which needs both overlap and isolation.
    let listen = r#"#include <arpa/inet.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
int main(void) {
  struct sockaddr_in at = {AF_INET, htons(40404), {htonl(INADDR_LOOPBACK)}};
  FILE *count = fopen("count", "a");
  fputc('.', count), fflush(count);
  if (ftell(count) == 1) return 0;
  if (bind(socket(AF_INET, SOCK_STREAM, 0), (void *)&at, sizeof at)) return 1;
  return system("echo >>bound; until [ $(wc -l <bound) -ge 2 ]; do sleep 0.02; done") != 0;
}"#;
    let sandbox = Sandbox::new()
        .cmake("program(listen.c)")
        .file("listen.c", listen);
    let sandbox = sandbox.matrix(&lane(
        "test: { timeout: 60s }, stress: [{ repeat: 6, overlap: true }]",
    ));
    sandbox.lanes(&["run"]).code(0);
    assert_eq!(sandbox.results("it").test("listen")["runs"], 7);

    let sandbox = shell_suite("sh_test(lonely [[mkdir mine && sleep 0.02 && rmdir mine]])");
    sandbox.lanes(&["run", "ubsan", "--repeat", "10"]).code(0);
}

#[test]
fn a_step_bounded_by_time_repeats_every_test_and_cleans_up() {
    let sandbox = shell_suite(
        "sh_test(first true)\nsh_test(second true DEPENDS first FIXTURES_REQUIRED f)
sh_test(setup [[mkdir up]] FIXTURES_SETUP f)\nsh_test(cleanup [[rmdir up]] FIXTURES_CLEANUP f)",
    );
    let sandbox = sandbox.matrix(&lane("stress: [{ for: 2s }]"));
    for runner in RUNNERS {
        sandbox.lanes(&["run", runner]).code(0);
        let results = sandbox.results("it");
        assert!(
            ["first", "second"]
                .iter()
                .all(|name| results.test(name)["runs"].as_u64() > Some(1))
        );
        assert!(!sandbox.root.join("build-lanes/it/build/up").exists());
    }
}

#[test]
fn only_repeats_are_perturbed_and_not_all_of_them() {
    let sandbox = shell_suite("sh_test(seeds [[echo seed$LANES_SEED >>seeds]])");
    let sandbox = sandbox.env("LANES_SEED", "7");
    for runner in RUNNERS {
        sandbox
            .lanes(&["run", "ubsan", "--repeat", "10", runner])
            .code(0);
        let seeds = sandbox.read("build-lanes/ubsan/build/seeds");
        let plain: Vec<_> = seeds
            .lines()
            .map(|line| !line.contains(char::is_numeric))
            .collect();
        assert_eq!(
            (
                plain.len(),
                plain[0],
                plain.iter().filter(|&&plain| plain).count()
            ),
            (11, true, 3)
        );
        assert_eq!(
            seeds
                .lines()
                .collect::<std::collections::HashSet<_>>()
                .len(),
            9
        );
        sandbox.tool("rm", &["build-lanes/ubsan/build/seeds"]);
    }
}

#[test]
fn fail_fast_stops_but_cleans_up_and_a_rerun_takes_what_did_not_pass() {
    let sandbox = shell_suite(
        "sh_test(good true)\nsh_test(bad [[test -e fixed]] FIXTURES_REQUIRED f)\nsh_test(later true)
sh_test(cleanup true FIXTURES_CLEANUP f)",
    );
    for runner in RUNNERS {
        sandbox
            .lanes(&["run", "ubsan", "-j1", "--fail-fast", runner])
            .code(1);
        let results = sandbox.results("ubsan");
        assert_eq!(
            [
                &results.test("bad")["status"],
                &results.test("cleanup")["status"]
            ],
            ["failed", "passed"]
        );
        if runner == RUNNERS[0] {
            assert_eq!(
                column(&results, "status"),
                json!(["passed", "failed", "not-run", "passed"])
            );
        }
    }
    sandbox.lanes(&["run", "ubsan"]).code(1);
    sandbox.write("build-lanes/ubsan/build/fixed", "");
    sandbox.lanes(&["run", "ubsan", "--rerun-failed"]).code(0);
    assert_eq!(
        column(&sandbox.results("ubsan"), "name"),
        json!(["bad", "cleanup"])
    );
}

#[test]
fn what_only_ctest_implements_goes_to_ctest() {
    let custom = "file(WRITE ${PROJECT_BINARY_DIR}/CTestCustom.cmake [[set(CTEST_CUSTOM_PRE_TEST \"touch pre\")]])";
    let include = "file(WRITE ${PROJECT_BINARY_DIR}/more.cmake [[set(ENV{X} 1)]])
set_property(DIRECTORY PROPERTY TEST_INCLUDE_FILES more.cmake)";
    let made = "sh_test(make [[cp /bin/sh made]] FIXTURES_SETUP f)
add_test(NAME t COMMAND ${PROJECT_BINARY_DIR}/made -c true)
set_tests_properties(t PROPERTIES FIXTURES_REQUIRED f)";
    for (cmake, why) in [
        (
            format!("{custom}\nsh_test(t [[test -e pre]])"),
            "CTestCustom.cmake",
        ),
        (
            format!("{include}\nsh_test(t [[test $X = 1]])"),
            "environment variables",
        ),
        (
            "sh_test(t true RESOURCE_GROUPS gpus:1)".into(),
            "RESOURCE_GROUPS",
        ),
        (made.into(), "does not exist yet"),
    ] {
        let sandbox = shell_suite(&cmake);
        sandbox.lanes(&["run", "ubsan"]).code(0).says(why);
        assert_eq!(sandbox.results("ubsan")["runner"], "ctest");
    }
    let failing = custom.replace("PRE_TEST \"touch pre\"", "POST_TEST false");
    shell_suite(&format!("{failing}\nsh_test(t true)"))
        .lanes(&["run", "ubsan"])
        .code(3);
}

#[test]
fn discovered_tests_run_and_an_unbuilt_program_is_not_dropped() {
    let cmake = "find_package(GTest REQUIRED)\ninclude(GoogleTest)\nfind_package(Catch2 REQUIRED)\ninclude(Catch)
add_executable(g g.cpp)\ntarget_link_libraries(g GTest::gtest_main)
gtest_discover_tests(g DISCOVERY_TIMEOUT 60 DISCOVERY_MODE PRE_TEST PROPERTIES LABELS unit)
add_executable(c EXCLUDE_FROM_ALL c.cpp)\ntarget_link_libraries(c Catch2::Catch2WithMain)
catch_discover_tests(c PROPERTIES LABELS unit)";
    let catch = "#if __has_include(<catch2/catch.hpp>)\n#include <catch2/catch.hpp>\n#else\n#include <catch2/catch_test_macros.hpp>\n#endif
TEST_CASE(\"adds, in [two] words\") { REQUIRE(1 + 1 == 2); }";
    let sandbox = Sandbox::new().cmake(cmake).file("c.cpp", catch);
    let sandbox = sandbox.file(
        "g.cpp",
        "#include <gtest/gtest.h>\nTEST(A, Runs) {}\nTEST(A, Skips) { GTEST_SKIP(); }",
    );
    let sandbox = sandbox.matrix(&lane("test: { labels: [unit] }"));
    sandbox
        .lanes(&["run"])
        .code(1)
        .says("c_NOT_BUILT")
        .says("build.targets");
    sandbox.write(
        "lanes.yaml",
        lane("build: { targets: [g, c] }, test: { labels: [unit] }"),
    );
    sandbox.lanes(&["run"]).code(0);
    assert_eq!(
        column(&sandbox.results("it"), "status"),
        json!(["passed", "skipped", "passed"])
    );
}

#[test]
fn shards_together_run_everything_once_and_all_the_repeats() {
    let sandbox = shell_suite(
        "sh_test(a true)\nsh_test(b true)\nsh_test(setup [[touch $TMPDIR/db]] FIXTURES_SETUP db)
sh_test(user [[test -e $TMPDIR/db]] FIXTURES_REQUIRED db)",
    );
    sandbox
        .lanes(&["run", "ubsan", "--build-only", "--build-dir", "tree"])
        .code(0);
    let shards = (1..=4).map(|index| {
        let (shard, out) = (format!("{index}/4"), format!("parts/{index}"));
        let args = [
            "run",
            "ubsan",
            "--no-build",
            "--build-dir",
            "tree",
            "--repeat",
            "10",
            "--shard",
            &shard,
            "--out",
            &out,
        ];
        sandbox
            .command(LANES, &args)
            .stdout(std::process::Stdio::null())
            .spawn()
            .unwrap()
    });
    for mut shard in shards.collect::<Vec<_>>() {
        assert!(shard.wait().unwrap().success());
    }
    sandbox.lanes(&["report", "parts"]).code(0);
    let merged: Value =
        serde_json::from_str(&sandbox.read("build-lanes/ubsan/merged/results.json")).unwrap();
    assert_eq!(
        ["a", "b", "user"].map(|name| &merged.test(name)["runs"]),
        [11, 11, 11]
    );
    sandbox
        .lanes(&["report", "parts/1", "parts/2", "parts/4"])
        .code(3);
}

#[test]
fn odd_paths_and_names_work_and_their_reproduce_commands_run() {
    let cmake = r#"add_executable(a a.c)
add_test(NAME "it's é (1)+ $x" COMMAND sh -c "test \"$0\" = 'a b' && test -z \"$1\" && exit 9" "a b" "")
add_test(twin false)
add_subdirectory("sub dir")"#;
    let sandbox = Sandbox::named("naïve 'dir' & co")
        .cmake(cmake)
        .file("a.c", CLEAN);
    let sandbox = sandbox.file(
        "sub dir/CMakeLists.txt",
        "add_test(twin true)\nadd_test(script ../../../../script)",
    );
    let sandbox = sandbox.file("script", "exit 0\n");
    sandbox.tool("chmod", &["+x", "script"]);
    for runner in RUNNERS.into_iter().rev() {
        sandbox.lanes(&["run", "asan", runner]).code(1);
        assert_eq!(
            column(&sandbox.results("asan"), "status"),
            json!(["failed", "failed", "passed", "passed"])
        );
    }
    let results = sandbox.results("asan");
    let reproduce = results["tests"][0]["failure"]["reproduce"]
        .as_str()
        .unwrap();
    let again = reproduce.replacen("lanes", LANES, 1);
    Ran::from(&mut sandbox.command("sh", &["-c", &again]))
        .code(1)
        .says("exited with code 9");
    assert_eq!(column(&sandbox.results("asan"), "runs"), json!([1]));
}

#[test]
fn tests_get_networks_of_their_own_when_told_or_where_nothing_is_lost() {
    let sandbox = shell_suite("sh_test(where [[readlink /proc/self/ns/net >seen]])");
    let is_isolated = |settings: &str, set_up: &str| {
        sandbox.write("lanes.yaml", lane(&format!("test: {{ {settings} }}")));
        let script =
            format!("ip link set lo up; {set_up} readlink /proc/self/ns/net >home; $0 run");
        sandbox.tool("unshare", &["-rn", "sh", "-ec", &script, LANES]);
        sandbox.read("home") != sandbox.read("build-lanes/it/build/seen")
    };
    let address = "ip address add 192.0.2.1/32 dev lo;";
    assert!(is_isolated("", "") && is_isolated("isolate: true", address));
    assert!(!is_isolated("", address) && !is_isolated("isolate: false", ""));
}

#[test]
fn a_deadlock_after_a_busy_start_is_not_taken_for_starvation() {
    let deadlock = "#include <fcntl.h>
#include <pthread.h>
#include <time.h>
#include <unistd.h>
static void *work(void *unused) { while (clock() < CLOCKS_PER_SEC / 2) {} return unused; }
int main(void) {
  if (open(\"once\", O_CREAT | O_EXCL, 0600) < 0) return 0;
  pthread_t thread;
  for (int i = 0; i < 16; i++) pthread_create(&thread, 0, work, 0);
  pause();
}";
    let sandbox = Sandbox::new().file("a.c", deadlock).cmake("program(a.c)");
    sandbox
        .lanes(&["run", "ubsan", "--timeout", "5"])
        .code(1)
        .never_says("starved");
}

#[test]
fn a_passing_fixture_does_not_make_up_for_skipped_tests() {
    let sandbox = shell_suite(
        "sh_test(setup true FIXTURES_SETUP f)\nsh_test(user [[exit 77]] FIXTURES_REQUIRED f SKIP_RETURN_CODE 77)",
    );
    sandbox
        .lanes(&["run", "ubsan"])
        .code(3)
        .says("every test was skipped");
    sandbox.lanes(&["run", "ubsan", "-R", "setup"]).code(0);
}

#[test]
fn a_chain_repeats_in_its_order_and_keeps_its_server() {
    let sandbox = shell_suite(
        "sh_test(make [[mkdir one]])\nsh_test(move [[mv one two]] DEPENDS make)\nsh_test(drop [[rmdir two]] DEPENDS move)
sh_test(serve [[rm -f up; flock held sh -c 'touch up; until test -e stop; do sleep 0.02; done; rm stop' >/dev/null 2>&1 &
until test -e up; do sleep 0.02; done]])
sh_test(ask [[! flock -n held true && touch stop]] DEPENDS serve)",
    );
    let sandbox = sandbox.matrix(&lane(
        "stress: [{ names: 'make|move|drop|ask', repeat: 3 }]",
    ));
    for runner in RUNNERS {
        sandbox.lanes(&["run", runner]).code(0);
        assert_eq!(
            column(&sandbox.results("it"), "runs"),
            json!([4, 4, 4, 4, 4])
        );
        sandbox
            .lanes(&["hunt", "it", "--for", "1s", runner])
            .code(0);
    }
}

#[test]
fn the_wait_for_leftovers_is_not_charged_to_the_next_repeat() {
    let sandbox = shell_suite("sh_test(leaver [[sleep 300 >/dev/null 2>&1 &]] TIMEOUT 1.9)");
    sandbox
        .lanes(&["run", "ubsan", "--repeat", "2", "--runner=ctest"])
        .code(0);
    assert!(
        sandbox.results("ubsan").test("leaver")["notes"]
            .to_string()
            .contains("left processes")
    );
}

#[test]
fn a_finding_in_a_setup_does_not_keep_its_tests_from_running() {
    let sandbox = shell_suite(
        "program(setup.c)\nset_tests_properties(setup PROPERTIES FIXTURES_SETUP f)\nsh_test(user true FIXTURES_REQUIRED f)",
    );
    let sandbox = sandbox.file(
        "setup.c",
        "volatile int n = 1 << 30;\nint main(void) { n = n * 4; }",
    );
    for runner in RUNNERS {
        sandbox.lanes(&["run", "ubsan", runner]).code(1);
        assert_eq!(
            column(&sandbox.results("ubsan"), "status"),
            json!(["failed", "passed"])
        );
    }
}

#[test]
fn ctest_is_spared_the_calls_that_set_no_property() {
    let sandbox = shell_suite("sh_test(top true)\nadd_subdirectory(\"a b\")").file(
        "a b/CMakeLists.txt",
        "sh_test(plain true)\nsh_test(fails false WILL_FAIL ON)",
    );
    sandbox.lanes(&["run", "ubsan"]).code(0).says("3 passed");
    let calls = |folder: &str| {
        let text = sandbox.read(&format!(
            "build-lanes/ubsan/build/{folder}/CTestTestfile.cmake"
        ));
        text.matches("set_tests_properties").count()
    };
    assert_eq!([calls("."), calls("a b")], [0, 1]);
}
