//! Perturbed repeats and `lanes hunt`.

use serde_json::Value;

use crate::programs::{COMPILERS, RUNNERS, shell_suite};
use crate::sandbox::{LANES, Lookup, Ran, Sandbox, repository};

fn schedules(names: &[&str]) -> Sandbox {
    let cmake: String = names
        .iter()
        .map(|name| format!("program({name})\n"))
        .collect();
    names
        .iter()
        .fold(Sandbox::new().cmake(&cmake), |sandbox, name| {
            let source = repository().join("tests/fixtures/schedules").join(name);
            sandbox.file(name, std::fs::read(source).unwrap())
        })
}

fn runs(results: &Value, test: &str) -> u64 {
    results.test(test)["runs"].as_u64().unwrap()
}

#[test]
fn repeats_expose_what_plain_runs_do_not_and_fail_no_correct_program() {
    let sandbox = schedules(&[
        "bug_seat_booking.c",
        "bug_refcount_revival.cpp",
        "bug_late_cancel.c",
        "ok_fork_exec.c",
    ]);
    for (compiler, runner) in COMPILERS.into_iter().zip(RUNNERS) {
        let run = |tests, repeat| {
            sandbox.lanes(&[
                "run",
                "tsan",
                "--toolchain",
                compiler,
                runner,
                "-R",
                tests,
                "--repeat",
                repeat,
            ])
        };
        run("bug", "1000").code(1).says("3 failed");
        let results = sandbox.results("tsan");
        for test in results["tests"].as_array().unwrap() {
            assert_eq!(test["failures"], 1, "{test}");
        }
        run("^ok", "30").code(0);
    }
    sandbox
        .lanes(&["run", "asan", "-R", "seat", "--repeat", "500"])
        .code(1);
}

#[test]
fn a_failure_s_command_carries_its_seed() {
    let sandbox =
        shell_suite("sh_test(odd [[test -z $LANES_SEED || test $((LANES_SEED % 3)) != 0]])");
    sandbox.lanes(&["hunt", "ubsan", "--runs", "500"]).code(1);
    let failure = sandbox.results("ubsan").test("odd")["failure"].clone();
    let command = failure["reproduce"]
        .as_str()
        .unwrap()
        .replacen("lanes", LANES, 1);
    Ran::from(&mut sandbox.command("sh", &["-c", &command])).code(1);
    let again = sandbox.results("ubsan").test("odd")["failure"].clone();
    assert_eq!(
        (&again["run"], &again["seed"]),
        (&1.into(), &failure["seed"])
    );
}

#[test]
fn a_finding_is_hunted_again_and_after_a_fix_is_said_to_be_unseen() {
    let sandbox = schedules(&["bug_trylock_fallback.c", "ok_fork_exec.c"]);
    sandbox
        .lanes(&["hunt", "tsan", "-R", "bug", "--runs", "400", "--keep-going"])
        .code(1);
    let results = sandbox.results("tsan");
    let finding = &results["findings"][0];
    assert_eq!(
        (runs(&results, "bug_trylock_fallback"), &finding["runs"]),
        (400, &400.into())
    );
    assert!(
        !finding["stacks"].to_string().contains("lanes_"),
        "{finding:#}"
    );
    let hunt = ["hunt", "tsan", "--finding", finding["id"].as_str().unwrap()];
    sandbox
        .lanes(&[&hunt[..], &["--runs", "2000"]].concat())
        .code(1);

    let fixed = sandbox
        .read("bug_trylock_fallback.c")
        .replace("mutex_trylock", "mutex_lock");
    sandbox.write("bug_trylock_fallback.c", fixed);
    let ran = sandbox.lanes(&hunt).code(0).says("was not seen in");
    let said = ran.says("it used to show in 1 of").text();
    // The least count of runs gives more than 95% for a frequent finding.
    assert!(
        (95..100).any(|n| said.contains(&format!("is gone: {n}%"))),
        "{said}"
    );
    assert_eq!(
        sandbox.results("tsan")["tests"].as_array().unwrap().len(),
        1
    );
    sandbox
        .lanes(&["hunt", "tsan", "--finding", "00000000"])
        .code(2);
}

#[test]
fn copies_that_collide_are_not_blamed_on_the_code() {
    let sandbox = shell_suite("sh_test(file [[mkdir mine && sleep 0.05 && rmdir mine]])");
    sandbox
        .lanes(&["hunt", "ubsan", "--runs", "20"])
        .code(0)
        .says("cannot overlap");
    assert_eq!(runs(&sandbox.results("ubsan"), "file"), 20);
}

#[test]
fn a_time_budget_goes_to_the_tests_with_threads() {
    let sandbox = schedules(&["ok_fork_exec.c"]).file(
        "single.c",
        "#include <unistd.h>\nint main(void) { usleep(500000); }",
    );
    sandbox.write(
        "CMakeLists.txt",
        sandbox.read("CMakeLists.txt") + "program(single.c)\n",
    );
    sandbox
        .lanes(&["hunt", "ubsan", "--for", "3s", "-j1"])
        .code(0);
    let results = sandbox.results("ubsan");
    assert!(
        runs(&results, "single") == 1 && runs(&results, "ok_fork_exec") > 1,
        "{results:#}"
    );
}

#[test]
fn git_bisect_finds_the_commit_past_one_that_does_not_build() {
    let sandbox = schedules(&["bug_seat_booking.c"]);
    let buggy = sandbox.read("bug_seat_booking.c");
    let good = buggy.replace(
        "free_seats -= count;",
        "if (free_seats >= count) free_seats -= count;",
    );
    let git = |args: &[&str]| {
        sandbox.tool(
            "git",
            &[
                &["-c", "user.name=t", "-c", "user.email=t@example.com"],
                args,
            ]
            .concat(),
        )
    };
    git(&["init"]);
    let versions = [&good, &good, "#error", "#error", &good, &buggy, &buggy];
    for (number, text) in versions.iter().enumerate() {
        sandbox.write("bug_seat_booking.c", format!("{text}\n// {number}\n"));
        git(&["add", "."]);
        git(&["commit", "-m", &format!("version {number}")]);
    }
    git(&["bisect", "start", "HEAD", "HEAD~6"]);
    git(&[
        "bisect",
        "run",
        LANES,
        "hunt",
        "tsan",
        "--runs",
        "150",
        "--skip-broken",
    ])
    .says("the build failed");
    git(&["log", "-1", "--format=%s", "refs/bisect/bad"]).says("version 5");
}
