//! A known finding fails no lane, and hides nothing.

use crate::programs::{CLEAN, COMPILERS, RACE, RUNNERS};
use crate::sandbox::{Lookup, Sandbox};

fn accept(sandbox: &Sandbox, run: &[&str]) {
    sandbox.lanes(run).code(1);
    sandbox.lanes(&["report", "--update-baseline"]);
}

#[test]
fn a_known_race_does_not_hide_the_test_s_own_failure() {
    let sandbox = Sandbox::new()
        .cmake("program(race.c)\nadd_test(NAME failing COMMAND race fail)")
        .file("race.c", RACE);
    accept(&sandbox, &["run", "tsan", "-R", "race"]);
    for runner in RUNNERS {
        sandbox
            .lanes(&["run", "tsan", "-R", "race", "--repeat", "2", runner])
            .code(0);
        let results = sandbox.results("tsan");
        assert_eq!(
            (
                &results["findings"][0]["status"],
                &results.test("race")["runs"]
            ),
            (&"known".into(), &3.into())
        );
        sandbox.lanes(&["run", "tsan", runner]).code(1);
        assert_eq!(sandbox.results("tsan").test("failing")["status"], "failed");
    }
    sandbox.write("race.c", CLEAN);
    sandbox.lanes(&["run", "tsan"]).code(0);
    assert_eq!(sandbox.results("tsan")["not_seen"][0]["kind"], "data-race");
}

#[test]
fn asan_carries_on_past_a_known_finding_and_a_test_cut_short_is_not_passed() {
    let bugs = "#include <stdlib.h>
int main(void) {
  char *bytes = malloc(8), *volatile lost = malloc(1);
  bytes[8] = 1;
  free(bytes);
  bytes[0] = 1;
  return (lost = 0) != 0;
}";
    for compiler in COMPILERS {
        let sandbox = Sandbox::new()
            .cmake("program(bugs.c)\nprogram(crash.c)")
            .file("bugs.c", bugs);
        let sandbox = sandbox.file(
            "crash.c",
            "int *volatile p = (int *)8;\nint main(void) { return *p; }",
        );
        let run = ["run", "asan", "--toolchain", compiler];
        accept(&sandbox, &run);
        assert_eq!(sandbox.results("asan").places().len(), 2);
        accept(&sandbox, &run);
        assert_eq!(sandbox.results("asan").places().len(), 4);
        sandbox.lanes(&run).code(0).says("cut short");
        let results = sandbox.results("asan");
        assert_eq!(
            [
                &results.test("bugs")["status"],
                &results.test("crash")["status"]
            ],
            ["passed", "skipped"]
        );
    }
}

#[test]
fn a_death_test_still_dies_when_there_is_a_baseline() {
    let sandbox = Sandbox::fixture("verdicts/expected-report");
    sandbox.write("lanes-baseline.yaml", "findings:\n  - id: 0badf00d\n");
    sandbox.lanes(&["run", "asan"]).code(0);
    assert_eq!(sandbox.results("asan")["findings"][0]["status"], "expected");
}
