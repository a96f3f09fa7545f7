//! The matrix, through `lanes plan`.

use std::collections::HashMap;
use std::fs;
use std::path::Path;

use lanes::matrix::{Matrix, Request};
use lanes::model::{Facts, Family, Version};
use serde_json::{Value, json};

use crate::sandbox::{Sandbox, repository};

fn plan(sandbox: &Sandbox, args: &str) -> Value {
    let mut words = vec!["plan", "--format", "json"];
    words.extend(args.split_whitespace());
    serde_json::from_str(&sandbox.lanes(&words).code(0).stdout).unwrap()
}

fn names(sandbox: &Sandbox, args: &str) -> String {
    let plan = plan(sandbox, args);
    let lanes = plan["lanes"].as_array().unwrap().iter();
    let names: Vec<_> = lanes.map(|lane| lane["name"].as_str().unwrap()).collect();
    names.join(" ")
}

fn first_lane(yaml: &str) -> Value {
    plan(&Sandbox::new().matrix(yaml), "")["lanes"][0].take()
}

/// Resolves every lane of a matrix for a machine that we may not have.
fn resolve(yaml: &str, os: &str) -> Vec<lanes::matrix::Lane> {
    let facts = Facts {
        compiler: Some(Family::Clang),
        version: Some(Version(vec![19, 1, 7])),
        os: os.split(' ').map(String::from).collect(),
        arch: "aarch64".into(),
        gpu: false,
    };
    let variables = HashMap::from([("IREE_DRIVER_VULKAN".into(), "ON".into())]);
    let matrix = Matrix::parse(yaml.as_bytes(), None, Path::new("/project"), variables);
    let matrix = matrix.unwrap_or_else(|problem| panic!("{problem:?} in:\n{yaml}"));
    let jobs = matrix.plan(&Request::default()).unwrap().jobs;
    jobs.iter().map(|job| job.lane(&facts).unwrap()).collect()
}

#[test]
fn the_built_in_matrix_needs_no_file_and_no_compiler() {
    let sandbox = Sandbox::new().env("PATH", "/nonexistent");
    assert_eq!(names(&sandbox, ""), "asan-ubsan tsan");
    let nightly = plan(&sandbox, "--workflow nightly");
    assert_eq!(nightly["lanes"][0]["stress"], json!([]));
    assert_eq!(nightly["lanes"][1]["stress"][0]["repeat"], 32);
    assert_eq!(nightly["warnings"], json!([]));
    let text = sandbox.lanes(&["plan", "msan", "-E", "^slow"]).code(0);
    assert_eq!(
        text.stdout,
        "msan: named on the command line
  sanitizers   memory
  toolchain    clang (not found here)
  tests        all
  not labelled nomsan
  narrowed by  -E '^slow'
  timeout      15m
"
    );
    assert_eq!(fs::read_dir(&sandbox.root).unwrap().count(), 0);
}

#[test]
fn settings_merge_in_order() {
    let sandbox = Sandbox::new().matrix(
        "
defaults:
  sanitizers: [address]
  build: { defines: { A: 1, B: 1, C: 1 }, flags: [-a], targets: [x], type: Debug }
  when: { if: { os: linux }, build: { flags: [-b], type: Release } }
lanes:
  one:
    sanitizers: [thread]
    build: { defines: { B: 2 }, flags: [-c], targets: [y], type: Mine }
    when:
      - { if: { os: linux }, build: { flags: [-d] } }
      - { if: { os: macos }, build: { flags: ['${UNSET}'] } }
",
    );
    let lane = &plan(&sandbox, "-DC=3")["lanes"][0];
    assert_eq!(lane["sanitizers"], json!(["thread"]));
    let build = &lane["build"];
    assert_eq!(build["defines"], json!({ "A": "1", "B": "2", "C": "3" }));
    assert_eq!(build["flags"], json!(["-a", "-b", "-c", "-d"]));
    assert_eq!(build["targets"], json!(["y"]));
    assert_eq!(build["type"], "Mine");
}

