//! The runtime options and suppressions that a lane gives its sanitizers.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::findings::suppressions::{self as entries, Entry};
use crate::matrix::{Lane, Map};
use crate::model::{Problem, Sanitizer};

#[derive(Clone, Debug)]
pub struct Suppression {
    /// Relative to the project's root.
    pub file: String,
    pub entry: Entry,
}

/// Reads and checks the lane's suppression files.
pub fn suppressions(lane: &Lane, root: &Path) -> Result<Vec<Suppression>, Problem> {
    let mut all = Vec::new();
    for path in &lane.suppressions {
        let bytes = std::fs::read(path).map_err(|error| Problem::io("read", path, error))?;
        let file = path
            .strip_prefix(root)
            .unwrap_or(path)
            .display()
            .to_string();
        let parsed = entries::parse(&file, &String::from_utf8_lossy(&bytes), &lane.sanitizers)?;
        all.extend(parsed.into_iter().map(|entry| Suppression {
            file: file.clone(),
            entry,
        }));
    }
    Ok(all)
}

/// The option variables that the caller's environment sets. A lane ignores them.
pub fn ambient() -> Vec<String> {
    let variables = Sanitizer::ALL.map(Sanitizer::options_variable).into_iter();
    variables
        .filter(|name| std::env::var_os(name).is_some_and(|set| !set.is_empty()))
        .collect()
}

/// What differs between the processes of one lane.
#[derive(Clone, Debug, Default)]
pub struct Tuning {
    /// Carries on after a report and leaves the exit code to the test, so that a known finding
    /// hides neither a new one nor the test's own failure.
    pub tolerant: bool,
    /// Wins over everything else.
    pub options: Map,
}

impl Tuning {
    pub fn of(options: &[(&str, &str)]) -> Self {
        let options = options
            .iter()
            .map(|&(key, value)| (key.into(), value.into()))
            .collect();
        Self {
            tolerant: false,
            options,
        }
    }

    /// What configure checks and generators leak or race on is not what the lane tests.
    pub fn for_build(lane: &Lane) -> Self {
        let mut tuning = Self::of(&[("detect_leaks", "0")]);
        if lane.sanitizers.contains(&Sanitizer::Thread) {
            tuning.options.insert("report_bugs".into(), "0".into());
        }
        tuning
    }
}

pub struct Options {
    runtimes: Vec<Sanitizer>,
    lane: Map,
    symbolizer: Option<PathBuf>,
    /// One merged file for each runtime, with its text.
    pub suppressions: BTreeMap<Sanitizer, (PathBuf, String)>,
}

fn pair(key: &str, value: &str) -> String {
    match value.contains([' ', ',', ':', '\t', '\n', '\'']) {
        true if value.contains('"') => format!("{key}='{value}'"),
        true => format!("{key}=\"{value}\""),
        false => format!("{key}={value}"),
    }
}

impl Options {
    /// The merged suppression files are to be written into `folder`.
    pub fn new(lane: &Lane, symbolizer: Option<&Path>, all: &[Suppression], folder: &Path) -> Self {
        let mut runtimes = lane.sanitizers.clone();
        if runtimes.contains(&Sanitizer::Address) && !runtimes.contains(&Sanitizer::Leak) {
            runtimes.push(Sanitizer::Leak);
        }
        let mut suppressions = BTreeMap::new();
        for Suppression { entry, .. } in all {
            let path = folder.join(format!("{}.supp", entry.runtime.runtime()));
            let (_, text) = suppressions
                .entry(entry.runtime)
                .or_insert((path, String::new()));
            *text += &format!("{}\n", entry.text);
        }
        Self {
            runtimes,
            lane: lane.options.clone(),
            symbolizer: symbolizer.map(Into::into),
            suppressions,
        }
    }

    pub fn runtimes(&self) -> &[Sanitizer] {
        &self.runtimes
    }

    /// The lane's value for a switch that is on by default.
    pub fn is_off(&self, key: &str) -> bool {
        self.lane
            .get(key)
            .is_some_and(|value| ["0", "no", "false"].contains(&value.as_str()))
    }

    fn defaults(&self, runtime: Sanitizer, tolerant: bool) -> &'static str {
        let has_address = self.runtimes.contains(&Sanitizer::Address);
        match (runtime, tolerant) {
            (Sanitizer::Address, false) => {
                "detect_stack_use_after_return=1:check_initialization_order=1"
            }
            (Sanitizer::Address, true) => {
                "detect_stack_use_after_return=1:check_initialization_order=1:halt_on_error=0"
            }
            (Sanitizer::Thread, false) => "second_deadlock_stack=1:history_size=7",
            (Sanitizer::Thread, true) => "second_deadlock_stack=1:history_size=7:exitcode=0",
            (Sanitizer::Undefined, _) => "print_stacktrace=1:report_error_type=1:print_summary=1",
            // ASan shares this option, and without halting it already leaves the exit code alone.
            (Sanitizer::Leak, true) if !has_address => "exitcode=0",
            (Sanitizer::Leak, _) => "print_summary=1",
            (Sanitizer::Memory, false) => "halt_on_error=1",
            (Sanitizer::Memory, true) => "halt_on_error=0:exitcode=0",
        }
    }

    /// The last setting wins: the defaults, then the test's `own` variable, then the matrix.
    pub fn text(&self, runtime: Sanitizer, tuning: &Tuning, own: Option<&str>) -> String {
        let mut parts = vec![self.defaults(runtime, tuning.tolerant).to_string()];
        if let Some(path) = &self.symbolizer {
            parts.push(pair("external_symbolizer_path", &path.to_string_lossy()));
        }
        if let Some((path, _)) = self.suppressions.get(&runtime) {
            parts.push(pair("suppressions", &path.to_string_lossy()));
            parts.push("print_suppressions=1".into());
        }
        // Ids and suppressions need names, whatever the test prefers.
        parts.extend(
            own.filter(|own| !own.is_empty())
                .map(|own| format!("{own}:symbolize=1")),
        );
        let explicit = self.lane.iter().chain(&tuning.options);
        parts.extend(explicit.map(|(key, value)| pair(key, value)));
        parts.join(":")
    }

    /// Every option variable: set for the lane's runtimes, and removed for the others.
    pub fn variables(&self, tuning: &Tuning) -> BTreeMap<OsString, Option<OsString>> {
        let variable = |runtime: Sanitizer| {
            let text = self
                .runtimes
                .contains(&runtime)
                .then(|| self.text(runtime, tuning, None));
            (runtime.options_variable().into(), text.map(Into::into))
        };
        let mut variables = BTreeMap::from(Sanitizer::ALL.map(variable));
        variables.insert("LANES_SEED".into(), None);
        variables
    }
}
