//! `report`, through the binary.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::sandbox::{LANES, Ran, Sandbox};

const RACE: &str = "3fa91c20";
const BASELINE: &str = "lanes-baseline.yaml";

/// The lane `tsan`, where `parse` passed and `queue` raced in one of 7 runs.
fn race() -> Value {
    serde_json::from_str(include_str!("../fixtures/results/race.json")).unwrap()
}

fn race_with_id(id: &str) -> Value {
    serde_json::from_str(&race().to_string().replace(RACE, id)).unwrap()
}

fn lane(name: &str, verdict: &str, tests: &[Value]) -> Value {
    json!({ "format": 1, "lane": name, "verdict": verdict, "runner": "native",
            "tests": tests, "findings": [] })
}

fn clean(name: &str) -> Value {
    lane(name, "passed", &[test("parse", "passed", 1)])
}

fn test(name: &str, status: &str, runs: u64) -> Value {
    let failures = u64::from(status == "failed");
    json!({ "name": name, "status": status, "runs": runs, "failures": failures, "findings": [] })
}

fn with(mut value: Value, key: &str, field: Value) -> Value {
    value[key] = field;
    value
}

fn shard(results: Value, index: u32, count: u32) -> Value {
    with(
        results,
        "shard",
        json!({ "index": index, "count": count, "split": 7 }),
    )
}

/// Each of the results in a folder of its own under `in`.
fn holding(parts: &[Value]) -> Sandbox {
    let sandbox = Sandbox::new();
    for (index, part) in parts.iter().enumerate() {
        sandbox.write(&format!("in/{index}/results.json"), part.to_string());
    }
    sandbox
}

/// Also checks that JUnit has the colour of the exit code.
#[track_caller]
fn report(sandbox: &Sandbox, more: &[&str], code: i32) -> Ran {
    let ran = sandbox
        .lanes(&[&["report", "in"], more].concat())
        .code(code);
    let xml = sandbox.read("build-lanes/junit.xml");
    let junit = roxmltree::Document::parse(&xml).unwrap();
    let is_red = |node: roxmltree::Node| ["failure", "error"].contains(&node.tag_name().name());
    assert_eq!(junit.descendants().any(is_red), code != 0, "{xml}");
    ran
}

fn json_file(sandbox: &Sandbox, name: &str) -> Value {
    serde_json::from_str(&sandbox.read(name)).unwrap()
}

fn merged(sandbox: &Sandbox) -> Value {
    json_file(sandbox, "build-lanes/tsan/merged/results.json")
}

#[test]
fn a_race_is_shown_briefly() {
    let ran = report(&holding(&[race()]), &[], 1);
    let expected = "
FINDING data-race 3fa91c20 at src/queue.c:88 in push
  Write of size 4 by thread T1
    src/queue.c:88  push
        88 | q->size++;
    tests/queue.c:12  producer
  Previous read of size 4 by main thread
    (2 library frames: memcpy)
    src/queue.c:95  peek
        95 | memcpy(size, &q->size, sizeof *size);
    tests/queue.c:30  main
  tests:      queue (1 of 7 runs, 2 reports)
  raw report: in/0/logs/3fa91c20.txt
  reproduce:  lanes hunt tsan --finding 3fa91c20

Suppression race:gone (ci/tsan.supp:2): never matched
Suppression race:legacy_* (ci/tsan.supp:1): matched 3 times
     FAILED tsan: 1 new finding; 2 tests: 1 passed, 1 failed; 8 runs
      Times build 41.2s, test 3.0s
      Cache sccache 212/230 hits (92%)
     Report build-lanes/report.html
";
    assert_eq!(ran.text(), expected);
}

