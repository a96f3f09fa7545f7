//! Drops the calls from a build tree's test files that only say where a test was added.
//!
//! ctest searches all tests for each `set_tests_properties`, and CMake writes one for every test.
//! With 100,000 tests, that is over 20 seconds before the first can start.

use std::fs;
use std::path::Path;

use path_clean::PathClean;
use regex::bytes::Regex;

use crate::model::Problem;
use crate::record;

pub const TEST_FILE: &str = "CTestTestfile.cmake";

const BARE: &str =
    r#"(?m-u)^ *set_tests_properties\(.* PROPERTIES  _BACKTRACE_TRIPLES "[^"\n]*"\)\n"#;
const SUBFOLDER: &str = r#"(?m-u)^subdirs\("(.+)"\)$"#;

/// Subfolders outside `build` belong to someone else, and are left alone.
pub fn prune(build: &Path) -> Result<(), Problem> {
    let [bare, subfolder] = [BARE, SUBFOLDER].map(|text| Regex::new(text).expect("a valid regex"));
    let mut folders = vec![build.to_path_buf()];
    while let Some(folder) = folders.pop() {
        let path = folder.join(TEST_FILE);
        let text = fs::read(&path).unwrap_or_default();
        let below = subfolder
            .captures_iter(&text)
            .map(|found| folder.join(&*String::from_utf8_lossy(&found[1])).clean());
        folders.extend(below.filter(|below| below.starts_with(&folder) && *below != folder));
        let pruned = bare.replace_all(&text, b"");
        if pruned.len() < text.len() {
            record::replace_file(&path, pruned)?;
        }
    }
    Ok(())
}
