//! The table of verdicts: each folder of `fixtures/verdicts` is a project with a `case.json`.

use std::fs;

use serde_json::Value;

use crate::sandbox::{LANES, Lookup, Ran, Sandbox, repository};

/// A list names the values that are accepted.
fn holds(expected: &Value, actual: &Value) -> bool {
    expected
        .as_object()
        .unwrap()
        .iter()
        .all(|(key, value)| match value.as_array() {
            Some(accepted) => accepted.contains(&actual[key]),
            None => *value == actual[key],
        })
}

fn entries(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

fn texts(value: &Value) -> impl Iterator<Item = &str> {
    value
        .as_array()
        .into_iter()
        .flatten()
        .map(|text| text.as_str().unwrap())
}

fn check_step(sandbox: &Sandbox, step: &Value, flags: &[&str]) {
    entries(&step["write"]).for_each(|(name, text)| sandbox.write(name, text.as_str().unwrap()));
    let lane = step["lane"].as_str().unwrap();
    let mut command = sandbox.command(LANES, &["run", lane]);
    command.args(flags).args(texts(&step["args"]));
    command.envs(entries(&step["env"]).map(|(name, value)| (name, value.as_str().unwrap())));
    let exit = step["exit"].as_i64().unwrap() as i32;
    texts(&step["mentions"]).fold(Ran::from(&mut command).code(exit), Ran::says);
    if exit == 2 {
        return;
    }
    let results = sandbox.results(lane);
    assert_eq!(
        results["verdict"],
        ["passed", "failed", "", "broken"][exit as usize]
    );
    for (name, expected) in entries(&step["tests"]) {
        let mut tests = results["tests"].as_array().unwrap().iter();
        match expected {
            Value::Null => assert!(tests.all(|test| test["name"] != **name), "{name} ran"),
            _ => assert!(holds(expected, results.test(name)), "{name}: {results:#}"),
        }
    }
    if let Some(expected) = step["findings"].as_array() {
        let findings = results["findings"].as_array().unwrap().iter();
        let new: Vec<_> = findings
            .filter(|finding| finding["status"] == "new")
            .collect();
        assert_eq!(new.len(), expected.len(), "{results:#}");
        for finding in expected {
            assert!(
                new.iter().any(|actual| holds(finding, actual)),
                "{finding}: {results:#}"
            );
        }
    }
    let junit = sandbox.read(&format!("build-lanes/{lane}/results/junit.xml"));
    let junit = roxmltree::Document::parse(&junit).unwrap();
    let is_red = junit
        .descendants()
        .any(|node| ["failure", "error"].contains(&node.tag_name().name()));
    assert_eq!(is_red, exit != 0);
}

fn check_all(compiler: &str, runner: &str) {
    let cases = fs::read_dir(repository().join("tests/fixtures/verdicts")).unwrap();
    let mut wrong = Vec::new();
    for name in cases.map(|entry| entry.unwrap().file_name().into_string().unwrap()) {
        let sandbox = Sandbox::fixture(&format!("verdicts/{name}"));
        let case: Value = serde_json::from_str(&sandbox.read("case.json")).unwrap();
        // ctest waits for whoever holds a test's output open.
        let is_beyond_ctest = runner == "ctest" && name == "orphan-holds-pipe";
        if is_beyond_ctest
            || case["compiler"]
                .as_str()
                .is_some_and(|only| !compiler.starts_with(only))
        {
            continue;
        }
        let flags = ["--toolchain", compiler, "--runner", runner];
        let steps = || {
            case["steps"]
                .as_array()
                .unwrap()
                .iter()
                .for_each(|step| check_step(&sandbox, step, &flags))
        };
        wrong.extend(std::panic::catch_unwind(steps).is_err().then_some(name));
    }
    assert!(wrong.is_empty(), "wrong verdicts: {wrong:?}");
}

#[test]
fn gcc_with_the_native_runner() {
    check_all("gcc", "native");
}

#[test]
fn clang_with_the_ctest_runner() {
    check_all("clang-19", "ctest");
}
