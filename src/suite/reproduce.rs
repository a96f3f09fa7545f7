//! The command that shows a failure again.

use super::cmake_regex;
use crate::process::shell_words;

pub struct Reproduce {
    /// The lane, and the flags that choose its project and its build.
    pub arguments: Vec<String>,
}

impl Reproduce {
    pub fn attempt(&self, test: &str, run: u64, seed: Option<u64>) -> String {
        let (command, tail) = match seed {
            Some(seed) => ("hunt", format!(" --seed {seed}")),
            None if run > 1 => ("hunt", format!(" --runs {}", (run * 3).max(20))),
            None => ("run", String::new()),
        };
        let test = shell_words([cmake_regex::exactly(test)]);
        format!(
            "lanes {command} {} -R {test}{tail}",
            shell_words(&self.arguments)
        )
    }
}
