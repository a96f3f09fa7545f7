//! Picks, from a failed tool's output, the lines that say why.

const MOST_LINES: usize = 60;
const LINES_PER_ERROR: usize = 14;
const WIDEST_LINE: usize = 300;

fn is_status(line: &str) -> bool {
    progress(line).is_some() || line.starts_with("ninja: ")
}

/// Reads `[12/230] Building ...`.
pub fn progress(line: &str) -> Option<(u64, u64, &str)> {
    let (counts, doing) = line.strip_prefix('[')?.split_once("] ")?;
    let (done, total) = counts.split_once('/')?;
    Some((done.parse().ok()?, total.parse().ok()?, doing))
}

/// Gathers the errors of cmake or ninja, line by line, in bounded memory.
#[derive(Default)]
pub struct Errors {
    blocks: Vec<Vec<String>>,
    left_out: usize,
    within: Within,
    tail: std::collections::VecDeque<String>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Within {
    #[default]
    Nothing,
    /// Ninja prints the whole command after `FAILED:`.
    Command,
    NinjaError,
    CmakeError,
}

impl Errors {
    pub fn push(&mut self, line: &str) {
        let line: String = line.trim_end().chars().take(WIDEST_LINE).collect();
        if self.tail.len() == LINES_PER_ERROR {
            self.tail.pop_front();
        }
        self.tail.push_back(line.clone());
        let opens = if line.starts_with("FAILED: ") {
            Some(Within::Command)
        } else if line.starts_with("ninja: error") || line.starts_with("CMake Error") {
            (self.within != Within::NinjaError || is_status(&line)).then_some(Within::CmakeError)
        } else {
            None
        };
        match (opens, self.within) {
            (Some(_), _) if self.blocks.len() >= MOST_LINES / 3 => {
                self.left_out += 1;
                self.within = Within::Nothing;
            }
            (Some(within), _) => {
                self.blocks.push(vec![line]);
                self.within = within;
            }
            (None, Within::Nothing) => {}
            (None, Within::Command) => self.within = Within::NinjaError,
            (None, _) if line.is_empty() => {}
            (None, Within::NinjaError) if !is_status(&line) => self.add(line),
            (None, Within::CmakeError) if line.starts_with(' ') => self.add(line),
            (None, _) => self.within = Within::Nothing,
        }
    }

    /// Warnings often come before the error, and must not crowd it out.
    fn add(&mut self, line: String) {
        let Some(block) = self.blocks.last_mut() else {
            return;
        };
        let is_error = |line: &String| {
            ["error", "Error", "ERROR", "undefined reference"]
                .iter()
                .any(|word| line.contains(word))
        };
        if block.len() > 6 && is_error(&line) && !block[1..].iter().any(is_error) {
            block.truncate(1);
        }
        if block.len() < LINES_PER_ERROR {
            block.push(line);
        }
    }

    pub fn excerpt(&self) -> String {
        if self.blocks.is_empty() {
            return Vec::from(self.tail.clone()).join("\n");
        }
        let each = (MOST_LINES / self.blocks.len()).max(3);
        let blocks = self.blocks.iter();
        let mut lines: Vec<_> = blocks
            .flat_map(|block| block.iter().take(each).cloned())
            .collect();
        if self.left_out > 0 {
            lines.push(format!("... and {} more failures", self.left_out));
        }
        lines.join("\n")
    }
}

/// The cure for failures that a sanitizer or the machine causes.
pub fn cure(excerpt: &str) -> Option<&'static str> {
    const OWN_SANITIZER: &str =
        "the project adds a sanitizer of its own: switch that off with -D or `build.defines`";
    const OTHER_LINKER: &str =
        "try the compiler's own linker, with `linker: default` in an entry of `toolchains`";
    const CURES: &[(&str, &str)] = &[
        (
            "cannot specify -static",
            "this sanitizer cannot be linked statically: switch the project's static linking off",
        ),
        ("is incompatible with", OWN_SANITIZER),
        ("not allowed with '-fsanitize", OWN_SANITIZER),
        (
            "CompilerId.c",
            "the project globs its sources out of the output folder: move that away with --out",
        ),
        ("linker script", OTHER_LINKER),
        ("unknown command line option", OTHER_LINKER),
        ("ld.lld: error: unknown", OTHER_LINKER),
        (
            "ignorelist",
            "flags are passed on as written, so start a path in them with ${LANES_ROOT}",
        ),
        (
            "No space left on device",
            "free some disk space, or put --out on another disk",
        ),
        (
            "terminated due to timeout",
            "instrumented programs start slowly: raise DISCOVERY_TIMEOUT in gtest_discover_tests",
        ),
        ("unknown target", "correct `build.targets` in the matrix"),
        (
            "Could NOT find",
            "install what is missing (list it under the lane's `packages`), or switch it off with -D",
        ),
        (
            "Killed signal terminated",
            "the compiler ran out of memory: lower `build.jobs` in the matrix",
        ),
    ];
    let found = CURES.iter().find(|(sign, _)| excerpt.contains(sign));
    found.map(|(_, cure)| *cure)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn excerpt(log: &str) -> String {
        let mut errors = Errors::default();
        log.lines().for_each(|line| errors.push(line));
        errors.excerpt()
    }

    #[test]
    fn shows_every_failure_without_its_command_or_the_warnings_before_it() {
        let warnings = "a.c:1:1: warning: unused\n".repeat(40);
        let log = format!(
            "[1/3] Building a\nFAILED: a.o\ncc -c a.c\n{warnings}a.c:9:1: error: one\n\
             [2/3] Building ok\nok.c: warning: fine\n\
             [3/3] Building b\nFAILED: b.o\ncc -c b.c\nb.c:2:1: error: two\nninja: build stopped"
        );
        assert_eq!(
            excerpt(&log),
            "FAILED: a.o\na.c:9:1: error: one\nFAILED: b.o\nb.c:2:1: error: two"
        );
    }

    #[test]
    fn shows_a_cmake_error_without_the_chatter_around_it() {
        let log =
            "-- Looking\nCMake Error at x:1 (message):\n  no zlib\n\n\n-- Configuring incomplete";
        assert_eq!(excerpt(log), "CMake Error at x:1 (message):\n  no zlib");
    }
}