#[test]
fn shards_add_up_and_a_pass_erases_no_failure() {
    let quiet = with(
        lane("tsan", "passed", &[test("queue", "passed", 13)]),
        "not_seen",
        json!([{ "id": RACE }, { "id": "00000001" }]),
    );
    let parts = [quiet, race(), race(), lane("tsan", "passed", &[])];
    let parts: Vec<_> = parts
        .into_iter()
        .zip(1..)
        .map(|(p, i)| shard(p, i, 4))
        .collect();
    let sandbox = holding(&parts);
    report(&sandbox, &[], 1).says("queue (2 of 27 runs, 4 reports)");
    let lane = merged(&sandbox);
    let queue = &lane["tests"][0];
    assert_eq!(queue["status"], "failed");
    assert_eq!(
        (&queue["runs"], &queue["failures"]),
        (&json!(27), &json!(2))
    );
    assert_eq!(queue["failure"]["log"], "../../../in/1/logs/queue.log");
    assert_eq!(lane["findings"].as_array().unwrap().len(), 1);
    assert_eq!(lane["not_seen"].as_array().unwrap().len(), 1);
}

#[test]
fn a_finding_of_two_lanes_is_shown_once() {
    let sandbox = holding(&[
        race(),
        with(race(), "lane", json!("tsan-clang")),
        clean("asan"),
    ]);
    let ran = report(&sandbox, &[], 1).says("3 lanes: 1 passed, 2 failed");
    assert_eq!(ran.stdout.matches("FINDING").count(), 1);
    assert!(
        sandbox
            .read("build-lanes/summary.md")
            .contains("(tsan, tsan-clang)")
    );
}