#[test]
fn reads_a_matrix_as_people_save_it() {
    let yaml = "\u{feff}# café
x-base: &base
  sanitizers: address,undefined
  build:
    defines: { A: ON, B: &b 3.20, C: 010, D: True, E: 12e4567, F: *b, G: 0x1F, H: '', ON: 1_0 }
    flags: -a -DX='b c'
    targets: 007
x-more: &more
  <<: *base
  test: { exclude_labels: 'a b, c', timeout: 90, memory: 1.5GiB, overrides: { serial: yes } }
lanes:
  1.10:
    <<: *more
    stress:
";
    let lane = first_lane(&yaml.replace('\n', "\r\n"));
    assert_eq!(lane["name"], "1.10");
    assert_eq!(lane["sanitizers"], json!(["address", "undefined"]));
    let defines = json!({
        "A": "ON", "B": "3.20", "C": "010", "D": "True", "E": "12e4567", "F": "3.20",
        "G": "0x1F", "H": "", "ON": "1_0",
    });
    assert_eq!(lane["build"]["defines"], defines);
    assert_eq!(lane["build"]["flags"], json!(["-a", "-DX=b c"]));
    assert_eq!(lane["build"]["targets"], json!(["007"]));
    assert_eq!(lane["test"]["exclude_labels"], json!(["a b", "c"]));
    assert_eq!(lane["test"]["timeout"], 90.0);
    assert_eq!(lane["test"]["memory"], 3_u64 << 29);
    assert_eq!(lane["test"]["overrides"][0]["serial"], true);
}

#[test]
fn variables_matter_only_where_they_are_used() {
    let yaml = "
lanes:
  one:
    sanitizers: thread
    build: { flags: '-I${TRICKY}/${N} ${UNSET:--a -b}' }
    test:
      jobs: ${N}
      timeout: ${UNSET:-}
      exclude_names: ['${UNSET:-}', 'a$']
      env: { A: '${EMPTY:-${UNSET:-x}}', B: '$${N}', C: '${LANES_ROOT}/c', D: '${TRICKY}' }
  two: { sanitizers: thread, toolchain: [gcc, '${OTHER}'], build: { flags: '-I${SDK}' } }
";
    let sandbox = Sandbox::new().matrix(yaml).env("N", "3").env("EMPTY", "");
    let sandbox = sandbox.env("TRICKY", "${N}: [");
    let lane = &plan(&sandbox, "one")["lanes"][0];
    assert_eq!(lane["build"]["flags"], json!(["-I${N}: [/3", "-a", "-b"]));
    let test = &lane["test"];
    assert_eq!(test["jobs"], 3);
    assert_eq!(test["timeout"], 900.0);
    assert_eq!(test["exclude_names"], json!(["a$"]));
    let env = json!({ "A": "x", "B": "${N}", "C": sandbox.root.join("c"), "D": "${N}: [" });
    assert_eq!(test["env"], env);
    sandbox
        .lanes(&["plan", "two"])
        .code(2)
        .says("`OTHER` is not set");
    let unset = sandbox.lanes(&["plan", "two-gcc"]).code(2);
    unset.says("`SDK` is not set").says("lanes.yaml:11:");
    sandbox
        .lanes(&["plan", "two-gcc", "--format", "github"])
        .code(0);
}

