//! Writes the reports that are files.

use std::path::Path;

use super::{html, junit, markdown, sarif};
use crate::model::{Problem, Results};
use crate::record::{self, Digest};

pub(super) const HTML: &str = "report.html";
const JUNIT: &str = "junit.xml";
const SARIF: &str = "findings.sarif";
const MARKDOWN: &str = "summary.md";

/// The paths of logs in `results` start at `folder`.
pub fn write(results: &[Results], folder: &Path) -> Result<(), Problem> {
    write_merged(results, None, folder)
}

pub fn write_merged(
    results: &[Results],
    digest: Option<&Digest>,
    folder: &Path,
) -> Result<(), Problem> {
    let put = |name, bytes: &[u8]| record::replace_file(&folder.join(name), bytes);
    let findings = record::join(results);
    put(HTML, html::render(results, &findings, digest).as_bytes())?;
    put(SARIF, sarif::render(results).as_bytes())?;
    put(MARKDOWN, markdown::render(results, digest).as_bytes())?;
    // Last, so that a disk that fills up on the way leaves no green JUnit file.
    put(JUNIT, &junit::render(results))
}

/// Removes earlier reports, so that none outlives a command that fails.
pub fn withdraw(folder: &Path) -> Result<(), Problem> {
    [JUNIT, MARKDOWN, SARIF, HTML]
        .iter()
        .try_for_each(|name| record::remove_file(&folder.join(name)))
}
