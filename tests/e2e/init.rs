//! `lanes init`, `schema` and `completions`.

use std::fs;
use std::process::Command;

use serde_json::Value;

use crate::sandbox::{Sandbox, repository};

const WORKFLOW: &str = ".github/workflows/sanitizers.yml";

fn workflow(sandbox: &Sandbox) -> Value {
    serde_saphyr::from_str(&sandbox.read(WORKFLOW)).unwrap()
}

#[test]
fn writes_a_matrix_that_switches_the_projects_tests_on() {
    let options = "option(DEMO_BUILD_TESTS \"\" OFF)\noption(DEMO_BUILD_TESTS_SLOW \"\" OFF)";
    let sandbox = Sandbox::new().cmake(options);
    sandbox.lanes(&["init"]).code(0).says("Set LANES_SOURCE");
    let plan = sandbox.lanes(&["plan", "--workflow", "nightly"]).code(0);
    plan.says("BUILD_TESTING=ON DEMO_BUILD_TESTS=ON\n")
        .says("repeat 32")
        .never_says("warning");
    assert_eq!(workflow(&sandbox)["env"]["PROJECT"], ".");
    assert!(!sandbox.read(WORKFLOW).contains("@MATRIX@"));
}

#[test]
fn overwrites_nothing() {
    let matrix = "lanes: { mine: { sanitizers: thread } }\nworkflows: { pr: mine }\n";
    let sandbox = Sandbox::new().cmake("").matrix(matrix);
    let first = sandbox.lanes(&["init"]).code(0);
    first
        .says("Kept lanes.yaml")
        .says("CI cannot run `nightly`");
    sandbox.write(WORKFLOW, "edited");
    sandbox.lanes(&["init"]).code(0).never_says("Wrote");
    assert_eq!(sandbox.read("lanes.yaml"), matrix);
    assert_eq!(sandbox.read(WORKFLOW), "edited");
}

#[test]
fn puts_the_workflow_at_the_top_of_the_repository() {
    let sandbox = Sandbox::new().file("c #1/CMakeLists.txt", "");
    sandbox.tool("git", &["init", "-q"]);
    sandbox.tool("git", &["add", "."]);
    let source = "file:///srv/lanes.git";
    let args = [
        "init",
        "-C",
        "c #1",
        "--matrix",
        "ci/m.yaml",
        "--source",
        source,
    ];
    sandbox.lanes(&args).code(0).never_says("LANES_SOURCE");
    let env = &workflow(&sandbox)["env"];
    assert_eq!(env["PROJECT"], "c #1");
    assert_eq!(env["LANES_SOURCE"], source);
    assert_eq!(
        sandbox.read(WORKFLOW).matches("--matrix ci/m.yaml").count(),
        3
    );
    assert!(sandbox.read("c #1/ci/m.yaml").contains("sanitizers"));
}

#[test]
fn the_workflow_installs_from_a_git_url_with_or_without_a_revision() {
    let manifest = "[package]\nname = 'sanitizer-lanes'\nversion = '0.0.0'\nedition = '2021'";
    let sandbox = Sandbox::new().cmake("").file("Cargo.toml", manifest);
    sandbox.write("src/main.rs", "fn main() {}");
    sandbox.lanes(&["init"]).code(0);
    sandbox.tool("git", &["init", "-q"]);
    crate::matrix::commit(&sandbox);
    let workflow = workflow(&sandbox);
    let line = workflow["jobs"]["plan"]["steps"][2]["run"]
        .as_str()
        .unwrap();
    let (_, install) = line.split_once(" || ").unwrap();
    let commit = sandbox.tool("git", &["rev-parse", "HEAD"]).stdout;
    for revision in [
        workflow["env"]["LANES_REV"].as_str().unwrap(),
        commit.trim(),
    ] {
        let home = tempfile::tempdir().unwrap();
        let status = Command::new("bash")
            .args(["-ec", install])
            .env("CARGO_HOME", home.path())
            .env("CARGO_TERM_QUIET", "true")
            .env_remove("CARGO_TARGET_DIR")
            .env_remove("CARGO_INSTALL_ROOT")
            .env("LANES_SOURCE", format!("file://{}", sandbox.root.display()))
            .env("LANES_REV", revision)
            .status();
        assert!(status.unwrap().success(), "{revision:?}");
        assert!(home.path().join("bin/sanitizer-lanes").exists());
    }
}

#[test]
fn names_the_file_that_it_cannot_write() {
    let sandbox = Sandbox::new().cmake("").file(".github", "a file");
    sandbox
        .lanes(&["init"])
        .code(3)
        .says("cannot write")
        .says(WORKFLOW);
}

#[test]
fn the_published_schema_is_current() {
    let schema = Sandbox::new().lanes(&["schema"]).code(0).stdout;
    let published = fs::read_to_string(repository().join("docs/matrix.schema.json")).unwrap();
    assert!(
        schema == published,
        "run `lanes schema > docs/matrix.schema.json`"
    );
}

#[test]
fn bash_completes_a_command() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "complete",
        sandbox.lanes(&["completions", "bash"]).code(0).stdout,
    );
    let script = r#". ./complete; COMP_WORDS=(lanes doc); COMP_CWORD=1
        _lanes lanes doc lanes; echo "${COMPREPLY[@]}""#;
    assert_eq!(sandbox.tool("bash", &["-c", script]).stdout, "doctor\n");
}