#[test]
fn a_mistake_shows_its_line_and_its_cure() {
    let in_a_lane = [
        (
            "test: { exlude_labels: [a] }",
            "did you mean `exclude_labels`?",
        ),
        ("sanitizers: [leak]", "`sanitizers` is repeated"),
        ("toolchain: clang19", "did you mean `clang-19`?"),
        ("wrappers: ['(a']", "unclosed group"),
        ("test: { names: '*a' }", "write `.*`"),
        ("test: { timeout: 15M }", "`15M` is not a duration"),
        ("test: { timeout_scale: .nan }", "not a factor"),
        ("test: { memory: 4096 }", "give a unit"),
        (
            "test: { overrides: [{ expect: data_race }] }",
            "`data-race`",
        ),
        ("test: { jobs:\u{a0}8 }", "no-break"),
        ("test: { env: [A=1] }", "expected a map"),
        ("build: { defines: { A=1 } }", "write `NAME: value`"),
        ("build: { flags: [-Wl,-z,now] }", "quote the flag"),
        (
            "build: { flags: [-fno-sanitize=vptr,function] }",
            "quote the flag",
        ),
        ("build: { type: '${A' }", "never closed"),
        ("build: { type: ${A} }", "single quotes"),
        ("build: { source: gone }", "gone/CMakeLists.txt"),
        ("suppressions: gone.supp", "there is no file"),
        (
            "when: { if: { gpu: true }, suppressions: gone }",
            "there is no file",
        ),
        ("stress: [{ repeat: 0 }]", "not a count"),
        ("packages: { apt: [--purge] }", "not a package name"),
        ("packages: { apt: [cmake-] }", "not a package name"),
        ("packages: { apt: ['lib*'] }", "not a package name"),
        ("packages: { conda: [env.yml] }", "not a package name"),
        ("packages: { conda: ['other::zlib'] }", "not a package name"),
        ("paths: ['src/[']", "not a usable glob"),
        ("when: [{ if: { os: ubunto } }]", "did you mean `ubuntu`?"),
        ("when: [{ if: { compiler: gc } }]", "did you mean `gcc`?"),
        ("when: [{ if: { arch: x86-64 } }]", "did you mean `x86_64`?"),
        ("when: [{ if: { version: '=>19' } }]", "not a range"),
        ("when: [{ sanitizers: tsan }]", "did you mean `thread`?"),
        (
            "when: [{ sanitizers: [leak, undefined, thread] }]",
            "cannot be combined",
        ),
    ];
    let elsewhere = [
        ("  ../up: { sanitizers: leak }", "not a usable name"),
        ("  two: { build: {} }", "has no `sanitizers`"),
        ("  one: { sanitizers: leak }", "`one` is repeated"),
        ("workflows: { nightly: [noe] }", "did you mean `one`?"),
        ("workflows: { nightly: [{ repeat: 2 }] }", "names no lane"),
        (
            "workflows: { pr: { lane: one, shards: 999 } }",
            "at most 256",
        ),
        ("default: {}", "did you mean `defaults`?"),
    ];
    let in_a_lane = in_a_lane.map(|(line, cure)| (format!("    {line}"), cure));
    let elsewhere = elsewhere.map(|(line, cure)| (line.to_owned(), cure));
    for (line, cure) in in_a_lane.into_iter().chain(elsewhere) {
        let yaml = format!("lanes:\n  one:\n    sanitizers: [thread]\n{line}\n");
        let ran = Sandbox::new().matrix(&yaml).lanes(&["plan"]).code(2);
        ran.says("lanes.yaml:4:").says(&line).says(cure);
    }
}

#[test]
fn a_matrix_that_cannot_be_used_never_falls_back_to_the_built_in_one() {
    let refused = |name, bytes: &[u8], cause| {
        Sandbox::new()
            .file(name, bytes)
            .lanes(&["plan"])
            .code(2)
            .says(cause);
    };
    refused("lanes.yml", b"", "rename it");
    refused("lanes.yaml", b"", "has no lanes");
    refused("lanes.yaml", b"\xff\xfel\0", "not UTF-8");
    refused(
        "lanes.yaml",
        b"lanes: {}\n---\nlanes: {}",
        "second YAML document",
    );
    let missing = Sandbox::new().lanes(&["plan", "--matrix", "gone.yaml"]);
    missing.code(2).says("gone.yaml");
}

#[test]
fn refuses_a_matrix_past_the_limits() {
    let double = |n| format!("x-{0}: &a{0} [*a{n}, *a{n}]\n", n + 1);
    let bomb = "x-0: &a0 [a]\n".to_owned() + &(0..25).map(double).collect::<String>();
    let toolchains: String = (0..101).map(|n| format!("gcc-{n},")).collect();
    let lanes: String = (0..100).map(|n| format!("l{n}: {{}},")).collect();
    let wide = format!("defaults: {{ toolchain: [{toolchains}] }}\nlanes: {{ {lanes} }}");
    let deep = format!("x-a: {}{}", "[".repeat(40), "]".repeat(40));
    for yaml in ["#".repeat(5 << 20), deep, bomb, wide] {
        Sandbox::new()
            .matrix(&yaml)
            .lanes(&["plan"])
            .code(2)
            .says("limit");
    }
}

const LISTS: &str = "
lanes:
  asan: { sanitizers: address }
  tsan:
    sanitizers: thread
    toolchain: [gcc, clang-19]
    stress: [{ names: queue, repeat: 5 }, { labels: lockfree }]
  lost: { sanitizers: leak }
