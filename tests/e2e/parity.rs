//! Seeded suites with mixed properties get the statuses that real ctest gives them.

use std::fmt::Write;

use fastrand::Rng;

use crate::programs::{CLEAN, RUNNERS};
use crate::sandbox::{Ran, Sandbox};

const TESTS: usize = 60;

fn pick<'a>(rng: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[rng.usize(..choices.len())]
}

/// Ties only point backwards, so there is no cycle. A test that runs out of order, or beside
/// another with its lock, fails where ctest's does not.
fn random_test(rng: &mut Rng, index: usize) -> String {
    let mut script = String::from(pick(
        rng,
        &[
            "",
            "echo OK;",
            "printf 'a\\r\\nOK';",
            "echo $A-$B;",
            "echo skip >&2;",
            "pwd;",
        ],
    ));
    let mut properties = Vec::new();
    let mut maybe = |rng: &mut Rng, one_in: u8, name: &str, values: &[&str]| {
        let value = (rng.u8(..one_in) == 0).then(|| pick(rng, values).to_string());
        properties.extend(value.iter().map(|value| format!("{name} [=[{value}]=]")));
        value
    };
    let regexes = [
        "OK",
        "^a\nOK\n$",
        "OK$",
        "^x-",
        "-y:z",
        "sk.p;OK",
        "a**",
        "/sub\n",
        "^-\n",
        "[^a-z]K",
    ];
    maybe(rng, 4, "PASS_REGULAR_EXPRESSION", &regexes);
    maybe(rng, 5, "FAIL_REGULAR_EXPRESSION", &regexes);
    maybe(rng, 6, "SKIP_REGULAR_EXPRESSION", &regexes);
    maybe(rng, 5, "WILL_FAIL", &["ON"]);
    maybe(rng, 5, "SKIP_RETURN_CODE", &["0", "77"]);
    let is_enabled = maybe(rng, 15, "DISABLED", &["ON"]).is_none();
    maybe(rng, 12, "RUN_SERIAL", &["ON"]);
    maybe(rng, 12, "PROCESSORS", &["2", "64"]);
    maybe(rng, 12, "COST", &["5"]);
    maybe(rng, 10, "REQUIRED_FILES", &["absent", "CMakeCache.txt"]);
    // ctest calls a disabled test with no folder Not Run, and then goes on as if it were disabled.
    maybe(
        rng,
        6,
        "WORKING_DIRECTORY",
        &["sub", if is_enabled { "absent" } else { "sub" }],
    );
    maybe(rng, 3, "ENVIRONMENT", &["A=x", "A=x;B=y", "A=;B"]);
    let changes = [
        "B=path_list_append:z",
        "A=unset:",
        "A=set:q;A=reset:",
        "A=string_prepend:x",
        "B=bad:1",
    ];
    maybe(rng, 3, "ENVIRONMENT_MODIFICATION", &changes);
    if let Some(lock) = maybe(rng, 4, "RESOURCE_LOCK", &["one", "two"]) {
        write!(
            script,
            "mkdir $0/{lock} || kill $$; sleep 0.01; rmdir $0/{lock};"
        )
        .unwrap();
    }
    let earlier = format!("t{}", rng.usize(..index.max(1)));
    if index > 0
        && maybe(rng, 5, "DEPENDS", &[&earlier, "unknown"]).is_some_and(|name| name == earlier)
    {
        write!(script, "[ -e $0/{earlier} ] || exit 77;").unwrap();
    }
    let role = [
        "FIXTURES_SETUP",
        "FIXTURES_REQUIRED",
        "FIXTURES_REQUIRED",
        "FIXTURES_CLEANUP",
    ][index * 4 / TESTS];
    maybe(rng, 2, role, &["a", "b", "c", "d", "e", "f", "a;b"]);
    maybe(rng, 4, "LABELS", &["noubsan", "noubsan_fixed"]);
    write!(script, "touch $0/t{index};").unwrap();
    script += pick(
        rng,
        &[
            "exit 0",
            "exit 0",
            "exit 0",
            "exit 0",
            "exit 1",
            "exit 77",
            "kill -ABRT $$",
        ],
    );
    let program = if rng.u8(..25) == 0 && !properties.iter().any(|p| p.starts_with(['D', 'F'])) {
        "absent"
    } else {
        "sh"
    };
    let properties = properties.join(" ");
    format!(
        "add_test(NAME t{index} COMMAND {program} -c [=[{script}]=] ${{PROJECT_BINARY_DIR}}/state)
set_tests_properties(t{index} PROPERTIES TIMEOUT 60 {properties})\n"
    )
}

fn ctest_statuses(output: &str) -> Vec<(String, String)> {
    let mut statuses = Vec::new();
    for line in output
        .lines()
        .filter(|line| line.contains(" Test ") && line.contains(" ..."))
    {
        let name = line.split(": ").nth(1).unwrap().split(' ').next().unwrap();
        let words = [
            ("Disabled", "skipped"),
            ("Not Run", "not-run"),
            ("*Skipped", "skipped"),
            ("  Passed", "passed"),
        ];
        let status = words
            .iter()
            .find(|(word, _)| line.contains(word))
            .map_or("failed", |(_, status)| status);
        statuses.push((name.to_string(), status.to_string()));
    }
    statuses.sort();
    statuses
}

/// `LANES_FUZZ` sets the number of suites.
#[test]
fn both_runners_agree_with_real_ctest() {
    let sandbox = Sandbox::new().file("a.c", CLEAN).env("B", "y");
    let sandbox = sandbox.cmake("add_executable(a a.c)\nfile(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/sub)\ninclude(suite.cmake)");
    let build = "build-lanes/ubsan/build";
    let reset = || {
        sandbox.tool(
            "sh",
            &["-c", &format!("rm -rf {build}/state; mkdir {build}/state")],
        )
    };
    for seed in 0..std::env::var("LANES_FUZZ").map_or(6, |count| count.parse().unwrap()) {
        let mut rng = Rng::with_seed(seed);
        sandbox.write(
            "suite.cmake",
            (0..TESTS)
                .map(|index| random_test(&mut rng, index))
                .collect::<String>(),
        );
        sandbox.lanes(&["run", "ubsan", "--build-only"]).code(0);
        reset();
        let ctest = Ran::from(
            &mut sandbox.command("ctest", &["--test-dir", build, "-j1", "-LE", "^noubsan$"]),
        );
        let expected = ctest_statuses(&ctest.stdout);
        assert!(expected.len() > TESTS / 2, "{}", ctest.text());
        for runner in RUNNERS {
            reset();
            sandbox
                .lanes(&["run", "ubsan", runner])
                .code(1)
                .never_says("ctest runs the tests");
            let results = sandbox.results("ubsan");
            let tests = results["tests"].as_array().unwrap().iter();
            let text = |value: &serde_json::Value| value.as_str().unwrap().to_string();
            let mut actual: Vec<_> = tests
                .map(|test| (text(&test["name"]), text(&test["status"])))
                .collect();
            actual.sort();
            let odd: Vec<_> = expected
                .iter()
                .filter(|pair| !actual.contains(pair))
                .collect();
            assert!(
                actual == expected,
                "seed {seed} {runner}: ctest has {odd:?}\n{actual:?}\n{}",
                sandbox.read("suite.cmake")
            );
        }
    }
}
