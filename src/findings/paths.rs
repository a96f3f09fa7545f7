//! Decides whose a source file is, from its path as a sanitizer printed it.

use std::path::{Path, PathBuf};

use path_clean::PathClean;

/// Stands for the project's root in objects that checkouts share through a cache.
pub const SHARED_ROOT: &str = "/lanes-project";

#[derive(Clone, Debug, PartialEq)]
pub enum Owner {
    Project,
    /// Fetched or generated. Holds the path within the build folder, which all lanes share.
    Build(String),
    Other,
}

#[derive(Debug)]
pub struct Folders {
    root: PathBuf,
    /// The deepest first.
    builds: Vec<PathBuf>,
}

impl Folders {
    pub fn new(root: &Path, builds: &[PathBuf]) -> Self {
        let root = root.clean();
        let mut builds: Vec<_> = builds
            .iter()
            .map(|build| root.join(build).clean())
            .collect();
        // A build in the source folder must not claim the sources.
        builds.retain(|build| !root.starts_with(build));
        builds.sort_by_key(|build| std::cmp::Reverse(build.components().count()));
        Self { root, builds }
    }

    pub fn absolute(&self, file: &str) -> PathBuf {
        self.root.join(file)
    }

    /// The owner, and the path to show: relative to the root where the file is under it.
    pub fn resolve(&self, file: &str, exists: &dyn Fn(&Path) -> bool) -> (Owner, String) {
        // The C library and the runtimes have relative paths too, which lead nowhere here.
        let path = match Path::new(file) {
            path if path.starts_with(SHARED_ROOT) => path
                .strip_prefix(SHARED_ROOT)
                .ok()
                .map(|rest| self.root.join(rest).clean()),
            path if path.is_absolute() => Some(path.clean()),
            path => (self.builds.iter().chain([&self.root]))
                .map(|base| base.join(path).clean())
                .find(|path| exists(path)),
        };
        let Some(path) = path else {
            return (Owner::Other, file.into());
        };
        let within = |folder: &PathBuf| Some(path.strip_prefix(folder).ok()?.display().to_string());
        let relative = within(&self.root);
        let owner = match self.builds.iter().find_map(within) {
            Some(inner) => Owner::Build(inner),
            None if relative.is_some() => Owner::Project,
            None => Owner::Other,
        };
        (
            owner,
            relative.unwrap_or_else(|| path.display().to_string()),
        )
    }

    /// The path at the end of `text`, which may start with a test's unfinished line.
    pub fn path_ending<'a>(&self, text: &'a str, exists: &dyn Fn(&Path) -> bool) -> &'a str {
        let folders = [&self.root].into_iter().chain(&self.builds);
        let rooted = folders.filter_map(|folder| text.find(&format!("{}/", folder.display())));
        let words = text.rmatch_indices(' ').take(4).map(|(at, _)| at + 1);
        let mut tails = [0]
            .into_iter()
            .chain(rooted)
            .chain(words)
            .map(|at| &text[at..]);
        let is_file = |tail: &&str| exists(&self.absolute(&self.resolve(tail, exists).1));
        tails.find(is_file).unwrap_or(text)
    }
}
