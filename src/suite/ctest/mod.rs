//! Everything that goes through ctest: listing the tests, and the runner that lets it start them.

mod hooks;
mod open;
mod prune;
mod round;
pub mod shim;
mod verbose;

use std::collections::BTreeMap;
use std::path::Path;

use super::bench::Bench;
use super::listing::{self, Test};
use super::pass::{Observer, Pass, Stop};
use super::{cmake_regex, graph};
use crate::build::Recipe;
use crate::model::{Failure, Problem};
use crate::process::{self, Spec};
use hooks::Scripts;
use round::Round;

/// ctest on the lane's build tree. `base` has the lane's environment.
pub fn command(recipe: &Recipe, base: &Spec) -> Spec {
    let entries = recipe.cache_entries();
    let kind = entries
        .iter()
        .find(|[name, ..]| name == "CMAKE_BUILD_TYPE")
        .map(|[.., kind]| kind.as_str());
    let mut ctest = base.clone().cwd(recipe.folder);
    ctest.program = recipe.tools.ctest.clone();
    for name in [
        "CTEST_OUTPUT_ON_FAILURE",
        "CTEST_PROGRESS_OUTPUT",
        "CTEST_NO_TESTS_ACTION",
        "CLICOLOR_FORCE",
    ] {
        ctest = ctest.env_remove(name);
    }
    // Without it, tests that name their configurations are not listed.
    ctest.args(
        kind.filter(|kind| !kind.is_empty())
            .into_iter()
            .flat_map(|kind| ["-C", kind]),
    )
}

/// ctest's flags for labels to leave out. Given two `-LE`, it drops only tests with both.
pub fn label_exclusion(labels: &[String]) -> Vec<String> {
    let exact: Vec<_> = labels
        .iter()
        .map(|label| cmake_regex::exactly(label))
        .collect();
    if exact.is_empty() {
        Vec::new()
    } else {
        vec!["-LE".into(), exact.join("|")]
    }
}

pub struct Listing {
    pub tests: Vec<Test>,
    /// What the project does to every test that only ctest implements.
    pub hook: Option<&'static str>,
}

pub async fn list(recipe: &Recipe<'_>, base: &Spec, scratch: &Path) -> Result<Listing, Failure> {
    if !hooks::install(recipe.folder)? {
        return Ok(Listing {
            tests: Vec::new(),
            hook: None,
        });
    }
    let ctest = Scripts::for_listing().attach(command(recipe, base), scratch)?;
    let said = process::output(&ctest.arg("--show-only=json-v1"), None).await;
    let said = said.map_err(|error| Problem::io("run", &recipe.tools.ctest, error))?;
    if let Some(signal) = process::interrupted() {
        return Err(Failure::Interrupted(signal));
    }
    let failed = || {
        let lines: Vec<_> = said.stderr.lines().take(40).collect();
        let cure =
            "if discovery timed out, raise DISCOVERY_TIMEOUT: instrumented programs start slowly";
        Problem::new("ctest cannot list the tests")
            .detail(lines.join("\n"))
            .cure(cure)
    };
    let tests = listing::parse(&said.stdout, recipe.folder).map_err(|_| failed())?;
    let hook = match said.stderr.contains(hooks::CHANGES_ENVIRONMENT) {
        true => Some("the project's CTest scripts set environment variables"),
        false => has_custom_hook(recipe.folder).then_some("CTestCustom.cmake has hooks"),
    };
    // A hook that fails while ctest 3 lists the tests will fail the run itself.
    if !said.ending.is_success() && hook.is_none() {
        return Err(failed().into());
    }
    Ok(Listing { tests, hook })
}

/// Most of these files only tune dashboards.
fn has_custom_hook(build: &Path) -> bool {
    let files =
        ["CTestCustom.cmake", "CTestCustom.ctest"].map(|name| std::fs::read(build.join(name)));
    let text =
        String::from_utf8_lossy(&files.map(Result::unwrap_or_default).concat()).to_lowercase();
    let signs = [
        "_pre_test",
        "_post_test",
        "env{",
        "include",
        "execute_process",
        "read_custom_files",
    ];
    let mut code = text
        .lines()
        .filter(|line| !line.trim_start().starts_with('#'));
    code.any(|line| signs.iter().any(|sign| line.contains(sign)))
}

/// Why the native runner cannot give these tests ctest's verdicts.
pub fn is_needed(listing_hook: Option<&str>, tests: &[Test], chosen: &[usize]) -> Option<String> {
    let mut chosen = chosen
        .iter()
        .map(|&index| &tests[index])
        .filter(|test| !test.disabled);
    listing_hook.map(String::from).or_else(|| {
        chosen.find_map(|test| {
            let follows =
                !test.requires.is_empty() || !test.depends.is_empty() || !test.cleans_up.is_empty();
            match &test.foreign {
                Some(property) => Some(format!("test `{}` has the property {property}", test.name)),
                // ctest lists no arguments for a program that an earlier test is yet to make.
                None if test.command.is_empty() && follows && !test.is_placeholder() => Some(
                    format!("the program of test `{}` does not exist yet", test.name),
                ),
                None => None,
            }
        })
    })
}

/// The tests of the pass must all want the same number of runs.
pub async fn run(bench: &Bench<'_>, pass: &Pass<'_>, observe: Observer<'_>) -> Result<(), Problem> {
    let mut left: BTreeMap<_, _> = pass
        .tests
        .iter()
        .map(|(&test, quota)| (test, quota.runs))
        .collect();
    // ctest 3 may end without a word about tests that wait for one which it did not start.
    while let Some(&repeat) = left.values().max() {
        let wanted = Vec::from_iter(left.keys().copied());
        let members = &graph::with_fixtures(&bench.tests, &wanted);
        graph::ties(
            &members
                .iter()
                .map(|&index| &bench.tests[index])
                .collect::<Vec<_>>(),
        )?;
        let round = Round {
            bench,
            pass,
            members,
            repeat,
            left: &mut left,
        };
        let has_stopped = round.run(observe).await? != Stop::No || process::interrupted().is_some();
        if has_stopped || left.len() == wanted.len() {
            break;
        }
    }
    Ok(())
}
