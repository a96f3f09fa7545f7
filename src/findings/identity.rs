//! Gives one id to all reports of one bug, and different ids to different bugs.
//!
//! Baselines hold these ids, so a change to what goes into one is a breaking change.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use super::names;
use super::paths::Owner;
use super::placer::Placer;
use super::report::{self, Report};
use crate::model::{Frame, Stack};

/// What identifies a source line wherever it moves to.
#[derive(Clone, Debug, Default)]
pub struct SourceLine {
    /// Without white space.
    text: String,
    /// How many lines above it read the same.
    twins: usize,
}

#[derive(Debug, Default)]
pub struct SourceLines(RefCell<HashMap<(PathBuf, u32), SourceLine>>);

impl SourceLines {
    pub fn get(
        &self,
        path: PathBuf,
        line: u32,
        source: &dyn Fn(&Path) -> Option<String>,
    ) -> SourceLine {
        let read = |(path, line): &(PathBuf, u32)| {
            let squeeze = |line: &str| line.split_whitespace().collect::<String>();
            let source = source(path).unwrap_or_default();
            let above = (*line as usize).saturating_sub(1);
            match source.lines().nth(above).map(squeeze) {
                Some(text) => SourceLine {
                    twins: source
                        .lines()
                        .take(above)
                        .filter(|line| squeeze(line) == text)
                        .count(),
                    text,
                },
                // Better an id that moves than two bugs under one.
                None => SourceLine {
                    text: line.to_string(),
                    twins: 0,
                },
            }
        };
        self.0
            .borrow_mut()
            .entry((path, line))
            .or_insert_with_key(read)
            .clone()
    }
}

pub struct Identity<'a> {
    pub placer: &'a Placer,
    pub report: &'a Report,
    /// With the project's frames marked.
    pub stacks: &'a [Stack],
    pub exists: &'a dyn Fn(&Path) -> bool,
    pub line: &'a dyn Fn(&str, u32) -> SourceLine,
}

impl Identity<'_> {
    pub fn id(&self) -> String {
        // A set, as either side of a race may come first.
        let sides: BTreeSet<String> = self.sides().map(|stack| self.key(stack)).collect();
        let mut hash = Sha256::new_with_prefix(&self.report.kind);
        for side in sides {
            hash.update(format!("\n{side}"));
        }
        hash.finalize()[..4]
            .iter()
            .map(|byte| format!("{byte:02x}"))
            .collect()
    }

    /// The stacks that make the bug.
    fn sides(&self) -> impl Iterator<Item = &Stack> {
        let is_side =
            |stack: &Stack| report::is_racing(stack) || stack.title.contains("while holding");
        let has_sides = self.stacks.iter().any(is_side);
        let placed =
            (self.stacks.iter()).position(|stack| stack.frames.iter().any(|frame| frame.project));
        self.stacks
            .iter()
            .enumerate()
            .filter_map(move |(at, stack)| {
                let counts = if has_sides {
                    is_side(stack)
                } else {
                    at == 0 || Some(at) == placed
                };
                counts.then_some(stack)
            })
    }

    fn key(&self, stack: &Stack) -> String {
        let Some(at) = self.placer.placing_frame(stack) else {
            return foreign_key(stack);
        };
        let site = &stack.frames[at];
        let line = self.line_of(site);
        if self.report.headline.runtime_error {
            // No function: a process without options prints no stack.
            return format!("{} {} {}", self.file(site), line.text, line.twins);
        }
        if self.report.kind == "stack-overflow"
            && let Some(cycle) = self.recursion(stack)
        {
            return cycle;
        }
        // The members of a leaked cycle are one bug, and are often made side by side.
        let text = if stack.title.starts_with("Indirect leak") {
            ""
        } else {
            &line.text
        };
        format!(
            "{} {text} < {}",
            self.function(site),
            self.context(site, &stack.frames[at + 1..])
        )
    }

    /// What tells two bugs apart that pass through one helper: its caller, unless that only
    /// says which test or which thread got there.
    fn context(&self, site: &Frame, outer: &[Frame]) -> String {
        let mut callers = outer.iter().filter(|frame| {
            let recurses = frame.file == site.file
                && frame.function == site.function
                && names::short(frame) != "operator()";
            frame.project && !recurses && !names::is_thunk(frame) && !self.placer.is_listed(frame)
        });
        let Some(caller) = callers.next() else {
            return String::new();
        };
        let name = names::short(caller);
        let is_entry = name == "main" || callers.next().is_none();
        let same_file = caller.file == site.file;
        let drives_library = !same_file
            && (names::is_test_file(&self.file(caller))
                || (self.holds_main(caller) && !names::is_header(site)));
        if !(is_entry || drives_library || names::is_test_case(caller)) {
            // All lambdas have one name.
            let text = if name == "operator()" {
                self.line_of(caller).text
            } else {
                String::new()
            };
            return format!("{} {text}", self.function(caller));
        }
        match &self.report.global {
            Some(global) if same_file => variable(global).into(),
            _ => String::new(),
        }
    }

    fn holds_main(&self, frame: &Frame) -> bool {
        let mut frames = self.stacks.iter().flat_map(|stack| &stack.frames);
        frames.any(|other| other.file == frame.file && other.function.as_deref() == Some("main"))
    }

    /// The functions that recurse. The stack may run out in any of them, or in what they call.
    fn recursion(&self, stack: &Stack) -> Option<String> {
        let mut counts = HashMap::<String, usize>::new();
        for frame in stack.frames.iter().filter(|frame| frame.project) {
            *counts.entry(self.function(frame)).or_default() += 1;
        }
        let cycle: BTreeSet<_> = counts
            .into_iter()
            .filter(|(_, count)| *count > 3)
            .map(|(name, _)| name)
            .collect();
        (!cycle.is_empty()).then(|| Vec::from_iter(cycle).join(" "))
    }

    fn function(&self, frame: &Frame) -> String {
        format!("{} {}", self.file(frame), names::short(frame))
    }

    fn file(&self, frame: &Frame) -> String {
        let file = frame.file.as_deref().unwrap_or_default();
        let path = self.placer.folders.absolute(file);
        match self
            .placer
            .folders
            .resolve(&path.to_string_lossy(), self.exists)
        {
            (Owner::Build(inner), _) => inner,
            _ => file.into(),
        }
    }

    fn line_of(&self, frame: &Frame) -> SourceLine {
        match (&frame.file, frame.line) {
            (Some(file), Some(line)) => (self.line)(file, line),
            _ => SourceLine::default(),
        }
    }
}

/// For a stack with nothing of the project's: its top, without folders.
fn foreign_key(stack: &Stack) -> String {
    let frames = stack
        .frames
        .iter()
        .skip_while(|frame| names::is_runtime(frame) || names::is_allocator(frame));
    let names = frames
        .take(2)
        .map(|frame| match (&frame.function, frame.line) {
            (Some(_), _) => names::short(frame),
            (None, line) => format!("{}:{}", names::file_name(frame), line.unwrap_or_default()),
        });
    names.collect::<Vec<_>>().join(" < ")
}

/// A local static is `count.0` to gcc, `tick.count` to clang, and `tick()::count` in C++.
fn variable(name: &str) -> &str {
    let is_name = |part: &&str| part.starts_with(|first: char| !first.is_ascii_digit());
    name.rsplit([':', '.']).find(is_name).unwrap_or(name)
}
