//! Which of the listed tests a lane runs.

use regex::bytes::Regex;

use super::cmake_regex;
use super::listing::Test;
use crate::matrix;
use crate::model::Problem;

/// The command line's filters, in ctest's dialect. They only narrow a lane's selection.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub names: Vec<Regex>,
    pub exclude_names: Vec<Regex>,
    pub labels: Vec<Regex>,
    pub exclude_labels: Vec<Regex>,
}

pub fn compile(flag: &str, patterns: &[String]) -> Result<Vec<Regex>, Problem> {
    let one = |pattern: &String| {
        let translated = cmake_regex::translate(pattern).map_err(String::from);
        let regex = translated.and_then(|text| Regex::new(&text).map_err(|e| e.to_string()));
        regex.map_err(|why| Problem::new(format!("{flag} `{pattern}` is not a valid regex: {why}")))
    };
    patterns.iter().map(one).collect()
}

#[derive(Debug, Default)]
pub struct Selection {
    /// Indices into the listing, in its order.
    pub chosen: Vec<usize>,
    /// Unbuilt test programs whose tests the filters might have chosen.
    pub unbuilt: Vec<String>,
}

pub fn select(tests: &[Test], lane: &matrix::Test, filter: &Filter) -> Selection {
    let mut selection = Selection::default();
    for (index, test) in tests.iter().enumerate() {
        let is_named = |regex: &Regex| regex.is_match(test.name.as_bytes());
        let is_labelled = |regex: &Regex| test.labels.iter().any(|l| regex.is_match(l.as_bytes()));
        let excluded = filter.exclude_names.iter().any(is_named)
            || filter.exclude_labels.iter().any(is_labelled)
            || lane
                .exclude_names
                .iter()
                .any(|regex| regex.is_match(&test.name))
            || lane
                .exclude_labels
                .iter()
                .any(|label| test.labels.contains(label));
        // A placeholder has none of its tests' labels, so no label filter may drop it.
        let placeholder = test.is_placeholder();
        let labels = if placeholder {
            &lane.include.labels
        } else {
            &test.labels
        };
        let included = lane.include.matches(&test.name, labels)
            && filter.names.iter().all(is_named)
            && (placeholder || filter.labels.iter().all(is_labelled));
        if included && !excluded {
            selection.chosen.push(index);
        } else if placeholder && !excluded {
            selection.unbuilt.push(test.name.clone());
        }
    }
    selection
}
