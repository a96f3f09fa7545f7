//! A chosen lane, and its settings once the machine is known.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::file::{self, Settings, Texts};
use super::lane::*;
use super::load::{Matrix, no_sanitizers};
use super::mistake::Mistake;
use super::read::{Merge, Value, all, one};
use crate::model::{Facts, Problem, Sanitizer};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(15 * 60);

#[derive(Clone, Debug)]
pub struct Job {
    /// Safe as a folder name.
    pub name: String,
    pub toolchain: ToolchainSpec,
    /// Why it is in the plan.
    pub reason: String,
    pub shards: u32,
    pub repeat: Option<u64>,
    pub(super) matrix: Arc<Matrix>,
    /// The key under `lanes`.
    pub(super) key: String,
    pub(super) defines: Vec<(String, String)>,
}

impl Job {
    /// Applies `when`, `-D` and the repeat count. An error is the matrix's.
    pub fn lane(&self, facts: &Facts) -> Result<Lane, Problem> {
        let lane = self.settings(facts).and_then(|s| self.resolve(&s));
        lane.map_err(|mistake| self.matrix.source.problem(mistake))
    }

    /// Checks the files that the lane names. A file outside the project that a `when` names
    /// may be another machine's, so it is not asked about.
    pub fn check_files(&self, is_file: impl Fn(&Path) -> bool) -> Result<(), Problem> {
        let mut always = Settings::default();
        (self.layers().iter()).for_each(|layer| always.merge(&layer.settings));
        let sometimes = self.layers().into_iter().flat_map(|layer| &layer.when.0);
        let sometimes = sometimes.flat_map(|when| files(&when.settings));
        let root = &self.matrix.root;
        let mut files = files(&always).chain(sometimes.filter(|(path, _)| path.starts_with(root)));
        let Some((path, value)) = files.find(|(path, _)| !is_file(path)) else {
            return Ok(());
        };
        let mistake = Mistake::new(format!("there is no file {}", path.display()))
            .cure("create it, or correct the path, which starts at the project's root");
        Err(self.matrix.source.problem(mistake.at(value.place)))
    }

    /// The defaults, then the lane.
    pub(super) fn layers(&self) -> [&file::Lane; 2] {
        let file = &self.matrix.file;
        [&file.defaults, &file.lanes[&self.key].value]
    }

    /// What may apply, on one machine or another.
    pub(super) fn every_setting(&self) -> impl Iterator<Item = &Settings> {
        self.layers().into_iter().flat_map(|layer| {
            let conditional = layer.when.0.iter().map(|when| &when.settings);
            conditional.chain([&layer.settings])
        })
    }

    fn settings(&self, facts: &Facts) -> Result<Settings, Mistake> {
        let mut settings = Settings::default();
        for layer in self.layers() {
            settings.merge(&layer.settings);
            for when in &layer.when.0 {
                if when.r#if.holds(facts)? {
                    settings.merge(&when.settings);
                }
            }
        }
        Ok(settings)
    }

    fn resolve(&self, settings: &Settings) -> Result<Lane, Mistake> {
        let mut sanitizers: Vec<Sanitizer> = all(&settings.sanitizers.clone().unwrap_or_default())?;
        sanitizers.sort();
        sanitizers.dedup();
        if sanitizers.is_empty() {
            let place = self.matrix.file.lanes[&self.key].place;
            return Err(no_sanitizers(&self.key, place));
        }
        let mut build = build(&settings.build)?;
        for (key, value) in &self.defines {
            // Last, so that it also beats the same variable given with a `:TYPE`.
            build.defines.shift_remove(key);
            build.defines.insert(key.clone(), value.clone());
        }
        Ok(Lane {
            name: self.name.clone(),
            sanitizers,
            toolchain: self.toolchain.clone(),
            packages: Packages {
                apt: all(&settings.packages.apt)?,
                dnf: all(&settings.packages.dnf)?,
                conda: all(&settings.packages.conda)?,
            },
            build,
            options: map(&settings.options)?,
            suppressions: all(&settings.suppressions)?,
            wrappers: all(&settings.wrappers)?,
            test: test(&settings.test)?,
            stress: stress(&settings.stress.0, self.repeat)?,
        })
    }
}

fn files(settings: &Settings) -> impl Iterator<Item = (PathBuf, &Value<PathBuf>)> {
    let suppressions = settings.suppressions.0.iter();
    let suppressions = suppressions.filter_map(|value| Some((value.known()?.clone(), value)));
    let source = settings.build.source.iter();
    suppressions.chain(source.filter_map(|v| Some((v.known()?.join("CMakeLists.txt"), v))))
}

fn map(texts: &Texts) -> Result<Map, Mistake> {
    let pairs = texts.iter();
    pairs
        .map(|(key, text)| Ok((key.clone(), text.value.get()?.clone())))
        .collect()
}

fn matcher(matcher: &file::Matcher) -> Result<Matcher, Mistake> {
    Ok(Matcher {
        names: all(&matcher.names)?,
        labels: all(&matcher.labels)?,
    })
}

fn build(build: &file::Build) -> Result<Build, Mistake> {
    Ok(Build {
        preset: one(&build.preset)?.map(String::from),
        source: one(&build.source)?,
        kind: one(&build.r#type)?.map(String::from),
        defines: map(&build.defines)?,
        flags: all(&build.flags)?,
        targets: all(&build.targets.clone().unwrap_or_default())?,
        jobs: one(&build.jobs)?.map(|jobs| jobs as usize),
    })
}

fn test(test: &file::Test) -> Result<Test, Mistake> {
    let overrides = test.overrides.0.iter().map(|rule| {
        Ok(Override {
            matcher: matcher(&rule.matcher)?,
            options: map(&rule.options)?,
            env: map(&rule.env)?,
            serial: one(&rule.serial)?,
            expect: all(&rule.expect)?,
            preload: one(&rule.preload)?,
            timeout: one(&rule.timeout)?,
        })
    });
    Ok(Test {
        env: map(&test.env)?,
        include: matcher(&test.include)?,
        exclude_labels: all(&test.exclude_labels)?,
        exclude_names: all(&test.exclude_names)?,
        timeout: one(&test.timeout)?.unwrap_or(DEFAULT_TIMEOUT),
        timeout_scale: one(&test.timeout_scale)?.unwrap_or(1.0),
        jobs: one(&test.jobs)?.map(|jobs| jobs as usize),
        isolate: one(&test.isolate)?,
        memory: one(&test.memory)?.map(|bytes| bytes.0),
        overrides: overrides.collect::<Result<_, Mistake>>()?,
    })
}

/// A step with no bound only says what to repeat, and waits for a count.
fn stress(steps: &[file::Stress], repeat: Option<u64>) -> Result<Vec<Stress>, Mistake> {
    let every_test = [file::Stress::default()];
    let mut bounded = Vec::new();
    for step in if steps.is_empty() { &every_test } else { steps } {
        let step = Stress {
            matcher: matcher(&step.matcher)?,
            repeat: repeat.map_or_else(|| one(&step.repeat), |count| Ok(Some(count)))?,
            duration: one(&step.r#for)?,
            overlap: one(&step.overlap)?.unwrap_or(false),
            perturb: one(&step.perturb)?.unwrap_or(true),
        };
        if step.repeat.is_some() || step.duration.is_some() {
            bounded.push(step);
        }
    }
    Ok(bounded)
}