workflows:
  pr: [asan, tsan-gcc]
  nightly: [tsan, { lane: tsan-gcc, repeat: 50, shards: 2 }]
";

#[test]
fn chooses_each_lane_once() {
    let sandbox = Sandbox::new().matrix(LISTS);
    for (args, expected) in [
        ("", "asan tsan-gcc"),
        ("tsan-gcc tsan tsan", "tsan-gcc tsan-clang-19"),
        ("asan tsan --toolchain gcc", "asan tsan-gcc"),
        ("tsan --toolchain gcc-13", "tsan-gcc-13"),
        ("tsan-gcc-13 --toolchain gcc-13", "tsan-gcc-13"),
        ("tsan --workflow pr", "tsan-gcc"),
    ] {
        assert_eq!(names(&sandbox, args), expected, "{args}");
    }
    sandbox.lanes(&["plan"]).says("`lost` is in no workflow");
    for (args, cause) in [
        (["lost", "--workflow=pr"], "not in the workflow"),
        (["asan", "--workflow=nigthly"], "did you mean `nightly`?"),
        (["asan", "tsan-gc"], "did you mean `tsan-gcc`?"),
        (["asan", "--toolchain=../cc"], "unknown toolchain"),
    ] {
        sandbox
            .lanes(&["plan", args[0], args[1]])
            .code(2)
            .says(cause);
    }
    let no_pr = Sandbox::new().matrix(&LISTS.replace("pr:", "push:"));
    assert_eq!(names(&no_pr, ""), "asan tsan-gcc tsan-clang-19 lost");
}

#[test]
fn the_command_line_beats_the_workflow_which_beats_the_step() {
    let sandbox = Sandbox::new().matrix(LISTS);
    let counts = |args| {
        let steps = plan(&sandbox, args)["lanes"][0]["stress"].take();
        Value::from_iter(
            steps
                .as_array()
                .unwrap()
                .iter()
                .map(|s| s["repeat"].clone()),
        )
    };
    assert_eq!(counts("tsan-gcc"), json!([5]));
    assert_eq!(counts("tsan-gcc --workflow nightly"), json!([50, 50]));
    assert_eq!(
        counts("tsan-gcc --workflow nightly --repeat 7"),
        json!([7, 7])
    );
    assert_eq!(counts("asan --repeat 7"), json!([7]));
    let idle = Sandbox::new().matrix(&LISTS.replace("repeat: 50,", ""));
    idle.lanes(&["plan", "tsan"])
        .code(0)
        .says("runs only with --repeat");
}

#[test]
fn github_gets_one_job_for_each_lane_and_shard() {
    let args = ["plan", "--workflow", "nightly", "--format", "github"];
    let stdout = Sandbox::new().matrix(LISTS).lanes(&args).code(0).stdout;
    assert_eq!(stdout.lines().count(), 1);
    let jobs = json!({ "include": [
        { "name": "tsan-gcc (1 of 2)", "lane": "tsan-gcc", "shard": "1/2" },
        { "name": "tsan-gcc (2 of 2)", "lane": "tsan-gcc", "shard": "2/2" },
        { "name": "tsan-clang-19", "lane": "tsan-clang-19", "shard": "1/1" },
    ]});
    assert_eq!(serde_json::from_str::<Value>(&stdout).unwrap(), jobs);
    let many = Sandbox::new().matrix(&LISTS.replace("shards: 2", "shards: 256"));
    many.lanes(&args).code(2).says("GitHub allows 256");
}

#[test]
fn conditions_compare_as_many_numbers_as_they_give() {
    for (condition, holds) in [
        ("version: 19", true),
        ("version: '<=19'", true),
        ("version: '>19'", false),
        ("version: 19.10", false),
        ("version: '>= 9, <19.2'", true),
        ("compiler: [gcc, clang], arch: arm64", true),
        ("compiler: clang, gpu: true", false),
        ("os: debian", true),
        ("os: rhel", false),
    ] {
        let when = format!("{{ if: {{ {condition} }}, build: {{ flags: -x }} }}");
        let yaml = format!("lanes: {{ a: {{ sanitizers: leak, when: {when} }} }}");
        let lanes = resolve(&yaml, "linux ubuntu debian");
        assert_eq!(!lanes[0].build.flags.is_empty(), holds, "{condition}");
    }
}