#[test]
fn nothing_counts_twice_and_no_input_changes() {
    let own = "build-lanes/tsan/results/results.json";
    let sandbox = holding(&[race()])
        .file(own, race().to_string())
        .file("build-lanes/tsan/build/CMakeCache.txt", "")
        .file("build-lanes/tsan/build/results.json", "a test's own file")
        .file("benchmarks/results.json", r#"{"speed": 3}"#);
    sandbox
        .lanes(&["report", "in", "--out", "elsewhere"])
        .code(1);
    for args in [&["report"][..], &["report"], &["report", ".", "in"]] {
        sandbox.lanes(args).code(1).says("; 8 runs");
    }
    assert_eq!(json_file(&sandbox, own), race());

    // The last report is no substitute for results that were withdrawn.
    fs::remove_file(sandbox.root.join(own)).unwrap();
    sandbox.lanes(&["report"]).code(3).says("no results");
    assert!(!sandbox.root.join("build-lanes/junit.xml").exists());
    sandbox
        .lanes(&["report", "elsewhere"])
        .code(1)
        .says("; 8 runs");
}

#[test]
fn an_earlier_report_adds_to_other_results_but_not_to_its_own() {
    let sandbox = holding(&[race()]).file("later/results.json", clean("tsan").to_string());
    sandbox.lanes(&["report", "in", "--out", "first"]).code(1);
    report(&sandbox, &["first"], 1).says("; 8 runs");
    sandbox
        .lanes(&["report", "first", "later"])
        .code(1)
        .says("; 9 runs");
}

#[test]
fn a_lane_that_is_not_covered_is_broken() {
    let part = |index, count| shard(clean("tsan"), index, count);
    let built = with(lane("tsan", "passed", &[]), "runner", json!(""));
    let empty = |index| shard(lane("tsan", "passed", &[]), index, 2);
    let skipped = shard(lane("tsan", "passed", &[test("gpu", "skipped", 1)]), 2, 2);
    let other_split = with(
        clean("tsan"),
        "shard",
        json!({ "index": 2, "count": 2, "split": 8 }),
    );
    let cases = [
        (
            vec![part(1, 3), part(1, 3), part(3, 3)],
            "shard 2/3 is missing",
        ),
        (
            vec![part(1, 2), shard(built.clone(), 2, 2)],
            "shard 2/2 is missing",
        ),
        (vec![part(1, 2), part(2, 3)], "disagree on their number"),
        (
            vec![part(1, 2), other_split],
            "divided the tests differently",
        ),
        (vec![built.clone()], "no result of its tests"),
        (vec![empty(1), empty(2)], "no test ran"),
        (vec![empty(1), skipped], "every test was skipped"),
    ];
    for (parts, cause) in cases {
        report(&holding(&parts), &[], 3).says(cause);
    }
    report(&holding(&[built, empty(1), part(2, 2)]), &[], 0);
}

#[test]
fn the_worst_lane_gives_the_exit_code() {
    let passing = [test("parse", "passed", 1)];
    let stopped = with(lane("asan", "interrupted", &passing), "signal", json!(15));
    report(&holding(&[race(), stopped]), &[], 143);
    report(&holding(&[race(), lane("asan", "broken", &[])]), &[], 3);
    report(&holding(&[lane("asan", "failed", &passing)]), &[], 1);
}

#[test]
fn every_planned_lane_needs_a_result() {
    let sandbox = holding(&[clean("tsan")]);
    report(&sandbox, &["--workflow", "pr"], 3).says("asan-ubsan: the lane was planned");
    sandbox.write("in/more/results.json", clean("asan-ubsan").to_string());
    report(&sandbox, &["--workflow", "pr"], 0);
}

#[test]
fn an_empty_plan_needs_no_results() {
    let matrix =
        "lanes: { tsan: { sanitizers: [thread], paths: ['src/**'] } }\nworkflows: { pr: [tsan] }";
    let sandbox = Sandbox::new().matrix(matrix);
    sandbox.tool("git", &["init"]);
    sandbox.tool("git", &["add", "."]);
    sandbox.tool(
        "git",
        &[
            "-c",
            "user.name=t",
            "-c",
            "user.email=t@example.com",
            "commit",
            "-m",
            "t",
        ],
    );
    let args = ["--workflow", "pr", "--changed-since", "HEAD"];
    report(&sandbox, &args, 0).says("no lane was planned");
    sandbox.write("src/new.c", "");
    report(&sandbox, &args, 3);
    sandbox.lanes(&["report", "in"]).code(3).says("cannot read");
}

#[test]
fn bad_results_are_refused() {
    let cases = [
        (json!({ "format": 2, "lanes": [] }).to_string(), "newer"),
        (race().to_string()[..200].into(), "damaged"),
        (String::new(), "damaged"),
        ("{}".into(), "damaged"),
        (
            with(race(), "verdict", json!("fine")).to_string(),
            "damaged",
        ),
        (clean("../tsan").to_string(), "not the name of a lane"),
        (shard(race(), 3, 2).to_string(), "no shard 3/2"),
    ];
    for (text, cause) in cases {
        let sandbox = holding(&[clean("asan")]).file("in/bad/results.json", text);
        sandbox
            .lanes(&["report", "in"])
            .code(3)
            .says("in/bad/results.json")
            .says(cause);
    }
}

#[test]
fn the_digest_compares_with_an_earlier_report() {
    let second = |id| with(race_with_id(id), "lane", json!("tsan-clang"));
    let sandbox = holding(&[race(), second("00000001")]);
    report(&sandbox, &["--previous", "in/old"], 1).says("no digest");
    fs::rename(
        sandbox.root.join("build-lanes"),
        sandbox.root.join("in/old"),
    )
    .unwrap();
    sandbox.write("in/1/results.json", second("00000002").to_string());
    report(&sandbox, &["--previous", "in/old"], 1)
        .says("new data-race 00000002")
        .says("recurring data-race 3fa91c20")
        .says("not seen data-race 00000001");
    assert!(
        sandbox
            .read("build-lanes/summary.md")
            .contains("not seen: 1")
    );
    assert!(
        sandbox
            .read("build-lanes/report.html")
            .contains("1 new, 1 recurring, 1 not seen")
    );
}

#[test]
fn the_baseline_grows_and_keeps_what_people_wrote() {
    let update = ["report", "in", "--update-baseline"];
    let sandbox = holding(&[race_with_id("1e345678")]);
    sandbox.lanes(&update).code(0).says("added 1 finding");
    let first = sandbox.read(BASELINE);
    assert!(first.contains("  - id: \"1e345678\"\n    kind: \"data-race\"\n"));
    sandbox.lanes(&update).code(0).says("unchanged");

    let annotated = first.replace("reason: \"\"", "reason: benign # for now");
    let layouts = [
        &annotated,
        "\u{feff}findings:\r\n- id: 12345678 # old\r\n  reason: |\r\n    Benign.",
        "# Nothing yet.\n",
        "findings:\n    -   id: 00000010\n",
    ];
    sandbox.write("in/0/results.json", race().to_string());
    for layout in layouts {
        sandbox.write(BASELINE, layout);
        sandbox.lanes(&update).code(0).says("added 1 finding");
        assert!(sandbox.read(BASELINE).starts_with(layout));
        sandbox.lanes(&update).code(0).says("unchanged");
    }
    sandbox.write(BASELINE, "findings: [] # none\n");
    sandbox.lanes(&update).code(0);
    assert!(
        sandbox
            .read(BASELINE)
            .starts_with("findings: # none\n  - id")
    );
}

#[test]
fn ids_in_the_baseline_read_as_typed() {
    for id in ["12345678", "1e345678", "00000010", "0b101010", "3FA91C20"] {
        let baseline = format!("findings:\n  - id: {id}\n");
        let sandbox = holding(&[race_with_id(&id.to_lowercase())]).file(BASELINE, baseline);
        sandbox
            .lanes(&["report", "in", "--update-baseline"])
            .code(0)
            .says("unchanged");
    }
}

#[test]
fn a_baseline_that_cannot_be_updated_is_left_alone() {
    let cases = [
        ("findings: [{ id: 12345678 }]\n", 3, "by hand"),
        ("findings:\n  - id: 3fa9\n", 2, "`3fa9` is not the id"),
        ("finding:\n  - id: 12345678\n", 2, "line 1"),
    ];
    for (text, code, cause) in cases {
        let sandbox = holding(&[race()]).file(BASELINE, text);
        sandbox
            .lanes(&["report", "in", "--update-baseline"])
            .code(code)
            .says(cause);
        assert_eq!(sandbox.read(BASELINE), text);
    }
}

#[test]
fn the_baseline_accepts_no_deliberate_report_and_no_plain_failure() {
    let mut results = race();
    results["findings"][0]["status"] = json!("expected");
    let sandbox = holding(&[results]);
    report(&sandbox, &["--update-baseline"], 1).says("Still red queue");
    assert!(!sandbox.root.join(BASELINE).exists());
}

#[test]
fn sarif_places_every_result_in_the_repository() {
    let mut results = with(race(), "subfolder", json!("my lib"));
    let unplaced =
        |id, status| json!({ "id": id, "kind": "segv", "status": status, "tests": [], "count": 1 });
    let findings = results["findings"].as_array_mut().unwrap();
    findings.extend([
        unplaced("00000001", "known"),
        unplaced("00000002", "expected"),
    ]);
    let sandbox = holding(&[results]);
    report(&sandbox, &[], 1);
    let run = &json_file(&sandbox, "build-lanes/findings.sarif")["runs"][0];
    assert_eq!(run["automationDetails"]["id"], "lanes/tsan/");
    let [race, known] = &run["results"].as_array().unwrap()[..] else {
        panic!("{run}");
    };
    let place = |location: &Value| {
        let place = &location["physicalLocation"];
        format!(
            "{} {}",
            place["artifactLocation"]["uri"], place["region"]["startLine"]
        )
    };
    assert_eq!(place(&race["locations"][0]), r#""my%20lib/src/queue.c" 88"#);
    assert_eq!(
        place(&race["relatedLocations"][1]),
        r#""my%20lib/src/queue.c" 95"#
    );
    assert_eq!(race["codeFlows"].as_array().unwrap().len(), 2);
    assert_eq!(
        place(&known["locations"][0]),
        r#""my%20lib/CMakeLists.txt" 1"#
    );
    assert_eq!(known["suppressions"][0]["kind"], "external");
}

fn on_github(sandbox: Sandbox) -> Sandbox {
    sandbox
        .env("GITHUB_ACTIONS", "true")
        .env("GITHUB_STEP_SUMMARY", "step.md")
}

#[test]
fn github_gets_an_annotation_and_a_summary() {
    let sandbox = on_github(holding(&[with(race(), "subfolder", json!("a,b"))]));
    report(&sandbox, &[], 1).says(
        "\n::error file=a%2Cb/src/queue.c,line=88,title=data-race 3fa91c20 (tsan)::Write of size 4 by thread T1%0A",
    );
    let summary = sandbox.read("build-lanes/summary.md");
    assert_eq!(sandbox.read("step.md").trim_end(), summary.trim_end());
    for fact in [
        "failed",
        "build 41.2s",
        "212/230 hits",
        "lanes hunt tsan --finding",
    ] {
        assert!(summary.contains(fact), "{summary}");
    }
}

#[test]
fn names_and_output_stay_text() {
    const ODD: &str = "::stop-commands::x\n  ::warning::x\r::warning::x ##[warning]x \
        </script><img src=x> ]]> \x1b[31m\x1b]0;title\x07\0\u{ffff}\n```\n# é";
    let mut odd = test(ODD, "failed", 1);
    odd["failure"] = json!({ "run": 1, "output": ODD, "reproduce": ODD, "log": ODD });
    odd["reason"] = json!(ODD);
    let twin = with(test("twin", "passed", 1), "duplicate", json!(1));
    let tests = [
        odd,
        test("twin", "passed", 1),
        twin,
        test("twin (2)", "passed", 1),
    ];
    let mut asan = with(lane("asan", "broken", &tests), "notes", json!([ODD]));
    asan["problem"] = json!({ "cause": ODD, "detail": ODD, "cure": ODD });
    let mut tsan = race().to_string();
    let quoted = json!(ODD).to_string();
    for text in [
        "queue",
        "push",
        "src/queue.c",
        "    q->size++;",
        "data race",
        "race:gone",
    ] {
        tsan = tsan.replace(&format!("\"{text}\""), &quoted);
    }
    let sandbox = on_github(holding(&[asan]).file("in/tsan/results.json", tsan));

    let log = report(&sandbox, &[], 3).text();
    let commands: Vec<_> = log
        .lines()
        .filter(|l| l.trim_start().starts_with("::"))
        .collect();
    assert_eq!(commands.len(), 3, "{log}");
    assert!(commands.iter().all(|line| line.starts_with("::error ")));
    assert!(!log.contains("##[") && !log.contains(['\x1b', '\r', '\0']));

    let xml = sandbox.read("build-lanes/junit.xml");
    let junit = roxmltree::Document::parse(&xml).unwrap();
    let cases = junit
        .descendants()
        .filter(|node| node.has_tag_name("testcase"));
    let names: Vec<_> = cases.filter_map(|case| case.attribute("name")).collect();
    assert_eq!(names[1..4], ["twin", "twin (2)", "twin (2) (2)"]);
    let output = junit
        .descendants()
        .find(|node| node.has_tag_name("system-out"));
    assert!(output.unwrap().text().unwrap().contains("<img src=x> ]]> "));

    let html = sandbox.read("build-lanes/report.html");
    assert!(!html.contains("<img"));
    assert_eq!(html.matches("</script>").count(), 2);

    let markdown = sandbox.read("build-lanes/summary.md");
    let mut fenced = false;
    for line in markdown.lines() {
        fenced ^= line.starts_with("````");
        let span = line
            .trim_start_matches(['#', '-', ' '])
            .starts_with("```` ");
        assert!(fenced || span || !line.contains("<img"), "{line}");
    }

    let missing = sandbox
        .lanes(&["report", "x\n::warning::x ##[warning]"])
        .code(3);
    missing.never_says("\n::warning").never_says("##[");
}

#[test]
fn hundreds_of_failures_stay_short() {
    let failure = json!({ "run": 1, "output": "noise\n".repeat(500), "reproduce": "lanes run" });
    let failed = |n| {
        with(
            test(&format!("t{n}"), "failed", 1),
            "failure",
            failure.clone(),
        )
    };
    let tests: Vec<_> = (0..500).map(failed).collect();
    let ran = report(&holding(&[lane("asan", "failed", &tests)]), &[], 1).says("and 470 more");
    assert!(ran.stdout.lines().count() < 250);
}

#[test]
fn a_lost_stdout_costs_neither_the_files_nor_the_verdict() {
    let (reader, closed) = std::io::pipe().unwrap();
    drop(reader);
    let full = File::create("/dev/full").unwrap();
    for stdout in [std::process::Stdio::from(closed), full.into()] {
        let sandbox = holding(&[race()]);
        let mut command = sandbox.command(LANES, &["report", "in"]);
        Ran::from(command.stdout(stdout))
            .code(1)
            .says("cannot write to stdout");
        assert_eq!(merged(&sandbox)["verdict"], "failed");
    }
}

#[test]
fn a_failed_write_leaves_no_green_and_no_half_file() {
    let sandbox = holding(&[clean("tsan")]);
    sandbox.tool("sh", &["-c", "umask 022; exec \"$0\" report in", LANES]);
    let junit = fs::metadata(sandbox.root.join("build-lanes/junit.xml")).unwrap();
    assert_eq!(junit.permissions().mode() & 0o777, 0o644);

    // A limit on the size of files fails a write halfway, as a full disk does.
    let script = "trap '' XFSZ; ulimit -f 2; exec \"$0\" report in";
    Ran::from(&mut sandbox.command("sh", &["-c", script, LANES]))
        .code(3)
        .says("cannot write");
    let left = sandbox.tool("ls", &["-A", "build-lanes"]).stdout;
    assert_eq!(left, ".gitignore\ntsan\n");
}

/// A project with a passing test, and one that overflows an int after printing a command.
fn overflowing() -> Sandbox {
    let overflow = "#include <stdio.h>\n\
        int main(int argc, char **argv) {\n\
        puts(\"::warning::from the test\");\n\
        volatile int sum = 2147483647 + argc;\n\
        }\n";
    Sandbox::new()
        .cmake("program(fine.c)\nprogram(overflow.c)")
        .file("fine.c", "int main(void) { return 0; }\n")
        .file("overflow.c", overflow)
}

#[test]
fn a_real_run_is_folded_and_annotated_and_then_goes_green_on_a_baseline() {
    let sandbox = on_github(overflowing());
    let log = sandbox
        .lanes(&["run", "ubsan", "--repeat", "3"])
        .code(1)
        .stdout;
    let log = &log[log.find("::group::ubsan: test\n").expect(&log)..];
    let (folded, open) = log.rsplit_once("::endgroup::").unwrap();
    assert_eq!(folded.matches("PASS").count(), 1, "{log}");
    assert!(open.contains("4 | volatile int sum"), "{log}");
    assert!(open.contains("\n::error file=overflow.c,line=4,"), "{log}");
    assert!(sandbox.read("step.md").contains("signed-integer-overflow"));

    sandbox.lanes(&["report", "--update-baseline"]).code(0);
    sandbox
        .lanes(&["run", "ubsan"])
        .code(0)
        .says("1 known finding");
    sandbox.lanes(&["report"]).code(0);
    sandbox
        .lanes(&["run", "ubsan", "-R", "fine"])
        .code(0)
        .says("Not seen signed-integer-overflow");
}

#[test]
fn a_terminal_gets_a_bar_and_keeps_only_failures() {
    let sandbox = overflowing().env("TERM", "xterm").env("LANES", LANES);
    let on_terminal = |settings: &str| {
        let line = format!("stty cols 100 rows 40; {settings} \"$LANES\" run ubsan");
        Ran::from(&mut sandbox.command("script", &["-qec", &line, "/dev/null"])).code(1)
    };
    let (red, erase_line) = ("\x1b[31m", "\x1b[2K");
    on_terminal("")
        .says(red)
        .says(erase_line)
        .says("FAIL")
        .never_says("PASS");
    on_terminal("NO_COLOR=1").never_says(red).says(erase_line);
    on_terminal("CI=true").never_says(erase_line).says("PASS");
}
