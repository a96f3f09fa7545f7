//! The files under `results/logs`.

use std::path::Path;

use super::pass::{Attempt, Worth};
use crate::model::Problem;

pub struct Logs<'a> {
    /// The results folder.
    folder: &'a Path,
    /// The first write that failed.
    pub problem: Option<Problem>,
}

impl<'a> Logs<'a> {
    pub fn new(folder: &'a Path) -> Self {
        Self {
            folder,
            problem: None,
        }
    }

    /// The test's number keeps apart the names that read the same once made safe.
    pub fn output(&mut self, test: &str, attempt: &Attempt, run: u64) -> Option<String> {
        if attempt.output.is_empty() {
            return None;
        }
        let safe = |c: char| {
            if c.is_ascii_alphanumeric() || c == '.' {
                c
            } else {
                '_'
            }
        };
        let name: String = test.chars().take(80).map(safe).collect();
        let late = if attempt.worth == Worth::Aside {
            ".late"
        } else {
            ""
        };
        let file = format!("{}-{name}.{run}{late}.log", attempt.test + 1);
        self.write(&file, &attempt.output.to_bytes())
    }

    /// Returns the path from the results folder.
    pub fn write(&mut self, name: &str, bytes: &[u8]) -> Option<String> {
        let relative = format!("logs/{name}");
        let path = self.folder.join(&relative);
        if let Err(error) = std::fs::write(&path, bytes) {
            self.problem
                .get_or_insert(Problem::io("write", &path, error));
            return None;
        }
        Some(relative)
    }
}
