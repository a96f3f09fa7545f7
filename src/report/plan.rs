//! A plan as text, as JSON, and as a GitHub job matrix.

use std::time::Duration;

use regex::Regex;
use serde_json::{Value, json};

use super::{github, text};
use crate::matrix::{Dropped, Job, Lane, Matcher, Override, Plan, Stress};
use crate::model::{Facts, Problem};
use crate::process::shell_words;

const MAX_GITHUB_JOBS: usize = 256;

/// A job as it would run on this machine.
pub struct Resolved<'a> {
    pub job: &'a Job,
    pub facts: Facts,
    pub lane: Lane,
    /// The command line's flags that narrow the lane's tests.
    pub filters: &'a [String],
}

pub fn json(plan: &Plan, lanes: &[Resolved]) -> String {
    let dropped = plan.dropped.iter();
    let dropped = dropped.map(|Dropped { lane, reason }| json!({ "lane": lane, "reason": reason }));
    let plan = json!({
        "format": 1,
        "jobs": shards(plan),
        "lanes": lanes.iter().map(lane).collect::<Vec<_>>(),
        "dropped": dropped.collect::<Vec<_>>(),
        "warnings": plan.warnings,
    });
    format!("{plan:#}\n")
}

/// One line, to be a step's output.
pub fn github(plan: &Plan) -> Result<String, Problem> {
    let jobs = shards(plan);
    if jobs.len() > MAX_GITHUB_JOBS {
        let count = jobs.len();
        let cause = format!("the plan has {count} jobs, and GitHub allows {MAX_GITHUB_JOBS}");
        return Err(Problem::new(cause).cure("use fewer shards, or split the workflow"));
    }
    Ok(format!("{}\n", json!({ "include": jobs })))
}

pub fn dropped(Dropped { lane, reason }: &Dropped) -> String {
    text::line(&format!("{lane}: dropped, as {reason}"))
}

pub fn text(plan: &Plan, lanes: &[Resolved]) -> String {
    let mut blocks: Vec<_> = lanes.iter().map(block).collect();
    let lines: String = plan.dropped.iter().map(|d| dropped(d) + "\n").collect();
    blocks.extend((!lines.is_empty()).then_some(lines));
    blocks.extend(lanes.is_empty().then(|| "Nothing to run.\n".into()));
    github::defuse(&blocks.join("\n"))
}

fn shards(plan: &Plan) -> Vec<Value> {
    let shard = |job: &Job, index| {
        let name = match job.shards {
            1 => job.name.clone(),
            count => format!("{} ({index} of {count})", job.name),
        };
        json!({ "name": name, "lane": job.name, "shard": format!("{index}/{}", job.shards) })
    };
    let jobs = plan.jobs.iter();
    jobs.flat_map(|job| (1..=job.shards).map(move |index| shard(job, index)))
        .collect()
}

/// With the matrix's own keys. Times are in seconds.
fn lane(resolved: &Resolved) -> Value {
    let Resolved {
        job,
        facts,
        lane,
        filters,
    } = resolved;
    let Lane {
        toolchain,
        packages,
        build,
        test,
        ..
    } = lane;
    let path = |path: &std::path::PathBuf| path.display().to_string();
    let overrides = test.overrides.iter().map(|rule| {
        json!({
            "names": patterns(&rule.matcher.names),
            "labels": rule.matcher.labels,
            "options": rule.options,
            "env": rule.env,
            "serial": rule.serial,
            "expect": rule.expect,
            "preload": rule.preload,
            "timeout": rule.timeout.map(|time| time.as_secs_f64()),
        })
    });
    let stress = lane.stress.iter().map(|step| {
        json!({
            "names": patterns(&step.matcher.names),
            "labels": step.matcher.labels,
            "repeat": step.repeat,
            "for": step.duration.map(|time| time.as_secs_f64()),
            "overlap": step.overlap,
            "perturb": step.perturb,
        })
    });
    json!({
        "name": job.name,
        "reason": job.reason,
        "shards": job.shards,
        "repeat": job.repeat,
        "sanitizers": lane.sanitizers,
        "toolchain": {
            "name": toolchain.name,
            "cc": toolchain.cc.as_ref().map(path),
            "cxx": toolchain.cxx.as_ref().map(path),
            "linker": toolchain.linker,
        },
        "facts": facts,
        "packages": { "apt": packages.apt, "dnf": packages.dnf, "conda": packages.conda },
        "build": {
            "preset": build.preset,
            "source": build.source.as_ref().map(path),
            "type": build.kind,
            "defines": build.defines,
            "flags": build.flags,
            "targets": build.targets,
            "jobs": build.jobs,
        },
        "options": lane.options,
        "suppressions": lane.suppressions.iter().map(path).collect::<Vec<_>>(),
        "wrappers": patterns(&lane.wrappers),
        "test": {
            "env": test.env,
            "names": patterns(&test.include.names),
            "labels": test.include.labels,
            "exclude_names": patterns(&test.exclude_names),
            "exclude_labels": test.exclude_labels,
            "filters": filters,
            "timeout": test.timeout.as_secs_f64(),
            "timeout_scale": test.timeout_scale,
            "jobs": test.jobs,
            "memory": test.memory,
            "isolate": test.isolate,
            "overrides": overrides.collect::<Vec<_>>(),
        },
        "stress": stress.collect::<Vec<_>>(),
    })
}

