//! Whether the files that changed concern a lane. In doubt, they do.

use std::path::{Path, PathBuf};

use globset::{Candidate, Glob, GlobSetBuilder};
use path_clean::PathClean;

use super::job::Job;
use super::mistake::Mistake;
use super::read::{Context, Scalar, Value};

#[derive(Clone, Debug)]
pub struct Changes {
    pub since: String,
    /// Absolute paths.
    pub files: Vec<PathBuf>,
}

/// An item of `paths`. It matches a file, or a folder and all that is in it.
#[derive(Clone, Debug)]
pub struct Pattern {
    text: String,
    globs: [Glob; 2],
    /// The part before any wildcard. A submodule changes as one file, which may lie above it.
    stem: PathBuf,
}

impl Scalar for Pattern {
    fn parse(text: &str, context: &Context) -> Result<Self, Mistake> {
        let wrong = |why: &str| Mistake::new(format!("`{text}` is not a usable glob: {why}"));
        if text.starts_with('!') {
            return Err(wrong("`!` is not supported").cure("list the paths that do matter"));
        }
        let inside = text.strip_prefix(&*context.root.to_string_lossy());
        let inside = inside.filter(|rest| rest.starts_with('/'));
        let relative = inside.unwrap_or(text).trim_start_matches('/');
        let root = globset::escape(&context.root.to_string_lossy());
        let whole = Path::new(&root).join(relative).clean();
        let glob = |end: &str| {
            let glob = Glob::new(&format!("{}{end}", whole.display()));
            glob.map_err(|error| wrong(&error.kind().to_string()))
        };
        let stem = relative.split(['*', '?', '[', '{']).next().unwrap_or("");
        Ok(Self {
            text: text.into(),
            globs: [glob("")?, glob("/**")?],
            stem: context.root.join(stem).clean(),
        })
    }
}

pub enum Verdict {
    Run(String),
    Drop(String),
}

impl Changes {
    /// One verdict for each job.
    pub(super) fn judge(&self, jobs: &[Job]) -> Result<Vec<Verdict>, Mistake> {
        let files: Vec<_> = self.files.iter().map(Candidate::new).collect();
        jobs.iter().map(|job| self.verdict(job, &files)).collect()
    }

    fn verdict(&self, job: &Job, candidates: &[Candidate]) -> Result<Verdict, Mistake> {
        let patterns = job.layers().into_iter().flat_map(|layer| &layer.paths.0);
        let patterns: Vec<_> = patterns.map(Value::get).collect::<Result<_, _>>()?;
        if patterns.is_empty() {
            return Ok(Verdict::Run("it has no `paths`, so it always runs".into()));
        }
        let mut globs = GlobSetBuilder::new();
        for glob in patterns.iter().flat_map(|pattern| &pattern.globs) {
            globs.add(glob.clone());
        }
        let globs = globs.build().map_err(|e| Mistake::new(e.to_string()))?;
        let own = own_files(job);
        let changed = self.files.iter().zip(candidates).find(|(file, candidate)| {
            globs.is_match_candidate(candidate)
                || own.iter().any(|own| is_within(own, file))
                || patterns.iter().any(|p| is_within(&p.stem, file))
        });
        Ok(match changed {
            Some((file, _)) => {
                let file = file.strip_prefix(&job.matrix.root).unwrap_or(file);
                Verdict::Run(format!("{} changed", file.display()))
            }
            None => {
                let texts: Vec<_> = patterns.iter().map(|p| p.text.as_str()).collect();
                let (paths, since) = (texts.join(", "), &self.since);
                Verdict::Drop(format!("nothing in {paths} changed since {since}"))
            }
        })
    }
}

/// `Path::starts_with` for clean paths, at a fraction of its cost.
fn is_within(path: &Path, outer: &Path) -> bool {
    let [path, outer] = [path, outer].map(|path| path.as_os_str().as_encoded_bytes());
    matches!(path.strip_prefix(outer), Some([] | [b'/', ..]))
}

/// The files that shape a lane, whatever its `paths` say.
fn own_files(job: &Job) -> Vec<PathBuf> {
    let root = &job.matrix.root;
    let mut files = vec![root.join("lanes-baseline.yaml")];
    files.extend(job.matrix.path.clone());
    files.extend(job.toolchain.cc.clone());
    files.extend(job.toolchain.cxx.clone());
    for settings in job.every_setting() {
        let build = &settings.build;
        let suppressions = settings.suppressions.0.iter();
        files.extend(suppressions.filter_map(Value::known).cloned());
        if build.preset.is_some() {
            files.push(root.join("CMakePresets.json"));
        }
        let source = build.source.as_ref().and_then(Value::known);
        files.extend(source.map(|source| source.join("CMakePresets.json")));
        // An ignore list or a toolchain file is named in a flag or a value.
        let flags = build.flags.0.iter().filter_map(Value::known);
        let flags = flags.filter_map(|flag| flag.0.rsplit('=').next());
        let tables = [&build.defines, &settings.options, &settings.test.env];
        let values = tables.into_iter().flat_map(|table| table.values());
        let values = values.filter_map(|text| text.value.known().map(String::as_str));
        files.extend(flags.chain(values).map(|text| root.join(text).clean()));
    }
    files
}
