//! `lanes plan --format shell`: the commands that build a lane, and those that test it with ctest.

use std::collections::BTreeSet;
use std::path::Path;

use super::args::{Project, TestArgs};
use super::folder::LaneFolder;
use super::pipeline;
use crate::build::{Environment, Recipe};
use crate::capture::{self, Options, Tuning};
use crate::matrix::{Matcher, Plan};
use crate::model::Failure;
use crate::process::{Spec, shell_words};
use crate::report::console;
use crate::suite::{cmake_regex, ctest};
use crate::toolchain::CompilerCache;

const HEAD: &str = "#!/bin/sh
# The commands of `lanes run`, with plain ctest as the runner. Plain ctest goes by exit codes,
# and knows nothing of overrides, perturbation or the baseline.
set -eu
";

pub async fn script(project: &Project, plan: &Plan, tests: &TestArgs) -> Result<String, Failure> {
    let mut text = String::from(HEAD);
    for job in &plan.jobs {
        text += &format!("\n# Lane {}\n", job.name);
        let (lane, tools) = &match pipeline::resolve(job, false, &|_| {}, &mut Vec::new()).await {
            Err(Failure::Broken(problem)) => {
                let said = format!("lane {}: {}", job.name, problem.cause);
                console::warning(&format!("{said}, so its commands are not known"));
                let lines = [Some(said), problem.cure].into_iter().flatten();
                text += &format!("printf '%s\\n' {} >&2\nexit 3\n", shell_words(lines));
                continue;
            }
            other => other?,
        };
        // Not the tree of `lanes run`, which must stay as its record says.
        let folder = &LaneFolder::new(project, &job.name)
            .build()
            .with_file_name("script-build");
        let recipe = Recipe {
            lane,
            tools,
            root: &project.root,
            folder,
        };
        let suppressions = capture::suppressions(lane, &project.root).map_err(Failure::Usage)?;
        let options = Options::new(
            lane,
            tools.symbolizer.as_deref(),
            &suppressions,
            &recipe.kit(),
        );
        let environment = |tuning| Environment {
            variables: options.variables(&tuning),
            ..Environment::default()
        };
        let (building, testing) = (
            environment(Tuning::for_build(lane)),
            environment(Tuning::default()),
        );

        let files: Vec<_> = recipe
            .files()
            .into_iter()
            .chain(options.suppressions.values().cloned())
            .collect();
        let folders: BTreeSet<_> = files.iter().filter_map(|(path, _)| path.parent()).collect();
        text += &format!("mkdir -p {}\n", shell_words(folders));
        files
            .iter()
            .for_each(|(path, content)| text += &write(path, content));
        let cache = tools
            .cache
            .as_ref()
            .map(|(CompilerCache::Sccache(path) | CompilerCache::Ccache(path))| path);
        let compile = recipe.compile(&building).into_iter();
        let compile =
            compile.map(|spec| spec.envs(cache.map(|cache| (crate::build::CACHE_VARIABLE, cache))));
        let mut commands = recipe.kit_commands();
        commands.push(recipe.configure(&building));
        commands.extend(compile);
        commands.extend(test_commands(&recipe, &testing, tests));
        commands.iter().for_each(|spec| text += &line(spec));
    }
    Ok(text)
}

fn write(path: &Path, content: &str) -> String {
    let (path, end) = (
        shell_words([path]),
        format!("END_{}", crate::build::digest(content)),
    );
    let mode = if content.starts_with("#!") {
        format!("chmod +x {path}\n")
    } else {
        String::new()
    };
    format!(
        "cat >{path} <<'{end}'\n{}\n{end}\n{mode}",
        content.trim_end()
    )
}

fn line(spec: &Spec) -> String {
    let unset = spec.env.iter().filter(|(_, value)| value.is_none());
    let unset = unset.map(|(name, _)| shell_words(["-u".as_ref(), name.as_os_str()]));
    let set = spec
        .env
        .iter()
        .filter_map(|(name, value)| Some((name, value.as_ref()?)));
    let set =
        set.map(|(name, value)| shell_words([format!("{}={}", name.display(), value.display())]));
    let variables: Vec<_> = unset.chain(set).collect();
    let folder = shell_words(&spec.cwd);
    format!(
        "(cd {folder} && env {} \\\n  {})\n",
        variables.join(" "),
        spec.command_line()
    )
}

fn test_commands(recipe: &Recipe, environment: &Environment, tests: &TestArgs) -> Vec<Spec> {
    let lane = recipe.lane;
    let flag = |name: &str, patterns: Vec<String>| match patterns.is_empty() {
        true => Vec::new(),
        false => vec![name.into(), patterns.join("|")],
    };
    let texts =
        |regexes: &[regex::Regex]| regexes.iter().map(ToString::to_string).collect::<Vec<_>>();
    let exact = |labels: &[String]| {
        labels
            .iter()
            .map(|label| cmake_regex::exactly(label))
            .collect::<Vec<_>>()
    };
    let choose = |matcher: &Matcher| {
        [
            flag("-R", texts(&matcher.names)),
            flag("-L", exact(&matcher.labels)),
        ]
        .concat()
    };
    let jobs = tests
        .jobs
        .map(usize::from)
        .into_iter()
        .chain(lane.test.jobs)
        .min();
    let timeout = tests.timeout.unwrap_or(lane.test.timeout).as_secs_f64();
    let base = recipe.tool(Path::new(""), environment).envs(&lane.test.env);
    let once = ctest::command(recipe, &base)
        .args([
            "--output-on-failure",
            "--no-tests=error",
            "--timeout",
            &timeout.to_string(),
        ])
        .arg(format!(
            "-j{}",
            jobs.unwrap_or_else(crate::process::machine::cores)
        ))
        .args(flag(
            "-LE",
            [
                exact(&lane.test.exclude_labels),
                tests.exclude_labels.clone(),
            ]
            .concat(),
        ))
        .args(flag(
            "-E",
            [texts(&lane.test.exclude_names), tests.exclude_names.clone()].concat(),
        ))
        .args(choose(&lane.test.include))
        .args(tests.names.iter().flat_map(|regex| ["-R", regex]))
        .args(tests.labels.iter().flat_map(|regex| ["-L", regex]));
    let steps = lane.stress.iter().map(|step| {
        let repeat = format!("until-fail:{}", step.repeat.unwrap_or(1_000_000));
        let ctest = once
            .clone()
            .args(choose(&step.matcher))
            .args(["--repeat", &repeat]);
        let Some(duration) = step.duration else {
            return ctest;
        };
        // Running out of time is how such a step passes.
        let limited = format!("timeout {} \"$@\" || [ $? = 124 ]", duration.as_secs_f64());
        let shell = Spec {
            program: "sh".into(),
            args: Vec::new(),
            ..ctest.clone()
        };
        shell
            .args(["-c", &limited, "sh"])
            .arg(&ctest.program)
            .args(&ctest.args)
    });
    let mut commands: Vec<_> = steps.collect();
    commands.insert(0, once);
    commands
}