fn block(resolved: &Resolved) -> String {
    let Resolved {
        job, lane, filters, ..
    } = resolved;
    let Lane {
        packages,
        build,
        test,
        ..
    } = lane;
    let mut block = text::line(&format!("{}: {}", job.name, job.reason)) + "\n";
    let mut row = |label: &str, text: String| {
        if !text.is_empty() {
            block += &format!("  {label:<13}{}\n", text::line(&text));
        }
    };
    row("sanitizers", join(&lane.sanitizers));
    row("toolchain", toolchain(resolved));
    row("apt", join(&packages.apt));
    row("dnf", join(&packages.dnf));
    row("conda", join(&packages.conda));
    row("source", join(build.source.iter().map(|p| p.display())));
    row("preset", join(&build.preset));
    row("build type", join(&build.kind));
    row("defines", pairs(&build.defines));
    row("flags", shell_words(&build.flags));
    row("targets", join(&build.targets));
    row("build jobs", join(build.jobs));
    row("options", pairs(&lane.options));
    row(
        "suppressions",
        join(lane.suppressions.iter().map(|p| p.display())),
    );
    row("wrappers", join(&lane.wrappers));
    row("tests", matcher(&test.include));
    row("not named", join(&test.exclude_names));
    row("not labelled", join(&test.exclude_labels));
    row("narrowed by", shell_words(*filters));
    row("env", pairs(&test.env));
    let scale = test.timeout_scale;
    let scale = (scale != 1.0).then(|| format!("or {scale} times a test's own"));
    row(
        "timeout",
        join([time(test.timeout)].into_iter().chain(scale)),
    );
    row("test jobs", join(test.jobs));
    row("isolate", join(test.isolate));
    row("memory", join(test.memory.map(indicatif::HumanBytes)));
    (test.overrides.iter()).for_each(|rule| row("override", rule_text(rule)));
    (lane.stress.iter()).for_each(|step| row("stress", step_text(step)));
    row("shards", join(Some(job.shards).filter(|&count| count > 1)));
    block
}

fn toolchain(Resolved { lane, facts, .. }: &Resolved) -> String {
    let spec = &lane.toolchain;
    let name = spec.name.as_deref().unwrap_or("any");
    let name = match (facts.compiler, &facts.version) {
        (Some(family), Some(version)) => format!("{name} ({family} {version})"),
        _ => format!("{name} (not found here)"),
    };
    let paths = spec.cc.iter().chain(&spec.cxx);
    let paths = paths.map(|path| path.display().to_string());
    let linker = spec.linker.iter().map(|linker| format!("linker {linker}"));
    join([name].into_iter().chain(paths).chain(linker))
}

fn rule_text(rule: &Override) -> String {
    let switch = |name: &str, on: Option<bool>| join(on.map(|on| format!("{name} {on}")));
    let parts = [
        prefixed("options", pairs(&rule.options)),
        prefixed("env", pairs(&rule.env)),
        prefixed("expect", rule.expect.join(" or ")),
        prefixed("timeout", join(rule.timeout.map(time))),
        switch("serial", rule.serial),
        switch("preload", rule.preload),
    ];
    format!("{}: {}", matcher(&rule.matcher), present(&parts, ", "))
}

fn step_text(step: &Stress) -> String {
    let parts = [
        prefixed("repeat", join(step.repeat)),
        prefixed("for", join(step.duration.map(time))),
        join(step.overlap.then_some("overlapping")),
        join((!step.perturb).then_some("not perturbed")),
    ];
    format!("{}: {}", matcher(&step.matcher), present(&parts, ", "))
}

fn matcher(matcher: &Matcher) -> String {
    let names = prefixed("named", patterns(&matcher.names).join(" or "));
    let labels = prefixed("labelled", matcher.labels.join(" or "));
    match present(&[names, labels], " and ") {
        text if text.is_empty() => "all".into(),
        text => text,
    }
}

fn prefixed(word: &str, text: String) -> String {
    join((!text.is_empty()).then(|| format!("{word} {text}")))
}

fn present(parts: &[String], separator: &str) -> String {
    let parts: Vec<_> = parts.iter().filter(|p| !p.is_empty()).cloned().collect();
    parts.join(separator)
}

fn join(items: impl IntoIterator<Item = impl ToString>) -> String {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    items.join(", ")
}

fn pairs(map: &crate::matrix::Map) -> String {
    let pair = |(key, value)| format!("{key}={}", shell_words([value]));
    map.iter().map(pair).collect::<Vec<_>>().join(" ")
}

fn patterns(regexes: &[Regex]) -> Vec<&str> {
    regexes.iter().map(Regex::as_str).collect()
}

fn time(time: Duration) -> String {
    humantime::format_duration(time).to_string()
}
