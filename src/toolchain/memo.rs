//! Asks tools questions, and remembers their answers, as starting clang alone takes 30 ms.
//!
//! Each answer is a file, named by a digest of all that it depends on. Trouble with these files
//! costs only time.

use std::fmt::Debug;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use sha2::{Digest, Sha256};

use super::machine;
use crate::process::{self, Spec};

const LIMIT: Duration = Duration::from_secs(120);

pub fn digest(value: impl Debug) -> String {
    let bytes = Sha256::digest(format!("{value:?}"));
    let hex = bytes[..12].iter().map(|byte| format!("{byte:02x}"));
    hex.collect()
}

/// Changes whenever the file does, or the path comes to lead to another.
pub fn stamp(path: &Path) -> String {
    let facts = fs::metadata(path).ok().map(|file| {
        let modified = (file.mtime(), file.mtime_nsec());
        let changed = (file.ctime(), file.ctime_nsec());
        (file.ino(), file.size(), modified, changed)
    });
    format!("{path:?} {facts:?}")
}

pub fn is_elf(path: &Path) -> bool {
    let mut magic = [0; 4];
    let read = File::open(path).and_then(|mut file| file.read_exact(&mut magic));
    read.is_ok() && magic == *b"\x7fELF"
}

/// The stamp of a program that is the tool itself. A script, or a version manager's shim under
/// another name, can change its answers and stay the same file.
pub fn stamp_of_tool(path: &Path, is_its_name: impl Fn(&str) -> bool) -> Option<String> {
    let real = path.canonicalize().ok()?;
    (is_its_name(real.file_name()?.to_str()?) && is_elf(&real)).then(|| stamp(&real))
}

fn file(key: &str) -> Option<PathBuf> {
    let name = digest((env!("CARGO_PKG_VERSION"), key));
    Some(machine::cache_folder()?.join("answers").join(name))
}

pub fn recall(key: &str) -> Option<String> {
    let text = fs::read_to_string(file(key)?).ok()?;
    let (check, answer) = text.split_once('\n')?;
    (check == digest((key, answer))).then(|| answer.to_owned())
}

pub fn remember(key: &str, answer: &str) -> Option<()> {
    let file = file(key)?;
    fs::create_dir_all(file.parent()?).ok()?;
    let mut draft = tempfile::NamedTempFile::new_in(file.parent()?).ok()?;
    let text = format!("{}\n{answer}", digest((key, answer)));
    draft.write_all(text.as_bytes()).ok()?;
    draft.persist(file).ok().map(drop)
}

/// All that a command printed. It is the error if the command failed.
pub async fn run(spec: &Spec) -> Result<String, String> {
    let output = process::output(&spec.clone().env("LC_ALL", "C"), Some(LIMIT)).await;
    let output = output.map_err(|error| format!("{}: {error}", spec.program.display()))?;
    let text = output.stdout + &output.stderr;
    if output.ending.is_success() {
        return Ok(text);
    }
    Err(format!("{text}`{}` {}", spec.command_line(), output.ending))
}

/// What `read` makes of a command's output. That is remembered for as long as `basis` stays the
/// same, and never without one. An answer that `read` rejects, then or later, is asked again.
pub async fn ask<T>(
    spec: &Spec,
    basis: Option<&str>,
    read: impl Fn(&str) -> Option<T>,
) -> Result<T, String> {
    let key = basis.map(|basis| format!("{spec:?} {basis}"));
    if let Some(value) = key.as_deref().and_then(recall).and_then(|text| read(&text)) {
        return Ok(value);
    }
    let text = run(spec).await?;
    let Some(value) = read(&text) else {
        return Err(text);
    };
    if let Some(key) = key {
        remember(&key, &text);
    }
    Ok(value)
}
