//! `lanes-baseline.yaml`: the findings that a project has accepted for now.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use indexmap::IndexMap;
use regex::Regex;
use serde::Deserialize;

use super::{Joined, replace_file};
use crate::model::{Finding, FindingStatus, KnownFinding, Problem};

pub const BASELINE_FILE: &str = "lanes-baseline.yaml";

const HEADER: &str = "\
# Findings that do not fail a lane. Give each a reason, and delete it when it is fixed.
# Only `id` is matched. `lanes report --update-baseline` adds entries, and changes none.
";

#[derive(Clone, Debug, Default)]
pub struct Baseline {
    path: PathBuf,
    text: String,
    entries: IndexMap<String, KnownFinding>,
}

impl Baseline {
    /// No file is an empty baseline.
    pub fn load(root: &Path) -> Result<Self, Problem> {
        let path = root.join(BASELINE_FILE);
        let text = match fs::read_to_string(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => String::new(),
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                return Err(Problem::io("read", &path, error).cure("save it as UTF-8"));
            }
            other => other.map_err(|error| Problem::io("read", &path, error))?,
        };
        let entries = parse(&text)?;
        Ok(Self {
            path,
            text,
            entries,
        })
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn get(&self, id: &str) -> Option<&KnownFinding> {
        self.entries.get(id)
    }

    /// The lane's entries that are not among its findings.
    pub fn not_seen(&self, lane: &str, findings: &[Finding]) -> Vec<KnownFinding> {
        let seen: HashSet<_> = findings.iter().map(|finding| &finding.id).collect();
        self.entries
            .values()
            .filter(|known| known.lanes.iter().any(|name| name == lane))
            .filter(|known| !seen.contains(&known.id))
            .cloned()
            .collect()
    }

    /// Appends the findings that the file lacks, and returns them. What people wrote stays.
    pub fn accept(self, findings: &[Joined]) -> Result<Vec<&Joined>, Problem> {
        let mut added: Vec<_> = findings
            .iter()
            .filter(|one| one.finding.status != FindingStatus::Expected)
            .filter(|one| self.get(&one.finding.id).is_none())
            .collect();
        if added.is_empty() {
            return Ok(added);
        }
        added.sort_by_key(|one| (&one.finding.file, one.finding.line, &one.finding.id));
        let entries: String = added.iter().map(|one| entry(one)).collect();
        let text = append(&self.text, &entries);
        if !parse(&text).is_ok_and(|after| after.len() == self.entries.len() + added.len()) {
            let cause = format!("cannot append to {BASELINE_FILE} as it is laid out");
            return Err(Problem::new(cause).detail(entries).cure(
                "end the file with `findings` as a block list, or add these entries by hand",
            ));
        }
        // A symbolic link stays one.
        replace_file(&self.path.canonicalize().unwrap_or(self.path), text)?;
        Ok(added)
    }
}

fn parse(text: &str) -> Result<IndexMap<String, KnownFinding>, Problem> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct File {
        findings: Option<Vec<KnownFinding>>,
    }
    let file: Option<File> = serde_saphyr::from_str(text).map_err(|error| {
        Problem::new(format!("{BASELINE_FILE} is not a valid baseline"))
            .detail(error.to_string())
            .cure("it holds `findings`, a list whose entries each have an `id`")
    })?;
    let mut entries = IndexMap::new();
    for mut known in file.and_then(|file| file.findings).unwrap_or_default() {
        if known.id.len() != 8 || !known.id.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            let cause = format!("{BASELINE_FILE}: `{}` is not the id of a finding", known.id);
            return Err(Problem::new(cause).cure("copy the 8 hex digits from the report"));
        }
        known.id.make_ascii_lowercase();
        known.reason = known.reason.filter(|reason| !reason.trim().is_empty());
        // Two branches may each have accepted it.
        entries.entry(known.id.clone()).or_insert(known);
    }
    Ok(entries)
}

fn entry(Joined { finding, lanes }: &Joined) -> String {
    // JSON is YAML, and no YAML reader takes a JSON string for a number.
    let fields = [
        ("id", serde_json::json!(finding.id)),
        ("kind", serde_json::json!(finding.kind)),
        ("file", serde_json::json!(finding.file)),
        ("function", serde_json::json!(finding.function)),
        // Two bugs in one function differ only here, to a reviewer.
        ("message", serde_json::json!(finding.message)),
        ("lanes", serde_json::json!(lanes)),
        ("reason", serde_json::json!("")),
    ];
    let given = fields.iter().filter(|(_, value)| !value.is_null());
    let lines: Vec<_> = given
        .map(|(key, value)| format!("{key}: {value}"))
        .collect();
    format!("- {}\n", lines.join("\n  "))
}

/// Follows the file's own indentation and line endings.
fn append(old: &str, entries: &str) -> String {
    let regex = |pattern| Regex::new(pattern).expect("a valid regex");
    let indent = regex(r"(?m)^( *)-\s").captures(old);
    let indent = indent.as_ref().map_or("  ", |found| &found[1]);
    let key = regex(r#"(?m)^(\u{feff}? *["']?findings["']? *:)( *(\[ *\]|~|null))?"#);
    let mut text = key.replace(old, "$1").into_owned();
    let mut tail = String::new();
    if old.is_empty() {
        tail += HEADER;
    } else if !old.ends_with('\n') {
        tail += "\n";
    }
    if !key.is_match(old) {
        tail += "findings:\n";
    }
    tail.extend(entries.lines().map(|line| format!("{indent}{line}\n")));
    text += &tail.replace('\n', if old.contains("\r\n") { "\r\n" } else { "\n" });
    text
}
