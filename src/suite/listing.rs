//! The tests of a build tree, as `ctest --show-only=json-v1` gives them.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(from = "Listed")]
pub struct Test {
    pub name: String,
    /// How many earlier tests have the same name.
    pub duplicate: u32,
    /// Empty if the program does not exist.
    pub command: Vec<String>,
    pub folder: PathBuf,
    pub labels: Vec<String>,
    /// Zero means no limit.
    pub timeout: Option<Duration>,
    pub disabled: bool,
    pub serial: bool,
    pub processors: usize,
    pub cost: f64,
    pub environment: Vec<String>,
    pub modifications: Vec<String>,
    pub required_files: Vec<String>,
    pub depends: Vec<String>,
    pub sets_up: Vec<String>,
    pub cleans_up: Vec<String>,
    pub requires: Vec<String>,
    pub locks: Vec<String>,
    pub will_fail: bool,
    pub skip_code: Option<i64>,
    pub pass_regex: Vec<String>,
    pub fail_regex: Vec<String>,
    pub skip_regex: Vec<String>,
    pub timeout_regex: Vec<String>,
    pub timeout_after_match: Duration,
    pub timeout_signal: Option<String>,
    pub timeout_grace: Option<Duration>,
    /// A property that the native runner does not implement.
    pub foreign: Option<String>,
}

#[derive(Deserialize)]
struct Listed {
    name: String,
    #[serde(default)]
    command: Vec<String>,
    #[serde(default)]
    properties: Vec<Property>,
}

#[derive(Deserialize)]
struct Property {
    name: String,
    value: Value,
}

fn strings(value: &Value) -> Vec<String> {
    Vec::deserialize(value).unwrap_or_default()
}

fn seconds(value: &Value) -> Option<Duration> {
    Duration::try_from_secs_f64(value.as_f64()?).ok()
}

impl From<Listed> for Test {
    fn from(listed: Listed) -> Self {
        let mut test = Self {
            name: listed.name,
            command: listed.command,
            processors: 1,
            ..Self::default()
        };
        for Property { name, value } in listed.properties {
            match name.as_str() {
                "WORKING_DIRECTORY" => test.folder = value.as_str().unwrap_or_default().into(),
                "LABELS" => test.labels = strings(&value),
                "TIMEOUT" => test.timeout = seconds(&value),
                "DISABLED" => test.disabled = value == true,
                "RUN_SERIAL" => test.serial = value == true,
                "PROCESSORS" => test.processors = value.as_u64().unwrap_or(1).max(1) as usize,
                "COST" => test.cost = value.as_f64().unwrap_or_default(),
                "ENVIRONMENT" => test.environment = strings(&value),
                "ENVIRONMENT_MODIFICATION" => test.modifications = strings(&value),
                "REQUIRED_FILES" => test.required_files = strings(&value),
                "DEPENDS" => test.depends = strings(&value),
                "FIXTURES_SETUP" => test.sets_up = strings(&value),
                "FIXTURES_CLEANUP" => test.cleans_up = strings(&value),
                "FIXTURES_REQUIRED" => test.requires = strings(&value),
                "RESOURCE_LOCK" => test.locks = strings(&value),
                "WILL_FAIL" => test.will_fail = value == true,
                "SKIP_RETURN_CODE" => test.skip_code = value.as_i64(),
                "PASS_REGULAR_EXPRESSION" => test.pass_regex = strings(&value),
                "FAIL_REGULAR_EXPRESSION" => test.fail_regex = strings(&value),
                "SKIP_REGULAR_EXPRESSION" => test.skip_regex = strings(&value),
                "TIMEOUT_AFTER_MATCH" => {
                    test.timeout_regex = strings(&value["regex"]);
                    test.timeout_after_match = seconds(&value["timeout"]).unwrap_or_default();
                }
                "TIMEOUT_SIGNAL_NAME" => test.timeout_signal = value.as_str().map(Into::into),
                "TIMEOUT_SIGNAL_GRACE_PERIOD" => test.timeout_grace = seconds(&value),
                "ATTACHED_FILES" | "ATTACHED_FILES_ON_FAIL" | "MEASUREMENT" | "DEF_SOURCE_LINE" => {
                }
                _ => test.foreign = Some(name),
            }
        }
        test
    }
}

impl Test {
    pub fn is_fixture(&self) -> bool {
        !self.sets_up.is_empty() || !self.cleans_up.is_empty()
    }

    /// Whether this stands for the tests of a GoogleTest or Catch2 program that was not built.
    pub fn is_placeholder(&self) -> bool {
        self.command.is_empty() && self.name.contains("_NOT_BUILT")
    }
}

pub fn parse(stdout: &str, build: &Path) -> Result<Vec<Test>, serde_json::Error> {
    #[derive(Deserialize)]
    struct Listing {
        tests: Vec<Test>,
    }
    // A project's CTest hooks may print before and after the JSON.
    let start = stdout.find("{\n  \"backtraceGraph\"").unwrap_or(0);
    let mut json = serde_json::Deserializer::from_str(&stdout[start..]);
    let mut tests = Listing::deserialize(&mut json)?.tests;
    let mut seen = HashMap::new();
    for test in &mut tests {
        test.folder = build.join(&test.folder);
        let count = seen.entry(test.name.clone()).or_insert(0);
        test.duplicate = *count;
        *count += 1;
    }
    Ok(tests)
}