pub fn commit(sandbox: &Sandbox) {
    sandbox.tool("git", &["add", "-A"]);
    let who = ["-c", "user.name=test", "-c", "user.email=test@localhost"];
    sandbox.tool("git", &[&who[..], &["commit", "-qm", "change"]].concat());
}

#[test]
fn drops_only_the_lanes_that_no_change_concerns() {
    let yaml = "
defaults: { sanitizers: thread }
lanes:
  core: { paths: [./src, '../shared/*.h'], suppressions: core.supp }
  gpu: { paths: 'gpu/**', build: { flags: '-fsanitize-ignorelist=${LANES_ROOT}/ignore' } }
";
    let sandbox = Sandbox::named("a [b]").file("c/lanes.yaml", yaml);
    let sandbox = sandbox.file("c/core.supp", "").file("c/src/a.c", "int a;");
    sandbox.tool("git", &["init", "-q"]);
    commit(&sandbox);
    let last = "-C c --changed-since HEAD~";
    for (file, expected) in [
        ("c/src/deep/é \"x\".c", "core"),
        ("shared/a.h", "core"),
        ("c/core.supp", "core"),
        ("c/ignore", "gpu"),
        ("c/lanes.yaml", "core gpu"),
        ("c/src.md", ""),
    ] {
        sandbox.write(file, format!("{yaml}# changed"));
        assert_eq!(
            names(&sandbox, "-C c --changed-since HEAD"),
            expected,
            "{file}"
        );
        commit(&sandbox);
        assert_eq!(names(&sandbox, last), expected, "{file}");
    }
    let empty = sandbox.lanes(&["plan", "-Cc", "--changed-since=HEAD~", "--format=github"]);
    let empty = empty
        .code(0)
        .says("gpu: dropped, as nothing in gpu/** changed");
    assert_eq!(empty.stdout, "{\"include\":[]}\n");

    sandbox.tool("git", &["mv", "c/src/a.c", "c/moved.c"]);
    commit(&sandbox);
    assert_eq!(names(&sandbox, last), "core");

    let url = format!("file://{}", sandbox.root.display());
    sandbox.tool("git", &["clone", "-q", "--depth=1", &url, "shallow"]);
    let shallow = plan(&sandbox, "-C shallow/c --changed-since HEAD~");
    assert_eq!(shallow["jobs"].as_array().unwrap().len(), 2);
    assert!(shallow["warnings"][0].as_str().unwrap().contains("shallow"));

    sandbox.write("c/lanes.yaml", format!("{yaml}  always: {{}}\n"));
    commit(&sandbox);
    assert_eq!(names(&sandbox, "-C c --changed-since HEAD"), "always");
}

#[test]
fn the_worked_examples_do_what_they_say() {
    let example = |name| fs::read_to_string(repository().join("matrix").join(name)).unwrap();
    let iree = example("iree.yaml");
    for (os, vulkan) in [("linux", "ON"), ("macos", "OFF")] {
        let lane = &resolve(&iree, os)[0];
        assert_eq!(lane.build.defines["IREE_HAL_DRIVER_VULKAN"], vulkan);
        assert_eq!(lane.toolchain.linker.as_deref(), Some("lld"));
        assert!(lane.stress[0].matcher.matches("iree/task/queue_test", &[]));
    }
    let cccl = Sandbox::new().matrix(&example("cccl.yaml"));
    for workflow in ["--workflow pr", "--workflow nightly"] {
        let lane = &plan(&cccl, workflow)["lanes"][0];
        assert_eq!(lane["toolchain"]["name"], "gcc-toolset-13");
    }
}

#[test]
fn every_matrix_in_the_docs_loads() {
    let folders = [repository().to_owned(), repository().join("docs")];
    let files = folders.iter().flat_map(|dir| fs::read_dir(dir).unwrap());
    let pages = files.map(|entry| entry.unwrap().path());
    let mut count = 0;
    for page in pages.filter(|path| path.extension().is_some_and(|end| end == "md")) {
        let text = fs::read_to_string(page).unwrap();
        for block in text.split("```yaml\n").skip(1) {
            let yaml = block.split("```").next().unwrap();
            if yaml.lines().any(|line| line.starts_with("lanes:")) {
                count += resolve(yaml, "linux").len();
            }
        }
    }
    assert!(count >= 5, "only {count} lanes");
}
