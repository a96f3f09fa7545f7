//! Finds programs on disk, and sees through the links that lead to them.

use std::fs;
use std::path::{Path, PathBuf};

use super::memo;
use super::request::{DriverName, LAUNCHERS, Release};
use crate::model::{Family, Version};
use crate::process::Spec;

/// A path, or the first program of that name on `PATH`. Absolute.
pub fn program(name: impl AsRef<Path>) -> Option<PathBuf> {
    all(name.as_ref()).next()
}

fn all(name: &Path) -> impl Iterator<Item = PathBuf> {
    let found = which::which_all(name).into_iter().flatten();
    found.filter_map(|path| std::path::absolute(path).ok())
}

/// As [`program`], but where that is a compiler cache's link, the compiler that it would run.
pub fn compiler(name: impl AsRef<Path>) -> Option<PathBuf> {
    let first = program(&name)?;
    if !is_launcher(&first) {
        return Some(first);
    }
    all(Path::new(first.file_name()?)).find(|path| !is_launcher(path))
}

fn is_launcher(path: &Path) -> bool {
    use std::os::unix::fs::MetadataExt;
    let (Ok(real), Ok(file)) = (path.canonicalize(), fs::metadata(path)) else {
        return false;
    };
    // sccache poses as a compiler through a hard link.
    let is_same_file = |other: PathBuf| {
        fs::metadata(other)
            .is_ok_and(|other| (other.dev(), other.ino()) == (file.dev(), file.ino()))
    };
    LAUNCHERS.iter().any(|name| {
        real.ends_with(name) || (file.nlink() > 1 && all(Path::new(name)).any(is_same_file))
    })
}

/// Follows a compiler's links up to the last whose name selects the same behaviour: clang reads
/// its language and its target from its name, and a script may read anything from it.
pub fn resolve(path: &Path) -> PathBuf {
    let mut path = path.to_owned();
    while memo::is_elf(&path) {
        match link_target(&path) {
            Some(target) if behaves_alike(&path, &target) => path = target,
            _ => break,
        }
    }
    path
}

fn link_target(link: &Path) -> Option<PathBuf> {
    let target = link.parent()?.join(fs::read_link(link).ok()?);
    Some(
        target
            .parent()?
            .canonicalize()
            .ok()?
            .join(target.file_name()?),
    )
}

fn behaves_alike(link: &Path, target: &Path) -> bool {
    let (Some(link), Some(target)) = (DriverName::of(link), DriverName::of(target)) else {
        return false;
    };
    link.is_cxx() == target.is_cxx() && (link.prefix.is_empty() || link.prefix == target.prefix)
}

/// The versions of a family that have an entry such as `clang-19` in `folders`, newest first.
pub fn versions(family: Family, folders: impl IntoIterator<Item = PathBuf>) -> Vec<u32> {
    let entries = folders
        .into_iter()
        .flat_map(fs::read_dir)
        .flatten()
        .flatten();
    let mut majors: Vec<_> = entries
        .filter_map(|entry| match Release::parse(entry.file_name().to_str()?)? {
            Release::Plain(found, major) if found == family => major,
            _ => None,
        })
        .collect();
    majors.sort_unstable_by(|a, b| b.cmp(a));
    majors.dedup();
    majors
}

pub fn path_folders() -> Vec<PathBuf> {
    std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).collect()
}

/// What `--version` says. `name` is the tool's own, whatever `path` calls it.
pub async fn version(path: &Path, name: &str) -> Result<Version, String> {
    let basis = memo::stamp_of_tool(path, |real| real.starts_with(name));
    let spec = Spec::new(path).arg("--version");
    memo::ask(&spec, basis.as_deref(), first_version).await
}

fn first_version(text: &str) -> Option<Version> {
    text.split_whitespace().find_map(|word| {
        let dotted = word
            .split(|c: char| !c.is_ascii_digit() && c != '.')
            .next()?;
        let numbers: Vec<_> = dotted.split('.').map_while(|n| n.parse().ok()).collect();
        (numbers.len() > 1).then_some(Version(numbers))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_is_kept_where_its_name_matters() {
        let alike = |link: &str, target: &str| behaves_alike(Path::new(link), Path::new(target));
        assert!(alike("cc", "x86_64-linux-gnu-gcc-12"));
        assert!(alike("clang++-19", "clang++"));
        assert!(!alike("clang++", "clang"));
        assert!(!alike("aarch64-linux-gnu-clang", "clang"));
        assert!(!alike("gcc", "mise"));
    }

    #[test]
    fn versions_are_read_past_words_and_before_tags() {
        for (text, version) in [
            ("cmake3 version 3.31.0-rc1\n", "3.31.0"),
            ("1.11.1.git.kitware.jobserver-1", "1.11.1"),
            (
                "LLVM (http://llvm.org/):\n  LLVM version 23.1.0git",
                "23.1.0",
            ),
        ] {
            assert_eq!(first_version(text).unwrap().to_string(), version);
        }
    }
}
